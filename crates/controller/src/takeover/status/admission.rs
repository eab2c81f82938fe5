//! The conditions `AdmissionAdjusted` and `AdmissionRefused`.

use super::conditions::Wanted;
use super::observed::Observed;
use crate::objects::ConditionReason;
use crate::takeover::node::Count;
use crate::takeover::probing::Confidence;

pub(super) fn adjusted(Observed { desired, .. }: Observed<'_>) -> Option<Wanted> {
    let (summary, cause) = desired.latest.nodes.describe()?;
    let is_guess = desired.latest.confidence == Confidence::Guess;
    Some(Wanted { reason: if is_guess { ConditionReason::Assumed } else { ConditionReason::Probed }, summary, cause })
}

pub(super) fn refused(Observed { nodes, probe_refusal, .. }: Observed<'_>) -> Option<Wanted> {
    if let Some(refusal) = probe_refusal {
        let (summary, cause) = ("No pod can be tried out".into(), refusal.message.clone());
        return Some(Wanted { reason: ConditionReason::ProbeRefused, summary, cause });
    }
    let node = nodes.names(Count::Refused).next()?;
    let others = match nodes.count(Count::Refused) {
        ..=1 => String::new(),
        count => format!(" and {} more", count - 1),
    };
    let summary = format!("No pod can be made for node {node}{others}");
    Some(Wanted { reason: ConditionReason::PodsRefused, summary, cause: nodes.get(node)?.retries().refusal.clone()? })
}
