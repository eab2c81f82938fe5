//! Berth's controller against the stock one. They take turns, each as a fresh process.

mod arrivals;
pub(super) mod cold_start;
mod cost;
pub(super) mod fan_out;
pub(super) mod join;
pub(super) mod rollout;
pub(super) mod scale;
pub(super) mod small;
pub(super) mod staged;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use berth_testbed::{Api, Cluster, DAEMON_SET, Object, POD, Process, Program, Value};
use berth_testbed::{daemon_set, json, node, pin, requiring};

use super::figure::{Figure, Samples};
use super::{Bench, large_cluster, usage};

const NAMESPACE: &str = "default";
const STOCK: &str = "stock controller";
const POLL: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Contender {
    Berth,
    Stock,
}

impl Contender {
    const BOTH: [Self; 2] = [Self::Berth, Self::Stock];

    async fn start(self, bench: &Bench, cluster: &Cluster) -> anyhow::Result<Process> {
        launch(cluster.api(), self.program(bench, cluster)).await
    }

    /// It has no rate limit and no election.
    fn program(self, bench: &Bench, cluster: &Cluster) -> Program {
        eprintln!("starting {self:?}");
        match self {
            Self::Berth => bench
                .berth(["controller", "--mode=takeover", "--leader-elect=false", "--kube-api-qps=0"])
                .flag("--kubeconfig", cluster.kubeconfig()),
            Self::Stock => {
                cluster.controller_manager(["daemonset"]).args(["--kube-api-qps=1000000", "--kube-api-burst=1000000"])
            }
        }
    }
}

/// Starts a controller, and waits until it has read the cluster and come to rest.
pub(super) async fn launch(api: &Api, controller: Program) -> anyhow::Result<Process> {
    let marker = api.create(marker()).await;
    let process = controller.spawn();
    await_status(api, &process, &marker, &[], 0).await?;
    api.delete(DAEMON_SET, &marker.key()).await;
    usage::settle(&process).await?;
    Ok(process)
}

/// A DaemonSet for no node. Neither controller gives it a status before its caches are full.
fn marker() -> Value {
    daemon_set("kube-public", "marker").pod_spec(json!({"nodeSelector": {"no-such-label": "true"}}))
}

/// One that is replaced a tenth at a time.
fn rolling_daemon_set() -> Value {
    // With no grace period the kubelets delete nothing, so every deletion that is counted is a controller's.
    let set = typical_daemon_set("agent").pod_spec(json!({"terminationGracePeriodSeconds": 0}));
    set.merge(json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "10%"}}}}))
}

/// Both contenders' samples of one quantity.
#[derive(Default)]
struct PairedSamples {
    berth: Samples,
    stock: Samples,
}

impl PairedSamples {
    fn push(&mut self, contender: Contender, value: f64) {
        match contender {
            Contender::Berth => self.berth.push(value),
            Contender::Stock => self.stock.push(value),
        }
    }

    fn figure(&self, work: &str, quantity: &str) -> Figure {
        Figure::new(work, quantity, &self.berth).against(STOCK, &self.stock)
    }
}

/// A DaemonSet for every Linux node, with a template of ordinary size.
pub(super) fn typical_daemon_set(name: &str) -> Value {
    let spec = large_cluster::workload(7)["spec"]["template"]["spec"].take();
    daemon_set(NAMESPACE, name).pod_spec(spec)
}

/// A pod of `set` as a controller would make it, but for the labels that name its revision.
fn daemon_pod(set: &Value, node: &str) -> Value {
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "name": set.name(), "uid": set.uid(),
        "controller": true, "blockOwnerDeletion": true,
    });
    let tolerate =
        |effect, taint| json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": effect});
    let lasting = ["not-ready", "unreachable"].map(|taint| tolerate("NoExecute", taint));
    let passing = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];
    let tolerations: Value = lasting.into_iter().chain(passing.map(|taint| tolerate("NoSchedule", taint))).collect();
    let mut pod = set["spec"]["template"].clone().merge(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": set.namespace(), "generateName": format!("{}-", set.name()), "ownerReferences": [owner]},
        "spec": requiring(&[pin(node)]),
    }));
    let own = pod["spec"]["tolerations"].as_array().into_iter().chain(tolerations.as_array()).flatten();
    pod["spec"]["tolerations"] = own.cloned().collect();
    pod
}

fn pods_path() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods")
}

fn node_name(number: usize) -> String {
    format!("node-{number}")
}

/// A cluster of small nodes, with no scheduler.
async fn cluster_of(nodes: usize) -> Cluster {
    let cluster = Cluster::start().await;
    cluster.api().create_all((0..nodes).map(|number| node(&node_name(number)))).await;
    cluster
}

/// The status counts that reach the number of nodes once every node has a pod.
const PLACED: &[&str] = &["desiredNumberScheduled", "currentNumberScheduled"];
/// The status counts that reach the number of nodes once every node runs the current template.
pub(super) const ROLLED_OUT: &[&str] = &["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"];

/// Waits until a DaemonSet's status is current, and each of `counts` in it is `wanted`.
pub(super) async fn await_status(
    api: &Api,
    controller: &Process,
    set: &Value,
    counts: &[&str],
    wanted: usize,
) -> anyhow::Result<()> {
    let start = Instant::now();
    loop {
        let now = api.get(DAEMON_SET, &set.key()).await;
        let status = &now["status"];
        if status["observedGeneration"] == now["metadata"]["generation"] && counts.iter().all(|it| status[it] == wanted)
        {
            return Ok(());
        }
        let has_hope = controller.is_running() && start.elapsed() < LONGEST_WAIT;
        ensure!(has_hope, "{} did not reach {wanted} pods: {status}\n{}", set.key(), controller.log());
        tokio::time::sleep(POLL).await;
    }
}

/// Every pod there is, once it is sure that each of these nodes has one and that there are no others.
async fn one_pod_each(api: &Api, nodes: impl Iterator<Item = String>) -> anyhow::Result<Vec<Value>> {
    let (pods, mut lacking) = (api.list(POD, NAMESPACE).await, nodes.collect::<BTreeSet<_>>());
    for pod in &pods {
        let node = pod.target_node().unwrap_or_default();
        ensure!(lacking.remove(node), "{} is one too many for {node:?}", pod.key());
    }
    ensure!(lacking.is_empty(), "{} nodes have no pod", lacking.len());
    Ok(pods)
}
