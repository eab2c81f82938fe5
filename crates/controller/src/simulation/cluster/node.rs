//! A node, in as few facts as decide where pods belong.

use std::fmt;

use berth_placement::{Effect, HOSTNAME_LABEL, Node, Taint};
use fastrand::Rng;

pub(super) const POOL_LABEL: &str = "pool";
pub(super) const FAST_DISK_LABEL: &str = "fast-disk";
pub(super) const TAINT_KEY: &str = "dedicated";
const NAMES: [&str; 7] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId(pub(crate) usize);

impl NodeId {
    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        (0..NAMES.len()).map(Self)
    }

    pub(crate) fn random(rng: &mut Rng) -> Self {
        Self(rng.usize(..NAMES.len()))
    }

    pub(crate) fn named(name: &str) -> Self {
        Self(NAMES.iter().position(|own| *own == name).unwrap())
    }

    pub(crate) fn name(self) -> &'static str {
        NAMES[self.0]
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pool {
    Red,
    Blue,
    /// No node is in it.
    Typo,
}

impl Pool {
    pub(crate) fn other(self) -> Self {
        if self == Self::Red { Self::Blue } else { Self::Red }
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Red => "red",
            Self::Blue => "blue",
            Self::Typo => "bleu",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaintEffect {
    NoSchedule,
    NoExecute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeSpec {
    pub(crate) pool: Pool,
    pub(crate) has_fast_disk: bool,
    pub(crate) taint: Option<TaintEffect>,
    /// This decides nothing, because every daemon pod tolerates it.
    pub(crate) is_cordoned: bool,
    /// Its kubelet does nothing. Every daemon pod tolerates the taint that says so.
    pub(crate) is_down: bool,
}

impl NodeSpec {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        Self {
            pool: rng.choice([Pool::Red, Pool::Red, Pool::Blue]).unwrap(),
            has_fast_disk: rng.u8(..4) > 0,
            taint: rng.choice([TaintEffect::NoSchedule, TaintEffect::NoExecute]).filter(|_| rng.u8(..4) == 0),
            is_cordoned: false,
            is_down: false,
        }
    }

    pub(super) fn object(self, id: NodeId, hostname: &str) -> Node {
        let labels = [(POOL_LABEL, self.pool.label()), (HOSTNAME_LABEL, hostname)];
        let labels = labels.into_iter().chain(self.has_fast_disk.then_some((FAST_DISK_LABEL, "")));
        let cordon = self.is_cordoned.then(|| Taint::new("node.kubernetes.io/unschedulable", "", Effect::NoSchedule));
        let down = self.is_down.then(|| Taint::new("node.kubernetes.io/unreachable", "", Effect::NoExecute));
        let effect = self.taint.map(|effect| match effect {
            TaintEffect::NoSchedule => Effect::NoSchedule,
            TaintEffect::NoExecute => Effect::NoExecute,
        });
        Node {
            name: id.name().into(),
            labels: labels.collect(),
            taints: effect
                .map(|effect| Taint::new(TAINT_KEY, "", effect))
                .into_iter()
                .chain(cordon)
                .chain(down)
                .collect(),
        }
    }
}
