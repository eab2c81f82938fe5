//! `berth controller`.

use std::time::Duration;

use berth_cluster::monitor::Readiness;
use berth_cluster::{RateLimit, shutdown};
use berth_controller::{Controller, Metrics, Settings};
use clap::ArgAction;
use prometheus_client::registry::Registry;
use tokio::runtime::LocalOptions;

use crate::server::ServerFlags;
use crate::{Outcome, flags};

/// Run the DaemonSet controller that picks nodes from the pod as admission leaves it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # See what would change. This stores nothing, so it is safe on any cluster.
  berth controller --mode observe

  # Take over, once -daemonset is added to the present list in kube-controller-manager's --controllers.
  berth controller --mode takeover

  # On a managed cluster, for namespaces labelled berth.dev/companion=enabled.
  berth controller --mode companion")]
pub(crate) struct Args {
    /// What to do
    #[arg(long)]
    mode: Mode,
    /// Elect one leader among replicas, on the Lease berth-controller
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    leader_elect: bool,
    /// How long a silent leader keeps the lease
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = at_least_a_second)]
    leader_elect_lease_duration: Duration,
    /// Where the lease lives [default: the pod's namespace, else kube-system]
    #[arg(long, value_name = "NAMESPACE")]
    own_namespace: Option<String>,
    /// The most API calls a second, watches aside; 0 is unlimited
    #[arg(long, value_name = "N", default_value_t = 50)]
    kube_api_qps: u32,
    /// The most API calls in a burst [default: twice --kube-api-qps]
    #[arg(long, value_name = "N")]
    kube_api_burst: Option<u32>,
    /// How often to probe admission when nothing is known to have changed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = at_least_a_second)]
    probe_interval: Duration,
    /// What becomes of a running pod when only admission excludes its node [default: hold]
    ///
    /// Companion mode takes `evict`, its default, and `hold`
    #[arg(long, value_name = "ACTION")]
    on_policy_change: Option<OnPolicyChange>,
    /// How long a narrower probe result must stand before pods are removed for it
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = flags::duration)]
    evict_delay: Duration,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// Replace the stock DaemonSet controller
    Takeover,
    /// Work beside the stock controller, with `berth webhook --companion`, by editing templates
    Companion,
    /// Store nothing, and report in logs and metrics what takeover would do differently
    Observe,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum OnPolicyChange {
    /// Let it run, through rollouts too, until the rule is mended or `berth evict` removes it
    Hold,
    /// Let it run until the first rollout after --evict-delay
    Keep,
    /// Delete it after --evict-delay, at most maxUnavailable at a time
    Evict,
}

impl From<OnPolicyChange> for berth_controller::OnPolicyChange {
    fn from(action: OnPolicyChange) -> Self {
        match action {
            OnPolicyChange::Hold => Self::Hold,
            OnPolicyChange::Keep => Self::Keep,
            OnPolicyChange::Evict => Self::Evict,
        }
    }
}

fn at_least_a_second(text: &str) -> Result<Duration, String> {
    let duration = flags::duration(text)?;
    if duration < Duration::from_secs(1) { Err("expected at least 1s".into()) } else { Ok(duration) }
}

impl Args {
    fn settings(&self) -> anyhow::Result<Settings> {
        let default = if self.mode == Mode::Companion { OnPolicyChange::Evict } else { OnPolicyChange::Hold };
        let on_policy_change = self.on_policy_change.unwrap_or(default);
        anyhow::ensure!(
            self.mode == Mode::Takeover || [default, OnPolicyChange::Hold].contains(&on_policy_change),
            "this --on-policy-change applies only to --mode takeover"
        );
        Ok(Settings {
            mode: match self.mode {
                Mode::Takeover => berth_controller::Mode::Takeover,
                Mode::Companion => berth_controller::Mode::Companion,
                Mode::Observe => berth_controller::Mode::Observe,
            },
            probe_interval: self.probe_interval,
            on_policy_change: on_policy_change.into(),
            evict_delay: self.evict_delay,
        })
    }
}

/// One thread is enough for the largest cluster, and spares the cost of waking another.
pub(crate) fn run(args: Args, cluster: &flags::Cluster) -> anyhow::Result<Outcome> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    runtime.block_on(serve(args, cluster))
}

async fn serve(args: Args, cluster: &flags::Cluster) -> anyhow::Result<Outcome> {
    let settings = args.settings()?;
    args.server.start_logging();
    let shutdown = shutdown::on_signal()?;
    let (mut registry, readiness) = (Registry::default(), Readiness::default());
    let metrics = Metrics::register(&mut registry);
    args.server.start_monitor(registry, &readiness).await?;
    let Some(client) = shutdown.run_until_cancelled(args.server.connect(cluster, &readiness)).await else {
        return Ok(Outcome::Fine);
    };
    let qps = args.kube_api_qps;
    let controller = Controller {
        client: client?,
        settings,
        own_namespace: args.own_namespace.unwrap_or_else(flags::own_namespace),
        lease_duration: args.leader_elect.then_some(args.leader_elect_lease_duration),
        rate_limit: RateLimit::new(qps, args.kube_api_burst.unwrap_or(qps.saturating_mul(2))),
        metrics,
        readiness,
        shutdown,
    };
    // Unlike the main future, a task is resumed without a system call to look for other events.
    tokio::task::spawn_local(controller.run()).await??;
    Ok(Outcome::Fine)
}
