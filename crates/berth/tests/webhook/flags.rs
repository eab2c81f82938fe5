//! Named nodes, bindings, and the flags that change the rules.

use berth_testbed::*;

use crate::common::*;

const STABLE_SELECTOR: &str = "scheduler.kubernetes.io/node-selector";
const OPENSHIFT_SELECTOR: &str = "openshift.io/node-selector";

#[tokio::test]
async fn each_flag_changes_what_it_says() {
    let cluster = two_node_cluster(Cluster::builder()).await;
    let api = cluster.api();
    api.create_all([
        node("oak").label("pool", "red").taint("fence", "on", "NoSchedule"),
        namespace("red").annotation(SELECTOR, "pool=red").annotation(DEFAULTS, &listing(&["spot"])),
        namespace("fenced").annotation(WHITELIST, &listing(&["fence"])),
        namespace("stable")
            .annotation(STABLE_SELECTOR, "pool=red")
            .annotation("scheduler.kubernetes.io/default-tolerations", &listing(&["spot"])),
        namespace("project").annotation(OPENSHIFT_SELECTOR, "pool=red"),
        namespace("both").annotation(SELECTOR, "").annotation(STABLE_SELECTOR, "pool=red"),
        namespace("berth").annotation(SELECTOR, "pool=red"),
    ])
    .await;
    let mut server = Server::prepare(&cluster).await;
    server.start(&[]).await;
    server.register(&cluster, &["--exempt-namespace=berth"]).await;

    a_named_node_must_meet_the_rules(&cluster).await;
    bindings_are_checked_on_request(&cluster, &server).await;
    other_keys_are_read_on_request(api, &mut server).await;
    strict_compat_gives_up_three_differences(api, &mut server).await;
    each_plugin_can_be_left_out(api, &mut server).await;
    warn_changes_and_refuses_nothing(api, &mut server).await;
    an_outage_spares_the_exempt_namespaces(api, &mut server).await;
}

async fn a_named_node_must_meet_the_rules(cluster: &Cluster) {
    let api = cluster.api();
    admitted(api, "red", json!({"nodeName": "ash"})).await;
    assert_refused(try_pod(api, "red", json!({"nodeName": "elm"})), &["node elm does not match pool=red", SELECTOR])
        .await;
    assert_refused(try_pod(api, "red", json!({"nodeName": "yew"})), &["node yew does not exist"]).await;
    admitted(api, "default", json!({"nodeName": "yew"})).await;

    admitted(api, "red", json!({"nodeName": "oak"})).await;
    admitted(api, "fenced", json!({"nodeName": "oak", "tolerations": [exists("fence")]})).await;
    assert_refused(try_pod(api, "fenced", json!({"nodeName": "oak"})), &["fence=on:NoSchedule on node oak"]).await;

    let mirror =
        pod("red", "static").annotation("kubernetes.io/config.mirror", "1").pod_spec(json!({"nodeName": "elm"}));
    let from = |user| cluster.user(user, &["system:masters", "system:nodes"]).api().create(&mirror).dry_run();
    from("system:node:elm").await;
    assert_refused(from("system:node:ash"), &["node elm does not match"]).await;
    assert_refused(from("tenant"), &["node elm does not match"]).await;
}

/// Both ways to bind a pod, as dry runs.
fn bindings(api: &Api, namespace: &str, name: &str, node: &str) -> [Call; 2] {
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": node}});
    [format!("pods/{name}/binding"), "bindings".to_owned()].map(|path| {
        api.request(Method::POST, &format!("/api/v1/namespaces/{namespace}/{path}")).body(&binding).dry_run()
    })
}

async fn bindings_are_checked_on_request(cluster: &Cluster, server: &Server) {
    let api = cluster.api();
    let tolerant = pod("fenced", "tolerant").pod_spec(json!({"tolerations": [exists("fence")]}));
    api.create_all([pod("red", "plain"), pod("fenced", "plain"), pod("berth", "plain"), tolerant]).await;
    for call in bindings(api, "red", "plain", "elm") {
        call.await;
    }

    server.register(cluster, &["--exempt-namespace=berth", "--bindings"]).await;
    eventually_refused("node elm does not match", || {
        let [call, _] = bindings(api, "red", "plain", "elm");
        call
    })
    .await;
    for (namespace, name, node, refusal) in [
        ("red", "plain", "ash", None),
        ("red", "plain", "elm", Some("node elm does not match pool=red")),
        ("fenced", "tolerant", "oak", None),
        ("fenced", "plain", "oak", Some("does not tolerate fence=on:NoSchedule")),
    ] {
        for call in bindings(api, namespace, name, node) {
            match refusal {
                Some(refusal) => assert_refused(call, &[refusal]).await,
                None => _ = call.await,
            }
        }
    }
}

async fn other_keys_are_read_on_request(api: &Api, server: &mut Server) {
    let selector_and_warnings = async |namespace| {
        let reply = try_pod(api, namespace, json!({})).reply().await;
        (reply.result.unwrap()["spec"]["nodeSelector"].take(), reply.warnings.join("\n"))
    };
    let (selector, warnings) = selector_and_warnings("project").await;
    assert!(selector.is_null() && warnings.contains("--extra-annotations openshift"), "{selector} {warnings}");
    let written = api.create(namespace("unread").annotation(STABLE_SELECTOR, "not a selector")).dry_run().reply().await;
    assert!(written.result.is_ok() && written.warnings[0].contains("is not being read"), "{written:?}");

    server.start(&["--extra-annotations=stable,openshift"]).await;
    for namespace in ["stable", "project"] {
        assert_eq!(selector_and_warnings(namespace).await, (json!({"pool": "red"}), String::new()));
    }
    assert_eq!(tolerated(&admitted(api, "stable", json!({})).await), ["spot"]);
    let (selector, warnings) = selector_and_warnings("both").await;
    assert!(selector.is_null() && warnings.contains(&format!("disagrees with {SELECTOR}")), "{selector} {warnings}");
    assert_refused(try_pod(api, "project", json!({"nodeName": "elm"})), &["elm", "pool=red", OPENSHIFT_SELECTOR]).await;
}

async fn strict_compat_gives_up_three_differences(api: &Api, server: &mut Server) {
    server.start(&["--strict-compat"]).await;
    assert_refused(try_pod(api, "fenced", json!({})), &["not-ready:NoExecute for 300s"]).await;
    admitted(api, "red", json!({"nodeName": "elm"})).await;
    api.create(namespace("literal").annotation(WHITELIST, r#"[{"key":"fence","operator":"Equal","value":"on"}]"#))
        .await;
    let without_operator = json!({"tolerations": [{"key": "fence", "value": "on"}]});
    assert_refused(try_pod(api, "literal", without_operator), &["tolerating fence=on"]).await;

    server.start(&["--implied-toleration-seconds=60"]).await;
    assert_refused(try_pod(api, "fenced", json!({})), &["not-ready:NoExecute for 300s"]).await;
}

async fn each_plugin_can_be_left_out(api: &Api, server: &mut Server) {
    for (plugins, selects, tolerates) in
        [("PodNodeSelector", true, false), ("PodTolerationRestriction", false, true), ("", false, false)]
    {
        server.start(&["--enable-admission-plugins", plugins]).await;
        let spec = admitted(api, "red", json!({})).await;
        assert_eq!(
            (spec["nodeSelector"].is_object(), tolerated(&spec) == ["spot"]),
            (selects, tolerates),
            "{plugins:?}"
        );
    }
}

async fn warn_changes_and_refuses_nothing(api: &Api, server: &mut Server) {
    server.start(&["--enforcement=warn"]).await;
    let additions = ["would add node selector pool=red", "would add toleration spot"];
    for (call, expected) in [
        (try_pod(api, "red", json!({})), &additions[..]),
        (try_pod(api, "red", json!({"nodeName": "elm"})), &[additions[0], additions[1], "would be refused: node elm"]),
        (try_pod(api, "fenced", json!({"tolerations": [exists("vault")]})), &["would be refused: pod tolerations"]),
        (
            api.create(namespace("typo").annotation(SELECTOR, "pool")).dry_run(),
            &["would be refused: namespace annotation"],
        ),
    ] {
        let Reply { result, warnings } = call.reply().await;
        let spec = &result.unwrap()["spec"];
        assert!(spec["nodeSelector"].is_null() && !tolerated(spec).contains(&"spot"), "{spec}");
        assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
        assert!(warnings.iter().zip(expected).all(|(warning, part)| warning.contains(part)), "{warnings:?}");
    }
}

async fn an_outage_spares_the_exempt_namespaces(api: &Api, server: &mut Server) {
    server.kill();
    admitted(api, "kube-system", json!({})).await;
    admitted(api, "berth", json!({})).await;
    for call in bindings(api, "berth", "plain", "elm") {
        call.await;
    }
    api.create(namespace("made-meanwhile").label("team", "a").annotation("note", "a")).await;
    api.patch(NAMESPACE, "red", json!({"metadata": {"annotations": {"note": "a"}}})).await;
    let refusal = try_pod(api, "red", json!({})).refused().await;
    assert!(refusal.code == 500 && refusal.message.contains("failed calling webhook"), "{refusal}");

    server.start(&[]).await;
    assert_eq!(admitted(api, "red", json!({})).await["nodeSelector"], json!({"pool": "red"}));
}

#[tokio::test]
async fn empty_pod_resources_are_ignored_where_the_server_ignores_them() {
    if Release::selected().unwrap() != Release::NEWEST {
        return;
    }
    let cluster = Cluster::start().await;
    let mut server = Server::install(&cluster, &[]).await;
    let spec = json!({"resources": {}, "containers": burstable()});
    assert_eq!(tolerated(&admitted(cluster.api(), "default", spec.clone()).await), [""; 0]);

    let proxy = Proxy::start_as(&cluster, &server.user).await;
    let as_newer = Fault::Rewrite(r#""minor": "34""#, r#""minor": "37""#);
    proxy.script(move |request| if request.path == "/version" { as_newer } else { Fault::Pass });
    server.spawn(server.program().flag("--kubeconfig", proxy.kubeconfig()));
    server.process().wait_for_log("INFO ready").await;
    assert_eq!(tolerated(&admitted(cluster.api(), "default", spec).await), ["node.kubernetes.io/memory-pressure"]);
}
