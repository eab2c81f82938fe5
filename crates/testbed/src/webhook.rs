//! Third-party admission webhooks that do what a test tells them.

use std::io;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};

use crate::https::{self, Body, json_response};
use crate::task::{Script, Task};
use crate::{Api, Ca, Kind, Object, Port, eventually, lock};

const MARKER_PATH: &str = "/marker";
const MARKER_LABEL: &str = "example.com/webhook-marker";

/// An admission request.
#[derive(Clone, Debug)]
pub struct Review {
    /// `CREATE`, `UPDATE` or `DELETE`.
    pub operation: String,
    /// Whether it is a dry run.
    pub dry_run: bool,
    /// The requester's name.
    pub user: String,
    /// The object; null on `DELETE`.
    pub object: Value,
}

/// A webhook's answer.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// Admit the object as it is.
    Allow,
    /// Admit this in its place. Only a mutating webhook may.
    Mutate(Value),
    /// Refuse it with a 403 and this message.
    Deny(String),
    /// Answer with HTTP 500, which leaves the outcome to the failure policy.
    Fail,
}

/// How a [`Webhook`] is to be registered. By default it sees the creation of every pod, and fails closed.
#[derive(Clone, Debug)]
#[must_use = "call `start`"]
pub struct WebhookBuilder {
    kind: &'static str,
    name: String,
    hook: Value,
}

impl WebhookBuilder {
    fn new(kind: &'static str, name: &str) -> Self {
        let hook = json!({
            "name": format!("{name}.example.com"),
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail", "timeoutSeconds": 30,
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["pods"], "operations": ["CREATE"]}],
        });
        Self { kind, name: name.to_owned(), hook }
    }

    /// Sets the operations that it sees.
    pub fn operations(mut self, operations: &[&str]) -> Self {
        self.hook["rules"][0]["operations"] = json!(operations);
        self
    }

    /// Sets the resources that it sees.
    pub fn resources(mut self, resources: &[&str]) -> Self {
        self.hook["rules"][0]["resources"] = json!(resources);
        self
    }

    /// Confines it to one namespace.
    pub fn namespace(self, name: &str) -> Self {
        self.set("namespaceSelector", json!({"matchLabels": {"kubernetes.io/metadata.name": name}}))
    }

    /// Sets `failurePolicy: Ignore`.
    pub fn fail_open(self) -> Self {
        self.set("failurePolicy", "Ignore")
    }

    /// Sets any other field of the webhook, such as `sideEffects` or `reinvocationPolicy`.
    ///
    /// The API no longer takes `sideEffects: Some`. For its effect, deny the reviews that are dry runs.
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.hook[field] = value.into();
        self
    }

    /// Serves `script` on loopback, registers it, and waits until the API server calls it.
    ///
    /// That takes dry runs on a config map, which the script never sees and which leave the pod counters alone.
    pub async fn start(self, api: &Api, script: impl FnMut(&Review) -> Verdict + Send + 'static) -> Webhook {
        let (ca, port) = (Ca::new(), Port::reserve());
        let client = |path| json!({"url": format!("https://{}{path}", port.address()), "caBundle": ca.bundle()});
        // The API server loads a configuration whole, so once it calls this twin it calls the real hook too.
        let marker = json!({
            "name": "marker.example.com", "clientConfig": client(MARKER_PATH),
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {MARKER_LABEL: port.number().to_string()}},
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": self.kind, "metadata": {"name": self.name},
            "webhooks": [marker, self.hook.merge(json!({"clientConfig": client("/")}))],
        });
        let handler = Handler { script: Script::new(script), reviews: Arc::default() };
        let mut webhook = Webhook { api: api.clone(), configuration, handler, server: None, ca, port };
        webhook.bring_up().await;
        api.create(&webhook.configuration).await;
        webhook.wait_until_registered(true).await;
        webhook
    }
}

/// A running webhook. Dropping it takes it down, but leaves it registered.
pub struct Webhook {
    api: Api,
    configuration: Value,
    handler: Handler,
    server: Option<Task>,
    ca: Ca,
    port: Port,
}

impl Webhook {
    /// A mutating webhook. The API server calls them in the order of their names.
    pub fn mutating(name: &str) -> WebhookBuilder {
        WebhookBuilder::new("MutatingWebhookConfiguration", name)
    }

    /// A validating webhook.
    pub fn validating(name: &str) -> WebhookBuilder {
        WebhookBuilder::new("ValidatingWebhookConfiguration", name)
    }

    /// Swaps the script. Nothing in the cluster shows that this happened.
    pub fn script(&self, script: impl FnMut(&Review) -> Verdict + Send + 'static) {
        self.handler.script.set(script);
    }

    /// The requests that the script has seen.
    pub fn reviews(&self) -> Vec<Review> {
        lock(&self.handler.reviews).clone()
    }

    /// Empties [`Self::reviews`], which would otherwise fill the memory in a long run.
    pub fn forget_reviews(&self) {
        lock(&self.handler.reviews).clear();
    }

    /// Closes its port and its connections.
    pub async fn take_down(&mut self) {
        if let Some(server) = self.server.take() {
            server.stop().await;
        }
    }

    /// Serves again, on the same port.
    pub async fn bring_up(&mut self) {
        self.take_down().await;
        let handler = self.handler.clone();
        let handle = move |request| std::future::ready(handler.answer(&request));
        self.server = Some(https::serve(&self.port, &self.ca.server(), handle).await);
    }

    /// Deletes its configuration, and waits until the API server no longer calls it.
    pub async fn remove(self) {
        self.api.delete(Kind::of(&self.configuration), self.configuration.name()).await;
        self.wait_until_registered(false).await;
    }

    async fn wait_until_registered(&self, wanted: bool) {
        let marked =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": "m"}});
        let marked = marked.label(MARKER_LABEL, &self.port.number().to_string());
        eventually("the API server has caught up with a webhook's configuration", async || {
            match self.api.create(&marked).dry_run().result().await {
                Err(error) if wanted && error.message.contains(MARKER_LABEL) => Ok(()),
                Ok(_) if !wanted => Ok(()),
                other => Err(format!("{other:?}")),
            }
        })
        .await;
    }
}

#[derive(Clone)]
struct Handler {
    script: Script<Review, Verdict>,
    reviews: Arc<Mutex<Vec<Review>>>,
}

impl Handler {
    fn answer(&self, http: &Request<Bytes>) -> io::Result<Response<Body>> {
        let mut request = serde_json::from_slice::<Value>(http.body())?["request"].take();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let review = Review {
            operation: text(&request["operation"]),
            dry_run: request["dryRun"] == true,
            user: text(&request["userInfo"]["username"]),
            object: request["object"].take(),
        };
        let verdict = if http.uri().path() == MARKER_PATH {
            Verdict::Deny(MARKER_LABEL.into())
        } else {
            lock(&self.reviews).push(review.clone());
            self.script.call(&review)
        };
        let response = match verdict {
            Verdict::Allow => json!({"allowed": true}),
            Verdict::Mutate(object) => {
                let patch = serde_json::to_vec(&json_patch::diff(&review.object, &object))?;
                json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)})
            }
            Verdict::Deny(message) => json!({"allowed": false, "status": {"code": 403, "message": message}}),
            Verdict::Fail => return Ok(json_response(500, &json!("the script says so"))),
        };
        let response = response.merge(json!({"uid": request["uid"]}));
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok(json_response(200, &review))
    }
}
