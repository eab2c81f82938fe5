//! New DaemonSets in a small cluster, where the first steps take longer than the pods do.

use std::time::Instant;

use berth_testbed::{DAEMON_SET, Method, Object};

use super::arrivals::Arrivals;
use super::cost::{self, Costs, Meter};
use super::{Contender, PLACED, PairedSamples, STOCK, await_status, cluster_of, node_name, one_pod_each};
use super::{pods_path, typical_daemon_set};
use crate::bench::figure::{Figure, Samples, count};
use crate::bench::{Bench, usage};

/// How many DaemonSets each run creates, one after the other.
const ROUNDS: usize = 5;

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes there are
    #[arg(long, value_name = "N", default_value_t = 30)]
    nodes: usize,
}

pub(in crate::bench) async fn run(bench: &Bench, &Args { nodes }: &Args) -> anyhow::Result<Vec<Figure>> {
    let cluster = cluster_of(nodes).await;
    let (api, mut wall, mut costs) = (cluster.api(), PairedSamples::default(), <[Costs; 2]>::default());
    let mut arrivals = Arrivals::from_now(api).await;
    for (turn, contender) in bench.turns(Contender::BOTH).enumerate() {
        let controller = contender.start(bench, &cluster).await?;
        let (meter, mut times) = (Meter::start(&cluster, &controller)?, Samples::default());
        for round in 0..ROUNDS {
            let (set, start) = (typical_daemon_set(&format!("agent-{turn}-{round}")), Instant::now());
            api.create(&set).await;
            times.push(arrivals.millis_until(nodes, start).await?);
            await_status(api, &controller, &set, PLACED, nodes).await?;
            one_pod_each(api, (0..nodes).map(node_name)).await?;
            api.delete(DAEMON_SET, &set.key()).await;
            api.request(Method::DELETE, &pods_path()).await;
            usage::settle(&controller).await?;
        }
        wall.push(contender, times.median());
        costs[contender as usize].push(&meter, &controller, 1e3 / count(ROUNDS))?;
    }
    let work = &format!("One DaemonSet onto {nodes} nodes");
    let wall = wall.figure(work, "Wall time, ms").at_most(1.0);
    Ok([wall].into_iter().chain(cost::figures(work, "CPU, ms", STOCK, &costs)).collect())
}
