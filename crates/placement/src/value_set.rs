//! What requirements say about a node's labels, by logic alone and without a look at any node.
//!
//! `Gt`, `Lt` and unknown operators are taken to allow any value. So a set here may be too wide, and is never too narrow.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::{Labels, NodeAffinity, Operator, Placement, Requirement, Term};

/// The values that one label may have. The default allows any, and the label's absence.
#[derive(Clone, Debug, Default)]
pub(crate) struct ValueSet<'a> {
    /// The only values that are allowed, if they are listed.
    only: Option<BTreeSet<&'a str>>,
    except: BTreeSet<&'a str>,
    is_required: bool,
}

impl<'a> ValueSet<'a> {
    fn selected(value: Option<&'a str>) -> Self {
        Self { only: value.map(|value| [value].into()), is_required: value.is_some(), ..Self::default() }
    }

    fn restrict(&mut self, requirement: &'a Requirement) {
        let values = requirement.values.iter().map(String::as_str);
        match requirement.operator {
            Operator::In => {
                self.only = Some(values.filter(|value| self.allows(value)).collect());
                self.is_required = true;
            }
            Operator::NotIn if self.except.is_empty() => self.except = values.collect(),
            Operator::NotIn => self.except.extend(values),
            Operator::Exists | Operator::Gt | Operator::Lt => self.is_required = true,
            Operator::DoesNotExist => self.only = Some(BTreeSet::new()),
            Operator::Other(_) => {}
        }
    }

    pub(crate) fn allows(&self, value: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(value)) && !self.except.contains(value)
    }

    /// Every value that is allowed, unless there is no end to them.
    pub(crate) fn listed(&self) -> Option<impl Iterator<Item = &'a str>> {
        Some(self.only.as_ref()?.difference(&self.except).copied())
    }

    /// The values that are ruled out by name, in order.
    pub(crate) fn excluded(&self) -> impl Iterator<Item = &'a str> {
        self.except.iter().copied()
    }

    /// Whether the label must be present, with a value that `accepts` takes.
    pub(crate) fn is_within(&self, accepts: impl Fn(&str) -> bool) -> bool {
        self.is_required && self.listed().is_some_and(|mut values| values.all(accepts))
    }
}

/// The nodes that have the pairs of a selector and meet some requirements.
pub(crate) struct NodeClass<'a> {
    selector: &'a Labels,
    restricted: BTreeMap<&'a str, ValueSet<'a>>,
}

impl<'a> NodeClass<'a> {
    pub(crate) fn new(selector: &'a Labels, requirements: impl IntoIterator<Item = &'a Requirement>) -> Self {
        let mut restricted = BTreeMap::new();
        for requirement in requirements {
            let key = requirement.key.as_str();
            restricted.entry(key).or_insert_with(|| ValueSet::selected(selector.get(key))).restrict(requirement);
        }
        Self { selector, restricted }
    }

    /// One class for each term that can match a node.
    pub(crate) fn each_of(selector: &'a Labels, affinity: Option<&'a NodeAffinity>) -> impl Iterator<Item = Self> {
        let without_terms = affinity.is_none().then(|| Self::new(selector, []));
        let terms = affinity.into_iter().flat_map(NodeAffinity::non_empty_terms);
        let classes = terms.map(|term: &Term| Self::new(selector, &term.match_expressions));
        without_terms.into_iter().chain(classes.filter(Self::is_satisfiable))
    }

    pub(crate) fn values(&self, key: &str) -> Cow<'_, ValueSet<'a>> {
        self.restricted.get(key).map_or_else(|| Cow::Owned(ValueSet::selected(self.selector.get(key))), Cow::Borrowed)
    }

    fn is_satisfiable(&self) -> bool {
        !self.restricted.values().any(|values| values.is_within(|_| false))
    }
}

impl Placement {
    /// Whether a node could exist whose labels meet both the node selector and the affinity.
    pub fn is_satisfiable(&self) -> bool {
        NodeClass::each_of(&self.node_selector, self.affinity.as_ref()).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requirements_on_one_key_can_contradict_each_other() {
        let table: &[(Option<&str>, &[&str], bool)] = &[
            (None, &["In a b", "In b c"], true),
            (None, &["In a", "In b"], false),
            (None, &["In a b", "NotIn a"], true),
            (None, &["NotIn a", "In a"], false),
            (None, &["In a b", "NotIn a", "NotIn b"], false),
            (None, &["NotIn a", "DoesNotExist"], true),
            (None, &["NotIn a", "Exists"], true),
            (None, &["DoesNotExist", "Exists"], false),
            (None, &["DoesNotExist", "In a"], false),
            (None, &["Gt 1", "DoesNotExist"], false),
            (None, &["Near 1", "In a"], true),
            (Some("a"), &["In a b"], true),
            (Some("a"), &["In b"], false),
            (Some("a"), &["NotIn a"], false),
            (Some("a"), &["DoesNotExist"], false),
        ];
        for (selected, requirements, expected) in table {
            let parse = |text: &&str| {
                let words: Vec<_> = text.split(' ').collect();
                Requirement::new("pool", words[0].into(), &words[1..])
            };
            let placement = Placement {
                node_selector: selected.iter().map(|&value| ("pool", value)).collect(),
                affinity: Some(NodeAffinity::requiring(requirements.iter().map(parse).collect())),
                ..Placement::default()
            };
            assert_eq!(placement.is_satisfiable(), *expected, "{selected:?} and {requirements:?}");
        }
    }
}
