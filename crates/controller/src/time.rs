//! Time as a reconciler sees it: always an argument, never read.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;

/// A point on a monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(pub(crate) Duration);

impl Tick {
    pub(crate) const ZERO: Self = Self(Duration::ZERO);
    pub(crate) const NEVER: Self = Self(Duration::MAX);
}

impl Add<Duration> for Tick {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

/// The present. Only what is compared with a time from the API uses the wall clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) tick: Tick,
    pub(crate) wall: Timestamp,
}

/// Answers "is it time yet?" and remembers the earliest "no", so that every wait ends with a wake-up.
#[derive(Debug)]
pub(crate) struct Clock {
    pub(crate) now: Now,
    pub(crate) wake_at: Option<Tick>,
}

impl Clock {
    pub(crate) fn new(now: Now) -> Self {
        Self { now, wake_at: None }
    }

    pub(crate) fn reached(&mut self, at: Tick) -> bool {
        if at > self.now.tick {
            self.wake_at = Some(self.wake_at.map_or(at, |wake_at| wake_at.min(at)));
        }
        at <= self.now.tick
    }

    pub(crate) fn has_elapsed(&mut self, duration: Duration, since: Timestamp) -> bool {
        let Ok(at) = since.checked_add(duration) else { return false };
        let left = Duration::try_from(at.duration_since(self.now.wall)).unwrap_or_default();
        self.reached(self.now.tick + left)
    }
}

/// A wait that doubles with each failure. The default has no failure and no wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Backoff {
    pub(crate) failures: u32,
    pub(crate) until: Tick,
}

impl Backoff {
    pub(crate) const NONE: Self = Self { failures: 0, until: Tick::ZERO };

    pub(crate) fn fail(&mut self, now: Tick, first: Duration, longest: Duration) {
        self.until = now + first.saturating_mul(2_u32.saturating_pow(self.failures)).min(longest);
        self.failures = self.failures.saturating_add(1);
    }

    /// Like [`Self::fail`], but starts afresh after twice the longest wait without a failure.
    pub(crate) fn fail_or_restart(&mut self, now: Tick, first: Duration, longest: Duration) {
        if now > self.until + longest * 2 {
            self.failures = 0;
        }
        self.fail(now, first, longest);
    }
}

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backoff_doubles_up_to_its_limit_and_restarts_when_idle() {
        let mut backoff = Backoff::default();
        let mut wait_after = |now| {
            backoff.fail_or_restart(Tick(seconds(now)), seconds(1), seconds(5));
            backoff.until.0.as_secs() - now
        };
        assert_eq!([0, 1, 3, 7, 12, 40].map(&mut wait_after), [1, 2, 4, 5, 5, 1]);
    }

    #[test]
    fn a_clock_remembers_the_earliest_time_that_it_had_not_reached() {
        let wall = Timestamp::from_second(1_000).unwrap();
        let mut clock = Clock::new(Now { tick: Tick(seconds(10)), wall });
        assert!(clock.reached(Tick(seconds(10))));
        assert!(!clock.reached(Tick(seconds(30))));
        assert!(!clock.has_elapsed(seconds(7), wall - seconds(2)));
        assert!(clock.has_elapsed(seconds(2), wall - seconds(2)));
        assert_eq!(clock.wake_at, Some(Tick(seconds(15))));
    }
}
