//! Daemon pods beside the stock controller. Of four nodes, `n0000` is in the red pool and the others in the blue.

use crate::*;

#[tokio::test]
async fn beside_the_stock_controller() {
    let fixture = TakeoverFixture::new(nodes(4, 1)).await;
    let _stock = fixture.stock();
    let user = user_allowed(&fixture.cluster, "operator", documented_rules()).await;

    pods_go_within_max_unavailable(&fixture, &user).await;
    an_unavailable_pod_uses_up_the_budget(&fixture, &user).await;
    a_typo_in_the_selector_removes_nothing(&fixture, &user).await;
    a_rule_that_the_api_server_does_not_enforce_removes_nothing(&fixture, &user).await;
    a_rule_that_is_mended_meanwhile_removes_no_more(&fixture, &user).await;
    a_pod_that_has_taken_the_name_is_not_deleted(&fixture, &user).await;
    failures_remove_nothing_and_are_no_success(&fixture, &user).await;
    a_daemon_set_whose_pods_are_refused_keeps_them(&fixture, &user).await;
}

/// A DaemonSet that runs on all four nodes, in a namespace that has since been confined to `pool`.
async fn confined(fixture: &TakeoverFixture, namespace: &str, patch: Value, pool: &str) -> TestDaemonSet {
    let set = running(fixture, namespace, patch, &names(4)).await;
    select_pool(fixture.api(), namespace, pool).await;
    set
}

async fn pods_go_within_max_unavailable(fixture: &TakeoverFixture, user: &User) {
    let set = confined(fixture, "budget", rolling("50%", 0), "red").await;
    let listed = evict(user, "-n budget").run().await;
    assert_eq!(listed.code, Some(1));
    assert!(listed.stdout.contains("n0003   would remove   on a node without pool=red"), "{listed}");
    assert!(listed.stdout.ends_with("Found 3 pods outside the rules; --yes would remove 3.\n"), "{listed}");
    set.assert_no_bound_pod_was_deleted().await;

    fixture.kubelet.script(|_| PodState::HoldDeletion);
    let stuck = evict(user, "ds/agent -n budget --yes --timeout 1s -o json").run().await;
    assert_reports(
        &stuck,
        1,
        "",
        &["Left MaxUnavailable", "Unfinished StillTerminating", "Unfinished StillTerminating"],
    );
    // A second run counts the pods that the first left terminating.
    assert_reports(&evict(user, "-n budget --yes --timeout 1s -o json").run().await, 1, "", &["Left MaxUnavailable"]);
    assert_eq!(set.nodes_with_deletions().await.len(), 2);

    fixture.kubelet.script(|_| PodState::Ready);
    let done = evict(user, "-n budget --yes").run().await;
    assert!(done.stderr.starts_with("removing budget/agent-"), "{done}");
    assert!(done.success().ends_with("Removed 1 of 1 pod outside the rules.\n"));
    eventually_eq("only the red node has a pod", ["n0000"], async || running_nodes(&set).await).await;
    assert_eq!(evict(user, "-A").run().await.success(), "Found no running pod outside the rules in any namespace.\n");
}

async fn an_unavailable_pod_uses_up_the_budget(fixture: &TakeoverFixture, user: &User) {
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    let set = confined(fixture, "unready", on_delete, "red").await;
    let is_unready = |pod: &Value| pod.namespace() == "unready" && matches!(pod.node_name(), Some("n0000" | "n0002"));
    fixture.kubelet.script(move |pod| if is_unready(pod) { PodState::Unready } else { PodState::Ready });
    set.reports(json!({"numberReady": 2})).await;
    let output = evict(user, "-n unready --yes --timeout 5s -o json").run().await;
    assert_reports(&output, 1, "node", &["n0001 Left MaxUnavailable", "n0002 Removed", "n0003 Left MaxUnavailable"]);
    assert_eq!(set.nodes_with_deletions().await, ["n0002"]);

    fixture.kubelet.script(|_| PodState::Ready);
    assert_reports(
        &evict(user, "-n unready --yes -o json").run().await,
        0,
        "node",
        &["n0001 Removed", "n0003 Removed"],
    );
}

async fn a_typo_in_the_selector_removes_nothing(fixture: &TakeoverFixture, user: &User) {
    let set = confined(fixture, "typo", json!({}), "rde").await;
    let output = evict(user, "-n typo --yes -o json").run().await;
    assert_reports(&output, 1, "", &["Left SuccessorHasNoNode"; 4]);
    set.assert_no_bound_pod_was_deleted().await;
}

async fn a_rule_that_the_api_server_does_not_enforce_removes_nothing(fixture: &TakeoverFixture, user: &User) {
    let tolerant = json!({}).pod_spec(json!({"tolerations": [exists("fence")]}));
    let set = running(fixture, "unenforced", tolerant, &names(4)).await;
    set.annotate_namespace(WHITELIST, &listing(&["spot"])).await;
    set.annotate_namespace("openshift.io/node-selector", "pool=red").await;
    let flags = "-n unenforced --extra-annotations openshift";
    let audit = berth(["audit"]).args(flags.split(' ')).flag("--kubeconfig", fixture.cluster.kubeconfig()).run().await;
    assert_eq!(audit.stdout.matches("PodOutsidePolicy").count(), 2, "{audit}");
    assert_reports(&evict(user, &format!("{flags} --yes -o json")).run().await, 0, "node", &[]);
    set.assert_no_bound_pod_was_deleted().await;
}

async fn a_rule_that_is_mended_meanwhile_removes_no_more(fixture: &TakeoverFixture, user: &User) {
    let set = confined(fixture, "mended", json!({}), "red").await;
    fixture.kubelet.script(|_| PodState::HoldDeletion);
    let process = evict(user, "-n mended --yes -o json").spawn();
    process.wait_for_log("removing mended/").await;
    set.annotate_namespace(SELECTOR, "").await;
    let selector = async || admitted(fixture.api(), "mended", json!({})).await["nodeSelector"].take();
    eventually_eq("the selector is lifted", Value::Null, selector).await;
    fixture.kubelet.script(|_| PodState::Ready);
    assert_reports(&process.wait().await, 0, "", &["Allowed", "Allowed", "Removed"]);
    assert_eq!(set.nodes_with_deletions().await.len(), 1);
}

async fn a_pod_that_has_taken_the_name_is_not_deleted(fixture: &TakeoverFixture, user: &User) {
    let (api, set) = (fixture.api(), confined(fixture, "renamed", json!({}), "blue").await);
    let proxy = Proxy::start_as(&fixture.cluster, user).await;
    proxy.script(|request| if request.is_write() { Fault::Hold } else { Fault::Pass });
    let process = evict(&proxy, "-n renamed --yes -o json").spawn();
    eventually_eq("the deletion is held", true, async || proxy.requests().iter().any(ProxyRequest::is_write)).await;
    let old = set.pod_on("n0000").await;
    api.delete(POD, &old.key()).query("gracePeriodSeconds", "0").await;
    api.create(pod("renamed", old.name())).await;
    proxy.release();
    assert_reports(&process.wait().await, 0, "node", &["n0000 Gone"]);
    assert!(!api.get(POD, &old.key()).await.is_terminating());
}

async fn failures_remove_nothing_and_are_no_success(fixture: &TakeoverFixture, user: &User) {
    let set = confined(fixture, "failures", json!({}), "blue").await;
    assert_fails(evict(user, "ds/agnet -n failures --yes"), "daemonset/agnet in namespace failures was not found")
        .await;
    assert_fails(evict(user, "-n failurse --yes"), "namespace failurse was not found").await;

    let proxy = Proxy::start_as(&fixture.cluster, user).await;
    for resource in ["nodes", "namespaces", "placementpolicies", "daemonsets", "pods"] {
        proxy.script(move |request| if request.resource() == resource { Fault::Reject(403) } else { Fault::Pass });
        assert_fails(evict(&proxy, "-n failures --yes"), &format!("cannot read {resource}")).await;
    }

    let mut rules = documented_rules();
    rules.pop();
    let output =
        evict(&user_allowed(&fixture.cluster, "no-dry-runs", rules).await, "-n failures --yes -o json").run().await;
    let unchecked = &assert_reports(&output, 2, "node", &[])["unchecked"][0];
    assert_eq!(
        (&unchecked["object"]["name"], &unchecked["reason"]["code"]),
        (&json!("agent"), &json!("DryRunInconclusive"))
    );

    for (fault, expected) in
        [(Fault::Reject(403), "n0000 Left RemovalFailed"), (Fault::Reject(504), "n0000 Unfinished RemovalFailed")]
    {
        proxy.script(move |request| if request.is_write() { fault } else { Fault::Pass });
        assert_reports(&evict(&proxy, "-n failures --yes -o json").run().await, 1, "node", &[expected]);
    }
    set.assert_no_bound_pod_was_deleted().await;
}

async fn a_daemon_set_whose_pods_are_refused_keeps_them(fixture: &TakeoverFixture, user: &User) {
    let set = confined(fixture, "refused", json!({}), "blue").await;
    let deny = |_: &Review| Verdict::Deny("not today".into());
    let _webhook = Webhook::validating("refused").namespace("refused").start(fixture.api(), deny).await;
    let output = evict(user, "-n refused --yes -o json").run().await;
    let report = assert_reports(&output, 2, "node", &["n0000 Left SuccessorRefused"]);
    assert!(report["unchecked"][0]["reason"]["message"].as_str().unwrap().ends_with("not today"), "{output}");
    set.assert_no_bound_pod_was_deleted().await;
}

async fn running_nodes(set: &TestDaemonSet) -> Vec<String> {
    set.pods().await.iter().filter_map(Object::node_name).map(str::to_owned).collect()
}
