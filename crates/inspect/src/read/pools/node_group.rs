//! Berth's NodeGroup: a file that describes a pool for which Kubernetes has no object.

use berth_placement::pool::{Pool, Values};
use berth_placement::{Effect, Labels, Requirement, Taint};
use serde::Deserialize;

use super::{complete_for_cluster_autoscaler, karpenter};
use crate::read::Json;
use crate::read::objects::Meta;

#[derive(Deserialize)]
struct NodeGroup {
    spec: Spec,
}

/// A misspelled field would hide a taint, and so pass a workload that has no node.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Spec {
    labels: Labels,
    requirements: Vec<Requirement>,
    taints: Vec<StrictTaint>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StrictTaint {
    key: String,
    #[serde(default)]
    value: String,
    effect: StrictEffect,
}

#[derive(Deserialize)]
enum StrictEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl From<StrictTaint> for Taint {
    fn from(StrictTaint { key, value, effect }: StrictTaint) -> Self {
        let effect = match effect {
            StrictEffect::NoSchedule => Effect::NoSchedule,
            StrictEffect::PreferNoSchedule => Effect::PreferNoSchedule,
            StrictEffect::NoExecute => Effect::NoExecute,
        };
        Self { key, value, effect }
    }
}

pub(super) fn read<J: Json>(json: &J, meta: &Meta) -> Result<Pool, J::Error> {
    let Spec { labels, requirements, taints } = json.decode::<NodeGroup>()?.spec;
    let mut pool = Pool::new(meta.name.clone());
    karpenter::restrict(&mut pool, json, &["spec", "requirements"], &requirements)?;
    for (key, value) in labels.iter() {
        pool.restrict(key, &Values::only(value));
    }
    if pool.is_contradictory() {
        return Err(json.invalid(&["spec"], "spec: no node can meet all of its labels and requirements".into()));
    }
    complete_for_cluster_autoscaler(&mut pool, taints.into_iter().map(Taint::from).collect());
    Ok(pool)
}
