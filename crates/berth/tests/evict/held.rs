//! The pods that the takeover controller keeps although admission has changed. `n0003` has the taint `fence`.

use crate::*;

#[tokio::test]
async fn under_takeover() {
    let mut nodes = nodes(4, 1);
    nodes[3] = nodes[3].take().taint("fence", "on", "NoSchedule");
    let fixture = TakeoverFixture::new(nodes).await;
    let _controller = fixture.berth(&[]).await;
    let user = user_allowed(&fixture.cluster, "operator", documented_rules()).await;

    a_selector_from_another_webhook(&fixture, &user).await;
    a_node_that_another_webhook_spares(&fixture, &user).await;
    a_toleration_that_admission_no_longer_adds(&fixture, &user).await;
    a_toleration_that_the_template_no_longer_has(&fixture, &user).await;

    let mut server = Server::prepare(&fixture.cluster).await;
    server.start(&["--daemonset-controller-user=berth"]).await;
    server.register(&fixture.cluster, &["--fail-open"]).await;
    successors_are_awaited_under_a_whitelist(&fixture, &user).await;
    a_webhook_that_is_down_removes_nothing(&fixture, &user, server).await;
}

/// Merges into each new pod's spec what `patch` gives for it.
async fn mutating(api: &Api, namespace: &str, patch: fn(&Value) -> Value) -> Webhook {
    let script = move |review: &Review| Verdict::Mutate(review.object.clone().pod_spec(patch(&review.object)));
    Webhook::mutating(namespace).namespace(namespace).start(api, script).await
}

fn red() -> Value {
    json!({"nodeSelector": {"pool": "red"}})
}

async fn a_selector_from_another_webhook(fixture: &TakeoverFixture, user: &User) {
    let set = running(fixture, "selected", json!({}), &names(3)).await;
    let _webhook = mutating(fixture.api(), "selected", |_| red()).await;
    set.condition("AdmissionAdjusted", "pool=red").await;
    let report = assert_reports(
        &evict(user, "-n selected --yes -o json").run().await,
        0,
        "node",
        &["n0001 Removed", "n0002 Removed"],
    );
    assert_eq!(report["pods"][0]["cause"], "admission now excludes its node, by node selector pool=red");
    set.settles_on(&["n0000"]).await;
    let one_at_a_time = |pods: &[&Value]| pods.iter().filter(|pod| pod.is_terminating()).count() <= 1;
    set.history.assert_always("at most one pod is terminating", one_at_a_time).await;
}

async fn a_node_that_another_webhook_spares(fixture: &TakeoverFixture, user: &User) {
    let _set = running(fixture, "spared", json!({}), &names(3)).await;
    let _webhook =
        mutating(fixture.api(), "spared", |pod| if pod.target_node() == Some("n0001") { json!({}) } else { red() })
            .await;
    assert_reports(&evict(user, "-n spared -o json").run().await, 1, "node", &["n0002 WouldRemove"]);
}

async fn a_toleration_that_admission_no_longer_adds(fixture: &TakeoverFixture, user: &User) {
    let set = fixture.daemon_set("opened").await;
    let webhook = mutating(fixture.api(), "opened", |pod| {
        let own = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
        json!({"tolerations": own.into_iter().chain([exists("fence")]).collect::<Value>()})
    })
    .await;
    set.create().await;
    set.settles_on(&names(4)).await;
    assert_reports(&evict(user, "-n opened --yes -o json").run().await, 0, "node", &[]);
    webhook.remove().await;
    set.reports(json!({"desiredNumberScheduled": 3})).await;
    assert_reports(&evict(user, "-n opened --yes -o json").run().await, 0, "node", &["n0003 Removed"]);
    set.settles_on(&names(3)).await;
}

async fn a_toleration_that_the_template_no_longer_has(fixture: &TakeoverFixture, user: &User) {
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    let set =
        running(fixture, "edited", on_delete.pod_spec(json!({"tolerations": [exists("fence")]})), &names(4)).await;
    set.patch(json!({}).pod_spec(json!({"tolerations": null}))).await;
    assert_reports(&evict(user, "-n edited --yes -o json").run().await, 0, "node", &[]);
    set.assert_no_bound_pod_was_deleted().await;
}

async fn annotate_defaults(fixture: &TakeoverFixture, set: &TestDaemonSet, key: &str) {
    set.annotate_namespace(DEFAULTS, &listing(&[key])).await;
    let added = async || tolerated(&admitted(fixture.api(), &set.namespace, json!({})).await).join(",");
    eventually_eq("the default is in force", key, added).await;
}

/// The pods have an old default that the whitelist lacks. The caller may not give a pod the daemon tolerations.
async fn successors_are_awaited_under_a_whitelist(fixture: &TakeoverFixture, user: &User) {
    let set = fixture.daemon_set("listed").await;
    annotate_defaults(fixture, &set, "old").await;
    set.create().await;
    set.settles_on(&names(3)).await;
    annotate_defaults(fixture, &set, "new").await;
    set.annotate_namespace(WHITELIST, &listing(&["new"])).await;
    eventually_refused("whitelist", || try_pod(fixture.api(), "listed", json!({"tolerations": [exists("old")]}))).await;

    let is_new = |pod: &Value| tolerated(&pod["spec"]).contains(&"new");
    fixture.kubelet.script(move |pod| if is_new(pod) { PodState::Unready } else { PodState::Ready });
    assert_reports(
        &evict(user, "-n listed --yes --timeout 5s -o json").run().await,
        1,
        "",
        &["Left MaxUnavailable", "Left MaxUnavailable", "Unfinished SuccessorUnavailable"],
    );

    fixture.kubelet.script(|_| PodState::Ready);
    assert_reports(&evict(user, "-n listed --yes -o json").run().await, 0, "", &["Removed"; 2]);
    assert_eq!(set.pods().await.iter().filter(|pod| is_new(pod) && pod.is_ready()).count(), 3);
    set.assert_stayed_in_budget(3, 1).await;
}

async fn a_webhook_that_is_down_removes_nothing(fixture: &TakeoverFixture, user: &User, mut server: Server) {
    let set = fixture.daemon_set("outage").await;
    annotate_defaults(fixture, &set, "fence").await;
    set.create().await;
    set.settles_on(&names(4)).await;
    server.kill();
    let output = evict(user, "-n outage --yes").run().await;
    assert!(output.code == Some(2) && output.stdout.contains("check that the webhook is up"), "{output}");
    set.assert_no_bound_pod_was_deleted().await;
}
