//! Swapping Berth and the stock controller restarts no pod and adds no revision.

use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;
use crate::rollouts::fail_broken_images;

#[derive(Clone, Copy, Debug)]
enum State {
    Settled,
    MidRollout,
    /// Three pods are current by their hash alone, so a second revision of the template would restart them.
    RolledBack,
}

const AWKWARD: &str = "a<b && c>d, é日本\u{1f600}\u{2028}\u{2029}\u{8}\u{c}\u{7f}\"\\";

async fn bring_to(stage: &Stage, wanted: State) -> Agent {
    let agent = stage.agent(&format!("{wanted:?}").to_lowercase()).await;
    let text = json!({"spec": {"template": {"metadata": {"annotations": {"text": AWKWARD}}}}});
    let huge = json!({"terminationGracePeriodSeconds": 30, "securityContext": {}, "priority": null});
    stage.api().create(agent.manifest().merge(text).pod_spec(huge)).await;
    agent.settles_on(&names(4)).await;
    if !matches!(wanted, State::Settled) {
        agent.set_image("broken").await;
        agent.reports(json!({"updatedNumberScheduled": 1, "numberUnavailable": 1})).await;
    }
    if matches!(wanted, State::RolledBack) {
        stage.rollout(&agent, "undo").await;
        agent.settles_on(&names(4)).await;
    }
    agent
}

async fn snapshot(agent: &Agent) -> impl PartialEq + std::fmt::Debug + use<> {
    let revisions: Vec<_> = agent.revisions().await.iter().map(|own| (own.key(), own["revision"].clone())).collect();
    let status = agent.get().await["status"].take().merge(json!({"observedGeneration": null}));
    (agent.uids().await, revisions, status)
}

async fn hand_over(first: impl AsyncFn(&Stage) -> Process, second: impl AsyncFn(&Stage) -> Process) {
    let stage = Stage::new(nodes(4, 0)).await;
    fail_broken_images(&stage);
    let controller = first(&stage).await;
    let agents =
        join_all([State::Settled, State::MidRollout, State::RolledBack].map(|state| bring_to(&stage, state))).await;
    controller.stop(Signal::TERM).await;
    let before = join_all(agents.iter().map(snapshot)).await;

    let _controller = second(&stage).await;
    for agent in &agents {
        // A new generation with the same template proves that the second controller has had its say.
        agent.patch(json!({"spec": {"revisionHistoryLimit": 9}})).await;
        agent.reports(json!({})).await;
    }
    stage.quiet().await;
    assert_eq!(join_all(agents.iter().map(snapshot)).await, before);

    stage.kubelet.script(|_| Fate::Ready);
    agents[1].settles_on(&names(4)).await;
    agents[1].assert_stayed_in_budget(4, 1).await;
    assert_eq!(agents[1].created().await, 8);
}

#[tokio::test]
async fn from_the_stock_controller() {
    hand_over(async |stage| stage.stock(), async |stage| stage.berth(&[]).await).await;
}

#[tokio::test]
async fn to_the_stock_controller() {
    hand_over(async |stage| stage.berth(&[]).await, async |stage| stage.stock()).await;
}

/// A cluster on which the stock controller has stranded two pods and missed a node.
pub(crate) async fn suffering() -> (Stage, Agent, Process) {
    let mut nodes = nodes(4, 2);
    nodes[0] = nodes[0].take().taint("fence", "on", "NoSchedule");
    let stage = Stage::on(Cluster::builder().plugins(["PodTolerationRestriction"]), nodes).await;
    let confined = namespace("orchard").annotation(SELECTOR, "pool=red");
    let agent = stage.agent_in(confined.annotation(DEFAULTS, r#"[{"key":"fence","operator":"Exists"}]"#)).await;
    let stock = stage.stock();
    agent.create().await;
    agent.reports(json!({"desiredNumberScheduled": 3, "currentNumberScheduled": 3, "numberAvailable": 1})).await;
    (stage, agent, stock)
}

#[tokio::test]
async fn taking_over_removes_stuck_pods_and_adds_missing_ones() {
    let (stage, agent, stock) = suffering().await;
    drop(stock);
    let _berth = stage.berth(&[]).await;
    agent.settles_on(&names(2)).await;
    agent.assert_no_bound_pod_was_deleted().await;
    assert_eq!((agent.created().await, agent.revision_numbers().await), (4, vec![1]));
}
