//! Removes confirmed pods: a DaemonSet's by deletion within its budget, and any other by the Eviction API.
//!
//! Controllers take turns, so one that must wait holds up no other.

use std::time::Duration;

use berth_cluster::{ApiError, ErrorKind, Query, Request, Resource};
use berth_placement::{Node, format_labels};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::budget::{Budget, DaemonSet};
use super::confirm::{Confirmer, Decision, unreadable};
use super::suspects::{Suspect, controller_of};
use super::{PodEviction, PodResult};
use crate::read::{ExistingPod, Reader, Workload};
use crate::{Code, Kind, Note, count, some_of};

const POLL: Duration = Duration::from_millis(500);

/// The removal of one controller's pods.
pub(super) struct Removal {
    controller: Workload,
    pods: Vec<PodRemoval>,
    last_progress: Instant,
}

struct PodRemoval {
    entry: PodEviction,
    suspect: Suspect,
    state: State,
}

enum State {
    Queued,
    /// The API server has accepted the removal.
    Terminating {
        successor_due: bool,
    },
    /// The pod is gone, and its node has no available one yet.
    AwaitingSuccessor,
    Done(PodResult),
}

/// Why the queued pods cannot go on.
enum Blocked {
    /// They may at a later turn.
    ForNow(Note),
    /// A request failed.
    ForGood(Note),
}

/// Runs every removal until it is finished, has failed or has made no progress for `timeout`.
pub(super) async fn run(
    confirmer: Confirmer<'_>,
    mut removals: Vec<Removal>,
    timeout: Duration,
    on_accepted: &dyn Fn(&PodEviction),
) -> Vec<PodEviction> {
    let mut ended = Vec::new();
    for removal in &mut removals {
        removal.last_progress = Instant::now();
    }
    loop {
        (confirmer.cluster.progress)("removing pods", 0);
        for mut removal in std::mem::take(&mut removals) {
            let blocked = removal.take_turn(confirmer, on_accepted).await.err();
            let has_ended = removal.is_finished() || removal.last_progress.elapsed() >= timeout;
            if has_ended || matches!(blocked, Some(Blocked::ForGood(_))) {
                ended.extend(removal.pods.into_iter().map(|pod| pod.into_entry(blocked.as_ref())));
            } else {
                removals.push(removal);
            }
        }
        if removals.is_empty() {
            return ended;
        }
        sleep(POLL).await;
    }
}

impl Removal {
    pub(super) fn new(controller: Workload, mut pods: Vec<(PodEviction, Suspect)>) -> Self {
        // A disruption budget may let an unready pod go while it refuses the others.
        pods.sort_by_key(|(_, suspect)| suspect.pod.ready_since().is_some());
        let pods = pods.into_iter().map(|(entry, suspect)| PodRemoval { entry, suspect, state: State::Queued });
        Self { controller, pods: pods.collect(), last_progress: Instant::now() }
    }

    fn is_finished(&self) -> bool {
        self.pods.iter().all(|pod| matches!(pod.state, State::Done(_)))
    }

    /// Follows the pods that are on their way out, then removes as many more as may go.
    async fn take_turn(&mut self, confirmer: Confirmer<'_>, on_accepted: &dyn Fn(&PodEviction)) -> Result<(), Blocked> {
        for pod in &mut self.pods {
            if let State::Terminating { successor_due } = pod.state
                && pod.read(confirmer.cluster).await?.is_none()
            {
                pod.state = if successor_due { State::AwaitingSuccessor } else { State::Done(PodResult::Removed) };
                self.last_progress = Instant::now();
            }
        }
        let mut budget = self.read_budget(confirmer).await?;
        if let Some(budget) = &mut budget {
            for pod in &mut self.pods {
                match pod.state {
                    State::AwaitingSuccessor if budget.is_available(&pod.entry.node) => {
                        (pod.state, self.last_progress) = (State::Done(PodResult::Removed), Instant::now());
                    }
                    State::Terminating { .. } | State::AwaitingSuccessor => budget.charge(&pod.entry.node),
                    State::Queued | State::Done(_) => {}
                }
            }
        }

        let mut result = Ok(());
        for pod in self.pods.iter_mut().filter(|pod| matches!(pod.state, State::Queued)) {
            if let Some(budget) = budget.as_ref().filter(|budget| !budget.allows(&pod.entry.node)) {
                result = result.and_then(|()| Err(Blocked::ForNow(over_budget(budget))));
                continue;
            }
            pod.remove(confirmer).await?;
            self.last_progress = Instant::now();
            if let State::Terminating { .. } = pod.state {
                on_accepted(&pod.entry);
                if let Some(budget) = &mut budget {
                    budget.charge(&pod.entry.node);
                }
            }
        }
        result
    }

    /// A DaemonSet's budget as it is now. Other controllers have none, but for what the Eviction API enforces.
    async fn read_budget(&self, Confirmer { cluster, model }: Confirmer<'_>) -> Result<Option<Budget>, Blocked> {
        if self.controller.kind != Kind::DaemonSet || self.is_finished() {
            return Ok(None);
        }
        let (namespace, name) = (Some(self.controller.meta.namespace.as_str()), &self.controller.meta.name);
        let set = cluster.get::<DaemonSet>(Resource::DAEMON_SETS, namespace, name).await.map_err(failed_read)?;
        let set = set.filter(|set| self.controller.meta.uid.as_ref() == Some(&set.metadata.uid));
        let set =
            set.ok_or_else(|| Blocked::ForGood(Note::new(Code::NoController, "its DaemonSet has been deleted")))?;
        let query =
            Query::all(Resource::PODS).within(namespace).labels(&format_labels(&set.spec.selector.match_labels));
        let pods = cluster.all(Resource::PODS, query).await.map_err(failed_read)?;
        Ok(Some(Budget::new(&set, &pods, model.nodes, jiff::Timestamp::now())))
    }
}

impl PodRemoval {
    /// The pod as it is now, unless it is gone. A StatefulSet's successor has the same name.
    async fn read(&self, cluster: Reader<'_>) -> Result<Option<ExistingPod>, Blocked> {
        let PodEviction { namespace, name, .. } = &self.entry;
        let pod = cluster.get::<ExistingPod>(Resource::PODS, Some(namespace), name).await.map_err(failed_read)?;
        Ok(pod.filter(|pod| pod.meta.uid == self.suspect.pod.meta.uid))
    }

    /// Confirms the pod again, since the rules may have been mended while it waited, and asks for its removal.
    async fn remove(&mut self, confirmer: Confirmer<'_>) -> Result<(), Blocked> {
        let cluster = confirmer.cluster;
        let node = cluster.get::<Node>(Resource::NODES, None, &self.entry.node).await.map_err(failed_read)?;
        let Some((pod, node)) = self.read(cluster).await?.filter(ExistingPod::is_live).zip(node) else {
            self.state = State::Done(PodResult::Gone);
            return Ok(());
        };
        let controller = controller_of(cluster, &pod).await.map_err(failed_read)?;
        self.suspect.pod = pod;
        self.state = match confirmer.decide(&controller, &self.suspect, &node).await.map_err(Blocked::ForGood)? {
            Decision::Allowed => State::Done(PodResult::Allowed),
            Decision::Leave { reason, .. } | Decision::Unchecked(reason) => State::Done(PodResult::Left(reason)),
            Decision::Remove { successor_due, .. } => match cluster.client.send(self.request()).await {
                Ok(_) => State::Terminating { successor_due },
                Err(error) => return self.on_failure(cluster, &error).await,
            },
        };
        Ok(())
    }

    fn request(&self) -> Request {
        let PodEviction { namespace, name, .. } = &self.entry;
        let preconditions = json!({"uid": self.suspect.pod.meta.uid});
        if self.suspect.pod.meta.daemon_set().is_some() {
            Request::delete(Resource::PODS, Some(namespace), name, &preconditions)
        } else {
            Request::evict(namespace, name, &preconditions)
        }
    }

    async fn on_failure(&mut self, cluster: Reader<'_>, error: &ApiError) -> Result<(), Blocked> {
        let failed = Note::new(Code::RemovalFailed, format!("a removal failed: {error}"));
        match error.kind() {
            ErrorKind::Throttled => {
                let reason = Note::new(Code::DisruptionBudget, format!("the API server refuses for now: {error}"));
                Err(Blocked::ForNow(reason.fix("see kubectl get poddisruptionbudgets, and run the command again")))
            }
            // A conflict may have other causes than a pod that is gone, so the pod is read.
            _ if (error.is_not_found() || error.is_conflict()) && self.read(cluster).await?.is_none() => {
                self.state = State::Done(PodResult::Gone);
                Ok(())
            }
            ErrorKind::Refused(_) | ErrorKind::Unauthorized | ErrorKind::NamespaceTerminating => {
                Err(Blocked::ForGood(failed))
            }
            // The request may have taken effect.
            _ => {
                self.state = State::Done(PodResult::Unfinished(failed.clone()));
                Err(Blocked::ForGood(failed))
            }
        }
    }

    /// `blocked` is why the last turn left pods queued, if it did.
    fn into_entry(self, blocked: Option<&Blocked>) -> PodEviction {
        let result = match self.state {
            State::Done(result) => result,
            State::Queued => match blocked {
                Some(Blocked::ForNow(reason) | Blocked::ForGood(reason)) => PodResult::Left(reason.clone()),
                None => PodResult::WouldRemove,
            },
            State::Terminating { .. } => {
                PodResult::Unfinished(Note::new(Code::StillTerminating, "it was not seen to finish terminating"))
            }
            State::AwaitingSuccessor => PodResult::Unfinished(Note::new(
                Code::SuccessorUnavailable,
                "it is gone, but its successor is not available",
            )),
        };
        PodEviction { result, ..self.entry }
    }
}

fn over_budget(Budget { max_unavailable, unavailable, lacking, .. }: &Budget) -> Note {
    let named = (!unavailable.is_empty()).then(|| some_of(unavailable, 5));
    let empty = (*lacking > 0).then(|| format!("{} with no pod", count(*lacking, "node")));
    let message = format!(
        "its DaemonSet may be unavailable on {} at once, and is on {}",
        count(*max_unavailable, "node"),
        named.into_iter().chain(empty).collect::<Vec<_>>().join(" and ")
    );
    Note::new(Code::MaxUnavailable, message).fix("run the command again once those nodes' pods are available or gone")
}

fn failed_read(error: crate::Error) -> Blocked {
    Blocked::ForGood(unreadable(error))
}
