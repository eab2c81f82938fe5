//! What a piece of work costs the controller and the API server.

use berth_testbed::{Cluster, Process};

use crate::bench::figure::{Figure, Samples};
use crate::bench::usage::{self, CpuClock};

/// The clocks of both processes.
pub(super) struct Meter<'a> {
    api_server: &'a Process,
    server: CpuClock,
    /// Without it, the controller's whole life counts.
    own: Option<CpuClock>,
}

impl<'a> Meter<'a> {
    pub(super) fn start(cluster: &'a Cluster, controller: &Process) -> anyhow::Result<Self> {
        Ok(Self { own: Some(CpuClock::start(controller)?), ..Self::before_launch(cluster)? })
    }

    pub(super) fn before_launch(cluster: &'a Cluster) -> anyhow::Result<Self> {
        let api_server = cluster.api_server();
        usage::reset_peak(api_server)?;
        Ok(Self { api_server, server: CpuClock::start(api_server)?, own: None })
    }
}

/// One contender's samples.
#[derive(Default)]
pub(super) struct Costs {
    pub(super) own: Samples,
    server: Samples,
    both: Samples,
    server_peak: Samples,
}

impl Costs {
    /// Adds what `meter` shows, with its seconds multiplied by `scale`.
    pub(super) fn push(&mut self, meter: &Meter<'_>, controller: &Process, scale: f64) -> anyhow::Result<()> {
        let own = meter.own.as_ref().map_or_else(|| CpuClock::total(controller), CpuClock::elapsed)?;
        let [own, server] = [own, meter.server.elapsed()?].map(|time| time.as_secs_f64() * scale);
        self.own.push(own);
        self.server.push(server);
        self.both.push(own + server);
        self.server_peak.push(usage::peak_mib(meter.api_server)?);
        Ok(())
    }
}

/// The controller's CPU, the API server's, their sum, and the API server's peak memory. `cpu` is such as `CPU, s`.
pub(super) fn figures(work: &str, cpu: &str, peer: &str, [ours, theirs]: &[Costs; 2]) -> [Figure; 4] {
    let figure = |quantity: &str, samples: fn(&Costs) -> &Samples| {
        Figure::new(work, quantity, samples(ours)).against(peer, samples(theirs))
    };
    [
        figure(cpu, |costs| &costs.own),
        figure(&format!("API server {cpu}"), |costs| &costs.server),
        figure(&format!("Combined {cpu}"), |costs| &costs.both),
        figure("API server peak memory, MiB", |costs| &costs.server_peak),
    ]
}
