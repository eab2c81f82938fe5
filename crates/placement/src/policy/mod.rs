//! PlacementPolicy: a cluster-scoped limit that a namespace's editors cannot lift.
//!
//! [`crate::admission::Rules`] enforces it. The doc comments of the spec and status types are the
//! descriptions that `kubectl explain` shows.

mod conflicts;
mod crd;
mod evaluate;
mod exception;
mod reservations;
mod spec;
mod status;
mod unknown;

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

pub use crd::definition;
pub use evaluate::evaluate;
pub use exception::{Exception, REQUESTER_ANNOTATION, Requester};
pub use reservations::Reservations;
pub(crate) use reservations::{ClosedNodes, Pair};
pub use spec::{Mode, NodesByNamespaceLabel, PolicySpec, PreferredNodes, ReservedNodes, TolerationRules, Unlisted};
pub use status::{Condition, Conflict, ConflictReason, Enforcement, PolicyStatus};
pub use unknown::unknown_part;

use crate::admission::{Namespace, Problem, Source};
use crate::{LabelSelector, Labels, NodeAffinity, Operator, Preference, Requirement, Term};

/// A policy, ready to apply. It decodes from a whole PlacementPolicy object.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "PolicyObject")]
pub struct Policy {
    /// The name.
    pub name: String,
    /// The spec.
    pub spec: PolicySpec,
    limits: Box<[NodeAffinity]>,
    default_nodes: Option<NodeAffinity>,
}

impl Policy {
    /// Prepares `spec`.
    pub fn new(name: String, spec: PolicySpec) -> Self {
        let limits = [spec.nodes.as_slice(), &spec.nodes_any_of].into_iter().filter_map(any_of).collect();
        let default_nodes = any_of(spec.default_nodes.as_slice());
        Self { name, spec, limits, default_nodes }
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

    /// Whether the policy is for pods with these labels.
    pub fn selects_pod(&self, labels: &Labels) -> bool {
        self.spec.pod_selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    /// Whether an exception names `requester` at the time `now`, for a pod in `namespace`.
    pub fn excepts(&self, requester: &Requester, namespace: &str, now: Timestamp) -> bool {
        self.exception_end(requester, namespace).is_some_and(|end| now < end)
    }

    pub(crate) fn excepts_any_group(&self) -> bool {
        self.spec.exceptions.iter().any(|exception| !exception.groups.is_empty())
    }

    /// When the last exception that names `requester` ends or has ended, if one does.
    pub fn exception_end(&self, requester: &Requester, namespace: &str) -> Option<Timestamp> {
        self.spec.exceptions.iter().filter(|exception| exception.names(requester, namespace)).map(Exception::end).max()
    }

    /// `nodes` and `nodesAnyOf` as node affinities, all of which a node must meet.
    pub fn limits(&self) -> &[NodeAffinity] {
        &self.limits
    }

    /// [`Self::limits`], and the one that `nodesByNamespaceLabel` gives `namespace`.
    pub fn limits_in<'a>(&'a self, namespace: &Namespace) -> impl Iterator<Item = Cow<'a, NodeAffinity>> + use<'a> {
        let by_label = self.node_label_for(namespace).map(|(key, value)| Requirement::new(key, Operator::In, &[value]));
        let by_label = by_label.map(|requirement| Cow::Owned(NodeAffinity::requiring(vec![requirement])));
        self.limits.iter().map(Cow::Borrowed).chain(by_label)
    }

    /// Whether the policy keeps its pods off any node.
    pub fn limits_nodes(&self) -> bool {
        !self.limits.is_empty() || self.spec.nodes_by_namespace_label.is_some()
    }

    /// The node label that `nodesByNamespaceLabel` gives `namespace`.
    pub fn node_label_for<'a>(&'a self, namespace: &'a Namespace) -> Option<(&'a str, &'a str)> {
        let rule = self.spec.nodes_by_namespace_label.as_ref()?;
        Some((&rule.node_label, namespace.labels.get(&rule.namespace_label)?))
    }

    /// The problem, if `namespace` lacks the label that says which nodes are its own.
    pub(crate) fn missing_label(&self, namespace: &Namespace) -> Option<Problem> {
        let rule = self.spec.nodes_by_namespace_label.as_ref()?;
        (!namespace.labels.contains_key(&rule.namespace_label)).then(|| Problem::NamespaceLabelMissing {
            namespace: namespace.name.clone(),
            key: rule.namespace_label.clone(),
            node_label: rule.node_label.clone(),
        })
    }

    pub(crate) fn default_nodes(&self) -> Option<&NodeAffinity> {
        self.default_nodes.as_ref()
    }

    pub(crate) fn preferences(&self) -> impl Iterator<Item = Preference> {
        let listed = self.spec.preferred_nodes.iter().filter(|preferred| !preferred.nodes.is_empty());
        listed.map(|PreferredNodes { weight, nodes }| Preference { weight: (*weight).into(), preference: term(nodes) })
    }

    /// Whether the policy closes nodes to other namespaces.
    pub fn reserves(&self) -> bool {
        self.spec.reserved_nodes.is_some() || self.reserves_by_label()
    }

    /// Whether the labels of its namespaces decide which nodes it reserves.
    pub fn reserves_by_label(&self) -> bool {
        self.spec.nodes_by_namespace_label.as_ref().is_some_and(|rule| rule.reserved)
    }

    fn listed_reservations(&self) -> impl Iterator<Item = Pair<'_>> {
        let listed = self.spec.reserved_nodes.iter();
        listed.flat_map(|ReservedNodes { key, values }| values.iter().map(move |value| (key.as_str(), value.as_str())))
    }

    /// The node label that the policy reserves for `namespace` by its label.
    pub fn reservation_by_label<'a>(&'a self, namespace: &'a Namespace) -> Option<(&'a str, &'a str)> {
        self.node_label_for(namespace).filter(|_| self.reserves_by_label())
    }

    /// The policy as the source of a rule.
    pub fn source(&self) -> Source {
        Source::Policy(self.name.clone())
    }
}

/// The nodes that all of `policies` allow in `namespace`. It is `None` if that is all nodes, or has too many terms to tell.
fn common_limit(policies: &[&Arc<Policy>], namespace: &Namespace) -> Option<NodeAffinity> {
    let mut affinity = None;
    for limit in policies.iter().flat_map(|policy| policy.limits_in(namespace)) {
        limit.confine(&mut affinity).ok()?;
    }
    affinity
}

/// The nodes that match one of `selectors`, or `None` if that leaves out no node.
fn any_of(selectors: &[LabelSelector]) -> Option<NodeAffinity> {
    let is_limit = !selectors.is_empty() && !selectors.iter().any(LabelSelector::is_empty);
    is_limit.then(|| NodeAffinity { terms: selectors.iter().map(term).collect() })
}

fn term(selector: &LabelSelector) -> Term {
    let pairs = selector.match_labels.iter().map(|(key, value)| Requirement::new(key, Operator::In, &[value]));
    Term::requiring(pairs.chain(selector.match_expressions.iter().cloned()).collect())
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
