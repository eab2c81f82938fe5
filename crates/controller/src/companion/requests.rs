//! Spells each action as a request.

use std::sync::Arc;

use berth_cluster::{ApiError, Client, Pager, Patch, Query, Request, Resource};
use berth_placement::companion::Signal;
use berth_placement::format_labels;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::action::{Action, PodFilter, Reply, Task};
use crate::objects::{ControllerRef, GENERATION_LABEL, HASH_LABEL, Key, Pod};
use crate::reconciler::Failure;
use crate::requests::{create_event, delete_pod, get_daemon_set, hash_label, patch};
use crate::revisions::{self, Role};
use crate::runtime::Call;

const EVENT_SOURCE: &str = "berth-companion";

impl Call for Task {
    type Reply = Reply;

    fn name(&self) -> &'static str {
        self.action.name()
    }

    fn is_event(&self) -> bool {
        matches!(self.action, Action::CreateEvent(_))
    }

    async fn send(&self, client: &Client) -> Result<Reply, ApiError> {
        let Self { key, name, action } = self;
        let in_namespace = |resource| Query::all(resource).within(Some(&key.namespace));
        let write = match action {
            Action::GetDaemonSet => return client.call(get_daemon_set(key, name)).await.map(Reply::DaemonSet),
            Action::Signal(signal) => {
                let request = signalled(key, name, signal, Patch::Merge, &json!({}));
                let request = if *signal == Signal::Ask { request.dry_run() } else { request };
                return client.call(request).await.map(Reply::DaemonSet);
            }
            Action::ListRevisions(set) => {
                let query = in_namespace(Resource::REVISIONS).labels(&format_labels(&set.selector.match_labels));
                return list(client, query).await.map(Reply::Revisions);
            }
            Action::CreateSpareRevision { set, template, hash } => {
                let spare = client.call(revisions::create(set, template, hash, Role::Orphan)).await?;
                return Ok(Reply::Revisions(vec![spare]));
            }
            Action::ListPods(filter) => {
                let mut pods: Vec<Arc<Pod>> = list(client, filtered(in_namespace(Resource::PODS), filter)).await?;
                let owner = ControllerRef::DaemonSet(key.uid.clone());
                pods.retain(|pod| pod.controller == owner && pod.is_live());
                return Ok(Reply::Pods(pods));
            }
            Action::DeleteRevision(revision) => revisions::delete(revision),
            Action::SetPodHash(pod, hash) => patch(Resource::PODS, &pod.key, &pod.name, Patch::Merge, hash_label(hash)),
            Action::DeleteStrandedPod(pod) => delete_pod(pod, true),
            Action::CreateEvent(event) => create_event(key, name, EVENT_SOURCE, event),
        };
        match client.send(write).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(Reply::Done),
        }
    }

    fn log(&self, response: &Result<Reply, Failure>) {
        let (namespace, daemonset, call) = (&*self.key.namespace, &*self.name, self.action.name());
        // A failure that lasts reaches the log as an event.
        match (&self.action, response) {
            (Action::CreateEvent(event), _) => event.log(namespace, daemonset),
            (_, Ok(_)) => tracing::debug!(namespace, daemonset, call, "done"),
            (_, Err(failure)) => tracing::debug!(namespace, daemonset, call, error = failure.message, "failed"),
        }
    }
}

/// A patch to a DaemonSet that the webhook knows by its field manager.
pub(super) fn signalled(key: &Key, name: &str, signal: &Signal, kind: Patch, patch: &Value) -> Request {
    Request::patch(Resource::DAEMON_SETS, Some(&key.namespace), name, kind, patch)
        .param("fieldManager", &signal.to_string())
}

fn filtered(pods: Query, filter: &PodFilter) -> Query {
    match filter {
        PodFilter::Bound => pods.fields("spec.nodeName!="),
        PodFilter::Unbound => pods.fields("spec.nodeName="),
        PodFilter::WithHash(hash) => pods.labels(&format!("{HASH_LABEL}={hash}")),
        PodFilter::CurrentByGenerationOnly { generation, hash } => {
            pods.labels(&format!("{GENERATION_LABEL}={generation},{HASH_LABEL}!={hash}"))
        }
    }
}

/// Fails if any object cannot be read, since a decision may rest on what is absent.
pub(super) async fn list<T: DeserializeOwned>(client: &Client, query: Query) -> Result<Vec<T>, ApiError> {
    let (mut pager, mut items) = (Pager::new(query), Vec::new());
    while let Some(page) = pager.next(client).await? {
        if let Some(unreadable) = page.unreadable.into_iter().next() {
            return Err(ApiError::Decode(unreadable.to_string()));
        }
        items.extend(page.items);
    }
    Ok(items)
}
