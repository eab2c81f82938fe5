//! Where pods land, and why: the work behind `berth plan`, `berth explain`, `berth audit` and `berth evict`.
//!
//! ```text
//! files, cluster ──read──▶ inventory ──▶ model, or a dry run ──▶ admission ──▶ node index ──▶ report
//! ```
//!
//! The rules themselves are in `berth_placement`. Only `evict/remove.rs` writes to a cluster, and what
//! cannot be known is said in the report, never guessed silently. The reports' serialized form is a promise to users.

mod admission;
mod audit;
mod caveats;
mod daemon_rollout;
mod evict;
mod explain;
mod kind;
mod live;
mod model;
mod nodes;
mod note;
mod plan;
mod policy_effects;
mod policy_slips;
mod pools;
mod read;
mod requester;
mod setup;
mod stuck;
mod violations;

use berth_manifest::printable;

pub use admission::{Addition, Item, Method, Origin};
pub use audit::{Audit, Check, Finding, Severity, Subject, audit};
pub use evict::{EvictAction, EvictOptions, Evictions, PodEviction, PodResult, Unchecked, evict};
pub use explain::{
    Access, DaemonOnNode, DaemonResult, Excluded, ExcludedPool, Explanation, NamespaceAccess, NamespaceExplanation,
    NodeExplanation, NodeVerdict, Obstacle, Pending, PluginRule, PluginRuleKind, PolicyRule, Topic, explain,
    explain_namespace, explain_node,
};
pub use kind::{Kind, Target};
pub use nodes::NodeSet;
pub use note::{Code, Note, count, some_of};
pub use plan::{Change, Plan, PlanOptions, WorkloadPlan, plan};
pub use pools::PoolMatch;
pub use read::{Files, KustomizeError, Reader};
pub use setup::{Assumptions, Builtins, Controller, Enforcement, Given};
pub use stuck::{StuckCause, StuckPod, without_preemption};

/// The `apiVersion` of every report.
pub const API_VERSION: &str = "berth.dev/v1alpha1";

/// What a command works from.
pub struct Inputs<'a> {
    /// The files, which may be none.
    pub files: &'a Files,
    /// The cluster, if it may be contacted.
    pub cluster: Option<Reader<'a>>,
    /// The namespaces that the user asked about.
    pub namespaces: &'a Namespaces,
    /// How admission is set up.
    pub assumptions: &'a Assumptions,
}

/// kubectl's `-n` and `-A`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Namespaces {
    /// Neither flag.
    Unspecified,
    /// Neither flag, but a namespace for the objects that name none.
    DefaultingTo(String),
    /// `-n`.
    One(String),
    /// `-A`.
    All,
}

impl Inputs<'_> {
    /// The only namespace to report on.
    fn only_namespace(&self) -> Option<&str> {
        if let Namespaces::One(name) = self.namespaces { Some(name) } else { None }
    }

    /// Whether `-n` leaves `namespace` in the report.
    fn is_chosen(&self, namespace: &str) -> bool {
        self.only_namespace().is_none_or(|only| only == namespace)
    }

    /// The namespace of an object that names none.
    fn default_namespace(&self) -> &str {
        if let Namespaces::DefaultingTo(name) = self.namespaces {
            return name;
        }
        let context = || Some(self.cluster.as_ref()?.client.default_namespace());
        self.only_namespace().or_else(context).unwrap_or("default")
    }
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file cannot be used.
    #[error(transparent)]
    File(#[from] berth_manifest::Error),
    /// A kustomization cannot be built.
    #[error(transparent)]
    Kustomize(#[from] KustomizeError),
    /// A check was given an empty standard input.
    #[error("standard input has no object, so there is nothing to check")]
    EmptyStdin,
    /// A check was given an empty file or kustomization.
    #[error("{} has no object, so it cannot be checked", printable(.0))]
    EmptyFile(String),
    /// A check was given only empty files.
    #[error("the files have no object, so there is nothing to check")]
    EmptyFiles,
    /// The API server cannot be reached, or does not let the caller read the one object that was asked about.
    #[error("cannot read {}: {}", .0, printable(&.1.to_string()))]
    Cluster(berth_cluster::Resource, berth_cluster::ApiError),
    /// Part of the cluster could not be read, and the command cannot do without it.
    #[error("cannot read {}: {}", .0, printable(.1))]
    Unreadable(berth_cluster::Resource, String),
    /// What was asked about does not exist.
    #[error("{} was not found", printable(.0))]
    NotFound(String),
    /// The files have no pod template in an object of this custom kind and name.
    #[error("{} was not found: a kind other than a node, a namespace or a native workload must be in the files, and embed a pod template", printable(&.0.to_string()))]
    NoTemplate(Target),
    /// The object has no single pod template that was asked about.
    #[error("choose one of the pod templates of {} with --path: {}", printable(&.0.to_string()), printable(.1))]
    WhichTemplate(Target, String),
    /// The files have a workload of this name in several namespaces.
    #[error("{} is in several namespaces ({}): choose one with -n", printable(&.0.to_string()), printable(.1))]
    Ambiguous(Target, String),
}
