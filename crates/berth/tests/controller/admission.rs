//! Pods follow Kubernetes' own admission plugins.

use berth_testbed::*;

use crate::common::*;

async fn assert_exactly(fixture: &TakeoverFixture, ds: &TestDaemonSet, before: &Requests, nodes: &[String]) {
    assert!(fixture.rollout(ds, "status").await.contains("successfully rolled out"));
    ds.settles_on(nodes).await;
    let made = fixture.writes_since(before).await.resource("pods").real();
    assert_eq!((made.pods_created(), made.total()), (nodes.len() as u64, nodes.len() as u64), "{made:?}");
}

#[tokio::test]
async fn five_of_a_thousand_nodes_get_five_pods_and_then_nothing_is_written() {
    let fixture = TakeoverFixture::new(nodes(1000, 5)).await;
    let ds = fixture.daemon_set_in(namespace("orchard").annotation(SELECTOR, "pool=red")).await;
    let _berth = fixture.berth(&[]).await;
    let before = fixture.api().requests().await;
    ds.create().await;
    assert_exactly(&fixture, &ds, &before, &names(5)).await;
    assert_eq!(fixture.writes_since(&before).await.dry_runs().total(), 2);

    let message = "Admission removed 995 nodes and added 0: node selector pool=red";
    assert_eq!(ds.condition("AdmissionAdjusted", "").await, message);
    assert_eq!(ds.event("AdmissionAdjusted", message).await["type"], "Warning");
    let saved = &ds.revisions().await[0]["metadata"]["annotations"]["berth.dev/admission"];
    assert!(saved.as_str().unwrap().contains(r#""nodeSelector":{"pool":"red"}"#), "{saved}");

    let settled = fixture.quiet().await;
    fixture.kubelet.heartbeat().await;
    for name in names(10) {
        fixture.api().patch(NODE, &name, json!({}).label("rack", "7")).await;
    }
    consistently_eq("nothing is written", A_WHILE, 0, async || fixture.writes_since(&settled).await.total()).await;

    // A changing count is no reason for another probe or another event.
    fixture.set_pool("n0005", "red").await;
    ds.settles_on(&names(6)).await;
    ds.condition("AdmissionAdjusted", "removed 994 nodes").await;
    fixture.quiet().await;
    assert_eq!(fixture.writes_since(&settled).await.dry_runs().total(), 0);
    assert_eq!(ds.events("AdmissionAdjusted").await.len(), 1);
}

#[tokio::test]
async fn added_tolerations_open_nodes() {
    let tainted = |pool: &'static str, key: &'static str| {
        names(10)
            .into_iter()
            .map(move |name| node(&format!("{pool}-{name}")).label("pool", pool).taint(key, "", "NoSchedule"))
    };
    let builder = Cluster::builder().plugins(["PodTolerationRestriction", "ExtendedResourceToleration"]);
    let gpus = json!({"status": {"capacity": {"example.com/gpu": "1"}, "allocatable": {"example.com/gpu": "1"}}});
    let gpu_nodes = tainted("gpu", "example.com/gpu").map(|node| node.merge(gpus.clone()));
    let fixture = TakeoverFixture::on(builder, tainted("fenced", "fence").chain(gpu_nodes)).await;
    let _berth = fixture.berth(&[]).await;
    let of = |pool: &str| names(10).iter().map(|name| format!("{pool}-{name}")).collect::<Vec<_>>();

    let by_default = namespace("defaults").annotation(DEFAULTS, r#"[{"key":"fence","operator":"Exists"}]"#);
    let (ds, before) = (fixture.daemon_set_in(by_default).await, fixture.api().requests().await);
    ds.create().await;
    assert_exactly(&fixture, &ds, &before, &of("fenced")).await;
    ds.condition("AdmissionAdjusted", "removed 0 nodes and added 10: toleration fence").await;

    let (gpu, before) = (fixture.daemon_set("gpu").await, fixture.api().requests().await);
    let mut manifest = gpu.manifest();
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {"example.com/gpu": 1}});
    fixture.api().create(manifest).await;
    assert_exactly(&fixture, &gpu, &before, &of("gpu")).await;

    // A toleration granted centrally brings an unchanged DaemonSet to a newly tainted node.
    fixture.api().create(node("gated").taint("gate.example/net", "", "NoSchedule")).await;
    let both = r#"[{"key":"fence","operator":"Exists"},{"key":"gate.example/net","operator":"Exists"}]"#;
    ds.annotate_namespace(DEFAULTS, both).await;
    ds.settles_on(&[of("fenced"), vec!["gated".into()]].concat()).await;
    ds.assert_no_bound_pod_was_deleted().await;
}

#[tokio::test]
async fn a_runtime_class_selects_and_tolerates_on_a_default_cluster() {
    let fenced = |(index, node): (usize, Value)| if index < 3 { node.taint("fence", "on", "NoSchedule") } else { node };
    let fixture = TakeoverFixture::new(nodes(10, 3).into_iter().enumerate().map(fenced)).await;
    let scheduling = json!({"nodeSelector": {"pool": "red"}, "tolerations": [exists("fence")]});
    fixture.api().create(runtime_class("boxed", &scheduling)).await;
    let ds = fixture.daemon_set("orchard").await;
    let _berth = fixture.berth(&[]).await;
    let before = fixture.api().requests().await;
    ds.create_with(json!({"runtimeClassName": "boxed"})).await;
    assert_exactly(&fixture, &ds, &before, &names(3)).await;
    ds.condition("AdmissionAdjusted", "removed 7 nodes and added 3: node selector pool=red; toleration fence").await;

    fixture.api().patch(RUNTIME_CLASS, "boxed", json!({"scheduling": {"nodeSelector": null}})).await;
    ds.settles_on(&names(10)).await;
    assert_eq!(ds.created().await, 10);
}

#[tokio::test]
async fn a_cluster_default_selector_that_no_object_shows_is_followed() {
    let files = Scratch::new();
    let builder = Cluster::builder().flag(selector_config(&files, &json!({"clusterDefaultNodeSelector": "pool=red"})));
    let fixture = TakeoverFixture::on(builder, two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let (plain, exempt) =
        (fixture.daemon_set("plain").await, fixture.daemon_set_in(namespace("exempt").annotation(SELECTOR, "")).await);
    plain.create().await;
    exempt.create().await;
    plain.settles_on(&["ash"]).await;
    exempt.settles_on(&BOTH).await;
    assert_eq!(plain.created().await, 1);
    assert_eq!(exempt.get().await["status"]["conditions"], Value::Null);
}

#[tokio::test]
async fn a_pod_is_its_template_whole_with_what_the_stock_controller_adds() {
    // A field that even the newest released API types have only behind a feature gate.
    let newest = Release::selected().unwrap() == "1.34".parse().unwrap();
    let gate = newest.then_some("--feature-gates=HostnameOverride=true");
    let fixture =
        TakeoverFixture::on(gate.into_iter().fold(Cluster::builder(), ClusterBuilder::flag), [node("ash")]).await;
    let preferred = json!([{"weight": 1, "preference": in_pool("red")}]);
    let spec = json!({
        "hostnameOverride": newest.then_some("from-the-future"),
        "terminationGracePeriodSeconds": 9_007_199_254_740_993_i64,
        "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
    });
    let meta = json!({"spec": {"template": {"metadata": {"annotations": {"note": "a<b"}, "finalizers": ["example.com/keep"]}}}});
    let made_by = async |name: &str| {
        let ds = fixture.daemon_set(name).await;
        fixture.api().create(ds.manifest().pod_spec(spec.clone()).merge(meta.clone())).await;
        ds.settles_on(&["ash"]).await;
        (ds.pod_on("ash").await, ds.get().await, ds.revisions().await.remove(0))
    };
    let stock = fixture.stock();
    let (theirs, their_set, their_revision) = made_by("theirs").await;
    drop(stock);
    let _berth = fixture.berth(&[]).await;
    let (ours, set, revision) = made_by("ours").await;

    assert_eq!(ours["spec"], theirs["spec"]);
    assert_eq!(ours["spec"]["hostnameOverride"], spec["hostnameOverride"]);
    assert_eq!(set["status"], their_set["status"]);
    assert_eq!((&revision["data"], &revision["revision"]), (&their_revision["data"], &their_revision["revision"]));
    let (meta, their_meta) = (&ours["metadata"], &theirs["metadata"]);
    let hash = &revision["metadata"]["labels"][HASH];
    assert_eq!(meta["labels"], their_meta["labels"].clone().merge(json!({HASH: hash})));
    assert_eq!(meta["annotations"], json!({"note": "a<b", "berth.dev/node": "ash"}));
    assert_eq!((&meta["generateName"], &meta["finalizers"]), (&their_meta["generateName"], &their_meta["finalizers"]));
    let owners = json!([their_meta["ownerReferences"][0].clone().merge(json!({"uid": set.uid()}))]);
    assert_eq!((&meta["ownerReferences"], &revision["metadata"]["ownerReferences"]), (&owners, &owners));
    assert_eq!(revision.name(), format!("agent-{}", hash.as_str().unwrap()));
}
