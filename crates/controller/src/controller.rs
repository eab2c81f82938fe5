//! Starts the mode that was asked for.

use std::time::Duration;

use berth_cluster::lease::LeaderGuard;
use berth_cluster::monitor::Readiness;
use berth_cluster::shutdown::Shutdown;
use berth_cluster::{Client, RateLimit, rbac};
use futures_util::future::LocalBoxFuture;
use prometheus_client::registry::Registry;

use crate::announce::announcing;
use crate::rbac::required_permissions;
use crate::runtime::{self, Error, Runtime};
use crate::settings::{Mode, Settings};
use crate::{companion, takeover};

/// A controller that is ready to run.
pub struct Controller {
    /// The API server.
    pub client: Client,
    /// How it decides.
    pub settings: Settings,
    /// Where the lease lives.
    pub own_namespace: String,
    /// How long a silent leader keeps the lease, or `None` to run without an election.
    pub lease_duration: Option<Duration>,
    /// The limit on all calls but watches and their lists, the lease and the check for another controller.
    pub rate_limit: RateLimit,
    /// What it reports on `/metrics`.
    pub metrics: Metrics,
    /// What it reports on `/readyz`.
    pub readiness: Readiness,
    /// Asks it to stop.
    pub shutdown: Shutdown,
}

/// The controller's metrics, of every mode. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    runtime: runtime::Metrics,
    takeover: takeover::Metrics,
    companion: companion::Metrics,
}

impl Metrics {
    /// Adds the metrics to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let all = Self::default();
        all.companion.register(registry);
        all.runtime.register(registry);
        all.takeover.register(registry);
        all
    }
}

impl Controller {
    /// Runs until it is asked to stop.
    pub fn run(self) -> LocalBoxFuture<'static, Result<(), Error>> {
        // An `async fn` is compiled where it is awaited. The box keeps it in this crate, which is optimised for speed.
        Box::pin(self.run_mode())
    }

    async fn run_mode(self) -> Result<(), Error> {
        let Self { client, settings, own_namespace, lease_duration, rate_limit, metrics, readiness, shutdown } = self;
        rbac::require(&client, required_permissions(settings.mode, &own_namespace, lease_duration.is_some())).await?;
        let Metrics { runtime: metrics, takeover, companion } = metrics;
        let runtime = &Runtime { client, settings, own_namespace, rate_limit, metrics, readiness, shutdown };
        match settings.mode {
            Mode::Observe => {
                Box::pin(takeover::observe(runtime, &takeover)).await;
                Ok(())
            }
            Mode::Takeover => {
                let lead = async |guard: &LeaderGuard| {
                    announcing(runtime, guard, &takeover, Box::pin(takeover::lead(runtime, guard, &takeover))).await
                };
                Box::pin(runtime.while_leading(lease_duration, lead)).await
            }
            Mode::Companion => {
                let lead = async |guard: &LeaderGuard| companion::lead(runtime, guard, &companion).await;
                Box::pin(runtime.while_leading(lease_duration, lead)).await
            }
        }
    }
}
