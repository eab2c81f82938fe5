//! Nodes join, one at a time, a cluster that runs one DaemonSet.

use std::num::NonZero;
use std::time::Instant;

use anyhow::ensure;
use berth_testbed::{NODE, node};

use super::arrivals::Arrivals;
use super::cost::{self, Costs, Meter};
use super::{Contender, PLACED, PairedSamples, STOCK};
use super::{await_status, cluster_of, node_name, one_pod_each, typical_daemon_set};
use crate::bench::Bench;
use crate::bench::figure::{Figure, Samples, count};
use crate::bench::usage;

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes the large cluster has. The small one has a twenty-fifth
    #[arg(long, value_name = "N", default_value_t = 5000)]
    nodes: usize,
    /// How many nodes join in each run
    #[arg(long, value_name = "N", default_value = "20")]
    joins: NonZero<usize>,
}

pub(in crate::bench) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    let few = args.nodes / 25;
    let (small, small_latency) = measure(bench, few, args.joins.get()).await?;
    let (large, latency) = measure(bench, args.nodes, args.joins.get()).await?;
    let [work, small_work] = &[args.nodes, few].map(|nodes| format!("A node joins {nodes} others"));
    let (quantity, until_pod) = ("CPU per node, ms", "From the node to its pod, ms");
    let [cpu, server, both, peak] = cost::figures(work, quantity, STOCK, &large);
    let growth = Figure::new(work, quantity, &large[0].own).against(&format!("Berth at {few} nodes"), &small[0].own);
    let figures =
        [cpu.at_most(0.02), growth.at_most(2.0), server, both, peak, latency.figure(work, until_pod).at_most(1.0)];
    let small = cost::figures(small_work, quantity, STOCK, &small);
    Ok(figures.into_iter().chain(small).chain([small_latency.figure(small_work, until_pod).at_most(1.0)]).collect())
}

async fn measure(bench: &Bench, nodes: usize, joins: usize) -> anyhow::Result<([Costs; 2], PairedSamples)> {
    let (cluster, set) = (cluster_of(nodes).await, typical_daemon_set("agent"));
    let (mut costs, mut latency) = <([Costs; 2], PairedSamples)>::default();
    let api = cluster.api();
    api.create(&set).await;
    for (turn, contender) in bench.turns(Contender::BOTH).enumerate() {
        let controller = contender.start(bench, &cluster).await?;
        await_status(api, &controller, &set, PLACED, nodes).await?;
        usage::settle(&controller).await?;

        let names: Vec<_> = (0..joins).map(|join| node_name(nodes + turn * joins + join)).collect();
        let (mut arrivals, mut times) = (Arrivals::from_now(api).await, Samples::default());
        let (before, meter) = (api.requests().await, Meter::start(&cluster, &controller)?);
        for (earlier, name) in names.iter().enumerate() {
            let start = Instant::now();
            api.create(node(name)).await;
            times.push(arrivals.millis_until(1, start).await?);
            // No two joins share a status update or a sync.
            await_status(api, &controller, &set, PLACED, nodes + earlier + 1).await?;
        }
        usage::settle(&controller).await?;
        costs[contender as usize].push(&meter, &controller, 1e3 / count(joins))?;
        latency.push(contender, times.median());
        let created = api.requests().await.since(&before).pods_created();
        ensure!(created == joins as u64, "{contender:?} created {created} pods for {joins} nodes");

        one_pod_each(api, (0..nodes).map(node_name).chain(names.iter().cloned())).await?;

        drop(controller);
        for name in &names {
            api.delete(NODE, name).await;
        }
    }
    Ok((costs, latency))
}
