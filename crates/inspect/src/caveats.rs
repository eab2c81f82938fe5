//! What a reader would get wrong without being told: rules that have no effect, and what was not known.

use std::collections::BTreeSet;

use berth_cluster::Resource;
use berth_placement::admission::{Addition, NamedNode, Problem, Reason, Rules, Settings, Source, Warning};
use berth_placement::policy::Mode;

use crate::model::{Model, Scope};
use crate::read::{Part, Unreadable, Workload};
use crate::{Code, Controller, Enforcement, Kind, Note, some_of};

const IN_TREE_FIX: &str = "pass --in-tree if the API server runs the plugins itself";

impl Model<'_> {
    /// Most clusters with these annotations run the in-tree plugins, so say where that matters.
    pub(crate) fn in_tree_difference(&self, scope: &Scope, workload: &Workload) -> Option<Note> {
        let in_tree = scope.plugins_only(self.setup.settings.in_tree());
        let rules = in_tree.rules();
        let has_whitelist = !matches!(rules.toleration_whitelist(), Ok(None));
        if in_tree.settings == scope.settings {
            None
        } else if !scope.plugins.is_covered() {
            let has_defaults = !matches!((rules.selector(), rules.default_tolerations()), (Ok(None), Ok(None)));
            let message = format!(
                "namespace {} has rules, but {} leaves it out",
                scope.namespace.name,
                self.setup.plugin_runner()
            );
            (has_whitelist || has_defaults).then(|| Note::new(Code::NamespaceExempt, message).fix(IN_TREE_FIX))
        } else if has_whitelist && self.setup.admission_policies.or(self.setup.published).is_none() {
            let refusal =
                self.admit_pod(&in_tree, workload.pod.clone(), &workload.needs).refusals.into_iter().next()?;
            let message = format!("the in-tree plugins would refuse it: {}", refusal.message);
            Some(Note::new(Code::InTreeRefuses, message).fix(IN_TREE_FIX))
        } else {
            None
        }
    }

    /// A note for each annotation or cluster default that applies in `scope` only with a plugin that is off.
    pub(crate) fn rules_without_plugin(&self, scope: &Scope) -> Vec<Note> {
        let (setup, own) = (&self.setup, &self.setup.settings);
        if !scope.plugins.is_covered() || (own.node_selector && own.toleration_restriction) {
            return Vec::new();
        }
        let settings = Settings { node_selector: true, toleration_restriction: true, ..own.clone() };
        let rules = Rules { settings: &settings, ..scope.rules() };
        let selector = source(rules.selector()).filter(|_| !own.node_selector);
        let tolerations = [source(rules.default_tolerations()), source(rules.toleration_whitelist())];
        let tolerations = tolerations.into_iter().flatten().filter(|_| !own.toleration_restriction);
        let note = |source: Source, plugin: &str| {
            let (cause, fix) = if setup.flags.builtins.disabled.contains(&plugin) {
                (format!("--disable-admission-plugins names {plugin}"), "take it out of that list, if it is on".into())
            } else if setup.flags.given.plugins {
                let fix = format!("add {plugin} to that list, if the API server or Berth's webhook runs it");
                (format!("--enable-admission-plugins lacks {plugin}"), fix)
            } else if setup.admission_policies.is_some() {
                let fix = format!("print and apply the admission policies again with it, or {IN_TREE_FIX}");
                (format!("Berth's admission policies lack {plugin}"), fix)
            } else if self.inventory.installation.admission_policies.is_hidden {
                let message = format!(
                    "Berth's webhook runs without {plugin}, so {source} applies only if the API server applies it"
                );
                return Note::new(Code::PluginOff, message).fix("berth plan --live shows whether it does");
            } else {
                let fix = format!("add it to the chart's webhook.plugins, or {IN_TREE_FIX}");
                (format!("Berth's webhook runs without {plugin}"), fix)
            };
            Note::new(Code::PluginOff, format!("{source} is not being read, because {cause}")).fix(fix)
        };
        let selector = selector.map(|source| note(source, "PodNodeSelector"));
        selector.into_iter().chain(tolerations.map(|source| note(source, "PodTolerationRestriction"))).collect()
    }

    /// What the rules would do to the workload's pods, where they are meant to apply and are not enforced.
    pub(crate) fn if_enforced(&self, scope: &Scope, workload: &Workload) -> Vec<Note> {
        if ![scope.enforcement, scope.plugins].contains(&Enforcement::WarnOnly) && scope.idle_policies.is_empty() {
            return Vec::new();
        }
        let enforced = self.enforced_scope(&scope.namespace.name);
        let verdict = enforced.rules().admit(&mut self.pod_of(workload), NamedNode::Unchecked).into_warnings();
        let is_idle = |source: &Source| match source {
            Source::Policy(_) | Source::Reservations(_) => scope.enforcement != Enforcement::Enforced,
            Source::TolerationPlugin => false,
            _ => scope.plugins != Enforcement::Enforced,
        };
        let is_news = |warning: &Warning| match warning {
            Warning::WouldAdd(Addition { source, .. }) => is_idle(source),
            Warning::WouldRefuse(reason) | Warning::Notice(reason) => is_idle(&reason.source),
        };
        let mut notes: Vec<_> = verdict.warnings.into_iter().filter(is_news).map(Note::from).collect();
        notes.dedup();
        notes
    }

    /// Where no node was read, as for a tenant, logic can still show that the workload could have none.
    pub(crate) fn contradiction(&self, scope: &Scope, workload: &Workload) -> Option<Note> {
        let verdict = self.nodes.all().is_empty().then(|| scope.rules().foresee(&self.pod_of(workload)))?;
        let reason = verdict.refusals.into_iter().find(|it| matches!(it.problem, Problem::AffinityContradicts(_)))?;
        Some(Note { code: Code::NoNodePossible, ..reason.into() })
    }

    /// What holds for a whole report about the namespaces that `is_chosen` accepts.
    pub(crate) fn notes(&self, used_model: bool, is_chosen: impl Fn(&str) -> bool) -> Vec<Note> {
        let installation = &self.inventory.installation;
        let unreadable = self.inventory.unreadable.iter().filter(|unreadable| self.matters(unreadable, used_model));
        let mut notes: Vec<_> = unreadable.map(Note::from).chain(installation.notes.iter().cloned()).collect();
        notes.extend(installation.admission_policies.missing.map(Part::note));
        if self.setup.admission_policies.is_some() && self.setup.webhook_runs_plugins() {
            let message =
                "the webhook enforces the two plugins too, and the model has only the admission policies' settings";
            notes.push(Note::new(Code::PluginsRunTwice, message).fix("set the chart's webhook.plugins to []"));
        }
        notes.extend(self.not_enforced(is_chosen));
        let is_found_out = self.setup.flags.controller.is_none();
        if is_found_out && installation.controller.is_none() && self.setup.controller == Controller::Takeover {
            let note = Note::new(Code::ControllerInferred, "the DaemonSets' status shows Berth's controller in charge");
            notes.push(note.fix("pass --controller stock if it is not"));
        }
        if is_found_out && installation.lapsed_lease().is_some() {
            let message = "Berth's controller is not running, so daemon pods are taken to be the stock controller's";
            notes.push(Note::new(Code::ControllerAway, message).fix("pass --controller takeover if it is coming back"));
        }
        notes.extend(self.dry_run_note());
        notes
    }

    pub(crate) fn dry_run_note(&self) -> Option<Note> {
        let message = "a dry run needs the permission to create pods, so the model answered";
        self.was_dry_run_forbidden.get().then(|| Note::new(Code::DryRunForbidden, message))
    }

    /// A tenant may read nothing cluster-wide. That is worth saying only where it can make a verdict wrong.
    fn matters(&self, Unreadable { resource, is_forbidden, .. }: &Unreadable, used_model: bool) -> bool {
        let holds_workloads = Kind::ALL.iter().any(|kind| kind.resource() == Some(*resource));
        let lacks_policies = || {
            let workloads = self.inventory.workloads();
            workloads.is_empty()
                || workloads.iter().any(|workload| !self.inventory.has_policies_of(&workload.meta.namespace))
        };
        !is_forbidden
            || holds_workloads
            || *resource == Resource::NAMESPACES
            || (*resource == Resource::PLACEMENT_POLICIES && used_model && lacks_policies())
    }

    fn not_enforced(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<Note> {
        let mut notes = Vec::new();
        if self.setup.is_not_installed() && !self.objects.policies.is_empty() {
            let message = "Berth's webhook is not installed, so no PlacementPolicy has any effect; \
                           the model shows them as if it were";
            notes.push(Note::new(Code::NotEnforced, message));
        }
        if self.setup.mode == Mode::Warn {
            let note = Note::new(Code::NotEnforced, "Berth's webhook only warns, so it changes and refuses nothing");
            notes.push(note.fix("--enforce shows what enforcing would do"));
        }
        if !self.setup.flags.enforce && self.setup.admission_policies.is_some_and(|it| it.enforcement == Mode::Warn) {
            let note = Note::new(Code::NotEnforced, "Berth's admission policies only warn");
            notes.push(note.fix("--enforce shows what enforcing would do"));
        }
        let is_left_out = |name: &&str| {
            let is_covered =
                self.objects.namespaces.get(name).is_some_and(|it| self.setup.enforcement(it).is_covered());
            !is_covered && is_chosen(name) && !self.scope(name).idle_policies.is_empty()
        };
        let mut left_out: BTreeSet<_> = self.objects.namespaces.keys().copied().filter(is_left_out).collect();
        if !left_out.is_empty() {
            let workloads = self.inventory.workloads();
            let reported: BTreeSet<_> = workloads.iter().map(|workload| workload.meta.namespace.as_str()).collect();
            left_out.retain(|name| reported.is_empty() || reported.contains(name));
        }
        if let Some(first) = left_out.first() {
            let names = some_of(&left_out, 5);
            let message = format!("Berth's webhook does not cover {names}, so policies have no effect there");
            notes.push(
                Note::new(Code::NotEnforced, message).fix(format!("--cover {first} shows what covering it would do")),
            );
        }
        notes
    }
}

/// Where a rule comes from, whether or not it can be parsed.
fn source<T: ?Sized>(lookup: Result<Option<(Source, &T)>, Box<Reason>>) -> Option<Source> {
    lookup.map_or_else(|malformed| Some(malformed.source), |found| Some(found?.0))
}
