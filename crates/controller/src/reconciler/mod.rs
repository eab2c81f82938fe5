//! The controller's decisions, free of I/O and of clocks.
//!
//! Three calls drive it: [`Reconciler::observe`] takes a change, [`Reconciler::next`] gives the one
//! call to make next, and [`Reconciler::settle`] takes that call's outcome. Each call is decided
//! when it can be sent, so none grows stale in a queue, and DaemonSets take turns, so none holds up
//! another. The same three calls drive the simulation.

mod cache;
mod fleet;
mod history;
mod judge;
mod lane;
mod ledger;
mod multiset;
mod notes;
mod pace;
mod prober;
mod reach;
mod rules;
mod slot;
mod status;
mod survey;
mod tally;
mod turns;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_cluster::Event;
use fastrand::Rng;

use self::cache::{Delta, within};
use self::fleet::Fleet;
pub(crate) use self::fleet::Report;
use self::turns::Turns;
use self::world::World;
use crate::records::{Controller, DaemonSet, Key, NodeRecord, Pod, Revision};
use crate::task::{Action, Failure, FailureKind, Outcome, Reply, Task};
use crate::time::{Clock, Now, Tick};
use crate::{Mode, Settings};

/// The most calls that one DaemonSet has on their way.
const IN_FLIGHT: u32 = 64;

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Node(Event<NodeRecord>),
    DaemonSet(Event<DaemonSet>),
    Pod(Event<Pod>),
    Revision(Event<Revision>),
    /// Admission may now answer differently.
    Policy(Scope),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Cluster,
    Namespace(String),
    RuntimeClass(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Posture {
    Working,
    /// Makes dry runs, and no other call.
    Observing,
    /// Leaves no pod gated, and starts nothing new.
    Draining,
}

/// What a DaemonSet may use while it decides.
struct Context<'a> {
    world: &'a World,
    settings: &'a Settings,
    posture: Posture,
    rng: &'a mut Rng,
    clock: Clock,
}

pub(crate) struct Reconciler {
    settings: Settings,
    posture: Posture,
    rng: Rng,
    world: World,
    /// Empty until every cache has been filled, so that nothing is decided on part of the picture.
    fleets: BTreeMap<Key, Fleet>,
    started: bool,
    turns: Turns,
    /// Changes of policy that the API server may not have caught up with.
    recent_policies: Vec<(Tick, Scope)>,
}

impl Reconciler {
    pub(crate) fn new(settings: Settings, seed: u64) -> Self {
        Self {
            posture: if settings.mode == Mode::Observe { Posture::Observing } else { Posture::Working },
            settings,
            rng: Rng::with_seed(seed),
            world: World::default(),
            fleets: BTreeMap::new(),
            started: false,
            turns: Turns::default(),
            recent_policies: Vec::new(),
        }
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.started
    }

    pub(crate) fn observe(&mut self, change: Change, now: Now) {
        match change {
            Change::Node(event) => {
                self.world.nodes.observe(event).iter().for_each(|delta| self.node_changed(delta, now.tick));
            }
            Change::DaemonSet(event) => {
                self.world.sets.observe(event).iter().for_each(|delta| self.set_changed(delta, now));
            }
            Change::Pod(event) => {
                let event = event.map(|pod| self.world.intern(pod));
                self.world.pods.observe(event).iter().for_each(|delta| self.pod_changed(delta));
            }
            Change::Revision(event) => {
                self.world.revisions.observe(event).iter().for_each(|delta| self.revision_changed(delta));
            }
            Change::Policy(scope) => self.policy_changed(scope, now.tick),
        }
        if !self.started && self.world.is_synced() {
            self.started = true;
            let sets: Vec<_> = self.world.sets.items().values().cloned().collect();
            for set in sets {
                self.set_changed(&Delta { old: None, new: Some(set) }, now);
            }
        }
    }

    /// The call to make now, if any. Its outcome must come back through [`Self::settle`].
    pub(crate) fn next(&mut self, now: Now) -> Option<Task> {
        if !self.world.is_synced() {
            return None;
        }
        while let Some(key) = self.turns.next(now.tick) {
            let Some((fleet, mut cx)) = self.enter(&key, now) else { continue };
            let task = fleet.next(&mut cx).map(|action| Task { set: Arc::clone(&fleet.set), action });
            let alarm = cx.clock.alarm;
            if task.is_some() {
                self.turns.wake(&key);
                return task;
            }
            self.turns.sleep(&key, alarm);
        }
        None
    }

    /// When [`Self::next`] may have something to say without any further news.
    pub(crate) fn alarm(&self) -> Option<Tick> {
        self.turns.alarm().filter(|_| self.world.is_synced())
    }

    pub(crate) fn settle(&mut self, task: &Task, outcome: Outcome, now: Now) {
        let outcome = self.write_through(task, outcome, now);
        if let Some((fleet, mut cx)) = self.enter(&task.set.key, now) {
            fleet.settle(task, &outcome, &mut cx);
            self.turns.wake(&task.set.key);
        }
    }

    /// Prepares to stop.
    pub(crate) fn drain(&mut self) {
        if self.posture == Posture::Working {
            self.posture = Posture::Draining;
            self.fleets.keys().for_each(|key| self.turns.wake(key));
        }
    }

    pub(crate) fn has_gates_to_clear(&self) -> bool {
        self.posture != Posture::Observing && self.fleets.values().any(Fleet::has_gated_pods)
    }

    pub(crate) fn reports(&self) -> impl Iterator<Item = (&DaemonSet, Report)> {
        self.fleets.values().filter_map(|fleet| Some((&*fleet.set, fleet.report()?)))
    }

    fn enter(&mut self, key: &Key, now: Now) -> Option<(&mut Fleet, Context<'_>)> {
        let Self { world, settings, posture, rng, .. } = self;
        Some((self.fleets.get_mut(key)?, Context { world, settings, posture: *posture, rng, clock: Clock::new(now) }))
    }

    /// Puts what an outcome proves into the caches, and returns it as the DaemonSet should hear it.
    fn write_through(&mut self, task: &Task, outcome: Outcome, now: Now) -> Outcome {
        let is_gone = outcome.as_ref().map_or_else(|failure| failure.kind == FailureKind::NotFound, |_| true);
        match (&task.action, &outcome) {
            (Action::DeletePod(pod, _), _) if is_gone => {
                self.world.pods.doom(&pod.key).iter().for_each(|delta| self.pod_changed(delta));
            }
            (Action::DeleteRevision(revision), _) if is_gone => {
                self.world.revisions.doom(&revision.key).iter().for_each(|delta| self.revision_changed(delta));
            }
            (Action::Probe(order), _) if order.dry_run => {}
            (_, Ok(Reply::Pod(pod))) => {
                let pod = self.world.intern(pod.clone());
                self.world.pods.write_through(pod).iter().for_each(|delta| self.pod_changed(delta));
            }
            (_, Ok(Reply::Revision(revision))) => {
                self.world
                    .revisions
                    .write_through(revision.clone())
                    .iter()
                    .for_each(|delta| self.revision_changed(delta));
            }
            (_, Ok(Reply::DaemonSet(set))) if set.key != task.set.key => {
                return Err(Failure { kind: FailureKind::NotFound, message: "the DaemonSet has been replaced".into() });
            }
            (_, Ok(Reply::DaemonSet(set))) => {
                self.world.sets.write_through(set.clone()).iter().for_each(|delta| self.set_changed(delta, now));
            }
            _ => {}
        }
        outcome
    }

    fn node_changed(&mut self, delta: &Delta<NodeRecord>, now: Tick) {
        let [old, new] = [&delta.old, &delta.new].map(|record| record.as_ref().map(|record| &record.node));
        // A heartbeat ends here.
        let Some(node) = old.or(new).filter(|_| old != new) else { return };
        self.world.index(delta);
        let name = node.name.as_str().into();
        for (key, fleet) in &mut self.fleets {
            fleet.node_changed(&name, [old, new], &self.world, now);
            self.turns.wake(key);
        }
    }

    fn set_changed(&mut self, Delta { old, new }: &Delta<DaemonSet>, now: Now) {
        match (old, new) {
            (_, Some(set)) if self.started => {
                let fleet = self.fleets.entry(set.key.clone()).or_insert_with(|| {
                    let mut fleet = Fleet::new(set, &self.world);
                    let recent = self.recent_policies.iter().filter(|(at, _)| *at + prober::FOLLOW_UP > now.tick);
                    recent.filter(|(_, scope)| scope.covers(set)).for_each(|&(at, _)| fleet.policy_changed(at));
                    fleet
                });
                fleet.set_changed(set, &self.world);
                self.turns.wake(&set.key);
            }
            (Some(set), None) => {
                self.fleets.remove(&set.key);
                self.turns.sleep(&set.key, None);
            }
            _ => {}
        }
    }

    fn pod_changed(&mut self, delta: &Delta<Pod>) {
        let mut concerned = Vec::new();
        for pod in delta.old.iter().chain(&delta.new) {
            match &pod.controller {
                Controller::DaemonSet(uid) => concerned.push(pod.key.sibling(uid.clone())),
                _ => concerned.extend(within(&self.fleets, &pod.key.namespace).map(|(key, _)| key.clone())),
            }
        }
        concerned.sort();
        concerned.dedup();
        self.tell(&concerned, |fleet, _| fleet.pod_changed(delta));
    }

    fn revision_changed(&mut self, delta: &Delta<Revision>) {
        let Some(revision) = delta.old.as_ref().or(delta.new.as_ref()) else { return };
        let neighbours: Vec<_> = within(&self.fleets, &revision.key.namespace).map(|(key, _)| key.clone()).collect();
        self.tell(&neighbours, |fleet, world| fleet.revision_changed(delta, world));
    }

    fn policy_changed(&mut self, scope: Scope, now: Tick) {
        for (key, fleet) in self.fleets.iter_mut().filter(|(_, fleet)| scope.covers(&fleet.set)) {
            fleet.policy_changed(now);
            self.turns.wake(key);
        }
        self.recent_policies.retain(|(at, _)| *at + prober::FOLLOW_UP > now);
        self.recent_policies.push((now, scope));
    }

    /// Passes news to some DaemonSets, and wakes those that it concerns.
    fn tell(&mut self, keys: &[Key], mut news: impl FnMut(&mut Fleet, &World) -> bool) {
        for key in keys {
            if self.fleets.get_mut(key).is_some_and(|fleet| news(fleet, &self.world)) {
                self.turns.wake(key);
            }
        }
    }
}

impl Scope {
    fn covers(&self, set: &DaemonSet) -> bool {
        match self {
            Self::Cluster => true,
            Self::Namespace(name) => *set.key.namespace == **name,
            Self::RuntimeClass(name) => set.template.runtime_class.as_ref() == Some(name),
        }
    }
}
