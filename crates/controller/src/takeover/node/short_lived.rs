//! Backs off from a node whose pods keep ending soon after their creation, whatever ends them.

use std::time::Duration;

use crate::objects::{Phase, Pod};
use crate::time::{Backoff, Now, Tick, seconds};

/// A pod that ends sooner than this after its creation is short-lived.
const SHORT_LIFE: Duration = seconds(60);
/// This many short-lived pods in a row are replaced at once, as a person may be deleting them.
const FREE: u32 = 2;
const LONGEST_DELAY: Duration = seconds(120);

/// The short-lived pods that one node has had in a row.
#[derive(Debug)]
pub(crate) struct ShortLived {
    count: u32,
    /// No pod is created before this ends.
    delay: Backoff,
    /// What became of the last one.
    ending: String,
}

impl ShortLived {
    /// The record after a pod that was `live` has ended. `ended` is its new state, unless it is gone.
    pub(super) fn after(earlier: Option<Self>, live: &Pod, ended: Option<&Pod>, now: Now) -> Self {
        let earlier = earlier.filter(|earlier| now.tick < earlier.expiry());
        let (count, mut delay) = earlier.map_or((1, Backoff::NONE), |own| (own.count.saturating_add(1), own.delay));
        if count > FREE {
            delay.fail(now.tick, seconds(1), LONGEST_DELAY);
        } else {
            delay.until = now.tick;
        }
        Self { count, delay, ending: describe_ending(ended.unwrap_or(live)) }
    }

    pub(super) fn is_young(pod: &Pod, now: Now) -> bool {
        pod.created.checked_add(SHORT_LIFE).is_ok_and(|until| now.wall < until)
    }

    pub(super) fn next_create(&self) -> Tick {
        self.delay.until
    }

    /// When the next pod will have lived long enough to end the series.
    pub(super) fn expiry(&self) -> Tick {
        self.delay.until + SHORT_LIFE
    }

    pub(super) fn is_delaying(&self) -> bool {
        self.count > FREE
    }

    pub(super) fn ending(&self) -> &str {
        &self.ending
    }
}

/// It leaves out the pod's name, so that the same ending reads the same.
pub(super) fn describe_ending(pod: &Pod) -> String {
    let what = match pod.phase {
        Phase::Failed => "failed",
        Phase::Succeeded => "exited",
        Phase::Active => "was deleted or relabelled soon after its creation",
    };
    let problem = pod.problem.as_ref().map(|problem| format!(" ({problem})")).unwrap_or_default();
    format!("the last pod {what}{problem}")
}
