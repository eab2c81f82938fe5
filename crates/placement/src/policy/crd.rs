//! The PlacementPolicy CRD, generated from the types.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::{PolicySpec, PolicyStatus};
use crate::crd::Definition;

/// The PlacementPolicy CRD.
pub fn definition() -> Value {
    let mut settings = SchemaSettings::openapi3().with_transform(RecursiveTransform(make_structural));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let generator = settings.into_generator();
    Definition {
        kind: "PlacementPolicy",
        plural: "placementpolicies",
        description: "A PlacementPolicy limits the nodes and tolerations that the pods of some namespaces may use. \
                      It is cluster-scoped, so whoever may edit those namespaces cannot lift it.",
        columns: &[
            ["Mode", "string", ".spec.mode"],
            ["Namespaces", "integer", ".status.matchedNamespaces"],
            ["Nodes", "integer", ".status.matchedNodes"],
            ["Conflicting", "string", r#".status.conditions[?(@.type=="Conflicting")].status"#],
            ["Enforced", "string", r#".status.conditions[?(@.type=="Enforced")].status"#],
            ["Reserved", "integer", ".status.reservedNodes"],
        ],
        spec: generator.clone().into_root_schema_for::<PolicySpec>().to_value(),
        status: generator.into_root_schema_for::<PolicyStatus>().to_value(),
    }
    .into_crd()
}

/// Rewrites what schemars emits into the subset of JSON Schema that a CRD may hold.
fn make_structural(schema: &mut Schema) {
    schema.remove("title");
    // Without this the API server stores a null, where it otherwise drops it.
    schema.remove("nullable");
    if schema.get("default").is_some_and(|default| !default.is_string()) {
        schema.remove("default");
    }
    if schema.get("type").is_some_and(|r#type| r#type == "integer") {
        schema.insert("format".into(), "int64".into());
    }
    if let Some(Value::Array(variants)) = schema.remove("oneOf") {
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), variants.iter().map(|variant| variant["enum"][0].clone()).collect());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
