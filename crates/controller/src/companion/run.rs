//! Runs the companion reconciler on its watches.

use berth_cluster::lease::LeaderGuard;
use berth_cluster::{Client, Named, Object, Query, Resource, watch, watch_protobuf};
use berth_placement::companion::{ENABLED, NAMESPACE_LABEL};
use futures_util::{Stream, StreamExt, stream};

use super::metrics::Metrics;
use super::reconciler::{Change, CompanionReconciler};
use crate::runtime::{Ending, Runtime, policy_changes};

/// Keeps templates in step until it is asked to stop or `guard` expires.
pub(crate) async fn lead(runtime: &Runtime, guard: &LeaderGuard, metrics: &Metrics) -> Ending {
    let reconciler = CompanionReconciler::new(runtime.settings, fastrand::u64(..));
    match runtime.drive(guard, reconciler, watches(&runtime.client), &mut metrics.reporter()).await {
        // Its calls are safe to repeat, so one that is still on its way is no reason to keep the lease.
        Ending::Abandoned => Ending::Drained,
        ending => ending,
    }
}

async fn watches(client: &Client) -> impl Stream<Item = Change> + Unpin + use<> {
    let policies = policy_changes(client, &[Resource::PODS, Resource::DAEMON_SETS]).await.map(Change::Policy);
    let enrolled = Query::all(Resource::NAMESPACES).labels(&format!("{NAMESPACE_LABEL}={ENABLED}"));
    let enrolled = watch::<Object>(client, enrolled.metadata_only());
    let sets = watch::<Object>(client, Query::all(Resource::DAEMON_SETS).metadata_only());
    stream::select_all([
        policies.boxed(),
        watch_protobuf(client, Query::all(Resource::NODES)).map(Change::Node).boxed(),
        enrolled.map(|event| Change::Enrolled(event.map(|namespace| Named::new(namespace, drop)))).boxed(),
        sets.map(|event| Change::DaemonSet(event.map(|set| set.metadata.into()))).boxed(),
    ])
}
