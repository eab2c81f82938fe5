//! Every reason for which a pod is deleted, and the queue in which that deletion waits.

use std::sync::Arc;

use berth_placement::{Exclusion, Fit, Node};

use super::state::CallKind;
use super::step::{Queue, QueuedStep, Step};
use super::view::NodeView;
use crate::objects::{Gate, Phase, Pod, Strategy};
use crate::takeover::action::DeleteCause;
use crate::takeover::probing::Confidence;
use crate::time::Clock;

/// Whether a running pod may stay on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// The node is eligible.
    Eligible,
    /// The node is not eligible, but the probe's result is too unsure to act on.
    Unsure,
    /// The node has gained a `NoSchedule` taint. The pod stays until the next rollout.
    Tainted,
    /// Nothing but the probe's result has changed. The pod stays until the next rollout or eviction.
    Disallowed,
    /// The node or the template has changed so that the pod must go.
    Excluded,
}

/// A deletion that uses no budget.
pub(super) fn at_once(pod: &Arc<Pod>, cause: DeleteCause) -> QueuedStep {
    let queue = match pod.gate {
        Some(Gate::Probe) => Queue::ProbeCleanup,
        Some(Gate::Pin) => Queue::Gated,
        None => Queue::Unbudgeted,
    };
    (queue, Step::Delete(Arc::clone(pod), cause))
}

/// A pod whose node is gone, or that never had one. Bound ones are left to the pod garbage collector.
pub(super) fn without_node(view: &NodeView<'_>) -> Option<QueuedStep> {
    let mut unbound = view.pods.iter().filter(|pod| !pod.terminating && !pod.is_bound());
    let pod = unbound.find(|pod| pod.gate.is_some() || pod.node().is_some())?;
    Some(at_once(pod, if pod.gate.is_some() { DeleteCause::Gated } else { DeleteCause::Unschedulable }))
}

/// A pod that may not be on the node, has ended, or is one too many.
pub(super) fn unwanted(view: &NodeView<'_>, node: &Node, clock: &mut Clock) -> Option<QueuedStep> {
    let misplaced = view.live.iter().find_map(|&pod| Some((pod, misplaced(view, pod, node)?)));
    let (pod, cause) = misplaced.or_else(|| ended(view, clock)).or_else(|| surplus(view, clock))?;
    Some(at_once(pod, cause))
}

/// The deletion of a node's only pod, by a rollout or an eviction.
pub(super) fn only_pod(view: &NodeView<'_>, node: &Node, clock: &mut Clock) -> Option<QueuedStep> {
    let &[pod] = view.live.as_slice() else { return None };
    let is_outdated = view.strategy() != Strategy::OnDelete && !view.desired.is_current(pod);
    let (queue, cause) = match standing(view, pod, node) {
        Standing::Unsure => return None,
        Standing::Eligible if view.is_surge() => return None,
        _ if is_outdated && !view.desired.is_available(pod, clock) => return Some(at_once(pod, DeleteCause::Broken)),
        Standing::Disallowed if view.revision.confidence == Confidence::Lasting => (Queue::Evict, DeleteCause::Policy),
        Standing::Eligible if is_outdated => (Queue::Replace, DeleteCause::Rollout),
        _ if is_outdated => (Queue::Retire, DeleteCause::Rollout),
        _ => return None,
    };
    // An unanswered deletion already holds its share of the budget.
    let queue = if view.state.awaits(CallKind::Delete) { Queue::Unbudgeted } else { queue };
    Some((queue, Step::Delete(Arc::clone(pod), cause)))
}

/// Why a live pod must go, whatever else is on its node.
fn misplaced(view: &NodeView<'_>, pod: &Pod, node: &Node) -> Option<DeleteCause> {
    let fits = || pod.placement.fits(node);
    if pod.gate.is_some() {
        let is_rejected = view.state.retries().rejected_pod.as_ref() == Some(&pod.key.uid);
        let is_useless = is_rejected || !view.is_eligible || !fits() || !view.desired.is_current(pod);
        return is_useless.then_some(DeleteCause::Gated);
    }
    if !pod.is_bound() && (!pod.placement.is_tied_to(&node.name) || !fits()) {
        return Some(DeleteCause::Unschedulable);
    }
    (standing(view, pod, node) == Standing::Excluded).then_some(DeleteCause::Ineligible)
}

fn ended<'a>(view: &NodeView<'a>, clock: &mut Clock) -> Option<(&'a Arc<Pod>, DeleteCause)> {
    view.pods.iter().find_map(|&pod| match pod.phase {
        Phase::Active => None,
        Phase::Succeeded => Some((pod, DeleteCause::Succeeded)),
        Phase::Failed => clock.reached(view.state.retries().failed_pods.until).then_some((pod, DeleteCause::Failed)),
    })
}

/// One live pod too many. A surge keeps the old pod beside the new one until that is available.
fn surplus<'a>(view: &NodeView<'a>, clock: &mut Clock) -> Option<(&'a Arc<Pod>, DeleteCause)> {
    if view.live.len() < 2 || !view.is_surge() {
        return view.live.get(1).map(|&pod| (pod, DeleteCause::Duplicate));
    }
    let (new, old): (Vec<_>, Vec<_>) = view.live.iter().copied().partition(|pod| view.desired.has_current_hash(pod));
    match (new.as_slice(), old.as_slice()) {
        ([_, extra, ..], _) | (_, [_, extra, ..]) => Some((extra, DeleteCause::Duplicate)),
        ([_], [old]) if old.ready.is_none() => Some((old, DeleteCause::Broken)),
        ([new], [old]) => view.desired.is_available(new, clock).then_some((old, DeleteCause::Rollout)),
        _ => None,
    }
}

pub(super) fn standing(view: &NodeView<'_>, pod: &Pod, node: &Node) -> Standing {
    let revision = view.revision;
    if view.is_eligible {
        return Standing::Eligible;
    }
    if revision.template.placement().unmet_selectors(node).next().is_some() {
        return Standing::Excluded;
    }
    if revision.confidence < Confidence::Confirmed {
        return Standing::Unsure;
    }
    let exclusions = revision.nodes.admitted.exclusions(node);
    let own = exclusions.filter(|&exclusion| is_pods_own(view, exclusion, pod, node)).map(Exclusion::fit).min();
    match own {
        Some(Fit::Excluded) => Standing::Excluded,
        Some(own) if own == revision.nodes.fit(node) => Standing::Tainted,
        _ if revision.nodes.is_empty() => Standing::Unsure,
        _ => Standing::Disallowed,
    }
}

/// Whether the pod's own spec, or its author's later edit, excludes the node for this same reason.
/// If so, the exclusion does not come from a change of policy.
fn is_pods_own(view: &NodeView<'_>, exclusion: Exclusion<'_>, pod: &Pod, node: &Node) -> bool {
    pod.placement.shared.exclusions(node).any(|own| own == exclusion)
        || matches!((exclusion, pod.hash()), (Exclusion::Taint(taint), Some(hash))
            if view.desired.hashes.withdrawn_tolerations(hash).iter().any(|toleration| toleration.tolerates(taint)))
}
