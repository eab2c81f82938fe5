//! What holds for any pod under any rules. The vocabulary is small, so that rules often collide.

use std::sync::Arc;

use jiff::Timestamp;
use proptest::collection::{btree_map, vec};
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tolerations::memory_pressure;
use super::*;
use crate::policy::{Mode, Policy, PolicySpec, REQUESTER_ANNOTATION, Requester, Reservations};
use crate::{Effect, Fit, LabelSelector, Labels, Node, Operator, Requirement, Taint, Term, Toleration};

const NOW: i64 = 1000;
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
    btree_map(text(&["a", "b", "x/c"]), text(&VALUES), 0..=most).prop_map(Labels::from_iter)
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

fn selector() -> impl Strategy<Value = LabelSelector> {
    let parts = (labels(1), vec(requirement(), 0..2));
    parts.prop_map(|(match_labels, match_expressions)| LabelSelector { match_labels, match_expressions })
}

fn sometimes<T: std::fmt::Debug>(strategy: impl Strategy<Value = T>) -> impl Strategy<Value = Option<T>> {
    prop::option::weighted(0.3, strategy)
}

/// The spec of a policy for our namespace, for another, or for both.
fn spec() -> impl Strategy<Value = PolicySpec> {
    let list = |most| vec(toleration(), 0..=most);
    let tolerations = (list(1), sometimes(list(1)), sometimes(list(4))).prop_map(|(default, denied, allowed)| {
        let unlisted = if allowed.is_some() { "Deny" } else { "Allow" };
        json!({"default": default, "denied": denied, "unlisted": unlisted, "allowed": allowed})
    });
    let reserved =
        (text(&["a", "b"]), vec(text(&VALUES), 1..3)).prop_map(|(key, values)| json!({"key": key, "values": values}));
    let by_label = (text(&["a", "b"]), any::<bool>())
        .prop_map(|(key, reserved)| json!({"namespaceLabel": "tenant", "nodeLabel": key, "reserved": reserved}));
    let named = [("users", "ann"), ("groups", "oncall"), ("daemonSets", "ours/agent"), ("daemonSets", "theirs/agent")];
    let exception = (select(named.to_vec()), select(vec![None, Some(NOW - 1), Some(NOW), Some(NOW + 1)])).prop_map(
        |((field, name), end)| json!({field: [name], "expires": end.map(|end| Timestamp::from_second(end).unwrap())}),
    );
    let scope = (
        select(vec![vec!["ours"], vec!["theirs"], vec!["ours", "theirs"]]),
        sometimes(selector()),
        vec(exception, 0..2),
    );
    let limits = (of(selector()), sometimes(vec(selector(), 1..4)), sometimes(by_label), of(reserved));
    let rest = (sometimes(selector()), sometimes(selector()), tolerations, prop::bool::weighted(0.2));
    (scope, limits, rest).prop_map(
        |((namespaces, pods, exceptions), limits, (default, preferred, tolerations, warns))| {
            let (nodes, any_of, by_label, reserved) = limits;
            PolicySpec::deserialize(json!({
            "namespaces": namespaces, "podSelector": pods, "exceptions": exceptions,
            "nodes": nodes, "nodesAnyOf": any_of, "nodesByNamespaceLabel": by_label, "reservedNodes": reserved,
            "defaultNodes": default, "preferredNodes": preferred.map(|nodes| [json!({"weight": 1, "nodes": nodes})]),
            "tolerations": tolerations, "mode": if warns { "Warn" } else { "Enforce" },
        }))
        .unwrap()
        },
    )
}

/// A pod's surroundings: the rules of the namespace `ours`, who asks for the pod, and its metadata.
#[derive(Clone, Debug)]
struct Fixture {
    settings: Settings,
    config: ClusterConfig,
    namespaces: [Namespace; 2],
    all: Vec<Arc<Policy>>,
    policies: Vec<Arc<Policy>>,
    reservations: Reservations,
    requester: Requester,
    labels: Labels,
    annotations: Option<Labels>,
}

impl Fixture {
    fn with_policies(mut self, specs: impl IntoIterator<Item = PolicySpec>) -> Self {
        self.all = specs.into_iter().zip('a'..).map(|(spec, name)| Arc::new(Policy::new(name.into(), spec))).collect();
        self.policies = Policy::matching(&self.all, &self.namespaces[0]);
        let pairs = self.namespaces.iter().flat_map(|namespace| self.all.iter().map(move |policy| (namespace, policy)));
        self.reservations = Reservations::new(&self.all, pairs.filter(|(namespace, policy)| policy.matches(namespace)));
        self
    }

    fn rules(&self) -> Rules<'_> {
        let Self { settings, config, namespaces: [namespace, _], policies, reservations, .. } = self;
        Rules { settings, config, namespace, policies, reservations, now: Timestamp::from_second(NOW).unwrap() }
    }

    fn pod(&self, object: &Value) -> Pod {
        let mut pod = Pod::deserialize(&object["spec"]).unwrap();
        pod.set_stored_metadata(self.labels.clone(), &self.annotations.clone().unwrap_or_default(), None);
        (pod.requester, pod.has_annotations) = (self.requester.clone(), self.annotations.is_some());
        pod
    }
}

/// The oracle. It reads the specs as the manual describes them, node by node.
impl Fixture {
    fn enforced(&self) -> impl Iterator<Item = &PolicySpec> {
        self.all.iter().map(|policy| &policy.spec).filter(|spec| spec.mode == Mode::Enforce)
    }

    fn is_excepted_from(&self, spec: &PolicySpec) -> bool {
        let Requester { user, groups, daemon_set } = &self.requester;
        spec.exceptions.iter().filter(|it| it.expires.is_none_or(|end| end.as_second() > NOW)).any(|exception| {
            exception.users.contains(user)
                || exception.groups.iter().any(|group| groups.contains(group))
                || daemon_set.as_ref().is_some_and(|name| exception.daemon_sets.contains(&format!("ours/{name}")))
        })
    }

    fn binding(&self) -> impl Iterator<Item = &PolicySpec> {
        self.enforced().filter(|spec| {
            spec.namespaces.contains(&"ours".to_owned())
                && spec.pod_selector.as_ref().is_none_or(|pods| pods.matches(&self.labels))
                && !self.is_excepted_from(spec)
        })
    }

    fn allows(&self, node: &Node) -> bool {
        let has_value_of = |spec: &PolicySpec, namespace: &Namespace| {
            let value = node.labels.get(&spec.nodes_by_namespace_label.as_ref()?.node_label);
            Some(value.is_some() && value == namespace.labels.get("tenant"))
        };
        let is_listed = |spec: &PolicySpec| {
            spec.reserved_nodes.as_ref().is_some_and(|it| {
                node.labels.get(&it.key).is_some_and(|own| it.values.iter().any(|value| value == own))
            })
        };
        let reserves_for = |spec: &PolicySpec, namespace: &Namespace| {
            let by_label = spec.nodes_by_namespace_label.as_ref().is_some_and(|rule| rule.reserved);
            spec.namespaces.contains(&namespace.name)
                && (is_listed(spec) || (by_label && has_value_of(spec, namespace) == Some(true)))
        };
        let [ours, theirs] = &self.namespaces;
        let is_within = |spec: &PolicySpec| {
            spec.nodes.as_ref().is_none_or(|nodes| nodes.matches(&node.labels))
                && (spec.nodes_any_of.is_empty() || spec.nodes_any_of.iter().any(|nodes| nodes.matches(&node.labels)))
                && has_value_of(spec, ours) != Some(false)
        };
        let is_ours = self.enforced().any(|spec| reserves_for(spec, ours));
        let is_theirs = self.enforced().any(|spec| reserves_for(spec, theirs) && !self.is_excepted_from(spec));
        self.binding().all(is_within) && (is_ours || !is_theirs)
    }
}

fn fixture() -> impl Strategy<Value = Fixture> {
    let whitelist = prop::option::weighted(0.2, vec(toleration(), 1..6));
    let plugins = (any::<bool>(), labels(1), vec(toleration(), 0..3), whitelist);
    let tenants = [0; 2].map(|_| prop::option::weighted(0.9, text(&VALUES)));
    let requester = (text(&["ann", "bob", "cy"]), sometimes(text(&["oncall"])), sometimes(text(&["agent", "other"])))
        .prop_map(|(user, group, daemon_set)| Requester { user, groups: group.into_iter().collect(), daemon_set });
    let forged = Labels::from([(REQUESTER_ANNOTATION, r#"{"user":"ann","groups":["oncall"]}"#)]);
    let metadata = (labels(2), select(vec![None, None, Some(Labels::new()), Some(forged)]));
    let parts = (plugins, tenants, requester, metadata, vec(spec(), 0..4));
    parts.prop_map(|((strict, selector, default, whitelist), tenants, requester, (labels, annotations), specs)| {
        let namespace = |name: &str, tenant: &Option<String>| {
            Namespace::new(name.into(), tenant.iter().map(|it| ("tenant", it)).collect(), &Labels::new())
        };
        let fixture = Fixture {
            settings: Settings { strict, ..Settings::default() },
            config: ClusterConfig {
                node_selector: SelectorConfig { default: selector, ..SelectorConfig::default() },
                tolerations: TolerationConfig { default, whitelist: whitelist.unwrap_or_default() },
            },
            namespaces: [namespace("ours", &tenants[0]), namespace("theirs", &tenants[1])],
            all: Vec::new(),
            policies: Vec::new(),
            reservations: Reservations::default(),
            requester,
            labels,
            annotations,
        };
        fixture.with_policies(specs)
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
        let labels = [("a", 1), ("b", 3), ("x/c", 9)].into_iter().filter_map(|(key, place)| Some((key, value(place)?)));
        Node { name: "node".into(), labels: labels.collect(), taints: Vec::new() }
    })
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
        let mut once = fixture.pod(&object);
        let first = fixture.rules().mutate(&mut once);
        let mut twice = once.clone();
        let second = fixture.rules().mutate(&mut twice);
        prop_assert_eq!((twice, second.additions, second.refusals), (once, vec![], first.refusals));
    }

    #[test]
    fn the_patch_makes_the_mutated_pod(fixture in fixture(), mut object in pod()) {
        let (original, mut mutated) = (fixture.pod(&object), fixture.pod(&object));
        fixture.rules().mutate(&mut mutated);
        object["metadata"] = fixture.annotations.as_ref().map_or(json!({}), |own| json!({"annotations": own}));
        let patch = json_patch::Patch::deserialize(json!(original.patch_to(&mutated))).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
        let patched = Pod::deserialize(&object["spec"]).unwrap();
        prop_assert_eq!((patched.placement, patched.preferences), (mutated.placement, mutated.preferences));
        let record = object["metadata"]["annotations"][REQUESTER_ANNOTATION].as_str();
        prop_assert_eq!(record, mutated.requester_record.as_deref());
    }

    #[test]
    fn merging_tolerates_what_the_pod_and_the_defaults_do_and_no_more(fixture in fixture(), object in pod()) {
        let mut pod = fixture.pod(&object);
        let mut sources = [pod.placement.tolerations.clone(), fixture.config.tolerations.default.clone()].concat();
        sources.extend(fixture.binding().flat_map(|spec| spec.tolerations.default.clone()));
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
        let old = fixture.pod(&object);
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
    fn no_admitted_pod_is_eligible_for_a_node_outside_its_policies_or_reserved_for_others(fixture in fixture(), object in pod(), mutates: bool) {
        let (rules, mut pod) = (fixture.rules(), fixture.pod(&object));
        if mutates {
            rules.mutate(&mut pod);
        }
        if !rules.validate(&pod).is_admitted() {
            return Ok(());
        }
        let denied = |taint: &Taint| fixture.binding().flat_map(|spec| &spec.tolerations.denied).any(|it| it.tolerates(taint));
        let tainted = every_taint().filter(denied).flat_map(|taint| {
            every_node().map(move |node| Node { taints: vec![taint.clone()], ..node })
        });
        // Once the pod is stored, its author can make it claim any requester.
        let mut claiming = pod.clone();
        claiming.requester = Requester::recorded(Some(r#"{"user":"ann","groups":["oncall"]}"#), Some("agent"));
        for node in every_node().filter(|node| !fixture.allows(node)).chain(tainted) {
            prop_assert_ne!(pod.placement.fit(&node), Fit::Eligible, "{:?}", node);
            prop_assert!(!rules.validate_node(&node.name, Some(&node), &pod).is_admitted());
            prop_assert!(!rules.validate_binding(&node.name, Some(&node), &claiming).is_admitted());
        }
    }

    #[test]
    fn a_policy_takes_away_no_node_that_it_allows(fixture in fixture(), object in pod()) {
        let without_defaults = fixture.all.iter().map(|policy| PolicySpec { default_nodes: None, ..policy.spec.clone() });
        let fixture = Fixture { config: ClusterConfig::default(), ..fixture.clone() }.with_policies(without_defaults);
        let (rules, original, mut pod) = (fixture.rules(), fixture.pod(&object), fixture.pod(&object));
        let verdict = rules.mutate(&mut pod);
        let is_refused_for_nodes = verdict.refusals.iter().any(|reason| !reason.code().starts_with("Toleration"));
        for node in every_node() {
            let expected = fixture.allows(&node) && original.placement.fit(&node) == Fit::Eligible;
            prop_assert_eq!(!is_refused_for_nodes && pod.placement.fit(&node) == Fit::Eligible, expected, "{:?}", node);
            // The scheduler's binding must pass too, although it shows neither the requester nor the first labels.
            let mut stored = pod.clone();
            stored.requester = Requester::recorded(pod.requester_record.as_deref(), pod.requester.daemon_set.as_deref());
            stored.labels = Labels::new();
            prop_assert!(!expected || rules.validate_binding(&node.name, Some(&node), &stored).is_admitted(), "{:?}", node);
            // The webhook reads the pod only where that could matter.
            let tainted = Node { taints: vec![Taint::new("a", "", Effect::NoSchedule)], ..node };
            let unread = rules.validate_binding(&tainted.name, Some(&tainted), &Pod::default());
            prop_assert!(rules.needs_pod_for(&tainted) || unread.is_admitted(), "{:?}", tainted);
        }
    }

    #[test]
    fn what_the_webhook_leaves_out_changes_no_verdict_and_no_patch(fixture in fixture(), object in pod()) {
        let (rules, original) = (fixture.rules(), fixture.pod(&object));
        let (mut whole, mut slim) = (original.clone(), original.clone());
        if !rules.excepts_any_group() {
            slim.requester.groups.clear();
        }
        let [expected, verdict] = [&mut whole, &mut slim].map(|pod| rules.admit(pod, NamedNode::Unchecked));
        prop_assert_eq!(verdict, expected);
        prop_assert_eq!(original.before_mutation().patch_to(&slim), original.patch_to(&whole));
    }

    #[test]
    fn a_policy_in_warn_mode_changes_and_refuses_nothing(fixture in fixture(), object in pod()) {
        let enforced = fixture.clone().with_policies(fixture.enforced().cloned());
        let [with, without] = [&fixture, &enforced].map(|fixture| {
            let mut pod = fixture.pod(&object);
            (fixture.rules().admit(&mut pod, NamedNode::Unchecked).is_admitted(), pod)
        });
        prop_assert_eq!(with, without);
    }
}
