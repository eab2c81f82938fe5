//! The controller moves pods when admission's answer changes, and only then.

use std::time::Instant;

use berth_placement::companion::Signal;
use berth_testbed::*;

use crate::common::*;
use crate::site::*;

#[tokio::test]
async fn pods_follow_the_policy_and_none_restarts() {
    let (site, port) = (Site::start().await, Port::reserve());
    let _controller = site.controller(&["--evict-delay=3s", &format!("--metrics-listen={}", port.address())]).await;
    tokio::join!(
        one_change_after_another(&site),
        pods_that_are_current_by_generation_alone(&site),
        a_typo_removes_no_pod(&site, &port),
        a_rollout_that_is_under_way_goes_on(&site),
        a_users_update_overtakes_a_rewrite(&site),
        a_reverted_edit_is_given_up(&site),
        a_dedicated_pool_is_closed(&site),
    );
    let metrics = monitor(&port, "/metrics").await;
    let rewrites = metrics.lines().find_map(|line| line.strip_prefix("berth_companion_rewrites_total ")?.parse().ok());
    assert!(rewrites >= Some(9), "{metrics}");

    let before = site.quiet().await;
    site.api().create(node("yew").label("pool", "green").taint("other", "on", "NoSchedule")).await;
    let signals = async || site.writes_since(&before).await.resource("daemonsets").total();
    consistently_eq("a node event causes no probe and no rewrite", A_WHILE / 2, 0, signals).await;
}

async fn one_change_after_another(site: &Site) {
    let agent = site.confined("changes").await;
    agent.create().await;
    agent.settles_on(&RED_FENCED).await;
    agent.annotate_namespace(SELECTOR, "").await;
    agent.settles_on(&ALL).await;
    agent.event("TemplateRewritten", "admission adds toleration fence (nodes gained: 1, lost: 0)").await;

    let narrowed = Instant::now();
    agent.annotate_namespace(SELECTOR, "pool=red").await;
    agent.settles_on(&RED_FENCED).await;
    assert!(narrowed.elapsed().as_secs() >= 3, "the delay was cut short");
    agent.event("RewriteDelayed", "lost: 1); the template follows once that has stood for 3s").await;

    site.assert_gives_back(&agent, &agent.manifest()).await;
    has_revisions(&agent, 1).await;
    // The pod on `fir` may stay, as its taint only keeps new pods away.
    agent.runs_on(&ALL).await;
    assert_eq!(agent.losses().await, ["elm"]);
    let managers = agent.get().await["metadata"]["managedFields"].to_string();
    assert!(!managers.contains(Signal::PREFIX), "{managers}");
}

/// As after an upgrade to Kubernetes 1.34, which gives every DaemonSet a new revision.
async fn pods_that_are_current_by_generation_alone(site: &Site) {
    let agent = site.confined("upgraded").await;
    agent.create().await;
    agent.settles_on(&RED_FENCED).await;
    site.api().patch(POD, &agent.pod_on("ash").await.key(), json!({}).label(HASH, "earlier")).await;
    agent.annotate_namespace(SELECTOR, "").await;
    agent.settles_on(&ALL).await;
    agent.assert_no_bound_pod_was_deleted().await;
}

async fn a_typo_removes_no_pod(site: &Site, port: &Port) {
    let agent = site.confined("typo").await;
    agent.create().await;
    agent.settles_on(&RED_FENCED).await;
    let before = template(&agent).await;
    agent.annotate_namespace(SELECTOR, "pool=rde").await;
    agent.event("NoNodeLeft", "pool in (rde)").await;
    let series = r#"berth_companion_daemonset_state{namespace="typo",daemonset="agent",state="no_node"} 1"#;
    eventually_eq("the state is published", true, async || monitor(port, "/metrics").await.contains(series)).await;

    // A pod that is made meanwhile gets the typo, and the stock controller would never replace it.
    site.api().delete(POD, &agent.pod_on("fir").await.key()).await;
    agent.reports(json!({"currentNumberScheduled": 2, "numberReady": 1})).await;
    eventually_eq("the pod is made again", 3, async || agent.created().await).await;
    let update = site.api().replace(agent.manifest().pod_spec(json!({"hostname": "new"}))).dry_run().reply().await;
    assert!(update.warnings.concat().contains("admission leaves no node"), "{:?}", update.warnings);
    consistently_eq("the template stays", A_WHILE, before, async || template(&agent).await).await;
    agent.annotate_namespace(SELECTOR, "pool=red").await;
    agent.settles_on(&RED_FENCED).await;
    agent.event("StrandedPodDeleted", "could never start on fir").await;
    assert_eq!(agent.losses().await, ["fir"]);
}

/// No node is eligible afterwards, but no pod has to go, so nothing holds the rewrite back.
async fn a_dedicated_pool_is_closed(site: &Site) {
    let agent = site.confined("dedicated").await;
    let manifest = agent.manifest().pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": "fir"}}));
    site.api().create(&manifest).await;
    agent.settles_on(&["fir"]).await;
    site.assert_gives_back(&agent, &manifest).await;
    agent.reports(json!({"numberMisscheduled": 1})).await;
    agent.assert_no_bound_pod_was_deleted().await;
}

/// Pods that are out of date must not come to count as current.
async fn a_rollout_that_is_under_way_goes_on(site: &Site) {
    let agent = site.confined("rolling").await;
    site.api().create(agent.manifest().merge(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))).await;
    agent.settles_on(&RED_FENCED).await;
    agent.set_image("example.invalid/agent:2").await;
    agent.annotate_namespace(SELECTOR, "").await;
    agent.reports(json!({"numberReady": 3, "updatedNumberScheduled": 1})).await;

    agent.patch(json!({"spec": {"updateStrategy": {"type": "RollingUpdate"}}})).await;
    agent.settles_on(&ALL).await;
    assert_eq!(agent.count_image("example.invalid/agent:2").await, 3);
}

/// The rewrite is held up at its last step, when all is prepared for the pods to count as current.
async fn a_users_update_overtakes_a_rewrite(site: &Site) {
    let agent = site.confined("overtaken").await;
    agent.create().await;
    agent.settles_on(&RED_FENCED).await;
    let obstacle =
        Webhook::validating("obstacle").namespace("overtaken").resources(&["daemonsets"]).operations(&["UPDATE"]);
    let script = |review: &Review| {
        if review.user == "berth" && !review.dry_run { Verdict::Deny("not now".into()) } else { Verdict::Allow }
    };
    let obstacle = obstacle.start(site.api(), script).await;
    agent.annotate_namespace(SELECTOR, "").await;
    agent.event("RewriteFailed", "not now").await;
    assert_eq!(agent.revision_numbers().await, [0, 1]);

    agent.set_image("example.invalid/agent:2").await;
    agent.settles_on(&ALL).await;
    assert_eq!(agent.count_image("example.invalid/agent:2").await, 3);
    eventually_eq("the spare revision goes", vec![1, 2], async || agent.revision_numbers().await).await;
    obstacle.remove().await;
}

async fn a_reverted_edit_is_given_up(site: &Site) {
    let agent = site.confined("reverted").await;
    agent.annotate_namespace(SELECTOR, "").await;
    let bypass = |call: Call| call.query("fieldManager", &Signal::Release.to_string());
    bypass(site.api().create(agent.manifest())).await;
    for _ in 0..3 {
        eventually_eq("the edit is made", true, async || record(&agent).await.is_some()).await;
        let revert = json!({"spec": {"template": {"metadata": {"annotations": null}, "spec": {"tolerations": null}}}});
        bypass(site.api().patch(DAEMON_SET, &agent.key, revert)).await;
    }
    agent.event("RewriteReverted", "something keeps reverting that edit").await;
    assert_eq!(record(&agent).await, None);
}
