//! `/metrics`, `/livez` and `/readyz`.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::watch_health::Watches;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";

/// Whether the process is ready, and if not, why. Clones share the answer.
///
/// Whatever it is told, it is not ready while a watch is stale: see [`crate::Client::reporting_to`].
#[derive(Clone, Debug)]
pub struct Readiness {
    reported: Arc<Mutex<Result<(), String>>>,
    pub(crate) watches: Watches,
}

impl Default for Readiness {
    fn default() -> Self {
        Self { reported: Arc::new(Mutex::new(Err("starting".into()))), watches: Watches::default() }
    }
}

impl Readiness {
    /// Reports ready.
    pub fn set_ready(&self) {
        *self.reported.lock().unwrap_or_else(PoisonError::into_inner) = Ok(());
    }

    /// Reports not ready.
    pub fn set_unready(&self, why: impl Into<String>) {
        *self.reported.lock().unwrap_or_else(PoisonError::into_inner) = Err(why.into());
    }

    /// The current answer.
    pub fn get(&self) -> Result<(), String> {
        self.reported.lock().unwrap_or_else(PoisonError::into_inner).clone()?;
        self.watches.check()
    }
}

/// Serves the three routes until the future is dropped.
pub async fn serve(listener: TcpListener, mut registry: Registry, readiness: Readiness) -> Infallible {
    registry.register_collector(Box::new(readiness.watches.clone()));
    let shared = Arc::new((registry, readiness));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let shared = Arc::clone(&shared);
        let service = service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &shared.0, &shared.1)))
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(10));
        tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    }
}

fn respond(path: &str, registry: &Registry, readiness: &Readiness) -> Response<String> {
    let (status, content_type, body) = match (path, readiness.get()) {
        ("/livez", _) | ("/readyz", Ok(())) => (StatusCode::OK, TEXT, "ok\n".into()),
        ("/readyz", Err(why)) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, why + "\n"),
        ("/metrics", _) => {
            let mut body = String::new();
            match prometheus_client::encoding::text::encode(&mut body, registry) {
                Ok(()) => (StatusCode::OK, OPEN_METRICS, body),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error}\n")),
            }
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics, /livez or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
