//! How many creates one DaemonSet may have on their way.
//!
//! Each good reply widens the window by one, so it doubles with each round trip: 1, 2, 4 and so on.
//! Any bad reply narrows it to one again.

use crate::time::{Backoff, Clock, Tick, seconds};

/// The most calls that one DaemonSet has on their way.
pub(super) const MOST_IN_FLIGHT: u32 = 64;
/// This many nodes refused in a row suggest that the refusal is not about the nodes.
const SUSPICIOUS_REFUSALS: u32 = 3;

#[derive(Default)]
pub(super) struct SlowStart {
    /// Creates on their way.
    pub(super) creating: u32,
    /// Good replies since the last bad one.
    successes: u32,
    refusals_in_a_row: u32,
    /// The back-off of the DaemonSet as a whole.
    pause: Backoff,
}

impl SlowStart {
    pub(super) fn allows_create(&self, clock: &mut Clock) -> bool {
        self.creating <= self.successes && clock.reached(self.pause.until)
    }

    pub(super) fn on_success(&mut self) {
        *self =
            Self { creating: self.creating, successes: (self.successes + 1).min(MOST_IN_FLIGHT), ..Self::default() };
    }

    /// Narrows the window to one create.
    pub(super) fn restart(&mut self) {
        self.successes = 0;
    }

    /// Counts a node's first refusal, and says whether it is time to probe.
    pub(super) fn on_refused_node(&mut self) -> bool {
        self.refusals_in_a_row = self.refusals_in_a_row.saturating_add(1);
        self.refusals_in_a_row >= SUSPICIOUS_REFUSALS
    }

    /// Holds back the creates for every node, after a refusal that hits them all, and says until when.
    pub(super) fn pause(&mut self, now: Tick) -> Tick {
        // The replies to creates that were sent together count once.
        if self.pause.until <= now {
            self.pause.fail(now, seconds(1), seconds(60));
        }
        self.pause.until
    }

    pub(super) fn resume(&mut self) {
        self.pause = Backoff::NONE;
    }
}
