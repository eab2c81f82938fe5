//! What policies do to pods.

use berth_testbed::*;

use crate::common::*;

#[tokio::test]
async fn policies_narrow_default_and_refuse() {
    let cluster = two_node_cluster(Cluster::builder().scheduler()).await;
    let api = cluster.api();
    api.create(node("fir").label("pool", "green")).await;
    // The CRD may arrive after the webhook. Strict mode leaves policies as they are.
    let _server = Server::install(&cluster, &["--strict-compat"]).await;
    install_crd(&cluster).await;

    every_term_is_narrowed(api).await;
    a_shared_pool_and_a_private_one(api).await;
    denied_refuses_whatever_overlaps(api).await;
    unlisted_deny_allows_only_what_is_listed_or_implied(api).await;
    warn_admits_unchanged(api).await;
}

async fn every_term_is_narrowed(api: &Api) {
    api.create(namespace("red")).await;
    apply_policy(api, "red", json!({"namespaces": ["red"], "nodes": {"matchLabels": {"pool": "red"}}})).await;
    let (red, fast) = (among("pool", &["red"]), among("disk", &["fast"]));
    let both = json!({"matchExpressions": [fast["matchExpressions"][0], red["matchExpressions"][0]]});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "a"}]}}});
    let preferring = json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": fast}]}}});
    for (spec, terms) in [
        (json!({}), vec![red.clone()]),
        (apart, vec![red.clone()]),
        (preferring, vec![red.clone()]),
        (requiring(&[fast, json!({}), red.clone()]), vec![both, json!({}), red.clone()]),
        (requiring(&[pin("ash")]), vec![pin("ash").merge(red)]),
    ] {
        let expected = spec.clone().merge(requiring(&terms));
        assert_eq!(admitted(api, "red", spec).await["affinity"], expected["affinity"]);
    }
    assert_refused(try_pod(api, "red", json!({"nodeName": "elm"})), &["pool in (red)", "PlacementPolicy red"]).await;
}

async fn a_shared_pool_and_a_private_one(api: &Api) {
    api.create(namespace("shop").label("tier", "tenant")).await;
    let spec =
        json!({"namespaceSelector": {"matchLabels": {"tier": "tenant"}}, "nodes": among("pool", &["red", "green"])});
    apply_policy(api, "tenants", spec).await;
    for (pool, node) in [("red", "ash"), ("green", "fir")] {
        let key = api.create(pod("shop", pool).pod_spec(json!({"nodeSelector": {"pool": pool}}))).await.key();
        eventually_eq("the pod is bound", node, async || api.get(POD, &key).await["spec"]["nodeName"].take()).await;
    }
    let blue = json!({"nodeSelector": {"pool": "blue"}});
    assert_refused(try_pod(api, "shop", blue), &["pool=blue", "pool in (red,green)", "PlacementPolicy tenants"]).await;
}

async fn denied_refuses_whatever_overlaps(api: &Api) {
    api.create(namespace("guarded")).await;
    apply_policy(api, "no-vault", json!({"namespaces": ["guarded"], "tolerations": {"denied": [exists("vault")]}}))
        .await;
    let tolerating = |toleration: Value| try_pod(api, "guarded", json!({"tolerations": [toleration]}));
    tolerating(exists("fence")).await;
    let narrow = json!({"key": "vault", "value": "a", "effect": "NoSchedule"});
    for overlapping in [exists("vault"), narrow, json!({"operator": "Exists"})] {
        assert_refused(tolerating(overlapping), &["PlacementPolicy no-vault denies tolerating"]).await;
    }

    apply_policy(
        api,
        "grants-vault",
        json!({"namespaces": ["guarded"], "tolerations": {"default": [exists("vault")]}}),
    )
    .await;
    assert_refused(try_pod(api, "guarded", json!({})), &["no-vault denies tolerating vault"]).await;
    api.delete(POLICY, "grants-vault").await;
    eventually("the deleted policy no longer applies", async || try_pod(api, "guarded", json!({})).result().await)
        .await;

    let unready = json!({"denied": [exists("node.kubernetes.io/not-ready")]});
    apply_policy(api, "no-vault", json!({"namespaces": ["guarded"], "tolerations": unready})).await;
    assert_refused(try_pod(api, "guarded", json!({})), &["denies tolerating node.kubernetes.io/not-ready"]).await;
}

async fn unlisted_deny_allows_only_what_is_listed_or_implied(api: &Api) {
    api.create(namespace("batch")).await;
    let tolerations = json!({"default": [exists("spot")], "unlisted": "Deny", "allowed": [exists("batch")]});
    apply_policy(api, "batch", json!({"namespaces": ["batch"], "tolerations": tolerations})).await;
    let spec =
        admitted(api, "batch", json!({"containers": burstable(), "tolerations": [{"key": "batch", "value": "1"}]}))
            .await;
    assert_eq!(tolerated(&spec), ["batch", "node.kubernetes.io/memory-pressure", "spot"]);
    let other = try_pod(api, "batch", json!({"tolerations": [exists("fence")]}));
    assert_refused(other, &["PlacementPolicy batch does not allow tolerating fence;"]).await;
}

async fn warn_admits_unchanged(api: &Api) {
    api.create(namespace("trial")).await;
    let tolerations = json!({"default": [exists("spot")], "denied": [exists("vault")]});
    let spec =
        json!({"namespaces": ["trial"], "mode": "Warn", "nodes": among("pool", &["red"]), "tolerations": tolerations});
    apply_policy(api, "trial", spec).await;
    let Reply { result, warnings } =
        try_pod(api, "trial", json!({"nodeName": "elm", "tolerations": [exists("vault")]})).reply().await;
    let spec = &result.unwrap()["spec"];
    assert_eq!((tolerated(spec), &spec["affinity"]), (vec!["vault"], &Value::Null));
    let expected = [
        "PlacementPolicy trial would add toleration spot",
        "PlacementPolicy trial would add node affinity pool in (red)",
        "would be refused: PlacementPolicy trial denies tolerating vault",
        "would be refused: node elm does not match pool in (red)",
    ];
    assert!(
        warnings.len() == 4 && warnings.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
        "{warnings:?}"
    );
}
