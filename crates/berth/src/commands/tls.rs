//! The flags that say where the webhook's certificate comes from.

use std::path::PathBuf;
use std::time::Duration;

use berth_placement::admission::{is_namespace, is_subdomain};
use berth_webhook::{Tls, TlsFiles, TlsSecret};

use crate::flags;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub(crate) struct TlsFlags {
    /// The serving certificate in PEM, then any intermediates. It is reloaded when it changes
    #[arg(long, value_name = "FILE", required_unless_present = "tls_secret")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, value_name = "FILE", required_unless_present = "tls_secret")]
    tls_private_key_file: Option<PathBuf>,
    /// Accept only clients with a certificate from one of these authorities [default: any client]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// In place of files: make and renew certificates, keep them in this Secret, which must exist, and
    /// write them to the caBundle of the webhook configurations named berth
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = secret, requires = "tls_host")]
    #[arg(conflicts_with_all = FILES)]
    tls_secret: Option<(String, String)>,
    /// With --tls-secret: the DNS name or IP address at which the API server calls the webhook
    #[arg(long, value_name = "HOST", value_parser = host, conflicts_with_all = FILES)]
    tls_host: Option<String>,
    /// With --tls-secret: how long a certificate lasts. It is renewed after two thirds of that
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = lifetime, conflicts_with_all = FILES)]
    tls_lifetime: Duration,
}

const FILES: [&str; 3] = ["tls_cert_file", "tls_private_key_file", "client_ca_file"];

impl TlsFlags {
    pub(crate) fn source(self) -> anyhow::Result<Tls> {
        match (self.tls_cert_file.zip(self.tls_private_key_file), self.tls_secret.zip(self.tls_host)) {
            (Some((certificate, key)), _) => {
                Ok(Tls::Files(TlsFiles { certificate, key, client_ca: self.client_ca_file }))
            }
            (_, Some(((namespace, name), host))) => {
                Ok(Tls::Secret(TlsSecret { namespace, name, host, lifetime: self.tls_lifetime }))
            }
            (None, None) => {
                anyhow::bail!("pass --tls-cert-file and --tls-private-key-file, or --tls-secret and --tls-host")
            }
        }
    }
}

fn secret(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(namespace, name)| is_namespace(namespace) && is_subdomain(name));
    parts.map(|(namespace, name)| (namespace.into(), name.into())).ok_or("expected NAMESPACE/NAME")
}

fn host(text: &str) -> Result<String, &'static str> {
    let valid = is_subdomain(text) || text.parse::<std::net::IpAddr>().is_ok();
    valid.then(|| text.to_owned()).ok_or("expected a lower-case DNS name or an IP address, with no port")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = flags::duration(text)?;
    if lifetime < Duration::from_secs(30) { Err("expected at least 30s".into()) } else { Ok(lifetime) }
}
