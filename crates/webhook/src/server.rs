//! Connections: TLS, the limits on slow and idle clients, and draining.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_cluster::shutdown::Shutdown;
use http::header::CONNECTION;
use http::{HeaderValue, Version};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::reload::Current;
use crate::route::Router;

/// The time for the handshake, and again for the first request's headers.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// This is longer than the 90 s after which the API server drops an idle connection itself. If we closed
/// first, a review could be lost on its way in.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// How long the reviews in progress on a closing connection get to be read and decided.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// Accepts connections until `lifetime` ends, then waits for them to finish.
/// Once `stopping` is cancelled, clients are asked to close their connections.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: Current<ServerConfig>,
    router: Arc<Router>,
    stopping: &Shutdown,
    lifetime: impl Future<Output = ()>,
) {
    let drain = Shutdown::new();
    let mut connections = JoinSet::new();
    let mut lifetime = pin!(lifetime);
    loop {
        tokio::select! {
            () = &mut lifetime => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    let acceptor = TlsAcceptor::from(Arc::clone(&tls.borrow()));
                    connections.spawn(connection(stream, acceptor, Arc::clone(&router), stopping.child_token(), drain.child_token()));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    drain.cancel();
    connections.join_all().await;
}

async fn connection(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Arc<Router>,
    stopping: Shutdown,
    drain: Shutdown,
) {
    let (peer, _) = (stream.peer_addr().ok(), stream.set_nodelay(true));
    let stream = match drain.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream))).await {
        Some(Ok(Ok(stream))) => stream,
        // A port check hangs up unannounced. Anything else is most likely a wrong caBundle.
        Some(Ok(Err(error))) if error.kind() == std::io::ErrorKind::InvalidData => {
            return tracing::warn!(peer = peer.map(tracing::field::display), %error, "TLS handshake failed");
        }
        _ => return,
    };

    let active = Arc::new(AtomicBool::new(false));
    let service = service_fn(|request: http::Request<_>| {
        active.store(true, Ordering::Relaxed);
        let router = Arc::clone(&router);
        // HTTP/1.1 has no other safe way to end a busy connection: closing between requests can lose the next.
        let is_last = stopping.is_cancelled() && request.version() == Version::HTTP_11;
        async move {
            let mut response = router.respond(request).await;
            if is_last {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().auto_date_header(false).http2().auto_date_header(false);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let quiet = async {
        sleep(HANDSHAKE_TIMEOUT).await;
        while active.swap(false, Ordering::Relaxed) {
            sleep(IDLE_TIMEOUT).await;
        }
    };
    tokio::select! {
        biased;
        _ = &mut connection => {}
        // No request has begun for longer than any may take, so none is cut short.
        () = quiet => {}
        () = drain.cancelled() => {
            connection.as_mut().graceful_shutdown();
            _ = timeout(DRAIN_TIMEOUT, connection).await;
        }
    }
}
