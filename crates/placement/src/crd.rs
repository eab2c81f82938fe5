//! What Berth's CRDs have in common: their outline, and the schemas of labels, selectors and tolerations.
//!
//! They admit only labels and tolerations that a pod may have, because those are copied into pods.
//! Every list and string is bounded, or the API server would find the CEL rules too costly.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{LabelSelector, Toleration};

macro_rules! pattern {
    (dns_label) => {
        "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
    };
    (dns_name) => {
        concat!(pattern!(dns_label), "([.]", pattern!(dns_label), ")*")
    };
    (name) => {
        "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
    };
    (key) => {
        concat!("(", pattern!(dns_name), "/)?", pattern!(name))
    };
}

/// A label's key.
pub(crate) const KEY: &str = pattern!(key);
/// A label's value, unless that is empty.
pub(crate) const NAME: &str = pattern!(name);
pub(crate) const DNS_LABEL_PATTERN: &str = concat!("^", pattern!(dns_label), "$");
pub(crate) const KEY_PATTERN: &str = concat!("^", pattern!(key), "$");
pub(crate) const VALUE_PATTERN: &str = concat!("^(", pattern!(name), ")?$");
pub(crate) const DAEMON_SET_PATTERN: &str = concat!("^", pattern!(dns_label), "/", pattern!(dns_name), "$");
/// The API server's own check of a `date-time` lets through some that no parser takes.
pub(crate) const TIME_PATTERN: &str =
    "^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$";

/// A cluster-scoped kind with a status.
pub(crate) struct Definition<'a> {
    pub(crate) kind: &'a str,
    pub(crate) plural: &'a str,
    pub(crate) description: &'a str,
    /// The name, type and path of each column of `kubectl get`, but for the age.
    pub(crate) columns: &'a [[&'a str; 3]],
    pub(crate) spec: Value,
    pub(crate) status: Value,
}

impl Definition<'_> {
    pub(crate) fn into_crd(self) -> Value {
        let Self { kind, plural, description, columns, spec, status } = self;
        let columns = columns.iter().chain([&["Age", "date", ".metadata.creationTimestamp"]]);
        let columns: Value =
            columns.map(|[name, kind, path]| json!({"name": name, "type": kind, "jsonPath": path})).collect();
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.placement.berth.dev")},
            "spec": {
                "group": "placement.berth.dev",
                "scope": "Cluster",
                "names": {
                    "kind": kind,
                    "listKind": format!("{kind}List"),
                    "plural": plural,
                    "singular": kind.to_lowercase(),
                    "categories": ["berth"],
                },
                "versions": [{
                    "name": "v1alpha1",
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": {
                        "description": description,
                        "type": "object",
                        "required": ["spec"],
                        "properties": {"spec": spec, "status": status},
                    }},
                }],
            },
        })
    }
}

fn label_value() -> Value {
    json!({"type": "string", "maxLength": 63, "pattern": VALUE_PATTERN})
}

pub(crate) fn rule(rule: &str, message: &str) -> Value {
    json!({"rule": rule, "message": message})
}

impl JsonSchema for LabelSelector {
    fn schema_name() -> Cow<'static, str> {
        "LabelSelector".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let requirement = json!({
            "type": "object",
            "required": ["key", "operator"],
            "properties": {
                "key": {"description": "The label key.", "type": "string", "maxLength": 317, "pattern": KEY_PATTERN},
                "operator": {
                    "description": "How the label is compared. NotIn also holds where the label is absent.",
                    "type": "string",
                    "enum": ["In", "NotIn", "Exists", "DoesNotExist"],
                },
                "values": {
                    "description": "The values, for In and NotIn.",
                    "type": "array",
                    "maxItems": 256,
                    "items": label_value(),
                },
            },
            "x-kubernetes-validations": [rule(
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "In and NotIn need values; Exists and DoesNotExist take none",
            )],
        });
        json_schema!({
            "type": "object",
            "x-kubernetes-map-type": "atomic",
            "properties": {
                "matchLabels": {
                    "description": "Labels that must all be present, with these values.",
                    "type": "object",
                    "maxProperties": 32,
                    "additionalProperties": label_value(),
                    "x-kubernetes-validations":
                        [rule(&format!("self.all(key, key.matches('{KEY_PATTERN}'))"), "each key must be a label key")],
                },
                "matchExpressions": {
                    "description": "Requirements that must all hold.",
                    "type": "array",
                    "maxItems": 32,
                    "items": requirement,
                },
            },
        })
    }
}

impl JsonSchema for Toleration {
    fn schema_name() -> Cow<'static, str> {
        "Toleration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let exists = "(has(self.operator) && self.operator == 'Exists')";
        let mut value = label_value();
        value["description"] = "The taint value, for Equal.".into();
        json_schema!({
            "type": "object",
            "properties": {
                "key": {
                    "description": "The taint key. Without one, and with operator Exists, it matches every key.",
                    "type": "string",
                    "maxLength": 317,
                    "pattern": concat!("^(", pattern!(key), ")?$"),
                },
                "operator": {
                    "description": "Exists matches any value. Equal, the default, matches only the one given.",
                    "type": "string",
                    "enum": ["Equal", "Exists"],
                },
                "value": value,
                "effect": {
                    "description": "The taint effect. Without one, it matches every effect.",
                    "type": "string",
                    "enum": ["NoSchedule", "PreferNoSchedule", "NoExecute", ""],
                },
                "tolerationSeconds": {
                    "description": "How long a pod outlasts a NoExecute taint. In allowed, it is the longest that \
                        a pod may ask for. In denied, it is ignored.",
                    "type": "integer",
                },
            },
            "x-kubernetes-validations": [
                rule(&format!("{exists} || (has(self.key) && self.key != '')"), "operator must be Exists when key is empty"),
                rule(&format!("!{exists} || !has(self.value) || self.value == ''"), "value must be empty when operator is Exists"),
                rule(
                    "!has(self.tolerationSeconds) || (has(self.effect) && self.effect == 'NoExecute')",
                    "effect must be NoExecute when tolerationSeconds is set",
                ),
            ],
        })
    }
}
