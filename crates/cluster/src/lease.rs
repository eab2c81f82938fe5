//! Leader election on a Lease.
//!
//! Every write to the Lease is conditional, and no two machines' clocks are compared: another holder's
//! term ends when its record has stood unchanged for its duration on our own monotonic clock. The
//! holder gives up after two thirds of that, counted from before it sent its last renewal.
//!
//! Renewals have a thread and a connection of their own, so no other work can hold them up.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{ApiError, Client, Request, Resource};

/// One candidate for one Lease.
#[derive(Clone)]
pub struct Lease {
    client: Client,
    namespace: String,
    name: String,
    identity: String,
    duration: Duration,
}

/// Proof of leadership. Check it just before each write: a process that was frozen finds it expired
/// without having to hear from anyone.
#[derive(Clone, Debug)]
pub struct LeaderGuard(Option<Arc<Mutex<Instant>>>);

impl LeaderGuard {
    /// The guard of a process that runs without an election.
    pub const WITHOUT_ELECTION: Self = Self(None);

    /// Whether no other replica can be leading.
    pub fn is_valid(&self) -> bool {
        self.expiry().is_none_or(|expiry| Instant::now() < expiry)
    }

    fn expiry(&self) -> Option<Instant> {
        self.0.as_ref().map(|expiry| *expiry.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn set_expiry(&self, at: Instant) {
        if let Some(expiry) = &self.0 {
            *expiry.lock().unwrap_or_else(PoisonError::into_inner) = at;
        }
    }
}

/// A term as leader. Dropping it ends the renewals, and leaves the Lease to expire.
pub struct Leadership {
    guard: LeaderGuard,
    /// Asks the thread to release the Lease, and then to answer. It closes when the thread ends.
    release: oneshot::Sender<oneshot::Sender<()>>,
}

/// The side of a [`Leadership`] that runs on the thread.
struct Renewer {
    lease: Lease,
    guard: LeaderGuard,
    /// The Lease as we last wrote it, unless a write since then went unanswered.
    record: Option<Value>,
}

impl Lease {
    /// Names a Lease. The identity is the host's name and a random suffix.
    pub fn new(client: &Client, namespace: &str, name: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "berth".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Self { client: client.clone(), namespace: namespace.into(), name: name.into(), identity, duration }
    }

    /// Waits until this candidate leads. It fails only on errors that waiting cannot mend.
    pub async fn acquire(&self) -> Result<Leadership, ApiError> {
        let mut observed = ObservedRecord::default();
        loop {
            let sent = Instant::now();
            match timeout(self.renew_deadline(), self.try_acquire(&mut observed)).await {
                Ok(Ok(Some(record))) => {
                    let guard = LeaderGuard(Some(Arc::new(Mutex::new(sent + self.renew_deadline()))));
                    return Renewer { lease: self.clone(), guard, record: Some(record) }.spawn();
                }
                Ok(Err(error)) if !error.is_retryable() => return Err(error),
                Ok(Err(error)) if !error.is_conflict() => {
                    tracing::warn!(error = error.to_string(), "cannot take the lease");
                }
                Err(_) => self.client.reconnect(sent),
                Ok(_) => {}
            }
            sleep(self.retry_period()).await;
        }
    }

    async fn try_acquire(&self, observed: &mut ObservedRecord) -> Result<Option<Value>, ApiError> {
        let mut record = match self.read().await {
            Err(error) if error.is_not_found() => {
                let record = json!({"metadata": {"name": self.name}, "spec": self.claim(0)});
                return self.client.call(Request::create(Resource::LEASES, Some(&self.namespace), &record)).await;
            }
            record => record?,
        };
        if !self.holds(&record) && observed.is_held(&record["spec"], self.duration) {
            return Ok(None);
        }
        record["spec"] = self.claim(record["spec"]["leaseTransitions"].as_i64().unwrap_or(0) + 1);
        self.write(&record).await.map(Some)
    }

    fn claim(&self, transitions: i64) -> Value {
        json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_millis().div_ceil(1000),
            "acquireTime": micro_time(),
            "renewTime": micro_time(),
            "leaseTransitions": transitions,
        })
    }

    fn holds(&self, record: &Value) -> bool {
        record["spec"]["holderIdentity"] == *self.identity
    }

    async fn read(&self) -> Result<Value, ApiError> {
        let request = Request::get(Resource::LEASES, Some(&self.namespace), &self.name);
        self.client.call(request).await.map(Value::Object)
    }

    async fn write(&self, record: &Value) -> Result<Value, ApiError> {
        self.client.call(Request::replace(Resource::LEASES, Some(&self.namespace), &self.name, record)).await
    }

    fn renew_deadline(&self) -> Duration {
        self.duration * 2 / 3
    }

    /// Short enough to leave as much time again for a second try.
    fn attempt_timeout(&self) -> Duration {
        self.renew_deadline() * 2 / 5
    }

    fn retry_period(&self) -> Duration {
        (self.duration * 2 / 15).min(Duration::from_secs(2))
    }
}

impl Leadership {
    /// The guard to check before each write of this term.
    pub fn guard(&self) -> LeaderGuard {
        self.guard.clone()
    }

    /// Returns once the Lease is lost.
    pub async fn lost(&mut self) {
        self.release.closed().await;
    }

    /// Lets another replica lead at once. Call it only when no write is still on its way.
    pub async fn release(self) {
        let (done, finished) = oneshot::channel();
        _ = self.release.send(done);
        _ = finished.await;
    }
}

impl Renewer {
    fn spawn(self) -> Result<Leadership, ApiError> {
        let (guard, (release, asked)) = (self.guard.clone(), oneshot::channel());
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(self.run(asked)),
            Err(error) => tracing::warn!(error = error.to_string(), "cannot renew the lease"),
        };
        std::thread::Builder::new().name("lease".into()).spawn(run).map_err(|error| ApiError::transport(&error))?;
        Ok(Leadership { guard, release })
    }

    async fn run(mut self, mut asked: oneshot::Receiver<oneshot::Sender<()>>) {
        match self.lease.client.separate() {
            Ok(client) => self.lease.client = client,
            Err(error) => tracing::warn!(error = error.to_string(), "cannot give the lease a connection of its own"),
        }
        let asked = tokio::select! {
            biased;
            asked = &mut asked => asked.ok(),
            () = self.renew_until_lost() => None,
        };
        if let Some(done) = asked {
            self.release().await;
            _ = done.send(());
        }
    }

    async fn renew_until_lost(&mut self) {
        let mut due = Instant::now() + self.lease.retry_period();
        while let Some(expiry) = self.guard.expiry() {
            sleep_until(due.min(expiry)).await;
            if !self.guard.is_valid() {
                return;
            }
            let sent = Instant::now();
            due = sent + self.lease.retry_period();
            match timeout_at(expiry.min(sent + self.lease.attempt_timeout()), self.edit("renewTime", micro_time()))
                .await
            {
                Ok(Ok(true)) if self.guard.is_valid() => self.guard.set_expiry(sent + self.lease.renew_deadline()),
                Ok(Ok(_)) => self.guard.set_expiry(Instant::now()),
                Ok(Err(error)) => {
                    tracing::warn!(error = error.to_string(), "cannot renew the lease");
                    due = sent + self.lease.retry_period() / 2;
                }
                Err(_) => self.lease.client.reconnect(sent),
            }
        }
    }

    async fn release(&mut self) {
        self.guard.set_expiry(Instant::now());
        self.record = None;
        let released = timeout(self.lease.renew_deadline(), self.edit("holderIdentity", String::new())).await;
        if !matches!(released, Ok(Ok(_))) {
            tracing::warn!("cannot release the lease; the next leader must wait for it to expire");
        }
    }

    /// Sets one field of the spec, and says whether the Lease was still ours.
    async fn edit(&mut self, field: &str, value: String) -> Result<bool, ApiError> {
        let mut record = match self.record.take() {
            Some(record) => record,
            None => match self.lease.read().await {
                Err(error) if error.is_not_found() => return Ok(false),
                record => record?,
            },
        };
        if !self.lease.holds(&record) {
            return Ok(false);
        }
        record["spec"][field] = value.into();
        self.record = Some(self.lease.write(&record).await?);
        Ok(true)
    }
}

/// Another holder's record, and when we first saw it in that state.
#[derive(Default)]
struct ObservedRecord(Option<(Value, Instant)>);

impl ObservedRecord {
    fn is_held(&mut self, spec: &Value, default_duration: Duration) -> bool {
        self.0.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.0.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let duration = spec["leaseDurationSeconds"].as_u64().map_or(default_duration, Duration::from_secs);
        spec["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty()) && since.elapsed() < duration
    }
}

fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const DEFAULT: Duration = Duration::from_secs(15);

    #[tokio::test(start_paused = true)]
    async fn another_holders_term_runs_from_when_we_saw_it_change() {
        let spec = |renewed: &str| json!({"holderIdentity": "b", "leaseDurationSeconds": 30, "renewTime": renewed});
        let mut observed = ObservedRecord::default();
        assert!(observed.is_held(&spec("1999-01-01T00:00:00.000000Z"), DEFAULT), "its clock is not ours");

        advance(Duration::from_secs(29)).await;
        let renewed = spec("1999-01-01T00:00:29.000000Z");
        assert!(observed.is_held(&renewed, DEFAULT));
        advance(Duration::from_secs(29)).await;
        assert!(observed.is_held(&renewed, DEFAULT));
        advance(Duration::from_secs(1)).await;
        assert!(!observed.is_held(&renewed, DEFAULT));
    }

    #[tokio::test(start_paused = true)]
    async fn a_released_lease_is_free_at_once() {
        assert!(
            !ObservedRecord::default().is_held(&json!({"holderIdentity": "", "leaseDurationSeconds": 30}), DEFAULT)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_guard_expires_by_the_clock_alone() {
        let guard = LeaderGuard(Some(Arc::new(Mutex::new(Instant::now() + DEFAULT))));
        assert!(guard.is_valid());
        advance(DEFAULT).await;
        assert!(!guard.is_valid());
        assert!(LeaderGuard::WITHOUT_ELECTION.is_valid());
    }
}
