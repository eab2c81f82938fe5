//! A client-side rate limit.

use std::time::Duration;

use tokio::time::Instant;

/// A token bucket. Callers wait for [`Self::ready_at`] before they decide what to send, so that no
/// decision grows stale in a queue.
#[derive(Clone, Debug)]
pub struct RateLimit {
    interval: Duration,
    /// How far `spent_until` may run ahead of the clock.
    allowance: Duration,
    spent_until: Instant,
    paused_until: Instant,
}

impl RateLimit {
    /// Allows `burst` requests at once and `qps` a second after that. A `qps` of zero is unlimited.
    pub fn new(qps: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1).checked_div(qps).unwrap_or_default();
        let now = Instant::now();
        Self { interval, allowance: interval * burst.saturating_sub(1), spent_until: now, paused_until: now }
    }

    /// The time between two requests at the limit, or zero if there is none.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// When the next request may go.
    pub fn ready_at(&self) -> Instant {
        let refilled = self.spent_until.checked_sub(self.allowance);
        refilled.map_or(self.paused_until, |refilled| refilled.max(self.paused_until))
    }

    /// Counts one request.
    pub fn take(&mut self) {
        self.spent_until = self.spent_until.max(Instant::now()) + self.interval;
    }

    /// Holds back every request, as a 429 asks.
    pub fn pause(&mut self, duration: Duration) {
        self.paused_until = self.paused_until.max(Instant::now() + duration);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn time_for(limit: &mut RateLimit, requests: u32) -> Duration {
        let start = Instant::now();
        for _ in 0..requests {
            tokio::time::sleep_until(limit.ready_at()).await;
            limit.take();
        }
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let mut limit = RateLimit::new(10, 5);
        assert_eq!(time_for(&mut limit, 5).await, Duration::ZERO);
        assert_eq!(time_for(&mut limit, 20).await, Duration::from_secs(2));

        tokio::time::sleep(Duration::from_hours(1)).await;
        assert_eq!(time_for(&mut limit, 6).await, Duration::from_millis(100), "idling saves up one burst only");
    }

    #[tokio::test(start_paused = true)]
    async fn an_unlimited_rate_still_honours_a_pause() {
        let mut limit = RateLimit::new(0, 0);
        assert_eq!(time_for(&mut limit, 1000).await, Duration::ZERO);
        limit.pause(Duration::from_secs(3));
        assert_eq!(time_for(&mut limit, 1000).await, Duration::from_secs(3));
    }
}
