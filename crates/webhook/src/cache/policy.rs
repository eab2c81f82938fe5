//! Decodes a PlacementPolicy, which may have been written for a newer CRD than this replica knows.

use std::sync::Arc;

use berth_cluster::{Meta, Object, Unreadable};
use berth_placement::policy::{Policy, PolicySpec, PolicyStatus};
use berth_placement::{LabelSelector, Operator};
use serde::Deserialize;
use serde_json::Value;

use super::StoredPolicy;

/// A spec of which it is known where it applies.
#[derive(Default, Deserialize)]
#[serde(try_from = "PolicySpec")]
pub(super) struct Spec(PolicySpec);

impl TryFrom<PolicySpec> for Spec {
    type Error = String;

    /// An unknown operator matches no namespace, so it would turn the policy off.
    fn try_from(spec: PolicySpec) -> Result<Self, String> {
        let mut requirements = spec.namespace_selector.iter().flat_map(|selector| &selector.match_expressions);
        match requirements.find(|requirement| matches!(requirement.operator, Operator::Other(_))) {
            Some(unknown) => Err(format!("unknown operator {:?} in namespaceSelector", unknown.operator.as_str())),
            None => Ok(Self(spec)),
        }
    }
}

/// A status that does not decode, such as a newer version's, must not cost us the policy.
pub(super) fn parse(Object { metadata, spec: Spec(spec), status }: Object<Spec, Value>) -> StoredPolicy {
    StoredPolicy { status: PolicyStatus::deserialize(status).unwrap_or_default(), ..stored(metadata, spec) }
}

/// Covers the namespaces of an unreadable policy, or all of them if it does not even show which those are.
pub(super) fn stand_in(Unreadable { meta, cause, json }: Unreadable) -> StoredPolicy {
    let scope = serde_json::from_str(&json).ok().and_then(|Object { mut spec, .. }: Object<serde_json::Map<_, _>>| {
        spec.retain(|field, _| matches!(field.as_str(), "namespaces" | "namespaceSelector"));
        Spec::deserialize(Value::Object(spec)).ok()
    });
    let scope = scope.map(|Spec(spec)| spec).filter(|spec| *spec != PolicySpec::default());
    let everywhere = || PolicySpec { namespace_selector: Some(LabelSelector::default()), ..PolicySpec::default() };
    StoredPolicy { unreadable: Some(cause), ..stored(meta, scope.unwrap_or_else(everywhere)) }
}

fn stored(meta: Meta, spec: PolicySpec) -> StoredPolicy {
    StoredPolicy {
        policy: Arc::new(Policy::new(meta.name, spec)),
        uid: meta.uid,
        version: meta.resource_version,
        generation: meta.generation,
        status: PolicyStatus::default(),
        unreadable: None,
    }
}

#[cfg(test)]
mod tests {
    use berth_placement::Labels;
    use berth_placement::admission::Namespace;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unreadable_policy_covers_every_namespace_that_it_may_mean() {
        let unknown = json!({"matchExpressions": [{"key": "tier", "operator": "Matches"}]});
        for (spec, expected) in [
            (json!({"namespaces": ["orchard"], "mode": "Audit"}), [true, false]),
            (json!({"namespaces": ["orchard"], "namespaceSelector": unknown}), [true, true]),
            (json!({"namespaces": "orchard"}), [true, true]),
            (json!({"tenants": ["orchard"], "mode": "Audit"}), [true, true]),
        ] {
            let json = json!({"spec": spec}).to_string();
            let cause = serde_json::from_str::<Object<Spec>>(&json).map(drop).unwrap_err().to_string();
            let policy = stand_in(Unreadable { meta: Meta::default(), cause, json }).policy;
            let covers = |name: &str| policy.matches(&Namespace::new(name.into(), Labels::new(), &Labels::new()));
            assert_eq!(["orchard", "vineyard"].map(covers), expected, "{spec}");
        }
    }
}
