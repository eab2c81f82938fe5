//! Builds a DaemonSet's pods.

use berth_placement::daemon::{DaemonPodSpec, DaemonSpec};
use berth_placement::{HOSTNAME_LABEL, Labels, Placement};
use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    /// and selecting `hostname` if those are given.
    pub fn pod(&self, node: Option<&str>, hostname: Option<&str>) -> NewPod<'_> {
        let metadata = NewPodMeta {
            name: None,
            generate_name: format!("{}-", self.daemon_set),
            labels: self.labels(),
            annotations: self.meta.annotations.clone().unwrap_or_default(),
            finalizers: self.meta.finalizers.as_deref(),
            owner_references: self.owner.as_slice(),
        };
        let mut spec = self.spec.for_node(node);
        spec.node_selector.extend(hostname.map(|hostname| (HOSTNAME_LABEL, hostname)));
        NewPod { api_version: "v1", kind: "Pod", metadata, spec }
    }
}

/// A pod to be encoded.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct NewPod<'a> {
    api_version: &'static str,
    kind: &'static str,
    pub metadata: NewPodMeta<'a>,
    pub spec: DaemonPodSpec<'a>,
}

/// Its metadata.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct NewPodMeta<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    generate_name: String,
    pub labels: Labels,
    pub annotations: Labels,
    finalizers: Option<&'a [String]>,
    owner_references: &'a [Owner],
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_its_template_with_a_pin_and_a_hostname() {
        let spec = json!({
            "containers": [{"name": "a", "args": ["}", "\""]}], "nodeSelector": {"a": "b"}, "future": {},
            "affinity": {"podAffinity": {}, "nodeAffinity": {}}, "schedulingGates": [{"name": "a", "future": 1}],
            "tolerations": null,
        });
        let template = json!({"metadata": {"labels": {"app": "agent"}, "finalizers": ["a/b"]}, "spec": spec});
        let template = PodTemplate::new("shop", "agent", Some("1"), &template).unwrap();
        let encoded = |node, hostname| {
            let mut pod = json!(template.pod(node, hostname));
            assert_eq!(pod["spec"]["tolerations"].take().as_array().map(Vec::len), Some(6));
            pod
        };
        let mut expected = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": {
            "generateName": "agent-", "labels": {"app": "agent"}, "annotations": {}, "finalizers": ["a/b"],
            "ownerReferences": [Owner::daemon_set("agent", "1")],
        }});
        assert_eq!(encoded(None, None), expected);

        let pin = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["ash"]}]});
        expected["spec"]["affinity"]["nodeAffinity"] =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}});
        expected["spec"]["nodeSelector"][HOSTNAME_LABEL] = json!("host");
        assert_eq!(encoded(Some("ash"), Some("host")), expected);
    }
}
