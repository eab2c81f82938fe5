//! Reads the fields of [`super::pod_fields`] from protobuf.

use berth_cluster::protobuf::placement::{AffinityMessage, TolerationMessage};
use berth_cluster::protobuf::{FromProtobuf, MapEntry, ObjectMeta, Time, borrowed_text, labels, optional_text, text};
use berth_cluster::{Meta, Object};
use bytes::Bytes;
use prost::{DecodeError, Message};
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

use super::pod_fields::{ContainerState, ContainerStatus, PodCondition, PodSpec, PodStatus, SchedulingGate, Waiting};
use super::{ControllerRef, Pod};

/// The spec and status stay encoded until the metadata shows that they are needed.
#[derive(Message)]
struct PodMessage {
    #[prost(message, required, tag = 1)]
    metadata: ObjectMeta,
    #[prost(bytes = "bytes", tag = 2)]
    spec: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    status: Bytes,
}

#[derive(Message)]
struct SpecMessage {
    #[prost(message, repeated, tag = 7)]
    node_selector: Vec<MapEntry>,
    #[prost(bytes = "bytes", tag = 10)]
    node_name: Bytes,
    #[prost(message, required, tag = 18)]
    affinity: AffinityMessage,
    #[prost(message, repeated, tag = 22)]
    tolerations: Vec<TolerationMessage>,
    #[prost(message, repeated, tag = 38)]
    scheduling_gates: Vec<GateMessage>,
}

#[derive(Message)]
struct GateMessage {
    #[prost(bytes = "bytes", tag = 1)]
    name: Bytes,
}

#[derive(Message)]
struct StatusMessage {
    #[prost(bytes = "bytes", tag = 1)]
    phase: Bytes,
    #[prost(message, repeated, tag = 2)]
    conditions: Vec<ConditionMessage>,
    #[prost(bytes = "bytes", tag = 4)]
    reason: Bytes,
    #[prost(message, repeated, tag = 8)]
    container_statuses: Vec<ContainerStatusMessage>,
    #[prost(message, repeated, tag = 10)]
    init_container_statuses: Vec<ContainerStatusMessage>,
}

#[derive(Message)]
struct ConditionMessage {
    #[prost(bytes = "bytes", tag = 1)]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    status: Bytes,
    #[prost(message, required, tag = 4)]
    last_transition_time: Time,
    #[prost(bytes = "bytes", tag = 5)]
    reason: Bytes,
}

#[derive(Message)]
struct ContainerStatusMessage {
    #[prost(message, required, tag = 2)]
    state: ContainerStateMessage,
    #[prost(int32, tag = 5)]
    restart_count: i32,
}

#[derive(Message)]
struct ContainerStateMessage {
    #[prost(message, required, tag = 1)]
    waiting: WaitingMessage,
}

#[derive(Message)]
struct WaitingMessage {
    #[prost(bytes = "bytes", tag = 1)]
    reason: Bytes,
}

impl FromProtobuf for Pod {
    fn decode(object: Bytes) -> Result<Self, DecodeError> {
        decode_pod(object, |_| true)
    }

    fn decode_for_cache(object: Bytes) -> Result<Self, DecodeError> {
        decode_pod(object, |meta| ControllerRef::of(meta).may_be_daemon_set())
    }
}

fn decode_pod(object: Bytes, is_needed: fn(&Meta) -> bool) -> Result<Pod, DecodeError> {
    let PodMessage { metadata, spec, status } = PodMessage::decode(object)?;
    let mut pod = Object::<PodSpec, PodStatus> { metadata: metadata.into(), ..Object::default() };
    if is_needed(&pod.metadata) {
        (pod.spec, pod.status) = (SpecMessage::decode(spec)?.into(), StatusMessage::decode(status)?.into());
    }
    Ok(pod.into())
}

impl From<SpecMessage> for PodSpec {
    fn from(spec: SpecMessage) -> Self {
        Self {
            node_name: optional_text(&spec.node_name),
            node_selector: labels(&spec.node_selector),
            affinity: spec.affinity.required(),
            tolerations: spec.tolerations.into_iter().map(Into::into).collect(),
            scheduling_gates: spec
                .scheduling_gates
                .iter()
                .map(|gate| SchedulingGate { name: text(&gate.name) })
                .collect(),
        }
    }
}

impl From<StatusMessage> for PodStatus {
    fn from(status: StatusMessage) -> Self {
        let condition = |condition: &ConditionMessage| PodCondition {
            reason: reason(&condition.reason),
            r#type: variant(&condition.kind),
            status: variant(&condition.status),
            last_transition_time: condition.last_transition_time.get(),
        };
        let container = |container: &ContainerStatusMessage| ContainerStatus {
            restart_count: container.restart_count.try_into().unwrap_or(0),
            state: Some(ContainerState { waiting: Some(Waiting { reason: reason(&container.state.waiting.reason) }) }),
        };
        Self {
            phase: variant(&status.phase),
            reason: reason(&status.reason),
            init_container_statuses: status.init_container_statuses.iter().map(container).collect(),
            container_statuses: status.container_statuses.iter().map(container).collect(),
            conditions: status.conditions.iter().map(condition).collect(),
        }
    }
}

fn reason(bytes: &[u8]) -> Option<Box<str>> {
    optional_text(bytes).map(Into::into)
}

/// The variant that JSON has under this name.
fn variant<T: DeserializeOwned + Default>(name: &[u8]) -> T {
    T::deserialize(StrDeserializer::<Error>::new(&borrowed_text(name))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use berth_cluster::{Access, Cached, Event, Query, Request, Resource, watch, watch_protobuf};
    use berth_testbed::{Cluster, NODE, Object, POD, among, exists, json, node, pin, pod, requiring};
    use futures_util::{Stream, StreamExt};

    use super::Pod;
    use crate::objects::{CachedNode, Gate, Phase};

    async fn take<T>(events: &mut (impl Stream<Item = Event<T>> + Unpin), count: usize) -> Vec<Event<T>> {
        events.take(count).collect().await
    }

    #[tokio::test]
    async fn the_api_servers_protobuf_reads_as_its_json_does() {
        let cluster = Cluster::start().await;
        let (api, access) = (cluster.api(), Access { kubeconfig: Some(cluster.kubeconfig().into()), context: None });
        let client = access.connect().await.unwrap();
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "1", "controller": true});
        let timed =
            json!({"key": "a", "operator": "Equal", "value": "b", "effect": "NoExecute", "tolerationSeconds": -1});
        let gated = pod("default", "gated").label("app", "").annotation("berth.dev/node", "ash");
        let gated = gated.merge(json!({"metadata": {"ownerReferences": [owner], "finalizers": ["example.com/keep"]}}));
        let gated =
            gated.pod_spec(requiring(&[pin("ash"), among("pool", &["red", "blue"]), json!({})])).pod_spec(json!({
                "nodeSelector": {"disk": "ssd"}, "tolerations": [exists("fence"), timed],
                "schedulingGates": [{"name": Gate::Pin.name()}],
            }));
        let bound = pod("default", "bound")
            .pod_spec(json!({"nodeName": "ash", "initContainers": [{"name": "init", "image": "a"}]}));
        api.create_all([gated, bound, node("ash").label("pool", "red").taint("fence", "on", "NoExecute")]).await;

        let (pods, nodes) = (|| Query::all(Resource::PODS), || Query::all(Resource::NODES));
        let (mut json_pods, mut protobuf_pods) = (watch::<Pod>(&client, pods()), watch_protobuf(&client, pods()));
        let (mut json_nodes, mut protobuf_nodes) =
            (watch::<CachedNode>(&client, nodes()), watch_protobuf(&client, nodes()));
        // The version of a list may move between the two.
        assert_eq!(take(&mut protobuf_pods, 4).await[..3], take(&mut json_pods, 4).await[..3]);
        assert_eq!(take(&mut protobuf_nodes, 3).await[..2], take(&mut json_nodes, 3).await[..2]);

        let container = |name, restarts, reason| json!([{"name": name, "image": "a", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}]);
        let statuses = [
            json!({"containerStatuses": container("main", 2, "CrashLoopBackOff")}),
            json!({"initContainerStatuses": container("init", 5, "ErrImagePull")}),
            json!({"conditions": [{"type": "Ready", "status": "True"}]}),
            json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-01T00:00:00Z"}]}),
            json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"}]}),
            json!({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]}),
            json!({"phase": "Failed", "reason": "Evicted"}),
        ];
        for status in &statuses {
            api.patch(POD, "default/bound", json!({"status": status})).subresource("status").await;
        }
        api.delete(POD, "default/gated").await;
        api.delete(NODE, "ash").await;
        let changes = take(&mut protobuf_pods, statuses.len() + 1).await;
        assert_eq!(changes, take(&mut json_pods, statuses.len() + 1).await);
        assert_eq!(take(&mut protobuf_nodes, 1).await, take(&mut json_nodes, 1).await);
        let [.., Event::Applied(failed), Event::Applied(deleted)] = &changes[..] else { panic!("{changes:?}") };
        assert_eq!((failed.phase, failed.restarts, failed.problem.as_deref()), (Phase::Failed, 5, Some("Evicted")));
        assert_eq!((deleted.terminating, deleted.gate), (true, Some(Gate::Pin)));

        // Only a reply shows the spec of another controller's pod.
        let replica =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "2", "controller": true});
        let other = pod("default", "other").merge(json!({"metadata": {"ownerReferences": [replica]}}));
        api.create(other.pod_spec(json!({"nodeName": "ash"}))).await;
        let events = (protobuf_pods.next().await, json_pods.next().await);
        let (Some(Event::Applied(slim)), Some(Event::Applied(whole))) = events else { panic!("{events:?}") };
        assert_eq!((slim.is_relevant(), slim.node(), whole.node()), (false, None, Some("ash")));
        assert_eq!((slim.key, slim.version), (whole.key, whole.version));

        for name in ["gated", "other", "absent"] {
            let get = || Request::get(Resource::PODS, Some("default"), name);
            assert_eq!(client.call_protobuf::<Pod>(get()).await, client.call::<Pod>(get()).await);
        }
    }
}
