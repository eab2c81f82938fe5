//! One new DaemonSet, until every node has its pod.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use berth_testbed::{Api, Cluster, Method, Object, Value, json};

use super::cost::{self, Costs, Meter};
use super::{Contender, LONGEST_WAIT, PLACED, PairedSamples, STOCK};
use super::{await_status, cluster_of, daemon_pod, node_name, one_pod_each, pods_path, typical_daemon_set};
use crate::bench::Bench;
use crate::bench::figure::{Figure, Samples};
use crate::bench::https_client::Endpoint;
use crate::bench::usage;

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many nodes there are
    #[arg(long, value_name = "N", default_value_t = 5000)]
    nodes: usize,
}

#[derive(Clone, Copy, Debug)]
enum Creator {
    Controller(Contender),
    /// The bare client, over this many connections.
    Bare(usize),
}

pub(in crate::bench) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    let (mut costs, mut memory, mut wall) = <([Costs; 2], PairedSamples, PairedSamples)>::default();
    let mut bare = BTreeMap::<usize, Samples>::new();
    let [berth, stock] = Contender::BOTH.map(Creator::Controller);
    for creator in bench.turns([Creator::Bare(16), berth, Creator::Bare(64), stock]) {
        // An API server that remembers earlier turns' pods is slower.
        let cluster = cluster_of(args.nodes).await;
        let api = cluster.api();
        let (set, before) = (typical_daemon_set("agent"), api.requests().await);
        match creator {
            Creator::Controller(contender) => {
                let controller = contender.start(bench, &cluster).await?;
                let (meter, start) = (Meter::start(&cluster, &controller)?, Instant::now());
                api.create(&set).await;
                await_pods(api, args.nodes).await?;
                wall.push(contender, start.elapsed().as_secs_f64());
                await_status(api, &controller, &set, PLACED, args.nodes).await?;
                usage::settle(&controller).await?;
                costs[contender as usize].push(&meter, &controller, 1.0)?;
                memory.push(contender, usage::peak_mib(&controller)?);
            }
            Creator::Bare(connections) => {
                let took = create_directly(&cluster, &api.create(&set).await, args.nodes, connections).await?;
                bare.entry(connections).or_default().push(took.as_secs_f64());
            }
        }
        let created = api.requests().await.since(&before).pods_created();
        ensure!(created == args.nodes as u64, "{creator:?} created {created} pods");
        one_pod_each(api, (0..args.nodes).map(node_name)).await?;
    }
    let bare = bare.into_values().min_by(|one, other| one.median().total_cmp(&other.median())).unwrap_or_default();
    let work = &format!("One DaemonSet onto {} nodes", args.nodes);
    let [cpu, server, both, peak] = cost::figures(work, "CPU, s", STOCK, &costs);
    Ok(vec![
        cpu.at_most(0.1),
        server,
        both,
        peak,
        memory.figure(work, "Peak memory, MiB").at_most(0.2),
        wall.figure(work, "Wall time, s").at_most(1.0),
        Figure::new(work, "Wall time, s", &wall.berth).against("bare client", &bare).at_most(1.15),
    ])
}

/// How long it takes to send the same pods, encoded beforehand, without reading the replies.
async fn create_directly(cluster: &Cluster, set: &Value, nodes: usize, connections: usize) -> anyhow::Result<Duration> {
    eprintln!("starting the bare client");
    let revision =
        json!({"metadata": {"labels": {"controller-revision-hash": "5d8f7c9b64", "pod-template-generation": "1"}}});
    let pod = |number| daemon_pod(set, &node_name(number)).merge(revision.clone()).to_string().into();
    let pods: Vec<bytes::Bytes> = (0..nodes).map(pod).collect();
    let (server, path, start) =
        (Endpoint::api_server(cluster)?, pods_path() + "?fieldValidation=Ignore", Instant::now());
    let create = server.share(connections, pods.len(), async |connection, number| {
        connection.post(&path, pods[number].clone()).await.map(drop)
    });
    // The end is found in the same way, and at the same cost to the API server, as for a controller.
    tokio::try_join!(create, await_pods(cluster.api(), nodes))?;
    Ok(start.elapsed())
}

async fn count_pods(api: &Api) -> usize {
    let page = api.request(Method::GET, &pods_path()).query("limit", "1").await;
    let rest = page["metadata"]["remainingItemCount"].as_u64().and_then(|rest| rest.try_into().ok());
    page["items"].as_array().map_or(0, Vec::len) + rest.unwrap_or(0)
}

/// Looks seldom while the end is far off, since a watch or a steady poll would slow the API server.
async fn await_pods(api: &Api, wanted: usize) -> anyhow::Result<()> {
    let start = Instant::now();
    while let missing @ 1.. = wanted.saturating_sub(count_pods(api).await) {
        ensure!(start.elapsed() < LONGEST_WAIT, "{missing} pods never came");
        tokio::time::sleep(Duration::from_micros(200 * missing.max(50) as u64)).await;
    }
    Ok(())
}
