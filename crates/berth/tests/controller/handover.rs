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

async fn bring_to(fixture: &TakeoverFixture, wanted: State) -> TestDaemonSet {
    let ds = fixture.daemon_set(&format!("{wanted:?}").to_lowercase()).await;
    let text = json!({"spec": {"template": {"metadata": {"annotations": {"text": AWKWARD}}}}});
    let huge = json!({"terminationGracePeriodSeconds": 30, "securityContext": {}, "priority": null});
    fixture.api().create(ds.manifest().merge(text).pod_spec(huge)).await;
    ds.settles_on(&names(4)).await;
    if !matches!(wanted, State::Settled) {
        ds.set_image("broken").await;
        ds.reports(json!({"updatedNumberScheduled": 1, "numberUnavailable": 1})).await;
    }
    if matches!(wanted, State::RolledBack) {
        fixture.rollout(&ds, "undo").await;
        ds.settles_on(&names(4)).await;
    }
    ds
}

async fn snapshot(ds: &TestDaemonSet) -> impl PartialEq + std::fmt::Debug + use<> {
    let revisions: Vec<_> = ds.revisions().await.iter().map(|own| (own.key(), own["revision"].clone())).collect();
    let status = ds.get().await["status"].take().merge(json!({"observedGeneration": null}));
    (ds.uids().await, revisions, status)
}

async fn hand_over(
    first: impl AsyncFn(&TakeoverFixture) -> Process,
    second: impl AsyncFn(&TakeoverFixture) -> Process,
) {
    let fixture = TakeoverFixture::new(nodes(4, 0)).await;
    fail_broken_images(&fixture);
    let controller = first(&fixture).await;
    let daemon_sets =
        join_all([State::Settled, State::MidRollout, State::RolledBack].map(|state| bring_to(&fixture, state))).await;
    controller.stop(Signal::TERM).await;
    let before = join_all(daemon_sets.iter().map(snapshot)).await;

    let _controller = second(&fixture).await;
    for ds in &daemon_sets {
        // A new generation with the same template proves that the second controller has reconciled it.
        ds.patch(json!({"spec": {"revisionHistoryLimit": 9}})).await;
        ds.reports(json!({})).await;
    }
    fixture.quiet().await;
    assert_eq!(join_all(daemon_sets.iter().map(snapshot)).await, before);

    fixture.kubelet.script(|_| PodState::Ready);
    daemon_sets[1].settles_on(&names(4)).await;
    daemon_sets[1].assert_stayed_in_budget(4, 1).await;
    assert_eq!(daemon_sets[1].created().await, 8);
}

#[tokio::test]
async fn from_the_stock_controller() {
    hand_over(async |fixture| fixture.stock(), async |fixture| fixture.berth(&[]).await).await;
}

#[tokio::test]
async fn to_the_stock_controller() {
    hand_over(async |fixture| fixture.berth(&[]).await, async |fixture| fixture.stock()).await;
}

/// A cluster on which the stock controller has stranded two pods and missed a node.
pub(crate) async fn with_stranded_pods() -> (TakeoverFixture, TestDaemonSet, Process) {
    let mut nodes = nodes(4, 2);
    nodes[0] = nodes[0].take().taint("fence", "on", "NoSchedule");
    let fixture = TakeoverFixture::on(Cluster::builder().plugins(["PodTolerationRestriction"]), nodes).await;
    let confined = namespace("orchard").annotation(SELECTOR, "pool=red");
    let ds = fixture.daemon_set_in(confined.annotation(DEFAULTS, r#"[{"key":"fence","operator":"Exists"}]"#)).await;
    let stock = fixture.stock();
    ds.create().await;
    ds.reports(json!({"desiredNumberScheduled": 3, "currentNumberScheduled": 3, "numberAvailable": 1})).await;
    (fixture, ds, stock)
}

#[tokio::test]
async fn taking_over_removes_stuck_pods_and_adds_missing_ones() {
    let (fixture, ds, stock) = with_stranded_pods().await;
    drop(stock);
    let _berth = fixture.berth(&[]).await;
    ds.settles_on(&names(2)).await;
    ds.assert_no_bound_pod_was_deleted().await;
    assert_eq!((ds.created().await, ds.revision_numbers().await), (4, vec![1]));
}
