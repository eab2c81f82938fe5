//! `berth audit`: whether Berth is healthy and anything is stuck, in a cluster or a dump. It stores nothing.
//!
//! Pods pass through one at a time and are not kept, so memory grows with the findings and not with the cluster.

mod admission_policies;
mod controller;
mod critical;
mod daemon_sets;
mod finding;
mod installation;
mod missing_objects;
mod owners;
mod pods;
mod pools;
mod rollouts;
mod rules;
mod workloads;

use berth_cluster::{Query, Resource};
use jiff::Timestamp;
use serde::Serialize;

pub use finding::{Check, Finding, Severity, Subject};

use self::daemon_sets::DaemonSets;
use self::installation::Health;
use self::missing_objects::MissingObjects;
use self::owners::Owners;
use self::pods::Pods;
use self::rollouts::Rollouts;
use crate::model::Model;
use crate::nodes::NodeIndex;
use crate::read::{ExistingPod, Inventory, Unreadable, Workload};
use crate::{API_VERSION, Controller, Error, Inputs, Kind, Note};

/// Roles that were made for earlier releases list no other workloads, so lacking one of those is no finding.
const REQUIRED_KINDS: [Kind; 2] = [Kind::DaemonSet, Kind::Deployment];

/// The report of `berth audit`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    api_version: &'static str,
    kind: &'static str,
    /// Whether every check had all that it needs. Only then does "no findings" mean that all is well.
    pub complete: bool,
    /// How many nodes were read.
    pub node_count: usize,
    /// How many pods were read.
    pub pod_count: usize,
    /// Who places daemon pods.
    pub controller: Controller,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// What was not checked, and what is worth knowing without being wrong.
    pub notes: Vec<Note>,
}

/// Audits the cluster if there is one, and else the files, leaving out the `ignored` checks.
pub async fn audit(inputs: &Inputs<'_>, ignored: &[Check]) -> Result<Audit, Error> {
    let only = inputs.only_namespace();
    let (mut inventory, mut notes) = read(inputs).await?;
    let all_nodes = inventory.take_nodes();
    let index = NodeIndex::new(&all_nodes);
    let today = Model::new(inputs.assumptions, &inventory, inventory.proposed(), &index);
    let model = Model::new(inputs.assumptions, &inventory, inventory.proposed(), &index).proposing();
    let mut workloads = inventory.workloads();
    workloads.retain(|workload| inputs.is_chosen(&workload.meta.namespace) && is_audited(workload));

    let mut findings = Vec::new();
    if let Some(cluster) = inputs.cluster {
        match installation::webhook_health(cluster, &today, only).await {
            Health::Fine => {}
            Health::Down(finding) => findings.push(finding),
            Health::Unchecked(note) => notes.push(note),
        }
    }
    let admitted = workloads::admit_all(inputs.cluster, &today, &model, &workloads, !findings.is_empty()).await;

    let owners = Owners::new(&workloads);
    let (mut daemon_sets, mut pods) = (DaemonSets::new(&model, &admitted), Pods::new(&model, &owners));
    let mut rollouts = Rollouts::new(&model, &owners, inputs.cluster.map(|_| Timestamp::now()));
    let mut missing_objects = inputs.cluster.is_none().then(|| MissingObjects::new(&model, &workloads));
    let mut pod_count = 0;
    let each = |pod: ExistingPod| {
        if inputs.is_chosen(&pod.meta.namespace) {
            pod_count += 1;
            pods.check(&pod);
            rollouts.record(&pod);
            if let Some(missing_objects) = &mut missing_objects {
                missing_objects.record(&pod);
            }
            daemon_sets.count(pod);
        }
    };
    let unreadable_pods = match &inputs.cluster {
        Some(cluster) => cluster.pods(Query::all(Resource::PODS).within(only), each).await?,
        None => inputs.files.pods(inputs.default_namespace(), each).map(|()| None)?,
    };
    let saw_all_pods = unreadable_pods.is_none() && (inputs.cluster.is_some() || pod_count > 0);

    let is_empty = inputs.cluster.is_none() && pod_count == 0 && workloads.is_empty();
    if let Some(name) = only.filter(|name| is_empty && !model.objects.namespaces.contains_key(name)) {
        return Err(Error::NotFound(format!("namespace {name}")));
    }
    notes.extend(missing_objects.map(MissingObjects::notes).unwrap_or_default());

    let (critical, advice) = critical::check(&model, &workloads);
    let (unsupported, switching_advice) = admission_policies::annotations(&model, only);
    findings.extend(critical.into_iter().chain(unsupported).chain(admission_policies::missing_part(&model)));
    findings.extend(installation::coverage(&model, only));
    findings.extend(controller::check(inputs.cluster, &model, &workloads).await);
    findings.extend(rules::check(&model, only));
    findings.extend(admitted.iter().filter_map(|admitted| workloads::check(&model, admitted)));
    findings.extend(admitted.iter().filter_map(|admitted| workloads::shut_out(&model, admitted)));
    findings.extend(pools::check(&model, if only.is_none() { &workloads } else { &[] }));
    findings.extend(daemon_sets.findings(saw_all_pods));
    findings.extend(rollouts.findings(&workloads));
    findings.extend(pods.findings());
    findings.retain(|finding| !ignored.contains(&finding.code));
    if findings.iter().any(|finding| finding.code == Check::NoNodeSatisfies) {
        findings.extend(inventory.pools.unreadable.iter().map(|it| unreadable_finding(it, only)));
    }
    findings.extend(inventory.unreadable.iter().chain(&unreadable_pods).map(|it| unreadable_finding(it, only)));
    findings.sort();
    notes.extend(model.dry_run_note());
    let complete = notes.is_empty() && !findings.iter().any(|finding| finding.code == Check::Unreadable);
    notes.extend(advice.into_iter().filter(|_| !ignored.contains(&Check::NamespaceNotExempt)));
    notes.extend(switching_advice.into_iter().filter(|_| !ignored.contains(&Check::AdmissionPolicyLimit)));
    if only.is_none() && inventory.has_all(Resource::NAMESPACES) {
        notes.extend(rules::unused_policies(&model));
    }
    Ok(Audit {
        api_version: API_VERSION,
        kind: "Audit",
        complete,
        node_count: all_nodes.len(),
        pod_count,
        controller: model.setup.controller,
        findings,
        notes,
    })
}

/// Everything but the pods, and notes on what of it could not be used.
async fn read(inputs: &Inputs<'_>) -> Result<(Inventory, Vec<Note>), Error> {
    inputs.files.require_objects()?;
    let kinds: Vec<_> = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Pod).collect();
    let mut inventory = inputs.files.inventory(&kinds, inputs.default_namespace())?;
    let mut notes = Vec::new();
    if let Some(cluster) = &inputs.cluster {
        let only = inputs.only_namespace();
        cluster.cluster_objects(&mut inventory, &only.map(str::to_owned).into_iter().collect()).await?;
        if let Some(name) = only.filter(|name| inventory.is_new_namespace(name)) {
            return Err(Error::NotFound(format!("namespace {name}")));
        }
        inventory.require_namespaces(&inputs.assumptions.cover)?;
        cluster.pools(&mut inventory.pools).await?;
        let (required, further): (Vec<_>, Vec<_>) = kinds.iter().partition(|kind| REQUIRED_KINDS.contains(kind));
        cluster.workloads(&mut inventory, &required, only, is_audited).await?;
        let known = inventory.unreadable.len();
        cluster.workloads(&mut inventory, &further, only, is_audited).await?;
        notes.extend(inventory.unreadable.extract_if(known.., |it| it.is_forbidden).map(|it| Note::from(&it)));
    }
    notes.append(&mut inventory.installation.notes);
    Ok((inventory, notes))
}

/// Whether it will make further pods, and is no other workload's to control.
fn is_audited(workload: &Workload) -> bool {
    let meta = &workload.meta;
    meta.controller_kind().is_none()
        && meta.deletion_timestamp.is_none()
        && !workload.state.is_finished()
        && !workload.is_canary()
}

fn unreadable_finding(unreadable: &Unreadable, only: Option<&str>) -> Finding {
    let resource = unreadable.resource.to_string();
    let narrower = if only.is_some() { "" } else { "; -n narrows an audit to one namespace" };
    let fix = format!("audit again with the RBAC permission to list {resource}{narrower}");
    Check::Unreadable.warning(&Subject::new(None, "APIResource", &resource), Note::from(unreadable).message, fix)
}
