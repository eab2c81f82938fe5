//! Pods that today's rules would not admit, and pods that the in-tree toleration plugin lets nobody update.
//!
//! Pods of one owner with one problem make one finding, as do a namespace's pods without an owner.

use std::collections::{BTreeSet, HashMap};

use berth_placement::admission::{MAX_LIST_LENGTH, Problem, Rules, Settings};
use berth_placement::policy::Mode;

use super::owners::Owners;
use super::{Check, Finding, Severity, Subject};
use crate::Enforcement;
use crate::model::{Model, Scope};
use crate::read::ExistingPod;
use crate::violations::{describe, violations};

pub(super) struct Pods<'a> {
    model: &'a Model<'a>,
    owners: &'a Owners<'a>,
    scopes: HashMap<String, Scope<'a>>,
    groups: HashMap<GroupKey, Group>,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    /// The owner. For pods without one, it is the kind Pod with an empty name.
    subject: Subject,
    check: Check,
    message: String,
}

struct Group {
    severity: Severity,
    fix: String,
    pods: Vec<String>,
    nodes: BTreeSet<String>,
}

impl<'a> Pods<'a> {
    pub(super) fn new(model: &'a Model<'a>, owners: &'a Owners<'a>) -> Self {
        Self { model, owners, scopes: HashMap::new(), groups: HashMap::new() }
    }

    pub(super) fn check(&mut self, pod: &ExistingPod) {
        let (model, owners, namespace) = (self.model, self.owners, &pod.meta.namespace);
        let scope = self.scopes.entry(namespace.clone()).or_insert_with(|| model.intended_scope(namespace));
        let mut add = |check, severity, message, fix: &str, node: Option<&str>| {
            let (kind, name) = pod.meta.controller().map_or(("Pod", ""), |owner| (&owner.kind, &owner.name));
            let subject = owners.of(pod).map_or_else(|| Subject::new(Some(namespace), kind, name), Subject::of);
            let key = GroupKey { subject, check, message };
            let new = || Group { severity, fix: fix.to_owned(), pods: Vec::new(), nodes: BTreeSet::new() };
            let group = self.groups.entry(key).or_insert_with(new);
            group.pods.push(pod.meta.name.clone());
            group.nodes.extend(node.map(str::to_owned));
        };

        if pod.is_live() && !pod.meta.is_mirror() {
            for (reason, mode) in violations(model, scope, pod) {
                let message = describe(&reason);
                let node = match &reason.problem {
                    Problem::NodeNotAllowed { node, .. } | Problem::NodeReserved { node, .. } => Some(node),
                    _ => None,
                };
                let is_enforced = mode == Mode::Enforce && scope.enforcement != Enforcement::WarnOnly;
                // Deleting a pod whose successor is refused, or has no node, would cost the workload that pod.
                let fix = match (node, owners.of(pod)) {
                    (None, _) => "correct the template or the rule: a pod like this is not admitted again".to_owned(),
                    (Some(_), _) if !is_enforced => "correct the rule, or move the pod once it is enforced".to_owned(),
                    (Some(_), Some(owner)) => {
                        format!("berth evict {} -n {namespace} tells which pods can safely move", owner.target())
                    }
                    (Some(_), None) => "correct the rule, or make a new pod before you delete this one".to_owned(),
                };
                let message = if is_enforced { message } else { format!("{message} (in Warn mode)") };
                add(Check::PodOutsidePolicy, Severity::Warning, message, &fix, node.map(String::as_str));
            }
        }

        if model.setup.admission_policies.is_some() {
            return;
        }
        // The in-tree merge costs the square of the number of tolerations.
        if pod.pod.placement.tolerations.len() > MAX_LIST_LENGTH {
            let message = format!("it has over {MAX_LIST_LENGTH} tolerations, too many to check for updates");
            return add(Check::PodNotUpdatable, Severity::Warning, message, "use fewer", None);
        }
        // The in-tree plugin exempts no namespace, and is checked for even where it is not enabled yet.
        let settings = Settings { toleration_restriction: true, ..scope.settings.clone() };
        let is_on = model.setup.flags.in_tree && scope.settings.toleration_restriction;
        for reason in (Rules { settings: &settings, ..scope.rules() }).in_tree_update(&pod.pod).refusals {
            let (severity, verb) = if is_on { (Severity::Error, "fails") } else { (Severity::Warning, "would fail") };
            let message = format!("under the in-tree plugin any update {verb}: {}", reason.description());
            let fix = "use Berth's webhook in place of PodTolerationRestriction, or recreate the pod without those tolerations";
            add(Check::PodNotUpdatable, severity, message, fix, None);
        }
    }

    pub(super) fn findings(self) -> impl Iterator<Item = Finding> {
        self.groups.into_iter().map(
            |(GroupKey { mut subject, check, message }, Group { severity, fix, mut pods, nodes })| {
                pods.sort();
                if subject.name.is_empty() {
                    subject.name = pods.first().cloned().unwrap_or_default();
                }
                Finding {
                    severity,
                    code: check,
                    object: subject,
                    message,
                    fix,
                    pods,
                    nodes: nodes.into_iter().collect(),
                }
            },
        )
    }
}
