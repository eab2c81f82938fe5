//! What each policy matches, and where policies conflict.
//!
//! The result does not depend on the order of the input, so replicas that see the same cluster agree.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{Conflict, Policy, PolicyStatus, Reservations, conflicts};
use crate::Node;
use crate::admission::Namespace;

/// How many names or conflicts a status lists.
const LISTED: usize = 20;

type Statuses<'a> = BTreeMap<&'a str, PolicyStatus>;

/// The status of each of `policies`, by name. Each namespace comes with the policies that match it.
pub fn evaluate<'a>(
    policies: impl IntoIterator<Item = &'a Arc<Policy>>,
    namespaces: impl IntoIterator<Item = (&'a Namespace, &'a [Arc<Policy>])>,
    nodes: impl IntoIterator<Item = &'a Node>,
    reservations: &Reservations,
    now: Timestamp,
) -> Statuses<'a> {
    let (policies, mut namespaces, mut nodes) =
        (Vec::from_iter(policies), Vec::from_iter(namespaces), Vec::from_iter(nodes));
    namespaces.sort_by_key(|(namespace, _)| &namespace.name);
    nodes.sort_by_key(|node| &node.name);

    let mut statuses = Statuses::new();
    for &policy in &policies {
        let expired_exceptions = policy.spec.exceptions.iter().filter(|exception| exception.end() <= now).count();
        statuses.insert(&policy.name, PolicyStatus { expired_exceptions, ..PolicyStatus::default() });
        report(&mut statuses, conflicts::within(policy));
    }
    // By policy, the values of its `nodeLabel` that its namespaces ask for.
    let mut pools = HashMap::<_, BTreeSet<_>>::new();
    let mut compared = HashSet::new();
    for (namespace, group) in namespaces {
        for policy in group {
            let Some(status) = statuses.get_mut(policy.name.as_str()) else { continue };
            count(&mut status.matched_namespaces, &mut status.namespaces, &namespace.name);
            pools.entry(&policy.name).or_default().extend(policy.node_label_for(namespace).map(|(_, value)| value));
        }
        let rules: Vec<_> = group.iter().map(|policy| (&policy.name, policy.node_label_for(namespace))).collect();
        if compared.insert(rules) {
            report(&mut statuses, conflicts::among(group, namespace, reservations));
        }
    }
    for policy in policies {
        let Some(status) = statuses.get_mut(policy.name.as_str()) else { continue };
        let pools = pools.remove(&policy.name).unwrap_or_default();
        for node in nodes.iter().filter(|node| allows(policy, &pools, node)) {
            count(&mut status.matched_nodes, &mut status.nodes, &node.name);
        }
        status.reservation_digest = policy.reserves_by_label().then(|| digest(reservations.values_held_by(policy)));
    }
    for node in nodes {
        for name in reservations.holders_of(&node.labels).map(|holder| holder.name.as_str()).collect::<BTreeSet<_>>() {
            statuses.get_mut(name).into_iter().for_each(|status| status.reserved_nodes += 1);
        }
    }
    statuses
}

/// Whether the policy lets any of its namespaces use `node`.
fn allows(policy: &Policy, pools: &BTreeSet<&str>, node: &Node) -> bool {
    let is_in_a_pool = |key: &String| node.labels.get(key).is_some_and(|value| pools.contains(value));
    policy.limits().iter().all(|limit| limit.matches(node))
        && policy.spec.nodes_by_namespace_label.as_ref().is_none_or(|rule| is_in_a_pool(&rule.node_label))
}

fn digest<'a>(values: impl Iterator<Item = &'a str>) -> String {
    let sum = values.fold(Sha256::new(), |sum, value| sum.chain_update(value).chain_update(",")).finalize();
    format!("{:016x}", sum.iter().take(8).fold(0_u64, |all, &byte| all << 8 | u64::from(byte)))
}

/// Adds each conflict to the status of each policy involved, once however many namespaces share the conflict.
fn report(statuses: &mut Statuses<'_>, found: Vec<Conflict>) {
    for Conflict { reason, policies: involved, message } in found {
        let conflict = Conflict { reason, policies: involved.iter().take(LISTED).cloned().collect(), message };
        for name in &involved {
            let Some(PolicyStatus { conflicts, .. }) = statuses.get_mut(name.as_str()) else { continue };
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
    use crate::Labels;

    /// The status of the first policy. All apply in two namespaces, but for one that names its own.
    fn status(specs: &Value, tenants: [&str; 2]) -> PolicyStatus {
        let policy =
            |(spec, name): (&Value, &str)| Policy::new(name.into(), serde_json::from_value(spec.clone()).unwrap());
        let policies: Vec<_> =
            specs.as_array().unwrap().iter().zip(["a", "b", "c"]).map(policy).map(Arc::new).collect();
        let applying: Vec<_> = policies.iter().filter(|policy| policy.spec.namespaces.is_empty()).cloned().collect();
        let namespaces = [("vineyard", tenants[0]), ("orchard", tenants[1])]
            .map(|(name, tenant)| Namespace::new(name.into(), [("tenant", tenant)].into(), &Labels::new()));
        let node = |pool: &str| Node { name: pool.into(), labels: [("pool", pool)].into(), taints: vec![] };
        let nodes = ["red", "green", "blue"].map(node);
        let members = namespaces.iter().flat_map(|namespace| applying.iter().map(move |policy| (namespace, policy)));
        let reservations = Reservations::new(&policies, members);
        let scopes = namespaces.iter().map(|namespace| (namespace, &applying[..]));
        let status = evaluate(&policies, scopes, &nodes, &reservations, Timestamp::UNIX_EPOCH).remove("a").unwrap();
        assert_eq!(status.namespaces, ["orchard", "vineyard"]);
        status
    }

    fn pool(name: &str) -> Value {
        json!({"matchLabels": {"pool": name}})
    }

    fn by_label() -> Value {
        json!({"nodesByNamespaceLabel": {"namespaceLabel": "tenant", "nodeLabel": "pool", "reserved": true}})
    }

    #[test]
    fn conflicts_are_found_by_logic_and_once_each() {
        let but =
            |pool| json!({"nodes": {"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": [pool]}]}});
        let only = |name| json!({"nodes": pool(name)});
        let only_for = |name, app| json!({"nodes": pool(name), "podSelector": {"matchLabels": {"app": app}}});
        let either = json!({"nodesAnyOf": [pool("red"), pool("green")]});
        let reserves = json!({"reservedNodes": {"key": "pool", "values": ["red"]}});
        let elsewhere = json!({"namespaces": ["other"], "reservedNodes": reserves["reservedNodes"]});
        let spot = json!([{"key": "spot", "operator": "Exists"}]);
        let (adds, denies) = (json!({"tolerations": {"default": spot}}), json!({"tolerations": {"denied": spot}}));
        let both = Some("in namespace orchard, no node matches all of a, b");
        for (specs, expected) in [
            (json!([but("red"), but("green"), but("blue")]), None),
            (json!([but("red"), only("scaled-to-zero")]), None),
            (json!([only("red"), {"nodes": {"matchLabels": {"disk": "fast"}}}]), None),
            (json!([only("red"), only("scaled-to-zero"), but("blue")]), both),
            (json!([but("blue"), only("red"), only("green")]), None),
            (json!([either, but("red")]), None),
            (json!([either, but("red"), but("green")]), Some("in namespace orchard, no node matches all of a, b, c")),
            (
                json!([{"nodes": pool("blue"), "nodesAnyOf": [pool("red")]}]),
                Some("no node can meet all that a requires"),
            ),
            (json!([only_for("red", "web"), only_for("blue", "db")]), None),
            (json!([only_for("red", "web"), only("blue")]), both),
            (json!([by_label(), but("red")]), Some("in namespace vineyard, no node matches all of a, b")),
            (
                json!([only("red"), elsewhere]),
                Some("in namespace orchard, every node of a is reserved by PlacementPolicy b"),
            ),
            (json!([either, elsewhere]), None),
            (json!([only("red"), elsewhere, reserves]), None),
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
            let conflicts = status(&specs, ["red", "green"]).conflicts;
            let messages: Vec<_> = conflicts.iter().map(|conflict| conflict.message.as_str()).collect();
            assert_eq!(messages, Vec::from_iter(expected), "{specs}");
        }
    }

    #[test]
    fn a_rule_by_label_counts_the_nodes_of_its_namespaces() {
        let [first, swapped, other] =
            [["red", "green"], ["green", "red"], ["red", "empty"]].map(|tenants| status(&json!([by_label()]), tenants));
        assert_eq!((&first.nodes, first.reserved_nodes), (&vec!["green".to_owned(), "red".to_owned()], 2));
        assert_eq!(first, swapped);
        assert_ne!(first.reservation_digest, other.reservation_digest);
    }
}
