use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::edit::placement;
use super::*;
use crate::{Adjustment, Effect, Node, Taint};

fn exists(key: &str) -> Value {
    json!({"key": key, "operator": "Exists"})
}

fn template(spec: Value) -> Value {
    let mut template = json!({"metadata": {"labels": {"app": "agent"}}});
    template["spec"] = spec;
    template
}

fn tolerating(keys: &[&str]) -> Value {
    let mut own = template(json!({}));
    if !keys.is_empty() {
        own["spec"]["tolerations"] = keys.iter().copied().map(exists).collect();
    }
    own
}

fn set(template: &Value) -> Value {
    json!({"spec": {"template": template}})
}

/// Confines to the red pool, and tolerates `fence`.
fn edit() -> Edit {
    let adjustment = json!({"nodeSelector": {"pool": "red"}, "tolerations": [exists("fence")]});
    Edit::from(&serde_json::from_value(adjustment).unwrap())
}

/// Every later release must open this text.
const FORMAT_1: &str = concat!(
    r#"{"version":1,"added":{"terms":[{"matchExpressions":[{"key":"pool","operator":"In","values":["red"]}]}],"#,
    r#""tolerations":[{"key":"fence","operator":"Exists"}]},"within":"affinity","termsDigest":"bec496c7ab57","#,
    r#""tolerationsDigest":"beaa4dae8cb0","check":"ff501a521eb4"}"#,
);

#[test]
fn format_1_never_changes() {
    let own = template(json!({"affinity": {}}));
    let edited = edit().applied_to(&own);
    assert_eq!(at(&edited, &RECORD), FORMAT_1);
    assert_eq!(Parts::of(&edited), Ok(Parts { own, added: edit(), doubtful: Edit::default() }));
    assert_eq!(edit().to_string(), "node affinity pool in (red); toleration fence");
}

#[test]
fn a_template_that_lacks_nothing_gets_no_record() {
    let mut own = tolerating(&["fence"]);
    let red = json!({"key": "pool", "operator": "In", "values": ["red"]});
    *slot(&mut own, List::Terms.path()) = json!([{"matchExpressions": [exists("disk"), red]}, {}]);
    assert_eq!(edit().applied_to(&own), own);
}

#[test]
fn a_record_that_was_altered_is_not_believed() {
    let stored = edit().applied_to(&tolerating(&["mine"]));
    let text = at(&stored, &RECORD).as_str().unwrap();
    let greedy = text.replace(r#""tolerations":["#, r#""tolerations":[{"key":"mine","operator":"Exists"},"#);
    let cases = [("", Damaged::Altered), ("{}", Damaged::Altered), (&greedy, Damaged::Altered)];
    for (text, damage) in cases.into_iter().chain([(r#"{"version":2}"#, Damaged::Format(2))]) {
        let mut damaged = stored.clone();
        *slot(&mut damaged, &RECORD) = text.into();
        assert_eq!(Parts::of(&damaged), Err(damage), "{text}");
        assert_eq!(Write::read(&set(&damaged), &set(&damaged), ""), Err(damage));

        let write = Write::read(&set(&damaged), &set(&stored), "").unwrap();
        assert_eq!((write.is_unchanged, write.notices), (true, vec![Notice::Repaired(damage)]));
    }
}

#[test]
fn a_list_that_the_user_changed_is_all_theirs() {
    let stored = edit().applied_to(&tolerating(&["mine"]));
    let table: [(&[&str], bool, usize); 3] =
        [(&["mine"], true, 0), (&["other"], false, 0), (&["other", "fence"], false, 1)];
    for (keys, is_unchanged, notices) in table {
        let mut written = stored.clone();
        written["spec"]["tolerations"] = keys.iter().copied().map(exists).collect();
        let write = Write::read(&set(&written), &set(&stored), "").unwrap();
        assert_eq!((write.is_unchanged, write.notices.len()), (is_unchanged, notices), "{keys:?}");
        assert_eq!((write.own, write.fallback), (tolerating(keys), edit()));
    }
}

#[test]
fn the_books_of_apply_tell_a_list_that_was_sent_from_one_that_was_left() {
    let stored = edit().applied_to(&tolerating(&["mine"]));
    let last_applied = |manifest: &Value| json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": set(manifest).to_string()}});
    let entry = |manager: &str, operation: &str| {
        let fields = json!({"f:spec": {"f:template": {"f:spec": {"f:tolerations": {}}}}});
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    };
    let managed = |entries: &[Value]| json!({"managedFields": entries});
    let applier = || entry("ci", "Apply");
    let table = [
        ("applied by the client", json!({}), last_applied(&tolerating(&["mine", "fence"])), true),
        ("left by the client", json!({}), last_applied(&tolerating(&[])), false),
        ("copied from the cluster", json!({}), last_applied(&stored), false),
        ("applied on the server", managed(&[applier()]), managed(&[applier()]), true),
        (
            "patched earlier",
            managed(&[applier(), entry("ci", "Update")]),
            managed(&[applier(), entry("ci", "Update")]),
            true,
        ),
        ("owned by another", json!({}), managed(&[entry("helm", "Apply")]), false),
        ("patched", managed(&[applier()]), managed(&[applier(), entry("ci", "Update")]), false),
        ("owners tidied", managed(&[applier(), entry("old", "Update")]), managed(&[applier()]), false),
    ];
    for (name, before, after, claimed) in table {
        let (mut old, mut new) = (set(&stored), set(&stored));
        (old["metadata"], new["metadata"]) = (before, after);
        let own: &[_] = if claimed { &["mine", "fence"] } else { &["mine"] };
        assert_eq!(Write::read(&new, &old, "ci").unwrap().own, tolerating(own), "{name}");
    }
}

#[test]
fn an_edit_past_the_limits_is_neither_applied_nor_believed() {
    let terms = |count| -> Value {
        (0..count).map(|key: u32| json!({"matchExpressions": [exists(&key.to_string())]})).collect()
    };
    let of_terms = |count| serde_json::from_value::<Edit>(json!({"terms": terms(count)})).unwrap();
    let mut own = tolerating(&[]);
    assert!(of_terms(256).fits(&own) && !of_terms(257).fits(&own));
    *slot(&mut own, List::Terms.path()) = terms(5000);
    assert!(edit().fits(&own));
    assert_eq!(of_terms(256).applied_to(&own), own);

    super::record::Record::new(of_terms(257), &own, &own).attach(&mut own);
    assert_eq!(Parts::of(&own), Err(Damaged::Altered));
}

#[test]
fn json_of_the_wrong_shape_causes_no_panic() {
    for odd in [json!(null), json!([1]), json!({"metadata": 1, "spec": {"affinity": [null], "tolerations": "x"}})] {
        assert_eq!(Parts::of(&edit().applied_to(&odd)).unwrap().added, edit());
    }
}

#[test]
fn signals_read_back_from_their_names() {
    for signal in [Signal::Ask, Signal::Rewrite(TemplateDigest::of(&json!({}))), Signal::Release] {
        assert_eq!(Signal::read(&signal.to_string()), Some(signal));
    }
    assert_eq!(Signal::read("kubectl"), None);
}

const KEYS: [&str; 3] = ["a", "b", "c"];

fn keys() -> impl Strategy<Value = Vec<&'static str>> {
    prop::sample::subsequence(KEYS.to_vec(), 0..=3)
}

fn terms(fewest_keys: usize) -> impl Strategy<Value = Value> {
    let term = prop::sample::subsequence(KEYS.to_vec(), fewest_keys..=2).prop_map(|keys| match keys[..] {
        [] => json!({}),
        ["c"] => json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["elm"]}]}),
        _ => json!({"matchExpressions": keys.into_iter().map(exists).collect::<Value>()}),
    });
    prop::collection::vec(term, 1..=3).prop_map(|terms| json!({"nodeSelectorTerms": terms}))
}

fn any_template() -> impl Strategy<Value = Value> {
    let bare = [json!(null), json!({}), json!({"nodeAffinity": {}}), json!({"podAffinity": {"future": 1}})];
    let required = terms(0).prop_map(|terms| json!({"nodeAffinity": {REQUIRED[3]: terms}}));
    (prop_oneof![prop::sample::select(bare.to_vec()), required], keys()).prop_map(|(affinity, tolerated)| {
        let mut own = tolerating(&tolerated);
        if !affinity.is_null() {
            own["spec"]["affinity"] = affinity;
        }
        own
    })
}

fn any_adjustment() -> impl Strategy<Value = Adjustment> {
    (prop::option::weighted(0.1, Just("ash")), keys(), prop::option::of(terms(1)), keys()).prop_map(
        |(name, selected, affinity, tolerated)| {
            let selector: Value = selected.into_iter().map(|key| (key, "")).collect();
            let tolerations: Value = tolerated.into_iter().map(exists).collect();
            let all =
                json!({"nodeName": name, "nodeSelector": selector, "affinity": affinity, "tolerations": tolerations});
            serde_json::from_value(all).unwrap()
        },
    )
}

fn any_node() -> impl Strategy<Value = Node> {
    (prop::sample::select(vec!["ash", "elm"]), keys(), keys()).prop_map(|(name, labels, taints)| Node {
        name: name.into(),
        labels: labels.into_iter().map(|key| (key, "")).collect(),
        taints: taints.into_iter().take(1).map(|key| Taint::new(key, "", Effect::NoSchedule)).collect(),
    })
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_edited_template_picks_the_admitted_pods_nodes(own in any_template(), adjustment in any_adjustment(), node in any_node()) {
        let edited = Edit::from(&adjustment).applied_to(&own);
        prop_assert_eq!(placement(&edited).fit(&node), adjustment.applied_to(&placement(&own)).fit(&node));
    }

    #[test]
    fn taking_an_edit_out_gives_back_the_users_template(own in any_template(), adjustment in any_adjustment()) {
        let edited = Edit::from(&adjustment).applied_to(&own);
        let parts = Parts::of(&edited).unwrap();
        prop_assert_eq!(&parts.own, &own);
        prop_assert_eq!(parts.added.applied_to(&own), edited.clone());
        prop_assert!(Write::read(&set(&own), &set(&edited), "").unwrap().is_unchanged);
    }
}
