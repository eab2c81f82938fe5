use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::{Effect, Labels, Node, Taint};

fn policy(mut spec: Value) -> RolloutPolicy {
    spec.as_object_mut().unwrap().entry("namespaces").or_insert(json!(["net"]));
    RolloutPolicy::new("network".into(), &spec)
}

fn rules(stages: &Value) -> RolloutRules {
    policy(json!({"stages": stages})).rules.unwrap()
}

/// Twelve nodes. The first three are in the pool `staging`, and zone `c` has only the last two.
fn nodes() -> Vec<Node> {
    let node = |index: usize| {
        let (pool, zone) =
            (if index < 3 { "staging" } else { "main" }, if index < 10 { ["a", "b"][index % 2] } else { "c" });
        let labels = [("pool", pool), ("topology.kubernetes.io/zone", zone)];
        Node { name: format!("n{index:02}"), labels: labels.into(), taints: Vec::new() }
    };
    (0..12).map(node).collect()
}

fn sizes(stages: &[PlannedStage]) -> String {
    stages.iter().map(|stage| format!("{}={}", stage.name, stage.nodes.len())).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_policy_selects_by_name_or_by_label() {
    let (team, none) = (Labels::from([("team", "net")]), Labels::new());
    let by_label = json!({"matchLabels": {"team": "net"}});
    let cases = [
        (json!({}), None, Some(true)),
        (json!({"namespaces": ["other"]}), None, Some(false)),
        (json!({"names": ["cni"]}), None, Some(true)),
        (json!({"names": ["proxy"]}), None, Some(false)),
        (json!({"names": ["proxy"], "selector": by_label}), None, Some(true)),
        (json!({"selector": {"matchLabels": {"team": "logs"}}}), None, Some(false)),
        (json!({"namespaces": [], "namespaceSelector": by_label}), Some(&team), Some(true)),
        (json!({"namespaces": [], "namespaceSelector": by_label}), Some(&none), Some(false)),
        (json!({"namespaces": [], "namespaceSelector": by_label}), None, None),
        (json!({"namespaces": [], "namespaceSelector": by_label, "names": ["proxy"]}), None, Some(false)),
        // What cannot be read is not taken to be absent.
        (json!({"namespaces": ["other"], "names": 7}), None, Some(true)),
        (json!({"namespaces": ["other"], "downNodes": "Drain"}), None, Some(false)),
    ];
    for (spec, namespace_labels, expected) in cases {
        let subject = Subject { namespace: "net", namespace_labels, name: "cni", labels: &team };
        assert_eq!(policy(spec.clone()).selects(subject), expected, "{spec}");
    }
}

#[test]
fn a_policy_that_is_wrong_or_newer_says_why_it_cannot_be_read() {
    let like = json!({"matchExpressions": [{"key": "pool", "operator": "Like"}]});
    let cases = [
        (json!({"namespaces": []}), "set namespaces or namespaceSelector"),
        (json!({"window": "night"}), "unknown field `window`"),
        (json!({"failure": {"action": "Page"}}), "unknown variant `Page`"),
        (json!({"failure": {"deadline": "0s"}}), "longer than 0s"),
        (json!({"selector": like}), "not a valid label requirement"),
        (json!({"stages": [{"name": "a", "nodes": like}]}), "not a valid label requirement"),
        (json!({"stages": [{"name": "a", "soak": "soon"}]}), "not a duration"),
        (json!({"stages": [{"name": "a", "count": 0}]}), "at least 1"),
        (json!({"stages": [{"name": "a", "count": "101%"}]}), "at least 1"),
        (json!({"stages": [{"name": "a", "count": 1}, {"name": "a"}]}), "another stage has this name"),
        (json!({"stages": [{"name": "a"}, {"name": "b"}]}), "only the last stage"),
        (json!({"stages": [{"name": "remaining", "count": 1}]}), "this name is for"),
    ];
    for (spec, expected) in cases {
        let error = policy(spec.clone()).rules.unwrap_err();
        assert!(error.contains(expected), "{spec}: {error}");
    }
}

#[test]
fn each_stage_takes_its_count_of_the_nodes_that_are_left() {
    let staging = json!({"matchLabels": {"pool": "staging"}});
    let cases = [
        (json!([]), "remaining=12"),
        (json!([{"name": "a", "nodes": staging}]), "a=3 remaining=9"),
        (
            json!([{"name": "a", "nodes": staging, "count": 2}, {"name": "b", "count": "25%"}, {"name": "c"}]),
            "a=2 b=3 c=7",
        ),
        (json!([{"name": "a", "nodes": staging, "count": 5}, {"name": "b", "nodes": staging}]), "a=3 b=0 remaining=9"),
        (json!([{"name": "a", "count": "1%"}, {"name": "b", "count": "100%"}]), "a=1 b=11"),
    ];
    for (stages, expected) in cases {
        assert_eq!(sizes(&rules(&stages).plan(&Vec::from_iter(&nodes()), None)), expected);
    }
}

#[test]
fn a_stage_is_spread_over_zones_whatever_the_order_and_avoids_nodes_that_are_down() {
    let (rules, mut nodes) = (rules(&json!([{"name": "a", "count": 3, "soak": "90s"}])), nodes());
    let chosen = rules.stages[0].choose(&nodes, &Record::default());
    let zones: BTreeSet<_> =
        chosen.iter().map(|node| node.labels.get("topology.kubernetes.io/zone").unwrap()).collect();
    assert_eq!(zones.len(), 3);
    assert_eq!(rules.stages[0].choose(nodes.iter().rev(), &Record::default()), chosen);

    let first = rules.plan(&Vec::from_iter(&nodes), None).remove(0);
    assert_eq!(first.soak, "1m30s");
    for node in nodes.iter_mut().filter(|node| first.nodes.contains(&node.name)) {
        node.taints.push(Taint::new("node.kubernetes.io/unreachable", "", Effect::NoExecute));
    }
    assert!(rules.stages[0].choose(&nodes, &Record::default()).iter().all(|node| node.taints.is_empty()));
}

#[test]
fn an_edit_keeps_the_stages_that_have_begun() {
    let trial = ReachedStage { name: "trial".into(), nodes: ["n07", "gone"].into_iter().collect(), last: false };
    let record = Record { stages: vec![trial], ..Record::default() };
    let cases = [
        (json!([{"name": "trial", "count": 5}]), "trial=1 remaining=11"),
        (json!([{"name": "early", "count": 2}, {"name": "trial", "count": 1}]), "trial=1 early=2 remaining=9"),
        (json!([{"name": "trial"}]), "trial=1 remaining=11"),
    ];
    for (stages, expected) in cases {
        assert_eq!(sizes(&rules(&stages).plan(&Vec::from_iter(&nodes()), Some(&record))), expected);
    }
}

/// Every later release must open these texts.
const RECORD_FORMAT_1: &str = concat!(
    r#"{"version":1,"sequence":4,"templateGeneration":7,"policy":"network","phase":"Staged","stable":"5d6fc4d974","#,
    r#""stages":[{"name":"trial","nodes":"037d390cd4ef"},{"name":"all","nodes":"af9b6fe9bdaa df8776454047","last":true}],"#,
    r#""awaiting":"next","approved":"all","down":"df8776454047","unready":"df8776454047","#,
    r#""failure":{"cause":"it crashed","action":"Revert"},"#,
    r#""request":"k2"}"#,
);
const REQUESTS_FORMAT_1: [&str; 4] = [
    r#"{"version":1,"id":"k2","templateGeneration":7,"verb":"acknowledge"}"#,
    r#"{"version":1,"id":"k2","templateGeneration":7,"verb":"promote","stage":"all"}"#,
    r#"{"version":1,"id":"k2","templateGeneration":7,"verb":"abort"}"#,
    r#"{"version":1,"id":"k2","templateGeneration":7,"verb":"retry"}"#,
];

#[test]
fn format_1_opens_whole() {
    let record = Record::decode(RECORD_FORMAT_1).unwrap();
    let stages = ["ash", "elm", "oak", "fir"].map(|name| record.stage_of(NodeDigest::of(name)));
    assert_eq!(stages, [Some(0), Some(1), Some(1), None]);
    assert_eq!(record.encode(), RECORD_FORMAT_1);
    for (phase, name) in [(Phase::Unstaged, "Unstaged"), (Phase::Ended, "Ended")] {
        assert_eq!(Record::decode(&RECORD_FORMAT_1.replace("Staged", name)).unwrap().phase, phase);
    }
    for text in REQUESTS_FORMAT_1 {
        assert_eq!(Request::among(&[(REQUEST_ANNOTATION, text)].into()).unwrap().encode(), text);
    }
}

#[test]
fn a_damaged_or_later_record_is_none() {
    for text in ["", "{}", &RECORD_FORMAT_1.replace(":1,", ":2,"), &RECORD_FORMAT_1.replace("037d390cd4ef", "ash")] {
        assert_eq!(Record::decode(text), None, "{text}");
    }
}
