//! A workload's pod template, and the name of the workload that a pod belongs to.

use berth_placement::admission::Pod;
use berth_placement::builtin::add_controller_labels;
use berth_placement::decode::nullable;
use berth_placement::{Labels, Owner};
use serde::Deserialize;

/// The longest kind and name together that an object can have.
const LONGEST_NAME: usize = 63 + 1 + 253;

/// A Deployment, StatefulSet, DaemonSet, Job or CronJob.
#[derive(Debug, Deserialize)]
pub(crate) struct WorkloadObject {
    #[serde(default)]
    kind: String,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) metadata: Metadata,
    spec: WorkloadSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub(crate) name: String,
    #[serde(deserialize_with = "nullable")]
    labels: Labels,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkloadSpec {
    template: Option<Template>,
    job_template: Option<Box<WorkloadObject>>,
}

#[derive(Debug, Deserialize)]
struct Template {
    #[serde(default, deserialize_with = "nullable")]
    metadata: Metadata,
    spec: Pod,
}

impl WorkloadObject {
    /// The pod that its template describes.
    pub(crate) fn into_pod(self) -> Option<Pod> {
        let Template { metadata, mut spec } = self.spec.template.or_else(|| self.spec.job_template?.spec.template)?;
        spec.labels = metadata.labels;
        add_controller_labels(&self.kind, &self.metadata.name, &mut spec.labels);
        Some(spec)
    }
}

/// What a pod belongs to, for logs and metrics only: its author chose all of this.
#[derive(Debug)]
pub(crate) struct WorkloadName {
    /// `Kind/name`, if the pod has a controller.
    pub(crate) controller: Option<String>,
    /// The pod's own name, or the start of it.
    pub(crate) pod: String,
}

impl WorkloadName {
    pub(crate) fn new(pod: &str, controller: Option<&Owner>, labels: &Labels) -> Self {
        let short = |mut text: String| {
            text.truncate(text.floor_char_boundary(LONGEST_NAME));
            text
        };
        Self { controller: controller.map(|owner| short(lasting_name(owner, labels))), pod: short(pod.to_owned()) }
    }
}

/// Each rollout makes a ReplicaSet and each run makes a Job, under a name that starts with the workload's.
fn lasting_name(Owner { kind, name, .. }: &Owner, labels: &Labels) -> String {
    let is_minute = |text: &str| text.len() == 8 && text.bytes().all(|digit| digit.is_ascii_digit());
    match (kind.as_str(), name.rsplit_once('-')) {
        ("ReplicaSet", Some((parent, hash))) if labels.get("pod-template-hash").is_some_and(|own| own == hash) => {
            format!("Deployment/{parent}")
        }
        ("Job", Some((parent, time))) if is_minute(time) => format!("CronJob/{parent}"),
        _ => [kind, "/", name].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_counted_under_the_workload_that_outlasts_its_controller() {
        let labels = Labels::from([("pod-template-hash", "5d9c7b")]);
        for (kind, name, expected) in [
            ("ReplicaSet", "web-app-5d9c7b", "Deployment/web-app"),
            ("ReplicaSet", "web-app", "ReplicaSet/web-app"),
            ("Job", "backup-29971260", "CronJob/backup"),
            ("Job", "migrate-2", "Job/migrate-2"),
            ("DaemonSet", "agent-5d9c7b", "DaemonSet/agent-5d9c7b"),
        ] {
            let owner = Owner { kind: kind.into(), name: name.into(), ..Owner::default() };
            assert_eq!(lasting_name(&owner, &labels), expected);
        }
    }
}
