//! What identifies an object, and who controls it.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_cluster::{Meta, ObjectKey};
pub(crate) use berth_placement::daemon::HASH_LABEL;

pub(crate) type NodeName = Arc<str>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Uid(pub(crate) Arc<str>);

/// Identifies a namespaced object. Keys of one namespace sort together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) namespace: Arc<str>,
    pub(crate) uid: Uid,
}

impl Key {
    pub(crate) fn of(meta: &Meta) -> Self {
        Self { namespace: meta.namespace.as_str().into(), uid: Uid(meta.uid.as_str().into()) }
    }

    /// The key of another object in the same namespace.
    pub(crate) fn with_uid(&self, uid: Uid) -> Self {
        Self { namespace: Arc::clone(&self.namespace), uid }
    }
}

impl ObjectKey for Key {
    fn from_meta(meta: &Meta) -> Self {
        Self::of(meta)
    }
}

/// The entries of `map` that lie in `namespace`.
pub(crate) fn in_namespace<'a, V>(
    map: &'a BTreeMap<Key, V>,
    namespace: &Arc<str>,
) -> impl Iterator<Item = (&'a Key, &'a V)> + use<'a, V> {
    let first = Key { namespace: Arc::clone(namespace), uid: Uid::default() };
    map.range(first.clone()..).take_while(move |(key, _)| key.namespace == first.namespace)
}

/// Who controls a pod or a revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ControllerRef {
    None,
    DaemonSet(Uid),
    Other,
}

impl ControllerRef {
    /// Whether a DaemonSet has the object, or may adopt it.
    pub(crate) fn may_be_daemon_set(&self) -> bool {
        *self != Self::Other
    }

    pub(crate) fn of(meta: &Meta) -> Self {
        match meta.controller() {
            None => Self::None,
            Some(owner) if owner.is_daemon_set() => Self::DaemonSet(Uid(owner.uid.as_str().into())),
            Some(_) => Self::Other,
        }
    }
}
