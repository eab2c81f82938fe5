//! Drives one reconciler, from empty caches until it must stop or start over.
//!
//! Nothing carries over from one run to the next. A process that regains the lease is thus in the
//! same position as one that has just started, and there is only one way to recover.

use std::pin::pin;
use std::time::Duration;

use berth_cluster::lease::LeaderGuard;
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::environment::{Ending, Runtime};
use super::executor::{Call, Finished, execute};
use crate::reconciler::{CacheState, Reconciler};
use crate::time::{Now, Tick, seconds};

/// The most calls on their way for all DaemonSets together.
const MOST_IN_FLIGHT: usize = 512;
const LONGEST_DRAIN: Duration = seconds(10);
const REPORT_EVERY: Duration = seconds(1);

/// Publishes how a reconciler's DaemonSets stand.
pub(crate) trait Reporter<R: Reconciler> {
    /// The caches have been filled, and the reconciler begins to act.
    fn on_synced(&mut self) {}

    /// A call has ended, in whichever way.
    fn on_finished(&mut self, _task: &R::Task) {}

    /// Called a second after anything has happened, and at most that often.
    fn report(&mut self, reconciler: &R, now: Now);
}

impl Runtime {
    /// `watches` gives the stream of changes, and may take a while to.
    pub(crate) async fn drive<R: Reconciler<Task: Call<Reply = R::Reply>>>(
        &self,
        guard: &LeaderGuard,
        mut reconciler: R,
        watches: impl Future<Output: Stream<Item = R::Change> + Unpin>,
        reporter: &mut impl Reporter<R>,
    ) -> Ending {
        let Some(mut changes) = self.shutdown.run_until_cancelled(watches).await else { return Ending::Drained };
        let epoch = Instant::now();
        let now = || Now { tick: Tick(epoch.elapsed()), wall: Timestamp::now() };
        let (mut limit, mut calls) = (self.rate_limit.clone(), FuturesUnordered::new());
        let (mut report_at, mut give_up_at, mut was_synced) = (None, None, false);
        let (mut timer, mut stop) = (pin!(sleep_until(epoch)), pin!(self.shutdown.cancelled()));

        while guard.is_valid() {
            let mut idle = false;
            while calls.len() < MOST_IN_FLIGHT && limit.ready_at() <= Instant::now() && !idle {
                match reconciler.next_task(now()) {
                    Some(task) => {
                        limit.take();
                        calls.push(execute(&self.client, guard, task));
                    }
                    None => idle = true,
                }
            }
            if report_at.take_if(|at| *at <= Instant::now()).is_some() {
                reporter.report(&reconciler, now());
            }
            if let Some(at) = give_up_at {
                if idle && calls.is_empty() && reconciler.is_drained() {
                    return Ending::Drained;
                } else if at <= Instant::now() {
                    tracing::warn!("stopping with work unfinished; the next start sees to what is left");
                    return if calls.is_empty() { Ending::Drained } else { Ending::Abandoned };
                }
            }

            let next_task_at =
                if idle { reconciler.wake_at().and_then(|at| epoch.checked_add(at.0)) } else { Some(limit.ready_at()) };
            let next_task_at = next_task_at.filter(|_| calls.len() < MOST_IN_FLIGHT);
            let wake_at = [next_task_at, report_at, give_up_at].into_iter().flatten().min();
            if let Some(at) = wake_at.filter(|at| *at != timer.deadline()) {
                timer.as_mut().reset(at);
            }
            tokio::select! {
                biased;
                () = &mut stop, if give_up_at.is_none() => {
                    reconciler.drain();
                    give_up_at = Some(Instant::now() + LONGEST_DRAIN);
                }
                Some(Finished { task, response, pause }) = calls.next() => {
                    limit.pause(pause);
                    self.metrics.count_call(task.name(), response.as_ref().err().map(|failure| failure.kind));
                    reporter.on_finished(&task);
                    reconciler.on_response(&task, response, now());
                }
                Some(change) = changes.next() => reconciler.on_change(change, now()),
                () = &mut timer, if wake_at.is_some() => continue,
            }
            report_at.get_or_insert_with(|| Instant::now() + REPORT_EVERY);
            match reconciler.cache_state() {
                CacheState::Rewound => break,
                CacheState::Synced if !std::mem::replace(&mut was_synced, true) => {
                    reporter.on_synced();
                    self.readiness.set_ready();
                    tracing::info!(mode = ?self.settings.mode, "caches are synced; reconciling");
                }
                CacheState::Synced | CacheState::Filling => {}
            }
        }
        Ending::Interrupted
    }
}
