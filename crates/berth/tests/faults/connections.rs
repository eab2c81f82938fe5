//! Connections go silent, as when a load balancer fails over, or cannot be made at all.

use std::sync::Arc;
use std::time::Instant;

use berth_testbed::*;

use crate::common::*;
use crate::companion::{CompanionFixture, RED_FENCED};
use crate::{controller, recovery, selects, shows, without_plugins};

#[tokio::test]
async fn takeover_and_the_webhook_replace_silent_connections_and_keep_the_lease() {
    let fixture = without_plugins().await;
    let (api, port, mut webhook) = (fixture.api(), Port::reserve(), Server::prepare(&fixture.cluster).await);
    let relays = [
        Relay::start_as(&fixture.cluster, &fixture.user).await,
        Relay::start_as(&fixture.cluster, &webhook.user).await,
    ];
    webhook.spawn(webhook.program().flag("--kubeconfig", relays[1].kubeconfig()));
    webhook.register(&fixture.cluster, &[]).await;
    let (ds, berth) = (fixture.daemon_set("orchard").await, started(controller("takeover", &relays[0], &port)).await);
    ds.create().await;
    ds.settles_on(&BOTH).await;

    relays.iter().for_each(Relay::silence_connections);
    let start = Instant::now();
    api.create(node("oak")).await;
    api.patch(NAMESPACE, "default", json!({}).annotation(SELECTOR, "pool=red")).await;
    tokio::join!(
        recovery("silence, takeover", start, ds.runs_on(&["ash", "elm", "oak"])),
        recovery("silence, webhook", start, selects(api, "default", Some("red"))),
    );
    assert_eq!(ds.created().await, 3);
    let log = berth.log();
    assert!(!log.contains("lost the lease") && log.matches("caches are synced").count() == 1);
    assert!(!log.contains("listing again"), "a failover costs no list");
}

#[tokio::test]
async fn a_wave_of_creates_goes_on_over_new_connections() {
    const NODES: usize = 150;
    let (fixture, port) = (without_plugins().await, Port::reserve());
    let (api, relay) = (fixture.api(), Arc::new(Relay::start_as(&fixture.cluster, &fixture.user).await));
    let added = (BOTH.len()..NODES).map(|number| format!("node-{number:03}"));
    let names: Vec<_> = BOTH.map(String::from).into_iter().chain(added).collect();
    api.create_all(names[BOTH.len()..].iter().map(|name| node(name))).await;
    let ds = fixture.daemon_set("orchard").await;
    // By then the slow start allows dozens of creates at once.
    let (faulty, mut creates) = (Arc::clone(&relay), 0);
    let hook = Webhook::validating("silence").namespace("orchard").start(api, move |review| {
        creates += usize::from(!review.dry_run);
        if !review.dry_run && creates == NODES / 2 {
            faulty.silence_connections();
        }
        Verdict::Allow
    });
    let _hook = hook.await;
    let berth = started(controller("takeover", &relay, &port).arg("--kube-api-qps=0")).await;
    ds.create().await;
    ds.settles_on(&names).await;
    assert!(berth.log().contains("has gone silent"));
    assert_eq!(ds.created().await, NODES);
    ds.assert_never_two_on_a_node().await;
}

#[tokio::test]
async fn a_connection_that_goes_silent_before_there_is_a_watch_is_replaced() {
    let cluster = Cluster::start().await;
    let starts_despite_one_silent = async |resource: &'static str| {
        let (proxy, mut is_first) = (Proxy::start_as(&cluster, &cluster).await, true);
        proxy.script(move |request| {
            if request.resource() == resource && std::mem::take(&mut is_first) { Fault::Hold } else { Fault::Pass }
        });
        let berth = started(controller("observe", &proxy, &Port::reserve())).await;
        assert!(berth.log().contains("has gone silent"), "{resource}: {}", berth.log());
    };
    tokio::join!(starts_despite_one_silent("selfsubjectaccessreviews"), starts_despite_one_silent("nodes"));
}

#[tokio::test]
async fn companion_mode_replaces_silent_connections_and_keeps_the_lease() {
    let fixture = CompanionFixture::start().await;
    let relay = Relay::start_as(&fixture.cluster, &fixture.user).await;
    let berth = started(controller("companion", &relay, &Port::reserve())).await;
    let ds = fixture.confined("orchard").await;
    ds.create().await;
    ds.settles_on(&RED_FENCED).await;
    fixture.quiet().await;

    relay.silence_connections();
    let start = Instant::now();
    ds.annotate_namespace(DEFAULTS, &listing(&["fence", "gate"])).await;
    let tolerates = async || tolerated(&ds.get().await["spec"]["template"]["spec"]).contains(&"gate");
    recovery("silence, companion", start, eventually_eq("the template follows", true, tolerates)).await;
    assert!(!berth.log().contains("lost the lease"));
}

#[tokio::test]
async fn only_a_replica_whose_watches_are_stale_is_unready() {
    let fixture = without_plugins().await;
    let (mut webhook, ports) = (Server::prepare(&fixture.cluster).await, [Port::reserve(), Port::reserve()]);
    let relay = Relay::start_as(&fixture.cluster, &fixture.cluster).await;
    let quiet = started(controller("observe", &fixture.cluster, &ports[0])).await;
    let _cut_off = started(controller("observe", &relay, &ports[1])).await;
    webhook.spawn(webhook.program().flag("--kubeconfig", relay.kubeconfig()));
    shows("berth_webhook_ready 1", async || webhook.monitor("/metrics").await).await;

    relay.refuse_connections(true);
    relay.silence_connections();
    shows("is stale", async || monitor(&ports[1], "/readyz").await).await;
    shows("is stale", async || webhook.monitor("/readyz").await).await;
    shows("berth_webhook_ready 0", async || webhook.monitor("/metrics").await).await;
    let age = |metrics: String| -> f64 {
        let value = |line: &str| line.strip_prefix(r#"berth_watch_age_seconds{resource="nodes"} "#)?.parse().ok();
        metrics.lines().find_map(value).unwrap()
    };
    assert!(age(webhook.monitor("/metrics").await) > 29.0);
    assert!(monitor(&ports[0], "/readyz").await.contains("200 OK"), "a quiet cluster is not a stale one");
    assert!(!quiet.log().contains("gone silent") && !quiet.log().contains("listing again"), "{}", quiet.log());

    relay.refuse_connections(false);
    shows("200 OK", async || monitor(&ports[1], "/readyz").await).await;
    shows("berth_webhook_ready 1", async || webhook.monitor("/metrics").await).await;
}

#[tokio::test]
#[ignore = "it measures the stock controller for the docs"]
async fn the_stock_controller_on_silent_connections() {
    let fixture = without_plugins().await;
    let (ds, relay) = (fixture.daemon_set("orchard").await, Relay::start_as(&fixture.cluster, &fixture.cluster).await);
    let _stock = fixture.cluster.controller_manager(["daemonset"]).flag("--kubeconfig", relay.kubeconfig()).spawn();
    ds.create().await;
    ds.settles_on(&BOTH).await;
    relay.silence_connections();
    let start = Instant::now();
    fixture.api().create(node("oak")).await;
    recovery("silence, stock", start, ds.runs_on(&["ash", "elm", "oak"])).await;
}
