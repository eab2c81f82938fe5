//! Required node affinity: a node must meet every requirement of at least one term.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::decode::nullable;
use crate::{Node, Operator, Requirement};

/// The field of `nodeAffinity` that holds a [`NodeAffinity`].
pub(crate) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

const NAME_FIELD: &str = "metadata.name";

/// A `NodeSelectorTerm`. An empty term matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Term {
    /// Requirements on labels.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
    /// Requirements on `metadata.name`, the one field that Kubernetes supports.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    pub match_fields: Vec<Requirement>,
}

impl Term {
    /// The term of these requirements on labels.
    pub fn requiring(match_expressions: Vec<Requirement>) -> Self {
        Self { match_expressions, match_fields: Vec::new() }
    }

    /// Whether the term has no requirement.
    pub fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    /// Every requirement, on labels and on fields.
    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.match_expressions.iter().chain(&self.match_fields)
    }

    /// Whether `node` meets the term.
    pub fn matches(&self, node: &Node) -> bool {
        let field_holds = |field: &Requirement| {
            field.key == NAME_FIELD
                && matches!(field.operator, Operator::In | Operator::NotIn)
                && field.values.len() == 1
                && field.accepts(Some(&node.name))
        };
        !self.is_empty()
            && self.match_expressions.iter().all(|label| label.matches(&node.labels))
            && self.match_fields.iter().all(field_holds)
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("an empty term");
        }
        f.write_str(&self.requirements().map(ToString::to_string).collect::<Vec<_>>().join(" and "))
    }
}

/// The value of `requiredDuringSchedulingIgnoredDuringExecution`. Without terms it matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeAffinity {
    /// The alternatives.
    #[serde(rename = "nodeSelectorTerms", default, deserialize_with = "nullable")]
    pub terms: Vec<Term>,
}

impl NodeAffinity {
    /// The affinity of one term, which holds all of these requirements on labels.
    pub fn requiring(match_expressions: Vec<Requirement>) -> Self {
        Self { terms: vec![Term::requiring(match_expressions)] }
    }

    /// The affinity that pins a daemon pod to `node`.
    pub fn pin(node: &str) -> Self {
        Self { terms: vec![Term { match_expressions: Vec::new(), match_fields: vec![pin_to(node)] }] }
    }

    /// Whether `node` meets any term.
    pub fn matches(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.matches(node))
    }

    /// The node that the first `metadata.name In` requirement names, which is how the stock
    /// controller finds the node of an unbound pod.
    pub fn target(&self) -> Option<&str> {
        let mut fields = self.terms.iter().flat_map(|term| &term.match_fields);
        let first = fields.find(|field| field.key == NAME_FIELD && field.operator == Operator::In)?;
        match first.values.as_slice() {
            [name] => Some(name),
            _ => None,
        }
    }

    /// Whether no node but `node` can match.
    pub fn is_pinned_to(&self, node: &str) -> bool {
        self.non_empty_terms().all(|term| term.match_fields.iter().any(|field| is_pin(field, node)))
    }

    /// This affinity narrowed to `node`, by the only edit that a gated pod allows: appending to
    /// each term that is not empty.
    pub fn narrowed_to(&self, node: &str) -> Self {
        let mut narrowed = self.clone();
        for term in &mut narrowed.terms {
            if !term.is_empty() && !term.match_fields.iter().any(|field| is_pin(field, node)) {
                term.match_fields.push(pin_to(node));
            }
        }
        narrowed
    }

    /// What this affinity asks of `node` beside the pin to it, or `None` if nothing.
    pub fn without_pin(&self, node: &str) -> Option<Self> {
        self.retaining(|requirement| !is_pin(requirement, node))
    }

    /// This affinity with only the requirements that `keep` accepts, or `None` if that leaves a
    /// term with nothing to ask, so that every node passes.
    pub fn retaining(&self, keep: impl Fn(&Requirement) -> bool) -> Option<Self> {
        let (mut terms, mut seen) = (Vec::new(), HashSet::new());
        for term in self.non_empty_terms() {
            let mut term = term.clone();
            term.match_expressions.retain(&keep);
            term.match_fields.retain(&keep);
            if term.is_empty() {
                return None;
            }
            if seen.insert(term.clone()) {
                terms.push(term);
            }
        }
        Some(Self { terms })
    }

    /// Whether any term holds `requirement`.
    pub fn mentions(&self, requirement: &Requirement) -> bool {
        self.terms.iter().flat_map(Term::requirements).any(|own| own == requirement)
    }

    /// Whether any term has a requirement on `key`.
    pub(crate) fn mentions_key(&self, key: &str) -> bool {
        self.terms.iter().flat_map(Term::requirements).any(|own| own.key == key)
    }

    pub(crate) fn non_empty_terms(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().filter(|term| !term.is_empty())
    }
}

impl fmt::Display for NodeAffinity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.terms.is_empty() {
            return f.write_str("no terms");
        }
        f.write_str(&self.terms.iter().map(ToString::to_string).collect::<Vec<_>>().join(", or "))
    }
}

/// A `PreferredSchedulingTerm`: nodes that the scheduler favours, and does without if it must.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Preference {
    /// How much it counts, from 1 to 100.
    pub weight: i32,
    /// The nodes.
    #[serde(deserialize_with = "nullable")]
    pub preference: Term,
}

impl fmt::Display for Preference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with weight {}", self.preference, self.weight)
    }
}

fn pin_to(node: &str) -> Requirement {
    Requirement::new(NAME_FIELD, Operator::In, &[node])
}

fn is_pin(field: &Requirement, node: &str) -> bool {
    field.key == NAME_FIELD && field.operator == Operator::In && field.values == [node]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn affinity(terms: &Value) -> NodeAffinity {
        serde_json::from_value(json!({"nodeSelectorTerms": terms})).unwrap()
    }

    fn pool(name: &str) -> Value {
        json!([{"key": "pool", "operator": "In", "values": [name]}])
    }

    fn name(operator: &str, values: &[&str]) -> Value {
        json!([{"key": "metadata.name", "operator": operator, "values": values}])
    }

    #[test]
    fn terms_are_ored_and_requirements_anded() {
        let ash = Node { name: "ash".into(), labels: [("pool", "red")].into(), taints: vec![] };
        for (terms, expected) in [
            (json!([]), false),
            (json!([{}]), false),
            (json!([{}, {"matchExpressions": pool("red")}]), true),
            (json!([{"matchExpressions": pool("blue")}, {"matchFields": name("In", &["ash"])}]), true),
            (json!([{"matchExpressions": pool("blue"), "matchFields": name("In", &["ash"])}]), false),
            (json!([{"matchFields": name("NotIn", &["elm"])}]), true),
            (json!([{"matchFields": name("NotIn", &["ash"])}]), false),
            (json!([{"matchFields": name("In", &["ash", "elm"])}]), false),
            (json!([{"matchFields": name("Exists", &[])}]), false),
            (json!([{"matchFields": [{"key": "spec.podCIDR", "operator": "NotIn", "values": ["x"]}]}]), false),
        ] {
            assert_eq!(affinity(&terms).matches(&ash), expected, "{terms}");
        }
    }

    #[test]
    fn an_appended_term_undoes_the_pin_until_it_is_narrowed() {
        let appended = affinity(&json!([{"matchFields": name("In", &["ash"])}, {"matchExpressions": pool("red")}, {}]));
        assert_eq!(appended.target(), Some("ash"));
        assert!(!appended.is_pinned_to("ash"));

        let narrowed = appended.narrowed_to("ash");
        assert!(narrowed.is_pinned_to("ash"));
        assert_eq!((&narrowed.terms[0], &narrowed.terms[2]), (&appended.terms[0], &Term::default()));
    }

    #[test]
    fn removing_the_pin_leaves_what_admission_added() {
        assert_eq!(NodeAffinity::pin("ash").without_pin("ash"), None);
        let both = affinity(&json!([{"matchFields": name("In", &["ash"]), "matchExpressions": pool("red")}]));
        assert_eq!(both.without_pin("ash"), Some(affinity(&json!([{"matchExpressions": pool("red")}]))));
    }
}
