//! Pods of other controllers, and of none. They start on `elm`, in the blue pool, before `ash` joins the red.

use crate::*;

const CONTROLLERS: [&str; 5] = ["deployment", "replicaset", "statefulset", "job", "disruption"];

fn workload(kind: &str, namespace: &str, name: &str, replicas: u32) -> Value {
    let spec = daemon_set(namespace, name).merge(json!({"kind": kind}));
    match kind {
        "Job" => spec
            .pod_spec(json!({"restartPolicy": "Never"}))
            .merge(json!({"apiVersion": "batch/v1", "spec": {"selector": null}})),
        _ => spec.merge(json!({"spec": {"replicas": replicas}})),
    }
}

fn on_elm(pod: Value) -> Value {
    pod.pod_spec(json!({"nodeName": "elm"}))
}

fn controlled_by(pod: Value, api_version: &str, kind: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "owner", "uid": "1", "controller": true});
    pod.merge(json!({"metadata": {"ownerReferences": [owner]}}))
}

async fn ready_nodes(api: &Api, namespace: &str, selector: &str) -> Vec<String> {
    let pods = api.list_labelled(POD, namespace, selector).await;
    pods.iter()
        .filter(|pod| pod.is_ready() && !pod.is_terminating())
        .filter_map(Object::node_name)
        .map(str::to_owned)
        .collect()
}

#[tokio::test]
async fn by_the_eviction_api() {
    let [ash, elm] = two_nodes();
    let fixture = TakeoverFixture::new([elm]).await;
    let (api, _controllers) = (fixture.api(), fixture.cluster.controller_manager(CONTROLLERS).spawn());
    let user = user_allowed(&fixture.cluster, "operator", documented_rules()).await;
    api.create_all(["shop", "left", "unenforced"].map(namespace)).await;
    let tolerant = json!({"tolerations": [exists("fence")]});
    api.create_all([
        workload("Deployment", "shop", "web", 2),
        workload("StatefulSet", "shop", "db", 1),
        workload("Job", "shop", "report", 1),
        on_elm(pod("left", "bare")),
        on_elm(pod("left", "static")).annotation("kubernetes.io/config.mirror", "1"),
        controlled_by(on_elm(pod("left", "orphan")), "apps/v1", "ReplicaSet"),
        controlled_by(on_elm(pod("left", "custom")), "example.com/v1", "Widget\u{1b}[2J"),
        workload("StatefulSet", "left", "refused", 1).pod_spec(json!({"nodeSelector": {"pool": "blue"}})),
        workload("StatefulSet", "left", "nowhere", 1).pod_spec(requiring(&[in_pool("blue")])),
        workload("Deployment", "unenforced", "web", 1).pod_spec(tolerant.clone()),
        pod("unenforced", "bare").pod_spec(tolerant),
    ])
    .await;
    eventually_eq("every pod runs", vec!["elm"; 12], async || ready_nodes(api, "", "").await).await;
    api.create(ash).await;
    select_pool(api, "shop", "red").await;
    select_pool(api, "left", "red").await;

    a_disruption_budget_holds(&fixture, &user).await;
    a_successor_of_the_same_name_is_not_evicted(&fixture, &user).await;
    pods_that_would_not_come_back_are_left(api, &user).await;

    api.patch(NAMESPACE, "unenforced", json!({}).annotation(WHITELIST, &listing(&["spot"]))).await;
    assert_reports(&evict(&user, "-n unenforced --yes -o json").run().await, 0, "name", &[]);
}

async fn a_disruption_budget_holds(fixture: &TakeoverFixture, user: &User) {
    let api = fixture.api();
    let budget = |available: u32| {
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "shop", "name": "web"},
            "spec": {"minAvailable": available, "selector": {"matchLabels": {"app": "web"}}},
        })
    };
    let history = PodHistory::record(api, "shop").await;
    let stored = api.apply(budget(2)).await;
    let healthy = async || api.get(Kind::of(&stored), "shop/web").await["status"]["currentHealthy"].take();
    eventually_eq("the budget is counted", 2, healthy).await;
    let refused = evict(user, "deploy/web -n shop --yes --timeout 1s -o json").run().await;
    let report = assert_reports(&refused, 1, "node", &["elm Left DisruptionBudget"; 2]);
    assert!(report["pods"][0]["reason"]["message"].as_str().unwrap().contains("disruption budget"), "{refused}");
    assert_eq!(history.deleted().await, [] as [Value; 0]);

    api.apply(budget(1)).await;
    assert_reports(&evict(user, "deploy/web -n shop --yes -o json").run().await, 0, "node", &["elm Removed"; 2]);
    eventually_eq("both have moved", ["ash"; 2], async || ready_nodes(api, "shop", "app=web").await).await;
    let serves = |pod: &&Value| pod.name().starts_with("web-") && pod.is_ready() && !pod.is_terminating();
    history.assert_always("one replica is ready", |pods| pods.iter().any(serves)).await;
    assert_eq!(history.deleted().await.len(), 2);

    assert_reports(&evict(user, "job/report -n shop --yes -o json").run().await, 0, "node", &["elm Removed"]);
}

async fn a_successor_of_the_same_name_is_not_evicted(fixture: &TakeoverFixture, user: &User) {
    let (api, proxy) = (fixture.api(), Proxy::start_as(&fixture.cluster, user).await);
    proxy.script(|request| if request.is_write() { Fault::Hold } else { Fault::Pass });
    let process = evict(&proxy, "pod/db-0 -n shop --yes -o json").spawn();
    eventually_eq("the eviction is held", true, async || proxy.requests().iter().any(ProxyRequest::is_write)).await;
    api.delete(POD, "shop/db-0").await;
    eventually_eq("it has moved", ["ash"], async || ready_nodes(api, "shop", "app=db").await).await;
    let successor = api.get(POD, "shop/db-0").await;
    proxy.release();
    assert_reports(&process.wait().await, 0, "name", &["db-0 Gone"]);
    let now = api.get(POD, "shop/db-0").await;
    assert!(now.uid() == successor.uid() && !now.is_terminating());
}

async fn pods_that_would_not_come_back_are_left(api: &Api, user: &User) {
    let history = PodHistory::record(api, "left").await;
    let expected = [
        "bare Left NoController",
        "custom Left UnknownController",
        "nowhere-0 Left SuccessorHasNoNode",
        "orphan Left NoController",
        "refused-0 Left SuccessorRefused",
        "static Left MirrorPod",
    ];
    assert_reports(&evict(user, "-n left --yes -o json").run().await, 1, "name", &expected);
    let table = evict(user, "-n left --yes").run().await.stdout;
    assert!(table.contains(r"Widget\u{1b}[2J") && !table.contains('\u{1b}'), "{table}");
    assert!(table.ends_with("Removed 0 of 6 pods outside the rules.\n"), "{table}");
    assert_eq!(history.deleted().await, [] as [Value; 0]);
}
