//! What a story has made of its nodes, its DaemonSet and admission. It says nothing of pods.

use std::collections::BTreeMap;

/// A node's number within its story. None is used twice.
pub(crate) type NodeId = usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub(crate) nodes: BTreeMap<NodeId, Node>,
    pub(crate) template: Template,
    pub(crate) strategy: Strategy,
    pub(crate) policy: Policy,
    pub(crate) enforcer: Enforcer,
    pub(crate) webhook_is_down: bool,
    /// The most pods that the namespace may have.
    pub(crate) quota: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Node {
    /// A label that only admission selects.
    pub(crate) pool: Pool,
    /// Whether it lacks a label that only templates select.
    pub(crate) lacks_disk: bool,
    /// Whether it has the `NoSchedule` taint that only admission tolerates.
    pub(crate) fenced: bool,
    /// The effect of a taint that no template tolerates.
    pub(crate) drain: Option<Effect>,
    pub(crate) kubelet: Health,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Pool {
    #[default]
    Red,
    Blue,
    /// No node is in this pool.
    Typo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    NoSchedule,
    NoExecute,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Health {
    #[default]
    Healthy,
    /// It fails each new pod, and keeps the running ones.
    Rejecting,
    /// The node is tainted as unreachable, its pods are not ready, and their deletion hangs.
    Down,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Template {
    /// The image's tag, which tells a pod's template.
    pub(crate) version: usize,
    pub(crate) quality: Quality,
    pub(crate) needs_disk: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Quality {
    #[default]
    Good,
    /// Its pods never become ready.
    Broken,
    /// Pod Security refuses its pods.
    Refused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Strategy {
    #[default]
    OnDelete,
    MaxUnavailable(Amount),
    MaxSurge(Amount),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    Pods(usize),
    Percent(usize),
}

/// What admission adds to the namespace's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub(crate) pool: Option<Pool>,
    pub(crate) tolerates_fence: bool,
    /// Whether it tolerates a `NoExecute` drain for one second, which must not open the node.
    pub(crate) tolerates_drain_briefly: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Enforcer {
    #[default]
    InTreePlugins,
    FailOpenWebhook,
    FailClosedWebhook,
}

impl Amount {
    pub(crate) fn of(self, nodes: usize) -> usize {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => (nodes * percent).div_ceil(100),
        }
    }
}

impl Template {
    /// Whether a running pod may stay on the node, whatever admission says.
    pub(crate) fn keeps(self, node: Node) -> bool {
        !(self.needs_disk && node.lacks_disk) && node.drain != Some(Effect::NoExecute)
    }

    /// Whether the node may get a new pod, if admission agrees.
    pub(crate) fn wants(self, node: Node) -> bool {
        self.keeps(node) && node.drain.is_none() && node.kubelet != Health::Down
    }
}

impl Policy {
    pub(crate) fn selects(self, node: Node) -> bool {
        self.pool.is_none_or(|pool| pool == node.pool)
    }

    pub(crate) fn admits(self, node: Node) -> bool {
        self.selects(node) && (self.tolerates_fence || !node.fenced)
    }
}

impl State {
    /// The policy that pods really get: none while a webhook that fails open is down.
    pub(crate) fn effective_policy(&self) -> Policy {
        if self.webhook_is_down && self.enforcer == Enforcer::FailOpenWebhook { Policy::default() } else { self.policy }
    }

    pub(crate) fn is_eligible(&self, id: NodeId, policy: Policy) -> bool {
        self.nodes.get(&id).is_some_and(|&node| self.template.wants(node) && policy.admits(node))
    }
}
