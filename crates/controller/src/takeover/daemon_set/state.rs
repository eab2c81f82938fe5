//! What is remembered of one DaemonSet, and how changes in the cluster reach it.

use std::sync::Arc;

use berth_cluster::Delta;
use berth_placement::Node;

use super::adoption::Adoption;
use super::probe_inputs::first_result;
use super::slow_start::SlowStart;
use crate::events::EventRecorder;
use crate::objects::{ControllerRef, DaemonSet, NodeName, Pod, Revision, in_namespace};
use crate::takeover::caches::Caches;
use crate::takeover::context::Context;
use crate::takeover::desired::DesiredState;
use crate::takeover::node::{Count, NodeIndex};
use crate::takeover::probing::Prober;
use crate::takeover::revisions::Revisions;
use crate::takeover::serial_retry::SerialRetry;
use crate::takeover::status::StatusWriter;
use crate::time::{Backoff, Tick};

pub(crate) struct DaemonSetState {
    pub(super) set: Arc<DaemonSet>,
    pub(super) revisions: Revisions,
    pub(super) revision_writes: SerialRetry,
    /// The prober of the latest revision.
    pub(super) prober: Prober,
    pub(super) desired: DesiredState,
    pub(super) nodes: NodeIndex,
    pub(super) slow_start: SlowStart,
    pub(super) adoption: Adoption,
    pub(super) status: StatusWriter,
    pub(super) events: EventRecorder,
    pub(super) in_flight: u32,
    /// The namespace is being deleted, so nothing more can be created in it.
    pub(super) namespace_terminating: bool,
    /// How often since the last probe a new pod has been checked against every node.
    pub(super) node_scans: u32,
}

impl DaemonSetState {
    pub(crate) fn new(set: &Arc<DaemonSet>, caches: &Caches) -> Self {
        let mut revisions = Revisions::default();
        revisions.refresh(set, caches);
        let mut nodes = NodeIndex::default();
        let pods = in_namespace(caches.pods.items(), &set.key.namespace).filter(|(_, pod)| claims(set, pod));
        pods.for_each(|(_, pod)| nodes.update_pod(None, Some(pod)));
        nodes.invalidate(caches);
        let prober = Prober::new(&set.template, first_result(&set.template, &revisions, &nodes));
        Self {
            set: Arc::clone(set),
            desired: DesiredState::new(set, &revisions.hashes, &prober, caches),
            revisions,
            revision_writes: SerialRetry::default(),
            prober,
            nodes,
            slow_start: SlowStart::default(),
            adoption: Adoption::default(),
            status: StatusWriter::default(),
            events: EventRecorder::default(),
            in_flight: 0,
            namespace_terminating: false,
            node_scans: 0,
        }
    }

    pub(crate) fn set(&self) -> &Arc<DaemonSet> {
        &self.set
    }

    pub(crate) fn has_gated_pods(&self) -> bool {
        self.nodes.count(Count::Gated) > 0
    }

    pub(crate) fn set_changed(&mut self, set: &Arc<DaemonSet>, caches: &Caches) {
        let old = std::mem::replace(&mut self.set, Arc::clone(set));
        let is_new_template = old.template.fingerprint != set.template.fingerprint;
        if is_new_template || old.status.collision_count != set.status.collision_count {
            self.revisions.refresh(set, caches);
            self.revision_writes.reset_backoff();
        }
        if is_new_template {
            self.prober = self.prober.for_new_template(&set.template);
            self.reset_create_backoff();
        }
        if old.generation != set.generation {
            self.nodes.reset_all_retries(|retries| retries.failed_pods = Backoff::NONE);
        }
    }

    pub(crate) fn node_changed(&mut self, name: &NodeName, [old, new]: [Option<&Node>; 2], caches: &Caches, now: Tick) {
        let eligible = &mut self.desired.latest.nodes;
        // Nodes are often relabelled because a policy has changed, and not every such change can be watched.
        let [was_out, is_out] = [old, new].map(|node| node.is_some_and(|node| eligible.is_deselected(node)));
        if is_out && !was_out && self.nodes.get(name).is_some_and(|state| !state.is_vacant()) {
            self.prober.reconfirm(now);
        }
        let was_empty = eligible.is_empty();
        eligible.update(old, new);
        if eligible.is_empty() != was_empty {
            self.nodes.invalidate(caches);
        }
        self.nodes.get_mut(name).reset_retries(|retries| retries.creates = Backoff::NONE);
    }

    /// Returns whether the pod concerns this DaemonSet.
    pub(crate) fn pod_changed(&mut self, delta: &Delta<Pod>) -> bool {
        let [old, new] = [delta.old(), delta.new()].map(|pod| pod.filter(|pod| claims(&self.set, pod)));
        let is_orphan = |pod: &Arc<Pod>| pod.controller == ControllerRef::None;
        if new.is_some_and(is_orphan) && !old.is_some_and(is_orphan) {
            self.adoption.on_orphan();
        }
        // A pod that is gone frees quota, which may be what held creates back.
        if old.is_some_and(|pod| pod.is_bound()) && new.is_none() {
            self.slow_start.resume();
        }
        self.nodes.update_pod(old, new);
        old.or(new).is_some()
    }

    /// Returns whether the revision concerns this DaemonSet.
    pub(crate) fn revision_changed(&mut self, delta: &Delta<Revision>, caches: &Caches) -> bool {
        let is_concerned = delta.states().any(|revision| Revisions::concerns(&self.set, revision));
        if is_concerned {
            self.revisions.refresh(&self.set, caches);
            if delta.new().is_some_and(|revision| revision.controller == ControllerRef::None) {
                self.adoption.on_orphan();
            }
        }
        is_concerned
    }

    pub(crate) fn policy_changed(&mut self, now: Tick) {
        self.prober.policy_changed(now);
        self.reset_create_backoff();
    }

    /// Lets refused creates be tried again, one at a time, because what refused them may have changed.
    pub(super) fn reset_create_backoff(&mut self) {
        self.nodes.reset_all_retries(|retries| retries.creates = Backoff::NONE);
        self.slow_start.restart();
        self.slow_start.resume();
    }

    /// Brings the desired state and each node's plan up to date.
    pub(super) fn replan(&mut self, cx: &mut Context<'_>) {
        if !self.desired.is_up_to_date(&self.set, &self.revisions.hashes, &self.prober) {
            self.desired = DesiredState::new(&self.set, &self.revisions.hashes, &self.prober, cx.caches);
            self.nodes.invalidate(cx.caches);
        }
        self.nodes.replan(&self.desired, cx.caches, &mut cx.clock);
    }
}

/// Whether the DaemonSet owns the pod or may adopt it.
fn claims(set: &DaemonSet, pod: &Pod) -> bool {
    set.is(&pod.controller)
        || (pod.controller == ControllerRef::None && !pod.terminating && set.selector.matches(&pod.labels))
}
