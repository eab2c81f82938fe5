//! Neither a rollout nor `hold` lets a narrower policy remove running pods at once.

use berth_testbed::*;

use crate::common::*;
use crate::fixture::*;

#[tokio::test]
async fn under_hold_no_edit_removes_a_running_pod() {
    let fixture = CompanionFixture::start().await;
    let _controller = fixture.controller(&["--on-policy-change=hold", "--evict-delay=0"]).await;
    let ds = fixture.daemon_set_in(enrolled("held").annotation(DEFAULTS, &listing(&["fence"]))).await;
    fixture.api().create(ds.manifest().merge(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))).await;
    ds.settles_on(&ALL).await;
    ds.annotate_namespace(SELECTOR, "pool=red").await;
    ds.event("PodsHeld", "that would remove running pods (1)").await;

    // The user's own change is not a way round.
    let change = |spec| fixture.api().patch(DAEMON_SET, &ds.key, json!({}).pod_spec(spec)).reply();
    let warnings = change(json!({"hostname": "new"})).await.warnings.concat();
    assert!(warnings.contains("admission now takes nodes away"), "{warnings}");
    ds.reports(json!({"desiredNumberScheduled": 3, "updatedNumberScheduled": 0})).await;
    ds.assert_no_bound_pod_was_deleted().await;

    let evict = berth(["evict", "daemonset/agent", "-n", "held", "--yes"]);
    evict.flag("--kubeconfig", fixture.cluster.kubeconfig()).run().await.success();
    ds.runs_on(&RED_FENCED).await;
    assert_eq!(ds.nodes_with_deletions().await, ["elm"]);

    let selector = json!({"nodeSelector": {"kubernetes.io/hostname": "ash"}});
    fixture.api().create(runtime_class("boxed", &selector)).await;
    eventually("the class is known", async || {
        fixture.api().create(pod("held", "dry").pod_spec(json!({"runtimeClassName": "boxed"}))).dry_run().result().await
    })
    .await;
    let warnings = change(json!({"runtimeClassName": "boxed"})).await.warnings.concat();
    assert!(warnings.contains("admission now takes nodes away"), "{warnings}");
    ds.event("PodsHeld", "kubernetes.io/hostname in (ash)").await;
    ds.runs_on(&RED_FENCED).await;
}
