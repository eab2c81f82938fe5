//! Everything that a node's plan depends on, other than the node and its pods.

use std::sync::Arc;

use berth_placement::Node;
use berth_placement::probe::Pin;

use super::eligible_nodes::EligibleNodes;
use crate::objects::{DaemonSet, GENERATION_LABEL, Pod, Template};
use crate::settings::OnPolicyChange;
use crate::takeover::caches::Caches;
use crate::takeover::probing::{Admission, Confidence, Prober};
use crate::takeover::revisions::RevisionHashes;
use crate::time::Clock;

/// When this changes, every node is planned again.
pub(crate) struct DesiredState {
    pub(crate) set: Arc<DaemonSet>,
    pub(crate) hashes: RevisionHashes,
    /// The revision of the DaemonSet's present template.
    pub(crate) latest: DesiredRevision,
    pub(crate) on_policy_change: OnPolicyChange,
    /// Whether so many nodes have lost a label that only admission selects that their pods are held.
    pub(crate) holds_relabelled: bool,
}

/// A revision that nodes are to run, and what its probes say.
pub(crate) struct DesiredRevision {
    pub(crate) template: Arc<Template>,
    pub(crate) hash: String,
    pub(crate) nodes: EligibleNodes,
    pub(crate) pin: Pin,
    pub(crate) confidence: Confidence,
    /// Whether probes have given this result for `--evict-delay`.
    pub(crate) has_lasted: bool,
    /// Whether the last probe changed the result, which the next may well undo.
    pub(crate) has_just_changed: bool,
    pub(crate) admission: Admission,
}

/// What a [`DesiredState`] is made from.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) set: &'a Arc<DaemonSet>,
    pub(crate) hashes: &'a RevisionHashes,
    pub(crate) prober: &'a Prober,
    pub(crate) on_policy_change: OnPolicyChange,
    pub(crate) holds_relabelled: bool,
}

impl DesiredState {
    pub(crate) fn new(inputs: Inputs<'_>, caches: &Caches) -> Self {
        let Inputs { set, hashes, prober, on_policy_change, holds_relabelled } = inputs;
        let (template, known) = (prober.template(), prober.cached());
        let latest = DesiredRevision {
            template: Arc::clone(template),
            hash: hashes.current.clone(),
            nodes: EligibleNodes::new(template, &known.result.adjustment, caches),
            pin: known.result.pin,
            confidence: known.confidence,
            has_lasted: known.has_lasted,
            has_just_changed: known.has_just_changed,
            admission: prober.admission(),
        };
        Self { set: Arc::clone(set), hashes: hashes.clone(), latest, on_policy_change, holds_relabelled }
    }

    /// Whether [`Self::new`] would give the same for these inputs.
    pub(crate) fn is_up_to_date(&self, Inputs { set, hashes, prober, holds_relabelled, .. }: Inputs<'_>) -> bool {
        let (latest, known) = (&self.latest, prober.cached());
        (self.set.generation, self.set.template_generation()) == (set.generation, set.template_generation())
            && (&self.hashes, self.holds_relabelled) == (hashes, holds_relabelled)
            && (latest.confidence, latest.has_lasted) == (known.confidence, known.has_lasted)
            && latest.has_just_changed == known.has_just_changed
            && (latest.pin, latest.admission) == (known.result.pin, prober.admission())
            && *latest.nodes.admitted.adjustment() == known.result.adjustment
    }

    /// The revision that `node` should run. Whatever concerns one node asks here, and does not assume the latest.
    pub(crate) fn revision_for(&self, _node: Option<&Node>) -> &DesiredRevision {
        &self.latest
    }

    pub(crate) fn has_current_hash(&self, pod: &Pod) -> bool {
        pod.hash().is_some_and(|hash| self.hashes.is_current(hash))
    }

    /// Whether the pod is of the latest revision. Specs are never compared, because admission changes them.
    pub(crate) fn is_current(&self, pod: &Pod) -> bool {
        self.has_current_hash(pod)
            || self.set.template_generation().is_some_and(|now| pod.labels.get(GENERATION_LABEL) == Some(now))
    }

    /// Whether the pod has been ready for `minReadySeconds`.
    pub(crate) fn is_available(&self, pod: &Pod, clock: &mut Clock) -> bool {
        let min_ready = self.set.min_ready;
        pod.ready.is_some_and(|since| min_ready.is_zero() || clock.has_elapsed(min_ready, since))
    }
}
