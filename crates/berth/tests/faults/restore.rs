//! etcd is restored from a snapshot, with no bump of its revision.

use std::time::{Duration, Instant};

use berth_testbed::*;

use crate::common::*;
use crate::companion::{CompanionFixture, RED_FENCED};
use crate::{controller, recovery, selects, without_plugins};

/// Moves etcd's revision on by `count`.
async fn write(api: &Api, count: usize) {
    let map =
        |_| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "generateName": "w"}});
    api.create_all((0..count).map(map)).await;
}

/// Restores a cluster in which `oak` lacked its pod, after `oak` has got one and `yew` has joined.
async fn restore_with_a_pod_lacking(fixture: &mut TakeoverFixture, ds: &TestDaemonSet, controller: &Process) {
    ds.create().await;
    ds.settles_on(&BOTH).await;
    controller.signal(Signal::STOP);
    fixture.api().create(node("oak")).await;
    let snapshot = fixture.cluster.snapshot_etcd().await;
    controller.signal(Signal::CONT);
    write(fixture.api(), 1500).await;
    fixture.api().create(node("yew")).await;
    fixture.api().patch(NAMESPACE, "default", json!({}).annotation(SELECTOR, "pool=red")).await;
    ds.settles_on(&["ash", "elm", "oak", "yew"]).await;
    fixture.cluster.restore_etcd(snapshot).await;
    fixture.kubelet = Kubelet::start(fixture.api());
}

#[tokio::test]
async fn takeover_and_the_webhook_forget_what_a_restore_undid() {
    let mut fixture = without_plugins().await;
    let _webhook = Server::install(&fixture.cluster, &[]).await;
    let (ds, port) = (fixture.daemon_set("orchard").await, Port::reserve());
    let berth = started(controller("takeover", &fixture.user, &port)).await;
    restore_with_a_pod_lacking(&mut fixture, &ds, &berth).await;

    let (api, back) = (fixture.api(), Instant::now());
    tokio::join!(
        recovery("restore, takeover", back, ds.settles_on(&["ash", "elm", "oak"])),
        recovery("restore, webhook", back, selects(api, "default", None)),
    );
    api.patch(NAMESPACE, "default", json!({}).annotation(SELECTOR, "pool=blue")).await;
    selects(api, "default", Some("blue")).await;
    // The API server has counted only since it started again.
    assert_eq!(api.requests().await.pods_created(), 1);
}

/// Neither sees the API server go, and each finds a working one at its next request.
#[tokio::test]
async fn a_restore_is_noticed_behind_a_load_balancer_that_hides_the_outage() {
    let mut fixture = without_plugins().await;
    let mut webhook = Server::prepare(&fixture.cluster).await;
    let relay = Relay::start_as(&fixture.cluster, &webhook.user).await;
    webhook.spawn(webhook.program().flag("--kubeconfig", relay.kubeconfig()));
    webhook.register(&fixture.cluster, &[]).await;
    let proxy = Proxy::start_as(&fixture.cluster, &fixture.user).await;
    let (ds, berth) = (fixture.daemon_set("orchard").await, started(TakeoverFixture::program(&proxy)).await);
    ds.create().await;
    ds.settles_on(&BOTH).await;
    let snapshot = fixture.cluster.snapshot_etcd().await;
    write(fixture.api(), 300).await;
    fixture.api().patch(NAMESPACE, "default", json!({}).annotation(SELECTOR, "pool=red")).await;
    fixture.api().create(node("yew")).await;
    ds.settles_on(&["ash", "elm", "yew"]).await;
    selects(fixture.api(), "default", Some("red")).await;

    relay.silence_connections();
    for process in [&berth, webhook.process()] {
        process.signal(Signal::STOP);
    }
    fixture.cluster.restore_etcd(snapshot).await;
    fixture.kubelet = Kubelet::start(fixture.api());
    for process in [&berth, webhook.process()] {
        process.signal(Signal::CONT);
    }

    let (api, back) = (fixture.api(), Instant::now());
    api.create(node("oak")).await;
    tokio::join!(
        recovery("hidden restore, takeover", back, ds.settles_on(&["ash", "elm", "oak"])),
        recovery("hidden restore, webhook", back, selects(api, "default", None)),
    );
    for process in [&berth, webhook.process()] {
        process.wait_for_log("versions have gone backwards").await;
    }
}

#[tokio::test]
async fn companion_mode_follows_the_rules_after_a_restore() {
    let mut fixture = CompanionFixture::start().await;
    let _berth = started(controller("companion", &fixture.user, &Port::reserve())).await;
    let ds = fixture.confined("orchard").await;
    ds.create().await;
    ds.settles_on(&RED_FENCED).await;
    let snapshot = fixture.cluster.snapshot_etcd().await;
    write(fixture.api(), 300).await;
    fixture.api().patch(NAMESPACE, "orchard", json!({}).label("lost", "yes")).await;
    fixture.base.cluster.restore_etcd(snapshot).await;

    let back = Instant::now();
    ds.annotate_namespace(DEFAULTS, &listing(&["fence", "gate"])).await;
    let tolerates = async || tolerated(&ds.get().await["spec"]["template"]["spec"]).contains(&"gate");
    recovery("restore, companion", back, eventually_eq("the template follows", true, tolerates)).await;
}

#[tokio::test]
#[ignore = "it measures the stock controller for the docs"]
async fn the_stock_controller_after_a_restore() {
    let mut fixture = without_plugins().await;
    let (ds, stock) = (fixture.daemon_set("orchard").await, fixture.stock());
    restore_with_a_pod_lacking(&mut fixture, &ds, &stock).await;
    let patience = Duration::from_secs(100);
    let recovered = recovery("restore, stock", Instant::now(), ds.runs_on(&["ash", "elm", "oak"]));
    if tokio::time::timeout(patience, recovered).await.is_err() {
        println!("restore, stock: not within {patience:?}");
    }
}
