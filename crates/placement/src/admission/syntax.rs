//! The syntax of selectors, labels and tolerations, accepting exactly what Kubernetes does.

use crate::toleration::integer;
use crate::{Effect, Labels, Toleration, TolerationOperator};

/// Text that cannot be part of a label.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    /// A bad key.
    #[error(
        "{0:?} is not a label key: up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end, \
         after an optional DNS name and '/'"
    )]
    Key(String),
    /// A bad value.
    #[error(
        "{0:?} is not a label value: up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
    )]
    Value(String),
}

/// Why text is not a node selector.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    /// A piece between commas without exactly one `=`. The text begins as the in-tree plugin's does.
    #[error("invalid selector: [{}]: each comma-separated piece must be key=value", .0.replace('=', " ").escape_debug())]
    Piece(String),
    /// A pair that is no label.
    #[error(transparent)]
    Label(#[from] LabelError),
}

/// Why the API server would refuse a toleration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TolerationError {
    /// The key or the value is malformed.
    #[error(transparent)]
    Label(#[from] LabelError),
    /// No key, and an operator other than `Exists`.
    #[error("operator must be Exists when key is empty")]
    EmptyKey,
    /// A value beside `Exists`.
    #[error("value must be empty when operator is Exists")]
    ValueWithExists,
    /// A time limit on an effect that evicts nothing.
    #[error("effect must be NoExecute when tolerationSeconds is set")]
    SecondsWithoutNoExecute,
    /// An unknown operator.
    #[error("operator {0:?} is neither Equal nor Exists, nor Gt or Lt")]
    Operator(String),
    /// A value beside `Gt` or `Lt` that is no integer.
    #[error("value {0:?} must be a plain integer when operator is Gt or Lt")]
    NotAnInteger(String),
    /// An operator that not every cluster knows.
    #[error("operator {0} needs Kubernetes 1.35 and a feature gate, so only Equal and Exists are taken here")]
    Gated(TolerationOperator),
    /// An unknown effect.
    #[error("effect {0:?} is none of NoSchedule, PreferNoSchedule and NoExecute")]
    Effect(String),
}

/// Parses `key=value,key=value`. Empty text selects every node, and the last of a repeated key wins.
pub fn parse_selector(text: &str) -> Result<Labels, SelectorError> {
    if text.is_empty() {
        return Ok(Labels::new());
    }
    text.split(',').map(parse_pair).collect()
}

fn parse_pair(piece: &str) -> Result<(&str, &str), SelectorError> {
    let pair = piece.split_once('=').filter(|(_, value)| !value.contains('='));
    let (key, value) = pair.ok_or_else(|| SelectorError::Piece(piece.to_owned()))?;
    let (key, value) = (key.trim(), value.trim());
    validate_key(key)?;
    validate_value(value)?;
    Ok((key, value))
}

/// As [`validate_toleration`], for one that is given to every pod. Most clusters would refuse them all over `Gt` or `Lt`.
pub fn validate_default_toleration(toleration: &Toleration) -> Result<(), TolerationError> {
    match &toleration.operator {
        operator @ (TolerationOperator::Gt | TolerationOperator::Lt) => Err(TolerationError::Gated(operator.clone())),
        _ => validate_toleration(toleration),
    }
}

/// Checks a toleration as an API server that knows `Gt` and `Lt` checks a pod's.
pub fn validate_toleration(toleration: &Toleration) -> Result<(), TolerationError> {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    if !key.is_empty() {
        validate_key(key)?;
    }
    match operator {
        TolerationOperator::Other(operator) => return Err(TolerationError::Operator(operator.clone())),
        TolerationOperator::Exists if value.is_empty() => {}
        TolerationOperator::Exists => return Err(TolerationError::ValueWithExists),
        _ if key.is_empty() => return Err(TolerationError::EmptyKey),
        TolerationOperator::Gt | TolerationOperator::Lt => {
            integer(value).ok_or_else(|| TolerationError::NotAnInteger(value.clone()))?;
        }
        TolerationOperator::Equal | TolerationOperator::Unset => validate_value(value)?,
    }
    match effect {
        Effect::Other(effect) => Err(TolerationError::Effect(effect.clone())),
        Effect::NoExecute => Ok(()),
        _ if toleration_seconds.is_some() => Err(TolerationError::SecondsWithoutNoExecute),
        _ => Ok(()),
    }
}

fn validate_key(key: &str) -> Result<(), LabelError> {
    let valid = key.split_once('/').map_or(is_name(key), |(prefix, name)| is_subdomain(prefix) && is_name(name));
    valid.then_some(()).ok_or_else(|| LabelError::Key(key.to_owned()))
}

fn validate_value(value: &str) -> Result<(), LabelError> {
    (value.is_empty() || is_name(value)).then_some(()).ok_or_else(|| LabelError::Value(value.to_owned()))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether `text` is a DNS subdomain, as the names of most objects must be.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, |c| matches!(c, 'a'..='z' | '0'..='9'), "-"))
}

/// Whether `text` is a DNS label, as a namespace's name must be.
pub fn is_namespace(text: &str) -> bool {
    text.len() <= 63 && !text.contains('.') && is_subdomain(text)
}

fn is_word(text: &str, anywhere: fn(char) -> bool, inside: &str) -> bool {
    text.starts_with(anywhere) && text.ends_with(anywhere) && text.chars().all(|c| anywhere(c) || inside.contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::format_labels;

    #[test]
    fn selectors_are_trimmed_and_the_last_duplicate_wins() {
        for (text, expected) in [
            ("", ""),
            (" pool = red ,disk=\n", "disk=,pool=red"),
            ("pool=red,pool=blue", "pool=blue"),
            ("example.com/Pool_1=a.b-c", "example.com/Pool_1=a.b-c"),
        ] {
            assert_eq!(format_labels(&parse_selector(text).unwrap()), expected);
        }
    }

    #[test]
    fn a_malformed_selector_names_its_bad_piece() {
        let long = format!("pool={}", "r".repeat(64));
        for (text, expected) in [
            (" ", "invalid selector: [ ]"),
            ("pool=red,", "invalid selector: []"),
            ("pool==red", "invalid selector: [pool  red]"),
            ("pool notin (blue)", "invalid selector: [pool notin (blue)]"),
            ("\u{1b}[2J", "invalid selector: [\\u{1b}[2J]"),
            ("pool!=red", "\"pool!\" is not a label key"),
            ("=red", "\"\" is not a label key"),
            ("Example.com/pool=red", "is not a label key"),
            ("a/b/c=red", "is not a label key"),
            ("pool=-red", "\"-red\" is not a label value"),
            (&long, "is not a label value"),
        ] {
            let error = parse_selector(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }

    #[test]
    fn tolerations_are_validated_like_a_pods() {
        use TolerationError as E;
        for (json, expected) in [
            (json!({"operator": "Exists"}), Ok(())),
            (json!({"key": "a", "value": "1", "effect": "NoExecute", "tolerationSeconds": -1}), Ok(())),
            (json!({}), Err(E::EmptyKey)),
            (json!({"key": "a b"}), Err(LabelError::Key("a b".into()).into())),
            (json!({"key": "a", "value": "?"}), Err(LabelError::Value("?".into()).into())),
            (json!({"key": "a", "operator": "Exists", "value": "1"}), Err(E::ValueWithExists)),
            (json!({"key": "a", "operator": "exists"}), Err(E::Operator("exists".into()))),
            (json!({"key": "a", "operator": "Gt", "value": "-5"}), Ok(())),
            (json!({"key": "a", "operator": "Lt", "value": "05"}), Err(E::NotAnInteger("05".into()))),
            (json!({"operator": "Lt", "value": "5"}), Err(E::EmptyKey)),
            (json!({"key": "a", "effect": "Never"}), Err(E::Effect("Never".into()))),
            (json!({"key": "a", "tolerationSeconds": 5}), Err(E::SecondsWithoutNoExecute)),
        ] {
            assert_eq!(validate_toleration(&serde_json::from_value(json.clone()).unwrap()), expected, "{json}");
        }
    }
}
