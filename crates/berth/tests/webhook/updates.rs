//! Updates: the in-tree faults, and their absence here.

use berth_testbed::*;

use crate::common::*;

fn annotate(api: &Api, key: &str) -> Call {
    api.patch(POD, key, json!({"metadata": {"annotations": {"note": fastrand::u64(..).to_string()}}}))
}

fn release(api: &Api, key: &str) -> Call {
    api.patch(POD, key, json!({"metadata": {"finalizers": null}}))
}

fn tolerate(api: &Api, key: &str, toleration: &Value) -> Call {
    api.patch(POD, key, json!([{"op": "add", "path": "/spec/tolerations/-", "value": toleration}]))
}

async fn until_spot_is_refused(api: &Api, namespace: &str) {
    let trial = || try_pod(api, namespace, json!({"tolerations": [exists("spot")]}));
    eventually_refused("conflict with its namespace whitelist", trial).await;
}

/// Pods that were admitted before there was a rule, and the rules that came afterwards.
async fn populate(api: &Api) {
    api.create_all([namespace("old"), namespace("tightened"), namespace("listed")]).await;
    let overlapping = json!({"containers": burstable(), "tolerations": [{"operator": "Exists"}, exists("fence")]});
    // This undoes any merge, so that the pod is stored as it was before the in-tree plugin was on.
    let pod_as_written = pod("old", "overlapping").pod_spec(overlapping.clone());
    let undo = move |review: &Review| {
        Verdict::Mutate(review.object.clone().pod_spec(json!({"tolerations": overlapping["tolerations"]})))
    };
    let hook = Webhook::mutating("undo").namespace("old").set("reinvocationPolicy", "IfNeeded").start(api, undo).await;
    assert_eq!(tolerated(&api.create(pod_as_written).await["spec"]), ["", "fence"]);
    hook.remove().await;
    for name in ["held", "deleted"] {
        let held = pod("tightened", name).merge(json!({"metadata": {"finalizers": ["example.com/hold"]}}));
        api.create(held.pod_spec(json!({"tolerations": [exists("vault")]}))).await;
    }
    api.delete(POD, "tightened/deleted").await;
    api.create(pod("listed", "gated").pod_spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}))).await;
    api.create(pod("tightened", "ended").pod_spec(json!({"nodeName": "ash"}))).await;
    api.patch(POD, "tightened/ended", json!({"status": {"phase": "Succeeded"}})).subresource("status").await;
    let rules = json!({WHITELIST: listing(&["fence"]), SELECTOR: "pool=red"});
    api.patch(NAMESPACE, "tightened", json!({"metadata": {"annotations": rules}})).await;
}

#[tokio::test]
async fn updates_that_the_in_tree_plugins_get_wrong() {
    let files = Scratch::new();
    let config = files.write("admission.yaml", "podNodeSelectorPluginConfig:\n  listed: pool=red\n");
    let select =
        |api: &Api, pair: Value| api.patch(POD, "listed/gated", json!({"spec": {"nodeSelector": pair}})).dry_run();

    let in_tree = Cluster::builder().plugins(["PodNodeSelector", "PodTolerationRestriction"]).admission_config(&config);
    let in_tree = in_tree.start().await;
    let api = in_tree.api();
    populate(api).await;
    until_spot_is_refused(api, "tightened").await;
    let fault = annotate(api, "old/overlapping").refused().await;
    assert!(fault.code == 422 && fault.message.contains("existing toleration can not be modified"), "{fault}");
    let fault = release(api, "tightened/deleted").refused().await;
    assert!(fault.code == 500 && fault.message.contains("conflict with its namespace whitelist"), "{fault}");
    select(api, json!({"pool": "blue"})).await;
    drop(in_tree);

    // This plugin adds tolerations on updates too.
    let cluster = Cluster::builder().plugins(["ExtendedResourceToleration"]).start().await;
    let api = cluster.api();
    populate(api).await;
    let mut server = Server::install(&cluster, &[&config_flag(&config)]).await;
    let before = api.get(POD, "old/overlapping").await;
    assert_eq!(annotate(api, "old/overlapping").await["spec"], before["spec"]);
    assert_eq!(annotate(api, "tightened/held").await["spec"]["nodeSelector"], Value::Null);
    assert_refused(select(api, json!({"pool": "blue"})), &["conflict with its namespace whitelist", "pool=blue"]).await;
    select(api, json!({"pool": "red"})).await;

    tolerate(api, "tightened/held", &exists("fence")).await;
    assert_refused(tolerate(api, "tightened/held", &exists("spot")), &["does not allow tolerating spot;"]).await;
    for over in ["tightened/ended", "tightened/deleted"] {
        assert!(tolerated(&tolerate(api, over, &exists("spot")).await["spec"]).contains(&"spot"));
    }
    let unready_for = |seconds: u32| {
        api.patch(
            POD,
            "tightened/held",
            json!([{"op": "replace", "path": "/spec/tolerations/1/tolerationSeconds", "value": seconds}]),
        )
    };
    unready_for(30).await;
    assert_refused(unready_for(3000), &["not-ready:NoExecute for 3000s"]).await;
    a_toleration_that_kubernetes_restates_is_not_new(api).await;

    // An update that touches no placement field is never sent, so it needs no webhook.
    server.kill();
    annotate(api, "old/overlapping").await;
    release(api, "tightened/held").await;
    release(api, "tightened/deleted").await;
    assert_eq!(api.find(POD, "tightened/deleted").await, None);
    let unchecked = tolerate(api, "tightened/held", &exists("spot")).refused().await;
    assert!(unchecked.message.contains("failed calling webhook"), "{unchecked}");
}

async fn a_toleration_that_kubernetes_restates_is_not_new(api: &Api) {
    let resources = json!({"limits": {"cpu": "1", "example.com/gpu": "1"}});
    let containers = json!([{"name": "main", "image": "example.invalid/a", "resources": resources}]);
    api.create(namespace("gpu")).await;
    let spec = json!({"containers": containers, "tolerations": [{"operator": "Exists"}]});
    assert_eq!(tolerated(&api.create(pod("gpu", "trainer").pod_spec(spec)).await["spec"]), [""]);

    api.patch(NAMESPACE, "gpu", json!({"metadata": {"annotations": {WHITELIST: listing(&["fence"])}}})).await;
    until_spot_is_refused(api, "gpu").await;
    assert_eq!(tolerated(&annotate(api, "gpu/trainer").await["spec"]), ["", "example.com/gpu"]);
}
