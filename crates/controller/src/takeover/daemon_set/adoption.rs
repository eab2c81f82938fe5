//! When orphans may be adopted.
//!
//! A DaemonSet that is deleted with `--cascade=orphan` may still be in our cache when its orphans
//! arrive. So an orphan is adopted only after a read of the DaemonSet that began after it was seen.

use crate::takeover::action::{Action, Response};
use crate::takeover::serial_retry::SerialRetry;
use crate::time::{Clock, Tick};

#[derive(Default)]
pub(super) struct Adoption {
    reads: SerialRetry,
    check: Check,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Check {
    /// No read has begun since the last orphan was seen.
    #[default]
    Needed,
    Reading,
    Passed,
}

impl Adoption {
    pub(super) fn on_orphan(&mut self) {
        self.check = Check::Needed;
    }

    pub(super) fn is_allowed(&self) -> bool {
        self.check == Check::Passed
    }

    pub(super) fn next_read(&mut self, clock: &mut Clock) -> Option<Action> {
        if !self.reads.is_ready(clock) {
            return None;
        }
        self.check = Check::Reading;
        self.reads.start(vec![Action::GetDaemonSet])
    }

    pub(super) fn on_response(&mut self, response: &Response, now: Tick) {
        self.reads.on_response(response, now);
        self.check = if self.check == Check::Reading && response.is_ok() { Check::Passed } else { Check::Needed };
    }
}
