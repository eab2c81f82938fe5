//! One DaemonSet's part of the cluster, in memory, which takes calls as the API server would.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_cluster::{ErrorKind, Event, Refusal, Version};
use berth_placement::{DaemonPlacement, Fit, Placement};
use jiff::Timestamp;

use super::outcome::Forecast;
use crate::objects::{ControllerRef, DaemonSet, HASH_LABEL, Key, NodeName, Phase, Pod, Revision, Uid, in_namespace};
use crate::reconciler::Failure;
use crate::takeover::action::{Action, PodEdit, PodRequest, Reply, Response, RevisionEdit};
use crate::takeover::daemon_set::Snapshot;
use crate::takeover::reconciler::Change;
use crate::takeover::rollout_policies::PolicyChange;

/// Later than any real object's version.
const FIRST_VERSION: Version = Version(1 << 62);

pub(super) struct ClusterCopy<'a> {
    snapshot: Snapshot<'a>,
    set: DaemonSet,
    version: Version,
    /// What the reconciler's watches have yet to deliver.
    changes: Vec<Change>,
    /// Pods that deletions have made room for in a full quota.
    quota_room: usize,
    created_on: BTreeSet<NodeName>,
    /// The node of each running pod that was deleted.
    deleted_from: Vec<NodeName>,
    /// The pods that were not bound in the real cluster.
    pending: BTreeSet<Key>,
    pending_deleted: usize,
}

impl<'a> ClusterCopy<'a> {
    pub(super) fn new(snapshot: Snapshot<'a>) -> Self {
        let (set, caches) = (&snapshot.desired.set, snapshot.caches);
        let revisions = in_namespace(caches.revisions.items(), &set.key.namespace);
        let pods = snapshot.pods().filter(|pod| !pod.terminating).map(|pod| as_it_will_be(pod, snapshot));
        let changes = list(caches.cached_nodes().cloned(), Change::Node)
            .chain(list(revisions.map(|(_, revision)| Revision::clone(revision)), Change::Revision))
            // Stages change when a pod is replaced, and not whether.
            .chain(list(std::iter::empty(), |event| Change::RolloutPolicy(PolicyChange::Policy(event))))
            .chain(list(pods, Change::Pod))
            .chain(list([DaemonSet::clone(set)].into_iter(), Change::DaemonSet));
        Self {
            snapshot,
            set: DaemonSet::clone(set),
            version: FIRST_VERSION,
            changes: changes.collect(),
            quota_room: 0,
            created_on: BTreeSet::new(),
            deleted_from: Vec::new(),
            pending: snapshot.pods().filter(|pod| !pod.is_bound()).map(|pod| pod.key.clone()).collect(),
            pending_deleted: 0,
        }
    }

    pub(super) fn take_changes(&mut self) -> impl Iterator<Item = Change> {
        self.changes.drain(..)
    }

    pub(super) fn apply(&mut self, action: &Action) -> Response {
        self.version.0 += 1;
        let version = self.version;
        Ok(match action {
            Action::Probe(request) | Action::CreatePod(request) => {
                self.create_pod(request, matches!(action, Action::Probe(_)))?
            }
            Action::EditPod(pod, edit) => Reply::Pod(self.edit_pod(Pod { version, ..Pod::clone(pod) }, edit)),
            Action::DeletePod(pod, _) => {
                self.count_deletion(pod);
                self.changes.push(Change::Pod(Event::Deleted(Pod { version, ..Pod::clone(pod) })));
                Reply::Done
            }
            Action::CreateRevision { hash, number } => Reply::Revision(self.create_revision(hash, *number)),
            Action::EditRevision(revision, edit) => {
                Reply::Revision(self.edit_revision(Revision { version, ..Revision::clone(revision) }, edit))
            }
            Action::GetTemplate(_) => {
                let unread = || Failure::new(ErrorKind::NotFound, "the stable revision has not been read".into());
                Reply::Template(Arc::clone(&self.snapshot.desired.stable.as_ref().ok_or_else(unread)?.template))
            }
            Action::CountCollision => {
                self.set.status.collision_count = Some(self.set.status.collision_count.unwrap_or(0).saturating_add(1));
                self.stored_set()
            }
            Action::WriteStatus(update) => {
                self.set.status.counts = update.counts;
                for (kind, condition) in &update.conditions {
                    self.set.status.conditions.retain(|own| own.kind != *kind);
                    self.set.status.conditions.extend(condition.clone());
                }
                self.stored_set()
            }
            Action::GetDaemonSet => self.stored_set(),
            Action::DeleteRevision(_) | Action::CreateEvent(_) => Reply::Done,
        })
    }

    /// `occupied` are the nodes that end with a running pod.
    pub(super) fn into_forecast(mut self, occupied: &BTreeSet<&str>) -> Forecast {
        let deleted = self.deleted_from.len();
        self.deleted_from.retain(|node| {
            self.created_on.remove(node);
            !occupied.contains(&**node)
        });
        self.deleted_from.sort();
        Forecast {
            created: self.created_on.len(),
            pending_deleted: self.pending_deleted,
            replaced: deleted - self.deleted_from.len(),
            removed: self.deleted_from.len(),
            removed_nodes: self.deleted_from.iter().map(ToString::to_string).collect(),
            ..Forecast::default()
        }
    }

    fn count_deletion(&mut self, pod: &Pod) {
        if self.pending.contains(&pod.key) {
            self.pending_deleted += 1;
        } else if pod.is_live() && pod.is_bound() {
            self.deleted_from.extend(pod.placement.node.clone());
        }
        self.quota_room += usize::from(pod.is_live());
    }

    fn stored_set(&self) -> Reply {
        Reply::DaemonSet(DaemonSet { version: self.version, ..self.set.clone() })
    }

    fn owner(&self) -> ControllerRef {
        ControllerRef::DaemonSet(self.set.key.uid.clone())
    }

    fn new_key(&self) -> Key {
        self.set.key.with_uid(Uid(self.version.to_string().into()))
    }

    fn create_pod(&mut self, request: &PodRequest, is_probe: bool) -> Response {
        if let Some(refusal) = self.snapshot.refusal {
            let is_quota = refusal.kind == ErrorKind::Refused(Refusal::QuotaExceeded);
            if !is_quota || self.quota_room == 0 || is_probe {
                return Err(refusal.clone());
            }
            self.quota_room -= 1;
        }
        let mut labels = request.template.pods.labels();
        labels.insert(HASH_LABEL, &request.hash);
        let (adjustment, template) = (self.snapshot.adjustment(), request.template.placement());
        let mut admitted = Placement { node_name: None, ..template.clone() };
        admitted.node_selector.extend(adjustment.node_selector.iter());
        admitted.tolerations.retain(|own| !adjustment.dropped_tolerations.contains(own));
        admitted.tolerations.extend_from_slice(&adjustment.tolerations);
        admitted.affinity = adjustment.affinity.clone().or(admitted.affinity.filter(|_| request.node.is_none()));
        let named = adjustment.node_name.as_deref().or(template.node_name.as_deref());
        let node = named.map(Into::into).or_else(|| request.node.clone());
        let pod = Pod {
            key: self.new_key(),
            name: request.name.as_str().into(),
            version: self.version,
            controller: self.owner(),
            labels: Arc::new(labels),
            created: Timestamp::UNIX_EPOCH,
            terminating: false,
            phase: Phase::Active,
            ready: None,
            problem: None,
            restarts: 0,
            gate: request.gate,
            placement: DaemonPlacement { node, bound: named.is_some(), pinned: true, shared: Arc::new(admitted) },
        };
        if is_probe {
            return Ok(Reply::Pod(pod));
        }
        self.created_on.extend(request.node.clone());
        Ok(Reply::Pod(available(pod)))
    }

    fn edit_pod(&self, mut pod: Pod, edit: &PodEdit) -> Pod {
        match edit {
            PodEdit::Adopt => pod.controller = self.owner(),
            PodEdit::Release => pod.controller = ControllerRef::None,
            PodEdit::SetHash(hash) => Arc::make_mut(&mut pod.labels).insert(HASH_LABEL, hash),
            PodEdit::Pin => pod.placement.pinned = true,
            PodEdit::RemoveGate => return available(pod),
        }
        pod
    }

    fn create_revision(&self, hash: &str, number: i64) -> Revision {
        let mut labels = self.set.template.pods.labels();
        labels.insert(HASH_LABEL, hash);
        Revision {
            key: self.new_key(),
            name: self.set.revision_name(hash),
            version: self.version,
            controller: self.owner(),
            labels,
            terminating: false,
            number,
            fingerprint: self.set.template.fingerprint,
            tolerations: Vec::new(),
            probe_result: None,
            rollout: None,
        }
    }

    fn edit_revision(&self, mut revision: Revision, edit: &RevisionEdit) -> Revision {
        match edit {
            RevisionEdit::Adopt => revision.controller = self.owner(),
            RevisionEdit::Release => revision.controller = ControllerRef::None,
            RevisionEdit::AddHashLabel => revision.labels.insert(HASH_LABEL, &revision.name),
            RevisionEdit::Renumber(number) => revision.number = *number,
            RevisionEdit::SaveProbeResult(result) => revision.probe_result = Some(result.clone()),
            RevisionEdit::SaveRollout(record) => revision.rollout.clone_from(record),
        }
        revision
    }
}

fn list<T>(items: impl Iterator<Item = T>, wrap: fn(Event<T>) -> Change) -> impl Iterator<Item = Change> {
    [Event::Listing].into_iter().chain(items.map(Event::Applied)).chain([Event::Listed(FIRST_VERSION)]).map(wrap)
}

/// A real pod, once it has become available if it can. An outdated pod that is not ready stays so.
fn as_it_will_be(pod: &Pod, Snapshot { caches, desired, .. }: Snapshot<'_>) -> Pod {
    let can_start = |node| pod.is_bound() || pod.placement.shared.fit(node) == Fit::Eligible;
    let will_be_ready = pod.is_live()
        && pod.gate.is_none()
        && (pod.ready.is_some() || desired.latest.includes(pod))
        && pod.node().and_then(|name| caches.node(name)).is_some_and(can_start);
    if will_be_ready { available(pod.clone()) } else { pod.clone() }
}

fn available(pod: Pod) -> Pod {
    let placement = DaemonPlacement { bound: true, ..pod.placement };
    Pod { ready: Some(Timestamp::UNIX_EPOCH), gate: None, placement, ..pod }
}
