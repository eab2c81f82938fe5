//! Runs a reconciler against a copy of one DaemonSet.

use std::time::Duration;

use super::copy::ClusterCopy;
use super::outcome::Forecast;
use crate::reconciler::Reconciler;
use crate::settings::{Mode, Settings};
use crate::takeover::daemon_set::Snapshot;
use crate::takeover::reconciler::TakeoverReconciler;
use crate::time::{Now, Tick, seconds};

/// How far the copy's clock runs. With no delay to wait out, only confirming probes take any time.
const HORIZON: Tick = Tick(seconds(30));

pub(crate) fn forecast(snapshot: Snapshot<'_>, settings: Settings, start: Now) -> Forecast {
    if snapshot.is_settled() {
        return Forecast::default();
    }
    let settings = Settings { mode: Mode::Takeover, evict_delay: Duration::ZERO, ..settings };
    let (mut reconciler, mut now) = (TakeoverReconciler::new(settings, 0), Now { tick: Tick::ZERO, ..start });
    let mut copy = ClusterCopy::new(snapshot);
    loop {
        copy.take_changes().for_each(|change| reconciler.on_change(change, now));
        if let Some(task) = reconciler.next_task(now) {
            reconciler.on_response(&task, copy.apply(&task.action), now);
        } else if let Some(at) = reconciler.wake_at().filter(|&at| now.tick < at && at <= HORIZON) {
            now.tick = at;
        } else {
            break;
        }
    }
    let end = reconciler.snapshot(&snapshot.desired.set.key);
    let occupied = end.into_iter().flat_map(Snapshot::pods).filter(|pod| pod.is_live()).filter_map(|pod| pod.node());
    let held_nodes: Vec<_> = end.into_iter().flat_map(Snapshot::held_nodes).map(str::to_owned).collect();
    Forecast { held: held_nodes.len(), held_nodes, ..copy.into_forecast(&occupied.collect()) }
}
