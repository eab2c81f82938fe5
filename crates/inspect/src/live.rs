//! Admission by the API server itself: a dry run under the caller's identity, which Berth's webhook
//! judges as the real requester's.
//!
//! The model still runs, to name the rule behind what the dry run shows, and to answer when the
//! dry run fails for a cause that says nothing about the pod.

use berth_cluster::{ApiError, Client, ErrorKind, Refusal, dry_run};
use berth_placement::{Adjustment, Node, Placement, Term};

use crate::admission::{Admission, adjusted};
use crate::model::Model;
use crate::read::Workload;
use crate::requester::Ownership;
use crate::{Addition, Code, Item, Kind, Method, Note, Origin};

pub(crate) async fn admit(client: &Client, model: &Model<'_>, workload: &Workload) -> Admission {
    try_admit(client, model, workload).await.0
}

/// Also returns the failure of a dry run that gave no verdict.
pub(crate) async fn try_admit(
    client: &Client,
    model: &Model<'_>,
    workload: &Workload,
) -> (Admission, Option<ApiError>) {
    let mut modelled = model.admit(workload);
    let error = match ask_api_server(client, model, workload).await {
        Ok((placement, extra_selectors, seen)) => {
            let additions = attribute(&seen, workload, &modelled.additions);
            // Whatever else adds to the pod may be what reads the annotations.
            let has_other_source = additions.iter().any(|addition| addition.origin == Origin::Other);
            let mut warnings = modelled.warnings;
            warnings.retain(|note| match note.code {
                Code::InTreeRefuses | Code::NamespaceExempt => false,
                Code::PluginOff => !has_other_source,
                _ => true,
            });
            let (method, refusals, unknowns) = (Method::Live, Vec::new(), Vec::new());
            return (Admission { method, placement, extra_selectors, additions, refusals, unknowns, warnings }, None);
        }
        Err(error) => error,
    };
    let Some(fix) = inconclusive(&error, model, workload, &modelled) else {
        // The in-tree plugins' messages name neither the rule nor the offender. The model's do.
        let message = error.to_string();
        modelled.refusals.retain(|known| !message.contains(&known.message));
        modelled.refusals.insert(0, Note::new(Code::Refused, message));
        modelled.warnings.retain(|note| note.code != Code::PluginOff);
        (modelled.method, modelled.unknowns) = (Method::Live, Vec::new());
        return (modelled, None);
    };
    if error.kind() == ErrorKind::Refused(Refusal::CreateForbidden) && modelled.unknowns.is_empty() {
        // A read-only caller has every rule at hand, and is told so once.
        model.was_dry_run_forbidden.set(true);
    } else {
        let message = format!("the dry run gave no answer, so the model did: {error}");
        modelled.unknowns.insert(0, Note::new(Code::DryRunInconclusive, message).fix(fix));
    }
    (modelled, Some(error))
}

/// The admitted placement, the selectors that hold beside it, and all that admission changed.
async fn ask_api_server(
    client: &Client,
    model: &Model<'_>,
    workload: &Workload,
) -> Result<(Placement, Placement, Adjustment), ApiError> {
    let template = &workload.pod.placement;
    if workload.kind != Kind::DaemonSet {
        let admitted = dry_run::admit(client, &workload.meta.namespace, &model.dry_run_pod(workload)?).await?;
        let seen = Adjustment::observed(template, &admitted);
        return Ok((admitted, Placement::default(), seen));
    }
    // Affinity counts only once a pinned pod has shown it, so a caller who can see no node needs one to pin to.
    let stand_in = [Node { name: "berth-dry-run".to_owned(), ..Node::default() }];
    let nodes = if model.nodes.all().is_empty() { &stand_in } else { model.nodes.all() };
    let probe = async |ownership| dry_run::probe(client, &model.dry_run_template(workload, ownership)?, nodes).await;
    let seen = match probe(Ownership::Owned).await {
        Err(error) if error.kind() == ErrorKind::Refused(Refusal::OwnerForbidden) => probe(Ownership::Unowned).await?,
        seen => seen?,
    };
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
    if (workload.path.is_some() && error.is_invalid_pod())
        || (workload.has_placeholder() && modelled.refusals.is_empty())
    {
        return Some("correct the template, unless its controller completes it");
    }
    if model.inventory.prerequisites.iter().any(|name| error.is_for_lack_of(name)) {
        return Some("apply the ServiceAccount or PriorityClass in the files first");
    }
    // An older webhook judges the caller, and waives the daemon tolerations only for a DaemonSet controller.
    let mut as_caller = workload.pod.clone();
    as_caller.from_daemon_set_controller = false;
    let as_caller = model.admit_pod(&model.scope(&workload.meta.namespace), as_caller, &workload.needs);
    let is_about_identity = modelled.refusals.is_empty()
        && error.names_berth()
        && as_caller.refusals.iter().any(|reason| error.to_string().contains(&reason.message));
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
    // A dry run's preferences are not read, as they exclude no node.
    additions
        .extend(expected.iter().filter(|addition| matches!(addition.item, Item::PreferredNodeAffinity(_))).cloned());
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
