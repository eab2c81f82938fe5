//! A document being built, in which each value remembers the variable and line that it came from.

use berth_manifest::Location;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use super::Diagnostic;
use crate::schema::Kind;

/// Where the user wrote a value.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub variable: &'static str,
    pub location: Location,
}

impl Origin {
    pub(super) fn diagnostic(&self, message: &str) -> Diagnostic {
        Diagnostic { location: Some(self.location.clone()), message: format!("{}: {message}", self.variable) }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Value {
    /// Absent for a default, or for the structure around the variables.
    pub origin: Option<Origin>,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub(super) enum Data {
    Scalar(Json),
    List(Vec<Value>),
    /// In the order of writing.
    Map(Vec<(String, Value)>),
}

impl Value {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self { origin: None, data: Data::Scalar(Json::String(text.into())) }
    }

    pub(super) fn list(items: Vec<Self>) -> Self {
        Self { origin: None, data: Data::List(items) }
    }

    pub(super) fn map<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self { origin: None, data: Data::Map(members.into_iter().map(|(key, value)| (key.into(), value)).collect()) }
    }

    /// The start of a document.
    pub(super) fn header(kind: Option<Kind>) -> Self {
        let fields = kind.into_iter().flat_map(|kind| [("apiVersion", kind.api_version), ("kind", kind.kind)]);
        Self::map(fields.map(|(key, text)| (key, Self::text(text))))
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        match &self.data {
            Data::Scalar(json) => json.as_str(),
            _ => None,
        }
    }

    pub(super) fn diagnostic(&self, message: &str) -> Diagnostic {
        self.origin.as_ref().map_or_else(|| Diagnostic::new(message), |origin| origin.diagnostic(message))
    }

    /// Puts `value` at `path`, making the maps on the way. A map joins the one that is there.
    pub(super) fn set(&mut self, path: &[&str], value: Self) {
        let Data::Map(members) = &mut self.data else { return };
        let Some((key, rest)) = path.split_first() else {
            return match value.data {
                Data::Map(more) => members.extend(more),
                _ => *self = value,
            };
        };
        let index = members.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
            members.push(((*key).to_owned(), Self::map([])));
            members.len() - 1
        });
        members[index].1.set(rest, value);
    }

    /// JSON with each value at the start of its own line, and the origin of each line.
    pub(super) fn to_traced_json(&self) -> (String, Vec<Option<&Origin>>) {
        let (mut json, mut origins) = (String::new(), Vec::new());
        self.trace(None, &mut json, &mut origins);
        (json, origins)
    }

    fn trace<'a>(&'a self, key: Option<&str>, json: &mut String, origins: &mut Vec<Option<&'a Origin>>) {
        origins.push(self.origin.as_ref());
        json.extend(key.map(|key| format!("{}:", Json::from(key))));
        let (open, children, close): (_, Vec<_>, _) = match &self.data {
            Data::Scalar(scalar) => return json.push_str(&scalar.to_string()),
            Data::List(items) => ('[', items.iter().map(|item| (None, item)).collect(), ']'),
            Data::Map(members) => ('{', members.iter().map(|(key, value)| (Some(&**key), value)).collect(), '}'),
        };
        json.push(open);
        for (index, (key, child)) in children.into_iter().enumerate() {
            json.push_str(if index == 0 { "\n" } else { ",\n" });
            child.trace(key, json, origins);
        }
        json.push(close);
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.data {
            Data::Scalar(json) => json.serialize(serializer),
            Data::List(items) => serializer.collect_seq(items),
            Data::Map(members) => serializer.collect_map(members.iter().map(|(key, value)| (key, value))),
        }
    }
}
