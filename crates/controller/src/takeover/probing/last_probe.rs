//! How the last probe ended, and what that means for a rollout.

use berth_cluster::{ErrorKind, Refusal};

use super::cached_result::Admission;
use crate::reconciler::Failure;

#[derive(Default)]
pub(super) enum LastProbe {
    /// No probe of this template has ended.
    #[default]
    None,
    Complete,
    /// It found no eligible node, so another probe must come before any create.
    NoEligibleNode,
    /// It gave a result, but the pod for each node that it tried was refused.
    PinnedRefused(Failure),
    /// It gave no result.
    Refused(Failure),
    /// It gave no result, although a real pod has been admitted since this refusal first came.
    OnlyProbesRefused(Failure),
}

impl LastProbe {
    /// Why the probe gave no result.
    pub(super) fn refusal(&self) -> Option<&Failure> {
        if let Self::Refused(refusal) | Self::OnlyProbesRefused(refusal) = self { Some(refusal) } else { None }
    }

    /// The refusal that a pod's successor would meet. Only a full quota is cured by deleting the pod first.
    pub(super) fn refusal_of_successors(&self) -> Option<&Failure> {
        let (Self::Refused(refusal) | Self::PinnedRefused(refusal)) = self else { return None };
        let is_passable =
            matches!(refusal.kind, ErrorKind::Refused(Refusal::QuotaExceeded | Refusal::DryRunUnsupported));
        (!is_passable).then_some(refusal)
    }

    pub(super) fn admission(&self) -> Admission {
        match (self.refusal_of_successors(), self.refusal()) {
            (Some(_), _) => Admission::Refuses,
            (None, Some(_)) => Admission::Unknown,
            (None, None) => Admission::Admits,
        }
    }

    pub(super) fn on_refusal(&mut self, refusal: Failure) {
        if !matches!(self, Self::OnlyProbesRefused(earlier) if *earlier == refusal) {
            *self = Self::Refused(refusal);
        }
    }

    /// A real pod of this template has been admitted.
    pub(super) fn on_good_pod(&mut self) {
        *self = match std::mem::take(self) {
            Self::PinnedRefused(_) => Self::Complete,
            // A probe that merely went unanswered is soon tried again, and a rollout can wait for its result.
            Self::Refused(refusal) if refusal.is_refusal() => Self::OnlyProbesRefused(refusal),
            other => other,
        };
    }

    /// A real pod of this template has been refused.
    pub(super) fn on_refused_pod(&mut self) {
        *self = match std::mem::take(self) {
            Self::OnlyProbesRefused(refusal) => Self::Refused(refusal),
            other => other,
        };
    }
}
