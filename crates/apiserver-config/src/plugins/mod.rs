//! Each plugin's own settings: a [`Format`] that says how they are decoded, and the rules that follow.

mod event_rate;
mod image_policy;
mod node_selector;
mod pod_security;
mod quota;
mod tolerations;
mod webhooks;

use berth_manifest::Node;

use super::file::{File, Parsed};
use super::finding::Impact;
use super::schema::{Decoder, Kind, Type, has_kind};
use super::{Collected, Plugin, Version};

/// How a plugin reads its settings.
struct Format {
    /// The kinds that it accepts, the current one first. None for an unversioned file.
    kinds: &'static [Kind],
    decoder: Decoder,
    fields: Type,
    /// Checks the values. Those of the wrong type have been reported, and are passed over.
    rules: fn(Node<'_>, &mut Collected),
}

impl Plugin {
    fn format(self) -> &'static Format {
        match self {
            Self::EventRateLimit => &event_rate::FORMAT,
            Self::ImagePolicyWebhook => &image_policy::FORMAT,
            Self::MutatingAdmissionPolicy => &webhooks::MUTATING_POLICY,
            Self::MutatingAdmissionWebhook | Self::ValidatingAdmissionWebhook => &webhooks::WEBHOOK,
            Self::PodNodeSelector => &node_selector::FORMAT,
            Self::PodSecurity => &pod_security::FORMAT,
            Self::PodTolerationRestriction => &tolerations::FORMAT,
            Self::ResourceQuota => &quota::FORMAT,
            Self::ValidatingAdmissionPolicy => &webhooks::VALIDATING_POLICY,
        }
    }

    /// The header of its file, if that has one.
    pub(super) fn kind(self) -> Option<Kind> {
        self.format().kinds.first().copied()
    }

    /// Whether it keeps the server from starting when enabled without settings.
    pub(super) fn needs_settings(self) -> bool {
        matches!(self, Self::EventRateLimit | Self::ImagePolicyWebhook)
    }

    /// Reads settings that are inline.
    pub(super) fn read(self, node: Node<'_>, collected: &mut Collected) {
        self.warn_only_if_unread(collected, |collected| self.read_fields(node, collected));
    }

    /// Reads a file of its own.
    pub(super) fn read_file(self, file: &File, collected: &mut Collected) {
        self.warn_only_if_unread(collected, |collected| {
            let impact = self.format().decoder.failure();
            match file.parse(&mut collected.findings) {
                Err(error) => collected.findings.add_error(impact, error),
                Ok(parsed) => {
                    if let Some(document) = parsed.document() {
                        return self.read_document(&parsed, document, collected);
                    }
                    // A comment is enough to make PodSecurity look for a kind.
                    let impact = if self == Self::PodSecurity && file.is_empty() { Impact::Misleading } else { impact };
                    let hint = self.kind().map(|kind| format!("; write at least {kind}")).unwrap_or_default();
                    collected.findings.add_at(impact, file.location(), format!("the file holds no settings{hint}"));
                }
            }
        });
    }

    pub(super) fn read_document(self, parsed: &Parsed<'_>, document: Node<'_>, collected: &mut Collected) {
        parsed.check_encoding_and_documents(self.format().decoder, &mut collected.findings);
        self.read_fields(document, collected);
    }

    fn read_fields(self, node: Node<'_>, collected: &mut Collected) {
        let Format { kinds, decoder, fields, rules } = self.format();
        if kinds.is_empty() || has_kind(node, kinds, &mut collected.findings) {
            decoder.check_type("the configuration", node, *fields, &mut collected.findings);
            rules(node, collected);
        }
    }

    /// The policy plugins of earlier releases never look at their settings, so no fault in those stops the server.
    fn warn_only_if_unread(self, collected: &mut Collected, read: impl FnOnce(&mut Collected)) {
        let is_policy = matches!(self, Self::MutatingAdmissionPolicy | Self::ValidatingAdmissionPolicy);
        if !is_policy || collected.version >= Version::STATIC_MANIFESTS {
            return read(collected);
        }
        let mut unread = Collected::for_version(collected.version);
        read(&mut unread);
        collected.references.append(&mut unread.references);
        collected.findings.add_unread(unread.findings);
    }
}
