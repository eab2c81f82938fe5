//! A node's name, labels and taints.

use berth_cluster::{Object, Version, Versioned};
use berth_placement::{Node, NodeSpec};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<NodeSpec>")]
pub(crate) struct NodeRecord {
    pub(crate) version: Version,
    pub(crate) node: Node,
}

impl Versioned for NodeRecord {
    fn version(&self) -> Version {
        self.version
    }
}

impl From<Object<NodeSpec>> for NodeRecord {
    fn from(object: Object<NodeSpec>) -> Self {
        Self { version: object.version(), node: object.into() }
    }
}
