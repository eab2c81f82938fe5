//! A controller starts on a full cluster that needs nothing of it, and then the nodes report their status.

use std::num::NonZero;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use berth_testbed::{Api, CONTROLLER_REVISION, Cluster, DAEMON_SET, NODE, Object, Value, json};

use super::cost::{self, Costs, Meter};
use super::{Contender, NAMESPACE, PLACED, PairedSamples, STOCK, await_status, daemon_pod, typical_daemon_set};
use crate::bench::figure::{Figure, count};
use crate::bench::https_client::Endpoint;
use crate::bench::usage::{self, CpuClock};
use crate::bench::{Bench, large_cluster};

/// How many other pods the cluster has for each daemon pod.
const OTHER_PODS: usize = 2;
/// The kubelets' own pace, at 5,000 nodes. Quicker ones would share wake-ups, and seem cheaper.
const BETWEEN_HEARTBEATS: Duration = Duration::from_millis(60);
const HASH: &str = "controller-revision-hash";

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes there are
    #[arg(long, value_name = "N", default_value = "5000")]
    nodes: NonZero<usize>,
    /// How many DaemonSets there are. Each comes with two other pods for each node
    #[arg(long, value_name = "N", default_value_t = 10)]
    daemon_sets: usize,
    /// How many status reports the nodes make in each run
    #[arg(long, value_name = "N", default_value = "300")]
    heartbeats: NonZero<usize>,
    /// Stop adding DaemonSets and their pods before this much time has gone, and measure what there is
    #[arg(long, value_name = "SECONDS")]
    load_limit: Option<u64>,
}

pub(in crate::bench) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    // The cache would take gigabytes. Without it the stock controller lists in pages, which lowers its peak.
    let cluster = Cluster::builder().flag("--watch-cache=false").start().await;
    let (api, nodes) = (cluster.api(), args.nodes.get());
    let names: Vec<_> = (0..nodes).map(|number| large_cluster::node(number).name().to_owned()).collect();
    let sets = load(bench, &cluster, &names, args).await?;

    let [mut start_wall, mut beat_cpu, mut peak, mut writes] = <[PairedSamples; 4]>::default();
    let mut start_costs = <[Costs; 2]>::default();
    for (turn, contender) in bench.turns(Contender::BOTH).enumerate() {
        let (before, meter, start) = (api.requests().await, Meter::before_launch(&cluster)?, Instant::now());
        let controller = contender.start(bench, &cluster).await?;
        start_wall.push(contender, start.elapsed().as_secs_f64());
        start_costs[contender as usize].push(&meter, &controller, 1.0)?;

        let (settled, clock) = (api.requests().await, CpuClock::start(&controller)?);
        heartbeats(api, &names, turn, args.heartbeats.get()).await;
        usage::settle(&controller).await?;
        beat_cpu.push(contender, clock.elapsed()?.as_secs_f64() * 1e6 / count(args.heartbeats.get()));
        peak.push(contender, usage::peak_mib(&controller)?);

        for set in &sets {
            await_status(api, &controller, set, PLACED, nodes).await?;
        }
        let after = api.requests().await;
        writes.push(contender, count(after.since(&settled).controller_writes().real().total()));
        let touched = after.since(&before).writes().resource("pods").real();
        ensure!(touched.total() == 0, "{contender:?} changed pods that were in order: {touched:?}");
    }
    let daemons = nodes * sets.len();
    let work = &format!("{nodes} nodes and {} pods, {daemons} of them daemons", daemons * (1 + OTHER_PODS));
    let [cpu, server, both, server_peak] = cost::figures(work, "CPU to start, s", STOCK, &start_costs);
    Ok(vec![
        peak.figure(work, "Peak memory, MiB").at_most(0.1),
        Figure::new(work, "Peak memory, MiB", &peak.berth).at_most(64.0),
        cpu,
        server,
        both,
        server_peak,
        start_wall.figure(work, "Wall time to start, s").at_most(0.7),
        beat_cpu.figure(work, "CPU per heartbeat, µs"),
        Figure::new(work, "Writes once settled", &writes.berth).at_most(0.0),
    ])
}

/// Fills the cluster, and returns the DaemonSets that there was time for.
async fn load(bench: &Bench, cluster: &Cluster, nodes: &[String], args: &Args) -> anyhow::Result<Vec<Value>> {
    let (api, server, start) = (cluster.api(), Endpoint::api_server(cluster)?, Instant::now());
    // While there are no nodes, the stock controller makes revisions and nothing else.
    let (stock, mut sets) = (Contender::Stock.start(bench, cluster).await?, Vec::new());
    for number in 0..args.daemon_sets {
        let set = typical_daemon_set(&format!("agent-{number}"));
        let set = api.create(set.pod_spec(json!({"tolerations": [{"key": "reserved", "operator": "Exists"}]}))).await;
        await_status(api, &stock, &set, PLACED, 0).await?;
        sets.push(set);
    }
    drop(stock);
    let revisions = api.list(CONTROLLER_REVISION, NAMESPACE).await;
    api.create_all(
        (0..large_cluster::NAMESPACES).map(large_cluster::namespace).chain((0..nodes.len()).map(large_cluster::node)),
    )
    .await;

    let limit = args.load_limit.map_or(Duration::MAX, Duration::from_secs);
    let (mut loaded, mut last_round) = (Vec::new(), Duration::ZERO);
    for set in sets {
        if start.elapsed() + last_round > limit {
            api.delete(DAEMON_SET, &set.key()).await;
            continue;
        }
        let revision = revisions.iter().find(|it| it["metadata"]["ownerReferences"][0]["uid"] == set.uid());
        let hash = revision.and_then(|it| it["metadata"]["labels"][HASH].as_str()).context("a revision is missing")?;
        let pod = |number: usize| match nodes.get(number) {
            Some(node) => {
                let pod = daemon_pod(&set, node).label(HASH, hash).label("pod-template-generation", "1");
                pod.pod_spec(json!({"nodeName": node}))
            }
            None => large_cluster::pod(loaded.len() * nodes.len() * OTHER_PODS + number),
        };
        let round = Instant::now();
        let create = server.share(16, nodes.len() * (1 + OTHER_PODS), async |connection, number| {
            let pod = pod(number);
            connection.post(&format!("/api/v1/namespaces/{}/pods", pod.namespace()), pod.to_string()).await.map(drop)
        });
        create.await?;
        last_round = round.elapsed();
        loaded.push(set);
        eprintln!("loaded {} DaemonSets in {} s", loaded.len(), start.elapsed().as_secs());
    }
    Ok(loaded)
}

async fn heartbeats(api: &Api, nodes: &[String], turn: usize, total: usize) {
    let mut pace = tokio::time::interval(BETWEEN_HEARTBEATS);
    for (beat, node) in nodes.iter().cycle().take(total).enumerate() {
        pace.tick().await;
        // A write that changes nothing causes no event, so each report has a time of its own.
        let time = format!("{}-01-01T00:00:00Z", 2030 + turn * total.div_ceil(nodes.len()) + beat / nodes.len());
        let patch = json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": time}]}});
        api.patch(NODE, node, patch).strategic().subresource("status").await;
    }
}
