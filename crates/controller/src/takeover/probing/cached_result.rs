//! The probe result that holds between probes, and how far it may be relied on.

use berth_placement::probe::ProbeResult;

use crate::time::Tick;

#[derive(Clone, Debug, Default)]
pub(crate) struct CachedResult {
    pub(crate) result: ProbeResult,
    pub(crate) confidence: Confidence,
    /// Since when probes have given this result.
    pub(super) since: Tick,
    /// Whether the last probe changed the result while pods were running.
    pub(super) has_just_changed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Confidence {
    /// No probe of this template gave the result.
    #[default]
    Guess,
    /// A probe gave the result, but something has happened since that a probe has yet to look into.
    Unconfirmed,
    /// The result is sure enough to remove a pod because it excludes the pod's node.
    Confirmed,
    /// The result is confirmed, probes have given it for `--evict-delay`, and eviction is on.
    Lasting,
}

impl CachedResult {
    pub(crate) fn guessed(result: ProbeResult) -> Self {
        Self { result, ..Self::default() }
    }

    /// A result that an earlier process saved on the revision.
    pub(crate) fn saved(result: ProbeResult) -> Self {
        Self { result, confidence: Confidence::Unconfirmed, ..Self::default() }
    }

    pub(super) fn mark_unconfirmed(&mut self) {
        self.confidence = self.confidence.min(Confidence::Unconfirmed);
    }
}
