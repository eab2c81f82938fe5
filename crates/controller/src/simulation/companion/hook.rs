//! A model of the webhook's companion hook: the edit that it gives a template.

use crate::simulation::cluster::{Cluster, Policy, Tolerates, Variant};

/// The edit that a probe calls for, unless the probe is refused.
pub(super) fn probe(cluster: &Cluster<'_>, set: usize, variant: Variant) -> Option<Policy> {
    let admission = cluster.admission_of(set).latest();
    let is_full = admission.quota.is_some_and(|most| cluster.quota_used(cluster.sets[set].namespace) >= most);
    let Policy { pool, tolerates } = admission.policy_in_force();
    // A toleration that runs out opens no node, and one that the user has is not added again.
    let is_added = tolerates == Tolerates::TheTaint && !variant.tolerates_taint;
    let edit = Policy { pool, tolerates: if is_added { tolerates } else { Tolerates::Nothing } };
    (!is_full && !admission.refuses_image(variant.image)).then_some(edit)
}

/// A user's write keeps the last edit if the probe is refused, leaves no node, or shows a narrower policy.
pub(super) fn edit_on_write(cluster: &Cluster<'_>, set: usize, variant: Variant) -> Policy {
    let (stored, last) = (cluster.sets[set].variant(), cluster.sets[set].edit);
    let fallback = if variant.tolerates_taint { Policy { tolerates: Tolerates::Nothing, ..last } } else { last };
    let nodes = || cluster.present_nodes().map(|(_, node)| node);
    let loses_a_node = |variant: Variant, before, after| nodes().any(|node| variant.is_narrowed(before, after, node));
    let is_safe = |&edit: &Policy| {
        !loses_a_node(variant, fallback, edit)
            || ((fallback == Policy::default() || nodes().any(|node| variant.may_stay(edit, node)))
                && probe(cluster, set, stored).is_some_and(|probed| !loses_a_node(stored, last, probed)))
    };
    probe(cluster, set, variant).filter(is_safe).unwrap_or(fallback)
}
