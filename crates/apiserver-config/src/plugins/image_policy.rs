//! ImagePolicyWebhook.

use std::path::Path;

use berth_manifest::Node;

use super::Format;
use crate::Collected;
use crate::finding::Impact;
use crate::reference::{Reference, Target};
use crate::schema::{Decoder, IMAGE_POLICY_KEY, Type};

const SECTION: Type = Type::Record(&[
    ("kubeConfigFile", Type::Text),
    ("allowTTL", Type::Int64),
    ("denyTTL", Type::Int64),
    ("retryBackoff", Type::Int64),
    ("defaultAllow", Type::Bool),
]);

/// Each duration's largest value and its unit.
const DURATIONS: [(&str, i64, &str); 3] =
    [("allowTTL", 1800, "seconds"), ("denyTTL", 1800, "seconds"), ("retryBackoff", 300_000, "milliseconds")];

pub(super) const FORMAT: Format =
    Format { kinds: &[], decoder: Decoder::Unversioned, fields: Type::Record(&[(IMAGE_POLICY_KEY, SECTION)]), rules };

fn rules(node: Node<'_>, Collected { references, findings, .. }: &mut Collected) {
    let section = FORMAT.decoder.field(node, IMAGE_POLICY_KEY);
    let field = |name| section.and_then(|section| FORMAT.decoder.field(section, name));
    for (name, most, unit) in DURATIONS {
        if let Some(value) = field(name)
            && value.json().parse().is_ok_and(|number: i64| !(-1..=most).contains(&number))
        {
            let message = format!("{name} must be from 1 to {most} {unit}, 0 for the default or -1 for none");
            findings.add(Impact::Fatal, value, message);
        }
    }
    let at = field("kubeConfigFile").or(section).unwrap_or(node);
    let written = field("kubeConfigFile").and_then(Node::text).unwrap_or_default();
    if written.is_empty() {
        return findings.add(Impact::Fatal, at, "ImagePolicyWebhook needs imagePolicy.kubeConfigFile");
    }
    if !written.starts_with('/') {
        let message =
            "kubeConfigFile is looked up from the server's working folder, taken here to be /; make it absolute";
        findings.add(Impact::Broken, at, message);
    }
    references.push(Reference {
        target: Target::Backend,
        path: Path::new("/").join(&*written),
        location: at.location(),
    });
}
