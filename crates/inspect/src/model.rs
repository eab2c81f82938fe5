//! Admission without an API server: the built-in plugins, then Berth's rules, as the webhook runs them.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use berth_cluster::Resource;
use berth_placement::admission::{
    Added, ClusterConfig, MAX_LIST_LENGTH, NamedNode, Namespace, Pod, Problem, Reason, Rules, SELECTOR_ANNOTATION,
    Settings, Source, Verdict, validate_toleration,
};
use berth_placement::admission_policies::Limit;
use berth_placement::builtin::{self, Needs};
use berth_placement::installation::usual_groups;
use berth_placement::policy::{Policy, Reservations};
use berth_placement::{Placement, format_labels};

use crate::admission::Admission;
use crate::nodes::NodeIndex;
use crate::read::{Inventory, RuleObjects, Workload};
use crate::setup::Setup;
use crate::{Addition, Assumptions, Code, Enforcement, Item, Kind, Method, Note, Origin};

/// What applies in one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Scope<'a> {
    pub namespace: Cow<'a, Namespace>,
    /// What the webhook does.
    pub enforcement: Enforcement,
    /// What becomes of the two plugins' rules, which the API server may apply without the webhook.
    pub plugins: Enforcement,
    pub settings: Settings,
    config: &'a ClusterConfig,
    pub policies: Vec<Arc<Policy>>,
    /// The policies that are meant to apply here, and that the webhook does not enforce.
    pub idle_policies: Vec<Arc<Policy>>,
    pub reservations: Arc<Reservations>,
}

impl PartialEq for Scope<'_> {
    fn eq(&self, other: &Self) -> bool {
        (&self.namespace, self.enforcement, self.plugins, &self.policies, &self.idle_policies)
            == (&other.namespace, other.enforcement, other.plugins, &other.policies, &other.idle_policies)
            && self.settings == other.settings
            // The configuration may be large, and is nearly always the same one.
            && (std::ptr::eq(self.config, other.config) || self.config == other.config)
            && ([self, other].iter().all(|scope| !scope.reservations.may_bind(&scope.namespace, &scope.policies))
                || self.reservations == other.reservations)
    }
}

impl Scope<'_> {
    pub(crate) fn rules(&self) -> Rules<'_> {
        let Self { settings, config, namespace, policies, reservations, .. } = self;
        Rules { settings, config, namespace, policies, reservations, now: jiff::Timestamp::now() }
    }

    /// Whether the Namespace was missing, and could have changed something.
    pub(crate) fn is_assumed(&self) -> bool {
        let reads_annotations = self.settings.node_selector || self.settings.toleration_restriction;
        matches!(self.namespace, Cow::Owned(_)) && (reads_annotations || self.enforcement != Enforcement::Exempt)
    }

    /// The scope with these `settings`, and no policy.
    pub(crate) fn plugins_only(&self, settings: Settings) -> Self {
        Self { settings, policies: Vec::new(), reservations: Arc::default(), ..self.clone() }
    }

    /// A note if the namespace has a selector whitelist and no selector. People mistake the one for the other.
    pub(crate) fn whitelist_without_selector(&self) -> Option<Note> {
        let entry = self.config.node_selector.whitelists.get(&self.namespace.name)?;
        let adds_nothing =
            self.settings.node_selector && !entry.is_empty() && matches!(self.rules().selector(), Ok(None));
        adds_nothing.then(|| {
            let (source, pairs) = (Source::ClusterSelectorWhitelist, format_labels(entry));
            Note::new(Code::WhitelistOnlyLimits, format!("{source} ({pairs}) only limits selectors, and adds none"))
                .fix(format!("to confine its pods, annotate it with {SELECTOR_ANNOTATION}={pairs}"))
        })
    }
}

#[derive(Clone)]
pub(crate) struct Model<'a> {
    pub setup: Setup<'a>,
    pub inventory: &'a Inventory,
    pub objects: RuleObjects<'a>,
    pub nodes: &'a NodeIndex<'a>,
    /// Whether it has answered in place of a dry run that RBAC forbade.
    pub was_dry_run_forbidden: Cell<bool>,
}

impl<'a> Model<'a> {
    /// The model of `objects`, with the webhook as it is today.
    pub(crate) fn new(
        assumptions: &'a Assumptions,
        inventory: &'a Inventory,
        objects: RuleObjects<'a>,
        nodes: &'a NodeIndex<'a>,
    ) -> Self {
        let setup = Setup::new(assumptions, inventory, nodes);
        Self { setup, inventory, objects, nodes, was_dry_run_forbidden: Cell::new(false) }
    }

    /// The same with the webhook as the flags and the files propose it.
    pub(crate) fn proposing(self) -> Self {
        Self { setup: self.setup.proposing(self.inventory), ..self }
    }

    pub(crate) fn namespace(&self, name: &str) -> Cow<'a, Namespace> {
        let namespace = self.objects.namespaces.get(name);
        namespace.map_or_else(|| Cow::Owned(Inventory::plain_namespace(name)), |&found| Cow::Borrowed(found))
    }

    /// The rules that are in force in a namespace.
    pub(crate) fn scope(&self, name: &str) -> Scope<'a> {
        let mut scope = self.enforced_scope(name);
        scope.enforcement = self.setup.enforcement(&scope.namespace);
        scope.plugins = self.setup.plugin_enforcement(&scope.namespace, scope.enforcement);
        if scope.plugins != Enforcement::Enforced {
            (scope.settings.node_selector, scope.settings.toleration_restriction) = (false, false);
        }
        if scope.enforcement == Enforcement::Enforced {
            return scope;
        }
        (scope.idle_policies, scope.reservations) = (std::mem::take(&mut scope.policies), Arc::default());
        if scope.enforcement == Enforcement::Exempt {
            // A policy for every namespace is not meant for one that is exempt by name.
            scope.idle_policies.retain(|policy| !policy.matches(&Namespace::default()));
        }
        scope
    }

    /// The rules that would be in force if the webhook covered the namespace, and enforced.
    pub(crate) fn enforced_scope(&self, name: &str) -> Scope<'a> {
        let (namespace, Setup { flags, settings, config, .. }) = (self.namespace(name), &self.setup);
        let settings = if flags.in_tree { settings.in_tree() } else { settings.clone() };
        let policies = Policy::matching(self.objects.policies.iter().copied(), &namespace);
        let (idle_policies, reservations) = (Vec::new(), Arc::clone(&self.objects.reservations));
        let (enforcement, plugins) = (Enforcement::Enforced, Enforcement::Enforced);
        Scope { namespace, enforcement, plugins, settings, config, policies, idle_policies, reservations }
    }

    /// The rules that the operator means to hold: those in force, and those that the webhook only warns of.
    pub(crate) fn intended_scope(&self, name: &str) -> Scope<'a> {
        let mut scope = self.scope(name);
        if scope.plugins == Enforcement::WarnOnly {
            scope.settings = self.setup.settings.clone();
        }
        if scope.enforcement == Enforcement::WarnOnly {
            scope.policies = std::mem::take(&mut scope.idle_policies);
            scope.reservations = Arc::clone(&self.objects.reservations);
        }
        scope
    }

    /// The workload's pod as the webhook would see it from its real requester.
    pub(crate) fn pod_of(&self, workload: &Workload) -> Pod {
        let mut pod = workload.pod.clone();
        if let Some(user) = self.requester(workload) {
            (pod.requester.user, pod.requester.groups) = (user.to_owned(), usual_groups(user));
        }
        pod.from_daemon_set_controller &= self.setup.unlisted_controller().is_none();
        pod.requester.daemon_set = pod.requester.daemon_set.filter(|_| pod.from_daemon_set_controller);
        pod
    }

    /// Whether `other` has different rules for this workload.
    pub(crate) fn differs(&self, other: &Self, workload: &Workload) -> bool {
        let class = |model: &Self| model.objects.runtime_classes.get(workload.needs.runtime_class.as_deref()?).copied();
        self.scope(&workload.meta.namespace) != other.scope(&workload.meta.namespace) || class(self) != class(other)
    }

    pub(crate) fn admit(&self, workload: &Workload) -> Admission {
        let scope = self.scope(&workload.meta.namespace);
        let mut admission = self.run_plugins(&scope, self.pod_of(workload), &workload.needs, Some(workload));
        if let Some(user) = self.setup.unlisted_controller().filter(|_| !admission.refusals.is_empty())
            && self.run_plugins(&scope, workload.pod.clone(), &workload.needs, Some(workload)).refusals.is_empty()
        {
            let is_webhook = self.setup.admission_policies.is_none();
            let how = if is_webhook { "start the webhook" } else { "print and apply the admission policies again" };
            for refusal in &mut admission.refusals {
                refusal.fix = Some(format!("{how} with --daemonset-controller-user={user}"));
            }
        }
        if workload.kind == Kind::DaemonSet {
            // A toleration from admission that runs out opens no node to a daemon pod.
            let own = &workload.pod.placement.tolerations;
            admission.placement.tolerations.retain(|kept| kept.toleration_seconds.is_none() || own.contains(kept));
        }
        if scope.is_assumed() {
            let message = format!("Namespace {} was not read, so it is taken to have no rules", scope.namespace.name);
            admission.unknowns.push(Note::new(Code::NamespaceUnknown, message).fix("add it with -f, or use --live"));
        }
        if scope.enforcement == Enforcement::Enforced && !self.inventory.has_policies_of(&scope.namespace.name) {
            let message = format!("the policies of namespace {} could not be read", scope.namespace.name);
            admission.unknowns.push(Note::new(Code::PoliciesUnknown, message));
        }
        admission.unknowns.extend(self.unreadable_policies(&scope));
        admission.warnings.extend(scope.whitelist_without_selector());
        admission.warnings.extend(self.rules_without_plugin(&scope));
        admission.warnings.extend(self.if_enforced(&scope, workload));
        if admission.refusals.is_empty() {
            admission.warnings.extend(self.contradiction(&scope, workload));
            admission.warnings.extend(self.in_tree_difference(&scope, workload));
        }
        admission
    }

    /// The chain of plugins alone, without a look at any node.
    pub(crate) fn admit_pod(&self, scope: &Scope, pod: Pod, needs: &Needs) -> Admission {
        self.run_plugins(scope, pod, needs, None)
    }

    /// With the `workload` that `pod` belongs to, the node that it names is checked too.
    fn run_plugins(&self, scope: &Scope, mut pod: Pod, needs: &Needs, workload: Option<&Workload>) -> Admission {
        let mut collected = Collected { refusals: invalid_tolerations(&pod).collect(), ..Collected::default() };
        self.run_builtins(&mut pod, needs, &mut collected);
        if collected.refusals.is_empty() {
            let name = pod.placement.node_name.as_deref().filter(|_| workload.is_some_and(|own| !own.meta.is_mirror()));
            let node = name.map_or(NamedNode::Unchecked, |name| self.nodes.get(name).into());
            let Verdict { additions, refusals, warnings } = scope.rules().admit(&mut pod, node);
            for addition in additions {
                collected.add(&Origin::Rule(addition.source), [addition.added]);
            }
            if refusals.is_empty() {
                collected.refusals.extend(self.past_limit(scope, &pod, workload));
            }
            for reason in refusals {
                self.add_refusal(reason, workload, &mut collected);
            }
            for warning in warnings.into_iter().map(Note::from) {
                if !collected.warnings.contains(&warning) {
                    collected.warnings.push(warning);
                }
            }
        }
        let Collected { mut additions, refusals, unknowns, warnings } = collected;
        // A later merge may have dropped a toleration as redundant.
        let kept: HashSet<_> = pod.placement.tolerations.iter().collect();
        additions.retain(|addition| match &addition.item {
            Item::Toleration(toleration) => kept.contains(toleration),
            _ => true,
        });
        let (method, extra_selectors) = (Method::Model, Placement::default());
        Admission { method, placement: pod.placement, extra_selectors, additions, refusals, unknowns, warnings }
    }

    /// The refusal of a pod that the admission policies cannot judge.
    fn past_limit(&self, scope: &Scope, pod: &Pod, workload: Option<&Workload>) -> Option<Note> {
        let limit = self.setup.admission_policies.and_then(|_| Limit::of_pod(&scope.rules(), pod))?;
        // A stored pod got its node from the scheduler.
        let is_bound = limit == Limit::NodeName && workload.is_none_or(Workload::is_stored_pod);
        (!is_bound).then(|| Note::new(Code::AdmissionPolicyLimit, limit.to_string()).fix(limit.fix()))
    }

    fn run_builtins(&self, pod: &mut Pod, needs: &Needs, collected: &mut Collected) {
        let (placement, builtins) = (&mut pod.placement, &self.setup.flags.builtins);
        if builtins.default_toleration_seconds {
            collected.add(&Origin::DefaultTolerationSeconds, builtin::tolerate_unready_nodes(placement));
        }
        if builtins.extended_resource_toleration {
            collected.add(&Origin::ExtendedResourceToleration, needs.tolerate_extended_resources(placement));
        }
        let Some(name) = needs.runtime_class.as_deref().filter(|_| builtins.runtime_class) else { return };
        match self.objects.runtime_classes.get(name) {
            Some(None) => {}
            Some(Some(class)) if placement.tolerations.len() + class.toleration_count() > MAX_LIST_LENGTH => {
                let message = format!("RuntimeClass {name} is not modelled past {MAX_LIST_LENGTH} tolerations");
                collected.unknowns.push(Note::new(Code::RuntimeClassUnknown, message));
            }
            Some(Some(class)) => match class.apply(placement) {
                Ok(added) => collected.add(&Origin::RuntimeClass(name.to_owned()), added),
                Err(conflict) => collected.refusals.push(
                    Note::new(Code::RuntimeClassConflict, conflict.to_string())
                        .fix(format!("remove that key from spec.nodeSelector, or do not use RuntimeClass {name}")),
                ),
            },
            None if self.inventory.has_all(Resource::RUNTIME_CLASSES) => collected.refusals.push(
                Note::new(Code::RuntimeClassNotFound, format!("pod rejected: RuntimeClass {name:?} not found"))
                    .fix("create it, or correct runtimeClassName"),
            ),
            None => collected.unknowns.push(
                Note::new(Code::RuntimeClassUnknown, format!("RuntimeClass {name} was not read, and may select nodes"))
                    .fix("add it with -f, or use --live"),
            ),
        }
    }

    fn add_refusal(&self, reason: Reason, workload: Option<&Workload>, collected: &mut Collected) {
        match &reason.problem {
            Problem::NodeUnknown(name) if !self.inventory.has_all(Resource::NODES) => {
                let message = format!("node {name} was not read, so {} cannot be checked", reason.source);
                collected.unknowns.push(Note::new(Code::Rule(reason.code()), message).fix("add it with -f"));
            }
            // The node may have been tainted after the pod was admitted.
            Problem::NodeTainted { .. } if workload.is_some_and(Workload::is_stored_pod) => {}
            _ => collected.refusals.push(reason.into()),
        }
    }
}

fn invalid_tolerations(pod: &Pod) -> impl Iterator<Item = Note> {
    pod.placement.tolerations.iter().filter_map(|toleration| {
        let error = validate_toleration(toleration).err()?;
        Some(Note::new(Code::InvalidToleration, format!("toleration {toleration} is invalid: {error}")))
    })
}

/// What the plugins have reported so far.
#[derive(Default)]
struct Collected {
    additions: Vec<Addition>,
    refusals: Vec<Note>,
    unknowns: Vec<Note>,
    warnings: Vec<Note>,
}

impl Collected {
    fn add(&mut self, origin: &Origin, added: impl IntoIterator<Item = Added>) {
        self.additions.extend(added.into_iter().map(|added| Addition { item: added.into(), origin: origin.clone() }));
    }
}
