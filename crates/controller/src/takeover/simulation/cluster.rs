//! The true state of the simulated cluster, with its scheduler and kubelets.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use berth_cluster::{Event, Version};
use berth_placement::daemon::GENERATION_ANNOTATION;
use berth_placement::{DaemonPlacement, Effect, Fit, HOSTNAME_LABEL, Node, Placement, Taint};
use fastrand::Rng;
use jiff::Timestamp;

use super::oracle::ensure;
use super::policy::{Hook, Outage, POOLS, Policy};
use super::templates::{IMAGES, Templates, Variant};
use super::watches::{Watch, Watches};
use crate::objects::{Amount, CachedNode, DaemonSet, NodeName, Phase, Pod, Revision, Strategy, Uid};
use crate::reconciler::PolicyScope;
use crate::takeover::action::Reply;
use crate::takeover::reconciler::Change;
use crate::time::{Now, Tick, seconds};

#[derive(Clone, Debug)]
pub(super) struct TruePod {
    pub(super) record: Pod,
    pub(super) spec: Placement,
    pub(super) made_for: Option<NodeName>,
    pub(super) variant: Variant,
    /// It has shared its node with another live pod at some time.
    pub(super) had_twin: bool,
    /// It has been ready and ceased to be.
    pub(super) faltered: bool,
}

pub(super) struct Cluster<'a> {
    pub(super) templates: &'a Templates,
    pub(super) now: Tick,
    version: u64,
    pub(super) nodes: BTreeMap<String, CachedNode>,
    pub(super) set: DaemonSet,
    pub(super) pods: BTreeMap<Uid, TruePod>,
    pub(super) revisions: BTreeMap<Uid, Revision>,
    /// Each policy so far, with the time at which it came into force.
    pub(super) policies: Vec<(Tick, Policy)>,
    pub(super) hook: Hook,
    pub(super) outage: Option<Outage>,
    /// The pods that have ever been ready, with their nodes.
    were_ready: Vec<(Uid, Option<NodeName>)>,
    shared_hostnames: bool,
    stormy: bool,
    /// A probe has failed, or a hostname has just ceased to be unique, so a pod's pin may not hold.
    pub(super) pin_in_doubt: bool,
    pub(super) watches: Watches,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(rng: &mut Rng, templates: &'a Templates) -> Self {
        let variant =
            Variant { image: rng.u8(1..IMAGES), needs_fast_disk: rng.u8(..4) == 0, tolerates_fence: rng.bool() };
        let amount = if rng.bool() { Amount::Nodes(rng.u32(1..4)) } else { Amount::Percent(rng.u32(1..50)) };
        let strategies =
            [Strategy::OnDelete, Strategy::Replace(amount), Strategy::Replace(amount), Strategy::Surge(amount)];
        let set = DaemonSet {
            strategy: rng.choice(strategies).unwrap(),
            min_ready: seconds(rng.choice([0, 0, 2]).unwrap()),
            history_limit: rng.usize(..3),
            ..templates.get(variant).clone()
        };
        let mut cluster = Self {
            templates,
            now: Tick::default(),
            version: 0,
            nodes: BTreeMap::new(),
            set,
            pods: BTreeMap::new(),
            revisions: BTreeMap::new(),
            policies: vec![(Tick::default(), Policy::random(rng))],
            hook: Hook::random(rng),
            outage: None,
            were_ready: Vec::new(),
            shared_hostnames: rng.bool(),
            stormy: true,
            pin_in_doubt: false,
            watches: Watches::default(),
        };
        cluster.set_template(variant);
        for index in 0..rng.u8(1..10) {
            cluster.put_node(&format!("n{index}"), rng);
        }
        cluster
    }

    pub(super) fn clock(&self) -> Now {
        Now { tick: self.now, wall: Timestamp::UNIX_EPOCH + self.now.0 }
    }

    pub(super) fn policy(&self) -> Policy {
        self.policies.last().unwrap().1
    }

    pub(super) fn variant(&self) -> Variant {
        self.templates.variant_of(&self.set)
    }

    pub(super) fn live_on(&self, node: &str) -> impl Iterator<Item = &TruePod> {
        self.pods.values().filter(move |pod| pod.record.is_live() && pod.record.node() == Some(node))
    }

    pub(super) fn running(&self) -> usize {
        self.pods.values().filter(|pod| pod.record.is_bound() && pod.record.is_live()).count()
    }

    /// The pods that have ever been ready on `node`. Later pods have greater UIDs.
    pub(super) fn ready_on(&self, node: &str) -> impl Iterator<Item = &Uid> {
        self.were_ready.iter().filter(move |(_, on)| on.as_deref() == Some(node)).map(|(uid, _)| uid)
    }

    pub(super) fn recover(&mut self) {
        (self.stormy, self.outage) = (false, None);
    }

    pub(super) fn next_version(&mut self) -> Version {
        self.version += 1;
        Version(self.version)
    }

    pub(super) fn new_uid(&mut self) -> Uid {
        Uid(format!("{:05}", self.next_version().0).into())
    }

    pub(super) fn announce_policy(&mut self) {
        self.watches[Watch::Policies].push_back(Change::Policy(PolicyScope::Cluster));
    }

    pub(super) fn put_node(&mut self, name: &str, rng: &mut Rng) {
        self.pin_in_doubt |= self.shared_hostnames && self.now > Tick::default();
        let hostname = if self.shared_hostnames { "localhost" } else { name };
        let labels = [("pool", rng.choice(POOLS).unwrap()), (HOSTNAME_LABEL, hostname)];
        let labels = labels.into_iter().chain((rng.u8(..4) > 0).then_some(("fast", "")));
        let effect = rng.choice([Effect::NoSchedule, Effect::NoExecute]).filter(|_| rng.u8(..4) == 0);
        let node = Node {
            name: name.into(),
            labels: labels.map(|(key, value)| (key.into(), value.into())).collect(),
            taints: effect.map(|effect| Taint::new("fence", "", effect)).into_iter().collect(),
        };
        let record = CachedNode { version: self.next_version(), node };
        self.watches[Watch::Nodes].push_back(Change::Node(Event::Applied(record.clone())));
        self.nodes.insert(name.into(), record);
    }

    pub(super) fn remove_node(&mut self, name: &str) {
        if let Some(CachedNode { node, .. }) = self.nodes.remove(name) {
            let record = CachedNode { version: self.next_version(), node };
            self.watches[Watch::Nodes].push_back(Change::Node(Event::Deleted(record)));
        }
    }

    pub(super) fn set_template(&mut self, variant: Variant) {
        self.set.template = Arc::clone(&self.templates.get(variant).template);
        self.set.generation += 1;
        self.set.annotations.insert(GENERATION_ANNOTATION.into(), self.set.generation.to_string());
        self.put_set();
    }

    pub(super) fn put_set(&mut self) -> Reply {
        self.set.version = self.next_version();
        self.watches[Watch::Sets].push_back(Change::DaemonSet(Event::Applied(self.set.clone())));
        Reply::DaemonSet(self.set.clone())
    }

    pub(super) fn put_pod(&mut self, mut pod: TruePod) -> Reply {
        let placement = DaemonPlacement::new(pod.spec.clone(), pod.made_for.as_deref());
        pod.record = Pod { version: self.next_version(), placement, ..pod.record };
        let record = pod.record.clone();
        self.pods.insert(record.key.uid.clone(), pod);
        if let Some(node) = record.node().filter(|node| self.live_on(node).count() > 1) {
            let sharing = self.pods.values_mut().filter(|pod| pod.record.node() == Some(node));
            sharing.for_each(|pod| pod.had_twin = true);
        }
        self.watches[Watch::Pods].push_back(Change::Pod(Event::Applied(record.clone())));
        Reply::Pod(record)
    }

    pub(super) fn delete_pod(&mut self, mut pod: TruePod) {
        if pod.record.is_bound() && pod.record.phase == Phase::Active {
            pod.record.terminating = true;
            self.put_pod(pod);
        } else {
            self.remove_pod(pod.record);
        }
    }

    fn remove_pod(&mut self, record: Pod) {
        self.pods.remove(&record.key.uid);
        let record = Pod { version: self.next_version(), ..record };
        self.watches[Watch::Pods].push_back(Change::Pod(Event::Deleted(record)));
    }

    /// Replaces what a watch has yet to deliver with a list of the present state.
    pub(super) fn relist(&mut self, watch: Watch) {
        fn list<T>(items: impl Iterator<Item = T>, version: u64, wrap: fn(Event<T>) -> Change) -> VecDeque<Change> {
            let items = items.map(Event::Applied);
            [Event::Listing].into_iter().chain(items).chain([Event::Listed(Version(version))]).map(wrap).collect()
        }
        self.watches[watch] = match watch {
            Watch::Nodes => list(self.nodes.values().cloned(), self.version, Change::Node),
            Watch::Sets => list([self.set.clone()].into_iter(), self.version, Change::DaemonSet),
            Watch::Pods => list(self.pods.values().map(|pod| pod.record.clone()), self.version, Change::Pod),
            Watch::Revisions => list(self.revisions.values().cloned(), self.version, Change::Revision),
            Watch::Policies => VecDeque::new(),
        };
    }

    /// Does for one pod what the scheduler, its kubelet or the garbage collector would do next.
    pub(super) fn advance_a_pod(&mut self, rng: &mut Rng) -> Result<bool, String> {
        let fitting = |pod: &TruePod| -> Vec<_> {
            self.nodes
                .values()
                .filter(|own| pod.spec.fit(&own.node) == Fit::Eligible)
                .map(|own| own.node.name.clone())
                .collect()
        };
        let is_doomed = |pod: &Pod| pod.terminating || pod.node().is_some_and(|node| !self.nodes.contains_key(node));
        let has_next = |pod: &&TruePod| match &pod.record {
            record if record.is_bound() && is_doomed(record) => true,
            record if record.is_bound() => {
                record.is_live() && record.ready.is_none() && !(self.stormy && pod.variant.image == 0)
            }
            record => record.gate.is_none() && !fitting(pod).is_empty(),
        };
        let Some(mut pod) = rng.choice(self.pods.values().filter(has_next).collect::<Vec<_>>()).cloned() else {
            return Ok(false);
        };
        if !pod.record.is_bound() {
            pod.spec.node_name = rng.choice(fitting(&pod));
            let on_target = pod.spec.node_name.as_deref() == pod.made_for.as_deref();
            ensure(on_target || self.pin_in_doubt, || {
                format!("{} was bound to {:?}", pod.record.name, pod.spec.node_name)
            })?;
            pod.made_for = pod.spec.node_name.as_deref().map(Into::into);
        } else if is_doomed(&pod.record) {
            self.remove_pod(pod.record);
            return Ok(true);
        } else {
            pod.record.ready = Some(self.clock().wall);
            self.were_ready.push((pod.record.key.uid.clone(), pod.made_for.clone()));
        }
        self.put_pod(pod);
        Ok(true)
    }
}

impl fmt::Display for Cluster<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { set, hook, outage, .. } = self;
        write!(f, "{:?} {:?} {:?} {hook:?} {outage:?}", self.variant(), set.strategy, self.policy())?;
        for CachedNode { node, .. } in self.nodes.values() {
            let pods: Vec<_> = self
                .live_on(&node.name)
                .map(|pod| (&pod.record.name, pod.variant.image, pod.record.ready.is_some()))
                .collect();
            write!(f, "\n{:12}{} {:?} {:?} {pods:?}", "", node.name, node.labels, node.taints)?;
        }
        Ok(())
    }
}
