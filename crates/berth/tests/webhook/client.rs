//! Talks to the webhook directly, as the API server does.

use std::io;
use std::sync::Arc;

use berth_testbed::*;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::common::*;

pub(crate) const HTTP_1: &str = "http/1.1";
pub(crate) const HTTP_2: &str = "h2";

#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    pub(crate) port: &'a Port,
    pub(crate) trusts: &'a Ca,
    pub(crate) identity: Option<&'a Certificate>,
    pub(crate) protocol: &'a str,
}

impl<'a> Client<'a> {
    pub(crate) fn of(server: &'a Server) -> Self {
        Self { port: &server.port, trusts: &server.ca, identity: None, protocol: HTTP_1 }
    }

    pub(crate) async fn connect(self) -> io::Result<TlsStream<TcpStream>> {
        let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(der(&self.trusts.pem())).unwrap();
        let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let mut config = match self.identity {
            None => builder.with_no_client_auth(),
            Some(Certificate { cert_pem, key_pem, .. }) => {
                let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes()).unwrap();
                builder.with_client_auth_cert(vec![der(cert_pem)], key).unwrap()
            }
        };
        config.alpn_protocols = vec![self.protocol.into()];
        let stream = TcpStream::connect(self.port.address()).await?;
        let name = ServerName::from(self.port.address().ip());
        let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await?;
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(self.protocol.as_bytes()));
        Ok(stream)
    }

    /// The status and the body.
    pub(crate) async fn send(
        self,
        method: Method,
        path: &str,
        body: impl Into<Bytes>,
    ) -> anyhow::Result<(u16, String)> {
        let io = TokioIo::new(self.connect().await?);
        let request = http::Request::builder().method(method).uri(format!("https://{}{path}", self.port.address()));
        let request = request.body(Full::new(body.into()))?;
        let response = if self.protocol == HTTP_2 {
            let (mut sender, connection) = hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        } else {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
            tokio::spawn(connection);
            sender.send_request(request).await?
        };
        Ok((response.status().as_u16(), String::from_utf8(response.collect().await?.to_bytes().into())?))
    }

    /// The `response` to a review.
    pub(crate) async fn ask(self, path: &str, review: &Value) -> anyhow::Result<Value> {
        let (status, body) = self.send(Method::POST, path, review.to_string()).await?;
        anyhow::ensure!(status == 200, "{status}: {body}");
        Ok(serde_json::from_str::<Value>(&body)?["response"].take())
    }
}

/// The review of a pod's creation.
pub(crate) fn review(pod: &Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "4e1c", "operation": "CREATE", "namespace": pod.namespace(), "userInfo": {"username": "tenant"},
        "resource": {"group": "", "version": "v1", "resource": "pods"}, "object": pod, "oldObject": null,
    }})
}
