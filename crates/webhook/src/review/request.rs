//! Decodes a review in one pass, borrowing from the body and skipping what placement does not need.

use std::borrow::Cow;

use berth_placement::admission::Pod;
use berth_placement::decode::nullable;
use berth_placement::installation::usual_groups;
use berth_placement::{Labels, Owner};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub(super) const API_VERSION: &str = "admission.k8s.io/v1";

/// Why a body is not a review. The message may quote the body.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Malformed {
    /// It is not JSON of the right shape.
    #[error("the body is not an AdmissionReview: {0}")]
    Json(#[from] serde_json::Error),
    /// It is another kind or version.
    #[error("the body is not an AdmissionReview of {API_VERSION}")]
    Version,
    /// The request lacks this field.
    #[error("the AdmissionReview has no request.{0}")]
    Missing(&'static str),
}

/// The `request` of an AdmissionReview, about an object that decodes as `T`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Review<'a, T> {
    #[serde(borrow)]
    pub(crate) uid: Cow<'a, str>,
    #[serde(borrow)]
    resource: Resource<'a>,
    #[serde(borrow, default)]
    sub_resource: Cow<'a, str>,
    #[serde(borrow, default)]
    pub(crate) namespace: Cow<'a, str>,
    pub(crate) operation: Operation,
    #[serde(borrow, default)]
    pub(crate) user_info: User<'a>,
    #[serde(default, deserialize_with = "nullable")]
    pub(crate) dry_run: bool,
    pub(crate) object: Option<T>,
    pub(crate) old_object: Option<T>,
}

#[derive(Debug, Deserialize)]
struct Resource<'a> {
    #[serde(borrow, default)]
    group: Cow<'a, str>,
    #[serde(borrow)]
    resource: Cow<'a, str>,
}

impl<'a, T: Deserialize<'a>> Review<'a, T> {
    /// Decodes a whole AdmissionReview.
    pub(crate) fn decode(body: &'a [u8]) -> Result<Self, Malformed> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'a, T> {
            #[serde(borrow)]
            api_version: Cow<'a, str>,
            #[serde(borrow)]
            kind: Cow<'a, str>,
            #[serde(borrow)]
            request: Review<'a, T>,
        }
        let Envelope { api_version, kind, request } = serde_json::from_slice::<Envelope<T>>(body)?;
        if api_version != API_VERSION || kind != "AdmissionReview" {
            return Err(Malformed::Version);
        }
        if request.uid.is_empty() { Err(Malformed::Missing("uid")) } else { Ok(request) }
    }
}

impl<T> Review<'_, T> {
    /// What the review is about.
    pub(crate) fn subject(&self) -> Subject {
        match (&*self.resource.group, &*self.resource.resource, &*self.sub_resource) {
            // A write to its status can change its annotations too.
            ("", "pods", "" | "status") => Subject::Pod,
            ("", "pods", "binding") | ("", "bindings", "") => Subject::Binding,
            // Its subresources can change labels and annotations too.
            ("", "namespaces", _) => Subject::Namespace,
            ("apps", "daemonsets", "") => Subject::DaemonSet,
            ("apps", "deployments" | "statefulsets", "") | ("batch", "jobs" | "cronjobs", "") => Subject::Workload,
            _ => Subject::Other,
        }
    }

    pub(crate) fn take_object(&mut self) -> Result<T, Malformed> {
        self.object.take().ok_or(Malformed::Missing("object"))
    }

    pub(crate) fn take_old_object(&mut self) -> Result<T, Malformed> {
        self.old_object.take().ok_or(Malformed::Missing("oldObject"))
    }
}

impl Review<'_, PodObject> {
    /// Whether this is a dry run that asks for its namespace's rules.
    pub(crate) fn is_query(&self) -> bool {
        self.dry_run_annotations().is_some_and(|annotations| annotations.query.is_some())
    }

    /// The review as from the user that a dry run names, who has none of the caller's groups.
    pub(crate) fn with_named_requester(mut self) -> Self {
        if let Some(name) = self.dry_run_annotations().and_then(|annotations| annotations.requester.clone()) {
            self.user_info = User { username: name.into(), is_named: true, ..User::default() };
        }
        self
    }

    fn dry_run_annotations(&self) -> Option<&PodAnnotations> {
        let is_dry_run = self.dry_run && self.operation == Operation::Create;
        self.object.as_ref().filter(|_| is_dry_run)?.metadata.annotations.as_ref()
    }
}

/// The kinds of object that Berth has rules for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Pod,
    Binding,
    Namespace,
    DaemonSet,
    /// Any other workload.
    Workload,
    Other,
}

impl Subject {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Pod => "pods",
            Self::Binding => "bindings",
            Self::Namespace => "namespaces",
            Self::DaemonSet => "daemonsets",
            Self::Workload => "workloads",
            Self::Other => "other",
        }
    }
}

/// What is being done to the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Connect => "connect",
        }
    }
}

/// The requester. All but the name and the groups is only ever passed on.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct User<'a> {
    #[serde(borrow)]
    pub(crate) username: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) uid: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(crate) groups: Option<&'a RawValue>,
    #[serde(borrow)]
    pub(crate) extra: Option<&'a RawValue>,
    /// Whether a dry run has named this user in place of its caller.
    #[serde(skip)]
    is_named: bool,
}

impl User<'_> {
    pub(crate) fn group_names(&self) -> Vec<String> {
        let listed = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_default();
        if self.is_named { usual_groups(&self.username) } else { self.groups.map(listed).unwrap_or_default() }
    }
}

/// A Pod object.
#[derive(Debug, Deserialize)]
pub(crate) struct PodObject {
    #[serde(default, deserialize_with = "nullable")]
    metadata: PodMeta,
    pub(crate) spec: Pod,
    #[serde(default, deserialize_with = "nullable")]
    status: PodStatus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodMeta {
    name: Option<String>,
    generate_name: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    labels: Labels,
    deletion_timestamp: Option<IgnoredAny>,
    annotations: Option<PodAnnotations>,
    owner_references: Option<Vec<Owner>>,
}

#[derive(Debug, Deserialize)]
struct PodAnnotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "berth.dev/dry-run-requester")]
    requester: Option<String>,
    #[serde(rename = "berth.dev/dry-run-query")]
    query: Option<IgnoredAny>,
    #[serde(rename = "berth.dev/excepted-requester")]
    requester_record: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodStatus {
    phase: Option<String>,
    qos_class: Option<String>,
}

impl PodObject {
    /// The pod as the rules see it.
    pub(crate) fn into_pod(mut self) -> Pod {
        self.spec.set_qos_class(&self.status.qos_class.unwrap_or_default());
        self.spec.labels = self.metadata.labels;
        self.spec.has_annotations = self.metadata.annotations.is_some();
        self.spec.requester_record = self.metadata.annotations.and_then(|annotations| annotations.requester_record);
        self.spec
    }

    pub(crate) fn labels(&self) -> &Labels {
        &self.metadata.labels
    }

    /// Its name, or what that will start with.
    pub(crate) fn name(&self) -> &str {
        self.metadata.name.as_deref().or(self.metadata.generate_name.as_deref()).unwrap_or_default()
    }

    pub(crate) fn owners(&self) -> &[Owner] {
        self.metadata.owner_references.as_deref().unwrap_or_default()
    }

    /// The name of the DaemonSet that it says it belongs to.
    pub(crate) fn daemon_set(&self) -> Option<&str> {
        Owner::daemon_set_among(self.owners()).map(|owner| owner.name.as_str())
    }

    pub(crate) fn has_daemon_set_owner(&self) -> bool {
        self.daemon_set().is_some()
    }

    /// Whether it stands for a static pod that `user`, a kubelet, already runs.
    pub(crate) fn is_mirror_from(&self, user: &User<'_>) -> bool {
        let node = user.username.strip_prefix("system:node:");
        self.metadata.annotations.as_ref().is_some_and(|annotations| annotations.mirror.is_some())
            && node.is_some()
            && node == self.spec.placement.node_name.as_deref()
    }

    /// Whether nothing will place it again. The phase alone does not say so: whoever may write a
    /// pod's status can set it to Failed, and back to Pending.
    pub(crate) fn is_finished(&self) -> bool {
        let has_ended = matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"));
        self.metadata.deletion_timestamp.is_some() || (has_ended && self.spec.placement.node_name.is_some())
    }
}

/// A Binding object.
#[derive(Debug, Deserialize)]
pub(crate) struct Binding {
    /// The pod.
    pub(crate) metadata: Named,
    /// The node.
    pub(crate) target: Named,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Named {
    #[serde(default)]
    pub(crate) name: String,
}
