//! `berth plan`, `berth explain` and `berth audit`, as a user runs them and against real API servers.

#![cfg(test)]

mod audit;
mod command_line;
#[path = "../common/mod.rs"]
mod common;
mod controllers;
mod differential;
mod differential_installed;
mod embedded;
mod explain;
mod generate;
mod input;
mod installed;
mod kubeconfig;
mod kubectl;
mod live;
mod manual;
mod plan;
mod policy_validation;
mod pools;
mod recipes;
mod setup;
mod spelling;
mod stages;
mod tenancy;
mod users;
mod what_if;

use std::fmt::Write;

use berth_testbed::*;

use crate::common::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// `berth` with `arguments`, which are split at spaces, reading `objects` from standard input.
fn on(objects: &[Value], arguments: &str) -> Program {
    let stream = objects.iter().fold(String::new(), |mut stream, object| {
        writeln!(stream, "{object}").unwrap();
        stream
    });
    berth(arguments.split_whitespace()).args(["-f", "-"]).stdin(stream)
}

/// What `program` prints with `-o json`.
async fn report(program: Program) -> Value {
    let output = program.args(["-o", "json"]).run().await;
    assert!(matches!(output.code, Some(0 | 1)), "{output}");
    serde_json::from_str(&output.stdout).unwrap()
}

/// The entry of a plan for the workload called `name`.
fn entry<'a>(plan: &'a Value, name: &str) -> &'a Value {
    let found = plan["workloads"].as_array().unwrap().iter().find(|workload| workload["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {plan:#}"))
}

/// A plan without the places of its workloads, to compare with one from other files.
fn without_places(mut plan: Value) -> Value {
    for workload in plan["workloads"].as_array_mut().unwrap() {
        workload.as_object_mut().unwrap().retain(|field, _| field != "file" && field != "line");
    }
    plan
}

/// `usual`, unless `BERTH_SEED` chooses other cases.
fn seed(usual: u64) -> u64 {
    std::env::var("BERTH_SEED").map_or(usual, |seed| seed.parse().unwrap())
}

/// One field of every entry of a list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(text: &(impl ToString + ?Sized), wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

/// The nodes `ash` (pool=red) and `elm` (pool=blue), then `others`.
fn with_nodes(others: impl IntoIterator<Item = Value>) -> Vec<Value> {
    two_nodes().into_iter().chain(others).collect()
}

/// The namespace `orchard`, confined to `ash`.
fn red_namespace() -> Value {
    namespace("orchard").annotation(SELECTOR, "pool=red")
}

/// `object` as a dump has it.
fn stored(object: Value) -> Value {
    let uid = format!("uid-{}", object.name());
    object.merge(json!({"metadata": {"uid": uid}}))
}

/// A pod of the DaemonSet `orchard/agent`, pinned to `node` and not yet bound.
fn daemon_pod(node: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true});
    let pod = pod("orchard", &format!("agent-{node}")).merge(json!({"metadata": {"ownerReferences": [owner]}}));
    stored(pod.pod_spec(requiring(&[pin(node)])))
}

/// A pod spec whose one container has these limits.
fn limited_to(limits: &Value) -> Value {
    json!({"containers": [{"name": "main", "image": "example.invalid/agent:1", "resources": {"limits": limits}}]})
}
