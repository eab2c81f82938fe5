//! `berth preflight` and observe mode say what takeover then does.

use berth_controller::Mode;
use berth_testbed::*;

use crate::common::*;

async fn preflight(user: &User, flags: &[&str]) -> (Option<i32>, Value) {
    let output = berth(["preflight", "-o", "json"]).args(flags).flag("--kubeconfig", user.kubeconfig()).run().await;
    (output.code, serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output}")))
}

/// Created, Pending deleted, replaced, removed and held.
fn counts(report: &Value, namespace: &str) -> [u64; 5] {
    let set = report["daemonSets"].as_array().unwrap().iter().find(|set| set["namespace"] == namespace).unwrap();
    ["created", "pendingDeleted", "replaced", "removed", "held"].map(|count| set[count].as_u64().unwrap())
}

#[tokio::test]
async fn the_forecast_includes_the_rollout_that_stock_has_stalled() {
    let fixture = TakeoverFixture::new(nodes(6, 3)).await;
    let (code, report) = preflight(&fixture.user, &[]).await;
    assert_eq!((code, &report["kind"], &report["daemonSets"]), (Some(0), &json!("Preflight"), &json!([])));

    let stock = fixture.stock();
    let (calm, stalled) = (fixture.daemon_set("calm").await, fixture.daemon_set("stalled").await);
    for ds in [&calm, &stalled] {
        ds.create().await;
        ds.settles_on(&names(6)).await;
    }
    // The stock controller replaces one pod on a blue node with one that stays Pending, and then waits for it.
    stalled.patch(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})).await;
    stalled.annotate_namespace(SELECTOR, "pool=red").await;
    eventually("the selector is in force", async || {
        let admitted = fixture.api().create(pod("stalled", "dry")).dry_run().await;
        (admitted["spec"]["nodeSelector"]["pool"] == "red").then_some(()).ok_or("not yet")
    })
    .await;
    stalled.set_image("new").await;
    stalled.reports(json!({"updatedNumberScheduled": 0})).await;
    fixture.api().delete(POD, &stalled.pod_on("n0005").await.key()).await;
    stalled.reports(json!({"updatedNumberScheduled": 1, "numberUnavailable": 1})).await;
    stalled.patch(json!({"spec": {"updateStrategy": {"type": "RollingUpdate"}}})).await;
    stalled.reports(json!({"updatedNumberScheduled": 1, "numberUnavailable": 1})).await;

    let before = fixture.api().requests().await;
    let (code, report) = preflight(&fixture.user, &[]).await;
    assert_eq!((code, counts(&report, "stalled"), counts(&report, "calm")), (Some(1), [0, 1, 3, 0, 2], [0; 5]));
    assert_eq!(report["daemonSets"][1]["heldNodes"], json!(["n0003", "n0004"]));
    let (code, report) = preflight(&fixture.user, &["--on-policy-change=evict"]).await;
    assert_eq!((code, counts(&report, "stalled")), (Some(1), [0, 1, 3, 2, 0]));
    let table = berth(["preflight"]).flag("--kubeconfig", fixture.cluster.kubeconfig()).run().await.stdout;
    assert!(table.contains("stalled/agent: running pods would be held on n0003, n0004. Admission removed"), "{table}");

    let observer = berth(["controller", "--mode=observe"]).flag("--kubeconfig", fixture.user.kubeconfig()).spawn();
    let line = observer.wait_for_log("takeover would change pods").await;
    assert!(line.contains("create=0 delete=1 replace=3 remove=0 hold=2"), "{line}");
    assert_eq!(fixture.writes_since(&before).await.real().total(), 0);

    drop(stock);
    let controller = fixture.berth(&[]).await;
    stalled.condition("PodsHeld", "2 running pods are held on nodes n0003, n0004").await;
    stalled.reports(json!({"updatedNumberScheduled": 3, "numberAvailable": 5})).await;
    assert_eq!(stalled.nodes_with_deletions().await, ["n0005", "n0000", "n0001", "n0002"]);
    calm.assert_no_bound_pod_was_deleted().await;
    drop(controller);

    fixture.api().delete(DAEMON_SET, &stalled.key).await;
    assert_eq!(preflight(&fixture.user, &[]).await.0, Some(0));
    what_cannot_start_or_cannot_be_told_does_not_pass(&fixture).await;
}

async fn what_cannot_start_or_cannot_be_told_does_not_pass(fixture: &TakeoverFixture) {
    let permissions = berth_controller::permissions(Mode::Observe, "kube-system", true);
    let observer = user_with(&fixture.cluster, "observer", permissions).await;
    for (user, flags, cause) in [
        (&observer, &[][..], "missing RBAC permissions"),
        (&*fixture.cluster, &["--own-namespace=nowhere"], "\"nowhere\" not found"),
    ] {
        let (code, report) = preflight(user, flags).await;
        assert!(code == Some(1) && report["startErrors"][0].as_str().unwrap().contains(cause), "{report}");
    }

    let hook = Webhook::validating("shy").namespace("calm");
    let _hook = hook.start(fixture.api(), |_| Verdict::Deny("no dry runs".into())).await;
    let (code, report) = preflight(&fixture.user, &[]).await;
    let refusal = report["daemonSets"][0]["probeRefusal"].to_string();
    assert!(code == Some(1) && refusal.contains("no dry runs"), "{report}");
}
