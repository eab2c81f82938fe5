//! A pod that exists, with its place and its state.

use berth_placement::admission::Pod;
use berth_placement::daemon::NODE_ANNOTATION;
use berth_placement::decode::nullable;
use jiff::Timestamp;
use serde::Deserialize;

use super::objects::Meta;
use crate::Kind;

/// A stored pod. It decodes from a whole Pod, in one pass.
#[derive(Debug, Deserialize)]
#[serde(from = "PodObject")]
pub(crate) struct ExistingPod {
    pub meta: Meta,
    pub pod: Pod,
    status: Status,
}

#[derive(Deserialize)]
struct PodObject {
    metadata: Meta,
    spec: Pod,
    #[serde(default, deserialize_with = "nullable")]
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    qos_class: Option<String>,
    conditions: Option<Vec<Condition>>,
    init_container_statuses: Option<Vec<ContainerStatus>>,
    container_statuses: Option<Vec<ContainerStatus>>,
}

#[derive(Debug, Deserialize)]
struct ContainerStatus {
    state: Option<ContainerState>,
}

#[derive(Debug, Deserialize)]
struct ContainerState {
    waiting: Option<Waiting>,
}

#[derive(Debug, Deserialize)]
struct Waiting {
    reason: Option<String>,
    message: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: Option<String>,
    status: Option<String>,
    last_transition_time: Option<String>,
    message: Option<String>,
}

impl From<PodObject> for ExistingPod {
    fn from(PodObject { metadata, mut spec, status }: PodObject) -> Self {
        spec.set_qos_class(status.qos_class.as_deref().unwrap_or_default());
        spec.from_daemon_set_controller = metadata.daemon_set().is_some();
        let daemon_set = metadata.daemon_set().map(|owner| owner.name.as_str());
        spec.set_stored_metadata(metadata.labels.clone(), &metadata.annotations, daemon_set);
        Self { meta: metadata, pod: spec, status }
    }
}

impl ExistingPod {
    pub(crate) fn bound_to(&self) -> Option<&str> {
        self.pod.placement.node_name.as_deref()
    }

    /// The node that it is on or, for a daemon pod, meant for.
    pub(crate) fn node(&self) -> Option<&str> {
        let meant_for = || {
            let recorded = self.meta.annotations.get(NODE_ANNOTATION);
            recorded.or_else(|| self.pod.placement.affinity.as_ref()?.target())
        };
        self.bound_to().or_else(|| meant_for().filter(|_| self.pod.from_daemon_set_controller))
    }

    /// Whether it has neither ended nor been told to.
    pub(crate) fn is_live(&self) -> bool {
        self.meta.deletion_timestamp.is_none() && !self.has_ended()
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
    }

    /// Its controller, and then the Deployment or CronJob that would have given the controller its name.
    pub(crate) fn workloads(&self) -> impl Iterator<Item = (Kind, &str)> {
        let own = self.meta.controller_kind().zip(self.meta.controller().map(|owner| owner.name.as_str()));
        let parent = own.and_then(|(kind, name)| {
            let (stem, suffix) = name.rsplit_once('-')?;
            match kind {
                Kind::ReplicaSet if self.meta.labels.get("pod-template-hash")? == suffix => {
                    Some((Kind::Deployment, stem))
                }
                Kind::Job if suffix.parse::<u64>().is_ok() => Some((Kind::CronJob, stem)),
                _ => None,
            }
        });
        own.into_iter().chain(parent)
    }

    /// Why the kubelet cannot run one of its containers, in the kubelet's words.
    pub(crate) fn container_failure(&self) -> Option<String> {
        let statuses = self.status.init_container_statuses.iter().chain(&self.status.container_statuses).flatten();
        statuses.filter_map(|status| status.state.as_ref()?.waiting.as_ref()).find_map(|Waiting { reason, message }| {
            let reason =
                reason.as_deref().filter(|reason| !matches!(*reason, "ContainerCreating" | "PodInitializing"))?;
            Some(message.as_ref().map_or_else(|| reason.to_owned(), |message| format!("{reason}: {message}")))
        })
    }

    /// Since when it should have been gone, or else has not been Ready.
    pub(crate) fn waiting_since(&self) -> Option<Timestamp> {
        let since = match (&self.meta.deletion_timestamp, self.condition("Ready")) {
            (Some(due), _) => due,
            (None, Some(ready)) if ready.status.as_deref() == Some("True") => return None,
            (None, Some(ready)) => ready.last_transition_time.as_ref()?,
            (None, None) => self.meta.creation_timestamp.as_ref()?,
        };
        since.parse().ok()
    }

    /// Why the scheduler has not placed it, once it has tried.
    pub(crate) fn scheduler_message(&self) -> Option<&str> {
        self.condition("PodScheduled")?.message.as_deref()
    }

    /// Since when it has been Ready, if it is.
    pub(crate) fn ready_since(&self) -> Option<Timestamp> {
        let ready = self.condition("Ready").filter(|ready| ready.status.as_deref() == Some("True"))?;
        // Without a time, no `minReadySeconds` can be shown to have passed.
        Some(ready.last_transition_time.as_deref().and_then(|time| time.parse().ok()).unwrap_or(Timestamp::MAX))
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().flatten().find(|condition| condition.r#type.as_deref() == Some(name))
    }
}
