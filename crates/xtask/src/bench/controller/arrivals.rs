//! Times new pods to the moment, by a watch.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::Context;
use berth_testbed::{Api, Object, PATIENCE, POD, Watch};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::NAMESPACE;

pub(super) struct Arrivals {
    times: UnboundedReceiver<Instant>,
    _watch: Watch,
}

impl Arrivals {
    pub(super) async fn from_now(api: &Api) -> Self {
        let ((sender, mut times), mut known) = (unbounded_channel(), HashSet::new());
        let watch = Watch::start(api, POD, NAMESPACE, move |pod, _| {
            if known.insert(pod.uid().to_owned()) {
                _ = sender.send(Instant::now());
            }
        });
        let watch = watch.await;
        while times.try_recv().is_ok() {}
        Self { times, _watch: watch }
    }

    /// The milliseconds from `start` until this many more pods have been created.
    pub(super) async fn millis_until(&mut self, pods: usize, start: Instant) -> anyhow::Result<f64> {
        let mut last = start;
        for _ in 0..pods {
            last =
                tokio::time::timeout(PATIENCE, self.times.recv()).await.ok().flatten().context("a pod never came")?;
        }
        Ok(last.duration_since(start).as_secs_f64() * 1e3)
    }
}
