//! What policies add to a pod's node affinity: defaults, limits, the reservations of others, and preferences.

use std::collections::BTreeSet;

use super::rules::pairs;
use super::{Added, Addition, MAX_LIST_LENGTH, Pod, Problem, Reason, Rules, Source, Verdict, Warning};
use crate::policy::{ClosedNodes, Mode, Policy};
use crate::value_set::NodeClass;
use crate::{HOSTNAME_LABEL, Labels, NodeAffinity, Operator, Requirement, Term};

impl<'a> Rules<'a> {
    /// The nodes that reservations in `mode` close to `pod`. Under Warn, as if all were enforced.
    pub(super) fn closed_nodes(&self, pod: &'a Pod, mode: Mode) -> ClosedNodes<'a> {
        let Self { namespace, now, .. } = *self;
        let own = self.policies.iter().filter(|policy| counts(policy, mode));
        let binds =
            move |policy: &Policy| policy.spec.mode == mode && !policy.excepts(&pod.requester, &namespace.name, now);
        self.reservations.closed_to(namespace, own, binds)
    }

    /// The modes in which some policy reserves nodes.
    pub(super) fn reservation_modes(&self) -> impl Iterator<Item = Mode> + use<> {
        let modes = [(Mode::Enforce, !self.reservations.is_empty()), (Mode::Warn, self.reservations.has_warnings())];
        modes.into_iter().filter_map(|(mode, is_used)| is_used.then_some(mode))
    }

    pub(super) fn add_affinity(&self, pod: &mut Pod, verdict: &mut Verdict) -> Result<(), Box<Reason>> {
        if self.reservations.has_warnings() || self.policies.iter().any(|policy| policy.spec.mode == Mode::Warn) {
            let is_enforced = |source: &Source| {
                self.policies.iter().any(|policy| policy.spec.mode == Mode::Enforce && policy.source() == *source)
            };
            match self.narrowed(pod, Mode::Warn) {
                Ok((_, additions)) => {
                    let warned = additions.into_iter().filter(|addition| !is_enforced(&addition.source));
                    verdict.warnings.extend(warned.map(Warning::WouldAdd));
                }
                Err(reason) if is_enforced(&reason.source) => {}
                Err(reason) => verdict.warnings.push(Warning::WouldRefuse(*reason)),
            }
        }
        let (affinity, additions) = self.narrowed(pod, Mode::Enforce)?;
        verdict.additions.extend(additions);
        self.add_preferences(pod, verdict);
        pod.placement.affinity = affinity;
        Ok(())
    }

    /// The required affinity that `pod` gets, and what was added to it. Under Warn, as if every policy were enforced.
    fn narrowed(&self, pod: &Pod, mode: Mode) -> Result<(Option<NodeAffinity>, Vec<Addition>), Box<Reason>> {
        let (mut affinity, mut additions) = (pod.placement.affinity.clone(), Vec::new());
        for policy in self.applying_to(pod).filter(|policy| counts(policy, mode)) {
            let Some(default) = policy.default_nodes().filter(|_| !has_its_node(pod)) else { continue };
            let mut keys = default.terms.iter().flat_map(Term::requirements).map(|requirement| &requirement.key);
            if keys.any(|key| mentions(pod, affinity.as_ref(), key)) {
                continue;
            }
            let mut with_default = affinity.clone();
            default.confine(&mut with_default).map_err(|problem| policy.source().reason(problem))?;
            // A default that leaves no node within the limits would keep the pod Pending for ever.
            let mut limited = with_default.clone();
            self.add_limits(pod, mode, &mut limited, &mut Vec::new())?;
            if NodeClass::each_of(&pod.placement.node_selector, limited.as_ref()).next().is_some() {
                affinity = with_default;
                additions.push(Addition { source: policy.source(), added: Added::Affinity(default.clone()) });
            }
        }
        self.add_limits(pod, mode, &mut affinity, &mut additions)?;
        Ok((affinity, additions))
    }

    fn add_limits(
        &self,
        pod: &Pod,
        mode: Mode,
        affinity: &mut Option<NodeAffinity>,
        additions: &mut Vec<Addition>,
    ) -> Result<(), Box<Reason>> {
        let mut imposed = Vec::new();
        for policy in self.applying_to(pod).filter(|policy| counts(policy, mode)) {
            for limit in policy.limits_in(self.namespace) {
                if let Some(missing) = limit.missing_from(affinity.as_ref()) {
                    missing.confine(affinity).map_err(|problem| policy.source().reason(problem))?;
                    additions.push(Addition { source: policy.source(), added: Added::Affinity(missing) });
                }
                imposed.push(limit);
            }
            imposed.extend(policy.default_nodes().map(std::borrow::Cow::Borrowed));
        }
        if self.reservation_modes().any(|used| used == mode) {
            let is_imposed = |requirement: &Requirement| imposed.iter().any(|limit| limit.mentions(requirement));
            let closed = self.closed_nodes(pod, mode);
            additions.extend(avoid(&closed, &pod.placement.node_selector, is_imposed, affinity)?);
        }
        Ok(())
    }

    fn add_preferences(&self, pod: &mut Pod, verdict: &mut Verdict) {
        let (own, mut gained) = (&pod.preferences, Vec::new());
        for policy in
            self.applying_to(pod).filter(|policy| !policy.spec.preferred_nodes.is_empty() && !has_its_node(pod))
        {
            for preference in policy.preferences() {
                if own.contains(&preference) || gained.contains(&preference) {
                    continue;
                }
                let addition = Addition { source: policy.source(), added: Added::Preference(preference.clone()) };
                match policy.spec.mode {
                    Mode::Enforce => {
                        gained.push(preference);
                        verdict.additions.push(addition);
                    }
                    Mode::Warn => verdict.warnings.push(Warning::WouldAdd(addition)),
                }
            }
        }
        pod.preferences.extend(gained);
    }

    /// Refuses a pod that could be scheduled outside the limits, or on a node that is reserved for others.
    pub(super) fn validate_affinity(&self, pod: &Pod, verdict: &mut Verdict) {
        let affinity = pod.placement.affinity.as_ref();
        for policy in self.applying_to(pod) {
            if let Some(problem) = policy.missing_label(self.namespace) {
                verdict.refuse_or_warn(policy.spec.mode, policy.source().reason(problem));
            }
            if policy.spec.mode == Mode::Enforce {
                let missing = policy.limits_in(self.namespace).filter_map(|limit| limit.missing_from(affinity));
                verdict.refusals.extend(missing.map(|limit| policy.source().reason(Problem::AffinityMissing(limit))));
            }
        }
        verdict.refusals.extend(self.unavoided_reservation(pod));
    }

    /// Why `pod` could be scheduled on a node that is reserved for others, if it could.
    pub(super) fn unavoided_reservation(&self, pod: &Pod) -> Option<Reason> {
        let closed = (!self.reservations.is_empty()).then(|| self.closed_nodes(pod, Mode::Enforce))?;
        let classes = NodeClass::each_of(&pod.placement.node_selector, pod.placement.affinity.as_ref());
        let reached = classes.map(|class| closed.within_reach(&class)).find(|pairs| !pairs.is_empty())?;
        Some(closed.source(reached.iter().copied()).reason(Problem::AffinityMissing(closed.avoiding(reached))))
    }

    /// Refuses a node selector that the added affinity contradicts, as that keeps a pod Pending for ever, unexplained.
    pub(super) fn validate_selector_within_limits(&self, pod: &Pod, selected: &Labels, verdict: &mut Verdict) {
        if selected.is_empty() {
            return;
        }
        let contradicts = |required: &&Requirement| selected.contains_key(&required.key) && !required.matches(selected);
        for policy in self.applying_to(pod) {
            for limit in policy.limits_in(self.namespace) {
                let contradicted: Vec<_> = match limit.terms.as_slice() {
                    [only] => only
                        .requirements()
                        .filter(contradicts)
                        .map(|it| NodeAffinity::requiring(vec![it.clone()]))
                        .collect(),
                    all if all.iter().all(|term| term.requirements().any(|it| contradicts(&it))) => {
                        vec![limit.into_owned()]
                    }
                    _ => continue,
                };
                for required in contradicted {
                    let pair = pairs(selected.iter().filter(|(key, _)| required.mentions_key(key))).join(",");
                    let reason = policy.source().reason(Problem::SelectorOutside { pair, required });
                    verdict.refuse_or_warn(policy.spec.mode, reason);
                }
            }
        }
        for mode in self.reservation_modes() {
            let closed = self.closed_nodes(pod, mode);
            for (key, value) in closed.closing_all(&NodeClass::new(selected, [])).into_iter().flatten() {
                let problem = Problem::SelectorReserved(format!("{key}={value}"));
                verdict.refuse_or_warn(mode, closed.source([(key, value)]).reason(problem));
            }
        }
    }
}

/// Keeps `affinity` off the `closed` nodes, naming only the labels that it could otherwise reach.
///
/// That is judged by the requirements that policies impose, and not by the pod's own. A DaemonSet
/// controller replaces those with a pin, and its probe must find the same addition with and without one.
fn avoid(
    closed: &ClosedNodes<'_>,
    selector: &Labels,
    is_imposed: impl Fn(&Requirement) -> bool,
    affinity: &mut Option<NodeAffinity>,
) -> Result<Option<Addition>, Box<Reason>> {
    let imposed_on =
        |term: &Term| term.match_expressions.iter().filter(|it| is_imposed(it)).cloned().collect::<Vec<_>>();
    let kinds: BTreeSet<_> = match affinity {
        // A longer list is refused below, if any of it needs narrowing, and otherwise by validation.
        Some(affinity) => affinity.non_empty_terms().take(MAX_LIST_LENGTH).map(imposed_on).collect(),
        None => [Vec::new()].into(),
    };
    let (mut reached, mut reaching) = (Vec::new(), BTreeSet::new());
    for requirements in &kinds {
        let pairs = closed.within_reach(&NodeClass::new(selector, requirements));
        reaching.extend((!pairs.is_empty()).then_some(requirements));
        reached.extend(pairs);
    }
    if reached.is_empty() {
        return Ok(None);
    }
    reached.sort_unstable();
    reached.dedup();
    let (source, limit) = (closed.source(reached.iter().copied()), closed.avoiding(reached));
    let needs_it = |term: &Term| !limit.is_part_of(term) && reaching.contains(&imposed_on(term));
    if affinity.as_ref().is_some_and(|affinity| !affinity.non_empty_terms().any(needs_it)) {
        return Ok(None);
    }
    limit.confine_where(affinity, needs_it).map_err(|problem| source.clone().reason(problem))?;
    Ok(Some(Addition { source, added: Added::Affinity(limit) }))
}

/// Whether `policy` takes effect. Under Warn, as if every policy were enforced.
fn counts(policy: &Policy, mode: Mode) -> bool {
    mode == Mode::Warn || policy.spec.mode == Mode::Enforce
}

/// Whether the pod's node has been chosen already, as a daemon pod's is. A default would only strand it.
fn has_its_node(pod: &Pod) -> bool {
    let mut fields = pod.placement.affinity.iter().flat_map(|own| &own.terms).flat_map(|term| &term.match_fields);
    pod.from_daemon_set_controller
        || pod.placement.node_name.is_some()
        || pod.placement.node_selector.contains_key(HOSTNAME_LABEL)
        || fields.any(|field| field.operator == Operator::In)
}

/// Whether the pod, with the required `affinity`, says anything about the label `key`.
fn mentions(pod: &Pod, affinity: Option<&NodeAffinity>, key: &str) -> bool {
    pod.placement.node_selector.contains_key(key)
        || affinity.is_some_and(|affinity| affinity.mentions_key(key))
        || pod.preferences.iter().flat_map(|own| own.preference.requirements()).any(|own| own.key == key)
}
