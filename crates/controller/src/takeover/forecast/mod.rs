//! What takeover would do to one DaemonSet, found by running the real reconciler to its end on a copy.
//!
//! The copy is probed as the real DaemonSet last was, and each of its pods becomes available at once.

mod copy;
mod outcome;
mod run;

pub use outcome::Forecast;
pub(super) use run::forecast;
