//! Tells the pods that only a short-lived probe result brought about.
//!
//! While a webhook that fails open is away, its selector is missing and the DaemonSet spreads. When
//! the earlier result returns, those pods should go, and not be held like the ones that were there before.

use std::collections::BTreeSet;

use berth_placement::Adjustment;

use crate::objects::NodeName;
use crate::takeover::node::{Mark, NodeIndex};
use crate::time::Tick;

/// The result before the last change, for as long as a return to it counts as undoing that change.
pub(super) struct EarlierResult {
    adjustment: Adjustment,
    until: Tick,
    /// The nodes that had a pod under it.
    occupied: BTreeSet<NodeName>,
}

/// Follows a change of the result from `old`, if a probe gave that, to `new`. Returns what to remember.
pub(super) fn on_change(
    earlier: Option<EarlierResult>,
    (old, new): (Option<Adjustment>, &Adjustment),
    nodes: &mut NodeIndex,
    (now, until): (Tick, Tick),
) -> Option<EarlierResult> {
    let earlier = earlier.filter(|earlier| now <= earlier.until).or_else(|| {
        let occupied =
            nodes.states().filter(|(_, state)| !state.is_vacant() && state.mark != Some(Mark::OpenedBriefly));
        Some(EarlierResult { adjustment: old?, until, occupied: occupied.map(|(name, _)| name.clone()).collect() })
    });
    let returned = earlier.as_ref().filter(|earlier| earlier.adjustment == *new);
    nodes.set_marks(|name, state| {
        let is_opened = returned.is_some_and(|earlier| !earlier.occupied.contains(name)) && !state.is_vacant();
        is_opened.then_some(Mark::OpenedBriefly)
    });
    earlier.filter(|earlier| earlier.adjustment != *new)
}
