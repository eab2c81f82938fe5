//! How fresh each watch is, and how many objects it cannot read, for `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use tokio::time::Instant;

use crate::Resource;

/// A working watch is confirmed twice in this time, and a dead connection is replaced within it.
const STALE_AFTER: Duration = Duration::from_secs(30);

/// The watches that are running. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Watches(Arc<Mutex<Vec<Weak<WatchHealth>>>>);

/// One watch. It is reported for as long as it lives.
#[derive(Debug)]
pub(crate) struct WatchHealth {
    resource: Resource,
    /// When it was last known to be current. `None` while the server lacks the resource.
    confirmed: Mutex<Option<Instant>>,
    unreadable: Mutex<usize>,
}

/// The worst of the watches on one resource.
#[derive(Default)]
struct Summary {
    age: Duration,
    unreadable: usize,
}

impl WatchHealth {
    pub(crate) fn confirm(&self) {
        *lock(&self.confirmed) = Some(Instant::now());
    }

    pub(crate) fn set_absent(&self) {
        *lock(&self.confirmed) = None;
    }

    pub(crate) fn set_unreadable(&self, count: usize) {
        *lock(&self.unreadable) = count;
    }
}

impl Watches {
    pub(crate) fn add(&self, resource: Resource) -> Arc<WatchHealth> {
        let health =
            Arc::new(WatchHealth { resource, confirmed: Some(Instant::now()).into(), unreadable: Mutex::default() });
        let mut all = lock(&self.0);
        all.retain(|watch| watch.strong_count() > 0);
        all.push(Arc::downgrade(&health));
        health
    }

    /// Fails, and says why, if some watch is stale.
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.summaries().into_iter().max_by_key(|(_, summary)| summary.age) {
            Some((resource, Summary { age, .. })) if age > STALE_AFTER => {
                Err(format!("the watch on {resource} is stale: it was last current {} s ago", age.as_secs()))
            }
            _ => Ok(()),
        }
    }

    fn summaries(&self) -> BTreeMap<&'static str, Summary> {
        let mut summaries = BTreeMap::<_, Summary>::new();
        for watch in lock(&self.0).iter().filter_map(Weak::upgrade) {
            let Some(confirmed) = *lock(&watch.confirmed) else { continue };
            let summary = summaries.entry(watch.resource.plural).or_default();
            summary.age = summary.age.max(confirmed.elapsed());
            summary.unreadable = summary.unreadable.max(*lock(&watch.unreadable));
        }
        summaries
    }
}

impl Collector for Watches {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let summaries = self.summaries();
        let help = "Time since the watch was last known to be current.";
        let mut ages = encoder.encode_descriptor("berth_watch_age_seconds", help, None, MetricType::Gauge)?;
        for (&resource, summary) in &summaries {
            ages.encode_family(&[("resource", resource)])?.encode_gauge(&summary.age.as_secs_f64())?;
        }
        let help = "Objects that exist and cannot be decoded.";
        let mut counts = encoder.encode_descriptor("berth_watch_unreadable_objects", help, None, MetricType::Gauge)?;
        for (&resource, summary) in &summaries {
            let count = i64::try_from(summary.unreadable).unwrap_or(i64::MAX);
            counts.encode_family(&[("resource", resource)])?.encode_gauge(&count)?;
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_running_watch_of_a_served_resource_can_be_stale() {
        let watches = Watches::default();
        let [nodes, pods, policies] =
            [Resource::NODES, Resource::PODS, Resource::PLACEMENT_POLICIES].map(|resource| watches.add(resource));
        policies.set_absent();
        tokio::time::advance(Duration::from_secs(31)).await;
        nodes.confirm();
        assert_eq!(watches.check().unwrap_err(), "the watch on pods is stale: it was last current 31 s ago");
        drop(pods);
        assert_eq!(watches.check(), Ok(()));
    }
}
