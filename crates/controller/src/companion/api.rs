//! The calls that concern one DaemonSet, under the rate limit and only while leading.

use std::cell::RefCell;

use berth_cluster::lease::Permit;
use berth_cluster::{ApiError, Client, Pager, Patch, Query, RateLimit, Request, Resource};
use berth_placement::companion::{Parts, Signal};
use berth_placement::format_labels;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::RewriteError;
use crate::records::{DaemonSet, Key, Pod, Revision};

/// A DaemonSet as the API server gave it.
pub(super) struct Fetched {
    pub(super) set: DaemonSet,
    pub(super) raw: Value,
}

impl Fetched {
    pub(super) fn template(&self) -> &Value {
        &self.raw["spec"]["template"]
    }

    pub(super) fn parts(&self) -> Result<Parts, RewriteError> {
        Ok(Parts::of(self.template())?)
    }
}

pub(super) struct Api {
    client: Client,
    permit: Permit,
    limit: RefCell<RateLimit>,
}

impl Api {
    pub(super) fn new(client: &Client, permit: Permit, limit: RateLimit) -> Self {
        Self { client: client.clone(), permit, limit: limit.into() }
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        self.paced(self.client.call(request)).await
    }

    /// Awaits `call`, which makes one request, once it may be sent.
    async fn paced<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        let ready_at = || self.limit.borrow().ready_at();
        while ready_at() > Instant::now() {
            sleep_until(ready_at()).await;
        }
        self.limit.borrow_mut().take();
        if !self.permit.is_valid() {
            return Err(ApiError::Transport("not leading".into()));
        }
        let reply = call.await;
        if let Err(ApiError::Status(status)) = &reply {
            self.limit.borrow_mut().pause(status.retry_after.unwrap_or_default());
        }
        reply
    }

    /// Like [`Self::call`], for a write to an object that may just as well be gone.
    pub(super) async fn call_if_present(&self, request: Request) -> Result<(), ApiError> {
        match self.call::<IgnoredAny>(request).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, query: Query) -> Result<Vec<T>, ApiError> {
        let (mut pager, mut items) = (Pager::new(query), Vec::new());
        while !pager.is_done()
            && let Some(page) = self.paced(pager.next(&self.client)).await?
        {
            if let Some(unreadable) = page.unreadable.into_iter().next() {
                return Err(ApiError::Decode(unreadable));
            }
            items.extend(page.items);
        }
        Ok(items)
    }

    /// Sends a request whose answer is a DaemonSet.
    pub(super) async fn fetch(&self, request: Request) -> Result<Fetched, ApiError> {
        let raw: Value = self.call(request).await?;
        Ok(Fetched { set: DaemonSet::deserialize(&raw)?, raw })
    }

    pub(super) async fn get(&self, namespace: &str, name: &str) -> Result<Fetched, ApiError> {
        self.fetch(Request::get(Resource::DAEMON_SETS, Some(namespace), name)).await
    }

    /// The live pods of `set`, among those that `narrow` selects.
    pub(super) async fn pods(&self, set: &DaemonSet, narrow: impl Fn(Query) -> Query) -> Result<Vec<Pod>, ApiError> {
        let mut pods: Vec<Pod> = self.list(narrow(Query::all(Resource::PODS).within(Some(&set.key.namespace)))).await?;
        pods.retain(|pod| set.is(&pod.controller) && pod.is_live());
        Ok(pods)
    }

    /// The revisions that the selector of `set` may match, whoever controls them.
    pub(super) async fn revisions(&self, set: &DaemonSet) -> Result<Vec<Revision>, ApiError> {
        let query = Query::all(Resource::REVISIONS).within(Some(&set.key.namespace));
        self.list(query.labels(&format_labels(&set.selector.match_labels))).await
    }

    pub(super) async fn delete_revision(&self, Revision { key, name, .. }: &Revision) -> Result<(), ApiError> {
        let Key { namespace, uid } = key;
        self.call_if_present(Request::delete(Resource::REVISIONS, Some(namespace), name, &json!({"uid": uid.0}))).await
    }
}

/// A patch to `set` that the hook knows by its field manager.
pub(super) fn signalled(set: &DaemonSet, signal: &Signal, kind: Patch, patch: &Value) -> Request {
    Request::patch(Resource::DAEMON_SETS, Some(&set.key.namespace), &set.name, kind, patch)
        .param("fieldManager", &signal.to_string())
}
