//! What the controller remembers of a ControllerRevision.

use std::sync::Arc;

use berth_cluster::{Cached, Meta, Version, Versioned};
use berth_placement::probe::ProbeResult;
use berth_placement::rollout::{RECORD_ANNOTATION, Record};
use berth_placement::{Labels, Toleration};
use serde::Deserialize;
use serde_json::Value;

use super::meta::{ControllerRef, HASH_LABEL, Key};
use super::revision_data::Fingerprint;
use super::saved_probe::{self, PROBE_ANNOTATION};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "RevisionObject")]
pub(crate) struct Revision {
    pub(crate) key: Key,
    pub(crate) name: String,
    pub(crate) version: Version,
    pub(crate) controller: ControllerRef,
    pub(crate) labels: Labels,
    pub(crate) terminating: bool,
    pub(crate) number: i64,
    pub(crate) fingerprint: Fingerprint,
    /// Its template's tolerations, which tell an old pod's own from those that admission gave it.
    pub(crate) tolerations: Vec<Toleration>,
    pub(crate) probe_result: Option<ProbeResult>,
    pub(crate) rollout: Option<Arc<Record>>,
}

impl Revision {
    /// The hash that its pods carry. A revision that lacks the label is given its name for one.
    pub(crate) fn hash(&self) -> &str {
        self.labels.get(HASH_LABEL).unwrap_or(&self.name)
    }
}

impl Cached for Revision {
    type Key = Key;

    fn key(&self) -> Key {
        self.key.clone()
    }

    /// A deletion is never undone, though a lagging watch may not show it yet.
    fn inherit(&mut self, cached: &Self) {
        self.terminating |= cached.terminating;
    }
}

impl Versioned for Revision {
    fn version(&self) -> Version {
        self.version
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RevisionObject {
    metadata: Meta,
    #[serde(deserialize_with = "super::any_json::deserialize")]
    data: Value,
    revision: i64,
}

/// Revisions with their data, of which a [`Revision`] keeps only a fingerprint.
#[derive(Deserialize)]
pub(crate) struct RevisionList {
    items: Vec<RevisionObject>,
}

impl RevisionList {
    /// The `spec.template` that this very revision holds.
    pub(crate) fn template_of(&self, revision: &Revision) -> Option<&Value> {
        let found = self.items.iter().find(|item| Key::of(&item.metadata) == revision.key)?;
        found.data["spec"].get("template")
    }
}

impl From<RevisionObject> for Revision {
    fn from(RevisionObject { metadata: meta, data, revision: number }: RevisionObject) -> Self {
        Self {
            key: Key::of(&meta),
            version: meta.resource_version,
            controller: ControllerRef::of(&meta),
            terminating: meta.deletion_timestamp.is_some(),
            number,
            tolerations: Vec::deserialize(&data["spec"]["template"]["spec"]["tolerations"]).unwrap_or_default(),
            fingerprint: Fingerprint::of(data),
            probe_result: meta.annotations.get(PROBE_ANNOTATION).and_then(saved_probe::decode),
            rollout: meta.annotations.get(RECORD_ANNOTATION).and_then(Record::decode).map(Arc::new),
            name: meta.name,
            labels: meta.labels,
        }
    }
}
