//! Whether a template that is out of step with admission may be rewritten yet.

use std::time::Duration;

use berth_placement::companion::TemplateDigest;
use berth_placement::{Fit, Node, Placement};

use crate::time::{Tick, seconds};

/// Making the same edit more often than this in a row is a fight with another writer.
const MOST_REPEATS: u32 = 3;
/// More rewrites than this in [`PERIOD`] follow a probe result that will not settle.
const MOST_REWRITES: usize = 10;
const PERIOD: Duration = seconds(600);

/// What a rewrite would do to a DaemonSet's nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Impact {
    pub(super) gained: u32,
    pub(super) lost: u32,
    /// How many nodes are eligible afterwards.
    pub(super) left: u32,
}

impl Impact {
    pub(super) fn of<'a>(now: &Placement, next: &Placement, nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut impact = Self::default();
        for node in nodes {
            let (before, after) = (now.fit(node), next.fit(node));
            impact.gained += u32::from(after == Fit::Eligible && before < after);
            impact.lost += u32::from(after < before);
            impact.left += u32::from(after == Fit::Eligible);
        }
        impact
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Rewrite,
    /// The rewrite takes nodes away, so it waits until this time for `--evict-delay` to pass.
    WaitUntil(Tick),
    /// Something keeps reverting this very edit, or the probe result keeps changing.
    GiveUp,
}

/// What is remembered of one DaemonSet between reconciles.
#[derive(Debug, Default)]
pub(super) struct RewriteLimits {
    /// The template that probes call for, and since when they have.
    wanted: Option<(TemplateDigest, Tick)>,
    /// The template that was last written, and how many times in a row.
    written: Option<(TemplateDigest, u32)>,
    /// When the rewrites of the last [`PERIOD`] were.
    recent: Vec<Tick>,
}

impl RewriteLimits {
    pub(super) fn decide(&mut self, digest: &TemplateDigest, impact: Impact, delay: Duration, now: Tick) -> Decision {
        let since = self.wanted.take().filter(|(wanted, _)| wanted == digest).map_or(now, |(_, since)| since);
        self.wanted = Some((digest.clone(), since));
        self.recent.retain(|at| *at + PERIOD > now);
        if self.times_written(digest) >= MOST_REPEATS || self.recent.len() >= MOST_REWRITES {
            Decision::GiveUp
        } else if impact.lost > 0 && now < since + delay {
            Decision::WaitUntil(since + delay)
        } else {
            Decision::Rewrite
        }
    }

    /// The template is as admission would have it.
    pub(super) fn on_in_step(&mut self) {
        self.wanted = None;
    }

    pub(super) fn on_written(&mut self, digest: TemplateDigest, now: Tick) {
        let times = self.times_written(&digest) + 1;
        (self.wanted, self.written) = (None, Some((digest, times)));
        self.recent.push(now);
    }

    fn times_written(&self, digest: &TemplateDigest) -> u32 {
        self.written.as_ref().filter(|(written, _)| written == digest).map_or(0, |(_, times)| *times)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NARROWER: Impact = Impact { gained: 1, lost: 1, left: 1 };
    const WIDER: Impact = Impact { gained: 1, lost: 0, left: 2 };

    fn decide(limits: &mut RewriteLimits, template: &str, impact: Impact, now: u64) -> Decision {
        limits.decide(&TemplateDigest::of(&json!(template)), impact, seconds(100), Tick(seconds(now)))
    }

    #[test]
    fn only_a_narrower_result_waits_and_only_an_unbroken_one_counts() {
        let (mut limits, until) = (RewriteLimits::default(), |at| Decision::WaitUntil(Tick(seconds(at))));
        assert_eq!(decide(&mut limits, "all", WIDER, 0), Decision::Rewrite);
        assert_eq!(decide(&mut limits, "red", NARROWER, 10), until(110));
        assert_eq!(decide(&mut limits, "blue", NARROWER, 20), until(120));
        limits.on_in_step();
        assert_eq!(decide(&mut limits, "blue", NARROWER, 30), until(130));
        assert_eq!(decide(&mut limits, "blue", NARROWER, 129), until(130));
        assert_eq!(decide(&mut limits, "blue", NARROWER, 130), Decision::Rewrite);
    }

    #[test]
    fn a_result_that_keeps_changing_is_followed_only_so_often() {
        let mut limits = RewriteLimits::default();
        (0..MOST_REWRITES).for_each(|turn| limits.on_written(TemplateDigest::of(&json!(turn)), Tick::default()));
        assert_eq!([599, 600].map(|now| decide(&mut limits, "red", WIDER, now)), [Decision::GiveUp, Decision::Rewrite]);
    }

    #[test]
    fn a_repeated_edit_is_given_up_and_a_changing_one_is_not() {
        let mut limits = RewriteLimits::default();
        for template in ["red", "blue", "red", "blue", "red", "red", "red"] {
            assert_eq!(decide(&mut limits, template, WIDER, 0), Decision::Rewrite);
            limits.on_written(TemplateDigest::of(&json!(template)), Tick::default());
            limits.on_in_step();
        }
        assert_eq!(decide(&mut limits, "red", WIDER, 0), Decision::GiveUp);
        assert_eq!(decide(&mut limits, "blue", WIDER, 0), Decision::Rewrite);
    }
}
