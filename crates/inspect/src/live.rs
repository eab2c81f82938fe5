//! Admission by the API server itself: a dry run under the caller's identity.
//!
//! The model still runs, to name the rule behind what the dry run shows, and to answer when the
//! dry run fails for a cause that says nothing about the pod.

use berth_cluster::{ApiError, Client, ErrorKind, Refusal, dry_run};
use berth_placement::{Adjustment, Placement, Term};

use crate::admission::{Admission, adjusted};
use crate::model::Model;
use crate::read::Workload;
use crate::{Addition, Code, Item, Kind, Method, Note, Origin};

pub(crate) async fn admit(client: &Client, model: &Model<'_>, workload: &Workload) -> Admission {
    let mut modelled = model.admit(workload);
    match ask_api_server(client, model, workload).await {
        Ok((placement, extra_selectors, seen)) => {
            let additions = attribute(&seen, workload, &modelled.additions);
            let mut warnings = modelled.warnings;
            warnings.retain(|note| !matches!(note.code, Code::InTreeRefuses | Code::NamespaceExempt));
            let (method, refusals, unknowns) = (Method::Live, Vec::new(), Vec::new());
            Admission { method, placement, extra_selectors, additions, refusals, unknowns, warnings }
        }
        Err(error) => {
            if let Some(fix) = inconclusive(&error, model, workload, &modelled) {
                let message = format!("the dry run gave no answer, so the model did: {error}");
                modelled.unknowns.insert(0, Note::new(Code::DryRunInconclusive, message).fix(fix));
            } else {
                // The in-tree plugins' messages name neither the rule nor the offender. The model's do.
                let message = error.to_string();
                modelled.refusals.retain(|known| !message.contains(&known.message));
                modelled.refusals.insert(0, Note::new(Code::Refused, message));
                (modelled.method, modelled.unknowns) = (Method::Live, Vec::new());
            }
            modelled
        }
    }
}

/// The admitted placement, the selectors that hold beside it, and all that admission changed.
async fn ask_api_server(
    client: &Client,
    model: &Model<'_>,
    workload: &Workload,
) -> Result<(Placement, Placement, Adjustment), ApiError> {
    let template = &workload.pod.placement;
    if workload.kind != Kind::DaemonSet {
        let admitted = dry_run::admit(client, &workload.meta.namespace, &workload.new_pod()?).await?;
        let seen = Adjustment::observed(template, &admitted);
        return Ok((admitted, Placement::default(), seen));
    }
    let seen = dry_run::probe(client, &workload.daemon_template()?, model.nodes.all()).await?;
    let (placement, extra_selectors) = adjusted(template, &seen);
    Ok((placement, extra_selectors, seen))
}

/// What to do about a failure that is no verdict on the pod, or `None` if it is one.
pub(crate) fn inconclusive(
    error: &ApiError,
    model: &Model,
    workload: &Workload,
    modelled: &Admission,
) -> Option<&'static str> {
    let refusal = match error.kind() {
        ErrorKind::Refused(refusal) => refusal,
        ErrorKind::NamespaceTerminating => return None,
        _ => return Some("try again"),
    };
    match refusal {
        Refusal::CreateForbidden => return Some("a dry run needs the permission to create pods"),
        Refusal::OwnerForbidden => return Some("this dry run needs the permission to update daemonsets/finalizers"),
        Refusal::QuotaExceeded | Refusal::QuotaTooSmall => {
            return Some("a full quota refuses dry runs, and new pods too: free or raise it");
        }
        Refusal::QuotaUncounted => return Some("try again once the quota has been counted"),
        Refusal::WebhookUnavailable => return Some("try again once that webhook is up"),
        Refusal::DryRunUnsupported => return Some("have that webhook declare its sideEffects"),
        Refusal::Denied => {}
    }
    let message = error.to_string();
    let is_missing = |name: &String| {
        message.contains(&format!("serviceaccount \"{name}\" not found"))
            || message.contains(&format!("no PriorityClass with name {name} "))
    };
    if model.inventory.prerequisites.iter().any(is_missing) {
        return Some("apply the ServiceAccount or PriorityClass in the files first");
    }
    // Berth's webhook waives the daemon tolerations for a DaemonSet controller, which the caller is not.
    let mut as_caller = workload.pod.clone();
    as_caller.from_daemon_set_controller = false;
    let as_caller = model.admit_pod(&model.scope(&workload.meta.namespace), as_caller, &workload.needs);
    let is_about_identity = modelled.refusals.is_empty()
        && message.contains(".berth.dev")
        && as_caller.refusals.iter().any(|reason| message.contains(&reason.message));
    is_about_identity.then_some("only a DaemonSet controller may give a pod the daemon tolerations here")
}

/// Credits each change to the rule that the model expects it from, else to "another admission step".
fn attribute(seen: &Adjustment, workload: &Workload, expected: &[Addition]) -> Vec<Addition> {
    // No API says whether this plugin is on, but its tolerations give it away.
    let extended = workload.needs.tolerate_extended_resources(&mut Placement::default());
    let extended: Vec<_> = extended.into_iter().map(Item::from).collect();

    let mut additions = Vec::new();
    let mut affinity = seen.affinity.clone();
    for addition in expected {
        if let (Item::NodeAffinity(added), Some(found)) = (&addition.item, &seen.affinity)
            && added.terms.iter().flat_map(Term::requirements).all(|requirement| found.mentions(requirement))
        {
            additions.push(addition.clone());
            affinity = affinity.and_then(|rest| rest.retaining(|requirement| !added.mentions(requirement)));
        }
    }
    let Adjustment { node_name, node_selector, tolerations, dropped_tolerations, .. } = seen.clone();
    let rest = Item::all(&Placement { node_name, node_selector, affinity, tolerations });
    for item in rest.into_iter().chain(dropped_tolerations.into_iter().map(Item::RemovedToleration)) {
        let origin = match expected.iter().find(|addition| addition.item == item) {
            Some(addition) => addition.origin.clone(),
            None if extended.contains(&item) => Origin::ExtendedResourceToleration,
            None => Origin::Other,
        };
        additions.push(Addition { item, origin });
    }
    additions
}
