//! Which pods the API server sends to Berth's webhook, as its MutatingWebhookConfiguration says.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::admission::{NAME_LABEL, Namespace};
use crate::decode::nullable;
use crate::{LabelSelector, Labels, Operator, Requirement};

/// What the API server sends to Berth's webhook.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state")]
pub enum Coverage {
    /// The configuration has not been read.
    #[default]
    Unknown,
    /// Nothing.
    Unregistered,
    /// The pods that these hooks select.
    Registered(Hooks),
}

/// How Berth's mutating hooks are registered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hooks {
    /// The namespaces whose pods are sent.
    pub namespace_selector: LabelSelector,
    /// The pods that are sent. Berth itself never narrows this.
    pub object_selector: LabelSelector,
    /// Whether pods are refused while the webhook does not answer.
    pub fails_closed: bool,
    /// Whether DaemonSets are sent to companion mode.
    pub companion: bool,
    /// The Service that is called, unless a URL is.
    pub service: Option<ServiceName>,
    /// The names of the match conditions that go by the pod, and so by what its author writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pod_conditions: Vec<String>,
}

/// A Service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceName {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Coverage {
    /// What `hooks`, which may be anyone's, send to Berth.
    pub fn of<'a>(hooks: impl IntoIterator<Item = &'a Hook>) -> Self {
        let own: Vec<_> = hooks.into_iter().filter(|hook| hook.is_berths()).collect();
        own.iter().find(|hook| hook.sees("pods")).map_or(Self::Unregistered, |hook| {
            Self::Registered(Hooks {
                namespace_selector: hook.namespace_selector.clone(),
                object_selector: hook.object_selector.clone(),
                fails_closed: hook.failure_policy.as_deref() != Some("Ignore"),
                companion: own.iter().any(|hook| hook.sees("daemonsets")),
                service: hook.client_config.service.clone(),
                pod_conditions: (hook.match_conditions.iter().filter(|it| it.reads_pod()))
                    .map(|condition| condition.name.clone())
                    .collect(),
            })
        })
    }

    /// The hooks, if they are known to be registered.
    pub fn hooks(&self) -> Option<&Hooks> {
        if let Self::Registered(hooks) = self { Some(hooks) } else { None }
    }

    /// Whether the pods of a namespace with these labels are sent, or `None` if that is not known.
    pub fn covers(&self, namespace_labels: &Labels) -> Option<bool> {
        match self {
            Self::Unknown => None,
            Self::Unregistered => Some(false),
            Self::Registered(hooks) => Some(hooks.namespace_selector.matches(namespace_labels)),
        }
    }

    /// Whether a namespace's labels may claim nodes. Those of one that is merely left out were never reviewed.
    pub fn trusts_labels_of(&self, namespace: &Namespace) -> bool {
        let trusts =
            |hooks: &Hooks| hooks.namespace_selector.matches(&namespace.labels) || hooks.exempts(&namespace.name);
        self.hooks().is_none_or(trusts)
    }
}

impl Hooks {
    /// The selector of every namespace but `kube-system` and those named. No tenant can claim such an exemption.
    pub fn exempting(namespaces: &[String]) -> LabelSelector {
        let names: BTreeSet<_> = namespaces.iter().map(String::as_str).chain(["kube-system"]).collect();
        let others = Requirement::new(NAME_LABEL, Operator::NotIn, &Vec::from_iter(names));
        LabelSelector { match_expressions: vec![others], ..LabelSelector::default() }
    }

    /// Whether the namespace is left out by name, as `kube-system` always is.
    pub fn exempts(&self, namespace: &str) -> bool {
        let names_it = |Requirement { key, operator, values }: &Requirement| {
            key == NAME_LABEL && *operator == Operator::NotIn && values.iter().any(|value| value == namespace)
        };
        self.namespace_selector.match_expressions.iter().any(names_it)
    }

    /// The namespace labels by which whoever edits a namespace can take it out of the webhook's sight.
    pub fn editable_namespace_labels(&self) -> impl Iterator<Item = &str> {
        keys(&self.namespace_selector).filter(|key| *key != NAME_LABEL)
    }

    /// The pod labels by which whoever creates a pod can keep it out of the webhook's sight.
    pub fn pod_labels(&self) -> impl Iterator<Item = &str> {
        keys(&self.object_selector)
    }
}

fn keys(selector: &LabelSelector) -> impl Iterator<Item = &str> {
    let in_expressions = selector.match_expressions.iter().map(|requirement| requirement.key.as_str());
    selector.match_labels.keys().chain(in_expressions)
}

/// The hooks of a whole MutatingWebhookConfiguration.
#[derive(Debug, Default, Deserialize)]
pub struct WebhookConfiguration {
    /// The hooks.
    #[serde(default, deserialize_with = "nullable")]
    pub webhooks: Vec<Hook>,
}

/// One mutating webhook, Berth's or another's.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Hook {
    /// Its name.
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    namespace_selector: LabelSelector,
    #[serde(deserialize_with = "nullable")]
    object_selector: LabelSelector,
    failure_policy: Option<String>,
    #[serde(deserialize_with = "nullable")]
    client_config: ClientConfig,
    #[serde(deserialize_with = "nullable")]
    rules: Vec<HookRule>,
    #[serde(deserialize_with = "nullable")]
    match_conditions: Vec<MatchCondition>,
}

#[derive(Debug, Deserialize)]
struct MatchCondition {
    name: String,
    expression: String,
}

impl MatchCondition {
    fn reads_pod(&self) -> bool {
        let text = self.expression.replace("request.namespace", "");
        ["object", "oldObject", "request.name", "request.options"].iter().any(|variable| text.contains(variable))
    }
}

#[derive(Debug, Default, Deserialize)]
struct ClientConfig {
    service: Option<ServiceName>,
}

#[derive(Debug, Deserialize)]
struct HookRule {
    resources: Option<Vec<String>>,
}

impl Hook {
    /// Whether its rules name `resource`, or every resource.
    pub fn sees(&self, resource: &str) -> bool {
        let mut resources = self.rules.iter().flat_map(|rule| rule.resources.iter().flatten());
        resources.any(|listed| [resource, "*", "*/*"].contains(&listed.as_str()))
    }

    /// Whether it is one of Berth's.
    pub fn is_berths(&self) -> bool {
        self.name.ends_with(".berth.dev")
    }
}
