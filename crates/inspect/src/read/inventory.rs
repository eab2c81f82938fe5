//! Everything that was read, as it is today and as the files would leave it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use berth_cluster::Resource;
use berth_placement::admission::{AnnotationKey, Namespace};
use berth_placement::builtin::Scheduling;
use berth_placement::installation::{Coverage, Hook, WebhookConfiguration};
use berth_placement::policy::{Policy, Reservations, unknown_part};
use berth_placement::pool::Pool;
use berth_placement::rollout::RolloutPolicy;
use berth_placement::{Labels, Node};

use super::copies::{Copies, Provenance, provenance};
use super::objects::{Meta, NodeSpec, Object, RuntimeClass};
use super::pools::Pools;
use super::state::NodeStatus;
use super::{Installation, Json, Workload, policy};
use crate::{Code, Kind, Note};

/// The cluster-scoped kinds that bear on a workload's placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClusterKind {
    Node,
    Namespace,
    Policy,
    RuntimeClass,
    Webhooks,
}

impl ClusterKind {
    pub(super) const ALL: [(Self, &str, Resource); 5] = [
        (Self::Node, "Node", Resource::NODES),
        (Self::Namespace, "Namespace", Resource::NAMESPACES),
        (Self::Policy, "PlacementPolicy", Resource::PLACEMENT_POLICIES),
        (Self::RuntimeClass, "RuntimeClass", Resource::RUNTIME_CLASSES),
        (Self::Webhooks, "MutatingWebhookConfiguration", Resource::MUTATING_WEBHOOKS),
    ];
}

/// One version of the objects that make the rules.
#[derive(Clone, Debug)]
pub(crate) struct RuleObjects<'a> {
    pub namespaces: BTreeMap<&'a str, &'a Namespace>,
    pub policies: Vec<&'a Arc<Policy>>,
    pub runtime_classes: BTreeMap<&'a str, &'a Option<Scheduling>>,
    pub reservations: Arc<Reservations>,
    pub pools: Vec<&'a Pool>,
}

impl RuleObjects<'_> {
    fn with_reservations(self, coverage: &Coverage) -> Self {
        let by_label = self.policies.iter().copied().filter(|policy| policy.reserves_by_label());
        let pairs = by_label.flat_map(|policy| self.namespaces.values().map(move |&namespace| (namespace, policy)));
        let members =
            pairs.filter(|(namespace, policy)| policy.matches(namespace) && coverage.trusts_labels_of(namespace));
        Self { reservations: Arc::new(Reservations::new(self.policies.iter().copied(), members)), ..self }
    }
}

/// The nodes that the files add or change.
#[derive(Debug, Default)]
pub(crate) struct NodeChanges {
    /// Their names, sorted.
    pub names: Vec<String>,
    /// Today's copies of those that exist, sorted by name.
    pub before: Vec<Node>,
}

/// Part of the cluster that could not be read.
#[derive(Debug)]
pub(crate) struct Unreadable {
    pub resource: Resource,
    pub cause: String,
    /// Whether RBAC is the cause.
    pub is_forbidden: bool,
}

impl From<&Unreadable> for Note {
    fn from(Unreadable { resource, cause, .. }: &Unreadable) -> Self {
        Self::new(Code::Unreadable, format!("{resource} could not be read: {cause}"))
    }
}

impl From<Unreadable> for crate::Error {
    fn from(Unreadable { resource, cause, .. }: Unreadable) -> Self {
        Self::Unreadable(resource, cause)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    nodes: Copies<Node>,
    namespaces: Copies<Namespace>,
    /// The proposed copy of each namespace that omits something of today's, with that put back.
    merged_namespaces: BTreeMap<String, Namespace>,
    policies: Copies<Arc<Policy>>,
    deleted_policies: BTreeSet<String>,
    /// By name, what this version does not understand of a stored policy that no manifest replaces.
    pub unknown_in_policies: BTreeMap<String, String>,
    pub(super) rollout_policies: Copies<RolloutPolicy>,
    pub pools: Pools,
    /// What [`Self::take_nodes`] left of today's nodes.
    pub node_changes: NodeChanges,
    runtime_classes: Copies<Option<Scheduling>>,
    hooks: Copies<Vec<Hook>>,
    /// The provenance of the nearest of these copies.
    nearest: Option<Provenance>,
    /// The workloads of each object.
    workloads: Vec<(Provenance, Vec<Workload>)>,
    /// By namespace, every annotation key, known or not.
    annotation_keys: Copies<Vec<String>>,
    /// The names of service accounts and priority classes in the files, which a dry run cannot see.
    pub prerequisites: BTreeSet<String>,
    pub unreadable: Vec<Unreadable>,
    pub installation: Installation,
    /// The nodes that are unreachable or not ready.
    pub down_nodes: BTreeSet<String>,
    /// The objects that have placement fields outside any pod template, each with its namespace.
    pub unplanned: Vec<(String, Note)>,
}

impl Inventory {
    pub(super) fn add<J: Json>(
        &mut self,
        cluster_kind: ClusterKind,
        json: &J,
        from_cluster: bool,
    ) -> Result<(), J::Error> {
        let object: Object<NodeSpec, NodeStatus> = json.decode()?;
        let (name, provenance) = (object.metadata.name.clone(), provenance(&object.metadata, from_cluster));
        if name.is_empty() {
            return Err(json.invalid(&["metadata"], "metadata: the object has no name".into()));
        }
        self.nearest = Some(self.nearest.map_or(provenance, |nearest| nearest.min(provenance)));
        if cluster_kind == ClusterKind::Node {
            self.installation.observe_node(object.status.heartbeat(), provenance != Provenance::Manifest);
        }
        if cluster_kind == ClusterKind::Node && object.status.is_down(&object.spec.taints) {
            self.down_nodes.insert(name.clone());
        }
        match cluster_kind {
            ClusterKind::Node => {
                self.pools.notice_node(&object.metadata);
                self.nodes.add(name, provenance, object.into());
            }
            ClusterKind::Namespace => {
                let Meta { labels, annotations, .. } = object.metadata;
                self.namespaces.add(name.clone(), provenance, namespace(&name, labels, &annotations));
                self.merge_namespace(&name);
                self.annotation_keys.add(name, provenance, annotations.keys().map(Into::into).collect());
            }
            ClusterKind::Policy => {
                let unknown = unknown_part(&json.decode::<Object<serde_json::Value>>()?.spec);
                if provenance == Provenance::Manifest {
                    self.unknown_in_policies.remove(&name);
                } else if self.policies.nearest(&name, Provenance::Manifest).is_none() {
                    self.unknown_in_policies.extend(unknown.map(|unknown| (name.clone(), unknown)));
                }
                self.policies.add(name, provenance, Arc::new(policy::decode(json, provenance)?));
            }
            ClusterKind::RuntimeClass => {
                self.runtime_classes.add(name, provenance, json.decode::<RuntimeClass>()?.scheduling);
            }
            ClusterKind::Webhooks => self.hooks.add(name, provenance, json.decode::<WebhookConfiguration>()?.webhooks),
        }
        Ok(())
    }

    fn merge_namespace(&mut self, name: &str) {
        let copies = self.namespaces.farthest(name).zip(self.namespaces.nearest(name, Provenance::Manifest));
        let merged = copies.and_then(|(proposed, today)| Some(proposed.merged_into(today)).filter(|it| it != proposed));
        match merged {
            Some(merged) => self.merged_namespaces.insert(name.to_owned(), merged),
            None => self.merged_namespaces.remove(name),
        };
    }

    pub(super) fn add_workload(&mut self, workload: Workload, from_cluster: bool) {
        self.installation.observe(&workload);
        self.workloads.push((provenance(&workload.meta, from_cluster), vec![workload]));
    }

    /// Adds the workloads that one object in a file embeds.
    pub(super) fn add_embedded(&mut self, workloads: Vec<Workload>) {
        let provenance = workloads.first().map(|first| provenance(&first.meta, false));
        self.workloads.extend(provenance.map(|provenance| (provenance, workloads)));
    }

    /// The nodes, sorted by name. They leave the inventory.
    pub(crate) fn take_nodes(&mut self) -> Vec<Node> {
        self.node_changes = self.node_changes();
        let farthest = |copies: Vec<(Provenance, Node)>| Some(copies.into_iter().max_by_key(|copy| copy.0)?.1);
        std::mem::take(&mut self.nodes.0).into_values().filter_map(farthest).collect()
    }

    /// The nodes that the files add or change.
    pub(crate) fn node_changes(&self) -> NodeChanges {
        let (baseline, mut changes) = (self.nodes.baseline(), NodeChanges::default());
        for (name, proposed) in self.nodes.proposed() {
            let today = self.nodes.nearest(name, baseline);
            if today.is_none_or(|today| !std::ptr::eq(today, proposed) && today != proposed) {
                changes.names.push(name.to_owned());
                changes.before.extend(today.cloned());
            }
        }
        changes
    }

    /// The proposed copy of each workload, by namespace, kind and name. An object may have several, one for each `path`.
    pub(crate) fn workloads(&self) -> Vec<&Workload> {
        let mut chosen = HashMap::<(&str, Kind, &str, usize), (Provenance, &[Workload])>::new();
        for (index, (provenance, workloads)) in self.workloads.iter().enumerate() {
            let Some(workload) = workloads.first() else { continue };
            let unique = if workload.has_generated_name() { index } else { usize::MAX };
            let key = (&*workload.meta.namespace, workload.kind, &*workload.meta.name, unique);
            if chosen.get(&key).is_none_or(|(other, _)| other <= provenance) {
                chosen.insert(key, (*provenance, workloads));
            }
        }
        let mut chosen: Vec<_> = chosen.into_iter().collect();
        chosen.sort_unstable_by_key(|(key, _)| *key);
        chosen.into_iter().flat_map(|(_, (_, workloads))| workloads).collect()
    }

    /// Whether another workload stands for this one. Many roles may not list ReplicationControllers, and then their pods do.
    pub(super) fn has_controller_of(&self, workload: &Workload) -> bool {
        let is_unread = |kind: Kind| self.unreadable.iter().any(|unread| Some(unread.resource) == kind.resource());
        workload.meta.controller_kind().is_some_and(|kind| kind != Kind::ReplicationController || !is_unread(kind))
    }

    /// Leaves a policy out of the proposed rules. Returns whether there is one of this name.
    pub(crate) fn delete_policy(&mut self, name: &str) -> bool {
        self.deleted_policies.insert(name.to_owned());
        self.policies.farthest(name).is_some()
    }

    /// The rules as they are. A policy or class that the cluster or the dump lacks is not among them.
    pub(crate) fn today(&self) -> RuleObjects<'_> {
        let limit = self.nearest.unwrap_or(Provenance::Manifest);
        RuleObjects {
            namespaces: self.namespaces.today(Provenance::Manifest).collect(),
            policies: self.policies.today(limit).map(|(_, policy)| policy).collect(),
            runtime_classes: self.runtime_classes.today(limit).collect(),
            reservations: Arc::default(),
            pools: self.pools.today(),
        }
        .with_reservations(&self.coverage_today())
    }

    /// The rules as the files would leave them.
    pub(crate) fn proposed(&self) -> RuleObjects<'_> {
        let policies = self.policies.proposed().filter(|(name, _)| !self.deleted_policies.contains(*name));
        RuleObjects {
            namespaces: self.namespaces.proposed().collect(),
            policies: policies.map(|(_, policy)| policy).collect(),
            runtime_classes: self.runtime_classes.proposed().collect(),
            reservations: Arc::default(),
            pools: self.pools.proposed(),
        }
        .with_reservations(&self.coverage_proposed())
    }

    /// As [`Self::proposed`], if each namespace keeps the labels and annotations that its proposed copy omits.
    /// `None` if none omits any.
    pub(crate) fn proposed_if_kept(&self) -> Option<RuleObjects<'_>> {
        (!self.merged_namespaces.is_empty()).then(|| {
            let mut objects = self.proposed();
            objects.namespaces.extend(self.merged_namespaces.iter().map(|(name, merged)| (name.as_str(), merged)));
            objects.with_reservations(&self.coverage_proposed())
        })
    }

    /// Every annotation key of the proposed copy of a namespace.
    pub(crate) fn annotation_keys(&self, namespace: &str) -> &[String] {
        self.annotation_keys.farthest(namespace).map_or(&[], Vec::as_slice)
    }

    /// Each namespace and placement annotation that it has today and would lose.
    pub(crate) fn dropped_annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.annotation_keys.today(Provenance::Manifest).flat_map(move |(namespace, keys)| {
            let known = keys.iter().filter(|key| AnnotationKey::ALL.iter().any(|known| known.name == key.as_str()));
            let dropped = known.filter(move |key| !self.annotation_keys(namespace).contains(key));
            dropped.map(move |key| (namespace, key.as_str()))
        })
    }

    /// The mutating webhooks that see pods.
    pub(crate) fn pod_hooks(&self) -> impl Iterator<Item = &Hook> {
        self.hooks.proposed().flat_map(|(_, hooks)| hooks).filter(|hook| hook.sees("pods"))
    }

    pub(crate) fn coverage_today(&self) -> Coverage {
        // Beside a dump, which may lack the configurations, a manifest of one describes the present.
        let limit = if self.has_all(Resource::MUTATING_WEBHOOKS) { Provenance::Cluster } else { Provenance::Manifest };
        self.coverage(Coverage::of(self.hooks.today(limit).flat_map(|(_, hooks)| hooks)))
    }

    pub(crate) fn coverage_proposed(&self) -> Coverage {
        self.coverage(Coverage::of(self.hooks.proposed().flat_map(|(_, hooks)| hooks)))
    }

    /// Finding no hook of Berth's means something only where every configuration was read.
    fn coverage(&self, found: Coverage) -> Coverage {
        if found != Coverage::Unregistered || self.has_all(Resource::MUTATING_WEBHOOKS) {
            return found;
        }
        self.installation.webhook.as_ref().map(|webhook| webhook.coverage.clone()).unwrap_or_default()
    }

    /// Adds a policy as the webhook has told it, naming one namespace. It may have told it for others before.
    pub(super) fn add_told_policy(&mut self, mut policy: Policy) {
        let copies = self.policies.0.entry(policy.name.clone()).or_default();
        for (_, earlier) in copies.extract_if(.., |copy| copy.0 == Provenance::Cluster) {
            // Only the copy for a namespace that it matches is whole.
            if policy.spec.namespaces.is_empty() {
                policy = Policy::clone(&earlier);
            } else {
                policy.spec.namespaces.extend_from_slice(&earlier.spec.namespaces);
            }
        }
        copies.push((Provenance::Cluster, Arc::new(policy)));
    }

    /// Whether nothing kept the policies that match `namespace` from being read.
    pub(crate) fn has_policies_of(&self, namespace: &str) -> bool {
        self.unreadable.iter().all(|unreadable| unreadable.resource != Resource::PLACEMENT_POLICIES)
            || self.installation.told.contains(namespace)
    }

    /// Fails for one of `names` that is known to be neither in the cluster nor in the files.
    pub(crate) fn require_namespaces(&self, names: &[String]) -> Result<(), crate::Error> {
        let missing = names.iter().find(|name| self.is_new_namespace(name) && self.namespaces.farthest(name).is_none());
        missing.map_or(Ok(()), |name| Err(crate::Error::NotFound(format!("namespace {name}"))))
    }

    /// Whether every object of `resource` was read from the cluster.
    pub(crate) fn has_all(&self, resource: Resource) -> bool {
        self.nearest == Some(Provenance::Cluster)
            && self.unreadable.iter().all(|unreadable| unreadable.resource != resource)
    }

    /// Whether the namespace is known not to be in the cluster yet.
    pub(crate) fn is_new_namespace(&self, name: &str) -> bool {
        let is_stored = |copies: &Vec<(Provenance, _)>| copies.iter().any(|copy| copy.0 == Provenance::Cluster);
        self.has_all(Resource::NAMESPACES) && !self.namespaces.0.get(name).is_some_and(is_stored)
    }

    /// A namespace with no annotation, to stand in for one that was not read.
    pub(crate) fn plain_namespace(name: &str) -> Namespace {
        namespace(name, Labels::new(), &Labels::new())
    }
}

/// The API server gives every namespace a label with its name, and selectors rely on it.
fn namespace(name: &str, mut labels: Labels, annotations: &Labels) -> Namespace {
    labels.insert(berth_placement::admission::NAME_LABEL, name);
    Namespace::new(name.to_owned(), labels, annotations)
}
