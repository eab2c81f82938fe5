//! Watches everything that can change what admission does to a pod.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use berth_cluster::{Client, Delta, Meta, Named, Object, Query, Reflector, Resource, watch};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, timeout_at};

use crate::reconciler::PolicyScope;
use crate::time::seconds;

/// Each resource, and how often to look for it if a cluster may lack it.
const POLICIES: [(Resource, Option<Duration>); 9] = [
    (Resource::NAMESPACES, None),
    (Resource::RUNTIME_CLASSES, None),
    (Resource::MUTATING_WEBHOOKS, None),
    (Resource::VALIDATING_WEBHOOKS, None),
    (Resource::VALIDATING_POLICIES, Some(seconds(600))),
    (Resource::VALIDATING_BINDINGS, Some(seconds(600))),
    (Resource::MUTATING_POLICIES, Some(seconds(600))),
    (Resource::MUTATING_BINDINGS, Some(seconds(600))),
    (Resource::PLACEMENT_POLICIES, Some(seconds(10))),
];

/// A resource that cannot be listed must not leave the cluster without a controller.
const FIRST_LIST_TIMEOUT: Duration = seconds(30);

pub(crate) fn policy_resources() -> [Resource; 9] {
    POLICIES.map(|(resource, _)| resource)
}

/// Lists the resources, and returns the changes that follow. Await it before the first probe, or a
/// change between the two would go unnoticed.
pub(crate) async fn policy_changes(client: &Client) -> impl Stream<Item = PolicyScope> + Unpin + use<> {
    // Kubernetes 1.34 serves mutating policies only as a beta.
    let betas = [Resource::MUTATING_POLICIES, Resource::MUTATING_BINDINGS];
    let betas = betas.map(|resource| (Resource { version: "v1beta1", ..resource }, Some(seconds(600))));
    let kinds = POLICIES.into_iter().chain(betas).map(|(resource, poll)| changes_of(client, resource, poll));
    stream::select_all(futures_util::future::join_all(kinds).await)
}

async fn changes_of(client: &Client, resource: Resource, poll: Option<Duration>) -> BoxStream<'static, PolicyScope> {
    let (query, hasher) = (Query::all(resource).metadata_only(), RandomState::new());
    let mut events = watch::<Object>(client, poll.into_iter().fold(query, Query::optional))
        .map(move |event| event.map(|object| Named::new(object, |object| digest(&hasher, resource, &object.metadata))));
    let (mut digests, give_up_at) = (Reflector::default(), Instant::now() + FIRST_LIST_TIMEOUT);
    while !digests.is_synced()
        && let Ok(Some(event)) = timeout_at(give_up_at, events.next()).await
    {
        digests.apply(event);
    }
    let scope = move |delta: Delta<Named<u64>>| match (resource, delta) {
        (_, Delta::Updated(old, new)) if old.value == new.value => None,
        (Resource::NAMESPACES, delta) => Some(PolicyScope::Namespace(delta.object().name.to_string())),
        (Resource::RUNTIME_CLASSES, delta) => Some(PolicyScope::RuntimeClass(delta.object().name.to_string())),
        _ => Some(PolicyScope::Cluster),
    };
    events.flat_map(move |event| stream::iter(digests.apply(event).into_iter().filter_map(scope))).boxed()
}

/// A number that changes with whatever could matter to admission, and not with an object's status.
fn digest(hasher: &RandomState, resource: Resource, meta: &Meta) -> u64 {
    match resource {
        Resource::NAMESPACES => hasher.hash_one((&meta.labels, &meta.annotations)),
        // It has neither a status nor a generation.
        Resource::RUNTIME_CLASSES => hasher.hash_one(meta.resource_version),
        _ => hasher.hash_one((&meta.uid, meta.generation)),
    }
}
