//! Compact records of the objects that the controller watches, decoded straight from their JSON.

mod answer;
mod daemon_set;
pub(crate) mod encoding;
mod node;
mod pod;
mod revision;

use std::sync::Arc;

pub(crate) use answer::{Answer, Medium, Pin};
use berth_cluster::Meta;
pub(crate) use berth_placement::daemon::{GENERATION_ANNOTATION, GENERATION_LABEL, NODE_ANNOTATION};
#[cfg(test)]
pub(crate) use daemon_set::Amount;
pub(crate) use daemon_set::{Condition, ConditionKind, Counts, DaemonSet, Strategy, Template};
pub(crate) use node::NodeRecord;
pub(crate) use pod::{Gate, Phase, Pod};
pub(crate) use revision::Revision;

/// The label that ties a pod to a revision.
pub(crate) const HASH_LABEL: &str = "controller-revision-hash";
/// The revision annotation that holds the saved [`Answer`].
pub(crate) const ANSWER_ANNOTATION: &str = "berth.dev/admission";

pub(crate) type NodeName = Arc<str>;

/// An object's UID.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uid(pub(crate) Arc<str>);

/// Identifies a namespaced object. Keys of one namespace sort together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) namespace: Arc<str>,
    pub(crate) uid: Uid,
}

impl Key {
    fn of(meta: &Meta) -> Self {
        Self { namespace: meta.namespace.as_str().into(), uid: Uid(meta.uid.as_str().into()) }
    }

    /// The key of another object in the same namespace.
    pub(crate) fn sibling(&self, uid: Uid) -> Self {
        Self { namespace: Arc::clone(&self.namespace), uid }
    }
}

/// Who controls a pod or a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Controller {
    Nobody,
    DaemonSet(Uid),
    Other,
}

impl Controller {
    fn of(meta: &Meta) -> Self {
        match meta.controller() {
            None => Self::Nobody,
            Some(owner) if owner.is_daemon_set() => Self::DaemonSet(Uid(owner.uid.as_str().into())),
            Some(_) => Self::Other,
        }
    }
}
