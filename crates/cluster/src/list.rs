//! Reads a collection a page at a time, so that memory does not grow with its size.

use std::time::Duration;

use berth_placement::decode::nullable;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::request::METADATA;
use crate::{ApiError, Client, Object, Request, Resource, Version};

const PAGE_SIZE: &str = "500";

/// Which objects to list or watch.
#[derive(Clone, Debug)]
pub struct Query {
    pub(crate) resource: Resource,
    namespace: Option<String>,
    selectors: Vec<(&'static str, String)>,
    metadata_only: bool,
    pub(crate) poll_if_absent: Option<Duration>,
    pub(crate) batch_interval: Option<Duration>,
}

impl Query {
    /// Every object of `resource`.
    pub fn all(resource: Resource) -> Self {
        Self {
            resource,
            namespace: None,
            selectors: Vec::new(),
            metadata_only: false,
            poll_if_absent: None,
            batch_interval: None,
        }
    }

    /// Only those in `namespace`, if one is given.
    pub fn within(self, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..self }
    }

    /// Only those that match a label selector.
    pub fn labels(mut self, selector: &str) -> Self {
        self.selectors.push(("labelSelector", selector.to_owned()));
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

    /// Has a busy watch read its events once in `interval`, which costs less CPU than waking for each.
    /// An event that ends a quiet spell is still read at once.
    pub fn batched(self, interval: Duration) -> Self {
        Self { batch_interval: Some(interval), ..self }
    }

    pub(crate) fn watch_request(&self) -> Request {
        self.request(METADATA).param("watch", "true")
    }

    fn list_request(&self) -> Request {
        self.request("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").param("limit", PAGE_SIZE)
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
    /// Objects that did not decode, each with its name and the cause.
    pub unreadable: Vec<String>,
    /// The version of the whole list, or zero if an optional resource is absent.
    pub version: Version,
}

/// A consistent list in progress.
#[derive(Debug)]
pub struct Pager {
    query: Query,
    /// `None` after the last page.
    token: Option<String>,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct List<T> {
    metadata: ListMeta,
    #[serde(default = "Vec::new", deserialize_with = "nullable")]
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ListMeta {
    resource_version: Version,
    r#continue: String,
}

impl Pager {
    /// Starts before the first page.
    pub fn new(query: Query) -> Self {
        Self { query, token: Some(String::new()) }
    }

    /// Whether the last page has been read.
    pub fn is_done(&self) -> bool {
        self.token.is_none()
    }

    /// Reads the next page. After an error, calling again asks for the same page.
    pub async fn next<T: DeserializeOwned>(&mut self, client: &Client) -> Result<Option<Page<T>>, ApiError> {
        let Some(token) = &self.token else { return Ok(None) };
        let request = self.query.list_request();
        let request = if token.is_empty() { request } else { request.param("continue", token) };
        let (meta, items, unreadable) = match client.send(request).await {
            Err(error) if error.is_not_found() && self.query.poll_if_absent.is_some() => Default::default(),
            body => decode(&body?)?,
        };
        self.token = Some(meta.r#continue).filter(|token| !token.is_empty());
        Ok(Some(Page { items, unreadable, version: meta.resource_version }))
    }
}

/// Decodes in one pass, and item by item only if that fails, so one bad object hides no other.
fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<(ListMeta, Vec<T>, Vec<String>), ApiError> {
    if let Ok(List { metadata, items }) = serde_json::from_slice(body) {
        return Ok((metadata, items, Vec::new()));
    }
    let list: List<&RawValue> = serde_json::from_slice(body)?;
    let (mut items, mut unreadable) = (Vec::new(), Vec::new());
    for raw in list.items {
        match serde_json::from_str(raw.get()) {
            Ok(item) => items.push(item),
            Err(error) => unreadable.push(describe_unreadable(raw, &error)),
        }
    }
    Ok((list.metadata, items, unreadable))
}

pub(crate) fn describe_unreadable(raw: &RawValue, error: &serde_json::Error) -> String {
    let meta = serde_json::from_str::<Object>(raw.get()).unwrap_or_default().metadata;
    let slash = if meta.namespace.is_empty() { "" } else { "/" };
    format!("{}{slash}{}: {error}", meta.namespace, meta.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_unreadable_object_hides_no_other() {
        let body = br#"{"metadata": {"resourceVersion": "7"}, "items": [
            {"metadata": {"name": "bad", "namespace": "orchard"}, "spec": "many"},
            {"metadata": {"name": "good"}, "spec": 3}]}"#;
        let (meta, items, unreadable) = decode::<Object<u8>>(body).unwrap();
        assert_eq!(meta.resource_version, Version(7));
        assert_eq!(items.iter().map(|item| item.spec).collect::<Vec<_>>(), [3]);
        assert!(matches!(&unreadable[..], [only] if only.starts_with("orchard/bad: invalid type")), "{unreadable:?}");
    }
}
