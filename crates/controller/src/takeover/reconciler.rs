//! Routes each change and each response to the DaemonSets that it concerns, and asks them in turn for work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Delta, ErrorKind, Event};
use berth_placement::rollout::{DaemonSetStatus, RolloutPolicyStatus};
use fastrand::Rng;

use super::action::{Action, Reply, Response, Task};
use super::caches::Caches;
use super::context::{Context, ProbeTurn, RunState};
use super::daemon_set::{DaemonSetState, Report, Snapshot};
use super::probe_queue::ProbeQueue;
use super::rollout_policies::PolicyChange;
use crate::objects::{CachedNode, ControllerRef, DaemonSet, Key, Pod, Revision, in_namespace};
use crate::probe_schedule::FOLLOW_UP;
use crate::reconciler::{CacheState, Failure, PolicyScope, Reconciler};
use crate::settings::{Mode, Settings};
use crate::time::{Clock, Now, Tick};
use crate::work_queue::WorkQueue;

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Node(Event<CachedNode>),
    DaemonSet(Event<DaemonSet>),
    Pod(Event<Pod>),
    Revision(Event<Revision>),
    /// Admission may now treat pods differently.
    Policy(PolicyScope),
    RolloutPolicy(PolicyChange),
}

pub(crate) struct TakeoverReconciler {
    settings: Settings,
    run_state: RunState,
    rng: Rng,
    caches: Caches,
    /// Empty until every cache has been filled, so that nothing is decided on part of the picture.
    sets: BTreeMap<Key, DaemonSetState>,
    has_synced: bool,
    queue: WorkQueue,
    probes: ProbeQueue,
    /// Changes of policy that the API server's own caches may not have caught up with.
    recent_policies: Vec<(Tick, PolicyScope)>,
}

impl Reconciler for TakeoverReconciler {
    type Change = Change;
    type Task = Task;
    type Reply = Reply;

    fn on_change(&mut self, change: Change, now: Now) {
        let unreadable = self.caches.unreadable_count();
        match change {
            Change::Node(event) => {
                self.caches.apply_node(event).iter().for_each(|delta| self.node_changed(delta, now.tick));
            }
            Change::DaemonSet(event) => {
                self.caches.sets.apply(event).iter().for_each(|delta| self.set_changed(delta, now));
            }
            Change::Pod(event) => {
                self.caches.apply_pod(event).iter().for_each(|delta| self.pod_changed(delta, now));
            }
            Change::Revision(event) => {
                self.caches.revisions.apply(event).iter().for_each(|delta| self.revision_changed(delta));
            }
            Change::Policy(scope) => self.policy_changed(scope, now.tick),
            Change::RolloutPolicy(change) => self.rollout_policy_changed(change),
        }
        if self.caches.unreadable_count() < unreadable {
            self.sets.keys().for_each(|key| self.queue.add(key));
        }
        if !self.has_synced && self.caches.is_synced() {
            self.has_synced = true;
            let sets: Vec<_> = self.caches.sets.items().values().cloned().collect();
            for set in sets {
                self.set_changed(&Delta::Added(set), now);
            }
        }
    }

    fn next_task(&mut self, now: Now) -> Option<Task> {
        if !self.caches.is_synced() {
            return None;
        }
        loop {
            let (key, turn) = match self.queue.pop(now.tick) {
                Some(key) => (key, ProbeTurn::NotOffered),
                None => (self.probes.pop(now.tick)?, ProbeTurn::Granted),
            };
            if let Some(task) = self.task_for(&key, turn, now) {
                return Some(task);
            }
        }
    }

    fn on_response(&mut self, task: &Task, response: Response, now: Now) {
        let response = self.write_through(task, response, now);
        if let Some((state, mut cx)) = self.state_of(&task.set.key, now) {
            state.on_response(&task.action, &response, &mut cx);
            self.queue.add(&task.set.key);
        }
    }

    fn wake_at(&self) -> Option<Tick> {
        self.queue.wake_at().into_iter().chain(self.probes.wake_at()).min().filter(|_| self.caches.is_synced())
    }

    fn cache_state(&self) -> CacheState {
        match (self.caches.has_rewound(), self.has_synced) {
            (true, _) => CacheState::Rewound,
            (false, true) => CacheState::Synced,
            (false, false) => CacheState::Filling,
        }
    }

    fn drain(&mut self) {
        if self.run_state == RunState::Active {
            self.run_state = RunState::Draining;
            self.sets.values_mut().for_each(DaemonSetState::reset_write_backoff);
            self.sets.keys().for_each(|key| self.queue.add(key));
        }
    }

    fn is_drained(&self) -> bool {
        self.run_state == RunState::Observing || !self.sets.values().any(DaemonSetState::needs_cleanup)
    }
}

impl TakeoverReconciler {
    pub(crate) fn new(settings: Settings, seed: u64) -> Self {
        Self {
            run_state: if settings.mode == Mode::Observe { RunState::Observing } else { RunState::Active },
            settings,
            rng: Rng::with_seed(seed),
            caches: Caches::default(),
            sets: BTreeMap::new(),
            has_synced: false,
            queue: WorkQueue::default(),
            probes: ProbeQueue::default(),
            recent_policies: Vec::new(),
        }
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = (&DaemonSet, Report)> {
        self.sets.values().filter_map(|state| Some((&**state.set(), state.report()?)))
    }

    /// Whether the caches show one moment, and every DaemonSet has been probed.
    pub(super) fn has_probed_all(&self) -> bool {
        self.caches.is_synced() && self.reports().count() == self.sets.len()
    }

    pub(super) fn snapshot(&self, key: &Key) -> Option<Snapshot<'_>> {
        Some(self.sets.get(key)?.snapshot(&self.caches))
    }

    /// The status of each RolloutPolicy whose stored one differs, by the policy's name and UID.
    pub(super) fn stale_policy_statuses(&self) -> impl Iterator<Item = ((String, String), RolloutPolicyStatus)> {
        let policies = &self.caches.rollout_policies;
        let mut selected = BTreeMap::<&str, Vec<DaemonSetStatus>>::new();
        for (policy, status) in self.sets.values().flat_map(|state| state.policy_statuses(policies)) {
            selected.entry(policy).or_default().push(status);
        }
        policies.all().filter(|_| self.run_state == RunState::Active && self.has_synced).filter_map(move |cached| {
            let (own, sets) = (&cached.value, selected.remove(&*cached.name).unwrap_or_default());
            let status = RolloutPolicyStatus::new(own.generation, own.policy.rules.as_ref().err().cloned(), sets);
            (own.status.as_ref() != Some(&status)).then(|| ((own.policy.name.clone(), own.uid.clone()), status))
        })
    }

    /// Keeps probes that no pod is waiting for to half of a rate limit of one call in `interval`.
    pub(super) fn within_rate_limit(self, interval: Duration) -> Self {
        // A probe takes two calls.
        Self { probes: ProbeQueue::new(interval * 4), ..self }
    }

    fn task_for(&mut self, key: &Key, probe_turn: ProbeTurn, now: Now) -> Option<Task> {
        if self.caches.is_incomplete_for(key) {
            self.queue.add_at(key, None);
            return None;
        }
        let pods_seen = self.caches.pods.seen();
        let (state, cx) = self.state_of(key, now)?;
        let mut cx = Context { probe_turn, ..cx };
        let task = state.next_action(&mut cx).map(|action| Task { set: Arc::clone(state.set()), action, pods_seen });
        let (probe_turn, wake_at) = (cx.probe_turn, cx.clock.wake_at);
        if probe_turn == ProbeTurn::Requested {
            self.probes.add(key);
        }
        if task.is_some() {
            self.queue.add(key);
        } else {
            self.queue.add_at(key, wake_at);
        }
        task
    }

    fn state_of(&mut self, key: &Key, now: Now) -> Option<(&mut DaemonSetState, Context<'_>)> {
        let Self { caches, settings, run_state, rng, .. } = self;
        let cx = Context {
            caches,
            settings,
            run_state: *run_state,
            probe_turn: ProbeTurn::NotOffered,
            rng,
            clock: Clock::new(now),
        };
        Some((self.sets.get_mut(key)?, cx))
    }

    /// Puts what a response proves into the caches, and returns it as the DaemonSet should see it.
    fn write_through(&mut self, task: &Task, response: Response, now: Now) -> Response {
        let is_gone = response.as_ref().map_or_else(|failure| failure.kind == ErrorKind::NotFound, |_| true);
        match (&task.action, &response) {
            (Action::DeletePod(pod, _), _) if is_gone => {
                self.caches.mark_pod_terminating(&pod.key).inspect(|delta| self.pod_changed(delta, now));
            }
            (Action::DeleteRevision(revision), _) if is_gone => {
                self.caches.mark_revision_terminating(&revision.key).inspect(|delta| self.revision_changed(delta));
            }
            (Action::Probe(request), _) if request.dry_run => {}
            (Action::CreatePod(_) | Action::Probe(_), Ok(Reply::Pod(pod))) => {
                self.caches.write_created_pod(pod, task.pods_seen).inspect(|delta| self.pod_changed(delta, now));
            }
            (_, Ok(Reply::Pod(pod))) => {
                self.caches.write_pod(pod).inspect(|delta| self.pod_changed(delta, now));
            }
            (_, Ok(Reply::Revision(revision))) => {
                self.caches.revisions.write_through(revision.clone()).inspect(|delta| self.revision_changed(delta));
            }
            (_, Ok(Reply::DaemonSet(set))) if set.key != task.set.key => {
                return Err(Failure::new(ErrorKind::NotFound, "the DaemonSet has been replaced".into()));
            }
            (_, Ok(Reply::DaemonSet(set))) => {
                self.caches.sets.write_through(set.clone()).inspect(|delta| self.set_changed(delta, now));
            }
            _ => {}
        }
        response
    }

    fn node_changed(&mut self, delta: &Delta<CachedNode>, now: Tick) {
        let [old, new] = [delta.old(), delta.new()].map(|cached| cached.map(|cached| &cached.node));
        // A heartbeat changes neither labels nor taints, and so costs nothing for each DaemonSet.
        if old == new {
            return;
        }
        let name = delta.object().node.name.as_str().into();
        for (key, state) in &mut self.sets {
            state.node_changed(&name, [old, new], &self.caches, now);
            self.queue.add(key);
        }
    }

    fn set_changed(&mut self, delta: &Delta<DaemonSet>, now: Now) {
        let set = delta.object();
        if delta.new().is_none() {
            self.sets.remove(&set.key);
            self.queue.add_at(&set.key, None);
        } else if self.has_synced {
            let state = self.sets.entry(set.key.clone()).or_insert_with(|| {
                let mut state = DaemonSetState::new(set, &self.caches, self.settings.on_policy_change);
                let recent = self.recent_policies.iter().filter(|(at, _)| *at + FOLLOW_UP > now.tick);
                recent.filter(|(_, scope)| scope.covers(set)).for_each(|&(at, _)| state.policy_changed(at));
                state
            });
            state.set_changed(set, &self.caches);
            self.queue.add(&set.key);
        }
    }

    fn pod_changed(&mut self, delta: &Delta<Pod>, now: Now) {
        let mut concerned = Vec::new();
        for pod in delta.states() {
            match &pod.controller {
                ControllerRef::DaemonSet(uid) => concerned.push(pod.key.with_uid(uid.clone())),
                _ => concerned.extend(in_namespace(&self.sets, &pod.key.namespace).map(|(key, _)| key.clone())),
            }
        }
        concerned.sort();
        concerned.dedup();
        self.notify(&concerned, |state, _| state.pod_changed(delta, now));
    }

    fn revision_changed(&mut self, delta: &Delta<Revision>) {
        let namespace = &delta.object().key.namespace;
        let concerned: Vec<_> = in_namespace(&self.sets, namespace).map(|(key, _)| key.clone()).collect();
        self.notify(&concerned, |state, caches| state.revision_changed(delta, caches));
    }

    fn policy_changed(&mut self, scope: PolicyScope, now: Tick) {
        for (key, state) in self.sets.iter_mut().filter(|(_, state)| scope.covers(state.set())) {
            state.policy_changed(now);
            self.queue.add(key);
        }
        self.recent_policies.retain(|(at, _)| *at + FOLLOW_UP > now);
        self.recent_policies.push((now, scope));
    }

    fn rollout_policy_changed(&mut self, change: PolicyChange) {
        if self.caches.rollout_policies.apply(change) {
            for (key, state) in &mut self.sets {
                state.rollout_policies_changed();
                self.queue.add(key);
            }
        }
    }

    /// Passes a change to some DaemonSets, and queues those for which `is_concerned` says so.
    fn notify(&mut self, keys: &[Key], mut is_concerned: impl FnMut(&mut DaemonSetState, &Caches) -> bool) {
        for key in keys {
            if self.sets.get_mut(key).is_some_and(|state| is_concerned(state, &self.caches)) {
                self.queue.add(key);
            }
        }
    }
}
