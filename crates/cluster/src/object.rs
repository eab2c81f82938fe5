//! Slim decodings of what every API object has.

use std::fmt;

use berth_placement::decode::{nullable, with_str};
use berth_placement::{Labels, Node, NodeSpec, Owner};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A `resourceVersion`. Within one resource, a later write has a greater version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A dry run's answer was never stored, so it has none.
        let number = with_str(deserializer, |text| if text.is_empty() { Ok(0) } else { text.parse() })?;
        number.map(Self).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Reads an optional time. Kubernetes has times that [`Timestamp`] lacks, such as the last day of
/// 9999, and each of those becomes the nearest one.
pub fn timestamp<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    #[derive(Deserialize)]
    struct Clamped(#[serde(deserialize_with = "clamped")] Timestamp);

    fn clamped<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        with_str(deserializer, |text| {
            text.parse().unwrap_or(if text.starts_with('-') { Timestamp::MIN } else { Timestamp::MAX })
        })
    }
    Ok(Option::deserialize(deserializer)?.map(|Clamped(time)| time))
}

/// An object that knows its `resourceVersion`.
pub trait Versioned {
    /// Its `resourceVersion`.
    fn version(&self) -> Version;
}

/// An object's metadata, without `managedFields`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: Version,
    pub generation: i64,
    #[serde(deserialize_with = "timestamp")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "timestamp")]
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "nullable")]
    pub labels: Labels,
    #[serde(deserialize_with = "nullable")]
    pub annotations: Labels,
    #[serde(deserialize_with = "nullable")]
    pub owner_references: Vec<Owner>,
}

impl Meta {
    /// The owner that controls this object.
    pub fn controller(&self) -> Option<&Owner> {
        Owner::controller_among(&self.owner_references)
    }
}

/// Any object, with as much of its spec and status as `Spec` and `Status` decode.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default"))]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Object<Spec = IgnoredAny, Status = IgnoredAny> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

impl From<Object<NodeSpec>> for Node {
    fn from(Object { metadata, spec, .. }: Object<NodeSpec>) -> Self {
        Self { name: metadata.name, labels: metadata.labels, taints: spec.taints }
    }
}

impl<Spec, Status> Versioned for Object<Spec, Status> {
    fn version(&self) -> Version {
        self.metadata.resource_version
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_time_that_kubernetes_writes_decodes() {
        for (written, expected) in [
            (json!(null), None),
            (json!("1970-01-01T00:00:00Z"), Some(Timestamp::UNIX_EPOCH)),
            (json!("9999-12-31T23:59:59Z"), Some(Timestamp::MAX)),
            (json!("10000-01-01T22:59:59Z"), Some(Timestamp::MAX)),
            (json!("-0001-12-31T01:00:00Z"), Some(Timestamp::MIN)),
        ] {
            let meta = Meta::deserialize(json!({"deletionTimestamp": written})).unwrap();
            assert_eq!(meta.deletion_timestamp, expected);
        }
    }
}
