//! When a DaemonSet's admission is next probed, in either mode.

use std::time::Duration;

use fastrand::Rng;

use crate::time::{Backoff, Tick, seconds};

/// The API server's own caches lag its watches, so a change of policy is probed again after this long.
pub(crate) const FOLLOW_UP: Duration = seconds(2);
/// Changes that never stop put off the confirmation of a result by no more than this.
const LONGEST_POSTPONEMENT: Duration = seconds(10);
/// The pause after each probe. It leaves time for other work, however often probes are called for.
const SPACING: Duration = Duration::from_millis(500);
/// The longest wait between probes while pods are waiting for another result.
pub(crate) const LONGEST_URGENT_RETRY: Duration = seconds(60);

/// The default is due at once.
#[derive(Debug, Default)]
pub(crate) struct ProbeSchedule {
    due: Tick,
    follow_up: Option<FollowUp>,
    not_before: Tick,
    failures: Backoff,
    /// The wait for the next probe, while that is shorter than usual because the result has changed.
    recheck: Option<Duration>,
}

/// A probe that must start at or after `at`, even if another comes first.
#[derive(Clone, Copy, Debug)]
struct FollowUp {
    at: Tick,
    /// What `at` was before later changes put it off.
    first: Tick,
    /// A probe that starts at or after this confirms its result anyway.
    deadline: Tick,
    /// Such a probe has started, and nothing has changed since.
    is_waived: bool,
}

impl ProbeSchedule {
    pub(crate) fn due(&self) -> Tick {
        let follow_up = self.follow_up.map_or(Tick::NEVER, |follow_up| follow_up.at.min(follow_up.deadline));
        self.due.min(follow_up).max(self.not_before)
    }

    /// Whether a probe that [`Self::follow_up_at`] asked for has yet to start.
    pub(crate) fn awaits_follow_up(&self) -> bool {
        self.follow_up.is_some_and(|follow_up| !follow_up.is_waived)
    }

    /// Whether policies change so often that work cannot wait for probes to catch up.
    pub(crate) fn is_overtaken(&self) -> bool {
        self.follow_up.is_some_and(|follow_up| follow_up.first + FOLLOW_UP < follow_up.at)
    }

    /// Asks for a probe by `at`, or as soon after as the pause between probes allows.
    pub(crate) fn request_by(&mut self, at: Tick) {
        self.due = self.due.min(at);
    }

    /// Asks for a probe without the pause, because no pod should be created before it.
    pub(crate) fn request_at_once(&mut self) {
        (self.due, self.not_before) = (Tick::ZERO, Tick::ZERO);
    }

    /// Asks for a probe that starts no sooner than `at`.
    pub(crate) fn follow_up_at(&mut self, at: Tick) {
        let earlier =
            self.follow_up.unwrap_or(FollowUp { at, first: at, deadline: at + LONGEST_POSTPONEMENT, is_waived: false });
        self.follow_up = Some(FollowUp { at: at.max(earlier.at), is_waived: false, ..earlier });
    }

    pub(crate) fn on_policy_change(&mut self, now: Tick) {
        self.request_by(now);
        self.follow_up_at(now + FOLLOW_UP);
        self.failures = Backoff::NONE;
    }

    /// The schedule for another template of the same DaemonSet. A change of policy still needs its follow-up.
    pub(crate) fn for_new_template(&self) -> Self {
        Self { follow_up: self.follow_up, recheck: self.recheck, ..Self::default() }
    }

    /// A webhook that fails open may only have been restarting, so the probes after a changed result
    /// come soon. Their distance doubles until it is the usual one.
    pub(crate) fn on_result_change(&mut self) {
        self.recheck = Some(FOLLOW_UP);
    }

    /// Brings the next probe forward, because pods are held or a rollout waits for its result.
    pub(crate) fn hurry(&mut self) {
        self.request_by(Tick(self.not_before.0.saturating_sub(SPACING)) + LONGEST_URGENT_RETRY);
    }

    pub(crate) fn on_start(&mut self, now: Tick) {
        self.follow_up.take_if(|follow_up| follow_up.at <= now);
        if let Some(follow_up) = self.follow_up.as_mut().filter(|follow_up| follow_up.deadline <= now) {
            (follow_up.deadline, follow_up.is_waived) = (now + LONGEST_POSTPONEMENT, true);
        }
        self.due = Tick::NEVER;
    }

    /// The next probe is after `interval`, give or take a tenth, so that DaemonSets drift apart.
    pub(crate) fn on_success(&mut self, interval: Duration, rng: &mut Rng, now: Tick) {
        self.failures = Backoff::NONE;
        let recheck = self.recheck.filter(|wait| *wait < interval);
        self.recheck = recheck.map(|wait| wait * 2);
        self.finish(now + recheck.unwrap_or_else(|| interval.mul_f64(0.9 + rng.f64() / 5.0)), now);
    }

    /// The wait for the next probe doubles with each failure, from `first` to `longest`.
    pub(crate) fn on_failure(&mut self, first: Duration, longest: Duration, now: Tick) {
        self.failures.fail(now, first, longest);
        self.finish(self.failures.until, now);
    }

    fn finish(&mut self, next: Tick, now: Tick) {
        self.request_by(next);
        self.not_before = now + SPACING;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = seconds(300);

    fn at(millis: u64) -> Tick {
        Tick(Duration::from_millis(millis))
    }

    /// Makes the next probe, which takes no time, and says in which millisecond that was.
    fn probe(schedule: &mut ProbeSchedule, succeeds: bool) -> u128 {
        let now = schedule.due();
        schedule.on_start(now);
        if succeeds {
            schedule.on_success(INTERVAL, &mut Rng::with_seed(1), now);
        } else {
            schedule.on_failure(seconds(1), seconds(5), now);
        }
        now.0.as_millis()
    }

    #[test]
    fn what_happens_after_a_probe_decides_the_next_ones() {
        type Event = fn(&mut ProbeSchedule);
        let storm: Event = |schedule| (1..=10).for_each(|turn| schedule.on_policy_change(at(turn * 10)));
        let cases: [(&str, Event, &[u128]); 7] = [
            ("nothing", |_| {}, &[]),
            ("a change of policy", |schedule| schedule.on_policy_change(at(1000)), &[1000, 3000]),
            ("a storm of changes", storm, &[500, 2100]),
            ("a request", |schedule| schedule.request_by(at(100)), &[500]),
            ("an urgent request", ProbeSchedule::request_at_once, &[0]),
            ("a follow-up", |schedule| schedule.follow_up_at(at(7000)), &[7000]),
            (
                "a new template after a change of policy",
                |schedule| {
                    schedule.on_policy_change(at(100));
                    *schedule = schedule.for_new_template();
                },
                &[0, 2100],
            ),
        ];
        for (name, event, expected) in cases {
            let mut schedule = ProbeSchedule::default();
            probe(&mut schedule, true);
            event(&mut schedule);
            let times: Vec<_> = expected.iter().map(|_| probe(&mut schedule, true)).collect();
            assert_eq!(times, expected, "{name}");
            let routine = probe(&mut schedule, true) - times.last().unwrap_or(&0);
            assert!((270_000..=330_000).contains(&routine), "{name}: the routine probe came after {routine} ms");
        }
    }

    #[test]
    fn a_change_of_policy_during_a_probe_is_not_lost() {
        let mut schedule = ProbeSchedule::default();
        schedule.on_start(at(0));
        schedule.on_policy_change(at(100));
        schedule.on_success(INTERVAL, &mut Rng::with_seed(1), at(200));
        assert_eq!([true; 2].map(|succeeds| probe(&mut schedule, succeeds)), [700, 2100]);
    }

    #[test]
    fn after_a_changed_result_the_wait_doubles_to_a_minute_if_pods_wait_and_else_to_the_interval() {
        let cases = [(true, [2, 4, 8, 16, 32, 60, 60, 60]), (false, [2, 4, 8, 16, 32, 64, 128, 256])];
        for (pods_wait, expected) in cases {
            let mut schedule = ProbeSchedule::default();
            schedule.on_result_change();
            let mut last = probe(&mut schedule, true);
            let waits = expected.map(|_| {
                if pods_wait {
                    schedule.hurry();
                }
                let now = probe(&mut schedule, true);
                (now - std::mem::replace(&mut last, now)) / 1000
            });
            assert_eq!(waits, expected);
            assert!(probe(&mut schedule, true) - last >= 270_000);
        }
    }

    #[test]
    fn changes_that_never_stop_let_a_result_be_confirmed_now_and_then() {
        let (mut schedule, mut confirmed) = (ProbeSchedule::default(), Vec::new());
        for second in 0..30 {
            schedule.on_policy_change(at(second * 1000));
            assert_eq!(schedule.is_overtaken(), second > 2, "at {second} s");
            probe(&mut schedule, true);
            confirmed.extend((!schedule.awaits_follow_up()).then_some(second));
        }
        assert_eq!(confirmed, [12, 22]);
        assert_eq!(probe(&mut schedule, true), 31_000, "the last change still gets its follow-up");
        assert!(!schedule.awaits_follow_up() && !schedule.is_overtaken());
    }

    #[test]
    fn failures_back_off_up_to_a_limit() {
        let mut schedule = ProbeSchedule::default();
        assert_eq!([false; 5].map(|succeeds| probe(&mut schedule, succeeds)), [0, 1000, 3000, 7000, 12_000]);
    }
}
