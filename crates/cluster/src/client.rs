//! Sends requests. Only one that was refused for its credentials is sent again, with new ones.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use crate::connect::{Login, Logins};
use crate::monitor::Readiness;
use crate::protobuf::{self, FromProtobuf};
use crate::watch_health::Watches;
use crate::{ApiError, ErrorKind, Request, Status};

/// Longer than the API server's own limit of 60 s, so that its verdict arrives first.
const TIMEOUT: Duration = Duration::from_secs(70);
/// How long a call may still take once its connection is suspected to be dead.
const TIMEOUT_AFTER_RECONNECT: Duration = Duration::from_secs(3);

/// Connections to one API server. Clones share them.
#[derive(Clone)]
pub struct Client {
    logins: Arc<Logins>,
    server: Arc<str>,
    pool: Arc<Mutex<Arc<Pool>>>,
    pub(crate) watches: Watches,
}

/// The connections that were opened since the last [`Client::reconnect`], or the last change of credentials.
struct Pool {
    inner: kube::Client,
    login: Arc<Login>,
    since: Instant,
    replaced: CancellationToken,
}

impl Pool {
    fn new(login: Arc<Login>, replaced: CancellationToken) -> Result<Arc<Self>, BoxError> {
        Ok(Arc::new(Self { inner: login.client()?, login, since: Instant::now(), replaced }))
    }
}

impl Client {
    pub(crate) fn new(logins: Arc<Logins>, login: Arc<Login>) -> Result<Self, BoxError> {
        let server = logins.config.cluster_url.to_string().trim_end_matches('/').into();
        let pool = Arc::new(Mutex::new(Pool::new(login, CancellationToken::new())?));
        Ok(Self { logins, server, pool, watches: Watches::default() })
    }

    /// Makes `readiness` depend on the freshness of the watches that this client starts.
    pub fn reporting_to(self, readiness: &Readiness) -> Self {
        Self { watches: readiness.watches.clone(), ..self }
    }

    /// A client that shares no connection with this one. Its I/O runs on the caller's runtime.
    pub(crate) fn separate(&self) -> Result<Self, ApiError> {
        let login = Arc::clone(&self.pool().login);
        let client = Self::new(Arc::clone(&self.logins), login).map_err(|error| ApiError::transport(&*error))?;
        Ok(Self { watches: self.watches.clone(), ..client })
    }

    /// Gives up every connection, because the one of a request sent at `sent` has gone silent. What
    /// kills one unannounced, such as a load balancer's failover, kills the idle ones too.
    pub(crate) fn reconnect(&self, sent: Instant) {
        if self.pool().since > sent {
            return;
        }
        tracing::warn!("a connection to the API server has gone silent; opening new ones");
        let login = Arc::clone(&self.pool().login);
        match Pool::new(login, CancellationToken::new()) {
            Ok(new) => std::mem::replace(&mut *self.pool(), new).replaced.cancel(),
            Err(error) => tracing::warn!(error = error.to_string(), "cannot make a new client"),
        }
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace of the kubeconfig's context, or of the pod that this runs in.
    pub fn default_namespace(&self) -> &str {
        &self.logins.config.default_namespace
    }

    /// Sends `request` and decodes the answer.
    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.send(request).await?)?)
    }

    /// Like [`Self::call`], but asks for the answer in protobuf.
    pub async fn call_protobuf<T: FromProtobuf + DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        match self.exchange(request.protobuf()).await? {
            (body, Encoding::Protobuf) => Ok(T::decode(protobuf::unwrap(&body)?)?),
            (body, Encoding::Json) => Ok(serde_json::from_slice(&body)?),
        }
    }

    /// Sends `request` and returns the answer's bytes.
    pub async fn send(&self, request: Request) -> Result<Bytes, ApiError> {
        Ok(self.exchange(request).await?.0)
    }

    async fn exchange(&self, request: Request) -> Result<(Bytes, Encoding), ApiError> {
        let pool = Arc::clone(&self.pool());
        let exchange = async {
            let (body, encoding) = self.start(&pool, &request).await?;
            Ok((read(body).await?, encoding))
        };
        within_timeout(&pool.replaced, exchange).await
    }

    /// Sends `request` and returns the answer as it arrives.
    pub(crate) async fn open(&self, request: Request) -> Result<Answer, ApiError> {
        let pool = Arc::clone(&self.pool());
        let (body, encoding) = within_timeout(&pool.replaced, self.start(&pool, &request)).await?;
        Ok(Answer { body, encoding, replaced: pool.replaced.clone() })
    }

    async fn start(&self, pool: &Pool, request: &Request) -> Result<(Body, Encoding), ApiError> {
        if !pool.login.has_expired() {
            match start(&pool.inner, request).await {
                Err(error) if error.kind() == ErrorKind::Unauthorized && pool.login.is_renewable() => {}
                answer => return answer,
            }
        }
        // Boxed, so that every other call's future stays small.
        Box::pin(async {
            let failed = |error| ApiError::Transport(format!("cannot renew the kubeconfig's credentials: {error}"));
            start(&self.renew(&pool.login).await.map_err(failed)?.inner, request).await
        })
        .await
    }

    async fn renew(&self, old: &Arc<Login>) -> Result<Arc<Pool>, BoxError> {
        let login = Arc::clone(&self.logins).after(Arc::clone(old)).await?;
        let mut pool = self.pool();
        if !Arc::ptr_eq(&pool.login, &login) {
            *pool = Pool::new(login, pool.replaced.clone())?;
        }
        Ok(Arc::clone(&pool))
    }

    fn pool(&self) -> MutexGuard<'_, Arc<Pool>> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    Json,
    Protobuf,
}

/// An answer that is still arriving.
pub(crate) struct Answer {
    body: Body,
    pub(crate) encoding: Encoding,
    replaced: CancellationToken,
}

impl Answer {
    /// The next bytes, or `None` at the end.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, ApiError> {
        within_timeout(&self.replaced, next_chunk(&mut self.body)).await
    }

    /// Like [`Self::chunk`], for a caller with a time limit of its own.
    pub(crate) async fn chunk_untimed(&mut self) -> Result<Option<Bytes>, ApiError> {
        next_chunk(&mut self.body).await
    }
}

async fn start(client: &kube::Client, request: &Request) -> Result<(Body, Encoding), ApiError> {
    let request = http::Request::builder()
        .method(&request.method)
        .uri([&*request.path, &request.query].concat())
        .header(ACCEPT, request.accept)
        .header(CONTENT_TYPE, request.content_type)
        .body(Body::from(request.body.clone()))
        .map_err(|error| ApiError::transport(&error))?;
    let response = client.send(request).await.map_err(|error| ApiError::transport(&error))?;
    let (head, body) = response.into_parts();
    if head.status.is_success() {
        let media_type = head.headers.get(CONTENT_TYPE);
        let is_protobuf = media_type.is_some_and(|it| it.as_bytes().starts_with(protobuf::MEDIA_TYPE.as_bytes()));
        return Ok((body, if is_protobuf { Encoding::Protobuf } else { Encoding::Json }));
    }
    Err(ApiError::Status(Status::from_response(&head, &read(body).await?)))
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, ApiError> {
    let frame = body.frame().await.transpose().map_err(|error| ApiError::transport(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn read(body: Body) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(|error| ApiError::transport(&error))?.to_bytes())
}

async fn within_timeout<T>(
    replaced: &CancellationToken,
    call: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    // Nearly every call ends during the first sleep, and so never pays for listening to `replaced`.
    let give_up = async {
        sleep(TIMEOUT_AFTER_RECONNECT).await;
        if replaced.run_until_cancelled(sleep(TIMEOUT.saturating_sub(TIMEOUT_AFTER_RECONNECT))).await.is_none() {
            sleep(TIMEOUT_AFTER_RECONNECT).await;
        }
    };
    tokio::select! {
        biased;
        result = call => result,
        () = give_up => Err(ApiError::timed_out()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_ends_soon_after_a_reconnect() {
        for (reconnect_at, expected) in [(20, 23), (500, 70)] {
            let (start, replaced) = (Instant::now(), CancellationToken::new());
            let token = replaced.clone();
            tokio::spawn(async move {
                sleep(Duration::from_secs(reconnect_at)).await;
                token.cancel();
            });
            assert_eq!(within_timeout::<()>(&replaced, std::future::pending()).await, Err(ApiError::timed_out()));
            assert_eq!(start.elapsed().as_secs(), expected);
        }
    }
}
