//! What the long-running commands have in common: logs, the monitoring port and the first connection to the API server.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::Context;
use berth_cluster::Client;
use berth_cluster::monitor::{self, Readiness};
use prometheus_client::registry::Registry;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Operation")]
pub(crate) struct ServerFlags {
    /// Serve /metrics, /livez and /readyz here, such as 127.0.0.1:8080 or :8080 [default: no port]
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    metrics_listen: Option<SocketAddr>,
    /// The least severe level to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// How log lines are written
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// How long to wait at start-up for an API server that is down. Later outages are waited out
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    startup_timeout: Duration,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl ServerFlags {
    /// Sends logs to standard error. Dependencies stay silent: their debug lines hold request bodies.
    pub(crate) fn start_logging(&self) {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(Targets::new().with_target("berth", self.log_level)).init();
    }

    /// Opens the monitoring port, if one was asked for, and serves it in the background.
    pub(crate) async fn start_monitor(&self, registry: Registry, readiness: &Readiness) -> anyhow::Result<()> {
        if let Some(address) = self.metrics_listen {
            let listener = tokio::net::TcpListener::bind(address).await;
            let listener = listener.with_context(|| format!("cannot listen on {address} (--metrics-listen)"))?;
            tracing::info!(address = %listener.local_addr()?, "serving metrics");
            tokio::spawn(monitor::serve(listener, registry, readiness.clone()));
        }
        Ok(())
    }

    /// Connects, giving an API server that is down some time to come up.
    pub(crate) async fn connect(&self, cluster: &flags::Cluster, readiness: &Readiness) -> anyhow::Result<Client> {
        let client = cluster.access().client().await?.reporting_to(readiness);
        client.wait_until_reachable(self.startup_timeout).await?;
        Ok(client)
    }
}

/// Parses `HOST:PORT`, or `:PORT` for every interface as Kubernetes' own flags do.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let full = match text.split_once(':') {
        // On Linux this takes IPv4 too.
        Some(("", port)) if UdpSocket::bind("[::1]:0").is_ok() => format!("[::]:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    full.parse().map_err(|_| "expected an address such as 127.0.0.1:8080, [::1]:8080 or :8080".to_owned())
}
