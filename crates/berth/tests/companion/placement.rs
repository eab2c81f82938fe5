//! With no controller, the webhook gives a new DaemonSet the right pods, and edits nothing else.

use berth_testbed::*;

use crate::common::*;
use crate::fixture::*;

const GPU: &str = "example.com/gpu";

async fn assert_exactly(ds: &TestDaemonSet, spec: Value, nodes: &[&str]) {
    ds.create_with(spec).await;
    ds.settles_on(nodes).await;
    assert_eq!(ds.created().await, nodes.len(), "{} had other pods on the way", ds.key);
}

#[tokio::test]
async fn daemon_sets_get_exactly_the_right_pods_and_others_are_left_alone() {
    let fixture = CompanionFixture::start().await;
    let gpus = json!({"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}});
    fixture.api().create(node("oak").taint(GPU, "present", "NoSchedule").merge(gpus)).await;
    tokio::join!(
        a_selector(&fixture),
        default_tolerations(&fixture),
        extended_resources(&fixture),
        a_runtime_class(&fixture)
    );
    tokio::join!(a_whitelist(&fixture), a_policy(&fixture), the_prober_makes_only_dry_runs(&fixture));
    let _controller = fixture.controller(&["--evict-delay=0"]).await;
    tokio::join!(what_is_not_ours_is_never_touched(&fixture), a_policy_is_edited_and_deleted(&fixture));
}

async fn a_selector(fixture: &CompanionFixture) {
    let ds = fixture.daemon_set_in(enrolled("selector").annotation(SELECTOR, "pool=red")).await;
    assert_exactly(&ds, json!({}), &RED).await;
    let spec = &template(&ds).await["spec"];
    assert_eq!(spec["affinity"], requiring(&[in_pool("red")])["affinity"]);
    assert_eq!(spec.get("nodeSelector"), None);
    fixture.rollout(&ds, "status").await;
}

async fn default_tolerations(fixture: &CompanionFixture) {
    let ds = fixture.daemon_set_in(enrolled("defaults").annotation(DEFAULTS, &listing(&["fence"]))).await;
    assert_exactly(&ds, json!({}), &ALL).await;
}

async fn extended_resources(fixture: &CompanionFixture) {
    let ds = fixture.daemon_set_in(enrolled("gpus")).await;
    let containers = json!([{"name": "main", "image": "example.invalid/agent:1", "resources": {"limits": {GPU: "1"}}}]);
    let spec = json!({"containers": containers, "nodeSelector": {"kubernetes.io/hostname": "oak"}});
    assert_exactly(&ds, spec, &["oak"]).await;
}

async fn a_runtime_class(fixture: &CompanionFixture) {
    let scheduling = json!({"nodeSelector": {"pool": "red"}, "tolerations": [exists("fence")]});
    fixture.api().create(runtime_class("boxed", &scheduling)).await;
    let ds = fixture.daemon_set_in(enrolled("boxed")).await;
    assert_exactly(&ds, json!({"runtimeClassName": "boxed"}), &RED_FENCED).await;
}

/// The probe carries the daemon tolerations, which only a DaemonSet controller gets without an entry.
async fn a_whitelist(fixture: &CompanionFixture) {
    let listed = enrolled("whitelist").annotation(SELECTOR, "pool=red").annotation(WHITELIST, &listing(&["fence"]));
    let ds = fixture.daemon_set_in(listed).await;
    // A dry run, as the stock controller is the administrator here and would have its pods refused.
    let stored = fixture.api().create(ds.manifest()).dry_run().await;
    assert_eq!(stored["spec"]["template"]["spec"]["affinity"], requiring(&[in_pool("red")])["affinity"]);
}

async fn a_policy(fixture: &CompanionFixture) {
    install_crd(&fixture.cluster).await;
    let nodes = json!({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["red"]}]});
    apply_policy(fixture.api(), "not-red", json!({"namespaces": ["policy"], "nodes": nodes})).await;
    let ds = fixture.daemon_set_in(enrolled("policy")).await;
    assert_exactly(&ds, requiring(&[in_pool("red"), json!({}), in_pool("blue")]), &["elm"]).await;
}

/// The template names its nodes, so that some of its terms look like the probe's pin.
async fn a_policy_is_edited_and_deleted(fixture: &CompanionFixture) {
    let only = |pools: &[&str]| json!({"namespaces": ["named"], "nodes": among("pool", pools)});
    apply_policy(fixture.api(), "pools", only(&["red"])).await;
    let ds = fixture.daemon_set_in(enrolled("named")).await;
    assert_exactly(&ds, requiring(&[pin("ash"), pin("elm")]), &RED).await;
    apply_policy(fixture.api(), "pools", only(&["red", "blue"])).await;
    ds.settles_on(&["ash", "elm"]).await;
    assert!(!record(&ds).await.unwrap().contains("metadata.name"));

    fixture.api().delete(POLICY, "pools").await;
    eventually_eq("the edit is gone", None, async || record(&ds).await).await;
    ds.settles_on(&["ash", "elm"]).await;
    ds.assert_no_bound_pod_was_deleted().await;
}

async fn the_prober_makes_only_dry_runs(fixture: &CompanionFixture) {
    let prober = fixture.webhook.user.api();
    // In a namespace that no hook covers, too.
    let real = || prober.create(pod("kube-system", &format!("real-{}", fastrand::u32(..))));
    assert_eq!(eventually_refused("may create pods only as dry runs", real).await.code, 403);
    prober.create(pod("kube-system", "dry")).dry_run().await;
    fixture.api().create(pod("kube-system", "from-another-user")).await;
}

async fn what_is_not_ours_is_never_touched(fixture: &CompanionFixture) {
    let plain = fixture.daemon_set_in(namespace("plain").annotation(SELECTOR, "pool=red")).await;
    let owned = fixture.confined("owned").await;
    let operator =
        json!({"apiVersion": "example.com/v1", "kind": "Fleet", "name": "fleet", "uid": "1", "controller": true});
    fixture.api().create(owned.manifest().merge(json!({"metadata": {"ownerReferences": [operator]}}))).await;
    plain.create().await;
    let witness = fixture.confined("witness").await;
    witness.create().await;

    fixture.assert_gives_back(&witness, &witness.manifest()).await;
    for ds in [&plain, &owned] {
        assert_eq!(ds.get().await["metadata"]["generation"], 1);
        ds.set_image("example.invalid/agent:2").await;
        let own = ds.manifest().pod_spec(json!({"containers": [{"name": "main", "image": "example.invalid/agent:2"}]}));
        assert_eq!(template(ds).await, fixture.unedited_template(&own).await);
    }

    // Enrolling is all that it takes to mend a DaemonSet that is there already.
    fixture.api().patch(NAMESPACE, "plain", enrolled("plain")).await;
    plain.settles_on(&RED).await;
}
