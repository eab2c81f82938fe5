//! Reviews of pods, and of the bindings that put them on nodes.

use berth_cluster::{Object, Request, Resource};
use berth_placement::Placement;
use berth_placement::admission::{NamedNode, Pod, Problem, Verdict, Warning};
use berth_placement::policy::Mode;

use super::Admitter;
use crate::review::{Binding, Decision, Failure, PodObject, Review, User};

const STOCK_CONTROLLER: &str = "system:serviceaccount:kube-system:daemon-set-controller";
/// Every stock controller is this user where they have no service accounts of their own.
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";

type PodReview<'a> = Review<'a, PodObject>;

impl Admitter {
    pub(super) async fn mutate_pod(&self, review: &PodReview<'_>, object: PodObject) -> Result<Decision, Failure> {
        let snapshot = self.snapshot(&review.namespace).await?;
        let is_daemon_pod = object.has_daemon_set_owner();
        let original = self.pod(&review.user_info, object);
        let mut mutated = original.clone();
        let verdict = snapshot.rules().mutate(&mut mutated);
        let hint = (is_daemon_pod && !original.from_daemon_set_controller).then(|| controller_hint(review, &verdict));
        Ok(Decision { patch: original.patch_to(&mutated), hint: hint.flatten(), ..verdict.into() })
    }

    pub(super) async fn validate_pod(&self, review: &PodReview<'_>, object: PodObject) -> Result<Decision, Failure> {
        let snapshot = self.snapshot(&review.namespace).await?;
        let rules = snapshot.rules();
        let is_mirror = object.is_mirror_from(&review.user_info);
        let is_daemon_pod = object.has_daemon_set_owner();
        let mut pod = self.pod(&review.user_info, object);
        let lookup = match &pod.placement.node_name {
            Some(name) if !is_mirror && rules.restricts_nodes() => Some(self.cache.node(name).await?),
            _ => None,
        };
        let node = lookup.as_ref().map_or(NamedNode::Unchecked, |node| node.as_deref().into());
        let verdict = match self.options.enforcement {
            Mode::Enforce => rules.validate_create(&pod, node),
            // The mutating hook sent no patch, only warnings of what it would add, so the pod has yet to be mutated.
            Mode::Warn => Verdict { additions: Vec::new(), ..rules.admit(&mut pod, node) },
        };
        let hint = (is_daemon_pod && !pod.from_daemon_set_controller).then(|| controller_hint(review, &verdict));
        Ok(Decision { hint: hint.flatten(), ..verdict.into() })
    }

    pub(super) async fn validate_pod_update(
        &self,
        review: &PodReview<'_>,
        old: PodObject,
        new: PodObject,
    ) -> Result<Decision, Failure> {
        // In-tree plugins add tolerations on any update. That must not hold up a finalizer's removal.
        if old.is_finished() {
            return Ok(Decision::default());
        }
        let (old, new) = (old.into_pod(), self.pod(&review.user_info, new));
        if old.placement == new.placement {
            return Ok(Decision::default());
        }
        Ok(self.snapshot(&review.namespace).await?.rules().validate_update(&old, &new).into())
    }

    pub(super) async fn validate_binding(&self, namespace: &str, binding: &Binding) -> Result<Decision, Failure> {
        let snapshot = self.snapshot(namespace).await?;
        let (rules, name) = (snapshot.rules(), &binding.target.name);
        if !rules.restricts_nodes() {
            return Ok(Decision::default());
        }
        let node = self.cache.node(name).await?;
        let mut tolerations = Vec::new();
        if node.as_deref().is_some_and(|node| rules.needs_tolerations_for(node)) {
            let request = Request::get(Resource::PODS, Some(namespace), &binding.metadata.name);
            let pod: Option<Object<Placement>> = self.cache.look_up(Resource::PODS, request).await?;
            tolerations = pod.unwrap_or_default().spec.tolerations;
        }
        Ok(rules.validate_node(name, node.as_deref(), &tolerations).into())
    }

    fn pod(&self, user: &User<'_>, object: PodObject) -> Pod {
        let name = &*user.username;
        let from_controller = name == STOCK_CONTROLLER
            || (name == CONTROLLER_MANAGER && object.has_daemon_set_owner())
            || self.options.daemon_set_controllers.iter().any(|listed| listed == name);
        let mut pod = object.into_pod();
        pod.from_daemon_set_controller = from_controller;
        pod
    }
}

/// Names the flag, if a DaemonSet's pod is refused for a toleration that a known controller may add.
fn controller_hint(review: &PodReview<'_>, verdict: &Verdict) -> Option<String> {
    let warned = verdict.warnings.iter().filter_map(|warning| match warning {
        Warning::WouldRefuse(reason) => Some(reason),
        _ => None,
    });
    let is_for_daemon_tolerations = verdict.refusals.iter().chain(warned).any(|reason| {
        matches!(&reason.problem, Problem::TolerationsNotAllowed(refused)
            if refused.iter().any(|toleration| toleration.key.starts_with("node.kubernetes.io/")))
    });
    let user = review.user_info.username.escape_debug();
    is_for_daemon_tolerations.then(|| {
        format!("If {user} is a DaemonSet controller, start the webhook with --daemonset-controller-user={user}")
    })
}
