//! How one DaemonSet stands, for logs and metrics.

use super::state::DaemonSetState;
use crate::takeover::node::{Count, Queue};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) eligible: u32,
    /// Nodes that only admission excludes.
    pub(crate) removed: u32,
    /// Nodes that only admission opens.
    pub(crate) added: u32,
    pub(crate) refused: u32,
    pub(crate) misscheduled: u32,
    /// Creates that wait for neither a budget nor a back-off.
    pub(crate) to_create: u32,
    /// Deletions that wait for neither a budget nor a back-off.
    pub(crate) to_delete: u32,
    pub(crate) adjustment: Option<String>,
    pub(crate) probe_refusal: Option<String>,
}

impl DaemonSetState {
    /// `None` until the first probe has ended.
    pub(crate) fn report(&self) -> Option<Report> {
        let eligible = &self.desired.latest.nodes;
        self.prober.has_probed().then(|| Report {
            eligible: eligible.count,
            removed: eligible.removed.total(),
            added: eligible.added.total(),
            refused: self.nodes.count(Count::Refused),
            misscheduled: self.nodes.count(Count::Misscheduled),
            to_create: self.nodes.queued(Queue::Create),
            to_delete: self.nodes.queued_deletions(Queue::Unbudgeted),
            adjustment: eligible.describe().map(|(summary, cause)| format!("{summary}: {cause}")),
            probe_refusal: self.prober.refusal().map(ToString::to_string),
        })
    }
}
