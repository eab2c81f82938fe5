//! Which nodes a template reaches once admission has had its say, and how that differs from what
//! the template alone would reach.

use std::sync::Arc;

use berth_placement::{Adjustment, Admitted, Exclusion, Fit, Node};

use super::multiset::Multiset;
use super::world::World;
use crate::records::Template;

/// A condition's message names no more selectors and tolerations than this.
const CAUSES_SHOWN: usize = 5;

pub(super) struct Reach {
    template: Arc<Template>,
    pub(super) admitted: Admitted,
    pub(super) eligible: u32,
    /// For each node that only admission excludes, the selector or taint that does it.
    pub(super) removed: Multiset,
    /// For each node that only admission opens, the toleration that does it.
    pub(super) added: Multiset,
}

#[derive(Default)]
struct Share {
    eligible: bool,
    removed_by: Option<String>,
    added_by: Option<String>,
}

impl Reach {
    pub(super) fn new(template: &Arc<Template>, adjustment: &Adjustment, world: &World) -> Self {
        let mut reach = Self {
            template: Arc::clone(template),
            admitted: adjustment.applied_to(template.pods.placement()),
            eligible: 0,
            removed: Multiset::default(),
            added: Multiset::default(),
        };
        world.all_nodes().for_each(|(_, node)| reach.shift(None, Some(node)));
        reach
    }

    /// Follows one node's change.
    pub(super) fn shift(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let [old, new] = [old, new].map(|node| node.map(|node| self.share(node)).unwrap_or_default());
        self.eligible = self.eligible + u32::from(new.eligible) - u32::from(old.eligible);
        self.removed.exchange(old.removed_by.as_deref(), new.removed_by.as_deref());
        self.added.exchange(old.added_by.as_deref(), new.added_by.as_deref());
    }

    fn share(&self, node: &Node) -> Share {
        match (self.template.pods.placement().exclusions(node).next(), self.admitted.exclusions(node).next()) {
            (None, Some(exclusion)) => Share { removed_by: Some(exclusion.to_string()), ..Share::default() },
            (Some(Exclusion::Taint(taint)), None) => {
                let opener = self.admitted.adjustment().tolerations.iter().find(|added| added.tolerates(taint));
                Share { eligible: true, removed_by: None, added_by: opener.map(|added| format!("toleration {added}")) }
            }
            (_, exclusion) => Share { eligible: exclusion.is_none(), ..Share::default() },
        }
    }

    pub(super) fn fit(&self, node: &Node) -> Fit {
        self.admitted.fit(node)
    }

    /// Whether it takes one of admission's selectors to exclude `node`.
    pub(super) fn is_deselected(&self, node: &Node) -> bool {
        self.template.pods.placement().unmet_selectors(node).next().is_none()
            && self.admitted.exclusions(node).any(|exclusion| !matches!(exclusion, Exclusion::Taint(_)))
    }

    /// Whether the answer is "no node at all", which is what a typo in a selector looks like.
    pub(super) fn is_nowhere(&self) -> bool {
        self.eligible == 0
    }

    /// Says how admission changes the set of nodes, if it does.
    pub(super) fn describe(&self) -> Option<String> {
        let (removed, added) = (self.removed.total(), self.added.total());
        let mut causes: Vec<_> = self.removed.distinct().chain(self.added.distinct()).collect();
        if causes.len() > CAUSES_SHOWN {
            causes.splice(CAUSES_SHOWN.., ["and others"]);
        }
        let nodes = if removed == 1 { "node" } else { "nodes" };
        (!causes.is_empty())
            .then(|| format!("Admission removed {removed} {nodes} and added {added}: {}", causes.join("; ")))
    }
}
