//! `berth explain namespace/NAME`: the rules that bind a namespace, and what they make of a pod that asks for nothing.

use std::collections::BTreeSet;

use berth_cluster::Resource;
use berth_placement::admission::Source;
use berth_placement::installation::Coverage;
use berth_placement::policy::{Policy, PolicySpec};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::Scope;
use crate::nodes::NodeIndex;
use crate::plan::Planner;
use crate::read::{QueryResult, Workload};
use crate::{API_VERSION, Code, Controller, Enforcement, Error, Inputs, Note, Origin, WorkloadPlan, some_of};

/// The report of `berth explain namespace/NAME`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceExplanation {
    api_version: &'static str,
    kind: &'static str,
    /// How many nodes were read.
    pub node_count: usize,
    /// Who places the daemon pods of this namespace.
    pub controller: Controller,
    /// The namespace's name.
    pub name: String,
    /// What Berth's webhook does there, or `None` if that is not known.
    pub enforcement: Option<Enforcement>,
    /// What Berth's admission policies do there, if they are installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_policies: Option<Enforcement>,
    /// The rules of the two plugins, enforced or not.
    pub rules: Vec<PluginRule>,
    /// The policies that match it, enforced or not.
    pub policies: Vec<PolicyRule>,
    /// What the model makes of a pod that asks for nothing.
    pub pod: WorkloadPlan,
    /// What the explanation cannot know.
    pub notes: Vec<Note>,
}

/// An annotation, or a part of the plugins' configuration.
#[derive(Debug, Serialize)]
pub struct PluginRule {
    /// What it does.
    #[serde(rename = "type")]
    pub kind: PluginRuleKind,
    /// Its pairs or its tolerations, in the form that a pod has them.
    value: Value,
    /// The same, for people.
    pub description: String,
    /// Where it is set.
    pub origin: Origin,
}

/// What a [`PluginRule`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum PluginRuleKind {
    /// Every pod gets this selector.
    NodeSelector,
    /// A pod may select only these pairs.
    NodeSelectorWhitelist,
    /// Every pod gets these tolerations.
    DefaultTolerations,
    /// A pod may have only these tolerations.
    TolerationWhitelist,
}

/// A policy that matches the namespace.
#[derive(Debug, Serialize)]
pub struct PolicyRule {
    /// Its name.
    pub name: String,
    /// Its spec, without the fields that choose namespaces or that say nothing.
    pub spec: Value,
}

/// Explains the namespace called `name`.
pub async fn explain_namespace(inputs: &Inputs<'_>, name: &str) -> Result<NamespaceExplanation, Error> {
    let mut inventory = inputs.files.inventory(&[], inputs.default_namespace())?;
    if let Some(cluster) = &inputs.cluster {
        cluster.cluster_objects(&mut inventory, &BTreeSet::from([name.to_owned()])).await?;
        cluster.pools(&mut inventory.pools).await?;
    }
    inventory.add_plain_pod(name).map_err(|error| Error::Cluster(Resource::PODS, error.into()))?;
    let all_nodes = inventory.take_nodes();
    let index = NodeIndex::new(&all_nodes);
    let planner = Planner::new(inputs, &inventory, &index);
    let model = &planner.proposed;
    let is_plain = |workload: &&Workload| workload.meta.namespace == name;
    let pod = inventory.workloads().into_iter().find(is_plain).filter(|_| model.objects.namespaces.contains_key(name));
    let pod = pod.ok_or_else(|| {
        let unreadable = inventory.unreadable.iter().find(|unreadable| unreadable.resource == Resource::NAMESPACES);
        unreadable.map_or_else(
            || Error::NotFound(format!("namespace {name}")),
            |unreadable| Error::Unreadable(Resource::NAMESPACES, unreadable.cause.clone()),
        )
    })?;

    let scope = model.enforced_scope(name);
    let fails_closed = model.setup.coverage.hooks().is_some_and(|hooks| hooks.fails_closed);
    let is_proposed = model.setup.coverage == Coverage::Unregistered;
    let enforcement = match model.setup.enforcement(&scope.namespace) {
        _ if model.setup.is_not_installed() => Some(Enforcement::NotCovered),
        // Hooks that fail open are most often those of a webhook that only warns.
        Enforcement::Enforced if model.setup.published.is_none() && !fails_closed && !is_proposed => None,
        known => Some(known),
    };
    let mut notes = planner.notes(true);
    if let Some(cluster) = inputs.cluster.filter(|_| enforcement.is_some_and(Enforcement::is_covered))
        && let QueryResult::Unreachable(error) = cluster.query_webhook(name).await
    {
        let message = format!("Berth's webhook does not answer, so every new pod here is refused: {error}");
        notes.insert(0, Note::new(Code::WebhookDown, message));
    }
    Ok(NamespaceExplanation {
        api_version: API_VERSION,
        kind: "NamespaceExplanation",
        node_count: all_nodes.len(),
        controller: if model.follows_admission(pod) { model.setup.controller } else { Controller::Stock },
        name: name.to_owned(),
        enforcement,
        admission_policies: model.setup.admission_policies.map(|_| model.scope(name).plugins),
        rules: plugin_rules(&scope),
        policies: scope.policies.iter().map(|policy| policy_rule(policy)).collect(),
        pod: planner.describe(pod, &model.admit(pod)).await,
        notes,
    })
}

/// A malformed annotation is left out: it is among the reasons why the pod is refused.
fn plugin_rules(scope: &Scope) -> Vec<PluginRule> {
    let rules = scope.rules();
    let whitelist = rules.config.node_selector.whitelists.get(&scope.namespace.name);
    let whitelist = whitelist.filter(|pairs| scope.settings.node_selector && !pairs.is_empty());
    let selectors = [
        (PluginRuleKind::NodeSelector, rules.selector().ok().flatten()),
        (PluginRuleKind::NodeSelectorWhitelist, whitelist.map(|pairs| (Source::ClusterSelectorWhitelist, pairs))),
    ];
    let tolerations = [
        (PluginRuleKind::DefaultTolerations, rules.default_tolerations().ok().flatten()),
        (PluginRuleKind::TolerationWhitelist, rules.toleration_whitelist().ok().flatten()),
    ];
    let rule = |kind, source, value, description| PluginRule { kind, value, description, origin: Origin::Rule(source) };
    let selectors = selectors.into_iter().filter_map(|(kind, found)| {
        found.map(|(source, pairs)| rule(kind, source, json!(pairs), berth_placement::format_labels(pairs)))
    });
    let tolerations = tolerations.into_iter().filter_map(|(kind, found)| {
        found.map(|(source, list)| rule(kind, source, json!(list), some_of(list, usize::MAX)))
    });
    selectors.chain(tolerations).collect()
}

fn policy_rule(policy: &Policy) -> PolicyRule {
    let mut spec = json!(PolicySpec { namespaces: Vec::new(), namespace_selector: None, ..policy.spec.clone() });
    remove_defaults(&mut spec, &json!(PolicySpec::default()));
    spec["mode"] = json!(policy.spec.mode);
    PolicyRule { name: policy.name.clone(), spec }
}

fn remove_defaults(value: &mut Value, default: &Value) {
    if let Value::Object(fields) = value {
        fields.retain(|name, field| *field != default[name]);
        for (name, field) in fields {
            remove_defaults(field, &default[name]);
        }
    }
}
