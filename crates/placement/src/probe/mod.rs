//! The probe: a few trial pods that show what admission does to a DaemonSet's pods.
//!
//! 1. An unpinned pod shows what admission adds.
//! 2. A pod pinned to an eligible node shows which of that reaches real daemon pods. What it shows
//!    beyond that may be meant for its node alone, so a second node must confirm it.
//! 3. If admission undid the pin, a pod with a hostname selector shows whether that would hold.
//!
//! [`Probe`] makes no call itself. The takeover controller, companion mode's hook and `--live` all
//! send the pod that [`Probe::step`] describes and hand the reply to [`Probe::advance`], so they
//! find the same nodes. Only the takeover controller may fall back from dry runs to gated pods.

mod machine;
mod nodes;
mod result;
#[cfg(test)]
mod tests;

pub use machine::{Probe, ProbeOutcome, ProbeStep};
pub use nodes::Nodes;
pub use result::{Pin, ProbeMethod, ProbeResult};
