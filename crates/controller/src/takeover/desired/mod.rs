//! What a DaemonSet should look like: the revision for each node, and the nodes that are eligible for it.

mod eligible_nodes;
mod state;

pub(super) use state::{DesiredRevision, DesiredState, Inputs};
