//! Runs the takeover reconciler on its watches, while no other DaemonSet controller is at work.

use std::time::Duration;

use berth_cluster::lease::LeaderGuard;
use berth_cluster::{Event, Query, Resource, watch, watch_in_batches, watch_protobuf};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::watch::Receiver;

use super::metrics::Metrics;
use super::reconciler::{Change, TakeoverReconciler};
use super::rollout_policy_io;
use super::stock_detector::{CHECK, StockDetector};
use crate::objects::DaemonSet;
use crate::runtime::{Ending, Runtime, policy_changes};

/// A rollout causes several events for each pod, so those are read in batches this far apart.
const POD_BATCH_INTERVAL: Duration = Duration::from_millis(25);

/// Acts as the DaemonSet controller whenever no other does, until it is asked to stop or `guard` expires.
pub(crate) async fn lead(runtime: &Runtime, guard: &LeaderGuard, metrics: &Metrics) -> Ending {
    let mut detector = StockDetector::new(runtime, guard, metrics);
    detector.delete_canary().await;
    let ending = loop {
        runtime.readiness.set_unready("reading the cluster");
        let (set_alone, alone) = tokio::sync::watch::channel(false);
        tokio::select! {
            biased;
            () = detector.wait_until_present(|| _ = set_alone.send(true)) => {}
            ending = reconcile(runtime, guard, metrics, Some(&alone)) => break ending,
        }
        if runtime.shutdown.run_until_cancelled(detector.wait_until_absent()).await.is_none() {
            break Ending::Drained;
        }
    };
    detector.delete_check().await;
    ending
}

/// Reports what takeover would do, until it is asked to stop.
pub(crate) async fn observe(runtime: &Runtime, metrics: &Metrics) {
    reconcile(runtime, &LeaderGuard::WITHOUT_ELECTION, metrics, None).await;
}

/// With `alone`, the reconciler is shown no DaemonSet until that is true. It reads the rest of the cluster meanwhile.
async fn reconcile(
    runtime: &Runtime,
    guard: &LeaderGuard,
    metrics: &Metrics,
    alone: Option<&Receiver<bool>>,
) -> Ending {
    while guard.is_valid() {
        let reconciler = TakeoverReconciler::new(runtime.settings, fastrand::u64(..))
            .within_rate_limit(runtime.rate_limit.interval());
        let watches = watches(runtime, alone.cloned());
        let (mut reporter, statuses) = rollout_policy_io::with_status(metrics.reporter(runtime.settings));
        let ending = tokio::select! {
            ending = runtime.drive(guard, reconciler, watches, &mut reporter) => ending,
            () = rollout_policy_io::write_statuses(&runtime.client, guard, statuses) => Ending::Interrupted,
        };
        match ending {
            Ending::Interrupted => {}
            ending => return ending,
        }
    }
    Ending::Interrupted
}

pub(super) async fn watches(
    runtime: &Runtime,
    alone: Option<Receiver<bool>>,
) -> impl Stream<Item = Change> + Unpin + use<> {
    let client = &runtime.client;
    let policies = policy_changes(client, &[Resource::PODS]).await.map(Change::Policy);
    let sets = watch::<DaemonSet>(client, Query::all(Resource::DAEMON_SETS)).then(move |event| {
        let alone = alone.clone().filter(|_| matches!(event, Event::Applied(_)));
        async move {
            if let Some(mut alone) = alone {
                _ = alone.wait_for(|alone| *alone).await;
            }
            event
        }
    });
    let revisions = Query::all(Resource::REVISIONS).fields(&format!("metadata.name!={CHECK}"));
    stream::select_all([
        policies.boxed(),
        rollout_policy_io::changes(client).map(Change::RolloutPolicy).boxed(),
        sets.map(Change::DaemonSet).boxed(),
        watch_protobuf(client, Query::all(Resource::NODES)).map(Change::Node).boxed(),
        watch_in_batches(client, Query::all(Resource::PODS), POD_BATCH_INTERVAL).map(Change::Pod).boxed(),
        watch(client, revisions).map(Change::Revision).boxed(),
    ])
}
