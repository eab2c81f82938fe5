//! The choices that the webhook's flags make.

use std::fmt;

use super::tolerations::DEFAULT_SECONDS;

/// A set of annotation keys that is read only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFamily {
    /// The `scheduler.kubernetes.io` keys.
    Stable,
    /// OpenShift's project selector.
    OpenShift,
}

/// As `--extra-annotations` spells it.
impl fmt::Display for KeyFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stable => "stable",
            Self::OpenShift => "openshift",
        })
    }
}

/// How annotations and the cluster's configuration are applied. The default is the webhook's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Whether PodNodeSelector is on.
    pub node_selector: bool,
    /// Whether PodTolerationRestriction is on.
    pub toleration_restriction: bool,
    /// Validate as the in-tree plugins do: no implied tolerations, a missing operator is not `Equal`,
    /// and named nodes go unchecked. Policies are not affected.
    pub strict: bool,
    /// The keys that are read beside the in-tree ones.
    pub extra_annotations: Vec<KeyFamily>,
    /// How long a pod may tolerate `not-ready` and `unreachable` without a whitelist entry.
    pub implied_seconds: i64,
}

impl Settings {
    /// The same plugins, as the API server itself runs them.
    pub fn in_tree(&self) -> Self {
        Self { strict: true, extra_annotations: Vec::new(), ..self.clone() }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            node_selector: true,
            toleration_restriction: true,
            strict: false,
            extra_annotations: Vec::new(),
            implied_seconds: DEFAULT_SECONDS,
        }
    }
}
