//! What a probe found out. These types are stored on ControllerRevisions, so their encoding is a promise.

use serde::{Deserialize, Serialize};

use crate::Adjustment;

/// What admission does to a template's pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeResult {
    /// What it adds and takes away.
    pub adjustment: Adjustment,
    /// Which pin it leaves in place.
    pub pin: Pin,
    /// How this was found out.
    #[serde(rename = "source")]
    pub method: ProbeMethod,
}

impl ProbeResult {
    /// Whether the two lead to the same pods, however each was found.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.adjustment == other.adjustment && self.pin == other.pin
    }
}

/// How to tie a pod to its node so that admission leaves the tie in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pin {
    /// By node affinity, as the stock controller does.
    #[default]
    Affinity,
    /// By node affinity and a selector on the hostname label.
    Hostname,
    /// By narrowing the admitted affinity while a scheduling gate holds the pod.
    Gate,
}

/// How a pod is tried out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProbeMethod {
    /// By a dry run, which stores nothing.
    #[default]
    DryRun,
    /// By creating a real pod that a scheduling gate holds back.
    #[serde(rename = "Anchor")]
    GatedPod,
}
