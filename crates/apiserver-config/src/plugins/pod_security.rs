//! PodSecurity.

use std::collections::HashSet;

use berth_manifest::{Node, Shape, closest, did_you_mean};
use berth_placement::admission::{is_namespace, is_subdomain};

use super::Format;
use crate::Collected;
use crate::finding::{Findings, Impact};
use crate::schema::{Decoder, Kind, Type, field_or_parent, items, text};

const KIND: Kind = Kind { api_version: "pod-security.admission.config.k8s.io/v1", kind: "PodSecurityConfiguration" };
const LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];
const NAMES: Type = Type::List(&Type::Text);
const DEFAULTS: Type = Type::Record(&[
    ("enforce", Type::Text),
    ("enforce-version", Type::Text),
    ("audit", Type::Text),
    ("audit-version", Type::Text),
    ("warn", Type::Text),
    ("warn-version", Type::Text),
]);

pub(super) const FORMAT: Format = Format {
    kinds: &[
        KIND,
        Kind { api_version: "pod-security.admission.config.k8s.io/v1beta1", ..KIND },
        Kind { api_version: "pod-security.admission.config.k8s.io/v1alpha1", ..KIND },
    ],
    decoder: Decoder::Strict,
    fields: Type::Record(&[
        ("apiVersion", Type::Text),
        ("kind", Type::Text),
        ("defaults", DEFAULTS),
        ("exemptions", Type::Record(&[("usernames", NAMES), ("runtimeClasses", NAMES), ("namespaces", NAMES)])),
    ]),
    rules,
};

fn rules(node: Node<'_>, Collected { findings, .. }: &mut Collected) {
    if let Some(defaults) = node.get("defaults") {
        for mode in ["enforce", "audit", "warn"] {
            let level = text(defaults, mode);
            if !level.is_empty() && !LEVELS.contains(&&*level) {
                let hint = did_you_mean(closest(&level, LEVELS));
                let message = format!("{mode} is {level:?}, which is none of {}{hint}", LEVELS.join(", "));
                findings.add(Impact::Fatal, field_or_parent(defaults, mode), message);
            }
            let field = format!("{mode}-version");
            let version = text(defaults, &field);
            if !is_version(&version) {
                let message = format!("{field} is {version:?}, but must be \"latest\" or like \"v1.34\"");
                findings.add(Impact::Fatal, field_or_parent(defaults, &field), message);
            }
        }
    }
    if let Some(exemptions) = node.get("exemptions") {
        exempt(exemptions, "usernames", "a user", |name| !name.is_empty(), findings);
        exempt(exemptions, "runtimeClasses", "a RuntimeClass", is_subdomain, findings);
        exempt(exemptions, "namespaces", "a namespace", is_namespace, findings);
    }
}

fn is_version(text: &str) -> bool {
    let is_minor = |minor: &str| minor.parse::<u32>().is_ok_and(|number| number.to_string() == minor);
    matches!(text, "" | "latest") || text.strip_prefix("v1.").is_some_and(is_minor)
}

fn exempt(exemptions: Node<'_>, list: &str, what: &str, is_valid: fn(&str) -> bool, findings: &mut Findings) {
    let mut seen = HashSet::new();
    for item in items(exemptions, list).filter(|item| matches!(item.shape(), Shape::Text | Shape::Null)) {
        let name = item.text().unwrap_or_default();
        if !is_valid(&name) {
            findings.add(Impact::Fatal, item, format!("{name:?} cannot be the name of {what}"));
        } else if !seen.insert(name.clone()) {
            findings.add(Impact::Fatal, item, format!("{name:?} is listed twice in {list}"));
        }
    }
}
