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
use super::{Plugin, Reading};

/// How a plugin reads its settings.
struct Format {
    /// The kinds that it accepts, the current one first. None for an unversioned file.
    kinds: &'static [Kind],
    decoder: Decoder,
    fields: Type,
    /// Checks the values. Those of the wrong type have been reported, and are passed over.
    rules: fn(Node<'_>, &mut Reading),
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
    pub(super) fn read(self, node: Node<'_>, reading: &mut Reading) {
        self.as_the_server_does(reading, |reading| self.read_fields(node, reading));
    }

    /// Reads a file of its own.
    pub(super) fn read_file(self, file: &File, reading: &mut Reading) {
        self.as_the_server_does(reading, |reading| {
            let impact = self.format().decoder.failure();
            match file.parse(&mut reading.findings) {
                Err(error) => reading.findings.add_error(impact, error),
                Ok(parsed) => {
                    if let Some(document) = parsed.document() {
                        return self.read_document(&parsed, document, reading);
                    }
                    // A comment is enough to make PodSecurity look for a kind.
                    let impact = if self == Self::PodSecurity && file.is_empty() { Impact::Misleading } else { impact };
                    let hint = self.kind().map(|kind| format!("; write at least {kind}")).unwrap_or_default();
                    reading.findings.add_at(impact, file.location(), format!("the file holds no settings{hint}"));
                }
            }
        });
    }

    pub(super) fn read_document(self, parsed: &Parsed<'_>, document: Node<'_>, reading: &mut Reading) {
        parsed.note_form(self.format().decoder, &mut reading.findings);
        self.read_fields(document, reading);
    }

    fn read_fields(self, node: Node<'_>, reading: &mut Reading) {
        let Format { kinds, decoder, fields, rules } = self.format();
        if kinds.is_empty() || has_kind(node, kinds, &mut reading.findings) {
            decoder.conform("the configuration", node, *fields, &mut reading.findings);
            rules(node, reading);
        }
    }

    /// The policy plugins of 1.34 never look at their settings, so no fault in those stops it.
    fn as_the_server_does(self, reading: &mut Reading, read: impl FnOnce(&mut Reading)) {
        if !matches!(self, Self::MutatingAdmissionPolicy | Self::ValidatingAdmissionPolicy) {
            return read(reading);
        }
        let mut unread = Reading::default();
        read(&mut unread);
        reading.references.append(&mut unread.references);
        reading.findings.add_unread(unread.findings);
    }
}
