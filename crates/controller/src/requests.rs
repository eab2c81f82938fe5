//! The requests that both modes send. Each write names the UID that it means, so none can reach a
//! later object of the same name.

use berth_cluster::{Patch, Request, Resource};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::events::Event;
use crate::objects::{HASH_LABEL, Key, Pod};

pub(crate) fn get_daemon_set(key: &Key, name: &str) -> Request {
    Request::get(Resource::DAEMON_SETS, Some(&key.namespace), name)
}

pub(crate) fn patch(resource: Resource, key: &Key, name: &str, kind: Patch, mut patch: Value) -> Request {
    patch["metadata"]["uid"] = json!(key.uid.0);
    Request::patch(resource, Some(&key.namespace), name, kind, &patch)
}

/// The patch that sets a pod's or a revision's hash label.
pub(crate) fn hash_label(hash: &str) -> Value {
    json!({"metadata": {"labels": {HASH_LABEL: hash}}})
}

/// With `if_unchanged`, the deletion fails if the pod has changed at all since we saw it.
pub(crate) fn delete_pod(pod: &Pod, if_unchanged: bool) -> Request {
    let preconditions = json!({"uid": pod.key.uid.0, "resourceVersion": if_unchanged.then_some(pod.version)});
    Request::delete(Resource::PODS, Some(&pod.key.namespace), &pod.name, &preconditions).protobuf()
}

/// An event on the DaemonSet `name`, from the component `source`.
pub(crate) fn create_event(key: &Key, name: &str, source: &str, event: &Event) -> Request {
    let now = format!("{:.0}", Timestamp::now());
    let event = json!({
        "metadata": {"generateName": format!("{name}-")},
        "involvedObject": {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "namespace": key.namespace,
            "name": name,
            "uid": key.uid.0,
        },
        "type": if event.reason.is_warning() { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": source},
        "reportingComponent": source,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    Request::create(Resource::EVENTS, Some(&key.namespace), &event)
}
