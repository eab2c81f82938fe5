//! Not knowing is not "no", and one refusal holds up nothing else.

use berth_testbed::*;

use crate::common::*;

#[tokio::test]
async fn a_full_quota_shows_in_status_and_backs_off_as_a_whole() {
    let stage = Stage::new(nodes(60, 0)).await;
    let (agent, other) = (stage.agent("orchard").await, stage.agent("other").await);
    fill_quota(stage.api(), &agent.namespace, 0).await;
    let _berth = stage.berth(&[]).await;
    let before = stage.api().requests().await;
    agent.create().await;
    other.create().await;

    agent.reports(json!({"desiredNumberScheduled": 60, "numberUnavailable": 60, "currentNumberScheduled": 0})).await;
    agent.condition("AdmissionRefused", "exceeded quota").await;
    agent.event("FailedCreate", r#"Error creating: pods "agent-" is forbidden: exceeded quota"#).await;
    other.settles_on(&names(60)).await;
    stage.quiet().await;
    let refused = stage.writes_since(&before).await.code(403).total();
    assert!(refused < 40, "{refused} calls were refused, as if each node were tried");
    assert_eq!((agent.events("AdmissionRefused").await.len(), agent.events("FailedCreate").await.len()), (1, 1));

    stage.api().delete(RESOURCE_QUOTA, "orchard/pods").await;
    agent.settles_on(&names(60)).await;
    agent.loses_condition("AdmissionRefused").await;
}

#[tokio::test]
async fn a_restart_at_full_quota_keeps_the_answer_or_reads_it_from_the_pods() {
    let stage = Stage::new(nodes(6, 2)).await;
    let confined = |name| namespace(name).annotation(SELECTOR, "pool=red");
    let (saved, unsaved) = (stage.agent_in(confined("saved")).await, stage.agent_in(confined("unsaved")).await);
    let berth = stage.berth(&[]).await;
    for agent in [&saved, &unsaved] {
        agent.create().await;
        agent.settles_on(&names(2)).await;
        fill_quota(stage.api(), &agent.namespace, 2).await;
    }
    berth.stop(Signal::TERM).await.success();
    let forget = json!({"metadata": {"annotations": {"berth.dev/admission": null}}});
    stage.api().patch(CONTROLLER_REVISION, &unsaved.revisions().await[0].key(), forget).await;

    let _berth = stage.berth(&[]).await;
    for (agent, reason) in [(&saved, "Probed"), (&unsaved, "Assumed")] {
        agent.condition("AdmissionRefused", "exceeded quota").await;
        agent.settles_on(&names(2)).await;
        assert_eq!(agent.get().await.condition("AdmissionAdjusted").unwrap()["reason"], reason);
    }
    stage.quiet().await;
    assert_eq!((saved.created().await, unsaved.created().await), (2, 2));

    // Each old pod makes room for its successor, so a rollout gets through a full quota.
    let _quota = stage.cluster.controller_manager(["resourcequota"]).spawn();
    saved.set_image("new").await;
    saved.settles_on(&names(2)).await;
    assert_eq!(saved.count_image("new").await, 2);
    saved.assert_stayed_in_budget(2, 1).await;
    unsaved.assert_no_bound_pod_was_deleted().await;
}

#[tokio::test]
async fn a_refused_node_backs_off_alone_until_it_changes() {
    let stage = Stage::new(nodes(8, 0)).await;
    let (refusing, spoiling) = (stage.agent("refusing").await, stage.agent("spoiling").await);
    // These include the nodes that a probe and a wave come to first.
    let is_picked = |review: &Review| matches!(target(&review.object), Some("n0000" | "n0006" | "n0007"));
    let refuse =
        move |review: &Review| if is_picked(review) { Verdict::Deny("not there".into()) } else { Verdict::Allow };
    let spoil = move |review: &Review| {
        let selector = is_picked(review).then(|| json!({"pool": "none"}));
        Verdict::Mutate(review.object.clone().pod_spec(json!({"nodeSelector": selector})))
    };
    let hook = Webhook::validating("refuse").namespace("refusing").start(stage.api(), refuse).await;
    let _hook = Webhook::mutating("spoil").namespace("spoiling").start(stage.api(), spoil).await;
    // Affinity that only the unpinned probe gets must not confine the DaemonSet to the refused nodes.
    let if_absent = |review: &Review| {
        let picked = among("kubernetes.io/hostname", &["n0000", "n0006", "n0007"]);
        let edited = review.object.clone().pod_spec(requiring(&[picked]));
        if target(&review.object).is_some() { Verdict::Allow } else { Verdict::Mutate(edited) }
    };
    let _if_absent = Webhook::mutating("if-absent").namespace("refusing").start(stage.api(), if_absent).await;
    let _berth = stage.berth(&[]).await;
    refusing.create().await;
    spoiling.create().await;

    for (agent, why) in [(&refusing, "not there"), (&spoiling, "node selector pool=none")] {
        assert!(agent.condition("AdmissionRefused", "for node n0000 and 2 more").await.contains(why));
        agent.reports(json!({"desiredNumberScheduled": 8, "numberAvailable": 5})).await;
        agent.runs_on(&names(6)[1..]).await;
        agent.assert_no_bound_pod_was_deleted().await;
    }
    stage.quiet().await;
    let gated = |review: &&Review| is_picked(review) && review.object["spec"]["schedulingGates"].is_array();
    assert_eq!(hook.reviews().iter().filter(gated).count(), 0, "a gate is no way round a refusal");

    hook.script(|_| Verdict::Allow);
    for node in ["n0000", "n0006", "n0007"] {
        stage.set_pool(node, "mended").await;
    }
    refusing.settles_on(&names(8)).await;
    refusing.loses_condition("AdmissionRefused").await;
}

#[tokio::test]
async fn a_template_that_admission_refuses_does_not_pass_for_rolled_out() {
    let stage = Stage::new(two_nodes()).await;
    let _berth = stage.berth(&[]).await;
    let agent = stage.agent_in(namespace("orchard").annotation(SELECTOR, "pool=red")).await;
    agent.create().await;
    agent.settles_on(&["ash"]).await;
    agent.patch(json!({}).pod_spec(json!({"nodeSelector": {"pool": "blue"}}))).await;
    agent.condition("AdmissionRefused", "conflicts with its namespace node label selector").await;
    agent.reports(json!({"desiredNumberScheduled": 1, "numberUnavailable": 1})).await;
}

#[tokio::test]
async fn pods_that_are_spoiled_after_their_creation_cause_no_hot_loop() {
    let stage = Stage::new([node("ash")]).await;
    let _berth = stage.berth(&[]).await;
    let agent = stage.agent("orchard").await;
    agent.create_with(json!({"schedulingGates": [{"name": "example.com/queue"}]})).await;
    let narrow = json!({"spec": {"schedulingGates": null, "nodeSelector": {"pool": "none"}}});
    let queue = eventually("the condition is set", async || {
        for pod in agent.pods().await {
            let _may_be_gone = stage.api().patch(POD, &pod.key(), &narrow).result().await;
        }
        agent.get().await.condition("AdmissionRefused").cloned().ok_or("not yet")
    });
    assert!(queue.await["message"].as_str().unwrap().contains("changes the pod after its creation"));
}

#[tokio::test]
async fn a_hook_that_is_down_costs_no_pod() {
    let stage = Stage::new(two_nodes()).await;
    let (closed, open) = (stage.agent("closed").await, stage.agent("open").await);
    let grant = |review: &Review| {
        let spec = json!({"nodeSelector": {"pool": "red"}, "tolerations": [exists("fence")]});
        Verdict::Mutate(review.object.clone().pod_spec(spec))
    };
    stage.set_taint("ash", Some("NoExecute")).await;
    stage.set_taint("elm", Some("NoExecute")).await;
    let mut hooks = [
        Webhook::mutating("closed").namespace("closed").start(stage.api(), grant).await,
        Webhook::mutating("open").namespace("open").fail_open().start(stage.api(), grant).await,
    ];
    let _berth = stage.berth(&["--probe-interval=1s"]).await;
    for (agent, hook) in [&closed, &open].into_iter().zip(&mut hooks) {
        agent.create().await;
        agent.settles_on(&["ash"]).await;
        hook.take_down().await;
    }
    closed.condition("AdmissionRefused", "failed calling webhook").await;
    closed.settles_on(&["ash"]).await;
    open.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 1})).await;

    // Not even a rollout acts on "no node at all".
    open.set_image("new").await;
    open.reports(json!({"desiredNumberScheduled": 0, "numberMisscheduled": 1})).await;
    consistently_eq("its pod stays", A_WHILE, 0, async || open.history.deleted().await.len()).await;

    stage.set_pool("elm", "red").await;
    closed.reports(json!({"desiredNumberScheduled": 2, "numberUnavailable": 1})).await;
    for (agent, hook) in [&closed, &open].into_iter().zip(&mut hooks) {
        hook.bring_up().await;
        agent.settles_on(&BOTH).await;
        agent.loses_condition("AdmissionRefused").await;
    }
    assert_eq!((closed.created().await, open.created().await), (2, 3));
}

#[tokio::test]
async fn a_daemon_set_whose_calls_hang_or_whose_namespace_is_closing_holds_up_no_other() {
    let stage = Stage::new(two_nodes()).await;
    let (hung, closing, fine) = (stage.agent("hung").await, stage.agent("closing").await, stage.agent("fine").await);
    let proxy = Proxy::start_as(&stage.cluster, &stage.user).await;
    proxy.script(|request| if request.path.contains("/hung/") { Fault::Hold } else { Fault::Pass });
    let _berth = started(Stage::program(&proxy)).await;
    hung.create().await;
    closing.create().await;
    closing.settles_on(&BOTH).await;

    stage.api().delete(NAMESPACE, "closing").await;
    eventually_refused("being terminated", || stage.api().create(pod("closing", "test")).dry_run()).await;
    stage.api().delete(POD, &closing.pod_on("ash").await.key()).await;
    closing.reports(json!({"desiredNumberScheduled": 2, "currentNumberScheduled": 1})).await;
    fine.create().await;
    fine.settles_on(&BOTH).await;
    stage.quiet().await;
    assert_eq!(closing.get().await["status"]["conditions"], Value::Null);
    let attempts =
        proxy.requests().iter().filter(|request| request.creates_pod() && request.path.contains("/closing/")).count();
    assert!(attempts <= 3, "{attempts} creates for two nodes");
}

#[tokio::test]
async fn a_refused_deletion_is_reported_with_its_reason_and_tried_again() {
    let stage = Stage::on(Cluster::builder(), nodes(1, 1)).await;
    let agent = stage.agent_in(namespace("orchard")).await;
    stage.api().create(agent.manifest()).await;
    let _berth = stage.berth(&[]).await;
    agent.settles_on(&names(1)).await;

    let guard = Webhook::validating("guard").namespace("orchard").operations(&["DELETE"]);
    let guard = guard.start(stage.api(), |_| Verdict::Deny("not during the harvest".into())).await;
    agent.set_image("new").await;
    agent.event("FailedDelete", "denied the request: not during the harvest").await;
    assert_eq!(agent.created().await, 1);

    guard.script(|_| Verdict::Allow);
    eventually_eq("the pod is replaced", 1, async || agent.count_image("new").await).await;
}
