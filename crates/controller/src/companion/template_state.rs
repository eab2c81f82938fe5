//! How a template stands with admission, and the events that tell of it.

use super::error::RewriteError;
use crate::events::{Event, EventRecorder, Reason};
use crate::time::Tick;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TemplateState {
    /// The template agrees with admission.
    Current,
    /// The rewrite takes nodes away, so it waits until this time for `--evict-delay` to pass.
    Waiting(Tick),
    /// The rewrite would remove a running pod, and `--on-policy-change` is `hold`.
    Held,
    /// The rewrite would remove every pod.
    NoNode,
    /// Something keeps undoing the rewrite.
    Reverted,
    /// The record of our entries no longer describes the template.
    Damaged,
    /// A call fails.
    Failing,
}

impl TemplateState {
    /// Whether a narrower probe result has yet to take effect.
    pub(super) fn is_withheld(self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Held | Self::NoNode)
    }

    /// The value of the metric's `state` label.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Waiting(_) => "waiting",
            Self::Held => "held",
            Self::NoNode => "no_node",
            Self::Reverted => "reverted",
            Self::Damaged => "damaged",
            Self::Failing => "failing",
        }
    }
}

/// What one reconcile found.
pub(super) struct Finding {
    pub(super) state: TemplateState,
    /// The event to record if the state is new.
    pub(super) event: Option<Event>,
}

impl Finding {
    pub(super) const CURRENT: Self = Self { state: TemplateState::Current, event: None };

    pub(super) fn new(state: TemplateState, reason: Reason, message: String) -> Self {
        Self { state, event: Some(Event { reason, message }) }
    }
}

impl From<RewriteError> for Finding {
    fn from(error: RewriteError) -> Self {
        match error {
            RewriteError::Damaged(_) => Self::new(TemplateState::Damaged, Reason::RecordDamaged, error.to_string()),
            _ => Self::new(TemplateState::Failing, Reason::RewriteFailed, error.to_string()),
        }
    }
}

/// Gives one event for each change of state.
#[derive(Default)]
pub(super) struct StateHistory {
    last: Option<TemplateState>,
    announced: Option<TemplateState>,
}

impl StateHistory {
    pub(super) fn last(&self) -> Option<TemplateState> {
        self.last
    }

    pub(super) fn push(&mut self, Finding { state, event }: Finding, events: &mut EventRecorder) {
        // A single failure is most often a race with the user's own write.
        let is_first_failure = self.last.replace(state) != Some(state) && state == TemplateState::Failing;
        if !is_first_failure
            && self.announced.replace(state) != Some(state)
            && let Some(Event { reason, message }) = event
        {
            events.record(reason, message);
        }
    }
}
