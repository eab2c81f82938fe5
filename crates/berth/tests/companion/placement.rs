//! The hook alone gives the right pods from the first moment, and keeps to its own business.

use berth_testbed::*;

use crate::common::*;
use crate::site::*;

const GPU: &str = "example.com/gpu";

async fn assert_exactly(agent: &Agent, spec: Value, nodes: &[&str]) {
    agent.create_with(spec).await;
    agent.settles_on(nodes).await;
    assert_eq!(agent.created().await, nodes.len(), "{} had other pods on the way", agent.key);
}

#[tokio::test]
async fn daemon_sets_get_exactly_the_right_pods_and_others_are_left_alone() {
    let site = Site::start().await;
    let gpus = json!({"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}});
    site.api().create(node("oak").taint(GPU, "present", "NoSchedule").merge(gpus)).await;
    tokio::join!(a_selector(&site), default_tolerations(&site), extended_resources(&site), a_runtime_class(&site));
    tokio::join!(a_whitelist(&site), a_policy(&site), the_prober_makes_only_dry_runs(&site));
    let _controller = site.controller(&["--evict-delay=0"]).await;
    tokio::join!(what_is_not_ours_is_never_touched(&site), a_policy_is_edited_and_deleted(&site));
}

async fn a_selector(site: &Site) {
    let agent = site.agent_in(enrolled("selector").annotation(SELECTOR, "pool=red")).await;
    assert_exactly(&agent, json!({}), &RED).await;
    let spec = &template(&agent).await["spec"];
    assert_eq!(spec["affinity"], requiring(&[in_pool("red")])["affinity"]);
    assert_eq!(spec.get("nodeSelector"), None);
    site.rollout(&agent, "status").await;
}

async fn default_tolerations(site: &Site) {
    let agent = site.agent_in(enrolled("defaults").annotation(DEFAULTS, &listing(&["fence"]))).await;
    assert_exactly(&agent, json!({}), &ALL).await;
}

async fn extended_resources(site: &Site) {
    let agent = site.agent_in(enrolled("gpus")).await;
    let containers = json!([{"name": "main", "image": "example.invalid/agent:1", "resources": {"limits": {GPU: "1"}}}]);
    let spec = json!({"containers": containers, "nodeSelector": {"kubernetes.io/hostname": "oak"}});
    assert_exactly(&agent, spec, &["oak"]).await;
}

async fn a_runtime_class(site: &Site) {
    let scheduling = json!({"nodeSelector": {"pool": "red"}, "tolerations": [exists("fence")]});
    site.api().create(runtime_class("boxed", &scheduling)).await;
    let agent = site.agent_in(enrolled("boxed")).await;
    assert_exactly(&agent, json!({"runtimeClassName": "boxed"}), &RED_FENCED).await;
}

/// The probe carries the daemon tolerations, which only a DaemonSet controller gets without an entry.
async fn a_whitelist(site: &Site) {
    let listed = enrolled("whitelist").annotation(SELECTOR, "pool=red").annotation(WHITELIST, &listing(&["fence"]));
    let agent = site.agent_in(listed).await;
    // A dry run, as the stock controller is the administrator here and would have its pods refused.
    let stored = site.api().create(agent.manifest()).dry_run().await;
    assert_eq!(stored["spec"]["template"]["spec"]["affinity"], requiring(&[in_pool("red")])["affinity"]);
}

async fn a_policy(site: &Site) {
    install_crd(&site.cluster).await;
    let nodes = json!({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["red"]}]});
    enact(site.api(), "not-red", json!({"namespaces": ["policy"], "nodes": nodes})).await;
    let agent = site.agent_in(enrolled("policy")).await;
    assert_exactly(&agent, requiring(&[in_pool("red"), json!({}), in_pool("blue")]), &["elm"]).await;
}

/// The template names its nodes, so that some of its terms look like the probe's pin.
async fn a_policy_is_edited_and_deleted(site: &Site) {
    let only = |pools: &[&str]| json!({"namespaces": ["named"], "nodes": among("pool", pools)});
    enact(site.api(), "pools", only(&["red"])).await;
    let agent = site.agent_in(enrolled("named")).await;
    assert_exactly(&agent, requiring(&[pin("ash"), pin("elm")]), &RED).await;
    enact(site.api(), "pools", only(&["red", "blue"])).await;
    agent.settles_on(&["ash", "elm"]).await;
    assert!(!record(&agent).await.unwrap().contains("metadata.name"));

    site.api().delete(POLICY, "pools").await;
    eventually_eq("the edit is gone", None, async || record(&agent).await).await;
    agent.settles_on(&["ash", "elm"]).await;
    agent.assert_no_bound_pod_was_deleted().await;
}

async fn the_prober_makes_only_dry_runs(site: &Site) {
    let prober = site.webhook.user.api();
    // In a namespace that no hook covers, too.
    let real = || prober.create(pod("kube-system", &format!("real-{}", fastrand::u32(..))));
    assert_eq!(eventually_refused("may create pods only as dry runs", real).await.code, 403);
    prober.create(pod("kube-system", "dry")).dry_run().await;
    site.api().create(pod("kube-system", "from-another-user")).await;
}

async fn what_is_not_ours_is_never_touched(site: &Site) {
    let plain = site.agent_in(namespace("plain").annotation(SELECTOR, "pool=red")).await;
    let owned = site.confined("owned").await;
    let operator =
        json!({"apiVersion": "example.com/v1", "kind": "Fleet", "name": "fleet", "uid": "1", "controller": true});
    site.api().create(owned.manifest().merge(json!({"metadata": {"ownerReferences": [operator]}}))).await;
    plain.create().await;
    let witness = site.confined("witness").await;
    witness.create().await;

    site.assert_gives_back(&witness, &witness.manifest()).await;
    for agent in [&plain, &owned] {
        assert_eq!(agent.get().await["metadata"]["generation"], 1);
        agent.set_image("example.invalid/agent:2").await;
        let own =
            agent.manifest().pod_spec(json!({"containers": [{"name": "main", "image": "example.invalid/agent:2"}]}));
        assert_eq!(template(agent).await, site.pristine(&own).await);
    }

    // Enrolling is all that it takes to mend a DaemonSet that is there already.
    site.api().patch(NAMESPACE, "plain", enrolled("plain")).await;
    plain.settles_on(&RED).await;
}
