//! Finds out whether another DaemonSet controller is running.
//!
//! The canary is a DaemonSet that matches no node and that Berth ignores. Any other controller
//! gives itself away by setting its `observedGeneration`.

use std::time::Duration;

use berth_cluster::lease::LeaderGuard;
use berth_cluster::{ApiError, Event, Named, Object, Pager, Patch, Query, Reflector, Request, Resource, watch};
use berth_placement::daemon::CANARY;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::metrics::Metrics;
use crate::objects::{Condition, ConditionReason, ConditionType, Counts, DaemonSet, GENERATION_LABEL};
use crate::requests::patch;
use crate::runtime::{Raised, Runtime};
use crate::time::seconds;

/// How long another controller is given to observe the canary at start-up.
const FIRST_WAIT: Duration = seconds(2);
/// How long daemon pods must be left alone, once another controller has been seen, before it counts as gone.
const QUIET_WAIT: Duration = seconds(5);
/// The limit on waiting for daemon pods to be left alone, since they also change for other reasons.
const LONGEST_WAIT: Duration = seconds(90);
const CHECK_EVERY: Duration = seconds(10);
const STANDING_BY: &str = "another DaemonSet controller is running, so Berth is standing by: \
                           set --controllers=*,-daemonset on every kube-controller-manager";
const SYNCING: &str = "reading the cluster";

type Canary = Object<CanarySpec, Counts>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct CanarySpec {
    min_ready_seconds: u32,
}

fn is_observed(canary: &Canary) -> bool {
    canary.status.observed_generation >= canary.metadata.generation
}

/// What the controller does while the canary is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meanwhile {
    /// It waits, so a failure to write is why it is not ready.
    Waiting,
    /// It reconciles, and stays ready whatever becomes of the write.
    Reconciling,
}

pub(super) struct StockDetector<'a> {
    runtime: &'a Runtime,
    guard: &'a LeaderGuard,
    metrics: &'a Metrics,
    events: BoxStream<'static, Event<Canary>>,
    /// The canary, if it exists, with whether its generation has been observed.
    canary: Reflector<Named<bool>>,
    has_seen_other: bool,
}

impl<'a> StockDetector<'a> {
    pub(super) fn new(runtime: &'a Runtime, guard: &'a LeaderGuard, metrics: &'a Metrics) -> Self {
        let events = futures_util::stream::pending().boxed();
        Self { runtime, guard, metrics, events, canary: Reflector::default(), has_seen_other: false }
    }

    /// Returns once a generation of the canary has gone unobserved.
    pub(super) async fn wait_until_absent(&mut self) -> Result<(), ApiError> {
        let Runtime { client, readiness, .. } = self.runtime;
        let mut next_check = Instant::now() + CHECK_EVERY;
        if !self.has_seen_other {
            readiness.set_unready("checking for another DaemonSet controller");
            self.renew_canary(Meanwhile::Waiting).await?;
            if timeout(FIRST_WAIT, self.wait_until_present()).await.is_err() {
                readiness.set_unready(SYNCING);
                return Ok(());
            }
        }
        let _raised = Raised::new(&self.metrics.other_controller);
        tracing::warn!("{STANDING_BY}");
        if let Err(error) = self.clear_stalled().await {
            tracing::warn!(error = error.to_string(), "cannot clear the condition Stalled");
        }
        let mut pods = watch::<Object>(client, Query::all(Resource::PODS).labels(GENERATION_LABEL).metadata_only());
        loop {
            readiness.set_unready(STANDING_BY);
            // Only the changes to pods that follow the next check count, so these are discarded.
            let _timed_out = timeout_at(next_check, pods.by_ref().count()).await;
            next_check = Instant::now() + CHECK_EVERY;
            self.renew_canary(Meanwhile::Waiting).await?;
            // A busy controller gets to the canary late, so its silence does not count while daemon pods change.
            let quiet = async { while timeout(QUIET_WAIT, pods.next()).await.is_ok() {} };
            tokio::select! {
                biased;
                () = self.wait_until_present() => {}
                _ = timeout(LONGEST_WAIT, quiet) => {
                    readiness.set_unready(SYNCING);
                    return Ok(());
                }
            }
        }
    }

    /// Returns when another controller observes the canary's latest generation.
    pub(super) async fn wait_until_present(&mut self) {
        while let Some(event) = self.events.next().await {
            self.canary.apply(event.map(|canary| Named::new(canary, |canary| is_observed(&canary))));
            match self.canary.items().get(CANARY) {
                Some(canary) if canary.value => {
                    self.has_seen_other = true;
                    return;
                }
                None if self.canary.is_synced() => {
                    // Failing at this is no reason to leave the cluster without a DaemonSet controller.
                    while let Err(error) = self.renew_canary(Meanwhile::Reconciling).await {
                        tracing::warn!(error = error.to_string(), "cannot restore the canary");
                        sleep(CHECK_EVERY).await;
                    }
                }
                _ => {}
            }
        }
    }

    /// The other controller would never clear our condition `Stalled`, on which every later deployment would fail.
    async fn clear_stalled(&self) -> Result<(), ApiError> {
        let (client, mut pager) = (&self.runtime.client, Pager::new(Query::all(Resource::DAEMON_SETS)));
        let cleared = json!({"status": {"conditions": [{"$patch": "delete", "type": ConditionType::Stalled}]}});
        while let Some(page) = pager.next::<DaemonSet>(client).await? {
            let is_ours = |stalled: &Condition| stalled.reason == ConditionReason::PodsHeld;
            for set in page.items.iter().filter(|set| set.status.condition(ConditionType::Stalled).is_some_and(is_ours))
            {
                let request = patch(Resource::DAEMON_SETS, &set.key, &set.name, Patch::Strategic, cleared.clone());
                client.send(request.subresource("status")).await?;
            }
        }
        Ok(())
    }

    /// Leaves the canary with a generation that nobody has observed, and watches it from there.
    async fn renew_canary(&mut self, meanwhile: Meanwhile) -> Result<(), ApiError> {
        let Runtime { client, own_namespace, readiness, .. } = self.runtime;
        // A watch that nobody reads would count as stale.
        self.events = futures_util::stream::pending().boxed();
        while let Err(error) = self.write_canary().await {
            if !error.is_retryable() {
                return Err(error);
            }
            tracing::warn!(error = error.to_string(), "cannot write the canary; still trying");
            if meanwhile == Meanwhile::Waiting {
                readiness.set_unready(format!("cannot write the canary: {error}"));
            }
            sleep(FIRST_WAIT).await;
        }
        let query = Query::all(Resource::DAEMON_SETS).within(Some(own_namespace));
        self.events = watch(client, query.fields(&format!("metadata.name={CANARY}")));
        self.canary = Reflector::default();
        Ok(())
    }

    async fn write_canary(&self) -> Result<(), ApiError> {
        let Runtime { client, own_namespace, .. } = self.runtime;
        let (resource, namespace) = (Resource::DAEMON_SETS, Some(own_namespace.as_str()));
        let request = match client.call::<Canary>(Request::get(resource, namespace, CANARY)).await {
            Ok(canary) if !is_observed(&canary) => return Ok(()),
            // This field raises the generation without making a revision.
            Ok(Object { spec, .. }) => {
                let patch = json!({"spec": {"minReadySeconds": spec.min_ready_seconds ^ 1}});
                Request::patch(resource, namespace, CANARY, Patch::Merge, &patch)
            }
            Err(error) if error.is_not_found() => create_canary(own_namespace),
            Err(error) => return Err(error),
        };
        if self.guard.is_valid() {
            client.send(request).await?;
        }
        Ok(())
    }
}

pub(super) fn create_canary(namespace: &str) -> Request {
    Request::create(Resource::DAEMON_SETS, Some(namespace), &manifest())
}

/// The canary meets the restricted Pod Security Standard, so that a strict namespace takes it.
fn manifest() -> Value {
    let labels = json!({"app.kubernetes.io/name": CANARY, "app.kubernetes.io/managed-by": "berth"});
    let never = ["Exists", "DoesNotExist"].map(|operator| json!({"key": "berth.dev/canary", "operator": operator}));
    let purpose = "Runs on no node. Berth watches its status to tell whether another DaemonSet controller is running.";
    json!({
        "metadata": {"name": CANARY, "labels": labels, "annotations": {"kubernetes.io/description": purpose}},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {
                "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [{"matchExpressions": never}],
                }}},
                "automountServiceAccountToken": false,
                "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": "never-run",
                    "image": "berth.invalid/never-pulled:1",
                    "imagePullPolicy": "Never",
                    "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
                }],
            }},
        },
    })
}
