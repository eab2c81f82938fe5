//! What the values do, and what the install notes say of it.

use berth_testbed::*;

use crate::common::berth;
use crate::{HOME, MODES, find, in_mode, install, items, render, template, texts};

fn pod_spec<'a>(objects: &'a [Value], component: &str) -> &'a Value {
    &find(objects, "Deployment", &format!("berth-{component}"))["spec"]["template"]["spec"]
}

#[tokio::test]
async fn a_mistake_in_the_values_is_named() {
    for (values, cause) in [
        (json!({"image": {"repository": ""}}), "set image.repository"),
        (json!({"webhook": {"enforcment": "enforce"}}), "'enforcment' not allowed"),
        (json!({"webhook": {"exemptNamespaces": ["Calico System"]}}), "/webhook/exemptNamespaces/0"),
        (json!({"webhook": {"tls": {"lifetime": "90d"}}}), "/webhook/tls/lifetime"),
        (json!({"webhook": {"hostNetwork": true}}), "is the kubelet's"),
        (json!({"image": {"repository": "example.invalid:5000/berth:1"}}), "put the tag in image.tag"),
        (json!({"placementPolicies": {"My_Shop": {}}}), "My_Shop"),
        (json!({"placementPolicies": {"shop": {"node": {}}}}), "placementPolicies.shop has no field node"),
        (json!({"rolloutPolicies": {"all": {"stages": [{"soke": "1m"}]}}}), "all.stages[0] has no field soke"),
        (json!({"placementPolicies": {"shop": {"mode": "warn"}}}), "shop.mode must be one of Enforce, Warn"),
        (in_mode("off"), "'disabled', 'observe', 'takeover', 'companion'"),
        (in_mode("companion").merge(json!({"webhook": {"enabled": false}})), "needs webhook.enabled=true"),
        (json!({"controller": {"mode": "companion"}}), "webhook.enforcement=enforce"),
        (json!({"controller": {"mode": "observe", "onPolicyChange": "evict"}}), "applies only to"),
    ] {
        let output = template(&values).run().await;
        assert!(output.code == Some(1) && output.stderr.contains(cause), "{values}: {output}");
    }
    let homeless = template(&json!({})).arg("--namespace=default").run().await;
    assert!(homeless.stderr.contains("a namespace of its own"), "{homeless}");
}

#[tokio::test]
async fn the_defaults_evict_nothing_and_hold_no_pod_up_for_long() {
    let objects = render(&json!({})).await;
    let class = pod_spec(&objects, "webhook")["priorityClassName"].as_str().unwrap();
    assert_eq!(find(&objects, "PriorityClass", class)["preemptionPolicy"], "Never");
    let hooks = objects.iter().flat_map(|object| items(&object["webhooks"]));
    let found: Value = hooks.map(|hook| json!([hook["failurePolicy"], hook["timeoutSeconds"]])).collect();
    assert_eq!(found, json!(vec![("Ignore", 2); 6]));
}

#[tokio::test]
async fn hooks_that_only_warn_never_reach_a_replica_that_enforces() {
    let warning = render(&json!({})).await;
    let strict = render(&json!({"webhook": {"failurePolicy": "Fail"}})).await;
    let enforcing = render(&json!({"webhook": {"enforcement": "enforce"}})).await;
    let reach = |hooks: &[Value], replicas: &[Value]| {
        let called = &find(hooks, "MutatingWebhookConfiguration", "berth")["webhooks"][0]["clientConfig"]["service"];
        let mut ports = items(&find(hooks, "Service", "berth-webhook")["spec"]["ports"]);
        let target = &ports.find(|port| port["port"] == called["port"]).unwrap()["targetPort"];
        items(&pod_spec(replicas, "webhook")["containers"][0]["ports"])
            .any(|port| port["name"] == *target || port["containerPort"] == *target)
    };
    assert!(reach(&warning, &warning) && !reach(&warning, &enforcing));
    // Hooks that fail closed need an answer throughout a rollout.
    for hooks in [&strict, &enforcing] {
        assert!(reach(hooks, &warning) && reach(hooks, &enforcing));
    }
}

#[tokio::test]
async fn turning_bindings_on_and_off_keeps_the_hooks_ca_bundle() {
    let cluster = Cluster::start().await;
    let (api, bundle) = (cluster.api(), Ca::new().bundle());
    let values = |bindings| json!({"webhook": {"namespaces": ["shop"], "bindings": bindings}});
    install(&cluster, &values(false)).await;
    let trust = json!([{"op": "add", "path": "/webhooks/3/clientConfig/caBundle", "value": bundle}]);
    api.patch(VALIDATING_WEBHOOKS, "berth", trust).await;
    for bindings in [true, false] {
        install(&cluster, &values(bindings)).await;
        let hook = api.get(VALIDATING_WEBHOOKS, "berth").await["webhooks"][3].take();
        assert_eq!(hook["name"], "validate-bindings.berth.dev");
        assert_eq!(hook["clientConfig"]["caBundle"], bundle);
        assert_eq!(hook["rules"].is_array(), bindings);
    }
}

#[tokio::test]
async fn every_mode_installs_over_the_last_and_the_notes_announce_it() {
    let cluster = Cluster::start().await;
    let notes = install(&cluster, &json!({})).await;
    for part in ["only WARNS", "admitted unchecked", "The controller is off", "Exempt:  berth-system, kube-system"] {
        assert!(notes.contains(part), "{part:?} is not in: {notes}");
    }
    cluster.api().create(namespace("strict").label("pod-security.kubernetes.io/enforce", "restricted")).await;

    // The hooks now cover only a namespace that stays empty, as no webhook runs.
    let enforcing = json!({"webhook": {"enforcement": "enforce", "namespaces": ["shop"]}});
    for (mode, word) in [("observe", "OBSERVES"), ("takeover", "TAKES OVER"), ("companion", "COMPANION")] {
        let notes = install(&cluster, &in_mode(mode).merge(enforcing.clone())).await;
        for part in [word, "ENFORCES", "REFUSED", "Covered: shop", "validatingwebhookconfiguration berth"] {
            assert!(notes.contains(part), "{part:?} is not in: {notes}");
        }
        let deployments = cluster.api().list(Kind::new("apps/v1", "Deployment"), HOME).await;
        assert_eq!(deployments.len(), 2);
        for deployment in deployments {
            let mut spec = deployment["spec"]["template"]["spec"].clone();
            if mode == "takeover" && deployment.name() == "berth-controller" {
                assert_eq!(spec["hostNetwork"].take(), true);
            }
            let trial = pod("strict", "trial").pod_spec(spec);
            eventually("the pod is restricted", async || cluster.api().create(&trial).dry_run().result().await).await;
        }
    }
}

#[tokio::test]
async fn each_mode_has_its_own_default_for_a_change_of_policy() {
    for (mode, value, expected) in [
        ("takeover", "", Some("hold")),
        ("takeover", "keep", Some("keep")),
        ("companion", "", None),
        ("companion", "keep", None),
        ("companion", "hold", Some("hold")),
    ] {
        let objects = render(&in_mode(mode).merge(json!({"controller": {"onPolicyChange": value}}))).await;
        let args =
            &find(&objects, "Deployment", "berth-controller")["spec"]["template"]["spec"]["containers"][0]["args"];
        assert_eq!(texts(args).find_map(|arg| arg.strip_prefix("--on-policy-change=")), expected, "{mode} {value}");
    }
}

#[tokio::test]
async fn the_binary_takes_the_arguments_and_the_configuration() {
    let files = Scratch::new();
    let tuned = json!({"webhook": {
        "plugins": [], "strictCompat": true, "extraAnnotations": ["stable", "openshift"],
        "impliedTolerationSeconds": 10_000_000,
        "podNodeSelector": {"clusterDefaultNodeSelector": "pool=shared", "123": "on=yes"},
        "podTolerationRestriction": {"default": [{"key": "spot", "value": "true"}], "whitelist": [{"operator": "Exists"}]},
    }});
    for values in MODES.into_iter().map(in_mode).chain([tuned]) {
        let objects = render(&values).await;
        let text = find(&objects, "ConfigMap", "berth-webhook")["data"]["admission.yaml"].as_str().unwrap();
        files.write("admission.yaml", text);
        for deployment in objects.iter().filter(|object| object["kind"] == "Deployment") {
            let args = texts(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]);
            let args = args.map(|arg| arg.replace("/etc/berth/", "").replace("listen=:9462", "listen=127.0.0.1:0"));
            let args = args.map(|arg| arg.replace("listen=:9463", "listen=127.0.0.1:0"));
            let output = berth(args).current_dir(files.path()).run().await;
            assert!(output.stderr.contains("error: no cluster is configured"), "{values}: {output}");
        }
    }
}

#[tokio::test]
async fn covered_namespaces_narrow_every_hook_and_never_undo_an_exemption() {
    let tier = json!({"key": "tier", "operator": "Exists"});
    let selector = json!({"matchLabels": {"berth": "on"}, "matchExpressions": [tier]});
    let objects =
        render(&json!({"webhook": {"namespaces": ["kube-system", "123"], "namespaceSelector": selector}})).await;
    let named = |operator, names| json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": names});
    let terms = [named("NotIn", [HOME, "kube-system"]), named("In", ["kube-system", "123"]), tier];
    let found: Vec<_> =
        objects.iter().flat_map(|it| items(&it["webhooks"])).map(|it| &it["namespaceSelector"]).collect();
    assert_eq!(found, [&selector.merge(json!({"matchExpressions": terms})); 6]);
}

#[tokio::test]
async fn takeover_stays_beside_an_api_server_unless_it_is_told_where_one_is() {
    let objects = render(&json!({"controller": {"mode": "takeover", "nodeSelector": {"disk": "ssd"}}})).await;
    assert_eq!(pod_spec(&objects, "controller")["nodeSelector"]["node-role.kubernetes.io/control-plane"], "");

    let objects = render(&json!({"controller": {"mode": "takeover", "apiServer": {"host": "api.example"}}})).await;
    let spec = pod_spec(&objects, "controller");
    assert_eq!(spec["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    assert_eq!(spec["containers"][0]["env"][0], json!({"name": "KUBERNETES_SERVICE_HOST", "value": "api.example"}));
}

#[tokio::test]
async fn with_cert_manager_the_certificate_is_the_one_that_is_mounted_and_injected() {
    let objects = render(&json!({"webhook": {"tls": {"certManager": {"enabled": true}}}})).await;
    let certificate = find(&objects, "Certificate", "berth-webhook");
    assert_eq!(certificate["spec"]["dnsNames"], json!(["berth-webhook.berth-system.svc"]));
    assert_eq!(pod_spec(&objects, "webhook")["volumes"][1]["secret"]["secretName"], certificate["spec"]["secretName"]);
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let annotations = &find(&objects, kind, "berth")["metadata"]["annotations"];
        assert_eq!(annotations["cert-manager.io/inject-ca-from"], certificate.key());
    }
    let issuer = find(&objects, "Issuer", certificate["spec"]["issuerRef"]["name"].as_str().unwrap());
    assert_eq!(issuer["spec"]["ca"]["secretName"], find(&objects, "Certificate", "berth-ca")["spec"]["secretName"]);
}
