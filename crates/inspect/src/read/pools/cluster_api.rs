//! Cluster API's MachineDeployment, MachineSet and MachinePool, as cluster-autoscaler reads them.

use std::collections::HashMap;

use berth_placement::pool::{Pool, Values};
use berth_placement::{Effect, Taint};
use serde::Deserialize;

use super::complete_for_cluster_autoscaler;
use crate::read::Json;
use crate::read::objects::Meta;

const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
const LABELS: &str = "capacity.cluster-autoscaler.kubernetes.io/labels";
const TAINTS: &str = "capacity.cluster-autoscaler.kubernetes.io/taints";

/// A Cluster object of a management cluster.
#[derive(Clone, Debug)]
pub(super) struct ClusterName {
    pub namespace: Option<String>,
    name: String,
}

impl ClusterName {
    pub(super) fn of_node(node: &Meta) -> Option<Self> {
        let name = node.annotations.get("cluster.x-k8s.io/cluster-name")?.to_owned();
        Some(Self { namespace: node.annotations.get("cluster.x-k8s.io/cluster-namespace").map(str::to_owned), name })
    }

    pub(super) fn may_be(&self, other: &Self) -> bool {
        self.name == other.name && self.namespace.as_ref().zip(other.namespace.as_ref()).is_none_or(|(a, b)| a == b)
    }
}

/// The spec that the three kinds share.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct MachineGroup {
    cluster_name: Option<String>,
    template: MachineTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MachineTemplate {
    metadata: Meta,
    spec: MachineSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct MachineSpec {
    taints: Vec<Taint>,
    infrastructure_ref: Reference,
}

/// Names an infrastructure template in the group's own namespace.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Reference {
    pub kind: String,
    pub name: String,
}

impl MachineGroup {
    pub(super) fn cluster(&self, namespace: Option<String>) -> Option<ClusterName> {
        Some(ClusterName { namespace, name: self.cluster_name.clone()? })
    }

    pub(super) fn infrastructure(&self) -> &Reference {
        &self.template.spec.infrastructure_ref
    }

    /// Whether the autoscaler may add a node. A MachineDeployment's MachineSets inherit its annotations.
    pub(super) fn may_grow(meta: &Meta) -> bool {
        let size = |key: &str| meta.annotations.get(key)?.parse::<u32>().ok();
        let is_owned = meta.controller().is_some_and(|owner| owner.kind == "MachineDeployment");
        !is_owned && size(MIN_SIZE).zip(size(MAX_SIZE)).is_some_and(|(least, most)| most >= least.max(1))
    }

    pub(super) fn pool<J: Json>(
        &self,
        json: &J,
        meta: &Meta,
        templates: &MachineTemplates,
    ) -> Result<Option<Pool>, J::Error> {
        if !Self::may_grow(meta) {
            return Ok(None);
        }
        let entries = |key: &str| {
            let text = meta.annotations.get(key).unwrap_or_default();
            text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
        };
        let malformed = |key: &str, entry: &str, form: &str| {
            json.invalid(&["metadata", "annotations", key], format!("{key}: expected {form}, found {entry:?}"))
        };

        // The first source to give a label wins.
        let mut pool = Pool::new(meta.name.clone());
        for entry in entries(LABELS).rev() {
            let (key, value) = entry.split_once('=').ok_or_else(|| malformed(LABELS, entry, "key=value"))?;
            pool.assume(key, Values::only(value));
        }
        for (key, value) in self.template.metadata.labels.iter().filter(|(key, _)| reaches_the_node(key)) {
            pool.assume(key, Values::only(value));
        }
        let Reference { kind, name } = self.infrastructure();
        if let Some(NodeInfo { architecture, operating_system }) =
            templates.0.get(&(kind.clone(), meta.namespace.clone(), name.clone()))
        {
            for (key, value) in [("kubernetes.io/arch", architecture), ("kubernetes.io/os", operating_system)] {
                if let Some(value) = value {
                    pool.assume(key, Values::only(value));
                }
            }
        }

        let mut taints = self.template.spec.taints.clone();
        for entry in entries(TAINTS) {
            let taint = parse_taint(entry).ok_or_else(|| malformed(TAINTS, entry, "key=value:Effect"))?;
            taints.retain(|other| (&other.key, &other.effect) != (&taint.key, &taint.effect));
            taints.push(taint);
        }
        complete_for_cluster_autoscaler(&mut pool, taints);
        Ok(Some(pool))
    }
}

/// Whether Cluster API copies a machine's label to its node.
fn reaches_the_node(key: &str) -> bool {
    let domain = key.split_once('/').map_or(key, |(domain, _)| domain);
    let is_under =
        |parent| domain.strip_suffix(parent).is_some_and(|rest: &str| rest.is_empty() || rest.ends_with('.'));
    domain == "node-role.kubernetes.io"
        || is_under("node-restriction.kubernetes.io")
        || is_under("node.cluster.x-k8s.io")
}

fn parse_taint(text: &str) -> Option<Taint> {
    let (pair, effect) = text.split_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Some(Taint::new(key, value, effect.into())).filter(|taint| !matches!(taint.effect, Effect::Any | Effect::Other(_)))
}

/// What infrastructure templates report of their machines, by kind, namespace and name.
#[derive(Default)]
pub(in crate::read) struct MachineTemplates(HashMap<(String, String, String), NodeInfo>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeInfo {
    architecture: Option<String>,
    operating_system: Option<String>,
}

impl MachineTemplates {
    pub(in crate::read) const GROUP: &str = "infrastructure.cluster.x-k8s.io";

    /// Most objects of the group report nothing, and are passed over.
    pub(in crate::read) fn add(&mut self, kind: &str, json: &impl Json, default_namespace: &str) {
        #[derive(Deserialize)]
        struct Template {
            metadata: Meta,
            status: Status,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            node_info: NodeInfo,
        }

        if let Ok(Template { mut metadata, status }) = json.decode()
            && metadata.complete(json, default_namespace).is_ok()
        {
            self.0.insert((kind.to_owned(), metadata.namespace, metadata.name), status.node_info);
        }
    }
}
