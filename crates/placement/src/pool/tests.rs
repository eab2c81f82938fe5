use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

use super::PoolFit::{Always, Never, Possibly};
use super::*;
use crate::{Labels, Requirement};

fn requiring(terms: &Value) -> Value {
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
}

#[test]
fn keys_names_and_terms_are_compared_as_an_autoscaler_does() {
    let mut pool = Pool { provider_prefixes: vec!["cloud.example/instance-".into()], ..Pool::default() };
    pool.restrict("beta.kubernetes.io/arch", &Values::only("arm64"));
    pool.assume("kubernetes.io/arch", Values::only("amd64"));
    pool.restrict("team", &Values::PRESENT);
    let name = |operator| json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": ["ash"]}]});
    let lacks = |key| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    for (spec, expected) in [
        (json!({}), Always),
        (json!({"nodeSelector": {"kubernetes.io/arch": "arm64", "beta.kubernetes.io/arch": "arm64"}}), Always),
        (json!({"nodeSelector": {"kubernetes.io/arch": "amd64"}}), Never),
        (json!({"nodeSelector": {"team": "shop"}}), Possibly),
        (json!({"nodeSelector": {"cloud.example/instance-cpu": "8"}}), Possibly),
        (json!({"nodeSelector": {"disk": "fast"}}), Never),
        (json!({"nodeName": "ash"}), Never),
        (requiring(&json!([name("In")])), Never),
        (requiring(&json!([name("NotIn")])), Always),
        (requiring(&json!([{}, lacks("team")])), Never),
        (requiring(&json!([lacks("team"), lacks("disk")])), Always),
    ] {
        let placement = Placement::deserialize(&spec).unwrap();
        assert_eq!(pool.fit(&Selection::new(&[&placement])), expected, "{spec}");
    }
}

fn requirements() -> impl Strategy<Value = Vec<Requirement>> {
    let one = ("a|b", "In|NotIn|NotIn|Exists|DoesNotExist|Gt|Lt", prop::collection::vec("[1-4]", 1..3));
    let one = one.prop_map(|(key, operator, mut values)| {
        values.truncate(if operator.ends_with("In") { 2 } else { usize::from(operator.len() == 2) });
        Requirement { key, operator: operator.as_str().into(), values }
    });
    prop::collection::vec(one, 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_fit_agrees_with_a_visit_to_every_possible_node(offered in requirements(), wanted in requirements()) {
        let mut pool = Pool::default();
        for requirement in &offered {
            pool.restrict(&requirement.key, &requirement.into());
        }
        // These stand for every value that the requirements can tell apart.
        let values = [None, Some("0"), Some("1"), Some("2"), Some("3"), Some("4"), Some("5"), Some("text")];
        let labels = |pairs: [(&str, Option<&str>); 2]| -> Labels {
            pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
        };
        let nodes = values.into_iter().flat_map(|a| values.map(|b| labels([("a", a), ("b", b)])));
        let meets = |all: &[Requirement], labels: &Labels| all.iter().all(|one| one.matches(labels));
        let is_named = |key: &str| offered.iter().any(|one| one.key == key);
        let nodes: Vec<_> = nodes.filter(|labels| labels.keys().all(is_named) && meets(&offered, labels)).collect();
        prop_assert_eq!(pool.is_contradictory(), nodes.is_empty());

        let suited = nodes.iter().filter(|labels| meets(&wanted, labels)).count();
        let placement = Placement { affinity: Some(NodeAffinity::requiring(wanted)), ..Placement::default() };
        let has_range = offered.iter().any(|one| one.operator.as_str().ends_with('t'));
        match pool.fit(&Selection::new(&[&placement])) {
            Never => prop_assert_eq!(suited, 0),
            Possibly => prop_assert!(nodes.is_empty() || (suited > 0 && (suited < nodes.len() || has_range))),
            Always => prop_assert_eq!(suited, nodes.len()),
        }
    }
}
