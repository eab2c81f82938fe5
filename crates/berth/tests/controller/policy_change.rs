//! What a change in admission's answer does to pods that exist.

use berth_testbed::*;

use crate::common::*;

async fn red_agent(stage: &Stage, name: &str, red: usize) -> Agent {
    let agent = stage.agent_in(namespace(name).annotation(SELECTOR, "pool=red")).await;
    agent.create().await;
    agent.settles_on(&names(red)).await;
    agent
}

#[tokio::test]
async fn by_default_pods_stay_until_the_next_rollout() {
    let stage = Stage::new(nodes(4, 2)).await;
    let _berth = stage.berth(&[]).await;
    let agent = red_agent(&stage, "orchard", 2).await;

    agent.annotate_namespace(SELECTOR, "pool=blue").await;
    agent.reports(json!({"desiredNumberScheduled": 2, "numberAvailable": 2, "numberMisscheduled": 2})).await;
    agent.event("AdmissionAdjusted", "node selector pool=blue").await;
    stage.quiet().await;
    agent.runs_on(&names(4)).await;

    stage.rollout(&agent, "restart").await;
    agent.settles_on(&names(4)[2..]).await;

    // A node that leaves the pool is not a change of policy: its pod goes, as for a template's selector.
    stage.set_pool("n0003", "red").await;
    agent.settles_on(&["n0002"]).await;

    let kept = agent.pod_on("n0002").await;
    agent.annotate_namespace(SELECTOR, "").await;
    agent.settles_on(&names(4)).await;
    agent.loses_condition("AdmissionAdjusted").await;
    assert_eq!(agent.pod_on("n0002").await.uid(), kept.uid());
}

#[tokio::test]
async fn renaming_a_pool_after_its_policy_costs_no_pod_even_if_the_change_cannot_be_seen() {
    let stage = Stage::new(nodes(4, 3)).await;
    let select = |pool: &'static str| {
        move |review: &Review| Verdict::Mutate(review.object.clone().pod_spec(json!({"nodeSelector": {"pool": pool}})))
    };
    let hook = Webhook::mutating("silent").namespace("silent").start(stage.api(), select("red")).await;
    let _berth = stage.berth(&[]).await;
    let (full, silent) = (red_agent(&stage, "full", 3).await, stage.agent("silent").await);
    silent.create().await;
    silent.settles_on(&names(3)).await;
    fill_quota(stage.api(), &full.namespace, 3).await;
    full.annotate_namespace(SELECTOR, "pool=crimson").await;
    full.condition("AdmissionRefused", "exceeded quota").await;
    stage.quiet().await;

    hook.script(select("crimson"));
    for node in names(3) {
        stage.set_pool(&node, "crimson").await;
    }
    full.reports(json!({"numberMisscheduled": 3})).await;
    stage.api().delete(RESOURCE_QUOTA, "full/pods").await;
    for agent in [full, silent] {
        agent.condition("AdmissionAdjusted", "removed 1 node and added 0: node selector pool=crimson").await;
        agent.settles_on(&names(3)).await;
        agent.assert_no_bound_pod_was_deleted().await;
    }
}

#[tokio::test]
async fn eviction_goes_within_budget_and_never_empties_the_cluster() {
    let stage = Stage::new(nodes(6, 5)).await;
    let _berth = stage.berth(&["--on-policy-change=evict", "--evict-delay=1s"]).await;
    let (moved, typo) = (red_agent(&stage, "moved", 5).await, red_agent(&stage, "typo", 5).await);
    moved.patch(rolling(2, 0)).await;
    stage.kubelet.script(|_| Fate::HoldDeletion);
    moved.annotate_namespace(SELECTOR, "pool=blue").await;
    typo.annotate_namespace(SELECTOR, "pool=bleu").await;

    let leaving = async || moved.pods().await.iter().filter(|pod| pod.is_terminating()).count();
    eventually_eq("two pods are leaving", 2, leaving).await;
    consistently_eq("no more are", A_WHILE, 2, leaving).await;
    stage.kubelet.script(|_| Fate::Ready);
    moved.settles_on(&["n0005"]).await;

    typo.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 5})).await;
    typo.set_image("new").await;
    typo.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 5})).await;
    stage.quiet().await;
    typo.assert_no_bound_pod_was_deleted().await;
}

#[tokio::test]
async fn an_answer_that_does_not_last_evicts_nothing() {
    let stage = Stage::new(two_nodes()).await;
    let _berth = stage.berth(&["--on-policy-change=evict", "--evict-delay=1h"]).await;
    let agent = stage.agent("orchard").await;
    agent.create().await;
    agent.settles_on(&BOTH).await;
    agent.annotate_namespace(SELECTOR, "pool=red").await;
    agent.reports(json!({"numberMisscheduled": 1})).await;
    stage.quiet().await;
    agent.annotate_namespace(SELECTOR, "").await;
    agent.settles_on(&BOTH).await;
    assert_eq!(agent.created().await, 2);
}

#[tokio::test]
async fn a_change_that_nothing_announces_stops_the_wave() {
    let stage = Stage::new(nodes(200, 10)).await;
    let agent = stage.agent("orchard").await;
    let mut made = 0;
    let script = move |review: &Review| {
        made += u32::from(!review.dry_run);
        let selector = (made > 3).then(|| json!({"pool": "red"}));
        Verdict::Mutate(review.object.clone().pod_spec(json!({"nodeSelector": selector})))
    };
    let _hook = Webhook::mutating("turncoat").start(stage.api(), script).await;
    let _berth = stage.berth(&[]).await;
    agent.create().await;
    agent.settles_on(&names(10)).await;
    agent.assert_no_bound_pod_was_deleted().await;
    let created = agent.created().await;
    assert!(created <= 10 + 32, "{created} pods were made for 10 nodes");
}

#[tokio::test]
async fn waves_double_under_the_rate_limit() {
    let stage = Stage::new(nodes(15, 0)).await;
    let agent = stage.agent("orchard").await;
    let proxy = Proxy::start_as(&stage.cluster, &stage.user).await;
    proxy.script(|request| if request.creates_pod() { Fault::HoldReply } else { Fault::Pass });
    let _berth = started(Stage::program(&proxy).args(["--kube-api-qps=10", "--kube-api-burst=1"])).await;
    agent.create().await;
    for total in [1, 3, 7, 15] {
        let made = async || agent.pods().await.len();
        eventually_eq("the batch is out", total, made).await;
        consistently_eq("the next waits for its replies", A_WHILE / 6, total, made).await;
        proxy.release();
    }
    agent.settles_on(&names(15)).await;
    let times: Vec<_> =
        proxy.requests().iter().filter(|request| request.creates_pod()).map(|request| request.at).collect();
    // A busy machine can only make this longer, though it may hold back the first of the last eight.
    assert!(times[14] - times[6] >= A_WHILE / 5, "eight creates at ten a second took {:?}", times[14] - times[6]);
}
