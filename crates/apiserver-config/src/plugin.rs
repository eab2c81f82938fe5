//! The admission plugins that kube-apiserver has, and the ten that take configuration.

use std::fmt;
use std::ops::RangeInclusive;

use berth_manifest::{closest, did_you_mean};

use crate::Version;

/// A plugin that takes configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each variant is the plugin of that name")]
pub enum Plugin {
    EventRateLimit,
    ImagePolicyWebhook,
    MutatingAdmissionPolicy,
    MutatingAdmissionWebhook,
    PodNodeSelector,
    PodSecurity,
    PodTolerationRestriction,
    ResourceQuota,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
}

/// The plugins that run unless disabled.
const ON_BY_DEFAULT: &[&str] = &[
    "CertificateApproval",
    "CertificateSigning",
    "CertificateSubjectRestriction",
    "ClusterTrustBundleAttest",
    "DefaultIngressClass",
    "DefaultStorageClass",
    "DefaultTolerationSeconds",
    "JobValidation",
    "LimitRanger",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionWebhook",
    "NamespaceLifecycle",
    "NodeDeclaredFeatureValidator",
    "PersistentVolumeClaimResize",
    "PodGroupProtection",
    "PodGroupWorkloadExists",
    "PodResizeValidator",
    "PodSecurity",
    "PodTopologyLabels",
    "Priority",
    "ResourceQuota",
    "RuntimeClass",
    "ServiceAccount",
    "StorageObjectInUseProtection",
    "TaintNodesByCondition",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionWebhook",
];

/// The plugins that run only if enabled.
const OFF_BY_DEFAULT: &[&str] = &[
    "AlwaysAdmit",
    "AlwaysDeny",
    "AlwaysPullImages",
    "DenyServiceExternalIPs",
    "EventRateLimit",
    "ExtendedResourceToleration",
    "ImagePolicyWebhook",
    "LimitPodHardAntiAffinityTopology",
    "NamespaceAutoProvision",
    "NamespaceExists",
    "NodeRestriction",
    "OwnerReferencesPermissionEnforcement",
    "PodNodeSelector",
    "PodTolerationRestriction",
];

/// The releases that have the plugin.
fn releases_with(name: &str) -> RangeInclusive<Version> {
    match name {
        "MutatingAdmissionPolicy" => Version(32)..=Version::NEWEST,
        "PodTopologyLabels" => Version(33)..=Version::NEWEST,
        "NodeDeclaredFeatureValidator" => Version(35)..=Version::NEWEST,
        "PodGroupProtection" | "PodResizeValidator" => Version(36)..=Version::NEWEST,
        "JobValidation" | "PodGroupWorkloadExists" => Version(36)..=Version(36),
        _ => Version::OLDEST..=Version::NEWEST,
    }
}

impl Plugin {
    /// All of them, by name.
    pub const ALL: [Self; 10] = [
        Self::EventRateLimit,
        Self::ImagePolicyWebhook,
        Self::MutatingAdmissionPolicy,
        Self::MutatingAdmissionWebhook,
        Self::PodNodeSelector,
        Self::PodSecurity,
        Self::PodTolerationRestriction,
        Self::ResourceQuota,
        Self::ValidatingAdmissionPolicy,
        Self::ValidatingAdmissionWebhook,
    ];

    /// The name that flags and files use.
    pub fn name(self) -> &'static str {
        match self {
            Self::EventRateLimit => "EventRateLimit",
            Self::ImagePolicyWebhook => "ImagePolicyWebhook",
            Self::MutatingAdmissionPolicy => "MutatingAdmissionPolicy",
            Self::MutatingAdmissionWebhook => "MutatingAdmissionWebhook",
            Self::PodNodeSelector => "PodNodeSelector",
            Self::PodSecurity => "PodSecurity",
            Self::PodTolerationRestriction => "PodTolerationRestriction",
            Self::ResourceQuota => "ResourceQuota",
            Self::ValidatingAdmissionPolicy => "ValidatingAdmissionPolicy",
            Self::ValidatingAdmissionWebhook => "ValidatingAdmissionWebhook",
        }
    }

    /// The plugin with exactly this name, if it takes configuration.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|plugin| plugin.name() == name)
    }

    /// Whether Berth's own commands use its settings.
    pub(crate) fn is_about_placement(self) -> bool {
        matches!(self, Self::PodNodeSelector | Self::PodTolerationRestriction)
    }
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The API server's two flags that turn plugins on and off.
#[derive(Clone, Debug, Default)]
pub struct EnabledPlugins {
    /// `--enable-admission-plugins`, if it is known.
    pub enable: Option<Vec<&'static str>>,
    /// `--disable-admission-plugins`, if it is given.
    pub disable: Option<Vec<&'static str>>,
    /// The server's release.
    pub version: Version,
}

impl EnabledPlugins {
    /// Refuses a plugin that both flags name or that the release lacks, as kube-apiserver does.
    pub fn validate(&self) -> Result<(), FlagError> {
        if let Some(name) = self.enable.iter().flatten().chain(self.disabled()).find(|name| !self.release_has(name)) {
            return Err(FlagError::NotInRelease(name, self.version));
        }
        let both = self.disabled().iter().find(|name| self.names(name));
        both.map_or(Ok(()), |name| Err(FlagError::EnabledAndDisabled(name)))
    }

    pub(crate) fn release_has(&self, name: &str) -> bool {
        releases_with(name).contains(&self.version)
    }

    pub(crate) fn disabled(&self) -> &[&'static str] {
        self.disable.as_deref().unwrap_or_default()
    }

    pub(crate) fn names(&self, name: &str) -> bool {
        self.enable.as_ref().is_some_and(|enable| enable.contains(&name))
    }

    /// Whether the plugin runs. Where that is not known, it may.
    pub(crate) fn may_run(&self, name: &str) -> bool {
        !self.disabled().contains(&name) && (self.enable.is_none() || self.names(name) || ON_BY_DEFAULT.contains(&name))
    }
}

/// Why kube-apiserver would refuse its two lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FlagError {
    /// A plugin is in both.
    #[error("{0} is both enabled and disabled")]
    EnabledAndDisabled(&'static str),
    /// Only other releases have the plugin.
    #[error("Kubernetes {1} has no plugin {0}, which came in {since}; --kubernetes-version names the release", since = releases_with(.0).start())]
    NotInRelease(&'static str, Version),
}

/// A name that no admission plugin has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown admission plugin {name:?}{}", did_you_mean(*suggestion))]
pub struct UnknownPlugin {
    name: String,
    pub(crate) suggestion: Option<&'static str>,
}

/// Checks that some release of kube-apiserver has a plugin of this name.
pub fn plugin_name(name: &str) -> Result<&'static str, UnknownPlugin> {
    let known = || ON_BY_DEFAULT.iter().chain(OFF_BY_DEFAULT).copied();
    known()
        .find(|known| *known == name)
        .ok_or_else(|| UnknownPlugin { name: name.to_owned(), suggestion: closest(name, known()) })
}
