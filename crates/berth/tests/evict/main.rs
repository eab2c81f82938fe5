//! `berth evict`, against real API servers and controllers, as a user with only the documented permissions.

#![cfg(test)]

#[path = "../common/mod.rs"]
mod common;
mod daemon_sets;
mod held;
mod workloads;

use berth_testbed::*;

use crate::common::*;

/// The RBAC rules of docs/rbac.md, with the one for dry runs last.
fn documented_rules() -> Vec<Value> {
    let rule = |group, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    vec![
        rule("", &["nodes", "pods"], &["get", "list"]),
        rule("", &["namespaces"], &["list"]),
        rule("node.k8s.io", &["runtimeclasses"], &["list"]),
        rule("placement.berth.dev", &["placementpolicies"], &["list"]),
        rule("admissionregistration.k8s.io", &["mutatingwebhookconfigurations"], &["list"]),
        rule("apps", &["daemonsets"], &["get", "list"]),
        rule("apps", &["controllerrevisions"], &["list"]),
        rule("apps", &["deployments", "replicasets", "statefulsets"], &["get"]),
        rule("batch", &["cronjobs", "jobs"], &["get"]),
        rule("apps", &["daemonsets/finalizers"], &["update"]),
        rule("", &["pods"], &["delete"]),
        rule("", &["pods/eviction"], &["create"]),
        rule("", &["pods"], &["create"]),
    ]
}

async fn user_allowed(cluster: &Cluster, name: &str, rules: Vec<Value>) -> User {
    cluster.grant(name, rules.into()).await;
    cluster.user(name, &["system:authenticated"])
}

/// `berth evict` with `arguments`, which are split at spaces.
fn evict(user: &User, arguments: &str) -> Program {
    berth(["evict"]).args(arguments.split_whitespace()).flag("--kubeconfig", user.kubeconfig())
}

/// Asserts the exit code of a run with `-o json`, and each pod's `FIELD RESULT [CODE]` in sorted order.
/// With an empty `field`, it does not matter which pod has which result.
#[track_caller]
fn assert_reports(output: &Output, code: i32, field: &str, expected: &[&str]) -> Value {
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output}"));
    let describe = |pod: &Value| {
        let words = [&pod[field], &pod["result"], &pod["reason"]["code"]];
        words.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    let mut found: Vec<_> = report["pods"].as_array().unwrap().iter().map(describe).collect();
    found.sort();
    assert!(output.code == Some(code) && found == expected, "expected {code} and {expected:?}: {output}");
    report
}

/// Sets the namespace's selector, and waits until the API server applies it.
async fn select_pool(api: &Api, namespace: &str, pool: &str) {
    api.patch(NAMESPACE, namespace, json!({}).annotation(SELECTOR, &format!("pool={pool}"))).await;
    let selected = async || admitted(api, namespace, json!({})).await["nodeSelector"]["pool"].take();
    eventually_eq("the selector is in force", pool, selected).await;
}

/// A DaemonSet in a new namespace, with `patch` merged in, once it runs on all of `nodes`.
async fn running(fixture: &TakeoverFixture, namespace: &str, patch: Value, nodes: &[String]) -> TestDaemonSet {
    let set = fixture.daemon_set(namespace).await;
    fixture.api().create(set.manifest().merge(patch)).await;
    set.settles_on(nodes).await;
    set
}

#[tokio::test]
async fn bad_usage_is_refused_before_any_cluster_is_contacted() {
    for (arguments, cause) in [
        (["evict", "-A", "ds/agent"], "use -n, not -A"),
        (["evict", "--timeout", "0"], "longer than 0s"),
        (["evict", "--yes", "agent"], "expected KIND/NAME"),
    ] {
        assert_fails(berth(arguments).flag("--kubeconfig", "/nonexistent"), cause).await;
    }
}
