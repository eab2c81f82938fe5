//! What each policy matches, and where policies conflict.
//!
//! The result does not depend on the order of the input, so replicas that see the same cluster agree.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::{Conflict, ConflictReason, Policy, PolicyStatus};
use crate::Node;
use crate::admission::{ShortList, usual_tolerations};

/// How many names or conflicts a status lists.
const LISTED: usize = 20;

/// The status of each of `policies`, by name. Each namespace comes with the policies that match it.
pub fn evaluate<'a>(
    policies: impl IntoIterator<Item = &'a Arc<Policy>>,
    namespaces: impl IntoIterator<Item = (&'a str, &'a [Arc<Policy>])>,
    nodes: impl IntoIterator<Item = &'a Node>,
) -> BTreeMap<&'a str, PolicyStatus> {
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by_key(|node| &node.name);
    let mut evaluation = Evaluation::default();
    for policy in policies {
        evaluation.add_policy(policy, &nodes);
    }
    let mut groups = HashSet::new();
    for (namespace, group) in BTreeMap::from_iter(namespaces) {
        evaluation.add_namespace(namespace, group);
        if groups.insert(group.iter().map(Arc::as_ptr).collect::<Vec<_>>()) {
            evaluation.compare_defaults(namespace, group);
            evaluation.compare_nodes(namespace, group);
        }
    }
    evaluation.statuses
}

#[derive(Default)]
struct Evaluation<'a> {
    statuses: BTreeMap<&'a str, PolicyStatus>,
    /// For each policy that matches some nodes but not all, one bit per node.
    node_sets: BTreeMap<&'a str, FixedBitSet>,
}

impl<'a> Evaluation<'a> {
    fn add_policy(&mut self, policy: &'a Policy, nodes: &[&Node]) {
        let mut status = PolicyStatus::default();
        let mut set = FixedBitSet::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            if policy.requirements().iter().all(|requirement| requirement.matches(&node.labels)) {
                set.insert(index);
                count(&mut status.matched_nodes, &mut status.nodes, &node.name);
            }
        }
        if (1..nodes.len()).contains(&status.matched_nodes) {
            self.node_sets.insert(&policy.name, set);
        }
        self.statuses.insert(&policy.name, status);

        let (name, rules) = (&policy.name, &policy.spec.tolerations);
        if let Some(own) = rules.default.iter().find(|own| rules.denies(own)) {
            self.report(
                ConflictReason::DefaultRefused,
                &[name],
                format!("{name} both adds and denies toleration {own}"),
            );
        }
        if let Some(usual) = usual_tolerations().map(|usual| usual.untimed()).find(|usual| rules.denies(usual)) {
            let message = format!("{name} denies toleration {usual}, which Kubernetes adds to nearly every pod");
            self.report(ConflictReason::ImpliedDenied, &[name], message);
        }
    }

    fn add_namespace(&mut self, namespace: &str, group: &[Arc<Policy>]) {
        for policy in group {
            if let Some(status) = self.statuses.get_mut(policy.name.as_str()) {
                count(&mut status.matched_namespaces, &mut status.namespaces, namespace);
            }
        }
    }

    fn compare_defaults(&mut self, namespace: &str, group: &[Arc<Policy>]) {
        for restricting in group.iter().filter(|policy| policy.spec.tolerations.restricts()) {
            let rules = &restricting.spec.tolerations;
            for adding in group.iter().filter(|adding| adding.name != restricting.name) {
                let mut defaults = adding.spec.tolerations.default.iter();
                if let Some(refused) = defaults.find(|default| rules.denies(default) || !rules.allows(default)) {
                    let (adding, restricting) = (&adding.name, &restricting.name);
                    let message = format!(
                        "in namespace {namespace}, {adding} adds toleration {refused} and {restricting} refuses it"
                    );
                    self.report(ConflictReason::DefaultRefused, &[adding, restricting], message);
                }
            }
        }
    }

    fn compare_nodes(&mut self, namespace: &str, group: &[Arc<Policy>]) {
        let limiting =
            group.iter().filter_map(|policy| Some((&policy.name, self.node_sets.get(policy.name.as_str())?)));
        let (names, sets): (Vec<_>, Vec<_>) = limiting.unzip();
        if sets.into_iter().cloned().reduce(|common, set| &common & &set).is_some_and(|common| common.is_clear()) {
            let message = format!("in namespace {namespace}, no node matches all of {}", ShortList(&names));
            self.report(ConflictReason::NoCommonNode, &names, message);
        }
    }

    /// Adds the conflict to the status of each policy involved, once however many namespaces share the conflict.
    fn report(&mut self, reason: ConflictReason, involved: &[&String], message: String) {
        let policies = involved.iter().take(LISTED).map(|&name| name.clone()).collect();
        let conflict = Conflict { reason, policies, message };
        for name in involved {
            let Some(PolicyStatus { conflicts, .. }) = self.statuses.get_mut(name.as_str()) else { continue };
            let known = conflicts.iter().any(|known| known.reason == reason && known.policies == conflict.policies);
            if !known && conflicts.len() < LISTED {
                conflicts.push(conflict.clone());
            }
        }
    }
}

/// Counts `name`, and lists it while there is room.
fn count(total: &mut usize, first_few: &mut Vec<String>, name: &str) {
    *total += 1;
    if first_few.len() < LISTED {
        first_few.push(name.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The conflicts of the first policy, when all of them apply in two namespaces.
    fn conflicts(specs: &Value) -> Vec<String> {
        let policy =
            |(spec, name): (&Value, &str)| Policy::new(name.into(), serde_json::from_value(spec.clone()).unwrap());
        let policies: Vec<_> =
            specs.as_array().unwrap().iter().zip(["a", "b", "c"]).map(policy).map(Arc::new).collect();
        let node =
            |pool: &str| Node { name: pool.into(), labels: [("pool".into(), pool.into())].into(), taints: vec![] };
        let nodes = ["red", "green", "blue"].map(node);
        let status = &evaluate(&policies, [("vineyard", &policies[..]), ("orchard", &policies[..])], &nodes)["a"];
        assert_eq!(status.namespaces, ["orchard", "vineyard"]);
        status.conflicts.iter().map(|conflict| conflict.message.clone()).collect()
    }

    #[test]
    fn conflicts_are_found_once_each() {
        let but =
            |pool| json!({"nodes": {"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": [pool]}]}});
        let spot = json!([{"key": "spot", "operator": "Exists"}]);
        let (adds, denies) = (json!({"tolerations": {"default": spot}}), json!({"tolerations": {"denied": spot}}));
        for (specs, expected) in [
            (json!([but("red"), but("green")]), None),
            (json!([but("red"), {"nodes": {"matchLabels": {"pool": "scaled-to-zero"}}}]), None),
            (
                json!([but("red"), but("green"), but("blue")]),
                Some("in namespace orchard, no node matches all of a, b, c"),
            ),
            (json!([adds, {"tolerations": {"unlisted": "Deny", "allowed": spot}}]), None),
            (
                json!([adds, {"tolerations": {"unlisted": "Deny"}}]),
                Some("in namespace orchard, a adds toleration spot and b refuses it"),
            ),
            (json!([denies, adds]), Some("in namespace orchard, b adds toleration spot and a refuses it")),
            (
                json!([{"tolerations": {"default": spot, "denied": spot}}]),
                Some("a both adds and denies toleration spot"),
            ),
            (
                json!([{"tolerations": {"denied": [{"operator": "Exists", "effect": "NoExecute"}]}}]),
                Some(
                    "a denies toleration node.kubernetes.io/not-ready:NoExecute, which Kubernetes adds to nearly every pod",
                ),
            ),
        ] {
            assert_eq!(conflicts(&specs), Vec::from_iter(expected), "{specs}");
        }
    }

    #[test]
    fn an_unchanged_status_keeps_its_time() {
        let first = PolicyStatus::default().with_condition(1, &PolicyStatus::default(), "2026-01-01T00:00:00Z");
        assert_eq!(PolicyStatus::default().with_condition(1, &first, "2026-01-02T00:00:00Z"), first);
    }
}
