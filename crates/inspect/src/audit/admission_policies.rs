//! Whether Berth's admission policies are all there, and which annotations they cannot read.

use berth_placement::admission::Source;
use berth_placement::admission_policies::{Limit, NAME};

use super::{Check, Finding, Subject};
use crate::model::Model;
use crate::read::Part;
use crate::{Code, Enforcement, Note};

pub(super) fn missing_part(model: &Model) -> Option<Finding> {
    let Part { kind, loss, .. } = model.inventory.installation.admission_policies.missing?;
    let message = format!("it does not exist, so {loss}");
    Some(Check::AdmissionPolicyMissing.error(&Subject::new(None, kind, NAME), message, Part::FIX))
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
