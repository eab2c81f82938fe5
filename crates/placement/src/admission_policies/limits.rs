//! What the admission policies refuse because CEL cannot judge it, for the commands that foresee their verdict.

use super::syntax::{self, Unsupported};
use crate::admission::{Namespace, Pod, Rules, Settings, Subject};

/// The most tolerations that a pod may have. The cost of merging them is quadratic, and CEL has a budget.
pub(super) const MOST_TOLERATIONS: usize = 100;

/// Why the admission policies refuse a pod that the webhook would judge.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    /// The annotation with this key is outside the syntax that they read.
    #[error("an admission policy cannot read namespace annotation {0}: {1}")]
    Annotation(&'static str, Unsupported),
    /// They cannot look a node up.
    #[error("an admission policy cannot check spec.nodeName against the rules of this namespace")]
    NodeName,
    /// The pod has too many tolerations to merge or to check.
    #[error("an admission policy handles at most {MOST_TOLERATIONS} tolerations per pod")]
    Tolerations,
}

impl Limit {
    /// What to do about it.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Annotation(_, Unsupported::TooLong) | Self::Tolerations => "use fewer, or use Berth's webhook",
            Self::Annotation(..) => "write it with each field once, spelled as in a pod, and with no escape",
            Self::NodeName => "select the node by its label kubernetes.io/hostname instead",
        }
    }

    /// The annotations that decide something in `namespace`, and that they cannot read.
    pub fn of_namespace(namespace: &Namespace, settings: &Settings) -> impl Iterator<Item = Self> {
        Subject::ALL.into_iter().filter_map(|subject| {
            let (key, text) = namespace.effective_text(subject, settings)?;
            Some(Self::Annotation(key, syntax::check(subject, text).err()?))
        })
    }

    /// The first limit that a new pod is past, once it has been mutated.
    pub fn of_pod(rules: &Rules<'_>, pod: &Pod) -> Option<Self> {
        let has_selector = matches!(rules.selector(), Ok(Some(_)));
        let has_whitelist = matches!(rules.toleration_whitelist(), Ok(Some(_)));
        let has_defaults = matches!(rules.default_tolerations(), Ok(Some(_)));
        let has_too_many = pod.placement.tolerations.len() > MOST_TOLERATIONS && (has_whitelist || has_defaults);
        let names_node = pod.placement.node_name.is_some() && !rules.settings.strict && (has_selector || has_whitelist);
        Self::of_namespace(rules.namespace, rules.settings)
            .next()
            .or(has_too_many.then_some(Self::Tolerations))
            .or(names_node.then_some(Self::NodeName))
    }
}
