//! Reads a busy watch in batches, because waking for an event costs more than handling it.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Paces the reads of one watch. It holds up nothing else on the runtime.
pub(crate) struct Batcher {
    /// `None` reads every event as it comes.
    interval: Option<Duration>,
    /// When the watch last began to wait for the server.
    idle_since: Option<Instant>,
}

impl Batcher {
    pub(crate) fn new(interval: Option<Duration>) -> Self {
        Self { interval, idle_since: None }
    }

    /// Awaits `read`. If that has nothing more to give, and the last batch was recent, it pauses first.
    pub(crate) async fn read<T>(&mut self, read: impl Future<Output = T>) -> T {
        let Some(interval) = self.interval else { return read.await };
        let mut read = pin!(read);
        // The connection's task hands over one chunk at a time, so it must run before the socket counts as empty.
        tokio::select! {
            biased;
            chunk = &mut read => return chunk,
            () = tokio::task::yield_now() => {}
        }
        if self.idle_since.is_some_and(|since| since.elapsed() < interval) {
            sleep(interval).await;
        }
        self.idle_since = Some(Instant::now());
        read.await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep_until;

    use super::*;

    /// When each of the events that arrive at these milliseconds is read.
    async fn read_at(interval: Option<Duration>, arrivals: &[u64]) -> Vec<u128> {
        let (start, mut batcher, mut times) = (Instant::now(), Batcher::new(interval), Vec::new());
        for &arrival in arrivals {
            batcher.read(sleep_until(start + Duration::from_millis(arrival))).await;
            times.push(start.elapsed().as_millis());
        }
        times
    }

    #[tokio::test(start_paused = true)]
    async fn only_events_that_follow_closely_on_others_wait() {
        let arrivals = [100, 200, 202, 204, 206, 230, 500];
        assert_eq!(read_at(Some(Duration::from_millis(25)), &arrivals).await, [100, 200, 202, 227, 227, 252, 500]);
        assert_eq!(read_at(None, &arrivals).await, arrivals.map(u128::from));
    }
}
