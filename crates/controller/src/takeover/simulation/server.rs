//! What the simulated API server makes of each of the controller's calls.

use std::sync::Arc;

use berth_cluster::{ErrorKind, Event, Refusal, Version};
use berth_placement::{DaemonPlacement, HOSTNAME_LABEL, Labels, NodeAffinity};

use super::cluster::{Cluster, TruePod};
use super::watches::Watch;
use crate::objects::{ControllerRef, DaemonSet, GENERATION_LABEL, HASH_LABEL, Phase, Pod, Revision};
use crate::reconciler::Failure;
use crate::takeover::action::{Action, PodEdit, PodRequest, Reply, Response, RevisionEdit, Task};
use crate::takeover::reconciler::Change;

impl Cluster<'_> {
    pub(super) fn apply(&mut self, Task { set, action, .. }: &Task) -> Response {
        let gone = || fail(ErrorKind::NotFound, "not found");
        match action {
            Action::Probe(order) | Action::CreatePod(order) => self.create_pod(set, order),
            Action::EditPod(seen, edit) => {
                let mut pod = self.find_pod(seen, matches!(edit, PodEdit::Pin | PodEdit::RemoveGate))?;
                match edit {
                    PodEdit::Adopt => pod.record.controller = ControllerRef::DaemonSet(set.key.uid.clone()),
                    PodEdit::Release => pod.record.controller = ControllerRef::None,
                    PodEdit::SetHash(hash) => {
                        _ = Arc::make_mut(&mut pod.record.labels).insert(HASH_LABEL.into(), hash.clone());
                    }
                    PodEdit::Pin => pod.spec.affinity = Some(seen.placement.narrowed_affinity()),
                    PodEdit::RemoveGate => pod.record.gate = None,
                }
                Ok(self.put_pod(pod))
            }
            Action::DeletePod(seen, cause) => {
                let pod = self.find_pod(seen, cause.needs_unchanged_pod())?;
                self.delete_pod(pod);
                Ok(Reply::Done)
            }
            Action::CreateRevision { hash, number } => self.create_revision(set, hash, *number),
            Action::EditRevision(seen, edit) => {
                let mut revision = self.revisions.get(&seen.key.uid).ok_or_else(gone)?.clone();
                match edit {
                    RevisionEdit::Renumber(number) => revision.number = *number,
                    RevisionEdit::SaveProbeResult(result) => revision.probe_result = Some(result.clone()),
                    other => panic!("nothing in the simulation calls for {other:?}"),
                }
                Ok(self.put_revision(revision))
            }
            Action::DeleteRevision(seen) => {
                let revision =
                    Revision { version: self.next_version(), ..self.revisions.remove(&seen.key.uid).ok_or_else(gone)? };
                self.watches[Watch::Revisions].push_back(Change::Revision(Event::Deleted(revision)));
                Ok(Reply::Done)
            }
            Action::CountCollision => panic!("no two simulated templates collide"),
            Action::GetDaemonSet => Ok(Reply::DaemonSet(self.set.clone())),
            Action::WriteStatus(update) => {
                self.set.status.counts = update.counts;
                for (kind, condition) in &update.conditions {
                    self.set.status.conditions.retain(|own| own.kind != *kind);
                    self.set.status.conditions.extend(condition.clone());
                }
                Ok(self.put_set())
            }
            Action::CreateEvent(_) => Ok(Reply::Done),
        }
    }

    fn find_pod(&self, seen: &Pod, must_be_unchanged: bool) -> Result<TruePod, Failure> {
        let pod = self.pods.get(&seen.key.uid).ok_or_else(|| fail(ErrorKind::NotFound, "not found"))?;
        let changed = must_be_unchanged && pod.record.version != seen.version;
        if changed { Err(fail(ErrorKind::Conflict, "it has changed")) } else { Ok(pod.clone()) }
    }

    fn labels(set: &DaemonSet, hash: &str) -> Labels {
        set.template.pods.labels().into_iter().chain([(HASH_LABEL.into(), hash.into())]).collect()
    }

    fn create_pod(&mut self, set: &DaemonSet, order: &PodRequest) -> Response {
        let mut spec = set.template.pods.placement().clone();
        spec.affinity = order.node.as_deref().map(NodeAffinity::pin);
        spec.node_selector.extend(order.hostname.clone().map(|hostname| (HOSTNAME_LABEL.into(), hostname)));
        let admitted = self.policy().admit(self.hook, self.outage.as_ref(), order, &mut spec);
        admitted.map_err(|refusal| fail(ErrorKind::Refused(Refusal::Denied), refusal))?;
        if self.pods.values().any(|pod| *pod.record.name == order.name) {
            return Err(fail(ErrorKind::Conflict, "the name is taken"));
        }
        let mut labels = Self::labels(set, &order.hash);
        labels.insert(GENERATION_LABEL.into(), set.generation.to_string());
        let record = Pod {
            key: set.key.with_uid(self.new_uid()),
            name: order.name.as_str().into(),
            version: Version::default(),
            controller: ControllerRef::DaemonSet(set.key.uid.clone()),
            labels: Arc::new(labels),
            created: self.clock().wall,
            terminating: false,
            phase: Phase::Active,
            ready: None,
            problem: None,
            gate: order.gate,
            placement: DaemonPlacement::new(spec.clone(), order.node.as_deref()),
        };
        if order.dry_run {
            return Ok(Reply::Pod(record));
        }
        let (made_for, variant) = (order.node.clone(), self.templates.variant_of(set));
        Ok(self.put_pod(TruePod { record, spec, made_for, variant, had_twin: false, faltered: false }))
    }

    fn create_revision(&mut self, set: &DaemonSet, hash: &str, number: i64) -> Response {
        let name = set.revision_name(hash);
        if self.revisions.values().any(|revision| revision.name == name) {
            return Err(fail(ErrorKind::Conflict, "the name is taken"));
        }
        let revision = Revision {
            key: set.key.with_uid(self.new_uid()),
            name,
            version: Version::default(),
            controller: ControllerRef::DaemonSet(set.key.uid.clone()),
            labels: Self::labels(set, hash),
            terminating: false,
            number,
            fingerprint: set.template.fingerprint,
            tolerations: set.template.pods.placement().tolerations.clone(),
            probe_result: None,
        };
        Ok(self.put_revision(revision))
    }

    fn put_revision(&mut self, revision: Revision) -> Reply {
        let revision = Revision { version: self.next_version(), ..revision };
        self.watches[Watch::Revisions].push_back(Change::Revision(Event::Applied(revision.clone())));
        self.revisions.insert(revision.key.uid.clone(), revision.clone());
        Reply::Revision(revision)
    }
}

fn fail(kind: ErrorKind, message: &str) -> Failure {
    Failure { kind, message: message.into() }
}

pub(super) fn describe(action: &Action) -> String {
    match action {
        Action::Probe(order) | Action::CreatePod(order) => {
            format!("{} {} for {:?}, {:?}", action.name(), order.name, order.node, order.gate)
        }
        Action::EditPod(pod, edit) => format!("{edit:?} {}", pod.name),
        Action::DeletePod(pod, cause) => format!("delete {} on {:?} as {cause:?}", pod.name, pod.node()),
        Action::WriteStatus(update) => format!("write {update:?}"),
        _ => action.name().into(),
    }
}
