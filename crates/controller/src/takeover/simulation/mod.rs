//! A deterministic simulation of the reconciler under faults.
//!
//! Each seed picks a cluster, a few kinds of upheaval and a few kinds of fault, so that some runs
//! are wild and others so plain that any deletion at all is wrong. A storm is followed by a calm,
//! after which the cluster must be right and stay untouched. `oracle` judges every call on the way.
//!
//! `BERTH_SIMULATE=17..18 cargo test -p berth-controller simulation -- --nocapture` replays a seed
//! and prints its story.

mod cluster;
mod oracle;
mod policy;
mod server;
mod templates;
mod upheaval;
mod watches;

use std::collections::VecDeque;
use std::time::Duration;

use berth_cluster::{ErrorKind, Event};
use fastrand::Rng;

use self::cluster::Cluster;
use self::oracle::{Oracle, Verdict};
use self::server::describe;
use self::templates::Templates;
use self::upheaval::Upheaval;
use self::watches::Watch;
use crate::reconciler::{Failure, PolicyScope, Reconciler};
use crate::settings::{Mode, OnPolicyChange, Settings};
use crate::takeover::action::{Action, Response, Task};
use crate::takeover::reconciler::{Change, TakeoverReconciler};
use crate::time::{Tick, seconds};

const STORM_STEPS: usize = 1000;
/// Longer than the longest back-off.
const CALM: Duration = seconds(30 * 60);
const PROBE_INTERVAL: Duration = seconds(5 * 60);
/// No calm needs nearly as many.
const HOT_LOOP: usize = 1500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    /// The process dies between two writes, or between a write and its reply.
    Crash,
    LostRequest,
    LostReply,
    /// The caller gives up on a request, which takes effect later.
    LateRequest,
    Throttled,
    /// A watch drops what it has not delivered, and lists again.
    MissedEvents,
    /// One watch falls far behind the others.
    StaleWatch,
}

const FAULTS: [Fault; 7] = {
    use Fault::{Crash, LateRequest, LostReply, LostRequest, MissedEvents, StaleWatch, Throttled};
    [Crash, LostRequest, LostReply, LateRequest, Throttled, MissedEvents, StaleWatch]
};

/// A call on its way to the API server. Nobody awaits one that is `abandoned`.
struct Request {
    task: Task,
    justified: bool,
    abandoned: bool,
}

struct Run<'a> {
    rng: Rng,
    settings: Settings,
    faults: Vec<Fault>,
    upheavals: Vec<Upheaval>,
    /// One upheaval in this many strikes, so that in some runs there is time for things to finish.
    lull: u8,
    cluster: Cluster<'a>,
    oracle: Oracle,
    reconciler: TakeoverReconciler,
    requests: VecDeque<Request>,
    replies: VecDeque<(Task, Response)>,
    /// The watch that is falling behind.
    stalled: Option<Watch>,
    story: Option<Vec<String>>,
}

impl<'a> Run<'a> {
    fn new(seed: u64, templates: &'a Templates, narrate: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let on_policy_change = if rng.u8(..3) == 0 { OnPolicyChange::Evict } else { OnPolicyChange::Keep };
        let settings = Settings {
            mode: Mode::Takeover,
            probe_interval: PROBE_INTERVAL,
            on_policy_change,
            evict_delay: seconds(10),
        };
        let faults = FAULTS.into_iter().filter(|_| rng.bool()).collect();
        let mut upheavals: Vec<_> = Upheaval::ALL.into_iter().filter(|_| rng.u8(..3) == 0).collect();
        // A third of the runs are about rollouts, whose budgets can be checked only if pods stay put.
        if rng.u8(..3) == 0 {
            upheavals.retain(|upheaval| !upheaval.blurs_budgets());
            upheavals.push(Upheaval::NewImage);
        }
        let cluster = Cluster::new(&mut rng, templates);
        let mut run = Self {
            oracle: Oracle::new(settings, &cluster, &upheavals),
            reconciler: TakeoverReconciler::new(settings, seed),
            requests: VecDeque::new(),
            replies: VecDeque::new(),
            stalled: None,
            lull: rng.u8(1..6),
            story: narrate.then(Vec::new),
            rng,
            settings,
            faults,
            upheavals,
            cluster,
        };
        run.tell(|run| format!("{:?} {:?} {:?} {}", run.settings, run.faults, run.upheavals, run.cluster));
        run.restart();
        run
    }

    fn play(&mut self) -> Verdict {
        for _ in 0..STORM_STEPS {
            self.storm()?;
        }
        self.tell(|_| "the storm is over".into());
        self.faults.clear();
        self.cluster.recover();
        self.calm(CALM)?;
        self.oracle.expect_convergence(&self.cluster)?;
        self.calm(PROBE_INTERVAL * 2)
    }

    /// One step by one actor, so that every interleaving has its chance.
    fn storm(&mut self) -> Verdict {
        match self.rng.u8(..100) {
            0..25 => _ = self.decide()?,
            25..40 => self.serve()?,
            40..55 => self.answer(),
            55..72 => {
                let watch = Watch::random(&mut self.rng);
                for _ in 0..if self.stalled == Some(watch) { 0 } else { self.rng.u8(1..8) } {
                    self.deliver(watch);
                }
            }
            72..85 => _ = self.cluster.advance_a_pod(&mut self.rng)?,
            85..96 => self.cluster.now = self.cluster.now + Duration::from_millis(self.rng.u64(..1500)),
            96..99 => {
                if let Some(&upheaval) = self.rng.choice(&self.upheavals).filter(|_| self.rng.u8(..self.lull) == 0) {
                    upheaval.strike(&mut self.cluster, &mut self.rng);
                    self.tell(|run| format!("{upheaval:?}: {}", run.cluster));
                }
            }
            _ => self.disrupt()?,
        }
        Ok(())
    }

    /// Lets every actor do all that it can, and skips ahead whenever none has anything to do.
    fn calm(&mut self, duration: Duration) -> Verdict {
        let (end, mut calls) = (self.cluster.now + duration, 0);
        while self.cluster.now < end {
            while !self.requests.is_empty() || !self.replies.is_empty() {
                self.serve()?;
                self.answer();
            }
            while self.cluster.advance_a_pod(&mut self.rng)? {}
            for watch in Watch::ALL {
                while self.deliver(watch) {}
            }
            if self.decide()? {
                calls += 1;
                oracle::ensure(calls < HOT_LOOP, || "the controller is in a hot loop".into())?;
            } else {
                let wake_at = self.reconciler.wake_at().unwrap_or(Tick::NEVER);
                oracle::ensure(wake_at > self.cluster.now, || "the controller wakes with nothing to do".into())?;
                self.cluster.now = wake_at.min(end);
            }
        }
        Ok(())
    }

    fn decide(&mut self) -> Result<bool, String> {
        let Some(task) = self.reconciler.next_task(self.cluster.clock()) else { return Ok(false) };
        self.tell(|_| format!("decides to {}", describe(&task.action)));
        let justified = self.oracle.judge(&task, &self.cluster)?;
        self.requests.push_back(Request { task, justified, abandoned: false });
        Ok(true)
    }

    /// The API server gets to one request, in any order.
    fn serve(&mut self) -> Verdict {
        let index = self.rng.usize(..self.requests.len().max(1));
        let Some(request) = self.requests.remove(index) else { return Ok(()) };
        if request.abandoned {
            return self.apply(&request).map(drop);
        }
        let fault = self.rng.choice(&self.faults).copied().filter(|_| self.rng.u8(..4) == 0);
        let failure = |kind| Err(Failure { kind, message: format!("{fault:?}") });
        if matches!(fault, Some(Fault::Throttled | Fault::LostRequest)) {
            self.oracle.refund(&request.task);
        }
        let response = match fault {
            Some(Fault::Throttled) => failure(ErrorKind::Throttled),
            Some(Fault::LostRequest) => failure(ErrorKind::Unknown),
            Some(Fault::LostReply) => self.apply(&request).map(|_| failure(ErrorKind::Unknown))?,
            Some(Fault::LateRequest) => {
                self.requests.push_back(Request { task: request.task.clone(), abandoned: true, ..request });
                failure(ErrorKind::Unknown)
            }
            _ => self.apply(&request)?,
        };
        self.cluster.pin_in_doubt |= matches!(request.task.action, Action::Probe(_)) && response.is_err();
        self.replies.push_back((request.task, response));
        Ok(())
    }

    fn apply(&mut self, request: &Request) -> Result<Response, String> {
        let running = self.cluster.running();
        let response = self.cluster.apply(&request.task);
        self.tell(|_| format!("server: {}: {:?}", describe(&request.task.action), response.as_ref().err()));
        let unjust = !request.justified && self.cluster.running() < running;
        oracle::ensure(!unjust, || format!("without cause: {}", describe(&request.task.action)))?;
        self.oracle.check_surge(&self.cluster)?;
        Ok(response)
    }

    fn answer(&mut self) {
        let index = self.rng.usize(..self.replies.len().max(1));
        if let Some((task, response)) = self.replies.remove(index) {
            self.tell(|_| format!("hears of {}: {:?}", describe(&task.action), response.as_ref().err()));
            self.reconciler.on_response(&task, response, self.cluster.clock());
        }
    }

    fn deliver(&mut self, watch: Watch) -> bool {
        let Some(change) = self.cluster.watches[watch].pop_front() else { return false };
        self.tell(|_| match &change {
            Change::Node(Event::Applied(record)) => format!("sees {:?}", record.node),
            Change::Pod(event) => format!("sees {:?}", event.clone().map(|pod| (pod.name, pod.version, pod.ready))),
            Change::Policy(PolicyScope::Cluster) => "sees a policy change".into(),
            _ => format!("sees an event on watch {watch:?}"),
        });
        self.oracle.note(&change);
        self.reconciler.on_change(change, self.cluster.clock());
        true
    }

    fn disrupt(&mut self) -> Verdict {
        let (fault, watch) = (self.rng.choice(&self.faults).copied(), Watch::random(&mut self.rng));
        self.tell(|_| format!("{fault:?} (watch {watch:?})"));
        self.stalled = None;
        match fault {
            Some(Fault::StaleWatch) => self.stalled = Some(watch),
            Some(Fault::MissedEvents) => self.cluster.relist(watch),
            Some(Fault::Crash) => {
                // The lease outlasts whatever was still on its way.
                while let Some(request) = self.requests.pop_front() {
                    if self.rng.bool() {
                        self.apply(&request).map(drop)?;
                    }
                }
                self.restart();
            }
            _ => {}
        }
        Ok(())
    }

    fn restart(&mut self) {
        self.replies.clear();
        self.reconciler = TakeoverReconciler::new(self.settings, self.rng.u64(..));
        self.oracle.restart(&self.cluster);
        for watch in Watch::ALL {
            self.cluster.relist(watch);
        }
    }

    fn tell(&mut self, line: impl FnOnce(&Self) -> String) {
        if let Some(mut story) = self.story.take() {
            story.push(format!("{:9.3} {}", self.cluster.now.0.as_secs_f64(), line(self)));
            self.story = Some(story);
        }
    }
}

#[test]
fn every_seed_converges_within_budget_and_then_rests() {
    let range = std::env::var("BERTH_SIMULATE").unwrap_or_else(|_| "0..500".into());
    let (first, end) = range.split_once("..").expect("BERTH_SIMULATE is a range of seeds, such as 0..500");
    let (seeds, templates) = (first.parse().unwrap()..end.parse().unwrap(), Templates::new());
    let narrate = seeds.end == seeds.start + 1;
    let mut failures = Vec::new();
    for seed in seeds.clone() {
        let mut run = Run::new(seed, &templates, narrate);
        failures.extend(run.play().err().map(|fault| format!("seed {seed}: {fault}")));
        if let Some(story) = run.story {
            println!("{}\n{}", story.join("\n"), run.cluster);
        }
    }
    let first = &failures[..failures.len().min(10)];
    assert!(failures.is_empty(), "{} of the seeds {seeds:?} failed:\n{}", failures.len(), first.join("\n"));
}

#[test]
fn a_seed_replays_exactly() {
    let templates = Templates::new();
    let story = |seed| {
        let mut run = Run::new(seed, &templates, true);
        (run.play(), run.story)
    };
    assert_eq!(story(1), story(1));
    assert_ne!(story(1), story(2));
}
