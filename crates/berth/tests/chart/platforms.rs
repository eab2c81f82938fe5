//! The values files for platforms, and what those platforms do to an installation. No real cloud is used.

use berth_testbed::*;

use crate::common::berth;
use crate::{CHART, HOME, install, items, parse, texts, with_chart};

fn values_of(platform: &str) -> Value {
    parse(&std::fs::read_to_string(format!("{CHART}/platforms/{platform}.yaml")).unwrap()).remove(0)
}

#[tokio::test]
async fn each_platforms_namespaces_take_pods_while_the_webhook_is_down() {
    let cluster = Cluster::start().await;
    let (api, platforms) = (cluster.api(), ["aks", "eks", "gke", "k3s", "kubeadm"].map(values_of));
    assert_eq!(std::fs::read_dir(format!("{CHART}/platforms")).unwrap().count(), platforms.len());
    for name in platforms.iter().flat_map(|values| texts(&values["webhook"]["exemptNamespaces"])) {
        api.apply(namespace(name)).await;
    }
    for values in platforms {
        install(&cluster, &values.clone().merge(json!({"webhook": {"enforcement": "enforce"}}))).await;
        eventually_refused("failed calling webhook", || api.create(pod("default", "trial")).dry_run()).await;
        for name in texts(&values["webhook"]["exemptNamespaces"]).chain(["kube-system", HOME]) {
            eventually(name, async || api.create(pod(name, "trial")).dry_run().result().await).await;
        }
    }
}

/// As the admissions enforcer of AKS does.
async fn enforce_as_aks(api: &Api) {
    for kind in [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS] {
        let mut configuration = api.get(kind, "berth").await;
        if configuration["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true" {
            continue;
        }
        for hook in configuration["webhooks"].as_array_mut().unwrap() {
            let terms = hook["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap();
            terms.push(json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]}));
        }
        api.replace(configuration).query("fieldManager", "admissionsenforcer").await;
    }
}

#[tokio::test]
async fn on_aks_no_label_takes_a_namespace_out_of_sight() {
    let cluster = Cluster::start().await;
    let (api, values) = (cluster.api(), values_of("aks").merge(json!({"webhook": {"enforcement": "enforce"}})));
    api.create(namespace("shop").label("control-plane", "true")).await;
    let is_bypassable = async || {
        let audit = berth(["audit", "-o=json"]).flag("--kubeconfig", cluster.kubeconfig()).run().await;
        items(&serde_json::from_str::<Value>(&audit.stdout).unwrap()["findings"])
            .any(|it| it["code"] == "WebhookBypassable")
    };

    // An earlier release had no annotation.
    install(&cluster, &values.clone().merge(json!({"webhook": {"annotations": {"admissions.enforcer/disabled": ""}}})))
        .await;
    enforce_as_aks(api).await;
    assert!(is_bypassable().await);
    with_chart(cluster.helm(["upgrade", "--force-conflicts"]), &values).run().await.success();

    enforce_as_aks(api).await;
    install(&cluster, &values).await;
    eventually_refused("failed calling webhook", || api.create(pod("shop", "trial")).dry_run()).await;
    assert!(!is_bypassable().await);

    let condition = json!({"name": "labelled", "expression": "has(object.metadata.labels)"});
    install(&cluster, &values.merge(json!({"webhook": {"matchConditions": [condition]}}))).await;
    assert!(is_bypassable().await);
}
