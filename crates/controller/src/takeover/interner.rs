//! Makes cached pods share what they have in common, which is most of their size.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use berth_cluster::Cached;
use berth_placement::{DaemonPlacement, Labels, Placement};

use crate::objects::{ControllerRef, Key, Pod, Uid};

#[derive(Default)]
pub(super) struct PodInterner {
    namespaces: Interner<str>,
    owners: Interner<str>,
    nodes: Interner<str>,
    labels: Interner<Labels>,
    placements: Interner<Placement>,
}

impl PodInterner {
    pub(super) fn intern(&mut self, pod: Pod) -> Pod {
        if !pod.is_relevant() {
            return pod;
        }
        let node = pod.placement.node.map(|node| self.nodes.intern(node));
        let placement = DaemonPlacement { node, shared: self.placements.intern(pod.placement.shared), ..pod.placement };
        let controller = match pod.controller {
            ControllerRef::DaemonSet(Uid(uid)) => ControllerRef::DaemonSet(Uid(self.owners.intern(uid))),
            other => other,
        };
        let key = Key { namespace: self.namespaces.intern(pod.key.namespace), ..pod.key };
        Pod { key, controller, labels: self.labels.intern(pod.labels), placement, ..pod }
    }
}

struct Interner<T: ?Sized> {
    values: HashSet<Arc<T>>,
    /// Pods of one DaemonSet come in runs, and to compare costs less than to hash.
    latest: Option<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), latest: None, sweep_at: 0 }
    }
}

impl<T: Eq + Hash + ?Sized> Interner<T> {
    fn intern(&mut self, value: Arc<T>) -> Arc<T> {
        let shared = self.latest.take().filter(|latest| *latest == value).unwrap_or_else(|| self.get_or_insert(value));
        Arc::clone(self.latest.insert(shared))
    }

    fn get_or_insert(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(shared) = self.values.get(&value) {
            return Arc::clone(shared);
        }
        // Unused values are dropped each time the set doubles, which costs a constant for each value.
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() * 2 + 16;
        }
        self.values.insert(Arc::clone(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_use_stay_shared_and_the_others_are_dropped() {
        let mut interner = Interner::<str>::default();
        let kept = interner.intern("kept".into());
        assert!(Arc::ptr_eq(&kept, &interner.intern("kept".into())));
        for number in 0..1000 {
            assert_eq!(*interner.intern(number.to_string().into()), number.to_string());
        }
        assert!(Arc::ptr_eq(&kept, &interner.intern("kept".into())));
        assert!(interner.values.len() <= 20, "{}", interner.values.len());
    }
}
