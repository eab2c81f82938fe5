//! The difference that the files make: to the rules, to the nodes and to the pools.

use berth_cluster::Resource;
use berth_placement::{Labels, Node};
use serde::Serialize;

use super::{Planner, WorkloadPlan};
use crate::admission::Admission;
use crate::model::Model;
use crate::nodes::NodeIndex;
use crate::read::{Inventory, NodeChanges, Workload};
use crate::{Code, Error, Inputs, NodeSet, Note, pools, some_of};

/// The difference between today and the proposal.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// Whether its pods are admitted today.
    pub admitted_before: Option<bool>,
    /// The nodes that become eligible.
    pub gained_nodes: NodeSet,
    /// The nodes that stop being eligible.
    pub lost_nodes: NodeSet,
    /// The pools that it comes to fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gained_pools: Vec<String>,
    /// The pools that it stops fitting.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost_pools: Vec<String>,
}

impl Change {
    pub(super) fn moves_it(&self) -> bool {
        let has_same_nodes = self.gained_nodes.is_empty() && self.lost_nodes.is_empty();
        !(has_same_nodes && self.gained_pools.is_empty() && self.lost_pools.is_empty())
    }
}

/// The nodes and pools that the files add or change.
pub(super) struct CapacityChanges<'a> {
    nodes: NodeSet,
    /// Today's copies of those nodes.
    nodes_before: NodeIndex<'a>,
    has_pools: bool,
}

impl<'a> CapacityChanges<'a> {
    pub(super) fn new(today: &Model<'a>, proposed: &Model<'a>) -> Self {
        let NodeChanges { names, before } = &proposed.inventory.node_changes;
        let mut nodes = proposed.nodes.none();
        for name in names {
            nodes.insert(name);
        }
        Self { nodes, nodes_before: NodeIndex::new(before), has_pools: today.objects.pools != proposed.objects.pools }
    }

    /// Whether the pod names a changed node, which admission then looks at.
    pub(super) fn is_named_by(&self, workload: &Workload) -> bool {
        workload.pod.placement.node_name.as_ref().is_some_and(|name| self.nodes.contains(name))
    }
}

impl Planner<'_> {
    /// How `plan`, which `model` and `admission` gave, differs from today's, if anything that bears on it changes.
    pub(super) fn change(
        &self,
        model: &Model,
        workload: &Workload,
        admission: &Admission,
        plan: &WorkloadPlan,
    ) -> Option<Change> {
        let CapacityChanges { nodes: changed, nodes_before, has_pools } = &self.changes;
        let modelled = if self.changes.is_named_by(workload) {
            Some(Model { nodes: nodes_before, ..self.today.clone() }.admit(workload))
        } else {
            self.today.differs(model, workload).then(|| self.today.admit(workload))
        };
        let before = modelled.as_ref().or((*has_pools || !changed.is_empty()).then_some(admission))?;

        let mut had = before.nodes(workload.kind, model.nodes).without(changed);
        for name in before.nodes(workload.kind, nodes_before).names() {
            had.insert(name);
        }
        let had_pools = before.pools(&self.today.objects.pools);
        Some(Change {
            admitted_before: before.verdict(),
            gained_nodes: plan.nodes.without(&had),
            lost_nodes: had.without(&plan.nodes),
            gained_pools: pools::without(&plan.pools, &had_pools),
            lost_pools: pools::without(&had_pools, &plan.pools),
        })
    }
}

/// Such a change may reach a workload in any namespace.
pub(super) fn changes_nodes_or_pools(inventory: &Inventory) -> bool {
    !inventory.node_changes().names.is_empty() || inventory.today().pools != inventory.proposed().pools
}

pub(super) fn delete_policies(inventory: &mut Inventory, names: &[String]) -> Result<(), Error> {
    let Some(missing) = names.iter().find(|name| !inventory.delete_policy(name)) else { return Ok(()) };
    Err(match inventory.unreadable.iter().find(|unread| unread.resource == Resource::PLACEMENT_POLICIES) {
        Some(unread) => Error::Unreadable(unread.resource, unread.cause.clone()),
        None => Error::NotFound(format!("PlacementPolicy {missing}")),
    })
}

/// What proposed Namespaces and Nodes lack of today's. A chart's bare Namespace looks like a proposal to lift
/// the rules, and seldom is one.
pub(super) fn omissions(inputs: &Inputs, today: &Model, proposed: &Model) -> Vec<Note> {
    let either_way = |code, name: &str, what: &str| {
        let message =
            format!("the proposed Namespace {name} lacks {what}, which it may lose or keep by how it is applied");
        Note::new(code, message).fix("repeat what is to stay, or leave the Namespace out")
    };
    let annotations = proposed.inventory.dropped_annotations().filter(|(name, _)| inputs.is_chosen(name));
    let mut notes: Vec<_> = annotations.map(|(name, key)| either_way(Code::AnnotationDropped, name, key)).collect();
    for (name, namespace) in proposed.objects.namespaces.iter().filter(|(name, _)| inputs.is_chosen(name)) {
        let before = today.objects.namespaces.get(name).into_iter();
        let dropped = some_of(before.flat_map(|before| dropped_labels(&before.labels, &namespace.labels)), 5);
        notes.extend((!dropped.is_empty()).then(|| either_way(Code::LabelDropped, name, &dropped)));
    }

    let lessened = proposed.inventory.node_changes.before.iter().filter_map(|Node { name, labels, taints }| {
        let node = proposed.nodes.get(name)?;
        let taints = taints.iter().filter(|taint| !node.taints.contains(taint)).map(|taint| format!("taint {taint}"));
        let dropped = some_of(dropped_labels(labels, &node.labels).chain(taints), 3);
        (!dropped.is_empty()).then(|| format!("{name} ({dropped})"))
    });
    let lessened = some_of(lessened, 3);
    if !lessened.is_empty() {
        let message = format!("what a proposed Node lacks is taken to be removed: {lessened}");
        notes.push(Note::new(Code::LabelDropped, message).fix("repeat what is to stay"));
    }
    notes
}

fn dropped_labels(before: &Labels, after: &Labels) -> impl Iterator<Item = String> {
    before.iter().filter(|(key, _)| !after.contains_key(key)).map(|(key, value)| format!("label {key}={value}"))
}
