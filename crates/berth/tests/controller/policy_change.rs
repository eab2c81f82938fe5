//! What a change in admission's result does to pods that exist.

use berth_testbed::*;

use crate::common::*;

async fn red_daemon_set(fixture: &TakeoverFixture, name: &str, red: usize) -> TestDaemonSet {
    let ds = fixture.daemon_set_in(namespace(name).annotation(SELECTOR, "pool=red")).await;
    ds.create().await;
    ds.settles_on(&names(red)).await;
    ds
}

#[tokio::test]
async fn under_keep_pods_stay_until_the_first_rollout_after_the_delay() {
    let fixture = TakeoverFixture::new(nodes(4, 2)).await;
    let _berth = fixture.berth(&["--on-policy-change=keep", "--evict-delay=3s"]).await;
    let ds = red_daemon_set(&fixture, "orchard", 2).await;

    ds.annotate_namespace(SELECTOR, "pool=blue").await;
    ds.reports(json!({"desiredNumberScheduled": 2, "numberAvailable": 2, "numberMisscheduled": 2})).await;
    ds.event("AdmissionAdjusted", "node selector pool=blue").await;
    fixture.quiet().await;
    ds.runs_on(&names(4)).await;

    fixture.rollout(&ds, "restart").await;
    ds.settles_on(&names(4)[2..]).await;

    // A node that leaves the pool is not a change of policy: its pod goes, as for a template's selector.
    fixture.set_pool("n0003", "red").await;
    ds.settles_on(&["n0002"]).await;

    let kept = ds.pod_on("n0002").await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.settles_on(&names(4)).await;
    ds.loses_condition("AdmissionAdjusted").await;
    assert_eq!(ds.pod_on("n0002").await.uid(), kept.uid());
}

#[tokio::test]
async fn renaming_a_pool_after_its_policy_costs_no_pod_even_if_the_change_cannot_be_seen() {
    let fixture = TakeoverFixture::new(nodes(4, 3)).await;
    let select = |pool: &'static str| {
        move |review: &Review| Verdict::Mutate(review.object.clone().pod_spec(json!({"nodeSelector": {"pool": pool}})))
    };
    let hook = Webhook::mutating("silent").namespace("silent").start(fixture.api(), select("red")).await;
    let _berth = fixture.berth(&[]).await;
    let (full, silent) = (red_daemon_set(&fixture, "full", 3).await, fixture.daemon_set("silent").await);
    silent.create().await;
    silent.settles_on(&names(3)).await;
    fill_quota(fixture.api(), &full.namespace, 3).await;
    full.annotate_namespace(SELECTOR, "pool=crimson").await;
    fixture.quiet().await;

    hook.script(select("crimson"));
    for node in names(3) {
        fixture.set_pool(&node, "crimson").await;
    }
    full.reports(json!({"numberMisscheduled": 3})).await;
    full.condition("PodsHeld", "3 running pods").await;
    fixture.api().delete(RESOURCE_QUOTA, "full/pods").await;
    for ds in [full, silent] {
        ds.condition("AdmissionAdjusted", "removed 1 node and added 0: node selector pool=crimson").await;
        ds.settles_on(&names(3)).await;
        ds.assert_no_bound_pod_was_deleted().await;
    }
}

#[tokio::test]
async fn eviction_goes_within_budget_and_never_empties_the_cluster() {
    let fixture = TakeoverFixture::new(nodes(6, 5)).await;
    let _berth = fixture.berth(&["--on-policy-change=evict", "--evict-delay=1s"]).await;
    let (moved, typo) = (red_daemon_set(&fixture, "moved", 5).await, red_daemon_set(&fixture, "typo", 5).await);
    moved.patch(rolling(2, 0)).await;
    fixture.kubelet.script(|_| PodState::HoldDeletion);
    moved.annotate_namespace(SELECTOR, "pool=blue").await;
    typo.annotate_namespace(SELECTOR, "pool=bleu").await;

    let leaving = async || moved.pods().await.iter().filter(|pod| pod.is_terminating()).count();
    eventually_eq("two pods are leaving", 2, leaving).await;
    consistently_eq("no more are", A_WHILE, 2, leaving).await;
    fixture.kubelet.script(|_| PodState::Ready);
    moved.settles_on(&["n0005"]).await;

    typo.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 5})).await;
    typo.set_image("new").await;
    typo.reports(json!({"desiredNumberScheduled": 5, "updatedNumberScheduled": 0, "numberMisscheduled": 5})).await;
    fixture.quiet().await;
    typo.assert_no_bound_pod_was_deleted().await;
}

#[tokio::test]
async fn an_answer_that_does_not_last_evicts_nothing() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&["--on-policy-change=evict", "--evict-delay=1h"]).await;
    let ds = fixture.daemon_set("orchard").await;
    ds.create().await;
    ds.settles_on(&BOTH).await;
    ds.annotate_namespace(SELECTOR, "pool=red").await;
    ds.reports(json!({"numberMisscheduled": 1})).await;
    fixture.quiet().await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.settles_on(&BOTH).await;
    assert_eq!(ds.created().await, 2);
}

#[tokio::test]
async fn a_change_that_nothing_announces_stops_the_wave() {
    let fixture = TakeoverFixture::new(nodes(200, 10)).await;
    let ds = fixture.daemon_set("orchard").await;
    let mut made = 0;
    let script = move |review: &Review| {
        made += u32::from(!review.dry_run);
        let selector = (made > 3).then(|| json!({"pool": "red"}));
        Verdict::Mutate(review.object.clone().pod_spec(json!({"nodeSelector": selector})))
    };
    let _hook = Webhook::mutating("turncoat").start(fixture.api(), script).await;
    let _berth = fixture.berth(&[]).await;
    ds.create().await;
    ds.settles_on(&names(10)).await;
    ds.assert_no_bound_pod_was_deleted().await;
    let created = ds.created().await;
    assert!(created <= 10 + 32, "{created} pods were made for 10 nodes");
}

#[tokio::test]
async fn waves_double_under_the_rate_limit() {
    let fixture = TakeoverFixture::new(nodes(15, 0)).await;
    let ds = fixture.daemon_set("orchard").await;
    let proxy = Proxy::start_as(&fixture.cluster, &fixture.user).await;
    proxy.script(|request| if request.creates_pod() { Fault::HoldReply } else { Fault::Pass });
    let _berth = started(TakeoverFixture::program(&proxy).args(["--kube-api-qps=10", "--kube-api-burst=1"])).await;
    ds.create().await;
    for total in [1, 3, 7, 15] {
        let made = async || ds.pods().await.len();
        eventually_eq("the batch is out", total, made).await;
        consistently_eq("the next waits for its replies", A_WHILE / 6, total, made).await;
        proxy.release();
    }
    ds.settles_on(&names(15)).await;
    let times: Vec<_> =
        proxy.requests().iter().filter(|request| request.creates_pod()).map(|request| request.at).collect();
    // A busy machine can only make this longer, though it may hold back the first of the last eight.
    assert!(times[14] - times[6] >= A_WHILE / 5, "eight creates at ten a second took {:?}", times[14] - times[6]);
}
