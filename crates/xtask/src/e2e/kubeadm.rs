//! The real kubeadm takes the snippets that Berth and its manual print.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use berth_testbed::{Binary, Object, Program, Release, Scratch, Value, json};

use super::node::ADDRESS;
use crate::cargo;

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

/// Returns how many snippets were tried.
pub(super) async fn check_snippets(berth: &Path) -> anyhow::Result<usize> {
    let (files, usual) = (Scratch::new(), ControlPlane::of(&json!({})).await?);
    let render = Program::new(berth).args(["apiserver-config", "render", "--host-dir=/srv/admission"]);
    let render = render.arg("--enable-admission-plugins=NodeRestriction,PodNodeSelector");
    let printed = render.flag("--out-dir", files.path()).run().await.success();

    let mut snippets = vec![serde_saphyr::from_str(&printed)?];
    for page in ["apiserver-config.md", "switching.md", "admission-policies.md"] {
        let found = snippets_in(&fs::read_to_string(cargo::root().join("docs").join(page))?)?;
        ensure!(!found.is_empty(), "docs/{page} has no snippet for kubeadm");
        snippets.extend(found);
    }
    for snippet in &snippets {
        ControlPlane::of(snippet).await?.check(snippet, &usual).with_context(|| format!("kubeadm took {snippet}"))?;
    }
    Ok(snippets.len())
}

/// Each part of a ClusterConfiguration in a code block, from its first key to the block's end.
fn snippets_in(page: &str) -> anyhow::Result<Vec<Value>> {
    let blocks = page.split("```").skip(1).step_by(2);
    let starts = ["\napiServer:\n", "\ncontrollerManager:\n"];
    let snippets = blocks.filter_map(|block| starts.iter().find_map(|start| block.get(block.find(start)?..)));
    Ok(snippets.map(serde_saphyr::from_str).collect::<Result<_, _>>()?)
}

/// The static pods that kubeadm writes.
struct ControlPlane {
    api_server: Value,
    controller_manager: Value,
}

impl ControlPlane {
    async fn of(snippet: &Value) -> anyhow::Result<Self> {
        let root = Scratch::new();
        let init = json!({
            "apiVersion": API_VERSION, "kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": ADDRESS},
            "nodeRegistration": {"name": "control-plane", "criSocket": "unix:///run/unused.sock"},
        });
        let version = format!("v{}", Release::NEWEST);
        let cluster = json!({"apiVersion": API_VERSION, "kind": "ClusterConfiguration", "kubernetesVersion": version});
        root.write("kubeadm.yaml", format!("{init}\n---\n{}\n", cluster.merge(snippet.clone())));
        let kubeadm =
            Binary::Kubeadm.program().args(["init", "phase", "control-plane", "all", "--config=/kubeadm.yaml"]);
        let output = kubeadm.flag("--rootfs", root.path()).run().await;
        // An unknown field is only a warning.
        ensure!(output.code == Some(0) && !output.stderr.contains("unknown field"), "{output}");
        let read = |name: &str| -> anyhow::Result<Value> {
            let file = root.path().join(format!("etc/kubernetes/manifests/{name}.yaml"));
            Ok(serde_saphyr::from_str::<Value>(&fs::read_to_string(file)?)?["spec"].take())
        };
        Ok(Self { api_server: read("kube-apiserver")?, controller_manager: read("kube-controller-manager")? })
    }

    fn check(&self, snippet: &Value, usual: &Self) -> anyhow::Result<()> {
        for (section, pod, usual) in [
            ("apiServer", &self.api_server, &usual.api_server),
            ("controllerManager", &self.controller_manager, &usual.controller_manager),
        ] {
            for argument in items(&snippet[section]["extraArgs"]) {
                let name = argument["name"].as_str().unwrap_or_default();
                let value = flag(pod, name).with_context(|| format!("there is no --{name}"))?;
                ensure!(argument["value"] == value, "--{name} is {value}");
                let own = flag(usual, name).into_iter().flat_map(|list| list.split(','));
                let dropped: Vec<_> = own.filter(|entry| !value.split(',').any(|kept| kept == *entry)).collect();
                ensure!(dropped.is_empty(), "--{name} has lost kubeadm's own {dropped:?}");
            }
        }
        let Some(file) = flag(&self.api_server, "admission-control-config-file") else { return Ok(()) };
        let holds_file = |mount: &&Value| mount["mountPath"].as_str().is_some_and(|it| Path::new(file).starts_with(it));
        let mount = items(&self.api_server["containers"][0]["volumeMounts"]).find(holds_file);
        let mount = mount.with_context(|| format!("no mount holds {file}"))?;
        let volume = items(&self.api_server["volumes"]).find(|volume| volume["name"] == mount["name"]);
        let wanted = &snippet["apiServer"]["extraVolumes"][0]["hostPath"];
        let is_right = volume.is_some_and(|volume| volume["hostPath"]["path"] == *wanted) && mount["readOnly"] == true;
        ensure!(is_right, "{mount} has the volume {volume:?}");
        Ok(())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn flag<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let value = |argument: &'a Value| argument.as_str()?.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('=');
    items(&pod["containers"][0]["command"]).filter_map(value).last()
}
