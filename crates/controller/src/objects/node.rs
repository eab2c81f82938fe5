//! A node's name, labels and taints.

use berth_cluster::protobuf::FromProtobuf;
use berth_cluster::{Cached, Object, Version, Versioned};
use berth_placement::{Node, NodeSpec};
use bytes::Bytes;
use prost::DecodeError;
use serde::Deserialize;

use super::meta::NodeName;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<NodeSpec>")]
pub(crate) struct CachedNode {
    pub(crate) version: Version,
    pub(crate) node: Node,
}

impl Cached for CachedNode {
    type Key = NodeName;

    fn key(&self) -> NodeName {
        self.node.name.as_str().into()
    }
}

impl Versioned for CachedNode {
    fn version(&self) -> Version {
        self.version
    }
}

impl From<Object<NodeSpec>> for CachedNode {
    fn from(object: Object<NodeSpec>) -> Self {
        Self { version: object.version(), node: object.into() }
    }
}

impl FromProtobuf for CachedNode {
    fn decode(object: Bytes) -> Result<Self, DecodeError> {
        Object::<NodeSpec>::decode(object).map(Self::from)
    }
}
