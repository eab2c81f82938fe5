//! The metrics of takeover and observe mode. Label values come from fixed sets, or name a DaemonSet that exists.

use std::collections::BTreeMap;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::daemon_set::Report;
use super::reconciler::TakeoverReconciler;
use crate::objects::{DaemonSet, Key};
use crate::runtime::{Raised, Reporter};
use crate::settings::Mode;
use crate::time::Now;

type SetLabels = Vec<(&'static str, String)>;

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics {
    active: Gauge,
    pub(super) other_controller: Gauge,
    nodes: Family<SetLabels, Gauge>,
    pending: Family<SetLabels, Gauge>,
    probe_refused: Family<SetLabels, Gauge>,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let Self { active, other_controller, nodes, pending, probe_refused } = self.clone();
        registry.register("berth_controller_active", "Whether this replica is the acting DaemonSet controller", active);
        registry.register(
            "berth_controller_rival",
            "Whether another DaemonSet controller is running",
            other_controller,
        );
        registry.register("berth_daemonset_nodes", "A DaemonSet's nodes, by how they stand with admission", nodes);
        registry.register("berth_daemonset_pending_pods", "Pods that are due to be created or deleted", pending);
        registry.register("berth_daemonset_probe_refused", "Whether the last probe was refused", probe_refused);
    }

    pub(super) fn reporter(&self, mode: Mode) -> Publisher<'_> {
        Publisher { metrics: self, mode, active: None, published: BTreeMap::new() }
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
pub(super) struct Publisher<'a> {
    metrics: &'a Metrics,
    mode: Mode,
    active: Option<Raised>,
    published: BTreeMap<Key, (SetLabels, Report)>,
}

impl Reporter<TakeoverReconciler> for Publisher<'_> {
    fn on_synced(&mut self) {
        self.active = (self.mode == Mode::Takeover).then(|| Raised::new(&self.metrics.active));
    }

    fn report(&mut self, reconciler: &TakeoverReconciler, _now: Now) {
        self.update(reconciler.reports());
    }
}

impl Publisher<'_> {
    fn update<'s>(&mut self, reports: impl Iterator<Item = (&'s DaemonSet, Report)>) {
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
        // Removals come first, because a DaemonSet that was recreated has the labels of the one that is gone.
        for (family, labels, _) in gone.values().flat_map(|(set, report)| self.metrics.series(set, report)) {
            family.remove(&labels);
        }
        let changed = changed.iter().filter_map(|key| self.published.get(key));
        for (family, labels, value) in changed.flat_map(|(set, report)| self.metrics.series(set, report)) {
            family.get_or_create(&labels).set(value.into());
        }
    }
}

impl Drop for Publisher<'_> {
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
