//! The small HTTPS server behind webhooks and the proxy.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::task::Task;
use crate::{Certificate, Port};

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Serves until the task ends, which closes every connection. An `Err` from `handle` closes that one.
pub(crate) async fn serve<F>(
    port: &Port,
    certificate: &Certificate,
    handle: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
) -> Task
where
    F: Future<Output = io::Result<Response<Body>>> + Send + 'static,
{
    let acceptor = acceptor(certificate).expect("our certificates are valid");
    let listener = port.listen().await;
    Task::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            let (stream, _) = listener.accept().await.expect("cannot accept a connection");
            let (acceptor, handle) = (acceptor.clone(), handle.clone());
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                let service = service_fn(|request: Request<hyper::body::Incoming>| async {
                    let (head, body) = request.into_parts();
                    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                    handle(Request::from_parts(head, body)).await
                });
                let stream = TokioIo::new(acceptor.accept(stream).await?);
                http1::Builder::new().serve_connection(stream, service).await.map_err(io::Error::other)
            });
            while connections.try_join_next().is_some() {}
        }
    })
}

fn acceptor(certificate: &Certificate) -> anyhow::Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_slice(certificate.cert_pem.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(certificate.key_pem.as_bytes())?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    Ok(Arc::new(config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?)
        .into())
}

pub(crate) fn json_response(code: u16, body: &Value) -> Response<Body> {
    let body = Full::from(format!("{body}\n")).map_err(|never| match never {}).boxed_unsync();
    let response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json").body(body);
    response.expect("the status code is valid")
}
