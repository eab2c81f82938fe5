//! Whether one JSON schema accepts all that another does. It errs towards "no": a changed pattern or rule counts.

use std::collections::BTreeSet;

use berth_testbed::{Value, json};

use crate::compare::Difference;
use crate::{fields, items};

/// The keywords by which `now` may refuse, drop or default otherwise what `was` accepted.
pub(crate) fn restrictions(was: &Value, now: &Value) -> Vec<Difference> {
    if !(was.is_object() && now.is_object()) {
        return if was == now { Vec::new() } else { vec![Difference::new(was, now)] };
    }
    let keywords: BTreeSet<_> = fields(was).chain(fields(now)).map(|(keyword, _)| keyword).collect();
    let under = |key: &str, found: Vec<Difference>| found.into_iter().map(|it| it.under(key)).collect::<Vec<_>>();
    let of_keyword = |keyword: &String| {
        let (was, now) = (&was[keyword], &now[keyword]);
        let found = match keyword.as_str() {
            "properties" | "definitions" => {
                fields(was).flat_map(|(name, was)| under(name, restrictions(was, &now[name]))).collect()
            }
            "items" | "additionalProperties" => restrictions(was, now),
            _ if is_as_lenient(keyword, was, now) => Vec::new(),
            _ => vec![Difference::new(was, now)],
        };
        under(keyword, found)
    };
    keywords.into_iter().flat_map(of_keyword).collect()
}

fn is_as_lenient(keyword: &str, was: &Value, now: &Value) -> bool {
    let within = |few: &Value, many: &Value| items(few).all(|item| items(many).any(|other| other == item));
    let rules = |validations: &Value| items(validations).map(|it| it["rule"].clone()).collect::<Value>();
    match keyword {
        "description" => true,
        "default" => was == now,
        _ if now.is_null() => true,
        _ if was.is_null() => false,
        "enum" => within(was, now),
        "required" => within(now, was),
        "x-kubernetes-validations" => within(&rules(now), &rules(was)),
        _ if keyword.starts_with("max") => now.as_f64() >= was.as_f64(),
        _ if keyword.starts_with("min") => now.as_f64() <= was.as_f64(),
        _ => was == now,
    }
}

#[test]
fn only_what_refuses_more_is_a_restriction() {
    for (was, now, paths) in [
        (json!({"enum": ["a"], "maxItems": 1}), json!({"enum": ["a", "b"], "maxItems": 2}), vec![]),
        (json!({"properties": {}, "pattern": "a"}), json!({"properties": {"new": {}}}), vec![]),
        (json!({"enum": ["a", "b"], "minimum": 0}), json!({"enum": ["a"], "minimum": 1}), vec!["/enum", "/minimum"]),
        (json!({"properties": {"a": {}}}), json!({"required": ["b"]}), vec!["/properties/a", "/required"]),
        (json!({"items": {"default": 1}}), json!({"items": {}}), vec!["/items/default"]),
        (json!({}), json!({"x-kubernetes-validations": [{"rule": "false"}]}), vec!["/x-kubernetes-validations"]),
    ] {
        assert_eq!(restrictions(&was, &now).iter().map(|it| &it.path).collect::<Vec<_>>(), paths, "{was} to {now}");
    }
}
