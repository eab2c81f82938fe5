//! The few templates that a simulated DaemonSet switches between, decoded once.

use std::collections::BTreeMap;

use berth_placement::Node;
use serde_json::json;

use crate::objects::DaemonSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Variant {
    /// Pods of image 0 do not become ready during the storm.
    pub(super) image: u8,
    pub(super) needs_fast_disk: bool,
    pub(super) tolerates_fence: bool,
}

pub(super) const IMAGES: u8 = 4;

impl Variant {
    pub(super) fn selects(self, node: &Node) -> bool {
        !self.needs_fast_disk || node.labels.contains_key("fast")
    }
}

pub(super) struct Templates(BTreeMap<Variant, DaemonSet>);

impl Templates {
    pub(super) fn new() -> Self {
        let variant =
            |bits: u8| Variant { image: bits >> 2, needs_fast_disk: bits & 1 == 1, tolerates_fence: bits & 2 == 2 };
        Self((0..IMAGES << 2).map(variant).map(|variant| (variant, daemon_set(variant))).collect())
    }

    pub(super) fn get(&self, variant: Variant) -> &DaemonSet {
        &self.0[&variant]
    }

    pub(super) fn variant_of(&self, set: &DaemonSet) -> Variant {
        *self.0.iter().find(|(_, own)| own.template.fingerprint == set.template.fingerprint).unwrap().0
    }
}

fn daemon_set(variant: Variant) -> DaemonSet {
    let spec = json!({
        "containers": [{"image": variant.image}],
        "nodeSelector": variant.needs_fast_disk.then(|| json!({"fast": ""})),
        "tolerations": variant.tolerates_fence.then(|| json!([{"key": "fence", "operator": "Exists"}])),
    });
    let labels = json!({"app": "agent"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    serde_json::from_value(json!({"metadata": {"namespace": "orchard", "name": "agent", "uid": "set"}, "spec": spec}))
        .unwrap()
}
