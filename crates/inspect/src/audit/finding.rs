//! What an audit finds.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::read::Workload;
use crate::some_of;

/// A kind of finding. Its name is its stable code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Check {
    /// Part of the cluster could not be read.
    Unreadable,
    /// Berth's webhook does not answer.
    WebhookDown,
    /// Berth's webhook has run, and the API server does not call it.
    WebhookNotRegistered,
    /// No DaemonSet controller is at work.
    NoDaemonSetController,
    /// A policy matches a namespace in which the webhook does not enforce it.
    PolicyNotEnforced,
    /// A label can take a namespace or a pod out of the webhook's sight.
    WebhookBypassable,
    /// One of the objects of `berth manifests admission-policies` does not exist.
    AdmissionPolicyMissing,
    /// The admission policies cannot read an annotation.
    AdmissionPolicyLimit,
    /// A DaemonSet has pods for nodes that they can never run on.
    StrandedPods,
    /// A DaemonSet has no pod for an eligible node.
    MissingPods,
    /// A reservation keeps a DaemonSet off some nodes.
    ShutOutByReservation,
    /// A workload's new pods are refused.
    PodsRefused,
    /// A rollout is held up.
    RolloutStuck,
    /// A pod breaks a rule that was made after it, or that it bypassed.
    PodOutsidePolicy,
    /// The in-tree toleration plugin refuses every update to a pod.
    PodNotUpdatable,
    /// A namespace's annotation cannot be parsed.
    MalformedAnnotation,
    /// A namespace's annotation has nearly the key of one that matters.
    MisspelledAnnotation,
    /// A namespace's annotation is not read, or loses to another.
    IgnoredAnnotation,
    /// No node satisfies a rule, or a workload.
    NoNodeSatisfies,
    /// A namespace's rules refuse what they themselves add.
    DefaultsRefused,
    /// A namespace's entry in the plugin's file adds no selector.
    WhitelistOnlyLimits,
    /// A cold cluster needs a workload in a namespace that the webhook does not leave out.
    NamespaceNotExempt,
    /// No DaemonSet can run on a pool's new nodes while they have a startup taint, so nothing removes it.
    StartupTaintNotTolerated,
    /// A policy's `denied` entry names a key, and matches only its empty value.
    DeniesOnlyEmptyValue,
}

impl Check {
    /// Those that can be ignored: all but [`Self::Unreadable`].
    pub const IGNORABLE: [Self; 23] = [
        Self::StrandedPods,
        Self::MissingPods,
        Self::WebhookDown,
        Self::WebhookNotRegistered,
        Self::NoDaemonSetController,
        Self::PolicyNotEnforced,
        Self::WebhookBypassable,
        Self::RolloutStuck,
        Self::PodsRefused,
        Self::ShutOutByReservation,
        Self::PodOutsidePolicy,
        Self::PodNotUpdatable,
        Self::MalformedAnnotation,
        Self::MisspelledAnnotation,
        Self::IgnoredAnnotation,
        Self::NoNodeSatisfies,
        Self::DefaultsRefused,
        Self::WhitelistOnlyLimits,
        Self::NamespaceNotExempt,
        Self::StartupTaintNotTolerated,
        Self::DeniesOnlyEmptyValue,
        Self::AdmissionPolicyMissing,
        Self::AdmissionPolicyLimit,
    ];
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Parses a check that can be ignored.
impl FromStr for Check {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::IGNORABLE.into_iter().find(|check| check.to_string() == text);
        found.ok_or_else(|| format!("expected one of {}", some_of(Self::IGNORABLE, usize::MAX)))
    }
}

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something is broken now.
    Error,
    /// Something is not as it was meant to be, or may break.
    Warning,
}

/// The object that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Subject {
    /// Its namespace, unless it is cluster-scoped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its kind.
    pub kind: String,
    /// Its name.
    pub name: String,
}

impl Subject {
    pub(crate) fn new(namespace: Option<&str>, kind: &str, name: &str) -> Self {
        Self { namespace: namespace.map(str::to_owned), kind: kind.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn of(workload: &Workload) -> Self {
        Self::new(Some(&workload.meta.namespace), workload.kind.name(), &workload.meta.name)
    }
}

/// As `NAMESPACE/kind/NAME`.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/"))?;
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// How bad it is.
    pub severity: Severity,
    /// What kind of thing.
    pub code: Check,
    /// Where it is.
    pub object: Subject,
    /// What it is.
    pub message: String,
    /// What to do about it.
    pub fix: String,
    /// The pods concerned, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
    /// The nodes concerned, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
}

impl Finding {
    /// The finding about a rule that is not enforced yet.
    pub(super) fn only_warned_of(self) -> Self {
        Self { severity: Severity::Warning, message: format!("{} (Berth only warns)", self.message), ..self }
    }
}

impl Check {
    pub(super) fn error(self, object: &Subject, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        let (object, message, fix) = (object.clone(), message.into(), fix.into());
        Finding { severity: Severity::Error, code: self, object, message, fix, pods: Vec::new(), nodes: Vec::new() }
    }

    pub(super) fn warning(self, object: &Subject, message: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { severity: Severity::Warning, ..self.error(object, message, fix) }
    }
}
