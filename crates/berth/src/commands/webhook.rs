//! `berth webhook`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use berth_cluster::monitor::Readiness;
use berth_cluster::publish::own_user;
use berth_cluster::{rbac, shutdown};
use berth_webhook::{Options, Tls, Webhook, companion};
use prometheus_client::registry::Registry;

use super::rule_flags::PluginFlags;
use super::tls::TlsFlags;
use crate::server::{ServerFlags, listen_address};
use crate::{Outcome, flags};

const EXAMPLES: &str = "\
Examples:
  # Serve, then have the API server call it
  berth webhook --tls-cert-file tls.crt --tls-private-key-file tls.key
  berth manifests webhooks --url https://berth.example:8443 --ca-file ca.crt | kubectl apply -f -

  # Try the API server's own configuration, and only warn
  berth webhook --tls-cert-file tls.crt --tls-private-key-file tls.key \\
    --admission-control-config-file admission.yaml --enforcement warn";

/// Serve the admission webhook: PodNodeSelector, PodTolerationRestriction and PlacementPolicy
#[derive(clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub(crate) struct Args {
    /// Serve HTTPS here
    #[arg(long, value_name = "ADDR", default_value = ":8443", value_parser = listen_address)]
    listen: SocketAddr,
    /// Also edit the templates of DaemonSets in namespaces labelled berth.dev/companion=enabled, so
    /// that the stock controller picks the right nodes. This needs the RBAC permission to create pods
    #[arg(long)]
    companion: bool,
    /// After SIGTERM, report not ready but take new connections for this long
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = flags::duration)]
    shutdown_delay: Duration,

    #[command(flatten)]
    plugins: PluginFlags,
    #[command(flatten)]
    tls: TlsFlags,
    #[command(flatten)]
    server: ServerFlags,
}

/// One thread serves thousands of reviews a second, and spares the cost of waking another. Large ones get their own.
pub(crate) fn run(args: Args, cluster: &flags::Cluster) -> anyhow::Result<Outcome> {
    args.server.start_logging();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve(args, cluster))?;
    Ok(Outcome::Fine)
}

async fn serve(args: Args, cluster: &flags::Cluster) -> anyhow::Result<()> {
    let tls = args.tls.source()?;
    let tls_permissions = if let Tls::Secret(secret) = &tls { secret.permissions() } else { Vec::new() };
    let options = Options {
        tls,
        settings: args.plugins.settings(),
        config_file: args.plugins.admission_control_config_file,
        config_mounts: args.plugins.mounts,
        enforcement: args.plugins.enforcement,
        daemon_set_controllers: args.plugins.daemonset_controller_user,
        server_minor: None,
        companion: args.companion,
        shutdown_delay: args.shutdown_delay,
    };
    let (mut registry, readiness) = (Registry::default(), Readiness::default());
    let mut webhook = Webhook::new(options, &mut registry)?;
    let shutdown = shutdown::on_signal()?;
    args.server.start_monitor(registry, &readiness).await?;

    let connect = async {
        let client = args.server.connect(cluster, &readiness).await?;
        let companion_permissions = args.companion.then(companion::permissions).unwrap_or_default();
        rbac::require(&client, [berth_webhook::permissions(), companion_permissions, tls_permissions].concat()).await?;
        webhook.read_server_version(&client).await;
        if args.companion {
            // Probes come from this user, so the pod hooks must take it for a DaemonSet controller.
            let prober = own_user(&client).await.context("cannot find out the webhook's own user name")?;
            webhook.add_daemon_set_controller(prober);
        }
        anyhow::Ok(client)
    };
    let Some(client) = shutdown.run_until_cancelled(connect).await.transpose()? else { return Ok(()) };
    let listener = tokio::net::TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {} (--listen)", args.listen))?;
    tracing::info!(address = %listener.local_addr()?, "serving reviews");
    webhook.run(listener, client, readiness, shutdown).await;
    Ok(())
}
