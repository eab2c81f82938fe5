//! The shapes of configuration files, and what Go's decoders make of a value that differs.

use std::collections::HashSet;
use std::fmt;

use berth_manifest::{Node, Shape, closest, did_you_mean};

use crate::finding::{Findings, Impact};

/// The keys that make a file without `kind: AdmissionConfiguration` a whole admission configuration.
pub(crate) const IMAGE_POLICY_KEY: &str = "imagePolicy";
pub(crate) const NODE_SELECTOR_KEY: &str = "podNodeSelectorPluginConfig";

/// The one key under [`NODE_SELECTOR_KEY`] that is not a namespace.
pub(crate) const DEFAULT_SELECTOR_KEY: &str = "clusterDefaultNodeSelector";

/// The type of a field. Null fits every type, as in Go.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Type {
    Any,
    Text,
    Bool,
    Int32,
    Int64,
    List(&'static Type),
    /// Any keys, with values of one type.
    Map(&'static Type),
    Record(&'static [(&'static str, Type)]),
}

/// How one of the server's decoders treats a file that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decoder {
    /// Refuses unknown and repeated fields.
    Strict,
    /// Ignores unknown fields.
    Lenient,
    /// For a file without a kind. Also ignores the case of names, and splits documents by itself.
    Unversioned,
    /// As `Unversioned`, and ignores its own errors too.
    Silent,
}

impl Decoder {
    pub(crate) fn is_versioned(self) -> bool {
        matches!(self, Self::Strict | Self::Lenient)
    }

    /// The impact of a value that cannot be decoded.
    pub(crate) fn failure(self) -> Impact {
        if self == Self::Silent { Impact::Broken } else { Impact::Fatal }
    }

    /// The impact of a repeated key, and what becomes of it.
    pub(crate) fn duplicate_key(self) -> (Impact, &'static str) {
        match self {
            Self::Strict => (Impact::Fatal, "is set twice"),
            _ => (Impact::Misleading, "is set twice, and the earlier value is silently ignored"),
        }
    }

    fn same_name(self, written: &str, name: &str) -> bool {
        written == name || (!self.is_versioned() && written.eq_ignore_ascii_case(name))
    }

    /// The value that this decoder gives the field `name`: the last one written, unless null.
    pub(crate) fn field<'a>(self, node: Node<'a>, name: &str) -> Option<Node<'a>> {
        let (_, value) = node.members().filter(|(key, _)| self.same_name(key, name)).last()?;
        (value.shape() != Shape::Null).then_some(value)
    }

    /// Notes every place where `node`, called `name` in messages, differs from `expected`.
    pub(crate) fn check_type(self, name: &str, node: Node<'_>, expected: Type, findings: &mut Findings) {
        match (expected, node.shape()) {
            (Type::Any, _) | (_, Shape::Null) | (Type::Text, Shape::Text) | (Type::Bool, Shape::Bool) => {}
            (Type::Int32, Shape::Number) if node.json().parse::<i32>().is_ok() => {}
            (Type::Int64, Shape::Number) if node.json().parse::<i64>().is_ok() => {}
            (Type::List(item), Shape::List) => {
                let name = format!("an item of {name}");
                node.items().for_each(|node| self.check_type(&name, node, *item, findings));
            }
            (Type::Map(value), Shape::Map) => {
                self.duplicate_keys(node, findings);
                node.members().for_each(|(key, node)| self.check_type(&key, node, *value, findings));
            }
            (Type::Record(fields), Shape::Map) => {
                self.duplicate_keys(node, findings);
                for (key, value) in node.members() {
                    match fields.iter().find(|(name, _)| self.same_name(&key, name)) {
                        Some((name, expected)) => self.check_type(name, value, *expected, findings),
                        None => self.unknown(&key, value, fields, findings),
                    }
                }
            }
            (_, found) => {
                let (found, wanted) = match (expected, found) {
                    (Type::Text, Shape::Bool | Shape::Number) => (node.json(), "a string; put it in quotes"),
                    (Type::Int32, Shape::Number) => (node.json(), "a whole number that fits in 32 bits"),
                    (Type::Int64, Shape::Number) => (node.json(), "a whole number that fits in 64 bits"),
                    (Type::Int32 | Type::Int64, _) => (found.name(), "a whole number"),
                    (Type::Text, _) => (found.name(), "a string"),
                    (Type::Bool, _) => (found.name(), "true or false"),
                    (Type::List(_), _) => (found.name(), "a list"),
                    (Type::Any | Type::Map(_) | Type::Record(_), _) => (found.name(), "a map"),
                };
                findings.add(self.failure(), node, format!("{name} is {found}, but must be {wanted}"));
            }
        }
    }

    /// Only JSON still shows its repeated keys here. Those of YAML are reported with the file.
    fn duplicate_keys(self, node: Node<'_>, findings: &mut Findings) {
        let (impact, consequence) = self.duplicate_key();
        let mut seen = HashSet::new();
        for (key, value) in node.members().filter(|(key, _)| !seen.insert(key.clone())) {
            findings.add(impact, value, format!("{key:?} {consequence}"));
        }
    }

    fn unknown(self, key: &str, value: Node<'_>, fields: &[(&str, Type)], findings: &mut Findings) {
        let (impact, consequence) = match (self, key) {
            (Self::Strict, _) => (Impact::Fatal, ""),
            // The two unversioned plugins may share a file.
            (Self::Unversioned | Self::Silent, IMAGE_POLICY_KEY | NODE_SELECTOR_KEY) => return,
            (_, "apiVersion" | "kind" | "metadata") => (Impact::Note, ", which is ignored"),
            _ => (Impact::Broken, ", which kube-apiserver silently ignores"),
        };
        let names: Vec<_> = fields.iter().map(|(name, _)| *name).collect();
        let hint = match closest(key, names.iter().copied()) {
            None => format!("; expected {}", names.join(", ")),
            suggestion => did_you_mean(suggestion),
        };
        findings.add(impact, value, format!("unknown field {key:?}{consequence}{hint}"));
    }
}

/// The string in the field `name`, which is empty if there is none.
pub(crate) fn text(node: Node<'_>, name: &str) -> String {
    Decoder::Strict.field(node, name).and_then(Node::text).unwrap_or_default().into_owned()
}

/// The items of the list in the field `name`.
pub(crate) fn items<'a>(node: Node<'a>, name: &str) -> impl Iterator<Item = Node<'a>> + use<'a> {
    Decoder::Strict.field(node, name).into_iter().flat_map(Node::items)
}

/// The field `name` if it is written, else `node`: the place to report for a bad or missing value.
pub(crate) fn field_or_parent<'a>(node: Node<'a>, name: &str) -> Node<'a> {
    node.member(name).unwrap_or(node)
}

/// A type of document that says what it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kind {
    pub api_version: &'static str,
    pub kind: &'static str,
}

impl Kind {
    pub(crate) fn is(self, node: Node<'_>) -> bool {
        text(node, "apiVersion") == self.api_version && text(node, "kind") == self.kind
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`apiVersion: {}` and `kind: {}`", self.api_version, self.kind)
    }
}

/// Whether `node` is one of `accepted`, of which the first is the one to recommend.
pub(crate) fn has_kind(node: Node<'_>, accepted: &[Kind], findings: &mut Findings) -> bool {
    if node.shape() != Shape::Map {
        findings.add(
            Impact::Fatal,
            node,
            format!("expected a map with apiVersion and kind, found {}", node.shape().name()),
        );
        return false;
    }
    let (api_version, kind) = (text(node, "apiVersion"), text(node, "kind"));
    let same_version = accepted.iter().find(|known| known.api_version == api_version);
    let (field, found, expected) = match (same_version, accepted.first()) {
        (Some(known), _) if known.kind != kind => ("kind", kind, known.kind),
        (None, Some(first)) => ("apiVersion", api_version, first.api_version),
        _ => return true,
    };
    let found = if found.is_empty() { "missing".to_owned() } else { format!("{found:?}") };
    findings.add(Impact::Fatal, field_or_parent(node, field), format!("{field} is {found}, but must be {expected}"));
    false
}
