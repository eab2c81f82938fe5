//! What one API server showed of one story: each change to its pods and to its rollout's status.

use std::collections::BTreeMap;
use std::fmt;

use berth_testbed::*;

use crate::state::NodeId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pod {
    pub(crate) name: String,
    /// The node that it is bound to, or else was made for.
    pub(crate) node: Option<NodeId>,
    pub(crate) version: usize,
    pub(crate) phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Pending,
    Unready,
    Ready,
    Failed,
    /// Terminating or gone.
    Deleted,
}

/// A DaemonSet, as `kubectl rollout status` reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rollout {
    pub(crate) version: usize,
    pub(crate) is_observed: bool,
    pub(crate) is_complete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Observation {
    Pod(Pod),
    Rollout(Rollout),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// The step that the story had reached.
    pub(crate) step: usize,
    pub(crate) observation: Observation,
}

/// Entries by `resourceVersion`. Both kinds are in one etcd, so that is the order in which they happened.
#[derive(Clone, Default)]
pub(crate) struct Timeline(pub(crate) BTreeMap<u64, Entry>);

/// The number that ends a node's name or an image's.
fn last_number(text: &str) -> usize {
    text.rsplit(['-', ':']).next().unwrap().parse().unwrap()
}

fn version(pod_spec: &Value) -> usize {
    last_number(pod_spec["containers"][0]["image"].as_str().unwrap())
}

impl Pod {
    pub(crate) fn read(pod: &Value, is_gone: bool) -> Self {
        let phase = match pod["status"]["phase"].as_str() {
            _ if is_gone || pod.is_terminating() => Phase::Deleted,
            Some("Failed") => Phase::Failed,
            Some("Running") if pod.is_ready() => Phase::Ready,
            Some("Running") => Phase::Unready,
            _ => Phase::Pending,
        };
        let node = pod.node_name().or(pod.target_node()).map(last_number);
        Self { name: pod.name().to_owned(), node, version: version(&pod["spec"]), phase }
    }
}

impl Rollout {
    /// Each story ends by checking this reading against the real kubectl.
    pub(crate) fn read(set: &Value) -> Self {
        let count = |field: &str| set["status"][field].as_u64().unwrap_or(0);
        let is_observed = Some(count("observedGeneration")) >= set["metadata"]["generation"].as_u64();
        let is_complete = is_observed
            && set["spec"]["updateStrategy"]["type"] == "RollingUpdate"
            && count("updatedNumberScheduled").min(count("numberAvailable")) >= count("desiredNumberScheduled");
        Self { version: version(&set["spec"]["template"]["spec"]), is_observed, is_complete }
    }
}

impl Timeline {
    fn pod_entries(&self) -> impl Iterator<Item = (usize, &Pod)> {
        self.0.values().filter_map(|entry| match &entry.observation {
            Observation::Pod(pod) => Some((entry.step, pod)),
            Observation::Rollout(_) => None,
        })
    }

    /// Each pod as it first was, with the step.
    pub(crate) fn creations(&self) -> impl Iterator<Item = (usize, &Pod)> {
        let mut seen = std::collections::BTreeSet::new();
        self.pod_entries().filter(move |(_, pod)| seen.insert(&pod.name))
    }

    /// Each pod as it was at the end of a step, by name.
    pub(crate) fn pods_after(&self, step: usize) -> BTreeMap<&str, &Pod> {
        self.pod_entries().filter(|(at, _)| *at <= step).map(|(_, pod)| (pod.name.as_str(), pod)).collect()
    }

    pub(crate) fn last_rollout(&self) -> Option<Rollout> {
        self.0.values().rev().find_map(|entry| match entry.observation {
            Observation::Rollout(rollout) => Some(rollout),
            Observation::Pod(_) => None,
        })
    }

    /// The changes of one step, without those that altered nothing that is recorded here.
    pub(crate) fn changes_in(&self, step: usize) -> Vec<&Observation> {
        let mut latest = BTreeMap::new();
        let changes = self.0.values().filter(|Entry { observation, .. }| {
            let key = match observation {
                Observation::Pod(pod) => Some(&pod.name),
                Observation::Rollout(_) => None,
            };
            latest.insert(key, observation) != Some(observation)
        });
        changes.filter(|entry| entry.step == step).map(|entry| &entry.observation).collect()
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(Pod { node: Some(node), version, phase, .. }) => write!(f, "node {node} v{version} {phase:?}"),
            Self::Pod(Pod { node: None, version, phase, .. }) => write!(f, "no node v{version} {phase:?}"),
            Self::Rollout(Rollout { version, is_complete: true, .. }) => write!(f, "[v{version} rolled out]"),
            Self::Rollout(Rollout { version, is_observed: true, .. }) => write!(f, "[v{version} not rolled out]"),
            Self::Rollout(Rollout { version, .. }) => write!(f, "[v{version} not observed]"),
        }
    }
}
