//! A controller starts beside an API server that is as it ships, and then pods that are no daemons change.

use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::ensure;
use berth_testbed::{Api, Cluster, DAEMON_SET, Object, POD, Value, eventually_eq, json, pod};

use super::cost::{self, Costs, Meter};
use super::{Contender, STOCK, marker};
use crate::bench::figure::{Figure, count};
use crate::bench::{Bench, large_cluster, usage};

/// Both contenders are timed for as long, since the API server uses some CPU at rest too.
const START_UP: Duration = Duration::from_secs(4);
const BETWEEN_CHANGES: Duration = Duration::from_millis(10);
const LONGEST_LAG: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes there are
    #[arg(long, value_name = "N", default_value_t = 200)]
    nodes: usize,
    /// How many ordinary pods there are
    #[arg(long, value_name = "N", default_value = "8000")]
    pods: NonZero<usize>,
    /// How many changes to those pods there are in each run
    #[arg(long, value_name = "N", default_value = "500")]
    changes: NonZero<usize>,
}

pub(in crate::bench) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    let (cluster, pods) = (Cluster::builder().usual_gc().start().await, args.pods.get());
    let api = cluster.api();
    let namespaces = (0..large_cluster::NAMESPACES).map(large_cluster::namespace);
    api.create_all(namespaces.chain((0..args.nodes).map(large_cluster::node))).await;
    api.create_all((0..pods).map(large_cluster::pod)).await;

    let [mut start, mut churn] = <[[Costs; 2]; 2]>::default();
    for (turn, contender) in bench.turns(Contender::BOTH).enumerate() {
        let marker = api.create(marker()).await;
        usage::settle(cluster.api_server()).await?;
        let meter = Meter::before_launch(&cluster)?;
        let controller = contender.program(bench, &cluster).spawn();
        tokio::time::sleep(START_UP).await;
        start[contender as usize].push(&meter, &controller, 1.0)?;
        let is_served = api.get(DAEMON_SET, &marker.key()).await["status"]["observedGeneration"] == 1;
        ensure!(is_served, "{contender:?} had not started after {START_UP:?}:\n{}", controller.log());
        api.delete(DAEMON_SET, &marker.key()).await;
        usage::settle(&controller).await?;

        let meter = Meter::start(&cluster, &controller)?;
        change_pods(api, args, turn).await;
        usage::settle(&controller).await?;
        churn[contender as usize].push(&meter, &controller, 1e6 / count(args.changes.get()))?;
        ensure_caught_up(api, contender).await?;
    }
    let work = &format!("A cold start on {} nodes and {pods} pods", args.nodes);
    let [own, server, both, peak] = cost::figures(work, "CPU, s", STOCK, &start);
    let [per_change, others @ ..] = cost::figures("A change to a pod that is no daemon", "CPU, µs", STOCK, &churn);
    Ok([own, server.at_most(1.0), both.at_most(0.5), peak, per_change.at_most(0.1)].into_iter().chain(others).collect())
}

/// A controller that lagged would seem cheap. It learns of an orphan only after all earlier changes to pods.
async fn ensure_caught_up(api: &Api, contender: Contender) -> anyhow::Result<()> {
    let start = Instant::now();
    let set = api.create(marker()).await;
    let orphan = api.create(pod(set.namespace(), "orphan").label("app", set.name())).await;
    // Once it has adopted the pod, the controller may delete it, as it has no node.
    let is_orphan = |pod: Value| pod["metadata"]["ownerReferences"].is_null();
    eventually_eq("the pod is adopted", false, async || api.find(POD, &orphan.key()).await.is_some_and(is_orphan))
        .await;
    ensure!(start.elapsed() < LONGEST_LAG, "{contender:?} took {:?} to adopt a pod", start.elapsed());
    _ = api.delete(POD, &orphan.key()).result().await;
    api.delete(DAEMON_SET, &set.key()).await;
    Ok(())
}

async fn change_pods(api: &Api, args: &Args, turn: usize) {
    let mut pace = tokio::time::interval(BETWEEN_CHANGES);
    for change in 0..args.changes.get() {
        pace.tick().await;
        let (pod, message) = (large_cluster::pod(change % args.pods), format!("change {change} of turn {turn}"));
        api.patch(POD, &pod.key(), json!({"status": {"message": message}})).subresource("status").await;
    }
}
