//! Reviews of pods, and of the bindings that put them on nodes.

use berth_cluster::{Request, Resource};
use berth_placement::Owner;
use berth_placement::admission::{NamedNode, Pod, Problem, Rules, Verdict, Warning};
use berth_placement::daemon::{CONTROLLER_MANAGER_USER, STOCK_CONTROLLER_USER};
use berth_placement::policy::{Mode, Requester};
use jiff::Timestamp;

use super::Admitter;
use crate::review::{Binding, Decision, Failure, PodObject, Review, WorkloadName};

/// The first minor version of Kubernetes in which an empty `spec.resources` does not make a pod BestEffort.
const IGNORES_EMPTY_RESOURCES: u32 = 37;

type PodReview<'a> = Review<'a, PodObject>;

impl Admitter {
    pub(super) async fn mutate_pod(&self, review: &PodReview<'_>, object: PodObject) -> Result<Decision, Failure> {
        let snapshot = self.snapshot(&review.namespace).await?;
        let (is_daemon_pod, workload) = (object.has_daemon_set_owner(), Some(workload_of(&object)));
        let rules = snapshot.rules();
        let mut pod = self.new_pod(review, object, &rules);
        let original = pod.before_mutation();
        let verdict = rules.mutate(&mut pod);
        let hint = self.hint(review, &pod, is_daemon_pod, &verdict);
        Ok(Decision { patch: original.patch_to(&pod), hint, workload, ..verdict.into() })
    }

    pub(super) async fn validate_pod(&self, review: &PodReview<'_>, object: PodObject) -> Result<Decision, Failure> {
        let snapshot = self.snapshot(&review.namespace).await?;
        let rules = snapshot.rules();
        let is_mirror = object.is_mirror_from(&review.user_info);
        let (is_daemon_pod, workload) = (object.has_daemon_set_owner(), Some(workload_of(&object)));
        let mut pod = self.new_pod(review, object, &rules);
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
        Ok(Decision { hint: self.hint(review, &pod, is_daemon_pod, &verdict), workload, ..verdict.into() })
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
        let workload = Some(workload_of(&new));
        let groups = review.user_info.group_names();
        let (old, new) = (self.pod(review, old, groups.clone()), self.pod(review, new, groups));
        if old.placement == new.placement && old.requester_record == new.requester_record {
            return Ok(Decision::default());
        }
        let verdict = self.snapshot(&review.namespace).await?.rules().validate_update(&old, &new);
        Ok(Decision { workload, ..verdict.into() })
    }

    pub(super) async fn validate_binding(&self, namespace: &str, binding: &Binding) -> Result<Decision, Failure> {
        let snapshot = self.snapshot(namespace).await?;
        let (rules, name) = (snapshot.rules(), &binding.target.name);
        if !rules.restricts_nodes() {
            return Ok(Decision::default());
        }
        let node = self.cache.node(name).await?;
        let mut stored: Option<PodObject> = None;
        if node.as_deref().is_some_and(|node| rules.needs_pod_for(node)) {
            let request = Request::get(Resource::PODS, Some(namespace), &binding.metadata.name);
            stored = self.cache.look_up(Resource::PODS, request).await?;
        }
        let workload = stored.as_ref().map(workload_of);
        let pod = stored.map(stored_pod).unwrap_or_default();
        Ok(Decision { workload, ..rules.validate_binding(name, node.as_deref(), &pod).into() })
    }

    /// What the requester may not know about a refusal.
    fn hint(&self, review: &PodReview<'_>, pod: &Pod, is_daemon_pod: bool, verdict: &Verdict) -> Option<String> {
        let expired = |name: &String| {
            let end = self.cache.read().policies.get(name)?.policy.exception_end(&pod.requester, &review.namespace)?;
            (end <= Timestamp::now()).then(|| format!("The exception in PlacementPolicy {name} expired at {end}"))
        };
        let for_controller =
            (is_daemon_pod && !pod.from_daemon_set_controller).then(|| controller_hint(review, verdict));
        for_controller
            .flatten()
            .or_else(|| verdict.refusals.iter().flat_map(|it| it.source.policies()).find_map(expired))
    }

    /// Few rules name a group, so most reviews are spared the decoding of the requester's.
    fn new_pod(&self, review: &PodReview<'_>, object: PodObject, rules: &Rules<'_>) -> Pod {
        self.pod(review, object, if rules.excepts_any_group() { review.user_info.group_names() } else { Vec::new() })
    }

    fn pod(&self, review: &PodReview<'_>, mut object: PodObject, groups: Vec<String>) -> Pod {
        if self.options.server_minor >= Some(IGNORES_EMPTY_RESOURCES) {
            object.spec.ignore_empty_resources();
        }
        let name = &*review.user_info.username;
        let from_controller = name == STOCK_CONTROLLER_USER
            || (name == CONTROLLER_MANAGER_USER && object.has_daemon_set_owner())
            || self.options.daemon_set_controllers.iter().any(|listed| listed == name);
        // Companion mode probes a DaemonSet before it is stored, when it cannot be an owner yet.
        let probed = || object.name().rsplit_once('-').filter(|_| review.dry_run && object.owners().is_empty());
        let daemon_set = object.daemon_set().or_else(|| Some(probed()?.0)).filter(|_| from_controller);
        let requester = Requester { user: name.to_owned(), groups, daemon_set: daemon_set.map(str::to_owned) };
        let mut pod = object.into_pod();
        (pod.from_daemon_set_controller, pod.requester) = (from_controller, requester);
        pod
    }
}

fn stored_pod(object: PodObject) -> Pod {
    let daemon_set = object.daemon_set().map(str::to_owned);
    let mut pod = object.into_pod();
    pod.requester = Requester::recorded(pod.requester_record.as_deref(), daemon_set.as_deref());
    pod
}

fn workload_of(object: &PodObject) -> WorkloadName {
    WorkloadName::new(object.name(), Owner::controller_among(object.owners()), object.labels())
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
