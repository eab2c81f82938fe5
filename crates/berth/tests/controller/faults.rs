//! Crashes, outages and lost replies each end with exactly one pod per eligible node.

use berth_testbed::*;

use crate::common::*;

const RED: usize = 20;

async fn confined(builder: ClusterBuilder) -> (TakeoverFixture, TestDaemonSet, Proxy) {
    let fixture = TakeoverFixture::on(builder, nodes(RED + 5, RED)).await;
    let ds = fixture.daemon_set_in(namespace("orchard").annotation(SELECTOR, "pool=red")).await;
    fixture.api().create(ds.manifest().merge(rolling(4, 0))).await;
    let proxy = Proxy::start_as(&fixture.cluster, &fixture.user).await;
    (fixture, ds, proxy)
}

async fn assert_rolled_cleanly(ds: &TestDaemonSet) {
    ds.settles_on(&names(RED)).await;
    assert_eq!((ds.count_image("new").await, ds.created().await), (RED, RED * 2));
    ds.assert_never_two_on_a_node().await;
    ds.assert_stayed_in_budget(RED, 4).await;
    assert_eq!(ds.revision_numbers().await, [1, 2]);
}

#[tokio::test]
async fn kill_9_in_mid_wave_and_in_mid_rollout() {
    let (fixture, ds, proxy) = confined(Cluster::builder()).await;
    stall_after(&proxy, 3);
    let berth = started(TakeoverFixture::program(&proxy)).await;
    eventually_eq("the wave is half done", 7, async || ds.pods().await.len()).await;
    berth.stop(Signal::KILL).await;

    proxy.script(|_| Fault::Pass);
    let berth = started(TakeoverFixture::program(&proxy)).await;
    ds.settles_on(&names(RED)).await;
    stall_after(&proxy, 6);
    ds.set_image("new").await;
    eventually("the rollout is half done", async || (ds.count_image("new").await > 6).then_some(()).ok_or("not yet"))
        .await;
    berth.stop(Signal::KILL).await;

    let _berth = fixture.berth(&[]).await;
    assert_rolled_cleanly(&ds).await;
}

#[tokio::test]
async fn throttling_timeouts_and_lost_replies() {
    let (_fixture, ds, proxy) = confined(Cluster::builder()).await;
    let mut rng = fastrand::Rng::with_seed(3);
    let mut throttles = 0..4;
    proxy.script(move |request| match rng.u8(..10) {
        _ if request.creates_pod() && throttles.next().is_some() => Fault::Throttle(1),
        0 => Fault::Reject(504),
        1..=3 if request.is_write() => Fault::LoseReply,
        _ => Fault::Pass,
    });
    let _berth = started(TakeoverFixture::program(&proxy)).await;
    ds.settles_on(&names(RED)).await;
    ds.set_image("new").await;
    assert_rolled_cleanly(&ds).await;

    let creates: Vec<_> = proxy.requests().into_iter().filter(ProxyRequest::creates_pod).collect();
    assert!(creates[..5].windows(2).all(|pair| (pair[1].at - pair[0].at).as_secs() >= 1), "Retry-After is honoured");
}

#[tokio::test]
async fn a_lost_reply_makes_no_twin_even_while_the_watch_is_silent() {
    let (fixture, ds, proxy) = confined(Cluster::builder()).await;
    let mut lost = 0..3;
    proxy.script(move |request| match request {
        _ if request.is_watch() && request.resource() == "pods" => Fault::Hold,
        _ if request.creates_pod() && lost.next().is_some() => Fault::LoseReply,
        _ => Fault::Pass,
    });
    let before = fixture.api().requests().await;
    let _berth = started(TakeoverFixture::program(&proxy)).await;
    ds.runs_on(&names(RED)).await;
    eventually("a repeat finds its own pod", async || {
        (fixture.writes_since(&before).await.code(409).total() >= 3).then_some(()).ok_or("not yet")
    })
    .await;
    proxy.script(|_| Fault::Pass);
    proxy.release();
    ds.settles_on(&names(RED)).await;
    assert_eq!(ds.created().await, RED);
}

#[tokio::test]
async fn changes_missed_while_watches_expire_are_found() {
    let (fixture, ds, proxy) = confined(Cluster::builder()).await;
    let _berth = started(TakeoverFixture::program(&proxy)).await;
    ds.settles_on(&names(RED)).await;
    proxy.script(|request| if request.method == Method::GET { Fault::Reject(503) } else { Fault::Pass });
    proxy.cut_watches();

    fixture.api().delete(POD, &ds.pod_on("n0003").await.key()).query("gracePeriodSeconds", "0").await;
    fixture.set_taint("n0024", Some("NoSchedule")).await;
    ds.annotate_namespace(SELECTOR, "").await;
    let mut expired = std::collections::BTreeSet::new();
    proxy.script(
        move |request| {
            if request.is_watch() && expired.insert(request.path.clone()) { Fault::Expire } else { Fault::Pass }
        },
    );
    eventually_eq("the wider answer is acted on", true, async || ds.pods().await.len() >= RED + 4).await;
    ds.settles_on(&names(RED + 4)).await;
    ds.assert_never_two_on_a_node().await;
    let lists = proxy.requests().into_iter().filter(|request| request.path == "/api/v1/pods" && !request.is_watch());
    assert!(lists.count() >= 2);
}

#[tokio::test]
async fn an_api_server_that_is_down_at_start_up_and_in_mid_rollout() {
    let (mut fixture, ds, _) = confined(Cluster::builder().flag("--watch-cache=false")).await;
    fixture.cluster.stop_api_server();
    let berth = TakeoverFixture::program(&fixture.user).args(["--startup-timeout=5m", "--kube-api-qps=10"]).spawn();
    berth.wait_for_log("cannot reach the API server").await;
    fixture.cluster.restart_api_server().await;
    ds.settles_on(&names(RED)).await;

    ds.set_image("new").await;
    eventually("the rollout is under way", async || (ds.count_image("new").await > 0).then_some(()).ok_or("not yet"))
        .await;
    fixture.cluster.restart_api_server().await;
    assert_rolled_cleanly(&ds).await;
    berth.stop(Signal::TERM).await.success();
}
