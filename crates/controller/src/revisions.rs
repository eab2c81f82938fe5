//! What both modes need to know of a DaemonSet's ControllerRevisions.

use std::borrow::Borrow;

use berth_cluster::{Request, Resource};
use berth_placement::rollout::RECORD_ANNOTATION;
use serde_json::json;

use crate::objects::{ControllerRef, DaemonSet, HASH_LABEL, PROBE_ANNOTATION, Revision, Template};

/// Whether `set` controls the revision, or may adopt it.
pub(crate) fn is_claimed_by(set: &DaemonSet, revision: &Revision) -> bool {
    set.is(&revision.controller)
        || (revision.controller == ControllerRef::None && set.selector.matches(&revision.labels))
}

/// The current revision among `revisions`: the one with the template's data and the highest number.
pub(crate) fn current<'a, R: Borrow<Revision>>(
    set: &DaemonSet,
    revisions: impl IntoIterator<Item = &'a R>,
) -> Option<&'a R> {
    let matching = revisions.into_iter().filter(|&own| own.borrow().fingerprint == set.template.fingerprint);
    matching.max_by_key(|&own| (own.borrow().number, &own.borrow().name))
}

/// How a new revision takes its place among the others.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// It is the DaemonSet's, with this number, and named for its hash.
    Owned { number: i64 },
    /// It has no owner and no number, for the stock controller to adopt.
    Orphan,
}

/// The request that creates a revision of `template`.
pub(crate) fn create(set: &DaemonSet, template: &Template, hash: &str, role: Role) -> Request {
    let mut labels = set.template.pods.labels();
    labels.insert(HASH_LABEL, hash);
    let mut annotations = set.annotations.clone();
    annotations.retain(|key, _| ![PROBE_ANNOTATION, RECORD_ANNOTATION].contains(&key));
    let mut metadata = json!({"labels": labels, "annotations": annotations});
    let number = match role {
        Role::Owned { number } => {
            (metadata["name"], metadata["ownerReferences"]) = (json!(set.revision_name(hash)), json!([set.owner()]));
            number
        }
        Role::Orphan => {
            metadata["generateName"] = json!(set.revision_name(""));
            0
        }
    };
    // The server stores `data` as it is sent, and the stock controller compares it byte for byte.
    let body = format!(r#"{{"metadata":{metadata},"revision":{number},"data":{}}}"#, template.data);
    Request::create_verbatim(Resource::REVISIONS, Some(&set.key.namespace), body)
}

/// The request that deletes this very revision.
pub(crate) fn delete(Revision { key, name, .. }: &Revision) -> Request {
    Request::delete(Resource::REVISIONS, Some(&key.namespace), name, &json!({"uid": key.uid.0}))
}
