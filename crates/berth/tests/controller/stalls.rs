//! Rollouts that cannot go on: they cost few pods, retry slowly, and say what they wait for.

use berth_testbed::*;

use crate::common::*;

async fn running(fixture: &TakeoverFixture, namespace: Value, spec: Value) -> TestDaemonSet {
    let ds = fixture.daemon_set_in(namespace).await;
    fixture.api().create(ds.manifest().merge(spec)).await;
    ds.runs_on(&names(3)).await;
    ds
}

/// Waits for `Progressing=False` with this reason, and returns its message.
async fn not_progressing(ds: &TestDaemonSet, reason: &str) -> String {
    eventually(&format!("{} is not progressing for {reason}", ds.key), async || {
        let set = ds.get().await;
        assert_eq!(set.condition("Stalled"), None, "a stall that may pass must not fail a deployment");
        let condition = set.condition("Progressing").filter(|own| own["status"] == "False" && own["reason"] == reason);
        condition.map(|own| own["message"].as_str().unwrap().to_owned()).ok_or_else(|| set["status"].clone())
    })
    .await
}

#[tokio::test]
async fn a_rollout_that_cannot_go_on_costs_few_pods_and_says_why() {
    let drained = node("drained").taint("drain", "", "NoExecute");
    let fixture = TakeoverFixture::new(nodes(3, 0).into_iter().chain([drained])).await;
    let _controller = fixture.berth(&["--evict-delay=1s"]).await;
    fixture.kubelet.script(|pod| match image(pod) {
        "unready" => PodState::Unready,
        "rejected" => PodState::Failed,
        _ => PodState::Ready,
    });
    tokio::join!(
        a_refused_template(&fixture),
        a_quota_that_no_deletion_can_satisfy(&fixture),
        a_broken_image_within_min_ready_seconds(&fixture),
        a_surge_whose_pods_all_fail(&fixture),
        pods_that_something_keeps_deleting(&fixture),
        a_toleration_that_runs_out(&fixture),
        a_typo_that_a_full_quota_hides(&fixture),
    );
}

async fn a_refused_template(fixture: &TakeoverFixture) {
    let baseline = namespace("baseline").label("pod-security.kubernetes.io/enforce", "baseline");
    let ds = running(fixture, baseline, json!({})).await;
    ds.patch(json!({}).pod_spec(json!({"hostPID": true}))).await;
    let message = not_progressing(&ds, "PodsRefused").await;
    assert!(message.contains("hostPID"), "{message}");
    consistently_eq("no pod goes", A_WHILE, 0, async || ds.nodes_with_deletions().await.len()).await;

    let privileged = json!({}).label("pod-security.kubernetes.io/enforce", "privileged");
    fixture.api().patch(NAMESPACE, "baseline", privileged).await;
    ds.settles_on(&names(3)).await;
    ds.loses_condition("Progressing").await;
    ds.event("SuccessfulDelete", "as the rollout replaces it").await;
}

async fn a_quota_that_no_deletion_can_satisfy(fixture: &TakeoverFixture) {
    let ds = running(fixture, namespace("quota"), json!({})).await;
    fill_quota(fixture.api(), "quota", 0).await;
    ds.set_image("new").await;
    assert!(not_progressing(&ds, "PodsRefused").await.contains("exceeded quota"));
    consistently_eq("no pod goes", A_WHILE, 0, async || ds.nodes_with_deletions().await.len()).await;
}

async fn a_typo_that_a_full_quota_hides(fixture: &TakeoverFixture) {
    let ds = running(fixture, namespace("hidden"), json!({})).await;
    fill_quota(fixture.api(), "hidden", 3).await;
    let _quota = fixture.cluster.controller_manager(["resourcequota"]).spawn();
    ds.annotate_namespace(SELECTOR, "pool=rde").await;
    ds.set_image("new").await;
    ds.condition("PodsHeld", "no node at all, by node selector pool=rde").await;
    ds.reports(json!({"desiredNumberScheduled": 2, "numberAvailable": 2, "updatedNumberScheduled": 0})).await;
}

async fn a_broken_image_within_min_ready_seconds(fixture: &TakeoverFixture) {
    let ds = running(fixture, namespace("min-ready"), json!({"spec": {"minReadySeconds": 120}})).await;
    ds.set_image("unready").await;
    let message = not_progressing(&ds, "PodsNotReady").await;
    let lost = ds.nodes_with_deletions().await;
    assert!(lost.len() == 1 && message.contains(&format!("on node {} is not ready", lost[0])), "{lost:?}: {message}");
}

async fn a_surge_whose_pods_all_fail(fixture: &TakeoverFixture) {
    let ds = running(fixture, namespace("surge"), rolling(0, 1)).await;
    let start = std::time::Instant::now();
    ds.set_image("rejected").await;
    assert!(not_progressing(&ds, "PodsFailing").await.contains("the last pod failed"));
    // Each of the three nodes gets a few pods at once, and then one each time that the wait has doubled.
    let is_slow = async || {
        let created = ds.created().await;
        created <= 3 + 3 * (4 + (start.elapsed().as_secs() + 1).ilog2() as usize)
    };
    consistently_eq("creates back off", A_WHILE * 4, true, is_slow).await;
    let has_few_failed = |pods: &[&Value]| {
        let failed = pods.iter().filter(|pod| pod["status"]["phase"] == "Failed" && !pod.is_terminating());
        names(3).iter().all(|node| failed.clone().filter(|pod| pod.node_name() == Some(node)).count() <= 2)
    };
    ds.history.assert_always("at most two failed pods are on a node", has_few_failed).await;
    ds.assert_stayed_in_budget(3, 0).await;
}

async fn pods_that_something_keeps_deleting(fixture: &TakeoverFixture) {
    let ds = running(fixture, namespace("deleted"), json!({})).await;
    let message = eventually("the condition is set", async || {
        for pod in ds.pods().await.iter().filter(|pod| pod.node_name() == Some("n0001")) {
            let _may_be_gone = fixture.api().delete(POD, &pod.key()).result().await;
        }
        ds.get().await.condition("Progressing").map(|own| own["message"].to_string()).ok_or("not yet")
    });
    let message = message.await;
    assert!(message.contains("node n0001") && message.contains("deleted"), "{message}");
    ds.runs_on(&names(3)).await;
}

async fn a_toleration_that_runs_out(fixture: &TakeoverFixture) {
    let ds = fixture.daemon_set("timed").await;
    let add = |review: &Review| {
        let mut tolerations = review.object["spec"]["tolerations"].as_array().unwrap().clone();
        tolerations.push(json!({"key": "drain", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}));
        Verdict::Mutate(review.object.clone().pod_spec(json!({"tolerations": tolerations})))
    };
    let _hook = Webhook::mutating("timed").namespace("timed").start(fixture.api(), add).await;
    ds.create().await;
    ds.settles_on(&names(3)).await;
    assert_eq!(ds.created().await, 3);
}
