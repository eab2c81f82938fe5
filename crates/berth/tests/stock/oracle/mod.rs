//! Judges Berth's timeline by the story and by the stock controller's timeline. It asks Berth nothing.
//!
//! The two controllers cannot be compared pod for pod: they begin a rollout on different nodes, and Berth finishes
//! rollouts that the stock controller stalls on a stranded pod. So each ready pod that goes under Berth needs an
//! [`Allowance`]. A controller may still be acting on the previous step, so the state of either step can give one.

use std::collections::{BTreeMap, BTreeSet};

use crate::state::{NodeId, Policy, Quality, State, Strategy};
use crate::story::{Action, Story};
use crate::timeline::{Observation, Phase, Pod, Rollout, Timeline};

/// How many pods Berth may make for one node in one step, beyond twice the stock controller's. A back-off that
/// doubles from one second makes five in the longest step.
const SPARE_CREATIONS: usize = 8;

/// Why a ready pod may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Allowance {
    /// The story deleted the pod or its node.
    DeletedByStory,
    /// The node has another ready pod.
    Replaced,
    /// The template or a taint excludes the node, whatever admission says.
    ExcludedByTemplate,
    /// The pod is outdated, its node can get a successor, and `maxUnavailable` has room.
    Rollout,
    /// Its node is the only one with a pod to have lost the label that admission selects. A story has too few nodes
    /// for a tenth of them to be more than one.
    Relabelled,
    /// It was made under a wider policy, which has given way to the earlier one.
    MadeUnderWiderPolicy,
    /// The stock controller left the same node without its ready pod.
    StockLostItToo,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    RemovedReadyPod {
        node: NodeId,
        version: usize,
    },
    HotLoop {
        node: Option<NodeId>,
        berth: usize,
        stock: usize,
    },
    RolledOutWithOutdatedPod {
        node: NodeId,
        version: usize,
    },
    /// With every outage over and a good template, an eligible node did not get its pod.
    NeverServed {
        node: NodeId,
    },
}

impl Fault {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::RemovedReadyPod { .. } => "removed pods",
            Self::HotLoop { .. } => "hot loops",
            Self::RolledOutWithOutdatedPod { .. } => "false successes",
            Self::NeverServed { .. } => "unserved nodes",
        }
    }
}

#[derive(Default)]
pub(crate) struct Judgement {
    /// Each with its step.
    pub(crate) faults: Vec<(usize, Fault)>,
    pub(crate) allowed: Vec<Allowance>,
}

pub(crate) fn judge(story: &Story, stock: &Timeline, berth: &Timeline) -> Judgement {
    let mut replay = Replay { story, pods: BTreeMap::new(), emptied: BTreeSet::new() };
    let mut judgement = Judgement::default();
    for entry in berth.0.values() {
        let step = entry.step;
        match &entry.observation {
            Observation::Pod(pod) => {
                if let Some(removed) = replay.update(pod, step) {
                    let allowance = replay.allowance(removed, step);
                    if allowance == Some(Allowance::Rollout) {
                        replay.emptied.insert(removed.node);
                    }
                    match allowance.or(stock_lost(stock, removed.node, step).then_some(Allowance::StockLostItToo)) {
                        Some(allowance) => judgement.allowed.push(allowance),
                        None => judgement
                            .faults
                            .push((step, Fault::RemovedReadyPod { node: removed.node, version: removed.version })),
                    }
                }
            }
            Observation::Rollout(rollout) => {
                judgement.faults.extend(replay.false_success(*rollout, step).map(|fault| (step, fault)));
            }
        }
    }
    judgement.faults.dedup();
    judgement.faults.extend(hot_loops(stock, berth));
    judgement.faults.extend(unfinished(story, berth).map(|fault| (story.steps.len() - 1, fault)));
    judgement
}

/// What Berth has yet to do after the story's last step, which ends every outage.
pub(crate) fn unfinished(story: &Story, berth: &Timeline) -> Option<Fault> {
    let (state, pods) = (&story.last().state, berth.pods_after(story.steps.len()));
    let serves = |pod: &Pod| match state.strategy {
        Strategy::OnDelete => matches!(pod.phase, Phase::Ready | Phase::Unready),
        _ => pod.phase == Phase::Ready && pod.version == state.template.version,
    };
    let mut eligible = state.nodes.keys().copied().filter(|&node| state.is_eligible(node, state.policy));
    if let Some(node) = eligible.find(|&node| !pods.values().any(|pod| pod.node == Some(node) && serves(pod))) {
        return Some(Fault::NeverServed { node });
    }
    // An outdated pod that was due to go did not count against a complete rollout, but by now it must be gone.
    let rollout = berth.last_rollout().filter(|rollout| rollout.is_complete)?;
    let outdated = pods.values().find(|pod| pod.phase == Phase::Ready && pod.version != rollout.version)?;
    Some(Fault::RolledOutWithOutdatedPod { node: outdated.node?, version: outdated.version })
}

fn stock_lost(stock: &Timeline, node: NodeId, step: usize) -> bool {
    let is_served =
        |step| stock.pods_after(step).values().any(|pod| pod.node == Some(node) && pod.phase == Phase::Ready);
    step > 0 && is_served(step - 1) && !is_served(step)
}

fn hot_loops(stock: &Timeline, berth: &Timeline) -> Vec<(usize, Fault)> {
    let count = |timeline: &Timeline, step, node| {
        timeline.creations().filter(|(at, pod)| (*at, pod.node) == (step, node)).count()
    };
    let places: BTreeSet<_> = berth.creations().map(|(step, pod)| (step, pod.node)).collect();
    let judge = |(step, node)| {
        let (stock, berth) = (count(stock, step, node), count(berth, step, node));
        (berth > 2 * stock + SPARE_CREATIONS).then_some((step, Fault::HotLoop { node, berth, stock }))
    };
    places.into_iter().filter_map(judge).collect()
}

#[derive(Clone, Copy)]
struct ReadyPod {
    node: NodeId,
    version: usize,
    created_in: usize,
}

/// Berth's cluster at one moment of its timeline.
struct Replay<'a> {
    story: &'a Story,
    /// Each pod, and the step in which it was created.
    pods: BTreeMap<&'a str, (&'a Pod, usize)>,
    /// The nodes whose ready pod a rollout removed, and that have had none since.
    emptied: BTreeSet<NodeId>,
}

impl ReadyPod {
    fn of((pod, created_in): (&Pod, usize)) -> Option<Self> {
        (pod.phase == Phase::Ready).then_some(Self { node: pod.node?, version: pod.version, created_in })
    }
}

impl<'a> Replay<'a> {
    /// Returns the pod if it was ready, and this is its deletion.
    fn update(&mut self, pod: &'a Pod, step: usize) -> Option<ReadyPod> {
        let created_in = self.pods.get(pod.name.as_str()).map_or(step, |(_, created_in)| *created_in);
        if let Some(ready) = ReadyPod::of((pod, created_in)) {
            self.emptied.remove(&ready.node);
        }
        self.pods.insert(&pod.name, (pod, created_in)).and_then(ReadyPod::of).filter(|_| pod.phase == Phase::Deleted)
    }

    fn ready(&self) -> impl Iterator<Item = ReadyPod> {
        self.pods.values().copied().filter_map(ReadyPod::of)
    }

    fn state(&self, step: usize) -> &'a State {
        &self.story.steps[step].state
    }

    fn allowance(&self, pod: ReadyPod, step: usize) -> Option<Allowance> {
        if self.ready().any(|other| other.node == pod.node) {
            return Some(Allowance::Replaced);
        }
        with_previous(step).find_map(|step| {
            self.reason_to_leave(pod, step).or(self.is_in_budget(pod, step).then_some(Allowance::Rollout))
        })
    }

    /// Why the pod may go although no successor takes its place.
    fn reason_to_leave(&self, pod: ReadyPod, step: usize) -> Option<Allowance> {
        let state = self.state(step);
        let is_deleted = self.story.steps[step].action == Action::UserDeletesPods(pod.node) && pod.created_in <= step;
        let Some(&node) = state.nodes.get(&pod.node).filter(|_| !is_deleted) else {
            return Some(Allowance::DeletedByStory);
        };
        let is_rolling = state.strategy != Strategy::OnDelete && pod.version != state.template.version;
        if !state.template.keeps(node) || (is_rolling && !state.template.wants(node)) {
            return Some(Allowance::ExcludedByTemplate);
        }
        // A controller cannot see an outage begin, so it may act on either policy.
        [state.policy, state.effective_policy()].into_iter().find_map(|policy| {
            if policy.admits(node) || !state.nodes.values().any(|&node| policy.admits(node)) {
                return None;
            }
            let others_too = self.ready().any(|other| other.node != pod.node && self.was_relabelled(other.node, step));
            let opens_the_same =
                |other: Policy| (other.pool, other.tolerates_fence) == (policy.pool, policy.tolerates_fence);
            if self.was_relabelled(pod.node, step) && !others_too {
                Some(Allowance::Relabelled)
            } else {
                let is_earlier =
                    (0..pod.created_in).any(|earlier| opens_the_same(self.state(earlier).effective_policy()));
                is_earlier.then_some(Allowance::MadeUnderWiderPolicy)
            }
        })
    }

    /// Whether the policy does not select the node, and that began with a change to the node's label.
    fn was_relabelled(&self, node: NodeId, step: usize) -> bool {
        let is_selected =
            |step: &usize| self.state(*step).nodes.get(&node).is_some_and(|&it| self.state(*step).policy.selects(it));
        let since = (0..=step).rfind(is_selected).map(|last| last + 1).filter(|since| *since <= step);
        since.is_some_and(|since| matches!(self.story.steps[since].action, Action::Relabel(..)))
    }

    fn is_in_budget(&self, pod: ReadyPod, step: usize) -> bool {
        let state = self.state(step);
        let Strategy::MaxUnavailable(budget) = state.strategy else { return false };
        let has_room = |policy| {
            let unavailable = self.emptied.iter().filter(|&&node| state.is_eligible(node, policy)).count();
            state.is_eligible(pod.node, policy) && unavailable < budget.of(state.nodes.len())
        };
        // A full quota refuses every probe, so it hides a later change of policy until a deletion has made room.
        let before_quota = (0..=step).rfind(|&step| self.state(step).quota.is_none()).unwrap_or(0);
        let mut believable =
            (before_quota..=step).flat_map(|step| [self.state(step).policy, self.state(step).effective_policy()]);
        pod.version != state.template.version && state.template.quality != Quality::Refused && believable.any(has_room)
    }

    /// As under the stock controller, a pod that is due to go for good does not hold a rollout up.
    fn false_success(&self, rollout: Rollout, step: usize) -> Option<Fault> {
        let stays = |pod: &ReadyPod| with_previous(step).all(|step| self.reason_to_leave(*pod, step).is_none());
        let outdated = self.ready().filter(|pod| rollout.is_complete && pod.version != rollout.version).find(stays)?;
        Some(Fault::RolledOutWithOutdatedPod { node: outdated.node, version: outdated.version })
    }
}

fn with_previous(step: usize) -> impl Iterator<Item = usize> {
    (step.saturating_sub(1)..=step).rev()
}

#[cfg(test)]
mod tests;
