//! What each field of a policy adds to a pod, and the words in which it refuses.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::policy::{Policy, Requester, Reservations};
use crate::{Labels, NodeAffinity};

/// The namespace `shop`, of the tenant `red`, under the policies `p0`, `p1` and so on.
struct Fixture {
    settings: Settings,
    config: ClusterConfig,
    namespace: Namespace,
    policies: Vec<Arc<Policy>>,
    reservations: Reservations,
}

impl Fixture {
    /// A spec that names no namespace is for `shop`.
    fn new(specs: &Value) -> Self {
        let all: Vec<_> = specs.as_array().unwrap().iter().enumerate().map(|(at, spec)| policy(at, spec)).collect();
        let namespace = shop(&json!({"tenant": "red"}));
        let policies = Policy::matching(&all, &namespace);
        let reservations = Reservations::new(&all, policies.iter().map(|policy| (&namespace, policy)));
        Self { settings: Settings::default(), config: ClusterConfig::default(), namespace, policies, reservations }
    }

    fn rules(&self) -> Rules<'_> {
        let Self { settings, config, namespace, policies, reservations } = self;
        Rules { settings, config, namespace, policies, reservations, now: Timestamp::UNIX_EPOCH }
    }

    /// The required affinity of the admitted pod, or else the first refusal.
    fn outcome(&self, spec: &Value) -> String {
        let mut pod = Pod::deserialize(spec).unwrap();
        let verdict = self.rules().admit(&mut pod, NamedNode::Unchecked);
        let affinity = || pod.placement.affinity.as_ref().map(NodeAffinity::to_string).unwrap_or_default();
        verdict.refusals.first().map_or_else(affinity, Reason::description)
    }
}

fn policy(number: usize, spec: &Value) -> Arc<Policy> {
    let mut spec = spec.clone();
    if spec.get("namespaces").is_none() && spec.get("namespaceSelector").is_none() {
        spec["namespaces"] = json!(["shop"]);
    }
    Arc::new(Policy::new(format!("p{number}"), serde_json::from_value(spec).unwrap()))
}

fn shop(labels: &Value) -> Namespace {
    Namespace::new("shop".into(), Labels::deserialize(labels).unwrap(), &Labels::new())
}

fn among(key: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]})
}

fn requiring(terms: &[Value]) -> Value {
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
}

fn reserved_elsewhere(key: &str, value: &str) -> Value {
    json!({"namespaces": ["other"], "reservedNodes": {"key": key, "values": [value]}})
}

fn by_label(namespace_label: &str) -> Value {
    json!({"namespaceLabel": namespace_label, "nodeLabel": "pool", "reserved": true})
}

#[test]
fn a_default_is_for_a_pod_that_has_not_chosen() {
    let default = json!({"defaultNodes": among("pool", &["shared"])});
    let preferring = json!([{"weight": 1, "preference": among("pool", &["gpu"])}]);
    let pin = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["ash"]}]});
    for (spec, expected) in [
        (json!({}), "pool in (shared)"),
        (json!({"nodeSelector": {"disk": "fast"}}), "pool in (shared)"),
        (requiring(&[among("disk", &["fast"])]), "disk in (fast) and pool in (shared)"),
        (json!({"nodeSelector": {"pool": "gpu"}}), ""),
        (requiring(&[among("pool", &["gpu"])]), "pool in (gpu)"),
        (json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferring}}}), ""),
        (json!({"nodeName": "ash"}), ""),
        (json!({"nodeSelector": {"kubernetes.io/hostname": "ash"}}), ""),
        (requiring(&[pin]), "metadata.name in (ash)"),
    ] {
        assert_eq!(Fixture::new(&json!([default])).outcome(&spec), expected, "{spec}");
    }
    for (other, expected) in [
        (json!({"nodes": among("pool", &["shared", "gpu"])}), "pool in (shared) and pool in (shared,gpu)"),
        (json!({"nodes": among("pool", &["gpu"])}), "pool in (gpu)"),
        (json!({"defaultNodes": among("pool", &["gpu"])}), "pool in (shared)"),
        (reserved_elsewhere("pool", "shared"), "pool notin (shared)"),
    ] {
        assert_eq!(Fixture::new(&json!([default, other])).outcome(&json!({})), expected, "{other}");
    }
}

#[test]
fn a_selector_that_contradicts_the_limits_is_refused() {
    let either = json!({"nodesAnyOf": [among("pool", &["shared"]), among("capacity", &["spot"])]});
    for (policy, selector, expected) in [
        (either.clone(), json!({"pool": "gpu"}), "pool in (shared), or capacity in (spot)"),
        (
            either,
            json!({"pool": "gpu", "capacity": "standard", "disk": "fast"}),
            "the pod selects capacity=standard,pool=gpu, but PlacementPolicy p0 requires pool in (shared), or capacity in (spot)",
        ),
        (
            json!({"nodesByNamespaceLabel": by_label("tenant")}),
            json!({"pool": "blue"}),
            "the pod selects pool=blue, but PlacementPolicy p0 requires pool in (red)",
        ),
        (
            reserved_elsewhere("pool", "blue"),
            json!({"pool": "blue"}),
            "the pod selects pool=blue, which PlacementPolicy p0 reserves for other namespaces",
        ),
        (
            json!({"nodesByNamespaceLabel": by_label("team")}),
            json!({}),
            "namespace shop lacks the label team, by which PlacementPolicy p0 picks its nodes",
        ),
    ] {
        assert_eq!(Fixture::new(&json!([policy])).outcome(&json!({"nodeSelector": selector})), expected);
    }
}

#[test]
fn a_confined_pod_carries_only_the_reservations_that_it_could_reach() {
    let others: Vec<_> = (0..1000).map(|number| reserved_elsewhere("pool", &format!("t{number}"))).collect();
    let own = |key, value| json!({"reservedNodes": {"key": key, "values": [value]}, "nodes": among(key, &[value])});
    for (policy, spec, expected) in [
        (json!({"nodes": among("pool", &["shared"])}), json!({}), "pool in (shared)"),
        (json!({"nodes": among("pool", &["shared", "t7"])}), json!({}), "pool in (shared,t7) and pool notin (t7)"),
        (json!({"nodesByNamespaceLabel": by_label("tenant")}), json!({}), "pool in (red)"),
        (own("pool", "t7"), json!({}), "pool in (t7)"),
        (own("rack", "r1"), json!({}), "rack in (r1)"),
        (json!({"defaultNodes": among("pool", &["shared"])}), json!({}), "pool in (shared)"),
        (json!({}), json!({"nodeSelector": {"pool": "shared"}}), ""),
    ] {
        assert_eq!(Fixture::new(&[&others[..], &[policy]].concat().into()).outcome(&spec), expected);
    }
    let unconfined = Fixture::new(&others.into()).outcome(&json!({}));
    assert!(unconfined.starts_with("pool notin (t0,t1,") && unconfined.ends_with(" and 980 more)"), "{unconfined}");
}

#[test]
fn alternatives_cannot_multiply_a_pod_without_bound() {
    let alternatives: Vec<_> = (0..10).map(|number| among("pool", &[&number.to_string()])).collect();
    let fixture = Fixture::new(&json!([{"nodesAnyOf": alternatives}]));
    let terms = |count, value: &str| requiring(&vec![among("a", &[value]); count]);
    assert_eq!(fixture.outcome(&terms(100, "b")).split(", or ").count(), 1000);
    assert_eq!(fixture.outcome(&terms(101, "b")), "PlacementPolicy p0 handles at most 100 affinity terms per pod");
    assert!(fixture.outcome(&terms(1, &"b".repeat(200_000))).ends_with("bytes of node affinity per pod"));
}

#[test]
fn only_a_requester_that_an_exception_names_may_have_its_record() {
    let fixture = Fixture::new(&json!([{"exceptions": [{"groups": ["oncall"]}]}]));
    let from = |groups: &[&str]| {
        let mut pod = Pod::default();
        let groups = groups.iter().map(|&group| group.into()).collect();
        pod.requester = Requester { user: "ann".into(), groups, daemon_set: None };
        pod
    };
    let (mut excepted, mut copy) = (from(&["staff", "oncall"]), from(&["staff"]));
    assert!(fixture.rules().mutate(&mut excepted).is_admitted());
    assert_eq!(excepted.requester_record.as_deref(), Some(r#"{"groups":["oncall"],"user":"ann"}"#));

    copy.requester_record = excepted.requester_record;
    for verdict in [fixture.rules().validate(&copy), fixture.rules().validate_update(&from(&["staff"]), &copy)] {
        assert_eq!(verdict.refusals.iter().map(Reason::code).collect::<Vec<_>>(), ["ExceptionForged"]);
    }
    assert!(fixture.rules().mutate(&mut copy).is_admitted() && copy.requester_record.is_none());
}

#[test]
fn an_expiry_is_any_time_that_the_api_server_takes() {
    let end = |text| serde_json::from_value::<crate::policy::Exception>(json!({"expires": text})).map(|it| it.end());
    assert_eq!(end("1970-01-01T01:00:00.0+01:00").unwrap(), Timestamp::UNIX_EPOCH);
    assert_eq!(end("9999-12-31T23:59:59Z").unwrap(), Timestamp::MAX);
    assert_eq!(end("tomorrow").unwrap_err().to_string(), r#""tomorrow" is not a time such as 2027-01-31T00:00:00Z"#);
}

#[test]
fn the_writes_that_change_what_a_policy_gives_a_namespace_are_guarded() {
    let tenants = among("tier", &["tenant"]);
    let plain = json!({"namespaceSelector": tenants, "nodes": among("pool", &["shared"])});
    let reserving = json!({"namespaceSelector": tenants, "reservedNodes": {"key": "pool", "values": ["red"]}});
    let named = json!({"reservedNodes": reserving["reservedNodes"]});
    let labelled =
        json!({"namespaceSelector": tenants, "nodesByNamespaceLabel": {"namespaceLabel": "team", "nodeLabel": "pool"}});
    let (outside, inside) = (json!({"team": "red"}), json!({"tier": "tenant"}));
    let [red, blue] = ["red", "blue"].map(|team| json!({"tier": "tenant", "team": team}));
    for (spec, old, new, expected) in [
        (&plain, None, &inside, None),
        (&plain, Some(&outside), &inside, None),
        (&plain, Some(&inside), &outside, Some("LeavesPolicy")),
        (&reserving, None, &inside, Some("EntersPolicy")),
        (&reserving, None, &outside, None),
        (&reserving, Some(&outside), &inside, Some("EntersPolicy")),
        (&reserving, Some(&red), &blue, None),
        (&named, None, &outside, Some("EntersPolicy")),
        (&labelled, None, &inside, None),
        (&labelled, None, &red, Some("ChangesPolicyLabel")),
        (&labelled, Some(&outside), &red, Some("ChangesPolicyLabel")),
        (&labelled, Some(&inside), &red, Some("ChangesPolicyLabel")),
        (&labelled, Some(&red), &blue, Some("ChangesPolicyLabel")),
        (&labelled, Some(&red), &inside, Some("ChangesPolicyLabel")),
        (&labelled, Some(&red), &red, None),
    ] {
        let policy = policy(0, spec);
        let problem = shop(new).guarded_change(old.map(shop).as_ref(), &policy);
        assert_eq!(problem.map(|it| policy.source().reason(it).code()), expected, "{old:?} to {new} under {spec}");
    }
}

#[test]
fn a_template_that_contradicts_the_rules_is_foreseen() {
    let blue = requiring(&[among("pool", &["blue"])]);
    let red = json!({"nodes": among("pool", &["red"])});
    for (policies, spec, expected) in [
        (json!([red]), &blue, Some("node affinity pool in (red), which PlacementPolicy p0 adds")),
        (json!([red]), &requiring(&[among("pool", &["blue"]), among("disk", &["fast"])]), None),
        (
            json!([{"nodes": among("disk", &["fast"])}, reserved_elsewhere("pool", "blue")]),
            &blue,
            Some("node affinity pool notin (blue), which PlacementPolicy p1 adds"),
        ),
        (
            json!([{"nodes": among("disk", &["fast"])}, red, {"nodes": among("zone", &["a"])}]),
            &blue,
            Some("node affinity pool in (red), which PlacementPolicy p1 adds"),
        ),
    ] {
        let verdict = Fixture::new(&policies).rules().foresee(&Pod::deserialize(spec).unwrap());
        let expected = expected.map(|added| format!("no node can meet both the template's node affinity and {added}"));
        assert_eq!(verdict.refusals.first().map(Reason::description), expected, "{policies}");
    }
}
