//! A staged rollout against a plain one, both under Berth.

use anyhow::ensure;
use berth_testbed::{DAEMON_SET, EVENT, Kubelet, Object, ROLLOUT_POLICY, Value, eventually, eventually_eq, json};

use super::cost::{self, Costs, Meter};
use super::{Contender, NAMESPACE, ROLLED_OUT, await_status, cluster_of, node_name, one_pod_each, rolling_daemon_set};
use crate::bench::Bench;
use crate::bench::figure::{Figure, Samples, count};
use crate::bench::usage;

const POLICY: &str = "bench";
const PEER: &str = "without stages";

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes there are
    #[arg(long, value_name = "N", default_value_t = 1000)]
    nodes: usize,
}

fn policy() -> Value {
    let stages = json!([
        {"name": "trial", "count": 2, "soak": "2s"},
        {"name": "quarter", "count": "25%", "soak": "2s"},
        {"name": "rest", "soak": "2s"},
    ]);
    json!({
        "apiVersion": "placement.berth.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": POLICY},
        "spec": {"namespaces": [NAMESPACE], "stages": stages, "downNodes": "Skip"},
    })
}

pub(in crate::bench) async fn run(bench: &Bench, &Args { nodes }: &Args) -> anyhow::Result<Vec<Figure>> {
    let mut cluster = cluster_of(nodes).await;
    cluster.start_scheduler();
    let api = cluster.api();
    let _kubelet = Kubelet::start(api);
    let crds = bench.berth(["manifests", "crds"]).run().await.success();
    cluster.kubectl(["create", "-f=-"]).stdin(crds).run().await.success();
    eventually("policies are served", async || api.create(policy()).dry_run().result().await).await;
    let set = rolling_daemon_set();
    api.create(&set).await;
    let stages_begun =
        async || api.list(EVENT, NAMESPACE).await.iter().filter(|it| it["reason"] == "StageStarted").count();

    let (mut costs, mut writes) = <([Costs; 2], [Samples; 2])>::default();
    for (turn, is_staged) in bench.turns([false, true]).enumerate() {
        _ = api.delete(ROLLOUT_POLICY, POLICY).result().await;
        let controller = Contender::Berth.start(bench, &cluster).await?;
        await_status(api, &controller, &set, ROLLED_OUT, nodes).await?;
        if is_staged {
            api.create(policy()).await;
            let matched = async || api.get(ROLLOUT_POLICY, POLICY).await["status"]["matchedDaemonSets"].take();
            eventually_eq("the policy applies", 1, matched).await;
        }
        usage::settle(&controller).await?;

        let (stages_before, before, meter) =
            (stages_begun().await, api.requests().await, Meter::start(&cluster, &controller)?);
        let annotations = json!({"turn": turn.to_string()});
        api.patch(DAEMON_SET, &set.key(), json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
            .await;
        await_status(api, &controller, &set, ROLLED_OUT, nodes).await?;
        usage::settle(&controller).await?;
        costs[usize::from(!is_staged)].push(&meter, &controller, 1.0)?;

        let requests = api.requests().await.since(&before);
        ensure!(requests.pods_created() == nodes as u64, "the rollout created {} pods", requests.pods_created());
        // The benchmark's own patch is not the controller's write.
        let all =
            requests.controller_writes().total() - 1 + requests.writes().resource("rolloutpolicies/status").total();
        writes[usize::from(!is_staged)].push(count(all));
        let pods = one_pod_each(api, (0..nodes).map(node_name)).await?;
        let is_new = |pod: &Value| pod["metadata"]["annotations"]["turn"] == annotations["turn"];
        ensure!(pods.iter().all(is_new), "a pod of the old template is left");
        let stages = stages_begun().await - stages_before;
        ensure!(stages == if is_staged { 3 } else { 0 }, "the rollout had {stages} stages");
    }
    let work = &format!("A rolling update of {nodes} nodes in three stages");
    let [cpu, server, both, peak] = cost::figures(work, "CPU, s", PEER, &costs);
    Ok(vec![
        cpu.at_most(1.2),
        server,
        both,
        peak,
        Figure::new(work, "API writes", &writes[0]).against(PEER, &writes[1]),
    ])
}
