//! The choices that the operator makes.

use std::time::Duration;

/// How the controller decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Whether it acts or only reports.
    pub mode: Mode,
    /// How often admission is probed when nothing is known to have changed.
    pub probe_interval: Duration,
    /// What becomes of a running pod when only admission excludes its node.
    pub on_policy_change: OnPolicyChange,
    /// How long probes must give a narrower result before a pod is removed for it.
    pub evict_delay: Duration,
}

/// What the controller does with its decisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Replaces the stock controller.
    Takeover,
    /// Works beside the stock controller, and has the webhook keep templates in step with admission.
    Companion,
    /// Stores nothing, and reports what takeover would do.
    Observe,
}

/// What becomes of a running pod when only admission excludes its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnPolicyChange {
    /// It runs on, through rollouts too, until a person lets it go.
    Hold,
    /// It goes with the first rollout after [`Settings::evict_delay`].
    Keep,
    /// It is deleted after [`Settings::evict_delay`].
    Evict,
}
