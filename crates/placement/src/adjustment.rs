//! What admission does to a daemon pod's placement, worked out from pods that it admitted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::eligibility::unmet;
use crate::{Exclusion, Fit, Labels, Node, NodeAffinity, Placement, Requirement, Term, Toleration, TolerationOperator};

/// The difference between a template's placement and the admitted pod's.
///
/// This is stored on ControllerRevisions, so its encoding may only gain optional fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Adjustment {
    /// A `nodeName` that admission set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// Selector pairs that admission added or changed.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    /// Required node affinity that applies beside the template's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<NodeAffinity>,
    /// Tolerations that admission added, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The template's tolerations that admission took away, other than redundant ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped_tolerations: Vec<Toleration>,
}

impl Adjustment {
    /// What one admitted pod shows, with any pin already removed from it.
    pub fn observed(template: &Placement, admitted: &Placement) -> Self {
        let mut node_selector = admitted.node_selector.clone();
        node_selector.retain(|key, value| template.node_selector.get(key) != Some(value));

        let (own, kept) = (set_of(&template.tolerations), set_of(&admitted.tolerations));
        let tolerations = kept.difference(&own).copied().cloned().collect();
        let dropped_tolerations = uncovered(&template.tolerations, &kept);

        let required = requirements(template.affinity.as_ref());
        let in_template = |requirement: &_| required.contains(requirement);
        let affinity = admitted.affinity.as_ref().filter(|&affinity| Some(affinity) != template.affinity.as_ref());
        let affinity = affinity.and_then(|affinity| affinity.retaining(|requirement| !in_template(requirement)));

        let node_name = admitted.node_name.clone().filter(|_| admitted.node_name != template.node_name);
        Self { node_name, node_selector, affinity, tolerations, dropped_tolerations }
    }

    /// What an unpinned and a pinned pod both show.
    ///
    /// What only the unpinned one has never reaches a real daemon pod, like affinity that a hook
    /// sets "if absent". What only the pinned one has may be meant for its node alone.
    pub fn confirmed(template: &Placement, unpinned: &Placement, pinned: &Placement) -> Self {
        let mut both = Self::observed(template, unpinned);
        both.node_name = both.node_name.filter(|name| pinned.node_name.as_ref() == Some(name));
        both.node_selector.retain(|key, value| pinned.node_selector.get(key) == Some(value));
        let (kept, required) = (set_of(&pinned.tolerations), requirements(pinned.affinity.as_ref()));
        both.tolerations.retain(|added| kept.contains(added));
        both.dropped_tolerations.retain(|own| !kept.contains(own));
        both.affinity = unpinned
            .affinity
            .as_ref()
            .zip(pinned.affinity.as_ref())
            .and_then(|(unpinned, _)| unpinned.retaining(|requirement| required.contains(requirement)));
        both
    }

    /// Whether admission leaves placement alone.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether this holds every change that `other` does.
    pub fn accounts_for(&self, other: &Self) -> bool {
        let has_all = |own, others| set_of(own).is_superset(&set_of(others));
        (other.node_name.is_none() || other.node_name == self.node_name)
            && other.node_selector.iter().all(|(key, value)| self.node_selector.get(key) == Some(value))
            && requirements(self.affinity.as_ref()).is_superset(&requirements(other.affinity.as_ref()))
            && has_all(&self.tolerations, &other.tolerations)
            && has_all(&self.dropped_tolerations, &other.dropped_tolerations)
    }

    /// The added tolerations that can open a node. On one that runs out, a daemon pod would be evicted
    /// and created again without end.
    pub fn lasting_tolerations(&self) -> impl Iterator<Item = &Toleration> {
        self.tolerations.iter().filter(|added| added.toleration_seconds.is_none())
    }

    /// Where `template`'s pods may run once they are adjusted like this.
    pub fn applied_to(&self, template: &Placement) -> Admitted {
        let mut tolerant = template.clone();
        let dropped = set_of(&self.dropped_tolerations);
        tolerant.tolerations.retain(|own| !dropped.contains(own));
        tolerant.tolerations.extend(self.lasting_tolerations().cloned());
        Admitted { tolerant, adjustment: self.clone() }
    }
}

// A template may have tens of thousands of entries, so no list is searched once for each entry of another.

fn set_of(tolerations: &[Toleration]) -> BTreeSet<&Toleration> {
    tolerations.iter().collect()
}

fn requirements(affinity: Option<&NodeAffinity>) -> BTreeSet<&Requirement> {
    affinity.iter().flat_map(|affinity| &affinity.terms).flat_map(Term::requirements).collect()
}

/// The tolerations of `own` that none of `kept` covers.
fn uncovered(own: &[Toleration], kept: &BTreeSet<&Toleration>) -> Vec<Toleration> {
    let missing: Vec<_> = own.iter().filter(|own| !kept.contains(own)).collect();
    if missing.is_empty() {
        return Vec::new();
    }
    // A toleration covers another only if its key and its value are each the same or open.
    let mut by_key_and_value = BTreeMap::<_, Vec<_>>::new();
    for &entry in kept {
        let value = if entry.operator == TolerationOperator::Exists { "" } else { &entry.value };
        by_key_and_value.entry((entry.key.as_str(), value)).or_default().push(entry);
    }
    let is_covered = |own: &Toleration| {
        let places = [(own.key.as_str(), own.value.as_str()), (&own.key, ""), ("", "")];
        places.iter().filter_map(|place| by_key_and_value.get(place)).flatten().any(|entry| entry.covers(own))
    };
    missing.into_iter().filter(|own| !is_covered(own)).cloned().collect()
}

/// A daemon pod after admission. A node must pass the template's selectors and the admitted ones,
/// and the admitted tolerations must cover its taints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admitted {
    tolerant: Placement,
    adjustment: Adjustment,
}

impl Admitted {
    /// What admission changed.
    pub fn adjustment(&self) -> &Adjustment {
        &self.adjustment
    }

    /// The template with the admitted tolerations, and without the admitted selectors.
    pub fn tolerant(&self) -> &Placement {
        &self.tolerant
    }

    /// Every reason why the pod may not start on `node`, the most severe first.
    pub fn exclusions<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = Exclusion<'a>> {
        let Adjustment { node_name, node_selector, affinity, .. } = &self.adjustment;
        let admitted = unmet(node_name.as_deref(), node_selector, affinity.as_ref(), node);
        self.tolerant.unmet_selectors(node).chain(admitted).chain(self.tolerant.untolerated(node))
    }

    /// Whether the pod may start, or only stay, on `node`.
    pub fn fit(&self, node: &Node) -> Fit {
        self.exclusions(node).next().map_or(Fit::Eligible, Exclusion::fit)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A spec whose terms each require the given label keys to exist.
    fn requiring(terms: &[&[&str]]) -> Placement {
        let term = |keys: &&[&str]| {
            let requirements: Value = keys.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect();
            json!({"matchExpressions": requirements})
        };
        let terms: Value = terms.iter().map(term).collect();
        let affinity = (terms != json!([])).then(|| json!({"nodeSelectorTerms": terms}));
        Placement { affinity: affinity.map(|json| serde_json::from_value(json).unwrap()), ..Placement::default() }
    }

    #[test]
    fn affinity_counts_only_if_the_pinned_pod_has_it_too() {
        type Terms<'a> = &'a [&'a [&'a str]];
        // "pin" stands for the pin, which a hook may have left in a term of its own.
        let table: &[(&str, Terms, Terms, Terms, Terms)] = &[
            ("set if absent", &[], &[&["red"]], &[], &[]),
            ("replaced", &[&["own"]], &[&["red"]], &[&["red"]], &[&["red"]]),
            ("added to each term", &[&["a"], &["b"]], &[&["a", "red"], &["b", "red"]], &[&["red"]], &[&["red"]]),
            ("appended to none", &[], &[&["red"]], &[&["pin"], &["red"]], &[&["red"]]),
            ("appended to the user's", &[&["own"]], &[&["own"], &["red"]], &[&["pin"], &["red"]], &[]),
            ("only on pinned pods", &[], &[], &[&["zone-a"]], &[]),
        ];
        for (name, template, unpinned, pinned, expected) in table {
            let both = Adjustment::confirmed(&requiring(template), &requiring(unpinned), &requiring(pinned));
            assert_eq!(both.affinity, requiring(expected).affinity, "{name}");
        }
    }

    #[test]
    fn a_toleration_lost_to_a_merge_is_not_dropped() {
        let spec = |tolerations: Value| Placement::deserialize(json!({"tolerations": tolerations})).unwrap();
        let (fence, blanket) = (json!({"key": "fence", "operator": "Exists"}), json!({"operator": "Exists"}));
        assert!(Adjustment::observed(&spec(json!([fence, blanket])), &spec(json!([blanket]))).is_empty());

        let template = spec(json!([blanket]));
        let stripped = Adjustment::observed(&template, &spec(json!([fence])));
        assert_eq!(stripped.applied_to(&template).tolerant, spec(json!([fence])));
    }

    #[test]
    fn an_added_toleration_that_runs_out_opens_no_node() {
        let node = Node { taints: vec![crate::Taint::new("drain", "", crate::Effect::NoExecute)], ..Node::default() };
        let tolerating = |seconds: Option<i64>| {
            let toleration = json!({"key": "drain", "effect": "NoExecute", "tolerationSeconds": seconds});
            Placement::deserialize(json!({"tolerations": [toleration]})).unwrap()
        };
        let fit =
            |template: &Placement, admitted| Adjustment::observed(template, &admitted).applied_to(template).fit(&node);
        assert_eq!(fit(&Placement::default(), tolerating(None)), Fit::Eligible);
        assert_eq!(fit(&Placement::default(), tolerating(Some(2))), Fit::Excluded);
        assert_eq!(fit(&tolerating(Some(2)), tolerating(Some(2))), Fit::Eligible, "the author's own counts");
    }

    #[test]
    fn answers_that_vary_between_calls_cancel_out() {
        let spec = |nonce: &str| {
            let spec = json!({"nodeSelector": {"pool": "red", "nonce": nonce}, "tolerations": [{"key": nonce}]});
            Placement::deserialize(spec).unwrap()
        };
        let both = Adjustment::confirmed(&Placement::default(), &spec("a"), &spec("b"));
        assert_eq!(json!(both), json!({"nodeSelector": {"pool": "red"}}));
    }
}
