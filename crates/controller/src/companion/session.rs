//! Follows the cluster, and visits each DaemonSet of an enrolled namespace when it is due.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_cluster::lease::Permit;
use berth_cluster::{Event, Meta, Object, Query, Resource, watch};
use berth_placement::companion::{ENABLED, NAMESPACE_LABEL};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::api::Api;
use super::metrics::Published;
use super::schedule::Schedule;
use super::visit::{Memory, State, Visitor};
use crate::OnPolicyChange;
use crate::reconciler::Scope;
use crate::records::NodeRecord;
use crate::runtime::{Controller, policy_changes};
use crate::time::Tick;

const MOST_VISITS: usize = 8;

/// One DaemonSet. A namesake that replaces it has another UID, and starts afresh.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Id {
    namespace: String,
    name: String,
    uid: String,
}

impl Id {
    fn of(meta: &Meta) -> Self {
        Self { namespace: meta.namespace.clone(), name: meta.name.clone(), uid: meta.uid.clone() }
    }
}

#[derive(Default)]
struct Entry {
    generation: i64,
    schedule: Schedule,
    /// `None` while a visit has it.
    memory: Option<Memory>,
    published: Option<Published>,
}

/// Applies a watch to a map, and works out what vanished during a fresh list.
struct Mirror<K>(BTreeSet<K>);

impl<K: Ord + Clone> Mirror<K> {
    /// Returns the object, if the event says that it exists. Storing it is left to the caller.
    fn follow<T, V>(&mut self, map: &mut BTreeMap<K, V>, event: Event<T>, key: impl Fn(&T) -> K) -> Option<(K, T)> {
        match event {
            Event::Listing => self.0 = map.keys().cloned().collect(),
            Event::Applied(object) => {
                let key = key(&object);
                self.0.remove(&key);
                return Some((key, object));
            }
            Event::Deleted(object) => _ = map.remove(&key(&object)),
            Event::Listed(_) => std::mem::take(&mut self.0).iter().for_each(|gone| _ = map.remove(gone)),
        }
        None
    }
}

/// Runs until it is dropped.
pub(crate) async fn run(controller: &Controller, permit: &Permit) {
    let (nodes, listed) = (RefCell::new(BTreeMap::new()), Notify::new());
    // Apart from the rest, so that a heartbeat costs nothing for each DaemonSet.
    let follow_nodes = async {
        let mut events = watch::<NodeRecord>(&controller.client, Query::all(Resource::NODES));
        let mut mirror = Mirror(BTreeSet::new());
        while let Some(event) = events.next().await {
            if matches!(event, Event::Listed(_)) {
                listed.notify_one();
            }
            let nodes = &mut nodes.borrow_mut();
            let applied = mirror.follow(nodes, event.map(|record| record.node), |node| node.name.clone());
            nodes.extend(applied);
        }
    };
    let visitor = Visitor {
        api: Api::new(&controller.client, permit.clone(), controller.rate_limit.clone()),
        nodes: &nodes,
        metrics: &controller.metrics.companion,
        delay: match controller.settings.on_policy_change {
            OnPolicyChange::Evict { delay } => delay,
            OnPolicyChange::Keep => Duration::MAX,
        },
        epoch: Instant::now(),
    };
    let work = async {
        listed.notified().await;
        follow_daemon_sets(controller, &visitor).await;
    };
    tokio::join!(follow_nodes, work);
}

async fn follow_daemon_sets(controller: &Controller, visitor: &Visitor<'_>) {
    let Controller { client, settings, readiness, .. } = controller;
    let mut policies = policy_changes(client).await;
    let enrolment = Query::all(Resource::NAMESPACES).labels(&format!("{NAMESPACE_LABEL}={ENABLED}"));
    let mut namespace_events = watch::<Object>(client, enrolment.metadata_only());
    let mut set_events = watch::<Object>(client, Query::all(Resource::DAEMON_SETS).metadata_only());
    let (mut enrolled, mut namespace_mirror) = (BTreeMap::new(), Mirror(BTreeSet::new()));
    let (mut sets, mut set_mirror) = (BTreeMap::<Id, Entry>::new(), Mirror(BTreeSet::new()));
    let mut visits = FuturesUnordered::new();
    readiness.set_ready();
    tracing::info!(mode = ?settings.mode, "caches are synced; reconciling");

    loop {
        let (now, mut wake) = (visitor.now(), Tick::NEVER);
        for (id, entry) in &mut sets {
            if !enrolled.contains_key(&id.namespace) {
                entry.published = None;
            } else if entry.schedule.due() > now {
                wake = wake.min(entry.schedule.due());
            } else if let Some(mut memory) = entry.memory.take_if(|_| visits.len() < MOST_VISITS) {
                entry.schedule.start(now);
                let id = id.clone();
                visits.push(async move { (visitor.visit(&id.namespace, &id.name, &mut memory).await, id, memory) });
            }
        }
        let wake = visitor.epoch.checked_add(wake.0);
        tokio::select! {
            Some((state, id, memory)) = visits.next() => if let Some(entry) = sets.get_mut(&id) {
                entry.end_visit(state, memory, settings.probe_interval, visitor.now());
                // The old series goes first, as it may be the same one.
                entry.published = None;
                entry.published = Some(visitor.metrics.publish(&id.namespace, &id.name, state.label()));
            },
            Some(scope) = policies.next() => for (id, entry) in &mut sets {
                if !matches!(&scope, Scope::Namespace(name) if *name != id.namespace) {
                    entry.schedule.policy_changed(visitor.now());
                }
            },
            Some(event) = namespace_events.next() => {
                let applied = namespace_mirror.follow(&mut enrolled, event, |own| own.metadata.name.clone());
                enrolled.extend(applied);
            }
            Some(event) = set_events.next() => {
                if let Some((id, meta)) = set_mirror.follow(&mut sets, event.map(|set| set.metadata), Id::of) {
                    note(&mut sets, id, &meta);
                }
            }
            () = sleep_until(wake.unwrap_or(visitor.epoch)), if wake.is_some() => {}
        }
    }
}

fn note(sets: &mut BTreeMap<Id, Entry>, id: Id, meta: &Meta) {
    // An operator would take an edit for drift, and undo it for ever.
    if !meta.owner_references.is_empty() || meta.deletion_timestamp.is_some() {
        sets.remove(&id);
        return;
    }
    let entry = sets.entry(id).or_insert_with(|| Entry { memory: Some(Memory::default()), ..Entry::default() });
    if std::mem::replace(&mut entry.generation, meta.generation) != meta.generation {
        entry.schedule.set_changed();
    }
}

impl Entry {
    fn end_visit(&mut self, state: State, memory: Memory, interval: Duration, now: Tick) {
        let routine = now + interval.mul_f64(0.9 + fastrand::f64() / 5.0);
        match state {
            State::Failing => self.schedule.fail(interval, now),
            State::Waiting(until) => self.schedule.succeed(until.min(routine), now),
            State::Current | State::NoNode | State::Reverted | State::Damaged => self.schedule.succeed(routine, now),
        }
        self.memory = Some(memory);
    }
}
