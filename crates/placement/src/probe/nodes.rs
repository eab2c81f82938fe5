//! What a probe needs to know of the cluster's nodes.

use crate::{Adjustment, Fit, HOSTNAME_LABEL, Node, Placement};

/// The nodes that a probe may pin a pod to. Only [`Self::all`] affects which nodes it finds eligible.
pub trait Nodes {
    /// Every node, in any order.
    fn all(&self) -> impl Iterator<Item = &Node>;

    /// The hostname label of the node `name`, if no other node has the same.
    fn unique_hostname(&self, name: &str) -> Option<String> {
        let hostname = self.all().find(|node| node.name == name)?.labels.get(HOSTNAME_LABEL)?;
        let sharing = self.all().filter(|node| node.labels.get(HOSTNAME_LABEL) == Some(hostname));
        (sharing.count() == 1).then(|| hostname.to_owned())
    }

    /// Whether admission refused the last pod for this node, so that another node would tell more.
    fn was_refused(&self, _name: &str) -> bool {
        false
    }

    /// Whether the node has none of the DaemonSet's pods, so that a gated probe pod could become its pod.
    fn lacks_pod(&self, _name: &str) -> bool {
        false
    }

    /// Whether the pods of `template` may start on some node once they are adjusted.
    fn any_eligible(&self, template: &Placement, adjustment: &Adjustment) -> bool {
        let admitted = adjustment.applied_to(template);
        self.all().any(|node| admitted.fit(node) == Fit::Eligible)
    }
}

impl<N: std::borrow::Borrow<Node>> Nodes for [N] {
    fn all(&self) -> impl Iterator<Item = &Node> {
        self.iter().map(N::borrow)
    }
}
