//! What admission makes of one workload's pod, whether the model or the API server said so.

use std::fmt;

use berth_placement::admission::{Added, Source};
use berth_placement::{Adjustment, Fit, Labels, NodeAffinity, Placement, Preference, Toleration};
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use crate::nodes::NodeIndex;
use crate::{Kind, NodeSet, Note};

/// Where a result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Berth's rules, applied to what was read.
    Model,
    /// The API server, by a dry run.
    Live,
}

/// Who puts something on a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The workload itself.
    Template,
    /// Either DaemonSet controller.
    DaemonSetController,
    /// An annotation, the plugins' configuration or a policy.
    Rule(Source),
    /// The RuntimeClass of this name.
    RuntimeClass(String),
    /// The plugin of that name.
    ExtendedResourceToleration,
    /// The plugin of that name.
    DefaultTolerationSeconds,
    /// Something that only a dry run shows, such as a webhook.
    Other,
}

impl Origin {
    /// Whether it gives nearly every pod the same tolerations, which seldom explain anything.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::DaemonSetController | Self::DefaultTolerationSeconds | Self::Rule(Source::TolerationPlugin)
        )
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Template => f.write_str("the template"),
            Self::DaemonSetController => f.write_str("the DaemonSet controller"),
            Self::Rule(source) => source.fmt(f),
            Self::RuntimeClass(name) => write!(f, "RuntimeClass {name}"),
            Self::ExtendedResourceToleration => f.write_str("ExtendedResourceToleration"),
            Self::DefaultTolerationSeconds => f.write_str("DefaultTolerationSeconds"),
            Self::Other => f.write_str("another admission step"),
        }
    }
}

/// As a stable `type`, the `name` of the annotation or object if there is one, and a `description`.
impl Serialize for Origin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, name) = match self {
            Self::Template => ("Template", None),
            Self::DaemonSetController => ("DaemonSetController", None),
            Self::Rule(Source::Annotation(key)) => ("Annotation", Some(*key)),
            Self::Rule(Source::Policy(name)) => ("PlacementPolicy", Some(name.as_str())),
            Self::Rule(Source::Reservations(_)) => ("PlacementPolicy", None),
            Self::Rule(Source::TolerationPlugin) => ("Plugin", Some("PodTolerationRestriction")),
            Self::Rule(_) => ("ClusterDefault", None),
            Self::RuntimeClass(name) => ("RuntimeClass", Some(name.as_str())),
            Self::ExtendedResourceToleration => ("Plugin", Some("ExtendedResourceToleration")),
            Self::DefaultTolerationSeconds => ("Plugin", Some("DefaultTolerationSeconds")),
            Self::Other => ("Other", None),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", kind)?;
        if let Some(name) = name {
            map.serialize_entry("name", name)?;
        }
        map.serialize_entry("description", &self.to_string())?;
        map.end()
    }
}

/// One entry of a pod's placement. It serializes as that field of a pod spec would.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Item {
    /// `spec.nodeName`.
    NodeName(String),
    /// One pair of `spec.nodeSelector`.
    NodeSelector(Labels),
    /// Required node affinity, which holds beside any other.
    NodeAffinity(NodeAffinity),
    /// A term of the preferred node affinity.
    PreferredNodeAffinity(Preference),
    /// A toleration.
    Toleration(Toleration),
    /// The loss of one of the template's tolerations.
    RemovedToleration(Toleration),
}

impl Item {
    pub(crate) fn selector(key: &str, value: &str) -> Self {
        Self::NodeSelector([(key, value)].into())
    }

    /// Every entry of `placement`.
    pub(crate) fn all(placement: &Placement) -> Vec<Self> {
        let name = placement.node_name.clone().map(Self::NodeName);
        let pairs = placement.node_selector.iter().map(|(key, value)| Self::selector(key, value));
        let affinity = placement.affinity.clone().map(Self::NodeAffinity);
        let tolerations = placement.tolerations.iter().cloned().map(Self::Toleration);
        name.into_iter().chain(pairs).chain(affinity).chain(tolerations).collect()
    }
}

impl From<Added> for Item {
    fn from(added: Added) -> Self {
        match added {
            Added::Selector { key, value } => Self::NodeSelector([(key, value)].into()),
            Added::Affinity(affinity) => Self::NodeAffinity(affinity),
            Added::Preference(preference) => Self::PreferredNodeAffinity(preference),
            Added::Toleration(toleration) => Self::Toleration(toleration),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeName(name) => write!(f, "nodeName {name}"),
            Self::NodeSelector(pair) => write!(f, "selector {}", berth_placement::format_labels(pair)),
            Self::NodeAffinity(affinity) => write!(f, "affinity {affinity}"),
            Self::PreferredNodeAffinity(preference) => write!(f, "preference {preference}"),
            Self::Toleration(toleration) => write!(f, "toleration {toleration}"),
            Self::RemovedToleration(toleration) => write!(f, "removal of toleration {toleration}"),
        }
    }
}

/// Something that the pod has and the template lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Addition {
    /// What it is.
    #[serde(flatten)]
    pub item: Item,
    /// Who adds it.
    pub origin: Origin,
}

/// The result of admitting one pod.
#[derive(Debug)]
pub(crate) struct Admission {
    pub method: Method,
    /// The admitted pod's placement.
    pub placement: Placement,
    /// Selectors that hold beside `placement`'s, for a daemon pod whose pin hides the template's.
    pub extra_selectors: Placement,
    pub additions: Vec<Addition>,
    pub refusals: Vec<Note>,
    /// What was not known, and so keeps the result from being certain.
    pub unknowns: Vec<Note>,
    pub warnings: Vec<Note>,
}

impl Admission {
    /// Whether the pod is admitted, or `None` if that is not known.
    pub(crate) fn verdict(&self) -> Option<bool> {
        if self.refusals.is_empty() { self.unknowns.is_empty().then_some(true) } else { Some(false) }
    }

    /// Where the admitted pod may start.
    pub(crate) fn nodes(&self, kind: Kind, index: &NodeIndex) -> NodeSet {
        if !self.refusals.is_empty() {
            return index.none();
        }
        let mut nodes = nodes_for(kind, &self.placement, index);
        nodes.intersect(&index.selected(&self.extra_selectors));
        nodes
    }
}

/// A daemon pod after `seen`, as an [`Admission`]'s `placement` and `extra_selectors`.
pub(crate) fn adjusted(template: &Placement, seen: &Adjustment) -> (Placement, Placement) {
    let Adjustment { node_name, node_selector, affinity, .. } = seen.clone();
    (
        seen.applied_to(template).tolerant().clone(),
        Placement { node_name, node_selector, affinity, tolerations: Vec::new() },
    )
}

/// Whether `NoSchedule` taints do not apply to the pod: it names its node, so no scheduler or controller looks at them.
pub(crate) fn skips_scheduler(kind: Kind, placement: &Placement) -> bool {
    kind != Kind::DaemonSet && placement.node_name.is_some()
}

/// Where a pod of `kind` with this placement may start.
pub(crate) fn nodes_for(kind: Kind, placement: &Placement, index: &NodeIndex) -> NodeSet {
    if !skips_scheduler(kind, placement) {
        return index.eligible(placement);
    }
    let mut nodes = index.none();
    let named = placement.node_name.as_deref().and_then(|name| index.get(name));
    if let Some(node) = named.filter(|node| placement.fit(node) != Fit::Excluded) {
        nodes.insert(&node.name);
    }
    nodes
}
