//! Berth stands by while the stock controller runs, and only then.

use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;
use crate::handover::with_stranded_pods;
use crate::leadership::shows;

const STANDING_BY: &str = "another DaemonSet controller is running";

/// The owner of each check, as `namespace/name`.
async fn checks(api: &Api) -> Vec<String> {
    let all = api.list(CONTROLLER_REVISION, "").await;
    let owner = |check: &Value| {
        format!("{}/{}", check.namespace(), check["metadata"]["ownerReferences"][0]["name"].as_str().unwrap_or(""))
    };
    all.iter().filter(|revision| revision.name() == CHECK).map(owner).collect()
}

async fn check_moves_to(api: &Api, owner: &str) {
    eventually_eq("the check has its owner", [owner], async || checks(api).await).await;
}

/// Refuses every create and update of `resource` in the group `apps`.
async fn refuse(api: &Api, resource: &str, trial: Value) {
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": resource}, "spec": spec});
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "against our policy"}],
    });
    let binding = json!({"policyName": resource, "validationActions": ["Deny"]});
    api.create_all([object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)])
        .await;
    eventually_refused("against our policy", || api.create(&trial).dry_run()).await;
}

async fn refuse_daemon_sets(api: &Api) {
    refuse(api, "daemonsets", daemon_set("default", "trial")).await;
}

#[tokio::test]
async fn berth_stands_by_while_the_stock_controller_answers() {
    let (fixture, ds, stock) = with_stranded_pods().await;
    refuse_daemon_sets(fixture.api()).await;
    let (proxy, port) = (Proxy::start_as(&fixture.cluster, &fixture.user).await, Port::reserve());
    let berth = TakeoverFixture::program(&proxy).flag("--metrics-listen", port.address().to_string()).spawn();
    let stands_by = async || {
        shows(&port, "/readyz", "503 Service Unavailable").await;
        shows(&port, "/readyz", "add -daemonset to the present list in --controllers").await;
        shows(&port, "/metrics", "berth_controller_rival 1").await;
        shows(&port, "/metrics", "berth_controller_active 0").await;
        shows(&port, "/livez", "200 OK").await;
    };
    stands_by().await;
    let writes = || {
        proxy
            .requests()
            .into_iter()
            .filter(|request| request.is_write() && request.resource() != "selfsubjectaccessreviews")
    };
    let before = writes().count();
    eventually("it checks again", async || writes().nth(before).ok_or("not yet")).await;
    let is_check = |request: ProxyRequest| {
        request.resource() == "controllerrevisions" && (request.method == Method::POST || request.path.contains(CHECK))
    };
    assert!(writes().all(is_check));
    assert_eq!(ds.revisions().await.len(), 1);
    assert_eq!(ds.pods().await.len(), 3);

    drop(stock);
    ds.settles_on(&names(2)).await;
    shows(&port, "/readyz", "200 OK").await;

    fixture.api().delete(CONTROLLER_REVISION, &format!("{}/{CHECK}", ds.namespace)).await;
    let _stock = fixture.stock();
    stands_by().await;
    berth.stop(Signal::TERM).await.success();
    assert_eq!(checks(fixture.api()).await, [] as [String; 0]);
}

#[tokio::test]
async fn a_stock_controller_too_busy_to_answer_is_not_taken_for_gone() {
    let fixture = TakeoverFixture::new(nodes(45, 0)).await;
    let daemon_sets = [fixture.daemon_set("one").await, fixture.daemon_set("two").await];
    let slow = ["--kube-api-qps=4", "--kube-api-burst=1"];
    let _stock = fixture.cluster.controller_manager(["daemonset"]).args(slow).spawn();
    for ds in &daemon_sets {
        ds.create_with(json!({"nodeSelector": {"pool": "none"}})).await;
        ds.settles_on(&names(0)).await;
    }
    let berth = TakeoverFixture::program(&fixture.user).spawn();
    berth.wait_for_log("another DaemonSet controller is running").await;
    let before = berth.log().matches("caches are synced").count();
    // These DaemonSets keep both of the stock controller's workers busy for some 20 s.
    join_all(daemon_sets.iter().map(async |ds| {
        ds.patch(json!({}).pod_spec(json!({"nodeSelector": {"pool": "blue"}}))).await;
        ds.settles_on(&names(45)).await;
    }))
    .await;
    assert_eq!(berth.log().matches("caches are synced").count(), before);
}

#[tokio::test]
async fn neither_a_tenant_nor_the_garbage_collector_is_taken_for_the_stock_controller() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let (api, _collector) = (fixture.api(), fixture.cluster.controller_manager(["garbagecollector"]).spawn());
    let berth = fixture.berth(&[]).await;
    let (first, second) = (fixture.daemon_set("orchard").await, fixture.daemon_set("vineyard").await);
    for ds in [&first, &second] {
        ds.create().await;
        ds.settles_on(&BOTH).await;
    }
    check_moves_to(api, &first.key).await;
    assert!(!fixture.rollout(&first, "history").await.contains("\n0 "), "kubectl takes it for a revision");

    api.patch(CONTROLLER_REVISION, &format!("orchard/{CHECK}"), json!({"metadata": {"ownerReferences": null}})).await;
    check_moves_to(api, &second.key).await;
    fixture.kubectl(&second, &["delete", "daemonset/agent", "--cascade=orphan"]).await;
    check_moves_to(api, &first.key).await;
    assert!(!berth.log().contains(STANDING_BY));
}

#[tokio::test]
async fn a_refused_check_stops_nothing_and_an_earlier_releases_canary_holds_up_no_rollout() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let (api, ds) = (fixture.api(), fixture.daemon_set("orchard").await);
    let canary = daemon_set("kube-system", "berth-canary").label("app.kubernetes.io/managed-by", "berth");
    api.create(canary.pod_spec(json!({"nodeSelector": {"no-such-label": ""}}))).await;
    ds.create().await;

    // A role that was written for that release cannot delete it.
    let mut permissions = berth_controller::permissions(berth_controller::Mode::Takeover, "kube-system", true);
    permissions.retain(|permission| permission.object.is_none());
    let berth = started(TakeoverFixture::program(&user_with(&fixture.cluster, "earlier", permissions).await)).await;
    ds.settles_on(&BOTH).await;
    fixture.cluster.kubectl(["rollout", "status", "daemonset", "--namespace=kube-system"]).run().await.success();
    berth.stop(Signal::TERM).await.success();

    let revision = json!({
        "apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"namespace": "default", "name": "trial"},
        "data": {}, "revision": 1,
    });
    let (stock, berth) = (fixture.stock(), TakeoverFixture::program(&fixture.user).spawn());
    berth.wait_for_log(STANDING_BY).await;
    refuse(api, "controllerrevisions", revision).await;
    drop(stock);
    api.create(node("oak")).await;
    ds.runs_on(&["ash", "elm", "oak"]).await;
    let warning = berth.wait_for_log("cannot check for another DaemonSet controller").await;
    assert!(warning.contains("against our policy"), "{warning}");
    assert_eq!(api.list(DAEMON_SET, "kube-system").await, [] as [Value; 0]);
}
