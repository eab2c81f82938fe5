//! Rations the probes that no pod is waiting for, so that they never keep a node from its pod.

use std::time::Duration;

use crate::objects::Key;
use crate::time::Tick;
use crate::work_queue::WorkQueue;

/// This many probes may start at once, so that a small cluster never waits.
const BURST: u32 = 20;

/// The DaemonSets whose probe is due, in the order in which they came to be.
#[derive(Default)]
pub(super) struct ProbeQueue {
    waiting: WorkQueue,
    /// The least average time between the starts of two probes.
    spacing: Duration,
    /// The time until which the probes so far have used up their share.
    spent_until: Tick,
}

impl ProbeQueue {
    pub(super) fn new(spacing: Duration) -> Self {
        Self { spacing, ..Self::default() }
    }

    pub(super) fn add(&mut self, key: &Key) {
        self.waiting.add(key);
    }

    /// A DaemonSet whose probe may start now.
    pub(super) fn pop(&mut self, now: Tick) -> Option<Key> {
        self.wake_at().filter(|&at| at <= now)?;
        self.spent_until = self.spent_until.max(now) + self.spacing;
        self.waiting.pop(now)
    }

    pub(super) fn wake_at(&self) -> Option<Tick> {
        self.waiting.wake_at().map(|_| Tick(self.spent_until.0.saturating_sub(self.spacing * (BURST - 1))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::Uid;
    use crate::time::seconds;

    #[test]
    fn a_burst_starts_at_once_and_the_rest_in_turn() {
        let (mut queue, now) = (ProbeQueue::new(seconds(1)), Tick(seconds(100)));
        for number in (0..30).chain(0..30) {
            queue.add(&Key { namespace: "orchard".into(), uid: Uid(number.to_string().into()) });
        }
        assert_eq!(std::iter::from_fn(|| queue.pop(now)).count(), 20);
        assert_eq!(queue.wake_at(), Some(now + seconds(1)));
        let next: Vec<_> =
            std::iter::from_fn(|| queue.pop(now + seconds(2))).map(|key| key.uid.0.to_string()).collect();
        assert_eq!(next, ["20", "21"]);
    }
}
