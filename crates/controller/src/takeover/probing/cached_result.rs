//! The probe result that holds between probes, and how far it may be relied on.

use berth_placement::probe::ProbeResult;

use crate::time::Tick;

#[derive(Clone, Debug, Default)]
pub(crate) struct CachedResult {
    pub(crate) result: ProbeResult,
    pub(crate) confidence: Confidence,
    /// Whether probes have given this result for `--evict-delay`.
    pub(crate) has_lasted: bool,
    /// Since when this process's probes have given this result, for this template or earlier ones.
    pub(super) since: Option<Tick>,
    /// Whether the last probe changed a result that a probe had given or that running pods rest on.
    pub(crate) has_just_changed: bool,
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
}

/// What the last probe says about creating a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Admits,
    /// The probe was refused, but a pod may well be admitted: a quota is only full, or real pods have been.
    Unknown,
    Refuses,
}

impl CachedResult {
    pub(crate) fn guessed(result: ProbeResult) -> Self {
        Self { result, ..Self::default() }
    }

    /// A result that an earlier process saved on the revision.
    pub(crate) fn saved(result: ProbeResult) -> Self {
        Self { result, confidence: Confidence::Unconfirmed, ..Self::default() }
    }

    /// Whether some probe gave the result, be it for an earlier template or an earlier process.
    pub(crate) fn was_probed(&self) -> bool {
        self.since.is_some() || self.confidence > Confidence::Guess
    }

    pub(super) fn mark_unconfirmed(&mut self) {
        self.confidence = self.confidence.min(Confidence::Unconfirmed);
    }
}
