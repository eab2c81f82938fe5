//! Trusts an API server whose certificate is itself the kubeconfig's authority.
//!
//! That is what `openssl req -x509` makes, and kubectl accepts it. rustls refuses a server certificate
//! that is marked as an authority, and kube has no option for it short of checking nothing, hence this verifier.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tower::BoxError;

/// Puts this verifier into `tls`, if one of the authorities in `config` names the server itself.
pub(super) fn allow(config: &kube::Config, tls: &mut ClientConfig) -> Result<(), BoxError> {
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']));
    let roots: Vec<_> = config.root_cert.iter().flatten().cloned().map(CertificateDer::from).collect();
    let is_own_authority = name.is_ok_and(|name| roots.iter().any(|root| check_name(root, &name).is_ok()));
    if is_own_authority && !config.accept_invalid_certs {
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier::new(roots)?));
    }
    Ok(())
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
