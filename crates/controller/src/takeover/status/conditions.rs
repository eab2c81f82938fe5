//! Berth's conditions on a DaemonSet.

use jiff::Timestamp;

use crate::events::{Event, Reason};
use crate::objects::{Condition, ConditionType, DaemonSet};
use crate::reconciler::Failure;
use crate::takeover::desired::DesiredState;
use crate::takeover::node::{Count, NodeIndex};
use crate::takeover::probing::Confidence;

/// What status is worked out from.
#[derive(Clone, Copy)]
pub(crate) struct Observed<'a> {
    /// The DaemonSet with its stored status.
    pub(crate) set: &'a DaemonSet,
    pub(crate) desired: &'a DesiredState,
    pub(crate) nodes: &'a NodeIndex,
    pub(crate) probe_refusal: Option<&'a Failure>,
}

/// What a condition should say. Its message is the summary, a colon and the cause.
struct Wanted {
    reason: &'static str,
    summary: String,
    cause: String,
}

/// How the stored conditions must change, and the events that tell of it.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) conditions: Vec<(ConditionType, Option<Condition>)>,
    pub(super) events: Vec<Event>,
}

pub(super) fn changes(observed: Observed<'_>, now: Timestamp) -> Changes {
    let mut changes = Changes::default();
    for (kind, reason, wanted) in [
        (ConditionType::AdmissionAdjusted, Reason::AdmissionAdjusted, adjusted(observed)),
        (ConditionType::AdmissionRefused, Reason::AdmissionRefused, refused(observed)),
    ] {
        let stored = observed.set.status.conditions.iter().find(|condition| condition.kind == kind);
        let since = stored.and_then(|stored| stored.last_transition_time);
        let condition = wanted.as_ref().map(|Wanted { reason, summary, cause }| Condition {
            kind,
            status: "True".into(),
            reason: (*reason).into(),
            message: format!("{summary}: {cause}"),
            last_transition_time: since.or_else(|| Timestamp::from_second(now.as_second()).ok()),
        });
        if condition.as_ref() == stored {
            continue;
        }
        // Only a new cause gets an event, so neither a restart nor a changing count of nodes repeats one.
        if let Some((wanted, condition)) = wanted.zip(condition.as_ref())
            && !stored.is_some_and(|stored| stored.message.ends_with(&format!(": {}", wanted.cause)))
        {
            changes.events.push(Event { reason, message: condition.message.clone() });
        }
        changes.conditions.push((kind, condition));
    }
    changes
}

fn adjusted(Observed { desired, .. }: Observed<'_>) -> Option<Wanted> {
    let (summary, cause) = desired.latest.nodes.describe()?;
    Some(Wanted {
        reason: if desired.latest.confidence == Confidence::Guess { "Assumed" } else { "Probed" },
        summary,
        cause,
    })
}

fn refused(Observed { nodes, probe_refusal, .. }: Observed<'_>) -> Option<Wanted> {
    if let Some(refusal) = probe_refusal {
        let (summary, cause) = ("No pod can be tried out".into(), refusal.message.clone());
        return Some(Wanted { reason: "ProbeRefused", summary, cause });
    }
    let (node, refusal) = nodes.first_refusal()?;
    let others = match nodes.count(Count::Refused) {
        ..=1 => String::new(),
        count => format!(" and {} more", count - 1),
    };
    let summary = format!("No pod can be made for node {node}{others}");
    Some(Wanted { reason: "PodsRefused", summary, cause: refusal.into() })
}
