//! Updates, and the tools that wait for them.

use berth_testbed::*;

use crate::common::*;
use crate::lifecycle::plain_and_confined;

/// Pods with the image `broken` never become ready.
pub(crate) fn fail_broken_images(fixture: &TakeoverFixture) {
    fixture.kubelet.script(|pod| if image(pod) == "broken" { PodState::Unready } else { PodState::Ready });
}

#[tokio::test]
async fn a_rolling_update_stays_within_a_budget_of_admitted_nodes() {
    let fixture = TakeoverFixture::new(nodes(12, 4)).await;
    let _berth = fixture.berth(&[]).await;
    fail_broken_images(&fixture);
    for ((ds, nodes), budget) in plain_and_confined(&fixture, 12, 4).await.into_iter().zip([3, 1]) {
        fixture.api().create(ds.manifest().merge(rolling("25%", 0))).await;
        ds.settles_on(&nodes).await;
        ds.set_image("broken").await;
        ds.reports(json!({"updatedNumberScheduled": budget, "numberUnavailable": budget})).await;

        // Replacing a pod that is not ready takes none of maxUnavailable, so the next rollout proceeds.
        ds.set_image("mended").await;
        assert!(fixture.rollout(&ds, "status").await.contains("successfully rolled out"));
        ds.settles_on(&nodes).await;
        ds.assert_stayed_in_budget(nodes.len(), budget).await;
        ds.assert_never_two_on_a_node().await;
        assert_eq!(ds.created().await, nodes.len() * 2 + budget);
        assert_eq!(ds.revision_numbers().await, [1, 2, 3]);
        let hash = ds.revisions().await[2]["metadata"]["labels"][HASH].take();
        assert!(ds.pods().await.iter().all(|pod| image(pod) == "mended" && pod["metadata"]["labels"][HASH] == hash));
        assert!(ds.events("SuccessfulCreate").await.len() < nodes.len() * 2, "events are aggregated");
    }
}

#[tokio::test]
async fn undo_in_mid_rollout_restarts_no_untouched_pod() {
    let fixture = TakeoverFixture::new(nodes(4, 0)).await;
    let _berth = fixture.berth(&[]).await;
    fail_broken_images(&fixture);
    let ds = fixture.daemon_set("orchard").await;
    fixture.api().create(ds.manifest().annotation("kubernetes.io/change-cause", "the first")).await;
    ds.settles_on(&names(4)).await;
    let first = ds.uids().await;
    ds.patch(json!({}).annotation("kubernetes.io/change-cause", "a mistake")).await;
    ds.set_image("broken").await;
    ds.reports(json!({"updatedNumberScheduled": 1, "numberUnavailable": 1})).await;

    assert!(fixture.rollout(&ds, "undo").await.contains("rolled back"));
    ds.settles_on(&names(4)).await;
    assert_eq!(ds.uids().await.intersection(&first).count(), 3);
    let history = fixture.rollout(&ds, "history").await;
    let rows: Vec<_> =
        history.lines().skip(2).map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows[..2], ["2 a mistake", "3 the first"]);

    fixture.rollout(&ds, "restart").await;
    fixture.rollout(&ds, "status").await;
    assert!(ds.uids().await.is_disjoint(&first));
    ds.assert_stayed_in_budget(4, 1).await;
}

#[tokio::test]
async fn on_delete_updates_only_what_is_deleted() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set("orchard").await;
    fixture.api().create(ds.manifest().merge(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))).await;
    ds.settles_on(&BOTH).await;
    ds.set_image("new").await;
    ds.reports(json!({"updatedNumberScheduled": 0, "numberAvailable": 2})).await;
    assert_eq!(ds.revision_numbers().await, [1, 2]);
    fixture.api().delete(POD, &ds.pod_on("elm").await.key()).await;
    ds.reports(json!({"updatedNumberScheduled": 1, "numberAvailable": 2})).await;
    assert_eq!((ds.created().await, ds.count_image("new").await), (3, 1));
}

#[tokio::test]
async fn min_ready_seconds_holds_a_rollout_back_and_ends_by_itself() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set("orchard").await;
    fixture.api().create(ds.manifest().merge(json!({"spec": {"minReadySeconds": 3600}}))).await;
    ds.reports(json!({"numberReady": 2, "numberAvailable": 0, "numberUnavailable": 2})).await;
    ds.patch(json!({"spec": {"minReadySeconds": 2}})).await;
    ds.settles_on(&BOTH).await;

    ds.set_image("new").await;
    ds.settles_on(&BOTH).await;
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let mut pods = ds.pods().await;
    pods.sort_by_key(|pod| time(&pod["metadata"]["creationTimestamp"]));
    let first_ready = time(&pods[0].condition("Ready").unwrap()["lastTransitionTime"]);
    assert!(time(&pods[1]["metadata"]["creationTimestamp"]) >= first_ready + 2);
}

#[tokio::test]
async fn a_surge_keeps_every_node_served_and_its_bound_under_disruption() {
    let fixture = TakeoverFixture::new(nodes(6, 0)).await;
    let _berth = fixture.berth(&[]).await;
    fail_broken_images(&fixture);
    let ds = fixture.daemon_set("orchard").await;
    fixture.api().create(ds.manifest().merge(rolling(0, 2))).await;
    ds.settles_on(&names(6)).await;
    // Status describes a node's oldest pod, and of two that were made in one second either may count as that.
    let settled = jiff::Timestamp::now().as_second();
    eventually("a new second begins", async || {
        (jiff::Timestamp::now().as_second() > settled).then_some(()).ok_or("not yet")
    })
    .await;
    ds.set_image("broken").await;
    for _disruption in 0..2 {
        eventually_eq("two nodes surge", 2, async || ds.count_image("broken").await).await;
        let new = ds.pods().await.into_iter().find(|pod| image(pod) == "broken").unwrap();
        fixture.api().delete(POD, &new.key()).query("gracePeriodSeconds", "0").await;
    }
    ds.reports(json!({"numberAvailable": 6, "updatedNumberScheduled": 0})).await;

    ds.set_image("mended").await;
    ds.settles_on(&names(6)).await;
    assert_eq!(ds.count_image("mended").await, 6);
    ds.assert_stayed_in_budget(6, 0).await;
    let in_bound = |pods: &[&Value]| pods.iter().filter(|pod| !pod.is_terminating()).count() <= 8;
    ds.history.assert_always("at most two nodes surge", in_bound).await;
}

#[tokio::test]
async fn under_surge_a_pod_on_a_newly_untolerated_node_stays_until_others_are_available() {
    let fixture =
        TakeoverFixture::new([node("ash").taint("old", "", "NoSchedule"), node("elm").taint("new", "", "NoSchedule")])
            .await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set("orchard").await;
    let tolerating = |key: &str| json!({}).pod_spec(json!({"tolerations": [exists(key)]}));
    fixture.api().create(ds.manifest().merge(rolling(0, 1)).merge(tolerating("old"))).await;
    ds.settles_on(&["ash"]).await;
    fixture.kubelet.script(|pod| if pod.node_name() == Some("elm") { PodState::Unready } else { PodState::Ready });
    ds.patch(tolerating("new")).await;
    ds.reports(json!({"currentNumberScheduled": 1, "numberUnavailable": 1, "numberMisscheduled": 1})).await;
    fixture.quiet().await;
    ds.assert_no_bound_pod_was_deleted().await;
    fixture.kubelet.script(|_| PodState::Ready);
    ds.settles_on(&["elm"]).await;
}

#[tokio::test]
async fn helm_waits_for_a_confined_daemon_set() {
    let fixture = TakeoverFixture::new(nodes(6, 2)).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set_in(namespace("orchard").annotation(SELECTOR, "pool=red")).await;
    let chart = Scratch::new();
    chart.write("Chart.yaml", "apiVersion: v2\nname: agent\nversion: 1.0.0\n");
    let container = json!({"containers": [{"name": "main", "image": "{{ .Values.image }}"}]});
    chart.write("templates/agent.yaml", ds.manifest().pod_spec(container).to_string());
    for image in ["first", "second"] {
        let helm =
            fixture.cluster.helm(["upgrade", "--install", "--wait", "--namespace=orchard", "agent"]).arg(chart.path());
        helm.flag("--set", format!("image={image}")).run().await.success();
        let pods = ds.pods().await;
        assert!(pods.len() == 2 && pods.iter().all(|pod| pod.is_ready() && crate::common::image(pod) == image));
    }
}
