//! A failed probe removes no pod, and a pod that is refused on one node delays no other node.

use berth_testbed::*;

use crate::common::*;

#[tokio::test]
async fn a_full_quota_shows_in_status_and_backs_off_as_a_whole() {
    let fixture = TakeoverFixture::new(nodes(60, 0)).await;
    let (ds, other) = (fixture.daemon_set("orchard").await, fixture.daemon_set("other").await);
    fill_quota(fixture.api(), &ds.namespace, 0).await;
    let _berth = fixture.berth(&[]).await;
    let before = fixture.api().requests().await;
    ds.create().await;
    other.create().await;

    ds.reports(json!({"desiredNumberScheduled": 60, "numberUnavailable": 60, "currentNumberScheduled": 0})).await;
    ds.condition("AdmissionRefused", "exceeded quota").await;
    ds.event("FailedCreate", r#"Error creating: pods "agent-" is forbidden: exceeded quota"#).await;
    other.settles_on(&names(60)).await;
    fixture.quiet().await;
    let refused = fixture.writes_since(&before).await.code(403).total();
    assert!(refused < 40, "{refused} calls were refused, as if each node were tried");
    assert_eq!((ds.events("AdmissionRefused").await.len(), ds.events("FailedCreate").await.len()), (1, 1));

    fixture.api().delete(RESOURCE_QUOTA, "orchard/pods").await;
    ds.settles_on(&names(60)).await;
    ds.loses_condition("AdmissionRefused").await;
}

#[tokio::test]
async fn a_restart_at_full_quota_keeps_the_answer_or_reads_it_from_the_pods() {
    let fixture = TakeoverFixture::new(nodes(6, 2)).await;
    let confined = |name| namespace(name).annotation(SELECTOR, "pool=red");
    let (saved, unsaved) =
        (fixture.daemon_set_in(confined("saved")).await, fixture.daemon_set_in(confined("unsaved")).await);
    let berth = fixture.berth(&[]).await;
    for ds in [&saved, &unsaved] {
        ds.create().await;
        ds.settles_on(&names(2)).await;
        fill_quota(fixture.api(), &ds.namespace, 2).await;
    }
    berth.stop(Signal::TERM).await.success();
    let forget = json!({"metadata": {"annotations": {"berth.dev/admission": null}}});
    fixture.api().patch(CONTROLLER_REVISION, &unsaved.revisions().await[0].key(), forget).await;

    let port = Port::reserve();
    let _berth = fixture.berth(&[&format!("--metrics-listen={}", port.address())]).await;
    for (ds, reason) in [(&saved, "Probed"), (&unsaved, "Assumed")] {
        // No pod is lacking, so the refused probe is no cause for alarm.
        let series = format!(r#"berth_daemonset_probe_refused{{namespace="{}",daemonset="agent"}} 0"#, ds.namespace);
        eventually_eq("it has been probed", true, async || monitor(&port, "/metrics").await.contains(&series)).await;
        let adjusted = async || ds.get().await.condition("AdmissionAdjusted").unwrap()["reason"].clone();
        eventually_eq("the result is kept or assumed", json!(reason), adjusted).await;
        ds.settles_on(&names(2)).await;
    }
    fixture.quiet().await;
    assert_eq!(saved.get().await.condition("AdmissionRefused"), None);
    assert_eq!((saved.created().await, unsaved.created().await), (2, 2));

    // Each old pod makes room for its successor, so a rollout gets through a full quota.
    let _quota = fixture.cluster.controller_manager(["resourcequota"]).spawn();
    saved.set_image("new").await;
    saved.settles_on(&names(2)).await;
    assert_eq!(saved.count_image("new").await, 2);
    saved.assert_stayed_in_budget(2, 1).await;
    unsaved.assert_no_bound_pod_was_deleted().await;
}

#[tokio::test]
async fn a_refused_node_backs_off_alone_until_it_changes() {
    let fixture = TakeoverFixture::new(nodes(8, 0)).await;
    let (refusing, spoiling) = (fixture.daemon_set("refusing").await, fixture.daemon_set("spoiling").await);
    // The refused nodes include those that the probe and the first batch of creates try first.
    let is_picked = |review: &Review| matches!(review.object.target_node(), Some("n0000" | "n0006" | "n0007"));
    let refuse =
        move |review: &Review| if is_picked(review) { Verdict::Deny("not there".into()) } else { Verdict::Allow };
    let spoil = move |review: &Review| {
        let selector = is_picked(review).then(|| json!({"pool": "none"}));
        Verdict::Mutate(review.object.clone().pod_spec(json!({"nodeSelector": selector})))
    };
    let hook = Webhook::validating("refuse").namespace("refusing").start(fixture.api(), refuse).await;
    let _hook = Webhook::mutating("spoil").namespace("spoiling").start(fixture.api(), spoil).await;
    // Affinity that only the unpinned probe gets must not confine the DaemonSet to the refused nodes.
    let if_absent = |review: &Review| {
        let picked = among("kubernetes.io/hostname", &["n0000", "n0006", "n0007"]);
        let edited = review.object.clone().pod_spec(requiring(&[picked]));
        if review.object.target_node().is_some() { Verdict::Allow } else { Verdict::Mutate(edited) }
    };
    let _if_absent = Webhook::mutating("if-absent").namespace("refusing").start(fixture.api(), if_absent).await;
    let _berth = fixture.berth(&[]).await;
    refusing.create().await;
    spoiling.create().await;

    for (ds, why) in [(&refusing, "not there"), (&spoiling, "node selector pool=none")] {
        assert!(ds.condition("AdmissionRefused", "for node n0000 and 2 more").await.contains(why));
        ds.reports(json!({"desiredNumberScheduled": 8, "numberAvailable": 5})).await;
        ds.runs_on(&names(6)[1..]).await;
        ds.assert_no_bound_pod_was_deleted().await;
    }
    fixture.quiet().await;
    let gated = |review: &&Review| is_picked(review) && review.object["spec"]["schedulingGates"].is_array();
    assert_eq!(hook.reviews().iter().filter(gated).count(), 0, "a gate is no way round a refusal");

    hook.script(|_| Verdict::Allow);
    for node in ["n0000", "n0006", "n0007"] {
        fixture.set_pool(node, "mended").await;
    }
    refusing.settles_on(&names(8)).await;
    refusing.loses_condition("AdmissionRefused").await;
}

#[tokio::test]
async fn a_template_that_admission_refuses_does_not_pass_for_rolled_out() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set_in(namespace("orchard").annotation(SELECTOR, "pool=red")).await;
    ds.create().await;
    ds.settles_on(&["ash"]).await;
    ds.patch(json!({}).pod_spec(json!({"nodeSelector": {"pool": "blue"}}))).await;
    ds.condition("AdmissionRefused", "conflicts with its namespace node label selector").await;
    ds.reports(json!({"desiredNumberScheduled": 1, "numberUnavailable": 1})).await;
}

#[tokio::test]
async fn pods_that_are_spoiled_after_their_creation_cause_no_hot_loop() {
    let fixture = TakeoverFixture::new([node("ash")]).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set("orchard").await;
    ds.create_with(json!({"schedulingGates": [{"name": "example.com/queue"}]})).await;
    let narrow = json!({"spec": {"schedulingGates": null, "nodeSelector": {"pool": "none"}}});
    let queue = eventually("the condition is set", async || {
        for pod in ds.pods().await {
            let _may_be_gone = fixture.api().patch(POD, &pod.key(), &narrow).result().await;
        }
        ds.get().await.condition("AdmissionRefused").cloned().ok_or("not yet")
    });
    assert!(queue.await["message"].as_str().unwrap().contains("changes the pod after its creation"));
}

#[tokio::test]
async fn a_hook_that_is_down_costs_no_pod() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let (closed, open) = (fixture.daemon_set("closed").await, fixture.daemon_set("open").await);
    let grant = |review: &Review| {
        let spec = json!({"nodeSelector": {"pool": "red"}, "tolerations": [exists("fence")]});
        Verdict::Mutate(review.object.clone().pod_spec(spec))
    };
    fixture.set_taint("ash", Some("NoExecute")).await;
    fixture.set_taint("elm", Some("NoExecute")).await;
    let mut hooks = [
        Webhook::mutating("closed").namespace("closed").start(fixture.api(), grant).await,
        Webhook::mutating("open").namespace("open").fail_open().start(fixture.api(), grant).await,
    ];
    let _berth = fixture.berth(&["--probe-interval=1s"]).await;
    for (ds, hook) in [&closed, &open].into_iter().zip(&mut hooks) {
        ds.create().await;
        ds.settles_on(&["ash"]).await;
        hook.take_down().await;
    }
    closed.condition("AdmissionRefused", "failed calling webhook").await;
    closed.settles_on(&["ash"]).await;
    open.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 1})).await;

    // While no node is eligible, even a rollout removes no pod.
    open.set_image("new").await;
    open.reports(json!({"desiredNumberScheduled": 1, "updatedNumberScheduled": 0, "numberMisscheduled": 1})).await;
    consistently_eq("its pod stays", A_WHILE, 0, async || open.history.deleted().await.len()).await;

    fixture.set_pool("elm", "red").await;
    closed.reports(json!({"desiredNumberScheduled": 2, "numberUnavailable": 1})).await;
    for (ds, hook) in [&closed, &open].into_iter().zip(&mut hooks) {
        hook.bring_up().await;
        ds.settles_on(&BOTH).await;
        ds.loses_condition("AdmissionRefused").await;
    }
    // If a hook comes back between a refused dry run and the gated pod that follows, that probe pod is created.
    let created = async |ds: &TestDaemonSet| ds.history.created().await.iter().filter(|pod| !is_probe_pod(pod)).count();
    assert_eq!((created(&closed).await, created(&open).await), (2, 3));
}

#[tokio::test]
async fn a_daemon_set_whose_calls_hang_or_whose_namespace_is_closing_holds_up_no_other() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let (hung, closing, fine) =
        (fixture.daemon_set("hung").await, fixture.daemon_set("closing").await, fixture.daemon_set("fine").await);
    let proxy = Proxy::start_as(&fixture.cluster, &fixture.user).await;
    proxy.script(|request| if request.path.contains("/hung/") { Fault::Hold } else { Fault::Pass });
    let _berth = started(TakeoverFixture::program(&proxy)).await;
    hung.create().await;
    closing.create().await;
    closing.settles_on(&BOTH).await;

    fixture.api().delete(NAMESPACE, "closing").await;
    eventually_refused("being terminated", || fixture.api().create(pod("closing", "test")).dry_run()).await;
    fixture.api().delete(POD, &closing.pod_on("ash").await.key()).await;
    closing.reports(json!({"desiredNumberScheduled": 2, "currentNumberScheduled": 1})).await;
    fine.create().await;
    fine.settles_on(&BOTH).await;
    fixture.quiet().await;
    assert_eq!(closing.get().await["status"]["conditions"], Value::Null);
    let attempts =
        proxy.requests().iter().filter(|request| request.creates_pod() && request.path.contains("/closing/")).count();
    assert!(attempts <= 3, "{attempts} creates for two nodes");
}

#[tokio::test]
async fn a_refused_deletion_is_reported_with_its_reason_and_tried_again() {
    let fixture = TakeoverFixture::on(Cluster::builder(), nodes(1, 1)).await;
    let ds = fixture.daemon_set_in(namespace("orchard")).await;
    fixture.api().create(ds.manifest()).await;
    let _berth = fixture.berth(&[]).await;
    ds.settles_on(&names(1)).await;

    let guard = Webhook::validating("guard").namespace("orchard").operations(&["DELETE"]);
    let guard = guard.start(fixture.api(), |_| Verdict::Deny("not during the harvest".into())).await;
    ds.set_image("new").await;
    ds.event("FailedDelete", "denied the request: not during the harvest").await;
    assert_eq!(ds.created().await, 1);

    guard.script(|_| Verdict::Allow);
    eventually_eq("the pod is replaced", 1, async || ds.count_image("new").await).await;
}
