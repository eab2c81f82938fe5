//! The controller's metrics. Label values come from fixed sets, or name a DaemonSet that exists.

use std::collections::BTreeMap;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::Mode;
use crate::reconciler::Report;
use crate::records::{DaemonSet, Key};
use crate::task::{FailureKind, Outcome, Task};

type SetLabels = Vec<(&'static str, String)>;

/// The controller's metrics. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    leading: Gauge,
    active: Gauge,
    rival: Gauge,
    calls: Family<[(&'static str, &'static str); 2], Counter>,
    nodes: Family<SetLabels, Gauge>,
    pending: Family<SetLabels, Gauge>,
    probe_refused: Family<SetLabels, Gauge>,
    pub(crate) companion: crate::companion::Metrics,
}

/// Keeps a gauge raised for as long as it lives, however the work that it stands for ends.
pub(super) struct Raised(Gauge);

impl Raised {
    fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    /// Adds the metrics to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let all = Self::default();
        let Self { leading, active, rival, calls, nodes, pending, probe_refused, companion } = all.clone();
        companion.register(registry);
        registry.register("berth_controller_leading", "Whether this replica leads", leading);
        registry.register("berth_controller_active", "Whether this replica is the acting DaemonSet controller", active);
        registry.register("berth_controller_rival", "Whether another DaemonSet controller answers the canary", rival);
        registry.register("berth_controller_calls", "API calls made for DaemonSets", calls);
        registry.register("berth_daemonset_nodes", "A DaemonSet's nodes, by how they stand with admission", nodes);
        registry.register("berth_daemonset_pending_pods", "Pods that are due to be created or deleted", pending);
        registry.register("berth_daemonset_probe_refused", "Whether the last probe was refused", probe_refused);
        all
    }

    pub(super) fn leading(&self) -> Raised {
        Raised::new(&self.leading)
    }

    pub(super) fn active(&self) -> Raised {
        Raised::new(&self.active)
    }

    pub(super) fn rival(&self) -> Raised {
        Raised::new(&self.rival)
    }

    pub(super) fn count(&self, task: &Task, outcome: &Outcome) {
        let outcome = match outcome.as_ref().map_err(|failure| failure.kind) {
            Ok(_) => "ok",
            Err(FailureKind::Refused | FailureKind::NamespaceTerminating) => "refused",
            Err(FailureKind::NotFound | FailureKind::Conflict) => "stale",
            Err(FailureKind::Throttled) => "throttled",
            Err(FailureKind::Unknown) => "unanswered",
        };
        self.calls.get_or_create(&[("call", task.action.name()), ("outcome", outcome)]).inc();
    }

    pub(super) fn reporter(&self, mode: Mode) -> Reporter<'_> {
        Reporter { metrics: self, mode, published: BTreeMap::new() }
    }

    fn series(&self, set: &SetLabels, report: &Report) -> [(&Family<SetLabels, Gauge>, SetLabels, u32); 8] {
        let with = |name, value: &str| [set.as_slice(), &[(name, value.to_owned())]].concat();
        [
            (&self.nodes, with("state", "eligible"), report.eligible),
            (&self.nodes, with("state", "removed"), report.removed),
            (&self.nodes, with("state", "added"), report.added),
            (&self.nodes, with("state", "refused"), report.refused),
            (&self.nodes, with("state", "misscheduled"), report.misscheduled),
            (&self.pending, with("action", "create"), report.to_create),
            (&self.pending, with("action", "delete"), report.to_delete),
            (&self.probe_refused, set.clone(), report.probe_refusal.is_some().into()),
        ]
    }
}

/// Publishes each DaemonSet's report, and withdraws them all when it is dropped.
pub(super) struct Reporter<'a> {
    metrics: &'a Metrics,
    mode: Mode,
    published: BTreeMap<Key, (SetLabels, Report)>,
}

impl Reporter<'_> {
    pub(super) fn update<'s>(&mut self, reports: impl Iterator<Item = (&'s DaemonSet, Report)>) {
        let mut gone = std::mem::take(&mut self.published);
        let mut changed = Vec::new();
        for (set, report) in reports {
            let old = gone.remove(&set.key).map(|(_, old)| old);
            if old.as_ref() != Some(&report) {
                changed.push(set.key.clone());
                if self.mode == Mode::Observe {
                    log(set, old.as_ref(), &report);
                }
            }
            let labels = vec![("namespace", set.key.namespace.to_string()), ("daemonset", set.name.clone())];
            self.published.insert(set.key.clone(), (labels, report));
        }
        // First, because a DaemonSet that was recreated has the labels of the one that is gone.
        for (family, labels, _) in gone.values().flat_map(|(set, report)| self.metrics.series(set, report)) {
            family.remove(&labels);
        }
        let changed = changed.iter().filter_map(|key| self.published.get(key));
        for (family, labels, value) in changed.flat_map(|(set, report)| self.metrics.series(set, report)) {
            family.get_or_create(&labels).set(value.into());
        }
    }
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        self.update(std::iter::empty());
    }
}

fn log(set: &DaemonSet, old: Option<&Report>, new: &Report) {
    let (namespace, daemonset) = (&*set.key.namespace, set.name.as_str());
    // Unless admission had a hand in it, a pending pod is only one that the stock controller has yet to get to.
    let differs = |report: &Report| report.adjustment.is_some() && report.to_create + report.to_delete > 0;
    let known = old.and_then(|old| old.probe_refusal.as_ref());
    if let Some(error) = new.probe_refusal.as_ref().filter(|&error| Some(error) != known) {
        tracing::warn!(namespace, daemonset, error, "the probe was refused");
    }
    if differs(new) {
        let (create, delete, because) = (new.to_create, new.to_delete, new.adjustment.as_deref());
        tracing::info!(namespace, daemonset, create, delete, because, "takeover would change pods");
    } else if old.is_none_or(differs) && new.probe_refusal.is_none() {
        tracing::info!(namespace, daemonset, "takeover would change nothing");
    }
}
