//! The controller's watches. Each keeps its own order, and none keeps step with another.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use fastrand::Rng;

use crate::takeover::reconciler::Change;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Watch {
    Nodes,
    Sets,
    Pods,
    Revisions,
    Policies,
}

impl Watch {
    pub(super) const ALL: [Self; 5] = [Self::Nodes, Self::Sets, Self::Pods, Self::Revisions, Self::Policies];

    pub(super) fn random(rng: &mut Rng) -> Self {
        Self::ALL[rng.usize(..Self::ALL.len())]
    }
}

/// What each watch has yet to deliver.
#[derive(Default)]
pub(super) struct Watches([VecDeque<Change>; Watch::ALL.len()]);

impl Index<Watch> for Watches {
    type Output = VecDeque<Change>;

    fn index(&self, watch: Watch) -> &Self::Output {
        &self.0[watch as usize]
    }
}

impl IndexMut<Watch> for Watches {
    fn index_mut(&mut self, watch: Watch) -> &mut Self::Output {
        &mut self.0[watch as usize]
    }
}
