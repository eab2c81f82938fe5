//! Reasons, warnings and caveats: a stable code and words for people.

use std::fmt::Display;

use berth_placement::admission::{Reason, Warning};
use serde::Serialize;

/// What a [`Note`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Code {
    /// The API server refused the dry run.
    Refused,
    /// The API server would refuse one of the template's tolerations.
    InvalidToleration,
    /// The pod selects another value than its RuntimeClass does.
    RuntimeClassConflict,
    /// The cluster has no such RuntimeClass.
    RuntimeClassNotFound,
    /// The input lacks the pod's RuntimeClass.
    RuntimeClassUnknown,
    /// The input lacks the pod's Namespace.
    NamespaceUnknown,
    /// The input lacks a pod's Node.
    NodeUnknown,
    /// The input lacks a pod's DaemonSet.
    DaemonSetUnknown,
    /// The proposed Namespace lacks an annotation that decides something today.
    AnnotationDropped,
    /// The proposed Namespace or Node lacks a label or a taint that it has today.
    LabelDropped,
    /// Whether the pod is admitted depends on whether its Namespace keeps what the proposed copy omits.
    DependsOnApply,
    /// A key of the pod's node selector has no value.
    SelectorWithoutValue,
    /// An object has placement fields outside any pod template that could be planned.
    NoPodTemplate,
    /// A policy's `denied` entry names a key, and matches only its empty value.
    DeniesOnlyEmptyValue,
    /// The dry run failed for a cause that says nothing about the pod.
    DryRunInconclusive,
    /// The in-tree plugins would refuse what Berth's webhook admits.
    InTreeRefuses,
    /// Berth's admission policies refuse what they cannot judge.
    AdmissionPolicyLimit,
    /// One of the objects of Berth's admission policies does not exist.
    AdmissionPolicyMissing,
    /// Both the webhook and the admission policies enforce the two plugins.
    PluginsRunTwice,
    /// A policy matches no namespace.
    PolicyUnused,
    /// The namespace has rules that the webhook never applies.
    NamespaceExempt,
    /// An annotation or a cluster default belongs to a plugin that is off.
    PluginOff,
    /// The webhook only warns, does not cover a namespace that has a policy, or is not installed.
    NotEnforced,
    /// The policies of the pod's namespace could not be read.
    PoliciesUnknown,
    /// What Berth has published is damaged, or in a later format.
    SettingsUnreadable,
    /// Berth's controller was in charge, and is not running.
    ControllerAway,
    /// Takeover mode was told from the DaemonSets' status, for want of the Lease.
    ControllerInferred,
    /// The caller may not create pods, so the model answered.
    DryRunForbidden,
    /// The template contradicts the rules, so no node could take its pods.
    NoNodePossible,
    /// Admission changes a DaemonSet's nodes behind the stock controller's back, and the nodes may not be listed.
    MayBeMisplaced,
    /// No rollout of the DaemonSet can end by itself.
    RolloutCannotEnd,
    /// The webhook fails closed, and does not answer.
    WebhookDown,
    /// Whether the webhook answers could not be checked.
    WebhookUnchecked,
    /// A namespace would have to be exempt before the webhook fails closed.
    NamespaceNotExempt,
    /// The namespace's entry in the plugin's file adds no selector.
    WhitelistOnlyLimits,
    /// A proposed reservation keeps a DaemonSet off some nodes.
    ShutOutByReservation,
    /// A proposed policy no longer gives a toleration that it gives today.
    TolerationWithdrawn,
    /// The model knows nothing of other admission steps.
    OtherAdmission,
    /// The input has no Node.
    NoNodes,
    /// The input has no Pod.
    NoPods,
    /// The input has no workload.
    NoWorkloads,
    /// `-n` left workloads out.
    OtherNamespaces,
    /// Part of the cluster could not be read.
    Unreadable,
    /// Nothing would replace the pod.
    NoController,
    /// The pod's controller is of a kind whose template Berth cannot read.
    UnknownController,
    /// The pod mirrors a static pod.
    MirrorPod,
    /// The pod's successor would be refused.
    SuccessorRefused,
    /// The pod's successor would have no node.
    SuccessorHasNoNode,
    /// As many of the DaemonSet's pods are unavailable as may be.
    MaxUnavailable,
    /// The API server refuses to evict the pod for now.
    DisruptionBudget,
    /// A request to remove a pod failed.
    RemovalFailed,
    /// The pod was not seen to finish terminating.
    StillTerminating,
    /// The pod is gone, and its successor is not available.
    SuccessorUnavailable,
    /// A code of the admission rules, which the webhook shares.
    #[serde(untagged)]
    Rule(&'static str),
}

/// One thing to tell the user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Note {
    /// What it is about.
    pub code: Code,
    /// What is the matter.
    pub message: String,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Note {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), fix: None }
    }

    pub(crate) fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

impl From<Reason> for Note {
    fn from(reason: Reason) -> Self {
        Self::new(Code::Rule(reason.code()), reason.description()).fix(reason.fix())
    }
}

impl From<Warning> for Note {
    fn from(warning: Warning) -> Self {
        match warning {
            Warning::Notice(reason) => reason.into(),
            other => Self::new(Code::Rule(other.code()), other.to_string()),
        }
    }
}

/// `1 node` or `3 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// At most `shown` entries, and how many more there are.
pub fn some_of(entries: impl IntoIterator<Item = impl Display>, shown: usize) -> String {
    let mut entries = entries.into_iter();
    let first = entries.by_ref().take(shown).map(|entry| entry.to_string()).collect::<Vec<_>>().join(", ");
    match entries.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
