//! The admission webhook.
//!
//! ```text
//! server (TLS, time-outs) -> route (limits, metrics) -> admit -> berth_placement's rules
//!                                                         |
//!                    reload (files)        cache (watches) + -> status (writes policy status)
//! ```
//!
//! A review reads only memory, unless it names a namespace or a node that the cache has yet to see.
//! Whatever keeps a review from being decided refuses it. Logs name no part of a pod but its workload.

mod admit;
mod budget;
mod cache;
pub mod companion;
mod coverage;
mod large_reviews;
pub mod manifests;
mod metrics;
mod publish;
mod reload;
mod renewal;
mod review;
mod route;
mod server;
mod status;
mod tls;
mod verdict_log;
mod warning_counts;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::monitor::Readiness;
use berth_cluster::rbac::Permission;
use berth_cluster::shutdown::Shutdown;
use berth_cluster::{Client, Request, Resource};
use berth_placement::admission::Settings;
use berth_placement::installation::{NAMESPACE, SETTINGS_NAME};
use berth_placement::policy::Mode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

pub use renewal::TlsSecret;
pub use tls::{Tls, TlsError, TlsFiles};

use self::admit::Admitter;
use self::budget::Budget;
use self::cache::Cache;
use self::companion::Companion;
use self::large_reviews::LargeReviews;
use self::metrics::Metrics;
use self::publish::Publisher;
use self::reload::{ConfigFile, Reloader};
use self::renewal::Renewer;

/// How the webhook runs.
#[derive(Clone, Debug)]
pub struct Options {
    /// The certificates.
    pub tls: Tls,
    /// The AdmissionConfiguration, if there is one.
    pub config_file: Option<PathBuf>,
    /// The mounts that the paths in that file assume.
    pub config_mounts: Vec<berth_apiserver_config::Mount>,
    /// How the two plugins behave.
    pub settings: Settings,
    /// Whether verdicts take effect or become warnings.
    pub enforcement: Mode,
    /// Users that are DaemonSet controllers, beside the stock one.
    pub daemon_set_controllers: Vec<String>,
    /// Whether DaemonSets' templates are edited. See [`companion`].
    pub companion: bool,
    /// How long to go on taking new connections once asked to stop.
    pub shutdown_delay: Duration,
    /// The API server's minor version, such as 34, once it is known.
    pub server_minor: Option<u32>,
}

/// Why the webhook cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The admission configuration is unusable.
    #[error(transparent)]
    Config(#[from] berth_manifest::Error),
    /// A certificate or key is unusable.
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// The RBAC permissions that the webhook needs.
pub fn permissions() -> Vec<Permission> {
    vec![
        Permission::new(&["get", "list", "watch"], Resource::NAMESPACES),
        Permission::new(&["get", "list", "watch"], Resource::NODES),
        Permission::new(&["list", "watch"], Resource::PLACEMENT_POLICIES),
        Permission::new(&["patch"], Resource::PLACEMENT_POLICIES).subresource("status"),
        Permission::new(&["create"], Resource::SUBJECT_ACCESS_REVIEWS),
    ]
}

/// The permissions that reading its own coverage needs. It runs without them too.
pub fn coverage_permissions() -> Vec<Permission> {
    vec![Permission::new(&["get", "list", "watch"], Resource::MUTATING_WEBHOOKS).only("", manifests::NAME)]
}

/// The permissions that publishing its settings needs, where the ConfigMap exists. It runs without them too.
pub fn publishing_permissions() -> Vec<Permission> {
    vec![Permission::new(&["get", "patch"], Resource::CONFIG_MAPS).only(NAMESPACE, SETTINGS_NAME)]
}

/// The further permissions that checking bindings needs, as a Binding does not show the pod's tolerations.
pub fn binding_permissions() -> Vec<Permission> {
    vec![Permission::new(&["get"], Resource::PODS)]
}

/// A webhook whose files have been read.
pub struct Webhook {
    options: Options,
    metrics: Metrics,
    config: Reloader<ConfigFile>,
    tls: Certificates,
}

enum Certificates {
    Reloaded(Reloader<TlsFiles>),
    Renewed(Box<Renewer>),
}

impl Webhook {
    /// Reads the files, so that a fault in one shows before any cluster is contacted.
    pub fn new(options: Options, registry: &mut Registry) -> Result<Self, StartError> {
        let metrics = Metrics::register(registry);
        let config = Reloader::new(ConfigFile(options.config_file.clone(), options.config_mounts.clone()), &metrics)?;
        let tls = match options.tls.clone() {
            Tls::Files(files) => Certificates::Reloaded(Reloader::new(files, &metrics)?),
            Tls::Secret(secret) => Certificates::Renewed(Box::new(Renewer::new(secret, registry))),
        };
        Ok(Self { options, metrics, config, tls })
    }

    /// Takes `user` for a DaemonSet controller too.
    pub fn add_daemon_set_controller(&mut self, user: String) {
        self.options.daemon_set_controllers.push(user);
    }

    /// Asks the API server for its version, on which a pod's QoS class can depend.
    pub async fn read_server_version(&mut self, client: &Client) {
        let version = client.call::<serde_json::Value>(Request::path("/version")).await;
        let warn =
            |error: &_| tracing::warn!(%error, "cannot read the API server's version; taking it for 1.36 or older");
        let version = version.inspect_err(warn).unwrap_or_default();
        // A managed cluster's may read "34+".
        self.options.server_minor = version["minor"].as_str().and_then(|it| it.trim_end_matches('+').parse().ok());
    }

    /// Serves until `shutdown`, then finishes the reviews in progress.
    pub async fn run(self, listener: TcpListener, client: Client, readiness: Readiness, shutdown: Shutdown) {
        let Self { options, metrics, config, tls } = self;
        let ready = metrics.ready.clone();
        let delay = options.shutdown_delay;
        let cache = Arc::new(Cache::new(client.clone(), metrics.clone()));

        let companion =
            Companion { client: client.clone(), cache: Arc::clone(&cache), enforcement: options.enforcement };
        let companion = options.companion.then_some(companion);
        let (coverage, follow_coverage) = coverage::follow(client.clone());
        let statuses = status::write_forever(
            Arc::clone(&cache),
            client.clone(),
            metrics.clone(),
            options.enforcement,
            coverage.clone(),
        );
        let watches = Arc::clone(&cache).follow(coverage.clone());
        let publisher = Publisher { options: options.clone(), config: config.current(), coverage };
        let admitter =
            Admitter { options, config: config.current(), cache: Arc::clone(&cache), publisher: publisher.clone() };
        let router = Arc::new(route::Router {
            admitter,
            companion,
            budget: Budget::default(),
            large_reviews: LargeReviews::default(),
            metrics: metrics.clone(),
        });

        // These run as tasks of their own, so that a long list or a slow disk does not hold up `accept`.
        let mut background = tokio::task::JoinSet::new();
        let certificates = match tls {
            Certificates::Reloaded(files) => {
                let current = files.current();
                background.spawn(files.run());
                current
            }
            Certificates::Renewed(renewer) => {
                readiness.set_unready("waiting for a certificate that the webhook configurations trust");
                let start = shutdown.run_until_cancelled(Box::pin(renewer.start(client.clone())));
                let Some((current, renewal)) = start.await else { return };
                background.spawn(renewal);
                current
            }
        };
        background.spawn(config.run());
        background.spawn(follow_coverage);
        background.spawn(publisher.run(client.clone(), shutdown.clone()));
        background.spawn(watches);
        background.spawn(statuses);

        let lifetime = async {
            readiness.set_unready("waiting for namespaces, nodes and policies to be listed");
            if shutdown.run_until_cancelled(cache.synced()).await.is_some() {
                tracing::info!("ready");
                readiness.set_ready();
                // A stale watch takes readiness away for a while.
                while !shutdown.is_cancelled() {
                    ready.set(readiness.get().is_ok().into());
                    shutdown.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
                }
            }
            readiness.set_unready("shutting down");
            ready.set(0);
            tokio::time::sleep(delay).await;
        };
        tokio::select! {
            () = server::serve(listener, certificates, router, &shutdown, lifetime) => {}
            // These never return. A process that lost one would apply stale rules for ever.
            Some(Err(failure)) = background.join_next() => std::panic::resume_unwind(failure.into_panic()),
        }
    }
}

/// Runs `work` where it holds up no review.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
