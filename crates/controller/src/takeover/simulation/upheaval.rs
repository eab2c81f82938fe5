//! What people and machines do to the simulated cluster during the storm.

use fastrand::Rng;

use super::cluster::{Cluster, TruePod};
use super::policy::{Outage, Policy};
use super::templates::{IMAGES, Variant};
use crate::objects::{ControllerRef, Phase};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Upheaval {
    NewImage,
    /// The template's selector or tolerations change.
    NewPlacement,
    /// Half the time nothing announces it.
    NewPolicy,
    Refusals,
    NodeJoins,
    NodeChanges,
    NodeLeaves,
    PodDeleted,
    PodEnds,
    PodFalters,
    PodOrphaned,
    /// Someone else makes a copy of a pod.
    PodCopied,
}

impl Upheaval {
    pub(super) const ALL: [Self; 12] = [
        Self::NewImage,
        Self::NewPlacement,
        Self::NewPolicy,
        Self::Refusals,
        Self::NodeJoins,
        Self::NodeChanges,
        Self::NodeLeaves,
        Self::PodDeleted,
        Self::PodEnds,
        Self::PodFalters,
        Self::PodOrphaned,
        Self::PodCopied,
    ];

    /// Whether it can make an eligible node ineligible, or give one a second pod.
    pub(super) fn blurs_budgets(self) -> bool {
        matches!(self, Self::NewPlacement | Self::NewPolicy | Self::NodeChanges | Self::NodeLeaves | Self::PodCopied)
    }

    pub(super) fn strike(self, cluster: &mut Cluster<'_>, rng: &mut Rng) {
        let (variant, node) = (cluster.variant(), format!("n{}", rng.u8(..12)));
        match self {
            Self::NewImage => {
                cluster.set_template(Variant { image: (variant.image + rng.u8(1..IMAGES)) % IMAGES, ..variant });
            }
            Self::NewPlacement if rng.bool() => {
                cluster.set_template(Variant { needs_fast_disk: !variant.needs_fast_disk, ..variant });
            }
            Self::NewPlacement => {
                cluster.set_template(Variant { tolerates_fence: !variant.tolerates_fence, ..variant });
            }
            Self::NewPolicy => {
                cluster.policies.push((cluster.now, Policy::random(rng)));
                if rng.bool() {
                    cluster.announce_policy();
                }
            }
            Self::Refusals => {
                cluster.outage = rng.choice([None, Some(Outage::Everywhere), Some(Outage::On(node))]).unwrap();
            }
            Self::NodeJoins if cluster.nodes.contains_key(&node) => {}
            Self::NodeJoins | Self::NodeChanges => cluster.put_node(&node, rng),
            Self::NodeLeaves => cluster.remove_node(&node),
            _ => {
                let running: Vec<_> =
                    cluster.pods.values().filter(|pod| pod.record.is_bound() && pod.record.is_live()).collect();
                if let Some(pod) = rng.choice(running).cloned() {
                    self.strike_pod(pod, cluster, rng);
                }
            }
        }
    }

    fn strike_pod(self, mut pod: TruePod, cluster: &mut Cluster<'_>, rng: &mut Rng) {
        match self {
            Self::PodDeleted => return cluster.delete_pod(pod),
            Self::PodOrphaned => pod.record.controller = ControllerRef::None,
            Self::PodCopied => {
                pod.record.key.uid = cluster.new_uid();
                pod.record.name = format!("copy-{}", pod.record.key.uid.0).into();
                (pod.record.created, pod.record.ready) = (cluster.clock().wall, None);
            }
            _ => (pod.record.ready, pod.faltered) = (None, true),
        }
        if self == Self::PodEnds {
            pod.record.phase = if rng.bool() { Phase::Failed } else { Phase::Succeeded };
        }
        cluster.put_pod(pod);
    }
}
