//! When status is written, and the counts in it.

use std::time::Duration;

use super::conditions::{self, Changes, Observed};
use crate::objects::Counts;
use crate::takeover::action::{Response, StatusUpdate};
use crate::takeover::node::Count;
use crate::takeover::serial_retry::SerialRetry;
use crate::time::{Clock, Tick, seconds};

/// How long a write waits, so that the changes which one event sets off share it.
const DELAY: Duration = Duration::from_millis(100);
/// How long a write waits while pods are still queued to be created or deleted.
const DELAY_WHILE_BUSY: Duration = seconds(1);

#[derive(Default)]
pub(crate) struct StatusWriter {
    calls: SerialRetry,
    stale_since: Option<Tick>,
}

impl StatusWriter {
    pub(crate) fn next_update(&mut self, observed: Observed<'_>, clock: &mut Clock) -> Option<StatusUpdate> {
        let (counts, stored, wall) = (counts(observed), observed.set.status.counts, clock.now.wall);
        if counts == stored && conditions::changes(observed, wall).conditions.is_empty() {
            self.stale_since = None;
            return None;
        }
        let is_urgent = observed.nodes.is_idle() || counts.observed_generation != stored.observed_generation;
        let due = *self.stale_since.get_or_insert(clock.now.tick) + if is_urgent { DELAY } else { DELAY_WHILE_BUSY };
        if !self.calls.is_ready(clock) || !clock.reached(due) {
            return None;
        }
        self.stale_since = None;
        let Changes { conditions, events } = conditions::changes(observed, wall);
        self.calls.start(vec![StatusUpdate { counts, conditions, events }])
    }

    pub(crate) fn on_response(&mut self, response: &Response, now: Tick) {
        self.calls.on_response(response, now);
    }
}

fn counts(Observed { set, nodes, .. }: Observed<'_>) -> Counts {
    Counts {
        observed_generation: set.generation,
        desired_number_scheduled: nodes.count(Count::Eligible),
        current_number_scheduled: nodes.count(Count::Scheduled),
        number_ready: nodes.count(Count::Ready),
        number_available: nodes.count(Count::Available),
        number_unavailable: nodes.count(Count::Eligible) - nodes.count(Count::Available),
        updated_number_scheduled: nodes.count(Count::Updated),
        number_misscheduled: nodes.count(Count::Misscheduled),
    }
}
