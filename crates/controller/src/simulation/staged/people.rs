//! What happens only in a run with stages: edits to the policy, commands, restarts and nodes that go down.

use std::collections::BTreeSet;

use berth_placement::rollout::{NodeDigest, PAUSED_ANNOTATION, Phase, REQUEST_ANNOTATION, Request, Verb, is_paused};
use fastrand::Rng;

use crate::objects::Strategy;
use crate::simulation::cluster::{Cluster, NodeId, NodeSpec, StagePolicy, Stages};

/// A DaemonSet, its template's generation, and a stage's name.
pub(super) type Approvals = BTreeSet<(usize, i64, String)>;

#[derive(Default)]
pub(super) struct People {
    pub(super) approvals: Approvals,
    /// Whether someone is seeing each rollout through to its end, as after a storm.
    is_attending: bool,
}

impl People {
    pub(super) fn disturb(&mut self, cluster: &mut Cluster<'_>, rng: &mut Rng) {
        self.is_attending = false;
        let set = rng.usize(..cluster.sets.len());
        match rng.u8(..40) {
            0 => cluster.put_stage_policy(StagePolicy::Absent),
            1 => cluster.put_stage_policy(StagePolicy::Unreadable),
            2..5 => cluster.put_stage_policy(StagePolicy::Present(Stages::random(rng))),
            5..7 => pause(set, !is_paused(&cluster.sets[set].record.annotations), cluster),
            7..9 => request(set, Verb::Abort, cluster),
            9..12 => request(set, Verb::Retry, cluster),
            12..18 => _ = self.promote(set, cluster),
            18..22 => {
                let id = NodeId::random(rng);
                put_down(id, cluster.node(id).is_some_and(|node| !node.is_down), cluster);
            }
            22..28 => {
                if let Some(index) = rng.choice(0..cluster.pods.len()).filter(|&index| cluster.pods[index].is_ready()) {
                    cluster.update_pod(index, |pod| (pod.restarts, pod.ready) = (pod.restarts + rng.u32(1..3), None));
                }
            }
            _ => {}
        }
    }

    pub(super) fn recover(&mut self, cluster: &mut Cluster<'_>) {
        self.is_attending = true;
        NodeId::all().for_each(|id| put_down(id, false, cluster));
        (0..cluster.sets.len()).for_each(|set| pause(set, false, cluster));
        let history = cluster.stage_policy.as_ref().unwrap();
        if history.latest() == StagePolicy::Unreadable {
            cluster.put_stage_policy(history.all()[0].state);
        }
    }

    /// Does one thing that a rollout needs of a person. Returns whether there was any.
    pub(super) fn attend(&mut self, cluster: &mut Cluster<'_>) -> bool {
        self.is_attending && (0..cluster.sets.len()).any(|set| self.promote(set, cluster) || mend(set, cluster))
    }

    fn promote(&mut self, set: usize, cluster: &mut Cluster<'_>) -> bool {
        let record = cluster.rollout_of(set).filter(|record| record.awaiting != record.approved);
        let Some(stage) = record.and_then(|record| record.awaiting.clone()).filter(|_| !is_pending(set, cluster))
        else {
            return false;
        };
        self.approvals.insert((set, cluster.sets[set].record.template_number(), stage.clone()));
        request(set, Verb::Promote { stage }, cluster);
        true
    }
}

/// Tries a failed rollout again without its crashing pods, and under `OnDelete` deletes the pods of each stage.
fn mend(set: usize, cluster: &mut Cluster<'_>) -> bool {
    let Some(record) = cluster.rollout_of(set).filter(|_| !is_pending(set, cluster)) else { return false };
    let (own, has_failed) = (&cluster.sets[set], record.failure.is_some());
    let policy = cluster.admission_of(set).latest().policy;
    let is_due = |node: NodeId| {
        (own.record.strategy, record.phase) == (Strategy::OnDelete, Phase::Staged)
            && (record.has_reached_all() || record.stage_of(NodeDigest::of(node.name())).is_some())
            && cluster.node(node).is_some_and(|spec| own.variant().may_start(policy, spec))
            && cluster.stage_policy.as_ref().unwrap().latest() != StagePolicy::Absent
    };
    let unwanted = cluster.pods.iter().position(|pod| {
        pod.set == set
            && pod.is_running()
            && if has_failed {
                pod.record.restarts > 0
            } else {
                pod.variant != own.variant() && is_due(pod.node.unwrap())
            }
    });
    match unwanted {
        Some(index) => cluster.delete_pod(index),
        None if has_failed => request(set, Verb::Retry, cluster),
        None => return false,
    }
    true
}

fn is_pending(set: usize, cluster: &Cluster<'_>) -> bool {
    let (own, taken_in) = (&cluster.sets[set].record, cluster.rollout_of(set).and_then(|own| own.request.as_ref()));
    Request::among(&own.annotations)
        .is_some_and(|request| request.template_generation == own.template_number() && Some(&request.id) != taken_in)
}

fn request(set: usize, verb: Verb, cluster: &mut Cluster<'_>) {
    let template_generation = cluster.sets[set].record.template_number();
    let request = Request { id: cluster.version.to_string(), template_generation, verb };
    cluster.update_set(set, |record| record.annotations.insert(REQUEST_ANNOTATION, &request.encode()));
}

fn pause(set: usize, is_paused: bool, cluster: &mut Cluster<'_>) {
    cluster.update_set(set, |record| record.annotations.insert(PAUSED_ANNOTATION, &is_paused.to_string()));
}

/// The node controller marks the pods of a node that is down as not ready.
fn put_down(id: NodeId, is_down: bool, cluster: &mut Cluster<'_>) {
    let Some(node) = cluster.node(id).filter(|node| node.is_down != is_down) else { return };
    cluster.put_node(id, Some(NodeSpec { is_down, ..node }));
    for index in 0..cluster.pods.len() {
        if is_down && cluster.pods[index].node == Some(id) && cluster.pods[index].is_ready() {
            cluster.update_pod(index, |pod| pod.ready = None);
        }
    }
}
