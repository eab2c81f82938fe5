//! Kubernetes' protobuf encoding, which costs the API server a fraction of what JSON does.
//!
//! Messages name only the fields that a caller needs, by their numbers in Kubernetes' `generated.proto` files.
//! Strings stay bytes until they are used, since the API server stores some that are not UTF-8.

mod list;
mod messages;
pub mod placement;

use std::borrow::Cow;

use bytes::Bytes;
use prost::{DecodeError, Message};

pub(crate) use self::list::ListDecoder;
use self::messages::{AnyObject, Envelope};
pub use self::messages::{MapEntry, ObjectMeta, Time, labels};
pub(crate) use self::messages::{StatusMessage, WatchEvent};
use crate::{ApiError, Meta, Unreadable};

pub(crate) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// A server that cannot write protobuf answers in JSON.
pub(crate) const ACCEPT: &str = "application/vnd.kubernetes.protobuf,application/json";
/// What every object and list begins with.
const MAGIC: &[u8] = b"k8s\0";

/// An object that can be read from protobuf, with the same result as from JSON.
pub trait FromProtobuf: Sized {
    /// Decodes one object, without its envelope.
    fn decode(object: Bytes) -> Result<Self, DecodeError>;

    /// The same for a watch and its list. Of an object that is not [relevant](crate::Cached::is_relevant), it may
    /// read only the metadata.
    fn decode_for_cache(object: Bytes) -> Result<Self, DecodeError> {
        Self::decode(object)
    }
}

pub(crate) type Decoder<T> = fn(Bytes) -> Result<T, DecodeError>;

/// The object in an envelope.
pub(crate) fn unwrap(envelope: &Bytes) -> Result<Bytes, ApiError> {
    if !envelope.starts_with(MAGIC) {
        return Err(ApiError::Decode("it is not Kubernetes' protobuf".into()));
    }
    Ok(Envelope::decode(envelope.slice(MAGIC.len()..))?.raw)
}

pub(crate) fn meta_of(object: Bytes) -> Result<Meta, ApiError> {
    Ok(AnyObject::decode(object)?.metadata.into())
}

/// Decodes an object, or else finds out which one it is. The outer error means that it is no API object.
pub(crate) fn decode_or_identify<T>(object: Bytes, decode: Decoder<T>) -> Result<Result<T, Box<Unreadable>>, ApiError> {
    match decode(object.clone()) {
        Ok(readable) => Ok(Ok(readable)),
        Err(error) => {
            Ok(Err(Box::new(Unreadable { meta: meta_of(object)?, cause: error.to_string(), json: String::new() })))
        }
    }
}

/// A string field, as JSON would have shown it.
pub fn text(bytes: &[u8]) -> String {
    borrowed_text(bytes).into_owned()
}

/// The same, without a copy.
pub fn borrowed_text(bytes: &[u8]) -> Cow<'_, str> {
    // The lossy conversion is several times slower on valid text.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// The same for a field that JSON leaves out when it is empty.
pub fn optional_text(bytes: &[u8]) -> Option<String> {
    (!bytes.is_empty()).then(|| text(bytes))
}

impl From<DecodeError> for ApiError {
    fn from(error: DecodeError) -> Self {
        Self::Decode(error.to_string())
    }
}
