//! What the rules will make of a workload's pods, told before any is created.

use super::{Added, Addition, NamedNode, Pod, Problem, Reason, Rules, Verdict, Warning};
use crate::Placement;
use crate::policy::Mode;

impl Rules<'_> {
    /// The verdict on a pod like `template`. It also refuses one that would be admitted and stay Pending for
    /// ever, because its own selector and affinity contradict what the rules add.
    pub fn foresee(&self, template: &Pod) -> Verdict {
        let mut verdict = self.admit(&mut template.clone(), NamedNode::Unchecked);
        if !verdict.is_admitted() || !template.placement.is_satisfiable() {
            return verdict;
        }
        let is_foreseen = verdict.warnings.iter().any(|warning| matches!(warning, Warning::WouldRefuse(_)));
        let warned = verdict.warnings.iter().filter(|_| !is_foreseen).filter_map(|warning| match warning {
            Warning::WouldAdd(addition) => Some((Mode::Warn, addition)),
            _ => None,
        });
        let additions = verdict.additions.iter().map(|addition| (Mode::Enforce, addition)).chain(warned);
        if let Some((mode, reason)) = first_contradiction(&template.placement, additions) {
            verdict.refuse_or_warn(mode, reason);
        }
        verdict
    }
}

fn first_contradiction<'a>(
    own: &Placement,
    additions: impl Iterator<Item = (Mode, &'a Addition)>,
) -> Option<(Mode, Reason)> {
    let limits: Vec<_> =
        additions.filter(|(_, it)| matches!(it.added, Added::Selector { .. } | Added::Affinity(_))).collect();
    // `None` if the limits make too many terms, which is refused for that reason.
    let is_satisfiable_up_to = |last: usize| {
        let (mut placement, mut selected) = (own.clone(), Vec::new());
        for (_, addition) in &limits[..=last] {
            match &addition.added {
                Added::Selector { key, value } => selected.push((key, value)),
                Added::Affinity(limit) => limit.confine(&mut placement.affinity).ok()?,
                Added::Preference(_) | Added::Toleration(_) => {}
            }
        }
        placement.node_selector.extend(selected);
        Some(placement.is_satisfiable())
    };
    // A further limit never undoes a contradiction, so the first is found by halving.
    let first = (0..limits.len()).collect::<Vec<_>>().partition_point(|&last| is_satisfiable_up_to(last) == Some(true));
    let &(mode, Addition { source, added }) = limits.get(first)?;
    is_satisfiable_up_to(first).map(|_| (mode, source.clone().reason(Problem::AffinityContradicts(added.to_string()))))
}
