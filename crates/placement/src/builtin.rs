//! The API server's other plugins that change where a pod may run: DefaultTolerationSeconds,
//! ExtendedResourceToleration and RuntimeClass.
//!
//! Each step edits a [`Placement`] and returns what it added. Doing it again adds nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::admission::tolerations::unready;
use crate::admission::{Added, merge_tolerations};
use crate::decode::nullable;
use crate::{Effect, Labels, Placement, Toleration};

/// DefaultTolerationSeconds: lets a pod stay on an unready node for a while, unless it has its own toleration for that.
pub fn tolerate_unready_nodes(placement: &mut Placement) -> Vec<Added> {
    let has_own = |key: &str| {
        placement
            .tolerations
            .iter()
            .any(|own| (own.key == key || own.key.is_empty()) && matches!(own.effect, Effect::NoExecute | Effect::Any))
    };
    let lacking = unready().into_iter().filter(|default| !has_own(&default.key)).collect();
    append(placement, lacking)
}

/// Gives a template's `labels` those that the controller of a workload of this `kind` adds to each pod.
/// What only the controller knows, such as a hash, gets a stand-in.
pub fn add_controller_labels(kind: &str, name: &str, labels: &mut Labels) {
    const JOB_NAMES: [&str; 2] = ["batch.kubernetes.io/job-name", "job-name"];
    let keys: &[&str] = match kind {
        "Deployment" => &["pod-template-hash"],
        "StatefulSet" => {
            &["apps.kubernetes.io/pod-index", "controller-revision-hash", "statefulset.kubernetes.io/pod-name"]
        }
        "Job" | "CronJob" => &["batch.kubernetes.io/controller-uid", "controller-uid", JOB_NAMES[0], JOB_NAMES[1]],
        _ => &[],
    };
    let is_label_value = crate::admission::is_namespace(name);
    for &key in keys {
        let value = if kind == "Job" && JOB_NAMES.contains(&key) && is_label_value { name } else { "0" };
        if !labels.contains_key(key) {
            labels.insert(key, value);
        }
    }
}

fn append(placement: &mut Placement, tolerations: Vec<Toleration>) -> Vec<Added> {
    placement.tolerations.extend_from_slice(&tolerations);
    tolerations.into_iter().map(Added::Toleration).collect()
}

/// What a pod asks for that these plugins act on. It decodes from a whole pod spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Spec")]
pub struct Needs {
    /// `spec.runtimeClassName`, unless absent or empty.
    pub runtime_class: Option<String>,
    extended_resources: BTreeSet<String>,
}

impl Needs {
    /// ExtendedResourceToleration: tolerates the taint named after each extended resource, even
    /// beside a broader toleration.
    pub fn tolerate_extended_resources(&self, placement: &mut Placement) -> Vec<Added> {
        let own: BTreeSet<_> = placement.tolerations.iter().collect();
        let wanted = self.extended_resources.iter().map(|name| Toleration::exists(name, Effect::NoSchedule));
        let lacking = wanted.filter(|toleration| !own.contains(toleration)).collect();
        append(placement, lacking)
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    runtime_class_name: Option<String>,
    containers: Option<Vec<Container>>,
    init_containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Container {
    resources: Option<Resources>,
}

/// The API server copies a limit to a missing request before admission, so both count.
#[derive(Deserialize)]
struct Resources {
    requests: Option<BTreeMap<String, Value>>,
    limits: Option<BTreeMap<String, Value>>,
}

impl From<Spec> for Needs {
    fn from(spec: Spec) -> Self {
        let containers = spec.containers.into_iter().chain(spec.init_containers).flatten();
        let amounts = containers.filter_map(|container| container.resources).flat_map(|all| [all.requests, all.limits]);
        let is_extended =
            |name: &String| name.contains('/') && !name.contains("kubernetes.io/") && !name.starts_with("requests.");
        Self {
            runtime_class: spec.runtime_class_name.filter(|name| !name.is_empty()),
            extended_resources: amounts.flatten().flat_map(BTreeMap::into_keys).filter(is_extended).collect(),
        }
    }
}

/// A RuntimeClass's `scheduling`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Scheduling {
    #[serde(deserialize_with = "nullable")]
    node_selector: Labels,
    #[serde(deserialize_with = "nullable")]
    tolerations: Vec<Toleration>,
}

/// A pod selects another value than its RuntimeClass does. The text is the API server's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("conflict: runtimeClass.scheduling.nodeSelector[{key}] = {required}; pod.spec.nodeSelector[{key}] = {found}")]
pub struct SchedulingConflict {
    key: String,
    required: String,
    found: String,
}

impl Scheduling {
    /// RuntimeClass: joins the selectors and merges the tolerations.
    pub fn apply(&self, placement: &mut Placement) -> Result<Vec<Added>, SchedulingConflict> {
        let mut added = Vec::new();
        for (key, value) in self.node_selector.iter() {
            match placement.node_selector.get(key) {
                Some(found) if found == value => {}
                Some(found) => {
                    return Err(SchedulingConflict { key: key.into(), required: value.into(), found: found.into() });
                }
                None => added.push(Added::Selector { key: key.into(), value: value.into() }),
            }
        }
        placement.node_selector.extend(self.node_selector.iter());
        let merged = merge_tolerations(&placement.tolerations, &self.tolerations);
        let gained = merged.iter().filter(|entry| !placement.tolerations.contains(entry));
        added.extend(gained.cloned().map(Added::Toleration));
        placement.tolerations = merged;
        Ok(added)
    }

    /// How many tolerations [`Self::apply`] merges in, at a cost that grows with the square of the total.
    pub fn toleration_count(&self) -> usize {
        self.tolerations.len()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn tolerating(tolerations: &Value) -> Placement {
        Placement::deserialize(json!({"tolerations": tolerations})).unwrap()
    }

    fn texts(added: &[Added]) -> Vec<String> {
        added.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn the_default_tolerations_yield_to_the_pods_own() {
        let not_ready = "node.kubernetes.io/not-ready";
        for (own, expected) in [
            (json!([]), 2),
            (json!([{"operator": "Exists"}]), 0),
            (json!([{"operator": "Exists", "effect": "NoSchedule"}]), 2),
            (json!([{"key": not_ready, "effect": "NoExecute", "tolerationSeconds": 5}]), 1),
        ] {
            let mut placement = tolerating(&own);
            assert_eq!(tolerate_unready_nodes(&mut placement).len(), expected, "{own}");
            assert_eq!(tolerate_unready_nodes(&mut placement), []);
        }
    }

    #[test]
    fn only_extended_resources_are_tolerated() {
        let needs = Needs::deserialize(json!({
            "containers": [{"resources": {"limits": {"cpu": 1, "b.example/gpu": 1, "hugepages-2Mi": "2Mi"}}}, {}],
            "initContainers": [{"resources": {"requests": {"a.example/fpga": 1, "x.kubernetes.io/native": 1}}}],
        }));
        let (needs, mut placement) = (needs.unwrap(), tolerating(&json!([{"operator": "Exists"}])));
        assert_eq!(
            texts(&needs.tolerate_extended_resources(&mut placement)),
            ["toleration a.example/fpga:NoSchedule", "toleration b.example/gpu:NoSchedule"]
        );
        assert_eq!(needs.tolerate_extended_resources(&mut placement), []);
    }

    #[test]
    fn a_runtime_class_adds_to_the_pod_and_never_overrides_it() {
        let fence = json!({"key": "fence", "operator": "Exists"});
        let class = Scheduling::deserialize(json!({"nodeSelector": {"pool": "red"}, "tolerations": [fence]})).unwrap();
        let mut placement = tolerating(&json!([{"key": "fence", "operator": "Equal", "value": "on"}]));
        assert_eq!(texts(&class.apply(&mut placement).unwrap()), ["node selector pool=red", "toleration fence"]);
        assert_eq!(placement.tolerations, tolerating(&json!([fence])).tolerations);

        placement.node_selector.insert("pool", "blue");
        let conflict = class.apply(&mut placement).unwrap_err().to_string();
        assert!(conflict.ends_with("nodeSelector[pool] = red; pod.spec.nodeSelector[pool] = blue"), "{conflict}");
    }
}
