//! The report of `berth evict`.

use serde::Serialize;

use crate::read::ExistingPod;
use crate::{API_VERSION, Note, Subject};

/// The pods that are outside the rules, and what became of each.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evictions {
    api_version: &'static str,
    kind: &'static str,
    /// How many nodes were read.
    pub node_count: usize,
    /// By namespace and name.
    pub pods: Vec<PodEviction>,
    /// The controllers with pods that may be outside the rules, and are neither listed nor removed.
    pub unchecked: Vec<Unchecked>,
}

impl Evictions {
    pub(super) fn new(node_count: usize, mut pods: Vec<PodEviction>, unchecked: Vec<Unchecked>) -> Self {
        pods.sort_by(|one, other| (&one.namespace, &one.name).cmp(&(&other.namespace, &other.name)));
        Self { api_version: API_VERSION, kind: "Evictions", node_count, pods, unchecked }
    }
}

/// One pod that is outside the rules.
#[derive(Debug, Serialize)]
pub struct PodEviction {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The node that it runs on.
    pub node: String,
    /// How it is outside the rules.
    pub cause: String,
    /// What became of it.
    #[serde(flatten)]
    pub result: PodResult,
}

impl PodEviction {
    pub(super) fn new(pod: &ExistingPod, cause: String, result: PodResult) -> Self {
        let node = pod.bound_to().unwrap_or_default().to_owned();
        Self { namespace: pod.meta.namespace.clone(), name: pod.meta.name.clone(), node, cause, result }
    }
}

/// What became of a pod.
#[derive(Debug, Serialize)]
#[serde(tag = "result", content = "reason")]
pub enum PodResult {
    /// It is only listed, and can be removed.
    WouldRemove,
    /// It was removed and is gone. If its node was due another daemon pod, that one is available.
    Removed,
    /// Something else had ended or deleted it by the time that its turn came.
    Gone,
    /// The rules allowed it again by the time that its turn came.
    Allowed,
    /// It runs on.
    Left(Note),
    /// Its removal was requested, and was not seen through to the end.
    Unfinished(Note),
}

impl PodResult {
    /// Whether nothing more needs doing about the pod.
    pub fn is_resolved(&self) -> bool {
        matches!(self, Self::Removed | Self::Gone | Self::Allowed)
    }
}

/// A controller whose pods could not be checked.
#[derive(Debug, Serialize)]
pub struct Unchecked {
    /// The controller, or the pod if it has none.
    pub object: Subject,
    /// Why not.
    pub reason: Note,
}
