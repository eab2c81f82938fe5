//! Deletes the revisions that differ from another in our part only.
//!
//! Otherwise `kubectl rollout undo` would go back to one, and the webhook would turn that into no change.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::action::{Action, Reply};
use super::procedure::{Next, Poll, Procedure, has_observed};
use crate::objects::{DaemonSet, Revision};
use crate::revisions;
use crate::time::Tick;

pub(super) struct PruneRevisions {
    set: Arc<DaemonSet>,
    state: State,
}

enum State {
    /// Until the stock controller has seen the template, it would make a deleted revision again.
    AwaitObserved(Poll),
    List,
    Delete {
        revision: Arc<Revision>,
        rest: Vec<Arc<Revision>>,
    },
}

impl PruneRevisions {
    pub(super) fn new(set: &Arc<DaemonSet>, now: Tick) -> Self {
        let state =
            if has_observed(set, set.generation) { State::List } else { State::AwaitObserved(Poll::start(now)) };
        Self { set: Arc::clone(set), state }
    }
}

impl Procedure for PruneRevisions {
    fn call(&self) -> (Action, Tick) {
        match &self.state {
            State::AwaitObserved(poll) => (Action::GetDaemonSet, poll.due()),
            State::List => (Action::ListRevisions(Arc::clone(&self.set)), Tick::ZERO),
            State::Delete { revision, .. } => (Action::DeleteRevision(Arc::clone(revision)), Tick::ZERO),
        }
    }

    fn advance(self, reply: Reply, now: Tick) -> Next<Self> {
        let Self { set, state } = self;
        let delete_next = |mut rest: Vec<_>| rest.pop().map(|revision| State::Delete { revision, rest });
        let state = match state {
            State::AwaitObserved(poll) => {
                let is_observed = has_observed(&reply.into_daemon_set()?.set, set.generation);
                if is_observed { Some(State::List) } else { poll.again(now).map(State::AwaitObserved) }
            }
            State::List => delete_next(superseded(&set, reply.into_revisions()?)),
            State::Delete { rest, .. } => delete_next(rest),
        };
        Ok(state.map_or(Break(()), |state| Continue(Self { set, state })))
    }
}

/// Of the revisions with one hash, all but the latest. A spare has the number 0 until it is used, and
/// stays while it has the present hash: the controller or a release may be about to use it.
fn superseded(set: &DaemonSet, mut own: Vec<Arc<Revision>>) -> Vec<Arc<Revision>> {
    own.retain(|revision| set.is(&revision.controller));
    own.sort_by_key(|revision| Reverse(revision.number));
    let present = revisions::current(set, &own).map(|current| current.hash().to_owned());
    own.retain(|revision| revision.number > 0 || Some(revision.hash()) != present.as_deref());
    let mut seen = BTreeSet::new();
    own.retain(|revision| !seen.insert(revision.hash().to_owned()) && revision.fingerprint != set.template.fingerprint);
    own
}
