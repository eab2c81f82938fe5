//! Every state that something has had.

use berth_cluster::Version;

use crate::time::Tick;

/// A point in the cluster's history. Many writes may share a time, but none shares a version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) version: Version,
    pub(crate) time: Tick,
}

/// One state, and when it held.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Period<T> {
    pub(crate) state: T,
    pub(crate) start: Moment,
    /// [`Tick::NEVER`] if it still holds.
    pub(crate) end: Tick,
}

pub(crate) struct History<T>(Vec<Period<T>>);

impl<T: Copy> History<T> {
    pub(super) fn new(state: T) -> Self {
        Self(vec![Period { state, start: Moment::default(), end: Tick::NEVER }])
    }

    pub(super) fn push(&mut self, state: T, start: Moment) {
        self.0.last_mut().unwrap().end = start.time;
        self.0.push(Period { state, start, end: Tick::NEVER });
    }

    pub(crate) fn latest(&self) -> T {
        self.0.last().unwrap().state
    }

    pub(crate) fn all(&self) -> &[Period<T>] {
        &self.0
    }

    /// The period in which `version` lies, and every later one.
    pub(crate) fn since(&self, version: Version) -> &[Period<T>] {
        &self.0[self.0.partition_point(|period| period.start.version <= version) - 1..]
    }
}
