//! Companion mode's hook, which makes a DaemonSet's template select what its pods will be allowed.
//!
//! It is the only writer of edits. A user's write is edited on its way in, and the controller has an
//! edit brought up to date by sending a [`Signal`]. A user's write is never refused.

pub mod manifests;

use std::sync::Arc;
use std::time::Duration;

use berth_cluster::probe::PodTemplate;
use berth_cluster::rights::Right;
use berth_cluster::{ApiError, Client, Meta, Request, Resource};
use berth_placement::admission::PatchOperation;
use berth_placement::companion::{Damaged, Edit, Parts, Signal, Ticket, Write};
use berth_placement::daemon::DaemonSpec;
use berth_placement::policy::Mode;
use berth_placement::{Adjustment, Fit};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::review::{AdmissionResponse, Decision, Failure, Malformed, Operation, Review, Subject};

const SELF_REVIEWS: Resource = Resource::new("authentication.k8s.io", "v1", "selfsubjectreviews");
/// Short enough that a write goes through, with a warning, before the hook times out.
const PROBE_TIMEOUT: Duration = Duration::from_secs(7);

/// The further rights that companion mode needs.
pub fn rights() -> Vec<Right> {
    vec![
        // A dry run needs the same right as the real thing.
        Right::new(&["create"], Resource::PODS),
        // Where OwnerReferencesPermissionEnforcement is on, `blockOwnerDeletion` needs this.
        Right::new(&["update"], Resource::DAEMON_SETS).subresource("finalizers"),
    ]
}

/// The user that `client` is. Probes come from it, so the pod hooks must take it for a DaemonSet controller.
pub async fn prober(client: &Client) -> Result<String, ApiError> {
    let review: Value = client.call(Request::create(SELF_REVIEWS, None, &json!({}))).await?;
    Ok(String::deserialize(&review["status"]["userInfo"]["username"])?)
}

/// Why a template cannot be brought up to date.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("the probe was refused: {0}")]
    Probe(#[from] ApiError),
    #[error("cannot read the template: {0}")]
    Template(#[from] serde_json::Error),
    #[error(transparent)]
    Record(#[from] Damaged),
    #[error("the template or admission's answer has changed since the rewrite was prepared")]
    Outdated,
    #[error("the edit would make the template too large")]
    TooLarge,
    #[error("admission leaves no node, which may be a mistake, so the last edit stays")]
    NoNode,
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
struct Manner {
    dry_run: Option<bool>,
    options: Value,
}

/// A write to one DaemonSet.
struct Case<'a> {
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
            request: Manner,
        }
        let mut review = Review::<Value>::decode(body)?;
        let mut judged = Ok(Decision::default());
        if review.subject() == Subject::DaemonSet && matches!(review.operation, Operation::Create | Operation::Update) {
            let (old, new) = (review.old_object.take().unwrap_or_default(), review.take_object()?);
            let case = Case { namespace: &review.namespace, meta: Meta::deserialize(&new["metadata"])?, new, old };
            let manner = serde_json::from_slice::<Envelope>(body)?.request;
            judged = self.decide(&case, &manner).await.map_err(Failure::Companion);
        }
        Ok(AdmissionResponse::new(review, judged, Mode::Enforce))
    }

    async fn decide(&self, case: &Case<'_>, manner: &Manner) -> Result<Decision, Obstacle> {
        // An operator would take the edit for drift, and undo it for ever.
        if !case.meta.owner_references.is_empty() {
            return Ok(Decision::default());
        }
        let manager = manner.options["fieldManager"].as_str().unwrap_or_default();
        match Signal::read(manager) {
            None => Ok(self.edit(case, manager).await),
            Some(Signal::Release) => Ok(Decision::default()),
            Some(_) if self.enforcement == Mode::Warn => Err(Obstacle::OnlyWarning),
            Some(Signal::Ask) if manner.dry_run != Some(true) => Err(Obstacle::NotDryRun),
            Some(Signal::Ask) => {
                let template = self.recompute(case).await?;
                let mut annotations = case.meta.annotations.clone();
                annotations.insert(Ticket::ANNOTATION.into(), Ticket::of(&template).to_string());
                let mut decision = case.store(template);
                let path = "/metadata/annotations".into();
                decision.patch.push(PatchOperation::Add { path, value: json!(annotations) });
                Ok(decision)
            }
            Some(Signal::Rewrite(ticket)) => {
                let template = self.recompute(case).await?;
                if Ticket::of(&template) == ticket { Ok(case.store(template)) } else { Err(Obstacle::Outdated) }
            }
        }
    }

    async fn recompute(&self, case: &Case<'_>) -> Result<Value, Obstacle> {
        let own = Parts::of(template(&case.new))?.own;
        Ok(self.probe(case, &own).await?.applied_to(&own))
    }

    async fn edit(&self, case: &Case<'_>, manager: &str) -> Decision {
        let write = match Write::read(&case.new, &case.old, manager) {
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
            return Decision { notes, ..case.store(template(&case.old).clone()) };
        }
        let is_fatal = |edit: &Edit| {
            !write.fallback.is_empty()
                && !self.leaves_a_node(edit, &write.own)
                && self.leaves_a_node(&write.fallback, &write.own)
        };
        let probed = self.probe(case, &write.own).await;
        let probed = probed.and_then(|edit| if is_fatal(&edit) { Err(Obstacle::NoNode) } else { Ok(edit) });
        let edit = probed.unwrap_or_else(|obstacle| {
            notes.push(format!("Berth cannot tell yet which nodes these pods may use: {obstacle}"));
            write.fallback
        });
        if self.enforcement == Mode::Warn {
            notes.extend((!edit.is_empty()).then(|| format!("companion mode would add {edit}")));
            return Decision { notes, ..Decision::default() };
        }
        Decision { notes, ..case.store(edit.applied_to(&write.own)) }
    }

    fn leaves_a_node(&self, edit: &Edit, own: &Value) -> bool {
        DaemonSpec::new(&edit.applied_to(own)["spec"])
            .is_ok_and(|spec| self.cache.read().nodes.values().any(|node| spec.placement().fit(node) != Fit::Excluded))
    }

    async fn probe(&self, case: &Case<'_>, own: &Value) -> Result<Edit, Obstacle> {
        // A DaemonSet that is being created has no UID, and with `generateName` no name either.
        let name = if case.meta.name.is_empty() { "daemonset" } else { &case.meta.name };
        let pods = PodTemplate::new(case.namespace, name, case.old["metadata"]["uid"].as_str(), own)?;
        // At random, so that a refusal that concerns one node is not met on every try. With no
        // eligible node any will do: without a pinned run, the answer would depend on which nodes exist.
        let mut chosen = None;
        let choose = |first: &Adjustment| {
            let (admitted, state) = (first.applied_to(pods.placement()), self.cache.read());
            let best = state.nodes.values().max_by_key(|node| (admitted.fit(node) == Fit::Eligible, fastrand::u32(..)));
            chosen = best.map(|node| node.name.clone());
            chosen.clone()
        };
        let answer = tokio::time::timeout(PROBE_TIMEOUT, pods.probe(&self.client, choose)).await;
        let mut answer = answer.unwrap_or_else(|_| Err(ApiError::Transport("timed out".into())))?;
        // A term of the user's that names the chosen node shows in both runs, and is not admission's doing.
        if let (Some(node), Some(theirs)) = (chosen, &pods.placement().affinity)
            && theirs.without_pin(&node) != theirs.retaining(|_| true)
        {
            answer.affinity = answer.affinity.and_then(|affinity| affinity.without_pin(&node));
        }
        Some(Edit::from(&answer)).filter(|edit| edit.fits(own)).ok_or(Obstacle::TooLarge)
    }
}

impl Case<'_> {
    fn store(&self, wanted: Value) -> Decision {
        let differs = wanted != *template(&self.new);
        let patch = differs.then(|| PatchOperation::Add { path: "/spec/template".into(), value: wanted });
        Decision { patch: patch.into_iter().collect(), ..Decision::default() }
    }
}

fn template(daemon_set: &Value) -> &Value {
    &daemon_set["spec"]["template"]
}
