//! Counts of nodes, kept up to date one node at a time.

/// Something that is true or false of one DaemonSet on one node, and is summed over all nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Count {
    /// A pod may start on the node.
    Eligible,
    /// The node is eligible and has a pod.
    Scheduled,
    /// The node is eligible and its pod is ready.
    Ready,
    /// The node is eligible and its pod is available.
    Available,
    /// The node is eligible and its pod is of the latest revision.
    Updated,
    /// The node is not eligible and has a pod.
    Misscheduled,
    /// The node uses up one of `maxUnavailable`.
    Unavailable,
    /// The node uses up one of `maxSurge`.
    Surging,
    /// The node has an available pod, whether or not it is eligible.
    Serving,
    /// The node is not eligible, and its pod is being deleted.
    Leaving,
    /// Nothing but the probe's result excludes the node, and it has a pod.
    Disallowed,
    /// One of our scheduling gates holds a pod for the node.
    Gated,
    /// The node lacks a good pod, because admission refused the last one or made it useless.
    Refused,
}

const COUNTS: usize = Count::Refused as usize + 1;

/// The counts that one node is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CountSet(u32);

impl CountSet {
    pub(super) fn with(self, count: Count, holds: bool) -> Self {
        Self(self.0 | u32::from(holds) << count as u32)
    }

    pub(super) fn has(self, count: Count) -> bool {
        self.0 >> count as u32 & 1 == 1
    }
}

/// How many nodes are part of each count.
#[derive(Debug, Default)]
pub(crate) struct Totals([u32; COUNTS]);

impl Totals {
    pub(super) fn get(&self, count: Count) -> u32 {
        self.0[count as usize]
    }

    /// Follows one node's change.
    pub(super) fn update(&mut self, old: CountSet, new: CountSet) {
        for (bit, total) in self.0.iter_mut().enumerate() {
            *total = *total + (new.0 >> bit & 1) - (old.0 >> bit & 1);
        }
    }
}
