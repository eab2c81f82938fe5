//! The rules of one namespace, and what they make of a new pod.

use std::sync::Arc;

use jiff::Timestamp;

use super::limits::MAX_LIST_LENGTH;
use super::namespace::Value;
use super::tolerations::{is_implied, is_listed, memory_pressure};
use super::{
    Added, Addition, AnnotationError, ClusterConfig, Namespace, Pod, Problem, Reason, Settings, Source, Subject,
    Verdict, Warning, merge_tolerations, validate_default_toleration,
};
use crate::policy::{Mode, Policy, Reservations};
use crate::{Labels, Placement, Toleration};

const TOO_MANY_TOLERATIONS: Problem = Problem::TooMany { what: "tolerations", limit: MAX_LIST_LENGTH };

/// Everything that applies to the pods of one namespace.
#[derive(Clone, Copy, Debug)]
pub struct Rules<'a> {
    /// How the two plugins behave.
    pub settings: &'a Settings,
    /// Their cluster-wide configuration.
    pub config: &'a ClusterConfig,
    /// The namespace.
    pub namespace: &'a Namespace,
    /// The policies that match it, by name: see [`Policy::matching`].
    pub policies: &'a [Arc<Policy>],
    /// The nodes that any policy reserves, whichever namespaces it matches.
    pub reservations: &'a Reservations,
    /// The time, by which exceptions expire.
    pub now: Timestamp,
}

/// A rule with its source, `None` where there is none, or why its annotation is unusable.
pub(super) type Lookup<'a, T> = Result<Option<(Source, &'a T)>, Box<Reason>>;

impl<'a> Rules<'a> {
    /// The node selector that the namespace's pods get, unless it is empty.
    pub fn selector(&self) -> Lookup<'a, Labels> {
        let (source, selector) = match self.annotation(Subject::NodeSelector)? {
            Some((source, Value::Selector(selector))) => (source, selector),
            _ => (Source::ClusterSelector, &self.config.node_selector.default),
        };
        Ok((self.settings.node_selector && !selector.is_empty()).then_some((source, selector)))
    }

    /// The tolerations that the namespace's pods get from the plugin, unless there are none.
    pub fn default_tolerations(&self) -> Lookup<'a, [Toleration]> {
        self.toleration_list(Subject::DefaultTolerations, Source::ClusterTolerations, &self.config.tolerations.default)
    }

    /// The toleration whitelist, unless it allows everything.
    pub fn toleration_whitelist(&self) -> Lookup<'a, [Toleration]> {
        let cluster = &self.config.tolerations.whitelist;
        self.toleration_list(Subject::TolerationWhitelist, Source::ClusterTolerationWhitelist, cluster)
    }

    fn annotation(&self, subject: Subject) -> Lookup<'a, Value> {
        let Some(annotation) = self.namespace.effective(subject, self.settings) else { return Ok(None) };
        let source = Source::Annotation(annotation.key.name);
        match &annotation.value {
            Ok(value) => Ok(Some((source, value))),
            Err(error) => Err(source.reason(Problem::Malformed(error.clone())).into()),
        }
    }

    fn toleration_list(&self, subject: Subject, origin: Source, cluster: &'a [Toleration]) -> Lookup<'a, [Toleration]> {
        let (source, list) = match self.annotation(subject)? {
            Some((source, Value::Tolerations(list))) => (source, list.as_slice()),
            _ => (origin, cluster),
        };
        Ok((self.settings.toleration_restriction && !list.is_empty()).then_some((source, list)))
    }

    /// Gives a new pod what the rules add, and refuses it if [`Self::validate`] would.
    ///
    /// It is idempotent, so the API server may call it again after another mutator.
    pub fn mutate(&self, pod: &mut Pod) -> Verdict {
        let mut verdict =
            Verdict { warnings: self.namespace.ignored_annotations(self.settings).collect(), ..Verdict::default() };
        pod.requester_record = self.requester_record(pod);
        let outcome = self
            .add_selector(&mut pod.placement, &mut verdict)
            .and_then(|()| self.add_tolerations(pod, &mut verdict))
            .and_then(|()| self.add_affinity(pod, &mut verdict));
        verdict.refusals = outcome.map_or_else(|reason| vec![*reason], |()| self.validate(pod).refusals);
        verdict
    }

    fn add_selector(&self, placement: &mut Placement, verdict: &mut Verdict) -> Result<(), Box<Reason>> {
        let Some((source, selector)) = self.selector()? else { return Ok(()) };
        let missing: Vec<_> = selector.iter().filter(|(key, _)| !placement.node_selector.contains_key(key)).collect();
        let added = missing.iter().map(|&(key, value)| Added::Selector { key: key.into(), value: value.into() });
        verdict.additions.extend(added.map(|added| Addition { source: source.clone(), added }));
        placement.node_selector.extend(missing);
        Ok(())
    }

    fn add_tolerations(&self, pod: &mut Pod, verdict: &mut Verdict) -> Result<(), Box<Reason>> {
        let pressure = (self.settings.toleration_restriction && !pod.best_effort).then(|| [memory_pressure()]);
        let mut extras = Vec::from_iter(self.default_tolerations()?);
        extras.extend(pressure.as_ref().map(|list| (Source::TolerationPlugin, list.as_slice())));
        let own = &pod.placement.tolerations;
        for policy in self.applying_to(pod).filter(|policy| !policy.spec.tolerations.default.is_empty()) {
            let defaults = policy.spec.tolerations.default.as_slice();
            match policy.spec.mode {
                Mode::Enforce => extras.push((policy.source(), defaults)),
                Mode::Warn => {
                    let lacking = defaults.iter().filter(|default| !is_listed(own, default)).cloned();
                    let addition = |default| Addition { source: policy.source(), added: Added::Toleration(default) };
                    verdict.warnings.extend(lacking.map(addition).map(Warning::WouldAdd));
                }
            }
        }
        let Some((first, _)) = extras.first() else { return Ok(()) };
        let all_extras = extras.iter().flat_map(|(_, list)| *list);
        if own.len() + all_extras.clone().count() > MAX_LIST_LENGTH {
            return Err(first.clone().reason(TOO_MANY_TOLERATIONS).into());
        }

        let merged = merge_tolerations(own, all_extras);
        for gained in merged.iter().filter(|entry| !own.contains(entry)) {
            let position = |list: &[Toleration]| list.iter().position(|entry| entry == gained);
            let origin = extras.iter().find_map(|(source, list)| Some((source.clone(), position(list)?)));
            let Some((source, index)) = origin else { continue };
            // The API server would refuse the pod too, but without saying where the entry came from.
            if let (Source::Annotation(_), Err(error)) = (&source, validate_default_toleration(gained)) {
                return Err(source.reason(Problem::Malformed(AnnotationError::Toleration { index, error })).into());
            }
            verdict.additions.push(Addition { source, added: Added::Toleration(gained.clone()) });
        }
        pod.placement.tolerations = merged;
        Ok(())
    }

    /// Validates a new pod after every mutator has run.
    ///
    /// The in-tree plugin lets a later mutator remove the namespace's selector, where this refuses the pod.
    pub fn validate(&self, pod: &Pod) -> Verdict {
        let Placement { node_selector, tolerations, .. } = &pod.placement;
        let mut verdict = Verdict::default();
        self.validate_selector(pod, node_selector, &mut verdict);
        if let Ok(Some((source, required))) = self.selector() {
            let missing = pairs(required.iter().filter(|(key, _)| !node_selector.contains_key(key)));
            if !missing.is_empty() {
                verdict.refusals.push(source.reason(Problem::SelectorMissing(missing)));
            }
        }
        // The in-tree plugin reads the whitelist only for a pod that has tolerations.
        if !(self.settings.strict && tolerations.is_empty()) {
            self.validate_tolerations(pod, tolerations, &mut verdict);
        }
        self.validate_affinity(pod, &mut verdict);
        verdict.refusals.extend(self.forged_record(pod));
        verdict
    }

    pub(super) fn validate_selector(&self, pod: &Pod, selected: &Labels, verdict: &mut Verdict) {
        let imposed = match self.selector() {
            Ok(imposed) => imposed,
            Err(reason) => return verdict.refusals.push(*reason),
        };
        let whitelist = self.config.node_selector.whitelists.get(&self.namespace.name);
        let whitelist = whitelist.filter(|whitelist| self.settings.node_selector && !whitelist.is_empty());
        let refusals = selected.iter().filter_map(|(key, found)| {
            let imposed = imposed.as_ref().and_then(|(source, selector)| Some((source, selector.get(key)?)));
            if let Some((source, required)) = imposed.filter(|(_, required)| *required != found) {
                let (key, found, required) = (key.into(), found.into(), required.into());
                return Some(source.clone().reason(Problem::SelectorConflict { key, found, required }));
            }
            let allowed = pairs(whitelist.filter(|whitelist| whitelist.get(key) != Some(found))?.iter());
            let (pair, added_by) = (format!("{key}={found}"), imposed.map(|(source, _)| source.clone()));
            Some(Source::ClusterSelectorWhitelist.reason(Problem::SelectorNotAllowed { pair, allowed, added_by }))
        });
        let mut refusals: Vec<_> = refusals.take(MAX_LIST_LENGTH).collect();
        // The in-tree plugin reports a conflict ahead of the whitelist.
        refusals.sort_by_key(|reason| reason.source == Source::ClusterSelectorWhitelist);
        verdict.refusals.extend(refusals);
        self.validate_selector_within_limits(pod, selected, verdict);
    }

    pub(super) fn validate_tolerations(&self, pod: &Pod, tolerations: &[Toleration], verdict: &mut Verdict) {
        let implied = |toleration: &Toleration| is_implied(toleration, pod, self.settings.implied_seconds);
        let matching = |is_refused: &dyn Fn(&Toleration) -> bool| {
            Some(tolerations.iter().filter(|entry| is_refused(entry)).cloned().collect::<Vec<_>>())
                .filter(|all| !all.is_empty())
        };
        match self.toleration_whitelist() {
            Err(reason) => verdict.refusals.push(*reason),
            Ok(None) => {}
            Ok(Some((source, _))) if tolerations.len() > MAX_LIST_LENGTH => {
                verdict.refusals.push(source.reason(TOO_MANY_TOLERATIONS));
            }
            Ok(Some((source, whitelist))) => {
                let unlisted = if self.settings.strict {
                    matching(&|entry| !whitelist.iter().any(|listed| listed.covers(entry)))
                } else {
                    matching(&|entry| !implied(entry) && !is_listed(whitelist, entry))
                };
                verdict.refusals.extend(unlisted.map(|list| source.reason(Problem::TolerationsNotAllowed(list))));
            }
        }
        for policy in self.applying_to(pod).filter(|policy| policy.spec.tolerations.restricts()) {
            if tolerations.len() > MAX_LIST_LENGTH {
                verdict.refuse_or_warn(policy.spec.mode, policy.source().reason(TOO_MANY_TOLERATIONS));
                continue;
            }
            let rules = &policy.spec.tolerations;
            let denied = matching(&|entry| rules.denies(entry)).map(Problem::TolerationsDenied);
            let unlisted = matching(&|entry| !rules.allows(entry) && !implied(entry) && !rules.denies(entry));
            for problem in denied.into_iter().chain(unlisted.map(Problem::TolerationsNotAllowed)) {
                verdict.refuse_or_warn(policy.spec.mode, policy.source().reason(problem));
            }
        }
    }
}

pub(super) fn pairs<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect()
}
