//! Dry-run pod creation through the API server. The routes take turns request by request, so noise hits all alike.

use std::num::NonZero;
use std::time::Instant;

use anyhow::ensure;
use berth_testbed::{Cluster, Object, Value, eventually_eq, json};
use bytes::Bytes;

use super::{Server, confined, hook_calls, traffic};
use crate::bench::Bench;
use crate::bench::figure::{Figure, Samples};
use crate::bench::https_client::{Connection, Endpoint};

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    /// How many pods to create by each route in each run
    #[arg(long, value_name = "N", default_value = "1000")]
    requests: NonZero<usize>,
}

/// One way through admission, and its median and 99th percentile in each run.
struct Route {
    connection: Connection,
    path: String,
    pod: Bytes,
    times: Vec<f64>,
    median: Samples,
    p99: Samples,
}

impl Route {
    async fn new(cluster: &Cluster, pod: Value) -> anyhow::Result<Self> {
        let connection = Endpoint::api_server(cluster)?.connect().await?;
        let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", pod.namespace());
        let (times, median, p99) = Default::default();
        Ok(Self { connection, path, pod: pod.to_string().into(), times, median, p99 })
    }

    async fn create(&mut self, wanted: &Value) -> anyhow::Result<()> {
        let start = Instant::now();
        let reply = self.connection.post(&self.path, self.pod.clone()).await?;
        self.times.push(start.elapsed().as_secs_f64() * 1e3);
        let admitted = placement(&serde_json::from_slice(&reply)?);
        ensure!(admitted == *wanted, "{} admitted {admitted}, not {wanted}", self.path);
        Ok(())
    }

    fn end_run(&mut self) {
        let times: Samples = self.times.drain(..).collect();
        self.median.push(times.median());
        self.p99.push(times.percentile(99));
    }
}

/// A pod's selector and tolerations, the latter in an order that does not depend on who added them.
fn placement(pod: &Value) -> Value {
    let mut tolerations = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    tolerations.sort_by_cached_key(Value::to_string);
    json!({"nodeSelector": pod["spec"]["nodeSelector"], "tolerations": tolerations})
}

pub(in crate::bench) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    let hooked = Cluster::start().await;
    let in_tree = Cluster::builder().plugins(["PodNodeSelector", "PodTolerationRestriction"]).start().await;
    let api = hooked.api();
    api.create_all(["berth", "idle", "canned"].map(|name| confined(name, "blue"))).await;
    in_tree.api().create(confined("in-tree", "blue")).await;

    // Every route yields the pod that the plugins make. Where nothing patches it, it comes that way.
    let wanted = placement(&in_tree.api().create(traffic::pod("in-tree")).dry_run().await);
    ensure!(wanted["nodeSelector"]["pool"] == "blue", "the in-tree plugins admitted {wanted}");
    let native = with_admission_policies(bench, &wanted).await;
    let complete = |namespace| traffic::pod(namespace).pod_spec(wanted.clone());
    let set = |field| json!({"op": "add", "path": format!("/spec/{field}"), "value": wanted[field]});
    let patch = json!([set("nodeSelector"), set("tolerations")]);

    let berth = Server::berth(bench, &hooked, &[]).await?;
    let (idle, canned) = (Server::idle(bench, None).await?, Server::idle(bench, Some(&patch)).await?);
    for (server, namespace) in [(&berth, "berth"), (&idle, "idle"), (&canned, "canned")] {
        server.register(bench, &hooked, namespace).await?;
    }
    let mut routes = [
        Route::new(&hooked, traffic::pod("berth")).await?,
        Route::new(&hooked, complete("berth")).await?,
        Route::new(&hooked, complete("idle")).await?,
        Route::new(&hooked, traffic::pod("canned")).await?,
        Route::new(&in_tree, traffic::pod("in-tree")).await?,
        Route::new(&native, traffic::pod("native")).await?,
    ];
    let requests = args.requests.get();
    take_turns(&mut routes, requests / 10, &wanted).await?;
    let calls = async |namespace| hook_calls(api, |labels| labels.contains(&format!("name=\"{namespace}."))).await;
    let before = [calls("berth").await, calls("idle").await, calls("canned").await];
    for _ in 0..bench.runs {
        for route in &mut routes {
            route.times.clear();
        }
        take_turns(&mut routes, requests, &wanted).await?;
        routes.iter_mut().for_each(Route::end_run);
    }
    for ((namespace, routes), before) in [("berth", 2), ("idle", 1), ("canned", 1)].into_iter().zip(before) {
        let (made, pods) = (calls(namespace).await - before, routes * requests * bench.runs);
        ensure!(made == 2 * pods, "the {namespace} hooks were called {made} times for {pods} pods");
    }

    let [patched, unpatched, idle, canned, in_tree, native] = &routes;
    let work = "Dry-run pod creation through the API server";
    let median = |quantity, ours: &Route, name, peer: &Route| {
        Figure::new(work, quantity, &ours.median).against(name, &peer.median)
    };
    let p99 = |name, peer: &Route| Figure::new(work, "p99, ms", &patched.p99).against(name, &peer.p99);
    Ok(vec![
        median("Median, ms", patched, "idle hooks with a fixed patch", canned).at_most(1.1),
        median("Median with nothing to add, ms", unpatched, "idle hooks", idle).at_most(1.1),
        median("Median, ms", patched, "in-tree plugins", in_tree),
        p99("idle hooks with a fixed patch", canned),
        p99("in-tree plugins", in_tree),
        median("Median with admission policies, ms", native, "the webhook", patched),
    ])
}

async fn with_admission_policies(bench: &Bench, wanted: &Value) -> Cluster {
    let cluster = Cluster::builder().mutating_policies().start().await;
    cluster.api().create(confined("native", "blue")).await;
    let policies = bench.berth(["manifests", "admission-policies", "--api-version=v1beta1"]).run().await.success();
    cluster.kubectl(["create", "-f=-"]).stdin(policies).run().await.success();
    let admitted = async || placement(&cluster.api().create(traffic::pod("native")).dry_run().await);
    eventually_eq("the policies are in force", wanted.clone(), admitted).await;
    cluster
}

/// The order is shuffled, since a request is quicker when it follows one by the same processes.
async fn take_turns(routes: &mut [Route], requests: usize, wanted: &Value) -> anyhow::Result<()> {
    let (mut order, mut random) = (Vec::from_iter(routes), fastrand::Rng::with_seed(1));
    for _ in 0..requests {
        random.shuffle(&mut order);
        for route in &mut order {
            route.create(wanted).await?;
        }
    }
    Ok(())
}
