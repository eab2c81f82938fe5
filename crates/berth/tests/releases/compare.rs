//! What it means for today's output to keep a release's: more may be added, and nothing may change or go.

use berth_testbed::{Value, json};

use crate::fields;

/// Fields that must stay text, but whose words may change.
const FREE_TEXT: [&str; 3] = ["message", "fix", "description"];

#[derive(Debug)]
pub(crate) struct Difference {
    /// A JSON pointer into the release's value.
    pub(crate) path: String,
    pub(crate) was: Value,
    pub(crate) now: Value,
}

impl Difference {
    pub(crate) fn new(was: &Value, now: &Value) -> Self {
        Self { path: String::new(), was: was.clone(), now: now.clone() }
    }

    /// The same difference, seen from the value that holds it under `key`.
    pub(crate) fn under(self, key: &str) -> Self {
        Self { path: format!("/{}{}", key.replace('~', "~0").replace('/', "~1"), self.path), ..self }
    }
}

/// Objects may gain fields, and lists of objects may gain entries. Any other list must be equal.
pub(crate) fn differences(was: &Value, now: &Value) -> Vec<Difference> {
    match (was, now) {
        (Value::Object(_), Value::Object(_)) => {
            let is_reworded = |key: &str| FREE_TEXT.contains(&key) && was[key].is_string() && now[key].is_string();
            let in_field = |(key, was): (&String, &Value)| -> Vec<_> {
                differences(was, &now[key]).into_iter().map(|it| it.under(key)).collect()
            };
            fields(was).filter(|(key, _)| !is_reworded(key)).flat_map(in_field).collect()
        }
        (Value::Array(was), Value::Array(now)) if was.iter().chain(now).all(Value::is_object) => {
            list_differences(was, now)
        }
        _ if was == now => Vec::new(),
        _ => vec![Difference::new(was, now)],
    }
}

/// Each old entry must be kept by a new one, in the same order.
fn list_differences(was: &[Value], mut now: &[Value]) -> Vec<Difference> {
    let mut found = Vec::new();
    for (index, entry) in was.iter().enumerate() {
        let candidates = now.iter().map(|candidate| differences(entry, candidate)).enumerate();
        let (skipped, closest) = candidates
            .min_by_key(|(_, differences)| differences.len())
            .unwrap_or_else(|| (0, vec![Difference::new(entry, &Value::Null)]));
        now = now.get(skipped + 1..).unwrap_or_default();
        found.extend(closest.into_iter().map(|it| it.under(&index.to_string())));
    }
    found
}

#[test]
fn additions_and_new_words_pass_and_all_else_is_found() {
    let (a, b) = (json!({"code": "A"}), json!({"code": "B"}));
    for (was, now, paths) in [
        (json!({"a": 1}), json!({"a": 1, "b": 2}), vec![]),
        (json!({"message": "old"}), json!({"message": "new"}), vec![]),
        (json!([b]), json!([a, b]), vec![]),
        (json!({"a/b": {"c": 1}}), json!({"a/b": {"c": 2}}), vec!["/a~1b/c"]),
        (json!({"a": 1, "message": "old"}), json!({}), vec!["/a", "/message"]),
        (json!({"nodes": []}), json!({"nodes": ["ash"]}), vec!["/nodes"]),
        (json!([a]), json!([b]), vec!["/0/code"]),
        (json!([a, b]), json!([b, a]), vec!["/1"]),
    ] {
        assert_eq!(differences(&was, &now).iter().map(|it| &it.path).collect::<Vec<_>>(), paths, "{was} to {now}");
    }
}
