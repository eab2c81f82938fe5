//! Faults in the rules themselves: annotations, the plugins' configuration and policies.

use std::sync::Arc;

use berth_placement::Placement;
use berth_placement::admission::{AnnotationKey, Pod, Problem, Source, Warning};
use berth_placement::builtin::Needs;
use berth_placement::policy::{Mode, Policy};

use super::{Check, Finding, Subject};
use crate::model::{Model, Scope};
use crate::{Code, Enforcement, Item, Note, policy_slips, pools, some_of};

const NO_NODE_FIX: &str =
    "label a node or correct the rule, unless an autoscaler that Berth cannot see adds such nodes";

pub(super) fn check(model: &Model, only: Option<&str>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &name in model.objects.namespaces.keys().filter(|&&name| only.is_none_or(|only| only == name)) {
        let (scope, subject) = (model.intended_scope(name), Subject::new(None, "Namespace", name));
        findings.extend(annotations(model, &scope, &subject));
        findings.extend(unread(model, &scope, &subject));
        let only_warns = scope.plugins == Enforcement::WarnOnly;
        findings.extend(
            bare_pod(model, &scope, &subject)
                .into_iter()
                .map(|finding| if only_warns { finding.only_warned_of() } else { finding }),
        );
        if let Some(note) = scope.whitelist_without_selector() {
            findings.push(Check::WhitelistOnlyLimits.warning(&subject, note.message, note.fix.unwrap_or_default()));
        }
    }
    // A policy that is enforced in some namespace was checked there, together with that namespace's other rules.
    for policy in model.objects.policies.iter().filter(|policy| only.is_none() && !policy.limits().is_empty()) {
        let applies = model.objects.namespaces.values().any(|namespace| policy.matches(namespace));
        let mut affinity = None;
        // Limits that are too many to combine are not judged.
        let is_combined = policy.limits().iter().all(|limit| limit.confine(&mut affinity).is_ok());
        let selects_none = is_combined && selects_none(model, &Placement { affinity, ..Placement::default() });
        if selects_none && !model.nodes.all().is_empty() && !(applies && policy.spec.mode == Mode::Enforce) {
            let subject = Subject::new(None, "PlacementPolicy", &policy.name);
            let limits = policy.limits().iter().map(ToString::to_string).collect::<Vec<_>>().join("; and ");
            findings.push(Check::NoNodeSatisfies.warning(&subject, format!("no node has {limits}"), NO_NODE_FIX));
        }
    }
    let is_chosen = |policy: &&&Arc<Policy>| only.is_none_or(|name| policy.matches(&model.scope(name).namespace));
    for policy in model.objects.policies.iter().filter(is_chosen) {
        let subject = Subject::new(None, "PlacementPolicy", &policy.name);
        let finding =
            |note: Note| Check::DeniesOnlyEmptyValue.warning(&subject, note.message, note.fix.unwrap_or_default());
        findings.extend(policy_slips::denies_only_empty_value(policy).map(finding));
    }
    findings
}

/// A policy may come before its namespaces, so this is no finding. More often a name or a label is misspelled.
pub(super) fn unused_policies(model: &Model) -> Vec<Note> {
    let namespaces = &model.objects.namespaces;
    let is_unused = |policy: &&&Arc<Policy>| !namespaces.values().any(|namespace| policy.matches(namespace));
    let note = |policy: &&Arc<Policy>| {
        Note::new(Code::PolicyUnused, format!("{} matches no namespace", policy.source()))
            .fix("check its namespaces and namespaceSelector")
    };
    model.objects.policies.iter().filter(is_unused).map(note).collect()
}

/// Whether neither a node nor a pool passes the selectors of `placement`.
fn selects_none(model: &Model, placement: &Placement) -> bool {
    model.nodes.selected(placement).is_empty() && pools::selected(&model.objects.pools, placement).is_empty()
}

fn annotations(model: &Model, scope: &Scope, subject: &Subject) -> Vec<Finding> {
    // An exempt namespace's annotations are checked too: the in-tree plugins would read them.
    let settings = &model.enforced_scope(&subject.name).settings;
    let verdict = scope.namespace.validate_write(None, settings);
    let malformed = verdict.refusals.iter();
    let mut findings: Vec<_> =
        malformed.map(|reason| Check::MalformedAnnotation.error(subject, reason.description(), reason.fix())).collect();
    for warning in &verdict.warnings {
        if let Warning::Notice(reason) = warning {
            findings.push(Check::IgnoredAnnotation.warning(subject, reason.description(), reason.fix()));
        }
    }
    for key in model.inventory.annotation_keys(&subject.name) {
        if let Some(meant) = intended_key(key) {
            let message = format!("nothing reads the annotation {key}, which looks like {meant}");
            findings.push(Check::MisspelledAnnotation.warning(subject, message, format!("rename it to {meant}")));
        }
    }
    findings
}

/// Annotations and cluster defaults that nothing applies to this namespace.
fn unread(model: &Model, scope: &Scope, subject: &Subject) -> Vec<Finding> {
    let finding = |note: Note| Check::IgnoredAnnotation.warning(subject, note.message, note.fix.unwrap_or_default());
    let mut findings: Vec<_> = model.rules_without_plugin(scope).into_iter().map(finding).collect();
    let is_left_out = scope.plugins == Enforcement::NotCovered && model.setup.coverage.hooks().is_some();
    if is_left_out {
        let name = &subject.name;
        let is_read = |key: &&String| {
            AnnotationKey::ALL.iter().any(|known| known.name == *key && known.is_read(&model.setup.settings))
        };
        findings.extend(model.inventory.annotation_keys(name).iter().filter(is_read).map(|key| {
            let message = format!("namespace annotation {key} is not being read: Berth's webhook is not called there");
            let fix = format!("berth plan --live --cover {name} shows what covering it would do");
            Check::IgnoredAnnotation.warning(subject, message, fix)
        }));
    }
    findings
}

/// The key that `key` is probably a typo for. Other projects have `node-selector` annotations of their
/// own, so a near name is not enough: the domain must be near too.
fn intended_key(key: &str) -> Option<&'static str> {
    let (domain, name) = key.split_once('/').unwrap_or(("", key));
    let is_near =
        ["", "openshift.io"].contains(&domain) || domain.ends_with("kubernetes.io") || domain.starts_with("scheduler.");
    let known = || AnnotationKey::ALL.iter().map(|known| known.name);
    if !is_near || known().any(|known| known == key) {
        return None;
    }
    known().find(|known| berth_manifest::closest(name, known.rsplit('/').next()).is_some())
}

/// What the rules make of a pod that asks for nothing.
fn bare_pod(model: &Model, scope: &Scope, subject: &Subject) -> Vec<Finding> {
    let admission = model.admit_pod(scope, Pod::default(), &Needs::default());
    let mut pod = Pod::default();
    pod.placement = admission.placement;

    let refusals = scope.rules().validate(&pod).refusals.into_iter().filter_map(|reason| {
        let fix = match (&reason.problem, &reason.source) {
            (Problem::TolerationsDenied(_), _) => "remove the default, or narrow what the policy denies",
            (Problem::TolerationsNotAllowed(_), Source::Policy(_)) => "allow it in that policy, or remove the default",
            (Problem::TolerationsNotAllowed(_), _) => "add it to the whitelist, or remove the default",
            (Problem::SelectorNotAllowed { .. }, _) => "make the selector and the whitelist agree",
            (Problem::NamespaceLabelMissing { .. }, _) => "label the namespace, or take it out of that policy",
            (Problem::SelectorReserved(_), _) => "change the namespace's selector, or the reservation",
            _ => return None,
        };
        let message = format!("even a pod that asks for nothing is refused: {}", reason.description());
        Some(Check::DefaultsRefused.error(subject, message, fix))
    });
    let mut findings: Vec<_> = refusals.collect();

    if selects_none(model, &pod.placement) && !model.nodes.all().is_empty() {
        let demands = admission
            .additions
            .iter()
            .filter(|addition| !matches!(addition.item, Item::Toleration(_) | Item::PreferredNodeAffinity(_)));
        let demands = demands.map(|addition| format!("{} (from {})", addition.item, addition.origin));
        let message = format!("no node satisfies {}", some_of(demands, 5));
        findings.push(Check::NoNodeSatisfies.error(subject, message, NO_NODE_FIX));
    }
    findings
}
