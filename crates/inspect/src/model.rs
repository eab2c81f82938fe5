//! Admission without an API server: the built-in plugins, then Berth's rules, as the webhook runs them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use berth_cluster::Resource;
use berth_placement::admission::{
    Added, ClusterConfig, MAX_LIST_LENGTH, NamedNode, Namespace, Pod, Problem, Reason, Rules, SELECTOR_ANNOTATION,
    Settings, Source, Verdict, validate_toleration,
};
use berth_placement::builtin::{self, Needs};
use berth_placement::policy::Policy;
use berth_placement::{Placement, format_labels};

use crate::admission::Admission;
use crate::nodes::NodeIndex;
use crate::read::{Inventory, RuleObjects, Workload};
use crate::{Addition, Code, Item, Kind, Method, Note, Origin};

/// How the cluster's admission is set up. No API reports that, so flags give it.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch of its own")]
pub struct Assumptions {
    /// The two plugins, as the webhook's flags set them.
    pub settings: Settings,
    /// Their cluster-wide configuration.
    pub config: ClusterConfig,
    /// Whether the API server runs the two plugins itself, for every namespace.
    pub in_tree: bool,
    /// Namespaces that the webhook leaves out, beside `kube-system`.
    pub exempt: Vec<String>,
    /// Whether the RuntimeClass plugin is on.
    pub runtime_class: bool,
    /// Whether ExtendedResourceToleration is on.
    pub extended_resource_toleration: bool,
    /// Whether DefaultTolerationSeconds is on.
    pub default_toleration_seconds: bool,
}

/// What applies in one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Scope<'a> {
    pub namespace: Cow<'a, Namespace>,
    /// Whether the webhook is never called for it.
    pub exempt: bool,
    pub settings: Settings,
    config: &'a ClusterConfig,
    policies: Vec<Arc<Policy>>,
}

/// The configuration is left out: it is the same in every scope, and may be large.
impl PartialEq for Scope<'_> {
    fn eq(&self, other: &Self) -> bool {
        (&self.namespace, self.exempt, &self.policies) == (&other.namespace, other.exempt, &other.policies)
    }
}

impl Scope<'_> {
    pub(crate) fn rules(&self) -> Rules<'_> {
        Rules { settings: &self.settings, config: self.config, namespace: &self.namespace, policies: &self.policies }
    }

    /// Whether the Namespace was missing, and could have changed something.
    pub(crate) fn is_assumed(&self) -> bool {
        let reads_annotations = self.settings.node_selector || self.settings.toleration_restriction;
        matches!(self.namespace, Cow::Owned(_)) && (reads_annotations || !self.exempt)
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

pub(crate) struct Model<'a> {
    pub assumptions: &'a Assumptions,
    pub inventory: &'a Inventory,
    pub objects: RuleObjects<'a>,
    pub nodes: &'a NodeIndex<'a>,
}

impl<'a> Model<'a> {
    pub(crate) fn scope(&self, name: &str) -> Scope<'a> {
        let Assumptions { settings, config, in_tree, exempt, .. } = self.assumptions;
        let namespace = self.objects.namespaces.get(name);
        let namespace = namespace.map_or_else(|| Cow::Owned(Inventory::plain_namespace(name)), |&ns| Cow::Borrowed(ns));

        let mut hooks = self.inventory.pod_hooks().filter(|hook| hook.is_berths()).peekable();
        let exempt = exempt.iter().any(|listed| listed == name)
            || match hooks.peek() {
                Some(_) => !hooks.any(|hook| hook.namespace_selector.matches(&namespace.labels)),
                None => name == "kube-system",
            };
        let settings = match (in_tree, exempt) {
            (true, _) => settings.in_tree(),
            (false, true) => Settings { node_selector: false, toleration_restriction: false, ..settings.clone() },
            (false, false) => settings.clone(),
        };
        let policies = Policy::matching(self.objects.policies.iter().copied().filter(|_| !exempt), &namespace);
        Scope { namespace, exempt, settings, config, policies }
    }

    /// Whether `other` has different rules for this workload.
    pub(crate) fn differs(&self, other: &Self, workload: &Workload) -> bool {
        let class = |model: &Self| model.objects.runtime_classes.get(workload.needs.runtime_class.as_deref()?).copied();
        self.scope(&workload.meta.namespace) != other.scope(&workload.meta.namespace) || class(self) != class(other)
    }

    pub(crate) fn admit(&self, workload: &Workload) -> Admission {
        let scope = self.scope(&workload.meta.namespace);
        let mut admission = self.run_plugins(&scope, workload.pod.clone(), &workload.needs, Some(workload));
        if workload.kind == Kind::DaemonSet {
            // A toleration from admission that runs out opens no node to a daemon pod.
            let own = &workload.pod.placement.tolerations;
            admission.placement.tolerations.retain(|kept| kept.toleration_seconds.is_none() || own.contains(kept));
        }
        if scope.is_assumed() {
            let message = format!("Namespace {} was not read, so it is taken to have no rules", scope.namespace.name);
            admission.unknowns.push(Note::new(Code::NamespaceUnknown, message).fix("add it with -f, or use --live"));
        }
        admission.warnings.extend(scope.whitelist_without_selector());
        if admission.refusals.is_empty() {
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

    fn run_builtins(&self, pod: &mut Pod, needs: &Needs, collected: &mut Collected) {
        let placement = &mut pod.placement;
        if self.assumptions.default_toleration_seconds {
            collected.add(&Origin::DefaultTolerationSeconds, builtin::tolerate_unready_nodes(placement));
        }
        if self.assumptions.extended_resource_toleration {
            collected.add(&Origin::ExtendedResourceToleration, needs.tolerate_extended_resources(placement));
        }
        let Some(name) = needs.runtime_class.as_deref().filter(|_| self.assumptions.runtime_class) else { return };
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

    /// Most clusters with these annotations run the in-tree plugins, so say where that matters.
    fn in_tree_difference(&self, scope: &Scope, workload: &Workload) -> Option<Note> {
        const FIX: &str = "pass --in-tree if the API server runs the plugins itself";
        let settings = self.assumptions.settings.in_tree();
        let in_tree = Scope { settings, policies: Vec::new(), ..scope.clone() };
        let rules = in_tree.rules();
        let has_whitelist = !matches!(rules.toleration_whitelist(), Ok(None));
        if in_tree.settings == scope.settings {
            None
        } else if scope.exempt {
            let has_defaults = !matches!((rules.selector(), rules.default_tolerations()), (Ok(None), Ok(None)));
            let message = format!("namespace {} has rules, but Berth's webhook leaves it out", scope.namespace.name);
            (has_whitelist || has_defaults).then(|| Note::new(Code::NamespaceExempt, message).fix(FIX))
        } else if has_whitelist {
            let refusal =
                self.admit_pod(&in_tree, workload.pod.clone(), &workload.needs).refusals.into_iter().next()?;
            let message = format!("the in-tree plugins would refuse it: {}", refusal.message);
            Some(Note::new(Code::InTreeRefuses, message).fix(FIX))
        } else {
            None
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
