//! Small valid objects to start from, and [`Object`] to change and read them.

use serde_json::{Value, json};

/// The namespace annotation that holds a node selector.
pub const SELECTOR: &str = "scheduler.alpha.kubernetes.io/node-selector";
/// The namespace annotation that holds default tolerations.
pub const DEFAULTS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
/// The namespace annotation that lists the allowed tolerations.
pub const WHITELIST: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";

/// An image that need not exist, since the nodes are only objects and pull nothing.
const IMAGE: &str = "example.invalid/agent:1";

/// A Ready Linux node with its `kubernetes.io/hostname` label and plenty of room.
pub fn node(name: &str) -> Value {
    let room = json!({"cpu": "64", "memory": "256Gi", "pods": "1000"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A namespace.
pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A pod with one container, named `main`.
pub fn pod(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"containers": [{"name": "main", "image": IMAGE}]},
    })
}

/// A DaemonSet whose pods have the label `app=NAME` and one container, named `main`.
pub fn daemon_set(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod(namespace, name)["spec"]},
        },
    })
}

/// A RuntimeClass with this `scheduling`.
pub fn runtime_class(name: &str, scheduling: &Value) -> Value {
    json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": "runc",
        "scheduling": scheduling,
    })
}

/// A ResourceQuota named `pods`, which allows that many.
pub fn pod_quota(namespace: &str, pods: u32) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": namespace, "name": "pods"},
        "spec": {"hard": {"pods": pods.to_string()}},
    })
}

/// Tolerates any taint with this key.
pub fn exists(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

/// A label selector or an affinity term: `key` is one of `values`.
pub fn among(key: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]})
}

/// The affinity term that only `node` meets.
pub fn pin(node: &str) -> Value {
    json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]})
}

/// A pod spec with these required node affinity terms.
pub fn requiring(terms: &[Value]) -> Value {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json!({"affinity": {"nodeAffinity": required}})
}

/// Changes and reads Kubernetes objects that are plain JSON.
pub trait Object {
    /// Applies a JSON merge patch.
    fn merge(self, patch: Value) -> Value;
    /// Applies a JSON merge patch to a pod's spec, or to that of a workload's template.
    fn pod_spec(self, patch: Value) -> Value;
    /// Sets a label.
    fn label(self, key: &str, value: &str) -> Value;
    /// Sets an annotation.
    fn annotation(self, key: &str, value: &str) -> Value;
    /// Adds a taint to a node.
    fn taint(self, key: &str, value: &str, effect: &str) -> Value;

    /// `metadata.name`, or `""`.
    fn name(&self) -> &str;
    /// `metadata.namespace`, or `""`.
    fn namespace(&self) -> &str;
    /// `metadata.uid`, or `""`.
    fn uid(&self) -> &str;
    /// `NAMESPACE/NAME`, or `NAME`: how [`Api`](crate::Api) addresses the object.
    fn key(&self) -> String;
    /// The condition of this type in the status.
    fn condition(&self, kind: &str) -> Option<&Value>;
    /// Whether the `Ready` condition is true.
    fn is_ready(&self) -> bool;
    /// Whether it has a deletion timestamp.
    fn is_terminating(&self) -> bool;
    /// The node that a pod is bound to.
    fn node_name(&self) -> Option<&str>;
    /// The node that a daemon pod was made for, bound or not.
    fn target_node(&self) -> Option<&str>;
}

impl Object for Value {
    fn merge(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }

    fn pod_spec(self, patch: Value) -> Value {
        let spec = json!({"spec": patch});
        if self["kind"] == "Pod" { self.merge(spec) } else { self.merge(json!({"spec": {"template": spec}})) }
    }

    fn label(self, key: &str, value: &str) -> Value {
        self.merge(json!({"metadata": {"labels": {key: value}}}))
    }

    fn annotation(self, key: &str, value: &str) -> Value {
        self.merge(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn taint(self, key: &str, value: &str, effect: &str) -> Value {
        let mut taints = self["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.push(json!({"key": key, "value": value, "effect": effect}));
        self.merge(json!({"spec": {"taints": taints}}))
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].as_str().unwrap_or_default()
    }

    fn key(&self) -> String {
        match self.namespace() {
            "" => self.name().to_owned(),
            namespace => format!("{namespace}/{}", self.name()),
        }
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
    }

    fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|condition| condition["status"] == "True")
    }

    fn is_terminating(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn node_name(&self) -> Option<&str> {
        self["spec"]["nodeName"].as_str()
    }

    fn target_node(&self) -> Option<&str> {
        let required = &self["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let pin = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str();
        self["metadata"]["annotations"]["berth.dev/node"].as_str().or(pin)
    }
}
