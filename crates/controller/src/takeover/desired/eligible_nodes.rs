//! Which nodes a template's pods may use after admission, and how that differs from the template alone.

use std::sync::Arc;

use berth_placement::{Adjustment, Admitted, Exclusion, Fit, Node};

use crate::objects::Template;
use crate::takeover::caches::Caches;
use crate::takeover::multiset::Multiset;

/// A condition's message names no more selectors and tolerations than this.
const CAUSES_SHOWN: usize = 5;

pub(crate) struct EligibleNodes {
    template: Arc<Template>,
    pub(crate) admitted: Admitted,
    pub(crate) count: u32,
    /// For each node that only admission excludes, the selector or taint that does it.
    pub(crate) removed: Multiset,
    /// For each node that only admission opens, the toleration that does it.
    pub(crate) added: Multiset,
}

/// What admission does to one node's eligibility.
#[derive(Default)]
struct Effect {
    eligible: bool,
    removed_by: Option<String>,
    added_by: Option<String>,
}

impl EligibleNodes {
    pub(crate) fn new(template: &Arc<Template>, adjustment: &Adjustment, caches: &Caches) -> Self {
        let mut nodes = Self {
            template: Arc::clone(template),
            admitted: adjustment.applied_to(template.placement()),
            count: 0,
            removed: Multiset::default(),
            added: Multiset::default(),
        };
        caches.nodes().for_each(|node| nodes.update(None, Some(node)));
        nodes
    }

    /// Follows one node's change.
    pub(crate) fn update(&mut self, old: Option<&Node>, new: Option<&Node>) {
        let [old, new] = [old, new].map(|node| node.map(|node| self.effect_on(node)).unwrap_or_default());
        self.count = self.count + u32::from(new.eligible) - u32::from(old.eligible);
        self.removed.replace(old.removed_by.as_deref(), new.removed_by.as_deref());
        self.added.replace(old.added_by.as_deref(), new.added_by.as_deref());
    }

    fn effect_on(&self, node: &Node) -> Effect {
        match (self.template.placement().exclusions(node).next(), self.admitted.exclusions(node).next()) {
            (None, Some(exclusion)) => Effect { removed_by: Some(exclusion.to_string()), ..Effect::default() },
            (Some(Exclusion::Taint(taint)), None) => {
                let opener = self.admitted.adjustment().tolerations.iter().find(|added| added.tolerates(taint));
                Effect { eligible: true, removed_by: None, added_by: opener.map(|added| format!("toleration {added}")) }
            }
            (_, exclusion) => Effect { eligible: exclusion.is_none(), ..Effect::default() },
        }
    }

    pub(crate) fn fit(&self, node: &Node) -> Fit {
        self.admitted.fit(node)
    }

    /// Whether it takes one of admission's selectors to exclude `node`.
    pub(crate) fn is_deselected(&self, node: &Node) -> bool {
        self.template.placement().unmet_selectors(node).next().is_none()
            && self.admitted.exclusions(node).any(|exclusion| !matches!(exclusion, Exclusion::Taint(_)))
    }

    /// Whether no node is eligible at all, which is what a typo in a selector looks like.
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How admission changes the set of nodes, if it does: a summary, and the selectors and tolerations that do it.
    pub(crate) fn describe(&self) -> Option<(String, String)> {
        let (removed, added) = (self.removed.total(), self.added.total());
        let mut causes: Vec<_> = self.removed.distinct().chain(self.added.distinct()).collect();
        if causes.len() > CAUSES_SHOWN {
            causes.splice(CAUSES_SHOWN.., ["and others"]);
        }
        let nodes = if removed == 1 { "node" } else { "nodes" };
        (!causes.is_empty())
            .then(|| (format!("Admission removed {removed} {nodes} and added {added}"), causes.join("; ")))
    }
}
