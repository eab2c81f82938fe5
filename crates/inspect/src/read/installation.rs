//! What a running Berth has published, from a cluster or a dump, and what its webhook says when asked.

use std::collections::{BTreeMap, BTreeSet};

use berth_cluster::{ApiError, ErrorKind, Query, Refusal, Request, Resource, dry_run, timestamp};
use berth_placement::admission_policies::{self, SETTINGS_ANNOTATION};
use berth_placement::decode::nullable;
use berth_placement::installation::{
    ControllerRecord, ControllerState, Coverage, FormatError, LEASE_ANNOTATION, LEASE_NAME, NAMESPACE, NamespaceRules,
    Published, QUERY_ANNOTATION, SETTINGS_KEY, SETTINGS_NAME, ServiceName, WebhookSettings,
};
use berth_placement::policy::Policy;
use berth_placement::{Labels, Placement};
use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::admission_policies::AdmissionPolicies;
use super::{Inventory, Json, Reader, Workload};
use crate::nodes::NodeIndex;
use crate::plan::DRY_RUNS_AT_ONCE;
use crate::{Code, Error, Kind, Note};

const ENDPOINT_SLICES: Resource = Resource::new("discovery.k8s.io", "v1", "endpointslices");
/// How far apart the files of one dump may have been taken.
const DUMP_SPREAD: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Default)]
pub(crate) struct Installation {
    pub webhook: Option<WebhookSettings>,
    pub admission_policies: AdmissionPolicies,
    pub controller: Option<ControllerLease>,
    /// The namespaces whose policies the webhook has told.
    pub told: BTreeSet<String>,
    /// Why something that was published cannot be used.
    pub notes: Vec<Note>,
    /// The placement and the desired number of each DaemonSet whose status says that admission moves its pods.
    adjusted: Vec<(Placement, usize)>,
    /// Whether some node is only proposed, so that no status can be compared with the nodes.
    has_proposed_nodes: bool,
    /// The present for a cluster. For a dump, the earliest time at which any part of it can have been taken.
    now: Option<Timestamp>,
}

#[derive(Debug)]
pub(crate) struct ControllerLease {
    pub record: ControllerRecord,
    pub renewed: Timestamp,
    duration: SignedDuration,
}

/// Any of the objects that Berth publishes in.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Carrier {
    metadata: CarrierMeta,
    #[serde(deserialize_with = "nullable")]
    data: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable")]
    spec: LeaseSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CarrierMeta {
    name: String,
    namespace: String,
    uid: Option<String>,
    #[serde(deserialize_with = "nullable")]
    annotations: Labels,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct LeaseSpec {
    #[serde(deserialize_with = "timestamp")]
    renew_time: Option<Timestamp>,
    lease_duration_seconds: Option<i32>,
}

impl Installation {
    /// Takes a ConfigMap, a Lease or a ValidatingAdmissionPolicy, and passes over any but Berth's.
    pub(super) fn add(&mut self, json: &impl Json) {
        let Some(Carrier { metadata, data, spec }) = json.decode().ok() else { return };
        self.saw_time(spec.renew_time);
        match (metadata.namespace.as_str(), metadata.name.as_str()) {
            (NAMESPACE, SETTINGS_NAME) => {
                let Some(text) = data.get(SETTINGS_KEY) else { return };
                self.webhook = self.usable(&format!("{NAMESPACE}/{SETTINGS_NAME}"), WebhookSettings::decode(text));
            }
            ("", name @ admission_policies::NAME) => {
                let Some(text) = metadata.annotations.get(SETTINGS_ANNOTATION) else { return };
                let place = format!("ValidatingAdmissionPolicy {name}");
                let settings = self.usable(&place, WebhookSettings::decode(text));
                let AdmissionPolicies { stored, proposed, .. } = &mut self.admission_policies;
                *(if metadata.uid.is_some() { stored } else { proposed }) = settings;
            }
            (NAMESPACE, LEASE_NAME) => {
                let (Some(text), Some(renewed)) = (metadata.annotations.get(LEASE_ANNOTATION), spec.renew_time) else {
                    return;
                };
                let duration = SignedDuration::from_secs(spec.lease_duration_seconds.unwrap_or(0).into());
                let record = self.usable(&format!("{NAMESPACE}/{LEASE_NAME}"), ControllerRecord::decode(text));
                self.controller = record.map(|record| ControllerLease { record, renewed, duration });
            }
            _ => {}
        }
    }

    fn usable<T>(&mut self, place: &str, decoded: Result<T, FormatError>) -> Option<T> {
        let note = |error| {
            Note::new(Code::SettingsUnreadable, format!("what Berth published in {place} is not used: {error}"))
                .fix("use the release of this command that the cluster runs")
        };
        decoded.map_err(|error| self.notes.push(note(error))).ok()
    }

    fn saw_time(&mut self, time: Option<Timestamp>) {
        self.now = self.now.max(time.and_then(|time| time.checked_sub(DUMP_SPREAD).ok()));
    }

    pub(super) fn observe_node(&mut self, heartbeat: Option<Timestamp>, is_stored: bool) {
        self.saw_time(heartbeat);
        self.has_proposed_nodes |= !is_stored;
    }

    pub(super) fn observe(&mut self, workload: &Workload) {
        if workload.meta.uid.is_some() && workload.state.condition("AdmissionAdjusted", true).is_some() {
            self.adjusted.push((workload.pod.placement.clone(), workload.state.desired_nodes()));
        }
    }

    /// The Lease, if the controller was in charge when it last wrote it, and it has run out since.
    pub(crate) fn lapsed_lease(&self) -> Option<&ControllerLease> {
        let has_run_out =
            |lease: &&ControllerLease| self.now.is_some_and(|now| now.duration_since(lease.renewed) > lease.duration);
        self.controller.as_ref().filter(|lease| lease.record.state != ControllerState::StandingBy).filter(has_run_out)
    }

    /// Whether Berth's controller places the daemon pods. One that has shut down counts until its Lease runs
    /// out, since a successor usually follows within seconds.
    ///
    /// Without the Lease, the DaemonSets' status can show it. The condition alone does not, since the stock
    /// controller leaves that in place, but it would have put the number of desired nodes back.
    pub(crate) fn is_taken_over(&self, nodes: &NodeIndex) -> bool {
        if let Some(lease) = &self.controller {
            return lease.record.state != ControllerState::StandingBy && self.lapsed_lease().is_none();
        }
        let is_berths_count = |(placement, desired): &(Placement, usize)| nodes.eligible(placement).len() != *desired;
        let can_tell = !(self.has_proposed_nodes || nodes.all().is_empty() || self.adjusted.is_empty());
        can_tell && self.adjusted.iter().all(is_berths_count)
    }
}

/// What becomes of a query to the webhook.
pub(crate) enum QueryResult {
    Reply(Result<Box<NamespaceRules>, FormatError>),
    /// The API server could not call the webhook, and refused the pod for that.
    Unreachable(ApiError),
    /// The pod got past the hook. The webhook was not called, failed open, or is too old to know the query.
    PassedBy,
    /// The pod did not get as far as the hook.
    NotAsked(ApiError),
}

impl Reader<'_> {
    /// Reads what Berth has published. Where RBAC hides that or the policies, it asks the webhook about the `needed` namespaces.
    pub(super) async fn installation(&self, inventory: &mut Inventory, needed: &BTreeSet<String>) -> Result<(), Error> {
        for (resource, name) in [(Resource::CONFIG_MAPS, SETTINGS_NAME), (Resource::LEASES, LEASE_NAME)] {
            match self.client.call::<Box<RawValue>>(Request::get(resource, Some(NAMESPACE), name)).await {
                Ok(raw) => inventory.installation.add(&raw),
                Err(error) if error.is_not_found() || matches!(error.kind(), ErrorKind::Refused(_)) => {}
                Err(error) => return Err(Error::Cluster(resource, error)),
            }
        }
        self.admission_policies(&mut inventory.installation).await?;
        inventory.installation.now = Some(Timestamp::now());
        let lacks_policies = !inventory.has_all(Resource::PLACEMENT_POLICIES);
        let lacks_settings = inventory.installation.webhook.is_none();
        if !(lacks_policies || lacks_settings) || inventory.coverage_today() == Coverage::Unregistered {
            return Ok(());
        }
        let fallback = needed.is_empty().then(|| self.client.default_namespace());
        let queries = stream::iter(needed.iter().map(String::as_str).chain(fallback));
        let queries = queries.map(async |name| (name, self.query_webhook(name).await));
        for (name, result) in queries.buffered(DRY_RUNS_AT_ONCE).collect::<Vec<_>>().await {
            let QueryResult::Reply(Ok(rules)) = result else { continue };
            let NamespaceRules { webhook, policies } = *rules;
            let whitelists = webhook.config.node_selector.whitelists.clone();
            inventory.installation.webhook.get_or_insert(webhook).config.node_selector.whitelists.extend(whitelists);
            if lacks_policies {
                inventory.installation.told.insert(name.to_owned());
                for (policy, spec) in policies {
                    inventory.add_told_policy(Policy::new(policy, spec));
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn query_webhook(&self, namespace: &str) -> QueryResult {
        let mut pod = plain_pod();
        pod["metadata"]["annotations"] = json!({QUERY_ANNOTATION: "rules"});
        let Err(error) = dry_run::admit(self.client, namespace, &pod).await else { return QueryResult::PassedBy };
        if let Some(reply) = NamespaceRules::from_reply(&error.to_string()) {
            return QueryResult::Reply(reply.map(Box::new));
        }
        match error.kind() {
            _ if error.is_berth_unavailable() => QueryResult::Unreachable(error),
            // Quotas come after every webhook.
            ErrorKind::Refused(Refusal::QuotaExceeded | Refusal::QuotaTooSmall | Refusal::QuotaUncounted) => {
                QueryResult::PassedBy
            }
            _ => QueryResult::NotAsked(error),
        }
    }

    /// Whether the Service has a ready endpoint, if that may be read.
    pub(crate) async fn has_ready_endpoint(&self, ServiceName { namespace, name }: &ServiceName) -> Option<bool> {
        let query = Query::all(ENDPOINT_SLICES).within(Some(namespace));
        let query = query.labels(&format!("kubernetes.io/service-name={name}"));
        let slices: Vec<Value> = self.all(ENDPOINT_SLICES, query).await.ok()?;
        let mut endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        // An endpoint that does not say is ready.
        Some(endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false))
    }
}

impl Inventory {
    /// Adds a pod in `namespace` that asks for nothing.
    pub(crate) fn add_plain_pod(&mut self, namespace: &str) -> Result<(), serde_json::Error> {
        self.add_workload(Workload::decode(Kind::Pod, &to_raw_value(&plain_pod())?, namespace)?, false);
        Ok(())
    }
}

/// It meets the restricted Pod Security Standard, so that a strict namespace takes it.
fn plain_pod() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "berth-dry-run-"},
        "spec": {
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "never-run",
                "image": "berth.invalid/never-pulled:1",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
