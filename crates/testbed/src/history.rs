//! Records every state that the pods pass through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::task::Task;
use crate::watch::{Event, follow};
use crate::{Api, Object, POD, eventually, lock};

/// What happened to a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was there when the recording began.
    Existed,
    /// It was created.
    Created,
    /// It was updated, which includes being marked as terminating.
    Updated,
    /// It is gone.
    Deleted,
}

/// One step of a [`PodHistory`].
#[derive(Clone, Debug)]
pub struct PodEvent {
    /// What happened.
    pub change: Change,
    /// The pod afterwards, or as it last was.
    pub pod: Value,
}

/// Every change to the pods of a namespace, in the API server's order.
///
/// Each reader first waits for the recording to catch up with the pods that the API server lists. Only a pod that came
/// and went in the last instant can be missing.
pub struct PodHistory {
    api: Api,
    namespace: String,
    record: Arc<Mutex<Record>>,
    _task: Task,
}

#[derive(Default)]
struct Record {
    events: Vec<PodEvent>,
    /// The UIDs of the pods that exist.
    alive: BTreeSet<String>,
    lists: usize,
}

impl Record {
    fn on_event(&mut self, event: Event) {
        match event {
            Event::Listed(pods) => {
                self.lists += 1;
                for pod in pods {
                    self.push(Change::Existed, pod);
                }
            }
            Event::Changed(pod) if self.alive.contains(pod.uid()) => self.push(Change::Updated, pod),
            Event::Changed(pod) => self.push(Change::Created, pod),
            Event::Deleted(pod) => self.push(Change::Deleted, pod),
        }
    }

    fn push(&mut self, change: Change, pod: Value) {
        if change == Change::Deleted {
            self.alive.remove(pod.uid());
        } else {
            self.alive.insert(pod.uid().to_owned());
        }
        self.events.push(PodEvent { change, pod });
    }

    /// Whether it has passed through the listed state of each pod, and has seen the end of those that were `known`
    /// before the list and are not in it.
    fn covers(&self, listed: &[Value], known: &[String]) -> bool {
        let version = |pod: &Value| pod["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
        let reached = self.events.iter().filter_map(|event| version(&event.pod)).max();
        let ended = |uid: &String| !self.alive.contains(uid);
        listed.iter().all(|pod| version(pod) <= reached)
            && known.iter().all(|uid| ended(uid) || listed.iter().any(|pod| pod.uid() == uid))
    }
}

impl PodHistory {
    /// Starts recording the pods in `namespace`, or all if it is `""`.
    pub async fn record(api: &Api, namespace: &str) -> Self {
        let record = Arc::<Mutex<Record>>::default();
        let task = Task::spawn({
            let (api, namespace, record) = (api.clone(), namespace.to_owned(), Arc::clone(&record));
            async move { follow(&api, POD, &namespace, "", |event| lock(&record).on_event(event)).await }
        });
        eventually("the pods are listed", async || (lock(&record).lists > 0).then_some(()).ok_or("they are not")).await;
        Self { api: api.clone(), namespace: namespace.to_owned(), record, _task: task }
    }

    /// All that has happened. Panics if events were lost.
    ///
    /// A restart empties the API server's watch cache. To record across one, pass it `--watch-cache=false`.
    pub async fn events(&self) -> Vec<PodEvent> {
        let known: Vec<_> = lock(&self.record).alive.iter().cloned().collect();
        let listed = self.api.list(POD, &self.namespace).await;
        eventually("the pod history catches up", async || {
            let record = lock(&self.record);
            assert!(record.lists == 1, "the pod history has a gap: to span a restart, use --watch-cache=false");
            record.covers(&listed, &known).then(|| record.events.clone()).ok_or("it lags")
        })
        .await
    }

    /// The pods that were created, each as it was at first.
    pub async fn created(&self) -> Vec<Value> {
        let events = self.events().await.into_iter();
        events.filter(|event| event.change == Change::Created).map(|event| event.pod).collect()
    }

    /// The pods that were deleted or are terminating, each as it was when that began.
    pub async fn deleted(&self) -> Vec<Value> {
        let mut deleted: Vec<Value> = Vec::new();
        for PodEvent { change, pod } in self.events().await {
            if (change == Change::Deleted || pod.is_terminating()) && deleted.iter().all(|it| it.uid() != pod.uid()) {
                deleted.push(pod);
            }
        }
        deleted
    }

    /// Asserts that `holds` was true of the set of pods at the start, and after every single change since.
    pub async fn assert_always(&self, what: &str, mut holds: impl FnMut(&[&Value]) -> bool) {
        let events = self.events().await;
        let start = events.iter().take_while(|event| event.change == Change::Existed).count();
        let mut pods: BTreeMap<_, _> = events[..start].iter().map(|event| (event.pod.uid(), &event.pod)).collect();
        let mut check = |pods: &BTreeMap<&str, &Value>, when: &str| {
            let pods: Vec<_> = pods.values().copied().collect();
            let describe = || pods.iter().map(|pod| summary(pod)).collect::<Vec<_>>().join("\n");
            assert!(holds(&pods), "it was not always true that {what}. {when}, the pods were:\n{}", describe());
        };
        check(&pods, "At the start");
        for PodEvent { change, pod } in &events[start..] {
            match change {
                Change::Deleted => pods.remove(pod.uid()),
                _ => pods.insert(pod.uid(), pod),
            };
            check(&pods, &format!("After {change:?} {}", pod.key()));
        }
    }

    /// Asserts that once `nodes` nodes had a ready pod, at most `budget` of them ever lacked one.
    pub async fn assert_stayed_in_budget(&self, nodes: usize, budget: usize) {
        let mut complete = false;
        let holds = |pods: &[&Value]| {
            let ready = pods.iter().filter(|pod| pod.is_ready() && !pod.is_terminating());
            let serving = ready.filter_map(|pod| pod.node_name()).collect::<BTreeSet<_>>().len();
            complete |= serving == nodes;
            !complete || serving + budget >= nodes
        };
        self.assert_always("the rollout is in budget", holds).await;
        assert!(complete, "the pods were never all ready");
    }
}

fn summary(pod: &Value) -> String {
    let (node, phase) = (pod.node_name().unwrap_or("no node"), &pod["status"]["phase"]);
    format!("  {} on {node}: {phase}, ready {}, terminating {}", pod.key(), pod.is_ready(), pod.is_terminating())
}
