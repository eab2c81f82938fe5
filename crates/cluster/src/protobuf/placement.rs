//! The messages that say where a pod may run.

use berth_placement::{NodeAffinity, NodeSpec, Requirement, Taint, Term, Toleration};
use bytes::Bytes;
use prost::{DecodeError, Message};

use super::{FromProtobuf, ObjectMeta, borrowed_text, text};
use crate::Object;

/// A node, without its status.
#[derive(Message)]
struct NodeMessage {
    #[prost(message, required, tag = 1)]
    metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    spec: NodeSpecMessage,
}

#[derive(Message)]
struct NodeSpecMessage {
    #[prost(message, repeated, tag = 5)]
    taints: Vec<TaintMessage>,
}

#[derive(Message)]
struct TaintMessage {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    effect: Bytes,
}

impl FromProtobuf for Object<NodeSpec> {
    fn decode(object: Bytes) -> Result<Self, DecodeError> {
        let NodeMessage { metadata, spec } = NodeMessage::decode(object)?;
        let taint = |it: TaintMessage| Taint { key: text(&it.key), value: text(&it.value), effect: named(&it.effect) };
        let spec = NodeSpec { taints: spec.taints.into_iter().map(taint).collect() };
        Ok(Self { metadata: metadata.into(), spec, ..Self::default() })
    }
}

/// A toleration.
#[derive(Message)]
pub struct TolerationMessage {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    operator: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    value: Bytes,
    #[prost(bytes = "bytes", tag = 4)]
    effect: Bytes,
    #[prost(int64, optional, tag = 5)]
    toleration_seconds: Option<i64>,
}

impl From<TolerationMessage> for Toleration {
    fn from(TolerationMessage { key, operator, value, effect, toleration_seconds }: TolerationMessage) -> Self {
        let (operator, effect) = (named(&operator), named(&effect));
        Self { key: text(&key), operator, value: text(&value), effect, toleration_seconds }
    }
}

/// A pod's `affinity`, as far as it requires anything of a node.
#[derive(Message)]
pub struct AffinityMessage {
    #[prost(message, required, tag = 1)]
    node_affinity: NodeAffinityMessage,
}

#[derive(Message)]
struct NodeAffinityMessage {
    #[prost(message, optional, tag = 1)]
    required: Option<NodeSelectorMessage>,
}

#[derive(Message)]
struct NodeSelectorMessage {
    #[prost(message, repeated, tag = 1)]
    terms: Vec<TermMessage>,
}

#[derive(Message)]
struct TermMessage {
    #[prost(message, repeated, tag = 1)]
    match_expressions: Vec<RequirementMessage>,
    #[prost(message, repeated, tag = 2)]
    match_fields: Vec<RequirementMessage>,
}

#[derive(Message)]
struct RequirementMessage {
    #[prost(bytes = "bytes", tag = 1)]
    key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    operator: Bytes,
    #[prost(bytes = "bytes", repeated, tag = 3)]
    values: Vec<Bytes>,
}

impl AffinityMessage {
    /// The required node affinity.
    pub fn required(&self) -> Option<NodeAffinity> {
        let requirement = |RequirementMessage { key, operator, values }: &RequirementMessage| Requirement {
            key: text(key),
            operator: named(operator),
            values: values.iter().map(|value| text(value)).collect(),
        };
        let term = |term: &TermMessage| Term {
            match_expressions: term.match_expressions.iter().map(requirement).collect(),
            match_fields: term.match_fields.iter().map(requirement).collect(),
        };
        Some(NodeAffinity { terms: self.node_affinity.required.as_ref()?.terms.iter().map(term).collect() })
    }
}

/// The variant of this name.
pub fn named<T: for<'a> From<&'a str>>(name: &[u8]) -> T {
    T::from(&borrowed_text(name))
}
