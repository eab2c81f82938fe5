//! A sequence of calls in which each depends on the reply to the one before.

use std::ops::ControlFlow;
use std::time::Duration;

use super::action::{Action, Reply};
use super::error::RewriteError;
use crate::objects::DaemonSet;
use crate::time::{Backoff, Tick, seconds};

/// How long the stock controller is given for each step. It normally takes milliseconds.
const STOCK_CONTROLLER_TIMEOUT: Duration = seconds(10);

/// A procedure in its next state, or at its end, or the error that ended it.
pub(super) type Next<P> = Result<ControlFlow<(), P>, RewriteError>;

pub(super) trait Procedure: Sized {
    /// The call to make in this state, and the earliest time for it.
    fn call(&self) -> (Action, Tick);

    fn advance(self, reply: Reply, now: Tick) -> Next<Self>;
}

/// Waits for the stock controller by reading again and again.
#[derive(Clone, Copy, Debug)]
pub(super) struct Poll {
    deadline: Tick,
    pause: Backoff,
}

impl Poll {
    pub(super) fn start(now: Tick) -> Self {
        Self { deadline: now + STOCK_CONTROLLER_TIMEOUT, pause: Backoff::NONE }.paused(now)
    }

    /// When to read next.
    pub(super) fn due(self) -> Tick {
        self.pause.until
    }

    /// The poll after a read that came too early, or `None` if the time is up.
    pub(super) fn again(self, now: Tick) -> Option<Self> {
        (now < self.deadline).then(|| self.paused(now))
    }

    fn paused(mut self, now: Tick) -> Self {
        self.pause.fail(now, Duration::from_millis(25), seconds(1));
        self
    }
}

/// Whether the stock controller has seen `generation` of the DaemonSet.
pub(super) fn has_observed(set: &DaemonSet, generation: i64) -> bool {
    set.status.counts.observed_generation >= generation
}
