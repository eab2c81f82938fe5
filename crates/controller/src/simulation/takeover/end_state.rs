//! What a DaemonSet must come to once nothing is wrong any more.

use std::collections::BTreeSet;

use super::standing::{Standing, standing};
use crate::objects::{ConditionType, Counts, DaemonSet, Strategy};
use crate::settings::{OnPolicyChange, Settings};
use crate::simulation::cluster::{Cluster, NodeId, NodeSpec, TruePod, Webhook};
use crate::simulation::violation::{Verdict, ensure};

/// The stock controller may come next, and would clear neither a gate nor `Stalled`.
pub(super) fn check_drained(cluster: &Cluster<'_>) -> Verdict {
    let gated = cluster.pods.iter().find(|pod| pod.record.gate.is_some());
    ensure(gated.is_none(), "a shutdown leaves a gated pod", || gated.unwrap().to_string())?;
    let stalled = cluster.sets.iter().find(|set| set.record.status.condition(ConditionType::Stalled).is_some());
    ensure(stalled.is_none(), "a shutdown leaves Stalled", || stalled.unwrap().record.name.clone())
}

/// What becomes of a pod on a node that is not eligible.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Goes,
    Held,
    AwaitsRollout,
    /// It may be held or not, by what the controller happened to see.
    Either,
}

pub(super) fn check(set: usize, settings: &Settings, cluster: &Cluster<'_>) -> Verdict {
    let own = &cluster.sets[set];
    let (template, policy) = (own.variant(), cluster.admission_of(set).latest().policy);
    let stuck = cluster.pods_of(set).find(|pod| !pod.is_ready() || !own.record.is(&pod.record.controller));
    ensure(stuck.is_none(), "a pod is left over", || stuck.unwrap().to_string())?;

    let is_rolling = own.record.strategy != Strategy::OnDelete;
    let leaves_a_node = cluster.present_nodes().any(|(_, spec)| template.may_start(policy, spec));
    let mut expected = Expected::default();
    for (node, spec) in cluster.present_nodes() {
        let pods: Vec<_> = cluster.pods_on(set, node).collect();
        let is_outdated = pods.iter().any(|pod| pod.variant != template);
        let describe = || format!("{} on {node:?}", own.record.name);
        ensure(pods.len() <= 1, "a node ends with several pods", describe)?;
        if template.may_start(policy, spec) {
            ensure(!pods.is_empty(), "an eligible node ends with no pod", describe)?;
            ensure(!is_outdated || !is_rolling, "a rollout does not end", describe)?;
            expected.desired += 1;
            expected.updated += u32::from(!is_outdated);
        } else if let [pod] = pods[..] {
            let fate = fate(pod, spec, leaves_a_node, settings, cluster);
            // With no eligible node, a budget that is a percentage has no room.
            let is_due = fate == Fate::AwaitsRollout && is_outdated && is_rolling && leaves_a_node;
            ensure(fate != Fate::Goes && !is_due, "a pod stays that should go", || pod.to_string())?;
            expected.misscheduled += 1;
            expected.desired += u32::from(is_outdated && (is_rolling || fate == Fate::Held));
            expected.is_held |= fate == Fate::Held;
            expected.is_stalled |= is_outdated && fate == Fate::Held;
            expected.is_in_doubt |= fate == Fate::Either;
        }
    }
    // Until it makes a pod, the controller cannot learn of a selector that dry runs do not show.
    if !expected.is_in_doubt && cluster.webhook != Webhook::SkipsDryRuns {
        expected.check(&own.record)?;
    }

    let in_use: BTreeSet<_> = cluster.pods_of(set).map(|pod| pod.variant).chain([template]).collect();
    let revisions = cluster.revisions_of(set).count();
    ensure(revisions <= own.record.history_limit + in_use.len(), "revisions are left over", || revisions.to_string())
}

fn fate(pod: &TruePod, spec: NodeSpec, leaves_a_node: bool, settings: &Settings, cluster: &Cluster<'_>) -> Fate {
    let (template, policy) = (cluster.sets[pod.set].variant(), cluster.admission_of(pod.set).latest().policy);
    // Pods that were once held together stay held, however few are left.
    let relabelled: Vec<_> = NodeId::all().filter(|&node| has_changed_pool(node, cluster)).collect();
    let is_among_relabelled = relabelled.len() > 1 && relabelled.contains(&pod.node.unwrap());
    // Only its revision tells that a pod's toleration was its author's. A pod that arrives late may find that pruned.
    let has_revision = cluster.revisions_of(pod.set).any(|revision| Some(revision.hash()) == pod.record.hash());
    let is_toleration_in_doubt = pod.variant.tolerates_taint && !has_revision && template.selects(spec);
    match (standing(pod, spec, template, policy), settings.on_policy_change) {
        (Standing::Excluded | Standing::Tainted, _) if is_toleration_in_doubt => Fate::Either,
        (Standing::Eligible | Standing::Excluded, _) => Fate::Goes,
        _ if cluster.webhook == Webhook::SkipsDryRuns => Fate::Either,
        (Standing::Tainted, _) => Fate::AwaitsRollout,
        _ if !leaves_a_node => Fate::Held,
        (_, OnPolicyChange::Evict) => Fate::Goes,
        (Standing::PolicyChanged, OnPolicyChange::Hold) => Fate::Held,
        (Standing::PolicyChanged, OnPolicyChange::Keep) if is_among_relabelled => Fate::Either,
        (Standing::PolicyChanged, OnPolicyChange::Keep) => Fate::AwaitsRollout,
        (Standing::Relabelled, _) if is_among_relabelled => Fate::Held,
        (Standing::Relabelled, _) => Fate::Goes,
    }
}

/// What status must say.
#[derive(Default)]
struct Expected {
    desired: u32,
    updated: u32,
    misscheduled: u32,
    is_held: bool,
    is_stalled: bool,
    is_in_doubt: bool,
}

impl Expected {
    fn check(&self, DaemonSet { status, generation, .. }: &DaemonSet) -> Verdict {
        let counts = Counts {
            observed_generation: *generation,
            desired_number_scheduled: self.desired,
            current_number_scheduled: self.desired,
            number_ready: self.desired,
            number_available: self.desired,
            number_unavailable: 0,
            updated_number_scheduled: self.updated,
            number_misscheduled: self.misscheduled,
        };
        ensure(status.counts == counts, "status ends wrong", || format!("{:?} should be {counts:?}", status.counts))?;
        let stuck = status.condition(ConditionType::Progressing).filter(|_| !self.is_stalled);
        ensure(stuck.is_none(), "a condition ends wrong", || format!("{stuck:?}"))?;
        let conditions = [
            (ConditionType::PodsHeld, self.is_held),
            (ConditionType::Stalled, self.is_stalled),
            (ConditionType::AdmissionRefused, false),
        ];
        conditions.into_iter().try_for_each(|(kind, is_expected)| {
            let stored = status.condition(kind);
            ensure(stored.is_some() == is_expected, "a condition ends wrong", || format!("{kind:?} is {stored:?}"))
        })
    }
}

fn has_changed_pool(node: NodeId, cluster: &Cluster<'_>) -> bool {
    let pools = cluster.nodes[node.0].all().iter().filter_map(|period| Some(period.state?.pool));
    pools.collect::<BTreeSet<_>>().len() > 1
}
