//! The two webhook plugins and the two policy plugins, whose settings only name other files.

use berth_manifest::Node;

use super::Format;
use crate::Collected;
use crate::finding::Impact;
use crate::reference::{NO_FILE, Reference, Target};
use crate::schema::{Decoder, Kind, Type, field_or_parent, text};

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

fn credentials(node: Node<'_>, Collected { references, findings, .. }: &mut Collected) {
    let (path, at) = (text(node, "kubeConfigFile"), field_or_parent(node, "kubeConfigFile"));
    if path.starts_with('/') {
        references.push(Reference { target: Target::Credentials, path: path.into(), location: at.location() });
    } else {
        findings.add(Impact::Fatal, at, format!("kubeConfigFile must be an absolute path, or {NO_FILE} for none"));
    }
}

fn manifests(node: Node<'_>, Collected { references, findings, .. }: &mut Collected) {
    let (path, at) = (text(node, "staticManifestsDir"), field_or_parent(node, "staticManifestsDir"));
    if path.starts_with('/') {
        let message = "staticManifestsDir is silently ignored before Kubernetes 1.36, and then needs the feature gate \
                       ManifestBasedAdmissionControlConfig";
        findings.add(Impact::InTree, at, message);
        references.push(Reference { target: Target::Manifests, path: path.into(), location: at.location() });
    } else if !path.is_empty() {
        findings.add(Impact::Broken, at, "staticManifestsDir must be an absolute path");
    }
}
