//! The leanest HTTPS client: bytes in, bytes out, on one kept-alive HTTP/1.1 connection to loopback.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, ensure};
use berth_testbed::{Ca, Cluster, PATIENCE, Value};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// A server, and how to be let in.
pub(super) struct Endpoint {
    address: SocketAddr,
    tls: TlsConnector,
    headers: HeaderMap,
}

impl Endpoint {
    pub(super) fn new(address: SocketAddr, ca: &Ca) -> anyhow::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes())?)?;
        let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let headers = [(HOST, address.to_string().parse()?), (CONTENT_TYPE, "application/json".parse()?)];
        Ok(Self { address, tls: Arc::new(config).into(), headers: HeaderMap::from_iter(headers) })
    }

    /// The API server, as its administrator.
    pub(super) fn api_server(cluster: &Cluster) -> anyhow::Result<Self> {
        let kubeconfig: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig())?)?;
        let token = kubeconfig["users"][0]["user"]["token"].as_str().context("the kubeconfig has no token")?;
        let mut endpoint = Self::new(cluster.url().trim_start_matches("https://").parse()?, cluster.ca())?;
        endpoint.headers.insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        Ok(endpoint)
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Connection> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let stream = self.tls.connect(self.address.ip().into(), stream).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Connection { sender, headers: self.headers.clone() })
    }

    /// Calls `work` once with each number below `total`, over this many connections at once.
    pub(super) async fn share(
        &self,
        connections: usize,
        total: usize,
        work: impl AsyncFn(&mut Connection, usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let next = AtomicUsize::new(0);
        let worker = async |_| {
            let mut connection = self.connect().await?;
            while let Some(number) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|number| *number < total) {
                work(&mut connection, number).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..connections).map(worker)).await.map(drop)
    }
}

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    headers: HeaderMap,
}

impl Connection {
    /// The body of the reply, which must be a success.
    pub(super) async fn post(&mut self, path: &str, body: impl Into<Bytes>) -> anyhow::Result<Bytes> {
        let mut request = Request::post(path).body(Full::new(body.into()))?;
        request.headers_mut().clone_from(&self.headers);
        let exchange = async {
            self.sender.ready().await?;
            let (head, body) = self.sender.send_request(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            ensure!(head.status.is_success(), "POST {path}: {}: {}", head.status, String::from_utf8_lossy(&body));
            Ok(body)
        };
        tokio::time::timeout(PATIENCE, exchange).await?
    }
}
