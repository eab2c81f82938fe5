//! Tolerations: which taints they match, and when one makes another redundant.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::decode::{nullable, open_enum};
use crate::{Effect, Taint};

open_enum! {
    /// How a toleration compares a taint's value.
    #[derive(Default)]
    TolerationOperator {
        /// Not given. It matches taints as `Equal` does, but Kubernetes' whitelists tell the two apart.
        #[default]
        Unset = "",
        /// The values are equal.
        Equal = "Equal",
        /// Any value.
        Exists = "Exists",
        /// The taint's value is an integer above the toleration's. It needs Kubernetes 1.35 and a feature gate.
        Gt = "Gt",
        /// The taint's value is an integer below the toleration's. It needs Kubernetes 1.35 and a feature gate.
        Lt = "Lt",
    }
}

impl TolerationOperator {
    fn is_unset(&self) -> bool {
        *self == Self::Unset
    }
}

/// A pod's toleration.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Toleration {
    /// The taint key. Empty matches every key.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// The comparison.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "TolerationOperator::is_unset")]
    pub operator: TolerationOperator,
    /// The taint value.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// The taint effect.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Effect::is_any")]
    pub effect: Effect,
    /// How long a running pod outlasts a `NoExecute` taint. Placement ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Tolerates any value of `key`.
    pub fn exists(key: &str, effect: Effect) -> Self {
        Self { key: key.to_owned(), operator: TolerationOperator::Exists, effect, ..Self::default() }
    }

    /// Without its time limit, which is all that an update may change in a toleration.
    pub(crate) fn untimed(&self) -> Self {
        Self { toleration_seconds: None, ..self.clone() }
    }

    /// Whether this toleration matches `taint`.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.matches_key_and_effect(taint) && self.matches_value(&taint.value)
    }

    /// Whether it matches `taint`, or may do so by an operator that this version does not know.
    /// No running pod is to be removed for a taint that it might tolerate.
    pub fn might_tolerate(&self, taint: &Taint) -> bool {
        self.matches_key_and_effect(taint) && self.might_match_value(&taint.value)
    }

    fn matches_key_and_effect(&self, taint: &Taint) -> bool {
        (self.effect.is_any() || self.effect == taint.effect) && (self.key.is_empty() || self.key == taint.key)
    }

    fn matches_value(&self, value: &str) -> bool {
        match self.operator {
            TolerationOperator::Exists => true,
            TolerationOperator::Equal | TolerationOperator::Unset => self.value == value,
            TolerationOperator::Gt => compare(value, &self.value).is_some_and(Ordering::is_gt),
            TolerationOperator::Lt => compare(value, &self.value).is_some_and(Ordering::is_lt),
            TolerationOperator::Other(_) => false,
        }
    }

    pub(crate) fn might_match_value(&self, value: &str) -> bool {
        matches!(self.operator, TolerationOperator::Other(_)) || self.matches_value(value)
    }

    /// Whether this toleration allows all that `other` does, as Kubernetes decides when it merges
    /// tolerations or checks a whitelist.
    ///
    /// Like Kubernetes, it does not take an `other` without an operator for `Equal`, and compares no numbers.
    pub fn covers(&self, other: &Self) -> bool {
        use TolerationOperator::{Equal, Exists, Gt, Lt, Other, Unset};

        let value = match self.operator {
            Exists => true,
            Equal | Unset => other.operator == Equal && self.value == other.value,
            Gt | Lt | Other(_) => false,
        };
        (value && self.covers_but_for_value(other)) || self == other
    }

    /// Whether this is a `Gt` or `Lt` toleration that matches every taint that `other` does, for as long.
    pub(crate) fn covers_by_comparison(&self, other: &Self) -> bool {
        use TolerationOperator::{Equal, Gt, Lt, Unset};

        let value = match (&self.operator, &other.operator) {
            (Gt | Lt, Equal | Unset) => self.matches_value(&other.value),
            (Gt, Gt) => compare(&other.value, &self.value).is_some_and(Ordering::is_ge),
            (Lt, Lt) => compare(&other.value, &self.value).is_some_and(Ordering::is_le),
            _ => false,
        };
        value && self.covers_but_for_value(other)
    }

    fn covers_but_for_value(&self, other: &Self) -> bool {
        let key = self.key == other.key || (self.key.is_empty() && self.operator == TolerationOperator::Exists);
        let effect = self.effect.is_any() || self.effect == other.effect;
        let time = match self.toleration_seconds {
            Some(limit) if self.effect == Effect::NoExecute => other.toleration_seconds.is_some_and(|s| s <= limit),
            _ => true,
        };
        key && effect && time
    }
}

/// Reads the value of a `Gt` or `Lt` toleration, or of its taint. Kubernetes takes no `+5`, `05` or `-0`.
pub(crate) fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

fn compare(one: &str, other: &str) -> Option<Ordering> {
    Some(integer(one)?.cmp(&integer(other)?))
}

/// Reads like the taints that it matches: `key=value:Effect`, with `*` for every key.
impl fmt::Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.key.is_empty() { "*" } else { &self.key })?;
        match &self.operator {
            TolerationOperator::Exists => {}
            TolerationOperator::Equal | TolerationOperator::Unset => write!(f, "={}", self.value)?,
            operator => write!(f, " {operator} {}", self.value)?,
        }
        if !self.effect.is_any() {
            write!(f, ":{}", self.effect)?;
        }
        self.toleration_seconds.map_or(Ok(()), |seconds| write!(f, " for {seconds}s"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn toleration(json: Value) -> Toleration {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn matching_a_taint() {
        let taint = Taint::new("fence", "on", Effect::NoExecute);
        for (json, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "fence", "operator": "Exists"}), true),
            (json!({"key": "fence", "value": "on"}), true),
            (json!({"key": "fence", "operator": "Equal", "value": "on", "effect": "NoExecute"}), true),
            (json!({"key": "fence", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}), true),
            (json!({"key": "fence"}), false),
            (json!({"key": "fence", "value": "off"}), false),
            (json!({"key": "gate", "operator": "Exists"}), false),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), false),
            (json!({"key": "fence", "operator": "Gt", "value": "on"}), false),
        ] {
            let toleration = toleration(json);
            assert_eq!(toleration.tolerates(&taint), expected, "{toleration}");
        }
    }

    #[test]
    fn gt_and_lt_compare_the_taints_number_with_the_tolerations() {
        for (operator, bound, value, expected) in [
            ("Gt", "900", "990", true),
            ("Gt", "900", "1000", true),
            ("Gt", "900", "900", false),
            ("Gt", "900", "95", false),
            ("Gt", "-1", "0", true),
            ("Lt", "900", "95", true),
            ("Lt", "900", "900", false),
            ("Lt", "900", "990", false),
            ("Lt", "900", "", false),
            ("Lt", "900", "095", false),
            ("Lt", "900", "9.5", false),
            ("Gt", "+900", "990", false),
            ("Gt", "-0", "990", false),
            ("Gt", "900", "9223372036854775808", false),
        ] {
            let toleration = toleration(json!({"key": "sla", "operator": operator, "value": bound}));
            let taint = Taint::new("sla", value, Effect::NoExecute);
            assert_eq!(toleration.tolerates(&taint), expected, "{toleration} and {taint}");
            assert_eq!(toleration.might_tolerate(&taint), expected, "{toleration} and {taint}");
        }
    }

    #[test]
    fn an_unknown_operator_might_tolerate_any_value_of_its_key_and_effect() {
        let unknown = toleration(json!({"key": "sla", "operator": "Near", "value": "1", "effect": "NoExecute"}));
        for (taint, expected) in [
            (Taint::new("sla", "990", Effect::NoExecute), true),
            (Taint::new("sla", "990", Effect::NoSchedule), false),
            (Taint::new("fence", "1", Effect::NoExecute), false),
        ] {
            assert_eq!((unknown.tolerates(&taint), unknown.might_tolerate(&taint)), (false, expected), "{taint}");
        }
    }

    #[test]
    fn covering_another() {
        let timed = |seconds: Value| json!({"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        let equal = json!({"key": "a", "operator": "Equal", "value": "1"});
        let unset = json!({"key": "a", "value": "1"});
        for (wide, narrow, expected) in [
            (json!({"operator": "Exists"}), equal.clone(), true),
            (equal.clone(), json!({"key": "a", "operator": "Exists"}), false),
            (unset.clone(), equal.clone(), true),
            (unset.clone(), unset.clone(), true),
            (equal.clone(), unset, false),
            (timed(Value::Null), equal, false),
            (timed(json!(300)), timed(json!(300)), true),
            (timed(json!(300)), timed(json!(301)), false),
            (timed(json!(300)), timed(Value::Null), false),
            (timed(Value::Null), timed(json!(5)), true),
        ] {
            let (wide, narrow) = (toleration(wide), toleration(narrow));
            assert_eq!(wide.covers(&narrow), expected, "{wide} over {narrow}");
        }
    }
}
