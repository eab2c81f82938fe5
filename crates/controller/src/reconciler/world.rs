//! Everything that the reconciler knows of the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_placement::{HOSTNAME_LABEL, Labels, Node, Placement};

use super::cache::{Cache, Delta, Record};
use super::multiset::Multiset;
use crate::records::{DaemonSet, NodeName, NodeRecord, Pod, Revision};

#[derive(Default)]
pub(super) struct World {
    pub(super) nodes: Cache<NodeRecord>,
    pub(super) sets: Cache<DaemonSet>,
    pub(super) pods: Cache<Pod>,
    pub(super) revisions: Cache<Revision>,
    hostnames: Multiset,
    labels: Pool<Labels>,
    placements: Pool<Placement>,
}

impl World {
    pub(super) fn is_synced(&self) -> bool {
        self.nodes.is_synced() && self.sets.is_synced() && self.pods.is_synced() && self.revisions.is_synced()
    }

    pub(super) fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.items().get(name).map(|record| &record.node)
    }

    pub(super) fn all_nodes(&self) -> impl Iterator<Item = (&NodeName, &Node)> {
        self.nodes.items().iter().map(|(name, record)| (name, &record.node))
    }

    /// The node's hostname label, if no other node has the same.
    pub(super) fn unique_hostname(&self, node: &str) -> Option<String> {
        self.node(node)?.labels.get(HOSTNAME_LABEL).filter(|name| self.hostnames.count(name) == 1).cloned()
    }

    pub(super) fn index(&mut self, Delta { old, new }: &Delta<NodeRecord>) {
        let hostname = |record: &Arc<NodeRecord>| record.node.labels.get(HOSTNAME_LABEL).cloned();
        self.hostnames.exchange(old.as_ref().and_then(hostname).as_deref(), new.as_ref().and_then(hostname).as_deref());
    }

    /// Makes a pod share its labels and placement with others like it, which is most of its size.
    pub(super) fn intern(&mut self, pod: Pod) -> Pod {
        if !pod.is_relevant() {
            return pod;
        }
        Pod { labels: self.labels.share(pod.labels), placement: self.placements.share(pod.placement), ..pod }
    }
}

#[derive(Default)]
struct Pool<T> {
    values: BTreeSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: Ord> Pool<T> {
    fn share(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(shared) = self.values.get(&value) {
            return Arc::clone(shared);
        }
        // Sweeping at each doubling costs a constant per value.
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() * 2 + 16;
        }
        self.values.insert(Arc::clone(&value));
        value
    }
}
