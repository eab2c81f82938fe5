//! What must hold in companion mode, by what happens to templates and pods.

use super::hook;
use crate::objects::Strategy;
use crate::settings::{OnPolicyChange, Settings};
use crate::simulation::cluster::{Cluster, Delivered, NodeId, NodeSpec, Policy, TruePod};
use crate::simulation::violation::{Verdict, ensure};

/// The stock controller is about to replace this pod, which only a user's write may bring about.
pub(super) fn judge_restart(pod: &TruePod, cluster: &Cluster<'_>) -> Verdict {
    let user_has_written = cluster.sets[pod.set].variants.since(pod.created.version).len() > 1;
    ensure(user_has_written || !pod.is_running(), "a rewrite restarts a pod", || pod.to_string())
}

/// Judges an edit that is about to be stored. The controller decided on it after it `asked` the hook.
pub(super) fn judge_rewrite(
    set: usize,
    edit: Policy,
    asked: Delivered,
    settings: &Settings,
    cluster: &Cluster<'_>,
) -> Verdict {
    let (variant, stored) = (cluster.sets[set].variant(), cluster.sets[set].edit);
    let states = |node: NodeId| cluster.nodes[node.0].since(asked.nodes).iter().map(|period| period.state);
    let is_certain = |node, holds: &dyn Fn(NodeSpec) -> bool| states(node).all(|spec| spec.is_some_and(holds));
    let describe = || format!("{} goes from {stored:?} to {edit:?}", cluster.sets[set].record.name);

    let is_lost = |spec| variant.is_narrowed(stored, edit, spec);
    if NodeId::all().any(|node| is_certain(node, &is_lost)) {
        let calls_for_edit = |policy: Policy| {
            policy.pool == edit.pool && (variant.tolerates_taint || policy.tolerates_taint() == edit.tolerates_taint())
        };
        let mut periods = cluster.admission_of(set).since(cluster.settled).iter();
        let first = periods.find(|period| calls_for_edit(period.state.policy_in_force()));
        let has_stood = first.is_some_and(|first| first.start.time + settings.evict_delay <= cluster.now);
        ensure(has_stood, "a narrower edit does not wait for the delay", describe)?;
    }

    let is_evicted = |spec| variant.may_stay(stored, spec) && !variant.may_stay(edit, spec);
    // An orphan is not the DaemonSet's pod until the stock controller has adopted it.
    let was_there = |pod: &&TruePod| {
        pod.has_run_since(asked.at.version) && pod.owned.is_some_and(|since| since <= asked.at.version)
    };
    let removes_a_pod = cluster.pods_of(set).filter(was_there).any(|pod| is_certain(pod.node.unwrap(), &is_evicted));
    let may_leave_a_node = NodeId::all().flat_map(states).flatten().any(|spec| variant.may_stay(edit, spec));
    ensure(!removes_a_pod || may_leave_a_node, "an edit that leaves no node removes a pod", describe)?;
    let holds = settings.on_policy_change == OnPolicyChange::Hold;
    ensure(!removes_a_pod || !holds, "an edit removes a held pod", describe)
}

/// Checks what a DaemonSet has come to once nothing is wrong any more.
pub(super) fn check_end_state(set: usize, settings: &Settings, cluster: &Cluster<'_>) -> Verdict {
    let own = &cluster.sets[set];
    let (variant, wanted) = (own.variant(), hook::probe(cluster, set, own.variant()).unwrap());
    if own.edit != wanted {
        let running = cluster.pods_of(set).filter(|pod| pod.is_running());
        let mut nodes = running.map(|pod| cluster.node(pod.node.unwrap()).unwrap());
        let is_removed = |spec| !variant.may_stay(wanted, spec);
        // A pod that could not start again would go with the next rollout.
        let is_lost = |spec| variant.is_narrowed(own.edit, wanted, spec);
        let leaves_a_node = cluster.present_nodes().any(|(_, spec)| variant.may_start(wanted, spec));
        let is_withheld = nodes.clone().any(is_lost)
            && (settings.on_policy_change == OnPolicyChange::Hold || (!leaves_a_node && nodes.all(is_removed)));
        return ensure(is_withheld, "a template ends out of step", || format!("{} lacks {wanted:?}", own.record.name));
    }
    for (node, _) in cluster.present_nodes().filter(|&(_, spec)| variant.may_start(wanted, spec)) {
        let is_right =
            |pod: &TruePod| pod.is_ready() && (pod.variant == variant || own.record.strategy == Strategy::OnDelete);
        let describe = || format!("{} on {node:?}", own.record.name);
        ensure(cluster.pods_on(set, node).any(is_right), "an eligible node ends with no current pod", describe)?;
    }
    Ok(())
}
