//! One DaemonSet and all that belongs to it.
//!
//! `state` takes in changes, `next_action` chooses the next call, and `responses` learns from what came of it.

mod adoption;
mod new_pods;
mod next_action;
mod probe_inputs;
mod report;
mod responses;
mod slow_start;
mod state;

pub(super) use report::Report;
pub(super) use state::DaemonSetState;
