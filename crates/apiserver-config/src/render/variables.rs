//! Ansible variables from `group_vars` files. Only a variable that is asked for must be plain data.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use berth_manifest::{Dialect, Error, Location, MAX_SETTINGS_BYTES, Node, Shape, Source, Subfolders, files_of};
use serde_json::Value as Json;

use super::Diagnostic;
use super::value::{Data, Origin, Value};

pub(super) fn read(arguments: &[PathBuf]) -> Result<Vec<Source>, Error> {
    let read = |path: &PathBuf| {
        let (name, bytes) = berth_manifest::text::read(path, MAX_SETTINGS_BYTES)?;
        Source::parse_as(name, bytes, Dialect::Ansible)
    };
    files_of(Dialect::Ansible, arguments, Subfolders::Read)?.iter().map(read).collect()
}

/// The last value of each variable. As in Ansible, a later map replaces an earlier one whole.
pub(super) struct Variables<'a>(BTreeMap<Cow<'a, str>, Node<'a>>);

impl<'a> Variables<'a> {
    pub(super) fn new(sources: &'a [Source], warnings: &mut Vec<Diagnostic>) -> Result<Self, Error> {
        let mut variables = BTreeMap::new();
        for document in sources.iter().flat_map(Source::documents) {
            if document.text().is_some_and(|text| text.starts_with("$ANSIBLE_VAULT")) {
                return Err(document
                    .invalid("the whole file is encrypted; leave it out, or pipe `ansible-vault view` into `-f -`"));
            }
            if document.shape() != Shape::Map {
                return Err(document.invalid(format!("expected a map of variables, found {}", document.shape().name())));
            }
            if let Some(nested) = document.get("all").and_then(|group| group.get("vars")) {
                warnings.push(nested.invalid("an inventory's `vars` are not read; move them to group_vars").into());
            }
            variables.extend(document.members());
        }
        Ok(Self(variables))
    }

    /// The variables that are set, by name.
    pub(super) fn names(&self) -> impl Iterator<Item = (&str, Location)> {
        self.0.iter().filter(|(_, node)| node.shape() != Shape::Null).map(|(name, node)| (&**name, node.line()))
    }

    /// A diagnostic on each key that is written twice in `variable`, its own name included.
    pub(super) fn duplicate_keys(&self, variable: &str) -> impl Iterator<Item = Diagnostic> {
        let duplicate_keys = self.0.get(variable).into_iter().flat_map(|node| node.duplicate_keys());
        duplicate_keys.filter(|(duplicate, _)| !duplicate.merged).map(|(duplicate, location)| Diagnostic {
            location: Some(location),
            message: format!("{} is set twice, and the earlier value has no effect", duplicate.key),
        })
    }

    /// The value of `variable`, unless it is absent or null.
    pub(super) fn get(&self, variable: &'static str) -> Result<Option<Value>, Diagnostic> {
        let node = self.0.get(variable).filter(|node| node.shape() != Shape::Null);
        node.map(|node| plain(variable, *node)).transpose()
    }

    /// The value of a variable that must be a string, and that string.
    pub(super) fn text(&self, variable: &'static str) -> Result<Option<(Value, String)>, Diagnostic> {
        let Some(value) = self.get(variable)? else { return Ok(None) };
        let text = value.as_text().ok_or_else(|| value.diagnostic("expected a string; put it in quotes"))?.to_owned();
        Ok(Some((value, text)))
    }
}

fn plain(variable: &'static str, node: Node<'_>) -> Result<Value, Diagnostic> {
    const JINJA: &str = "Jinja is not evaluated here; write the value itself, in this file or a later one";

    let origin = Origin { variable, location: node.line() };
    let is_jinja = |text: &str| ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening));
    if node.member("__ansible_vault").is_some() {
        return Err(origin.diagnostic("a vault value cannot be decrypted here; write the value itself in a later file"));
    }
    if node.text().is_some_and(|text| is_jinja(&text)) || node.members().any(|(key, _)| is_jinja(&key)) {
        return Err(origin.diagnostic(JINJA));
    }
    let node = node.member("__ansible_unsafe").unwrap_or(node);
    let data = match node.shape() {
        Shape::List => Data::List(node.items().map(|item| plain(variable, item)).collect::<Result<_, _>>()?),
        Shape::Map => {
            // Sorted, so that the order of keys cannot change the output.
            let members: BTreeMap<_, _> = node.members().collect();
            let members = members.into_iter().map(|(key, value)| Ok((key.into_owned(), plain(variable, value)?)));
            Data::Map(members.collect::<Result<_, Diagnostic>>()?)
        }
        _ => Data::Scalar(node.decode::<Json>()?),
    };
    Ok(Value { origin: Some(origin), data })
}
