//! Everything that a node's plan depends on, other than the node and its pods.

use std::sync::Arc;

use berth_placement::probe::Pin;
use berth_placement::{Fit, Node};

use super::eligible_nodes::EligibleNodes;
use super::staging::{Role, Staging};
use crate::objects::{DaemonSet, GENERATION_LABEL, Pod, Template};
use crate::settings::OnPolicyChange;
use crate::takeover::caches::Caches;
use crate::takeover::probing::{Admission, Confidence, Prober};
use crate::takeover::revisions::RevisionHashes;
use crate::time::Clock;

/// When this changes, every node is planned again.
pub(crate) struct DesiredState {
    pub(crate) set: Arc<DaemonSet>,
    /// The revision of the DaemonSet's present template.
    pub(crate) latest: DesiredRevision,
    /// The revision for the nodes that a rollout has not reached, if there are such nodes and it has been read.
    pub(crate) stable: Option<DesiredRevision>,
    /// `None` if every node is to run the latest revision, as under the stock controller.
    pub(crate) staging: Option<Arc<Staging>>,
    pub(crate) on_policy_change: OnPolicyChange,
    /// Whether so many nodes have lost a label that only admission selects that their pods are held.
    pub(crate) holds_relabelled: bool,
}

/// A revision that nodes are to run, and what its probes say.
pub(crate) struct DesiredRevision {
    pub(crate) template: Arc<Template>,
    pub(crate) hashes: RevisionHashes,
    /// Its pods' generation label. The stable revision's have none, or they would pass for the latest's.
    pub(crate) generation: Option<String>,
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
    pub(crate) latest: Probed<'a>,
    pub(crate) stable: Option<Probed<'a>>,
    pub(crate) staging: Option<&'a Arc<Staging>>,
    pub(crate) on_policy_change: OnPolicyChange,
    pub(crate) holds_relabelled: bool,
}

/// What a [`DesiredRevision`] is made from.
#[derive(Clone, Copy)]
pub(crate) struct Probed<'a> {
    pub(crate) hashes: &'a RevisionHashes,
    pub(crate) prober: &'a Prober,
}

impl DesiredState {
    pub(crate) fn new(inputs: Inputs<'_>, caches: &Caches) -> Self {
        let Inputs { set, latest, stable, staging, on_policy_change, holds_relabelled } = inputs;
        Self {
            set: Arc::clone(set),
            latest: DesiredRevision::new(latest, set.template_generation(), caches),
            stable: stable.map(|stable| DesiredRevision::new(stable, None, caches)),
            staging: staging.cloned(),
            on_policy_change,
            holds_relabelled,
        }
    }

    /// Whether [`Self::new`] would give the same for these inputs.
    pub(crate) fn is_up_to_date(&self, inputs: Inputs<'_>) -> bool {
        let Inputs { set, latest, stable, staging, holds_relabelled, .. } = inputs;
        let has_same_stable = match (&self.stable, stable) {
            (Some(own), Some(stable)) => own.is_up_to_date(stable),
            (own, stable) => own.is_none() && stable.is_none(),
        };
        (self.set.generation, self.set.template_generation()) == (set.generation, set.template_generation())
            && self.holds_relabelled == holds_relabelled
            && self.staging.as_ref().map(Arc::as_ptr) == staging.map(Arc::as_ptr)
            && self.latest.is_up_to_date(latest)
            && has_same_stable
    }

    /// No node has the role [`Role::Stable`] while there is no such revision.
    pub(crate) fn revision(&self, role: Role) -> &DesiredRevision {
        self.stable.as_ref().filter(|_| role == Role::Stable).unwrap_or(&self.latest)
    }

    /// Whether the pod has been ready for `minReadySeconds`.
    pub(crate) fn is_available(&self, pod: &Pod, clock: &mut Clock) -> bool {
        let min_ready = self.set.min_ready;
        pod.ready.is_some_and(|since| min_ready.is_zero() || clock.has_elapsed(min_ready, since))
    }
}

impl DesiredRevision {
    fn new(Probed { hashes, prober }: Probed<'_>, generation: Option<&str>, caches: &Caches) -> Self {
        let (template, known) = (prober.template(), prober.cached());
        Self {
            template: Arc::clone(template),
            hashes: hashes.clone(),
            generation: generation.map(Into::into),
            nodes: EligibleNodes::new(template, &known.result.adjustment, caches),
            pin: known.result.pin,
            confidence: known.confidence,
            has_lasted: known.has_lasted,
            has_just_changed: known.has_just_changed,
            admission: prober.admission(),
        }
    }

    fn is_up_to_date(&self, Probed { hashes, prober }: Probed<'_>) -> bool {
        let known = prober.cached();
        Arc::ptr_eq(&self.template, prober.template())
            && self.hashes == *hashes
            && (self.confidence, self.has_lasted) == (known.confidence, known.has_lasted)
            && self.has_just_changed == known.has_just_changed
            && (self.pin, self.admission) == (known.result.pin, prober.admission())
            && *self.nodes.admitted.adjustment() == known.result.adjustment
    }

    pub(crate) fn is_eligible(&self, node: &Node) -> bool {
        self.nodes.fit(node) == Fit::Eligible
    }

    pub(crate) fn has_hash_of(&self, pod: &Pod) -> bool {
        pod.hash().is_some_and(|hash| self.hashes.is_current(hash))
    }

    /// Whether the pod is of this revision. Specs are never compared, because admission changes them.
    pub(crate) fn includes(&self, pod: &Pod) -> bool {
        self.has_hash_of(pod)
            || self.generation.as_deref().is_some_and(|own| pod.labels.get(GENERATION_LABEL) == Some(own))
    }
}
