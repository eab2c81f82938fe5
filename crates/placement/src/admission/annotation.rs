//! The namespace annotations: their keys, and the JSON that two of them hold.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{KeyFamily, MAX_LIST_LENGTH, SelectorError, Settings, TolerationError};
use crate::Toleration;

/// The in-tree key for a namespace's node selector, and the one to recommend.
pub const SELECTOR_ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";

/// What an annotation sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The node selector.
    NodeSelector,
    /// The default tolerations.
    DefaultTolerations,
    /// The toleration whitelist.
    TolerationWhitelist,
}

impl Subject {
    pub(crate) const ALL: [Self; 3] = [Self::NodeSelector, Self::DefaultTolerations, Self::TolerationWhitelist];

    pub(crate) fn is_enabled(self, settings: &Settings) -> bool {
        if self == Self::NodeSelector { settings.node_selector } else { settings.toleration_restriction }
    }
}

/// A key that Berth knows.
#[derive(Debug, PartialEq, Eq)]
pub struct AnnotationKey {
    /// The key itself.
    pub name: &'static str,
    /// What it sets.
    pub subject: Subject,
    /// The family to opt in to, or `None` for an in-tree key.
    pub family: Option<KeyFamily>,
}

impl AnnotationKey {
    /// Every key. Of those with one subject, the first that is present and read wins.
    pub const ALL: &[Self] = {
        use KeyFamily::{OpenShift, Stable};
        use Subject::{DefaultTolerations, NodeSelector, TolerationWhitelist};
        &[
            Self::new(SELECTOR_ANNOTATION, NodeSelector, None),
            Self::new("scheduler.kubernetes.io/node-selector", NodeSelector, Some(Stable)),
            Self::new("openshift.io/node-selector", NodeSelector, Some(OpenShift)),
            Self::new("scheduler.alpha.kubernetes.io/defaultTolerations", DefaultTolerations, None),
            Self::new("scheduler.kubernetes.io/default-tolerations", DefaultTolerations, Some(Stable)),
            Self::new("scheduler.alpha.kubernetes.io/default-tolerations", DefaultTolerations, Some(Stable)),
            Self::new("scheduler.alpha.kubernetes.io/tolerationsWhitelist", TolerationWhitelist, None),
            Self::new("scheduler.kubernetes.io/tolerations-whitelist", TolerationWhitelist, Some(Stable)),
        ]
    };

    const fn new(name: &'static str, subject: Subject, family: Option<KeyFamily>) -> Self {
        Self { name, subject, family }
    }

    /// Whether the key has any effect under `settings`.
    pub fn is_read(&self, settings: &Settings) -> bool {
        self.subject.is_enabled(settings)
            && self.family.is_none_or(|family| settings.extra_annotations.contains(&family))
    }
}

/// Why an annotation's value is malformed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AnnotationError {
    /// It is no node selector.
    #[error(transparent)]
    Selector(#[from] SelectorError),
    /// It is one JSON object.
    #[error("it is a JSON object, not an array")]
    NotAnArray,
    /// It is not a JSON array of objects with fields of the right types.
    #[error("it is not a JSON array of tolerations: {0}")]
    Json(String),
    /// It lists more tolerations than a pod may have.
    #[error("it lists more than {MAX_LIST_LENGTH} tolerations")]
    TooLong,
    /// It lists a toleration that no pod may have.
    #[error("toleration {}: {error}", index + 1)]
    Toleration {
        /// Which one, from zero.
        index: usize,
        /// What is wrong with it.
        error: TolerationError,
    },
}

impl AnnotationError {
    pub(super) fn hint(&self) -> &'static str {
        match self {
            Self::Selector(_) => "write it as key=value,key=value, or use a PlacementPolicy for in, notin and !=",
            Self::NotAnArray => "put it in square brackets",
            Self::TooLong => "use fewer, wider ones",
            Self::Json(_) | Self::Toleration { .. } => {
                r#"write it like [{"key":"spot","operator":"Exists","effect":"NoSchedule"}]"#
            }
        }
    }
}

/// Parses a JSON array of tolerations as the in-tree plugin does, and so validates no entry.
/// Empty text and `null` are the empty list.
pub fn parse_tolerations(text: &str) -> Result<Vec<Toleration>, AnnotationError> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    match serde_json::from_str::<Option<Vec<Option<Lenient>>>>(text) {
        Ok(list) => Ok(list.into_iter().flatten().map(|entry| entry.unwrap_or_default().0).collect()),
        Err(_) if serde_json::from_str::<Lenient>(text).is_ok() => Err(AnnotationError::NotAnArray),
        Err(error) => Err(AnnotationError::Json(error.to_string())),
    }
}

/// A toleration read by Go's rules: names in any case, unknown ones skipped, the last repeat wins.
#[derive(Default)]
struct Lenient(Toleration);

impl<'de> Deserialize<'de> for Lenient {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Lenient {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a toleration object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let toleration = &mut self.0;
        while let Some(name) = map.next_key::<String>()? {
            // Unicode folds the long s to a plain one, which lower-casing alone does not.
            match name.to_lowercase().replace('ſ', "s").as_str() {
                "key" => set_unless_null(&mut toleration.key, map.next_value()?),
                "operator" => set_unless_null(&mut toleration.operator, map.next_value()?),
                "value" => set_unless_null(&mut toleration.value, map.next_value()?),
                "effect" => set_unless_null(&mut toleration.effect, map.next_value()?),
                "tolerationseconds" => toleration.toleration_seconds = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

fn set_unless_null<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tolerations_are_read_as_go_reads_them() {
        for (text, expected) in [
            ("", &[][..]),
            ("null", &[]),
            (" []\r\n", &[]),
            (r#"[{"KEY": "a", "Operator": "Exists", "note": [1]}]"#, &["a"]),
            (r#"[{"key": "a", "key": "b", "value": "1", "value": null}, null]"#, &["b=1", "*="]),
            (r#"[{"key": "a", "effect": "NoExecute", "tolerationseconds": 5}]"#, &["a=:NoExecute for 5s"]),
        ] {
            let found: Vec<_> = parse_tolerations(text).unwrap().iter().map(ToString::to_string).collect();
            assert_eq!(found, expected, "{text}");
        }
    }

    #[test]
    fn malformed_json_names_its_cause() {
        for (text, expected) in [
            (" ", "EOF while parsing"),
            (r#"{"key": "fence"}"#, "a JSON object, not an array"),
            (r#"[{"key": "fence"},]"#, "trailing comma at line 1 column 19"),
            (r#"[["fence"]]"#, "expected a toleration object"),
            (r#"[{"value": true}]"#, "expected a string"),
            (r#"[{"tolerationSeconds": 1.0}]"#, "expected i64"),
        ] {
            let error = parse_tolerations(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
