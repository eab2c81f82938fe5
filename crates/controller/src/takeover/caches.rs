//! The takeover reconciler's copy of the cluster.

use berth_cluster::{Delta, Event, Reflector, Version};
use berth_placement::{HOSTNAME_LABEL, Node};

use super::interner::PodInterner;
use super::multiset::Multiset;
use super::rollout_policies::RolloutPolicies;
use crate::objects::{CachedNode, ControllerRef, DaemonSet, Key, NodeName, Pod, Revision, in_namespace};

#[derive(Default)]
pub(crate) struct Caches {
    nodes: Reflector<CachedNode>,
    pub(crate) sets: Reflector<DaemonSet>,
    pub(crate) pods: Reflector<Pod>,
    pub(crate) revisions: Reflector<Revision>,
    pub(crate) rollout_policies: RolloutPolicies,
    hostnames: Multiset,
    interner: PodInterner,
}

impl Caches {
    pub(crate) fn is_synced(&self) -> bool {
        self.nodes.is_synced()
            && self.sets.is_synced()
            && self.pods.is_synced()
            && self.revisions.is_synced()
            && self.rollout_policies.is_synced()
    }

    pub(crate) fn has_rewound(&self) -> bool {
        self.nodes.has_rewound() || self.sets.has_rewound() || self.pods.has_rewound() || self.revisions.has_rewound()
    }

    pub(crate) fn unreadable_count(&self) -> usize {
        let Self { nodes, sets, pods, revisions, .. } = self;
        nodes.unreadable().len() + sets.unreadable().len() + pods.unreadable().len() + revisions.unreadable().len()
    }

    /// Whether something that may bear on this DaemonSet does not decode, so that any action would be a guess.
    pub(crate) fn is_incomplete_for(&self, set: &Key) -> bool {
        let may_own = |unreadable| {
            in_namespace(unreadable, &set.namespace).any(|(_, meta)| match ControllerRef::of(meta) {
                ControllerRef::None => true,
                ControllerRef::DaemonSet(uid) => uid == set.uid,
                ControllerRef::Other => false,
            })
        };
        self.unreadable_count() > 0
            && (!self.nodes.unreadable().is_empty()
                || self.sets.unreadable().contains_key(set)
                || may_own(self.pods.unreadable())
                || may_own(self.revisions.unreadable()))
    }

    pub(crate) fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.items().get(name).map(|cached| &cached.node)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.cached_nodes().map(|cached| &cached.node)
    }

    pub(crate) fn cached_nodes(&self) -> impl Iterator<Item = &CachedNode> {
        self.nodes.items().values().map(|cached| &**cached)
    }

    pub(crate) fn node_names(&self) -> impl Iterator<Item = &NodeName> {
        self.nodes.items().keys()
    }

    /// The node's hostname label, if no other node has the same.
    pub(crate) fn unique_hostname(&self, node: &str) -> Option<String> {
        self.node(node)?.labels.get(HOSTNAME_LABEL).filter(|name| self.hostnames.count(name) == 1).map(Into::into)
    }

    pub(crate) fn apply_node(&mut self, event: Event<CachedNode>) -> Vec<Delta<CachedNode>> {
        let deltas = self.nodes.apply(event);
        for delta in &deltas {
            let [old, new] = [delta.old(), delta.new()].map(|cached| cached?.node.labels.get(HOSTNAME_LABEL));
            self.hostnames.replace(old, new);
        }
        deltas
    }

    pub(crate) fn apply_pod(&mut self, event: Event<Pod>) -> Vec<Delta<Pod>> {
        self.pods.apply_with(event, |pod| self.interner.intern(pod))
    }

    /// See [`Reflector::write_created`].
    pub(crate) fn write_created_pod(&mut self, pod: &Pod, seen_before: Version) -> Option<Delta<Pod>> {
        self.pods.write_created(self.interner.intern(pod.clone()), seen_before)
    }

    /// See [`Reflector::write_through`].
    pub(crate) fn write_pod(&mut self, pod: &Pod) -> Option<Delta<Pod>> {
        self.pods.write_through(self.interner.intern(pod.clone()))
    }

    /// Notes that we have deleted a pod. It stays until the watch shows it go.
    pub(crate) fn mark_pod_terminating(&mut self, key: &Key) -> Option<Delta<Pod>> {
        self.pods.amend(key, |pod| Pod { terminating: true, ..pod.clone() })
    }

    /// Notes that we have deleted a revision. It stays until the watch shows it go.
    pub(crate) fn mark_revision_terminating(&mut self, key: &Key) -> Option<Delta<Revision>> {
        self.revisions.amend(key, |revision| Revision { terminating: true, ..revision.clone() })
    }
}
