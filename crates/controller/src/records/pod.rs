//! What the controller remembers of a pod.

use std::sync::Arc;

use berth_cluster::{Object, Version, Versioned};
use berth_placement::decode::{nullable, required_affinity};
use berth_placement::{Fit, HOSTNAME_LABEL, Labels, Node, NodeAffinity, Placement, Toleration};
use jiff::Timestamp;
use serde::Deserialize;

use super::{Controller, HASH_LABEL, Key, NODE_ANNOTATION, NodeName};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<PodSpec, PodStatus>")]
pub(crate) struct Pod {
    pub(crate) key: Key,
    pub(crate) name: Box<str>,
    pub(crate) version: Version,
    pub(crate) controller: Controller,
    pub(crate) labels: Arc<Labels>,
    pub(crate) created: Timestamp,
    pub(crate) terminating: bool,
    pub(crate) phase: Phase,
    /// Since when the pod is ready. [`Timestamp::MAX`] if it is, but does not say since when.
    pub(crate) ready: Option<Timestamp>,
    pub(crate) gate: Option<Gate>,
    /// The node that it is bound to, or else meant for.
    pub(crate) node: Option<NodeName>,
    pub(crate) bound: bool,
    /// Whether its affinity allows no node but [`Self::node`].
    pub(crate) pinned: bool,
    /// Without `nodeName` and an intact pin, so that all of a DaemonSet's pods can share one copy.
    pub(crate) placement: Arc<Placement>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum Phase {
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Active,
}

/// One of our scheduling gates. Its name says what to do with a pod that a crash left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    /// The pod only shows what admission does, and is to be deleted.
    Probe,
    /// The pod is to run, once its pin has been checked.
    Pin,
}

impl Gate {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Probe => "berth.dev/probe",
            Self::Pin => "berth.dev/pin",
        }
    }
}

impl Pod {
    /// Sets every field that follows from the pod's placement and the node it was made for.
    pub(crate) fn placed(self, mut placement: Placement, made_for: Option<&str>) -> Self {
        let bound_to = placement.node_name.take();
        let pin = || placement.affinity.as_ref()?.target();
        let node: Option<NodeName> = bound_to.as_deref().or(made_for).or_else(pin).map(Into::into);
        let intact = placement.affinity.as_ref().zip(node.as_ref()).filter(|(own, node)| own.is_pinned_to(node));
        let pinned = intact.is_some();
        if let Some((affinity, node)) = intact {
            placement.affinity = affinity.without_pin(node);
        }
        Self { node, bound: bound_to.is_some(), pinned, placement: Arc::new(placement), ..self }
    }

    /// The placement that admission left it with, less the pin.
    pub(crate) fn admitted(&self) -> Placement {
        let node_name = self.node.as_deref().filter(|_| self.bound).map(Into::into);
        let mut admitted = Placement { node_name, ..Placement::clone(&self.placement) };
        // A hook that appends a term leaves the pin in a term of its own.
        if let (Some(affinity), Some(node)) = (&mut admitted.affinity, &self.node) {
            affinity.terms.retain(|term| !NodeAffinity::pin(node).terms.contains(term));
        }
        admitted
    }

    /// Its affinity, narrowed to its node in the one way that a gated pod allows.
    pub(crate) fn narrowed_affinity(&self) -> NodeAffinity {
        let node = self.node.as_deref().unwrap_or_default();
        self.placement.affinity.as_ref().map_or_else(|| NodeAffinity::pin(node), |own| own.narrowed_to(node))
    }

    pub(crate) fn hash(&self) -> Option<&str> {
        self.labels.get(HASH_LABEL).map(String::as_str)
    }

    pub(crate) fn is_live(&self) -> bool {
        self.phase == Phase::Active && !self.terminating
    }

    /// A pod that has both ended and been deleted no longer holds its node's place.
    pub(crate) fn is_visible(&self) -> bool {
        self.phase == Phase::Active || !self.terminating
    }

    /// Whether the scheduler could put it on no node but `node`.
    pub(crate) fn is_tied_to(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
            && (self.bound || self.pinned || self.placement.node_selector.contains_key(HOSTNAME_LABEL))
    }

    /// Whether its own spec lets it start on `node`.
    pub(crate) fn fits(&self, node: &Node) -> bool {
        self.placement.fit(node) == Fit::Eligible
    }

    /// Of several pods on one node, the least by this order has the best claim to it.
    pub(crate) fn rank(&self) -> impl Ord {
        (!self.bound, self.gate.is_some(), self.created, &*self.name)
    }
}

impl Versioned for Pod {
    fn version(&self) -> Version {
        self.version
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodSpec {
    node_name: Option<String>,
    #[serde(deserialize_with = "nullable")]
    node_selector: Labels,
    #[serde(deserialize_with = "required_affinity")]
    affinity: Option<NodeAffinity>,
    #[serde(deserialize_with = "nullable")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "nullable")]
    scheduling_gates: Vec<SchedulingGate>,
}

#[derive(Deserialize)]
struct SchedulingGate {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: Phase,
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<PodCondition>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodCondition {
    r#type: ConditionType,
    status: ConditionStatus,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, PartialEq, Deserialize)]
enum ConditionType {
    Ready,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, PartialEq, Deserialize)]
enum ConditionStatus {
    True,
    #[default]
    #[serde(other)]
    Other,
}

impl From<Object<PodSpec, PodStatus>> for Pod {
    fn from(Object { metadata: mut meta, spec, status }: Object<PodSpec, PodStatus>) -> Self {
        let PodSpec { node_name, node_selector, affinity, tolerations, scheduling_gates } = spec;
        let ready = status.conditions.iter().find(|condition| condition.r#type == ConditionType::Ready);
        let has = |gate: &Gate| scheduling_gates.iter().any(|held| held.name == gate.name());
        let pod = Self {
            key: Key::of(&meta),
            name: meta.name.as_str().into(),
            version: meta.resource_version,
            controller: Controller::of(&meta),
            labels: Arc::new(std::mem::take(&mut meta.labels)),
            created: meta.creation_timestamp.unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            phase: status.phase,
            ready: ready
                .filter(|ready| ready.status == ConditionStatus::True)
                .map(|ready| ready.last_transition_time.unwrap_or(Timestamp::MAX)),
            gate: [Gate::Probe, Gate::Pin].into_iter().find(has),
            node: None,
            bound: false,
            pinned: false,
            placement: Arc::default(),
        };
        let node_name = node_name.filter(|name| !name.is_empty());
        let made_for = meta.annotations.get(NODE_ANNOTATION).map(String::as_str);
        pod.placed(Placement { node_name, node_selector, affinity, tolerations }, made_for)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(made_for: Option<&str>, node_name: Option<&str>, terms: &Value) -> Pod {
        let annotations = made_for.map(|node| json!({NODE_ANNOTATION: node}));
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        let spec = json!({"nodeName": node_name, "affinity": {"nodeAffinity": required}});
        serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap()
    }

    #[test]
    fn a_pods_node_is_its_binding_then_its_annotation_then_its_pin() {
        let pin = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["ash"]}]});
        let other = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
        let cases = [
            (None, None, json!([pin]), Some("ash"), true),
            (None, None, json!([pin, other]), Some("ash"), false),
            (None, None, json!([other]), None, false),
            (Some("elm"), None, json!([pin]), Some("elm"), false),
            (Some("elm"), Some("ash"), json!([pin]), Some("ash"), true),
        ];
        for (made_for, bound_to, terms, node, pinned) in cases {
            let pod = pod(made_for, bound_to, &terms);
            assert_eq!((pod.node.as_deref(), pod.pinned), (node, pinned), "{made_for:?} {bound_to:?} {terms}");
            assert_eq!(pod.placement.affinity.is_none(), pinned, "only an intact pin is stripped");
        }
    }
}
