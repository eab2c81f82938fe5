//! Companion mode's metrics.

use std::collections::BTreeSet;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::action::{Action, Task};
use super::reconciler::CompanionReconciler;
use crate::events::Reason;
use crate::runtime::Reporter;
use crate::time::Now;

type StateLabels = [(&'static str, String); 3];

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Metrics {
    states: Family<StateLabels, Gauge>,
    rewrites: Counter,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let Self { states, rewrites } = self.clone();
        registry.register("berth_companion_daemonset_state", "How a template stands with admission", states);
        registry.register("berth_companion_rewrites", "Templates that the controller had rewritten", rewrites);
    }

    pub(super) fn reporter(&self) -> Publisher<'_> {
        Publisher { metrics: self, published: BTreeSet::new() }
    }
}

/// Publishes each DaemonSet's state, and withdraws them all when it is dropped.
pub(super) struct Publisher<'a> {
    metrics: &'a Metrics,
    published: BTreeSet<StateLabels>,
}

impl Reporter<CompanionReconciler> for Publisher<'_> {
    fn on_finished(&mut self, task: &Task) {
        if matches!(&task.action, Action::CreateEvent(event) if event.reason == Reason::TemplateRewritten) {
            self.metrics.rewrites.inc();
        }
    }

    fn report(&mut self, reconciler: &CompanionReconciler, _now: Now) {
        let series = reconciler.states().map(|(namespace, name, state)| {
            [("namespace", namespace), ("daemonset", name), ("state", state.label())].map(|(k, v)| (k, v.to_owned()))
        });
        let series: BTreeSet<_> = series.collect();
        self.published.difference(&series).for_each(|gone| _ = self.metrics.states.remove(gone));
        series.difference(&self.published).for_each(|new| _ = self.metrics.states.get_or_create(new).set(1));
        self.published = series;
    }
}

impl Drop for Publisher<'_> {
    fn drop(&mut self) {
        self.metrics.states.clear();
    }
}
