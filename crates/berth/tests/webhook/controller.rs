//! The controller and the webhook together.

use berth_testbed::*;

use crate::common::*;

#[tokio::test]
async fn daemon_sets_run_under_a_toleration_whitelist() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    fixture.api().create(node("oak").taint("gate.example/net", "", "NoSchedule")).await;
    let mut server = Server::install(&fixture.cluster, &[]).await;
    let _controller = fixture.berth(&[]).await;
    let fenced = |name| namespace(name).annotation(WHITELIST, &listing(&["gate.example/net"]));

    // Until the webhook is told who the controller is, the daemon tolerations are anyone's.
    let ds = fixture.daemon_set_in(fenced("orchard")).await;
    ds.create_with(json!({"hostNetwork": true, "containers": burstable()})).await;
    ds.condition("AdmissionRefused", "node.kubernetes.io/unschedulable").await;
    ds.condition("AdmissionRefused", "start the webhook with --daemonset-controller-user=berth").await;
    server.start(&["--daemonset-controller-user=berth"]).await;
    ds.runs_on(&["ash", "elm"]).await;
    ds.loses_condition("AdmissionRefused").await;

    // A toleration that is granted centrally needs no edit to the DaemonSet.
    let running = ds.uids().await;
    ds.annotate_namespace(DEFAULTS, &listing(&["gate.example/net"])).await;
    ds.runs_on(&["ash", "elm", "oak"]).await;
    assert!(ds.uids().await.is_superset(&running));

    // The template's own tolerations must still pass the whitelist.
    let greedy = fixture.daemon_set_in(fenced("vineyard")).await;
    greedy.create_with(json!({"tolerations": [exists("vault")]})).await;
    greedy.condition("AdmissionRefused", "does not allow tolerating vault;").await;
    assert_eq!(greedy.pods().await, [] as [Value; 0]);
}
