//! Prepares a change to our part of a template, so that it restarts no pod.
//!
//! The stock controller finds the current revision by its data, and holds a pod to be up to date if
//! it has that revision's hash label. It never verifies the label. So a spare revision of the next
//! template is made beforehand, with the present hash. If a user's update comes first instead, that
//! matches no such revision and rolls out as usual.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::action::{Action, PodFilter, RawDaemonSet, Reply, unexpected_reply};
use super::error::RewriteError;
use super::procedure::{Next, Poll, Procedure, has_observed};
use crate::objects::{ControllerRef, DaemonSet, Pod, Revision, Template};
use crate::revisions;
use crate::time::Tick;

pub(super) struct PrepareRevision {
    set: Arc<DaemonSet>,
    next: Arc<Template>,
    state: State,
}

enum State {
    /// Waits for the stock controller to see the present template.
    AwaitObserved(Poll),
    ListRevisions {
        is_observed: bool,
    },
    /// After an upgrade of Kubernetes, pods may be up to date by their generation alone, which is about to change.
    ListPodsToLabel {
        generation: String,
        plan: Plan,
    },
    LabelPod(Arc<Pod>, Plan),
    DeleteRevision(Arc<Revision>, Plan),
    CreateSpare {
        hash: String,
    },
    /// The spare has no owner, so that its adoption proves that it is in the stock controller's cache.
    AwaitAdoption(Arc<Revision>, Poll),
    /// The spare is gone. The stock controller may prune it if no pod has its hash, and then no pod needs it.
    CheckUnneeded(Arc<Revision>, Poll),
}

/// The writes that are left to do.
struct Plan {
    /// The present revision's hash.
    hash: String,
    unlabelled: Vec<Arc<Pod>>,
    /// Revisions of the next template with another hash, which the stock controller would go by.
    conflicting: Vec<Arc<Revision>>,
    /// A spare that an earlier attempt left.
    spare: Option<Arc<Revision>>,
}

impl PrepareRevision {
    /// Makes the pods that are up to date with `stored` be so with `next`, which a dry run returned.
    pub(super) fn new(stored: &RawDaemonSet, next: &RawDaemonSet, now: Tick) -> Result<Self, RewriteError> {
        if stored.parts()?.own != next.parts()?.own || stored.set.key != next.set.key {
            return Err(RewriteError::ConcurrentChange);
        }
        let state = if has_observed(&stored.set, stored.set.generation) {
            State::ListRevisions { is_observed: true }
        } else {
            State::AwaitObserved(Poll::start(now))
        };
        Ok(Self { set: Arc::clone(&stored.set), next: Arc::clone(&next.set.template), state })
    }
}

impl Procedure for PrepareRevision {
    fn call(&self) -> (Action, Tick) {
        let set = Arc::clone(&self.set);
        let action = match &self.state {
            State::AwaitObserved(poll) => return (Action::GetDaemonSet, poll.due()),
            State::AwaitAdoption(_, poll) => return (Action::ListRevisions(set), poll.due()),
            State::ListRevisions { .. } => Action::ListRevisions(set),
            State::ListPodsToLabel { generation, plan } => {
                let (generation, hash) = (generation.clone(), plan.hash.clone());
                Action::ListPods(PodFilter::CurrentByGenerationOnly { generation, hash })
            }
            State::LabelPod(pod, plan) => Action::SetPodHash(Arc::clone(pod), plan.hash.clone()),
            State::DeleteRevision(revision, _) => Action::DeleteRevision(Arc::clone(revision)),
            State::CreateSpare { hash } => {
                Action::CreateSpareRevision { set, template: Arc::clone(&self.next), hash: hash.clone() }
            }
            State::CheckUnneeded(spare, _) => Action::ListPods(PodFilter::WithHash(spare.hash().to_owned())),
        };
        (action, Tick::ZERO)
    }

    fn advance(self, reply: Reply, now: Tick) -> Next<Self> {
        let Self { set, next, state } = self;
        let await_adoption = |spare: Arc<Revision>, poll: Poll| match poll.again(now) {
            Some(poll) => Ok(State::AwaitAdoption(spare, poll)),
            None => Err(RewriteError::NotAdopted(spare.name.clone())),
        };
        let state = match state {
            State::AwaitObserved(poll) => {
                let is_observed = has_observed(&reply.into_daemon_set()?.set, set.generation);
                let poll = poll.again(now).filter(|_| !is_observed);
                poll.map_or(State::ListRevisions { is_observed }, State::AwaitObserved)
            }
            State::ListRevisions { is_observed } => {
                match (Plan::new(&set, &next, &reply.into_revisions()?), set.template_generation()) {
                    (Some(plan), Some(generation)) => State::ListPodsToLabel { generation: generation.into(), plan },
                    (Some(plan), None) => plan.next_write(now),
                    (None, _) if is_observed => return Err(RewriteError::NoRevision),
                    // If no controller has seen this template, no pod is up to date with it.
                    (None, _) => return Ok(Break(())),
                }
            }
            State::ListPodsToLabel { plan, .. } => Plan { unlabelled: reply.into_pods()?, ..plan }.next_write(now),
            State::LabelPod(_, plan) | State::DeleteRevision(_, plan) => plan.next_write(now),
            State::CreateSpare { .. } => {
                State::AwaitAdoption(reply.into_revisions()?.pop().ok_or_else(unexpected_reply)?, Poll::start(now))
            }
            State::AwaitAdoption(spare, poll) => {
                match reply.into_revisions()?.iter().find(|own| own.key == spare.key) {
                    Some(listed) if set.is(&listed.controller) => return Ok(Break(())),
                    Some(_) => await_adoption(spare, poll)?,
                    None => State::CheckUnneeded(spare, poll),
                }
            }
            State::CheckUnneeded(spare, poll) => {
                if reply.into_pods()?.is_empty() {
                    return Ok(Break(()));
                }
                await_adoption(spare, poll)?
            }
        };
        Ok(Continue(Self { set, next, state }))
    }
}

impl Plan {
    /// `None` if no revision matches the present template.
    fn new(set: &DaemonSet, next: &Template, listed: &[Arc<Revision>]) -> Option<Self> {
        let owned = listed.iter().filter(|revision| set.is(&revision.controller));
        let hash = revisions::current(set, owned)?.hash().to_owned();
        let ours = listed.iter().filter(|own| set.is(&own.controller) || own.controller == ControllerRef::None);
        let of_next = ours.filter(|revision| revision.fingerprint == next.fingerprint).cloned();
        let (mut spares, conflicting): (Vec<_>, _) = of_next.partition(|revision| revision.hash() == hash);
        Some(Self { hash, unlabelled: Vec::new(), conflicting, spare: spares.pop() })
    }

    fn next_write(mut self, now: Tick) -> State {
        if let Some(pod) = self.unlabelled.pop() {
            State::LabelPod(pod, self)
        } else if let Some(revision) = self.conflicting.pop() {
            State::DeleteRevision(revision, self)
        } else if let Some(spare) = self.spare {
            State::AwaitAdoption(spare, Poll::start(now))
        } else {
            State::CreateSpare { hash: self.hash }
        }
    }
}
