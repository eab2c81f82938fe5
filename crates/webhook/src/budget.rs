//! Bounds the memory of all reviews together.
//!
//! A review pays twice: for its body, as that arrives, and then for what decoding may make of it.
//! Small and large reviews pay from separate pools, so that no number of large ones holds up a small one.
//! A body that is slow to arrive counts as large.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::route::Route;

pub(crate) const SMALL_BODY: usize = 128 << 10;
const SMALL_BODIES: usize = 24 << 20;
const LARGE_BODIES: usize = 32 << 20;
/// A request's headers and task.
const REQUEST_COST: usize = 16 << 10;

const SMALL_WORK: usize = 2 << 20;
const ALL_SMALL_WORK: usize = 32 << 20;
const ALL_LARGE_WORK: usize = 128 << 20;
/// A DaemonSet's review waits for that of its probe pod, which costs a third as much. So it leaves room for that.
const fn share_for_daemon_sets(pool: usize) -> usize {
    pool / 4 * 3
}

/// What each byte, each map and each further member or item may cost once decoded, copies included.
const BYTE_COST: usize = 4;
const MAP_COST: usize = 1024;
const MEMBER_COST: usize = 128;
/// A DaemonSet is decoded whole, and its template is copied for each edit and probe.
const DAEMON_SET_MAP_COST: usize = 3 * MAP_COST;

pub(crate) struct Budget {
    small_bodies: Arc<Semaphore>,
    large_bodies: Arc<Semaphore>,
    small_work: WorkPool,
    large_work: WorkPool,
}

struct WorkPool {
    all: Arc<Semaphore>,
    /// DaemonSets pay from this too.
    daemon_sets: Arc<Semaphore>,
}

impl WorkPool {
    fn new(bytes: usize) -> Self {
        let [all, daemon_sets] = [bytes, share_for_daemon_sets(bytes)].map(|bytes| Arc::new(Semaphore::new(bytes)));
        Self { all, daemon_sets }
    }
}

/// Room for a body, until this is dropped.
pub(crate) struct BodyRoom(OwnedSemaphorePermit);

/// Room to decide a review, until this is dropped.
pub(crate) struct WorkRoom {
    _permit: OwnedSemaphorePermit,
    _share: Option<OwnedSemaphorePermit>,
    /// Whether the review may keep a thread busy for long.
    pub(crate) is_large: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            small_bodies: Arc::new(Semaphore::new(SMALL_BODIES)),
            large_bodies: Arc::new(Semaphore::new(LARGE_BODIES)),
            small_work: WorkPool::new(ALL_SMALL_WORK),
            large_work: WorkPool::new(ALL_LARGE_WORK),
        }
    }
}

impl Budget {
    /// Room for a request whose body has yet to arrive, and is said to be at least this long.
    pub(crate) fn begin(&self, declared: usize) -> Option<BodyRoom> {
        take(if declared <= SMALL_BODY { &self.small_bodies } else { &self.large_bodies }, REQUEST_COST).map(BodyRoom)
    }

    /// Widens `room` to a body of `length`. It never waits: bodies that each hold a part would wait for each other.
    pub(crate) fn grow(&self, room: &mut BodyRoom, length: usize) -> Option<()> {
        if length > SMALL_BODY {
            self.count_as_large(room)?;
        }
        let more = take(room.0.semaphore(), (REQUEST_COST + length).saturating_sub(room.0.num_permits()))?;
        room.0.merge(more);
        Some(())
    }

    /// Moves `room` out of the way of small bodies.
    pub(crate) fn count_as_large(&self, BodyRoom(held): &mut BodyRoom) -> Option<()> {
        if !Arc::ptr_eq(&self.large_bodies, held.semaphore()) {
            *held = take(&self.large_bodies, held.num_permits())?;
        }
        Some(())
    }

    /// Waits for room to decide the review in `body`. `None` means that there can never be enough.
    pub(crate) async fn work(&self, route: Route, body: &[u8]) -> Option<WorkRoom> {
        let count = |byte| bytecount::count(body, byte);
        let is_daemon_set = route == Route::DaemonSets;
        let (map_cost, most) = if is_daemon_set {
            (DAEMON_SET_MAP_COST, share_for_daemon_sets(ALL_LARGE_WORK))
        } else {
            (MAP_COST, ALL_LARGE_WORK)
        };
        let cost = body.len() * BYTE_COST + count(b'{') * map_cost + (count(b',') + count(b'[')) * MEMBER_COST;
        if cost > most {
            return None;
        }
        let is_large = cost > SMALL_WORK;
        let pool = if is_large { &self.large_work } else { &self.small_work };
        let cost = cost.try_into().ok()?;
        let share =
            if is_daemon_set { Some(Arc::clone(&pool.daemon_sets).acquire_many_owned(cost).await.ok()?) } else { None };
        let permit = Arc::clone(&pool.all).acquire_many_owned(cost).await.ok()?;
        Some(WorkRoom { _permit: permit, _share: share, is_large })
    }
}

fn take(pool: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    Arc::clone(pool).try_acquire_many_owned(bytes.try_into().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn large_bodies_leave_room_for_small_ones() {
        let budget = Budget::default();
        let body = |length| {
            let mut room = budget.begin(0)?;
            budget.grow(&mut room, 1000).and_then(|()| budget.grow(&mut room, length)).map(|()| room)
        };
        let large: Vec<_> = std::iter::from_fn(|| body(3 << 20)).collect();
        assert_eq!(large.len(), 10);
        assert_eq!(std::iter::from_fn(|| body(8 << 10)).collect::<Vec<_>>().len(), 1024);
        drop(large);
        assert!(body(16 << 20).is_some());
    }

    #[test]
    fn daemon_sets_leave_room_for_their_probes() {
        for count in [300, 28_000] {
            let (budget, body) = (Budget::default(), "{},".repeat(count).into_bytes());
            let held: Vec<_> = std::iter::from_fn(|| budget.work(Route::DaemonSets, &body).now_or_never()?).collect();
            assert!(!held.is_empty(), "{count}");
            assert!(budget.work(Route::Mutate, &body).now_or_never().flatten().is_some(), "{count}");
        }
    }

    #[test]
    fn work_is_charged_for_what_a_body_becomes() {
        let (budget, maps) = (Budget::default(), |count| "{},".repeat(count).into_bytes());
        let large = budget.work(Route::Mutate, &maps(100_000)).now_or_never().flatten().unwrap();
        assert!(large.is_large);
        assert!(budget.work(Route::Mutate, &maps(100_000)).now_or_never().is_none(), "it waits");
        assert!(!budget.work(Route::Mutate, &maps(300)).now_or_never().flatten().unwrap().is_large);
        assert!(matches!(budget.work(Route::Mutate, &maps(200_000)).now_or_never(), Some(None)), "it is refused");
    }
}
