//! What the controller remembers of a DaemonSet.

use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Cached, Object, Owner, PodTemplate, Version, Versioned};
use berth_placement::daemon::GENERATION_ANNOTATION;
use berth_placement::{LabelSelector, Labels, Placement};
use serde::Deserialize;
use serde_json::Value;

use super::daemon_set_status::Status;
use super::meta::{ControllerRef, Key};
use super::revision_data::{self, Fingerprint};
use super::update_strategy::{Strategy, UpdateStrategy};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Object<Spec, Status>")]
pub(crate) struct DaemonSet {
    pub(crate) key: Key,
    pub(crate) name: String,
    pub(crate) version: Version,
    pub(crate) generation: i64,
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    pub(crate) terminating: bool,
    pub(crate) selector: LabelSelector,
    pub(crate) template: Arc<Template>,
    pub(crate) strategy: Strategy,
    pub(crate) min_ready: Duration,
    pub(crate) history_limit: usize,
    pub(crate) status: Status,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Template {
    pub(crate) pods: PodTemplate,
    /// The exact text of its revision's `data`.
    pub(crate) data: String,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) runtime_class: Option<String>,
}

impl Template {
    /// Reads a `spec.template` of the DaemonSet with this key and name.
    pub(crate) fn new(key: &Key, name: &str, template: &Value) -> serde_json::Result<Self> {
        let data = revision_data::of(template);
        Ok(Self {
            pods: PodTemplate::new(&key.namespace, name, Some(&key.uid.0), template)?,
            data: revision_data::canonical(&data),
            fingerprint: Fingerprint::of(data),
            runtime_class: template["spec"]["runtimeClassName"].as_str().map(Into::into),
        })
    }

    /// Its pods' placement before admission, daemon tolerations included.
    pub(crate) fn placement(&self) -> &Placement {
        self.pods.placement()
    }
}

impl DaemonSet {
    pub(crate) fn owner(&self) -> Owner {
        Owner::daemon_set(&self.name, &self.key.uid.0)
    }

    pub(crate) fn is(&self, controller: &ControllerRef) -> bool {
        matches!(controller, ControllerRef::DaemonSet(uid) if *uid == self.key.uid)
    }

    pub(crate) fn template_generation(&self) -> Option<&str> {
        self.annotations.get(GENERATION_ANNOTATION)
    }

    /// [`Self::template_generation`] as a number.
    pub(crate) fn template_number(&self) -> i64 {
        self.template_generation().and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    /// The hash that a new revision of this template would get.
    pub(crate) fn new_hash(&self) -> String {
        revision_data::hash(&self.template.data, self.status.collision_count)
    }

    pub(crate) fn revision_name(&self, hash: &str) -> String {
        format!("{}-{hash}", self.name)
    }
}

impl Cached for DaemonSet {
    type Key = Key;

    fn key(&self) -> Key {
        self.key.clone()
    }
}

impl Versioned for DaemonSet {
    fn version(&self) -> Version {
        self.version
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    selector: LabelSelector,
    #[serde(deserialize_with = "super::any_json::deserialize")]
    template: Value,
    update_strategy: UpdateStrategy,
    min_ready_seconds: u64,
    revision_history_limit: Option<usize>,
}

impl TryFrom<Object<Spec, Status>> for DaemonSet {
    type Error = serde_json::Error;

    fn try_from(Object { metadata: meta, spec, status }: Object<Spec, Status>) -> Result<Self, Self::Error> {
        let template = Template::new(&Key::of(&meta), &meta.name, &spec.template)?;
        Ok(Self {
            key: Key::of(&meta),
            version: meta.resource_version,
            generation: meta.generation,
            terminating: meta.deletion_timestamp.is_some(),
            selector: spec.selector,
            template: Arc::new(template),
            strategy: spec.update_strategy.into(),
            min_ready: Duration::from_secs(spec.min_ready_seconds),
            history_limit: spec.revision_history_limit.unwrap_or(10),
            status,
            name: meta.name,
            labels: meta.labels,
            annotations: meta.annotations,
        })
    }
}
