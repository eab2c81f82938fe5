//! The result of a forecast.

use serde::Serialize;

/// What takeover would do to one DaemonSet's pods, if every new pod becomes available.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// Pods for nodes that have no running one.
    pub created: usize,
    /// Pods that are not bound to a node, and are deleted.
    pub pending_deleted: usize,
    /// Running pods that a rollout replaces.
    pub replaced: usize,
    /// Running pods that are deleted and get no successor.
    pub removed: usize,
    /// Running pods that stay although their node is not eligible.
    pub held: usize,
    /// The nodes of the removed pods.
    pub removed_nodes: Vec<String>,
    /// The nodes of the held pods.
    pub held_nodes: Vec<String>,
}
