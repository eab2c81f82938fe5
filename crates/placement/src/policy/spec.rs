//! What a policy asks for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Exception;
use crate::admission::tolerations::{is_listed, overlap};
use crate::crd::{KEY_PATTERN, VALUE_PATTERN};
use crate::decode::nullable;
use crate::{LabelSelector, Toleration};

/// The namespaces that the policy applies to, and the limits on their pods. A pod must satisfy its
/// namespace's annotations and every policy that applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.namespaceSelector) || (has(self.namespaces) && size(self.namespaces) > 0)",
    "message": "set namespaces or namespaceSelector; the selector {} matches every namespace",
}]))]
pub struct PolicySpec {
    /// Namespaces that the policy applies to, by name. They need not exist yet.
    #[serde(deserialize_with = "nullable")]
    #[schemars(length(max = 1024), inner(length(max = 63), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")))]
    pub namespaces: Vec<String>,
    /// Further namespaces that the policy applies to, by label. The empty selector matches all of them.
    /// A label edit that takes a namespace out of the policy needs the RBAC permission to update the policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Limits the policy to the pods that have these labels when they are created. Other policies apply to them
    /// as before, and reservations go by namespace alone. A pod's author chooses its labels, so this is no
    /// security boundary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// The nodes that pods may use, by label. Its requirements are added to every term of a new
    /// pod's required node affinity. Without it, any node will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<LabelSelector>,
    /// A node must also match at least one of these selectors.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16))]
    pub nodes_any_of: Vec<LabelSelector>,
    /// Confines each namespace to the nodes whose label has the same value as the namespace's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_by_namespace_label: Option<NodesByNamespaceLabel>,
    /// The nodes for a pod whose node selector and node affinity use none of these label keys. It is no limit,
    /// and gives way to any. DaemonSets, and pods that name their node, do not get it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_nodes: Option<LabelSelector>,
    /// Nodes that the scheduler favours, within the limits. They are added to a new pod's preferred node affinity.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub preferred_nodes: Vec<PreferredNodes>,
    /// Nodes that are closed to every other namespace that the webhook covers, and to their DaemonSets. A node that
    /// several policies reserve is shared by their namespaces. It does not confine this policy's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_nodes: Option<ReservedNodes>,
    /// Requesters for whom this policy is lifted, its reservations included.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub exceptions: Vec<Exception>,
    /// The tolerations that pods get, and those that they may have.
    #[serde(deserialize_with = "nullable")]
    pub tolerations: TolerationRules,
    /// Enforce changes and refuses pods. Warn admits them unchanged, with a warning that says what
    /// Enforce would have done.
    #[serde(deserialize_with = "nullable")]
    #[schemars(extend("default" = "Enforce"))]
    pub mode: Mode,
}

/// One rule for many tenants. A namespace that lacks the label has its pods refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodesByNamespaceLabel {
    /// The key of the namespace's label. Setting or changing it needs the RBAC permission to update the policy.
    #[schemars(length(max = 317), pattern(KEY_PATTERN))]
    pub namespace_label: String,
    /// The key of the node's label.
    #[schemars(length(max = 317), pattern(KEY_PATTERN))]
    pub node_label: String,
    /// Whether those nodes are also reserved, as by reservedNodes, for the namespaces that have their value.
    #[serde(default, deserialize_with = "nullable")]
    pub reserved: bool,
}

/// Nodes that the scheduler favours.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PreferredNodes {
    /// How much this counts beside other preferences, from 1 to 100.
    #[schemars(range(min = 1, max = 100))]
    pub weight: u8,
    /// The nodes, by label.
    pub nodes: LabelSelector,
}

/// The nodes on which a label has one of some values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReservedNodes {
    /// The label key.
    #[schemars(length(max = 317), pattern(KEY_PATTERN))]
    pub key: String,
    /// The values.
    #[schemars(length(min = 1, max = 256), inner(length(max = 63), pattern(VALUE_PATTERN)))]
    pub values: Vec<String>,
}

/// The tolerations that pods get, and those that they may have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.unlisted == 'Deny' || !has(self.allowed) || size(self.allowed) == 0",
    "message": "allowed has an effect only with unlisted: Deny",
}]))]
pub struct TolerationRules {
    /// Tolerations that every new pod gets. This policy thereby allows them; another may not.
    #[serde(deserialize_with = "nullable")]
    #[schemars(length(max = 64))]
    pub default: Vec<Toleration>,
    /// A pod is refused if one of its tolerations matches any taint that one of these matches, as
    /// a toleration for every key does. This beats every default and every allowance.
    #[serde(deserialize_with = "nullable")]
    #[schemars(length(max = 64))]
    pub denied: Vec<Toleration>,
    /// Allow admits any toleration that is not denied. Deny admits only those that default or
    /// allowed covers, and those that Kubernetes itself adds to pods.
    #[serde(deserialize_with = "nullable")]
    #[schemars(extend("default" = "Allow"))]
    pub unlisted: Unlisted,
    /// With unlisted: Deny, the tolerations that pods may have beside the defaults. An entry also
    /// allows any narrower toleration.
    #[serde(deserialize_with = "nullable")]
    #[schemars(length(max = 64))]
    pub allowed: Vec<Toleration>,
}

impl TolerationRules {
    /// Whether any toleration is refused.
    pub(crate) fn restricts(&self) -> bool {
        self.unlisted == Unlisted::Deny || !self.denied.is_empty()
    }

    pub(crate) fn denies(&self, toleration: &Toleration) -> bool {
        self.denied.iter().any(|denied| overlap(denied, toleration))
    }

    /// Whether `toleration` is listed, or need not be. [`Self::denies`] beats this.
    pub(crate) fn allows(&self, toleration: &Toleration) -> bool {
        self.unlisted == Unlisted::Allow || is_listed(&self.allowed, toleration) || is_listed(&self.default, toleration)
    }
}

/// What becomes of a toleration that a policy does not list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Unlisted {
    /// It is admitted.
    #[default]
    Allow,
    /// It is refused.
    Deny,
}

/// Whether a rule takes effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// Pods are changed and refused.
    #[default]
    Enforce,
    /// Pods are admitted unchanged, with a warning.
    Warn,
}
