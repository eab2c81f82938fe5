//! Finds out whether another DaemonSet controller is running.
//!
//! The canary is a DaemonSet that matches no node and that Berth ignores. Any other controller
//! gives itself away by setting its `observedGeneration`.

use std::time::Duration;

use berth_cluster::lease::Permit;
use berth_cluster::{ApiError, Event, Object, Patch, Query, Request, Resource, watch};
pub(super) use berth_placement::daemon::CANARY as NAME;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Controller;
use crate::records::{Counts, GENERATION_LABEL};
use crate::time::seconds;

const PATIENCE: Duration = seconds(2);
/// A controller that was there a moment ago is more likely slow than gone.
const PATIENCE_WITH_A_RIVAL: Duration = seconds(5);
/// A busy controller gets to the canary late, so its silence does not count while daemon pods are
/// changing. They also change for other reasons, hence the limit.
const LONGEST_PATIENCE: Duration = seconds(90);
const ASK_EVERY: Duration = seconds(10);
const RIVAL: &str = "another DaemonSet controller is running, so Berth is standing by: \
                     set --controllers=*,-daemonset on every kube-controller-manager";

const SYNCING: &str = "reading the cluster";

type Sighting = Object<Spec, Counts>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    min_ready_seconds: u32,
}

fn is_answered(canary: &Sighting) -> bool {
    canary.status.observed_generation >= canary.metadata.generation
}

/// What the controller does while the canary is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    /// Nothing, so a failure to write is why it is not ready.
    Waiting,
    /// It carries on, and its readiness is not the canary's to change.
    Watching,
}

pub(super) struct Canary<'a> {
    controller: &'a Controller,
    permit: &'a Permit,
    events: BoxStream<'static, Event<Sighting>>,
    has_been_answered: bool,
}

impl<'a> Canary<'a> {
    pub(super) fn new(controller: &'a Controller, permit: &'a Permit) -> Self {
        Self { controller, permit, events: futures_util::stream::pending().boxed(), has_been_answered: false }
    }

    /// Returns once a question has gone unanswered.
    pub(super) async fn await_silence(&mut self) -> Result<(), ApiError> {
        let Controller { client, readiness, metrics, .. } = self.controller;
        let mut next_question = Instant::now() + ASK_EVERY;
        if !self.has_been_answered {
            readiness.set_unready("checking for another DaemonSet controller");
            self.ask(Duty::Waiting).await?;
            if timeout(PATIENCE, self.await_answer()).await.is_err() {
                readiness.set_unready(SYNCING);
                return Ok(());
            }
        }
        let _rival = metrics.rival();
        tracing::warn!("{RIVAL}");
        let mut pods = watch::<Object>(client, Query::all(Resource::PODS).labels(GENERATION_LABEL).metadata_only());
        loop {
            readiness.set_unready(RIVAL);
            // The changes that come meanwhile are old news by the next question.
            let _timed_out = timeout_at(next_question, pods.by_ref().count()).await;
            next_question = Instant::now() + ASK_EVERY;
            self.ask(Duty::Waiting).await?;
            let calm = async { while timeout(PATIENCE_WITH_A_RIVAL, pods.next()).await.is_ok() {} };
            tokio::select! {
                biased;
                () = self.await_answer() => {}
                _ = timeout(LONGEST_PATIENCE, calm) => {
                    readiness.set_unready(SYNCING);
                    return Ok(());
                }
            }
        }
    }

    /// Returns when the open question is answered.
    pub(super) async fn await_answer(&mut self) {
        let mut exists = true;
        while let Some(event) = self.events.next().await {
            match event {
                Event::Applied(canary) if is_answered(&canary) => {
                    self.has_been_answered = true;
                    return;
                }
                Event::Applied(_) => exists = true,
                Event::Listing => exists = false,
                Event::Listed(_) if exists => {}
                Event::Listed(_) | Event::Deleted(_) => {
                    // Failing at this is no reason to leave the cluster without a DaemonSet controller.
                    while let Err(error) = self.ask(Duty::Watching).await {
                        tracing::warn!(error = error.to_string(), "cannot restore the canary");
                        sleep(ASK_EVERY).await;
                    }
                }
            }
        }
    }

    /// Leaves the canary with a generation that nobody has observed, and watches it from there.
    async fn ask(&mut self, duty: Duty) -> Result<(), ApiError> {
        while let Err(error) = self.try_to_ask().await {
            if !error.may_pass() {
                return Err(error);
            }
            tracing::warn!(error = error.to_string(), "cannot write the canary; still trying");
            if duty == Duty::Waiting {
                self.controller.readiness.set_unready(format!("cannot write the canary: {error}"));
            }
            sleep(PATIENCE).await;
        }
        let Controller { client, own_namespace, .. } = self.controller;
        let query = Query::all(Resource::DAEMON_SETS).within(Some(own_namespace));
        self.events = watch(client, query.fields(&format!("metadata.name={NAME}")));
        Ok(())
    }

    async fn try_to_ask(&self) -> Result<(), ApiError> {
        let Controller { client, own_namespace, .. } = self.controller;
        let (resource, namespace) = (Resource::DAEMON_SETS, Some(own_namespace.as_str()));
        let request = match client.call::<Sighting>(Request::get(resource, namespace, NAME)).await {
            Ok(canary) if !is_answered(&canary) => return Ok(()),
            // This field raises the generation without making a revision.
            Ok(Object { spec, .. }) => {
                let patch = json!({"spec": {"minReadySeconds": spec.min_ready_seconds ^ 1}});
                Request::patch(resource, namespace, NAME, Patch::Merge, &patch)
            }
            Err(error) if error.is_not_found() => Request::create(resource, namespace, &manifest()),
            Err(error) => return Err(error),
        };
        if self.permit.is_valid() {
            client.send(request).await?;
        }
        Ok(())
    }
}

/// It meets the restricted Pod Security Standard, so that a strict namespace takes it.
fn manifest() -> Value {
    let labels = json!({"app.kubernetes.io/name": NAME, "app.kubernetes.io/managed-by": "berth"});
    let never = ["Exists", "DoesNotExist"].map(|operator| json!({"key": "berth.dev/canary", "operator": operator}));
    let purpose = "Runs on no node. Berth watches its status to tell whether another DaemonSet controller is running.";
    json!({
        "metadata": {"name": NAME, "labels": labels, "annotations": {"kubernetes.io/description": purpose}},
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
