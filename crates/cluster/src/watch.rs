//! An endless list-and-watch. Failures are logged and retried here, so consumers see only changes.
//! A [`Reflector`](crate::Reflector) turns those into a cache.
//!
//! A quiet collection, a dead connection and a restored etcd all look like silence. To tell them apart:
//!
//! - The server is asked to end each watch after [`TERM`]. One that stays silent past that is dead.
//! - A watch that showed nothing, or broke, is resumed only if the collection's version has not gone
//!   backwards. The server accepts a watch from a version that it has yet to reach, and says nothing.
//! - After an outage the collection is listed again, as a restored etcd may have caught up with our version.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::client::{Answer, Encoding};
use crate::protobuf::{self, FromProtobuf};
use crate::watch_decoder::{Decoded, WatchDecoder};
use crate::watch_health::WatchHealth;
use crate::{ApiError, Client, ErrorKind, Pager, Query, Unreadable, Version, Versioned};

const TERM: Duration = Duration::from_secs(15);
const SHORTEST_TERM: Duration = Duration::from_secs(1);
/// How late the server may be in beginning or ending a watch. It doubles each time that it was too short.
const GRACE: Duration = Duration::from_secs(4);
/// A list is more work for the server, so it may be this many times as late.
const LIST_GRACES: u32 = 4;
/// No API server restarts faster, and a restore of etcd restarts them all.
const OUTAGE: Duration = Duration::from_secs(2);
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
    /// The object exists, in a state that does not decode.
    Unreadable(Box<Unreadable>),
    /// The object is gone, and its last state does not decode.
    UnreadableDeleted(Box<Unreadable>),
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
            Self::Unreadable(object) => Event::Unreadable(object),
            Self::UnreadableDeleted(object) => Event::UnreadableDeleted(object),
            Self::Listed(version) => Event::Listed(version),
        }
    }

    /// Puts a stand-in in the place of an unreadable object.
    pub fn or_else(self, stand_in: impl FnOnce(Unreadable) -> T) -> Self {
        match self {
            Self::Unreadable(object) => Self::Applied(stand_in(*object)),
            Self::UnreadableDeleted(object) => Self::Deleted(stand_in(*object)),
            readable => readable,
        }
    }
}

/// Follows `query` for as long as the stream is polled.
pub fn watch<T: Versioned + DeserializeOwned + Send + 'static>(
    client: &Client,
    query: Query,
) -> BoxStream<'static, Event<T>> {
    follow(client, query, None)
}

/// Like [`watch`], but asks for protobuf.
pub fn watch_protobuf<T: FromProtobuf + Versioned + DeserializeOwned + Send + 'static>(
    client: &Client,
    query: Query,
) -> BoxStream<'static, Event<T>> {
    follow(client, query, Some(T::decode_for_cache))
}

fn follow<T: Versioned + DeserializeOwned + Send + 'static>(
    client: &Client,
    query: Query,
    protobuf: Option<protobuf::Decoder<T>>,
) -> BoxStream<'static, Event<T>> {
    let watcher = Watcher {
        protobuf,
        decoder: WatchDecoder::new(None),
        client: client.clone(),
        health: client.watches.add(query.resource),
        query,
        state: State::Unlisted,
        version: Version::default(),
        ready: VecDeque::new(),
        unreadable: BTreeSet::new(),
        failures: 0,
        failing_since: None,
        grace: GRACE,
    };
    futures_util::stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) }).boxed()
}

enum State {
    Unlisted,
    Listing(Pager),
    /// The resource is optional and the server lacks it.
    Absent(Duration),
    /// Nothing shows that the server still has the history that we have seen.
    Unverified,
    Disconnected,
    Watching(Connection),
}

struct Connection {
    answer: Answer,
    sent: Instant,
    opened: Instant,
    has_spoken: bool,
}

struct Watcher<T> {
    client: Client,
    query: Query,
    protobuf: Option<protobuf::Decoder<T>>,
    /// Of the latest connection.
    decoder: WatchDecoder<T>,
    health: Arc<WatchHealth>,
    state: State,
    version: Version,
    ready: VecDeque<Event<T>>,
    /// The UIDs of the objects whose present state does not decode.
    unreadable: BTreeSet<String>,
    failures: u32,
    failing_since: Option<Instant>,
    grace: Duration,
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
                self.unreadable.clear();
                self.state = State::Listing(Pager::new(self.query.clone()));
            }
            State::Listing(pager) => {
                // While every watch is listing, as at start-up, nothing else would notice a dead connection.
                let sent = Instant::now();
                let page = timeout(self.grace * LIST_GRACES, pager.next_with(&self.client, self.protobuf)).await;
                let version = pager.version();
                let page = page.map_err(|_| self.on_silence(sent))??.unwrap_or_default();
                self.failing_since = None;
                self.ready.extend(page.items.into_iter().map(Event::Applied));
                page.unreadable.into_iter().for_each(|object| self.on_unreadable(Box::new(object)));
                if let Some(version) = version {
                    self.on_listed(version);
                }
            }
            State::Absent(poll) => {
                sleep(*poll).await;
                self.state = State::Unlisted;
            }
            State::Unverified => {
                let sent = Instant::now();
                let current = timeout(self.grace, self.query.current_version(&self.client)).await;
                if current.map_err(|_| self.on_silence(sent))?? < self.version {
                    let resource = self.query.resource;
                    tracing::warn!(%resource, "versions have gone backwards, as after a restore of etcd; listing again");
                    self.state = State::Unlisted;
                } else {
                    self.state = State::Disconnected;
                }
            }
            State::Disconnected => {
                let request = self.query.watch_request().param("allowWatchBookmarks", "true");
                let request = if self.protobuf.is_some() { request.protobuf() } else { request };
                let request = request.param("timeoutSeconds", &TERM.as_secs().to_string());
                let (request, sent) = (request.param("resourceVersion", &self.version.to_string()), Instant::now());
                let answer = timeout(self.grace, self.client.open(request)).await;
                let (answer, opened) = (answer.map_err(|_| self.on_silence(sent))??, Instant::now());
                self.failing_since = None;
                self.decoder = WatchDecoder::new(self.protobuf.filter(|_| answer.encoding == Encoding::Protobuf));
                self.state = State::Watching(Connection { answer, sent, opened, has_spoken: false });
            }
            State::Watching(connection) => {
                let Connection { sent, opened, has_spoken, .. } = *connection;
                // A backlog may take us past the end of the term, and that is no silence.
                let deadline = (opened + TERM).max(Instant::now()) + self.grace;
                let chunk = timeout_at(deadline, connection.answer.chunk_untimed()).await;
                match chunk {
                    Err(_) => return Err(self.on_silence(sent)),
                    Ok(Err(error)) => return Err(error),
                    Ok(Ok(Some(data))) => {
                        connection.has_spoken = true;
                        self.on_data(&data)?;
                    }
                    // A proxy that ends every watch at once shows nothing, so that must not count as fresh.
                    Ok(Ok(None)) if !has_spoken && opened.elapsed() < SHORTEST_TERM => {
                        return Err(ApiError::Transport("the watch ended at once".into()));
                    }
                    Ok(Ok(None)) => self.on_end(opened, has_spoken).await,
                }
            }
        }
        Ok(())
    }

    fn on_listed(&mut self, version: Version) {
        self.ready.push_back(Event::Listed(version));
        self.version = version;
        self.health.set_unreadable(self.unreadable.len());
        if let Some(poll) = self.query.poll_if_absent.filter(|_| version == Version::default()) {
            self.health.set_absent();
            self.state = State::Absent(poll);
        } else {
            self.health.confirm();
            self.state = State::Disconnected;
        }
    }

    async fn on_end(&mut self, opened: Instant, has_spoken: bool) {
        // A server that shuts down ends its watches early.
        let is_early = opened.elapsed() < TERM.saturating_sub(GRACE);
        self.state = if has_spoken && !is_early { State::Disconnected } else { State::Unverified };
        (self.failures, self.grace) = (0, GRACE);
        self.health.confirm();
        if is_early {
            // Watches that keep ending early must not cause a busy loop.
            sleep(FIRST_RETRY).await;
        }
    }

    fn on_silence(&mut self, sent: Instant) -> ApiError {
        self.client.reconnect(sent);
        // A server that is merely overloaded must get its chance.
        self.grace = (self.grace * 2).min(GRACE * 16);
        ApiError::timed_out()
    }

    fn on_data(&mut self, data: &[u8]) -> Result<(), ApiError> {
        self.decoder.push(data);
        while let Some(decoded) = self.decoder.next(!self.unreadable.is_empty())? {
            match decoded {
                Decoded::Bookmark(version) => self.version = version,
                Decoded::Change(event, uid) => self.on_change(event, uid.as_deref()),
            }
        }
        self.failures = 0;
        self.health.set_unreadable(self.unreadable.len());
        self.health.confirm();
        Ok(())
    }

    fn on_change(&mut self, event: Event<T>, uid: Option<&str>) {
        match event {
            Event::Applied(ref object) | Event::Deleted(ref object) => {
                self.version = object.version();
                self.unreadable.remove(uid.unwrap_or_default());
            }
            Event::UnreadableDeleted(ref object) => {
                self.version = object.meta.resource_version;
                self.unreadable.remove(&object.meta.uid);
            }
            Event::Unreadable(object) => {
                self.version = object.meta.resource_version;
                return self.on_unreadable(object);
            }
            Event::Listing | Event::Listed(_) => {}
        }
        self.ready.push_back(event);
    }

    fn on_unreadable(&mut self, object: Box<Unreadable>) {
        if self.unreadable.insert(object.meta.uid.clone()) {
            tracing::warn!(resource = %self.query.resource, object = object.to_string(), "cannot read an object");
        }
        self.ready.push_back(Event::Unreadable(object));
    }

    async fn recover(&mut self, error: &ApiError) {
        let resource = self.query.resource;
        let is_outage = error.kind() != ErrorKind::Throttled
            && self.failing_since.get_or_insert_with(Instant::now).elapsed() >= OUTAGE;
        let is_lost =
            matches!(error, ApiError::Decode(_)) || matches!(error.kind(), ErrorKind::Expired | ErrorKind::NotFound);
        match &self.state {
            State::Listing(pager) if !is_lost && !is_outage && !pager.is_broken() => {}
            State::Unverified | State::Disconnected | State::Watching(_) if !is_lost && !is_outage => {
                self.state = State::Unverified;
            }
            _ => {
                tracing::debug!(%resource, error = error.to_string(), "listing again");
                self.state = State::Unlisted;
            }
        }
        // One broken connection is routine. A lasting failure is worth a line, and then a reminder.
        if self.failures % 64 == 3 {
            tracing::warn!(%resource, error = error.to_string(), "cannot watch; still trying");
        }
        let backoff = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures)).min(LAST_RETRY);
        let asked = if let ApiError::Status(status) = error { status.retry_after } else { None };
        self.failures = self.failures.saturating_add(1);
        sleep(asked.unwrap_or(backoff).min(LAST_RETRY).mul_f64(1.0 + fastrand::f64() / 4.0)).await;
    }
}
