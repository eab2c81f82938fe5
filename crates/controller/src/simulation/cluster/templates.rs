//! The few templates that the DaemonSets switch between, each decoded once.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use berth_placement::companion::{Edit, TemplateDigest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::admission::Policy;
use super::node::{FAST_DISK_LABEL, NodeSpec, TAINT_KEY, TaintEffect};
use crate::objects::DaemonSet;

pub(crate) const IMAGES: u8 = 4;
pub(super) const NAMESPACES: [&str; 2] = ["orchard", "meadow"];
/// Each DaemonSet's name, and its place in [`NAMESPACES`].
pub(super) const SETS: [(&str, usize); 3] = [("agent", 0), ("proxy", 0), ("logs", 1)];

/// The user's part of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Variant {
    /// Pods of image 0 do not become ready until the cluster recovers.
    pub(crate) image: u8,
    pub(crate) needs_fast_disk: bool,
    pub(crate) tolerates_taint: bool,
}

impl Variant {
    pub(crate) fn selects(self, node: NodeSpec) -> bool {
        !self.needs_fast_disk || node.has_fast_disk
    }

    /// The effect of the node's taint, unless this template or the policy tolerates it.
    pub(crate) fn untolerated(self, policy: Policy, node: NodeSpec) -> Option<TaintEffect> {
        node.taint.filter(|_| !self.tolerates_taint && !policy.tolerates_taint())
    }

    pub(crate) fn may_start(self, policy: Policy, node: NodeSpec) -> bool {
        self.selects(node) && policy.selects(node) && self.untolerated(policy, node).is_none()
    }

    pub(crate) fn may_stay(self, policy: Policy, node: NodeSpec) -> bool {
        self.selects(node) && policy.selects(node) && self.untolerated(policy, node) != Some(TaintEffect::NoExecute)
    }

    /// Whether a pod could start or stay on the node under the policy `before`, and not under the one `after`.
    pub(crate) fn is_narrowed(self, before: Policy, after: Policy, node: NodeSpec) -> bool {
        [Self::may_start, Self::may_stay].iter().any(|may| may(self, before, node) && !may(self, after, node))
    }
}

/// A DaemonSet with one template.
pub(crate) struct Manifest {
    pub(crate) set: DaemonSet,
    pub(crate) template: Value,
    pub(crate) digest: TemplateDigest,
}

/// By DaemonSet, the user's part, and the policy that companion mode has written in.
pub(crate) struct Templates(BTreeMap<(usize, Variant, Policy), OnceCell<Manifest>>);

impl Templates {
    pub(crate) fn new() -> Self {
        let variant =
            |bits: u8| Variant { image: bits >> 2, needs_fast_disk: bits & 1 == 1, tolerates_taint: bits & 2 == 2 };
        let owns = (0..SETS.len()).flat_map(|set| (0..IMAGES << 2).map(move |bits| (set, variant(bits))));
        let keys = owns.flat_map(|(set, variant)| Policy::all().map(move |edit| (set, variant, edit)));
        Self(keys.map(|key| (key, OnceCell::new())).collect())
    }

    pub(crate) fn get(&self, set: usize, variant: Variant, edit: Policy) -> &Manifest {
        self.0[&(set, variant, edit)].get_or_init(|| manifest(set, variant, edit))
    }
}

fn manifest(set: usize, variant: Variant, edit: Policy) -> Manifest {
    let (name, namespace) = SETS[set];
    let mut spec = json!({"containers": [{"image": variant.image}]});
    if variant.needs_fast_disk {
        spec["nodeSelector"] = json!({FAST_DISK_LABEL: ""});
    }
    if variant.tolerates_taint {
        spec["tolerations"] = json!([{"key": TAINT_KEY, "operator": "Exists"}]);
    }
    let labels = json!({"app": name});
    let template = Edit::from(&edit.adjustment()).applied_to(&json!({"metadata": {"labels": labels}, "spec": spec}));
    let object = json!({
        "metadata": {"namespace": NAMESPACES[namespace], "name": name, "uid": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    Manifest { set: DaemonSet::deserialize(object).unwrap(), digest: TemplateDigest::of(&template), template }
}
