//! What one DaemonSet may use while it decides.

use fastrand::Rng;

use super::caches::Caches;
use crate::settings::Settings;
use crate::time::{Clock, Tick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunState {
    Active,
    /// Makes dry runs, and no other call.
    Observing,
    /// Leaves no pod gated, and starts nothing new.
    Draining,
}

/// Whether a probe that no pod is waiting for may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeTurn {
    NotOffered,
    /// The DaemonSet has such a probe due, and asks for a turn.
    Requested,
    Granted,
}

pub(crate) struct Context<'a> {
    pub(crate) caches: &'a Caches,
    pub(crate) settings: &'a Settings,
    pub(crate) run_state: RunState,
    pub(crate) probe_turn: ProbeTurn,
    pub(crate) rng: &'a mut Rng,
    pub(crate) clock: Clock,
}

impl Context<'_> {
    pub(crate) fn now(&self) -> Tick {
        self.clock.now.tick
    }
}
