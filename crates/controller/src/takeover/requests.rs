//! Spells each action as a request. Every patch touches only our own fields.

use std::sync::Arc;

use berth_cluster::{ApiError, Client, ErrorKind, NewPod, Patch, Request, Resource};
use berth_placement::rollout::RECORD_ANNOTATION;
use serde_json::{Value, json};

use super::action::{Action, DeleteCause, PodEdit, PodRequest, Reply, Response, RevisionEdit, StatusUpdate, Task};
use crate::objects::{
    DaemonSet, GENERATION_LABEL, Gate, HASH_LABEL, NODE_ANNOTATION, PROBE_ANNOTATION, Pod, Revision, RevisionList,
    Template, saved_probe,
};
use crate::reconciler::Failure;
use crate::requests::{create_event, delete_pod, get_daemon_set, hash_label, patch};
use crate::revisions::{self, Role};
use crate::runtime::Call;

/// The stock controller's name, which dashboards and alerts select by.
const EVENT_SOURCE: &str = "daemonset-controller";

impl Call for Task {
    type Reply = Reply;

    fn name(&self) -> &'static str {
        self.action.name()
    }

    fn is_event(&self) -> bool {
        matches!(self.action, Action::CreateEvent(_))
    }

    async fn send(&self, client: &Client) -> Result<Reply, ApiError> {
        let request = request(self);
        match &self.action {
            Action::Probe(_) | Action::CreatePod(_) | Action::EditPod(..) => {
                client.call_protobuf(request).await.map(Reply::Pod)
            }
            Action::CreateRevision { .. } | Action::EditRevision(..) => client.call(request).await.map(Reply::Revision),
            Action::GetTemplate(revision) => {
                let list: RevisionList = client.call(request).await?;
                let template =
                    list.template_of(revision).ok_or_else(|| ApiError::Decode("it has no template".into()))?;
                Ok(Reply::Template(Arc::new(Template::new(&self.set.key, &self.set.name, template)?)))
            }
            Action::CountCollision | Action::GetDaemonSet | Action::WriteStatus(_) => {
                client.call(request).await.map(Reply::DaemonSet)
            }
            Action::DeletePod(..) | Action::DeleteRevision(_) | Action::CreateEvent(_) => {
                client.send(request).await.map(|_| Reply::Done)
            }
        }
    }

    /// Leaves out the random part of a pod's name, so that the same refusal reads the same.
    fn describe(&self, error: &ApiError) -> String {
        match &self.action {
            Action::Probe(pod) | Action::CreatePod(pod) => {
                error.to_string().replace(&pod.name, &format!("{}-", self.set.name))
            }
            _ => error.to_string(),
        }
    }

    fn log(&self, response: &Response) {
        let Self { set, action, .. } = self;
        let (namespace, daemonset, call) = (&*set.key.namespace, set.name.as_str(), action.name());
        // Refused pods reach the log as events, once for each change.
        let is_routine = |failure: &Failure| {
            matches!(action, Action::Probe(_) | Action::CreatePod(_))
                || !matches!(failure.kind, ErrorKind::Refused(_) | ErrorKind::Unknown)
        };
        match (action, response) {
            (Action::CreateEvent(event), _) => event.log(namespace, daemonset),
            (Action::DeletePod(pod, cause), Ok(_)) if *cause != DeleteCause::Gated => {
                tracing::info!(namespace, daemonset, pod = &*pod.name, node = pod.node(), ?cause, "deleted a pod");
            }
            (_, Ok(_)) => tracing::debug!(namespace, daemonset, call, "done"),
            (_, Err(failure)) if is_routine(failure) => {
                tracing::debug!(namespace, daemonset, call, error = failure.message, "failed");
            }
            (_, Err(failure)) => tracing::warn!(namespace, daemonset, call, error = failure.message, "failed"),
        }
    }
}

fn request(Task { set, action, .. }: &Task) -> Request {
    let patch_status = |status| {
        patch(Resource::DAEMON_SETS, &set.key, &set.name, Patch::Strategic, json!({"status": status}))
            .subresource("status")
    };
    match action {
        Action::Probe(wanted) | Action::CreatePod(wanted) => {
            // The template came from the API server, so its search for unknown fields would be wasted.
            let request = Request::create(Resource::PODS, Some(&set.key.namespace), &new_pod(wanted))
                .param("fieldValidation", "Ignore");
            if wanted.dry_run { request.dry_run() } else { request }
        }
        Action::EditPod(pod, edit) => {
            patch(Resource::PODS, &pod.key, &pod.name, Patch::Strategic, pod_patch(set, pod, edit))
        }
        Action::DeletePod(pod, cause) => delete_pod(pod, cause.needs_unchanged_pod()),
        Action::CreateRevision { hash, number } => {
            revisions::create(set, &set.template, hash, Role::Owned { number: *number })
        }
        Action::EditRevision(revision, edit) => {
            let (kind, body) = revision_patch(set, revision, edit);
            patch(Resource::REVISIONS, &revision.key, &revision.name, kind, body)
        }
        Action::DeleteRevision(revision) => revisions::delete(revision),
        // A list needs no permission that an older release's role lacks.
        Action::GetTemplate(revision) => Request::list(Resource::REVISIONS, Some(&set.key.namespace))
            .param("fieldSelector", &format!("metadata.name={}", revision.name)),
        Action::CountCollision => {
            patch_status(json!({"collisionCount": set.status.collision_count.unwrap_or(0).saturating_add(1)}))
        }
        Action::GetDaemonSet => get_daemon_set(&set.key, &set.name),
        Action::WriteStatus(update) => patch_status(status(update)),
        Action::CreateEvent(event) => create_event(&set.key, &set.name, EVENT_SOURCE, event),
    }
}

/// The template's pod, with its name, and our labels, annotation and gate.
fn new_pod(wanted: &PodRequest) -> NewPod<'_> {
    let mut pod = wanted.template.pods.pod(wanted.node.as_deref(), wanted.hostname.as_deref());
    let (meta, gates) = (&mut pod.metadata, &mut pod.spec.scheduling_gates);
    // A template that was copied from one of our pods has our label, annotation and gates, which would mislead us.
    meta.labels.remove(GENERATION_LABEL);
    meta.annotations.remove(NODE_ANNOTATION);
    gates.retain(|own| Gate::ALL.iter().all(|gate| own["name"] != gate.name()));

    meta.name = Some(&wanted.name);
    let generation = wanted.generation.as_ref().map(|generation| (GENERATION_LABEL, generation));
    meta.labels.extend([(HASH_LABEL, &wanted.hash)].into_iter().chain(generation));
    meta.annotations.extend(wanted.node.as_ref().map(|node| (NODE_ANNOTATION, node)));
    gates.extend(wanted.gate.map(|gate| json!({"name": gate.name()})));
    pod
}

fn adoption(set: &DaemonSet) -> Value {
    json!({"metadata": {"ownerReferences": [set.owner()]}})
}

fn release(set: &DaemonSet) -> Value {
    json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": set.key.uid.0}]}})
}

fn pod_patch(set: &DaemonSet, pod: &Pod, edit: &PodEdit) -> Value {
    // The version makes sure that the pod that is changed is the very one that was checked.
    let checked = |spec| json!({"metadata": {"resourceVersion": pod.version}, "spec": spec});
    match edit {
        PodEdit::Adopt => adoption(set),
        PodEdit::Release => release(set),
        PodEdit::SetHash(hash) => hash_label(hash),
        PodEdit::Pin => {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": pod.placement.narrowed_affinity()});
            checked(json!({"affinity": {"nodeAffinity": required}}))
        }
        PodEdit::RemoveGate => checked(json!({"schedulingGates": [{"$patch": "delete", "name": Gate::Pin.name()}]})),
    }
}

/// A strategic merge re-encodes `data`, which is immutable, so it is used only where a list needs it.
fn revision_patch(set: &DaemonSet, revision: &Revision, edit: &RevisionEdit) -> (Patch, Value) {
    match edit {
        RevisionEdit::Adopt => (Patch::Strategic, adoption(set)),
        RevisionEdit::Release => (Patch::Strategic, release(set)),
        RevisionEdit::AddHashLabel => (Patch::Merge, hash_label(revision.hash())),
        RevisionEdit::Renumber(number) => (Patch::Merge, json!({"revision": number})),
        RevisionEdit::SaveProbeResult(result) => {
            (Patch::Merge, json!({"metadata": {"annotations": {PROBE_ANNOTATION: saved_probe::encode(result)}}}))
        }
        // The version keeps a call that arrives late from undoing a later record.
        RevisionEdit::SaveRollout(record) => {
            let annotations = json!({RECORD_ANNOTATION: record.as_ref().map(|record| record.encode())});
            (Patch::Merge, json!({"metadata": {"resourceVersion": revision.version, "annotations": annotations}}))
        }
    }
}

fn status(StatusUpdate { counts, conditions, .. }: &StatusUpdate) -> Value {
    let mut status = json!(counts);
    if !conditions.is_empty() {
        let removal = |kind| json!({"$patch": "delete", "type": kind});
        let entries =
            conditions.iter().map(|(kind, wanted)| wanted.as_ref().map_or_else(|| removal(kind), |own| json!(own)));
        status["conditions"] = entries.collect();
    }
    status
}
