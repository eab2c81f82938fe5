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

    /// Follows the number of `relabelled` nodes among those with `pods`. Only with `may_hold` are many held.
    pub(super) fn update(&mut self, relabelled: u32, pods: u32, may_hold: bool, now: Tick) {
        let is_many = relabelled > 1 && relabelled > pods / 10;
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
                brake.update(count, pods, may_hold, Tick(seconds(now)));
            }
            assert_eq!(brake, expected, "{relabelled:?} of {pods}");
        }
    }
}
