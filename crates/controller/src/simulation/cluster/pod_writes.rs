//! How the API server admits, changes and deletes pods.

use std::sync::Arc;

use berth_cluster::{ErrorKind, Event, Refusal};
use berth_placement::{DaemonPlacement, HOSTNAME_LABEL, NodeAffinity, Placement};

use super::admission::{Refuses, Webhook};
use super::node::NodeId;
use super::pod::TruePod;
use super::state::{Cluster, failure};
use super::templates::Variant;
use super::watches::Notification;
use crate::objects::{ControllerRef, GENERATION_LABEL, Gate, HASH_LABEL, Phase, Pod, Template};
use crate::reconciler::Failure;

/// The body of a request to create a pod.
#[derive(Clone, Copy)]
pub(crate) struct NewPod<'a> {
    pub(crate) set: usize,
    pub(crate) name: &'a str,
    pub(crate) template: &'a Template,
    pub(crate) hash: &'a str,
    pub(crate) generation: Option<&'a str>,
    pub(crate) node: Option<NodeId>,
    pub(crate) hostname: Option<&'a str>,
    pub(crate) gate: Option<Gate>,
    pub(crate) is_dry_run: bool,
}

impl Cluster<'_> {
    /// The pod as admission leaves it. It is not stored yet.
    pub(crate) fn admit(&mut self, new: NewPod<'_>) -> Result<TruePod, Failure> {
        let NewPod { set, node, is_dry_run, .. } = new;
        let (variant, admission) = (self.variant_of(set, new.template), self.admission_of(set).latest());
        let refuse = |refusal, message| Err(failure(ErrorKind::Refused(refusal), message));
        if is_dry_run && self.webhook == Webhook::RefusesDryRuns {
            return refuse(Refusal::DryRunUnsupported, "the webhook does not support dry run");
        }
        if admission.refuses_image(variant.image) || node.map(Refuses::Node) == Some(admission.refuses) {
            return refuse(Refusal::Denied, "denied");
        }
        if admission.quota.is_some_and(|most| self.quota_used(self.sets[set].namespace) >= most) {
            return refuse(Refusal::QuotaExceeded, "exceeded quota");
        }
        if self.pods.iter().any(|pod| *pod.record.name == *new.name) {
            return Err(failure(ErrorKind::Conflict, "the name is taken"));
        }

        let mut spec = new.template.placement().clone();
        spec.affinity = node.map(|node| NodeAffinity::pin(node.name()));
        spec.node_selector.extend(new.hostname.map(|hostname| (HOSTNAME_LABEL, hostname)));
        if !admission.is_webhook_away {
            admission.policy.mutate(&mut spec, self.webhook, is_dry_run);
        }
        let mut labels = self.sets[set].record.selector.match_labels.clone();
        labels.insert(HASH_LABEL, new.hash);
        labels.extend(new.generation.map(|generation| (GENERATION_LABEL, generation)));
        // Nothing schedules the pod of a dry run, so it needs no copy of its spec.
        let kept = if is_dry_run { Placement::default() } else { spec.clone() };
        let created = self.next_moment();
        let record = Pod {
            key: self.new_key(set),
            name: new.name.into(),
            version: created.version,
            controller: ControllerRef::DaemonSet(self.sets[set].record.key.uid.clone()),
            labels: Arc::new(labels),
            created: self.clock().wall,
            terminating: false,
            phase: Phase::Active,
            ready: None,
            problem: None,
            restarts: 0,
            gate: new.gate,
            placement: DaemonPlacement::new(spec, node.map(NodeId::name)),
        };
        let (policy, edit) = (admission.policy_in_force(), self.sets[set].edit);
        Ok(TruePod {
            record,
            spec: kept,
            set,
            node,
            variant,
            policy,
            tolerates_taint: variant.tolerates_taint || edit.tolerates_taint() || policy.tolerates_taint(),
            created,
            bound: None,
            owned: None,
            ended: None,
            ready: Vec::new(),
            charge: None,
            reported_held: None,
        })
    }

    pub(crate) fn store_pod(&mut self, pod: TruePod) -> &Pod {
        self.pods.push(pod);
        self.update_pod(self.pods.len() - 1, |_| {})
    }

    pub(crate) fn copy_pod(&mut self, index: usize) {
        let pod = self.pods[index].clone();
        let key = self.new_key(pod.set);
        let name = format!("copy-{}", key.uid.0).into();
        let record = Pod { key, name, created: self.clock().wall, ready: None, ..pod.record };
        self.store_pod(TruePod { record, bound: None, ready: Vec::new(), charge: None, reported_held: None, ..pod });
    }

    /// The place in [`Self::pods`] of the pod that a request names, if it meets the request's precondition.
    pub(crate) fn find_pod(&self, named: &Pod, must_be_unchanged: bool) -> Result<usize, Failure> {
        match self.pods.iter().position(|pod| pod.record.key == named.key) {
            None => Err(failure(ErrorKind::NotFound, "not found")),
            Some(index) if must_be_unchanged && self.pods[index].record.version != named.version => {
                Err(failure(ErrorKind::Conflict, "the pod has changed"))
            }
            Some(index) => Ok(index),
        }
    }

    pub(crate) fn update_pod(&mut self, index: usize, update: impl FnOnce(&mut Pod)) -> &Pod {
        let version = self.next_moment().version;
        let pod = &mut self.pods[index];
        update(&mut pod.record);
        pod.record.version = version;
        pod.note_write();
        self.notify(Notification::Pod(Event::Applied(self.pods[index].record.clone())));
        &self.pods[index].record
    }

    pub(crate) fn set_pod_hash(&mut self, index: usize, hash: &str) -> &Pod {
        self.update_pod(index, |pod| Arc::make_mut(&mut pod.labels).insert(HASH_LABEL, hash))
    }

    /// Stores a change to the pod's spec.
    pub(crate) fn update_spec(&mut self, index: usize) -> &Pod {
        let TruePod { spec, node, .. } = &self.pods[index];
        let placement = DaemonPlacement::new(spec.clone(), node.map(NodeId::name));
        self.update_pod(index, |pod| pod.placement = placement)
    }

    /// A pod with containers stays until its kubelet has stopped them.
    pub(crate) fn delete_pod(&mut self, index: usize) {
        let record = &self.pods[index].record;
        if record.is_bound() && record.phase == Phase::Active {
            self.update_pod(index, |pod| pod.terminating = true);
        } else {
            self.remove_pod(index);
        }
    }

    pub(super) fn remove_pod(&mut self, index: usize) {
        let mut pod = self.pods.remove(index);
        pod.record.version = self.next_moment().version;
        self.notify(Notification::Pod(Event::Deleted(pod.record.clone())));
        pod.record.terminating = true;
        pod.note_write();
        self.former_pods.push(pod);
    }

    pub(crate) fn quota_used(&self, namespace: usize) -> usize {
        let counts = |pod: &&TruePod| self.sets[pod.set].namespace == namespace && pod.record.phase == Phase::Active;
        self.pods.iter().filter(counts).count()
    }

    pub(crate) fn variant_of(&self, set: usize, template: &Template) -> Variant {
        let own = &self.sets[set];
        let mut variants = own.variants.all().iter().rev().map(|period| period.state);
        let is_it =
            |&variant: &_| self.templates.get(set, variant, own.edit).set.template.fingerprint == template.fingerprint;
        variants.find(is_it).unwrap()
    }
}
