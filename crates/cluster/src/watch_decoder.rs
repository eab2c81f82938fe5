//! Cuts the answer to a watch into events, and decodes them from JSON or protobuf.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;
use serde_json::value::RawValue;

use crate::protobuf::{self, WatchEvent};
use crate::{ApiError, Event, Meta, Object, Status, Version, unreadable};

/// In protobuf, each event follows its length, which takes this many bytes.
const LENGTH_BYTES: usize = size_of::<u32>();

/// One event of a watch.
pub(crate) enum Decoded<T> {
    /// A change, with the object's UID if that was asked for and the object is readable.
    Change(Event<T>, Option<String>),
    Bookmark(Version),
}

#[derive(Deserialize)]
struct Line<T> {
    r#type: Kind,
    object: T,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Kind {
    fn event<T>(self, object: Result<T, Box<crate::Unreadable>>) -> Event<T> {
        match (self, object) {
            (Self::Deleted, Ok(object)) => Event::Deleted(object),
            (Self::Deleted, Err(object)) => Event::UnreadableDeleted(object),
            (_, Ok(object)) => Event::Applied(object),
            (_, Err(object)) => Event::Unreadable(object),
        }
    }
}

pub(crate) struct WatchDecoder<T> {
    /// `None` if the answer is in JSON.
    protobuf: Option<protobuf::Decoder<T>>,
    pending: BytesMut,
    /// How much of `pending` is known to hold no line end.
    searched: usize,
}

impl<T: DeserializeOwned> WatchDecoder<T> {
    pub(crate) fn new(protobuf: Option<protobuf::Decoder<T>>) -> Self {
        Self { protobuf, pending: BytesMut::new(), searched: 0 }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.pending.extend_from_slice(chunk);
    }

    /// The next event, if all of it has arrived. The server's error event is an error.
    pub(crate) fn next(&mut self, with_uid: bool) -> Result<Option<Decoded<T>>, ApiError> {
        match self.protobuf {
            Some(decode) => self.next_frame().map(|frame| from_protobuf(frame, decode, with_uid)).transpose(),
            None => self.next_line().map(|line| from_json(&line, with_uid)).transpose(),
        }
    }

    fn next_frame(&mut self) -> Option<Bytes> {
        let length = usize::try_from(u32::from_be_bytes(*self.pending.first_chunk()?)).ok()?;
        (self.pending.len() - LENGTH_BYTES >= length).then(|| {
            self.pending.advance(LENGTH_BYTES);
            self.pending.split_to(length).freeze()
        })
    }

    fn next_line(&mut self) -> Option<BytesMut> {
        let searched = std::mem::replace(&mut self.searched, self.pending.len());
        let end = searched + memchr::memchr(b'\n', &self.pending[searched..])?;
        self.searched = 0;
        Some(self.pending.split_to(end + 1))
    }
}

fn from_json<T: DeserializeOwned>(line: &[u8], with_uid: bool) -> Result<Decoded<T>, ApiError> {
    // Nearly every event is a readable change, and this spares those a second pass.
    if !with_uid
        && let Ok(Line { r#type: kind @ (Kind::Added | Kind::Modified | Kind::Deleted), object }) =
            serde_json::from_slice(line)
    {
        return Ok(Decoded::Change(kind.event(Ok(object)), None));
    }
    let line = String::from_utf8_lossy(line);
    let Line { r#type: kind, object } = serde_json::from_str::<Line<&RawValue>>(&line)?;
    let meta = || Ok::<_, ApiError>(serde_json::from_str::<Object>(object.get())?.metadata);
    match kind {
        Kind::Error => Err(ApiError::Status(serde_json::from_str(object.get())?)),
        Kind::Bookmark => Ok(Decoded::Bookmark(meta()?.resource_version)),
        _ => change(kind.event(unreadable::decode(object.get().as_bytes())?), with_uid, meta),
    }
}

fn from_protobuf<T>(frame: Bytes, decode: protobuf::Decoder<T>, with_uid: bool) -> Result<Decoded<T>, ApiError> {
    let WatchEvent { kind, object: envelope } = WatchEvent::decode(frame)?;
    let kind = Kind::deserialize(StrDeserializer::<serde_json::Error>::new(&protobuf::borrowed_text(&kind)))?;
    let object = protobuf::unwrap(&envelope.raw)?;
    match kind {
        Kind::Error => Err(ApiError::Status(Status::from_protobuf(object)?)),
        Kind::Bookmark => Ok(Decoded::Bookmark(protobuf::meta_of(object)?.resource_version)),
        _ => {
            let event = kind.event(protobuf::decode_or_identify(object.clone(), decode)?);
            change(event, with_uid, || protobuf::meta_of(object))
        }
    }
}

fn change<T>(
    event: Event<T>,
    with_uid: bool,
    meta: impl FnOnce() -> Result<Meta, ApiError>,
) -> Result<Decoded<T>, ApiError> {
    let needs_uid = with_uid && matches!(event, Event::Applied(_) | Event::Deleted(_));
    Ok(Decoded::Change(event, needs_uid.then(meta).transpose()?.map(|meta| meta.uid)))
}
