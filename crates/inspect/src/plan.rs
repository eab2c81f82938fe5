//! `berth plan`: for every workload, whether it is admitted and where its pods may run.

mod check;
mod report;
mod stages;
mod what_if;

use std::collections::BTreeSet;

use berth_cluster::Resource;
use futures_util::{StreamExt, stream};

pub use self::report::{Plan, WorkloadPlan};
pub use self::what_if::Change;
use crate::admission::{Admission, nodes_for};
use crate::model::Model;
use crate::nodes::NodeIndex;
use crate::read::{Inventory, Workload};
use crate::{
    API_VERSION, Check, Code, Error, Inputs, Kind, Method, Namespaces, Note, count, live, policy_slips, pools, some_of,
};

/// This many are enough to hide the round trips, and too few to trouble an API server.
pub(crate) const DRY_RUNS_AT_ONCE: usize = 8;

/// What `berth plan` is asked beside its inputs.
#[derive(Debug)]
pub struct PlanOptions<'a> {
    /// The problems and warnings to leave out.
    pub ignored: &'a [Check],
    /// The policies whose deletion is to be previewed.
    pub deleted_policies: &'a [String],
}

/// Plans the workloads in the files. From a cluster it adds those whose rules the files change, or,
/// if the files give neither, all that `-n` or `-A` choose.
pub async fn plan(inputs: &Inputs<'_>, options: &PlanOptions<'_>) -> Result<Plan, Error> {
    let kinds = [&Kind::ALL[..], &[Kind::Custom("")]].concat();
    let mut inventory = inputs.files.inventory(&kinds, inputs.default_namespace())?;
    let changes_policies = !(inventory.proposed().policies.is_empty() && options.deleted_policies.is_empty());
    let changes_webhook = inputs.assumptions.enforce
        || inventory.coverage_proposed().hooks().is_some()
        || inventory.installation.admission_policies.proposed.is_some();
    let reaches_any_namespace = (changes_policies || changes_webhook) && inputs.only_namespace().is_none();
    let mut needed: BTreeSet<_> = inventory.workloads().iter().map(|found| found.meta.namespace.clone()).collect();
    needed.extend(inventory.proposed().namespaces.keys().map(|&name| name.to_owned()));
    needed.extend(inputs.assumptions.cover.iter().cloned());
    let has_subject = changes_policies || changes_webhook || !needed.is_empty();
    if let Some(cluster) = &inputs.cluster {
        if needed.is_empty() && *inputs.namespaces != Namespaces::All {
            needed.insert(inputs.default_namespace().to_owned());
        }
        if reaches_any_namespace {
            // A policy may match any namespace, so getting a few by name cannot replace listing them all.
            needed.clear();
        }
        cluster.cluster_objects(&mut inventory, &needed).await?;
        inventory.require_namespaces(&inputs.assumptions.cover)?;
        cluster.pools(&mut inventory.pools).await?;
        cluster.rollout_policies(&mut inventory).await?;
    }
    what_if::delete_policies(&mut inventory, options.deleted_policies)?;
    let changes_capacity = what_if::changes_nodes_or_pools(&inventory);
    let changed = changed_namespaces(inputs, &inventory);
    if let Some(cluster) = &inputs.cluster {
        if changes_capacity {
            cluster.workloads(&mut inventory, &Kind::ALL, inputs.only_namespace(), |_| true).await?;
        } else if has_subject {
            let only = changed.first().filter(|_| changed.len() == 1).map(String::as_str);
            if !changed.is_empty() {
                let is_affected = |workload: &Workload| changed.contains(&workload.meta.namespace);
                cluster.workloads(&mut inventory, &Kind::ALL, only, is_affected).await?;
            }
        } else {
            let namespace = (*inputs.namespaces != Namespaces::All).then(|| inputs.default_namespace());
            cluster.workloads(&mut inventory, &Kind::ALL, namespace, |_| true).await?;
        }
    }
    // Their pods were read in their place.
    inventory.unreadable.retain(|unread| Some(unread.resource) != Kind::ReplicationController.resource());

    let all_nodes = inventory.take_nodes();
    let index = NodeIndex::new(&all_nodes);
    let planner = Planner::new(inputs, &inventory, &index);
    let (chosen, left_out): (Vec<_>, Vec<_>) =
        (inventory.workloads().into_iter().filter(|workload| !workload.is_canary()))
            .partition(|workload| inputs.is_chosen(&workload.meta.namespace));

    let planner = &planner;
    let plans = stream::iter(chosen.into_iter().enumerate()).map(|(done, workload)| async move {
        if let Some(cluster) = &inputs.cluster {
            (cluster.progress)("planning workloads", done);
        }
        planner.describe(workload, &planner.admit(workload).await).await.ignoring(options.ignored)
    });
    let mut workloads: Vec<_> = plans.buffered(DRY_RUNS_AT_ONCE).collect().await;
    if changes_capacity {
        // All of the cluster's were fetched, and a check must not fail on one that the files do not touch.
        workloads.retain(|plan| {
            plan.location.is_some()
                || changed.contains(&plan.namespace)
                || plan.change.as_ref().is_some_and(Change::moves_it)
        });
    }

    let mut notes = planner.notes(workloads.iter().any(|workload| workload.source == Method::Model));
    notes.extend(inventory.unplanned.iter().filter(|(name, _)| inputs.is_chosen(name)).map(|(_, note)| note.clone()));
    notes.retain(|note| !check::is_ignored(note, options.ignored));
    let hides_workloads = |resource: &Resource| {
        Kind::ALL.iter().any(|kind| kind.resource() == Some(*resource))
            || (reaches_any_namespace && *resource == Resource::NAMESPACES)
    };
    let unread = inventory.unreadable.iter().map(|unreadable| unreadable.resource).find(hides_workloads);
    let mut incomplete_because = unread.map(|resource| format!("{resource} could not be read"));
    let mut reasons = workloads.iter().flat_map(|workload| &workload.reasons);
    let unknown_policies = reasons.find(|reason| reason.code == Code::PoliciesUnknown);
    incomplete_because = incomplete_because.or(unknown_policies.map(|reason| reason.message.clone()));
    if !left_out.is_empty() {
        incomplete_because =
            incomplete_because.or(workloads.is_empty().then(|| "-n left out every workload".to_owned()));
        let message = format!("-n left out {} in other namespaces", count(left_out.len(), "workload"));
        notes.push(Note::new(Code::OtherNamespaces, message));
    } else if workloads.is_empty() {
        if inputs.cluster.is_none() && (changes_capacity || !changed.is_empty()) {
            incomplete_because = Some("the files make a change, and have no workload to try it on".to_owned());
        }
        let why = if has_subject && inputs.cluster.is_some() { ": none in the cluster is affected" } else { "" };
        notes.push(Note::new(Code::NoWorkloads, format!("there is no workload to plan{why}")));
    }
    Ok(Plan {
        api_version: API_VERSION,
        kind: "Plan",
        node_count: all_nodes.len(),
        controller: planner.proposed.setup.controller,
        pool_count: planner.proposed.objects.pools.len(),
        workloads,
        notes,
        incomplete_because,
    })
}

/// The namespaces, of those asked about, whose rules the files change.
fn changed_namespaces(inputs: &Inputs, inventory: &Inventory) -> BTreeSet<String> {
    let index = NodeIndex::new(&[]);
    let Planner { today, proposed, .. } = Planner::new(inputs, inventory, &index);
    let names = today.objects.namespaces.keys().filter(|name| inputs.is_chosen(name));
    names.filter(|name| today.scope(name) != proposed.scope(name)).map(|&name| name.to_owned()).collect()
}

/// Chooses between the model and a dry run, and compares today's rules with the proposed ones.
pub(crate) struct Planner<'a> {
    inputs: &'a Inputs<'a>,
    today: Model<'a>,
    pub proposed: Model<'a>,
    /// The proposed rules, if namespaces keep what their proposed copies omit.
    if_kept: Option<Model<'a>>,
    changes: what_if::CapacityChanges<'a>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(inputs: &'a Inputs<'a>, inventory: &'a Inventory, nodes: &'a NodeIndex<'a>) -> Self {
        let model = |objects| Model::new(inputs.assumptions, inventory, objects, nodes);
        let (today, proposed) = (model(inventory.today()), model(inventory.proposed()).proposing());
        let if_kept = inventory.proposed_if_kept().map(|objects| model(objects).proposing());
        Self { inputs, changes: what_if::CapacityChanges::new(&today, &proposed), today, proposed, if_kept }
    }

    pub(crate) async fn admit(&self, workload: &Workload) -> Admission {
        self.admit_under(&self.proposed, workload).await
    }

    async fn admit_under(&self, model: &Model<'_>, workload: &Workload) -> Admission {
        let is_what_if = || {
            self.today.differs(model, workload)
                || self.changes.is_named_by(workload)
                || model.inventory.is_new_namespace(&workload.meta.namespace)
        };
        // Only its kubelet may create a mirror pod.
        match self.inputs.cluster.filter(|_| !is_what_if() && !workload.meta.is_mirror()) {
            Some(cluster) => live::admit(cluster.client, model, workload).await,
            None => model.admit(workload),
        }
    }

    /// The plan of a workload to which [`Self::admit`] gave `admission`, under both readings of its Namespace.
    pub(crate) async fn describe(&self, workload: &Workload, admission: &Admission) -> WorkloadPlan {
        let plan = self.describe_under(&self.proposed, workload, admission);
        match self.if_kept.as_ref().filter(|model| model.differs(&self.proposed, workload)) {
            Some(model) => {
                plan.or_if_kept(self.describe_under(model, workload, &self.admit_under(model, workload).await))
            }
            None => plan,
        }
    }

    fn describe_under(&self, model: &Model, workload: &Workload, admission: &Admission) -> WorkloadPlan {
        let (kind, index) = (workload.kind, model.nodes);
        let (nodes, template_nodes) = (admission.nodes(kind, index), nodes_for(kind, &workload.pod.placement, index));
        let pools = admission.pools(&model.objects.pools);
        // A refused pod is never created, so it is not stranded.
        let stranded = if admission.refusals.is_empty() { template_nodes.without(&nodes).len() } else { 0 };
        let mut plan = WorkloadPlan {
            kind,
            namespace: workload.meta.namespace.clone(),
            name: workload.meta.name.clone(),
            path: workload.path.clone(),
            location: workload.location.clone(),
            source: admission.method,
            admitted: admission.verdict(),
            reasons: admission.refusals.iter().chain(&admission.unknowns).cloned().collect(),
            warnings: admission.warnings.iter().cloned().chain(workload.selector_without_value()).collect(),
            additions: admission.additions.clone(),
            stranded: (kind == Kind::DaemonSet).then_some(stranded),
            missed: (kind == Kind::DaemonSet).then(|| nodes.without(&template_nodes).len()),
            stranded_pools: Vec::new(),
            missed_pools: Vec::new(),
            rollout: stages::stages(model, workload, &nodes),
            problems: Vec::new(),
            if_kept: None,
            change: None,
            nodes,
            pools,
            template_nodes,
        };
        if kind == Kind::DaemonSet && admission.refusals.is_empty() && !model.follows_admission(workload) {
            let by_template = pools::eligible(&model.objects.pools, &workload.pod.placement);
            plan.stranded_pools = admission.stranded_pools(&model.objects.pools, &workload.pod.placement);
            plan.missed_pools = pools::without(&plan.pools, &by_template);
        }
        plan.change = self.change(model, workload, admission, &plan);
        if self.today.differs(model, workload) {
            plan.warnings.splice(..0, model.side_effects(&self.today, workload, admission));
        }
        let mut plan = model.under_controller(workload, plan);
        plan.find_problems(model);
        plan
    }

    /// What holds for the whole report.
    pub(crate) fn notes(&self, used_model: bool) -> Vec<Note> {
        let Model { inventory, nodes, .. } = &self.proposed;
        let mut notes = self.proposed.notes(used_model, |name| self.inputs.is_chosen(name));
        notes.extend(what_if::omissions(self.inputs, &self.today, &self.proposed));
        notes.extend(
            self.proposed.objects.policies.iter().flat_map(|policy| policy_slips::denies_only_empty_value(policy)),
        );
        if nodes.all().is_empty() {
            let note = Note::new(Code::NoNodes, "no Node was read, so where pods land is not known");
            notes.push(if self.inputs.cluster.is_some() { note } else { note.fix("add them with -f, or use --live") });
        }
        if used_model {
            let others = some_of(inventory.pod_hooks().filter(|hook| !hook.is_berths()).map(|hook| &hook.name), 3);
            let others = if others.is_empty() { others } else { format!(" ({others})") };
            let note = Note::new(Code::OtherAdmission, format!("other webhooks{others} are not modelled"));
            notes.push(if self.inputs.cluster.is_some() { note } else { note.fix("--live asks the API server") });
        }
        notes
    }
}
