//! One DaemonSet's nodes, with running totals and queues of their next steps.
//!
//! An event marks the nodes that it touches, and only those are planned again. That keeps the cost
//! of a pod or a node independent of the size of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::counts::{Count, NAMED, Totals};
use super::plan::{NodePlan, plan_node};
use super::rollout_budget::RolloutBudget;
use super::standing::HoldReason;
use super::state::{Mark, NodeState, Retries};
use super::step::{Queue, QueuedStep, Step};
use crate::objects::{Gate, NodeName, Pod, Strategy};
use crate::takeover::caches::Caches;
use crate::takeover::desired::{DesiredState, Role};
use crate::takeover::multiset::Multiset;
use crate::time::{Clock, Tick};

#[derive(Default)]
pub(crate) struct NodeIndex {
    /// Only nodes that are in some count, have pods or had some just now are here. Pods without a node are under "".
    /// Boxed, because a map that is filled in order leaves half of its room empty.
    nodes: BTreeMap<NodeName, Box<IndexedNode>>,
    /// The nodes whose plan may be out of date.
    dirty: BTreeSet<NodeName>,
    queues: BTreeMap<Queue, BTreeSet<NodeName>>,
    /// The node that each queue served last, so that a node which keeps failing cannot stay first.
    cursors: BTreeMap<Queue, NodeName>,
    wake_ups: BTreeSet<(Tick, NodeName)>,
    named: BTreeMap<Count, BTreeSet<NodeName>>,
    plans_made: u64,
    totals: Totals,
    /// The hash labels of the pods.
    hashes: Multiset,
}

#[derive(Default)]
struct IndexedNode {
    state: NodeState,
    plan: NodePlan,
}

/// The node under which `pod` is indexed. A probe pod counts as no node's, whatever it is pinned to.
pub(crate) fn node_of(pod: &Pod) -> NodeName {
    pod.placement.node.clone().filter(|_| pod.gate != Some(Gate::Probe)).unwrap_or_default()
}

impl NodeIndex {
    pub(crate) fn count(&self, count: Count) -> u32 {
        self.totals.get(count)
    }

    pub(crate) fn budget(&self, strategy: Strategy) -> RolloutBudget<'_> {
        RolloutBudget { strategy, totals: &self.totals }
    }

    pub(crate) fn queued(&self, queue: Queue) -> u32 {
        self.queues.get(&queue).map_or(0, |waiting| waiting.len().try_into().unwrap_or(u32::MAX))
    }

    pub(crate) fn queued_deletions(&self, queue: Queue) -> u32 {
        let steps = self.queues.get(&queue).into_iter().flatten().filter_map(|node| self.step_of(node));
        steps.map(|(_, step)| u32::from(matches!(step, Step::Delete(..)))).sum()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queues.values().all(BTreeSet::is_empty)
    }

    pub(crate) fn has_pod_with_hash(&self, hash: &str) -> bool {
        self.hashes.count(hash) > 0
    }

    pub(crate) fn get(&self, node: &str) -> Option<&NodeState> {
        self.nodes.get(node).map(|node| &node.state)
    }

    pub(super) fn step_of(&self, node: &str) -> Option<&QueuedStep> {
        self.nodes.get(node)?.plan.step.as_ref()
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.nodes.values().flat_map(|node| &node.state.pods)
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = (&NodeName, &NodeState)> {
        self.nodes.iter().map(|(name, node)| (name, &node.state))
    }

    /// The nodes of one of the [`NAMED`] counts, sorted.
    pub(crate) fn names(&self, count: Count) -> impl Iterator<Item = &str> {
        self.named.get(&count).into_iter().flatten().map(|name| &**name)
    }

    pub(crate) fn hold_reason(&self, node: &str) -> Option<HoldReason> {
        self.nodes.get(node)?.plan.hold
    }

    /// The revision by which the node was last planned.
    pub(crate) fn role(&self, node: &str) -> Role {
        self.nodes.get(node).map(|node| node.plan.role).unwrap_or_default()
    }

    /// Whether the node is known to get pods of this revision.
    pub(crate) fn gets_pods_of(&self, node: &str, role: Role) -> bool {
        self.nodes.get(node).is_some_and(|node| node.plan.may_create && node.plan.role == role)
    }

    /// How many plans have been made, which tells whether anything may have changed.
    pub(crate) fn plans_made(&self) -> u64 {
        self.plans_made
    }

    /// The node whose turn it is in `queue`, and its step.
    pub(crate) fn next_in(&mut self, queue: Queue) -> Option<(NodeName, Step)> {
        let waiting = self.queues.get(&queue)?;
        let later =
            self.cursors.get(&queue).and_then(|last| waiting.range::<NodeName, _>((Excluded(last), Unbounded)).next());
        let node = later.or(waiting.first())?;
        self.cursors.insert(queue, Arc::clone(node));
        let (_, step) = self.step_of(node)?.clone();
        Some((Arc::clone(node), step))
    }

    /// A node's state, to change. The node will be planned again.
    pub(crate) fn get_mut(&mut self, node: &NodeName) -> &mut NodeState {
        self.dirty.insert(Arc::clone(node));
        &mut self.nodes.entry(Arc::clone(node)).or_default().state
    }

    /// Has every node planned again.
    pub(crate) fn invalidate(&mut self, caches: &Caches) {
        self.dirty.extend(self.nodes.keys().chain(caches.node_names()).cloned());
    }

    pub(crate) fn reset_all_retries(&mut self, reset: impl Fn(&mut Retries)) {
        self.nodes.values_mut().for_each(|node| node.state.reset_retries(&reset));
        self.dirty.extend(self.nodes.keys().cloned());
    }

    pub(crate) fn set_marks(&mut self, mark: impl Fn(&NodeName, &NodeState) -> Option<Mark>) {
        self.nodes.iter_mut().for_each(|(name, node)| node.state.mark = mark(name, &node.state));
        self.dirty.extend(self.nodes.keys().cloned());
    }

    /// Follows one pod's change.
    pub(crate) fn update_pod(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        self.hashes.replace(old.and_then(|pod| pod.hash()), new.and_then(|pod| pod.hash()));
        if let Some(old) = old {
            self.get_mut(&node_of(old)).pods.retain(|pod| pod.key != old.key);
        }
        if let Some(new) = new {
            self.get_mut(&node_of(new)).insert(new);
        }
    }

    /// Plans the nodes that have changed or whose time has come.
    pub(crate) fn replan(&mut self, desired: &DesiredState, caches: &Caches, clock: &mut Clock) {
        let due = self.wake_ups.iter().take_while(|(at, _)| *at <= clock.now.tick);
        self.dirty.extend(due.map(|(_, node)| Arc::clone(node)));
        while let Some(node) = self.dirty.pop_first() {
            let IndexedNode { state, plan } = &mut **self.nodes.entry(Arc::clone(&node)).or_default();
            state.expire(clock.now.tick);
            self.plans_made += 1;
            let new = plan_node(state, caches.node(&node), desired, plan.unavailable_since, clock.now);
            let old = std::mem::replace(plan, new.clone());
            if new.counts.is_empty() && state.pods.is_empty() && state.is_vacant() && new.wake_at.is_none() {
                self.nodes.remove(&node);
            }
            self.reindex(&node, &old, &new);
        }
        if let Some(&(at, _)) = self.wake_ups.first() {
            clock.reached(at);
        }
    }

    fn reindex(&mut self, node: &NodeName, old: &NodePlan, new: &NodePlan) {
        self.totals.update(old.counts, new.counts);
        if let Some((queue, _)) = old.step {
            self.queues.entry(queue).or_default().remove(node);
        }
        if let Some((queue, _)) = new.step {
            self.queues.entry(queue).or_default().insert(Arc::clone(node));
        }
        if let Some(at) = old.wake_at {
            self.wake_ups.remove(&(at, Arc::clone(node)));
        }
        self.wake_ups.extend(new.wake_at.map(|at| (at, Arc::clone(node))));
        for count in NAMED.into_iter().filter(|&count| old.counts.has(count) != new.counts.has(count)) {
            let names = self.named.entry(count).or_default();
            if new.counts.has(count) {
                names.insert(Arc::clone(node));
            } else {
                names.remove(node);
            }
        }
    }
}
