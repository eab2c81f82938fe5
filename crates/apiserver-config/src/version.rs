//! The releases of Kubernetes whose admission plugins are known.

use std::fmt;
use std::str::FromStr;

/// A minor release of Kubernetes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub(crate) u32);

impl Version {
    pub(crate) const OLDEST: Self = Self(30);
    pub(crate) const NEWEST: Self = Self(37);
    /// The first to read `staticManifestsDir`, and to do without a `kubeConfigFile` beside it.
    pub(crate) const STATIC_MANIFESTS: Self = Self(36);
}

/// The release that the tests run.
impl Default for Version {
    fn default() -> Self {
        Self(34)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.0)
    }
}

/// Takes `1.35`, and what `kubectl version` prints, such as `v1.35.2+k3s1`.
impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let minor =
            text.trim_start_matches('v').strip_prefix("1.").and_then(|rest| rest.split('.').next()?.parse().ok());
        let known = minor.map(Self).filter(|version| (Self::OLDEST..=Self::NEWEST).contains(version));
        known.ok_or_else(|| format!("expected a release from {} to {}", Self::OLDEST, Self::NEWEST))
    }
}
