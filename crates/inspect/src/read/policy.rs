//! Mistakes in a PlacementPolicy that no API server has checked yet.
//!
//! Passing over a misspelled field would plan a policy that confines nothing, and call it fine.

use std::sync::LazyLock;

use berth_placement::policy::{Policy, definition};
use serde_json::Value;

use super::Json;
use crate::some_of;

static SPEC_SCHEMA: LazyLock<Value> =
    LazyLock::new(|| definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone());

/// `policy` is what `json` decodes to.
pub(super) fn check<J: Json>(json: &J, policy: &Policy) -> Result<(), J::Error> {
    let object: Value = json.decode()?;
    check_fields(json, &["spec"], &object["spec"], &SPEC_SCHEMA)?;
    if policy.spec.namespaces.is_empty() && policy.spec.namespace_selector.is_none() {
        return Err(json.invalid(&["spec"], "spec: set namespaces or namespaceSelector".into()));
    }
    Ok(())
}

fn check_fields<J: Json>(json: &J, path: &[&str], value: &Value, schema: &Value) -> Result<(), J::Error> {
    match (value, schema["properties"].as_object()) {
        (Value::Array(items), _) => items.iter().try_for_each(|item| check_fields(json, path, item, &schema["items"])),
        (Value::Object(fields), Some(known)) => fields.iter().try_for_each(|(name, field)| {
            let inner = [path, &[name.as_str()]].concat();
            let Some(schema) = known.get(name) else {
                let (path, known) = (path.join("."), some_of(known.keys(), usize::MAX));
                return Err(json.invalid(&inner, format!("{path}: unknown field {name:?}; expected one of {known}")));
            };
            check_fields(json, &inner, field, schema)
        }),
        _ => Ok(()),
    }
}
