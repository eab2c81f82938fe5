//! What people and machines do to the cluster during a storm.

use fastrand::Rng;

use super::cluster::{Admission, Cluster, IMAGES, Kubelets, NodeId, NodeSpec, Policy, Refuses, Variant};
use crate::objects::{ControllerRef, Phase};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Disturbance {
    NewImage,
    /// The template's selector or tolerations change.
    NewPlacement,
    /// Half the time nothing announces it.
    NewPolicy,
    /// The webhook that applies the policy fails open, or returns. Nothing announces it.
    WebhookOutage,
    Refusals,
    FullQuota,
    KubeletsReject,
    NodeJoins,
    NodeLeaves,
    /// A node's labels and taints are drawn afresh.
    NodeChanges,
    /// One or several nodes move to the other pool.
    NodesRelabelled,
    /// `kubectl drain` cordons a node and leaves its daemon pods, or the node is uncordoned.
    NodeDrained,
    PodDeleted,
    PodEnds,
    PodTurnsUnready,
    PodOrphaned,
    /// Someone else makes a copy of a pod.
    PodCopied,
}

/// What is added to a template that a user writes to a DaemonSet.
type EditOnWrite = fn(&Cluster<'_>, usize, Variant) -> Policy;

impl Disturbance {
    const ALL: [Self; 17] = [
        Self::NewImage,
        Self::NewPlacement,
        Self::NewPolicy,
        Self::WebhookOutage,
        Self::Refusals,
        Self::FullQuota,
        Self::KubeletsReject,
        Self::NodeJoins,
        Self::NodeLeaves,
        Self::NodeChanges,
        Self::NodesRelabelled,
        Self::NodeDrained,
        Self::PodDeleted,
        Self::PodEnds,
        Self::PodTurnsUnready,
        Self::PodOrphaned,
        Self::PodCopied,
    ];

    /// A few kinds for one run. Those that most rules are about come more often.
    pub(super) fn some(rng: &mut Rng) -> Vec<Self> {
        let one_in = rng.u8(3..10);
        let mut kinds: Vec<_> = Self::ALL.into_iter().filter(|_| rng.u8(..one_in) == 0).collect();
        kinds.extend(rng.choice([Self::NewPolicy, Self::NewPolicy, Self::NodesRelabelled, Self::KubeletsReject]));
        kinds.extend((kinds.is_empty() || rng.u8(..4) > 0).then_some(Self::NewImage));
        kinds
    }

    pub(super) fn apply(self, cluster: &mut Cluster<'_>, edit: EditOnWrite, rng: &mut Rng) {
        let set = rng.usize(..cluster.sets.len());
        match self {
            Self::NewImage | Self::NewPlacement => {
                let variant = self.next_variant(cluster.sets[set].variant(), rng);
                cluster.write_template(set, variant, edit(cluster, set, variant));
            }
            Self::NewPolicy | Self::WebhookOutage | Self::Refusals | Self::FullQuota => {
                let namespace = cluster.sets[set].namespace;
                cluster.put_admission(namespace, self.next_admission(cluster, namespace, rng));
                if self == Self::NewPolicy && rng.bool() {
                    cluster.announce_policy(namespace);
                }
            }
            Self::KubeletsReject => {
                let choices = [Kubelets::Healthy, Kubelets::AllReject, Kubelets::OneRejects(NodeId::random(rng))];
                cluster.put_kubelets(rng.choice(choices).unwrap());
            }
            Self::NodesRelabelled => (0..rng.u8(1..4)).for_each(|_| self.change_node(cluster, rng)),
            Self::NodeJoins | Self::NodeLeaves | Self::NodeChanges | Self::NodeDrained => {
                self.change_node(cluster, rng);
            }
            Self::PodDeleted | Self::PodEnds | Self::PodTurnsUnready | Self::PodOrphaned | Self::PodCopied => {
                self.change_pod(cluster, rng);
            }
        }
    }

    fn next_variant(self, old: Variant, rng: &mut Rng) -> Variant {
        match self {
            Self::NewImage => Variant { image: (old.image + rng.u8(1..IMAGES)) % IMAGES, ..old },
            _ if rng.bool() => Variant { needs_fast_disk: !old.needs_fast_disk, ..old },
            _ => Variant { tolerates_taint: !old.tolerates_taint, ..old },
        }
    }

    fn next_admission(self, cluster: &Cluster<'_>, namespace: usize, rng: &mut Rng) -> Admission {
        let old = cluster.admission[namespace].latest();
        match self {
            Self::NewPolicy => Admission { policy: Policy::random(rng), ..old },
            Self::WebhookOutage => Admission { is_webhook_away: !old.is_webhook_away, ..old },
            Self::FullQuota => Admission { quota: old.quota.is_none().then(|| cluster.quota_used(namespace)), ..old },
            _ => {
                let (image, node) = (Refuses::Image(rng.u8(..IMAGES)), Refuses::Node(NodeId::random(rng)));
                Admission { refuses: rng.choice([Refuses::Nothing, Refuses::Everything, image, node]).unwrap(), ..old }
            }
        }
    }

    fn change_node(self, cluster: &mut Cluster<'_>, rng: &mut Rng) {
        let present: Vec<_> = cluster.present_nodes().map(|(id, _)| id).filter(|_| self != Self::NodeJoins).collect();
        let id = rng.choice(present).unwrap_or_else(|| NodeId::random(rng));
        let spec = match (self, cluster.node(id)) {
            (Self::NodeJoins, None) | (Self::NodeChanges, Some(_)) => Some(NodeSpec::random(rng)),
            (Self::NodeLeaves, Some(_)) => None,
            (Self::NodesRelabelled, Some(old)) => Some(NodeSpec { pool: old.pool.other(), ..old }),
            (Self::NodeDrained, Some(old)) => Some(NodeSpec { is_cordoned: !old.is_cordoned, ..old }),
            _ => return,
        };
        cluster.put_node(id, spec);
    }

    fn change_pod(self, cluster: &mut Cluster<'_>, rng: &mut Rng) {
        let running: Vec<_> = (0..cluster.pods.len()).filter(|&index| cluster.pods[index].is_running()).collect();
        let Some(index) = rng.choice(running) else { return };
        match self {
            Self::PodDeleted => cluster.delete_pod(index),
            Self::PodCopied => cluster.copy_pod(index),
            Self::PodOrphaned => _ = cluster.update_pod(index, |pod| pod.controller = ControllerRef::None),
            Self::PodEnds => {
                let phase = if rng.bool() { Phase::Failed } else { Phase::Succeeded };
                cluster.update_pod(index, |pod| (pod.phase, pod.ready) = (phase, None));
            }
            _ => _ = cluster.update_pod(index, |pod| pod.ready = None),
        }
    }
}
