use std::fs;

use serde_json::{Value as Json, json};

use super::*;
use crate::plugin_name;

const PREFIX: &str = "kube_apiserver_admission_plugins";

/// In `files`, `@` stands for [`PREFIX`]. Messages name the files `0.yml`, `1.yml` and so on.
/// The warning about NodeRestriction, which nearly every case would have, is left out.
fn run(plugins: &str, files: &[&str], layout: Layout) -> Result<(Rendered, Vec<String>), String> {
    let folder = tempfile::tempdir().unwrap();
    let variables: Vec<_> = (0..files.len()).map(|index| folder.path().join(format!("{index}.yml"))).collect();
    variables.iter().zip(files).for_each(|(path, text)| fs::write(path, text.replace('@', PREFIX)).unwrap());
    let enable = (!plugins.is_empty()).then(|| plugins.split(',').map(|name| plugin_name(name).unwrap()).collect());
    let enabled = EnabledPlugins { enable, ..EnabledPlugins::default() };
    let show = |diagnostic: &Diagnostic| {
        diagnostic.to_string().replace(&format!("{}/", folder.path().display()), "").replace(PREFIX, "@")
    };
    let rendered =
        render(&Request { enabled, variables, layout, folders: Folders::default() }).map_err(|e| show(&e))?;
    let warnings = rendered.warnings.iter().map(show).filter(|it| !it.starts_with("NodeRestriction is")).collect();
    Ok((rendered, warnings))
}

fn parse(text: &str) -> Json {
    Source::parse("out", text).unwrap().documents().next().unwrap().decode().unwrap()
}

fn configuration(plugin: &str, files: &[&str]) -> Json {
    let (rendered, warnings) = run(plugin, files, Layout::Inline).unwrap();
    assert_eq!(warnings, [""; 0]);
    parse(&rendered.files[0].text)["plugins"][0]["configuration"].take()
}

#[test]
fn only_the_enabled_plugins_decide_which_files_appear() {
    let variables = "kube_apiserver_admission_event_rate_limits: {a: {type: Server, qps: 1, burst: 1}}\n\
                     @_imagepolicywebhook_kubeconfig_file: /a.conf\n@_needs_configuration: [PodSecurity]\n";
    for plugin in Plugin::ALL {
        let (rendered, _) = run(&format!("NodeRestriction,{plugin},{plugin}"), &[variables], Layout::Files).unwrap();
        let [own, top] = &rendered.files[..] else { panic!("{:?}", rendered.files) };
        assert_eq!((&*own.name, &*top.name), (&*format!("{plugin}.yaml").to_lowercase(), TOP_FILE));
        assert_eq!(parse(&top.text)["plugins"], json!([{"name": plugin.name(), "path": own.name}]));

        let (inline, _) = run(plugin.name(), &[variables], Layout::Inline).unwrap();
        assert_eq!(parse(&inline.files[0].text)["plugins"][0]["configuration"], parse(&own.text));
    }
}

#[test]
fn the_later_file_wins_and_unrelated_jinja_is_passed_over() {
    let first = "@_podnodeselector_default_node_selector: '{{ pool }}'\n@_podnodeselector_namespace_whitelists: {a: b=c}\n\
                 bin_dir: '{{ root }}/bin'\nloose: {{ x }}\ntoken: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  3132\n";
    let second = "---\n@_podnodeselector_default_node_selector: pool=red\n\
                  @_podnodeselector_namespace_whitelists: {'no': pool=red, 123: 'pool=red,a=b'}\n";
    assert_eq!(
        configuration("PodNodeSelector", &[first, "# empty\n", second])["podNodeSelectorPluginConfig"],
        json!({"clusterDefaultNodeSelector": "pool=red", "no": "pool=red", "123": "pool=red,a=b"})
    );
}

#[test]
fn pod_security_has_kubesprays_defaults() {
    let header = json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"});
    assert_eq!(configuration("PodSecurity", &["kube_pod_security_use_default: false"]), header);
    for (version, expected) in [
        ("", "latest"),
        ("kube_version: 1.30.3", "v1.30"),
        ("kube_version: v1.31.4\nkube_major_version: '1.29'", "v1.29"),
    ] {
        let written = configuration("PodSecurity", &["kube_pod_security_use_default: 'True'", version]);
        let defaults = json!({
            "enforce": "baseline", "audit": "restricted", "warn": "restricted",
            "enforce-version": expected, "audit-version": expected, "warn-version": expected,
        });
        assert_eq!(written["defaults"], defaults);
        assert_eq!(
            written["exemptions"],
            json!({"usernames": [], "runtimeClasses": [], "namespaces": ["kube-system"]})
        );
    }
}

#[test]
fn rate_limits_lose_their_names_and_quotes() {
    let limits = "kube_apiserver_admission_event_rate_limits:\n  z: &z {type: User, qps: '5', burst: 9, cache_size: 7}\n  \
                  a: {type: Namespace, <<: *z}\n";
    let limit = |scope| json!({"type": scope, "qps": 5, "burst": 9, "cacheSize": 7});
    assert_eq!(configuration("EventRateLimit", &[limits])["limits"], json!([limit("Namespace"), limit("User")]));
}

#[test]
fn a_value_with_quotes_colons_or_a_newline_stays_one_value() {
    let names = json!(["a: b", "\"'", "x\nkind: Other\n---\n", "# c", "yes", "0644", "é\u{85}"]);
    let variables = format!("kube_pod_security_use_default: yes\nkube_pod_security_exemptions_usernames: {names}");
    let variables = variables.replace('\u{85}', "\\N");
    assert_eq!(configuration("PodSecurity", &[&variables])["exemptions"]["usernames"], names);
    let literal = "kube_pod_security_exemptions_usernames: [!unsafe '{{ a }}']";
    assert_eq!(configuration("PodSecurity", &[&variables, literal])["exemptions"]["usernames"], json!(["{{ a }}"]));
}

#[test]
fn a_bad_setting_is_refused_at_its_variable() {
    let (selector, tolerations) = ("PodNodeSelector", "PodTolerationRestriction");
    let default = |value: &str| format!("@_podnodeselector_default_node_selector: {value}");
    let limit = |fields: &str| format!("kube_apiserver_admission_event_rate_limits:\n  a:\n    type: User\n{fields}");
    let security = |line: &str| format!("kube_pod_security_use_default: true\n{line}");
    for (plugins, variables, expected) in [
        (selector, default("'pool={{ p }}'"), "0.yml:1: @_podnodeselector_default_node_selector: Jinja is not"),
        (selector, default("{{ p }}"), "Jinja is not evaluated"),
        (selector, default("!vault |\n  $ANSIBLE_VAULT;1.1;AES256\n  31"), "a vault value cannot be decrypted"),
        (selector, default("pool in (a)"), "invalid selector: [pool in (a)]"),
        (selector, default("{pool: red}"), "clusterDefaultNodeSelector is a map, but must be a string"),
        (selector, "@_podnodeselector_namespace_whitelists: [a]".into(), "expected a map"),
        (
            selector,
            "@_podnodeselector_namespace_whitelists: {clusterDefaultNodeSelector: a=b}".into(),
            "not a namespace",
        ),
        (selector, "$ANSIBLE_VAULT;1.1;AES256\n3132\n".into(), "0.yml:1:1: the whole file is encrypted"),
        (selector, "- hosts: all".into(), "expected a map of variables, found a list"),
        (selector, "kube_config_dir: '{{ etc }}'".into(), "kube_config_dir: Jinja"),
        (selector, "kube_apiserver_disable_admission_plugins: [PodNodeSelector]".into(), "both enabled and disabled"),
        (tolerations, "@_podtolerationrestriction_default:\n- key: a\n  value: on".into(), "0.yml:3: @_podtoleration"),
        (tolerations, "@_podtolerationrestriction_default: [{key: a, efect: x}]".into(), "did you mean \"effect\"?"),
        ("EventRateLimit", String::new(), "set kube_apiserver_admission_event_rate_limits"),
        ("EventRateLimit", "kube_apiserver_admission_event_rate_limits: {}".into(), "needs at least one limit"),
        (
            "EventRateLimit",
            limit("    qps: 1\n    burst: 0"),
            "0.yml:5: kube_apiserver_admission_event_rate_limits: burst",
        ),
        ("EventRateLimit", limit("    cacheSize: 1\n    cache_size: 2"), "unknown field \"cache_size\""),
        ("ImagePolicyWebhook", String::new(), "set @_imagepolicywebhook_kubeconfig_file"),
        ("ImagePolicyWebhook", "@_imagepolicywebhook_kubeconfig_file: a.conf".into(), "make it absolute"),
        ("PodSecurity", security("kube_pod_security_default_warn: restrictd"), "did you mean \"restricted\"?"),
        ("PodSecurity", security("kube_major_version: 1.30"), "0.yml:2: kube_major_version: expected a string"),
        ("PodSecurity", "kube_pod_security_use_default: maybe".into(), "expected true or false"),
        ("", String::new(), "no plugin is enabled"),
        ("", "kube_apiserver_enable_admission_plugins:\n- PodSecurty".into(), "did you mean \"PodSecurity\"?"),
    ] {
        let error = run(plugins, &[&variables], Layout::Files).unwrap_err();
        assert!(error.contains(expected), "{variables}: {error}");
    }
}

#[test]
fn a_setting_without_effect_draws_one_warning() {
    for (variables, expected) in [
        ("@_podnodeselector_default_node_selector: '{{ a }}'", "PodNodeSelector is not among the plugins to enable"),
        ("@_needs_configuration: [PodNodeSelector]", "0.yml:1: @_needs_configuration has no effect: the set of"),
        ("kube_pod_security_default_enforce: restricted", "kube_pod_security_use_default is not true"),
        ("kube_pod_security_use_defaults: true", "did you mean \"kube_pod_security_use_default\"?"),
        ("@_limitranger_size: 1", "there is no such setting"),
        ("kube_apiserver_admission_control_config_file: false", "rendered whatever it says"),
        ("kube_apiserver_enable_admission_plugins: [PodNodeSelector]", "the command line replaces it"),
        ("all: {vars: {a: 1}}", "an inventory's `vars` are not read"),
    ] {
        let (rendered, warnings) = run("PodSecurity", &[variables], Layout::Files).unwrap();
        assert!(matches!(&warnings[..], [warning] if warning.contains(expected)), "{variables}: {warnings:?}");
        assert_eq!(rendered.files, run("PodSecurity", &[], Layout::Files).unwrap().0.files);
    }
}

#[test]
fn a_whitelist_that_would_not_limit_its_namespace_draws_one_warning() {
    for (entries, expected) in [
        ("shop: a=b\n  shop: c=d", "0.yml:6:3: \"shop\" is set twice"),
        (
            "shop: a=b\n@_podnodeselector_namespace_whitelists: {}",
            "0.yml:6:1: \"@_podnodeselector_namespace_whitelists\" is set",
        ),
        ("<<: {shop: a=b}\n  shop:", "\"shop\" is empty, which allows every selector"),
        ("no: a=b", "0.yml:5: @_podnodeselector_namespace_whitelists: this entry is for a namespace named \"false\""),
    ] {
        let variables =
            format!("other:\n  a: 1\n  a: 2\n@_podnodeselector_namespace_whitelists:\n  {entries}\nz: 1\nz: 2\n");
        let (_, warnings) = run("PodNodeSelector", &[&variables], Layout::Files).unwrap();
        assert!(matches!(&warnings[..], [warning] if warning.contains(expected)), "{entries}: {warnings:?}");
    }
}

#[test]
fn a_file_outside_the_folder_gets_one_mount() {
    let variables = "kube_config_dir: /k8s\nkube_apiserver_enable_admission_plugins: ['ImagePolicyWebhook,NodeRestriction', \
                     ValidatingAdmissionWebhook, MutatingAdmissionWebhook]\n@_imagepolicywebhook_kubeconfig_file: /a.conf\n\
                     @_mutatingadmissionwebhook_kubeconfig_file: /a.conf\n\
                     @_mutatingadmissionwebhook_static_manifests_dir: /k8s/admission-controls/../hooks\n\
                     @_validatingadmissionwebhook_kubeconfig_file: /k8s/admission-controls/b.conf\n";
    let setup = parse(&run("", &[variables], Layout::Inline).unwrap().0.setup.to_yaml().unwrap());
    let volume = |name, path, kind| json!({"name": name, "hostPath": path, "mountPath": path, "readOnly": true, "pathType": kind});
    assert_eq!(
        setup["apiServer"]["extraVolumes"],
        json!([
            volume("admission-controls", "/k8s/admission-controls", "Directory"),
            volume("admission-controls-2", "/a.conf", "File"),
            volume("admission-controls-3", "/k8s/hooks", "Directory")
        ])
    );
}
