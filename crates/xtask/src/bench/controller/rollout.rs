//! A rolling update, with the real scheduler and a stand-in for the kubelets.

use std::time::Instant;

use anyhow::ensure;
use berth_testbed::{DAEMON_SET, Kubelet, Object, PodHistory, Value, json};

use super::cost::{self, Costs, Meter};
use super::{Contender, NAMESPACE, PairedSamples, ROLLED_OUT, STOCK};
use super::{await_status, cluster_of, node_name, one_pod_each, rolling_daemon_set};
use crate::bench::Bench;
use crate::bench::figure::{Figure, count};
use crate::bench::usage;

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes there are
    #[arg(long, value_name = "N", default_value_t = 1000)]
    nodes: usize,
}

pub(in crate::bench) async fn run(bench: &Bench, &Args { nodes }: &Args) -> anyhow::Result<Vec<Figure>> {
    let mut cluster = cluster_of(nodes).await;
    cluster.start_scheduler();
    let api = cluster.api();
    let _kubelet = Kubelet::start(api);
    let set = rolling_daemon_set();
    api.create(&set).await;

    let (mut costs, mut writes, mut wall) = <([Costs; 2], PairedSamples, PairedSamples)>::default();
    for (turn, contender) in bench.turns(Contender::BOTH).enumerate() {
        let controller = contender.start(bench, &cluster).await?;
        await_status(api, &controller, &set, ROLLED_OUT, nodes).await?;
        usage::settle(&controller).await?;

        let history = PodHistory::record(api, NAMESPACE).await;
        let (before, meter, start) = (api.requests().await, Meter::start(&cluster, &controller)?, Instant::now());
        let template = json!({"metadata": {"annotations": {"turn": turn.to_string()}}});
        api.patch(DAEMON_SET, &set.key(), json!({"spec": {"template": template}})).await;
        await_status(api, &controller, &set, ROLLED_OUT, nodes).await?;
        wall.push(contender, start.elapsed().as_secs_f64());
        usage::settle(&controller).await?;
        costs[contender as usize].push(&meter, &controller, 1.0)?;

        let requests = api.requests().await.since(&before);
        ensure!(requests.pods_created() == nodes as u64, "{contender:?} created {} pods", requests.pods_created());
        // The benchmark's own patch is not the controller's write.
        writes.push(contender, count(requests.controller_writes().total() - 1));

        let pods = one_pod_each(api, (0..nodes).map(node_name)).await?;
        let is_new =
            |pod: &Value| pod["metadata"]["annotations"]["turn"] == template["metadata"]["annotations"]["turn"];
        ensure!(pods.iter().all(is_new), "{contender:?} left a pod of the old template");
        history.assert_stayed_in_budget(nodes, nodes.div_ceil(10)).await;
    }
    let work = &format!("A rolling update of {nodes} nodes, 10% at a time");
    let [cpu, server, both, peak] = cost::figures(work, "CPU, s", STOCK, &costs);
    Ok(vec![
        cpu.at_most(0.2),
        server,
        both,
        peak,
        writes.figure(work, "API writes").at_most(1.0),
        wall.figure(work, "Wall time, s"),
    ])
}
