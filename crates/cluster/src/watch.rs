//! An endless list-and-watch.
//!
//! A watch resumes where it broke off, and lists again only when the server has forgotten that
//! point. Failures are logged and retried here, so consumers see only changes. A
//! [`Reflector`](crate::Reflector) turns those into a cache.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::batch::Batcher;
use crate::list::describe_unreadable;
use crate::{ApiError, Client, ErrorKind, Object, Pager, Query, Version, Versioned};

/// The server sends a bookmark every minute, so a longer silence means a dead connection.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// A change to a collection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<T> {
    /// A full list begins. It may begin again before it ends.
    Listing,
    /// The object exists in this state.
    Applied(T),
    /// The object is gone.
    Deleted(T),
    /// The list is complete as of this version: whatever it did not show is gone.
    Listed(Version),
}

impl<T> Event<T> {
    /// Converts the object.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Event<U> {
        match self {
            Self::Listing => Event::Listing,
            Self::Applied(object) => Event::Applied(convert(object)),
            Self::Deleted(object) => Event::Deleted(convert(object)),
            Self::Listed(version) => Event::Listed(version),
        }
    }
}

/// Follows `query` for as long as the stream is polled.
pub fn watch<T: Versioned + DeserializeOwned + Send + 'static>(
    client: &Client,
    query: Query,
) -> BoxStream<'static, Event<T>> {
    let watcher = Watcher {
        client: client.clone(),
        batcher: Batcher::new(query.batch_interval),
        query,
        state: State::Unlisted,
        version: Version::default(),
        ready: VecDeque::new(),
        failures: 0,
    };
    futures_util::stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) }).boxed()
}

enum State {
    Unlisted,
    Listing(Pager),
    /// The resource is optional and the server lacks it.
    Absent(Duration),
    Disconnected,
    Watching {
        body: Body,
        partial_line: Vec<u8>,
    },
}

struct Watcher<T> {
    client: Client,
    query: Query,
    batcher: Batcher,
    state: State,
    version: Version,
    ready: VecDeque<Event<T>>,
    failures: u32,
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

impl<T: Versioned + DeserializeOwned> Watcher<T> {
    async fn next(&mut self) -> Event<T> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return event;
            }
            if let Err(error) = self.step().await {
                self.recover(&error).await;
            }
        }
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        match &mut self.state {
            State::Unlisted => {
                self.ready.push_back(Event::Listing);
                self.state = State::Listing(Pager::new(self.query.clone()));
            }
            State::Listing(pager) => {
                let page = pager.next(&self.client).await?;
                let done = pager.is_done();
                if let Some(page) = page {
                    page.unreadable.iter().for_each(|what| self.skip(what));
                    self.ready.extend(page.items.into_iter().map(Event::Applied));
                    self.version = page.version;
                }
                if done {
                    self.ready.push_back(Event::Listed(self.version));
                    let absent = self.query.poll_if_absent.filter(|_| self.version == Version::default());
                    self.state = absent.map_or(State::Disconnected, State::Absent);
                }
            }
            State::Absent(poll) => {
                tokio::time::sleep(*poll).await;
                self.state = State::Unlisted;
            }
            State::Disconnected => {
                let request = self.query.watch_request().param("allowWatchBookmarks", "true");
                let body = self.client.open(request.param("resourceVersion", &self.version.to_string())).await?;
                self.state = State::Watching { body, partial_line: Vec::new() };
            }
            State::Watching { body, partial_line } => {
                let frame = self.batcher.read(body.frame());
                let Ok(Some(frame)) = tokio::time::timeout(SILENCE_LIMIT, frame).await else {
                    self.state = State::Disconnected;
                    // A proxy that ends every watch at once must not cause a busy loop.
                    tokio::time::sleep(FIRST_RETRY).await;
                    return Ok(());
                };
                let data = frame.map_err(|error| ApiError::transport(&error))?.into_data().unwrap_or_default();
                let mut lines = std::mem::take(partial_line);
                let mut start = 0;
                let carried = lines.len();
                lines.extend_from_slice(&data);
                for end in memchr::memchr_iter(b'\n', &data).map(|offset| carried + offset) {
                    self.decode(&lines[start..end])?;
                    start = end + 1;
                }
                lines.drain(..start);
                if let State::Watching { partial_line, .. } = &mut self.state {
                    *partial_line = lines;
                }
            }
        }
        Ok(())
    }

    fn decode(&mut self, line: &[u8]) -> Result<(), ApiError> {
        match serde_json::from_slice::<Line<T>>(line) {
            Ok(Line { r#type: kind @ (Kind::Added | Kind::Modified | Kind::Deleted), object }) => {
                self.version = object.version();
                self.ready.push_back(if kind == Kind::Deleted {
                    Event::Deleted(object)
                } else {
                    Event::Applied(object)
                });
            }
            typed => {
                let Line { r#type: kind, object } = serde_json::from_slice::<Line<&RawValue>>(line)?;
                if kind == Kind::Error {
                    return Err(ApiError::Status(serde_json::from_str(object.get())?));
                }
                match (typed, kind) {
                    // The consumer may hold an earlier, readable state, and only a new list can take that away.
                    (Err(error), Kind::Deleted) => return Err(error.into()),
                    (Err(error), Kind::Added | Kind::Modified) => self.skip(&describe_unreadable(object, &error)),
                    _ => {}
                }
                self.version = serde_json::from_str::<Object>(object.get())?.version();
            }
        }
        self.failures = 0;
        Ok(())
    }

    async fn recover(&mut self, error: &ApiError) {
        let resource = self.query.resource;
        if matches!(error, ApiError::Decode(_)) || matches!(error.kind(), ErrorKind::Expired | ErrorKind::NotFound) {
            tracing::debug!(%resource, error = error.to_string(), "listing again");
            self.state = State::Unlisted;
        } else if matches!(self.state, State::Watching { .. }) {
            self.state = State::Disconnected;
        }
        // One broken connection is routine. A lasting failure is worth a line, and then a reminder.
        if self.failures % 64 == 3 {
            tracing::warn!(%resource, error = error.to_string(), "cannot watch; still trying");
        }
        let backoff = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures)).min(LAST_RETRY);
        let asked = if let ApiError::Status(status) = error { status.retry_after } else { None };
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(asked.unwrap_or(backoff).min(LAST_RETRY).mul_f64(1.0 + fastrand::f64() / 4.0)).await;
    }

    fn skip(&self, what: &str) {
        tracing::warn!(resource = %self.query.resource, object = what, "skipping an object that cannot be read");
    }
}
