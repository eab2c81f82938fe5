//! The one place that reads input.
//!
//! Like Kubernetes, it turns YAML into JSON text and decodes only JSON. A [`Source`] is that text
//! with a map back to the lines of the file, and a [`Node`] is a slice of it. No tree is built, so
//! memory stays a small multiple of the file, and a caller pays only for the fields that it decodes.

mod files;
mod node;
mod objects;
mod outline;
pub(crate) mod scalar;
mod source;
pub(crate) mod text;
mod transcode;

pub use files::{Subfolders, files};
pub(crate) use files::{files_of, is_stdin};
pub(crate) use node::{Node, Shape};
pub use objects::Object;
pub use source::Source;
pub use text::read_text;

/// The size of the largest file or stream that is read.
const MAX_BYTES: u64 = 1 << 30;

/// The size of the largest configuration or variables file. A whitelist for 10,000 namespaces takes 1 MiB.
pub(crate) const MAX_SETTINGS_BYTES: u64 = 16 << 20;

/// The deepest nesting of lists and maps. The schemas of large CRDs reach about half of it.
pub(crate) const MAX_DEPTH: usize = 100;

/// Whose reading of YAML 1.1 applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// `y` and `n` are booleans, and a merge overrides the keys above it.
    Kubernetes,
    /// A map's own keys beat merged ones, and `!vault` and `!unsafe` mean something.
    Ansible,
}

#[cfg(test)]
mod tests;
