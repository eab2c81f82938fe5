//! `berth explain` on files.

use crate::*;

#[tokio::test]
async fn each_node_falls_to_its_first_obstacle_and_each_obstacle_has_its_origin() {
    let fit = |name| node(name).label("pool", "red").label("disk", "fast").label("zone", "a").label("sandbox", "on");
    let fast = [among("disk", &["fast"])];
    let objects = [
        fit("good"),
        node("bare"),
        fit("blue").label("pool", "blue"),
        fit("far").label("zone", "b"),
        fit("fenced").taint("fence", "on", "NoSchedule"),
        fit("open").label("sandbox", "off"),
        red_namespace(),
        runtime_class("boxed", &json!({"nodeSelector": {"sandbox": "on"}})),
        policy("near", &json!({"namespaceSelector": {}, "nodes": {"matchLabels": {"zone": "a"}}})),
        daemon_set("orchard", "agent").pod_spec(requiring(&fast)).pod_spec(json!({"runtimeClassName": "boxed"})),
    ];
    let explanation = report(on(&objects, "explain ds/agent")).await;
    assert_eq!((&explanation["kind"], &explanation["workload"]["nodes"]), (&json!("Explanation"), &json!(["good"])));
    assert_eq!(explanation["template"], json!([{"nodeAffinity": {"nodeSelectorTerms": fast}}]));
    let groups = explanation["excluded"].as_array().unwrap().iter();
    let groups: Vec<_> =
        groups.map(|group| json!([group["nodes"], group["message"], group["origin"]["type"]])).collect();
    let expected = json!([
        [["blue"], "node selector pool=red", "Annotation"],
        [["open"], "node selector sandbox=on", "RuntimeClass"],
        [["bare"], "node affinity disk in (fast)", "Template"],
        [["far"], "node affinity zone in (a)", "PlacementPolicy"],
        [["fenced"], "untolerated taint fence=on:NoSchedule", null],
    ]);
    assert_eq!(json!(groups), expected);

    let one = report(on(&objects, "explain ds/agent --node bare")).await["node"].take();
    assert_eq!(each(&one["obstacles"], "code"), ["NodeAffinity", "NodeSelector", "NodeSelector"]);
    assert_has(&on(&objects, "explain ds/agent --node good").run().await.success(), "Node good is eligible");
}

#[tokio::test]
async fn the_cluster_default_is_named_and_a_whitelist_entry_is_said_to_add_nothing() {
    let (files, objects) = (Scratch::new(), with_nodes([namespace("orchard"), daemon_set("orchard", "agent")]));
    let explain =
        async |config| on(&objects, "explain ds/agent").arg(selector_config(&files, &config)).run().await.success();

    let explanation = explain(json!({"clusterDefaultNodeSelector": "pool=red"})).await;
    assert_has(
        &explanation,
        "(elm)\n  by node selector pool=red, from the cluster default (clusterDefaultNodeSelector)",
    );
    assert_has(&explanation, "override the default with the annotation");

    let explanation = explain(json!({"orchard": "pool=red"})).await;
    assert_has(&explanation, "Eligible: 2 of 2 nodes");
    assert_has(&explanation, "(pool=red) only limits selectors, and adds none");
}

#[tokio::test]
async fn a_pending_daemon_pod_names_its_node_by_annotation_or_else_by_pin() {
    let message = "0/2 nodes fit. no new claims to deallocate, preemption: not helpful.";
    let unschedulable = json!({"status": {"conditions": [{"type": "PodScheduled", "message": message}]}});
    let red = json!({"nodeSelector": {"pool": "red"}});
    let pinned = daemon_pod("elm").pod_spec(red.clone()).merge(unschedulable);
    let recorded = pinned.clone().pod_spec(json!({"affinity": null})).annotation("berth.dev/node", "elm");
    for waiting in [pinned, recorded] {
        let bound = daemon_pod("ash").pod_spec(json!({"nodeName": "ash"}));
        let objects = with_nodes([red_namespace(), daemon_set("orchard", "agent"), bound, waiting]);
        for target in ["ds/agent", "pod/agent-elm"] {
            let explanation = on(&objects, &format!("explain {target}")).run().await.success();
            assert_has(&explanation, "node-selector adds selector pool=red");
            assert_has(&explanation, "agent-elm is meant for node elm, which is excluded by node selector pool=red");
            assert_has(&explanation, "the scheduler says: 0/2 nodes fit. no new claims to deallocate\n");
            assert!(!explanation.contains("agent-ash"), "{explanation}");
        }
    }
}

#[tokio::test]
async fn one_node_is_told_what_the_stock_controller_gets_wrong_there() {
    for (arguments, wrong) in [
        ("ds/driver --node gpu-1", Some("gives this node no pod")),
        ("ds/agent --node worker-1", Some("leaves this node's pod Pending")),
        ("ds/agent --node infra-1", None),
        ("deploy/web --node infra-1", None),
    ] {
        let explanation =
            berth(["explain", "-f", "examples"]).args(arguments.split(' ')).current_dir(ROOT).run().await.success();
        let found = explanation.lines().find_map(|line| line.strip_prefix("Misplaced: the stock controller "));
        assert_eq!(found, wrong, "{explanation}");
    }
}

#[tokio::test]
async fn five_thousand_nodes_fit_one_screen() {
    let mut objects = vec![red_namespace(), daemon_set("orchard", "agent")];
    objects.extend((0..5000).map(|number| {
        let node = node(&format!("n{number}")).label("pool", if number % 2 == 0 { "red" } else { "blue" });
        if number % 4 == 0 { node.taint("drain", &number.to_string(), "NoSchedule") } else { node }
    }));
    objects.extend((0..100).map(|number| daemon_pod(&format!("n{number}"))));
    let explanation = on(&objects, "explain ds/agent").run().await.success();
    assert_has(&explanation, "Excluded: 2500 nodes (n1, n1001, n1003 and 2497 more)");
    assert_has(&explanation, "Excluded: 1248 more nodes, for 1248 other reasons");
    assert!(explanation.lines().count() <= 24, "{explanation}");
}

#[tokio::test]
async fn a_target_that_is_missing_or_ambiguous_is_an_error() {
    let objects = with_nodes([daemon_set("a", "agent"), daemon_set("b", "agent")]);
    for (arguments, cause) in [
        ("explain ds/agent", "daemonset/agent is in several namespaces (a, b): choose one with -n"),
        ("explain ds/agent -n c", "daemonset/agent in namespace c was not found"),
        ("explain deploy/agent", "deployment/agent was not found"),
        ("explain ds/agent -n a --node oak", "node oak was not found"),
        ("explain agent", "expected KIND/NAME"),
    ] {
        let output = on(&objects, arguments).run().await;
        assert_eq!((output.code, &*output.stdout), (Some(2), ""));
        assert_has(&output.stderr, cause);
    }
}
