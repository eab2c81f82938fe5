//! Which DaemonSet to reconcile next. Those with work take turns, so none holds up another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::objects::Key;
use crate::time::Tick;

#[derive(Default)]
pub(crate) struct WorkQueue {
    ready: VecDeque<Key>,
    /// The keys in `ready`, so that none is there twice.
    queued: BTreeSet<Key>,
    delayed: BTreeSet<(Tick, Key)>,
    /// The time that each key has in `delayed`.
    delays: BTreeMap<Key, Tick>,
}

impl WorkQueue {
    pub(crate) fn add(&mut self, key: &Key) {
        if self.queued.insert(key.clone()) {
            self.ready.push_back(key.clone());
        }
    }

    /// Replaces the time at which `key` is added by itself.
    pub(crate) fn add_at(&mut self, key: &Key, at: Option<Tick>) {
        if let Some(earlier) = self.delays.remove(key) {
            self.delayed.remove(&(earlier, key.clone()));
        }
        if let Some(at) = at {
            self.delays.insert(key.clone(), at);
            self.delayed.insert((at, key.clone()));
        }
    }

    pub(crate) fn pop(&mut self, now: Tick) -> Option<Key> {
        while let Some((_, key)) = self.delayed.first().filter(|(at, _)| *at <= now).cloned() {
            self.add_at(&key, None);
            self.add(&key);
        }
        let key = self.ready.pop_front()?;
        self.queued.remove(&key);
        Some(key)
    }

    /// When [`Self::pop`] will next have a key.
    pub(crate) fn wake_at(&self) -> Option<Tick> {
        if self.ready.is_empty() { self.delayed.first().map(|(at, _)| *at) } else { Some(Tick::ZERO) }
    }
}
