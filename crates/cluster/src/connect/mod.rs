//! Finds the cluster as kubectl does, and says plainly when there is none.

mod exec;
mod kubeconfig;
mod login;
mod self_signed;
mod transport;

use std::path::PathBuf;
use std::time::Duration;

use tower::BoxError;

pub(crate) use self::login::{Login, Logins};
use crate::{ApiError, Client, ErrorKind, Request};

/// Which cluster to use.
#[derive(Clone, Debug, Default)]
pub struct Access {
    /// A kubeconfig file. Without it: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// A context other than the current one.
    pub context: Option<String>,
}

/// Why there is no cluster to talk to.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// Nothing names a cluster.
    #[error("no cluster is configured: pass --kubeconfig, set KUBECONFIG, or run in a pod")]
    NoCluster,
    /// The kubeconfig or the service account cannot be used.
    #[error("cannot use {origin}: {cause}")]
    Config {
        /// The file, or where else the settings came from.
        origin: String,
        /// What is wrong with them.
        cause: String,
    },
    /// The server does not answer.
    #[error("cannot reach the API server at {server}: {cause}")]
    Unreachable {
        /// Its URL.
        server: String,
        /// What happened.
        cause: String,
    },
    /// The server does not know who we are.
    #[error("the API server at {0} does not accept the credentials: check the kubeconfig's user")]
    Unauthorized(String),
}

impl Access {
    /// Builds a client without contacting the server.
    pub async fn client(&self) -> Result<Client, ConnectError> {
        let (origin, config) = self.load().await?;
        let fail = |cause: BoxError| ConnectError::Config { origin: origin.clone(), cause: cause.to_string() };
        let mut config = config.map_err(&fail)?;
        let agent = http::HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        let (logins, login) = Logins::start(config).await.map_err(&fail)?;
        Client::new(logins, login).map_err(fail)
    }

    /// Builds a client and checks that the server answers it.
    pub async fn connect(&self) -> Result<Client, ConnectError> {
        let client = self.client().await?;
        client.check().await?;
        Ok(client)
    }

    async fn load(&self) -> Result<(String, Result<kube::Config, BoxError>), ConnectError> {
        let listed = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let home = std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        let (origin, files) = match (self.kubeconfig.clone(), listed, home) {
            (Some(path), ..) | (None, None, Some(path)) => (path.display().to_string(), vec![path]),
            (None, Some(paths), _) => {
                let (found, missing): (Vec<_>, _) = std::env::split_paths(&paths).partition(|path| path.exists());
                // A list may name files that do not exist. If none does, reading one gives the error.
                (paths.display().to_string(), if found.is_empty() { missing } else { found })
            }
            (None, None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                return Ok(("the pod's service account".into(), kube::Config::incluster().map_err(Into::into)));
            }
            (None, None, None) => return Err(ConnectError::NoCluster),
        };
        Ok((format!("kubeconfig {origin}"), kubeconfig::load(&files, self.context.as_deref()).await))
    }
}

impl Client {
    /// Checks that the server answers and accepts our credentials.
    pub async fn check(&self) -> Result<(), ConnectError> {
        let server = self.server().to_owned();
        match self.send(Request::path("/api")).await {
            Ok(_) => Ok(()),
            // Not 403: a server that is starting forbids everything until it has read its RBAC rules.
            Err(error) if error.kind() == ErrorKind::Unauthorized => Err(ConnectError::Unauthorized(server)),
            Err(ApiError::Transport(cause)) => Err(ConnectError::Unreachable { server, cause }),
            Err(ApiError::Status(status)) if status.code == 400 && server.starts_with("http:") => {
                Err(ConnectError::Unreachable {
                    server,
                    cause: "the kubeconfig's server needs https:// before it".into(),
                })
            }
            Err(error) => Err(ConnectError::Unreachable { server, cause: error.to_string() }),
        }
    }

    /// Like [`Self::check`], but gives a server that is down `patience` to come up.
    pub async fn wait_until_reachable(&self, patience: Duration) -> Result<(), ConnectError> {
        let start = tokio::time::Instant::now();
        let mut announced = false;
        loop {
            match self.check().await {
                Err(error @ ConnectError::Unreachable { .. }) if start.elapsed() < patience => {
                    if !std::mem::replace(&mut announced, true) {
                        tracing::warn!("{error}; trying for {} s", patience.as_secs());
                    }
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                result => return result,
            }
        }
    }
}
