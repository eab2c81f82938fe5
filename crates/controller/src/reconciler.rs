//! What the runtime asks of a reconciler, in either mode.
//!
//! A reconciler gives one task at a time, and decides each only when it can be sent. So no task
//! grows stale in a queue behind the rate limit.

use berth_cluster::{ApiError, ErrorKind};

use crate::objects::DaemonSet;
use crate::time::{Now, Tick};

/// A condition or an event holds no more of an error message than this many bytes.
const LONGEST_MESSAGE: usize = 900;

/// A controller's decisions, free of I/O and of clocks.
pub(crate) trait Reconciler {
    /// What its watches deliver.
    type Change;
    /// One API call.
    type Task;
    /// What a call that worked returns.
    type Reply;

    fn on_change(&mut self, change: Self::Change, now: Now);

    /// The call to make now, if any. Its response must come back through [`Self::on_response`].
    fn next_task(&mut self, now: Now) -> Option<Self::Task>;

    fn on_response(&mut self, task: &Self::Task, response: Result<Self::Reply, Failure>, now: Now);

    /// When [`Self::next_task`] may have a task although nothing else has happened.
    fn wake_at(&self) -> Option<Tick>;

    fn cache_state(&self) -> CacheState;

    /// Prepares to stop: it starts no new work from now on.
    fn drain(&mut self);

    /// Whether stopping now would leave nothing half done.
    fn is_drained(&self) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CacheState {
    /// The first lists are still being read.
    Filling,
    Synced,
    /// Versions have gone backwards, as after a restore of etcd, so nothing remembered can be trusted.
    Rewound,
}

/// The objects whose admission a change of policy may affect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PolicyScope {
    Cluster,
    Namespace(String),
    RuntimeClass(String),
}

impl PolicyScope {
    pub(crate) fn covers(&self, set: &DaemonSet) -> bool {
        match self {
            Self::Cluster => true,
            Self::Namespace(name) => *set.key.namespace == **name,
            Self::RuntimeClass(name) => set.template.runtime_class.as_ref() == Some(name),
        }
    }
}

/// A call that failed, as plain data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, mut message: String) -> Self {
        if message.len() > LONGEST_MESSAGE {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            message.push('…');
        }
        // Credentials are renewed, so such a call is repeated like one that got no answer.
        Self { kind: if kind == ErrorKind::Unauthorized { ErrorKind::Unknown } else { kind }, message }
    }

    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind, ErrorKind::Refused(_))
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}
