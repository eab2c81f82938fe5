//! Admission's edits as a JSON patch.
//!
//! The patch appends and removes single entries, and never writes back a list that the pod had, so
//! fields that this version does not know survive.

use serde::Serialize;
use serde_json::{Value, json};

use super::Pod;
use super::pod::AffinityParent;
use crate::affinity::REQUIRED;
use crate::policy::{REQUESTER_ANNOTATION, Requester};
use crate::{Labels, NodeAffinity, Toleration};

const NODE_AFFINITY: &str = "/spec/affinity/nodeAffinity";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// One step of an RFC 6902 patch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names are the RFC's")]
pub enum PatchOperation {
    Add { path: String, value: Value },
    Remove { path: String },
}

impl Pod {
    /// The patch that turns this Pod object into `mutated`, which [`super::Rules::mutate`] made of it.
    pub fn patch_to(&self, mutated: &Self) -> Vec<PatchOperation> {
        let (before, after) = (&self.placement, &mutated.placement);
        let mut patch = Patch::default();
        patch.selector(&before.node_selector, &after.node_selector);
        patch.tolerations(&before.tolerations, &after.tolerations);
        patch.affinity(self, mutated);
        patch.requester_record(self, mutated.requester_record.as_deref());
        patch.0
    }

    /// A copy of only what [`Self::patch_to`] compares.
    pub fn before_mutation(&self) -> Self {
        Self {
            placement: self.placement.clone(),
            preferences: self.preferences.clone(),
            requester_record: self.requester_record.clone(),
            requester: Requester::default(),
            labels: Labels::new(),
            ..*self
        }
    }
}

#[derive(Default)]
struct Patch(Vec<PatchOperation>);

impl Patch {
    fn add(&mut self, path: impl Into<String>, value: Value) {
        self.0.push(PatchOperation::Add { path: path.into(), value });
    }

    /// An empty list may be absent or null, so it is set whole.
    fn append(&mut self, path: &str, was_empty: bool, items: &[impl Serialize]) {
        if was_empty && !items.is_empty() {
            return self.add(path, json!(items));
        }
        for item in items {
            self.add(format!("{path}/-"), json!(item));
        }
    }

    fn selector(&mut self, before: &Labels, after: &Labels) {
        if before.is_empty() && !after.is_empty() {
            return self.add("/spec/nodeSelector", json!(after));
        }
        for (key, value) in after.iter().filter(|(key, _)| !before.contains_key(key)) {
            self.add(format!("/spec/nodeSelector/{}", escaped(key)), json!(value));
        }
    }

    fn tolerations(&mut self, before: &[Toleration], after: &[Toleration]) {
        let mut kept = 0;
        for own in before {
            if after.get(kept) == Some(own) {
                kept += 1;
            } else {
                self.0.push(PatchOperation::Remove { path: format!("/spec/tolerations/{kept}") });
            }
        }
        self.append("/spec/tolerations", before.is_empty(), &after[kept..]);
    }

    fn affinity(&mut self, before: &Pod, after: &Pod) {
        let preferred = after.preferences.get(before.preferences.len()..).unwrap_or_default();
        let mut kinds = json!({});
        match (&before.placement.affinity, &after.placement.affinity) {
            (_, None) => {}
            (Some(before), Some(after)) => self.terms(before, after),
            (None, Some(new)) if before.affinity_parent == AffinityParent::NodeAffinity => {
                self.add(format!("{NODE_AFFINITY}/{REQUIRED}"), json!(new));
            }
            (None, Some(new)) => kinds[REQUIRED] = json!(new),
        }
        if before.affinity_parent == AffinityParent::NodeAffinity {
            return self.append(&format!("{NODE_AFFINITY}/{PREFERRED}"), before.preferences.is_empty(), preferred);
        }
        if !preferred.is_empty() {
            kinds[PREFERRED] = json!(preferred);
        }
        match before.affinity_parent {
            _ if kinds == json!({}) => {}
            AffinityParent::Spec => self.add("/spec/affinity", Value::from_iter([("nodeAffinity", kinds)])),
            _ => self.add(NODE_AFFINITY, kinds),
        }
    }

    fn terms(&mut self, before: &NodeAffinity, after: &NodeAffinity) {
        let terms = format!("{NODE_AFFINITY}/{REQUIRED}/nodeSelectorTerms");
        for (index, (before, after)) in before.terms.iter().zip(&after.terms).enumerate() {
            let own = before.match_expressions.len();
            let gained = after.match_expressions.get(own..).unwrap_or_default();
            self.append(&format!("{terms}/{index}/matchExpressions"), own == 0, gained);
        }
        self.append(&terms, false, after.terms.get(before.terms.len()..).unwrap_or_default());
    }

    fn requester_record(&mut self, before: &Pod, after: Option<&str>) {
        if before.requester_record.as_deref() == after {
            return;
        }
        let path = format!("/metadata/annotations/{}", escaped(REQUESTER_ANNOTATION));
        match after {
            None => self.0.push(PatchOperation::Remove { path }),
            Some(record) if before.has_annotations => self.add(path, json!(record)),
            Some(record) => self.add("/metadata/annotations", json!({REQUESTER_ANNOTATION: record})),
        }
    }
}

fn escaped(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}
