//! The cluster's objects, and writes to its nodes, DaemonSets and policies.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use berth_cluster::{ErrorKind, Event, Version};
use berth_placement::daemon::GENERATION_ANNOTATION;
use fastrand::Rng;
use jiff::Timestamp;

use super::admission::{Admission, Policy, Webhook};
use super::daemon_set::TrueSet;
use super::history::{History, Moment};
use super::node::{NodeId, NodeSpec};
use super::pod::TruePod;
use super::rollout_policy::StagePolicy;
use super::templates::{NAMESPACES, Templates, Variant};
use super::watches::{Delivered, Notification, Watch, Watches};
use crate::objects::{CachedNode, DaemonSet, Key, Revision, Uid};
use crate::reconciler::{Failure, PolicyScope};
use crate::time::{Now, Tick};

/// The kubelets that fail every pod that is not ready yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kubelets {
    Healthy,
    OneRejects(NodeId),
    AllReject,
}

impl Kubelets {
    pub(crate) fn reject_on(self, node: NodeId) -> bool {
        [Self::AllReject, Self::OneRejects(node)].contains(&self)
    }
}

pub(crate) struct Cluster<'a> {
    pub(crate) templates: &'a Templates,
    pub(crate) now: Tick,
    pub(crate) version: Version,
    /// When the controller had last had time to learn everything.
    pub(crate) settled: Version,
    /// By [`NodeId`]. The state is `None` while there is no such node.
    pub(crate) nodes: Vec<History<Option<NodeSpec>>>,
    pub(super) node_records: BTreeMap<NodeId, CachedNode>,
    pub(crate) sets: Vec<TrueSet>,
    pub(crate) pods: Vec<TruePod>,
    /// The pods that are gone, which a lagging watch may still show.
    pub(crate) former_pods: Vec<TruePod>,
    /// How many pods Berth has lately made, by DaemonSet and node.
    pub(crate) pods_made: BTreeMap<(usize, NodeId), usize>,
    pub(crate) revisions: Vec<Revision>,
    /// By namespace.
    pub(crate) admission: Vec<History<Admission>>,
    /// `None` in a run without stages.
    pub(crate) stage_policy: Option<History<StagePolicy>>,
    pub(crate) webhook: Webhook,
    pub(crate) kubelets: Kubelets,
    /// Pods of image 0 do not become ready.
    pub(super) is_image_broken: bool,
    has_shared_hostnames: bool,
    /// A probe has failed or missed the webhook, or a hostname has ceased to be unique, so a pin may not hold.
    pub(crate) is_pin_in_doubt: bool,
    pub(crate) watches: Watches,
}

impl<'a> Cluster<'a> {
    pub(crate) fn new(templates: &'a Templates, webhook: Webhook, rng: &mut Rng) -> Self {
        let admission = |_| History::new(Admission { policy: Policy::random(rng), ..Admission::default() });
        let mut cluster = Self {
            admission: NAMESPACES.map(admission).into(),
            templates,
            now: Tick::ZERO,
            version: Version::default(),
            settled: Version::default(),
            nodes: NodeId::all().map(|_| History::new(None)).collect(),
            node_records: BTreeMap::new(),
            sets: (0..rng.choice([1, 1, 1, 1, 2, 3]).unwrap())
                .map(|set| TrueSet::random(set, templates, rng))
                .collect(),
            pods: Vec::new(),
            former_pods: Vec::new(),
            pods_made: BTreeMap::new(),
            revisions: Vec::new(),
            stage_policy: None,
            webhook,
            kubelets: Kubelets::Healthy,
            is_image_broken: true,
            has_shared_hostnames: rng.bool(),
            is_pin_in_doubt: false,
            watches: Watches::default(),
        };
        (0..cluster.sets.len()).for_each(|set| cluster.write_edit(set, Policy::default()));
        NodeId::all().take(rng.usize(2..=6)).for_each(|id| cluster.put_node(id, Some(NodeSpec::random(rng))));
        (cluster.is_pin_in_doubt, cluster.settled) = (false, cluster.version);
        cluster
    }

    pub(crate) fn clock(&self) -> Now {
        Now { tick: self.now, wall: Timestamp::UNIX_EPOCH + self.now.0 }
    }

    pub(crate) fn node(&self, id: NodeId) -> Option<NodeSpec> {
        self.nodes[id.0].latest()
    }

    pub(crate) fn present_nodes(&self) -> impl Iterator<Item = (NodeId, NodeSpec)> + Clone {
        NodeId::all().filter_map(|id| Some((id, self.node(id)?)))
    }

    pub(crate) fn set_with(&self, key: &Key) -> usize {
        self.sets.iter().position(|set| set.record.key == *key).unwrap()
    }

    pub(crate) fn admission_of(&self, set: usize) -> &History<Admission> {
        &self.admission[self.sets[set].namespace]
    }

    pub(crate) fn pods_of(&self, set: usize) -> impl Iterator<Item = &TruePod> + Clone {
        self.pods.iter().filter(move |pod| pod.set == set)
    }

    pub(crate) fn pods_on(&self, set: usize, node: NodeId) -> impl Iterator<Item = &TruePod> + Clone {
        self.pods_of(set).filter(move |pod| pod.node == Some(node))
    }

    pub(crate) fn delivered(&self) -> Delivered {
        let up_to = |watch| self.watches.complete_up_to(watch).unwrap_or(self.version);
        Delivered {
            at: Moment { version: self.version, time: self.now },
            nodes: up_to(Watch::Nodes),
            sets: up_to(Watch::Sets),
            pods: up_to(Watch::Pods),
            revisions: up_to(Watch::Revisions),
            policies: up_to(Watch::Policies),
        }
    }

    /// Whether something keeps pods from being made or from running.
    pub(crate) fn is_troubled(&self) -> bool {
        self.kubelets != Kubelets::Healthy
            || self.stage_policy.is_some()
            || self.admission.iter().any(|admission| admission.latest() != admission.latest().recovered())
            || (self.is_image_broken && self.sets.iter().any(|set| set.variant().image == 0))
    }

    pub(crate) fn recover(&mut self) {
        self.is_image_broken = false;
        self.put_kubelets(Kubelets::Healthy);
        for namespace in 0..self.admission.len() {
            self.put_admission(namespace, self.admission[namespace].latest().recovered());
        }
    }

    pub(crate) fn put_kubelets(&mut self, kubelets: Kubelets) {
        self.kubelets = kubelets;
        self.next_moment();
    }

    pub(crate) fn mark_settled(&mut self) {
        self.settled = self.version;
        self.former_pods.clear();
    }

    pub(crate) fn put_admission(&mut self, namespace: usize, admission: Admission) {
        if admission != self.admission[namespace].latest() {
            let moment = self.next_moment();
            self.admission[namespace].push(admission, moment);
            self.is_pin_in_doubt |= admission.is_webhook_away;
        }
    }

    pub(crate) fn announce_policy(&mut self, namespace: usize) {
        self.notify(Notification::Policy(PolicyScope::Namespace(NAMESPACES[namespace].into())));
    }

    /// With no `spec`, deletes the node.
    pub(crate) fn put_node(&mut self, id: NodeId, spec: Option<NodeSpec>) {
        let moment @ Moment { version, .. } = self.next_moment();
        self.nodes[id.0].push(spec, moment);
        self.is_pin_in_doubt |= self.has_shared_hostnames;
        let event = if let Some(spec) = spec {
            let node = spec.object(id, if self.has_shared_hostnames { "localhost" } else { id.name() });
            self.node_records.insert(id, CachedNode { version, node: node.clone() });
            Event::Applied(CachedNode { version, node })
        } else {
            Event::Deleted(CachedNode { version, ..self.node_records.remove(&id).unwrap() })
        };
        self.notify(Notification::Node(event));
    }

    /// A user's change to a template.
    pub(crate) fn write_template(&mut self, set: usize, variant: Variant, edit: Policy) {
        let moment = Moment { version: Version(self.version.0 + 1), time: self.now };
        self.sets[set].variants.push(variant, moment);
        self.write_edit(set, edit);
    }

    /// Stores the user's template with this edit, as a new generation.
    pub(crate) fn write_edit(&mut self, set: usize, edit: Policy) {
        let template = &self.templates.get(set, self.sets[set].variant(), edit).set.template;
        self.sets[set].edit = edit;
        self.update_set(set, |record| {
            record.template = Arc::clone(template);
            record.generation += 1;
            record.annotations.insert(GENERATION_ANNOTATION, &record.generation.to_string());
        });
    }

    pub(crate) fn update_set(&mut self, set: usize, update: impl FnOnce(&mut DaemonSet)) {
        self.sets[set].record.version = self.next_moment().version;
        update(&mut self.sets[set].record);
        self.notify(Notification::DaemonSet(Event::Applied(self.sets[set].record.clone())));
    }

    /// Replaces what a watch has yet to deliver with a list of the present state.
    pub(crate) fn relist(&mut self, watch: Watch) {
        fn list<T>(
            items: impl Iterator<Item = T>,
            at: Version,
            wrap: fn(Event<T>) -> Notification,
        ) -> Vec<Notification> {
            [Event::Listing].into_iter().chain(items.map(Event::Applied)).chain([Event::Listed(at)]).map(wrap).collect()
        }
        let (at, complete) = (self.version, self.watches.complete_up_to(watch).unwrap_or(self.version));
        let listing = match watch {
            Watch::Nodes => list(self.node_records.values().cloned(), at, Notification::Node),
            Watch::Sets => list(self.sets.iter().map(|set| set.record.clone()), at, Notification::DaemonSet),
            Watch::Pods => list(self.pods.iter().map(|pod| pod.record.clone()), at, Notification::Pod),
            Watch::Revisions => list(self.revisions.iter().cloned(), at, Notification::Revision),
            Watch::Policies => self.stage_policy.as_ref().map_or_else(Vec::new, |history| {
                let period = history.all().last().filter(|period| period.state != StagePolicy::Absent);
                list(period.into_iter().map(|own| own.state.object(own.start.version)), at, Notification::RolloutPolicy)
            }),
        };
        self.watches.clear(watch);
        for notification in listing {
            self.watches.push(complete, notification);
        }
    }

    /// Starts every watch afresh, for a new process.
    pub(crate) fn relist_all(&mut self) {
        for watch in Watch::ALL {
            self.watches.clear(watch);
            self.relist(watch);
        }
    }

    pub(super) fn next_moment(&mut self) -> Moment {
        self.version.0 += 1;
        Moment { version: self.version, time: self.now }
    }

    /// The key of a new object beside the DaemonSet `set`.
    pub(super) fn new_key(&mut self, set: usize) -> Key {
        let uid = Uid(self.next_moment().version.0.to_string().into());
        self.sets[set].record.key.with_uid(uid)
    }

    /// Tells the watches of the latest write.
    pub(super) fn notify(&mut self, notification: Notification) {
        self.watches.push(Version(self.version.0 - 1), notification);
    }
}

pub(crate) fn failure(kind: ErrorKind, message: &str) -> Failure {
    Failure { kind, message: message.into() }
}

impl fmt::Display for Cluster<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} webhook, kubelets {:?}", self.webhook, self.kubelets)?;
        self.stage_policy.iter().try_for_each(|history| write!(f, "\n{:12}{:?}", "", history.latest()))?;
        self.present_nodes().try_for_each(|(id, spec)| write!(f, "\n{:12}{id:?} {spec:?}", ""))?;
        for (index, set) in self.sets.iter().enumerate() {
            let (DaemonSet { name, strategy, min_ready, .. }, variant) = (&set.record, set.variant());
            write!(f, "\n{:12}{name} {strategy:?} {min_ready:?} {variant:?} with {:?}", "", set.edit)?;
            write!(f, "\n{:16}{:?}", "", self.admission_of(index).latest())?;
            self.rollout_of(index)
                .iter()
                .try_for_each(|own| write!(f, "\n{:16}{own:?} {:?}", "", set.record.annotations))?;
            self.pods_of(index).try_for_each(|pod| write!(f, "\n{:16}{pod}", ""))?;
        }
        Ok(())
    }
}
