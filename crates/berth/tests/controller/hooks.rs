//! Third-party webhooks of the awkward kinds. Each case has its own namespace and hook.

use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::awkward_webhooks::*;
use crate::common::*;

/// `plan --live` makes dry runs only, and finds what they lead to.
async fn assert_live_plan(fixture: &TakeoverFixture, case: &Case, ds: &TestDaemonSet) {
    let plan = berth(["plan", "--live", "-f", "-", "-o", "json"]).flag("--kubeconfig", fixture.cluster.kubeconfig());
    let plan: Value = serde_json::from_str(&plan.stdin(ds.manifest().to_string()).run().await.success()).unwrap();
    let found = &plan["workloads"][0];
    match case.by_dry_runs.clone() {
        Some(nodes) => assert_eq!(found["nodes"], json!(names(8)[nodes]), "{}: {found}", case.name),
        None => assert!(found["admitted"] != true && found["reasons"].to_string().contains(case.name), "{found}"),
    }
}

async fn run(cases: &[Case]) {
    let fixture = TakeoverFixture::new(eight_nodes()).await;
    let mut running = Vec::new();
    for case in cases {
        let (ds, hook) = (fixture.daemon_set(case.name).await, case.start(fixture.api()).await);
        assert_live_plan(&fixture, case, &ds).await;
        running.push((case, ds, hook));
    }
    let berth = fixture.berth(&[]).await;
    join_all(running.iter().map(async |(case, ds, _)| {
        ds.create().await;
        ds.settles_on(&names(case.nodes)).await;
    }))
    .await;
    fixture.quiet().await;
    berth.stop(Signal::TERM).await.success();
    for (case, ds, _) in &running {
        ds.runs_on(&names(case.nodes)).await;
        ds.assert_no_bound_pod_was_deleted().await;
        let created = ds.history.created().await;
        let probes = created.iter().filter(|pod| is_probe_pod(pod)).count();
        let others = created.len() - probes;
        // A probe takes three gated pods at most, and a mismatch causes two probes and a follow-up.
        let most_probes = if case.spare == 0 { 0 } else { 9 };
        assert!(
            others <= case.nodes + case.spare && probes <= most_probes,
            "{}: {others} pods, {probes} probe pods",
            case.name
        );
        let on_target = |pods: &[&Value]| {
            pods.iter().filter(|pod| pod.node_name().is_some_and(|node| pod.target_node() != Some(node))).count()
                <= case.strays
        };
        ds.history.assert_always("pods are bound only to the node that they are for", on_target).await;
    }
}

#[tokio::test]
async fn hooks_that_treat_dry_runs_otherwise() {
    run(&that_treat_dry_runs_otherwise()).await;
}

#[tokio::test]
async fn hooks_that_edit_affinity() {
    run(&that_edit_affinity()).await;
}

#[tokio::test]
async fn a_gate_pins_where_hostnames_are_shared_and_is_never_lifted_from_an_unpinned_pod() {
    let twin = |node: Value| node.label("kubernetes.io/hostname", "localhost");
    let fixture = TakeoverFixture::new(nodes(4, 3).into_iter().map(twin)).await;
    let (once, always) = (fixture.daemon_set("once").await, fixture.daemon_set("always").await);
    let _once = Webhook::mutating("once").namespace("once").start(fixture.api(), replace_affinity).await;
    let hook = Webhook::mutating("always").namespace("always").operations(&["CREATE", "UPDATE"]);
    let hook = hook.start(fixture.api(), replace_affinity).await;
    let berth = fixture.berth(&[]).await;
    once.create().await;
    always.create().await;

    once.settles_on(&names(3)).await;
    assert_eq!(once.created().await, 3);
    always.condition("AdmissionRefused", "admission undoes the pin").await;
    berth.stop(Signal::TERM).await.success();
    always.history.assert_always("no pod is bound", |pods| pods.iter().all(|pod| pod.node_name().is_none())).await;
    assert_eq!(always.pods().await, [] as [Value; 0], "a clean shutdown leaves no gated pod");

    hook.remove().await;
    let _berth = fixture.berth(&[]).await;
    always.settles_on(&names(4)).await;
    always.loses_condition("AdmissionRefused").await;
}

#[tokio::test]
async fn a_hook_that_answers_differently_each_time_costs_no_running_pod() {
    let fixture = TakeoverFixture::new(nodes(6, 3)).await;
    let (noisy, fickle) = (fixture.daemon_set("noisy").await, fixture.daemon_set("fickle").await);
    let mut count = 0;
    let nonces = move |review: &Review| {
        count += 1;
        edited(review, json!({"nodeSelector": {"pool": "red"}, "tolerations": [{"key": format!("nonce-{count}")}]}))
    };
    let _hook = Webhook::mutating("noisy").namespace("noisy").start(fixture.api(), nonces).await;
    let mut rng = fastrand::Rng::with_seed(7);
    // Each node's pods are spoiled twice at most, so that the test's length does not hang on luck.
    let mut spoiled = Vec::new();
    let coin = move |review: &Review| {
        let [tossed, other] = if rng.bool() { ["red", "blue"] } else { ["blue", "red"] };
        let misses = |node: &&str| !review.dry_run && (*node < "n0003") != (tossed == "red");
        let Some(node) = review.object.target_node().filter(misses) else { return select(review, tossed) };
        spoiled.push(node.to_owned());
        select(review, if spoiled.iter().filter(|own| *own == node).count() > 2 { other } else { tossed })
    };
    let coin = Webhook::mutating("fickle").namespace("fickle").start(fixture.api(), coin).await;
    let _berth = fixture.berth(&["--probe-interval=1s"]).await;
    noisy.create().await;
    fickle.create().await;

    noisy.settles_on(&names(3)).await;
    fickle.runs_on(&names(6)).await;
    let (asked, made) = (coin.reviews().len(), fickle.created().await);
    eventually("it is asked ten times more", async || {
        (coin.reviews().len() > asked + 10).then_some(()).ok_or("not yet")
    })
    .await;
    assert_eq!((noisy.created().await, fickle.created().await), (3, made));
    noisy.assert_no_bound_pod_was_deleted().await;
    fickle.assert_no_bound_pod_was_deleted().await;
}

#[tokio::test]
async fn gated_pods_left_by_a_crash_are_finished_or_removed() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let ds = fixture.daemon_set("orchard").await;
    let script = |review: &Review| if review.dry_run { deny("no dry runs") } else { select(review, "red") };
    let _hook = Webhook::mutating("shy").start(fixture.api(), script).await;
    let proxy = Proxy::start_as(&fixture.cluster, &fixture.user).await;
    let is_cleanup = |request: &ProxyRequest| {
        request.resource() == "pods" && [Method::PATCH, Method::DELETE].contains(&request.method)
    };
    proxy.script(move |request| if is_cleanup(request) { Fault::Reject(504) } else { Fault::Pass });
    let berth = started(TakeoverFixture::program(&proxy)).await;
    ds.create().await;
    eventually_eq("both probe pods exist", 2, async || ds.pods().await.len()).await;
    berth.stop(Signal::KILL).await;
    let pinned = ds.pods().await.into_iter().find(|pod| pod.target_node() == Some("ash")).unwrap();

    let _berth = fixture.berth(&[]).await;
    ds.settles_on(&["ash"]).await;
    assert_eq!(ds.pod_on("ash").await.uid(), pinned.uid());
}
