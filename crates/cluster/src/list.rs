//! Reads a collection a part at a time, so that memory grows neither with its size nor with a page's.

use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::client::{Answer, Encoding};
use crate::list_decoder::{ListDecoder, ListMeta};
use crate::protobuf;
use crate::request::METADATA;
use crate::{ApiError, Client, Request, Resource, Unreadable, Version};

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const LABEL_SELECTOR: &str = "labelSelector";
/// How many objects the first page holds, and the fewest that any does.
const SMALLEST_PAGE: usize = 500;
/// For each page etcd counts all that remains, so later pages are as large as the API server's memory can spare.
const LARGEST_PAGE: usize = 5000;
const PAGE_BYTES: usize = 12 << 20;

/// Which objects to list or watch.
#[derive(Clone, Debug)]
pub struct Query {
    pub(crate) resource: Resource,
    namespace: Option<String>,
    selectors: Vec<(&'static str, String)>,
    metadata_only: bool,
    pub(crate) poll_if_absent: Option<Duration>,
}

impl Query {
    /// Every object of `resource`.
    pub fn all(resource: Resource) -> Self {
        Self { resource, namespace: None, selectors: Vec::new(), metadata_only: false, poll_if_absent: None }
    }

    /// Only those in `namespace`, if one is given.
    pub fn within(self, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..self }
    }

    /// Only those that match a label selector.
    pub fn labels(mut self, selector: &str) -> Self {
        self.selectors.push((LABEL_SELECTOR, selector.to_owned()));
        self
    }

    /// Only those that match a field selector.
    pub fn fields(mut self, selector: &str) -> Self {
        self.selectors.push(("fieldSelector", selector.to_owned()));
        self
    }

    /// Has the server leave out everything but metadata.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Takes a resource that the server lacks for an empty one. A watch looks again every `poll`.
    pub fn optional(self, poll: Duration) -> Self {
        Self { poll_if_absent: Some(poll), ..self }
    }

    pub(crate) fn watch_request(&self) -> Request {
        self.request(METADATA).param("watch", "true")
    }

    fn list_request(&self, limit: usize) -> Request {
        self.request(METADATA_LIST).param("limit", &limit.to_string())
    }

    /// The version that the collection has now. It costs the server one object's metadata.
    pub(crate) async fn current_version(&self, client: &Client) -> Result<Version, ApiError> {
        let mut query = self.clone().metadata_only();
        // The server would search for a match. A field selector stays, as RBAC may allow only one name.
        query.selectors.retain(|(name, _)| *name != LABEL_SELECTOR);
        let mut decoder = ListDecoder::default();
        decoder.push(&client.send(query.list_request(1)).await?);
        decoder.decode::<IgnoredAny>()?;
        Ok(decoder.finish()?.resource_version)
    }

    fn request(&self, metadata_type: &'static str) -> Request {
        let mut request = Request::path(self.resource.path(self.namespace.as_deref()));
        if self.metadata_only {
            request.accept = metadata_type;
        }
        self.selectors.iter().fold(request, |request, (name, selector)| request.param(name, selector))
    }
}

/// Part of a collection.
#[derive(Debug)]
pub struct Page<T> {
    /// The objects.
    pub items: Vec<T>,
    /// Objects that did not decode.
    pub unreadable: Vec<Unreadable>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), unreadable: Vec::new() }
    }
}

/// A consistent list in progress.
pub struct Pager {
    query: Query,
    progress: Progress,
    /// How many objects the latest page was asked to hold.
    limit: usize,
    /// How many bytes of it have arrived.
    bytes: usize,
}

enum Progress {
    /// The next response is to be asked for with this token, which is empty for the first.
    Between(String),
    Reading(Answer, PageDecoder),
    /// A response broke off, perhaps after some of its objects were handed out.
    Broken,
    Done(Version),
}

impl Pager {
    /// Starts before the first object.
    pub fn new(query: Query) -> Self {
        Self { query, progress: Progress::Between(String::new()), limit: SMALLEST_PAGE, bytes: 0 }
    }

    /// The list's version, once all is read. It is zero if an optional resource is absent.
    pub(crate) fn version(&self) -> Option<Version> {
        if let Progress::Done(version) = self.progress { Some(version) } else { None }
    }

    /// Whether a failure has left no way to go on.
    pub(crate) fn is_broken(&self) -> bool {
        matches!(self.progress, Progress::Broken)
    }

    /// Reads the next objects. After an [`ApiError::Status`], calling again asks for the same ones.
    pub async fn next<T: DeserializeOwned>(&mut self, client: &Client) -> Result<Option<Page<T>>, ApiError> {
        self.next_with(client, None).await
    }

    /// Like [`Self::next`], but in protobuf if there is a decoder for that.
    pub(crate) async fn next_with<T: DeserializeOwned>(
        &mut self,
        client: &Client,
        protobuf: Option<protobuf::Decoder<T>>,
    ) -> Result<Option<Page<T>>, ApiError> {
        match &self.progress {
            Progress::Done(_) => return Ok(None),
            Progress::Between(token) => {
                let request = self.query.list_request(self.limit);
                let request = if protobuf.is_some() { request.protobuf() } else { request };
                let request = if token.is_empty() { request } else { request.param("continue", token) };
                match client.open(request).await {
                    Err(error) if error.is_not_found() && self.query.poll_if_absent.is_some() => {
                        self.progress = Progress::Done(Version::default());
                        return Ok(None);
                    }
                    answer => {
                        let answer = answer?;
                        let decoder = PageDecoder::new(answer.encoding);
                        (self.progress, self.bytes) = (Progress::Reading(answer, decoder), 0);
                    }
                }
            }
            Progress::Reading(..) | Progress::Broken => {}
        }
        let Progress::Reading(mut answer, mut decoder) = std::mem::replace(&mut self.progress, Progress::Broken) else {
            return Err(ApiError::Transport("the list broke off".into()));
        };
        while let Some(chunk) = answer.chunk().await? {
            self.bytes += chunk.len();
            if decoder.push(&chunk) {
                let page = decoder.decode(protobuf)?;
                self.progress = Progress::Reading(answer, decoder);
                return Ok(Some(page));
            }
        }
        let (page, meta) = (decoder.decode(protobuf)?, decoder.finish()?);
        self.limit = (self.limit.saturating_mul(PAGE_BYTES) / self.bytes.max(1)).clamp(SMALLEST_PAGE, LARGEST_PAGE);
        let is_last = meta.r#continue.is_empty();
        self.progress =
            if is_last { Progress::Done(meta.resource_version) } else { Progress::Between(meta.r#continue) };
        Ok(Some(page))
    }
}

enum PageDecoder {
    Json(ListDecoder),
    Protobuf(protobuf::ListDecoder),
}

impl PageDecoder {
    fn new(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Json => Self::Json(ListDecoder::default()),
            Encoding::Protobuf => Self::Protobuf(protobuf::ListDecoder::default()),
        }
    }

    /// Returns whether decoding is now worth while.
    fn push(&mut self, chunk: &[u8]) -> bool {
        match self {
            Self::Json(decoder) => {
                decoder.push(chunk);
                decoder.has_batch()
            }
            Self::Protobuf(decoder) => {
                decoder.push(chunk);
                true
            }
        }
    }

    fn decode<T: DeserializeOwned>(&mut self, protobuf: Option<protobuf::Decoder<T>>) -> Result<Page<T>, ApiError> {
        match (self, protobuf) {
            (Self::Json(decoder), _) => decoder.decode(),
            (Self::Protobuf(decoder), Some(decode)) => decoder.decode(decode),
            (Self::Protobuf(_), None) => Err(ApiError::Decode("it is protobuf, which was not asked for".into())),
        }
    }

    fn finish(self) -> Result<ListMeta, ApiError> {
        match self {
            Self::Json(decoder) => decoder.finish(),
            Self::Protobuf(decoder) => decoder.finish(),
        }
    }
}

/// Decodes a page that arrives in chunks. Gives its version and each object's name, with `?` if it is unreadable.
#[cfg(test)]
pub(crate) fn read_names<Spec>(
    bytes: &[u8],
    chunk_size: usize,
    protobuf: Option<protobuf::Decoder<crate::Object<Spec>>>,
) -> Result<(u64, Vec<String>), ApiError>
where
    crate::Object<Spec>: DeserializeOwned,
{
    let encoding = if protobuf.is_some() { Encoding::Protobuf } else { Encoding::Json };
    let (mut decoder, mut names) = (PageDecoder::new(encoding), Vec::new());
    for chunk in bytes.chunks(chunk_size) {
        decoder.push(chunk);
        let page = decoder.decode(protobuf)?;
        names.extend(page.items.into_iter().map(|item| item.metadata.name));
        names.extend(page.unreadable.into_iter().map(|item| item.meta.name + "?"));
    }
    names.sort();
    Ok((decoder.finish()?.resource_version.0, names))
}
