//! Pure rules about where a pod may run.
//!
//! Nothing here reads a clock, a file or the network, so the controller, the webhook and the
//! command line share one implementation of each rule. Verdicts are plain data: a refusal, an
//! event and a line of an explanation are renderings of the same reason.
//!
//! The types decode straight from Kubernetes JSON and hold only the fields that placement needs.
//! A value that this version does not know, such as a newer operator, is kept as text and matches
//! nothing, so it can never widen where a pod runs.

mod adjustment;
pub mod admission;
pub mod admission_policies;
mod affinity;
mod amount;
pub mod builtin;
pub mod companion;
mod crd;
pub mod daemon;
pub mod decode;
mod eligibility;
pub mod installation;
mod labels;
mod node;
mod owner;
mod pinned;
pub mod policy;
pub mod pool;
pub mod probe;
#[cfg(test)]
mod properties;
pub mod rollout;
mod selector;
mod toleration;
mod value_set;

pub use adjustment::{Adjustment, Admitted};
pub use affinity::{NodeAffinity, Preference, Term};
pub use amount::Amount;
pub use eligibility::{Exclusion, Fit, Placement};
pub use labels::{Labels, format_labels};
pub use node::{Effect, HOSTNAME_LABEL, Node, NodeSpec, Taint};
pub use owner::Owner;
pub use pinned::DaemonPlacement;
pub use selector::{LabelSelector, Operator, Requirement};
pub use toleration::{Toleration, TolerationOperator};
