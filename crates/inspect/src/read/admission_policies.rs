//! What `berth manifests admission-policies` printed, as a cluster or the files have it.

use berth_cluster::{ErrorKind, Request, Resource};
use berth_placement::admission_policies::NAME;
use berth_placement::installation::WebhookSettings;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Installation, Reader};
use crate::{Code, Error, Note};

#[derive(Debug, Default)]
pub(crate) struct AdmissionPolicies {
    /// Their settings in the cluster, or in a dump.
    pub stored: Option<WebhookSettings>,
    /// Those in a manifest.
    pub proposed: Option<WebhookSettings>,
    /// `kubectl apply` stores the kinds that the server has, and passes over the others.
    pub missing: Option<Part>,
    /// Whether RBAC keeps the caller from seeing if there are any.
    pub is_hidden: bool,
}

/// An object beside the ValidatingAdmissionPolicy, which holds the settings.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub kind: &'static str,
    resource: Resource,
    /// What happens without it.
    pub loss: &'static str,
}

impl Part {
    const NOT_MUTATED: &str = "no pod gets its selector or its default tolerations";
    const ALL: [Self; 3] = [
        Self { kind: "MutatingAdmissionPolicy", resource: Resource::MUTATING_POLICIES, loss: Self::NOT_MUTATED },
        Self { kind: "MutatingAdmissionPolicyBinding", resource: Resource::MUTATING_BINDINGS, loss: Self::NOT_MUTATED },
        Self {
            kind: "ValidatingAdmissionPolicyBinding",
            resource: Resource::VALIDATING_BINDINGS,
            loss: "no pod is refused",
        },
    ];
    pub(crate) const FIX: &str = "apply all that berth manifests admission-policies prints; before Kubernetes 1.36 \
                                  that takes --api-version v1beta1, and the feature gate MutatingAdmissionPolicy";

    pub(crate) fn note(self) -> Note {
        let message = format!("{} {NAME} does not exist, so {}", self.kind, self.loss);
        Note::new(Code::AdmissionPolicyMissing, message).fix(Self::FIX)
    }
}

impl Reader<'_> {
    pub(super) async fn admission_policies(&self, installation: &mut Installation) -> Result<(), Error> {
        let resource = Resource::VALIDATING_POLICIES;
        match self.client.call::<Box<RawValue>>(Request::get(resource, None, NAME)).await {
            Ok(raw) => installation.add(&raw),
            Err(error) if error.is_not_found() => {}
            Err(error) if matches!(error.kind(), ErrorKind::Refused(_)) => {
                installation.admission_policies.is_hidden = true;
            }
            Err(error) => return Err(Error::Cluster(resource, error)),
        }
        let policies = &mut installation.admission_policies;
        for part in Part::ALL.into_iter().filter(|_| policies.stored.is_some()) {
            let lacks = async |version| {
                matches!(self.get::<IgnoredAny>(Resource { version, ..part.resource }, None, NAME).await, Ok(None))
            };
            if lacks("v1").await && lacks("v1beta1").await {
                policies.missing = Some(part);
                break;
            }
        }
        Ok(())
    }
}
