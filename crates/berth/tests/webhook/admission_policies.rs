//! `berth manifests admission-policies`, with the controller and the inspecting commands.

use berth_testbed::*;

use crate::common::*;

const ODD: &str = r#"[{"Key":"spot","operator":"Exists"}]"#;

async fn report(cluster: &Cluster, args: &[&str], stdin: &Value) -> Value {
    let program = berth(args).arg("-o=json").flag("--kubeconfig", cluster.kubeconfig());
    let output = program.stdin(stdin.to_string()).run().await;
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output}"))
}

/// The audit's findings or notes about admission policies, each as its code and its message.
async fn audited(cluster: &Cluster, list: &str) -> Vec<String> {
    let audit = report(cluster, &["audit"], &Value::Null).await;
    let lines = audit[list].as_array().unwrap().iter().map(|it| format!("{} {}", it["code"], it["message"]));
    lines.filter(|line| line.contains("AdmissionPolicy")).collect()
}

#[tokio::test]
async fn what_cel_cannot_judge_is_refused_and_foreseen() {
    if !has_mutating_policies() {
        return;
    }
    let cluster = two_node_cluster(Cluster::builder().mutating_policies()).await;
    let api = cluster.api();
    let confined = |name| namespace(name).annotation(SELECTOR, "pool=red").annotation(DEFAULTS, &listing(&["spot"]));
    api.create_all([confined("shop"), confined("cni"), namespace("odd").annotation(DEFAULTS, ODD)]).await;
    let [note] = &audited(&cluster, "notes").await[..] else { panic!("the annotation is not foreseen") };
    assert!(note.contains("namespace/odd: an admission policy cannot read") && note.contains("Key"), "{note}");

    api.create(workload("Deployment", "shop", "web")).await;
    let printed = berth(["manifests", "admission-policies"]).run().await.success();
    let printed = cluster.files().write("policies.yaml", printed).display().to_string();
    let lost = async |flags: &[&str]| {
        report(&cluster, &[&["plan", "--live", "-A"], flags].concat(), &Value::Null).await["workloads"][0]["change"]["lostNodes"].take()
    };
    assert_eq!(lost(&["-f", &printed]).await, json!(["elm"]));

    // A webhook that only applies PlacementPolicies says nothing about the two plugins.
    let _webhook = Server::install(&cluster, &["--enable-admission-plugins="]).await;
    install_admission_policies(&cluster, &["--enforcement=warn"]).await;
    assert_eq!(lost(&["--enforce"]).await, json!(["elm"]));
    let Reply { result, warnings } = try_pod(api, "shop", json!({})).reply().await;
    assert_eq!(result.unwrap()["spec"]["nodeSelector"], Value::Null);
    assert!(warnings.concat().contains("would add node selector pool=red"), "{warnings:?}");

    install_admission_policies(&cluster, &["--daemonset-controller-user=system:serviceaccount:cni:berth"]).await;
    let many: Value = (0..101).map(|number| exists(&format!("key-{number}"))).collect();
    let dump =
        cluster.kubectl(["get", "nodes,namespaces,validatingadmissionpolicies", "-o=json"]).run().await.success();
    let dump = cluster.files().write("dump.json", dump).display().to_string();
    for (namespace, spec, outcome) in [
        ("shop", json!({}), Ok(json!(["ash"]))),
        ("cni", json!({}), Ok(json!(["ash", "elm"]))),
        ("default", json!({"nodeName": "elm", "tolerations": many}), Ok(json!(["elm"]))),
        ("shop", json!({"nodeName": "ash"}), Err("cannot check spec.nodeName")),
        ("shop", json!({"tolerations": many}), Err("at most 100 tolerations")),
        ("odd", json!({}), Err("an admission policy can")),
    ] {
        let trial = pod(namespace, "trial").pod_spec(spec);
        for source in [&["--live"][..], &["-f", &dump]] {
            let plan = report(&cluster, &[&["plan", "-f", "-"], source].concat(), &trial).await["workloads"][0].take();
            match &outcome {
                Ok(nodes) => assert_eq!((&plan["admitted"], &plan["nodes"]), (&json!(true), nodes), "{plan}"),
                Err(why) => assert!(plan["admitted"] == false && plan.to_string().contains(why), "{plan}"),
            }
        }
    }
    let refusal = api.create(namespace("new").annotation(WHITELIST, ODD)).refused().await;
    assert!(refusal.message.contains("with no other, repeated or escaped field"), "{refusal}");
    let [finding] = &audited(&cluster, "findings").await[..] else { panic!("the annotation is not found") };
    assert!(finding.contains("every new pod is refused"), "{finding}");

    cluster.kubectl(["delete", "mutatingadmissionpolicy/berth"]).run().await.success();
    let findings = audited(&cluster, "findings").await.concat();
    assert!(findings.contains(r#""AdmissionPolicyMissing" "it does not exist, so no pod gets"#), "{findings}");
    let explained = report(&cluster, &["explain", "namespace/shop"], &Value::Null).await;
    assert_eq!((&explained["admissionPolicies"], &explained["pod"]["nodes"]), (&json!("notCovered"), &json!(BOTH)));
    assert_eq!(explained["notes"][0]["code"], "AdmissionPolicyMissing");
}

#[tokio::test]
async fn lists_at_their_limits_fit_the_budget() {
    if !has_mutating_policies() {
        return;
    }
    let cluster = Cluster::builder().mutating_policies().start().await;
    install_admission_policies(&cluster, &[]).await;
    let entry = |number| json!({"key": format!("example.com/key-{number}"), "operator": "Equal", "value": "on", "effect": "NoExecute", "tolerationSeconds": 60});
    let (list, pairs) = ((0..64).map(entry).collect::<Value>(), (0..64).map(|number| format!("key-{number}=on")));
    let full = namespace("full").annotation(SELECTOR, &pairs.collect::<Vec<_>>().join(","));
    cluster.api().create(full.annotation(DEFAULTS, &list.to_string()).annotation(WHITELIST, &list.to_string())).await;
    for (own, expected) in [(34, 66), (98, 66)] {
        let own: Value =
            (0..own).map(|number| entry(number % 64).merge(json!({"tolerationSeconds": number / 64}))).collect();
        let spec = admitted(cluster.api(), "full", json!({"tolerations": own})).await;
        assert_eq!(spec["nodeSelector"].as_object().unwrap().len(), 64);
        assert_eq!(spec["tolerations"].as_array().unwrap().len(), expected);
    }
}

#[tokio::test]
async fn takeover_follows_the_admission_policies() {
    if !has_mutating_policies() {
        return;
    }
    let cluster = two_node_cluster(Cluster::builder().mutating_policies().scheduler()).await;
    let permissions = berth_controller::permissions(berth_controller::Mode::Takeover, "kube-system", true);
    let user = user_with(&cluster, CONTROLLER_USER, permissions).await;
    let fixture = TakeoverFixture { kubelet: Kubelet::start(cluster.api()), user, cluster };
    install_admission_policies(&fixture.cluster, &[]).await;
    let _controller = fixture.berth(&[]).await;

    let fenced = namespace("orchard").annotation(SELECTOR, "pool=red").annotation(WHITELIST, &listing(&["spot"]));
    let ds = fixture.daemon_set_in(fenced).await;
    ds.create_with(json!({})).await;
    ds.condition("AdmissionRefused", "If berth-controller is a DaemonSet controller, name it in").await;
    install_admission_policies(&fixture.cluster, &["--daemonset-controller-user", CONTROLLER_USER]).await;
    ds.runs_on(&["ash"]).await;
    ds.annotate_namespace(SELECTOR, "").await;
    ds.runs_on(&BOTH).await;
}

#[tokio::test]
async fn settings_that_cannot_be_held_are_refused() {
    let files = Scratch::new();
    let many: Value = (0..65).map(|number| exists(&format!("key-{number}"))).collect();
    let too_long = config_flag(&files.write("admission.json", configuration(&json!({}), &json!([]), &many)));
    for (flag, cause) in [
        ("--enable-admission-plugins=", "names no plugin"),
        ("--admission-control-config-file=absent.yaml", "absent.yaml"),
        (&too_long, "whitelist: it has more than 64 entries"),
    ] {
        assert_fails(berth(["manifests", "admission-policies", flag]), cause).await;
    }
}
