//! One DaemonSet's state on one node: its pods, the call on its way, and its retries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::ErrorKind;

use super::short_lived::{ShortLived, describe_ending};
use crate::objects::{Phase, Pod, Uid};
use crate::reconciler::Failure;
use crate::time::{Backoff, Now, Tick, seconds};

/// How long a call without an answer might still take effect. The API server gives up after 60 s.
const UNANSWERED_FOR: Duration = seconds(120);
const LONGEST_RETRY: Duration = seconds(120);
const FIRST_RETRY_OF_WRITE: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(crate) struct NodeState {
    /// In the order of [`Pod::rank`].
    pub(super) pods: Vec<Arc<Pod>>,
    /// A node has at most one call on its way.
    pub(crate) in_flight: Option<CallKind>,
    pub(crate) mark: Option<Mark>,
    /// Boxed because nearly every node has none.
    retries: Option<Box<Retries>>,
}

/// What was seen to happen to a node under the present probe result, and cannot be read from its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// The node has lost a label that only admission selects.
    LostLabel,
    /// The node got its pod under another result, which did not last.
    OpenedBriefly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    Create,
    Edit,
    Delete,
}

/// What has gone wrong on a node, and how long each kind of call waits because of it.
#[derive(Debug, Default)]
pub(crate) struct Retries {
    pub(crate) creates: Backoff,
    /// Edits and deletions that failed.
    pub(crate) writes: Backoff,
    /// Deletions of pods that went wrong after a good create.
    pub(crate) failed_pods: Backoff,
    pub(crate) short_lived: Option<ShortLived>,
    /// Why the node got no usable pod.
    pub(crate) refusal: Option<String>,
    /// A gated pod that admission would not let us pin or let through.
    pub(crate) rejected_pod: Option<Uid>,
    pub(crate) unanswered: Option<Unanswered>,
}

/// A call that may or may not have taken effect. Until we know, budgets assume that it did.
#[derive(Debug)]
pub(crate) struct Unanswered {
    pub(crate) call: CallKind,
    pub(crate) pod: String,
    pub(super) until: Tick,
}

static NO_RETRIES: Retries = Retries {
    creates: Backoff::NONE,
    writes: Backoff::NONE,
    failed_pods: Backoff::NONE,
    short_lived: None,
    refusal: None,
    rejected_pod: None,
    unanswered: None,
};

impl NodeState {
    pub(crate) fn retries(&self) -> &Retries {
        self.retries.as_deref().unwrap_or(&NO_RETRIES)
    }

    pub(crate) fn retries_mut(&mut self) -> &mut Retries {
        self.retries.get_or_insert_default()
    }

    /// Applies `reset` to the retries, if there are any.
    pub(crate) fn reset_retries(&mut self, reset: impl FnOnce(&mut Retries)) {
        if let Some(retries) = &mut self.retries {
            reset(retries);
        }
    }

    /// The pods that count as being on the node. When a repeated create succeeds, an earlier pod of
    /// that name must be gone, though a lagging watch may only now be showing it.
    pub(crate) fn present_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let mut latest = BTreeMap::new();
        for pod in self.pods.iter().filter(|_| self.pods.len() > 1) {
            let version = latest.entry(&pod.name).or_insert(pod.version);
            *version = pod.version.max(*version);
        }
        let is_superseded = move |pod: &Pod| pod.node().is_some() && latest.get(&pod.name) > Some(&pod.version);
        self.pods.iter().filter(move |pod| pod.occupies_node() && !is_superseded(pod))
    }

    /// Whether no pod is there or may be on its way.
    pub(crate) fn is_vacant(&self) -> bool {
        self.in_flight.is_none() && self.retries().unanswered.is_none() && self.present_pods().next().is_none()
    }

    /// Whether such a call is on its way or went unanswered.
    pub(super) fn awaits(&self, call: CallKind) -> bool {
        let unanswered = self.retries().unanswered.as_ref();
        self.in_flight == Some(call) || unanswered.is_some_and(|unanswered| unanswered.call == call)
    }

    pub(super) fn insert(&mut self, pod: &Arc<Pod>) {
        let at = self.pods.partition_point(|other| other.rank() < pod.rank());
        self.pods.reserve_exact(1);
        self.pods.insert(at, Arc::clone(pod));
    }

    /// A pod that was `live` has ended or been taken away. `ended` is its new state, unless it is gone.
    pub(crate) fn on_pod_ended(&mut self, live: &Pod, ended: Option<&Pod>, now: Now) {
        if ShortLived::is_young(live, now) {
            let short_lived = &mut self.retries_mut().short_lived;
            *short_lived = Some(ShortLived::after(short_lived.take(), live, ended, now));
        }
    }

    /// What became of the last pod that ended here.
    pub(crate) fn last_ending(&self) -> String {
        let failed = self.pods.iter().rfind(|pod| pod.phase == Phase::Failed).map(|pod| describe_ending(pod));
        failed.or_else(|| Some(self.retries().short_lived.as_ref()?.ending().to_owned())).unwrap_or_default()
    }

    /// Forgets what is over: short-lived pods once one has lasted, and an unanswered call once the
    /// watch shows its effect or it is too late for one.
    pub(super) fn expire(&mut self, now: Tick) {
        let Some(retries) = &mut self.retries else { return };
        retries.short_lived.take_if(|short_lived| short_lived.expiry() <= now);
        retries.unanswered.take_if(|Unanswered { call, pod, until }| {
            let pod = self.pods.iter().find(|own| *own.name == **pod);
            *until <= now
                || if *call == CallKind::Create { pod.is_some() } else { pod.is_none_or(|pod| pod.terminating) }
        });
    }

    /// Records that no answer came. Repeating the call is safe: creates keep their name, and
    /// deletions name a UID.
    pub(crate) fn on_unanswered(&mut self, call: CallKind, pod: &str, now: Tick) {
        if call != CallKind::Edit {
            self.retries_mut().unanswered = Some(Unanswered { call, pod: pod.to_owned(), until: now + UNANSWERED_FOR });
        }
        self.retry_soon(call, now);
    }

    /// Backs off only briefly, for a failure that has nothing to do with the node.
    pub(crate) fn retry_soon(&mut self, call: CallKind, now: Tick) {
        let retries = self.retries_mut();
        let backoff = if call == CallKind::Create { &mut retries.creates } else { &mut retries.writes };
        backoff.fail(now, FIRST_RETRY_OF_WRITE, seconds(5));
    }

    /// Records a failed edit or deletion.
    pub(crate) fn on_failed_write(&mut self, call: CallKind, pod: &str, failure: &Failure, now: Tick) {
        match failure.kind {
            ErrorKind::Throttled => {}
            ErrorKind::Unknown => self.on_unanswered(call, pod, now),
            _ => self.retries_mut().writes.fail(now, FIRST_RETRY_OF_WRITE, LONGEST_RETRY),
        }
    }

    /// Delays the next create. The more nodes are `refused`, the longer each waits, so that thousands
    /// of them add up to only a few calls a second.
    pub(crate) fn delay_creates(&mut self, refused: u32, now: Tick) {
        let creates = &mut self.retries_mut().creates;
        creates.fail(now, seconds(1), LONGEST_RETRY);
        creates.until = creates.until.max(now + seconds(refused.into()).min(LONGEST_RETRY * 5));
    }
}
