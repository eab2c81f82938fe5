//! A daemon pod's placement, split into the tie to its node and everything else.

use std::sync::Arc;

use crate::{Fit, HOSTNAME_LABEL, Node, NodeAffinity, Placement};

/// Where one daemon pod is, or may go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DaemonPlacement {
    /// The node that the pod is bound to, or else meant for.
    pub node: Option<Arc<str>>,
    /// Whether it has a `nodeName`.
    pub bound: bool,
    /// Whether its affinity allows no node but [`Self::node`].
    pub pinned: bool,
    /// Its placement without `nodeName` and an intact pin, so that a DaemonSet's pods can share one copy.
    pub shared: Arc<Placement>,
}

impl DaemonPlacement {
    /// Splits the placement of a pod that was made for the node `made_for`, if that is known.
    pub fn new(mut placement: Placement, made_for: Option<&str>) -> Self {
        let bound_to = placement.node_name.take();
        let pin = || placement.affinity.as_ref()?.target();
        let node: Option<Arc<str>> = bound_to.as_deref().or(made_for).or_else(pin).map(Into::into);
        let intact = placement.affinity.as_ref().zip(node.as_ref()).filter(|(own, node)| own.is_pinned_to(node));
        let pinned = intact.is_some();
        if let Some((affinity, node)) = intact {
            placement.affinity = affinity.without_pin(node);
        }
        Self { node, bound: bound_to.is_some(), pinned, shared: Arc::new(placement) }
    }

    /// The placement that admission left the pod with, less the pin.
    pub fn admitted(&self) -> Placement {
        let node_name = self.node.as_deref().filter(|_| self.bound).map(Into::into);
        let mut admitted = Placement { node_name, ..Placement::clone(&self.shared) };
        // A webhook that appends a term leaves the pin in a term of its own.
        if let (Some(affinity), Some(node)) = (&mut admitted.affinity, &self.node) {
            affinity.terms.retain(|term| !NodeAffinity::pin(node).terms.contains(term));
        }
        admitted
    }

    /// The pod's affinity, narrowed to its node in the one way that a gated pod allows.
    pub fn narrowed_affinity(&self) -> NodeAffinity {
        let node = self.node.as_deref().unwrap_or_default();
        self.shared.affinity.as_ref().map_or_else(|| NodeAffinity::pin(node), |own| own.narrowed_to(node))
    }

    /// Whether the scheduler could put the pod on no node but `node`.
    pub fn is_tied_to(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
            && (self.bound || self.pinned || self.shared.node_selector.contains_key(HOSTNAME_LABEL))
    }

    /// Whether the pod's own spec lets it start on `node`.
    pub fn fits(&self, node: &Node) -> bool {
        self.shared.fit(node) == Fit::Eligible
    }
}
