//! The two webhook plugins and the two policy plugins, whose settings only name other files.

use berth_manifest::Node;

use super::Format;
use crate::finding::Impact;
use crate::reference::{NO_FILE, Reference, Target};
use crate::schema::{Decoder, Kind, Type, field_or_parent, text};
use crate::{Collected, Version};

const API_VERSION: &str = "apiserver.config.k8s.io/v1";

pub(super) const WEBHOOK: Format = Format {
    kinds: &[
        Kind { api_version: API_VERSION, kind: "WebhookAdmissionConfiguration" },
        Kind { api_version: "apiserver.config.k8s.io/v1alpha1", kind: "WebhookAdmission" },
    ],
    decoder: Decoder::Lenient,
    fields: Type::Record(&[
        ("apiVersion", Type::Text),
        ("kind", Type::Text),
        ("kubeConfigFile", Type::Text),
        ("staticManifestsDir", Type::Text),
    ]),
    rules: |node, collected| {
        credentials(node, collected);
        manifests(node, collected);
    },
};

pub(super) const MUTATING_POLICY: Format = Format {
    kinds: &[Kind { api_version: API_VERSION, kind: "MutatingAdmissionPolicyConfiguration" }],
    decoder: Decoder::Lenient,
    fields: Type::Record(&[("apiVersion", Type::Text), ("kind", Type::Text), ("staticManifestsDir", Type::Text)]),
    rules: manifests,
};

pub(super) const VALIDATING_POLICY: Format = Format {
    kinds: &[Kind { api_version: API_VERSION, kind: "ValidatingAdmissionPolicyConfiguration" }],
    ..MUTATING_POLICY
};

fn credentials(node: Node<'_>, Collected { version, references, findings, .. }: &mut Collected) {
    let (path, at) = (text(node, "kubeConfigFile"), field_or_parent(node, "kubeConfigFile"));
    if path.starts_with('/') {
        references.push(Reference { target: Target::Credentials, path: path.into(), location: at.location() });
    } else if !path.is_empty() || *version < Version::STATIC_MANIFESTS {
        let mut message = format!("kubeConfigFile must be an absolute path, or {NO_FILE} for none");
        if path.is_empty() && !text(node, "staticManifestsDir").is_empty() {
            message.push_str("; Kubernetes 1.36 and later need none, so for those pass --kubernetes-version");
        }
        findings.add(Impact::Fatal, at, message);
    }
}

fn manifests(node: Node<'_>, Collected { version, references, findings, .. }: &mut Collected) {
    let (path, at) = (text(node, "staticManifestsDir"), field_or_parent(node, "staticManifestsDir"));
    if path.starts_with('/') {
        let gate = "needs the feature gate ManifestBasedAdmissionControlConfig";
        if *version < Version::STATIC_MANIFESTS {
            let message = format!("staticManifestsDir is silently ignored before Kubernetes 1.36, and then {gate}");
            findings.add(Impact::InTree, at, message);
        } else if *version == Version::STATIC_MANIFESTS {
            findings.add(Impact::Note, at, format!("in Kubernetes {version}, staticManifestsDir {gate}"));
        }
        references.push(Reference { target: Target::Manifests, path: path.into(), location: at.location() });
    } else if !path.is_empty() {
        let impact = if *version < Version::STATIC_MANIFESTS { Impact::Broken } else { Impact::Fatal };
        findings.add(impact, at, "staticManifestsDir must be an absolute path");
    }
}
