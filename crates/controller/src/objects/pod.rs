//! What the controller remembers of a pod.

use std::sync::Arc;

use berth_cluster::{Cached, Object, Version, Versioned};
use berth_placement::daemon::NODE_ANNOTATION;
use berth_placement::{DaemonPlacement, Labels, Placement};
use jiff::Timestamp;
use serde::Deserialize;

use super::meta::{ControllerRef, HASH_LABEL, Key};
use super::pod_fields::{ConditionStatus, ConditionType, Phase, PodSpec, PodStatus};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<PodSpec, PodStatus>")]
pub(crate) struct Pod {
    pub(crate) key: Key,
    pub(crate) name: Box<str>,
    pub(crate) version: Version,
    pub(crate) controller: ControllerRef,
    pub(crate) labels: Arc<Labels>,
    pub(crate) created: Timestamp,
    pub(crate) terminating: bool,
    pub(crate) phase: Phase,
    /// Since when the pod is ready. [`Timestamp::MAX`] if it is, but does not say since when.
    pub(crate) ready: Option<Timestamp>,
    /// The reason in its status for which it is not ready or has ended, such as `ImagePullBackOff`.
    pub(crate) problem: Option<Box<str>>,
    /// The most times that any one of its containers has restarted.
    pub(crate) restarts: u32,
    pub(crate) gate: Option<Gate>,
    pub(crate) placement: DaemonPlacement,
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
    pub(crate) const ALL: [Self; 2] = [Self::Probe, Self::Pin];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Probe => "berth.dev/probe",
            Self::Pin => "berth.dev/pin",
        }
    }
}

impl Pod {
    /// The node that it is bound to, or else meant for.
    pub(crate) fn node(&self) -> Option<&str> {
        self.placement.node.as_deref()
    }

    pub(crate) fn is_bound(&self) -> bool {
        self.placement.bound
    }

    pub(crate) fn hash(&self) -> Option<&str> {
        self.labels.get(HASH_LABEL)
    }

    pub(crate) fn is_live(&self) -> bool {
        self.phase == Phase::Active && !self.terminating
    }

    /// Whether it counts as its node's pod. One that has both ended and been deleted does not.
    pub(crate) fn occupies_node(&self) -> bool {
        self.phase == Phase::Active || !self.terminating
    }

    /// Of several pods on one node, the least by this order is the one to keep.
    pub(crate) fn rank(&self) -> impl Ord {
        (!self.is_bound(), self.gate.is_some(), self.created, &*self.name)
    }
}

impl Cached for Pod {
    type Key = Key;

    fn key(&self) -> Key {
        self.key.clone()
    }

    fn is_relevant(&self) -> bool {
        self.controller.may_be_daemon_set()
    }

    /// A deletion is never undone, though a lagging watch may not show it yet.
    fn inherit(&mut self, cached: &Self) {
        self.terminating |= cached.terminating;
    }
}

impl Versioned for Pod {
    fn version(&self) -> Version {
        self.version
    }
}

impl From<Object<PodSpec, PodStatus>> for Pod {
    fn from(Object { metadata: mut meta, spec, status }: Object<PodSpec, PodStatus>) -> Self {
        let PodSpec { node_name, node_selector, affinity, tolerations, scheduling_gates } = spec;
        let ready = status.conditions.iter().find(|condition| condition.r#type == ConditionType::Ready);
        let has = |gate: &Gate| scheduling_gates.iter().any(|held| held.name == gate.name());
        let node_name = node_name.filter(|name| !name.is_empty());
        let placement = Placement { node_name, node_selector, affinity, tolerations };
        Self {
            key: Key::of(&meta),
            name: meta.name.as_str().into(),
            version: meta.resource_version,
            controller: ControllerRef::of(&meta),
            labels: Arc::new(std::mem::take(&mut meta.labels)),
            created: meta.creation_timestamp.unwrap_or_default(),
            terminating: meta.deletion_timestamp.is_some(),
            phase: status.phase,
            ready: ready
                .filter(|ready| ready.status == ConditionStatus::True)
                .map(|ready| ready.last_transition_time.unwrap_or(Timestamp::MAX)),
            restarts: status.restarts(),
            problem: status.into_problem(),
            gate: Gate::ALL.into_iter().find(has),
            placement: DaemonPlacement::new(placement, meta.annotations.get(NODE_ANNOTATION)),
        }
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
    fn a_lagging_watch_does_not_undo_a_deletion() {
        let at = |version| Pod { version: Version(version), ..pod(None, None, &json!([])) };
        let mut pods = berth_cluster::Reflector::default();
        pods.write_through(at(5));
        pods.amend(&at(5).key, |pod| Pod { terminating: true, ..pod.clone() });
        pods.apply(berth_cluster::Event::Applied(at(6)));
        let cached: Vec<_> = pods.items().values().map(|pod| (pod.version.0, pod.terminating)).collect();
        assert_eq!(cached, [(6, true)]);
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
            assert_eq!((pod.node(), pod.placement.pinned), (node, pinned), "{made_for:?} {bound_to:?} {terms}");
            assert_eq!(pod.placement.shared.affinity.is_none(), pinned, "only an intact pin is stripped");
        }
    }
}
