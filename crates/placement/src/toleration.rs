//! Tolerations: which taints they match, and when one makes another redundant.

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
        (self.effect.is_any() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator {
                TolerationOperator::Exists => true,
                TolerationOperator::Equal | TolerationOperator::Unset => self.value == taint.value,
                TolerationOperator::Other(_) => false,
            }
    }

    /// Whether this toleration allows all that `other` does, as Kubernetes judges when it merges
    /// tolerations or checks a whitelist.
    ///
    /// Like Kubernetes, it does not take an `other` without an operator for `Equal`.
    pub fn covers(&self, other: &Self) -> bool {
        use TolerationOperator::{Equal, Exists, Other, Unset};

        let key = self.key == other.key || (self.key.is_empty() && self.operator == Exists);
        let effect = self.effect.is_any() || self.effect == other.effect;
        let time = match self.toleration_seconds {
            Some(limit) if self.effect == Effect::NoExecute => other.toleration_seconds.is_some_and(|s| s <= limit),
            _ => true,
        };
        let value = match self.operator {
            Exists => true,
            Equal | Unset => other.operator == Equal && self.value == other.value,
            Other(_) => false,
        };
        (key && effect && time && value) || self == other
    }
}

/// Reads like the taints that it matches: `key=value:Effect`, with `*` for every key.
impl fmt::Display for Toleration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.key.is_empty() { "*" } else { &self.key })?;
        match &self.operator {
            TolerationOperator::Exists => {}
            TolerationOperator::Equal | TolerationOperator::Unset => write!(f, "={}", self.value)?,
            TolerationOperator::Other(operator) => write!(f, " {operator} {}", self.value)?,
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
