//! What must hold, worked out without the reconciler's help.
//!
//! No controller can act on news that has not reached it, so a call is judged by the nodes as its
//! watch has shown them, and otherwise by the truth.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::Event;
use berth_placement::{Effect, Fit, Node};
use jiff::Timestamp;

use super::cluster::{Cluster, TruePod};
use super::policy::{Hook, POOLS, Policy};
use super::server::describe;
use super::templates::Variant;
use super::upheaval::Upheaval;
use crate::objects::{Amount, Counts, Gate, Strategy, Uid};
use crate::settings::{OnPolicyChange, Settings};
use crate::takeover::action::{Action, DeleteCause, Task};
use crate::takeover::reconciler::Change;
use crate::time::Tick;

pub(super) type Verdict = Result<(), String>;

pub(super) fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(fault()) }
}

pub(super) struct Oracle {
    settings: Settings,
    /// Budgets are checked only in runs where it is beyond doubt which nodes they count.
    checks_budgets: bool,
    nodes_seen: BTreeMap<String, Node>,
    ready_seen: BTreeMap<Uid, Timestamp>,
    /// Available pods that a rollout has decided to delete, by node.
    taken_down: BTreeMap<String, Uid>,
    /// By name, whether a pod was first ordered beside an available one.
    surged: BTreeMap<String, bool>,
    converged: bool,
}

impl Oracle {
    pub(super) fn new(settings: Settings, cluster: &Cluster<'_>, upheavals: &[Upheaval]) -> Self {
        Self {
            settings,
            checks_budgets: cluster.hook != Hook::SkipsDryRuns
                && !upheavals.iter().any(|upheaval| upheaval.blurs_budgets()),
            nodes_seen: BTreeMap::new(),
            ready_seen: BTreeMap::new(),
            taken_down: BTreeMap::new(),
            surged: BTreeMap::new(),
            converged: false,
        }
    }

    pub(super) fn note(&mut self, change: &Change) {
        match change {
            Change::Node(Event::Applied(record)) => {
                _ = self.nodes_seen.insert(record.node.name.clone(), record.node.clone());
            }
            Change::Pod(Event::Applied(pod)) => {
                self.ready_seen.extend(pod.ready.map(|since| (pod.key.uid.clone(), since)));
            }
            _ => {}
        }
    }

    /// A deletion that never reached the server spends no budget.
    pub(super) fn refund(&mut self, task: &Task) {
        if let Action::DeletePod(pod, _) = &task.action {
            self.taken_down.retain(|_, uid| *uid != pod.key.uid);
        }
    }

    /// Decisions that died with the process spend no budget.
    pub(super) fn restart(&mut self, cluster: &Cluster<'_>) {
        self.taken_down.retain(|_, uid| cluster.pods.get(uid).is_none_or(|pod| pod.record.terminating));
    }

    /// Checks a call as it is decided, and says whether it may end a running pod.
    pub(super) fn judge(&mut self, Task { set, action, .. }: &Task, cluster: &Cluster<'_>) -> Result<bool, String> {
        let is_probing = match action {
            Action::Probe(order) => order.gate != Some(Gate::Pin) || cluster.hook == Hook::SkipsDryRuns,
            Action::DeletePod(pod, _) => pod.gate.is_some(),
            _ => false,
        };
        ensure(!self.converged || is_probing, || format!("a settled cluster got a write: {}", describe(action)))?;
        match action {
            Action::CreatePod(order) => {
                let surges =
                    cluster.live_on(order.node.as_deref().unwrap()).any(|old| self.is_known_available(old, cluster));
                self.surged.entry(order.name.clone()).or_insert(surges);
                Ok(false)
            }
            Action::DeletePod(seen, cause) => {
                let Some(pod) = cluster.pods.get(&seen.key.uid).filter(|pod| pod.record.is_live()) else {
                    return Ok(true);
                };
                if self.checks_budgets && *cause == DeleteCause::Rollout && self.is_known_available(pod, cluster) {
                    self.spend(pod, cluster)?;
                }
                Ok(self.has_cause(pod, cluster.templates.variant_of(set), cluster))
            }
            _ => Ok(false),
        }
    }

    fn is_known_available(&self, pod: &TruePod, cluster: &Cluster<'_>) -> bool {
        let since = self.ready_seen.get(&pod.record.key.uid);
        !pod.faltered && since.is_some_and(|&since| since + cluster.set.min_ready <= cluster.clock().wall)
    }

    fn has_cause(&self, pod: &TruePod, wanted: Variant, cluster: &Cluster<'_>) -> bool {
        let Some(node) = pod.made_for.as_ref().and_then(|name| self.nodes_seen.get(&**name)) else { return false };
        let outdated = pod.variant != wanted && cluster.set.strategy != Strategy::OnDelete;
        let withdrawn = pod.variant.tolerates_fence && !wanted.tolerates_fence;
        let expelled = !wanted.selects(node)
            || pod.spec.fit(node) == Fit::Excluded
            || (withdrawn && node.taints.iter().any(|taint| taint.effect == Effect::NoExecute));
        let leaves_a_node =
            |policy| self.nodes_seen.values().any(|other| Policy { pool: None, ..policy }.allows(wanted, other));
        let evicts = |policy: Policy| !policy.allows(wanted, node) && leaves_a_node(policy);
        outdated || pod.had_twin || expelled || self.lasting_policies(cluster).any(evicts)
    }

    /// The policies that two probes an eviction delay apart could both have met.
    fn lasting_policies<'c>(&self, cluster: &'c Cluster<'_>) -> impl Iterator<Item = Policy> + use<'c> {
        let delay = match self.settings.on_policy_change {
            OnPolicyChange::Evict => self.settings.evict_delay,
            OnPolicyChange::Hold | OnPolicyChange::Keep => Tick::NEVER.0,
        };
        let (policies, now) = (&cluster.policies, cluster.now);
        let ends = policies.iter().skip(1).map(|&(start, _)| start).chain([now]);
        policies.iter().zip(ends).filter_map(move |(&(_, policy), end)| {
            let is_alike =
                |other: &Policy| other.pool == policy.pool || other.tolerates_fence == policy.tolerates_fence;
            let (first, _) = policies.iter().find(|(_, other)| is_alike(other))?;
            // A selector that matches no node is never a cause.
            (*first + delay <= end)
                .then_some(Policy { pool: policy.pool.filter(|pool| POOLS.contains(pool)), ..policy })
        })
    }

    fn limit(amount: Amount, cluster: &Cluster<'_>) -> usize {
        match amount {
            Amount::Nodes(nodes) => nodes as usize,
            Amount::Percent(percent) => (cluster.nodes.len() * percent as usize).div_ceil(100),
        }
    }

    fn spend(&mut self, pod: &TruePod, cluster: &Cluster<'_>) -> Verdict {
        let (node, uid) = (pod.made_for.as_deref().unwrap(), &pod.record.key.uid);
        let has_successor = |node: &str, old: &Uid| {
            let mut others = self.ready_seen.keys().filter(|uid| *uid != old).filter_map(|uid| cluster.pods.get(uid));
            others.any(|other| other.made_for.as_deref() == Some(node))
        };
        match cluster.set.strategy {
            Strategy::Replace(amount) if !pod.had_twin => {
                // A successor that came and went may still look available to the controller.
                let is_down = |node: &str, old: &Uid| {
                    !has_successor(node, old) && cluster.ready_on(node).all(|other| other <= old)
                };
                self.taken_down.retain(|node, old| is_down(node, old));
                self.taken_down.insert(node.into(), uid.clone());
                ensure(self.taken_down.len() <= Self::limit(amount, cluster), || {
                    format!("over budget: {:?}", self.taken_down)
                })
            }
            Strategy::Surge(_) => ensure(pod.had_twin && cluster.ready_on(node).any(|other| other != uid), || {
                format!("a surge left {node} without a pod")
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn check_surge(&self, cluster: &Cluster<'_>) -> Verdict {
        let Strategy::Surge(amount) = cluster.set.strategy else { return Ok(()) };
        let is_surging = |node: &&String| {
            let mut later = cluster.live_on(node).skip(1);
            later.any(|pod| self.surged.get(&*pod.record.name) == Some(&true))
        };
        let surging: Vec<_> = cluster.nodes.keys().filter(is_surging).collect();
        ensure(!self.checks_budgets || surging.len() <= Self::limit(amount, cluster), || {
            format!("surging on {surging:?}")
        })
    }

    /// Checks the end state. From here on, only probes are allowed.
    pub(super) fn expect_convergence(&mut self, cluster: &Cluster<'_>) -> Verdict {
        self.converged = true;
        let (policy, variant) = (cluster.policy(), cluster.variant());
        let stuck =
            cluster.pods.values().find(|pod| pod.record.ready.is_none() || !cluster.set.is(&pod.record.controller));
        ensure(stuck.is_none(), || format!("left over: {stuck:?}"))?;

        let mut counts = Counts { observed_generation: cluster.set.generation, ..Counts::default() };
        let mut held_outdated = 0;
        for node in cluster.nodes.values().map(|record| &record.node) {
            let pods: Vec<_> = cluster.live_on(&node.name).map(|pod| pod.variant).collect();
            let right = if policy.allows(variant, node) {
                counts.desired_number_scheduled += 1;
                counts.updated_number_scheduled += u32::from(pods == [variant]);
                pods == [variant] || (pods.len() == 1 && cluster.set.strategy == Strategy::OnDelete)
            } else {
                held_outdated += u32::from(pods.iter().any(|&pod| pod != variant));
                counts.number_misscheduled += u32::from(!pods.is_empty());
                pods.is_empty() || (pods.len() == 1 && self.may_linger(node, cluster))
            };
            ensure(right, || format!("{} ends with {pods:?}", node.name))?;
        }
        // Whether such a pod is held, and so counted, depends on why its node is not eligible.
        let counted = cluster.set.status.counts.desired_number_scheduled > counts.desired_number_scheduled;
        counts.desired_number_scheduled += held_outdated * u32::from(counted);
        let desired = counts.desired_number_scheduled;
        (counts.current_number_scheduled, counts.number_ready, counts.number_available) = (desired, desired, desired);
        // Until it makes a pod, the controller cannot learn of a selector that dry runs do not show.
        let (stored, revisions) = (cluster.set.status.counts, cluster.revisions.len());
        ensure(stored == counts || cluster.hook == Hook::SkipsDryRuns, || format!("{stored:?} should be {counts:?}"))?;
        let carried: BTreeSet<_> = cluster.pods.values().map(|pod| pod.variant).chain([variant]).collect();
        ensure(revisions <= cluster.set.history_limit + carried.len(), || format!("{revisions} revisions are left"))
    }

    fn may_linger(&self, node: &Node, cluster: &Cluster<'_>) -> bool {
        let (policy, variant) = (cluster.policy(), cluster.variant());
        let nowhere = !cluster.nodes.values().any(|other| policy.allows(variant, &other.node));
        let only_fenced = policy.allows(Variant { tolerates_fence: true, ..variant }, node);
        let evicts = self.settings.on_policy_change != OnPolicyChange::Keep && cluster.hook != Hook::SkipsDryRuns;
        variant.selects(node) && (!evicts || nowhere || only_fenced)
    }
}
