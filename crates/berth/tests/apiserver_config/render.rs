//! `render` on the command line, and what it does to a folder.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use berth_testbed::*;

use crate::berth;

const RENDER: &str = "render -f vars.yml --out-dir out --enable-admission-plugins";

fn inventory() -> Scratch {
    let files = Scratch::new();
    files.write("vars.yml", "kube_apiserver_admission_plugins_podnodeselector_default_node_selector: pool=red\n");
    files
}

fn contents(folder: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|e| (e.file_name().into_string().unwrap(), fs::read_to_string(e.path()).unwrap())).collect()
}

#[tokio::test]
async fn an_enabled_plugin_is_written_and_referenced_with_the_flags_and_mounts_to_use() {
    let files = inventory();
    let arguments = format!("{RENDER} PodNodeSelector,NodeRestriction --host-dir /srv/adm --container-dir /in/pod");
    let printed = berth(files.path(), &arguments).run().await.success();
    let expected = "\
# kube-apiserver flags, with the path inside its container:
#   --enable-admission-plugins=NodeRestriction,PodNodeSelector
#   --admission-control-config-file=/in/pod/admission-controls.yaml
# The same for kubeadm's ClusterConfiguration (kubeadm.k8s.io/v1beta4), with the mounts.
apiServer:
  extraArgs:
  - name: enable-admission-plugins
    value: NodeRestriction,PodNodeSelector
  - name: admission-control-config-file
    value: /in/pod/admission-controls.yaml
  extraVolumes:
  - name: admission-controls
    hostPath: /srv/adm
    mountPath: /in/pod
    readOnly: true
    pathType: Directory
";
    assert_eq!(printed, expected);
    let written = contents(&files.path().join("out"));
    assert!(written.keys().eq(["admission-controls.yaml", "podnodeselector.yaml"]));
    assert!(written["admission-controls.yaml"].ends_with("- name: PodNodeSelector\n  path: podnodeselector.yaml\n"));
    assert!(written["podnodeselector.yaml"].ends_with("\n  clusterDefaultNodeSelector: pool=red\n"));
    berth(files.path(), "check out/admission-controls.yaml --mount out:/in/pod").run().await.success();
}

#[tokio::test]
async fn one_inline_file_is_the_same_printed_or_written() {
    let files = inventory();
    let printed = berth(files.path(), "render -f vars.yml --enable-admission-plugins PodNodeSelector").run().await;
    assert!(printed.stderr.contains("hostPath: /etc/kubernetes/admission-controls\n"), "{printed}");
    assert!(
        printed.stderr.contains("warning: NodeRestriction is not enabled: this list replaces kubeadm's own"),
        "{printed}"
    );
    let setup = berth(files.path(), &format!("{RENDER} PodNodeSelector --inline")).run().await.success();
    assert!(setup.contains(&format!("hostPath: {}/out\n", files.path().canonicalize().unwrap().display())), "{setup}");
    assert_eq!(contents(&files.path().join("out")), [("admission-controls.yaml".into(), printed.success())].into());
}

#[tokio::test]
async fn a_second_run_replaces_whole_files_and_removes_only_its_own() {
    let (files, out) = (inventory(), |files: &Scratch| files.path().join("out"));
    files.write("out/resourcequota.yaml", "theirs");
    berth(files.path(), &format!("{RENDER} PodNodeSelector,PodSecurity")).run().await.success();
    let (first, top) = (contents(&out(&files)), out(&files).join("admission-controls.yaml"));
    berth(files.path(), &format!("{RENDER} PodSecurity,PodNodeSelector")).run().await.success();
    assert_eq!(contents(&out(&files)), first);

    let being_read = fs::File::open(&top).unwrap();
    let second = berth(files.path(), &format!("{RENDER} PodSecurity,NodeRestriction")).run().await;
    assert!(second.stderr.starts_with("warning: vars.yml:1: ") && second.code == Some(0), "{second}");
    assert_eq!(std::io::read_to_string(being_read).unwrap(), first["admission-controls.yaml"]);
    assert!(contents(&out(&files)).keys().eq(["admission-controls.yaml", "podsecurity.yaml", "resourcequota.yaml"]));
    for path in [top, out(&files).join("podsecurity.yaml")] {
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o7777, 0o640);
    }
}

#[tokio::test]
async fn a_refusal_leaves_the_folder_as_it_was() {
    let files = inventory();
    let out = files.path().join("out");
    berth(files.path(), &format!("{RENDER} PodNodeSelector")).run().await.success();
    files.write("vars.yml", "");
    files.write("out/podsecurity.yaml", "theirs");
    symlink("podnodeselector.yaml", out.join("resourcequota.yaml")).unwrap();
    let before = contents(&out);
    for (plugins, words) in [
        ("PodSecurity", "out/podsecurity.yaml: not written by berth"),
        ("ResourceQuota", "out/resourcequota.yaml: not written by berth"),
        ("EventRateLimit", "set kube_apiserver_admission_event_rate_limits"),
        ("PodSecurty", "did you mean \"PodSecurity\"?"),
    ] {
        let output = berth(files.path(), &format!("{RENDER} PodNodeSelector,{plugins}")).run().await;
        assert!(output.code == Some(2) && output.stderr.contains(words), "{output}");
        assert_eq!(contents(&out), before);
    }
}

#[tokio::test]
async fn a_group_vars_folder_is_read_as_ansible_reads_it() {
    let files = Scratch::new();
    let selector =
        |pool| format!("kube_apiserver_admission_plugins_podnodeselector_default_node_selector: pool={pool}");
    files.write("group/a.yml", selector("red") + "\nkube_apiserver_enable_admission_plugins: [PodNodeSelector]");
    files.write("group/b/no-extension", selector("blue"));
    files.write("group/c.yml.bak", selector("old"));
    assert!(berth(files.path(), "render -f group").run().await.success().ends_with(": pool=blue\n"));
    let piped = berth(files.path(), "render -f group -f -").stdin(selector("green")).run().await;
    assert!(piped.success().ends_with(": pool=green\n"));
}

/// The kubelet would refuse the API server's pod.
#[tokio::test]
async fn no_printed_path_steps_back() {
    let files = Scratch::new();
    files.write("here/vars.yml", "");
    let arguments = "render --enable-admission-plugins PodSecurity --out-dir ../out --container-dir /in/../pod";
    let setup = berth(&files.path().join("here"), arguments).run().await.success();
    let out = files.path().join("out").canonicalize().unwrap();
    assert!(setup.contains(&format!("hostPath: {}\n    mountPath: /pod\n", out.display())), "{setup}");
    assert!(!setup.contains(".."), "{setup}");
}

#[tokio::test]
async fn an_empty_flag_replaces_its_variable_too() {
    let files = Scratch::new();
    let lists = "kube_apiserver_enable_admission_plugins: [PodNodeSelector]\nkube_apiserver_disable_admission_plugins: [Priority]";
    files.write("vars.yml", lists);
    let none = berth(files.path(), "render -f vars.yml --enable-admission-plugins=").run().await;
    assert!(none.code == Some(2) && none.stderr.contains("no plugin is enabled"), "{none}");
    let all = berth(files.path(), "render -f vars.yml --disable-admission-plugins= --out-dir out").run().await;
    assert!(all.stderr.contains("vars.yml:2: kube_apiserver_disable_admission_plugins has no effect"), "{all}");
    assert!(!all.success().contains("Priority"));
}
