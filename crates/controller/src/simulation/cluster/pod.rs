//! A pod, and what has happened to it.

use std::fmt;

use berth_cluster::Version;
use berth_placement::Placement;
use jiff::Timestamp;

use super::admission::Policy;
use super::history::Moment;
use super::node::NodeId;
use super::pod_summary::Summary;
use super::templates::Variant;
use super::watches::Delivered;
use crate::objects::{ControllerRef, Pod};

#[derive(Clone)]
pub(crate) struct TruePod {
    pub(crate) record: Pod,
    pub(crate) spec: Placement,
    pub(crate) set: usize,
    /// The node that it is bound to, or else made for.
    pub(crate) node: Option<NodeId>,
    pub(crate) variant: Variant,
    /// What admission added to it.
    pub(crate) policy: Policy,
    /// Whether its template or admission has made it tolerate the taint for good.
    pub(crate) tolerates_taint: bool,
    /// When it was admitted. A copy counts as its original.
    pub(crate) created: Moment,
    pub(crate) bound: Option<Version>,
    /// Since when it has had an owner, unless it is an orphan.
    pub(crate) owned: Option<Version>,
    /// When it failed, succeeded or was deleted.
    pub(crate) ended: Option<Version>,
    pub(crate) ready: Vec<ReadyPeriod>,
    /// What the oracle has charged it to.
    pub(crate) charge: Option<Charge>,
    /// How far the watches had got when status last said that it is held among many relabelled nodes.
    pub(crate) reported_held: Option<Delivered>,
}

#[derive(Clone, Copy)]
pub(crate) struct ReadyPeriod {
    pub(crate) since: Timestamp,
    pub(crate) start: Version,
    pub(crate) end: Option<Version>,
}

/// The budget that a pod uses up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charge {
    /// It was created beside an available pod.
    Surge,
    /// It was deleted, and only a rollout could account for that.
    Rollout,
    /// It was deleted, and only admission's exclusion of its node could account for that.
    Eviction,
}

impl TruePod {
    pub(crate) fn is_running(&self) -> bool {
        self.bound.is_some() && self.ended.is_none()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_running() && self.record.ready.is_some()
    }

    /// Whether it has been running from `version` until now.
    pub(crate) fn has_run_since(&self, version: Version) -> bool {
        self.is_running() && self.bound <= Some(version)
    }

    /// Brings its past up to date with a record that has just been written.
    pub(super) fn note_write(&mut self) {
        let Pod { version, ready, .. } = self.record;
        self.bound = self.bound.or(self.record.is_bound().then_some(version));
        self.owned = self.owned.or(Some(version)).filter(|_| self.record.controller != ControllerRef::None);
        self.ended = self.ended.or((!self.record.is_live()).then_some(version));
        let open = self.ready.last_mut().filter(|period| period.end.is_none());
        match (open, ready.filter(|_| self.ended.is_none())) {
            (Some(period), None) => period.end = Some(version),
            (None, Some(since)) => self.ready.push(ReadyPeriod { since, start: version, end: None }),
            _ => {}
        }
    }
}

impl fmt::Display for TruePod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { record, variant, policy, .. } = self;
        write!(f, "{} ({variant:?}, {policy:?})", Summary(record))
    }
}
