//! `berth audit`: what is wrong with placement in a cluster or a dump. It only reads.
//!
//! Pods pass through one at a time and are not kept, so memory grows with the findings and not with the cluster.

mod critical;
mod daemon_sets;
mod finding;
mod missing_objects;
mod pods;
mod rules;

use berth_cluster::{Query, Resource};
use serde::Serialize;

pub use finding::{Check, Finding, Severity, Subject};

use self::daemon_sets::DaemonSets;
use self::missing_objects::MissingObjects;
use self::pods::Pods;
use crate::model::Model;
use crate::nodes::NodeIndex;
use crate::read::{ExistingPod, Unreadable};
use crate::{API_VERSION, Error, Inputs, Kind, Note};

/// Deployments are read only to find the node autoscalers.
const KINDS: [Kind; 2] = [Kind::DaemonSet, Kind::Deployment];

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
    /// The worst first.
    pub findings: Vec<Finding>,
    /// What a dump lacks.
    pub notes: Vec<Note>,
}

/// Audits the cluster if there is one, and else the files, leaving out the `ignored` checks.
pub async fn audit(inputs: &Inputs<'_>, ignored: &[Check]) -> Result<Audit, Error> {
    inputs.files.require_objects()?;
    let only = inputs.only_namespace();
    let mut inventory = inputs.files.inventory(&KINDS, inputs.default_namespace())?;
    if let Some(cluster) = &inputs.cluster {
        cluster.cluster_objects(&mut inventory, &only.map(str::to_owned).into_iter().collect()).await?;
        if let Some(name) = only.filter(|name| inventory.is_new_namespace(name)) {
            return Err(Error::NotFound(format!("namespace {name}")));
        }
        cluster.workloads(&mut inventory, &KINDS, only, |_| true).await?;
    }
    let all_nodes = inventory.take_nodes();
    let index = NodeIndex::new(&all_nodes);
    let (assumptions, objects) = (inputs.assumptions, inventory.proposed());
    let model = Model { assumptions, inventory: &inventory, objects, nodes: &index };
    let mut workloads = inventory.workloads();
    workloads.retain(|workload| inputs.is_chosen(&workload.meta.namespace) && !workload.is_canary());

    let (mut daemon_sets, mut pods, mut pod_count) = (DaemonSets::new(&model, &workloads), Pods::new(&model), 0);
    let mut missing_objects = inputs.cluster.is_none().then(|| MissingObjects::new(&model, &workloads));
    let each = |pod: ExistingPod| {
        if inputs.is_chosen(&pod.meta.namespace) {
            pod_count += 1;
            pods.check(&pod);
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
    let notes = missing_objects.map(MissingObjects::notes).unwrap_or_default();

    let mut findings = rules::check(&model, only);
    findings.extend(critical::check(&model, &workloads));
    findings.extend(daemon_sets.findings(saw_all_pods));
    findings.extend(pods.findings());
    findings.retain(|finding| !ignored.contains(&finding.code));
    findings.extend(inventory.unreadable.iter().chain(&unreadable_pods).map(unreadable_finding));
    findings.sort();
    let complete = notes.is_empty() && !findings.iter().any(|finding| finding.code == Check::Unreadable);
    Ok(Audit {
        api_version: API_VERSION,
        kind: "Audit",
        complete,
        node_count: all_nodes.len(),
        pod_count,
        findings,
        notes,
    })
}

fn unreadable_finding(unreadable: &Unreadable) -> Finding {
    let resource = unreadable.resource.to_string();
    let fix = format!("audit again with the RBAC permission to list {resource}; -n narrows an audit to one namespace");
    Check::Unreadable.warning(&Subject::new(None, "APIResource", &resource), Note::from(unreadable).message, fix)
}
