//! The controller and the webhook together.

use berth_testbed::*;

use crate::common::*;

#[tokio::test]
async fn daemon_sets_run_under_a_toleration_whitelist() {
    let stage = Stage::new(two_nodes()).await;
    stage.api().create(node("oak").taint("gate.example/net", "", "NoSchedule")).await;
    let mut server = Server::install(&stage.cluster, &[]).await;
    let _controller = stage.berth(&[]).await;
    let fenced = |name| namespace(name).annotation(WHITELIST, &listing(&["gate.example/net"]));

    // Until the webhook is told who the controller is, the daemon tolerations are anyone's.
    let agent = stage.agent_in(fenced("orchard")).await;
    agent.create_with(json!({"hostNetwork": true, "containers": burstable()})).await;
    agent.condition("AdmissionRefused", "node.kubernetes.io/unschedulable").await;
    server.start(&["--daemonset-controller-user=berth"]).await;
    agent.runs_on(&["ash", "elm"]).await;
    agent.loses_condition("AdmissionRefused").await;

    // A toleration that is granted centrally needs no edit to the DaemonSet.
    let running = agent.uids().await;
    agent.annotate_namespace(DEFAULTS, &listing(&["gate.example/net"])).await;
    agent.runs_on(&["ash", "elm", "oak"]).await;
    assert!(agent.uids().await.is_superset(&running));

    // The template's own tolerations get no favour.
    let greedy = stage.agent_in(fenced("vineyard")).await;
    greedy.create_with(json!({"tolerations": [exists("vault")]})).await;
    greedy.condition("AdmissionRefused", "does not allow tolerating vault;").await;
    assert_eq!(greedy.pods().await, [] as [Value; 0]);
}
