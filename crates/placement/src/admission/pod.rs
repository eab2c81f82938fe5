//! What admission needs to know of a pod. Everything else is skipped without being copied.

use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};

use super::limits::bounded;
use crate::decode::nullable;
use crate::policy::{REQUESTER_ANNOTATION, Requester};
use crate::{Labels, NodeAffinity, Placement, Preference, Term, Toleration};

/// A pod as admission sees it. It decodes from a whole pod spec, and the caller adds what that does not show.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Spec")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Pod {
    /// The fields that admission mutates and validates.
    pub placement: Placement,
    /// Whether its QoS class is BestEffort.
    pub best_effort: bool,
    /// `spec.hostNetwork`.
    pub host_network: bool,
    /// Whether a DaemonSet controller is the requester. Decoding leaves it false: owner references
    /// can be forged.
    pub from_daemon_set_controller: bool,
    /// Who asks for the pod, by which exceptions go.
    pub requester: Requester,
    /// `metadata.labels`, by which a policy may select it.
    pub labels: Labels,
    /// The value of [`REQUESTER_ANNOTATION`].
    pub requester_record: Option<String>,
    /// Whether `metadata.annotations` exists, which a patch must know.
    pub has_annotations: bool,
    /// The preferred node affinity.
    pub preferences: Vec<Preference>,
    pub(super) affinity_parent: AffinityParent,
    /// Whether only an empty `spec.resources` makes it BestEffort.
    pub(super) has_hidden_requests: bool,
}

/// The innermost object that exists on the way to the node affinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AffinityParent {
    Spec,
    Affinity,
    NodeAffinity,
}

impl Pod {
    /// Takes the metadata of a stored pod, and from it who asked for the pod: see [`Requester::recorded`].
    pub fn set_stored_metadata(&mut self, labels: Labels, annotations: &Labels, daemon_set: Option<&str>) {
        self.labels = labels;
        self.requester_record = annotations.get(REQUESTER_ANNOTATION).map(Into::into);
        self.requester = Requester::recorded(self.requester_record.as_deref(), daemon_set);
    }

    /// Lets the containers decide the QoS class although `spec.resources` is there and empty, as Kubernetes 1.37 does.
    pub fn ignore_empty_resources(&mut self) {
        self.best_effort &= !self.has_hidden_requests;
    }

    /// Takes `status.qosClass`, unless empty, over what the spec implies, as Kubernetes does.
    pub fn set_qos_class(&mut self, class: &str) {
        if !class.is_empty() {
            self.best_effort = class == "BestEffort";
        }
    }
}

/// A pod that asks for nothing.
impl Default for Pod {
    fn default() -> Self {
        Spec::default().into()
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    node_name: Option<String>,
    #[serde(deserialize_with = "nullable")]
    node_selector: Labels,
    affinity: Option<Affinity>,
    #[serde(deserialize_with = "bounded")]
    tolerations: Vec<Toleration>,
    host_network: Option<bool>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
    resources: Option<Resources>,
}

impl From<Spec> for Pod {
    fn from(spec: Spec) -> Self {
        let containers = spec.containers.iter().chain(&spec.init_containers).flatten();
        let containers_claim = containers.filter_map(|it| it.resources.as_ref()).any(Resources::claims_any);
        let best_effort = !spec.resources.as_ref().map_or(containers_claim, Resources::claims_any);
        let has_hidden_requests = containers_claim && spec.resources.is_some_and(|own| own.amounts().next().is_none());
        let (affinity_parent, kinds) = match spec.affinity {
            None => (AffinityParent::Spec, NodeAffinityKinds::default()),
            Some(Affinity { node_affinity: None }) => (AffinityParent::Affinity, NodeAffinityKinds::default()),
            Some(Affinity { node_affinity: Some(kinds) }) => (AffinityParent::NodeAffinity, kinds),
        };
        let affinity = kinds.required.map(|Required { terms }| NodeAffinity { terms });
        let node_name = spec.node_name.filter(|name| !name.is_empty());
        Self {
            placement: Placement {
                node_name,
                node_selector: spec.node_selector,
                affinity,
                tolerations: spec.tolerations,
            },
            best_effort,
            host_network: spec.host_network == Some(true),
            from_daemon_set_controller: false,
            requester: Requester::default(),
            labels: Labels::new(),
            requester_record: None,
            has_annotations: false,
            preferences: kinds.preferred,
            affinity_parent,
            has_hidden_requests,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinityKinds>,
}

#[derive(Default, Deserialize)]
struct NodeAffinityKinds {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<Required>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", default, deserialize_with = "bounded")]
    preferred: Vec<Preference>,
}

#[derive(Deserialize)]
struct Required {
    #[serde(rename = "nodeSelectorTerms", default, deserialize_with = "bounded")]
    terms: Vec<Term>,
}

#[derive(Deserialize)]
struct Container {
    resources: Option<Resources>,
}

#[derive(Deserialize)]
struct Resources {
    requests: Option<Amounts>,
    limits: Option<Amounts>,
}

impl Resources {
    fn amounts(&self) -> impl Iterator<Item = Quantity> {
        self.requests.iter().chain(&self.limits).flat_map(|amounts| [amounts.cpu, amounts.memory]).flatten()
    }

    fn claims_any(&self) -> bool {
        self.amounts().any(|amount| amount == Quantity::Positive)
    }
}

#[derive(Deserialize)]
struct Amounts {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

/// All that the QoS class needs of a resource quantity.
#[derive(Clone, Copy, PartialEq)]
enum Quantity {
    Nothing,
    Positive,
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(if deserializer.deserialize_any(IsPositive)? { Self::Positive } else { Self::Nothing })
    }
}

struct IsPositive;

impl Visitor<'_> for IsPositive {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 100m or 2")
    }

    fn visit_str<E>(self, text: &str) -> Result<bool, E> {
        Ok(text.trim_start_matches([' ', '+', '0', '.']).starts_with(|first: char| first.is_ascii_digit()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<bool, E> {
        Ok(number > 0)
    }

    fn visit_i64<E>(self, number: i64) -> Result<bool, E> {
        Ok(number > 0)
    }

    fn visit_f64<E>(self, number: f64) -> Result<bool, E> {
        Ok(number > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_cpu_or_memory_above_zero_ends_best_effort() {
        let asking = |requests: Value| json!([{"resources": {"requests": requests}}]);
        for (spec, best_effort) in [
            (json!({"containers": [{"resources": null}], "initContainers": null}), true),
            (json!({"containers": asking(json!({"cpu": "0.0m", "memory": "0e3", "example.com/gpu": 1}))}), true),
            (json!({"containers": asking(json!({"cpu": 0, "memory": "-1"}))}), true),
            (json!({"containers": asking(json!({"cpu": 0.5}))}), false),
            (json!({"initContainers": asking(json!({"memory": "0.01Gi"}))}), false),
            (json!({"containers": [{}, {"resources": {"limits": {"cpu": 1}}}]}), false),
            (json!({"resources": {"limits": {"memory": "1Gi"}}}), false),
        ] {
            assert_eq!(Pod::deserialize(&spec).unwrap().best_effort, best_effort, "{spec}");
        }
    }
}
