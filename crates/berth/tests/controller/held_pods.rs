//! No mistake in admission costs a DaemonSet its pods, and no unfinished rollout looks finished.

use berth_testbed::*;

use crate::common::*;

async fn running_on_six(fixture: &TakeoverFixture, namespace: Value, spec: Value) -> TestDaemonSet {
    let ds = fixture.daemon_set_in(namespace).await;
    fixture.api().create(ds.manifest().merge(spec)).await;
    ds.settles_on(&names(6)).await;
    ds
}

async fn assert_rollout_is_unfinished(fixture: &TakeoverFixture, ds: &TestDaemonSet) {
    let status = fixture.cluster.kubectl(["rollout", "status", "daemonset/agent", "--timeout=2s", "-n", &ds.namespace]);
    let output = status.run().await;
    assert!(output.code == Some(1) && output.stdout.contains("Waiting for daemon set"), "{output}");
}

#[tokio::test]
async fn a_narrower_selector_holds_pods_through_a_rollout() {
    let (fixture, port) = (TakeoverFixture::new(nodes(6, 1)).await, Port::reserve());
    let metrics = format!("--metrics-listen={}", port.address());
    let flags = ["--evict-delay=3s", &metrics];
    let controller = fixture.berth(&flags).await;
    let (narrow, typo) = tokio::join!(
        running_on_six(&fixture, namespace("narrow"), json!({})),
        running_on_six(&fixture, namespace("typo"), json!({})),
    );
    narrow.annotate_namespace(SELECTOR, "pool=red").await;
    typo.annotate_namespace(SELECTOR, "pool=rde").await;
    let message = narrow.condition("PodsHeld", "5 running pods are held on nodes n0001, n0002").await;
    assert!(message.contains("pool=red") && message.contains("berth evict daemonset/agent -n narrow"), "{message}");
    narrow.event("PodsHeld", "node selector pool=red").await;
    typo.condition("PodsHeld", "no node at all").await;
    fixture.rollout(&narrow, "status").await;
    let series = r#"berth_daemonset_held_pods{namespace="narrow",daemonset="agent"} 5"#;
    eventually_eq("the metric counts them", true, async || monitor(&port, "/metrics").await.contains(series)).await;

    for (ds, updated) in [(&narrow, 1), (&typo, 0)] {
        ds.set_image("new").await;
        ds.condition("Stalled", "outdated pods are held").await;
        ds.reports(json!({"desiredNumberScheduled": 6, "updatedNumberScheduled": updated, "numberAvailable": 6})).await;
        assert_eq!(ds.get().await.condition("Stalled").unwrap()["reason"], "PodsHeld");
        assert_rollout_is_unfinished(&fixture, ds).await;
    }
    assert_eq!(
        (narrow.nodes_with_deletions().await, typo.nodes_with_deletions().await),
        (vec!["n0000".into()], vec![])
    );

    // The stock controller, which may come next, would never clear `Stalled`.
    controller.stop(Signal::TERM).await.success();
    assert_eq!(narrow.get().await.condition("Stalled"), None);
    let _controller = fixture.berth(&flags).await;
    narrow.condition("Stalled", "outdated pods are held").await;
    typo.condition("Stalled", "outdated pods are held").await;

    typo.set_image("newer").await;
    let observed = eventually("the new generation is observed", async || {
        let set = typo.get().await;
        (set["status"]["observedGeneration"] == set["metadata"]["generation"]).then_some(set).ok_or("not yet")
    });
    assert_eq!(observed.await.condition("Stalled"), None);
    typo.annotate_namespace(SELECTOR, "").await;
    typo.settles_on(&names(6)).await;
    typo.assert_stayed_in_budget(6, 1).await;

    fixture.api().delete(POD, &narrow.pod_on("n0001").await.key()).await;
    narrow.condition("PodsHeld", "4 running pods").await;
    let evict = berth(["evict", "daemonset/agent", "-n", "narrow", "--yes"]);
    evict.flag("--kubeconfig", fixture.cluster.kubeconfig()).run().await.success();
    narrow.settles_on(&["n0000"]).await;
    for (ds, kind) in [(&narrow, "PodsHeld"), (&narrow, "Stalled"), (&typo, "PodsHeld"), (&typo, "Progressing")] {
        ds.loses_condition(kind).await;
    }

    // The stock controller may also come back while Berth runs.
    typo.annotate_namespace(SELECTOR, "pool=rde").await;
    typo.condition("PodsHeld", "no node at all").await;
    typo.set_image("newest").await;
    typo.condition("Stalled", "outdated pods are held").await;
    let _stock = fixture.stock();
    typo.loses_condition("Stalled").await;
}

#[tokio::test]
async fn relabelling_many_nodes_holds_their_pods_and_relabelling_one_does_not() {
    let fixture = TakeoverFixture::new(nodes(6, 6)).await;
    let controller = fixture.berth(&[]).await;
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    let ds = running_on_six(&fixture, namespace("orchard").annotation(SELECTOR, "pool=red"), on_delete).await;
    for node in names(6) {
        fixture.set_pool(&node, "blue").await;
    }
    ds.condition("PodsHeld", "6 running pods").await;

    // One relabelled node is left, and Berth restarts: neither lets its pod go.
    for node in names(5) {
        fixture.set_pool(&node, "red").await;
    }
    ds.condition("PodsHeld", "1 running pod is held on node n0005: many nodes").await;
    controller.stop(Signal::KILL).await;
    let _controller = fixture.berth(&[]).await;
    consistently_eq("no pod goes", A_WHILE * 3, 0, async || ds.nodes_with_deletions().await.len()).await;
    fixture.set_pool("n0005", "red").await;
    ds.loses_condition("PodsHeld").await;

    fixture.set_pool("n0005", "blue").await;
    ds.settles_on(&names(5)).await;
    ds.event("SuccessfulDelete", "on node n0005, as the node lost a label that admission selects").await;

    // Going on node by node does not get round the brake.
    fixture.set_pool("n0004", "blue").await;
    ds.condition("PodsHeld", "held on node n0004").await;
}

#[tokio::test]
async fn a_webhook_that_fails_open_and_is_away_for_a_moment_heals_by_itself() {
    let fenced = |(index, node): (usize, Value)| if index < 2 { node } else { node.taint("fence", "on", "NoSchedule") };
    let fixture = TakeoverFixture::new(nodes(6, 1).into_iter().enumerate().map(fenced)).await;
    let adding = |spec: Value| move |review: &Review| Verdict::Mutate(review.object.clone().pod_spec(spec.clone()));
    let fail_open = |name| Webhook::mutating(name).namespace(name).fail_open();
    let (opened, confined) = (fixture.daemon_set("opened").await, fixture.daemon_set("confined").await);
    let mut tolerating =
        fail_open("opened").start(fixture.api(), adding(json!({"tolerations": [exists("fence")]}))).await;
    let mut selecting =
        fail_open("confined").start(fixture.api(), adding(json!({"nodeSelector": {"pool": "red"}}))).await;
    let _controller = fixture.berth(&[]).await;
    opened.create().await;
    confined.create().await;
    opened.settles_on(&names(6)).await;
    confined.settles_on(&["n0000"]).await;

    tolerating.take_down().await;
    selecting.take_down().await;
    opened.set_image("new").await;
    confined.set_image("new").await;
    opened.condition("PodsHeld", "4 running pods").await;
    opened.reports(json!({"desiredNumberScheduled": 6, "updatedNumberScheduled": 2, "numberAvailable": 6})).await;
    confined.settles_on(&names(2)).await;

    // Nothing announces their return.
    tolerating.bring_up().await;
    selecting.bring_up().await;
    opened.settles_on(&names(6)).await;
    assert_eq!(opened.count_image("new").await, 6);
    opened.assert_stayed_in_budget(6, 1).await;
    confined.settles_on(&["n0000"]).await;
    confined.event("SuccessfulDelete", "on node n0001, as admission opened the node only for a moment").await;
}
