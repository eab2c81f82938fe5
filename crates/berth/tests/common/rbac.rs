//! Users with exactly the permissions that a component asks for.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::rbac::Permission;
use berth_testbed::*;

/// One verb, as RBAC grants it. An empty namespace or name means any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grant {
    pub(crate) namespace: String,
    pub(crate) group: String,
    pub(crate) resource: String,
    pub(crate) name: String,
    pub(crate) verb: String,
}

/// The narrowest grants that give these permissions. The chart's roles hold exactly these: see `chart/roles.rs`.
pub(crate) fn grants(permissions: impl IntoIterator<Item = Permission>) -> BTreeSet<Grant> {
    let each = |Permission { verbs, resource, subresource, object }| {
        let (namespace, name) = object.map(|object| (object.namespace, object.name)).unwrap_or_default();
        verbs.into_iter().map(move |verb| Grant {
            namespace: namespace.clone(),
            group: resource.group.into(),
            resource: [Some(resource.plural), subresource].into_iter().flatten().collect::<Vec<_>>().join("/"),
            // RBAC sees no name on a create.
            name: if verb == "create" { String::new() } else { name.clone() },
            verb: verb.into(),
        })
    };
    permissions.into_iter().flat_map(each).collect()
}

/// A user with these permissions and no others.
pub(crate) async fn user_with(
    cluster: &Cluster,
    name: &str,
    permissions: impl IntoIterator<Item = Permission>,
) -> User {
    let mut rules = BTreeMap::<String, Vec<Value>>::new();
    for Grant { namespace, group, resource, name, verb } in grants(permissions) {
        let names = (!name.is_empty()).then_some([name]);
        let rule = json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": [verb]});
        rules.entry(namespace).or_default().push(rule);
    }
    cluster.grant(name, rules.remove("").unwrap_or_default().into()).await;
    let user = cluster.user(name, &["system:authenticated"]);
    for (namespace, rules) in rules {
        let role = format!("test-{:08x}", fastrand::u32(..));
        let metadata = json!({"namespace": namespace, "name": role});
        let rbac = |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata});
        let binding = json!({"roleRef": {"kind": "Role", "name": role}, "subjects": [{"kind": "User", "name": name}]});
        cluster.api().create(rbac("Role").merge(json!({"rules": rules}))).await;
        cluster.api().create(rbac("RoleBinding").merge(binding)).await;
        let attributes = json!({
            "namespace": namespace, "group": rules[0]["apiGroups"][0], "resource": rules[0]["resources"][0],
            "name": rules[0]["resourceNames"][0], "verb": rules[0]["verbs"][0],
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        });
        eventually_eq("the role holds", true, async || user.api().create(&review).await["status"]["allowed"].take())
            .await;
    }
    user
}
