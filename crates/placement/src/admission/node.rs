//! Pods that skip the scheduler, by `nodeName` or by a Binding.
//!
//! The kubelet rejects such a pod only after it exists, and ignores `NoSchedule` taints.

use super::rules::pairs;
use super::{Problem, Rules, Source, Verdict};
use crate::policy::Mode;
use crate::{Effect, Node, Taint, Toleration};

impl Rules<'_> {
    /// Whether [`Self::validate_node`] could refuse any node.
    pub fn restricts_nodes(&self) -> bool {
        (!self.settings.strict && !matches!(self.selector(), Ok(None)))
            || self.policies.iter().any(|policy| !policy.requirements().is_empty())
            || self.toleration_restrictions().next().is_some()
    }

    /// Whether a pod's tolerations have any bearing on [`Self::validate_node`] for `node`.
    pub fn needs_tolerations_for(&self, node: &Node) -> bool {
        blocking_taints(node).next().is_some() && self.toleration_restrictions().next().is_some()
    }

    /// Validates putting a pod with `tolerations` on the node `name`, which is `None` if it does not exist.
    pub fn validate_node(&self, name: &str, node: Option<&Node>, tolerations: &[Toleration]) -> Verdict {
        let mut verdict = Verdict::default();
        let mut check = |mode: Mode, source: Source, test: &dyn Fn(&Node) -> Option<Problem>| {
            if let Some(problem) = node.map_or_else(|| Some(Problem::NodeUnknown(name.to_owned())), test) {
                verdict.refuse_or_warn(mode, source.reason(problem));
            }
        };
        let unless_empty =
            |unmet: Vec<String>| (!unmet.is_empty()).then(|| Problem::NodeNotAllowed { node: name.to_owned(), unmet });

        match if self.settings.strict { Ok(None) } else { self.selector() } {
            Err(reason) => return Verdict { refusals: vec![*reason], ..Verdict::default() },
            Ok(None) => {}
            Ok(Some((source, selector))) => check(Mode::Enforce, source, &|node| {
                unless_empty(pairs(selector.iter().filter(|&(key, value)| node.labels.get(key) != Some(value))))
            }),
        }
        for policy in self.policies.iter().filter(|policy| !policy.requirements().is_empty()) {
            check(policy.spec.mode, policy.source(), &|node| {
                let unmet = policy.requirements().iter().filter(|requirement| !requirement.matches(&node.labels));
                unless_empty(unmet.map(ToString::to_string).collect())
            });
        }
        for (mode, source) in self.toleration_restrictions() {
            check(mode, source, &|node| {
                let untolerated =
                    blocking_taints(node).filter(|taint| !tolerations.iter().any(|own| own.tolerates(taint)));
                let taints: Vec<_> = untolerated.cloned().collect();
                (!taints.is_empty()).then(|| Problem::NodeTainted { node: name.to_owned(), taints })
            });
        }
        verdict.refusals.dedup();
        verdict
    }

    fn toleration_restrictions(&self) -> impl Iterator<Item = (Mode, Source)> {
        let whitelist = match self.toleration_whitelist() {
            _ if self.settings.strict => None,
            Ok(found) => found.map(|(source, _)| source),
            Err(unusable) => Some(unusable.source),
        };
        let policies = self.policies.iter().filter(|policy| policy.spec.tolerations.restricts());
        let policies = policies.map(|policy| (policy.spec.mode, policy.source()));
        whitelist.map(|source| (Mode::Enforce, source)).into_iter().chain(policies)
    }
}

fn blocking_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| matches!(taint.effect, Effect::NoSchedule | Effect::NoExecute))
}
