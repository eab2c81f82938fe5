//! ResourceQuota.

use berth_manifest::{Node, closest, did_you_mean};

use super::Format;
use crate::Collected;
use crate::finding::Impact;
use crate::schema::{Decoder, Kind, Type, field_or_parent, items, text};

const SCOPES: [&str; 7] = [
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
];
const OPERATORS: [&str; 4] = ["In", "NotIn", "Exists", "DoesNotExist"];
const SCOPE: Type =
    Type::Record(&[("scopeName", Type::Text), ("operator", Type::Text), ("values", Type::List(&Type::Text))]);
const RESOURCE: Type = Type::Record(&[
    ("apiGroup", Type::Text),
    ("resource", Type::Text),
    ("matchContains", Type::List(&Type::Text)),
    ("matchScopes", Type::List(&SCOPE)),
]);

pub(super) const FORMAT: Format = Format {
    kinds: &[
        Kind { api_version: "apiserver.config.k8s.io/v1", kind: "ResourceQuotaConfiguration" },
        Kind { api_version: "resourcequota.admission.k8s.io/v1beta1", kind: "Configuration" },
        Kind { api_version: "resourcequota.admission.k8s.io/v1alpha1", kind: "Configuration" },
    ],
    decoder: Decoder::Strict,
    fields: Type::Record(&[
        ("apiVersion", Type::Text),
        ("kind", Type::Text),
        ("limitedResources", Type::List(&RESOURCE)),
    ]),
    rules,
};

fn rules(node: Node<'_>, Collected { findings, .. }: &mut Collected) {
    for limited in items(node, "limitedResources") {
        if text(limited, "resource").is_empty() {
            findings.add(Impact::Fatal, limited, "a limited resource needs `resource`, such as pods");
        } else if items(limited, "matchContains").chain(items(limited, "matchScopes")).next().is_none() {
            findings.add(Impact::Misleading, limited, "without matchContains or matchScopes, this limits nothing");
        }
        for scope in items(limited, "matchScopes") {
            let mut expect = |field, known: &[&str]| {
                let value = text(scope, field);
                if !known.contains(&&*value) {
                    let hint = did_you_mean(closest(&value, known.iter().copied()));
                    let message = format!("{field} {value:?} is none of {}{hint}", known.join(", "));
                    findings.add(Impact::Broken, field_or_parent(scope, field), message);
                }
            };
            expect("scopeName", &SCOPES);
            // Only the scopes that have values look at the operator.
            if text(scope, "scopeName").ends_with("Class") {
                expect("operator", &OPERATORS);
            }
        }
    }
}
