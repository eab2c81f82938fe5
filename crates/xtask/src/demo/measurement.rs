//! One case under one controller, counted from the outside.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use berth_testbed::{
    Api, Cluster, DAEMON_SET, Kubelet, Object, POD, PodState, Process, Program, Requests, Value, daemon_set, json,
};

use super::case::{Case, NAMESPACE};

const POLL: Duration = Duration::from_millis(100);
/// A controller that has not written for this long, and whose status is up to date, is done.
const QUIET: Duration = Duration::from_secs(3);
const LIMIT: Duration = Duration::from_mins(10);

/// What a controller made of a case.
pub(super) struct Counts {
    pub(super) created: u64,
    pub(super) pending: usize,
    pub(super) running: usize,
    pub(super) missed: usize,
    pub(super) writes: u64,
    pub(super) dry_runs: u64,
    /// From the DaemonSet's creation to the controller's last write.
    pub(super) time: Duration,
}

/// A finished measurement, whose cluster lives until this is dropped.
pub(super) struct Measurement {
    pub(super) counts: Counts,
    _kubelet: Kubelet,
    _controller: Process,
    pub(super) cluster: Cluster,
}

impl Measurement {
    pub(super) async fn run(case: &Case, controller: impl Fn(&Cluster) -> Program) -> anyhow::Result<Self> {
        let cluster = case.start().await?;
        let api = cluster.api();
        // The counter could not tell the stand-in's deletions from the controller's.
        let kubelet = Kubelet::scripted(api, |_| PodState::HoldDeletion);
        let controller = controller(&cluster).spawn();

        // Start-up is not part of the count: wait until a DaemonSet that matches no node has been served.
        let idle = daemon_set("default", "warm-up").pod_spec(json!({"nodeSelector": {"no-such-label": "true"}}));
        api.create(&idle).await;
        settle(api, &controller, &idle).await?;

        let before = api.requests().await;
        let start = Instant::now();
        api.create(&case.daemon_set).await;
        let last_write = settle(api, &controller, &case.daemon_set).await?;
        let requests = api.requests().await.since(&before);

        let pods = api.list(POD, NAMESPACE).await;
        let in_phase = |phase: &'static str| pods.iter().filter(move |pod| pod["status"]["phase"] == phase);
        let served = |node: &str| in_phase("Running").any(|pod| pod.node_name() == Some(node));
        let counts = Counts {
            created: requests.pods_created(),
            pending: in_phase("Pending").count(),
            running: in_phase("Running").count(),
            missed: case.right_nodes.iter().filter(|node| !served(node)).count(),
            writes: controller_writes(&requests).real().total(),
            dry_runs: controller_writes(&requests).dry_runs().total(),
            time: last_write - start,
        };
        kubelet.script(|_| PodState::Ready);
        Ok(Self { counts, _kubelet: kubelet, _controller: controller, cluster })
    }
}

/// The writes that only a DaemonSet controller makes here.
///
/// The scheduler and the stand-in write to `pods/binding`, `pods/status` and the `events.k8s.io` group, and we create
/// the DaemonSets.
fn controller_writes(requests: &Requests) -> Requests {
    let writes = requests.writes();
    let writes = writes.resources(&["pods", "controllerrevisions", "daemonsets", "daemonsets/status", "events"]);
    writes.except(&writes.group("events.k8s.io")).except(&writes.verb("POST").resource("daemonsets"))
}

/// Waits until the controller is done with a DaemonSet, and returns the time of its last write.
async fn settle(api: &Api, controller: &Process, daemon_set: &Value) -> anyhow::Result<Instant> {
    let start = Instant::now();
    let (mut writes, mut last_write) = (0, start);
    while start.elapsed() < LIMIT {
        ensure!(controller.is_running(), "the controller ended:\n{}", controller.log());
        let now = controller_writes(&api.requests().await).total();
        if now != writes {
            (writes, last_write) = (now, Instant::now());
        } else if last_write.elapsed() >= QUIET && is_up_to_date(api, daemon_set).await {
            return Ok(last_write);
        }
        tokio::time::sleep(POLL).await;
    }
    bail!("{} did not settle in {} s. The controller's log:\n{}", daemon_set.key(), LIMIT.as_secs(), controller.log())
}

/// Whether every wanted pod exists and is Ready or unschedulable, and the status says so.
async fn is_up_to_date(api: &Api, daemon_set: &Value) -> bool {
    let status = api.get(DAEMON_SET, &daemon_set.key()).await["status"].take();
    let pods = api.list(POD, daemon_set.namespace()).await;
    let stuck = |pod: &Value| pod.condition("PodScheduled").is_some_and(|it| it["reason"] == "Unschedulable");
    status["observedGeneration"] == 1
        && status["desiredNumberScheduled"] == pods.len()
        && status["numberReady"] == pods.iter().filter(|pod| pod.is_ready()).count()
        && pods.iter().all(|pod| pod.is_ready() || stuck(pod))
}
