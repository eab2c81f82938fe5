//! The plan for one node: its next step, as a pure function of its state, the desired state and the time.

use std::sync::Arc;

use berth_placement::Node;

use super::counts::{Count, CountSet};
use super::pod_deletion::{self, Standing};
use super::rollout_budget;
use super::state::{CallKind, NodeState};
use super::step::{Queue, QueuedStep, Step};
use super::view::NodeView;
use crate::objects::{ControllerRef, Phase, Pod};
use crate::takeover::action::{DeleteCause, PodEdit};
use crate::takeover::desired::DesiredState;
use crate::time::{Clock, Now, Tick};

/// A surge makes no new pod on a node while this many failed ones wait there to be deleted.
const MOST_FAILED_PODS: usize = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct NodePlan {
    pub(super) step: Option<QueuedStep>,
    pub(super) counts: CountSet,
    /// When the plan may change although nothing else has.
    pub(super) wake_at: Option<Tick>,
}

pub(super) fn plan_node(state: &NodeState, node: Option<&Node>, desired: &DesiredState, now: Now) -> NodePlan {
    let (view, clock) = (&NodeView::new(state, node, desired), &mut Clock::new(now));
    let step = if state.in_flight.is_some() { None } else { next_step(view, node, clock) };
    let counts = node.map(|node| counts(view, node, clock)).unwrap_or_default();
    let counts = counts.with(Count::Gated, view.live.iter().any(|pod| pod.gate.is_some()));
    if let Some(unanswered) = &state.retries().unanswered {
        clock.reached(unanswered.until);
    }
    NodePlan { step, counts, wake_at: clock.wake_at }
}

fn next_step(view: &NodeView<'_>, node: Option<&Node>, clock: &mut Clock) -> Option<QueuedStep> {
    let retries = view.state.retries();
    // Until an orphan is adopted, it is not deleted and its node gets no other pod.
    if let Some(orphan) = view.pods.iter().find(|pod| pod.controller == ControllerRef::None) {
        return clock.reached(retries.writes.until).then(|| edit(Queue::Adopt, orphan, PodEdit::Adopt));
    }
    let write = release(view).or_else(|| match node {
        Some(node) => pod_deletion::unwanted(view, node, clock)
            .or_else(|| pin_or_ungate(view, node))
            .or_else(|| relabel(view))
            .or_else(|| pod_deletion::only_pod(view, node, clock)),
        None => pod_deletion::without_node(view),
    });
    write.filter(|_| clock.reached(retries.writes.until)).or_else(|| {
        let queue = creation(view, clock)?;
        clock.reached(retries.creates.until).then_some((queue, Step::Create))
    })
}

fn edit(queue: Queue, pod: &Arc<Pod>, edit: PodEdit) -> QueuedStep {
    (queue, Step::Edit(Arc::clone(pod), edit))
}

/// Lets go of a pod that no longer matches the selector.
fn release(view: &NodeView<'_>) -> Option<QueuedStep> {
    let mut pods = view.state.pods.iter().filter(|pod| !pod.terminating);
    let pod = pods.find(|pod| !view.desired.set.selector.matches(&pod.labels))?;
    Some(match pod.gate {
        // Nobody would ever remove our gate from a released pod.
        Some(_) => pod_deletion::at_once(pod, DeleteCause::Gated),
        None => edit(Queue::Unbudgeted, pod, PodEdit::Release),
    })
}

/// The gate is removed only from a pod that we have seen to be tied to its node.
fn pin_or_ungate(view: &NodeView<'_>, node: &Node) -> Option<QueuedStep> {
    let gated = view.live.iter().find(|pod| pod.gate.is_some())?;
    let is_tied = gated.placement.is_tied_to(&node.name);
    Some(edit(Queue::Gated, gated, if is_tied { PodEdit::RemoveGate } else { PodEdit::Pin }))
}

/// Gives the pods of a duplicate revision the current hash, so that the duplicate can go.
fn relabel(view: &NodeView<'_>) -> Option<QueuedStep> {
    let hashes = &view.desired.hashes;
    let pod = view.live.iter().find(|pod| pod.hash().is_some_and(|hash| hashes.is_duplicate(hash)))?;
    Some(edit(Queue::Unbudgeted, pod, PodEdit::SetHash(hashes.current.clone())))
}

/// The queue for the node's next pod, if it needs one.
fn creation(view: &NodeView<'_>, clock: &mut Clock) -> Option<Queue> {
    let failed = view.pods.iter().filter(|pod| pod.phase == Phase::Failed).count();
    match view.live.as_slice() {
        _ if !view.is_eligible => None,
        _ if !view.is_surge() => view.pods.is_empty().then_some(Queue::Create),
        [] => (failed < MOST_FAILED_PODS).then_some(Queue::Create),
        [old] if !view.desired.is_current(old) => {
            // An unanswered create already holds its share of `maxSurge`.
            let is_free = !view.desired.is_available(old, clock) || view.state.awaits(CallKind::Create);
            Some(if is_free { Queue::Create } else { Queue::Surge })
        }
        _ => None,
    }
}

fn counts(view: &NodeView<'_>, node: &Node, clock: &mut Clock) -> CountSet {
    let NodeView { desired, is_eligible, .. } = *view;
    let has_good_pod =
        view.live.iter().any(|pod| pod.is_bound() && pod.placement.fits(node) && desired.is_current(pod));
    let is_disallowed = |pod: &&Arc<Pod>| pod_deletion::standing(view, pod, node) == Standing::Disallowed;
    // Like the stock controller, status describes the oldest pod on each node.
    let first = view.pods.first().filter(|_| is_eligible);
    rollout_budget::usage(view, clock)
        .with(Count::Eligible, is_eligible)
        .with(Count::Scheduled, first.is_some())
        .with(Count::Ready, first.is_some_and(|pod| pod.ready.is_some()))
        .with(Count::Available, first.is_some_and(|pod| desired.is_available(pod, clock)))
        .with(Count::Updated, first.is_some_and(|pod| desired.is_current(pod)))
        .with(Count::Misscheduled, !is_eligible && !view.pods.is_empty())
        .with(Count::Disallowed, view.live.iter().any(is_disallowed))
        .with(Count::Refused, is_eligible && !has_good_pod && view.state.retries().refusal.is_some())
}

#[cfg(test)]
mod tests {
    use crate::takeover::node::fixture::Fixture;

    /// Each case has the settings, the node, and its next step. A second node is eligible and up to date.
    fn check(cases: &[(&str, &str, &str)]) {
        for (settings, node, expected) in cases {
            assert_eq!(Fixture::new(settings, &[node, ": new"]).step(), *expected, "{settings} | {node}");
        }
    }

    #[test]
    fn an_eligible_node_gets_exactly_one_pod() {
        check(&[
            ("", ":", "Create: create"),
            ("", "blue:", "nothing"),
            ("", "NoSchedule:", "nothing"),
            ("", ": new", "nothing"),
            ("", ": new terminating", "nothing"),
            ("", ": new Failed terminating", "Create: create"),
            ("", ": new Failed", "Unbudgeted: delete 0 for Failed"),
            ("", ": new Succeeded", "Unbudgeted: delete 0 for Succeeded"),
            ("", ": new, new", "Unbudgeted: delete 1 for Duplicate"),
            ("", ": new unbound, new", "Unbudgeted: delete 0 for Duplicate"),
            ("", ": old orphan", "Adopt: Adopt 0"),
            ("", ": new relabelled", "Unbudgeted: Release 0"),
        ]);
    }

    #[test]
    fn an_unbound_pod_is_let_through_only_to_its_own_node() {
        check(&[
            ("", ": new unbound", "nothing"),
            ("", ": new unbound unpinned", "Unbudgeted: delete 0 for Unschedulable"),
            ("", "blue: new unbound", "Unbudgeted: delete 0 for Unschedulable"),
            ("", "deleted: new unbound", "Unbudgeted: delete 0 for Unschedulable"),
            ("", "deleted: new", "nothing"),
            ("", ": new gated unpinned", "Gated: Pin 0"),
            ("", ": new gated", "Gated: RemoveGate 0"),
            ("", ": old gated", "Gated: delete 0 for Gated"),
            ("", ": new gated relabelled", "Gated: delete 0 for Gated"),
        ]);
    }

    #[test]
    fn a_rollout_follows_the_strategy() {
        check(&[
            ("", ": old", "Replace: delete 0 for Rollout"),
            ("", ": old unready", "Unbudgeted: delete 0 for Broken"),
            ("", "unanswered-delete: old", "Unbudgeted: delete 0 for Rollout"),
            ("OnDelete", ": old", "nothing"),
            ("OnDelete", ": old unready", "nothing"),
            ("surge=1", ": old", "Surge: create"),
            ("surge=1", ": old unready", "Create: create"),
            ("surge=1", "unanswered-create: old", "Create: create"),
            ("surge=1", ": old, new just-ready", "nothing"),
            ("surge=1", ": old, new", "Unbudgeted: delete 0 for Rollout"),
            ("surge=1", ": old unready, new unready", "Unbudgeted: delete 0 for Broken"),
        ]);
    }

    #[test]
    fn what_excludes_a_node_decides_when_its_pod_goes() {
        check(&[
            ("unconfirmed", "slow: new", "Unbudgeted: delete 0 for Ineligible"),
            ("", "NoExecute: new", "Unbudgeted: delete 0 for Ineligible"),
            ("", "NoSchedule: new", "nothing"),
            ("", "NoSchedule: old", "Retire: delete 0 for Rollout"),
            ("", "blue: new", "Unbudgeted: delete 0 for Ineligible"),
            ("unconfirmed", "blue: old", "nothing"),
            ("", "blue: new unconfined", "nothing"),
            ("", "blue: old unconfined", "Retire: delete 0 for Rollout"),
            ("lasting", "blue: new unconfined", "Evict: delete 0 for Policy"),
        ]);
    }
}
