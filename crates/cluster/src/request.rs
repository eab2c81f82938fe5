//! Requests to the API server, as plain data.

use bytes::Bytes;
use http::Method;
use serde::Serialize;
use serde_json::Value;

use crate::Resource;
use crate::resource::escape;

const JSON: &str = "application/json";
pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// How the API server applies a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    /// RFC 6902.
    Json,
    /// RFC 7386: lists are replaced whole.
    Merge,
    /// Kubernetes' own: keyed lists are merged.
    Strategic,
}

/// One API call. `namespace` is `None` for cluster-scoped resources.
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) query: String,
    pub(crate) accept: &'static str,
    pub(crate) content_type: &'static str,
    pub(crate) body: Bytes,
}

impl Request {
    /// Reads any path.
    pub fn path(path: impl Into<String>) -> Self {
        let (query, body) = (String::new(), Bytes::new());
        Self { method: Method::GET, path: path.into(), query, accept: JSON, content_type: JSON, body }
    }

    /// Reads an object.
    pub fn get(resource: Resource, namespace: Option<&str>, name: &str) -> Self {
        Self::path(format!("{}/{}", resource.path(namespace), escape(name)))
    }

    /// Reads a collection that is small enough for one answer.
    pub fn list(resource: Resource, namespace: Option<&str>) -> Self {
        Self::path(resource.path(namespace))
    }

    /// Creates an object.
    pub fn create(resource: Resource, namespace: Option<&str>, object: &impl Serialize) -> Self {
        // Only a map with keys that are not text fails to encode, and API objects have none.
        Self::create_verbatim(resource, namespace, serde_json::to_string(object).unwrap_or_default())
    }

    /// Creates an object from exactly this JSON text.
    pub fn create_verbatim(resource: Resource, namespace: Option<&str>, json: String) -> Self {
        Self { method: Method::POST, body: json.into(), ..Self::path(resource.path(namespace)) }
    }

    /// Replaces an object, provided that its `resourceVersion` is current.
    pub fn replace(resource: Resource, namespace: Option<&str>, name: &str, object: &Value) -> Self {
        Self { method: Method::PUT, body: object.to_string().into(), ..Self::get(resource, namespace, name) }
    }

    /// Patches an object.
    pub fn patch(resource: Resource, namespace: Option<&str>, name: &str, kind: Patch, patch: &Value) -> Self {
        let content_type = match kind {
            Patch::Json => "application/json-patch+json",
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
        };
        let body = patch.to_string().into();
        Self { method: Method::PATCH, content_type, body, ..Self::get(resource, namespace, name) }
    }

    /// Deletes an object, provided that its `uid` or `resourceVersion` is as `preconditions` say.
    /// The answer holds no more than its metadata.
    pub fn delete(resource: Resource, namespace: Option<&str>, name: &str, preconditions: &Value) -> Self {
        let body = serde_json::json!({"preconditions": preconditions}).to_string().into();
        Self { method: Method::DELETE, accept: METADATA, body, ..Self::get(resource, namespace, name) }
    }

    /// Evicts a pod, which is a deletion that disruption budgets may refuse. `preconditions` are as for [`Self::delete`].
    pub fn evict(namespace: &str, name: &str, preconditions: &Value) -> Self {
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name},
            "deleteOptions": {"preconditions": preconditions},
        });
        let pod = Self::get(Resource::PODS, Some(namespace), name);
        Self { method: Method::POST, body: eviction.to_string().into(), ..pod }.subresource("eviction")
    }

    /// Aims at a subresource such as `status`.
    pub fn subresource(mut self, name: &'static str) -> Self {
        self.path = format!("{}/{name}", self.path);
        self
    }

    /// Adds a query parameter.
    pub fn param(mut self, name: &'static str, value: &str) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        self.query = format!("{}{separator}{name}={}", self.query, escape(value));
        self
    }

    /// Asks for the answer in protobuf.
    pub fn protobuf(self) -> Self {
        Self { accept: crate::protobuf::ACCEPT, ..self }
    }

    /// Runs admission and validation, and stores nothing.
    pub fn dry_run(self) -> Self {
        self.param("dryRun", "All")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_parameters_stay_text() {
        let request = Request::get(Resource::DAEMON_SETS, Some("a/b"), "x?watch=1").param("labelSelector", "a=b&c");
        assert_eq!(request.path, "/apis/apps/v1/namespaces/a%2Fb/daemonsets/x%3Fwatch%3D1");
        assert_eq!(request.dry_run().query, "?labelSelector=a%3Db%26c&dryRun=All");
    }
}
