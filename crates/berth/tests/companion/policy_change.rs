//! The controller moves pods when admission's result changes, and only then.

use std::time::Instant;

use berth_placement::companion::Signal;
use berth_testbed::*;

use crate::common::*;
use crate::fixture::*;

#[tokio::test]
async fn pods_follow_the_policy_and_none_restarts() {
    let (fixture, port) = (CompanionFixture::start().await, Port::reserve());
    let _controller = fixture.controller(&["--evict-delay=3s", &format!("--metrics-listen={}", port.address())]).await;
    tokio::join!(
        one_change_after_another(&fixture),
        pods_that_are_current_by_generation_alone(&fixture),
        a_typo_removes_no_pod(&fixture, &port),
        a_rollout_that_is_under_way_goes_on(&fixture),
        a_users_update_overtakes_a_rewrite(&fixture),
        a_reverted_edit_is_given_up(&fixture),
        a_dedicated_pool_is_closed(&fixture),
    );
    let metrics = monitor(&port, "/metrics").await;
    let rewrites = metrics.lines().find_map(|line| line.strip_prefix("berth_companion_rewrites_total ")?.parse().ok());
    assert!(rewrites >= Some(9), "{metrics}");

    let before = fixture.quiet().await;
    fixture.api().create(node("yew").label("pool", "green").taint("other", "on", "NoSchedule")).await;
    let signals = async || fixture.writes_since(&before).await.resource("daemonsets").total();
    consistently_eq("a node event causes no probe and no rewrite", A_WHILE / 2, 0, signals).await;
}

async fn one_change_after_another(fixture: &CompanionFixture) {
    let ds = fixture.confined("changes").await;
    ds.create().await;
    ds.settles_on(&RED_FENCED).await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.settles_on(&ALL).await;
    ds.event("TemplateRewritten", "admission adds toleration fence (nodes gained: 1, lost: 0)").await;

    let narrowed = Instant::now();
    ds.annotate_namespace(SELECTOR, "pool=red").await;
    ds.settles_on(&RED_FENCED).await;
    assert!(narrowed.elapsed().as_secs() >= 3, "the delay was cut short");
    ds.event("RewriteDelayed", "lost: 1); the template follows once that has stood for 3s").await;

    fixture.assert_gives_back(&ds, &ds.manifest()).await;
    has_revisions(&ds, 1).await;
    // The pod on `fir` may stay, as its taint only keeps new pods away.
    ds.runs_on(&ALL).await;
    assert_eq!(ds.nodes_with_deletions().await, ["elm"]);
    let managers = ds.get().await["metadata"]["managedFields"].to_string();
    assert!(!managers.contains(Signal::PREFIX), "{managers}");
}

/// As after an upgrade to Kubernetes 1.34, which gives every DaemonSet a new revision.
async fn pods_that_are_current_by_generation_alone(fixture: &CompanionFixture) {
    let ds = fixture.confined("upgraded").await;
    ds.create().await;
    ds.settles_on(&RED_FENCED).await;
    fixture.api().patch(POD, &ds.pod_on("ash").await.key(), json!({}).label(HASH, "earlier")).await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.settles_on(&ALL).await;
    ds.assert_no_bound_pod_was_deleted().await;
}

async fn a_typo_removes_no_pod(fixture: &CompanionFixture, port: &Port) {
    let ds = fixture.confined("typo").await;
    ds.create().await;
    ds.settles_on(&RED_FENCED).await;
    let before = template(&ds).await;
    ds.annotate_namespace(SELECTOR, "pool=rde").await;
    ds.event("NoNodeLeft", "pool in (rde)").await;
    let series = r#"berth_companion_daemonset_state{namespace="typo",daemonset="agent",state="no_node"} 1"#;
    eventually_eq("the state is published", true, async || monitor(port, "/metrics").await.contains(series)).await;

    // A pod that is made meanwhile gets the typo, and the stock controller would never replace it.
    fixture.api().delete(POD, &ds.pod_on("fir").await.key()).await;
    ds.reports(json!({"currentNumberScheduled": 2, "numberReady": 1})).await;
    eventually_eq("the pod is made again", 3, async || ds.created().await).await;
    let update = fixture.api().replace(ds.manifest().pod_spec(json!({"hostname": "new"}))).dry_run().reply().await;
    assert!(update.warnings.concat().contains("admission leaves no node"), "{:?}", update.warnings);
    consistently_eq("the template stays", A_WHILE, before, async || template(&ds).await).await;
    ds.annotate_namespace(SELECTOR, "pool=red").await;
    ds.settles_on(&RED_FENCED).await;
    ds.event("StrandedPodDeleted", "could never start on fir").await;
    assert_eq!(ds.nodes_with_deletions().await, ["fir"]);
}

/// No node is eligible afterwards, but no pod has to go, so nothing holds the rewrite back.
async fn a_dedicated_pool_is_closed(fixture: &CompanionFixture) {
    let ds = fixture.confined("dedicated").await;
    let manifest = ds.manifest().pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": "fir"}}));
    fixture.api().create(&manifest).await;
    ds.settles_on(&["fir"]).await;
    fixture.assert_gives_back(&ds, &manifest).await;
    ds.reports(json!({"numberMisscheduled": 1})).await;
    ds.assert_no_bound_pod_was_deleted().await;
}

/// Pods that are out of date must not come to count as current.
async fn a_rollout_that_is_under_way_goes_on(fixture: &CompanionFixture) {
    let ds = fixture.confined("rolling").await;
    fixture.api().create(ds.manifest().merge(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))).await;
    ds.settles_on(&RED_FENCED).await;
    ds.set_image("example.invalid/agent:2").await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.reports(json!({"numberReady": 3, "updatedNumberScheduled": 1})).await;

    ds.patch(json!({"spec": {"updateStrategy": {"type": "RollingUpdate"}}})).await;
    ds.settles_on(&ALL).await;
    assert_eq!(ds.count_image("example.invalid/agent:2").await, 3);
}

/// The rewrite is held up at its last step, when all is prepared for the pods to count as current.
async fn a_users_update_overtakes_a_rewrite(fixture: &CompanionFixture) {
    let ds = fixture.confined("overtaken").await;
    ds.create().await;
    ds.settles_on(&RED_FENCED).await;
    let obstacle =
        Webhook::validating("obstacle").namespace("overtaken").resources(&["daemonsets"]).operations(&["UPDATE"]);
    let script = |review: &Review| {
        if review.user == "berth" && !review.dry_run { Verdict::Deny("not now".into()) } else { Verdict::Allow }
    };
    let obstacle = obstacle.start(fixture.api(), script).await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.event("RewriteFailed", "not now").await;
    assert_eq!(ds.revision_numbers().await, [0, 1]);

    ds.set_image("example.invalid/agent:2").await;
    ds.settles_on(&ALL).await;
    assert_eq!(ds.count_image("example.invalid/agent:2").await, 3);
    eventually_eq("the spare revision goes", vec![1, 2], async || ds.revision_numbers().await).await;
    obstacle.remove().await;
}

async fn a_reverted_edit_is_given_up(fixture: &CompanionFixture) {
    let ds = fixture.confined("reverted").await;
    ds.annotate_namespace(SELECTOR, "").await;
    let bypass = |call: Call| call.query("fieldManager", &Signal::Release.to_string());
    bypass(fixture.api().create(ds.manifest())).await;
    for _ in 0..3 {
        eventually_eq("the edit is made", true, async || record(&ds).await.is_some()).await;
        let revert = json!({"spec": {"template": {"metadata": {"annotations": null}, "spec": {"tolerations": null}}}});
        bypass(fixture.api().patch(DAEMON_SET, &ds.key, revert)).await;
    }
    ds.event("RewriteReverted", "something keeps reverting that edit").await;
    assert_eq!(record(&ds).await, None);
}
