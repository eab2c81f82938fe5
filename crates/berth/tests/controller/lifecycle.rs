//! One pod per node, as nodes and pods come and go.

use berth_testbed::*;

use crate::common::*;

/// A DaemonSet in a plain namespace and one in a confined namespace, each with the nodes that it should get.
pub(crate) async fn plain_and_confined(
    fixture: &TakeoverFixture,
    count: usize,
    red: usize,
) -> [(TestDaemonSet, Vec<String>); 2] {
    let confined = fixture.daemon_set_in(namespace("confined").annotation(SELECTOR, "pool=red")).await;
    [(fixture.daemon_set("plain").await, names(count)), (confined, names(red))]
}

#[tokio::test]
async fn every_admitted_node_gets_a_pod_and_deleted_failed_or_finished_pods_are_replaced() {
    let fixture = TakeoverFixture::new(nodes(5, 2)).await;
    let _berth = fixture.berth(&[]).await;
    for (ds, nodes) in plain_and_confined(&fixture, 5, 2).await {
        ds.create().await;
        ds.settles_on(&nodes).await;
        let event = ds.event("SuccessfulCreate", "Created pod: agent-").await;
        assert_eq!((&event["type"], &event["source"]["component"]), (&json!("Normal"), &json!("daemonset-controller")));

        fixture.kubectl(&ds, &["delete", "pods", "--all"]).await;
        ds.settles_on(&nodes).await;
        for (phase, reason) in [("Failed", "FailedDaemonPod"), ("Succeeded", "SucceededDaemonPod")] {
            let pod = ds.pod_on("n0000").await;
            // A finalizer keeps the pod listed, but the node must still get a new one.
            let hold = json!({"metadata": {"finalizers": ["example.com/keep"]}});
            fixture.api().patch(POD, &pod.key(), hold).await;
            fixture.api().patch(POD, &pod.key(), json!({"status": {"phase": phase}})).subresource("status").await;
            ds.event(reason, &format!("daemon pod {} on node n0000, will try to", pod.key())).await;
            eventually_eq("a successor exists", nodes.len() + 1, async || ds.pods().await.len()).await;
            fixture.api().patch(POD, &pod.key(), json!({"metadata": {"finalizers": null}})).await;
            ds.settles_on(&nodes).await;
        }
        ds.event("SuccessfulDelete", "Deleted pod: agent-").await;
        assert_eq!(ds.created().await, nodes.len() * 2 + 2);
    }
}

#[tokio::test]
async fn a_node_that_fails_every_pod_is_retried_ever_more_slowly() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    fixture.kubelet.script(|pod| if pod.node_name() == Some("elm") { PodState::Failed } else { PodState::Ready });
    let _berth = fixture.berth(&[]).await;
    let (replacing, surging) = (fixture.daemon_set("replacing").await, fixture.daemon_set("surging").await);
    replacing.create().await;
    fixture.api().create(surging.manifest().merge(rolling(0, 1))).await;
    replacing.event("FailedDaemonPod", "on node elm").await;
    fixture.quiet().await;
    for ds in [replacing, surging] {
        assert!((2..12).contains(&ds.created().await));
        ds.history.assert_always("failed pods do not pile up", |pods| pods.len() <= 4).await;
    }
}

#[tokio::test]
async fn pods_follow_labels_selectors_and_affinity() {
    let fixture = TakeoverFixture::new(nodes(3, 0)).await;
    let _berth = fixture.berth(&[]).await;
    let (by_selector, by_affinity) = (fixture.daemon_set("selector").await, fixture.daemon_set("affinity").await);
    by_selector.create_with(json!({"nodeSelector": {"pool": "red"}})).await;
    by_affinity.create_with(requiring(&[in_pool("red"), pin("n0002")])).await;
    by_selector.settles_on(&names(0)).await;
    by_affinity.settles_on(&["n0002"]).await;

    fixture.set_pool("n0000", "red").await;
    by_selector.settles_on(&["n0000"]).await;
    by_affinity.settles_on(&["n0000", "n0002"]).await;
    fixture.set_pool("n0000", "green").await;
    by_selector.settles_on(&names(0)).await;
    by_affinity.settles_on(&["n0002"]).await;
    by_selector.patch(json!({}).pod_spec(json!({"nodeSelector": {"pool": "green"}}))).await;
    by_selector.settles_on(&["n0000"]).await;

    let named = fixture.daemon_set("named").await;
    named.create_with(json!({"nodeName": "n0001"})).await;
    named.settles_on(&["n0001"]).await;
}

#[tokio::test]
async fn pods_follow_taints_and_nodes_that_join_and_leave() {
    let fixture = TakeoverFixture::new([node("ash").taint("fence", "on", "NoSchedule")]).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set("orchard").await;
    ds.create().await;
    ds.settles_on(&names(0)).await;
    fixture.set_taint("ash", None).await;
    ds.settles_on(&["ash"]).await;

    fixture.set_taint("ash", Some("NoSchedule")).await;
    ds.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 1})).await;
    ds.runs_on(&["ash"]).await;
    fixture.set_taint("ash", Some("NoExecute")).await;
    ds.settles_on(&names(0)).await;

    // Withdrawing a toleration is the author's doing, and not admission's, so the pod goes at once.
    let tolerate = |tolerations: Value| json!({}).pod_spec(json!({"tolerations": tolerations}));
    ds.patch(
        json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})
            .merge(tolerate(json!([{"key": "fence", "value": "on"}]))),
    )
    .await;
    ds.settles_on(&["ash"]).await;
    ds.patch(tolerate(json!([]))).await;
    ds.settles_on(&names(0)).await;

    let full = json!({"status": {"allocatable": {"pods": "0"}}});
    fixture.api().create_all([node("elm"), node("full").merge(full)]).await;
    ds.reports(json!({"desiredNumberScheduled": 2, "currentNumberScheduled": 2, "numberAvailable": 1})).await;
    let pending = ds.pods().await.into_iter().find(|pod| pod.node_name().is_none()).unwrap();
    assert_eq!(pending["metadata"]["annotations"]["berth.dev/node"], "full");
    fixture.api().delete(NODE, "full").await;
    ds.settles_on(&["elm"]).await;
    // A bound pod on a vanished node is the pod garbage collector's.
    fixture.api().delete(NODE, "elm").await;
    ds.reports(json!({"desiredNumberScheduled": 0, "currentNumberScheduled": 0, "numberMisscheduled": 0})).await;
    ds.runs_on(&["elm"]).await;
}

#[tokio::test]
async fn cordoned_unready_and_unnetworked_nodes_get_pods() {
    let ailing = |name: &str, key: &str, effect| node(name).taint(&format!("node.kubernetes.io/{key}"), "", effect);
    let fixture = TakeoverFixture::new([
        ailing("cordoned", "unschedulable", "NoSchedule").merge(json!({"spec": {"unschedulable": true}})),
        ailing("offline", "network-unavailable", "NoSchedule"),
        ailing("unready", "not-ready", "NoExecute")
            .merge(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})),
    ])
    .await;
    let _berth = fixture.berth(&[]).await;
    let (plain, network) = (fixture.daemon_set("plain").await, fixture.daemon_set("network").await);
    plain.create().await;
    network.create_with(json!({"hostNetwork": true})).await;
    network.settles_on(&["cordoned", "offline", "unready"]).await;
    plain.set_image("new").await;
    plain.settles_on(&["cordoned", "unready"]).await;
    assert_eq!(plain.count_image("new").await, 2);
}

#[tokio::test]
async fn pods_are_adopted_released_and_deduplicated() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let _collector = fixture.cluster.controller_manager(["garbagecollector"]).spawn();
    let ds = fixture.daemon_set("orchard").await;
    ds.create().await;
    ds.settles_on(&BOTH).await;
    let (pods, revision) = (ds.uids().await, ds.revisions().await.remove(0));

    fixture.kubectl(&ds, &["delete", "daemonset/agent", "--cascade=orphan"]).await;
    ds.create().await;
    ds.settles_on(&BOTH).await;
    let uid = ds.get().await.uid().to_owned();
    eventually("all is adopted", async || {
        let all = [ds.pods().await, ds.revisions().await].concat();
        all.iter().all(|object| object["metadata"]["ownerReferences"][0]["uid"] == *uid).then_some(()).ok_or("not yet")
    })
    .await;
    assert_eq!(ds.uids().await, pods);
    assert_eq!(ds.revisions().await.iter().map(Object::uid).collect::<Vec<_>>(), [revision.uid()]);

    let twin = pod("orchard", "zz-twin").label("app", "agent").pod_spec(json!({"nodeName": "ash"}));
    fixture.api().create(twin).await;
    eventually_eq("the younger twin is gone", pods, async || ds.uids().await).await;

    let leaver = ds.pod_on("elm").await.key();
    fixture.api().patch(POD, &leaver, json!({}).label("app", "debug")).await;
    let owners = async || fixture.api().get(POD, &leaver).await["metadata"]["ownerReferences"].take();
    eventually_eq("it is released", Value::Null, owners).await;
    ds.settles_on(&BOTH).await;

    fixture.api().request(Method::DELETE, "/apis/apps/v1/namespaces/orchard/daemonsets").await;
    ds.runs_on(&names(0)).await;
    assert!(!fixture.api().get(POD, &leaver).await.is_terminating());
}

#[tokio::test]
async fn others_conditions_are_kept_and_a_daemon_set_being_deleted_is_left_alone() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set_in(namespace("orchard").annotation(SELECTOR, "pool=red")).await;
    fixture.api().create(ds.manifest().merge(json!({"metadata": {"finalizers": ["example.com/keep"]}}))).await;
    ds.settles_on(&["ash"]).await;
    let outside = json!({"status": {"numberReady": 0, "numberAvailable": 0, "conditions": [{"type": "Audited", "status": "True", "message": "fine"}]}});
    fixture.api().patch(DAEMON_SET, &ds.key, outside).subresource("status").await;
    ds.condition("AdmissionAdjusted", "pool=red").await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.settles_on(&BOTH).await;
    ds.loses_condition("AdmissionAdjusted").await;
    assert_eq!(ds.condition("Audited", "").await, "fine");

    fixture.api().delete(DAEMON_SET, &ds.key).await;
    let before = fixture.quiet().await;
    fixture.api().create(node("oak")).await;
    consistently_eq("nothing is written", A_WHILE, 0, async || fixture.writes_since(&before).await.total()).await;
}
