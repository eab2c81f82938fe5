//! Bounds the memory of all reviews together.
//!
//! A review pays twice: for its body, as that arrives, and then for what decoding may make of it.
//! Small and large reviews pay from separate pools, so that no number of large ones holds up a small one.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

const SMALL_BODY: usize = 128 << 10;
const SMALL_BODIES: usize = 24 << 20;
const LARGE_BODIES: usize = 32 << 20;
/// A request's headers and task.
const REQUEST_COST: usize = 16 << 10;

const SMALL_WORK: usize = 2 << 20;
const ALL_SMALL_WORK: usize = 32 << 20;
const ALL_LARGE_WORK: usize = 128 << 20;
/// Each large review that is being decided takes a thread.
const MOST_LARGE_AT_ONCE: usize = 8;

/// What each byte, each map and each further member or item may cost once decoded, copies included.
const BYTE_COST: usize = 4;
const MAP_COST: usize = 1024;
const MEMBER_COST: usize = 128;

pub(crate) struct Budget {
    small_bodies: Arc<Semaphore>,
    large_bodies: Arc<Semaphore>,
    small_work: Semaphore,
    large_work: Semaphore,
}

/// Room for a body, until this is dropped.
pub(crate) struct BodyRoom(OwnedSemaphorePermit);

/// Room to decide a review, until this is dropped.
pub(crate) struct WorkRoom<'a> {
    _permit: SemaphorePermit<'a>,
    /// Whether the review may keep a thread busy for long.
    pub(crate) is_large: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            small_bodies: Arc::new(Semaphore::new(SMALL_BODIES)),
            large_bodies: Arc::new(Semaphore::new(LARGE_BODIES)),
            small_work: Semaphore::new(ALL_SMALL_WORK),
            large_work: Semaphore::new(ALL_LARGE_WORK),
        }
    }
}

impl Budget {
    /// Room for a request whose body has yet to arrive.
    pub(crate) fn begin(&self) -> Option<BodyRoom> {
        take(&self.small_bodies, REQUEST_COST).map(BodyRoom)
    }

    /// Widens `room` to a body of `length`. It never waits: bodies that each hold a part would wait for each other.
    pub(crate) fn grow(&self, BodyRoom(mut held): BodyRoom, length: usize) -> Option<BodyRoom> {
        let pool = if length <= SMALL_BODY { &self.small_bodies } else { &self.large_bodies };
        if !Arc::ptr_eq(pool, held.semaphore()) {
            return take(pool, REQUEST_COST + length).map(BodyRoom);
        }
        held.merge(take(pool, (REQUEST_COST + length).saturating_sub(held.num_permits()))?);
        Some(BodyRoom(held))
    }

    /// Waits for room to decide the review in `body`. `None` means that there can never be enough.
    pub(crate) async fn work(&self, body: &[u8]) -> Option<WorkRoom<'_>> {
        let count = |byte| memchr::memchr_iter(byte, body).count();
        let cost = body.len() * BYTE_COST + count(b'{') * MAP_COST + (count(b',') + count(b'[')) * MEMBER_COST;
        if cost > ALL_LARGE_WORK {
            return None;
        }
        let is_large = cost > SMALL_WORK;
        let (pool, cost) = if is_large {
            (&self.large_work, cost.max(ALL_LARGE_WORK / MOST_LARGE_AT_ONCE))
        } else {
            (&self.small_work, cost)
        };
        let permit = pool.acquire_many(cost.try_into().ok()?).await.ok()?;
        Some(WorkRoom { _permit: permit, is_large })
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
        let body = |length| budget.grow(budget.grow(budget.begin()?, 1000)?, length);
        let large: Vec<_> = std::iter::from_fn(|| body(3 << 20)).collect();
        assert_eq!(large.len(), 10);
        assert_eq!(std::iter::from_fn(|| body(8 << 10)).collect::<Vec<_>>().len(), 1024);
        drop(large);
        assert!(body(16 << 20).is_some());
    }

    #[test]
    fn work_is_charged_for_what_a_body_becomes() {
        let (budget, maps) = (Budget::default(), |count| "{},".repeat(count).into_bytes());
        let large = budget.work(&maps(100_000)).now_or_never().flatten().unwrap();
        assert!(large.is_large);
        assert!(budget.work(&maps(100_000)).now_or_never().is_none(), "it waits");
        assert!(!budget.work(&maps(300)).now_or_never().flatten().unwrap().is_large);
        assert!(matches!(budget.work(&maps(200_000)).now_or_never(), Some(None)), "it is refused");
    }
}
