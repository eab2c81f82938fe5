//! What a policy reports about itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the policy matches now, and where it conflicts. The webhook keeps it up to date.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    /// The metadata.generation that this status describes.
    pub observed_generation: i64,
    /// How many namespaces the policy matches, including any that the webhook leaves out.
    pub matched_namespaces: usize,
    /// The first 20 of those namespaces, by name.
    pub namespaces: Vec<String>,
    /// How many nodes match spec.nodes.
    pub matched_nodes: usize,
    /// The first 20 of those nodes, by name.
    pub nodes: Vec<String>,
    /// Rules that no pod can satisfy together. At most 20 are listed.
    pub conflicts: Vec<Conflict>,
    /// Conflicting is True while there are conflicts.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Rules that no pod can satisfy together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Conflict {
    /// The kind of conflict.
    pub reason: ConflictReason,
    /// The policies involved, this one included.
    pub policies: Vec<String>,
    /// What is wrong, with a namespace that it affects.
    pub message: String,
}

/// The kind of a [`Conflict`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ConflictReason {
    /// A policy refuses a toleration that it, or another, adds to every pod.
    DefaultRefused,
    /// A policy denies a toleration that Kubernetes adds to nearly every pod.
    ImpliedDenied,
    /// Each policy matches some nodes, but no node matches them all.
    NoCommonNode,
}

impl ConflictReason {
    fn as_str(self) -> &'static str {
        match self {
            Self::DefaultRefused => "DefaultRefused",
            Self::ImpliedDenied => "ImpliedDenied",
            Self::NoCommonNode => "NoCommonNode",
        }
    }
}

/// One aspect of the policy's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, in a sentence.
    pub message: String,
    /// The metadata.generation that this condition describes.
    pub observed_generation: i64,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

impl PolicyStatus {
    /// Completes a status from [`super::evaluate`], so that it equals `stored` if nothing has changed.
    pub fn with_condition(mut self, generation: i64, stored: &Self, now: &str) -> Self {
        let (status, reason, message) = match self.conflicts.first() {
            Some(first) => ("True", first.reason.as_str(), first.message.clone()),
            None => ("False", "NoConflict", String::new()),
        };
        let r#type = "Conflicting";
        let unchanged = stored.conditions.iter().find(|old| old.r#type == r#type && old.status == status);
        self.observed_generation = generation;
        self.conditions = vec![Condition {
            r#type: r#type.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: generation,
            last_transition_time: unchanged.map_or(now, |old| &old.last_transition_time).to_owned(),
        }];
        self
    }
}
