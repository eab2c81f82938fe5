use std::fs;

use berth_placement::{Effect, Toleration, format_labels};
use tempfile::TempDir;

use super::*;

const HEAD: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n";
const SELECTORS: &str = "{podNodeSelectorPluginConfig: {clusterDefaultNodeSelector: pool=red, shop: 'pool=red,a=b'}}";
const TOLERATIONS: &str = "apiVersion: podtolerationrestriction.admission.k8s.io/v1alpha1, kind: Configuration";

/// A folder whose first file is `top.yaml`.
fn folder(top: &str, others: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("top.yaml", top)].iter().chain(others) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn inline(plugin: &str, configuration: &str) -> String {
    format!("{HEAD}- name: {plugin}\n  configuration: {configuration}\n")
}

#[test]
fn every_form_gives_the_same_selectors() {
    let by_path = format!("{HEAD}- {{name: PodNodeSelector, path: own.yaml}}\n- {{name: PodSecurity, path: absent}}\n");
    let json = r#"{"PodNodeSelectorPluginConfig": {"clusterDefaultNodeSelector": "pool=red", "shop": "a=b,pool=red"}}"#;
    for (top, own) in [
        (inline("PodNodeSelector", SELECTORS), ""),
        (inline("PodNodeSelector", SELECTORS) + "  path: absent\n- {name: PodNodeSelector, path: absent}\n", ""),
        (by_path.clone(), SELECTORS),
        (by_path.replace("apiserver.config.k8s.io/v1", "apiserver.k8s.io/v1alpha1"), json),
        (format!("---\n---\n{SELECTORS}\n---\n"), ""),
    ] {
        let folder = folder(&top, &[("own.yaml", own)]);
        let selectors = load(&folder.path().join("top.yaml")).config.unwrap().node_selector;
        assert_eq!(format_labels(&selectors.default), "pool=red", "{top}");
        assert_eq!(format_labels(&selectors.whitelists["shop"]), "a=b,pool=red", "{top}");
    }
}

#[test]
fn tolerations_are_read() {
    let lists = format!("{{{TOLERATIONS}, default: [{{key: a, operator: Exists}}], whitelist: null}}");
    let folder = folder(&inline("PodTolerationRestriction", &lists), &[]);
    let tolerations = load(&folder.path().join("top.yaml")).config.unwrap().tolerations;
    assert_eq!((tolerations.default, tolerations.whitelist), (vec![Toleration::exists("a", Effect::Any)], vec![]));
}

#[test]
fn a_file_that_is_missing_is_still_named_for_reloading() {
    let folder = folder(&format!("{HEAD}- name: PodNodeSelector\n  path: later.yaml\n"), &[]);
    let loaded = load(&folder.path().join("top.yaml"));
    assert_eq!(loaded.files, ["top.yaml", "later.yaml"].map(|name| folder.path().join(name)));
    assert!(loaded.config.unwrap_err().to_string().contains("top.yaml:5:3: cannot read "));
}

#[test]
fn a_malformed_file_never_means_no_policy() {
    let by_path = format!("{HEAD}- {{name: PodNodeSelector, path: own.yaml}}\n");
    let tolerations = |fields| inline("PodTolerationRestriction", &format!("{{{TOLERATIONS}, {fields}}}"));
    for (top, own, expected) in [
        (String::new(), "", "top.yaml: the file holds no settings"),
        ("plugins: []\n".into(), "", "top.yaml:1:1: apiVersion is missing"),
        (HEAD.replace("plugins", "plugin"), "", "top.yaml:3:1: unknown field \"plugin\"; did you mean \"plugins\"?"),
        (inline("PodNodeSelecter", SELECTORS), "", "did you mean \"PodNodeSelector\"?"),
        (by_path.clone(), "# nothing\n", "own.yaml: the file holds no settings"),
        (by_path.clone(), "a: 1\n b: 2\n", "own.yaml:2:3: invalid YAML"),
        (by_path.clone(), "clusterDefaultNodeSelector: a=b\n", "expected podNodeSelectorPluginConfig"),
        (by_path.clone(), "kind: Configuration\n", "podNodeSelectorPluginConfig is missing"),
        (by_path.clone(), "podNodeSelectorPluginConfig:\n---\na: b\n", "own.yaml:3:1: only the first document"),
        ("imagePolicy: {}\npodNodeSelectorPluginConfg: {}".into(), "", "did you mean \"podNodeSelectorPluginConfig\"?"),
        (by_path.clone(), "podNodeSelectorPluginConfig:\n  shop: {a: b}\n", "own.yaml:2:3: shop is a map"),
        (by_path, "podNodeSelectorPluginConfig:\n  shop: a in (b)\n", "own.yaml:2:3: shop: invalid selector"),
        (SELECTORS.replace("Default", "Defualt"), "", "did you mean \"clusterDefaultNodeSelector\"?"),
        (tolerations("whitelsit: []"), "", "did you mean \"whitelist\"?"),
        (tolerations("whitelist: [{key: a, value: true}]"), "", "value is true, but must be a string"),
        (tolerations("default: [{}]"), "", "default: operator must be Exists when key is empty"),
    ] {
        let folder = folder(&top, &[("own.yaml", own)]);
        let error = load(&folder.path().join("top.yaml")).config.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_file_that_only_the_server_trips_over_is_loaded_with_a_warning() {
    let folder = folder(&format!("# note\n---\n{SELECTORS}"), &[]);
    let Loaded { config, warnings, .. } = load(&folder.path().join("top.yaml"));
    assert_eq!(format_labels(&config.unwrap().node_selector.default), "pool=red");
    assert!(matches!(&warnings[..], [one] if one.message.contains("ignores every setting")), "{warnings:?}");
}

#[test]
fn a_default_outside_its_own_whitelist_is_named_with_the_fix() {
    let lists = "default: [{key: a}, {key: b}], whitelist: [{key: a, operator: Equal}, {operator: Exists, effect: NoExecute}, \
                 {key: node.kubernetes.io/memory-pressure, operator: Exists}]";
    let folder = folder(&inline("PodTolerationRestriction", &format!("{{{TOLERATIONS}, {lists}}}")), &[]);
    let findings = check(&folder.path().join("top.yaml"), &EnabledPlugins::default(), &[]).unwrap();
    let [a, b, daemons] = &findings[..] else { panic!("{findings:?}") };
    assert!(a.message.ends_with("give it `operator: Equal`") && b.message.ends_with("add it to the whitelist"));
    assert!(daemons.severity == Severity::Note && daemons.message.contains("allow node.kubernetes.io/disk-pressure"));
}

#[test]
fn a_key_left_blank_is_called_out_as_matching_everything() {
    let lists = format!("{{{TOLERATIONS}, default: [{{key: , operator: Exists}}, {{operator: Exists}}]}}");
    let folder = folder(&inline("PodTolerationRestriction", &lists), &[]);
    let warnings = load(&folder.path().join("top.yaml")).warnings;
    assert!(matches!(&warnings[..], [one] if one.message.ends_with("matches every taint key")), "{warnings:?}");
}

#[test]
fn a_flood_of_warnings_is_cut_short_and_hides_no_error() {
    let folder = folder(&format!("{HEAD}{}- {{name: PodSecurity, path: absent}}", "- name: Other\n".repeat(500)), &[]);
    let findings = check(&folder.path().join("top.yaml"), &EnabledPlugins::default(), &[]).unwrap();
    assert_eq!(findings.len(), 101);
    assert!(findings[99].message.ends_with("are left out)") && findings[100].severity == Severity::Error);
}

#[test]
fn a_file_past_the_size_limit_is_refused() {
    let folder = folder("", &[]);
    let top = folder.path().join("top.yaml");
    fs::File::create(&top).unwrap().set_len(17 << 20).unwrap();
    assert!(load(&top).config.unwrap_err().to_string().ends_with("larger than the limit of 16 MiB"));
}
