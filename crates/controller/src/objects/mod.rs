//! Compact forms of the objects that the controller reads, decoded straight from their JSON or protobuf.

pub(crate) mod any_json;
mod daemon_set;
mod daemon_set_status;
mod meta;
mod node;
mod pod;
mod pod_fields;
mod pod_protobuf;
mod revision;
mod revision_data;
mod rollout_policy;
pub(crate) mod saved_probe;
mod update_strategy;

pub(crate) use berth_placement::daemon::{GENERATION_LABEL, NODE_ANNOTATION};
pub(crate) use daemon_set::{DaemonSet, Template};
#[cfg(test)]
pub(crate) use daemon_set_status::Status;
pub(crate) use daemon_set_status::{Condition, ConditionReason, ConditionType, Counts};
pub(crate) use meta::{ControllerRef, HASH_LABEL, Key, NodeName, Uid, in_namespace};
pub(crate) use node::CachedNode;
pub(crate) use pod::{Gate, Pod};
pub(crate) use pod_fields::Phase;
pub(crate) use revision::{Revision, RevisionList};
pub(crate) use revision_data::Fingerprint;
pub(crate) use rollout_policy::{CachedPolicy, PolicyObject};
pub(crate) use saved_probe::PROBE_ANNOTATION;
pub(crate) use update_strategy::Strategy;
