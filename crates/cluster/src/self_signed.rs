//! Trusts an API server whose certificate is itself the kubeconfig's authority.
//!
//! That is what `openssl req -x509` makes, and kubectl accepts it. rustls refuses a server certificate
//! that is marked as an authority, and kube has no option for it short of checking nothing, hence this verifier.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tower::{BoxError, ServiceBuilder};

/// A client for `config`. It is kube's usual one, unless an authority names the server itself.
pub(crate) fn client(config: kube::Config) -> Result<kube::Client, BoxError> {
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).ok();
    let roots: Vec<_> = config.root_cert.iter().flatten().cloned().map(CertificateDer::from).collect();
    let is_direct = config.proxy_url.is_none() && !config.accept_invalid_certs;
    let Some(name) = name.filter(|name| is_direct && roots.iter().any(|root| check_name(root, name).is_ok())) else {
        return Ok(config.try_into()?);
    };

    let mut tls = config.rustls_client_config()?;
    tls.dangerous().set_certificate_verifier(Arc::new(Verifier::new(roots)?));
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let https = https.with_server_name_resolver(FixedServerNameResolver::new(name)).enable_http1().wrap_connector(tcp);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https));
    Ok(kube::Client::new(service, config.default_namespace))
}

fn check_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    verify_server_name(&ParsedCertificate::try_from(certificate)?, name)
}

#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn new(roots: Vec<CertificateDer<'static>>) -> Result<Self, BoxError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        Ok(Self { usual: WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider).build()?, roots })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked first, and have errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.roots.contains(certificate) => {
                check_name(certificate, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn authority(until_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(until_year, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    #[test]
    fn only_the_very_authority_passes_and_only_in_date_and_under_its_name() {
        let (trusted, expired, stranger) = (authority(4000), authority(2000), authority(4000));
        let verifier = Verifier::new(vec![trusted.clone(), expired.clone()]).unwrap();
        let verdict = |certificate, name: &'static str| {
            let verdict =
                verifier.verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], UnixTime::now());
            verdict.map_or_else(|error| error.to_string(), |_| "trusted".into())
        };
        assert_eq!(verdict(&trusted, "127.0.0.1"), "trusted");
        // If rustls ever accepts it by itself, this module can go.
        let usual =
            verifier.usual.verify_server_cert(&trusted, &[], &"127.0.0.1".try_into().unwrap(), &[], UnixTime::now());
        assert!(usual.unwrap_err().to_string().contains("CaUsedAsEndEntity"));
        assert!(verdict(&trusted, "127.0.0.2").contains("not valid for name"));
        assert!(verdict(&expired, "127.0.0.1").contains("expired"));
        assert!(verdict(&stranger, "127.0.0.1").contains("CaUsedAsEndEntity"));
    }
}
