//! Workloads without which the webhook itself cannot start: the CNI and the node autoscaler.

use std::collections::BTreeMap;

use berth_placement::installation::Coverage;
use serde_json::Value;

use super::{Check, Finding, Subject};
use crate::model::Model;
use crate::read::Workload;
use crate::{Code, Kind, Note, some_of};

/// How the names of the workloads, or of their images, begin.
const NETWORKS: [&str; 13] = [
    "amazon-k8s-cni",
    "antrea-agent",
    "azure-cns",
    "calico-node",
    "canal",
    "cilium",
    "flannel",
    "kindnet",
    "kube-flannel",
    "kube-ovn",
    "kube-router",
    "ovnkube",
    "weave-net",
];
const AUTOSCALERS: [&str; 2] = ["cluster-autoscaler", "karpenter"];

/// Where any CNI installs itself on the host.
const CNI_FOLDERS: [&str; 2] = ["/cni/net.d", "/cni/bin"];

/// Findings where the webhook fails closed or may. Where it is known not to yet, the same as notes.
pub(super) fn check(model: &Model, workloads: &[&Workload]) -> (Vec<Finding>, Vec<Note>) {
    let note = |Finding { object, message, fix, .. }| {
        Note::new(Code::NamespaceNotExempt, format!("{object}: {message}")).fix(fix)
    };
    let needs_no_webhook = model.setup.flags.in_tree || model.setup.admission_policies.is_some();
    match &model.setup.coverage {
        Coverage::Unknown | Coverage::Unregistered if needs_no_webhook => (Vec::new(), Vec::new()),
        Coverage::Unknown => (findings(model, workloads), Vec::new()),
        Coverage::Registered(hooks) if hooks.fails_closed => (findings(model, workloads), Vec::new()),
        _ => (Vec::new(), findings(model, workloads).into_iter().map(note).collect()),
    }
}

fn findings(model: &Model, workloads: &[&Workload]) -> Vec<Finding> {
    let mut by_namespace = BTreeMap::<&str, Vec<String>>::new();
    for workload in workloads.iter().filter(|workload| model.scope(&workload.meta.namespace).enforcement.is_covered()) {
        if let Some(role) = role(workload) {
            let target = workload.target();
            by_namespace.entry(&workload.meta.namespace).or_default().push(format!("{role} ({target})"));
        }
    }
    let finding = |(namespace, held): (&str, Vec<String>)| {
        let message = format!(
            "it seems to hold {}, which a cold cluster needs before Berth's fail-closed webhook can run",
            some_of(held, 3)
        );
        let fix = format!(
            "exempt it from the webhook: webhook.exemptNamespaces in the chart, or --exempt-namespace {namespace}"
        );
        Check::NamespaceNotExempt.warning(&Subject::new(None, "Namespace", namespace), message, fix)
    };
    by_namespace.into_iter().map(finding).collect()
}

fn role(workload: &Workload) -> Option<&'static str> {
    let template = workload.template().ok()?;
    let texts = |list: &str, pointer: &'static str| {
        let entries = template["spec"][list].as_array().into_iter().flatten();
        entries.filter_map(move |entry| entry.pointer(pointer).and_then(Value::as_str))
    };
    let is_one_of = |known: &[&str]| {
        let images = texts("containers", "/image").filter_map(|image| image.rsplit('/').next());
        images.chain([workload.meta.name.as_str()]).any(|name| known.iter().any(|start| name.starts_with(start)))
    };
    if workload.kind == Kind::DaemonSet {
        let mut host_paths = texts("volumes", "/hostPath/path");
        let installs = host_paths.any(|path| CNI_FOLDERS.iter().any(|folder| path.contains(folder)));
        (installs || is_one_of(&NETWORKS)).then_some("a CNI")
    } else {
        (workload.kind == Kind::Deployment && is_one_of(&AUTOSCALERS)).then_some("a node autoscaler")
    }
}
