//! How many of a DaemonSet's nodes may lack an available pod, and which do.

use std::collections::BTreeSet;

use berth_cluster::Object;
use berth_placement::{Fit, LabelSelector};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use crate::nodes::NodeIndex;
use crate::read::ExistingPod;

pub(super) type DaemonSet = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    pub selector: LabelSelector,
    min_ready_seconds: i64,
    /// Raw, because the API server validates `rollingUpdate` only if the type is `RollingUpdate`.
    update_strategy: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Status {
    desired_number_scheduled: usize,
    current_number_scheduled: usize,
}

/// The state of a DaemonSet's nodes at one moment.
#[derive(Debug)]
pub(super) struct Budget {
    pub max_unavailable: usize,
    available: BTreeSet<String>,
    pub unavailable: BTreeSet<String>,
    /// How many nodes have no pod and should, as when an earlier run's successor was never created.
    pub lacking: usize,
}

impl Budget {
    /// `pods` may include other controllers', which are passed over.
    pub(super) fn new(set: &DaemonSet, pods: &[ExistingPod], nodes: &NodeIndex, now: Timestamp) -> Self {
        let min_ready = SignedDuration::from_secs(set.spec.min_ready_seconds);
        let (mut available, mut unavailable) = (BTreeSet::new(), BTreeSet::new());
        for pod in pods.iter().filter(|pod| pod.meta.daemon_set().is_some_and(|owner| owner.uid == set.metadata.uid)) {
            let Some(name) = pod.node() else { continue };
            let has_been_ready = |since: Timestamp| min_ready.is_zero() || now.duration_since(since) >= min_ready;
            // The stock controller strands a Pending pod on each node that admission excludes. Those never pass.
            let is_stranded = || nodes.get(name).is_some_and(|node| pod.pod.placement.fit(node) != Fit::Eligible);
            if pod.is_live() && pod.ready_since().is_some_and(has_been_ready) {
                available.insert(name.to_owned());
            } else if pod.bound_to().is_some() || !is_stranded() {
                unavailable.insert(name.to_owned());
            }
        }
        unavailable.retain(|name| !available.contains(name));
        let lacking = set.status.desired_number_scheduled.saturating_sub(set.status.current_number_scheduled);
        Self { max_unavailable: max_unavailable(set), available, unavailable, lacking }
    }

    pub(super) fn is_available(&self, node: &str) -> bool {
        self.available.contains(node)
    }

    /// Whether the pod on `node` may go now. One that is unavailable already costs nothing.
    pub(super) fn allows(&self, node: &str) -> bool {
        self.unavailable.contains(node) || self.unavailable.len() + self.lacking < self.max_unavailable
    }

    /// Counts `node` as unavailable, whatever its pods show.
    pub(super) fn charge(&mut self, node: &str) {
        self.unavailable.insert(node.to_owned());
    }
}

/// `maxUnavailable`, with a percentage rounded up. It is 1 under `OnDelete`, and under `maxSurge`, which needs it to be 0.
fn max_unavailable(set: &DaemonSet) -> usize {
    let strategy = &set.spec.update_strategy;
    let amount = match &strategy["rollingUpdate"]["maxUnavailable"] {
        _ if strategy["type"] != "RollingUpdate" => None,
        Value::String(text) => {
            let percent = text.strip_suffix('%').and_then(|digits| digits.parse().ok());
            percent.map(|percent| set.status.desired_number_scheduled.saturating_mul(percent).div_ceil(100))
        }
        number => usize::deserialize(number).ok(),
    };
    amount.unwrap_or(1).max(1)
}

#[cfg(test)]
mod tests {
    use berth_placement::{Node, NodeAffinity};
    use serde_json::json;

    use super::*;

    fn daemon_set(spec: &Value) -> DaemonSet {
        let status = json!({"desiredNumberScheduled": 11, "currentNumberScheduled": 11});
        DaemonSet::deserialize(json!({"metadata": {"uid": "1"}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn a_node_that_lacks_its_pod_is_charged() {
        let mut set = daemon_set(&json!({}));
        set.status.current_number_scheduled = 10;
        assert!(!Budget::new(&set, &[], &NodeIndex::new(&[]), Timestamp::UNIX_EPOCH).allows("elm"));
    }

    #[test]
    fn the_budget_is_max_unavailable_or_else_one() {
        for (kind, rolling, expected) in [
            ("RollingUpdate", json!({"maxUnavailable": 3}), 3),
            ("RollingUpdate", json!({"maxUnavailable": "10%"}), 2),
            ("RollingUpdate", json!({"maxUnavailable": "100%"}), 11),
            ("RollingUpdate", json!({"maxUnavailable": 0, "maxSurge": 5}), 1),
            ("RollingUpdate", json!({"maxUnavailable": "0%", "maxSurge": "50%"}), 1),
            ("OnDelete", json!({"maxUnavailable": 3}), 1),
            ("OnDelete", json!(null), 1),
        ] {
            let set = daemon_set(&json!({"updateStrategy": {"type": kind, "rollingUpdate": rolling}}));
            assert_eq!(max_unavailable(&set), expected, "{kind} {rolling}");
        }
    }

    #[test]
    fn a_node_is_unavailable_if_it_has_pods_and_none_is_available() {
        let now = Timestamp::from_second(1000).unwrap();
        let pod = |uid: &str, deleted: Option<&str>, spec: Value, ready_at: Option<i64>| {
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "uid": uid, "controller": true});
            let since = ready_at.map(|second| Timestamp::from_second(second).unwrap());
            let ready = json!({"type": "Ready", "status": if since.is_some() { "True" } else { "False" }, "lastTransitionTime": since});
            let metadata = json!({"ownerReferences": [owner], "deletionTimestamp": deleted});
            json!({"metadata": metadata, "spec": spec, "status": {"conditions": [ready]}})
        };
        let bound = || json!({"nodeName": "ash"});
        let pending = |selector: Value| {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": NodeAffinity::pin("ash")});
            json!({"nodeSelector": selector, "affinity": {"nodeAffinity": required}})
        };
        let nodes = [Node { name: "ash".into(), ..Node::default() }];
        for (name, pods, is_unavailable) in [
            ("available", json!([pod("1", None, bound(), Some(970))]), false),
            ("within minReadySeconds", json!([pod("1", None, bound(), Some(971))]), true),
            ("not ready", json!([pod("1", None, bound(), None)]), true),
            ("terminating", json!([pod("1", Some("2026-01-01T00:00:00Z"), bound(), Some(0))]), true),
            ("surging", json!([pod("1", None, bound(), Some(0)), pod("1", None, bound(), None)]), false),
            ("waiting for the scheduler", json!([pod("1", None, pending(json!({})), None)]), true),
            ("stranded", json!([pod("1", None, pending(json!({"pool": "red"})), None)]), false),
            ("another DaemonSet's", json!([pod("2", None, bound(), None)]), false),
        ] {
            let (set, pods) = (daemon_set(&json!({"minReadySeconds": 30})), Vec::deserialize(pods).unwrap());
            let budget = Budget::new(&set, &pods, &NodeIndex::new(&nodes), now);
            assert_eq!((budget.allows("elm"), budget.allows("ash")), (!is_unavailable, true), "{name}");
        }
    }
}
