//! Pods that will not become Ready by waiting, and so hold a rollout up.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::read::{ExistingPod, Inventory};

/// A Deployment's default `progressDeadlineSeconds`.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);

/// A pod that is stuck.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StuckPod {
    /// The kind of cause.
    pub code: StuckCause,
    /// Its name.
    pub name: String,
    /// The node that it is on or meant for.
    pub node: Option<String>,
    /// The cause, in the kubelet's or the scheduler's words where they give any.
    pub message: String,
}

/// Why a pod is stuck, the most certain cause first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum StuckCause {
    /// The kubelet cannot pull, create or keep up one of its containers.
    ContainerFailing,
    /// Its node is unreachable or not ready.
    NodeDown,
    /// It has been unready or terminating for longer than a rollout waits.
    Overdue,
    /// The scheduler has no node for it, though an autoscaler may yet add one.
    Unschedulable,
}

impl StuckPod {
    /// Without `now`, as for a dump, no pod is overdue.
    pub(crate) fn of(pod: &ExistingPod, inventory: &Inventory, now: Option<Timestamp>) -> Option<Self> {
        if pod.has_ended() {
            return None;
        }
        let is_overdue = now.zip(pod.waiting_since()).is_some_and(|(now, since)| now.duration_since(since) > PATIENCE);
        let unschedulable = pod.scheduler_message().filter(|_| pod.bound_to().is_none() && pod.is_live());
        let (code, message) = if pod.node().is_some_and(|node| inventory.down_nodes.contains(node)) {
            (StuckCause::NodeDown, "its node is unreachable or not ready".to_owned())
        } else if let Some(failure) = pod.container_failure().filter(|_| pod.is_live()) {
            (StuckCause::ContainerFailing, failure)
        } else if let Some(message) = unschedulable {
            let reason = without_preemption(message);
            let code = if is_overdue { StuckCause::Overdue } else { StuckCause::Unschedulable };
            (code, format!("it cannot be scheduled: {reason}"))
        } else if is_overdue {
            let state = if pod.is_live() { "not been Ready" } else { "been terminating" };
            (StuckCause::Overdue, format!("it has {state} for over {} minutes", PATIENCE.as_mins()))
        } else {
            return None;
        };
        Some(Self { code, name: pod.meta.name.clone(), node: pod.node().map(str::to_owned), message })
    }
}

/// The scheduler's message, without the part about preemption, which is mostly longer than the reason.
pub fn without_preemption(message: &str) -> &str {
    message.split_once(" preemption: ").map_or(message, |(reason, _)| reason.trim_end_matches(','))
}
