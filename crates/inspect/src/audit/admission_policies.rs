//! Whether Berth's admission policies are all there, and which annotations they cannot read.

use berth_cluster::Resource;
use berth_placement::admission::Source;
use berth_placement::admission_policies::{Limit, NAME};
use serde::de::IgnoredAny;

use super::{Check, Finding, Subject};
use crate::model::Model;
use crate::read::Reader;
use crate::{Code, Enforcement, Note};

/// The objects beside the ValidatingAdmissionPolicy, and what goes undone without each.
const PARTS: [(Resource, &str, &str); 3] = [
    (Resource::MUTATING_POLICIES, "MutatingAdmissionPolicy", "no pod gets its selector or its default tolerations"),
    (
        Resource::MUTATING_BINDINGS,
        "MutatingAdmissionPolicyBinding",
        "no pod gets its selector or its default tolerations",
    ),
    (Resource::VALIDATING_BINDINGS, "ValidatingAdmissionPolicyBinding", "no pod is refused"),
];

/// `kubectl apply` stores the kinds that the server has, and passes on to the next.
pub(super) async fn missing_part(cluster: Reader<'_>, model: &Model<'_>) -> Option<Finding> {
    model.inventory.installation.admission_policies.as_ref()?;
    for (resource, kind, effect) in PARTS {
        let is_missing = async |version| {
            matches!(cluster.get::<IgnoredAny>(Resource { version, ..resource }, None, NAME).await, Ok(None))
        };
        if is_missing("v1").await && is_missing("v1beta1").await {
            let fix = "apply all that berth manifests admission-policies prints; before Kubernetes 1.36 that takes \
                       --api-version v1beta1, and the feature gate MutatingAdmissionPolicy";
            let message = format!("it does not exist, so {effect}");
            return Some(Check::AdmissionPolicyMissing.error(&Subject::new(None, kind, NAME), message, fix));
        }
    }
    None
}

/// Findings where the admission policies are installed. Elsewhere the same as notes, for whoever thinks of switching.
pub(super) fn annotations(model: &Model, only: Option<&str>) -> (Vec<Finding>, Vec<Note>) {
    let (mut findings, mut notes) = (Vec::new(), Vec::new());
    let Model { setup, objects, .. } = model;
    for (&name, namespace) in objects.namespaces.iter().filter(|(name, _)| only.is_none_or(|only| only == **name)) {
        for limit in Limit::of_namespace(namespace, &setup.settings) {
            let malformed = namespace.validate_write(None, &setup.settings).refusals;
            let is_reported = |key| malformed.iter().any(|reason| reason.source == Source::Annotation(key));
            if matches!(limit, Limit::Annotation(key, _) if is_reported(key)) {
                continue;
            }
            let subject = Subject::new(None, "Namespace", name);
            match setup.admission_policies.map(|_| model.scope(name).plugins) {
                Some(Enforcement::Enforced) => {
                    let message = format!("every new pod is refused: {limit}");
                    findings.push(Check::AdmissionPolicyLimit.error(&subject, message, limit.fix()));
                }
                Some(Enforcement::WarnOnly) => {
                    findings.push(Check::AdmissionPolicyLimit.warning(&subject, limit.to_string(), limit.fix()));
                }
                _ => notes.push(Note::new(Code::AdmissionPolicyLimit, format!("{subject}: {limit}")).fix(limit.fix())),
            }
        }
    }
    (findings, notes)
}
