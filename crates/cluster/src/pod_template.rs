//! Builds a DaemonSet's pods.

use berth_placement::daemon::DaemonSpec;
use berth_placement::{HOSTNAME_LABEL, Labels, Placement};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Owner;

/// What a DaemonSet's pods are made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTemplate {
    namespace: String,
    daemon_set: String,
    owner: Option<Owner>,
    meta: TemplateMeta,
    spec: DaemonSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
struct TemplateMeta {
    labels: Option<Labels>,
    annotations: Option<Labels>,
    finalizers: Option<Vec<String>>,
}

impl PodTemplate {
    /// Reads a DaemonSet's `spec.template`. A DaemonSet that is not stored yet has no `uid`, so its
    /// pods have no owner.
    pub fn new(namespace: &str, name: &str, uid: Option<&str>, template: &Value) -> Result<Self, serde_json::Error> {
        Ok(Self {
            namespace: namespace.to_owned(),
            daemon_set: name.to_owned(),
            owner: uid.map(|uid| Owner::daemon_set(name, uid)),
            meta: Option::deserialize(&template["metadata"])?.unwrap_or_default(),
            spec: DaemonSpec::new(&template["spec"])?,
        })
    }

    /// The DaemonSet's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The placement before admission, daemon tolerations included.
    pub fn placement(&self) -> &Placement {
        self.spec.placement()
    }

    /// The template's labels.
    pub fn labels(&self) -> Labels {
        self.meta.labels.clone().unwrap_or_default()
    }

    /// A pod as the stock controller would send it, but for the revision labels, pinned to `node`
    /// and selecting `hostname` if those are given. Its `labels` and `annotations` are always objects.
    pub fn pod(&self, node: Option<&str>, hostname: Option<&str>) -> Value {
        let metadata = json!({
            "generateName": format!("{}-", self.daemon_set),
            "labels": self.labels(),
            "annotations": self.meta.annotations.clone().unwrap_or_default(),
            "finalizers": self.meta.finalizers,
            "ownerReferences": self.owner.as_slice(),
        });
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
        pod["metadata"] = metadata;
        pod["spec"] = node.map_or_else(|| self.spec.unpinned(), |node| self.spec.pinned(node));
        if let Some(hostname) = hostname {
            pod["spec"]["nodeSelector"][HOSTNAME_LABEL] = json!(hostname);
        }
        pod
    }
}
