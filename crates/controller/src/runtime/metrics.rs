//! The metrics that both modes have. Label values come from fixed sets.

use berth_cluster::ErrorKind;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics {
    pub(super) leading: Gauge,
    calls: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let Self { leading, calls } = self.clone();
        registry.register("berth_controller_leading", "Whether this replica leads", leading);
        registry.register("berth_controller_calls", "API calls made for DaemonSets", calls);
    }

    pub(super) fn count_call(&self, call: &'static str, failure: Option<ErrorKind>) {
        let outcome = match failure {
            None => "ok",
            Some(ErrorKind::Refused(_) | ErrorKind::NamespaceTerminating) => "refused",
            Some(ErrorKind::NotFound | ErrorKind::Conflict | ErrorKind::Expired) => "stale",
            Some(ErrorKind::Throttled) => "throttled",
            Some(ErrorKind::Unknown | ErrorKind::Unauthorized) => "unanswered",
        };
        self.calls.get_or_create(&[("call", call), ("outcome", outcome)]).inc();
    }
}

/// Keeps a gauge raised for as long as it lives, however the work that it stands for ends.
pub(crate) struct Raised(Gauge);

impl Raised {
    pub(crate) fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.dec();
    }
}
