//! Makes the one call that a task stands for, if this process still leads, and says what came of it.

use std::time::Duration;

use berth_cluster::lease::LeaderGuard;
use berth_cluster::{ApiError, Client, ErrorKind};

use crate::reconciler::Failure;
use crate::time::seconds;

const PAUSE_WHEN_UNREACHABLE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = seconds(30);

/// A task, as the executor sees it.
pub(crate) trait Call {
    type Reply;

    /// The name in logs and metrics.
    fn name(&self) -> &'static str;

    /// Whether it only creates an event.
    fn is_event(&self) -> bool;

    async fn send(&self, client: &Client) -> Result<Self::Reply, ApiError>;

    /// How `error` is put to the reconciler, and so to the user.
    fn describe(&self, error: &ApiError) -> String {
        error.to_string()
    }

    fn log(&self, response: &Result<Self::Reply, Failure>);
}

pub(super) struct Finished<T: Call> {
    pub(super) task: T,
    pub(super) response: Result<T::Reply, Failure>,
    /// How long every other call should wait.
    pub(super) pause: Duration,
}

pub(super) async fn execute<T: Call>(client: &Client, guard: &LeaderGuard, task: T) -> Finished<T> {
    let reply = if guard.is_valid() { task.send(client).await } else { Err(ApiError::Transport("not leading".into())) };
    let pause = match &reply {
        // EventRateLimit answers 429 too, and that is no reason to hold up pods.
        _ if task.is_event() => Duration::ZERO,
        Err(ApiError::Transport(_)) => PAUSE_WHEN_UNREACHABLE,
        Err(ApiError::Status(status)) if status.kind() == ErrorKind::Throttled => {
            status.retry_after.unwrap_or(seconds(1)).clamp(PAUSE_WHEN_UNREACHABLE, LONGEST_PAUSE)
        }
        _ => Duration::ZERO,
    };
    let response = reply.map_err(|error| Failure::new(error.kind(), task.describe(&error)));
    task.log(&response);
    Finished { task, response, pause }
}
