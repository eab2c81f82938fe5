//! Finds out whether another DaemonSet controller is running, and stands by while one is.
//!
//! No failure here is fatal, since that would leave the cluster with no DaemonSet controller at all.

mod check;

use std::time::Duration;

use berth_cluster::lease::LeaderGuard;
use berth_cluster::{ApiError, Event, Object, Pager, Patch, Query, Request, Resource, watch};
use berth_placement::daemon::CANARY;
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(super) use self::check::NAME as CHECK;
use self::check::{Check, Outcome, Unwritten};
use super::metrics::Metrics;
use crate::objects::{Condition, ConditionReason, ConditionType, DaemonSet, GENERATION_LABEL};
use crate::requests::patch;
use crate::runtime::{Raised, Runtime};
use crate::time::seconds;

/// How long another controller is given to release the check before Berth starts work.
const FIRST_WAIT: Duration = seconds(2);
/// How long daemon pods must be left alone, once another controller has been seen, before it counts as gone.
const QUIET_WAIT: Duration = seconds(5);
/// The limit on waiting for daemon pods to be left alone, since they also change for other reasons.
const LONGEST_WAIT: Duration = seconds(90);
const CHECK_EVERY: Duration = seconds(10);
/// How often the check may be refused or lost before Berth starts work without it.
const ATTEMPTS: usize = 3;
/// How many namespaces one attempt tries.
const NAMESPACES: usize = 3;
const LONGEST_CLEAN_UP: Duration = seconds(2);
const CANNOT_CHECK: &str = "cannot check for another DaemonSet controller";
const STANDING_BY: &str = "another DaemonSet controller is running, so Berth is standing by: \
                           add -daemonset to the present list in --controllers of every kube-controller-manager";

pub(super) struct StockDetector<'a> {
    runtime: &'a Runtime,
    guard: &'a LeaderGuard,
    metrics: &'a Metrics,
    /// The check whose silence ended the last standby.
    unanswered: Option<Check>,
    /// Where and when a check was last released, in case a tenant did that.
    doubted: Option<(String, Instant)>,
}

impl<'a> StockDetector<'a> {
    pub(super) fn new(runtime: &'a Runtime, guard: &'a LeaderGuard, metrics: &'a Metrics) -> Self {
        Self { runtime, guard, metrics, unanswered: None, doubted: None }
    }

    /// Returns when another controller shows itself. It calls `on_absent` when one has had time to, and has not.
    pub(super) async fn wait_until_present(&mut self, on_absent: impl Fn()) {
        let (client, mut failures) = (&self.runtime.client, 0);
        loop {
            let (written, wait) = if let Some(check) = self.unanswered.take() {
                (Ok(check), Duration::ZERO)
            } else {
                self.wait_for_daemon_set().await;
                (self.write_check().await, FIRST_WAIT)
            };
            match written {
                Ok(mut check) => {
                    let outcome = if let Ok(outcome) = timeout(wait, check.outcome(client)).await {
                        outcome
                    } else {
                        failures = 0;
                        on_absent();
                        check.outcome(client).await
                    };
                    match outcome {
                        Outcome::Released if self.is_believed(check.owner.namespace) => return,
                        Outcome::Released => continue,
                        Outcome::Lost => {
                            tracing::info!("the ControllerRevision {CHECK} or its owner is gone; writing it again");
                            failures += 1;
                        }
                    }
                }
                Err(error) => {
                    tracing::warn!(error = error.to_string(), "{CANNOT_CHECK}");
                    failures += usize::from(!error.is_outage());
                }
            }
            if failures < ATTEMPTS {
                sleep(FIRST_WAIT).await;
            } else {
                on_absent();
                sleep(CHECK_EVERY).await;
            }
        }
    }

    /// Stands by until a check goes unanswered or is refused for good, or no DaemonSet is left to fight over.
    pub(super) async fn wait_until_absent(&mut self) {
        let Runtime { client, readiness, .. } = self.runtime;
        let _raised = Raised::new(&self.metrics.other_controller);
        readiness.set_unready(STANDING_BY);
        tracing::warn!("{STANDING_BY}");
        if let Err(error) = self.clear_stalled().await {
            tracing::warn!(error = error.to_string(), "cannot clear the condition Stalled");
        }
        let mut pods = watch::<Object>(client, Query::all(Resource::PODS).labels(GENERATION_LABEL).metadata_only());
        let (mut next_check, mut failures) = (Instant::now() + CHECK_EVERY, 0);
        loop {
            // Only the changes to pods that follow the next check count, so these are discarded.
            let _timed_out = timeout_at(next_check, pods.by_ref().count()).await;
            next_check = Instant::now() + CHECK_EVERY;
            // A busy controller gets to the check late, so its silence does not count while daemon pods change.
            let quiet = timeout(LONGEST_WAIT, async { while timeout(QUIET_WAIT, pods.next()).await.is_ok() {} });
            match self.write_check().await {
                Ok(mut check) => {
                    failures = 0;
                    readiness.set_unready(STANDING_BY);
                    tokio::select! {
                        biased;
                        // The next check goes elsewhere, so that no tenant can keep Berth standing by.
                        _ = check.outcome(client) => self.doubted = Some((check.owner.namespace, Instant::now())),
                        _ = quiet => return self.unanswered = Some(check),
                    }
                }
                Err(Unwritten::NoOwner) => return,
                Err(error) => {
                    tracing::warn!(error = error.to_string(), "{CANNOT_CHECK}");
                    readiness.set_unready(format!("{CANNOT_CHECK}: {error}"));
                    failures += usize::from(!error.is_outage());
                    if failures == ATTEMPTS {
                        _ = quiet.await;
                        return;
                    }
                }
            }
        }
    }

    /// Deletes the DaemonSet that earlier releases kept for this purpose, on which deployment tools wait.
    /// Where that is forbidden, it is reconciled like any other, which ends their wait too.
    pub(super) async fn delete_canary(&self) {
        let (client, namespace) = (&self.runtime.client, Some(self.runtime.own_namespace.as_str()));
        let deletion = async {
            let Object { metadata, .. }: Object =
                client.call(Request::get(Resource::DAEMON_SETS, namespace, CANARY)).await?;
            let is_ours = metadata.labels.get("app.kubernetes.io/managed-by").is_some_and(|by| by == "berth");
            if is_ours && self.guard.is_valid() {
                let uid = json!({"uid": metadata.uid});
                client.send(Request::delete(Resource::DAEMON_SETS, namespace, CANARY, &uid)).await?;
            }
            Ok::<_, ApiError>(())
        };
        if let Ok(Err(error)) = timeout(LONGEST_CLEAN_UP, deletion).await
            && !error.is_not_found()
        {
            tracing::warn!(error = error.to_string(), "cannot delete the DaemonSet {CANARY}, which is no longer used");
        }
    }

    /// Leaves nothing behind. A check that stays after all is harmless, and goes with its owner.
    pub(super) async fn delete_check(self) {
        if self.guard.is_valid() {
            _ = timeout(LONGEST_CLEAN_UP, check::delete_all_but(&self.runtime.client, None)).await;
        }
    }

    /// A tenant can release a check in its own namespace, so it takes a second one, elsewhere if possible.
    fn is_believed(&mut self, namespace: String) -> bool {
        self.system_namespaces().contains(&namespace.as_str())
            || self.doubted.replace((namespace, Instant::now())).is_some_and(|(_, at)| at.elapsed() < LONGEST_WAIT)
    }

    fn system_namespaces(&self) -> [&'a str; 2] {
        [&self.runtime.own_namespace, "kube-system"]
    }

    async fn wait_for_daemon_set(&self) {
        let sets = watch::<Object>(&self.runtime.client, Query::all(Resource::DAEMON_SETS).metadata_only());
        sets.any(async |event| matches!(event, Event::Applied(_))).await;
    }

    async fn write_check(&self) -> Result<Check, Unwritten> {
        let (client, mut failure) = (&self.runtime.client, Unwritten::NoOwner);
        let mut namespaces = Vec::from(self.system_namespaces().map(Some));
        namespaces.dedup();
        for namespace in namespaces.into_iter().chain([None]) {
            let mut owners = check::possible_owners(client, namespace).await?;
            owners.sort_by_key(|owner| self.doubted.as_ref().is_some_and(|(doubted, _)| *doubted == owner.namespace));
            for owner in owners.into_iter().take(NAMESPACES).take_while(|_| self.guard.is_valid()) {
                match Check::write(client, owner).await {
                    Ok(check) => {
                        _ = check::delete_all_but(client, Some(&check.owner.namespace)).await;
                        return Ok(check);
                    }
                    Err(error) => failure = error,
                }
            }
        }
        Err(failure)
    }

    /// The other controller would never clear our condition `Stalled`, on which every later deployment would fail,
    /// nor those that tell of stages and pauses, which it ignores.
    async fn clear_stalled(&self) -> Result<(), ApiError> {
        let (client, mut pager) = (&self.runtime.client, Pager::new(Query::all(Resource::DAEMON_SETS)));
        let kinds = [
            ConditionType::Stalled,
            ConditionType::Progressing,
            ConditionType::Staged,
            ConditionType::Paused,
            ConditionType::NodesSkipped,
        ];
        while let Some(page) = pager.next::<DaemonSet>(client).await? {
            for set in &page.items {
                let is_ours = |own: &&Condition| kinds.contains(&own.kind) && own.reason != ConditionReason::Other;
                let ours = set.status.conditions.iter().filter(is_ours);
                let removals: Vec<_> = ours.map(|own| json!({"$patch": "delete", "type": own.kind})).collect();
                if !removals.is_empty() {
                    let cleared = json!({"status": {"conditions": removals}});
                    let request = patch(Resource::DAEMON_SETS, &set.key, &set.name, Patch::Strategic, cleared);
                    client.send(request.subresource("status")).await?;
                }
            }
        }
        Ok(())
    }
}
