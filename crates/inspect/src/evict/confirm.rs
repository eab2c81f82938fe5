//! Asks the API server, by dry runs, whether a pod is outside the rules and what its successor would be.

use berth_cluster::{ApiError, ErrorKind, Query, Refusal, Resource, dry_run};
use berth_placement::daemon::HASH_LABEL;
use berth_placement::installation::REQUESTER_ANNOTATION;
use berth_placement::policy::Mode;
use berth_placement::{Adjustment, Exclusion, Fit, Node, NodeAffinity, Placement, Taint, Toleration, daemon};
use serde::Deserialize;
use serde_json::{Value, json};

use super::suspects::{Controller, Suspect, describe_exclusion, exclusion_of};
use crate::admission::{adjusted, nodes_for};
use crate::model::Model;
use crate::read::{ExistingPod, Reader, Workload};
use crate::requester::Ownership;
use crate::violations::violations_of;
use crate::{Code, Kind, Note, Target, live};

/// What to do with one pod.
pub(super) enum Decision {
    /// Nothing shows that it is outside the rules.
    Allowed,
    /// New pods are refused, so no dry run can show whether its node is still allowed.
    Unchecked(Note),
    /// It is outside the rules, and removing it would do harm or no good.
    Leave { cause: String, reason: Note },
    /// It is outside the rules. `successor_due` says whether its own node is to get another daemon pod.
    Remove { cause: String, successor_due: bool },
}

/// The API server's verdict on a pod. A call that gave none is an error.
enum DryRun {
    Admitted(Placement),
    Refused(ApiError),
}

#[derive(Clone, Copy)]
pub(super) struct Confirmer<'a> {
    pub cluster: Reader<'a>,
    pub model: &'a Model<'a>,
}

impl Confirmer<'_> {
    /// Decides about a pod on `node`. The error says why that cannot be done without guessing.
    pub(super) async fn decide(
        self,
        controller: &Controller,
        suspect: &Suspect,
        node: &Node,
    ) -> Result<Decision, Note> {
        let reason = match controller {
            Controller::Known(set) if set.kind == Kind::DaemonSet => return self.daemon_pod(set, suspect, node).await,
            Controller::Known(workload) => return self.replica(workload, suspect, node).await,
            // Only its kubelet may create a mirror pod, even in a dry run.
            Controller::Kubelet => {
                let reason =
                    Note::new(Code::MirrorPod, "it mirrors a static pod, which the kubelet would go on running");
                return Ok(suspect.leave(reason.fix("change or remove its manifest on the node")));
            }
            Controller::None => Note::new(Code::NoController, "it has no controller, so nothing would replace it"),
            Controller::Unknown(kind) => {
                Note::new(Code::UnknownController, format!("Berth cannot tell what its {kind} would replace it with"))
            }
        };
        let target = Target { kind: Kind::Pod, name: suspect.pod.meta.name.clone() };
        let found = self.cluster.get_workload(&target, &suspect.pod.meta.namespace).await;
        let Some(itself) = found.map_err(unreadable)? else { return Ok(Decision::Allowed) };
        let mut copy = itself.new_pod().map_err(unreadable)?;
        // An exception that names the caller says nothing about this pod.
        copy["metadata"]["annotations"][REQUESTER_ANNOTATION] = json!(suspect.pod.pod.requester.user);
        if self.would_admit_again(&itself, copy, &suspect.pod, node, &[]).await? {
            return Ok(Decision::Allowed);
        }
        Ok(suspect.leave(reason.fix("delete it by hand, if it may go")))
    }

    /// A pod whose successor may go to any node.
    async fn replica(self, workload: &Workload, suspect: &Suspect, node: &Node) -> Result<Decision, Note> {
        // A policy selects pods by the labels that they were created with.
        let mut as_created = suspect.pod.pod.clone();
        as_created.labels.retain(|key, _| workload.pod.labels.contains_key(key));
        let scope = self.model.scope(&workload.meta.namespace);
        if violations_of(self.model, &scope, &as_created).iter().all(|(_, mode)| *mode == Mode::Warn) {
            return Ok(Decision::Allowed);
        }
        let template = self.model.dry_run_pod(workload).map_err(unreadable)?;
        let successor = match self.dry_run(workload, &template).await? {
            DryRun::Admitted(successor) => successor,
            DryRun::Refused(error) => return Ok(suspect.leave(successor_refused(&error))),
        };
        if self.would_admit_again(workload, template, &suspect.pod, node, &[]).await? {
            Ok(Decision::Allowed)
        } else if nodes_for(workload.kind, &successor, self.model.nodes).is_empty() {
            Ok(suspect.leave(no_node("its successor would have no node")))
        } else {
            Ok(suspect.cause().map_or(Decision::Allowed, |cause| Decision::Remove { cause, successor_due: false }))
        }
    }

    async fn daemon_pod(self, set: &Workload, suspect: &Suspect, node: &Node) -> Result<Decision, Note> {
        // Either DaemonSet controller removes a pod that the template itself no longer selects.
        if set.pod.placement.unmet_selectors(node).next().is_some() {
            return Ok(Decision::Allowed);
        }
        let template = self.model.dry_run_template(set, Ownership::Owned).map_err(unreadable)?;
        let template = json!(template.pod(Some(&node.name), None));
        let (reply, waived) = self.dry_run_daemon_pod(set, &template).await?;
        let mut successor = match reply {
            DryRun::Admitted(successor) => successor,
            DryRun::Refused(error) => return Ok(suspect.leave(successor_refused(&error))),
        };
        successor.affinity = successor.affinity.and_then(|mut affinity| {
            // A webhook that appends a term leaves the pin in a term of its own. The probe has shown that the term binds.
            if suspect.exclusion.is_some() && affinity.terms.len() > 1 {
                affinity.terms.retain(|term| !NodeAffinity::pin(&node.name).terms.contains(term));
            }
            affinity.without_pin(&node.name)
        });

        let exclusion = exclusion_of(&suspect.pod, &successor, node);
        let is_excluded = match exclusion {
            Some(Exclusion::Taint(taint)) => self.admission_withdrew_toleration(set, &suspect.pod, taint).await?,
            other => other.is_some(),
        };
        let cause = match (&suspect.violation, exclusion.filter(|_| is_excluded)) {
            (Some(violation), Some(_)) => violation.clone(),
            (None, Some(exclusion)) => describe_exclusion(exclusion),
            (Some(violation), None) if !self.would_admit_again(set, template, &suspect.pod, node, &waived).await? => {
                violation.clone()
            }
            _ => return Ok(Decision::Allowed),
        };
        let successor_due = successor.fit(node) == Fit::Eligible;
        Ok(if !self.has_a_node(set, &successor) {
            Decision::Leave { cause, reason: no_node("the rules leave its DaemonSet no node at all") }
        } else if successor_due || exclusion.is_some() {
            Decision::Remove { cause, successor_due }
        } else {
            let reason = Note::new(Code::SuccessorHasNoNode, "a taint on its node would keep its successor out");
            Decision::Leave { cause, reason: reason.fix("try again once the taint is gone") }
        })
    }

    fn has_a_node(self, set: &Workload, successor: &Placement) -> bool {
        let (placement, selectors) = adjusted(&set.pod.placement, &Adjustment::observed(&set.pod.placement, successor));
        let mut nodes = self.model.nodes.eligible(&placement);
        nodes.intersect(&self.model.nodes.selected(&selectors));
        !nodes.is_empty()
    }

    /// Whether admission is why new pods do not tolerate `taint`. If the template was edited, a rollout removes the pod.
    async fn admission_withdrew_toleration(
        self,
        set: &Workload,
        pod: &ExistingPod,
        taint: &Taint,
    ) -> Result<bool, Note> {
        if set.pod.placement.tolerates(taint) {
            return Ok(true);
        }
        if self.model.admit(set).placement.tolerates(taint) {
            let message = format!("the rules give its pods a toleration for {taint}, but a dry run did not");
            let fix = "check that the webhook is up, or say with the rule flags which plugins are off";
            return Err(Note::new(Code::DryRunInconclusive, message).fix(fix));
        }
        let Some(hash) = pod.meta.labels.get(HASH_LABEL) else { return Ok(false) };
        let query =
            Query::all(Resource::REVISIONS).within(Some(&set.meta.namespace)).labels(&format!("{HASH_LABEL}={hash}"));
        let revisions: Vec<Value> = self.cluster.all(Resource::REVISIONS, query).await.map_err(unreadable)?;
        let Some(revision) = revisions.first() else { return Ok(false) };
        let template = Placement::deserialize(&revision["data"]["spec"]["template"]["spec"]).map_err(unreadable)?;
        Ok(!template.tolerates(taint))
    }

    /// Whether `template`, given the selectors and tolerations of `pod`, is admitted and may use `node`.
    ///
    /// Where the template alone is admitted, nothing but the pod's placement can be why this one is not.
    async fn would_admit_again(
        self,
        workload: &Workload,
        mut template: Value,
        pod: &ExistingPod,
        node: &Node,
        waived: &[Toleration],
    ) -> Result<bool, Note> {
        let Placement { node_selector, affinity, tolerations, .. } = &pod.pod.placement;
        let spec = &mut template["spec"];
        spec["nodeName"] = Value::Null;
        spec["nodeSelector"] = json!(node_selector);
        spec["affinity"]["nodeAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": affinity});
        spec["tolerations"] = tolerations_without(tolerations, waived);
        Ok(match self.dry_run(workload, &template).await? {
            DryRun::Admitted(admitted) => admitted.unmet_selectors(node).next().is_none(),
            DryRun::Refused(_) => false,
        })
    }

    /// Also returns the tolerations that were left out of the dry run, and are put back in its result.
    ///
    /// Under a whitelist, Berth's webhook allows the daemon tolerations only to a DaemonSet controller,
    /// and an older one does not let a dry run name its requester.
    async fn dry_run_daemon_pod(self, set: &Workload, pod: &Value) -> Result<(DryRun, Vec<Toleration>), Note> {
        let first = dry_run::admit(self.cluster.client, &set.meta.namespace, pod).await;
        let is_forbidden = first.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused(Refusal::Denied));
        match self.verdict(set, first) {
            Err(_) if is_forbidden => {}
            first => return Ok((first?, Vec::new())),
        }
        let (waived, mut pod) = (daemon::tolerations(set.pod.host_network).collect::<Vec<_>>(), pod.clone());
        pod["spec"]["tolerations"] = tolerations_without(&set.pod.placement.tolerations, &waived);
        let mut reply = self.dry_run(set, &pod).await?;
        if let DryRun::Admitted(placement) = &mut reply {
            placement.tolerations.extend_from_slice(&waived);
        }
        Ok((reply, waived))
    }

    async fn dry_run(self, workload: &Workload, pod: &Value) -> Result<DryRun, Note> {
        self.verdict(workload, dry_run::admit(self.cluster.client, &workload.meta.namespace, pod).await)
    }

    fn verdict(self, workload: &Workload, reply: Result<Placement, ApiError>) -> Result<DryRun, Note> {
        reply.map(DryRun::Admitted).or_else(|error| {
            match live::inconclusive(&error, self.model, workload, &self.model.admit(workload)) {
                Some(fix) => {
                    Err(Note::new(Code::DryRunInconclusive, format!("a dry run gave no result: {error}")).fix(fix))
                }
                None => Ok(DryRun::Refused(error)),
            }
        })
    }
}

impl Suspect {
    fn cause(&self) -> Option<String> {
        self.violation.clone().or_else(|| self.exclusion.clone())
    }

    /// A daemon pod that is a suspect only because the probe failed has no cause to be listed with.
    fn leave(&self, reason: Note) -> Decision {
        match self.cause() {
            Some(cause) => Decision::Leave { cause, reason },
            None => Decision::Unchecked(reason),
        }
    }
}

fn tolerations_without(all: &[Toleration], waived: &[Toleration]) -> Value {
    all.iter().filter(|toleration| !waived.contains(toleration)).map(|toleration| json!(toleration)).collect()
}

fn successor_refused(error: &ApiError) -> Note {
    Note::new(Code::SuccessorRefused, format!("its successor would be refused: {error}"))
        .fix("correct the template or the rule")
}

fn no_node(message: &str) -> Note {
    Note::new(Code::SuccessorHasNoNode, message)
        .fix("look for a typo in the rule; berth explain tells why each node is left out")
}

pub(super) fn unreadable(error: impl std::fmt::Display) -> Note {
    Note::new(Code::Unreadable, error.to_string())
}
