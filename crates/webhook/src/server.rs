//! Connections: TLS, the limits on slow and idle clients, and draining.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_cluster::shutdown::Shutdown;
use futures_util::future::BoxFuture;
use http::header::CONNECTION;
use http::{HeaderValue, Version};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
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
/// Each connection has buffers. This is more than the calls that an API server has under way by default.
const MOST_CONNECTIONS: usize = 768;
/// The most requests at once on an HTTP/2 connection. The API server opens another for more.
const MOST_STREAMS: u32 = 100;
/// The most that an HTTP/1.1 connection reads at once, and so the limit on a request's headers.
const READ_BUFFER: usize = 32 << 10;
const TLS_RECORD: usize = 16 << 10;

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
    let (mut connections, mut oldest_first) = (JoinSet::new(), VecDeque::new());
    let mut lifetime = pin!(lifetime);
    loop {
        tokio::select! {
            () = &mut lifetime => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    let acceptor = TlsAcceptor::from(Arc::clone(&tls.borrow()));
                    let serve = connection(stream, acceptor, Arc::clone(&router), stopping.child_token(), drain.child_token());
                    make_room(&mut oldest_first);
                    oldest_first.push_back(connections.spawn(serve));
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
    while connections.join_next().await.is_some() {}
}

/// At the limit, closes the oldest connection. To turn away the new one would let idle clients shut out the API server.
fn make_room(oldest_first: &mut VecDeque<AbortHandle>) {
    oldest_first.retain(|connection| !connection.is_finished());
    if oldest_first.len() >= MOST_CONNECTIONS
        && let Some(oldest) = oldest_first.pop_front()
    {
        oldest.abort();
    }
}

fn connection(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Arc<Router>,
    stopping: Shutdown,
    drain: Shutdown,
) -> BoxFuture<'static, ()> {
    // An `async fn` is compiled where it is awaited. The box keeps it in this crate, which is optimised for speed.
    Box::pin(serve_connection(stream, acceptor, router, stopping, drain))
}

async fn serve_connection(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Arc<Router>,
    stopping: Shutdown,
    drain: Shutdown,
) {
    let (peer, _) = (stream.peer_addr().ok(), stream.set_nodelay(true));
    // rustls reads 4 KiB at a time, which would be three system calls for a usual review.
    let stream = BufReader::with_capacity(TLS_RECORD, stream);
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
    builder
        .http1()
        .auto_date_header(false)
        .max_buf_size(READ_BUFFER)
        .http2()
        .auto_date_header(false)
        .max_concurrent_streams(MOST_STREAMS);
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
