//! Waiting for conditions.

use std::fmt::{Debug, Display};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::{ApiError, Call};

/// How long anything may take. It is generous because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_mins(2);

const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Repeats `check` until it returns `Ok`. After [`PATIENCE`] it panics with `what` and the last `Err`.
pub async fn eventually<T, E: Display>(what: &str, mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    let mut last = "the first check never returned".to_owned();
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(seen)) => last = seen.to_string(),
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    panic!("waited {} s in vain until {what}: {last}", PATIENCE.as_secs());
}

/// Repeats `observe` until it returns `wanted`.
pub async fn eventually_eq<T, W>(what: &str, wanted: W, mut observe: impl AsyncFnMut() -> T)
where
    T: PartialEq<W> + Debug,
    W: Debug,
{
    eventually(what, async || {
        let seen = observe().await;
        if seen == wanted { Ok(()) } else { Err(format!("wanted {wanted:?}, last saw {seen:?}")) }
    })
    .await;
}

/// Repeats `call` until it is refused with a message that contains `reason`: for a rule that takes a moment to hold.
pub async fn eventually_refused(reason: &str, mut call: impl FnMut() -> Call) -> ApiError {
    eventually(&format!("a call is refused with {reason:?}"), async || match call().result().await {
        Err(error) if error.message.contains(reason) => Ok(error),
        Err(error) => Err(error.to_string()),
        Ok(_) => Err("it succeeds".to_owned()),
    })
    .await
}

/// Asserts that `observe` keeps returning `wanted` for all of `period`: for showing that something does not happen.
pub async fn consistently_eq<T, W>(what: &str, period: Duration, wanted: W, mut observe: impl AsyncFnMut() -> T)
where
    T: PartialEq<W> + Debug,
    W: Debug,
{
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        let seen = observe().await;
        assert!(seen == wanted, "{what} stopped holding after {elapsed:.1?}: wanted {wanted:?}, saw {seen:?}");
        if elapsed >= period {
            return;
        }
        sleep(LONGEST_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "in vain until three pods run: wanted 3, last saw 2")]
    async fn a_wait_that_fails_says_what_it_last_saw() {
        eventually_eq("three pods run", 3, async || 2).await;
    }

    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "the first check never returned")]
    async fn a_check_that_hangs_is_cut_off() {
        eventually("it answers", std::future::pending::<Result<(), String>>).await;
    }

    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "quiet stopped holding after 1.0s: wanted false, saw true")]
    async fn a_change_at_the_end_of_the_period_is_seen() {
        let (start, period) = (Instant::now(), Duration::from_secs(1));
        consistently_eq("quiet", period, false, async || start.elapsed() >= period).await;
    }
}
