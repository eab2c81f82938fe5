//! What a production installation asks of the chart.

use berth_testbed::*;

use crate::common::{berth, in_pool};
use crate::{CHART, HOME, find, in_mode, install, items, parse, render, service_account, texts};

const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment");

#[tokio::test]
async fn the_settings_reach_their_objects() {
    let cluster = Cluster::start().await;
    let peer = json!([{"ipBlock": {"cidr": "192.0.2.0/24"}}]);
    let (variable, condition) = (json!({"name": "A", "value": "b: {{c}}"}), json!({"name": "a", "expression": "true"}));
    let values = json!({
        "commonLabels": {"team": "123", "app.kubernetes.io/name": "other"}, "logFormat": "json",
        "networkPolicy": {"enabled": true, "webhookFrom": peer, "apiServerTo": peer, "apiServerPorts": [8443]},
        "webhook": {
            "timeoutSeconds": 5, "matchConditions": [condition], "annotations": {"note": "yes"}, "extraEnv": [variable],
            "podDisruptionBudget": {"minAvailable": "50%"},
        },
        "controller": {
            "mode": "takeover", "extraArgs": ["--startup-timeout=1m"], "extraEnv": [variable],
            "podDisruptionBudget": {"enabled": false},
        },
    });
    install(&cluster, &values).await;
    let objects = render(&values).await;
    for object in &objects {
        let labels = &object["metadata"]["labels"];
        assert!(labels["team"] == "123", "{object}");
        assert!(
            labels["app.kubernetes.io/name"] == "berth" || object["kind"] == "CustomResourceDefinition",
            "{object}"
        );
    }
    let hook = "/webhooks/0";
    for (kind, name, path, wanted) in [
        ("NetworkPolicy", "berth-webhook", "/spec/ingress/1", json!({"ports": [{"port": 10250}], "from": peer})),
        ("NetworkPolicy", "berth-controller", "/spec/ingress", json!([{"ports": [{"port": 9463}]}])),
        ("NetworkPolicy", "berth-webhook", "/spec/egress", json!([{"ports": [{"port": 8443}], "to": peer}])),
        ("MutatingWebhookConfiguration", "berth", &format!("{hook}/timeoutSeconds"), json!(5)),
        ("ValidatingWebhookConfiguration", "berth", &format!("{hook}/matchConditions"), json!([condition])),
        ("ValidatingWebhookConfiguration", "berth", "/metadata/annotations/note", json!("yes")),
        ("PodDisruptionBudget", "berth-webhook", "/spec/minAvailable", json!("50%")),
        ("Deployment", "berth-webhook", "/spec/template/spec/containers/0/env/0", variable.clone()),
        ("Deployment", "berth-controller", "/spec/template/spec/containers/0/env/2", variable),
    ] {
        assert_eq!(find(&objects, kind, name).pointer(path), Some(&wanted), "{kind} {name} {path}");
    }
    assert_eq!(objects.iter().filter(|object| object["kind"] == "PodDisruptionBudget").count(), 1);

    let args = &find(&objects, "Deployment", "berth-controller")["spec"]["template"]["spec"]["containers"][0]["args"];
    assert_eq!(texts(args).last(), Some("--startup-timeout=1m"));
    let args = texts(args).map(|arg| arg.replace("listen=:9463", "listen=127.0.0.1:0"));
    let controller = berth(args).flag("--kubeconfig", cluster.kubeconfig()).spawn();
    let line: Value = serde_json::from_str(&controller.wait_for_log("caches are synced").await).unwrap();
    assert_eq!((&line["level"], &line["mode"]), (&json!("INFO"), &json!("Takeover")));
}

#[tokio::test]
async fn it_renders_as_a_subchart() {
    let parent = Scratch::new();
    let dependency = json!({"name": "berth", "version": env!("CARGO_PKG_VERSION"), "condition": "berth.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]});
    parent.write("Chart.yaml", chart.to_string());
    parent.write("values.yaml", "berth: {image: {repository: example.invalid/berth}}");
    Binary::Helm
        .program()
        .args(["package", CHART])
        .flag("--destination", parent.path().join("charts"))
        .run()
        .await
        .success();
    for enabled in [true, false] {
        let helm = Binary::Helm.program().args(["template", "platform", "--namespace", HOME]).arg(parent.path());
        let objects = parse(&helm.flag("--set", format!("berth.enabled={enabled}")).run().await.success());
        assert_eq!(objects.iter().any(|object| object["kind"] == "Deployment"), enabled);
    }
}

#[tokio::test]
async fn policies_come_with_the_first_install_and_leave_with_their_values() {
    let cluster = Cluster::start().await;
    let (api, spec) = (cluster.api(), |pool| json!({"namespaces": ["shop"], "nodes": in_pool(pool)}));
    let staged = json!({"staged": {"namespaces": ["shop"], "stages": [{"name": "all"}]}});
    let values = |policies| json!({"placementPolicies": policies, "rolloutPolicies": staged});
    let names = async |kind| api.list(kind, "").await.iter().map(|it| it.name().to_owned()).collect::<Vec<_>>();

    install(&cluster, &values(json!({"kept": spec("red"), "dropped": spec("red")}))).await;
    assert_eq!([names(POLICY).await, names(ROLLOUT_POLICY).await].concat(), ["dropped", "kept", "staged"]);
    let first = api.get(POLICY, "kept").await;
    install(&cluster, &values(json!({"kept": spec("blue")}))).await;
    let second = api.get(POLICY, "kept").await;
    assert_eq!((second.uid(), &second["spec"]["nodes"]), (first.uid(), &in_pool("blue")));
    assert_eq!(names(POLICY).await, ["kept"]);
    cluster.helm(["rollback", "berth", "1", "--namespace", HOME]).run().await.success();
    assert_eq!([names(POLICY).await, names(ROLLOUT_POLICY).await].concat(), ["dropped", "kept", "staged"]);
    assert_eq!(api.get(POLICY, "kept").await["spec"]["nodes"], in_pool("red"));
    install(&cluster, &json!({})).await;
    assert_eq!([names(POLICY).await, names(ROLLOUT_POLICY).await].concat(), [""; 0]);
}

#[tokio::test]
async fn the_controller_has_the_stock_controllers_api_priority() {
    let cluster = Cluster::builder().flag("--enable-priority-and-fairness=true").start().await;
    install(&cluster, &in_mode("takeover")).await;
    let level = async |user: &User, path: &str| {
        let log = user.kubectl(["get", "--raw", path, "-v=8"]).run().await.stderr.to_lowercase();
        log.split_once("prioritylevel-uid: ").map(|(_, rest)| rest[..36].to_owned())
    };
    let (ours, leases) = (service_account(&cluster, "controller"), "/apis/coordination.k8s.io/v1/namespaces");
    let stock = cluster.user("system:kube-controller-manager", &["system:authenticated"]);
    for (own, theirs) in [
        ("/api/v1/pods".to_owned(), "/api/v1/pods".to_owned()),
        (
            format!("{leases}/{HOME}/leases/berth-controller"),
            format!("{leases}/kube-system/leases/kube-controller-manager"),
        ),
    ] {
        eventually(&own, async || match (level(&ours, &own).await, level(&stock, &theirs).await) {
            (Some(ours), Some(theirs)) if ours == theirs => Ok(()),
            other => Err(format!("{other:?}")),
        })
        .await;
    }
}

#[tokio::test]
async fn takeover_starts_on_tainted_nodes_and_holds_no_drain_up() {
    let cluster = Cluster::builder().scheduler().start().await;
    let api = cluster.api();
    for (name, taint) in [("ash", "node-role.kubernetes.io/etcd"), ("elm", "node.cilium.io/agent-not-ready")] {
        let node = node(name).label("node-role.kubernetes.io/control-plane", "").label("kubernetes.io/os", "linux");
        api.create(node.taint(taint, "true", "NoExecute")).await;
    }
    // The one on `ash` is the leader, which is not ready while it stands by.
    let _kubelet =
        Kubelet::scripted(api, |pod| if pod.node_name() == Some("ash") { PodState::Unready } else { PodState::Ready });
    let _controllers = cluster.controller_manager(["deployment", "replicaset", "disruption"]).spawn();
    install(&cluster, &in_mode("takeover").merge(json!({"webhook": {"enabled": false}}))).await;
    let ready =
        async || api.get(DEPLOYMENT, &format!("{HOME}/berth-controller")).await["status"]["readyReplicas"].take();
    eventually_eq("the standby is ready", 1, ready).await;
    let pods =
        async || api.list(POD, HOME).await.into_iter().filter(|pod| pod.node_name().is_some()).collect::<Vec<_>>();
    eventually_eq("both run", 2, async || pods().await.len()).await;
    let first_match = items(&pods().await[0]["spec"]["tolerations"]).next().cloned().unwrap();
    assert_eq!(
        (&first_match["key"], &first_match["tolerationSeconds"]),
        (&json!("node.kubernetes.io/unreachable"), &json!(300))
    );
    cluster.kubectl(["drain", "elm", "--timeout=90s"]).run().await.success();
}
