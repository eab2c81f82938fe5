//! Everything that the plan for one node is made from.

use std::sync::Arc;

use berth_placement::{Fit, Node};

use super::state::NodeState;
use crate::objects::{Pod, Strategy};
use crate::takeover::desired::{DesiredRevision, DesiredState};

pub(super) struct NodeView<'a> {
    pub(super) state: &'a NodeState,
    pub(super) desired: &'a DesiredState,
    /// The revision that this node should run.
    pub(super) revision: &'a DesiredRevision,
    pub(super) is_eligible: bool,
    /// The pods on the node that match the DaemonSet's selector, in the order of [`Pod::rank`].
    pub(super) pods: Vec<&'a Arc<Pod>>,
    /// The pods among [`Self::pods`] that have neither ended nor been deleted, ready ones first.
    pub(super) live: Vec<&'a Arc<Pod>>,
}

impl<'a> NodeView<'a> {
    /// `node` is `None` if it has been deleted, and for the pods that have no node.
    pub(super) fn new(state: &'a NodeState, node: Option<&Node>, desired: &'a DesiredState) -> Self {
        let pods: Vec<_> = state.present_pods().filter(|pod| desired.set.selector.matches(&pod.labels)).collect();
        let mut live: Vec<_> = pods.iter().copied().filter(|pod| pod.is_live()).collect();
        live.sort_by_key(|pod| pod.ready.is_none());
        let revision = desired.revision_for(node);
        let is_eligible = node.is_some_and(|node| revision.nodes.fit(node) == Fit::Eligible);
        Self { state, desired, revision, is_eligible, pods, live }
    }

    pub(super) fn strategy(&self) -> Strategy {
        self.desired.set.strategy
    }

    pub(super) fn is_surge(&self) -> bool {
        matches!(self.strategy(), Strategy::Surge(_))
    }
}
