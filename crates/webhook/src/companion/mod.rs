//! Companion mode's hook, which makes a DaemonSet's template select what its pods will be allowed.
//!
//! It is the only writer of edits. A user's write is edited on its way in, and the controller has an
//! edit brought up to date by sending a [`Signal`]. A user's write is never refused.

pub mod manifests;

use std::sync::Arc;
use std::time::Duration;

use berth_cluster::rbac::Permission;
use berth_cluster::{ApiError, Client, Meta, PodTemplate, Resource, dry_run};
use berth_placement::admission::PatchOperation;
use berth_placement::companion::{Damaged, Edit, Parts, Signal, TemplateDigest, Write};
use berth_placement::daemon::DaemonSpec;
use berth_placement::policy::Mode;
use berth_placement::{Fit, Node, Placement};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::review::{AdmissionResponse, Decision, Failure, Malformed, Operation, Review, Subject};

/// Short enough that a write goes through, with a warning, before the hook times out.
const PROBE_TIMEOUT: Duration = Duration::from_secs(7);

/// The further permissions that companion mode needs.
pub fn permissions() -> Vec<Permission> {
    vec![
        // A dry run needs the same permission as the real thing.
        Permission::new(&["create"], Resource::PODS),
        // Where OwnerReferencesPermissionEnforcement is on, `blockOwnerDeletion` needs this.
        Permission::new(&["update"], Resource::DAEMON_SETS).subresource("finalizers"),
    ]
}

/// Why a template cannot be brought up to date.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EditError {
    #[error("the probe was refused: {0}")]
    Probe(#[from] ApiError),
    #[error("cannot read the template: {0}")]
    Template(#[from] serde_json::Error),
    #[error(transparent)]
    Record(#[from] Damaged),
    #[error("the template or the probe result has changed since the rewrite was prepared")]
    Outdated,
    #[error("the edit would make the template too large")]
    TooLarge,
    #[error("admission leaves no node, which may be a mistake, so the last edit stays")]
    NoNode,
    #[error("admission now takes nodes away, so the last edit stays until the controller has confirmed that")]
    Narrower,
    #[error("the field manager {} is for dry runs only", Signal::Ask)]
    NotDryRun,
    #[error("companion mode changes nothing under --enforcement warn")]
    OnlyWarning,
}

pub(crate) struct Companion {
    pub(crate) client: Client,
    pub(crate) cache: Arc<Cache>,
    pub(crate) enforcement: Mode,
}

/// The part of a review that says how the write was sent.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RequestOptions {
    dry_run: Option<bool>,
    options: Value,
}

/// A write to one DaemonSet.
struct DaemonSetWrite<'a> {
    namespace: &'a str,
    meta: Meta,
    new: Value,
    /// Null for a create.
    old: Value,
}

impl Companion {
    pub(crate) async fn review<'a>(&self, body: &'a [u8]) -> Result<AdmissionResponse<'a>, Malformed> {
        #[derive(Deserialize)]
        struct Envelope {
            request: RequestOptions,
        }
        let mut review = Review::<Value>::decode(body)?;
        let mut decided = Ok(Decision::default());
        if review.subject() == Subject::DaemonSet && matches!(review.operation, Operation::Create | Operation::Update) {
            let (old, new) = (review.old_object.take().unwrap_or_default(), review.take_object()?);
            let request =
                DaemonSetWrite { namespace: &review.namespace, meta: Meta::deserialize(&new["metadata"])?, new, old };
            let sent = serde_json::from_slice::<Envelope>(body)?.request;
            decided = self.decide(&request, &sent).await.map_err(Failure::Companion);
        }
        Ok(AdmissionResponse::new(review, decided, Mode::Enforce))
    }

    async fn decide(&self, request: &DaemonSetWrite<'_>, sent: &RequestOptions) -> Result<Decision, EditError> {
        // An operator would take the edit for drift, and undo it for ever.
        if !request.meta.owner_references.is_empty() {
            return Ok(Decision::default());
        }
        let manager = sent.options["fieldManager"].as_str().unwrap_or_default();
        match Signal::read(manager) {
            None => Ok(self.edit(request, manager).await),
            Some(Signal::Release) => Ok(Decision::default()),
            Some(_) if self.enforcement == Mode::Warn => Err(EditError::OnlyWarning),
            Some(Signal::Ask) if sent.dry_run != Some(true) => Err(EditError::NotDryRun),
            Some(Signal::Ask) => {
                let template = self.recompute(request).await?;
                let mut annotations = request.meta.annotations.clone();
                annotations.insert(TemplateDigest::ANNOTATION, &TemplateDigest::of(&template).to_string());
                let mut decision = request.store(template);
                let path = "/metadata/annotations".into();
                decision.patch.push(PatchOperation::Add { path, value: json!(annotations) });
                Ok(decision)
            }
            Some(Signal::Rewrite(digest)) => {
                let template = self.recompute(request).await?;
                if TemplateDigest::of(&template) == digest {
                    Ok(request.store(template))
                } else {
                    Err(EditError::Outdated)
                }
            }
        }
    }

    async fn recompute(&self, request: &DaemonSetWrite<'_>) -> Result<Value, EditError> {
        let own = Parts::of(template(&request.new))?.own;
        Ok(self.probe(request, &own).await?.applied_to(&own))
    }

    async fn edit(&self, request: &DaemonSetWrite<'_>, manager: &str) -> Decision {
        let write = match Write::read(&request.new, &request.old, manager) {
            Ok(write) => write,
            Err(damage) => {
                let note = format!("{damage}, so Berth leaves the template alone; replace it from your manifest");
                return Decision { notes: vec![note], ..Decision::default() };
            }
        };
        let mut notes: Vec<_> = write.notices.iter().map(ToString::to_string).collect();
        // Even if admission would now answer otherwise: only the controller can change the template
        // without restarting pods.
        if write.is_unchanged {
            return Decision { notes, ..request.store(template(&request.old).clone()) };
        }
        let probed = tokio::time::timeout(PROBE_TIMEOUT, self.probe_for_user(request, &write)).await;
        let probed = probed.unwrap_or_else(|_| Err(ApiError::timed_out().into()));
        let edit = probed.unwrap_or_else(|error| {
            notes.push(format!("Berth cannot tell yet which nodes these pods may use: {error}"));
            write.fallback
        });
        if self.enforcement == Mode::Warn {
            notes.extend((!edit.is_empty()).then(|| format!("companion mode would add {edit}")));
            return Decision { notes, ..Decision::default() };
        }
        Decision { notes, ..request.store(edit.applied_to(&write.own)) }
    }

    /// The edit for a user's new template. The stock controller would remove pods at once from any node
    /// that an update takes away, so that is left to Berth's controller, which first waits or holds them.
    async fn probe_for_user(&self, request: &DaemonSetWrite<'_>, write: &Write) -> Result<Edit, EditError> {
        let edit = self.probe(request, &write.own).await?;
        let (before, after) = (placement(&write.fallback, &write.own)?, placement(&edit, &write.own)?);
        if request.old.is_null() || !self.any_node(|node| after.fit(node) < before.fit(node)) {
            Ok(edit)
        } else if self.any_node(|node| after.fit(node) == Fit::Eligible) {
            Err(EditError::Narrower)
        } else {
            Err(EditError::NoNode)
        }
    }

    fn any_node(&self, holds: impl Fn(&Node) -> bool) -> bool {
        self.cache.read().nodes.values().any(|node| holds(node))
    }

    async fn probe(&self, request: &DaemonSetWrite<'_>, own: &Value) -> Result<Edit, EditError> {
        // A DaemonSet that is being created has no UID, and with `generateName` no name either.
        let name = if request.meta.name.is_empty() { "daemonset" } else { &request.meta.name };
        let pods = PodTemplate::new(request.namespace, name, request.old["metadata"]["uid"].as_str(), own)?;
        let nodes: Vec<_> = self.cache.read().nodes.values().cloned().collect();
        let probe = tokio::time::timeout(PROBE_TIMEOUT, dry_run::probe(&self.client, &pods, &nodes[..]));
        let adjustment = probe.await.unwrap_or_else(|_| Err(ApiError::timed_out()))?;
        Some(Edit::from(&adjustment)).filter(|edit| edit.fits(own)).ok_or(EditError::TooLarge)
    }
}

impl DaemonSetWrite<'_> {
    fn store(&self, wanted: Value) -> Decision {
        let differs = wanted != *template(&self.new);
        let patch = differs.then(|| PatchOperation::Add { path: "/spec/template".into(), value: wanted });
        Decision { patch: patch.into_iter().collect(), ..Decision::default() }
    }
}

/// Where the stock controller would put the pods of the template `own` with `edit`.
fn placement(edit: &Edit, own: &Value) -> Result<Placement, serde_json::Error> {
    Ok(DaemonSpec::new(&edit.applied_to(own)["spec"])?.placement().clone())
}

fn template(daemon_set: &Value) -> &Value {
    &daemon_set["spec"]["template"]
}
