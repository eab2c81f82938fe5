//! From files and from a cluster to one [`Inventory`].

mod admission_policies;
mod cluster;
mod copies;
mod embedded;
mod files;
mod installation;
mod inventory;
mod kustomize;
mod normalize;
mod objects;
mod pod;
mod policy;
mod policy_rules;
mod pools;
mod rollout_policy;
mod state;
mod workload;

use berth_manifest::Location;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) use admission_policies::Part;
pub use cluster::Reader;
pub use files::Files;
use installation::Installation;
pub(crate) use installation::QueryResult;
pub(crate) use inventory::{Inventory, NodeChanges, RuleObjects, Unreadable};
pub use kustomize::KustomizeError;
pub(crate) use pod::ExistingPod;
pub(crate) use state::Rollout;
pub(crate) use workload::Workload;

/// An object that can be decoded in several ways, from a file or from the API server.
trait Json {
    type Error;

    fn decode<T: DeserializeOwned>(&self) -> Result<T, Self::Error>;

    /// Decodes an edited copy of the object.
    fn decode_from<T: DeserializeOwned>(&self, copy: Value) -> Result<T, Self::Error>;

    /// An error about the field at `path`.
    fn invalid(&self, path: &[&str], message: String) -> Self::Error;

    /// Where it starts, if it is in a file.
    fn location(&self) -> Option<Location>;
}

impl Json for berth_manifest::Object<'_> {
    type Error = berth_manifest::Error;

    fn decode<T: DeserializeOwned>(&self) -> Result<T, Self::Error> {
        // Few objects need the copy, which costs several times as much.
        serde_json::from_str(self.json()).or_else(|_| self.decode_from(normalize::native(Self::decode(self)?)))
    }

    fn decode_from<T: DeserializeOwned>(&self, copy: Value) -> Result<T, Self::Error> {
        Self::decode_from(self, copy)
    }

    fn location(&self) -> Option<Location> {
        Some(self.origin())
    }

    fn invalid(&self, path: &[&str], message: String) -> Self::Error {
        self.error_at(path, message)
    }
}

impl Json for Box<RawValue> {
    type Error = serde_json::Error;

    fn decode<T: DeserializeOwned>(&self) -> Result<T, Self::Error> {
        serde_json::from_str(self.get())
    }

    fn decode_from<T: DeserializeOwned>(&self, copy: Value) -> Result<T, Self::Error> {
        serde_json::from_value(copy)
    }

    fn location(&self) -> Option<Location> {
        None
    }

    fn invalid(&self, _: &[&str], message: String) -> Self::Error {
        serde::de::Error::custom(message)
    }
}
