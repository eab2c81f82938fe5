//! Writes YAML that Kubernetes reads back unchanged.
//!
//! A string goes unquoted only if no reader of YAML 1.1 or 1.2 could take it for anything else.
//! The output holds no control character but its line feeds, so it is safe on a terminal.
//!
//! serde-saphyr's writer would not do: it leaves U+202E, which reverses a terminal's text, unescaped,
//! and writes a `RawValue` as a map.

use serde::Serialize;
use serde::ser::Error as _;

use crate::error::is_unprintable;
use crate::scalar::{Plain, resolve};
use crate::{Dialect, Node, Shape, Source};

/// YAML gives up on a key that is much longer, unless `?` announces it.
const LONGEST_SIMPLE_KEY: usize = 128;

/// One YAML document in kubectl's layout, with fields in the order that `value` gives them.
pub fn to_string(value: &impl Serialize) -> Result<String, serde_json::Error> {
    // The list lets a bare scalar be read as JSON too.
    let source = Source::parse("output", serde_json::to_vec(&[value])?).map_err(serde_json::Error::custom)?;
    let mut yaml = String::new();
    for node in source.documents().flat_map(Node::items) {
        write_node(&mut yaml, node, 0);
    }
    Ok(yaml)
}

/// Writes `node` from the cursor on, and any further lines at `indent`.
fn write_node(yaml: &mut String, node: Node<'_>, indent: usize) {
    if !is_block(node) {
        match node.shape() {
            Shape::Map => yaml.push_str("{}"),
            Shape::List => yaml.push_str("[]"),
            _ => yaml.push_str(&node.text().map_or_else(|| node.json().to_owned(), |text| string(&text))),
        }
        yaml.push('\n');
    }
    for item in node.items() {
        pad(yaml, indent);
        yaml.push_str("- ");
        write_node(yaml, item, indent + 2);
    }
    for (key, value) in node.members() {
        pad(yaml, indent);
        let key = string(&key);
        if key.len() > LONGEST_SIMPLE_KEY {
            yaml.extend(["? ", &key, "\n"]);
            pad(yaml, indent);
        } else {
            yaml.push_str(&key);
        }
        yaml.push_str(if is_block(value) { ":\n" } else { ": " });
        write_node(yaml, value, if value.shape() == Shape::List { indent } else { indent + 2 });
    }
}

fn is_block(node: Node<'_>) -> bool {
    node.items().next().is_some() || node.members().next().is_some()
}

fn pad(yaml: &mut String, indent: usize) {
    if yaml.ends_with('\n') {
        yaml.extend(std::iter::repeat_n(' ', indent));
    }
}

fn string(text: &str) -> String {
    // Starting with a letter rules out indicators, dates and every spelling of a number.
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c == ' ' || c.is_ascii_graphic())
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && resolve(text, Dialect::Kubernetes) == Plain::Text;
    if plain {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if is_unprintable(c) => quoted.extend([format!("\\u{:04x}", u32::from(c))]),
            _ => quoted.push(c),
        }
    }
    quoted.push('"');
    quoted
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_layout_is_kubectls() {
        let value = json!({"a": [{"b": 1, "c": [[true, null]]}, "text"], "d": {"e": {}, "f": []}});
        let expected = "a:\n- b: 1\n  c:\n  - - true\n    - null\n- text\nd:\n  e: {}\n  f: []\n";
        assert_eq!(to_string(&value).unwrap(), expected);
    }

    #[test]
    fn strings_that_look_like_something_else_are_quoted() {
        for text in ["yes", "on", "N", "null", "~", "", "0644", "1e3", "1:30", "2024-01-02", "<<", "a: b", "a #b", "*a"]
        {
            assert_eq!(to_string(&text).unwrap(), format!("\"{text}\"\n"));
        }
        assert_eq!(to_string(&"a\n\u{1b}\u{85}\"").unwrap(), "\"a\\n\\u001b\\u0085\\\"\"\n");
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = || prop_oneof!["(?s).{0,8}", "[a-z :#'\"\\\\\n<-]{0,6}", "[0-9ex._+-]{1,5}", "y|no|On", "k{1100}"];
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            text().prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_reads_back_unchanged(value in values()) {
            let value = json!({"value": value});
            let source = Source::parse("test", to_string(&value).unwrap()).unwrap();
            prop_assert_eq!(source.documents().next().unwrap().decode::<Value>().unwrap(), value);
        }
    }
}
