//! The Helm chart, rendered by Helm and installed on a real API server. `cargo xtask e2e` runs its pods.

#![cfg(test)]

#[path = "../common/mod.rs"]
mod common;

mod alerts;
mod argocd;
mod dashboard;
mod manifests;
mod platforms;
mod production;
mod roles;
mod tls;
mod values;

use berth_testbed::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/berth");
const HOME: &str = "berth-system";
const MODES: [&str; 4] = ["disabled", "observe", "takeover", "companion"];

/// Completes a Helm command with the release, the chart and these values.
fn with_chart(helm: Program, values: &Value) -> Program {
    let values = json!({"image": {"repository": "example.invalid/berth"}}).merge(values.clone());
    helm.args(["berth", CHART, "--namespace", HOME, "--values=-"]).stdin(values.to_string())
}

fn template(values: &Value) -> Program {
    with_chart(Binary::Helm.program().arg("template"), values)
}

fn parse(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

async fn render(values: &Value) -> Vec<Value> {
    parse(&template(values).run().await.success())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object.name() == name);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).map(|item| item.as_str().unwrap())
}

fn in_mode(mode: &str) -> Value {
    let enforcement = if mode == "companion" { "enforce" } else { "warn" };
    json!({"controller": {"mode": mode}, "webhook": {"enforcement": enforcement}})
}

/// Installs or upgrades, and returns what Helm prints.
async fn install(cluster: &Cluster, values: &Value) -> String {
    with_chart(cluster.helm(["upgrade", "--install", "--create-namespace"]), values).run().await.success()
}

fn user_name(component: &str) -> String {
    format!("system:serviceaccount:{HOME}:berth-{component}")
}

fn service_account(cluster: &Cluster, component: &str) -> User {
    cluster.user(&user_name(component), &["system:authenticated"])
}
