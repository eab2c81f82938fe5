//! What the controller remembers of a DaemonSet.

use std::sync::Arc;
use std::time::Duration;

use berth_cluster::probe::PodTemplate;
use berth_cluster::{Object, Owner, Version, Versioned};
use berth_placement::decode::nullable;
use berth_placement::{LabelSelector, Labels};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::encoding::{self, Fingerprint};
use super::{Controller, GENERATION_ANNOTATION, Key};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Object<Spec, Status>")]
pub(crate) struct DaemonSet {
    pub(crate) key: Key,
    pub(crate) name: String,
    pub(crate) version: Version,
    pub(crate) generation: i64,
    pub(crate) annotations: Labels,
    pub(crate) terminating: bool,
    pub(crate) selector: LabelSelector,
    pub(crate) template: Arc<Template>,
    pub(crate) strategy: Strategy,
    pub(crate) min_ready: Duration,
    pub(crate) history_limit: usize,
    pub(crate) status: Status,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Template {
    pub(crate) pods: PodTemplate,
    /// The exact text of its revision's `data`.
    pub(crate) data: String,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) runtime_class: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// Also stands for any strategy that this version does not know: it restarts nothing.
    OnDelete,
    /// Deletes an old pod before it creates the new one, with this many nodes unavailable at most.
    Replace(Amount),
    /// Creates the new pod first, on this many nodes at once at most.
    Surge(Amount),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "IntOrString")]
pub(crate) enum Amount {
    Nodes(u32),
    Percent(u32),
}

impl Amount {
    /// Percentages round up, and a rollout may always take one node.
    pub(crate) fn of(self, desired: u32) -> u32 {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => desired.saturating_mul(percent).div_ceil(100),
        }
        .max(desired.min(1))
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Nodes(0) | Self::Percent(0))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    #[serde(flatten)]
    pub(crate) counts: Counts,
    pub(crate) collision_count: Option<i32>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Counts {
    pub(crate) observed_generation: i64,
    pub(crate) desired_number_scheduled: u32,
    pub(crate) current_number_scheduled: u32,
    pub(crate) number_ready: u32,
    pub(crate) number_available: u32,
    pub(crate) number_unavailable: u32,
    pub(crate) updated_number_scheduled: u32,
    pub(crate) number_misscheduled: u32,
}

/// Ours are present only while they are true.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) kind: ConditionKind,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ConditionKind {
    AdmissionAdjusted,
    AdmissionRefused,
    #[default]
    #[serde(other)]
    Foreign,
}

impl DaemonSet {
    pub(crate) fn owner(&self) -> Owner {
        Owner::daemon_set(&self.name, &self.key.uid.0)
    }

    pub(crate) fn is(&self, controller: &Controller) -> bool {
        matches!(controller, Controller::DaemonSet(uid) if *uid == self.key.uid)
    }

    pub(crate) fn template_generation(&self) -> Option<&String> {
        self.annotations.get(GENERATION_ANNOTATION)
    }

    /// The hash that a new revision of this template would get.
    pub(crate) fn new_hash(&self) -> String {
        encoding::hash(&self.template.data, self.status.collision_count)
    }

    pub(crate) fn revision_name(&self, hash: &str) -> String {
        format!("{}-{hash}", self.name)
    }
}

impl Versioned for DaemonSet {
    fn version(&self) -> Version {
        self.version
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    selector: LabelSelector,
    template: Value,
    update_strategy: UpdateStrategy,
    min_ready_seconds: u64,
    revision_history_limit: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct UpdateStrategy {
    r#type: String,
    /// Raw, because the API server validates it only if the type is `RollingUpdate`.
    rolling_update: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RollingUpdate {
    max_unavailable: Option<Amount>,
    max_surge: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum IntOrString {
    Int(u32),
    String(String),
}

impl TryFrom<IntOrString> for Amount {
    type Error = String;

    fn try_from(value: IntOrString) -> Result<Self, String> {
        match value {
            IntOrString::Int(nodes) => Ok(Self::Nodes(nodes)),
            IntOrString::String(text) => {
                let percent = text.strip_suffix('%').and_then(|digits| digits.parse().ok());
                percent.map(Self::Percent).ok_or_else(|| format!("{text:?} is not a percentage"))
            }
        }
    }
}

impl From<UpdateStrategy> for Strategy {
    fn from(UpdateStrategy { r#type, rolling_update }: UpdateStrategy) -> Self {
        let limits = RollingUpdate::deserialize(rolling_update).ok().filter(|_| r#type == "RollingUpdate");
        match limits {
            None => Self::OnDelete,
            Some(RollingUpdate { max_surge: Some(surge), .. }) if !surge.is_zero() => Self::Surge(surge),
            Some(RollingUpdate { max_unavailable, .. }) => Self::Replace(max_unavailable.unwrap_or(Amount::Nodes(1))),
        }
    }
}

impl TryFrom<Object<Spec, Status>> for DaemonSet {
    type Error = serde_json::Error;

    fn try_from(Object { metadata: meta, spec, status }: Object<Spec, Status>) -> Result<Self, Self::Error> {
        let data = encoding::revision_data(&spec.template);
        let template = Template {
            pods: PodTemplate::new(&meta.namespace, &meta.name, Some(&meta.uid), &spec.template)?,
            data: encoding::canonical(&data),
            fingerprint: Fingerprint::of(data),
            runtime_class: spec.template["spec"]["runtimeClassName"].as_str().map(Into::into),
        };
        Ok(Self {
            key: Key::of(&meta),
            version: meta.resource_version,
            generation: meta.generation,
            terminating: meta.deletion_timestamp.is_some(),
            selector: spec.selector,
            template: Arc::new(template),
            strategy: spec.update_strategy.into(),
            min_ready: Duration::from_secs(spec.min_ready_seconds),
            history_limit: spec.revision_history_limit.unwrap_or(10),
            status,
            name: meta.name,
            annotations: meta.annotations,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Amount::{Nodes, Percent};
    use super::*;

    #[test]
    fn strategies_decode() {
        let cases = [
            ("OnDelete", json!(null), Strategy::OnDelete),
            ("OnDelete", json!({"maxUnavailable": "1", "maxSurge": -1}), Strategy::OnDelete),
            ("InPlace", json!({"maxUnavailable": 3}), Strategy::OnDelete),
            ("RollingUpdate", json!({"maxUnavailable": 3, "maxSurge": 0}), Strategy::Replace(Nodes(3))),
            ("RollingUpdate", json!({"maxUnavailable": "10%", "maxSurge": "0%"}), Strategy::Replace(Percent(10))),
            ("RollingUpdate", json!({"maxUnavailable": 0, "maxSurge": "5%"}), Strategy::Surge(Percent(5))),
        ];
        for (kind, rolling, expected) in cases {
            let strategy = UpdateStrategy::deserialize(json!({"type": kind, "rollingUpdate": rolling})).unwrap();
            assert_eq!(Strategy::from(strategy), expected);
        }
    }

    #[test]
    fn amounts_round_up_and_never_stall_a_rollout() {
        let cases =
            [(Percent(10), 11, 2), (Percent(10), 10, 1), (Percent(10), 0, 0), (Nodes(0), 4, 1), (Nodes(7), 0, 7)];
        for (amount, desired, expected) in cases {
            assert_eq!(amount.of(desired), expected, "{amount:?} of {desired}");
        }
    }
}
