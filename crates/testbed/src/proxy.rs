//! A proxy that puts faults between one client and the API server.

use std::io;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use futures_util::StreamExt;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::https::{self, Body, json_response};
use crate::task::{Script, Task};
use crate::{Api, Cluster, Port, User, lock};

/// A request that reached the [`Proxy`].
#[derive(Clone, Debug)]
pub struct ProxyRequest {
    /// The HTTP method.
    pub method: Method,
    /// The path, without the query.
    pub path: String,
    /// The query, still percent-encoded.
    query: String,
    /// When it arrived.
    pub at: Instant,
}

impl ProxyRequest {
    /// The resource or subresource, such as `pods` or `daemonsets/status`; empty for any other path.
    pub fn resource(&self) -> String {
        let segments: Vec<_> = self.path.split('/').skip(1).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { return String::new() };
        match rest {
            ["namespaces", _, part @ ("status" | "finalize")] => format!("namespaces/{part}"),
            ["namespaces", _, resource] | ["namespaces", _, resource, _] | [resource] | [resource, _] => {
                (*resource).to_owned()
            }
            ["namespaces", _, resource, _, part, ..] | [resource, _, part, ..] => format!("{resource}/{part}"),
            [] => String::new(),
        }
    }

    /// The value of a query parameter, still percent-encoded.
    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        matches!(self.parameter("watch"), Some("true" | "1"))
    }

    /// Whether it is a dry run.
    fn is_dry_run(&self) -> bool {
        self.parameter("dryRun").is_some()
    }

    /// Whether it is a write, and not a dry run.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.is_dry_run()
    }

    /// Whether it creates a pod, and not in a dry run.
    pub fn creates_pod(&self) -> bool {
        self.is_write() && self.method == Method::POST && self.resource() == "pods"
    }
}

/// What the [`Proxy`] does with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Forward it.
    Pass,
    /// Answer 429, with a `Retry-After` of this many seconds.
    Throttle(u32),
    /// Answer with this status, such as 504, without forwarding.
    Reject(u16),
    /// Forward it, and then answer 504: the write happened, and the client cannot know.
    LoseReply,
    /// Forward it only on [`Proxy::release`], even if the client has gone by then.
    Hold,
    /// Forward it now, and answer only on [`Proxy::release`].
    HoldReply,
    /// Answer a watch with a 410 `ERROR` event, as when its resource version is too old.
    Expire,
    /// Forward it, and replace the first text in the answer by the second, which must be as long.
    Rewrite(&'static str, &'static str),
}

impl Fault {
    fn rewrite(self, data: Bytes) -> Bytes {
        match (self, str::from_utf8(&data)) {
            (Self::Rewrite(from, to), Ok(text)) => text.replace(from, to).into(),
            _ => data,
        }
    }
}

/// Stands between a client and the API server, until dropped.
///
/// It dereferences to a [`User`] whose kubeconfig leads through it.
pub struct Proxy {
    user: User,
    shared: Arc<Shared>,
    _server: Task,
    _port: Port,
}

struct Shared {
    upstream: Api,
    script: Script<ProxyRequest, Fault>,
    requests: Mutex<Vec<ProxyRequest>>,
    release: Arc<Notify>,
    cut: Arc<Notify>,
}

impl Deref for Proxy {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Proxy {
    /// Starts a proxy for `user`. It passes everything until it gets a script.
    pub async fn start_as(cluster: &Cluster, user: &User) -> Self {
        let shared = Arc::new(Shared {
            // With no credentials of its own, it passes on the client's.
            upstream: User::new(&cluster.url(), cluster.ca(), json!({})).api().clone(),
            script: Script::new(|_| Fault::Pass),
            requests: Mutex::default(),
            release: Arc::default(),
            cut: Arc::default(),
        });
        let (port, handler) = (Port::reserve(), Arc::clone(&shared));
        let handle = move |request| Arc::clone(&handler).answer(request);
        let server = https::serve(&port, &cluster.ca().server(), handle).await;
        let user = User::new(&format!("https://{}", port.address()), cluster.ca(), user.credentials.clone());
        Self { user, shared, _server: server, _port: port }
    }

    /// Sets the script, which is asked once about each request that arrives from now on.
    pub fn script(&self, script: impl FnMut(&ProxyRequest) -> Fault + Send + 'static) {
        self.shared.script.set(script);
    }

    /// Lets go of the requests and replies that are held now.
    pub fn release(&self) {
        self.shared.release.notify_waiters();
    }

    /// Ends the watches that are open now.
    pub fn cut_watches(&self) {
        self.shared.cut.notify_waiters();
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<ProxyRequest> {
        lock(&self.shared.requests).clone()
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, mut request: Request<Bytes>) -> io::Result<Response<Body>> {
        // Made before a test can learn of the request, so that neither signal can be missed.
        let (released, cut) = (Arc::clone(&self.release).notified_owned(), Arc::clone(&self.cut).notified_owned());
        let seen = ProxyRequest {
            method: request.method().clone(),
            path: request.uri().path().to_owned(),
            query: request.uri().query().unwrap_or_default().to_owned(),
            at: Instant::now(),
        };
        let (fault, is_watch) = (self.script.call(&seen), seen.is_watch());
        lock(&self.requests).push(seen);

        let response = match fault {
            Fault::Pass => self.forward(request).await?,
            Fault::Rewrite(..) => {
                // Only JSON can be rewritten as text.
                request.headers_mut().insert(header::ACCEPT, header::HeaderValue::from_static("application/json"));
                self.forward(request).await?
            }
            Fault::Hold => {
                // A task of its own outlives the client's connection, as a request delayed in the network would.
                tokio::spawn(async move {
                    released.await;
                    self.forward(request).await
                })
                .await??
            }
            Fault::HoldReply => {
                let response = self.forward(request).await?;
                released.await;
                response
            }
            Fault::LoseReply => {
                self.forward(request).await?;
                return Ok(json_response(504, &status(504)));
            }
            Fault::Throttle(seconds) => {
                let mut response = json_response(429, &status(429));
                response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
                return Ok(response);
            }
            Fault::Reject(code) => return Ok(json_response(code, &status(code))),
            Fault::Expire => return Ok(json_response(200, &json!({"type": "ERROR", "object": status(410)}))),
        };
        Ok(response.map(|body| {
            let frames = BodyStream::new(body).map(|frame| frame.map_err(io::Error::other));
            let frames = frames.map(move |frame| Ok(frame?.map_data(|data| fault.rewrite(data))));
            let end = async move { if is_watch { cut.await } else { std::future::pending().await } };
            StreamBody::new(frames.take_until(end)).boxed_unsync()
        }))
    }

    async fn forward(&self, mut request: Request<Bytes>) -> io::Result<Response<kube::client::Body>> {
        request.headers_mut().remove(header::HOST);
        self.upstream.client.send(request.map(kube::client::Body::from)).await.map_err(io::Error::other)
    }
}

fn status(code: u16) -> Value {
    let reason = match code {
        410 => "Expired",
        429 => "TooManyRequests",
        504 => "Timeout",
        _ => "",
    };
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": "a fault injected by the test's proxy",
    })
}
