//! A node's next step, and the queue in which it waits.

use std::sync::Arc;

use crate::objects::Pod;
use crate::takeover::action::{DeleteCause, PodEdit};

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Create,
    Edit(Arc<Pod>, PodEdit),
    Delete(Arc<Pod>, DeleteCause),
}

/// Steps that wait for the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    /// Deletions of probe pods. They wait for nothing.
    ProbeCleanup,
    /// Adoptions. They wait for proof that the DaemonSet still exists.
    Adopt,
    /// Edits and deletions of gated pods. They wait for a running probe, and go on during shutdown.
    Gated,
    /// Edits and deletions that use no budget. They wait for the first probe only.
    Unbudgeted,
    /// Creates. They wait for the slow start.
    Create,
    /// Creates beside an available old pod. They wait for the slow start and for room in `maxSurge`.
    Surge,
    /// Deletions of an old pod that is then replaced. They wait for room in `maxUnavailable`.
    Replace,
    /// Deletions of an old pod that is ready and not yet available. They wait for room in `maxUnavailable`,
    /// towards which such pods do not count for each other.
    ReplaceUnavailable,
    /// Deletions of an old pod whose node gets no new one. They wait for room in the rollout's budget.
    Retire,
    /// Deletions for a change of policy. They wait for earlier ones to finish.
    Evict,
    /// Deletions from a relabelled node. They wait like evictions, and for the relabelling to end.
    Relabelled,
}

pub(super) type QueuedStep = (Queue, Step);
