//! Label selectors, and the requirements that they are made of.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Labels;
use crate::decode::{nullable, open_enum};

open_enum! {
    /// How a [`Requirement`] compares a label.
    Operator {
        /// The label has one of the values.
        In = "In",
        /// The label is absent or has none of the values.
        NotIn = "NotIn",
        /// The label is present.
        Exists = "Exists",
        /// The label is absent.
        DoesNotExist = "DoesNotExist",
        /// The label is an integer above the one value.
        Gt = "Gt",
        /// The label is an integer below the one value.
        Lt = "Lt",
    }
}

/// One condition on a label or a field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Requirement {
    /// The label key or field path.
    pub key: String,
    /// The comparison.
    pub operator: Operator,
    /// Its operands.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

impl Requirement {
    /// Builds a requirement.
    pub fn new(key: &str, operator: Operator, values: &[&str]) -> Self {
        Self { key: key.to_owned(), operator, values: values.iter().map(|&value| value.to_owned()).collect() }
    }

    /// Whether `labels` meet the requirement. A malformed requirement matches nothing.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key))
    }

    pub(crate) fn accepts(&self, found: Option<&str>) -> bool {
        let listed = || found.is_some_and(|found| self.values.iter().any(|value| value == found));
        let compared = |bound: &str| Some(found?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?));
        match (&self.operator, self.values.as_slice()) {
            (Operator::In, [_, ..]) => listed(),
            (Operator::NotIn, [_, ..]) => !listed(),
            (Operator::Exists, []) => found.is_some(),
            (Operator::DoesNotExist, []) => found.is_none(),
            (Operator::Gt, [bound]) => compared(bound).is_some_and(std::cmp::Ordering::is_gt),
            (Operator::Lt, [bound]) => compared(bound).is_some_and(std::cmp::Ordering::is_lt),
            _ => false,
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A pod may avoid thousands of reserved values, and this ends up in warnings, events and conditions.
        const SHOWN: usize = 20;
        let (shown, more) = self.values.split_at(self.values.len().min(SHOWN));
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        let (key, values) = (&self.key, shown.join(",") + &more);
        match &self.operator {
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::Gt => write!(f, "{key}>{values}"),
            Operator::Lt => write!(f, "{key}<{values}"),
            Operator::Other(operator) => write!(f, "{key} {operator} ({values})"),
        }
    }
}

/// A `metav1.LabelSelector`. The empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LabelSelector {
    /// Pairs that must all be present.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Labels::is_empty")]
    pub match_labels: Labels,
    /// Requirements that must all hold.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    /// Whether the selector asks for nothing.
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// Whether `labels` meet every part of the selector.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn operators_follow_kubernetes() {
        let labels = Labels::from([("pool", "red"), ("cores", "8")]);
        let table: &[(&str, &str, &[&str], bool)] = &[
            ("pool", "In", &["blue", "red"], true),
            ("pool", "In", &["blue"], false),
            ("zone", "In", &[""], false),
            ("pool", "NotIn", &["blue"], true),
            ("pool", "NotIn", &["red"], false),
            ("zone", "NotIn", &["a"], true),
            ("pool", "Exists", &[], true),
            ("zone", "Exists", &[], false),
            ("pool", "DoesNotExist", &[], false),
            ("zone", "DoesNotExist", &[], true),
            ("cores", "Gt", &["7"], true),
            ("cores", "Gt", &["8"], false),
            ("cores", "Lt", &["10"], true),
            ("cores", "Lt", &["8"], false),
            ("pool", "Gt", &["1"], false),
            ("zone", "Lt", &["1"], false),
            // Malformed and unknown requirements match nothing.
            ("pool", "NotIn", &[], false),
            ("pool", "Exists", &["red"], false),
            ("zone", "DoesNotExist", &["a"], false),
            ("cores", "Gt", &["1", "2"], false),
            ("cores", "Gt", &["many"], false),
            ("pool", "Like", &["red"], false),
        ];
        for &(key, operator, values, expected) in table {
            let requirement = Requirement::new(key, operator.into(), values);
            assert_eq!(requirement.matches(&labels), expected, "{requirement}");
        }
    }

    #[test]
    fn an_unknown_operator_survives_a_round_trip() {
        let json = json!({"key": "pool", "operator": "Like", "values": ["r*"]});
        let requirement: Requirement = serde_json::from_value(json.clone()).unwrap();
        assert_eq!(serde_json::to_value(requirement).unwrap(), json);
    }

    #[test]
    fn a_selector_needs_all_of_its_parts() {
        let labels = Labels::from([("app", "agent")]);
        for (selector, expected) in [
            (json!({"matchLabels": null}), true),
            (json!({"matchLabels": {"app": "agent"}}), true),
            (json!({"matchLabels": {"app": "agent", "tier": ""}}), false),
            (json!({"matchLabels": {"app": "agent"}, "matchExpressions": [{"key": "x", "operator": "Exists"}]}), false),
        ] {
            let selector: LabelSelector = serde_json::from_value(selector).unwrap();
            assert_eq!(selector.matches(&labels), expected, "{selector:?}");
        }
    }
}
