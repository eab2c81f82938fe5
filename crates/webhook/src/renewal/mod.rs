//! TLS with no other component: the replicas keep their certificates in a Secret, renew them, and write them to
//! the `caBundle` of their own webhook configurations.
//!
//! There is no leader. Every replica does the same, and every write is conditional on the version that it read.

mod certificates;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::rbac::Permission;
use berth_cluster::{ApiError, Client, Object, Patch, Query, Request, Resource, watch};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep, timeout};

use self::certificates::{ServingCertificate, StoredCertificates};
use crate::manifests::NAME;
use crate::reload::Current;

const SECRETS: Resource = Resource::new("", "v1", "secrets");
const CONFIGURATIONS: [Resource; 2] = [Resource::MUTATING_WEBHOOKS, Resource::VALIDATING_WEBHOOKS];
const ENTRY: &str = "keyring.json";

const RETRY: Duration = Duration::from_secs(2);
/// The longest wait between checks. Timers stop while a machine is suspended, but certificates go on ageing.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// A Secret in which the webhook keeps certificates of its own making.
///
/// The Secret must exist: whoever may create one can have it filled with any service account's token.
#[derive(Clone, Debug)]
pub struct TlsSecret {
    /// The Secret's namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The DNS name or IP address at which the API server calls the webhook.
    pub host: String,
    /// How long a new certificate lasts.
    pub lifetime: Duration,
}

impl TlsSecret {
    /// The RBAC permissions that keeping it needs.
    pub fn permissions(&self) -> Vec<Permission> {
        let on = |resource| Permission::new(&["get", "list", "watch", "patch"], resource);
        let configurations = CONFIGURATIONS.map(|resource| on(resource).only("", NAME));
        configurations.into_iter().chain([on(SECRETS).only(&self.namespace, &self.name)]).collect()
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}

/// One replica's part in keeping the Secret.
pub(crate) struct Renewer {
    secret: TlsSecret,
    /// The Secret's contents, as last read or written.
    stored: Option<StoredCertificates>,
    /// Since when the configurations have been seen to trust the Secret's current certificate.
    trusted_since: Option<Instant>,
    served: Option<ServingCertificate>,
    expiry: Gauge,
    synced: Gauge,
}

impl Renewer {
    pub(crate) fn new(secret: TlsSecret, registry: &mut Registry) -> Self {
        let (expiry, synced) = (Gauge::default(), Gauge::default());
        let registry = registry.sub_registry_with_prefix("berth_webhook_certificate");
        registry.register("expiry_timestamp_seconds", "When the certificate in use expires", expiry.clone());
        registry.register("synced", "Whether the Secret and the caBundles were last found in order", synced.clone());
        Self { secret, stored: None, trusted_since: None, served: None, expiry, synced }
    }

    /// Waits until there is a certificate, and it is trusted. Returns it, and the work that keeps it fresh.
    pub(crate) async fn start(mut self, client: Client) -> (Current<ServerConfig>, impl Future<Output = Infallible>) {
        let sender = loop {
            self.sync(&client).await;
            match self.trusted_since.and_then(|_| self.next_to_serve()) {
                Some(config) => break Sender::new(config),
                None => sleep(RETRY).await,
            }
        };
        (sender.subscribe(), self.run(client, sender))
    }

    async fn run(mut self, client: Client, sender: Sender<Arc<ServerConfig>>) -> Infallible {
        let named =
            |resource, name: &str| Query::all(resource).fields(&format!("metadata.name={name}")).metadata_only();
        let secret = named(SECRETS, &self.secret.name).within(Some(&self.secret.namespace));
        let queries = CONFIGURATIONS.map(|resource| named(resource, NAME)).into_iter().chain([secret]);
        let mut changes = stream::select_all(queries.map(|query| watch::<Object>(&client, query))).ready_chunks(64);
        loop {
            let pause = self.sync(&client).await;
            if let Some(config) = self.next_to_serve() {
                sender.send_replace(config);
            }
            _ = timeout(pause, changes.next()).await;
        }
    }

    /// Brings the Secret and the configurations up to date, and returns how long until the next check.
    async fn sync(&mut self, client: &Client) -> Duration {
        let outcome = loop {
            match self.try_to_sync(client).await {
                // Another replica was quicker.
                Err(Error::Api(error)) if error.is_conflict() => {}
                outcome => break outcome,
            }
        };
        self.synced.set(outcome.is_ok().into());
        outcome.unwrap_or_else(|error| {
            tracing::warn!(error = error.to_string(), "cannot keep the certificate up to date; still trying");
            RETRY
        })
    }

    async fn try_to_sync(&mut self, client: &Client) -> Result<Duration, Error> {
        // These are read before the Secret, so that a caBundle made from an outdated Secret fails its precondition.
        let mut configurations = Vec::new();
        for resource in CONFIGURATIONS {
            match client.call::<Value>(Request::get(resource, None, NAME)).await {
                Ok(configuration) => configurations.push((resource, configuration)),
                // Not yet installed, or deleted in an emergency.
                Err(error) if error.is_not_found() => {}
                Err(error) => return Err(error.into()),
            }
        }
        let stored = self.read_or_renew(client).await?;
        let (bundle, propagation_delay) = (stored.ca_bundle(), stored.propagation_delay());
        let pause = stored.until_renewal(self.secret.lifetime, Timestamp::now()).min(LONGEST_PAUSE);
        if self.stored.as_ref().is_none_or(|known| known.current != stored.current) {
            self.trusted_since = None;
        }
        self.stored = Some(stored);

        for (resource, configuration) in configurations {
            if let Some(patch) = ca_bundle_patch(&configuration, &bundle) {
                client.send(Request::patch(resource, None, NAME, Patch::Strategic, &patch)).await?;
                tracing::info!(%resource, "wrote the caBundle");
            }
        }
        let until_propagated =
            propagation_delay.checked_sub(self.trusted_since.get_or_insert_with(Instant::now).elapsed());
        Ok(until_propagated.map_or(pause, |left| left.min(pause)))
    }

    async fn read_or_renew(&self, client: &Client) -> Result<StoredCertificates, Error> {
        let TlsSecret { namespace, name, host, lifetime } = &self.secret;
        let secret: Value = client.call(Request::get(SECRETS, Some(namespace), name)).await?;
        let now = Timestamp::now();
        let previous = match secret["data"][ENTRY].as_str().and_then(|entry| StoredCertificates::decode(entry, host)) {
            Some(stored) if !stored.until_renewal(*lifetime, now).is_zero() => return Ok(stored),
            due => due.map(|stored| stored.current),
        };
        let stored = StoredCertificates { current: ServingCertificate::issue(host, *lifetime, now)?, previous };
        let patch = json!({"metadata": precondition(&secret), "data": {ENTRY: stored.encode()}});
        client.send(Request::patch(SECRETS, Some(namespace), name, Patch::Merge, &patch)).await?;
        tracing::info!(expires = %stored.current.expires, "issued a certificate");
        Ok(stored)
    }

    /// What to serve from now on, if that has changed.
    fn next_to_serve(&mut self) -> Option<Arc<ServerConfig>> {
        let trusted_for = self.trusted_since.map(|since| since.elapsed());
        let certificate = self.stored.as_ref()?.to_serve(trusted_for, Timestamp::now());
        if self.served.as_ref() == Some(certificate) {
            return None;
        }
        let config = certificate.server_config()?;
        tracing::info!(expires = %certificate.expires, "serving a certificate");
        self.expiry.set(certificate.expires.as_second());
        self.served = Some(certificate.clone());
        Some(Arc::new(config))
    }
}

/// The patch that gives every hook this bundle, unless they have it.
fn ca_bundle_patch(configuration: &Value, bundle: &str) -> Option<Value> {
    let hooks = configuration["webhooks"].as_array()?;
    let is_stale = hooks.iter().any(|hook| hook["clientConfig"]["caBundle"] != bundle);
    // The patch names every hook, in order, because a strategic merge moves the entries that it names to the front.
    let hooks = hooks.iter().map(|hook| json!({"name": hook["name"], "clientConfig": {"caBundle": bundle}}));
    is_stale.then(|| json!({"metadata": precondition(configuration), "webhooks": hooks.collect::<Value>()}))
}

fn precondition(object: &Value) -> Value {
    json!({"resourceVersion": object["metadata"]["resourceVersion"]})
}
