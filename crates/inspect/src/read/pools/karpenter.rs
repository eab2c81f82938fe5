//! Karpenter's NodePool.

use std::collections::BTreeMap;

use berth_placement::decode::nullable;
use berth_placement::pool::{Pool, Values};
use berth_placement::{Operator, Requirement, Taint};
use serde::Deserialize;
use serde_json::Value;

use crate::read::Json;
use crate::read::objects::{Meta, Object};

/// The labels that every node gets from its machine, whether or not the pool limits them.
const WELL_KNOWN: [&str; 6] = [
    "karpenter.sh/capacity-type",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];
/// How the keys begin that only some machines or providers have.
const OPTIONAL: [&str; 3] = ["node.kubernetes.io/windows-build", "topology.ebs.csi.aws.com/zone", "topology.k8s.aws/"];
/// How such keys begin after the API group of the provider's node class.
const PROVIDERS_OWN: [&str; 4] = ["capacity-reservation-", "compute-type", "instance-", "sku-"];

#[derive(Default, Deserialize)]
struct Spec {
    template: Template,
    #[serde(default, deserialize_with = "nullable")]
    limits: BTreeMap<String, Value>,
    replicas: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Meta,
    spec: NodeClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeClaimSpec {
    requirements: Vec<Requirement>,
    taints: Vec<Taint>,
    startup_taints: Vec<Taint>,
    node_class_ref: NodeClassRef,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NodeClassRef {
    group: String,
    /// v1beta1 has this in place of the group.
    api_version: String,
    kind: String,
    name: String,
}

/// The pool, unless it may have no node.
pub(super) fn read<J: Json>(json: &J, meta: &Meta) -> Result<Option<Pool>, J::Error> {
    let Spec { template: Template { metadata, spec }, limits, replicas } = json.decode::<Object<Spec>>()?.spec;
    let mut pool = Pool::new(meta.name.clone());
    restrict(&mut pool, json, &["spec", "template", "spec", "requirements"], &spec.requirements)?;

    let NodeClassRef { group, api_version, kind, name } = &spec.node_class_ref;
    let group = api_version.split_once('/').map_or(group.as_str(), |(group, _)| group);
    let class = format!("{group}/{}", kind.to_lowercase());
    let implied = [
        ("karpenter.sh/nodepool", meta.name.as_str()),
        ("karpenter.sh/registered", "true"),
        ("karpenter.sh/initialized", "true"),
        (&class, name),
    ];
    for (key, value) in metadata.labels.iter().chain(implied) {
        pool.restrict(key, &Values::only(value));
    }
    for key in WELL_KNOWN {
        pool.restrict(key, &Values::PRESENT);
    }
    let own = PROVIDERS_OWN.map(|start| format!("{group}/{start}"));
    pool.provider_prefixes = OPTIONAL.map(str::to_owned).into_iter().chain(own).collect();
    pool.is_static = replicas.is_some();
    (pool.taints, pool.startup_taints) = (spec.taints, spec.startup_taints);

    // A limit on another resource, such as a GPU, rules out only the machines that have it.
    let is_closed = ["cpu", "memory", "nodes", "pods"].iter().filter_map(|&resource| limits.get(resource)).any(is_zero);
    Ok((!is_closed && replicas != Some(0)).then_some(pool))
}

/// Applies the `requirements` at `path`, which have two operators more than a pod's.
pub(super) fn restrict<J: Json>(
    pool: &mut Pool,
    json: &J,
    path: &[&str],
    requirements: &[Requirement],
) -> Result<(), J::Error> {
    for (index, requirement) in requirements.iter().enumerate() {
        let Requirement { key, operator, values } = requirement;
        let exclusive = |operator, step: i64| {
            let [bound] = values.as_slice() else { return None };
            Some(Requirement::new(key, operator, &[&bound.parse::<i64>().ok()?.saturating_add(step).to_string()]))
        };
        let plain = match (operator, operator.as_str()) {
            (_, "Gte") => exclusive(Operator::Gt, -1),
            (_, "Lte") => exclusive(Operator::Lt, 1),
            (Operator::Exists | Operator::DoesNotExist, _) => Some(Requirement::new(key, operator.clone(), &[])),
            (Operator::NotIn, _) if values.is_empty() => Some(Requirement::new(key, Operator::Exists, &[])),
            _ => Some(requirement.clone()),
        };
        let Some(values) = plain.as_ref().map(Values::from).filter(|values| !values.is_empty()) else {
            let message = format!(
                "{}[{index}]: expected In or NotIn with values, Exists, DoesNotExist, or Gt, Lt, Gte or Lte with one integer",
                path.join(".")
            );
            return Err(json.invalid(&[path, &[&index.to_string()]].concat(), message));
        };
        pool.restrict(key, &values);
    }
    Ok(())
}

fn is_zero(quantity: &Value) -> bool {
    let number = quantity.as_str().and_then(|text| text.trim_end_matches(char::is_alphabetic).parse().ok());
    number.or(quantity.as_f64()).is_some_and(|number: f64| number <= 0.0)
}
