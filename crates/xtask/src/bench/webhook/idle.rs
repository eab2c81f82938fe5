//! A webhook that does nothing: it finds the review's UID and admits, perhaps with a fixed patch. None can be quicker.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    tls_cert_file: PathBuf,
    #[arg(long)]
    tls_private_key_file: PathBuf,
    /// A JSON patch for every answer on /mutate
    #[arg(long)]
    patch: Option<String>,
}

pub(in crate::bench) async fn serve(args: &Args) -> anyhow::Result<Infallible> {
    let chain = vec![CertificateDer::from_pem_file(&args.tls_cert_file)?];
    let key = PrivateKeyDer::from_pem_file(&args.tls_private_key_file)?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config =
        config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind(args.listen).await?);
    let fields = |patch| format!(r#","patchType":"JSONPatch","patch":"{}""#, BASE64_STANDARD.encode(patch));
    let patch: &str = args.patch.as_ref().map(fields).unwrap_or_default().leak();
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let handshake = acceptor.accept(stream);
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            auto::Builder::new(TokioExecutor::new())
                .serve_connection(stream, service_fn(|request| admit(request, patch)))
                .await
        });
    }
}

async fn admit(request: Request<Incoming>, patch: &str) -> anyhow::Result<Response<Full<Bytes>>> {
    let patch = if request.uri().path() == "/mutate" { patch } else { "" };
    let body = request.into_body().collect().await?.to_bytes();
    // The API server puts the review's own UID before any other.
    let uid = str::from_utf8(&body)?.split_once(r#""uid":""#).and_then(|(_, rest)| rest.split('"').next());
    let response = format!(r#"{{"uid":"{}","allowed":true{patch}}}"#, uid.context("the review has no UID")?);
    let review = format!(r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{response}}}"#);
    Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(review.into())?)
}
