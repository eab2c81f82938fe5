//! Whether a running pod's node is eligible, and if not, why.

use crate::simulation::cluster::{NodeSpec, Policy, TaintEffect, TruePod, Variant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Eligible,
    /// The stock controller would remove the pod at once, for the template's selector or a `NoExecute` taint.
    Excluded,
    /// The node has lost the label that admission selected for this pod, and still selects.
    Relabelled,
    /// The node has a `NoSchedule` taint that the author does not tolerate.
    Tainted,
    /// A change in what admission does excludes the node.
    PolicyChanged,
}

pub(super) fn standing(pod: &TruePod, node: NodeSpec, template: Variant, policy: Policy) -> Standing {
    let was_opened_by_admission = pod.policy.tolerates_taint() && !pod.variant.tolerates_taint;
    let taint = template.untolerated(policy, node).filter(|_| !was_opened_by_admission);
    if template.may_start(policy, node) {
        Standing::Eligible
    } else if !template.selects(node) || taint == Some(TaintEffect::NoExecute) {
        Standing::Excluded
    } else if !policy.selects(node) && pod.policy.pool == policy.pool {
        Standing::Relabelled
    } else if taint.is_some() && policy.selects(node) {
        Standing::Tainted
    } else {
        Standing::PolicyChanged
    }
}
