//! Nodes join, one at a time, a cluster that runs one DaemonSet.

use std::num::NonZero;

use anyhow::ensure;
use berth_testbed::{NODE, node};

use super::{Contender, PLACED, PairedSamples, await_status, cluster_of, node_name, one_pod_each, typical_daemon_set};
use crate::bench::Bench;
use crate::bench::figure::{Figure, count};
use crate::bench::usage::{self, CpuClock};

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes the large cluster has. The small one has a tenth
    #[arg(long, value_name = "N", default_value_t = 5000)]
    nodes: usize,
    /// How many nodes join in each run
    #[arg(long, value_name = "N", default_value = "20")]
    joins: NonZero<usize>,
}

pub(in crate::bench) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    let few = args.nodes / 10;
    let small = measure(bench, few, args.joins.get()).await?;
    let large = measure(bench, args.nodes, args.joins.get()).await?;
    let (work, quantity) = (&format!("A node joins {} others", args.nodes), "CPU per node, ms");
    Ok(vec![
        large.figure(work, quantity).at_most(0.02),
        Figure::new(work, quantity, &large.berth).against(&format!("Berth at {few} nodes"), &small.berth).at_most(2.0),
        small.figure(&format!("A node joins {few} others"), quantity),
    ])
}

async fn measure(bench: &Bench, nodes: usize, joins: usize) -> anyhow::Result<PairedSamples> {
    let (cluster, set, mut cpu) = (cluster_of(nodes).await, typical_daemon_set("agent"), PairedSamples::default());
    let api = cluster.api();
    api.create(&set).await;
    for (turn, contender) in bench.turns(Contender::BOTH).enumerate() {
        let controller = contender.start(bench, &cluster).await?;
        await_status(api, &controller, &set, PLACED, nodes).await?;
        usage::settle(&controller).await?;

        let names: Vec<_> = (0..joins).map(|join| node_name(nodes + turn * joins + join)).collect();
        let (before, clock) = (api.requests().await, CpuClock::start(&controller)?);
        for (earlier, name) in names.iter().enumerate() {
            api.create(node(name)).await;
            // No two joins share a status update or a sync.
            await_status(api, &controller, &set, PLACED, nodes + earlier + 1).await?;
        }
        usage::settle(&controller).await?;
        cpu.push(contender, clock.elapsed()?.as_secs_f64() * 1e3 / count(joins));
        let created = api.requests().await.since(&before).pods_created();
        ensure!(created == joins as u64, "{contender:?} created {created} pods for {joins} nodes");

        one_pod_each(api, (0..nodes).map(node_name).chain(names.iter().cloned())).await?;

        drop(controller);
        for name in &names {
            api.delete(NODE, name).await;
        }
    }
    Ok(cpu)
}
