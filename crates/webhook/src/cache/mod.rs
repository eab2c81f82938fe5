//! Namespaces, nodes and policies, kept current by watches.

mod policy;
mod state;

use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use berth_cluster::{
    ApiError, Client, Event, Named, Object, Query, Reflector, Request, Resource, Unreadable, watch, watch_protobuf,
};
use berth_placement::admission::Namespace;
use berth_placement::installation::Coverage;
use berth_placement::policy::Policy;
use berth_placement::{Node, NodeSpec};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::sync::watch::{Receiver, Sender};

pub(crate) use state::{Scope, State, StoredPolicy};

use crate::metrics::Metrics;
use crate::review::Failure;

const WATCHES: usize = 3;
/// How often to look for the PlacementPolicy CRD while it is not installed.
const CRD_POLL: Duration = Duration::from_secs(2);
/// Short enough that the requester hears our explanation before the hook times out.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Cache {
    client: Client,
    metrics: Metrics,
    state: RwLock<State>,
    /// How many watches have finished their first list.
    listed: Sender<usize>,
    /// Signals that some policy's status may be out of date.
    pub(crate) changed: Notify,
}

impl Cache {
    pub(crate) fn new(client: Client, metrics: Metrics) -> Self {
        Self { client, metrics, state: RwLock::default(), listed: Sender::new(0), changed: Notify::new() }
    }

    pub(crate) fn is_synced(&self) -> bool {
        *self.listed.borrow() == WATCHES
    }

    pub(crate) async fn synced(&self) {
        _ = self.listed.subscribe().wait_for(|listed| *listed == WATCHES).await;
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn policies_for(&self, namespace: &Namespace) -> Vec<Arc<Policy>> {
        self.read().policies_for(namespace)
    }

    /// A namespace and its policies. One that was made a moment ago is read from the API server.
    pub(crate) async fn scope(&self, name: &str) -> Result<Arc<Scope>, Failure> {
        {
            let state = self.read();
            if let Some(scope) = state.scopes.get(name) {
                return state.check(scope).map(|()| Arc::clone(scope));
            }
        }
        let namespace = self.get(Resource::NAMESPACES, name).await?.map(parse_namespace);
        let namespace = namespace.ok_or_else(|| Failure::NoNamespace(name.to_owned()))?;
        let state = self.read();
        let scope = Scope { policies: state.policies_for(&namespace), namespace: Arc::new(namespace) };
        state.check(&scope).map(|()| Arc::new(scope))
    }

    /// A node, if it exists. One that joined a moment ago is read from the API server.
    pub(crate) async fn node(&self, name: &str) -> Result<Option<Arc<Node>>, Failure> {
        if let Some(node) = self.read().nodes.get(name) {
            return Ok(Some(Arc::clone(node)));
        }
        Ok(self.get(Resource::NODES, name).await?.map(|node: Object<NodeSpec>| Arc::new(node.into())))
    }

    /// The answer is not cached: it could overwrite a newer one from the watch.
    async fn get<T: DeserializeOwned>(&self, resource: Resource, name: &str) -> Result<Option<T>, Failure> {
        // Without a name, the path would be that of the whole collection.
        if name.is_empty() { Ok(None) } else { self.look_up(resource, Request::get(resource, None, name)).await }
    }

    /// Makes an API call while a review waits. `None` means not found.
    pub(crate) async fn look_up<T: DeserializeOwned>(
        &self,
        resource: Resource,
        request: Request,
    ) -> Result<Option<T>, Failure> {
        self.metrics.lookups.get_or_create(&[("resource", resource.plural)]).inc();
        // Boxed, so that the future of every other review stays small.
        let answer = Box::pin(tokio::time::timeout(LOOKUP_TIMEOUT, self.client.call(request))).await;
        match answer.unwrap_or_else(|_| Err(ApiError::timed_out())) {
            Ok(object) => Ok(Some(object)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(Failure::Lookup(resource.plural, error)),
        }
    }

    /// Runs the watches.
    pub(crate) async fn follow(self: Arc<Self>, coverage: Receiver<Coverage>) -> Infallible {
        let namespaces = watch(&self.client, Query::all(Resource::NAMESPACES).metadata_only());
        let nodes = watch_protobuf(&self.client, Query::all(Resource::NODES));
        let policies = watch(&self.client, Query::all(Resource::PLACEMENT_POLICIES).optional(CRD_POLL));
        // An unreadable namespace or node is left out, so that a review looks it up and fails with the cause.
        tokio::select! {
            never = self.reflect(namespaces, parse_namespace, |_| None, State::set_namespace) => never,
            never = self.reflect(nodes, |node: Object<NodeSpec>| node.into(), |_| None, State::set_node) => never,
            never = self.reflect(policies, policy::parse, |object| Some(policy::stand_in(object)), State::set_policy) => never,
            never = self.copy(coverage) => never,
        }
    }

    async fn copy(&self, mut coverage: Receiver<Coverage>) -> Infallible {
        while coverage.changed().await.is_ok() {
            let current = coverage.borrow_and_update().clone();
            self.state.write().unwrap_or_else(PoisonError::into_inner).set_coverage(current);
            self.changed.notify_one();
        }
        std::future::pending().await
    }

    /// Keeps one collection in the state. During a relist, the old entries go on being served.
    async fn reflect<Spec, Status, T>(
        &self,
        mut events: BoxStream<'static, Event<Object<Spec, Status>>>,
        parse: fn(Object<Spec, Status>) -> T,
        stand_in: fn(Unreadable) -> Option<T>,
        set: fn(&mut State, String, Option<Arc<T>>) -> bool,
    ) -> Infallible {
        let (mut reflector, mut has_listed) = (Reflector::default(), false);
        while let Some(event) = events.next().await {
            let event = event.map(|object| Named::new(object, |object| Some(Arc::new(parse(object)))));
            let event = event.or_else(|object| Named {
                name: object.meta.name.as_str().into(),
                version: object.meta.resource_version,
                value: stand_in(object).map(Arc::new),
            });
            for delta in reflector.apply(event) {
                let (name, value) = (delta.object().name.to_string(), delta.new().and_then(|new| new.value.clone()));
                if set(&mut self.state.write().unwrap_or_else(PoisonError::into_inner), name, value) {
                    self.changed.notify_one();
                }
            }
            if reflector.is_synced() && !std::mem::replace(&mut has_listed, true) {
                self.listed.send_modify(|listed| *listed += 1);
            }
            // Reviews share this thread, and must not wait for a whole page of a list.
            tokio::task::coop::consume_budget().await;
        }
        std::future::pending().await
    }
}

pub(crate) fn parse_namespace(Object { metadata, .. }: Object) -> Namespace {
    Namespace::new(metadata.name, metadata.labels, &metadata.annotations)
}
