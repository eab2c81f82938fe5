//! Plays one story on both control planes, step by step, and records what they show.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_testbed::*;
use tokio::time::{Instant, sleep};

use crate::control_plane::{ControlPlane, namespace_of};
use crate::oracle::{self, Judgement};
use crate::story::{Action, Story};
use crate::timeline::{Entry, Observation, Pod, Rollout, Timeline};

/// A step is over after this long without a change. It covers the probe that follows a change by two seconds.
const QUIET: Duration = Duration::from_secs(3);
/// After a relabelling, Berth waits five seconds for further nodes.
const QUIET_AFTER_RELABELLING: Duration = Duration::from_secs(7);
/// A step in which a controller never comes to rest ends after this long.
const LONGEST_STEP: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(250);

pub(crate) struct Outcome {
    pub(crate) story: Story,
    pub(crate) stock: Timeline,
    pub(crate) berth: Timeline,
    pub(crate) judgement: Judgement,
}

pub(crate) async fn play(story: Story, stock: &ControlPlane, berth: &ControlPlane) -> Outcome {
    let namespace = namespace_of(&story);
    let recorders = [Recorder::start(stock.api(), &namespace).await, Recorder::start(berth.api(), &namespace).await];
    for (index, step) in story.steps.iter().enumerate() {
        for recorder in &recorders {
            recorder.recording.lock().unwrap().step = index;
        }
        tokio::join!(stock.perform(&story, index), berth.perform(&story, index));
        let quiet = if matches!(step.action, Action::Relabel(..)) { QUIET_AFTER_RELABELLING } else { QUIET };
        let start = Instant::now();
        let is_quiet = || start.elapsed() >= quiet && recorders.iter().all(Recorder::is_at_rest);
        wait_at_most(LONGEST_STEP, is_quiet).await;
    }
    let [on_stock, on_berth] = recorders;
    wait_at_most(PATIENCE, || oracle::unfinished(&story, &on_berth.recording.lock().unwrap().timeline).is_none()).await;
    assert_kubectl_agrees(berth, &namespace).await;

    let timelines = (on_stock.finish(), on_berth.finish());
    tokio::join!(stock.clean_up(&story), berth.clean_up(&story));
    let (stock, berth) = timelines;
    Outcome { judgement: oracle::judge(&story, &stock, &berth), story, stock, berth }
}

/// Running out of time is no failure here: the oracle judges whatever has happened by then.
async fn wait_at_most(limit: Duration, is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < limit {
        sleep(POLL).await;
    }
}

async fn assert_kubectl_agrees(plane: &ControlPlane, namespace: &str) {
    let key = format!("{namespace}/agent");
    let before = plane.api().get(DAEMON_SET, &key).await;
    let status = plane.cluster.kubectl(["rollout", "status", "daemonset/agent", "--watch=false", "-n", namespace]);
    let output = status.run().await;
    if plane.api().get(DAEMON_SET, &key).await == before {
        let succeeded = output.stdout.contains("successfully rolled out");
        assert_eq!(Rollout::read(&before).is_complete, succeeded, "{before}: {output}");
    }
}

struct Recorder {
    recording: Arc<Mutex<Recording>>,
    watches: [Watch; 2],
}

struct Recording {
    step: usize,
    timeline: Timeline,
    last_change: Instant,
}

impl Recorder {
    async fn start(api: &Api, namespace: &str) -> Self {
        let recording = Recording { step: 0, timeline: Timeline::default(), last_change: Instant::now() };
        let recording = Arc::new(Mutex::new(recording));
        let watch = async |kind, read: fn(&Value, bool) -> Observation| {
            let recording = Arc::clone(&recording);
            let record = move |object: &Value, is_gone| {
                let version = object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
                let mut recording = recording.lock().unwrap();
                let entry = Entry { step: recording.step, observation: read(object, is_gone) };
                recording.timeline.0.insert(version, entry);
                recording.last_change = Instant::now();
            };
            Watch::start(api, kind, namespace, record).await
        };
        let pods = watch(POD, |pod, is_gone| Observation::Pod(Pod::read(pod, is_gone))).await;
        let sets = watch(DAEMON_SET, |set, _| Observation::Rollout(Rollout::read(set))).await;
        Self { recording, watches: [pods, sets] }
    }

    fn is_at_rest(&self) -> bool {
        let recording = self.recording.lock().unwrap();
        recording.last_change.elapsed() >= QUIET && recording.timeline.last_rollout().is_some_and(|it| it.is_observed)
    }

    fn finish(self) -> Timeline {
        assert!(!self.watches.iter().any(Watch::has_gap), "a watch lost events, so the story cannot be judged");
        self.recording.lock().unwrap().timeline.clone()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_CHANGES: usize = 60;
        let seed = self.story.seed;
        write!(f, "==== Seed {seed} failed. Replay it with BERTH_STORIES={seed}..{}\n{}", seed + 1, self.story)?;
        for (index, step) in self.story.steps.iter().enumerate() {
            writeln!(f, "{index}. {:?}", step.action)?;
            for (name, timeline) in [("stock", &self.stock), ("Berth", &self.berth)] {
                let changes = timeline.changes_in(index);
                let shown: Vec<_> = changes.iter().take(MOST_CHANGES).map(ToString::to_string).collect();
                if !shown.is_empty() {
                    writeln!(
                        f,
                        "     {name}: {}{}",
                        shown.join(", "),
                        if changes.len() > MOST_CHANGES { ", …" } else { "" }
                    )?;
                }
            }
            for (_, fault) in self.judgement.faults.iter().filter(|(step, _)| *step == index) {
                writeln!(f, "     FAULT: {fault:?}")?;
            }
        }
        Ok(())
    }
}
