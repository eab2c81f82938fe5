//! Reads a busy watch in batches, because waking for an event costs more than handling it.
//!
//! The kernel wakes a thread for each packet on any socket that it waits on, whether or not a task is
//! reading. So this watch has a thread and a connection of its own, and its pauses delay nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::protobuf::FromProtobuf;
use crate::{Cached, Client, Event, Query, watch_protobuf};

/// The most events in one batch, which bounds the memory that a slow consumer costs.
const LARGEST_BATCH: usize = 256;
/// How long events about objects that are not [relevant](Cached::is_relevant) wait for one that is.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// After this many batches with no relevant object, pauses are [`CALM_FACTOR`] times as long.
const CALM_AFTER: u32 = 8;
const CALM_FACTOR: u32 = 4;

/// Like [`watch_protobuf`], but pauses for `interval` between reads while events follow closely on each other.
/// An event that ends a quiet spell is read at once, and so is a list.
pub fn watch_in_batches<T: Cached + FromProtobuf + DeserializeOwned + Send + 'static>(
    client: &Client,
    query: Query,
    interval: Duration,
) -> BoxStream<'static, Event<T>> {
    let (sender, mut batches) = mpsc::channel(1);
    let (client, own) = (client.clone(), (client.clone(), query.clone()));
    let spawned = std::thread::Builder::new().name("watch".into()).spawn(move || {
        if let Err(error) = read(&own.0, own.1, interval, &sender) {
            tracing::warn!(error = error.to_string(), "cannot read a watch in batches");
        }
    });
    if let Err(error) = spawned {
        tracing::warn!(error = error.to_string(), "cannot read a watch in batches");
    }
    // The channel closes only if the thread could not do its work. Batches merely save CPU.
    let unbatched = stream::once(async move { watch_protobuf(&client, query) }).flatten();
    stream::poll_fn(move |cx| batches.poll_recv(cx)).flat_map(stream::iter).chain(unbatched).boxed()
}

/// Sends batches until nobody receives them.
fn read<T: Cached + FromProtobuf + DeserializeOwned + Send + 'static>(
    client: &Client,
    query: Query,
    interval: Duration,
    batches: &mpsc::Sender<Vec<Event<T>>>,
) -> Result<(), tower::BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut events = runtime.block_on(async { client.separate().map(|client| watch_protobuf(&client, query)) })?;
    let mut pace = Pace::new(interval);
    let (mut held, mut send_by) = (Vec::new(), None);
    loop {
        let idle_since = Instant::now();
        let next = async {
            tokio::select! {
                biased;
                batch = next_batch(&mut events, send_by) => Some(batch),
                () = batches.closed() => None,
            }
        };
        let Some(batch) = runtime.block_on(next) else { return Ok(()) };
        let is_due = *send_by.get_or_insert(Instant::now() + LONGEST_HOLD) <= Instant::now();
        let is_urgent = !batch.iter().all(can_wait);
        let pause = pace.pause_after(&batch, is_urgent, idle_since.elapsed());
        held.extend(batch);
        if is_due || is_urgent || held.len() >= LARGEST_BATCH {
            send_by = None;
            if batches.blocking_send(std::mem::take(&mut held)).is_err() {
                return Ok(());
            }
        }
        std::thread::sleep(pause);
    }
}

/// Such an event matters only if its object was relevant before, and is seldom worth waking the consumer for.
fn can_wait<T: Cached>(event: &Event<T>) -> bool {
    matches!(event, Event::Applied(object) | Event::Deleted(object) if !object.is_relevant())
}

/// The next event, and those that have arrived with it. It is empty if none has come by `deadline`.
async fn next_batch<T>(events: &mut (impl Stream<Item = T> + Unpin), deadline: Option<Instant>) -> Vec<T> {
    // Only this wait may be cut short. Any later, events would be lost.
    let first = match deadline {
        Some(deadline) => timeout_at(deadline, events.next()).await.ok().flatten(),
        None => events.next().await,
    };
    let mut batch = Vec::from_iter(first);
    // The connection's task hands over one chunk at a time, and an event may take many. So the socket counts as
    // empty only once that task has run and brought nothing.
    let woken = Arc::new(Woken::default());
    let waker = Waker::from(Arc::clone(&woken));
    while batch.len() < LARGEST_BATCH {
        if let Poll::Ready(Some(event)) = events.poll_next_unpin(&mut Context::from_waker(&waker)) {
            batch.push(event);
            continue;
        }
        tokio::task::yield_now().await;
        if !woken.0.swap(false, Ordering::Relaxed) {
            break;
        }
    }
    batch
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Pace {
    interval: Duration,
    is_listing: bool,
    batches_since_urgent: u32,
}

impl Pace {
    fn new(interval: Duration) -> Self {
        Self { interval, is_listing: false, batches_since_urgent: 0 }
    }

    /// How long to pause after a batch that was `waited` for.
    fn pause_after<T>(&mut self, batch: &[Event<T>], is_urgent: bool, waited: Duration) -> Duration {
        let was_listing = self.is_listing;
        for event in batch {
            self.is_listing =
                matches!(event, Event::Listing) || (self.is_listing && !matches!(event, Event::Listed(_)));
        }
        let has_backlog = was_listing || self.is_listing || batch.len() == LARGEST_BATCH;
        self.batches_since_urgent = if is_urgent { 0 } else { self.batches_since_urgent.saturating_add(1) };
        match self.batches_since_urgent {
            _ if has_backlog || waited >= self.interval => Duration::ZERO,
            ..CALM_AFTER => self.interval,
            _ => self.interval * CALM_FACTOR,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Version;

    #[test]
    fn only_events_that_follow_closely_on_others_cause_a_pause() {
        let mut pace = Pace::new(Duration::from_millis(25));
        let event = Event::Applied(());
        let cases = [
            ("a list begins", vec![Event::Listing], 0, 0),
            ("a page", vec![event.clone()], 1, 0),
            ("the list ends", vec![event.clone(), Event::Listed(Version(1))], 1, 0),
            ("an event after a quiet spell", vec![event.clone()], 500, 0),
            ("an event close behind it", vec![event.clone()], 2, 25),
            ("a backlog", vec![event; LARGEST_BATCH], 0, 0),
        ];
        for (name, batch, waited, pause) in cases {
            assert_eq!(pace.pause_after(&batch, true, Duration::from_millis(waited)).as_millis(), pause, "{name}");
        }
    }

    #[test]
    fn pauses_are_longer_only_while_nothing_relevant_happens() {
        let mut pace = Pace::new(Duration::from_millis(25));
        let mut pause = |is_urgent| pace.pause_after(&[Event::Applied(())], is_urgent, Duration::ZERO).as_millis();
        assert_eq!([false; 9].map(&mut pause), [25, 25, 25, 25, 25, 25, 25, 100, 100]);
        assert_eq!([true, false].map(pause), [25, 25]);
    }

    #[tokio::test]
    async fn a_batch_holds_all_that_has_arrived_however_many_chunks_an_event_takes() {
        for chunks_per_event in [1, 2, 50] {
            let (sender, mut chunks) = mpsc::channel(1);
            tokio::spawn(async move {
                for chunk in 1..=10 * chunks_per_event {
                    sender.send(chunk).await.unwrap();
                }
                std::future::pending::<()>().await;
            });
            let chunks = stream::poll_fn(move |cx| chunks.poll_recv(cx));
            let mut events = chunks.filter(|chunk| std::future::ready(chunk % chunks_per_event == 0));
            assert_eq!(next_batch(&mut events, None).await.len(), 10, "{chunks_per_event}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_deadline_ends_the_wait_and_loses_no_event() {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let mut events = stream::poll_fn(move |cx| receiver.poll_recv(cx));
        let deadline = Instant::now() + LONGEST_HOLD;
        assert_eq!((next_batch(&mut events, Some(deadline)).await, Instant::now()), (vec![], deadline));
        for event in [1, 2] {
            sender.send(event).unwrap();
        }
        assert_eq!(next_batch(&mut events, Some(deadline)).await, [1, 2]);
    }
}
