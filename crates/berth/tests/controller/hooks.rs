//! Third-party webhooks of the awkward kinds. Each case has its own namespace and hook.

use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;

type Script = fn(&Review) -> Verdict;

fn edited(review: &Review, spec: Value) -> Verdict {
    Verdict::Mutate(review.object.clone().pod_spec(spec))
}

fn select(review: &Review, pool: &str) -> Verdict {
    edited(review, json!({"nodeSelector": {"pool": pool}}))
}

fn terms(review: &Review) -> Vec<Value> {
    let required = &review.object["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    required["nodeSelectorTerms"].as_array().cloned().unwrap_or_default()
}

fn replace_affinity(review: &Review) -> Verdict {
    edited(review, requiring(&[in_pool("red")]))
}

fn has_hostname_selector(review: &Review) -> bool {
    review.object["spec"]["nodeSelector"]["kubernetes.io/hostname"].is_string()
}

fn deny(why: &str) -> Verdict {
    Verdict::Deny(why.into())
}

struct Case {
    name: &'static str,
    operations: &'static [&'static str],
    script: Script,
    /// The first so many of the eight nodes.
    nodes: usize,
    /// The most pods that may be made in vain, anchors aside. With none, there are no anchors either.
    spare: usize,
    /// The most pods that may lose their pin unnoticed, and be bound to another node that the hook allows.
    strays: usize,
}

const fn case(name: &'static str, nodes: usize, spare: usize, script: Script) -> Case {
    Case { name, operations: &["CREATE"], script, nodes, spare, strays: 0 }
}

/// Of eight nodes, three are red, four are blue, and the last is blue and fenced.
async fn run(cases: &[Case]) {
    let mut nodes = nodes(8, 3);
    nodes[7] = nodes[7].take().taint("fence", "on", "NoSchedule");
    let fixture = TakeoverFixture::new(nodes).await;
    let mut running = Vec::new();
    for case in cases {
        let hook = Webhook::mutating(case.name).namespace(case.name).operations(case.operations);
        running.push((case, fixture.daemon_set(case.name).await, hook.start(fixture.api(), case.script).await));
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
        let anchors =
            created.iter().filter(|pod| pod["spec"]["schedulingGates"][0]["name"] == "berth.dev/probe").count();
        let others = created.len() - anchors;
        // A probe takes three anchors at most, and a surprise two probes and a second look.
        let most_anchors = if case.spare == 0 { 0 } else { 9 };
        assert!(
            others <= case.nodes + case.spare && anchors <= most_anchors,
            "{}: {others} pods, {anchors} anchors",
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
    run(&[
        case("honest", 3, 0, |review| select(review, "red")),
        case("refuses", 3, 1, |review| if review.dry_run { deny("no dry runs") } else { select(review, "red") }),
        case("fails", 3, 1, |review| if review.dry_run { Verdict::Fail } else { select(review, "red") }),
        case("skips", 3, 8, |review| if review.dry_run { Verdict::Allow } else { select(review, "red") }),
        case("lies", 3, 2, |review| select(review, if review.dry_run { "blue" } else { "red" })),
        case(
            "narrows-only-dry-runs",
            7,
            1,
            |review| if review.dry_run { select(review, "red") } else { Verdict::Allow },
        ),
        case("tolerates-only-for-real", 8, 1, |review| {
            let mut tolerations = review.object["spec"]["tolerations"].as_array().unwrap().clone();
            tolerations.extend((!review.dry_run).then(|| json!({"key": "fence", "operator": "Exists"})));
            edited(review, json!({"tolerations": tolerations}))
        }),
        case("wants-a-pin", 3, 0, |review| {
            if review.object.target_node().is_none() { deny("pin it") } else { select(review, "red") }
        }),
    ])
    .await;
}

#[tokio::test]
async fn hooks_that_edit_affinity() {
    run(&[
        case(
            "if-absent",
            7,
            0,
            |review| if terms(review).is_empty() { replace_affinity(review) } else { Verdict::Allow },
        ),
        case("narrows", 3, 0, |review| {
            let own = terms(review).pop().unwrap_or(json!({}));
            edited(review, requiring(&[own.merge(in_pool("red"))]))
        }),
        case("replaces", 3, 0, replace_affinity),
        case("removes", 7, 0, |review| edited(review, json!({"affinity": null}))),
        case("appends", 3, 0, |review| edited(review, requiring(&[terms(review), vec![in_pool("red")]].concat()))),
        Case { operations: &["CREATE", "UPDATE"], ..case("replaces-on-update-too", 3, 0, replace_affinity) },
        case("forbids-hostname", 3, 0, |review| {
            if has_hostname_selector(review) { deny("no hostnames") } else { replace_affinity(review) }
        }),
        Case {
            strays: 1,
            ..case("replaces-only-for-real", 3, 2, |review| {
                if review.dry_run { select(review, "red") } else { replace_affinity(review) }
            })
        },
        case("only-pinned", 3, 0, |review| {
            if review.object.target_node().is_some() { select(review, "red") } else { Verdict::Allow }
        }),
        case("follows-the-node", 7, 0, |review| match review.object.target_node() {
            Some(node) => select(review, if node < "n0003" { "red" } else { "blue" }),
            None => Verdict::Allow,
        }),
    ])
    .await;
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
    eventually_eq("both anchors exist", 2, async || ds.pods().await.len()).await;
    berth.stop(Signal::KILL).await;
    let pinned = ds.pods().await.into_iter().find(|pod| pod.target_node() == Some("ash")).unwrap();

    let _berth = fixture.berth(&[]).await;
    ds.settles_on(&["ash"]).await;
    assert_eq!(ds.pod_on("ash").await.uid(), pinned.uid());
}
