//! A pod that exists, with its place and its state.

use berth_placement::admission::Pod;
use berth_placement::daemon::NODE_ANNOTATION;
use berth_placement::decode::nullable;
use jiff::Timestamp;
use serde::Deserialize;

use super::objects::Meta;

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
            let recorded = self.meta.annotations.get(NODE_ANNOTATION).map(String::as_str);
            recorded.or_else(|| self.pod.placement.affinity.as_ref()?.target())
        };
        self.bound_to().or_else(|| meant_for().filter(|_| self.pod.from_daemon_set_controller))
    }

    /// Whether it has neither ended nor been told to.
    pub(crate) fn is_live(&self) -> bool {
        self.meta.deletion_timestamp.is_none() && !matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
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
