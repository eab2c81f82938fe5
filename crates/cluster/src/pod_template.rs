//! Builds a DaemonSet's pods.

use berth_placement::daemon::DaemonSpec;
use berth_placement::{HOSTNAME_LABEL, Labels, Placement};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Owner;

/// The fields of a spec that can differ between the pods of one template.
const OWN_FIELDS: [&str; 3] = ["affinity", "nodeSelector", "schedulingGates"];

/// What a DaemonSet's pods are made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTemplate {
    namespace: String,
    daemon_set: String,
    owner: Option<Owner>,
    meta: TemplateMeta,
    spec: DaemonSpec,
    /// The part of `spec` in [`OWN_FIELDS`].
    own_spec: DaemonSpec,
    /// The rest of it as JSON, which is nearly all of a pod.
    shared_spec: String,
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
        let spec = DaemonSpec::new(&template["spec"])?;
        let (own_spec, shared_spec) = spec.split(&OWN_FIELDS);
        Ok(Self {
            namespace: namespace.to_owned(),
            daemon_set: name.to_owned(),
            owner: uid.map(|uid| Owner::daemon_set(name, uid)),
            meta: Option::deserialize(&template["metadata"])?.unwrap_or_default(),
            spec,
            own_spec,
            shared_spec: serde_json::to_string(&shared_spec)?,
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
        self.pod_with(&self.spec, node, hostname)
    }

    /// [`Self::pod`] as JSON, without the cost of copying and encoding what all pods share. `edit` is given the
    /// metadata, and of the spec only affinity, node selector and scheduling gates.
    pub fn encode_pod(&self, node: Option<&str>, hostname: Option<&str>, edit: impl FnOnce(&mut Value)) -> String {
        let mut pod = self.pod_with(&self.own_spec, node, hostname);
        edit(&mut pod);
        // Encoding a `Value` cannot fail.
        let [metadata, own] = ["metadata", "spec"].map(|part| serde_json::to_string(&pod[part]).unwrap_or_default());
        // The shared part is never empty, since it has the daemon tolerations.
        let (shared, own) =
            (self.shared_spec.strip_suffix('}').unwrap_or_default(), own.strip_prefix('{').unwrap_or("}"));
        let comma = if own == "}" { "" } else { "," };
        [r#"{"apiVersion":"v1","kind":"Pod","metadata":"#, &metadata, r#","spec":"#, shared, comma, own, "}"].concat()
    }

    fn pod_with(&self, spec: &DaemonSpec, node: Option<&str>, hostname: Option<&str>) -> Value {
        let metadata = json!({
            "generateName": format!("{}-", self.daemon_set),
            "labels": self.labels(),
            "annotations": self.meta.annotations.clone().unwrap_or_default(),
            "finalizers": self.meta.finalizers,
            "ownerReferences": self.owner.as_slice(),
        });
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
        pod["metadata"] = metadata;
        pod["spec"] = node.map_or_else(|| spec.unpinned(), |node| spec.pinned(node));
        if let Some(hostname) = hostname {
            pod["spec"]["nodeSelector"][HOSTNAME_LABEL] = json!(hostname);
        }
        pod
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoded_pod_is_the_pod() {
        let full = json!({
            "containers": [{"name": "a", "args": ["}", "\""]}], "nodeSelector": {"a": "b"}, "future": {},
            "affinity": {"podAffinity": {}}, "schedulingGates": [{"name": "a"}],
        });
        for spec in [json!({}), full] {
            let template = PodTemplate::new("shop", "agent", Some("1"), &json!({"spec": spec})).unwrap();
            for (node, hostname) in [(None, None), (Some("ash"), None), (Some("ash"), Some("host"))] {
                let encoded = template.encode_pod(node, hostname, |_| {});
                assert_eq!(serde_json::from_str::<Value>(&encoded).unwrap(), template.pod(node, hostname));
            }
        }
    }
}
