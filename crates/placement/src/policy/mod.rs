//! PlacementPolicy: a cluster-scoped limit that a namespace's editors cannot lift.
//!
//! [`crate::admission::Rules`] enforces it. The doc comments of the spec and status types are the
//! descriptions that `kubectl explain` shows.

mod crd;
mod evaluate;
mod spec;
mod status;

use std::sync::Arc;

use serde::Deserialize;

pub use crd::definition;
pub use evaluate::evaluate;
pub use spec::{Mode, PolicySpec, TolerationRules, Unlisted};
pub use status::{Condition, Conflict, ConflictReason, PolicyStatus};

use crate::admission::{Namespace, Source};
use crate::{NodeAffinity, Operator, Requirement, Term};

/// A policy, ready to apply. It decodes from a whole PlacementPolicy object.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "PolicyObject")]
pub struct Policy {
    /// The name.
    pub name: String,
    /// The spec.
    pub spec: PolicySpec,
    requirements: Vec<Requirement>,
}

impl Policy {
    /// Prepares `spec`.
    pub fn new(name: String, spec: PolicySpec) -> Self {
        let pairs = spec.nodes.iter().flat_map(|nodes| &nodes.match_labels);
        let expressions = spec.nodes.iter().flat_map(|nodes| &nodes.match_expressions).cloned();
        let pairs = pairs.map(|(key, value)| Requirement::new(key, Operator::In, &[value]));
        let requirements = pairs.chain(expressions).collect();
        Self { name, spec, requirements }
    }

    /// Those of `policies` that apply in `namespace`, by name.
    pub fn matching<'a>(policies: impl IntoIterator<Item = &'a Arc<Self>>, namespace: &Namespace) -> Vec<Arc<Self>> {
        let mut found: Vec<_> = policies.into_iter().filter(|policy| policy.matches(namespace)).cloned().collect();
        found.sort_by(|one, other| one.name.cmp(&other.name));
        found
    }

    /// Whether the policy names `namespace` or selects it.
    pub fn matches(&self, namespace: &Namespace) -> bool {
        self.spec.namespaces.contains(&namespace.name)
            || self.spec.namespace_selector.as_ref().is_some_and(|selector| selector.matches(&namespace.labels))
    }

    /// `spec.nodes` as node affinity requirements, all of which a node must meet.
    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    /// The policy as the source of a rule.
    pub fn source(&self) -> Source {
        Source::Policy(self.name.clone())
    }

    /// The requirements that some way of meeting `affinity` does not ask for.
    pub(crate) fn missing_from(&self, affinity: Option<&NodeAffinity>) -> Vec<Requirement> {
        let is_missing = |requirement: &&Requirement| {
            let lacks = |term: &Term| !term.is_empty() && !term.match_expressions.contains(requirement);
            affinity.is_none_or(|affinity| affinity.terms.iter().any(lacks))
        };
        self.requirements.iter().filter(is_missing).cloned().collect()
    }

    /// Adds the requirements to every term, since a node needs to meet only one. An empty term
    /// matches no node, and would match some if it were added to.
    pub(crate) fn confine(&self, affinity: &mut Option<NodeAffinity>) {
        let Some(affinity) = affinity else {
            *affinity = Some(NodeAffinity::requiring(self.requirements.clone()));
            return;
        };
        for term in affinity.terms.iter_mut().filter(|term| !term.is_empty()) {
            for requirement in &self.requirements {
                if !term.match_expressions.contains(requirement) {
                    term.match_expressions.push(requirement.clone());
                }
            }
        }
    }
}

#[derive(Deserialize)]
struct PolicyObject {
    metadata: PolicyMeta,
    spec: PolicySpec,
}

#[derive(Deserialize)]
struct PolicyMeta {
    name: String,
}

impl From<PolicyObject> for Policy {
    fn from(object: PolicyObject) -> Self {
        Self::new(object.metadata.name, object.spec)
    }
}
