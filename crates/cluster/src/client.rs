//! Sends requests, once each.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::DeserializeOwned;

use crate::{ApiError, Request, Status};

/// Longer than the API server's own limit of 60 s, so that its verdict arrives first.
const TIMEOUT: Duration = Duration::from_secs(70);

/// A connection to one API server. Clones share it.
#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    server: Arc<str>,
}

impl Client {
    pub(crate) fn new(inner: kube::Client, server: &str) -> Self {
        Self { inner, server: server.into() }
    }

    /// The server's URL.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// The namespace of the kubeconfig's context, or of the pod that this runs in.
    pub fn default_namespace(&self) -> &str {
        self.inner.default_namespace()
    }

    /// Sends `request` and decodes the answer.
    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        Ok(serde_json::from_slice(&self.send(request).await?)?)
    }

    /// Sends `request` and returns the answer's bytes.
    pub async fn send(&self, request: Request) -> Result<Bytes, ApiError> {
        within_timeout(async { read(self.start(request).await?).await }).await
    }

    /// Sends `request` and returns the answer as it arrives.
    pub(crate) async fn open(&self, request: Request) -> Result<Body, ApiError> {
        within_timeout(self.start(request)).await
    }

    async fn start(&self, request: Request) -> Result<Body, ApiError> {
        let request = http::Request::builder()
            .method(request.method)
            .uri(request.path + &request.query)
            .header(ACCEPT, request.accept)
            .header(CONTENT_TYPE, request.content_type)
            .body(Body::from(request.body))
            .map_err(|error| ApiError::transport(&error))?;
        let response = self.inner.send(request).await.map_err(|error| ApiError::transport(&error))?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(ApiError::Status(Status::from_response(&head, &read(body).await?)))
    }
}

async fn read(body: Body) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(|error| ApiError::transport(&error))?.to_bytes())
}

async fn within_timeout<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    tokio::time::timeout(TIMEOUT, call).await.unwrap_or_else(|_| Err(ApiError::timed_out()))
}
