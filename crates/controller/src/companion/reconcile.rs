//! One reconcile of one DaemonSet: ask the webhook what the template should be, and act on that.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::Reflector;
use berth_placement::companion::{Notice, Signal, TemplateDigest};
use berth_placement::{Fit, Node};

use super::action::{Action, PodFilter, RawDaemonSet, Reply};
use super::error::RewriteError;
use super::prepare_revision::PrepareRevision;
use super::procedure::Procedure;
use super::prune_revisions::PruneRevisions;
use super::rewrite_limits::{Decision, Impact, RewriteLimits};
use super::template_state::{Finding, TemplateState};
use crate::events::{EventRecorder, Reason};
use crate::objects::{CachedNode, DaemonSet, NodeName, Pod};
use crate::settings::{OnPolicyChange, Settings};
use crate::time::{Tick, seconds};

/// If a stranded pod's successor is stranded too, deleting helps only once admission has changed, which may go unseen.
const RETRY_STRANDED_AFTER: Duration = seconds(600);

/// Each state is named for the call that it makes.
pub(super) enum Reconcile {
    Get,
    /// A dry run, in which the webhook probes and shows the template that would result.
    Ask(RawDaemonSet),
    /// The template is in step. Revisions that an earlier rewrite left are pruned, and then stranded pods deleted.
    PruneInStep(PruneRevisions, Arc<DaemonSet>, Finding),
    ListUnboundPods(Arc<DaemonSet>, Finding),
    DeleteStrandedPod {
        pod: Arc<Pod>,
        rest: Vec<Arc<Pod>>,
        finding: Finding,
    },
    /// The rewrite takes nodes away, and whether it may be made depends on where pods are running.
    ListBoundPods(Rewrite, Decision),
    Prepare(PrepareRevision, Rewrite),
    Write(Rewrite),
    PruneAfterWrite(PruneRevisions),
}

/// A change that admission calls for.
pub(super) struct Rewrite {
    stored: RawDaemonSet,
    next: RawDaemonSet,
    digest: TemplateDigest,
    /// The change, in words.
    summary: String,
    leaves_a_node: bool,
    /// A warning that some of our entries now count as the user's.
    record_warning: Option<String>,
}

/// What one DaemonSet's reconciles hand on to each other.
#[derive(Default)]
pub(super) struct History {
    limits: RewriteLimits,
    /// Nodes whose stranded pod was deleted, and when that may be tried again.
    retried: BTreeMap<NodeName, Tick>,
    pub(super) events: EventRecorder,
}

pub(super) struct Context<'a> {
    pub(super) history: &'a mut History,
    pub(super) nodes: &'a Reflector<CachedNode>,
    pub(super) settings: &'a Settings,
    pub(super) now: Tick,
}

type Next = Result<ControlFlow<Finding, Reconcile>, RewriteError>;

impl Reconcile {
    /// The call to make in this state, and the earliest time for it.
    pub(super) fn call(&self) -> (Action, Tick) {
        let action = match self {
            Self::PruneInStep(prune, ..) | Self::PruneAfterWrite(prune) => return prune.call(),
            Self::Prepare(prepare, _) => return prepare.call(),
            Self::Get => Action::GetDaemonSet,
            Self::Ask(_) => Action::Signal(Signal::Ask),
            Self::ListUnboundPods(..) => Action::ListPods(PodFilter::Unbound),
            Self::DeleteStrandedPod { pod, .. } => Action::DeleteStrandedPod(Arc::clone(pod)),
            Self::ListBoundPods(..) => Action::ListPods(PodFilter::Bound),
            Self::Write(rewrite) => Action::Signal(Signal::Rewrite(rewrite.digest.clone())),
        };
        (action, Tick::ZERO)
    }

    pub(super) fn advance(self, reply: Reply, cx: &mut Context<'_>) -> Next {
        Ok(Continue(match self {
            Self::Get => {
                let stored = reply.into_daemon_set()?;
                stored.parts()?;
                Self::Ask(stored)
            }
            Self::Ask(stored) => return compare(stored, reply.into_daemon_set()?, cx),
            Self::PruneInStep(prune, set, finding) => match prune.advance(reply, cx.now)? {
                Continue(prune) => Self::PruneInStep(prune, set, finding),
                Break(()) if set.status.counts.number_ready < set.status.counts.desired_number_scheduled => {
                    Self::ListUnboundPods(set, finding)
                }
                Break(()) => {
                    cx.history.retried.clear();
                    return Ok(Break(finding));
                }
            },
            Self::ListUnboundPods(set, finding) => {
                let mut pods = reply.into_pods()?;
                pods.retain(|pod| is_stranded(&set, pod, cx));
                return Ok(delete_next_stranded(pods, finding, cx));
            }
            Self::DeleteStrandedPod { pod, rest, finding } => {
                let node = pod.placement.node.clone().unwrap_or_default();
                let message = format!("deleted {}, which as admitted could never start on {node}", pod.name);
                cx.history.events.record(Reason::StrandedPodDeleted, message);
                cx.history.retried.insert(node, cx.now + RETRY_STRANDED_AFTER);
                return Ok(delete_next_stranded(rest, finding, cx));
            }
            Self::ListBoundPods(rewrite, decision) => {
                return match rewrite.objection(&reply.into_pods()?, cx) {
                    Some(finding) => Ok(Break(finding)),
                    None => rewrite.carry_out(decision, cx),
                };
            }
            Self::Prepare(prepare, rewrite) => match prepare.advance(reply, cx.now)? {
                Continue(prepare) => Self::Prepare(prepare, rewrite),
                Break(()) => Self::Write(rewrite),
            },
            Self::Write(rewrite) => rewrite.written(&reply.into_daemon_set()?, cx)?,
            Self::PruneAfterWrite(prune) => {
                return Ok(prune
                    .advance(reply, cx.now)?
                    .map_break(|()| Finding::CURRENT)
                    .map_continue(Self::PruneAfterWrite));
            }
        }))
    }
}

impl Context<'_> {
    fn node_of(&self, pod: &Pod) -> Option<&Node> {
        self.nodes.items().get(pod.node()?).map(|cached| &cached.node)
    }
}

/// Holds the `stored` template against the `next` one, which the dry run returned.
fn compare(stored: RawDaemonSet, next: RawDaemonSet, cx: &mut Context<'_>) -> Next {
    let digest = TemplateDigest::on(&next.json).ok_or(RewriteError::NoHook)?;
    let (before, after) = (stored.set.template.placement(), next.set.template.placement());
    let doubtful = stored.parts()?.doubtful;
    let record_warning = (!doubtful.is_empty()).then(|| Notice::Adopted(doubtful).to_string());
    // A later webhook may append to our list on every write. Dropping the record for that alone
    // would make the next apply, which brings it back, restart the pods.
    if next.template() == stored.template() || (record_warning.is_some() && before == after) {
        cx.history.limits.on_in_step();
        let damaged = |message| Finding::new(TemplateState::Damaged, Reason::RecordDamaged, message);
        let prune = PruneRevisions::new(&stored.set, cx.now);
        return Ok(Continue(Reconcile::PruneInStep(
            prune,
            stored.set,
            record_warning.map_or(Finding::CURRENT, damaged),
        )));
    }

    cx.history.retried.clear();
    let impact = Impact::of(before, after, cx.nodes.items().values().map(|cached| &cached.node));
    let Impact { gained, lost, left } = impact;
    let summary = format!("admission adds {} (nodes gained: {gained}, lost: {lost})", next.parts()?.added);
    let decision = cx.history.limits.decide(&digest, impact, cx.settings.evict_delay, cx.now);
    let rewrite = Rewrite { stored, next, digest, summary, leaves_a_node: left > 0, record_warning };
    if lost > 0 && (left == 0 || cx.settings.on_policy_change == OnPolicyChange::Hold) {
        Ok(Continue(Reconcile::ListBoundPods(rewrite, decision)))
    } else {
        rewrite.carry_out(decision, cx)
    }
}

impl Rewrite {
    /// Why the rewrite must not be made while these pods are `bound`.
    fn objection(&self, bound: &[Arc<Pod>], cx: &Context<'_>) -> Option<Finding> {
        let (before, after) = (self.stored.set.template.placement(), self.next.set.template.placement());
        let nodes = || bound.iter().filter_map(|pod| cx.node_of(pod));
        if !self.leaves_a_node && !bound.is_empty() && nodes().all(|node| after.fit(node) == Fit::Excluded) {
            let why = "that would remove every pod, so the template stays";
            return Some(self.withheld(TemplateState::NoNode, Reason::NoNodeLeft, why));
        }
        // A pod that merely could not start on its node any more would go with the next rollout.
        let losing = nodes().filter(|node| after.fit(node) < before.fit(node)).count();
        (cx.settings.on_policy_change == OnPolicyChange::Hold && losing > 0).then(|| {
            let (name, namespace) = (&self.stored.set.name, &self.stored.set.key.namespace);
            let why = format!(
                "that would remove running pods ({losing}), so the template stays. \
                 Mend the rule, or remove them with `berth evict daemonset/{name} -n {namespace} --yes`"
            );
            self.withheld(TemplateState::Held, Reason::PodsHeld, &why)
        })
    }

    fn carry_out(self, decision: Decision, cx: &Context<'_>) -> Next {
        Ok(match decision {
            Decision::Rewrite => {
                Continue(Reconcile::Prepare(PrepareRevision::new(&self.stored, &self.next, cx.now)?, self))
            }
            Decision::WaitUntil(at) => {
                let why = format!("the template follows once that has stood for {:?}", cx.settings.evict_delay);
                Break(self.withheld(TemplateState::Waiting(at), Reason::RewriteDelayed, &why))
            }
            Decision::GiveUp => {
                let why = "something keeps reverting that edit or changing the probe result, so Berth has stopped";
                Break(self.withheld(TemplateState::Reverted, Reason::RewriteReverted, why))
            }
        })
    }

    fn withheld(&self, state: TemplateState, reason: Reason, why: &str) -> Finding {
        Finding::new(state, reason, format!("{}; {why}", self.summary))
    }

    fn written(self, written: &RawDaemonSet, cx: &mut Context<'_>) -> Result<Reconcile, RewriteError> {
        // If the namespace's label has just been removed, no hook saw the signal.
        if written.template() == self.stored.template() {
            return Err(RewriteError::NoHook);
        }
        cx.history.limits.on_written(self.digest, cx.now);
        cx.history.events.record(Reason::TemplateRewritten, self.summary);
        if let Some(warning) = self.record_warning {
            cx.history.events.record(Reason::RecordDamaged, warning);
        }
        Ok(Reconcile::PruneAfterWrite(PruneRevisions::new(&written.set, cx.now)))
    }
}

/// A pod that was admitted under an earlier policy may have a selector that its node fails. The stock
/// controller holds it to be up to date, so it would be Pending for ever.
fn is_stranded(set: &DaemonSet, pod: &Pod, cx: &Context<'_>) -> bool {
    cx.node_of(pod).is_some_and(|node| set.template.placement().fit(node) == Fit::Eligible && !pod.placement.fits(node))
}

fn delete_next_stranded(
    mut rest: Vec<Arc<Pod>>,
    finding: Finding,
    cx: &Context<'_>,
) -> ControlFlow<Finding, Reconcile> {
    let is_due = |node: &str| cx.history.retried.get(node).is_none_or(|at| *at <= cx.now);
    match std::iter::from_fn(|| rest.pop()).find(|pod| pod.node().is_some_and(is_due)) {
        Some(pod) => Continue(Reconcile::DeleteStrandedPod { pod, rest, finding }),
        None => Break(finding),
    }
}
