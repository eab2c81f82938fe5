//! The pod that a DaemonSet controller makes from a template, before admission sees it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::affinity::REQUIRED;
use crate::{Effect, Labels, NodeAffinity, Placement, Toleration};

/// The label that ties a pod to a revision.
pub const HASH_LABEL: &str = "controller-revision-hash";
/// The DaemonSet that earlier releases of Berth's controller kept, to find out whether another one runs.
pub const CANARY: &str = "berth-canary";
/// The user that the stock DaemonSet controller creates pods as.
pub const STOCK_CONTROLLER_USER: &str = "system:serviceaccount:kube-system:daemon-set-controller";
/// Every stock controller is this user where they have no service accounts of their own.
pub const CONTROLLER_MANAGER_USER: &str = "system:kube-controller-manager";
/// The pod annotation in which Berth's controller names the node that a pod was made for.
pub const NODE_ANNOTATION: &str = "berth.dev/node";

/// The DaemonSet annotation in which the API server counts changes to the template.
pub const GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";
/// The pod label that holds that count as it was when the pod was made.
pub const GENERATION_LABEL: &str = "pod-template-generation";

/// The tolerations that every daemon pod gets, in the stock controller's order.
pub fn tolerations(host_network: bool) -> impl Iterator<Item = Toleration> {
    let always = [
        ("not-ready", Effect::NoExecute),
        ("unreachable", Effect::NoExecute),
        ("disk-pressure", Effect::NoSchedule),
        ("memory-pressure", Effect::NoSchedule),
        ("pid-pressure", Effect::NoSchedule),
        ("unschedulable", Effect::NoSchedule),
    ];
    let network = host_network.then_some(("network-unavailable", Effect::NoSchedule));
    always
        .into_iter()
        .chain(network)
        .map(|(key, effect)| Toleration::exists(&format!("node.kubernetes.io/{key}"), effect))
}

type Fields = Map<String, Value>;

/// A template's pod spec with the daemon tolerations added.
///
/// The spec stays raw JSON, so fields that this version does not know reach the pod whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DaemonSpec {
    /// All but the parts that can differ from pod to pod.
    shared: Fields,
    affinity: Value,
    /// What a pin leaves of `affinity`, and of its node affinity.
    pod_affinities: Fields,
    preferences: Fields,
    gates: Vec<Value>,
    placement: Placement,
}

impl DaemonSpec {
    /// Adds the daemon tolerations to `template.spec`.
    pub fn new(template_spec: &Value) -> Result<Self, serde_json::Error> {
        let mut spec = Map::deserialize(template_spec)?;
        let mut placement = Placement::deserialize(template_spec)?;
        let affinity = &template_spec["affinity"];
        if affinity.is_array() || affinity["nodeAffinity"].is_array() {
            return Err(serde::de::Error::custom("affinity must be an object"));
        }
        let mut raw = spec.get("tolerations").and_then(Value::as_array).cloned().unwrap_or_default();
        for added in tolerations(template_spec["hostNetwork"] == true) {
            let mut replaced = false;
            for (own, raw) in placement.tolerations.iter_mut().zip(&mut raw) {
                // A time limit on one of these would get the daemon evicted from an unready node.
                if own.untimed() == added {
                    (*own, *raw, replaced) = (added.clone(), json!(added), true);
                }
            }
            if !replaced {
                raw.push(json!(added));
                placement.tolerations.push(added);
            }
        }
        spec.insert("tolerations".into(), raw.into());

        let gates = match spec.remove("schedulingGates").unwrap_or_default() {
            Value::Array(gates) => gates,
            Value::Null => Vec::new(),
            _ => return Err(serde::de::Error::custom("schedulingGates must be a list")),
        };
        spec.retain(|name, _| name != "affinity" && name != "nodeSelector");
        let (pod_affinities, preferences) =
            (without(affinity, "nodeAffinity"), without(&affinity["nodeAffinity"], REQUIRED));
        Ok(Self { shared: spec, affinity: affinity.clone(), pod_affinities, preferences, gates, placement })
    }

    /// The placement from which the stock controller picks nodes.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// One pod's spec. With a `node`, all required node affinity is replaced by a pin to it.
    pub fn for_node(&self, node: Option<&str>) -> DaemonPodSpec<'_> {
        let pinned = node.map(|node| Affinity::Pinned {
            others: &self.pod_affinities,
            node_affinity: PinnedNodeAffinity { others: &self.preferences, required: NodeAffinity::pin(node) },
        });
        DaemonPodSpec {
            shared: &self.shared,
            affinity: pinned.or((!self.affinity.is_null()).then_some(Affinity::Own(&self.affinity))),
            node_selector: self.placement.node_selector.clone(),
            scheduling_gates: self.gates.clone(),
        }
    }
}

fn without(object: &Value, field: &str) -> Fields {
    let others = object.as_object().into_iter().flatten().filter(|(name, _)| *name != field);
    others.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The spec of one pod, to be encoded. It borrows nearly all of it from the template.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DaemonPodSpec<'a> {
    #[serde(flatten)]
    shared: &'a Fields,
    #[serde(skip_serializing_if = "Option::is_none")]
    affinity: Option<Affinity<'a>>,
    /// `spec.nodeSelector`.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// `spec.schedulingGates`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scheduling_gates: Vec<Value>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Affinity<'a> {
    Own(&'a Value),
    Pinned {
        #[serde(flatten)]
        others: &'a Fields,
        node_affinity: PinnedNodeAffinity<'a>,
    },
}

#[derive(Serialize)]
struct PinnedNodeAffinity<'a> {
    #[serde(flatten)]
    others: &'a Fields,
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: NodeAffinity,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(spec: &DaemonSpec) -> Vec<&str> {
        spec.placement.tolerations.iter().map(|own| own.key.trim_start_matches("node.kubernetes.io/")).collect()
    }

    #[test]
    fn tolerations_are_appended_even_beside_a_blanket_one() {
        let spec = DaemonSpec::new(&json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}]})).unwrap();
        let pressure = ["disk-pressure", "memory-pressure", "pid-pressure"];
        let expected = [&["", "not-ready", "unreachable"][..], &pressure, &["unschedulable", "network-unavailable"]];
        assert_eq!(keys(&spec), expected.concat());
        assert_eq!(Placement::deserialize(json!(spec.for_node(None))).unwrap(), spec.placement);
    }

    #[test]
    fn a_matching_toleration_loses_its_time_limit_in_place() {
        let timed = Toleration {
            toleration_seconds: Some(30),
            ..Toleration::exists("node.kubernetes.io/unreachable", Effect::NoExecute)
        };
        let spec = DaemonSpec::new(&json!({"tolerations": [timed]})).unwrap();
        assert_eq!(keys(&spec)[..3], ["unreachable", "not-ready", "disk-pressure"]);
        assert_eq!(json!(spec.for_node(None))["tolerations"][0].get("tolerationSeconds"), None);
    }

    #[test]
    fn pinning_discards_required_terms_and_nothing_else() {
        let spec = DaemonSpec::new(&json!({
            "fieldFromTheFuture": {"x": 1},
            "affinity": {"podAffinity": {}, "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [],
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{}, {}]}}},
        }));
        let pinned = json!(spec.unwrap().for_node(Some("ash")));
        assert_eq!(pinned["fieldFromTheFuture"], json!({"x": 1}));
        assert_eq!(
            pinned["affinity"],
            json!({"podAffinity": {}, "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [],
                "requiredDuringSchedulingIgnoredDuringExecution": NodeAffinity::pin("ash")}})
        );
    }

    #[test]
    fn an_object_in_place_of_the_gates_is_an_error() {
        let error = DaemonSpec::new(&json!({"schedulingGates": {"name": "a"}})).unwrap_err();
        assert_eq!(error.to_string(), "schedulingGates must be a list");
    }

    #[test]
    fn a_list_in_place_of_the_affinity_is_an_error() {
        for affinity in [json!([null]), json!({"nodeAffinity": [null]})] {
            let error = DaemonSpec::new(&json!({"affinity": affinity})).unwrap_err();
            assert!(error.to_string().contains("must be an object"), "{error}");
        }
    }
}
