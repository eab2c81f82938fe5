//! The controller and the webhook together, for a long time, while nodes come and go and a DaemonSet rolls.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::num::NonZero;
use std::time::Duration;

use anyhow::ensure;
use berth_testbed::{Api, Change, Cluster, DAEMON_SET, Kubelet, NODE, Object, PodEvent, PodHistory, Process, Value};
use berth_testbed::{daemon_set, json, node};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::controller::{ROLLED_OUT, await_status, launch};
use super::figure::{Figure, Samples, count};
use super::webhook::traffic::Review;
use super::webhook::{Server, confined, hook_calls};
use super::{Bench, usage};

const NAMESPACE: &str = "agents";
const POOL: &str = "blue";
const BETWEEN_REVIEWS: Duration = Duration::from_millis(250);
const BETWEEN_NODES: Duration = Duration::from_secs(2);
const BETWEEN_ROLLOUTS: Duration = Duration::from_secs(30);
const MEMORY_READINGS: u32 = 100;

#[derive(clap::Args)]
pub(super) struct Args {
    /// How long to go on
    #[arg(long, value_name = "SECONDS", default_value = "900")]
    seconds: NonZero<u32>,
    /// How many nodes the DaemonSet's namespace may use. There are as many others
    #[arg(long, value_name = "N", default_value_t = 50)]
    nodes: usize,
    /// How many connections send four reviews a second each
    #[arg(long, value_name = "N", default_value_t = 64)]
    clients: usize,
}

/// The soak's span of time.
#[derive(Clone, Copy)]
struct Span {
    start: Instant,
    length: Duration,
}

impl Span {
    /// Does `work` once in each `period`, with the number of earlier times, and returns how often that was.
    async fn every(
        self,
        period: Duration,
        mut work: impl AsyncFnMut(usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<usize> {
        let (mut due, mut done) = (self.start, 0);
        while due.max(Instant::now()) < self.start + self.length {
            sleep_until(due).await;
            work(done).await?;
            (due, done) = (due + period, done + 1);
        }
        Ok(done)
    }
}

pub(super) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    let cluster = Cluster::builder().scheduler().start().await;
    let (api, all_nodes) = (cluster.api(), 2 * args.nodes);
    api.create_all((0..all_nodes).map(numbered_node).chain([confined(NAMESPACE, POOL)])).await;
    let _kubelet = Kubelet::start(api);
    let _collector = cluster.controller_manager(["podgc"]).spawn();
    let webhook = Server::berth(bench, &cluster, &[]).await?;
    webhook.register(bench, &cluster, NAMESPACE).await?;
    let controller = bench.berth(["controller", "--mode=takeover"]).flag("--kubeconfig", cluster.kubeconfig());
    let controller = launch(api, controller).await?;
    let (history, review) = (PodHistory::record(api, NAMESPACE).await, Review::new(api).await);
    let set = daemon_set(NAMESPACE, "agent");
    api.create(set.clone().merge(json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "10%"}}}})))
        .await;
    await_status(api, &controller, &set, ROLLED_OUT, args.nodes).await?;

    let span = Span { start: Instant::now(), length: Duration::from_secs(args.seconds.get().into()) };
    let failures = Cell::new(0);
    let (reviews, replaced, rollouts, controller_memory, webhook_memory) = tokio::try_join!(
        try_join_all((0..args.clients).map(|_| send_reviews(span, &webhook, &review, &failures))),
        span.every(BETWEEN_NODES, async |oldest| {
            api.delete(NODE, numbered_node(oldest).name()).result().await?;
            Ok(api.create(numbered_node(all_nodes + oldest)).result().await.map(drop)?)
        }),
        span.every(BETWEEN_ROLLOUTS, async |rollout| restart(api, &set, rollout).await),
        watch_memory(span, "Controller", &controller),
        watch_memory(span, "Webhook", &webhook.process),
    )?;
    await_status(api, &controller, &set, ROLLED_OUT, args.nodes).await?;

    let failed_calls = hook_calls(api, |labels| !labels.contains("code=\"200\"")).await;
    let reviews = reviews.iter().sum::<usize>() + hook_calls(api, |_| true).await;
    let Pods { created, duplicates, strays } = Pods::from_events(&history.events().await);
    let failed = failures.get() + failed_calls;
    ensure!(failed + duplicates + strays == 0, "{failed} reviews failed; {duplicates} duplicate pods, {strays} strays");
    let work = &format!("A soak of {} s", args.seconds);
    let from_events = |quantity, value: usize| Figure::new(work, quantity, &Samples::from_iter([count(value)]));
    let mut figures = vec![
        from_events("Reviews", reviews),
        from_events("Nodes replaced", replaced),
        from_events("Rollouts", rollouts),
        from_events("Pods created", created),
        from_events("Failed reviews", failed),
        from_events("Duplicate pods", duplicates),
        from_events("Pods for the wrong pool", strays),
    ];
    for (quantity, readings) in [controller_memory, webhook_memory] {
        let fifth = |which: usize| readings.iter().copied().skip(which * readings.len() / 5).take(readings.len() / 5);
        let growth = Figure::new(work, &quantity, &fifth(4).collect()).against("second fifth", &fifth(1).collect());
        figures.push(growth.at_most(1.05));
    }
    Ok(figures)
}

/// Every other node is in the namespace's pool.
fn numbered_node(number: usize) -> Value {
    let pool = if number.is_multiple_of(2) { POOL } else { "red" };
    node(&format!("{pool}-{number}")).label("pool", pool)
}

async fn restart(api: &Api, set: &Value, rollout: usize) -> anyhow::Result<()> {
    let template = json!({"metadata": {"annotations": {"rollout": rollout.to_string()}}});
    Ok(api.patch(DAEMON_SET, &set.key(), json!({"spec": {"template": template}})).result().await.map(drop)?)
}

/// All clients send at the same instants, so their reviews overlap.
async fn send_reviews(span: Span, webhook: &Server, review: &Review, failures: &Cell<usize>) -> anyhow::Result<usize> {
    let mut connection = webhook.endpoint.connect().await?;
    span.every(BETWEEN_REVIEWS, async |_| {
        let spec = review.admit(&mut connection, "/mutate", NAMESPACE).await;
        if !spec.as_ref().is_ok_and(|spec| spec["nodeSelector"]["pool"] == POOL) {
            eprintln!("a review failed: {spec:?}");
            failures.update(|failures| failures + 1);
            connection = webhook.endpoint.connect().await?;
        }
        Ok(())
    })
    .await
}

async fn watch_memory(span: Span, name: &str, process: &Process) -> anyhow::Result<(String, Vec<f64>)> {
    let mut readings = Vec::new();
    span.every(span.length / MEMORY_READINGS, async |_| {
        ensure!(process.is_running(), "{name} ended:\n{}", process.log());
        readings.push(usage::data_mib(process)?);
        Ok(())
    })
    .await?;
    Ok((format!("{name} heap and stacks in the last fifth, MiB"), readings))
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Pods {
    created: usize,
    /// Pods created for a node that already had one that was not terminating.
    duplicates: usize,
    strays: usize,
}

impl Pods {
    fn from_events(events: &[PodEvent]) -> Self {
        let (mut pods, mut live) = (Self::default(), HashMap::<&str, HashSet<&str>>::new());
        for PodEvent { change, pod, .. } in events {
            let node = pod.target_node().unwrap_or_default();
            let neighbours = live.entry(node).or_default();
            if *change == Change::Created {
                pods.created += 1;
                pods.duplicates += usize::from(!neighbours.is_empty());
                pods.strays += usize::from(!node.starts_with(POOL));
                neighbours.insert(pod.uid());
            } else if *change == Change::Deleted || pod.is_terminating() {
                neighbours.remove(pod.uid());
            }
        }
        pods
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_live_pod_is_a_duplicate_and_a_successor_is_not() {
        let event = |(change, uid, node): (Change, &str, &str)| {
            let terms = json!({"nodeSelectorTerms": [{"matchFields": [{"values": [node]}]}]});
            let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
            let pod = json!({"metadata": {"uid": uid}, "spec": {"affinity": affinity}});
            PodEvent { change, pod }
        };
        let events = [
            (Change::Created, "first", "blue-0"),
            (Change::Deleted, "first", "blue-0"),
            (Change::Created, "successor", "blue-0"),
            (Change::Created, "twin", "blue-0"),
            (Change::Created, "stray", "red-1"),
        ];
        assert_eq!(Pods::from_events(&events.map(event)), Pods { created: 4, duplicates: 1, strays: 1 });
    }
}
