//! Offline plans against the real API server, scheduler and stock DaemonSet controller.
//!
//! A Pod is created once for each node, pinned to it, and the scheduler binds exactly the copies whose
//! node is eligible. `BERTH_SEED` chooses another cluster.

use crate::generate::Generator;
use crate::*;

const WORKLOADS: usize = 90;

fn seed(usual: u64) -> u64 {
    std::env::var("BERTH_SEED").map_or(usual, |seed| seed.parse().unwrap())
}

#[tokio::test]
async fn plans_equal_the_in_tree_plugins() {
    let files = Scratch::new();
    let config = selector_config(&files, &json!({"clusterDefaultNodeSelector": "zone=a", "ns0": "zone=a,pool=red"}));
    let plugins = ["PodNodeSelector", "PodTolerationRestriction", "ExtendedResourceToleration"];
    let cluster = Cluster::builder().plugins(plugins).flag(&config).start().await;
    compare(cluster, Generator::new(seed(1)), Vec::new(), &format!("--in-tree {config}")).await;
}

#[tokio::test]
async fn plans_equal_berths_webhook_with_policies() {
    let files = Scratch::new();
    let config = selector_config(&files, &json!({"clusterDefaultNodeSelector": "zone=a"}));
    let cluster = Cluster::builder().plugins(["ExtendedResourceToleration"]).start().await;
    install_crd(&cluster).await;
    let _server = Server::install(&cluster, &[&config, "--daemonset-controller-user=admin"]).await;
    let (mut generator, mut policies) = (Generator::new(seed(2)), Vec::new());
    for (name, spec) in generator.policies() {
        policies.push(policy(name, &spec));
        apply_policy(cluster.api(), name, spec).await;
    }
    compare(cluster, generator, policies, &config).await;
}

async fn compare(mut cluster: Cluster, mut generator: Generator, policies: Vec<Value>, flags: &str) {
    let (nodes, rules) = (generator.nodes(), generator.rules());
    let workloads: Vec<_> = (0..WORKLOADS).map(|number| generator.workload(number)).collect();
    let flags = format!(
        "{flags} --enable-admission-plugins=PodNodeSelector,PodTolerationRestriction,ExtendedResourceToleration"
    );
    let plan = report(on(&[&nodes[..], &rules, &policies, &workloads].concat(), &format!("plan {flags}"))).await;

    let api = &cluster.api().clone();
    api.create_all(nodes.iter().chain(&rules).cloned()).await;
    let live = report(on(&workloads, &format!("plan --live {flags}")).flag("--kubeconfig", cluster.kubeconfig())).await;
    for workload in &workloads {
        let (planned, asked) = (entry(&plan, workload.name()), entry(&live, workload.name()));
        assert_eq!(asked["source"], "live", "{asked:#}");
        for field in ["admitted", "nodes", "templateNodes", "stranded", "missed"] {
            assert_eq!(planned[field], asked[field], "{field} of {workload}:\n{planned:#}\n{asked:#}");
        }
        if workload["kind"] == "DaemonSet" {
            api.create(workload).await;
        } else if planned["admitted"] == true {
            api.create_all(nodes.iter().map(|node| pinned(workload, node.name()))).await;
        } else {
            let refusal = api.create(workload).refused().await;
            assert!(matches!(refusal.code, 403 | 500), "{refusal}");
        }
    }

    cluster.start_scheduler();
    let _stock = cluster.controller_manager(["daemonset"]).args(["--kube-api-qps=500", "--kube-api-burst=500"]).spawn();
    eventually("the pods are where the plan says", async || {
        let (pods, daemon_sets) = (api.list(POD, "").await, api.list(DAEMON_SET, "").await);
        workloads.iter().try_for_each(|workload| {
            let (expected, seen) =
                (expected(entry(&plan, workload.name())), seen(workload.name(), &pods, &daemon_sets));
            if expected == seen { Ok(()) } else { Err(format!("{workload}: planned {expected}, saw {seen}")) }
        })
    })
    .await;

    let tally =
        |test: fn(&Value) -> bool| plan["workloads"].as_array().unwrap().iter().filter(|found| test(found)).count();
    let tallies = [
        tally(|found| found["admitted"] == false),
        tally(|found| found["nodes"] != json!([])),
        tally(|found| found["stranded"].as_u64() > Some(0)),
        tally(|found| found["missed"].as_u64() > Some(0)),
    ];
    assert!(!tallies.contains(&0), "too little is tested; refused, placed, stranded and missed: {tallies:?}");
}

/// A copy of `pod` that no node but `node` can take.
fn pinned(pod: &Value, node: &str) -> Value {
    let own =
        pod.pointer("/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms");
    let own = own.and_then(Value::as_array).cloned().unwrap_or(vec![json!({})]);
    let terms: Vec<_> = own.into_iter().map(|term| term.merge(pin(node))).collect();
    let name = format!("{}-{node}", pod.name());
    pod.clone().pod_spec(requiring(&terms)).label("app", pod.name()).merge(json!({"metadata": {"name": name}}))
}

fn expected(planned: &Value) -> Value {
    let [nodes, by_template] = ["nodes", "templateNodes"].map(|field| planned[field].as_array().unwrap());
    if planned["kind"] == "Pod" {
        return json!({"bound": nodes, "untried": 0});
    }
    let bound: Vec<_> = nodes.iter().filter(|node| by_template.contains(node)).collect();
    json!({"bound": bound, "untried": 0, "unschedulable": planned["stranded"], "desired": by_template.len()})
}

fn seen(name: &str, pods: &[Value], daemon_sets: &[Value]) -> Value {
    let own = || pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == name);
    let mut bound: Vec<_> = own().filter_map(Object::node_name).collect();
    bound.sort_unstable();
    let untried = own().filter(|pod| pod.condition("PodScheduled").is_none()).count();
    let mut seen = json!({"bound": bound, "untried": untried});
    if let Some(daemon_set) = daemon_sets.iter().find(|daemon_set| daemon_set.name() == name) {
        seen["unschedulable"] = (own().count() - bound.len()).into();
        seen["desired"] = daemon_set["status"]["desiredNumberScheduled"].clone();
    }
    seen
}
