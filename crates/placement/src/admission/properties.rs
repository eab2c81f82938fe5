//! What holds for any pod under any rules. The vocabulary is small, so that rules often collide.

use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tolerations::memory_pressure;
use super::*;
use crate::policy::{Mode, Policy, PolicySpec, TolerationRules, Unlisted};
use crate::{Effect, Fit, LabelSelector, Labels, Node, Operator, Requirement, Taint, Term, Toleration};

const KEYS: [&str; 3] = ["a", "b", "node.kubernetes.io/memory-pressure"];
const VALUES: [&str; 2] = ["", "1"];
const EFFECTS: [Effect; 2] = [Effect::NoSchedule, Effect::NoExecute];

fn text(choices: &'static [&'static str]) -> impl Strategy<Value = String> {
    select(choices).prop_map(str::to_owned)
}

pub(crate) fn toleration() -> impl Strategy<Value = Toleration> {
    let key = prop_oneof![9 => text(&KEYS), 1 => Just(String::new())];
    let parts =
        (key, text(&["", "Equal", "Exists"]), text(&VALUES), text(&["", "NoSchedule", "NoExecute"]), of(0..3_i64));
    parts.prop_map(|(key, operator, value, effect, seconds)| {
        let exists = key.is_empty() || operator == "Exists";
        let (operator, value) = if exists { ("Exists".to_owned(), String::new()) } else { (operator, value) };
        let toleration_seconds = seconds.filter(|_| effect == "NoExecute");
        Toleration {
            key,
            operator: operator.as_str().into(),
            value,
            effect: effect.as_str().into(),
            toleration_seconds,
        }
    })
}

pub(crate) fn labels(most: usize) -> impl Strategy<Value = Labels> {
    btree_map(text(&["a", "b", "x/c"]), text(&VALUES), 0..=most)
}

fn requirement() -> impl Strategy<Value = Requirement> {
    let operators = vec![Operator::In, Operator::NotIn, Operator::Exists, Operator::DoesNotExist];
    (text(&["a", "b"]), select(operators), text(&VALUES)).prop_map(|(key, operator, value)| {
        let values = if matches!(operator, Operator::In | Operator::NotIn) { vec![value] } else { Vec::new() };
        Requirement { key, operator, values }
    })
}

/// A Pod object.
pub(crate) fn pod() -> impl Strategy<Value = Value> {
    let term = (vec(requirement(), 0..3), prop::bool::weighted(0.2)).prop_map(|(match_expressions, pinned)| {
        let pin = pinned.then(|| Requirement::new("metadata.name", Operator::In, &["node"]));
        Term { match_expressions, match_fields: pin.into_iter().collect() }
    });
    let affinity = prop_oneof![
        select(vec![Value::Null, json!({}), json!({"nodeAffinity": {}})]),
        vec(term, 1..4).prop_map(|terms| {
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
        }),
    ];
    (of(labels(1)), affinity, of(vec(toleration(), 0..4)), 0..2).prop_map(|(selector, affinity, tolerations, cpu)| {
        let containers = json!([{"resources": {"limits": {"cpu": cpu}}}]);
        json!({"spec": {"nodeSelector": selector, "affinity": affinity, "tolerations": tolerations, "containers": containers}})
    })
}

fn policy() -> impl Strategy<Value = Arc<Policy>> {
    let list = |most| vec(toleration(), 0..=most);
    let parts = (of((labels(1), vec(requirement(), 0..2))), list(1), list(1), of(list(4)), prop::bool::weighted(0.2));
    parts.prop_map(|(nodes, default, denied, allowed, warns)| {
        let unlisted = if allowed.is_some() { Unlisted::Deny } else { Unlisted::Allow };
        let spec = PolicySpec {
            nodes: nodes.map(|(match_labels, match_expressions)| LabelSelector { match_labels, match_expressions }),
            tolerations: TolerationRules { default, denied, unlisted, allowed: allowed.unwrap_or_default() },
            mode: if warns { Mode::Warn } else { Mode::Enforce },
            ..PolicySpec::default()
        };
        Arc::new(Policy::new("policy".into(), spec))
    })
}

#[derive(Debug)]
struct Fixture {
    settings: Settings,
    config: ClusterConfig,
    namespace: Namespace,
    policies: Vec<Arc<Policy>>,
}

impl Fixture {
    fn rules(&self) -> Rules<'_> {
        Rules { settings: &self.settings, config: &self.config, namespace: &self.namespace, policies: &self.policies }
    }

    fn enforced(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.policies.iter().filter(|policy| policy.spec.mode == Mode::Enforce)
    }
}

fn fixture() -> impl Strategy<Value = Fixture> {
    let whitelist = prop::option::weighted(0.2, vec(toleration(), 1..6));
    let parts = (any::<bool>(), labels(1), vec(toleration(), 0..3), whitelist, vec(policy(), 0..3));
    parts.prop_map(|(strict, selector, default, whitelist, policies)| Fixture {
        settings: Settings { strict, ..Settings::default() },
        config: ClusterConfig {
            node_selector: SelectorConfig { default: selector, ..SelectorConfig::default() },
            tolerations: TolerationConfig { default, whitelist: whitelist.unwrap_or_default() },
        },
        namespace: Namespace::default(),
        policies,
    })
}

fn every_taint() -> impl Iterator<Item = Taint> {
    let pairs = KEYS.into_iter().chain(["other"]).flat_map(|key| ["", "1", "other"].map(|value| (key, value)));
    pairs.flat_map(|(key, value)| EFFECTS.map(|effect| Taint::new(key, value, effect)))
}

/// Every combination of the labels, without a taint.
fn every_node() -> impl Iterator<Item = Node> {
    (0..27).map(|digits: usize| {
        let value = |place: usize| VALUES.get(digits / place % 3).map(|&value| value.to_owned());
        let labels =
            [("a", 1), ("b", 3), ("x/c", 9)].into_iter().filter_map(|(key, place)| Some((key.into(), value(place)?)));
        Node { name: "node".into(), labels: labels.collect(), taints: Vec::new() }
    })
}

fn decode(object: &Value) -> Pod {
    Pod::deserialize(&object["spec"]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn admission_is_idempotent(fixture in fixture(), object in pod()) {
        let mut once = decode(&object);
        let first = fixture.rules().mutate(&mut once);
        let mut twice = once.clone();
        let second = fixture.rules().mutate(&mut twice);
        prop_assert_eq!((twice, second.additions, second.refusals), (once, vec![], first.refusals));
    }

    #[test]
    fn the_patch_makes_the_mutated_pod(fixture in fixture(), mut object in pod()) {
        let (original, mut mutated) = (decode(&object), decode(&object));
        fixture.rules().mutate(&mut mutated);
        let patch = json_patch::Patch::deserialize(json!(original.patch_to(&mutated))).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
        prop_assert_eq!(decode(&object).placement, mutated.placement);
    }

    #[test]
    fn merging_tolerates_what_the_pod_and_the_defaults_do_and_no_more(fixture in fixture(), object in pod()) {
        let mut pod = decode(&object);
        let mut sources = [pod.placement.tolerations.clone(), fixture.config.tolerations.default.clone()].concat();
        sources.extend(fixture.enforced().flat_map(|policy| policy.spec.tolerations.default.clone()));
        sources.extend((!pod.best_effort).then(memory_pressure));
        fixture.rules().mutate(&mut pod);
        for taint in every_taint() {
            let longest = |list: &[Toleration]| {
                let matching = list.iter().filter(|entry| entry.tolerates(&taint));
                matching.map(|entry| entry.toleration_seconds.unwrap_or(i64::MAX)).max()
            };
            prop_assert_eq!(longest(&pod.placement.tolerations), longest(&sources), "{}", taint);
        }
    }

    /// Updates are never mutated, so they can lose a toleration only by a refusal that forces it out.
    #[test]
    fn an_update_keeps_every_toleration_and_is_refused_only_for_new_ones(fixture in fixture(), object in pod(), added in toleration()) {
        let old = decode(&object);
        let mut new = old.clone();
        new.placement.tolerations.reverse();
        prop_assert_eq!(fixture.rules().validate_update(&old, &new), Verdict::default());

        new.placement.tolerations.push(added.clone());
        let verdict = fixture.rules().validate_update(&old, &new);
        prop_assert!(verdict.additions.is_empty());
        for Reason { problem, .. } in verdict.refusals {
            let offenders = [Problem::TolerationsDenied, Problem::TolerationsNotAllowed].map(|kind| kind(vec![added.clone()]));
            prop_assert!(offenders.contains(&problem), "{:?}", problem);
        }
    }

    /// Whatever mutators did, and whether or not ours was among them.
    #[test]
    fn no_admitted_pod_is_eligible_for_a_node_outside_a_policy(fixture in fixture(), object in pod(), mutates: bool) {
        let (rules, mut pod) = (fixture.rules(), decode(&object));
        if mutates {
            rules.mutate(&mut pod);
        }
        if rules.validate(&pod).is_admitted() {
            for policy in fixture.enforced() {
                let outside = |node: &Node| policy.spec.nodes.as_ref().is_some_and(|nodes| !nodes.matches(&node.labels));
                let denied = |taint: &Taint| policy.spec.tolerations.denied.iter().any(|entry| entry.tolerates(taint));
                let tainted = every_taint().filter(denied).flat_map(|taint| {
                    every_node().map(move |node| Node { taints: vec![taint.clone()], ..node })
                });
                for node in every_node().filter(outside).chain(tainted) {
                    prop_assert_ne!(pod.placement.fit(&node), Fit::Eligible, "{:?}", node);
                    prop_assert!(!rules.validate_node(&node.name, Some(&node), &pod.placement.tolerations).is_admitted());
                }
            }
        }
    }

    #[test]
    fn a_policy_takes_away_no_node_that_it_allows(fixture in fixture(), object in pod()) {
        let (original, mut pod) = (decode(&object), decode(&object));
        Rules { config: &ClusterConfig::default(), ..fixture.rules() }.mutate(&mut pod);
        for node in every_node() {
            let allowed = fixture.enforced().flat_map(|policy| &policy.spec.nodes).all(|nodes| nodes.matches(&node.labels));
            let expected = if allowed { original.placement.fit(&node) } else { Fit::Excluded };
            prop_assert_eq!(pod.placement.fit(&node), expected, "{:?}", node);
        }
    }
}
