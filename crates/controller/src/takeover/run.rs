//! Runs the takeover reconciler on its watches, while no other DaemonSet controller is at work.

use std::time::Duration;

use berth_cluster::lease::LeaderGuard;
use berth_cluster::{Event, Query, Resource, watch, watch_in_batches};
use berth_placement::daemon::CANARY;
use futures_util::{Stream, StreamExt, stream};

use super::metrics::Metrics;
use super::reconciler::{Change, TakeoverReconciler};
use super::stock_detector::StockDetector;
use crate::objects::DaemonSet;
use crate::runtime::{Ending, Error, Runtime, policy_changes};

/// A rollout causes several events for each pod, so those are read in batches this far apart.
const POD_BATCH_INTERVAL: Duration = Duration::from_millis(25);

/// Acts as the DaemonSet controller whenever no other does, until it is asked to stop or `guard` expires.
pub(crate) async fn lead(runtime: &Runtime, guard: &LeaderGuard, metrics: &Metrics) -> Result<Ending, Error> {
    let mut detector = StockDetector::new(runtime, guard, metrics);
    while guard.is_valid() {
        let Some(absence) = runtime.shutdown.run_until_cancelled(detector.wait_until_absent()).await else {
            return Ok(Ending::Drained);
        };
        absence.map_err(|error| Error::Canary(runtime.own_namespace.clone(), error))?;
        tokio::select! {
            biased;
            () = detector.wait_until_present() => {}
            ending = reconcile(runtime, guard, metrics) => if ending != Ending::Interrupted {
                return Ok(ending);
            },
        }
    }
    Ok(Ending::Interrupted)
}

/// Reports what takeover would do, until it is asked to stop.
pub(crate) async fn observe(runtime: &Runtime, metrics: &Metrics) {
    while reconcile(runtime, &LeaderGuard::WITHOUT_ELECTION, metrics).await == Ending::Interrupted {}
}

async fn reconcile(runtime: &Runtime, guard: &LeaderGuard, metrics: &Metrics) -> Ending {
    let reconciler =
        TakeoverReconciler::new(runtime.settings, fastrand::u64(..)).within_rate_limit(runtime.rate_limit.interval());
    let watches = watches(runtime);
    runtime.drive(guard, reconciler, watches, &mut metrics.reporter(runtime.settings)).await
}

pub(super) async fn watches(runtime: &Runtime) -> impl Stream<Item = Change> + Unpin + use<> {
    let (client, own_namespace) = (&runtime.client, runtime.own_namespace.clone());
    let policies = policy_changes(client, &[Resource::PODS]).await.map(Change::Policy);
    let sets = watch::<DaemonSet>(client, Query::all(Resource::DAEMON_SETS)).filter(move |event| {
        let is_canary =
            matches!(event, Event::Applied(set) if set.name == CANARY && *set.key.namespace == own_namespace);
        std::future::ready(!is_canary)
    });
    stream::select_all([
        policies.boxed(),
        sets.map(Change::DaemonSet).boxed(),
        watch(client, Query::all(Resource::NODES)).map(Change::Node).boxed(),
        watch_in_batches(client, Query::all(Resource::PODS), POD_BATCH_INTERVAL).map(Change::Pod).boxed(),
        watch(client, Query::all(Resource::REVISIONS)).map(Change::Revision).boxed(),
    ])
}
