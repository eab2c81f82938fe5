//! EventRateLimit.

use berth_manifest::{Node, closest, did_you_mean};

use super::Format;
use crate::Collected;
use crate::finding::Impact;
use crate::schema::{Decoder, Kind, Type, field_or_parent, items, text};

const TYPES: [&str; 4] = ["Server", "Namespace", "User", "SourceAndObject"];
const LIMIT: Type =
    Type::Record(&[("type", Type::Text), ("qps", Type::Int32), ("burst", Type::Int32), ("cacheSize", Type::Int32)]);

pub(super) const FORMAT: Format = Format {
    kinds: &[Kind { api_version: "eventratelimit.admission.k8s.io/v1alpha1", kind: "Configuration" }],
    decoder: Decoder::Lenient,
    fields: Type::Record(&[("apiVersion", Type::Text), ("kind", Type::Text), ("limits", Type::List(&LIMIT))]),
    rules,
};

fn rules(node: Node<'_>, Collected { findings, .. }: &mut Collected) {
    if items(node, "limits").next().is_none() {
        findings.add(Impact::Fatal, field_or_parent(node, "limits"), "EventRateLimit needs at least one limit");
    }
    for limit in items(node, "limits") {
        let number = |name| FORMAT.decoder.field(limit, name).map_or(Ok(0), |value| value.json().parse::<i32>());
        let scope = text(limit, "type");
        if !TYPES.contains(&&*scope) {
            let message =
                format!("type {scope:?} is none of {}{}", TYPES.join(", "), did_you_mean(closest(&scope, TYPES)));
            findings.add(Impact::Fatal, field_or_parent(limit, "type"), message);
        }
        for name in ["qps", "burst"].into_iter().filter(|name| number(name).is_ok_and(|value| value <= 0)) {
            findings.add(Impact::Fatal, field_or_parent(limit, name), format!("{name} must be set, and above 0"));
        }
        let (impact, message) = match number("cacheSize") {
            Ok(0) | Err(_) => continue,
            Ok(_) if scope == "Server" => (Impact::Misleading, "cacheSize has no effect on a limit of type Server"),
            Ok(..0) => (Impact::Fatal, "cacheSize must not be negative"),
            Ok(_) => continue,
        };
        findings.add(impact, field_or_parent(limit, "cacheSize"), message);
    }
}
