//! Whatever the API server accepts decodes, and what does not decode is never taken to be absent.

use berth_testbed::*;

use crate::common::*;
use crate::{controller, shows, without_plugins};

fn unreadable(resource: &str, count: usize) -> String {
    format!("berth_watch_unreadable_objects{{resource=\"{resource}\"}} {count}\n")
}

#[tokio::test]
async fn extreme_values_decode() {
    let fixture = without_plugins().await;
    let (api, ds, port) = (fixture.api(), fixture.daemon_set("orchard").await, Port::reserve());
    let berth = started(controller("takeover", &fixture.user, &port)).await;
    let forever = json!({"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": i64::MIN});
    let deep = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let managed = json!([{"manager": "m", "operation": "Update", "fieldsType": "FieldsV1", "fieldsV1": deep}]);
    let odd = json!({"spec": {"revisionHistoryLimit": i32::MAX, "template": {"metadata": {"managedFields": managed}}}});
    // The test's own client cannot read these objects back.
    let create = async |object: Value| {
        let create = fixture.cluster.kubectl(["create", "--validate=false", "-f", "-"]);
        create.stdin(object.to_string()).run().await.success();
    };
    create(daemon_set("default", "deep").merge(odd)).await;
    api.create(ds.manifest().pod_spec(json!({"tolerations": [forever]})).merge(rolling(i32::MAX, 0))).await;
    ds.settles_on(&BOTH).await;

    let odd_at = |time| json!({"status": {"conditions": [{"type": "Odd", "status": "", "lastTransitionTime": time}]}});
    for (node, time) in [("ash", "0000-01-01T00:00:00Z"), ("elm", "9999-12-31T23:59:59Z")] {
        api.patch(POD, &ds.pod_on(node).await.key(), odd_at(time)).subresource("status").strategic().await;
        api.patch(DAEMON_SET, &ds.key, odd_at(time)).subresource("status").await;
    }
    let revision = json!({
        "apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"namespace": "orchard", "name": "deep"},
        "revision": i64::MAX, "data": deep,
    });
    create(revision).await;

    api.create(node("oak")).await;
    ds.settles_on(&["ash", "elm", "oak"]).await;
    let before = berth.stop(Signal::TERM).await;
    let berth = started(controller("takeover", &fixture.user, &port)).await;
    api.create(node("yew")).await;
    ds.settles_on(&["ash", "elm", "oak", "yew"]).await;
    eventually_eq("the deep DaemonSet runs", 4, async || api.list(POD, "default").await.len()).await;
    assert!(!(before.stderr + &berth.log()).contains("cannot read"));
    assert_eq!(ds.created().await, 4);
}

#[tokio::test]
async fn an_unreadable_object_causes_no_twin_and_no_deletion() {
    let fixture = without_plugins().await;
    let (api, port) = (fixture.api(), Port::reserve());
    let (ds, other) = (fixture.daemon_set("orchard").await, fixture.daemon_set("vineyard").await);
    let proxy = Proxy::start_as(&fixture.cluster, &fixture.user).await;
    proxy.script(|_| Fault::Rewrite(r#""garble":"on""#, r#""garble":1234"#));
    let start = async || started(controller("takeover", &proxy, &port).arg("--leader-elect=false")).await;
    let mut berth = start().await;
    let mut nodes = BOTH.map(String::from).to_vec();
    for ds in [&ds, &other] {
        ds.create().await;
        ds.settles_on(&nodes).await;
    }

    let objects = [
        (POD, "pods", ds.pod_on("ash").await.key()),
        (CONTROLLER_REVISION, "controllerrevisions", ds.revisions().await[0].key()),
        (DAEMON_SET, "daemonsets", ds.key.clone()),
        (NODE, "nodes", "ash".into()),
    ];
    for (index, (kind, resource, key)) in objects.into_iter().enumerate() {
        // First the watch shows it, and then a list.
        api.patch(kind, &key, json!({}).annotation("garble", "on")).await;
        shows(&unreadable(resource, 1), async || monitor(&port, "/metrics").await).await;
        drop(berth);
        berth = start().await;
        shows(&unreadable(resource, 1), async || monitor(&port, "/metrics").await).await;
        nodes.push(format!("n{index}"));
        api.create(node(&format!("n{index}"))).await;
        if resource != "nodes" {
            other.settles_on(&nodes).await;
        }
        assert_eq!(ds.created().await, nodes.len() - 1, "it is left alone while one of its {resource} is unreadable");

        api.patch(kind, &key, json!({}).annotation("garble", "off")).await;
        shows(&unreadable(resource, 0), async || monitor(&port, "/metrics").await).await;
        ds.settles_on(&nodes).await;
    }
    assert_eq!((ds.created().await, ds.revisions().await.len()), (nodes.len(), 1));
    ds.assert_no_bound_pod_was_deleted().await;
}

#[tokio::test]
async fn a_policy_for_a_newer_crd_refuses_the_pods_of_its_namespaces() {
    let cluster = two_node_cluster(Cluster::builder()).await;
    let api = cluster.api();
    install_crd(&cluster).await;
    let mut webhook = Server::install(&cluster, &[]).await;
    api.create_all(["orchard", "vineyard"].map(namespace)).await;
    apply_policy(api, "fence", json!({"namespaces": ["orchard"], "nodes": {"matchLabels": {"pool": "red"}}})).await;
    let modes = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/mode/enum/-";
    let patch = json!([{"op": "add", "path": modes, "value": "Audit"}]).to_string();
    let patch = ["patch", "crd", "placementpolicies.placement.berth.dev", "--type=json", "-p", &patch];
    cluster.kubectl(patch).run().await.success();
    let audit = json!({"spec": {"mode": "Audit"}});
    eventually("the CRD takes the new mode", async || api.patch(POLICY, "fence", &audit).result().await).await;

    for _from_the_watch_and_then_a_list in 0..2 {
        let reason =
            r#"PlacementPolicy "fence" may apply here, and this replica cannot read it: unknown variant `Audit`"#;
        eventually_refused(reason, || try_pod(api, "orchard", json!({}))).await;
        try_pod(api, "vineyard", json!({})).await;
        shows(&unreadable("placementpolicies", 1), async || webhook.monitor("/metrics").await).await;
        webhook.start(&[]).await;
    }
    api.delete(POLICY, "fence").await;
    eventually("pods are admitted", async || try_pod(api, "orchard", json!({})).result().await).await;
    shows(&unreadable("placementpolicies", 0), async || webhook.monitor("/metrics").await).await;
}
