//! One pod per node, as nodes and pods come and go.

use berth_testbed::*;

use crate::common::*;

/// An agent in a plain namespace and one in a confined namespace, each with the nodes that it should get.
pub(crate) async fn plain_and_confined(stage: &Stage, count: usize, red: usize) -> [(Agent, Vec<String>); 2] {
    let confined = stage.agent_in(namespace("confined").annotation(SELECTOR, "pool=red")).await;
    [(stage.agent("plain").await, names(count)), (confined, names(red))]
}

#[tokio::test]
async fn every_admitted_node_gets_a_pod_and_deleted_failed_or_finished_pods_are_replaced() {
    let stage = Stage::new(nodes(5, 2)).await;
    let _berth = stage.berth(&[]).await;
    for (agent, nodes) in plain_and_confined(&stage, 5, 2).await {
        agent.create().await;
        agent.settles_on(&nodes).await;
        let event = agent.event("SuccessfulCreate", "Created pod: agent-").await;
        assert_eq!((&event["type"], &event["source"]["component"]), (&json!("Normal"), &json!("daemonset-controller")));

        stage.kubectl(&agent, &["delete", "pods", "--all"]).await;
        agent.settles_on(&nodes).await;
        for (phase, reason) in [("Failed", "FailedDaemonPod"), ("Succeeded", "SucceededDaemonPod")] {
            let pod = agent.pod_on("n0000").await;
            // The finalizer keeps the pod in sight, but it must not keep its place.
            let hold = json!({"metadata": {"finalizers": ["example.com/keep"]}});
            stage.api().patch(POD, &pod.key(), hold).await;
            stage.api().patch(POD, &pod.key(), json!({"status": {"phase": phase}})).subresource("status").await;
            agent.event(reason, &format!("daemon pod {} on node n0000, will try to", pod.key())).await;
            eventually_eq("a successor exists", nodes.len() + 1, async || agent.pods().await.len()).await;
            stage.api().patch(POD, &pod.key(), json!({"metadata": {"finalizers": null}})).await;
            agent.settles_on(&nodes).await;
        }
        agent.event("SuccessfulDelete", "Deleted pod: agent-").await;
        assert_eq!(agent.created().await, nodes.len() * 2 + 2);
    }
}

#[tokio::test]
async fn a_node_that_fails_every_pod_is_retried_ever_more_slowly() {
    let stage = Stage::new(two_nodes()).await;
    stage.kubelet.script(|pod| if pod.node_name() == Some("elm") { Fate::Failed } else { Fate::Ready });
    let _berth = stage.berth(&[]).await;
    let (replacing, surging) = (stage.agent("replacing").await, stage.agent("surging").await);
    replacing.create().await;
    stage.api().create(surging.manifest().merge(rolling(0, 1))).await;
    replacing.event("FailedDaemonPod", "on node elm").await;
    stage.quiet().await;
    for agent in [replacing, surging] {
        assert!((2..12).contains(&agent.created().await));
        agent.history.assert_always("failed pods do not pile up", |pods| pods.len() <= 4).await;
    }
}

#[tokio::test]
async fn pods_follow_labels_selectors_and_affinity() {
    let stage = Stage::new(nodes(3, 0)).await;
    let _berth = stage.berth(&[]).await;
    let (by_selector, by_affinity) = (stage.agent("selector").await, stage.agent("affinity").await);
    by_selector.create_with(json!({"nodeSelector": {"pool": "red"}})).await;
    by_affinity.create_with(requiring(&[in_pool("red"), pin("n0002")])).await;
    by_selector.settles_on(&names(0)).await;
    by_affinity.settles_on(&["n0002"]).await;

    stage.set_pool("n0000", "red").await;
    by_selector.settles_on(&["n0000"]).await;
    by_affinity.settles_on(&["n0000", "n0002"]).await;
    stage.set_pool("n0000", "green").await;
    by_selector.settles_on(&names(0)).await;
    by_affinity.settles_on(&["n0002"]).await;
    by_selector.patch(json!({}).pod_spec(json!({"nodeSelector": {"pool": "green"}}))).await;
    by_selector.settles_on(&["n0000"]).await;

    let named = stage.agent("named").await;
    named.create_with(json!({"nodeName": "n0001"})).await;
    named.settles_on(&["n0001"]).await;
}

#[tokio::test]
async fn pods_follow_taints_and_nodes_that_join_and_leave() {
    let stage = Stage::new([node("ash").taint("fence", "on", "NoSchedule")]).await;
    let _berth = stage.berth(&[]).await;
    let agent = stage.agent("orchard").await;
    agent.create().await;
    agent.settles_on(&names(0)).await;
    stage.set_taint("ash", None).await;
    agent.settles_on(&["ash"]).await;

    stage.set_taint("ash", Some("NoSchedule")).await;
    agent.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 1})).await;
    agent.runs_on(&["ash"]).await;
    stage.set_taint("ash", Some("NoExecute")).await;
    agent.settles_on(&names(0)).await;

    // Withdrawing a toleration is the author's doing, and not admission's, so the pod goes at once.
    let tolerate = |tolerations: Value| json!({}).pod_spec(json!({"tolerations": tolerations}));
    agent
        .patch(
            json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})
                .merge(tolerate(json!([{"key": "fence", "value": "on"}]))),
        )
        .await;
    agent.settles_on(&["ash"]).await;
    agent.patch(tolerate(json!([]))).await;
    agent.settles_on(&names(0)).await;

    let full = json!({"status": {"allocatable": {"pods": "0"}}});
    stage.api().create_all([node("elm"), node("full").merge(full)]).await;
    agent.reports(json!({"desiredNumberScheduled": 2, "currentNumberScheduled": 2, "numberAvailable": 1})).await;
    let pending = agent.pods().await.into_iter().find(|pod| pod.node_name().is_none()).unwrap();
    assert_eq!(pending["metadata"]["annotations"]["berth.dev/node"], "full");
    stage.api().delete(NODE, "full").await;
    agent.settles_on(&["elm"]).await;
    // A bound pod on a vanished node is the pod garbage collector's.
    stage.api().delete(NODE, "elm").await;
    agent.reports(json!({"desiredNumberScheduled": 0, "currentNumberScheduled": 0, "numberMisscheduled": 0})).await;
    agent.runs_on(&["elm"]).await;
}

#[tokio::test]
async fn cordoned_unready_and_unnetworked_nodes_get_pods() {
    let ailing = |name: &str, key: &str, effect| node(name).taint(&format!("node.kubernetes.io/{key}"), "", effect);
    let stage = Stage::new([
        ailing("cordoned", "unschedulable", "NoSchedule").merge(json!({"spec": {"unschedulable": true}})),
        ailing("offline", "network-unavailable", "NoSchedule"),
        ailing("unready", "not-ready", "NoExecute")
            .merge(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})),
    ])
    .await;
    let _berth = stage.berth(&[]).await;
    let (plain, network) = (stage.agent("plain").await, stage.agent("network").await);
    plain.create().await;
    network.create_with(json!({"hostNetwork": true})).await;
    network.settles_on(&["cordoned", "offline", "unready"]).await;
    plain.set_image("new").await;
    plain.settles_on(&["cordoned", "unready"]).await;
    assert_eq!(plain.count_image("new").await, 2);
}

#[tokio::test]
async fn pods_are_adopted_released_and_deduplicated() {
    let stage = Stage::new(two_nodes()).await;
    let _berth = stage.berth(&[]).await;
    let _collector = stage.cluster.controller_manager(["garbagecollector"]).spawn();
    let agent = stage.agent("orchard").await;
    agent.create().await;
    agent.settles_on(&BOTH).await;
    let (pods, revision) = (agent.uids().await, agent.revisions().await.remove(0));

    stage.kubectl(&agent, &["delete", "daemonset/agent", "--cascade=orphan"]).await;
    agent.create().await;
    agent.settles_on(&BOTH).await;
    let uid = agent.get().await.uid().to_owned();
    eventually("all is adopted", async || {
        let all = [agent.pods().await, agent.revisions().await].concat();
        all.iter().all(|object| object["metadata"]["ownerReferences"][0]["uid"] == *uid).then_some(()).ok_or("not yet")
    })
    .await;
    assert_eq!(agent.uids().await, pods);
    assert_eq!(agent.revisions().await.iter().map(Object::uid).collect::<Vec<_>>(), [revision.uid()]);

    let twin = pod("orchard", "zz-twin").label("app", "agent").pod_spec(json!({"nodeName": "ash"}));
    stage.api().create(twin).await;
    eventually_eq("the younger twin is gone", pods, async || agent.uids().await).await;

    let leaver = agent.pod_on("elm").await.key();
    stage.api().patch(POD, &leaver, json!({}).label("app", "debug")).await;
    let owners = async || stage.api().get(POD, &leaver).await["metadata"]["ownerReferences"].take();
    eventually_eq("it is released", Value::Null, owners).await;
    agent.settles_on(&BOTH).await;

    stage.api().request(Method::DELETE, "/apis/apps/v1/namespaces/orchard/daemonsets").await;
    agent.runs_on(&names(0)).await;
    assert!(!stage.api().get(POD, &leaver).await.is_terminating());
}

#[tokio::test]
async fn others_conditions_are_kept_and_a_daemon_set_being_deleted_is_left_alone() {
    let stage = Stage::new(two_nodes()).await;
    let _berth = stage.berth(&[]).await;
    let agent = stage.agent_in(namespace("orchard").annotation(SELECTOR, "pool=red")).await;
    stage.api().create(agent.manifest().merge(json!({"metadata": {"finalizers": ["example.com/keep"]}}))).await;
    agent.settles_on(&["ash"]).await;
    let outside = json!({"status": {"numberReady": 0, "numberAvailable": 0, "conditions": [{"type": "Audited", "status": "True", "message": "fine"}]}});
    stage.api().patch(DAEMON_SET, &agent.key, outside).subresource("status").await;
    agent.condition("AdmissionAdjusted", "pool=red").await;
    agent.annotate_namespace(SELECTOR, "").await;
    agent.settles_on(&BOTH).await;
    agent.loses_condition("AdmissionAdjusted").await;
    assert_eq!(agent.condition("Audited", "").await, "fine");

    stage.api().delete(DAEMON_SET, &agent.key).await;
    let before = stage.quiet().await;
    stage.api().create(node("oak")).await;
    consistently_eq("nothing is written", A_WHILE, 0, async || stage.writes_since(&before).await.total()).await;
}
