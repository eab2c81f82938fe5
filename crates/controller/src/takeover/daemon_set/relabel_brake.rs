//! Keeps a mistaken `kubectl label nodes --all` from removing a DaemonSet's pods.
//!
//! A pod goes when its node loses a label that only admission selects. The DaemonSet's author never
//! asked for that label, so the removal waits to see how many nodes follow, and many remove none.

use std::time::Duration;

use crate::time::{Clock, Tick, seconds};

/// How long no further node must have lost the label before any pod goes.
const QUIET_PERIOD: Duration = seconds(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum RelabelBrake {
    /// No pod is on a relabelled node.
    #[default]
    Idle,
    /// The pods of `nodes` relabelled nodes may go from `until` on.
    Waiting { nodes: u32, until: Tick },
    /// All such pods are held until none is left, so that mending the nodes one by one loses no pod either.
    Holding,
}

impl RelabelBrake {
    /// Another node has lost the label.
    pub(super) fn on_relabel(&mut self, now: Tick) {
        if let Self::Waiting { until, .. } = self {
            *until = now + QUIET_PERIOD;
        }
    }

    /// Follows the number of `relabelled` nodes among those with `pods`, after `removed` others have
    /// lately lost theirs. Only with `may_hold` are many held.
    pub(super) fn update(&mut self, relabelled: u32, pods: u32, removed: u32, may_hold: bool, now: Tick) {
        let is_many = relabelled + removed > 1 && relabelled + removed > (pods + removed) / 10;
        *self = match *self {
            _ if relabelled == 0 => Self::Idle,
            _ if may_hold && (is_many || *self == Self::Holding) => Self::Holding,
            Self::Waiting { nodes, until } if relabelled <= nodes => Self::Waiting { nodes: relabelled, until },
            _ => Self::Waiting { nodes: relabelled, until: now + QUIET_PERIOD },
        };
    }

    pub(super) fn allows_removal(self, clock: &mut Clock) -> bool {
        matches!(self, Self::Waiting { until, .. } if clock.reached(until))
    }
}

/// The pods that relabelling has removed in a row. They count, so that going node by node does not get round the brake.
#[derive(Default)]
pub(super) struct RecentRemovals {
    count: u32,
    until: Tick,
}

impl RecentRemovals {
    /// Counts one more, and remembers them all for `period` from now.
    pub(super) fn add(&mut self, period: Duration, now: Tick) {
        *self = Self { count: self.count(now) + 1, until: now + period };
    }

    pub(super) fn count(&self, now: Tick) -> u32 {
        if now < self.until { self.count } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::RelabelBrake::{Holding, Idle, Waiting};
    use super::*;

    #[test]
    fn a_few_nodes_wait_for_quiet_and_many_are_held_until_all_are_mended() {
        let waiting = |nodes, until| Waiting { nodes, until: Tick(seconds(until)) };
        // The number of pods, whether many may be held, and the relabelled nodes in each second.
        let cases: [(u32, bool, &[u32], RelabelBrake); 9] = [
            (6, true, &[1], waiting(1, 5)),
            (6, true, &[1, 1, 1], waiting(1, 5)),
            (6, true, &[1, 2], Holding),
            (6, true, &[2, 1], Holding),
            (6, true, &[2, 0], Idle),
            (6, false, &[1, 6], waiting(6, 6)),
            (20, true, &[1, 1, 2, 1], waiting(1, 7)),
            (20, true, &[3], Holding),
            (19, true, &[2], Holding),
        ];
        for (pods, may_hold, relabelled, expected) in cases {
            let mut brake = Idle;
            for (now, &count) in (0..).zip(relabelled) {
                brake.update(count, pods, 0, may_hold, Tick(seconds(now)));
            }
            assert_eq!(brake, expected, "{relabelled:?} of {pods}");
        }
    }

    #[test]
    fn recent_removals_count_towards_many() {
        let mut recent = RecentRemovals::default();
        recent.add(seconds(120), Tick::ZERO);
        for (pods, now, holds) in [(5, 7, true), (5, 120, false), (19, 7, false)] {
            let (mut brake, now) = (Idle, Tick(seconds(now)));
            brake.update(1, pods, recent.count(now), true, now);
            assert_eq!(brake == Holding, holds, "{pods} pods at {now:?}");
        }
    }
}
