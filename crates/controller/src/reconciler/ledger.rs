//! One DaemonSet's slots, with running totals and queues of what they need.
//!
//! An event marks the slots that it touches, and only those are judged again. That is what keeps
//! the cost of a pod or a node independent of the size of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::judge::{Queue, Step, Verdict, judge};
use super::multiset::Multiset;
use super::rules::Rules;
use super::slot::{Slot, Trouble};
use super::tally::{Fact, Tally};
use super::world::World;
use crate::records::{Gate, NodeName, Pod};
use crate::time::{Clock, Tick};

#[derive(Default)]
pub(super) struct Ledger {
    /// Only nodes that are eligible or have pods are here. Pods without a node are under "".
    slots: BTreeMap<NodeName, (Slot, Verdict)>,
    dirty: BTreeSet<NodeName>,
    queues: BTreeMap<Queue, BTreeSet<NodeName>>,
    /// The node that each queue served last, so that a node which keeps failing cannot stay first.
    cursors: BTreeMap<Queue, NodeName>,
    alarms: BTreeSet<(Tick, NodeName)>,
    refused: BTreeSet<NodeName>,
    tally: Tally,
    hashes: Multiset,
}

/// The slot that holds `pod`.
pub(super) fn home(pod: &Pod) -> NodeName {
    pod.node.clone().filter(|_| pod.gate != Some(Gate::Probe)).unwrap_or_default()
}

impl Ledger {
    pub(super) fn count(&self, fact: Fact) -> u32 {
        self.tally.of(fact)
    }

    pub(super) fn queued(&self, queue: Queue) -> u32 {
        self.queues.get(&queue).map_or(0, |waiting| waiting.len().try_into().unwrap_or(u32::MAX))
    }

    pub(super) fn deletions(&self, queue: Queue) -> u32 {
        let needs =
            self.queues.get(&queue).into_iter().flatten().filter_map(|node| self.slots.get(node)?.1.need.as_ref());
        needs.map(|(_, step)| u32::from(matches!(step, Step::Delete(..)))).sum()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queues.values().all(BTreeSet::is_empty)
    }

    pub(super) fn carries(&self, hash: &str) -> bool {
        self.hashes.count(hash) > 0
    }

    pub(super) fn slot(&self, node: &str) -> Option<&Slot> {
        self.slots.get(node).map(|(slot, _)| slot)
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.slots.values().flat_map(|(slot, _)| &slot.pods)
    }

    /// The first refused node, and what it was told.
    pub(super) fn first_refusal(&self) -> Option<(&str, &str)> {
        let node = self.refused.first()?;
        Some((node, self.slot(node)?.trouble().refusal.as_deref()?))
    }

    /// The node whose turn it is in `queue`, and what it needs.
    pub(super) fn take_turn(&mut self, queue: Queue) -> Option<(NodeName, Step)> {
        let waiting = self.queues.get(&queue)?;
        let later =
            self.cursors.get(&queue).and_then(|last| waiting.range::<NodeName, _>((Excluded(last), Unbounded)).next());
        let node = later.or(waiting.first())?;
        self.cursors.insert(queue, Arc::clone(node));
        let (_, step) = self.slots.get(node)?.1.need.clone()?;
        Some((Arc::clone(node), step))
    }

    /// A slot to change. It will be judged again.
    pub(super) fn touch(&mut self, node: &NodeName) -> &mut Slot {
        self.dirty.insert(Arc::clone(node));
        &mut self.slots.entry(Arc::clone(node)).or_default().0
    }

    pub(super) fn touch_all(&mut self, world: &World) {
        self.dirty.extend(self.slots.keys().chain(world.all_nodes().map(|(name, _)| name)).cloned());
    }

    pub(super) fn relieve_all(&mut self, change: impl Fn(&mut Trouble)) {
        self.slots.values_mut().for_each(|(slot, _)| slot.relieve(&change));
        self.dirty.extend(self.slots.keys().cloned());
    }

    pub(super) fn exchange(&mut self, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        self.hashes.exchange(old.and_then(|pod| pod.hash()), new.and_then(|pod| pod.hash()));
        if let Some(old) = old {
            self.touch(&home(old)).pods.retain(|pod| pod.key != old.key);
        }
        if let Some(new) = new {
            self.touch(&home(new)).insert(new);
        }
    }

    /// Judges the slots that were touched or whose time has come.
    pub(super) fn refresh(&mut self, rules: &Rules, world: &World, clock: &mut Clock) {
        let due = self.alarms.iter().take_while(|(at, _)| *at <= clock.now.tick);
        self.dirty.extend(due.map(|(_, node)| Arc::clone(node)));
        while let Some(node) = self.dirty.pop_first() {
            let (slot, verdict) = self.slots.entry(Arc::clone(&node)).or_default();
            slot.resolve(clock.now.tick);
            let new = judge(slot, world.node(&node), rules, clock.now);
            let old = std::mem::replace(verdict, new.clone());
            if !new.facts.has(Fact::Desired) && slot.pods.is_empty() && slot.is_vacant() {
                self.slots.remove(&node);
            }
            self.reindex(&node, &old, &new);
        }
        if let Some(&(at, _)) = self.alarms.first() {
            clock.reached(at);
        }
    }

    fn reindex(&mut self, node: &NodeName, old: &Verdict, new: &Verdict) {
        self.tally.exchange(old.facts, new.facts);
        if let Some((queue, _)) = old.need {
            self.queues.entry(queue).or_default().remove(node);
        }
        if let Some((queue, _)) = new.need {
            self.queues.entry(queue).or_default().insert(Arc::clone(node));
        }
        if let Some(at) = old.alarm {
            self.alarms.remove(&(at, Arc::clone(node)));
        }
        self.alarms.extend(new.alarm.map(|at| (at, Arc::clone(node))));
        if new.facts.has(Fact::Refused) {
            self.refused.insert(Arc::clone(node));
        } else {
            self.refused.remove(node);
        }
    }
}
