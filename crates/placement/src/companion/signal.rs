//! How Berth's own writes make themselves known to the hook.
//!
//! The controller must not patch a template, as it would then own the fields and break their
//! author's server-side apply. So it sends an empty patch, and the field manager is the message.
//! Anyone who may patch a DaemonSet may send one: it does nothing that they could not do themselves.

use std::fmt;

use serde_json::Value;

use super::digest;

/// Identifies one template, so that the hook writes exactly what the controller has prepared for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TemplateDigest(String);

impl TemplateDigest {
    /// The annotation in which the hook returns a digest. It is set on dry runs only.
    pub const ANNOTATION: &str = "berth.dev/companion-ticket";

    /// The digest of `template`.
    pub fn of(template: &Value) -> Self {
        Self(digest(template.clone()))
    }

    /// The digest on a DaemonSet that a dry run returned, if the hook saw it.
    pub fn on(daemon_set: &Value) -> Option<Self> {
        daemon_set["metadata"]["annotations"][Self::ANNOTATION].as_str().map(|text| Self(text.to_owned()))
    }
}

impl fmt::Display for TemplateDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A field manager that means something to the hook. It displays as that name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A dry run: probe, and show the template that would result, with its digest.
    Ask,
    /// Probe, and write the template if it is still this one.
    Rewrite(TemplateDigest),
    /// Leave this write alone.
    Release,
}

impl Signal {
    /// How the names of [`Self::Ask`] and [`Self::Rewrite`] begin.
    pub const PREFIX: &str = "berth-companion/";

    /// The signal that `field_manager` stands for, if any.
    pub fn read(field_manager: &str) -> Option<Self> {
        match field_manager.strip_prefix(Self::PREFIX) {
            Some("ask") => Some(Self::Ask),
            Some(digest) => Some(Self::Rewrite(TemplateDigest(digest.to_owned()))),
            None => (field_manager == Self::Release.to_string()).then_some(Self::Release),
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ask => write!(f, "{}ask", Self::PREFIX),
            Self::Rewrite(digest) => write!(f, "{}{digest}", Self::PREFIX),
            Self::Release => f.write_str("berth-release"),
        }
    }
}
