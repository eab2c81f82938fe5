//! The parts of a pod's spec and status that the controller reads.

use berth_cluster::timestamp;
use berth_placement::decode::{nullable, required_affinity};
use berth_placement::{Labels, NodeAffinity, Toleration};
use jiff::Timestamp;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum Phase {
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Active,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct PodSpec {
    pub(super) node_name: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub(super) node_selector: Labels,
    #[serde(deserialize_with = "required_affinity")]
    pub(super) affinity: Option<NodeAffinity>,
    #[serde(deserialize_with = "nullable")]
    pub(super) tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "nullable")]
    pub(super) scheduling_gates: Vec<SchedulingGate>,
}

#[derive(Deserialize)]
pub(super) struct SchedulingGate {
    pub(super) name: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct PodStatus {
    pub(super) phase: Phase,
    pub(super) reason: Option<Box<str>>,
    #[serde(deserialize_with = "nullable")]
    pub(super) init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "nullable")]
    pub(super) container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "nullable")]
    pub(super) conditions: Vec<PodCondition>,
}

impl PodStatus {
    pub(super) fn restarts(&self) -> u32 {
        let containers = self.init_container_statuses.iter().chain(&self.container_statuses);
        containers.map(|container| container.restart_count).max().unwrap_or(0)
    }

    pub(super) fn into_problem(self) -> Option<Box<str>> {
        let is_problem = |own: &PodCondition| match own.r#type {
            ConditionType::DisruptionTarget => own.status == ConditionStatus::True,
            ConditionType::PodScheduled => own.status != ConditionStatus::True,
            ConditionType::Ready | ConditionType::Other => false,
        };
        let mut containers = self.init_container_statuses.into_iter().chain(self.container_statuses);
        self.reason
            .or_else(|| self.conditions.into_iter().filter(is_problem).find_map(|condition| condition.reason))
            .or_else(|| containers.find_map(|container| container.state?.waiting?.reason))
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ContainerStatus {
    pub(super) restart_count: u32,
    pub(super) state: Option<ContainerState>,
}

#[derive(Deserialize)]
pub(super) struct ContainerState {
    pub(super) waiting: Option<Waiting>,
}

#[derive(Deserialize)]
pub(super) struct Waiting {
    pub(super) reason: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct PodCondition {
    pub(super) reason: Option<Box<str>>,
    pub(super) r#type: ConditionType,
    pub(super) status: ConditionStatus,
    #[serde(deserialize_with = "timestamp")]
    pub(super) last_transition_time: Option<Timestamp>,
}

#[derive(Default, PartialEq, Deserialize)]
pub(super) enum ConditionType {
    Ready,
    PodScheduled,
    DisruptionTarget,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, PartialEq, Deserialize)]
pub(super) enum ConditionStatus {
    True,
    #[default]
    #[serde(other)]
    Other,
}
