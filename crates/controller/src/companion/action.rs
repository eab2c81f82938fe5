//! The calls that the companion reconciler asks for, and their replies, as plain data.

use std::sync::Arc;

use berth_cluster::ErrorKind;
use berth_placement::companion::{Damaged, Parts, Signal};
use serde::Deserialize;
use serde_json::Value;

use crate::events::Event;
use crate::objects::{DaemonSet, Key, Pod, Revision, Template};
use crate::reconciler::Failure;

/// One API call on behalf of the DaemonSet `name`.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub(crate) key: Key,
    pub(crate) name: Arc<str>,
    pub(crate) action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    GetDaemonSet,
    /// An empty patch, whose field manager tells the webhook what to do. [`Signal::Ask`] is a dry run.
    Signal(Signal),
    /// Lists the revisions that the DaemonSet's selector may match, whoever controls them.
    ListRevisions(Arc<DaemonSet>),
    /// Creates a revision of the next template, with the present hash and no owner.
    CreateSpareRevision {
        set: Arc<DaemonSet>,
        template: Arc<Template>,
        hash: String,
    },
    DeleteRevision(Arc<Revision>),
    /// Lists some of the DaemonSet's live pods.
    ListPods(PodFilter),
    SetPodHash(Arc<Pod>, String),
    /// Deletes an unbound pod, unless it has changed.
    DeleteStrandedPod(Arc<Pod>),
    CreateEvent(Event),
}

#[derive(Clone, Debug)]
pub(crate) enum PodFilter {
    Bound,
    Unbound,
    WithHash(String),
    /// The pods of this template generation that lack this hash.
    CurrentByGenerationOnly {
        generation: String,
        hash: String,
    },
}

impl Action {
    /// The name in logs and metrics.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::GetDaemonSet => "get_daemonset",
            Self::Signal(Signal::Ask) => "dry_run",
            Self::Signal(_) => "patch_daemonset",
            Self::ListRevisions(_) => "list_revisions",
            Self::CreateSpareRevision { .. } => "create_revision",
            Self::DeleteRevision(_) => "delete_revision",
            Self::ListPods(_) => "list_pods",
            Self::SetPodHash(..) => "patch_pod",
            Self::DeleteStrandedPod(_) => "delete_pod",
            Self::CreateEvent(_) => "create_event",
        }
    }
}

/// A DaemonSet as the API server gave it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct RawDaemonSet {
    pub(crate) set: Arc<DaemonSet>,
    pub(crate) json: Value,
}

impl TryFrom<Value> for RawDaemonSet {
    type Error = serde_json::Error;

    fn try_from(json: Value) -> Result<Self, Self::Error> {
        Ok(Self { set: Arc::new(DaemonSet::deserialize(&json)?), json })
    }
}

impl RawDaemonSet {
    pub(super) fn template(&self) -> &Value {
        &self.json["spec"]["template"]
    }

    pub(super) fn parts(&self) -> Result<Parts, Damaged> {
        Parts::of(self.template())
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    DaemonSet(RawDaemonSet),
    /// The listed revisions, or the one that was created.
    Revisions(Vec<Arc<Revision>>),
    Pods(Vec<Arc<Pod>>),
    /// The write is done, or its object is gone.
    Done,
}

impl Reply {
    pub(super) fn into_daemon_set(self) -> Result<RawDaemonSet, Failure> {
        if let Self::DaemonSet(set) = self { Ok(set) } else { Err(unexpected_reply()) }
    }

    pub(super) fn into_revisions(self) -> Result<Vec<Arc<Revision>>, Failure> {
        if let Self::Revisions(revisions) = self { Ok(revisions) } else { Err(unexpected_reply()) }
    }

    pub(super) fn into_pods(self) -> Result<Vec<Arc<Pod>>, Failure> {
        if let Self::Pods(pods) = self { Ok(pods) } else { Err(unexpected_reply()) }
    }
}

pub(super) fn unexpected_reply() -> Failure {
    Failure::new(ErrorKind::Unknown, "the reply is to another call".into())
}
