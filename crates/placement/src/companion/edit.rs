//! What is appended to a template.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::record::Record;
use super::{List, remove, slot};
use crate::{Adjustment, NodeAffinity, Operator, Placement, Requirement, Term, Toleration};

/// The most requirements and tolerations in one edit. Anyone can make up a record, so this bounds the work.
const MOST_ENTRIES: usize = 256;
/// The API server stores no larger object.
const MOST_BYTES: usize = 3 << 20;

/// What makes a template select the nodes that its admitted pods may use.
///
/// It narrows by node affinity and never by `nodeSelector`: the stock controller drops required
/// terms when it pins a pod, so a stale one cannot make admission refuse that pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    /// A node must meet one of these too, if there are any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) terms: Vec<Term>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tolerations: Vec<Toleration>,
}

/// Tolerations that admission takes away are left out, as an edit removes nothing of the user's.
impl From<&Adjustment> for Edit {
    fn from(adjustment: &Adjustment) -> Self {
        let mut common = adjustment.node_name.as_deref().map(NodeAffinity::pin).unwrap_or_default();
        let mut common = common.terms.pop().unwrap_or_default();
        let pairs = adjustment.node_selector.iter();
        common.match_expressions.extend(pairs.map(|(key, value)| Requirement::new(key, Operator::In, &[value])));

        let mut terms = adjustment.affinity.as_ref().map_or_else(|| vec![Term::default()], |own| own.terms.clone());
        for term in &mut terms {
            term.match_expressions.extend_from_slice(&common.match_expressions);
            term.match_fields.extend_from_slice(&common.match_fields);
        }
        terms.retain(|term| !term.is_empty());
        Self { terms, tolerations: adjustment.lasting_tolerations().cloned().collect() }
    }
}

impl Edit {
    /// The user's template `own` with whatever it lacks of this edit, and a record of that. An edit
    /// that does not [fit](Self::fits) changes nothing.
    pub fn applied_to(&self, own: &Value) -> Value {
        if !self.fits(own) {
            return own.clone();
        }
        let edit = self.lacking_from(&placement(own));
        let mut template = own.clone();
        if edit.is_empty() {
            return template;
        }
        if !edit.terms.is_empty() {
            *slot(&mut template, List::Terms.path()) = edit.narrow(List::Terms.of(own)).into();
        }
        append(&mut template, List::Tolerations.path(), &edit.tolerations);
        Record::new(edit, own, &template).attach(&mut template);
        template
    }

    /// Whether it is small enough to apply to `own`, each of whose terms is paired with each of ours.
    pub fn fits(&self, own: &Value) -> bool {
        let (theirs, size) = (List::Terms.of(own), |terms: Value| terms.to_string().len());
        self.is_bounded()
            && theirs.len() * size(json!(self.terms)) + self.terms.len() * size(json!(theirs)) <= MOST_BYTES
    }

    pub(super) fn is_bounded(&self) -> bool {
        let requirements: usize = self.terms.iter().map(|term| term.requirements().count().max(1)).sum();
        requirements + self.tolerations.len() <= MOST_ENTRIES
    }

    fn lacking_from(&self, own: &Placement) -> Self {
        let live = || own.affinity.iter().flat_map(|affinity| &affinity.terms).filter(|term| !term.is_empty());
        let lacks = |wanted: &Requirement| {
            own.affinity.is_none() || live().any(|term| term.requirements().all(|present| present != wanted))
        };
        let terms = NodeAffinity { terms: self.terms.clone() }.retaining(lacks).unwrap_or_default().terms;
        let tolerations = self.tolerations.iter().filter(|added| !own.tolerations.contains(added)).cloned().collect();
        Self { terms, tolerations }
    }

    /// Each of the user's terms with each of ours. An empty term matches no node, and must not start to.
    fn narrow(&self, own: &[Value]) -> Vec<Value> {
        if own.is_empty() {
            return self.terms.iter().map(|term| json!(term)).collect();
        }
        let mut narrowed = Vec::new();
        for term in own {
            if is_empty(term) {
                narrowed.push(term.clone());
                continue;
            }
            for ours in &self.terms {
                let mut both = term.clone();
                append(&mut both, &["matchExpressions"], &ours.match_expressions);
                append(&mut both, &["matchFields"], &ours.match_fields);
                narrowed.push(both);
            }
        }
        narrowed
    }

    /// The user's terms, from what [`Self::narrow`] made of them. There are none if it made them all.
    pub(super) fn widen(&self, mut narrowed: &[Value]) -> Vec<Value> {
        let mut own = Vec::new();
        while let (Some(term), Some(ours)) = (narrowed.first(), self.terms.first()) {
            let mut term = term.clone();
            if is_empty(&term) {
                own.push(term);
                narrowed = &narrowed[1..];
                continue;
            }
            shorten(&mut term, &["matchExpressions"], ours.match_expressions.len());
            shorten(&mut term, &["matchFields"], ours.match_fields.len());
            own.extend(Some(term).filter(|term| !is_empty(term)));
            narrowed = narrowed.get(self.terms.len()..).unwrap_or_default();
        }
        own
    }

    /// The entries of this edit that `template` holds, wherever they stand.
    pub(super) fn found_in(&self, template: &Value) -> Self {
        let Placement { affinity, tolerations: present, .. } = placement(template);
        let affinity = affinity.unwrap_or_default();
        let mut found = self.clone();
        found.terms.retain(|term| term.requirements().all(|requirement| affinity.mentions(requirement)));
        found.tolerations.retain(|added| present.contains(added));
        found
    }

    pub(super) fn touches(&self, list: List) -> bool {
        match list {
            List::Terms => !self.terms.is_empty(),
            List::Tolerations => !self.tolerations.is_empty(),
        }
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty() && self.tolerations.is_empty()
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let affinity = NodeAffinity { terms: self.terms.clone() };
        let affinity = self.touches(List::Terms).then(|| format!("node affinity {affinity}"));
        let tolerations = self.tolerations.iter().map(|added| format!("toleration {added}"));
        let parts: Vec<_> = affinity.into_iter().chain(tolerations).collect();
        if parts.is_empty() { f.write_str("nothing") } else { f.write_str(&parts.join("; ")) }
    }
}

/// A spec that does not decode counts as an empty one: the API server will not store it.
pub(super) fn placement(template: &Value) -> Placement {
    Placement::deserialize(&template["spec"]).unwrap_or_default()
}

fn is_empty(term: &Value) -> bool {
    Term::deserialize(term).unwrap_or_default().is_empty()
}

fn append(parent: &mut Value, path: &[&str], items: &[impl Serialize]) {
    if !items.is_empty() {
        let list = slot(parent, path);
        *list = list.as_array().into_iter().flatten().cloned().chain(items.iter().map(|item| json!(item))).collect();
    }
}

/// Undoes [`append`]. Kubernetes never stores an empty list.
pub(super) fn shorten(parent: &mut Value, path: &[&str], count: usize) {
    match slot(parent, path) {
        Value::Array(list) if list.len() > count => list.truncate(list.len() - count),
        _ => remove(parent, path, path.len() - 1),
    }
}
