//! How a template becomes a revision's `data`, and how a new revision is named.
//!
//! Both are promises. The stock controller accepts a revision only if its bytes equal its own
//! encoding of the template; otherwise it adds a revision and may restart every pod.

use std::fmt::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The patch that restores `template`, which is what a revision stores.
pub(crate) fn of(template: &Value) -> Value {
    let mut replacement = template.as_object().cloned().unwrap_or_default();
    replacement.insert("$patch".into(), "replace".into());
    json!({"spec": {"template": replacement}})
}

/// JSON as Go writes an untyped value: compact, with sorted keys, and safe to embed in HTML.
pub(crate) fn canonical(value: &Value) -> String {
    let mut sorted = value.clone();
    // Needed only if some crate turns on serde_json's `preserve_order`, which must change nothing.
    sorted.sort_all_objects();
    let plain = sorted.to_string();
    let mut text = String::with_capacity(plain.len());
    // These characters can occur only inside strings.
    for character in plain.chars() {
        if matches!(character, '<' | '>' | '&' | '\u{2028}' | '\u{2029}') {
            let _infallible = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

/// The hash that names a new revision. It need not equal the stock controller's, which is never
/// verified, but it has the same look: FNV-1a, in an alphabet that spells no words.
pub(crate) fn hash(canonical_data: &str, collisions: Option<i32>) -> String {
    const ALPHABET: &[u8; 10] = b"456789bcdf";
    let salt = collisions.into_iter().flat_map(i32::to_le_bytes);
    let bytes = canonical_data.bytes().chain(salt);
    let sum = bytes.fold(0x811c_9dc5_u32, |sum, byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    sum.to_string().bytes().map(|digit| char::from(ALPHABET[usize::from(digit - b'0')])).collect()
}

/// Stands in for a revision's data in comparisons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    exact: [u8; 32],
    meaning: [u8; 32],
}

impl Fingerprint {
    pub(crate) fn of(mut data: Value) -> Self {
        let exact = Sha256::digest(canonical(&data)).into();
        let meaning = if drop_null_timestamps(&mut data) { Sha256::digest(canonical(&data)).into() } else { exact };
        Self { exact, meaning }
    }

    /// Whether both make the same pods. Kubernetes 1.34 stopped writing `"creationTimestamp":null`,
    /// so an upgrade gives every DaemonSet a new revision, which must restart nothing.
    pub(crate) fn is_equivalent(&self, other: &Self) -> bool {
        self.meaning == other.meaning
    }
}

fn drop_null_timestamps(value: &mut Value) -> bool {
    let mut dropped = false;
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            let null = name == "creationTimestamp" && field.is_null();
            dropped |= null || drop_null_timestamps(field);
            !null
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| dropped |= drop_null_timestamps(item)),
        _ => {}
    }
    dropped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template() -> Value {
        json!({
            "spec": {"terminationGracePeriodSeconds": 9_007_199_254_740_993_i64, "containers": [{
                "resources": {},
                "name": "a",
                "args": ["a<b && c>d", "é日本\u{1f600}", "\u{2028}\u{2029}", "\u{8}\u{c}\n\t\u{1}\u{7f}\"\\/"],
            }]},
            "metadata": {"labels": {"b": "1", "B": "2", "a": "3"}},
        })
    }

    /// A change to either expectation restarts pods on users' clusters.
    #[test]
    fn the_encoding_and_the_hash_never_change() {
        let data = canonical(&of(&template()));
        let expected = concat!(
            r#"{"spec":{"template":{"$patch":"replace","metadata":{"labels":{"B":"2","a":"3","b":"1"}},"#,
            r#""spec":{"containers":[{"args":["a\u003cb \u0026\u0026 c\u003ed","é日本😀","\u2028\u2029","#,
            "\"\\b\\f\\n\\t\\u0001\u{7f}\\\"\\\\/\"],",
            r#""name":"a","resources":{}}],"terminationGracePeriodSeconds":9007199254740993}}}}"#,
        );
        assert_eq!(data, expected);
        assert_eq!(
            [None, Some(0), Some(1)].map(|collisions| hash(&data, collisions)),
            ["5d6fc4d974", "69c468d654", "7f5976965f"]
        );
    }

    #[test]
    fn the_hash_is_fnv_1a() {
        // FNV-1a of "a" is 3826002220.
        assert_eq!(hash("a", None), "7d6b446664");
    }

    #[test]
    fn a_null_timestamp_makes_another_revision_with_the_same_meaning() {
        let (mut older, mut edited) = (template(), template());
        older["metadata"]["creationTimestamp"] = Value::Null;
        edited["metadata"]["labels"]["a"] = "4".into();
        let [current, older, edited] = [template(), older, edited].map(|own| Fingerprint::of(of(&own)));
        assert!(current != older && current.is_equivalent(&older));
        assert!(!current.is_equivalent(&edited));
    }
}
