//! The real server starts with what `render` writes, and every setting shows in what it admits.

use std::path::PathBuf;

use berth_apiserver_config::{Plugin, load};
use berth_testbed::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::{berth, kubeconfig, minor};

const ODD_USER: &str = r#"oidc: "o'brien" #1"#;

const VARIABLES: &str = r#"
bin_dir: "{{ root }}/bin"
kube_version: 1.30.3
kube_apiserver_admission_event_rate_limits:
  per_namespace: {type: Namespace, qps: 1, burst: 2, cache_size: 100}
kube_pod_security_use_default: true
kube_pod_security_exemptions_namespaces: [kube-system, trusted]
kube_pod_security_exemptions_usernames:
  - "oidc: \"o'brien\" #1"
  - "two\nnamespaces: [default]\n---\n"
kube_resource_quota_limited_resources:
  - resource: pods
    matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]
@podnodeselector_default_node_selector: pool=red
@podnodeselector_namespace_whitelists: {trusted: "pool=red,disk=fast"}
@podtolerationrestriction_default: [{key: fence, operator: Equal, value: "on"}]
@podtolerationrestriction_whitelist:
  - {key: fence, operator: Exists}
  - {operator: Exists, effect: NoExecute}
  - {key: node.kubernetes.io/memory-pressure, operator: Exists}
@imagepolicywebhook_kubeconfig_file: DIR/images.conf
@imagepolicywebhook_default_allow: true
@imagepolicywebhook_retry_backoff: 1
@mutatingadmissionwebhook_kubeconfig_file: DIR/Mutating.conf
@validatingadmissionwebhook_kubeconfig_file: DIR/Validating.conf
"#;

/// Every plugin that takes configuration and that the server under test has.
async fn all_plugins() -> Vec<&'static str> {
    let has_mutating_policies = minor().await >= 32;
    let plugins = Plugin::ALL.into_iter().filter(|p| has_mutating_policies || *p != Plugin::MutatingAdmissionPolicy);
    plugins.map(Plugin::name).collect()
}

/// Renders `variables`, and has `check` pass the result.
async fn render(files: &Scratch, plugins: &[&str], variables: &str, to_folder: bool) -> PathBuf {
    let variables = variables.replace('@', "kube_apiserver_admission_plugins_");
    files.write("vars.yml", variables.replace("DIR", files.path().to_str().unwrap()));
    let enable = format!("--enable-admission-plugins={}", plugins.join(","));
    let render = berth(files.path(), "render -f vars.yml").arg(&enable);
    let top = if to_folder {
        render.arg("--out-dir=out").run().await.success();
        files.path().join("out/admission-controls.yaml")
    } else {
        files.write("inline.yaml", render.run().await.success())
    };
    berth(files.path(), "check").arg(&top).arg(&enable).run().await.success();
    top
}

/// Refuses the image `banned`, and fails on any other, which only `defaultAllow` then lets in.
async fn image_backend(listener: TcpListener) {
    let review = json!({
        "apiVersion": "imagepolicy.k8s.io/v1alpha1", "kind": "ImageReview",
        "status": {"allowed": false, "reason": "the backend bans it"},
    });
    while let Ok((mut stream, _)) = listener.accept().await {
        let mut request = Vec::new();
        while !request.trim_ascii_end().ends_with(b"}}") && stream.read_buf(&mut request).await.is_ok_and(|n| n > 0) {}
        let code = if String::from_utf8_lossy(&request).contains("banned") { 200 } else { 400 };
        let reply = format!("HTTP/1.1 {code} -\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{review}");
        stream.write_all(reply.as_bytes()).await.unwrap();
    }
}

async fn every_setting_takes_effect(to_folder: bool) {
    let (files, closed, plugins) = (Scratch::new(), Port::reserve(), all_plugins().await);
    let images = TcpListener::bind("127.0.0.1:0").await.unwrap();
    files.write("images.conf", kubeconfig(images.local_addr().unwrap().port()).replace("https", "http"));
    tokio::spawn(image_backend(images));
    for kind in ["Mutating", "Validating"] {
        files.write(&format!("{kind}.conf"), format!("users: [{{name: '*', user: {{tokenFile: {kind}.token}}}}]"));
    }
    let top = render(&files, &plugins, VARIABLES, to_folder).await;
    let cluster = Cluster::builder().plugins(plugins).admission_config(&top).start().await;
    let api = cluster.api();
    api.create(namespace("trusted")).await;
    let refusal =
        async |namespace, spec| api.create(pod(namespace, "p").pod_spec(spec)).dry_run().refused().await.message;

    let admitted = api.create(pod("default", "p")).dry_run().await;
    assert_eq!(admitted["spec"]["nodeSelector"], json!({"pool": "red"}));
    assert_eq!(admitted["spec"]["tolerations"][2], json!({"key": "fence", "operator": "Equal", "value": "on"}));

    let loaded = load(&top).config.unwrap();
    assert_eq!(json!(loaded.node_selector.default), admitted["spec"]["nodeSelector"]);
    assert_eq!(json!(loaded.tolerations.default[0]), admitted["spec"]["tolerations"][2]);

    api.create(pod("trusted", "p").pod_spec(json!({"nodeSelector": {"disk": "fast"}}))).dry_run().await;
    for (namespace, spec, reason) in [
        ("trusted", json!({"nodeSelector": {"disk": "slow"}}), "conflict with its namespace whitelist"),
        ("default", json!({"tolerations": [{"key": "vault", "operator": "Exists"}]}), "its cluster whitelist"),
        ("default", json!({"containers": [{"name": "main", "image": "banned"}]}), "the backend bans it"),
        ("default", json!({"hostPID": true}), "violates PodSecurity \"baseline:v1.30\""),
        ("default", json!({"priorityClassName": "system-node-critical"}), "insufficient quota to match these scopes"),
    ] {
        let message = refusal(namespace, spec).await;
        assert!(message.contains(reason), "{message}");
    }
    let privileged = |namespace| pod(namespace, "p").pod_spec(json!({"hostPID": true}));
    api.create(privileged("trusted")).dry_run().await;
    cluster.user(ODD_USER, &["system:masters"]).api().create(privileged("default")).dry_run().await;

    events_are_limited(api).await;
    webhooks_use_their_own_credentials(api, &closed).await;
}

async fn events_are_limited(api: &Api) {
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "trusted", "generateName": "e"},
        "involvedObject": {"namespace": "trusted"},
    });
    eventually("events are limited", async || {
        let replies = futures_util::future::join_all((0..4).map(|_| api.create(&event).result())).await;
        let limited = replies.iter().filter_map(|reply| reply.as_ref().err()).any(|error| {
            error.code == 429 && error.message.contains("limit reached on type Namespace for key trusted")
        });
        limited.then_some(()).ok_or(format!("{replies:?}"))
    })
    .await;
}

/// Each kubeconfig names a token file that is missing, so the refusal shows which one was used.
async fn webhooks_use_their_own_credentials(api: &Api, closed: &Port) {
    for kind in ["Validating", "Mutating"] {
        api.create(json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": "hook"},
            "webhooks": [{
                "name": "hook.example.com", "clientConfig": {"url": format!("https://{}", closed.address())},
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
                "admissionReviewVersions": ["v1"], "sideEffects": "None",
            }],
        }))
        .await;
        eventually_refused(&format!("{kind}.token"), || api.create(pod("default", "p")).dry_run()).await;
    }
}

#[tokio::test]
async fn every_setting_in_a_folder_takes_effect() {
    every_setting_takes_effect(true).await;
}

#[tokio::test]
async fn every_setting_in_one_inline_file_takes_effect() {
    every_setting_takes_effect(false).await;
}

/// A PodSecurity file that holds only a comment would keep the server from starting.
#[tokio::test]
async fn plugins_without_settings_start_and_change_nothing() {
    let (files, mut plugins) = (Scratch::new(), all_plugins().await);
    plugins.retain(|name| !["EventRateLimit", "ImagePolicyWebhook"].contains(name));
    let top = render(&files, &plugins, "kube_pod_security_use_default: false", true).await;
    let cluster = Cluster::builder().plugins(plugins).admission_config(&top).start().await;
    let hook = Webhook::validating("plain").start(cluster.api(), |_| Verdict::Allow).await;

    let admitted = cluster.api().create(pod("default", "p").pod_spec(json!({"hostPID": true}))).dry_run().await;
    assert_eq!(admitted["spec"]["nodeSelector"], Value::Null);
    assert_eq!(hook.reviews().len(), 1);
}

/// A namespace's entry neither adds a selector nor lets a pod escape the cluster default.
#[tokio::test]
async fn a_namespaces_entry_only_limits_and_check_says_so() {
    for (default, said) in
        [("", "only limits what its pods may select"), ("pool=blue", "adds pool=blue, but the whitelist")]
    {
        let files = Scratch::new();
        let text =
            format!("podNodeSelectorPluginConfig:\n  clusterDefaultNodeSelector: {default}\n  orchard: pool=red\n");
        let top = files.write("top.yaml", text);
        let checked = berth(files.path(), "check top.yaml").run().await;
        assert!(checked.stdout.starts_with("top.yaml:3:3: ") && checked.stdout.contains(said), "{checked}");

        let cluster = Cluster::builder().plugins(["PodNodeSelector"]).admission_config(top).start().await;
        cluster.api().create(namespace("orchard")).await;
        let bare = cluster.api().create(pod("orchard", "p")).dry_run();
        if default.is_empty() {
            assert_eq!((checked.code, &bare.await["spec"]["nodeSelector"]), (Some(0), &Value::Null));
        } else {
            assert_eq!(checked.code, Some(1));
            assert!(bare.refused().await.message.contains("conflict with its namespace whitelist"));
        }
    }
}
