//! From an HTTP request to a review's response.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use crate::admit::Admitter;
use crate::budget::{BodyRoom, Budget, SMALL_BODY};
use crate::companion::Companion;
use crate::large_reviews::LargeReviews;
use crate::metrics::Metrics;
use crate::review::{AdmissionResponse, Malformed};
use crate::verdict_log;

/// The API server takes requests of up to 3 MiB, and the review of an update holds two objects.
const MAX_BODY: usize = 16 << 20;
/// The API server sends a body at once, so one that takes longer than this gives way to others.
const SLOW_BODY: Duration = Duration::from_millis(500);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a review waits for others to finish and free their memory.
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a review that arrives during start-up waits for the caches.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);

/// A path that takes reviews.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// New pods.
    Mutate,
    /// Pods, bindings, namespaces and workloads.
    Validate,
    /// DaemonSets, in companion mode.
    DaemonSets,
}

impl Route {
    const ALL: [Self; 3] = [Self::Mutate, Self::Validate, Self::DaemonSets];

    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Mutate => "/mutate",
            Self::Validate => "/validate",
            Self::DaemonSets => "/mutate-daemonsets",
        }
    }
}

/// Why a request got an HTTP error in place of a review. The API server then applies the hook's failure policy.
#[derive(Debug, thiserror::Error)]
enum BadRequest {
    #[error("no such path; reviews go to {}", Route::ALL.map(Route::path).join(", "))]
    Path,
    #[error("the webhook runs without --companion")]
    NoCompanion,
    #[error("reviews are sent by POST")]
    Method,
    #[error("the body is larger than {} MiB", MAX_BODY >> 20)]
    TooLarge,
    #[error("the body holds more maps and list items than there is memory to decode")]
    TooComplex,
    #[error("the memory for reviews of this size is in use; try again")]
    Busy,
    #[error("the body did not arrive within {} s", BODY_TIMEOUT.as_secs())]
    TooSlow,
    #[error("the body broke off")]
    Broken,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("not yet ready to handle request")]
    NotReady,
}

impl BadRequest {
    fn status_and_label(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Path | Self::NoCompanion => (StatusCode::NOT_FOUND, "path"),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, "method"),
            Self::TooLarge | Self::TooComplex => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
            Self::Broken | Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::NotReady => (StatusCode::SERVICE_UNAVAILABLE, "not_ready"),
        }
    }
}

pub(crate) struct Router {
    pub(crate) admitter: Admitter,
    pub(crate) companion: Option<Companion>,
    pub(crate) budget: Budget,
    pub(crate) large_reviews: LargeReviews,
    pub(crate) metrics: Metrics,
}

impl Router {
    pub(crate) async fn respond(self: &Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let bad = match self.review(request).await {
            Ok(body) => return response(StatusCode::OK, "application/json", body),
            Err(bad) => bad,
        };
        let (status, cause) = bad.status_and_label();
        self.metrics.bad_requests.get_or_create(&[("cause", cause)]).inc();
        // The full message may quote the body, so only its sender gets that.
        tracing::warn!(cause, "cannot answer a request");
        let mut response = response(status, "text/plain; charset=utf-8", format!("{bad}\n").into());
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }

    async fn review(self: &Arc<Self>, request: Request<Incoming>) -> Result<Bytes, BadRequest> {
        let route =
            Route::ALL.into_iter().find(|route| route.path() == request.uri().path()).ok_or(BadRequest::Path)?;
        if request.method() != Method::POST {
            return Err(BadRequest::Method);
        }
        let (body, room) = self.read(request).await?;
        let start = Instant::now();
        if !self.admitter.cache.is_synced() {
            timeout(SYNC_TIMEOUT, self.admitter.cache.synced()).await.map_err(|_| BadRequest::NotReady)?;
        }
        let work = timeout(ROOM_TIMEOUT, self.budget.work(route, &body)).await.map_err(|_| BadRequest::Busy)?;
        let work = work.ok_or(BadRequest::TooComplex)?;
        let encoded = |json| Bytes::from_owner(Encoded { json, _room: room });
        if !work.is_large {
            return self.decide(route, &body, start).await.map(encoded);
        }
        let router = Arc::clone(self);
        let review = Box::pin(async move {
            let _work = work;
            router.decide(route, &body, start).await.map(encoded)
        });
        self.large_reviews.run(review).await.ok_or(BadRequest::Busy)?
    }

    async fn decide(&self, route: Route, body: &[u8], start: Instant) -> Result<Vec<u8>, BadRequest> {
        let response = match route {
            Route::Mutate => self.admitter.mutate(body).await?,
            Route::Validate => self.admitter.validate(body).await?,
            Route::DaemonSets => Box::pin(self.companion.as_ref().ok_or(BadRequest::NoCompanion)?.review(body)).await?,
        };
        let encoded = response.encode();
        self.record(route, &response, start.elapsed());
        Ok(encoded)
    }

    async fn read(&self, request: Request<Incoming>) -> Result<(Vec<u8>, BodyRoom), BadRequest> {
        let (version, mut body) = (request.version(), request.into_body());
        let read = self.collect(&mut body).await;
        // Closing on a client that is still sending would reset the connection before it read why.
        // HTTP/2 ends only the stream.
        if matches!(read, Err(BadRequest::TooLarge | BadRequest::Busy)) && version != Version::HTTP_2 {
            tokio::spawn(timeout(BODY_TIMEOUT, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
        read
    }

    async fn collect(&self, body: &mut Incoming) -> Result<(Vec<u8>, BodyRoom), BadRequest> {
        let declared = usize::try_from(body.size_hint().lower()).ok().filter(|&length| length <= MAX_BODY);
        let mut room = self.budget.begin(declared.ok_or(BadRequest::TooLarge)?).ok_or(BadRequest::Busy)?;
        let mut whole = Vec::new();
        if let Ok(read) = timeout(SLOW_BODY, self.append(body, &mut whole, &mut room)).await {
            return read.map(|()| (whole, room));
        }
        self.budget.count_as_large(&mut room).ok_or(BadRequest::Busy)?;
        let rest = timeout(BODY_TIMEOUT.saturating_sub(SLOW_BODY), self.append(body, &mut whole, &mut room)).await;
        rest.map_err(|_| BadRequest::TooSlow)?.map(|()| (whole, room))
    }

    async fn append(&self, body: &mut Incoming, whole: &mut Vec<u8>, room: &mut BodyRoom) -> Result<(), BadRequest> {
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| BadRequest::Broken)?.into_data().unwrap_or_default();
            let length = whole.len() + data.len();
            if length > MAX_BODY {
                return Err(BadRequest::TooLarge);
            }
            // A large body takes all its room at once. Growing by steps leaves freed memory that the process keeps.
            let to_come = usize::try_from(body.size_hint().lower()).ok().filter(|_| length > SMALL_BODY).unwrap_or(0);
            self.budget.grow(room, length + to_come).ok_or(BadRequest::Busy)?;
            whole.reserve(data.len() + to_come);
            whole.extend_from_slice(&data);
        }
        Ok(())
    }

    fn record(&self, route: Route, response: &AdmissionResponse<'_>, took: Duration) {
        verdict_log::record(&self.metrics, route, response);
        let (route, resource, operation) = (route.path(), response.subject.label(), response.operation.label());
        let labels =
            [("route", route), ("resource", resource), ("operation", operation), ("outcome", response.outcome())];
        self.metrics.reviews.get_or_create(&labels).inc();
        self.metrics.durations.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }
}

/// A response keeps its request's room until the client has read it.
struct Encoded {
    json: Vec<u8>,
    _room: BodyRoom,
}

impl AsRef<[u8]> for Encoded {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
