//! Whether Berth itself is healthy: the webhook answers and covers what the policies match.

use std::collections::BTreeMap;

use berth_placement::installation::{Coverage, Hooks, NAMESPACE, SETTINGS_NAME};
use berth_placement::policy::Mode;

use super::{Check, Finding, Severity, Subject};
use crate::model::Model;
use crate::read::{QueryResult, Reader};
use crate::{Code, Enforcement, Note, some_of};

/// Another admission step can stop a query in one namespace, so a few are tried.
const QUERIES: usize = 3;

/// What asking the webhook has shown.
pub(super) enum Health {
    /// It answers, or has nothing to answer for.
    Fine,
    Down(Finding),
    Unchecked(Note),
}

fn configuration() -> Subject {
    Subject::new(None, "MutatingWebhookConfiguration", "berth")
}

/// Only a call through the API server shows a firewall, a wrong port or an untrusted certificate. A caller
/// who may not create pods gets what the Service's endpoints say.
pub(super) async fn webhook_health(cluster: Reader<'_>, model: &Model<'_>, only: Option<&str>) -> Health {
    let Some(hooks) = model.setup.coverage.hooks() else { return Health::Fine };
    let covered = model.objects.namespaces.values().filter(|it| hooks.namespace_selector.matches(&it.labels));
    let mut names: Vec<_> = covered.map(|namespace| namespace.name.as_str()).collect();
    names.sort_by_key(|name| *name != only.unwrap_or("default"));
    let mut why_not = None;
    for name in names.into_iter().take(QUERIES) {
        match cluster.query_webhook(name).await {
            QueryResult::Reply(_) => return Health::Fine,
            QueryResult::Unreachable(error) => return down(model, hooks, &error.to_string()),
            // The API server would have refused the pod if an older webhook had not admitted it.
            QueryResult::PassedBy if hooks.fails_closed => return Health::Fine,
            QueryResult::PassedBy if model.setup.published.is_some() && hooks.object_selector.is_empty() => {
                return down(model, hooks, "a dry run was admitted without its answer");
            }
            QueryResult::PassedBy => why_not = Some("it fails open, and has published no settings".to_owned()),
            QueryResult::NotAsked(error) => why_not = Some(error.to_string()),
        }
    }
    let Some(why_not) = why_not else { return Health::Fine };
    let is_ready = match &hooks.service {
        Some(service) => cluster.has_ready_endpoint(service).await,
        None => None,
    };
    if is_ready == Some(false) {
        return down(model, hooks, "its Service has no ready endpoint");
    }
    // A ready replica may still be out of the API server's reach.
    let known = if is_ready.is_some() { ", only that it has a ready replica" } else { "" };
    let message = format!("whether Berth's webhook answers was not checked{known}: {why_not}");
    Health::Unchecked(Note::new(Code::WebhookUnchecked, message))
}

fn down(model: &Model, hooks: &Hooks, cause: &str) -> Health {
    let (severity, effect) = match (hooks.fails_closed, model.setup.mode) {
        (true, _) => (Severity::Error, "every new pod in the namespaces that it covers is refused"),
        (false, Mode::Enforce) => (Severity::Error, "new pods are admitted unchecked"),
        (false, Mode::Warn) => (Severity::Warning, "it gives no warnings"),
    };
    let (subject, fix) = match &hooks.service {
        Some(service) => (
            Subject::new(Some(&service.namespace), "Deployment", &service.name),
            format!(
                "look at its pods and their logs (kubectl -n {} describe pods); if they are Ready, \
                 let the API server reach their port",
                service.namespace
            ),
        ),
        None => (configuration(), "start berth webhook, or correct the URL and the caBundle here".to_owned()),
    };
    let fix = format!("{fix}; docs/operations.md tells how to turn it off in an emergency");
    let message = format!("Berth's webhook does not answer, so {effect}: {cause}");
    Health::Down(Finding { severity, ..Check::WebhookDown.error(&subject, message, fix) })
}

/// Faults in what the API server sends to the webhook.
pub(super) fn coverage(model: &Model, only: Option<&str>) -> Vec<Finding> {
    let mut findings = policies_not_enforced(model, only);
    match &model.setup.coverage {
        Coverage::Registered(hooks) => findings.extend(bypassable(hooks)),
        Coverage::Unregistered if model.setup.published.is_some() => {
            let message = "Berth's webhook has published its settings, but the API server is not told to call it";
            let fix = format!(
                "apply the chart again, after a look at berth plan --live --cover NAMESPACE; if Berth is gone, \
                 kubectl -n {NAMESPACE} delete configmap {SETTINGS_NAME}"
            );
            findings.push(Check::WebhookNotRegistered.error(&configuration(), message, fix));
        }
        Coverage::Unregistered | Coverage::Unknown => {}
    }
    findings
}

fn bypassable(hooks: &Hooks) -> impl Iterator<Item = Finding> {
    let by_namespace = (some_of(hooks.editable_namespace_labels(), 5), "namespaceSelector", "edits a namespace");
    let by_pod = (some_of(hooks.pod_labels(), 5), "objectSelector", "creates a pod");
    let by_labels =
        [by_namespace, by_pod].into_iter().filter(|(keys, ..)| !keys.is_empty()).map(|(keys, selector, act)| {
            let message = format!("its {selector} goes by the label {keys}, so whoever {act} can escape every rule");
            let fix = "select namespaces by name alone; on AKS, annotate both configurations with \
                   admissions.enforcer/disabled=true";
            Check::WebhookBypassable.warning(&configuration(), message, fix)
        });
    by_labels.chain(hooks.pod_conditions.iter().map(|name| {
        let message =
            format!("its match condition {name} reads the pod, so whoever creates a pod may escape every rule");
        Check::WebhookBypassable.warning(
            &configuration(),
            message,
            "go by request.userInfo or the namespace's name alone",
        )
    }))
}

fn policies_not_enforced(model: &Model, only: Option<&str>) -> Vec<Finding> {
    let is_not_installed = model.setup.is_not_installed();
    // By policy, and by whether the webhook is called there.
    let mut found = BTreeMap::<(String, bool), (Mode, Vec<&str>)>::new();
    for &name in model.objects.namespaces.keys().filter(|&&name| only.is_none_or(|only| only == name)) {
        let scope = model.scope(name);
        let only_warns = scope.enforcement == Enforcement::WarnOnly;
        let idle = if is_not_installed { &scope.policies } else { &scope.idle_policies };
        for policy in idle.iter().filter(|policy| !(only_warns && policy.spec.mode == Mode::Warn)) {
            found.entry((policy.name.clone(), only_warns)).or_insert((policy.spec.mode, Vec::new())).1.push(name);
        }
    }
    let finding = |((policy, only_warns), (mode, names)): ((String, bool), (Mode, Vec<&str>))| {
        let preview = |flag: &str| format!("see what would change with berth plan --live {flag}");
        let (cause, fix) = if is_not_installed {
            ("is not installed", "install Berth, at first with webhook.enforcement=warn".to_owned())
        } else if only_warns {
            ("only warns", format!("{}, then set webhook.enforcement=enforce", preview("--enforce")))
        } else {
            let cover = preview(&format!("--cover {}", names[..names.len().min(5)].join(",")));
            let values = "webhook.namespaces, namespaceSelector or exemptNamespaces";
            ("is not called there", format!("{cover}, then change {values}; or take them out of the policy"))
        };
        let severity = if only_warns || mode == Mode::Warn { Severity::Warning } else { Severity::Error };
        let message = format!("it has no effect in {}: Berth's webhook {cause}", some_of(names, 5));
        let subject = Subject::new(None, "PlacementPolicy", &policy);
        Finding { severity, ..Check::PolicyNotEnforced.error(&subject, message, fix) }
    };
    found.into_iter().map(finding).collect()
}
