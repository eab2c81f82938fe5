//! The running pods that may be outside the rules, by controller.

use std::collections::{BTreeMap, HashMap};

use berth_cluster::{Query, Resource};
use berth_placement::admission::Reason;
use berth_placement::policy::Mode;
use berth_placement::{Exclusion, Node, Placement};
use futures_util::{StreamExt, stream};

use super::EvictOptions;
use crate::admission::Admission;
use crate::model::Model;
use crate::plan::DRY_RUNS_AT_ONCE;
use crate::read::{ExistingPod, Reader, Workload};
use crate::violations::{describe, violations};
use crate::{Error, Kind, Method, Subject, Target, live};

/// A pod that may be outside the rules, until dry runs tell.
pub(super) struct Suspect {
    pub pod: ExistingPod,
    /// The first enforced rule that the model says it breaks.
    pub violation: Option<String>,
    /// Why the probe of its DaemonSet excludes its node.
    pub exclusion: Option<String>,
}

/// What would replace a pod.
pub(super) enum Controller {
    /// A workload whose template Berth can read.
    Known(Box<Workload>),
    /// An object of this kind, whose template Berth cannot read.
    Unknown(String),
    /// The kubelet, which runs the static pod whatever becomes of its mirror.
    Kubelet,
    /// Nothing: the pod has no controller, or that has been deleted.
    None,
}

/// The suspects of one controller, or a single pod that has none.
pub(super) struct Group {
    pub subject: Subject,
    pub controller: Controller,
    pub suspects: Vec<Suspect>,
}

/// The groups that `options` choose, by namespace, kind and name.
pub(super) async fn find(
    cluster: Reader<'_>,
    model: &Model<'_>,
    options: &EvictOptions<'_>,
) -> Result<Vec<Group>, Error> {
    let probes = probe_daemon_sets(cluster, model, options.target).await;
    let (mut scopes, mut by_controller) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
    let each = |pod: ExistingPod| {
        let Some(node) = pod.bound_to().filter(|_| pod.is_live()).and_then(|name| model.nodes.get(name)) else {
            return;
        };
        if options.target.is_some_and(|target| target.kind == Kind::Pod && target.name != pod.meta.name) {
            return;
        }
        let scope = scopes.entry(pod.meta.namespace.clone()).or_insert_with(|| model.scope(&pod.meta.namespace));
        let enforced = |(reason, mode): (Reason, Mode)| (mode == Mode::Enforce).then(|| describe(&reason));
        let violation = violations(model, scope, &pod).find_map(enforced);
        let (exclusion, is_unprobed) = match pod.meta.daemon_set().and_then(|owner| probes.get(owner.uid.as_str())) {
            Some(probe) if probe.method != Method::Live || !probe.refusals.is_empty() => (None, true),
            Some(probe) => {
                let exclusion = exclusion_of(&pod, &probe.placement, node);
                (
                    exclusion.or_else(|| probe.extra_selectors.unmet_selectors(node).next()).map(describe_exclusion),
                    false,
                )
            }
            None => (None, false),
        };
        if violation.is_some() || exclusion.is_some() || is_unprobed {
            let owner = pod.meta.controller().filter(|_| !pod.meta.is_mirror());
            let (kind, name) = owner.map_or(("Pod", &pod.meta.name), |owner| (&owner.kind, &owner.name));
            let key = (Subject::new(Some(&pod.meta.namespace), kind, name), owner.map(|owner| owner.uid.clone()));
            by_controller.entry(key).or_default().push(Suspect { pod, violation, exclusion });
        }
    };
    if let Some(unreadable) = cluster.pods(Query::all(Resource::PODS).within(options.namespace), each).await? {
        return Err(unreadable.into());
    }

    let mut groups = Vec::new();
    for ((subject, _), suspects) in by_controller {
        let Some(Suspect { pod, .. }) = suspects.first() else { continue };
        let controller = controller_of(cluster, pod).await?;
        if options.target.is_none_or(|target| belongs_to(target, &controller)) {
            groups.push(Group { subject, controller, suspects });
        }
    }
    Ok(groups)
}

/// What admission does today to the pods of each DaemonSet that `target` may concern, by UID.
async fn probe_daemon_sets<'a>(
    cluster: Reader<'_>,
    model: &Model<'a>,
    target: Option<&Target>,
) -> HashMap<&'a str, Admission> {
    let is_chosen = |set: &&Workload| {
        !set.is_canary() && target.is_none_or(|target| target.kind == Kind::Pod || *target == set.target())
    };
    let sets = model.inventory.workloads().into_iter().filter(is_chosen).enumerate();
    let probes = stream::iter(sets).map(async |(done, set)| {
        (cluster.progress)("probing DaemonSets", done);
        (set.meta.uid.as_deref().unwrap_or_default(), live::admit(cluster.client, model, set).await)
    });
    probes.buffered(DRY_RUNS_AT_ONCE).collect().await
}

/// Reads the pod's controller as it is now.
pub(super) async fn controller_of(cluster: Reader<'_>, pod: &ExistingPod) -> Result<Controller, Error> {
    let (owner, kind) = match (pod.meta.controller(), pod.meta.controller_kind()) {
        _ if pod.meta.is_mirror() => return Ok(Controller::Kubelet),
        (None, _) => return Ok(Controller::None),
        (Some(owner), Some(kind @ (Kind::DaemonSet | Kind::ReplicaSet | Kind::StatefulSet | Kind::Job))) => {
            (owner, kind)
        }
        (Some(owner), _) => return Ok(Controller::Unknown(owner.kind.clone())),
    };
    let workload = cluster.get_workload(&Target { kind, name: owner.name.clone() }, &pod.meta.namespace).await?;
    let is_owner =
        |found: &Workload| found.meta.uid.as_ref() == Some(&owner.uid) && found.meta.deletion_timestamp.is_none();
    Ok(workload.filter(is_owner).map_or(Controller::None, |workload| Controller::Known(Box::new(workload))))
}

/// Whether the pods of `controller` are those of `target`, directly or as a Deployment's and a CronJob's are.
fn belongs_to(target: &Target, controller: &Controller) -> bool {
    match controller {
        // Every other pod was passed over as it was read.
        _ if target.kind == Kind::Pod => true,
        Controller::Known(workload) => {
            let parent = workload.meta.controller_kind().zip(workload.meta.controller());
            *target == workload.target()
                || parent.is_some_and(|(kind, owner)| kind == target.kind && owner.name == target.name)
        }
        Controller::Unknown(_) | Controller::Kubelet | Controller::None => false,
    }
}

/// Why a new pod with the placement `admitted` could not be on `node`, where `pod` runs.
///
/// A taint counts only if `pod` tolerates it. Any other came after the pod, and is no matter of admission.
pub(super) fn exclusion_of<'a>(pod: &ExistingPod, admitted: &'a Placement, node: &'a Node) -> Option<Exclusion<'a>> {
    admitted.exclusions(node).find(|exclusion| match exclusion {
        Exclusion::Taint(taint) => {
            pod.pod.placement.tolerates(taint) && !admitted.tolerations.iter().any(|new| new.might_tolerate(taint))
        }
        _ => true,
    })
}

pub(super) fn describe_exclusion(exclusion: Exclusion<'_>) -> String {
    format!("admission now excludes its node, by {exclusion}")
}
