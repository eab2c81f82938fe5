//! From an HTTP request to a review's response.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use crate::admit::Admitter;
use crate::companion::Companion;
use crate::metrics::Metrics;
use crate::review::{AdmissionResponse, Malformed};

/// The API server takes requests of up to 3 MiB, and the review of an update holds two objects.
const MAX_BODY: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a review that arrives during start-up waits for the caches.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);

/// A path that takes reviews.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// New pods.
    Mutate,
    /// Pods, bindings and namespaces.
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
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "too_slow"),
            Self::Broken | Self::Malformed(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::NotReady => (StatusCode::SERVICE_UNAVAILABLE, "not_ready"),
        }
    }
}

pub(crate) struct Router {
    pub(crate) admitter: Admitter,
    pub(crate) companion: Option<Companion>,
    pub(crate) metrics: Metrics,
}

impl Router {
    pub(crate) async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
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

    async fn review(&self, request: Request<Incoming>) -> Result<Vec<u8>, BadRequest> {
        let route =
            Route::ALL.into_iter().find(|route| route.path() == request.uri().path()).ok_or(BadRequest::Path)?;
        if request.method() != Method::POST {
            return Err(BadRequest::Method);
        }
        let body = read(request.into_body()).await?;
        let start = Instant::now();
        if !self.admitter.cache.is_synced() {
            timeout(SYNC_TIMEOUT, self.admitter.cache.synced()).await.map_err(|_| BadRequest::NotReady)?;
        }
        let response = match route {
            Route::Mutate => self.admitter.mutate(&body).await?,
            Route::Validate => self.admitter.validate(&body).await?,
            Route::DaemonSets => self.companion.as_ref().ok_or(BadRequest::NoCompanion)?.review(&body).await?,
        };
        let encoded = response.encode();
        self.record(route, &response, start.elapsed());
        Ok(encoded)
    }

    fn record(&self, route: Route, response: &AdmissionResponse<'_>, took: Duration) {
        let (route, resource, operation) = (route.path(), response.subject.label(), response.operation.label());
        let labels =
            [("route", route), ("resource", resource), ("operation", operation), ("outcome", response.outcome())];
        self.metrics.reviews.get_or_create(&labels).inc();
        self.metrics.durations.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
        for (code, enforced) in response.refusal_codes() {
            let mode = if enforced { "enforce" } else { "warn" };
            self.metrics.refusals.get_or_create(&[("code", code), ("mode", mode)]).inc();
            let (uid, namespace) = (&*response.uid, &*response.namespace);
            tracing::info!(
                uid,
                namespace,
                resource,
                operation,
                code,
                "{}",
                if enforced { "refused" } else { "would refuse" }
            );
        }
    }
}

async fn read(mut body: Incoming) -> Result<Bytes, BadRequest> {
    if body.size_hint().lower() <= MAX_BODY as u64 {
        let read = timeout(BODY_TIMEOUT, Limited::new(&mut body, MAX_BODY).collect()).await;
        match read.map_err(|_| BadRequest::TooSlow)? {
            Ok(whole) => return Ok(whole.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {}
            Err(_) => return Err(BadRequest::Broken),
        }
    }
    // Closing on a client that is still sending would reset the connection before it read why.
    tokio::spawn(timeout(BODY_TIMEOUT, async move { while let Some(Ok(_)) = body.frame().await {} }));
    Err(BadRequest::TooLarge)
}

fn response(status: StatusCode, content_type: &'static str, body: Vec<u8>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
