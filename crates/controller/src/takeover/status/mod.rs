//! A DaemonSet's status: what it should say, and when that is written.

mod conditions;
mod writer;

pub(super) use conditions::Observed;
pub(super) use writer::StatusWriter;
