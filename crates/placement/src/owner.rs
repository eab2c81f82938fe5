//! Owner references, and the one definition of "owned by a DaemonSet".

use serde::{Deserialize, Serialize};

use crate::decode::nullable;

/// An owner reference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(deserialize_with = "nullable")]
    pub controller: bool,
    #[serde(deserialize_with = "nullable")]
    pub block_owner_deletion: bool,
}

impl Owner {
    /// The reference by which a DaemonSet controls its pods and revisions.
    pub fn daemon_set(name: &str, uid: &str) -> Self {
        let (api_version, kind) = ("apps/v1".to_owned(), "DaemonSet".to_owned());
        Self { api_version, kind, name: name.into(), uid: uid.into(), controller: true, block_owner_deletion: true }
    }

    /// The one of an object's `owners` that controls it.
    pub fn controller_among(owners: &[Self]) -> Option<&Self> {
        owners.iter().find(|owner| owner.controller)
    }

    /// The DaemonSet that controls an object with these `owners`, if one does.
    pub fn daemon_set_among(owners: &[Self]) -> Option<&Self> {
        Self::controller_among(owners).filter(|owner| owner.is_daemon_set())
    }

    /// Whether the owner is a native DaemonSet, and not another group's kind of that name.
    pub fn is_daemon_set(&self) -> bool {
        self.kind == "DaemonSet" && matches!(self.api_version.split_once('/'), Some(("apps" | "extensions", _)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_native_daemon_set_that_is_the_controller_counts() {
        for (api_version, kind, controller, expected) in [
            ("apps/v1", "DaemonSet", json!(true), true),
            ("extensions/v1beta1", "DaemonSet", json!(true), true),
            ("apps/v1", "DaemonSet", json!(null), false),
            ("apps.kruise.io/v1alpha1", "DaemonSet", json!(true), false),
            ("apps/v1", "ReplicaSet", json!(true), false),
        ] {
            let owners =
                json!([{"kind": "ConfigMap"}, {"apiVersion": api_version, "kind": kind, "controller": controller}]);
            assert_eq!(Owner::daemon_set_among(&Vec::deserialize(&owners).unwrap()).is_some(), expected, "{owners}");
        }
    }
}
