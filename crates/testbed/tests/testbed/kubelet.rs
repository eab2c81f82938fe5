use std::panic::AssertUnwindSafe;
use std::time::Duration;

use berth_testbed::*;
use futures_util::FutureExt;

fn bound(name: &str) -> Value {
    pod("default", name).pod_spec(json!({"nodeName": "n1"}))
}

async fn states(api: &Api) -> Vec<String> {
    let state = |pod: &Value| format!("{} {} {}", pod.name(), pod["status"]["phase"].as_str().unwrap(), pod.is_ready());
    api.list(POD, "default").await.iter().map(state).collect()
}

#[tokio::test]
async fn pods_meet_their_scripted_fates_and_the_history_has_every_step() {
    let mut cluster = Cluster::start().await;
    let api = &cluster.api().clone();
    api.create(pod("default", "unbound")).await;
    let history = PodHistory::record(api, "default").await;
    let kubelet = Kubelet::scripted(api, |pod| match pod.name() {
        "fails" => PodState::Failed,
        "held" => PodState::HoldDeletion,
        "slow" => PodState::Unready,
        _ => PodState::Ready,
    });
    api.create_all(["fails", "held", "slow", "swift"].map(bound)).await;
    let unbound = "unbound Pending false";
    let scripted = ["fails Failed false", "held Running true", "slow Running false", "swift Running true", unbound];
    eventually_eq("the script is followed", scripted, async || states(api).await).await;
    assert!(api.get(POD, "default/held").await.condition("Ready").unwrap()["lastTransitionTime"].is_string());
    assert!(cluster.kubectl(["get", "pod", "held"]).run().await.success().contains("1/1"));

    api.delete(POD, "default/held").await;
    api.delete(POD, "default/swift").await;
    eventually_eq("a deletion is finished", None, async || api.find(POD, "default/swift").await).await;
    let held = async || api.find(POD, "default/held").await.is_some();
    consistently_eq("the other is held", Duration::from_millis(400), true, held).await;

    kubelet.script(|_| PodState::Ready);
    let swapped = ["fails Failed false", "slow Running true", unbound];
    eventually_eq("the new script is followed", swapped, async || states(api).await).await;

    assert_eq!(history.created().await.len(), 4);
    assert_eq!(history.deleted().await.iter().map(Object::name).collect::<Vec<_>>(), ["held", "swift"]);
    history.assert_always("the first pod exists", |pods| pods.iter().any(|pod| pod.name() == "unbound")).await;
    let briefly_false = history.assert_always("there are under five", |pods| pods.len() < 5);
    let panic = AssertUnwindSafe(briefly_false).catch_unwind().await.unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("there are under five. After Created default/"));

    let mut last = api.create(node("n1")).await;
    for _ in 0..2 {
        kubelet.heartbeat().await;
        let now = api.get(NODE, "n1").await;
        assert!(now.is_ready() && now.condition("Ready") != last.condition("Ready"));
        last = now;
    }

    cluster.restart_api_server().await;
    api.create(bound("late")).await;
    eventually_eq("it carries on after a restart", true, async || api.get(POD, "default/late").await.is_ready()).await;
}
