//! The two plugins' rules for new pods, and the guard on the annotations themselves.

use berth_testbed::*;

use crate::common::*;

const STOCK_CONTROLLER: &str = "system:serviceaccount:kube-system:daemon-set-controller";

#[tokio::test]
async fn annotations_and_cluster_defaults_apply_as_they_do_in_tree() {
    let cluster = two_node_cluster(Cluster::builder().scheduler()).await;
    let api = cluster.api();
    // These are stored before the webhook is installed, as it would refuse them.
    api.create(namespace("bad-selector").annotation(SELECTOR, "pool")).await;
    api.create(namespace("bad-defaults").annotation(DEFAULTS, r#"[{"key":"a","operator":"exists"}]"#)).await;
    api.create(namespace("bad-whitelist").annotation(WHITELIST, "[")).await;

    let selectors = "podNodeSelectorPluginConfig:\n  clusterDefaultNodeSelector: pool=red\n  \
        only-blue: pool=blue\n  only-fast: disk=fast\n";
    cluster.files().write("plugins/selector.yaml", selectors);
    let config = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n\
        - {name: PodSecurity, path: not/mounted/here.yaml}\n\
        - {name: PodNodeSelector, path: plugins/selector.yaml}\n";
    let config = config_flag(&cluster.files().write("admission.yaml", config));
    let _server = Server::install(&cluster, &[&config, "--daemonset-controller-user", CONTROLLER_USER]).await;

    an_annotation_replaces_the_default_even_if_empty(api).await;
    a_selector_whitelist_limits_and_adds_nothing(api).await;
    a_default_toleration_opens_a_tainted_node(api).await;
    a_whitelist_need_not_list_what_kubernetes_adds(api).await;
    only_a_daemon_set_controller_gets_the_daemon_tolerations(&cluster).await;
    a_malformed_annotation_cannot_be_written(api).await;
    a_stored_malformed_annotation_is_named_and_can_be_repaired(api).await;
    later_mutators_cannot_get_round_the_rules(api).await;
    owners_are_left_alone(&cluster).await;
}

async fn an_annotation_replaces_the_default_even_if_empty(api: &Api) {
    api.create(namespace("plain")).await;
    api.create(namespace("blue").annotation(SELECTOR, "pool=blue, example.com/tier=web")).await;
    api.create(namespace("free").annotation(SELECTOR, "")).await;
    for (namespace, expected) in [
        ("plain", json!({"disk": "fast", "pool": "red"})),
        ("blue", json!({"disk": "fast", "pool": "blue", "example.com/tier": "web"})),
        ("free", json!({"disk": "fast"})),
        ("kube-system", json!({"disk": "fast"})),
    ] {
        let spec = admitted(api, namespace, json!({"nodeSelector": {"disk": "fast"}})).await;
        assert_eq!(spec["nodeSelector"], expected, "in {namespace}");
    }
}

async fn a_selector_whitelist_limits_and_adds_nothing(api: &Api) {
    api.create(namespace("only-fast").annotation(SELECTOR, "")).await;
    assert_eq!(admitted(api, "only-fast", json!({})).await["nodeSelector"], Value::Null);
    let slow = try_pod(api, "only-fast", json!({"nodeSelector": {"disk": "slow"}}));
    assert_refused(slow, &["labels conflict with its namespace whitelist", "disk=slow", "lists disk=fast"]).await;

    api.create(namespace("only-blue")).await;
    let blue = try_pod(api, "only-blue", json!({"nodeSelector": {"pool": "blue"}}));
    let sentence = "pod node label selector conflicts with its namespace node label selector";
    assert_refused(blue, &[sentence, "pool=blue", "pool=red", "clusterDefaultNodeSelector", "remove that key"]).await;
    assert_refused(try_pod(api, "only-blue", json!({})), &["pool=red, from the cluster default"]).await;
}

async fn a_default_toleration_opens_a_tainted_node(api: &Api) {
    api.create(node("spot").label("pool", "spot").taint("cheap", "yes", "NoSchedule")).await;
    api.create(namespace("batch").annotation(SELECTOR, "pool=spot").annotation(DEFAULTS, &listing(&["cheap"]))).await;
    api.create(pod("batch", "job")).await;
    eventually_eq("the pod is bound", "spot", async || api.get(POD, "batch/job").await["spec"]["nodeName"].take())
        .await;
}

async fn a_whitelist_need_not_list_what_kubernetes_adds(api: &Api) {
    api.create(namespace("fenced").annotation(WHITELIST, r#"[{"key":"fence","operator":"Equal","value":"on"}]"#)).await;
    let without_operator = json!({"containers": burstable(), "tolerations": [{"key": "fence", "value": "on"}]});
    let spec = admitted(api, "fenced", without_operator).await;
    assert_eq!(tolerated(&spec), ["fence", "node.kubernetes.io/memory-pressure"]);

    let sentence =
        "pod tolerations (possibly merged with namespace default tolerations) conflict with its namespace whitelist";
    let too_long = json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 301});
    let best_effort =
        json!({"key": "node.kubernetes.io/memory-pressure", "operator": "Exists", "effect": "NoSchedule"});
    for (toleration, named) in [(exists("vault"), "vault"), (too_long, "for 301s"), (best_effort, "memory-pressure")] {
        assert_refused(try_pod(api, "fenced", json!({"tolerations": [toleration]})), &[sentence, WHITELIST, named])
            .await;
    }

    let scheduling = json!({"tolerations": [exists("sandbox")]});
    api.create(runtime_class("boxed", &scheduling)).await;
    assert_refused(try_pod(api, "fenced", json!({"runtimeClassName": "boxed"})), &["tolerating sandbox"]).await;
}

async fn only_a_daemon_set_controller_gets_the_daemon_tolerations(cluster: &Cluster) {
    let tolerations: Vec<_> = berth_placement::daemon::tolerations(false).collect();
    for (user, owner, is_admitted) in [
        (STOCK_CONTROLLER, "DaemonSet", true),
        (CONTROLLER_USER, "DaemonSet", true),
        ("system:kube-controller-manager", "DaemonSet", true),
        ("system:kube-controller-manager", "ReplicaSet", false),
        ("tenant", "DaemonSet", false),
    ] {
        let owners = json!([{"apiVersion": "apps/v1", "kind": owner, "name": "agent", "uid": "1", "controller": true}]);
        let pod = pod("fenced", "agent").pod_spec(json!({"tolerations": tolerations}));
        let pod = pod.merge(json!({"metadata": {"ownerReferences": owners}}));
        let create = cluster.user(user, &["system:masters"]).api().create(pod).dry_run();
        if is_admitted {
            create.await;
        } else {
            assert_refused(create, &["node.kubernetes.io/unschedulable"]).await;
        }
    }
}

async fn a_malformed_annotation_cannot_be_written(api: &Api) {
    for (key, value, hint) in [
        (SELECTOR, "pool notin (blue)", "use a PlacementPolicy"),
        (DEFAULTS, r#"{"key":"fence","operator":"Exists"}"#, "put it in square brackets"),
        (WHITELIST, r#"[{"key":"fence","effect":"Never"}]"#, "toleration 1: effect \"Never\""),
    ] {
        assert_refused(api.create(namespace("new").annotation(key, value)), &[key, hint]).await;
        let edit = json!({"metadata": {"annotations": {key: value}}});
        assert_refused(api.patch(NAMESPACE, "plain", &edit), &[key, hint]).await;
        assert_refused(api.patch(NAMESPACE, "plain", &edit).subresource("status"), &[key, hint]).await;
    }
}

async fn a_stored_malformed_annotation_is_named_and_can_be_repaired(api: &Api) {
    for (name, key) in [("bad-selector", SELECTOR), ("bad-defaults", DEFAULTS), ("bad-whitelist", WHITELIST)] {
        assert_refused(try_pod(api, name, json!({})), &[key, "is malformed"]).await;
        api.patch(NAMESPACE, name, json!({"metadata": {"labels": {"team": "a"}}})).await;
        api.patch(NAMESPACE, name, json!({"metadata": {"annotations": {key: null}}})).await;
        eventually("pods are admitted again", async || try_pod(api, name, json!({})).result().await).await;
    }
}

async fn later_mutators_cannot_get_round_the_rules(api: &Api) {
    let setting = |spec: Value| move |review: &Review| Verdict::Mutate(review.object.clone().pod_spec(spec.clone()));
    api.create(namespace("meddled").annotation(WHITELIST, &listing(&["fence"]))).await;
    let later = Webhook::mutating("z-later").namespace("meddled");

    // Berth runs again, and sees the new QoS class.
    let once = later.clone().start(api, setting(json!({"containers": burstable()}))).await;
    let spec = admitted(api, "meddled", json!({})).await;
    assert_eq!(
        (tolerated(&spec), &spec["nodeSelector"]),
        (vec!["node.kubernetes.io/memory-pressure"], &json!({"pool": "red"}))
    );
    once.remove().await;

    // This mutating webhook edits a pod only when it is reinvoked, after Berth has mutated it for the last time.
    let last = later.set("reinvocationPolicy", "IfNeeded").start(api, |_| Verdict::Allow).await;
    for (spec, expected) in [
        (json!({"nodeSelector": null}), "lacks node selector pool=red"),
        (json!({"nodeSelector": {"pool": "blue"}}), "asks for pool=blue"),
        (json!({"tolerations": [exists("vault")]}), "tolerating vault"),
    ] {
        let (mut calls, meddle) = (0, setting(spec));
        last.script(move |review| {
            calls += 1;
            if calls == 1 { setting(json!({"containers": burstable()}))(review) } else { meddle(review) }
        });
        assert_refused(try_pod(api, "meddled", json!({})), &["validate-pods.berth.dev", expected]).await;
    }
}

/// A webhook that edits templates makes one ReplicaSet after another, and Jobs that cannot be deleted.
async fn owners_are_left_alone(cluster: &Cluster) {
    let api = cluster.api();
    let _controllers = cluster.controller_manager(["deployment", "replicaset", "job", "garbagecollector"]).spawn();
    let (deployments, jobs) = (Kind::new("apps/v1", "Deployment"), Kind::new("batch/v1", "Job"));
    api.create(namespace("apps").annotation(SELECTOR, "pool=none")).await;
    api.create(daemon_set("apps", "web").merge(json!({"kind": "Deployment"}))).await;
    let job =
        daemon_set("apps", "once").merge(json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"selector": null}}));
    api.create(job.pod_spec(json!({"restartPolicy": "Never"}))).await;
    eventually_eq("both have a pod", 2, async || api.list(POD, "apps").await.len()).await;

    api.patch(NAMESPACE, "apps", json!({"metadata": {"annotations": {SELECTOR: "pool=other"}}})).await;
    api.patch(deployments, "apps/web", json!({"spec": {"replicas": 3}})).await;
    api.delete(jobs, "apps/once").query("propagationPolicy", "Foreground").await;
    eventually_eq("the Job is gone", None, async || api.find(jobs, "apps/once").await).await;
    eventually_eq("the Deployment has scaled", 3, async || api.list(POD, "apps").await.len()).await;
    assert_eq!(api.list(Kind::new("apps/v1", "ReplicaSet"), "apps").await.len(), 1);
}
