//! The counts in a DaemonSet's status. Every deployment tool tells from these whether a rollout has ended.

use super::observed::Observed;
use crate::objects::Counts;
use crate::takeover::node::Count;

pub(super) fn counts(Observed { set, nodes, .. }: Observed<'_>) -> Counts {
    // The stock controller leaves out every node that is not eligible. An outdated pod on such a node
    // counts here as desired and not updated, if it is held or the rollout would otherwise look finished.
    let looks_finished = nodes.count(Count::Updated).min(nodes.count(Count::Available)) == nodes.count(Count::Eligible);
    let counts_outdated = looks_finished || nodes.count(Count::HeldOutdated) > 0;
    let sum = |eligible, outdated| nodes.count(eligible) + if counts_outdated { nodes.count(outdated) } else { 0 };
    let (desired, available) =
        (sum(Count::Eligible, Count::OutdatedElsewhere), sum(Count::Available, Count::AvailableElsewhere));
    Counts {
        observed_generation: set.generation,
        desired_number_scheduled: desired,
        current_number_scheduled: sum(Count::Scheduled, Count::OutdatedElsewhere),
        number_ready: sum(Count::Ready, Count::ReadyElsewhere),
        number_available: available,
        number_unavailable: desired - available,
        updated_number_scheduled: nodes.count(Count::Updated),
        number_misscheduled: nodes.count(Count::Misscheduled),
    }
}
