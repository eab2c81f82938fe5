//! What placement needs to know of a node.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Labels;
use crate::decode::{nullable, open_enum};

/// The label that the kubelet sets to its host's name. Nothing makes it unique.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

open_enum! {
    /// What a taint does to pods that do not tolerate it.
    #[derive(Default)]
    Effect {
        /// Not given. A toleration without an effect matches every effect.
        #[default]
        Any = "",
        /// New pods stay away; running pods stay.
        NoSchedule = "NoSchedule",
        /// The scheduler prefers other nodes.
        PreferNoSchedule = "PreferNoSchedule",
        /// New pods stay away, and running pods are evicted.
        NoExecute = "NoExecute",
    }
}

impl Effect {
    pub(crate) fn is_any(&self) -> bool {
        *self == Self::Any
    }
}

/// A taint, without the time at which it was added.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    /// The key.
    pub key: String,
    /// The value, often empty.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// The effect.
    pub effect: Effect,
}

impl Taint {
    /// Builds a taint.
    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self { key: key.to_owned(), value: value.to_owned(), effect }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// A node's name, labels and taints. It decodes from a whole Node object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "NodeObject")]
pub struct Node {
    /// The name.
    pub name: String,
    /// The labels.
    pub labels: Labels,
    /// The taints.
    pub taints: Vec<Taint>,
}

#[derive(Deserialize)]
struct NodeObject {
    metadata: NodeMeta,
    #[serde(default, deserialize_with = "nullable")]
    spec: NodeSpec,
}

#[derive(Deserialize)]
struct NodeMeta {
    name: String,
    #[serde(default, deserialize_with = "nullable")]
    labels: Labels,
}

/// What placement needs of a node's `spec`.
#[derive(Default, Deserialize)]
pub struct NodeSpec {
    /// The taints.
    #[serde(default, deserialize_with = "nullable")]
    pub taints: Vec<Taint>,
}

impl From<NodeObject> for Node {
    fn from(NodeObject { metadata, spec }: NodeObject) -> Self {
        Self { name: metadata.name, labels: metadata.labels, taints: spec.taints }
    }
}
