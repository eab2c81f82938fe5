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

#[tokio::test]
async fn a_tenant_cannot_claim_an_exception_or_anothers_nodes() {
    let cluster = two_node_cluster(Cluster::builder()).await;
    let admin = cluster.api();
    let tenant = |name, pool| namespace(name).label("tier", "tenant").label("tenant", pool);
    admin.create_all([tenant("shop", "red"), tenant("blog", "blue"), namespace("logging")]).await;
    install_crd(&cluster).await;
    let mut server = Server::prepare(&cluster).await;
    server.start(&[]).await;
    server.register(&cluster, &["--bindings"]).await;
    let _stock = stock_controllers(&cluster, &["daemonset"]);
    let pools = json!({
        "namespaceSelector": {"matchLabels": {"tier": "tenant"}},
        "nodesByNamespaceLabel": {"namespaceLabel": "tenant", "nodeLabel": "pool", "reserved": true},
        "exceptions": [{"daemonSets": ["logging/agent", "shop/trusted"]}, {"groups": ["oncall"], "users": ["ann"]}],
    });
    apply_policy(admin, "pools", pools).await;
    let batch = json!({
        "namespaces": ["shop", "vault"], "podSelector": {"matchLabels": {"workload": "batch"}},
        "nodes": among("pool", &["red", "blue"]), "reservedNodes": {"key": "pool", "values": ["green"]},
        "exceptions": [{"daemonSets": ["logging/agent"]}],
    });
    apply_policy(admin, "batch", batch).await;

    let rules = json!([
        {"apiGroups": [""], "resources": ["pods", "pods/binding", "pods/status"], "verbs": ["create", "get", "patch"]},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create", "patch"]},
        {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["create"]},
    ]);
    cluster.grant("tenant", rules).await;
    let tenant = cluster.user("tenant", &["system:authenticated"]);
    not_by_a_pods_metadata(tenant.api()).await;
    not_by_a_daemon_sets_name(tenant.api(), admin).await;
    not_by_a_namespace(tenant.api()).await;
    not_by_a_namespace_out_of_sight(tenant.api(), admin).await;

    let may_update = json!([{"apiGroups": ["placement.berth.dev"], "resources": ["placementpolicies"], "resourceNames": ["pools"], "verbs": ["update"]}]);
    cluster.grant("tenant", may_update).await;
    tenant.api().create(namespace("second").label("tier", "tenant").label("tenant", "blue")).await;
    try_pod(tenant.api(), "second", json!({"nodeName": "elm"})).await;

    server.kill();
    let refusal = tenant.api().create(namespace("vault")).refused().await;
    assert!(refusal.message.contains("failed calling webhook"), "an outage is no way in: {refusal}");
}

async fn not_by_a_pods_metadata(api: &Api) {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "trusted", "uid": "1", "controller": true});
    let record = json!({"berth.dev/excepted-requester": r#"{"user":"ann","groups":["oncall"]}"#});
    let outside = ["node elm does not match pool in (red), which PlacementPolicy pools requires"];
    for (name, metadata) in [
        ("labelled", json!({"labels": {"workload": "batch", "tenant": "blue", "app": "trusted"}})),
        ("owned", json!({"ownerReferences": [owner]})),
        ("trusted-x7k2p", json!({"generateName": "trusted-"})),
        ("recorded", json!({"annotations": record})),
        ("impersonating", json!({"annotations": {"berth.dev/dry-run-requester": "ann"}})),
    ] {
        let claiming = pod("shop", name).merge(json!({"metadata": metadata}));
        assert_refused(api.create(claiming.clone().pod_spec(json!({"nodeName": "elm"}))), &outside).await;
        let stored = api.create(claiming).await;
        assert_eq!(stored.pointer(TERMS).unwrap().as_array().unwrap().len(), 1, "{stored}");
        assert_eq!(stored["metadata"]["annotations"]["berth.dev/excepted-requester"], Value::Null);

        let (key, forged) = (stored.key(), json!({"metadata": {"annotations": record}}));
        let claims = ["claims an exception that the requester does not have"];
        assert_refused(api.patch(POD, &key, &forged), &claims).await;
        assert_refused(api.patch(POD, &key, &forged).subresource("status"), &claims).await;
        let binding = json!({"metadata": {"name": name}, "target": {"name": "elm"}});
        let bind = api.request(Method::POST, &format!("/api/v1/namespaces/shop/pods/{name}/binding")).body(binding);
        assert_refused(bind, &outside).await;
    }
}

async fn not_by_a_daemon_sets_name(api: &Api, admin: &Api) {
    api.create_all([daemon_set("shop", "agent"), daemon_set("blog", "trusted")]).await;
    admin.create(daemon_set("logging", "agent")).await;
    for (namespace, name, limit) in
        [("shop", "agent", Some("red")), ("blog", "trusted", Some("blue")), ("logging", "agent", None)]
    {
        let pods = eventually("the stock controller has made its pods", async || {
            Some(admin.list_labelled(POD, namespace, &format!("app={name}")).await)
                .filter(|all| all.len() == 2)
                .ok_or("no")
        })
        .await;
        let limit = limit.map(|pool| among("pool", &[pool])["matchExpressions"][0].take()).unwrap_or_default();
        for pod in pods {
            assert_eq!(pod.pointer(TERMS).unwrap()[0]["matchExpressions"][0], limit, "{pod}");
        }
    }
}

async fn not_by_a_namespace(api: &Api) {
    let relabel = |name, labels: Value| api.patch(NAMESPACE, name, json!({"metadata": {"labels": labels}}));
    let by_label = ["PlacementPolicy pools picks the namespace's nodes by the label tenant"];
    assert_refused(relabel("shop", json!({"tenant": "blue"})), &by_label).await;
    assert_refused(relabel("shop", json!({"tenant": null})), &by_label).await;
    assert_refused(relabel("shop", json!({"tier": null})), &["out of PlacementPolicy pools"]).await;
    assert_refused(api.create(namespace("new").label("tier", "tenant").label("tenant", "blue")), &by_label).await;
    assert_refused(api.create(namespace("vault")), &["into PlacementPolicy batch, which reserves nodes"]).await;

    // Outside the policy the label means nothing, and it cannot be carried in.
    api.create(namespace("new").label("tenant", "blue")).await;
    assert_refused(relabel("new", json!({"tier": "tenant"})), &by_label).await;
    let reserved = ["pool=blue, which PlacementPolicy pools reserves for other namespaces"];
    assert_refused(try_pod(api, "new", json!({"nodeName": "elm"})), &reserved).await;
    assert_refused(try_pod(api, "new", json!({"nodeSelector": {"pool": "blue"}})), &reserved).await;
    let avoided = json!({"key": "pool", "operator": "NotIn", "values": ["blue", "green", "red"]});
    assert_eq!(try_pod(api, "new", json!({})).await.pointer(TERMS), Some(&json!([{"matchExpressions": [avoided]}])));
}

async fn not_by_a_namespace_out_of_sight(api: &Api, admin: &Api) {
    let seen = json!({"key": "unseen", "operator": "DoesNotExist"});
    for (kind, hook) in [(VALIDATING_WEBHOOKS, 2), (MUTATING_WEBHOOKS, 0)] {
        let path = format!("/webhooks/{hook}/namespaceSelector/matchExpressions/-");
        admin.patch(kind, "berth", json!([{"op": "add", "path": path, "value": seen}])).await;
    }
    let squatter = namespace("squatter").label("tier", "tenant").label("tenant", "shared").label("unseen", "");
    eventually("the namespace is not reviewed", async || api.create(&squatter).result().await).await;
    eventually("the webhook has seen it", async || {
        let policy = admin.get(POLICY, "pools").await;
        policy["status"]["conditions"].to_string().contains("squatter").then_some(()).ok_or(policy)
    })
    .await;
    try_pod(api, "new", json!({"nodeSelector": {"pool": "shared"}})).await;
    let into_sight = api.patch(NAMESPACE, "squatter", json!({"metadata": {"labels": {"unseen": null}}}));
    assert_refused(into_sight, &["picks the namespace's nodes by the label tenant"]).await;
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
