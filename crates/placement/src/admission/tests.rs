//! The parts of a verdict that the webhook's tests cannot see, and the limits.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::limits::MAX_ENTRIES;
use super::*;
use crate::policy::{Policy, Reservations};
use crate::{Effect, Labels, Toleration};

const DEFAULTS: &str = "scheduler.alpha.kubernetes.io/defaultTolerations";
const WHITELIST: &str = "scheduler.alpha.kubernetes.io/tolerationsWhitelist";

/// Applies `step` to a pod with `spec`, under a cluster default, a policy and `annotations`.
fn run_step(annotations: &Value, spec: &Value, step: impl Fn(&Rules<'_>, &mut Pod) -> Verdict) -> Verdict {
    let mut config = ClusterConfig::default();
    config.node_selector.default = parse_selector("pool=red").unwrap();
    let namespace = Namespace::new("orchard".into(), Labels::new(), &Labels::deserialize(annotations).unwrap());
    let policy = json!({"metadata": {"name": "fast"}, "spec": {"nodes": {"matchLabels": {"disk": "fast"}}}});
    let policies = [Arc::new(Policy::deserialize(policy).unwrap())];
    let (settings, reservations, now) = (&Settings::default(), Reservations::NONE, Timestamp::UNIX_EPOCH);
    let rules = Rules { settings, config: &config, namespace: &namespace, policies: &policies, reservations, now };
    step(&rules, &mut Pod::deserialize(spec).unwrap())
}

fn mutate(rules: &Rules<'_>, pod: &mut Pod) -> Verdict {
    rules.mutate(pod)
}

fn codes(verdict: &Verdict) -> Vec<&'static str> {
    verdict.refusals.iter().map(Reason::code).collect()
}

fn burstable(tolerations: &Value) -> Value {
    json!({"containers": [{"resources": {"limits": {"cpu": 1}}}], "tolerations": tolerations})
}

fn requiring(terms: &Value) -> Value {
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
}

fn terms(count: usize) -> Value {
    requiring(&vec![json!({"matchExpressions": [{"key": "a", "operator": "Exists"}]}); count].into())
}

#[test]
fn each_addition_names_its_source() {
    let annotations = json!({DEFAULTS: r#"[{"key":"spot","operator":"Exists"},{"key":"own","operator":"Exists"}]"#});
    let spec = burstable(&json!([{"key": "own", "operator": "Exists"}]));
    let verdict = run_step(&annotations, &spec, mutate);
    let found: Vec<_> =
        verdict.additions.into_iter().map(|addition| (addition.source, addition.added.to_string())).collect();
    let expected = [
        (Source::ClusterSelector, "node selector pool=red"),
        (Source::Annotation(DEFAULTS), "toleration spot"),
        (Source::TolerationPlugin, "toleration node.kubernetes.io/memory-pressure:NoSchedule"),
        (Source::Policy("fast".into()), "node affinity disk in (fast)"),
    ];
    assert_eq!(found, expected.map(|(source, added)| (source, added.to_owned())));
}

#[test]
fn the_in_tree_update_faults_are_predicted() {
    let overlapping = json!([{"operator": "Exists"}, {"key": "fence", "operator": "Exists"}]);
    let lasting =
        |seconds| json!({"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
    for (annotations, spec, expected) in [
        (json!({}), burstable(&overlapping), &["UpdateDropsToleration"][..]),
        (json!({}), json!({"tolerations": overlapping}), &[]),
        (json!({}), burstable(&json!([lasting(1), lasting(2)])), &[]),
        (json!({WHITELIST: r#"[{"key":"a"}]"#}), burstable(&json!([])), &["TolerationNotAllowed"]),
        (json!({WHITELIST: "["}), json!({"tolerations": overlapping}), &["MalformedAnnotation"]),
        (json!({WHITELIST: "["}), json!({}), &[]),
    ] {
        assert_eq!(codes(&run_step(&annotations, &spec, |rules, pod| rules.in_tree_update(pod))), expected, "{spec}");
    }
}

#[test]
fn lists_past_the_limit_are_refused() {
    let tolerations = |count| burstable(&(0..count).map(|key: usize| json!({"key": key.to_string()})).collect());
    for (spec, expected) in [
        (tolerations(MAX_LIST_LENGTH - 1), &[][..]),
        (tolerations(MAX_LIST_LENGTH + 1), &["TooManyEntries"]),
        (terms(MAX_LIST_LENGTH), &[]),
        (terms(MAX_LIST_LENGTH + 1), &["TooManyEntries"]),
    ] {
        assert_eq!(codes(&run_step(&json!({}), &spec, mutate)), expected);
    }
}

#[test]
fn a_policy_does_not_multiply_the_work_that_a_pod_asks_for() {
    let hosts: Vec<_> = (0..249).map(|host| format!("host-{host}")).collect();
    let nodes = json!({"matchExpressions": [{"key": "host", "operator": "In", "values": hosts}]});
    let spec = json!({"nodes": nodes, "tolerations": {"denied": [{"key": "vault"}]}});
    let policies = [Arc::new(Policy::deserialize(json!({"metadata": {"name": "hosts"}, "spec": spec})).unwrap())];
    let tolerations = |count| json!({"tolerations": vec![json!({"key": "a"}); count]});
    for (spec, expected) in [
        (terms(400), None),
        (terms(401), Some("PlacementPolicy hosts handles at most 400 affinity terms per pod")),
        (tolerations(MAX_LIST_LENGTH), None),
        (tolerations(MAX_LIST_LENGTH + 1), Some("PlacementPolicy hosts handles at most 1000 tolerations per pod")),
    ] {
        let verdict = run_step(&json!({}), &spec, |rules, pod| Rules { policies: &policies, ..*rules }.mutate(pod));
        assert_eq!(verdict.refusals.first().map(Reason::description).as_deref(), expected);
    }
}

#[test]
fn a_huge_list_is_not_decoded() {
    let entries = |count| Value::from(vec![json!({}); count]);
    let (longest, too_long) = (entries(MAX_ENTRIES), entries(MAX_ENTRIES + 1));
    assert_eq!(Pod::deserialize(json!({"tolerations": longest})).unwrap().placement.tolerations.len(), MAX_ENTRIES);
    for spec in [json!({"tolerations": too_long}), requiring(&too_long)] {
        assert_eq!(Pod::deserialize(spec).err().unwrap().to_string(), "a list has more than 100000 entries");
    }
}

#[test]
fn an_annotation_past_the_limit_cannot_be_written() {
    for key in [DEFAULTS, WHITELIST] {
        let write = |count| {
            let annotations = Labels::from([(key, json!(vec![json!({"key": "a"}); count]).to_string())]);
            Namespace::new("orchard".into(), Labels::new(), &annotations).validate_write(None, &Settings::default())
        };
        assert!(write(MAX_LIST_LENGTH).is_admitted());
        let too_long = Source::Annotation(key).reason(Problem::Malformed(AnnotationError::TooLong));
        assert_eq!(write(MAX_LIST_LENGTH + 1).refusals, [too_long]);
    }
}

#[test]
fn a_message_is_one_short_line_whatever_the_pod_holds() {
    let offenders = vec![Toleration::exists("\u{1b}[2J\n", Effect::Any); 25];
    let message = Source::Policy("p".into()).reason(Problem::TolerationsDenied(offenders)).to_string();
    assert!(message.contains(r"\u{1b}[2J\n and 15 more; remove") && !message.contains(char::is_control), "{message}");
}

/// A toleration of the key `sla`, from `OPERATOR VALUE`.
fn sla(text: &str) -> Toleration {
    let (operator, value) = text.split_once(' ').unwrap_or((text, ""));
    Toleration { key: "sla".into(), operator: operator.into(), value: value.into(), ..Toleration::default() }
}

#[test]
fn a_denial_catches_every_toleration_that_might_match_its_taint() {
    for (denied, own, expected) in [
        ("Equal 9", "Near 1", true),
        ("Equal 9", "Gt 1", true),
        ("Equal 9", "Gt 9", false),
        ("Equal 9", "Lt 10", true),
        ("Equal gold", "Lt 10", false),
        ("Exists", "Lt 10", true),
    ] {
        assert_eq!(tolerations::overlap(&sla(denied), &sla(own)), expected, "{denied} and {own}");
    }
}

#[test]
fn a_whitelist_entry_covers_only_the_values_that_it_matches() {
    for (listed, own, expected) in [
        ("Gt 900", "Equal 990", true),
        ("Gt 900", " 990", true),
        ("Gt 900", "Equal 900", false),
        ("Gt 900", "Gt 950", true),
        ("Gt 900", "Gt 899", false),
        ("Gt 900", "Lt 950", false),
        ("Gt 900", "Exists", false),
        ("Gt 900", "Near 990", false),
        ("Lt 900", "Lt 95", true),
        ("Lt 900", "Lt 901", false),
        ("Equal 1", "Gt 1", false),
        ("Equal 1", "Near 1", false),
        ("Exists", "Gt 1", true),
        ("Near 1", "Equal 1", false),
        ("Near 1", "Near 2", false),
    ] {
        assert_eq!(tolerations::is_listed(&[sla(listed)], &sla(own)), expected, "{listed} over {own}");
    }
    let other_key = Toleration { key: "tier".into(), ..sla("Equal 990") };
    assert!(!tolerations::is_listed(&[sla("Gt 900")], &other_key));
}

#[test]
fn a_comparison_may_be_whitelisted_and_may_not_be_a_default() {
    let write = |key: &str| {
        let annotations = Labels::from([(key, json!([sla("Gt 900")]).to_string())]);
        Namespace::new("orchard".into(), Labels::new(), &annotations).validate_write(None, &Settings::default())
    };
    assert_eq!(write(WHITELIST), Verdict::default());
    assert!(write(DEFAULTS).refusals[0].description().contains("operator Gt needs Kubernetes 1.35"));
}
