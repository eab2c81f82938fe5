//! Finds the cluster as kubectl does, and says plainly when there is none.

use std::path::PathBuf;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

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
        let fail = |cause: String| ConnectError::Config { origin: origin.clone(), cause };
        let mut config = config.map_err(&fail)?;
        // kube would repeat a POST after a 504, which can make two pods of one.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        let agent = http::HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")));
        config.headers.push((http::header::USER_AGENT, agent));
        Client::new(config).map_err(|error| fail(error.to_string()))
    }

    /// Builds a client and checks that the server answers it.
    pub async fn connect(&self) -> Result<Client, ConnectError> {
        let client = self.client().await?;
        client.check().await?;
        Ok(client)
    }

    async fn load(&self) -> Result<(String, Result<kube::Config, String>), ConnectError> {
        let listed = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let home = std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        let (origin, file) = match (self.kubeconfig.as_ref(), listed, home.as_ref()) {
            (Some(path), ..) | (None, None, Some(path)) => (path.display().to_string(), Kubeconfig::read_from(path)),
            (None, Some(paths), _) => (paths.display().to_string(), Kubeconfig::read()),
            (None, None, None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
                let config = kube::Config::incluster().map_err(|error| error.to_string());
                return Ok(("the pod's service account".into(), config));
            }
            (None, None, None) => return Err(ConnectError::NoCluster),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = async { kube::Config::from_custom_kubeconfig(file?, &options).await };
        Ok((format!("kubeconfig {origin}"), config.await.map_err(explain)))
    }
}

fn explain(error: KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(error, _) => error.to_string(),
        // The full message quotes the lines around the fault, which may hold a credential.
        KubeconfigError::Parse(error) => error.without_snippet().to_string(),
        KubeconfigError::CurrentContextNotSet => "it has no current context: pass --context".into(),
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        other => other.to_string(),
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
