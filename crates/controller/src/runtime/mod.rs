//! The I/O that both modes share: leader election, the watches on policies, and the loop that drives a reconciler.

mod environment;
mod event_loop;
mod executor;
mod leadership;
mod metrics;
mod policy_watch;

pub use environment::Error;
pub(crate) use environment::{Ending, LEASE, Runtime};
pub(crate) use event_loop::Reporter;
pub(crate) use executor::Call;
pub(crate) use metrics::{Metrics, Raised};
pub(crate) use policy_watch::{policy_changes, policy_resources};
