//! Companion mode's edit of a DaemonSet's template, and how to take it out again.
//!
//! An [`Edit`] only appends: requirements to each term of the required node affinity, and
//! tolerations to their list. A record on the template says what was appended, and holds a digest
//! of each list as it was left. Entries are taken out only of a list that still has that digest, so
//! whatever is in doubt stays, as the user's.
//!
//! Templates are raw JSON throughout, so fields that this version does not know survive.

mod edit;
mod record;
mod signal;
#[cfg(test)]
mod tests;
mod write;

pub use edit::Edit;
pub use record::{Damaged, Parts};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
pub use signal::{Signal, TemplateDigest};
pub use write::{Notice, Write};

/// The namespace label that opts in, with the value [`ENABLED`].
pub const NAMESPACE_LABEL: &str = "berth.dev/companion";
/// See [`NAMESPACE_LABEL`].
pub const ENABLED: &str = "enabled";
/// The annotation on the template that holds the record.
pub const RECORD_ANNOTATION: &str = "berth.dev/companion-record";

const RECORD: [&str; 3] = ["metadata", "annotations", RECORD_ANNOTATION];
const REQUIRED: [&str; 4] = ["spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"];

/// A list that edits append to. Every kind of patch replaces these two whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum List {
    Terms,
    Tolerations,
}

impl List {
    fn path(self) -> &'static [&'static str] {
        match self {
            Self::Terms => &[REQUIRED[0], REQUIRED[1], REQUIRED[2], REQUIRED[3], "nodeSelectorTerms"],
            Self::Tolerations => &["spec", "tolerations"],
        }
    }

    fn of(self, template: &Value) -> &[Value] {
        at(template, self.path()).as_array().map_or(&[], Vec::as_slice)
    }

    /// Covers only the fields that placement knows, so how they were spelled does not matter.
    fn digest(self, template: &Value) -> String {
        let placement = edit::placement(template);
        digest(match self {
            Self::Terms => serde_json::json!(placement.affinity),
            Self::Tolerations => serde_json::json!(placement.tolerations),
        })
    }
}

/// This is stored in records, so it may never change.
fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    let sum = Sha256::digest(value.to_string());
    format!("{:012x}", sum.iter().take(6).fold(0_u64, |all, &byte| all << 8 | u64::from(byte)))
}

fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, key| &value[key])
}

/// The value at `path`, with an object made for each step that is none.
fn slot<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[key]
    })
}

/// Removes the value at `path`, then each parent that this leaves empty, but for the first `kept`.
fn remove(value: &mut Value, path: &[&str], kept: usize) {
    let (Some((key, rest)), Some(fields)) = (path.split_first(), value.as_object_mut()) else { return };
    if let Some(child) = fields.get_mut(*key).filter(|_| !rest.is_empty()) {
        remove(child, rest, kept.saturating_sub(1));
        if kept > 0 || !child.as_object().is_some_and(Map::is_empty) {
            return;
        }
    }
    fields.remove(*key);
}
