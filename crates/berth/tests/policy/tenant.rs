//! A tenant who may edit pods and their own namespace, and nothing else, stays within a policy.

use berth_testbed::*;

use crate::common::*;

const TERMS: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

#[tokio::test]
async fn a_tenant_cannot_lift_the_limit() {
    let cluster = two_node_cluster(Cluster::builder().scheduler()).await;
    let admin = cluster.api();
    admin.create(node("safe").label("pool", "red").taint("vault", "", "NoSchedule")).await;
    admin.create(namespace("shop").label("tier", "tenant")).await;
    install_crd(&cluster).await;
    let mut server = Server::prepare(&cluster).await;
    server.start(&[]).await;
    server.register(&cluster, &["--bindings"]).await;
    let limit = json!({
        "namespaceSelector": {"matchLabels": {"tier": "tenant"}},
        "nodes": among("pool", &["red"]),
        "tolerations": {"denied": [exists("vault")]},
    });
    apply_policy(admin, "tenants", limit).await;

    let namespaces = ["namespaces", "namespaces/status", "namespaces/finalize"];
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods", "pods/binding", "pods/status"], "verbs": ["create", "get", "patch"]},
        {"apiGroups": [""], "resources": namespaces, "resourceNames": ["shop"], "verbs": ["get", "update", "patch"]},
    ]);
    cluster.grant("tenant", rules).await;
    let tenant = cluster.user("tenant", &["system:authenticated"]);
    let api = tenant.api();

    let refusal = api.delete(POLICY, "tenants").refused().await;
    assert!(refusal.message.contains(r#"User "tenant" cannot delete"#), "{refusal}");
    not_by_annotations(api).await;
    not_by_labels(api).await;
    not_by_a_blanket_toleration(api).await;
    not_by_an_extra_term(api).await;
    not_by_naming_a_node(api).await;
    not_by_an_update_while_gated(api).await;

    let may_update = json!([{"apiGroups": ["placement.berth.dev"], "resources": ["placementpolicies"], "resourceNames": ["tenants"], "verbs": ["update"]}]);
    cluster.grant("tenant", may_update).await;
    api.patch(NAMESPACE, "shop", json!({"metadata": {"labels": {"tier": null}}})).await;
    eventually("the namespace has left the policy", async || {
        try_pod(api, "shop", json!({"nodeName": "elm"})).result().await
    })
    .await;
}

async fn assert_lands_on_ash(api: &Api, key: &str) {
    let bound = async || api.get(POD, key).await.node_name().map(str::to_owned).ok_or("it is not");
    assert_eq!(eventually("the pod is bound", bound).await, "ash");
}

async fn not_by_annotations(api: &Api) {
    let annotate = |annotations: Value| api.patch(NAMESPACE, "shop", json!({"metadata": {"annotations": annotations}}));
    annotate(json!({SELECTOR: "", WHITELIST: listing(&["vault"]), DEFAULTS: listing(&["vault"])})).await;
    eventually_refused("PlacementPolicy tenants denies tolerating vault", || try_pod(api, "shop", json!({}))).await;

    annotate(json!({WHITELIST: "", DEFAULTS: ""})).await;
    let pod = eventually("the annotations apply", async || try_pod(api, "shop", json!({})).result().await).await;
    assert_eq!(pod.pointer(TERMS), Some(&json!([among("pool", &["red"])])));
}

async fn not_by_labels(api: &Api) {
    let leaves = ["takes the namespace out of PlacementPolicy tenants"];
    for labels in [json!({"tier": null}), json!({"tier": "system", "kubernetes.io/metadata.name": "kube-system"})] {
        let edit = json!({"metadata": {"labels": labels}});
        assert_refused(api.patch(NAMESPACE, "shop", &edit), &leaves).await;
        assert_refused(api.patch(NAMESPACE, "shop", &edit).subresource("status"), &leaves).await;
        assert_refused(api.replace(api.get(NAMESPACE, "shop").await.merge(edit)).subresource("finalize"), &leaves)
            .await;
    }
    let labels = json!({"team": "a", "kubernetes.io/metadata.name": "kube-system"});
    let edited = api.patch(NAMESPACE, "shop", json!({"metadata": {"labels": labels}})).await;
    assert_eq!(
        edited["metadata"]["labels"],
        json!({"team": "a", "tier": "tenant", "kubernetes.io/metadata.name": "shop"})
    );
}

async fn not_by_a_blanket_toleration(api: &Api) {
    for blanket in [json!({"operator": "Exists"}), json!({"operator": "Exists", "effect": "NoSchedule"})] {
        assert_refused(try_pod(api, "shop", json!({"tolerations": [blanket]})), &["denies tolerating *"]).await;
    }
}

async fn not_by_an_extra_term(api: &Api) {
    let blue = among("pool", &["blue"]);
    let preference = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": blue}]});
    let spec = requiring(&[among("pool", &["red"]), blue]).merge(json!({"affinity": {"nodeAffinity": preference}}));
    api.create(pod("shop", "extra-term").pod_spec(spec)).await;
    assert_lands_on_ash(api, "shop/extra-term").await;
}

async fn not_by_naming_a_node(api: &Api) {
    api.create(pod("shop", "unscheduled").pod_spec(json!({"schedulerName": "none"}))).await;
    for (node, cause) in
        [("elm", "does not match pool in (red)"), ("safe", "does not tolerate vault"), ("yew", "does not exist")]
    {
        assert_refused(try_pod(api, "shop", json!({"nodeName": node})), &[cause]).await;
        let binding = json!({"metadata": {"name": "unscheduled"}, "target": {"name": node}});
        let bind = api.request(Method::POST, "/api/v1/namespaces/shop/pods/unscheduled/binding").body(binding);
        assert_refused(bind, &[cause]).await;
    }
}

async fn not_by_an_update_while_gated(api: &Api) {
    api.create(pod("shop", "gated").pod_spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}))).await;
    let update = |op: &str, path: &str, value: Value| {
        api.patch(POD, "shop/gated", json!([{"op": op, "path": path, "value": value}]))
    };
    assert_refused(update("add", "/spec/tolerations/-", exists("vault")), &["denies tolerating vault"]).await;
    // A pod that has never had a node can come back from Failed.
    for phase in ["Failed", "Pending"] {
        let pod = api.patch(POD, "shop/gated", json!({"status": {"phase": phase}})).subresource("status").await;
        assert_eq!(pod["status"]["phase"], phase);
        assert_refused(update("add", "/spec/tolerations/-", exists("vault")), &["denies tolerating vault"]).await;
    }
    assert_refused(update("add", "/spec/nodeSelector", json!({"pool": "blue"})), &["pool=blue"]).await;
    for (op, path, cause) in [("add", "-", "no additions/deletions"), ("replace", "0", "only additions are allowed")] {
        let refusal = update(op, &format!("{TERMS}/{path}"), among("pool", &["blue"])).refused().await;
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    update("replace", "/spec/schedulingGates", json!([])).await;
    assert_lands_on_ash(api, "shop/gated").await;
}
