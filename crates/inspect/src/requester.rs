//! Who really creates a workload's pods. Rules can go by that user, so a dry run names it to the webhook.

use berth_cluster::PodTemplate;
use berth_placement::daemon::STOCK_CONTROLLER_USER;
use berth_placement::installation::REQUESTER_ANNOTATION;
use serde_json::{Map, Value};

use crate::Kind;
use crate::model::Model;
use crate::read::Workload;

/// For the owner reference to a DaemonSet that is not stored yet.
const PLACEHOLDER_UID: &str = "00000000-0000-0000-0000-000000000000";

/// Whether a daemon pod names its DaemonSet as its owner, which can take a permission of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    Owned,
    Unowned,
}

impl Model<'_> {
    /// The user that creates the pods of `workload`, or `None` for a pod that the caller would create.
    pub(crate) fn requester(&self, workload: &Workload) -> Option<&str> {
        let kind = if workload.kind == Kind::Pod { workload.meta.controller_kind()? } else { workload.kind };
        Some(match kind {
            Kind::DaemonSet => self.setup.controller_user.unwrap_or(STOCK_CONTROLLER_USER),
            Kind::StatefulSet => "system:serviceaccount:kube-system:statefulset-controller",
            Kind::Job | Kind::CronJob => "system:serviceaccount:kube-system:job-controller",
            Kind::ReplicationController => "system:serviceaccount:kube-system:replication-controller",
            // The user of a custom kind's operator is not known. It must not gain the caller's exceptions either.
            _ => "system:serviceaccount:kube-system:replicaset-controller",
        })
    }

    /// The pod for a dry run of any kind but a DaemonSet.
    pub(crate) fn dry_run_pod(&self, workload: &Workload) -> Result<Value, serde_json::Error> {
        Ok(self.with_requester(workload.new_pod()?, workload))
    }

    /// The template for the dry runs of a DaemonSet.
    pub(crate) fn dry_run_template(
        &self,
        set: &Workload,
        ownership: Ownership,
    ) -> Result<PodTemplate, serde_json::Error> {
        let uid = (ownership == Ownership::Owned).then(|| set.meta.uid.as_deref().unwrap_or(PLACEHOLDER_UID));
        PodTemplate::new(&set.meta.namespace, &set.meta.name, uid, &self.with_requester(set.template()?, set))
    }

    fn with_requester(&self, mut pod: Value, workload: &Workload) -> Value {
        let annotations = ["metadata", "annotations"].into_iter().try_fold(&mut pod, |parent, field| {
            let child = parent.as_object_mut()?.entry(field).or_insert(Value::Null);
            if child.is_null() {
                *child = Map::new().into();
            }
            Some(child)
        });
        // Metadata of another shape is the API server's to refuse.
        if let Some(annotations) = annotations.and_then(Value::as_object_mut) {
            annotations.remove(REQUESTER_ANNOTATION);
            annotations.extend(self.requester(workload).map(|user| (REQUESTER_ANNOTATION.to_owned(), user.into())));
        }
        pod
    }
}
