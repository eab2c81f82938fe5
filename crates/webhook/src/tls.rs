//! The serving certificate, and the authority for clients' certificates.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::TlsSecret;
use crate::reload::Source;

/// Where the serving certificate comes from.
#[derive(Clone, Debug)]
pub enum Tls {
    /// Files that something else renews.
    Files(TlsFiles),
    /// The webhook itself.
    Secret(TlsSecret),
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The serving certificate, then any intermediates.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// If given, clients must present a certificate that one of these authorities signed.
    pub client_ca: Option<PathBuf>,
}

/// A certificate or key that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// The file cannot be read as text.
    #[error(transparent)]
    Unreadable(#[from] berth_manifest::Error),
    /// The file, and what is wrong with its contents.
    #[error("{}: {}", .0.display(), .1)]
    Unusable(PathBuf, String),
}

impl TlsError {
    fn new(file: &Path, cause: impl Display) -> Self {
        Self::Unusable(file.to_owned(), cause.to_string())
    }
}

impl Source for TlsFiles {
    const NAME: &str = "certificates";
    type Value = ServerConfig;
    type Error = TlsError;

    fn roots(&self) -> Vec<PathBuf> {
        [&self.certificate, &self.key].into_iter().chain(&self.client_ca).cloned().collect()
    }

    fn load(&self, _: &mut Vec<PathBuf>) -> Result<ServerConfig, TlsError> {
        let chain = certificates(&self.certificate)?;
        let key = read_pem::<PrivateKeyDer>(&self.key, "unencrypted private key")?.swap_remove(0);
        let clients = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(file) => {
                let mut roots = RootCertStore::empty();
                for authority in certificates(file)? {
                    roots.add(authority).map_err(|error| TlsError::new(file, error))?;
                }
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider())
                    .build()
                    .map_err(|error| TlsError::new(file, error))?
            }
        };
        server_config(chain, key, clients).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                TlsError::new(&self.key, format!("this is not the key of {}", self.certificate.display()))
            }
            rustls::Error::InvalidCertificate(_) => TlsError::new(&self.certificate, error),
            _ => TlsError::new(&self.key, error),
        })
    }
}

pub(crate) fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_client_cert_verifier(clients).with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub(crate) fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    read_pem(file, "certificate")
}

/// The one or more objects of a kind in `file`.
fn read_pem<T: PemObject>(file: &Path, kind: &str) -> Result<Vec<T>, TlsError> {
    let text = berth_manifest::read_text(file)?;
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, pem::Error>>() {
        Ok(found) if found.is_empty() => Err(TlsError::new(file, format!("it holds no {kind} in PEM format"))),
        Ok(found) => Ok(found),
        // The parser's own message can quote the file.
        Err(_) => Err(TlsError::new(file, "a PEM block is damaged or cut short")),
    }
}
