//! Takeover mode: Berth is the cluster's DaemonSet controller.
//!
//! Each layer uses only those below it:
//!
//! ```text
//! run, preflight, stock_detector, requests, metrics, rollout_policy_io   the I/O that is particular to this mode
//! forecast/      runs a reconciler on a copy, for observe mode and `berth preflight`
//! reconciler     routes each change to the DaemonSets that it concerns
//! daemon_set/    one DaemonSet: chooses its next call, and learns from the response
//! status/        its counts and conditions
//! rollout/       its stages: the stored record, and when it advances or fails
//! node/          one DaemonSet on one node: the plan, pod deletion, the rollout budget, and their index
//! desired/       the revision that each node should run, and the nodes that are eligible for it
//! probing/       when a revision is probed, and the result that holds in between
//! revisions      which ControllerRevision is current, and the writes that they need
//! caches         nodes, DaemonSets, pods and revisions; and in rollout_policies, the RolloutPolicies
//! interner       what cached pods share
//! ```

pub(crate) mod action;
mod caches;
mod context;
mod daemon_set;
mod desired;
mod forecast;
mod interner;
mod metrics;
mod multiset;
mod node;
mod preflight;
mod probe_queue;
mod probing;
pub(crate) mod reconciler;
mod requests;
mod revisions;
mod rollout;
pub(crate) mod rollout_policies;
mod rollout_policy_io;
mod run;
mod serial_retry;
mod status;
mod stock_detector;

pub use forecast::Forecast;
pub(crate) use metrics::Metrics;
pub use preflight::{DaemonSetForecast, Preflight};
pub(crate) use run::{lead, observe};
