//! An object that exists and does not decode. It must never be taken to be absent.

use std::fmt;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Meta, Object, Version};

/// What is known of an object that does not decode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// Its metadata. If that is at fault, only what identifies the object.
    pub meta: Meta,
    /// What is wrong.
    pub cause: String,
    /// The whole object, if it came as JSON.
    pub json: String,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Meta { namespace, name, .. } = &self.meta;
        let slash = if namespace.is_empty() { "" } else { "/" };
        write!(f, "{namespace}{slash}{name}: {}", self.cause)
    }
}

#[derive(Deserialize)]
struct Identified {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Identity {
    name: String,
    namespace: String,
    uid: String,
    resource_version: Version,
}

/// Decodes an object, or else finds out which one it is. The outer error means that it is no API object.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<Result<T, Box<Unreadable>>> {
    // The API server passes on a ControllerRevision's `data` as it came, even if that is not UTF-8.
    let json = String::from_utf8_lossy(json);
    let cause = match serde_json::from_str(&json) {
        Ok(object) => return Ok(Ok(object)),
        Err(error) => error.to_string(),
    };
    let meta = serde_json::from_str(&json).map(|object: Object| object.metadata).or_else(|_| {
        let Identity { name, namespace, uid, resource_version } = serde_json::from_str::<Identified>(&json)?.metadata;
        serde_json::Result::Ok(Meta { name, namespace, uid, resource_version, ..Meta::default() })
    })?;
    Ok(Err(Box::new(Unreadable { meta, cause, json: json.into_owned() })))
}
