//! Credentials as they were at one moment, and their renewal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::client::ConfigExt;
use kube::client::middleware::AuthLayer;
use kube::config::AuthInfo;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tower::BoxError;

use super::{exec, self_signed};

/// Credentials that are refused sooner than this are wrong, and would be so again.
const SHORTEST_LIFE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Enough for someone to log in with a browser.
const LONGEST_RENEWAL: Duration = Duration::from_mins(5);

/// All that a connection needs. Every client of a process shares one, so that a plugin runs once.
pub(crate) struct Login {
    pub(super) config: kube::Config,
    pub(super) tls: ClientConfig,
    pub(super) auth: Option<AuthLayer>,
    obtained: Instant,
    expires: Option<Timestamp>,
}

impl Login {
    async fn new(mut config: kube::Config) -> Result<Self, BoxError> {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let user = &mut config.auth_info;
        // kube follows a pod's token by itself, but would send the line end of any other file.
        if config.root_cert_file.is_none() {
            read_token_file(user)?;
        }
        let has_own =
            user.token.is_some() || user.client_certificate.is_some() || user.client_certificate_data.is_some();
        let expires = match user.exec.take() {
            Some(plugin) if !has_own => exec::run(&plugin, user).await?,
            _ => None,
        };
        let identity = take_identity(user)?;
        let mut tls = config.rustls_client_config()?;
        if let Some(identity) = identity {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        self_signed::allow(&config, &mut tls)?;
        Ok(Self { auth: config.auth_layer()?, config, tls, obtained: Instant::now(), expires })
    }

    /// Whether fetching the credentials again could give better ones. kube renews an `auth-provider`'s itself.
    pub(crate) fn is_renewable(&self) -> bool {
        self.obtained.elapsed() >= SHORTEST_LIFE && self.config.auth_info.auth_provider.is_none()
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|end| end <= Timestamp::now()) && self.is_renewable()
    }
}

/// The kubeconfig's settings, and the latest login that was made from them.
pub(crate) struct Logins {
    pub(crate) config: kube::Config,
    latest: Mutex<Latest>,
}

struct Latest {
    login: Arc<Login>,
    /// When the last attempt to replace it failed, and why.
    failure: Option<(Instant, String)>,
}

impl Logins {
    pub(crate) async fn start(config: kube::Config) -> Result<(Arc<Self>, Arc<Login>), BoxError> {
        let first = Arc::new(Login::new(config.clone()).await?);
        let latest = Mutex::new(Latest { login: Arc::clone(&first), failure: None });
        Ok((Arc::new(Self { config, latest }), first))
    }

    /// A login that is newer than `old`. Those who wait at the same time share one attempt.
    pub(crate) async fn after(self: Arc<Self>, old: Arc<Login>) -> Result<Arc<Login>, BoxError> {
        // As a task, so that a slow plugin outlasts the time limit of the call that needed it.
        tokio::spawn(async move {
            let mut latest = self.latest.lock().await;
            let has_just_failed = latest.failure.as_ref().is_some_and(|(at, _)| at.elapsed() < RETRY_AFTER);
            if Arc::ptr_eq(&latest.login, &old) && !has_just_failed {
                let attempt = timeout(LONGEST_RENEWAL, Login::new(self.config.clone())).await;
                match attempt.unwrap_or_else(|_| Err("its exec plugin did not end".into())) {
                    Ok(login) => *latest = Latest { login: Arc::new(login), failure: None },
                    Err(error) => latest.failure = Some((Instant::now(), error.to_string())),
                }
            }
            latest
                .failure
                .as_ref()
                .map_or_else(|| Ok(Arc::clone(&latest.login)), |(_, cause)| Err(cause.as_str().into()))
        })
        .await?
    }
}

/// The file wins over `token`, if it can be read.
fn read_token_file(user: &mut AuthInfo) -> Result<(), BoxError> {
    let Some(file) = user.token_file.take() else { return Ok(()) };
    match std::fs::read_to_string(&file) {
        Ok(token) => user.token = Some(token.trim().into()),
        Err(_) if user.token.is_some() => {}
        Err(error) => return Err(format!("cannot read its tokenFile {file}: {error}").into()),
    }
    Ok(())
}

/// kube would have rustls parse the certificate, which it cannot for X.509 version 1. That is the server's job.
fn take_identity(user: &mut AuthInfo) -> Result<Option<CertifiedKey>, BoxError> {
    let read = |field: &str, data: Option<&str>, file: Option<String>| {
        let pem = match (data, file) {
            (Some(data), _) => BASE64_STANDARD.decode(data).map_err(|_| format!("its {field}-data is not Base64")),
            (None, Some(file)) => std::fs::read(&file).map_err(|error| format!("cannot read {file}: {error}")),
            (None, None) => return Ok(None),
        };
        pem.map(Some)
    };
    let (certificate, key) = (user.client_certificate_data.take(), user.client_key_data.take());
    let certificate = read("client-certificate", certificate.as_deref(), user.client_certificate.take())?;
    let key = read("client-key", key.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let Some(certificate) = certificate else { return Ok(None) };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&certificate).flatten().collect();
    if chain.is_empty() {
        return Err("its client-certificate holds no certificate in PEM".into());
    }
    let key = PrivateKeyDer::from_pem_slice(&key.unwrap_or_default());
    let key = key.map_err(|_| "its client-certificate needs a client-key, in PEM and unencrypted")?;
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key);
    let key = key.map_err(|_| "its client-key must be RSA of 2,048 bits or more, ECDSA or Ed25519")?;
    Ok(Some(CertifiedKey::new(chain, key)))
}
