//! The messages that all resources share.

use berth_placement::{Labels, Owner};
use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;

use super::{borrowed_text, text};
use crate::{Meta, Version};

/// `runtime.Unknown`.
#[derive(Message)]
pub(super) struct Envelope {
    #[prost(bytes = "bytes", tag = 2)]
    pub(super) raw: Bytes,
}

#[derive(Message)]
pub(super) struct AnyObject {
    #[prost(message, required, tag = 1)]
    pub(super) metadata: ObjectMeta,
}

/// An object's metadata, without `managedFields`.
#[derive(Message)]
pub struct ObjectMeta {
    #[prost(bytes = "bytes", tag = 1)]
    name: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = 6)]
    resource_version: Bytes,
    #[prost(int64, tag = 7)]
    generation: i64,
    #[prost(message, required, tag = 8)]
    creation_timestamp: Time,
    #[prost(message, required, tag = 9)]
    deletion_timestamp: Time,
    #[prost(message, repeated, tag = 11)]
    labels: Vec<MapEntry>,
    #[prost(message, repeated, tag = 12)]
    annotations: Vec<MapEntry>,
    #[prost(message, repeated, tag = 13)]
    owner_references: Vec<OwnerReference>,
}

impl From<ObjectMeta> for Meta {
    fn from(meta: ObjectMeta) -> Self {
        Self {
            name: text(&meta.name),
            namespace: text(&meta.namespace),
            uid: text(&meta.uid),
            resource_version: version(&meta.resource_version),
            generation: meta.generation,
            creation_timestamp: meta.creation_timestamp.get(),
            deletion_timestamp: meta.deletion_timestamp.get(),
            labels: labels(&meta.labels),
            annotations: labels(&meta.annotations),
            owner_references: meta.owner_references.into_iter().map(Owner::from).collect(),
        }
    }
}

/// A dry run's answer was never stored, so it has none.
pub(super) fn version(digits: &[u8]) -> Version {
    Version(str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or(0))
}

/// A time, or none.
#[derive(Message)]
pub struct Time {
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
}

impl Time {
    /// The nearest [`Timestamp`].
    pub fn get(&self) -> Option<Timestamp> {
        let nearest = |seconds| if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
        self.seconds.map(|seconds| Timestamp::from_second(seconds).unwrap_or(nearest(seconds)))
    }
}

/// An entry of a map of strings.
#[derive(Message)]
pub struct MapEntry {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

/// The map of these entries.
pub fn labels(entries: &[MapEntry]) -> Labels {
    entries.iter().map(|entry| (borrowed_text(&entry.key), borrowed_text(&entry.value))).collect()
}

#[derive(Message)]
struct OwnerReference {
    #[prost(bytes = "bytes", tag = 1)]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    name: Bytes,
    #[prost(bytes = "bytes", tag = 4)]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    api_version: Bytes,
    #[prost(bool, tag = 6)]
    controller: bool,
    #[prost(bool, tag = 7)]
    block_owner_deletion: bool,
}

impl From<OwnerReference> for Owner {
    fn from(OwnerReference { kind, name, uid, api_version, controller, block_owner_deletion }: OwnerReference) -> Self {
        let [api_version, kind, name, uid] = [api_version, kind, name, uid].map(|field| text(&field));
        Self { api_version, kind, name, uid, controller, block_owner_deletion }
    }
}

#[derive(Message)]
pub(super) struct ListMetaMessage {
    #[prost(bytes = "bytes", tag = 2)]
    pub(super) resource_version: Bytes,
    #[prost(string, tag = 3)]
    pub(super) token: String,
}

#[derive(Message)]
pub(crate) struct WatchEvent {
    #[prost(bytes = "bytes", tag = 1)]
    pub(crate) kind: Bytes,
    #[prost(message, required, tag = 2)]
    pub(crate) object: RawExtension,
}

#[derive(Message)]
pub(crate) struct RawExtension {
    #[prost(bytes = "bytes", tag = 1)]
    pub(crate) raw: Bytes,
}

#[derive(Message)]
pub(crate) struct StatusMessage {
    #[prost(bytes = "bytes", tag = 3)]
    pub(crate) message: Bytes,
    #[prost(message, required, tag = 5)]
    pub(crate) details: StatusDetails,
    #[prost(int32, tag = 6)]
    pub(crate) code: i32,
}

#[derive(Message)]
pub(crate) struct StatusDetails {
    #[prost(message, repeated, tag = 4)]
    pub(crate) causes: Vec<StatusCause>,
}

#[derive(Message)]
pub(crate) struct StatusCause {
    #[prost(bytes = "bytes", tag = 1)]
    pub(crate) reason: Bytes,
}
