//! PodNodeSelector and PodTolerationRestriction as admission policies, which run inside the API server.
//!
//! This is the one place where rules of [`crate::admission`] stand a second time, in CEL. A differential test
//! holds the two together. The policies have no parameters, since a missing or stale one would be an outage.

mod expressions;
mod limits;
mod syntax;
mod validations;
mod variables;

use serde_json::{Value, json};

pub use self::limits::Limit;
pub use self::syntax::Unsupported;
use crate::admission::{Settings, Subject, is_namespace};
use crate::installation::{Coverage, Hooks, Published, WebhookSettings};
use crate::policy::Mode;

/// The name of both policies and both bindings.
pub const NAME: &str = "berth";
/// The annotation of the ValidatingAdmissionPolicy that holds its [`WebhookSettings`], for the inspecting commands.
pub const SETTINGS_ANNOTATION: &str = "berth.dev/settings";

const GROUP: &str = "admissionregistration.k8s.io";
/// An expression holds 100,000 characters, and all annotations together 256 KiB.
const MOST_SETTINGS_BYTES: usize = 60_000;

/// The version in which the API server serves MutatingAdmissionPolicies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiVersion {
    /// Kubernetes 1.36 and later.
    V1,
    /// Kubernetes 1.34 and 1.35, behind a feature gate.
    V1beta1,
}

/// Why settings cannot become admission policies.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is nothing to enforce.
    #[error("--enable-admission-plugins names no plugin, so the policies would do nothing")]
    NoPlugin,
    /// A cluster default is outside what CEL reads.
    #[error("an admission policy cannot hold {0}: {1}")]
    Default(&'static str, Unsupported),
    /// They do not fit in a policy.
    #[error("the configuration takes more than {MOST_SETTINGS_BYTES} bytes in an admission policy; use the webhook")]
    TooLarge,
}

/// The two policies and their bindings. `settings.coverage` is replaced by all namespaces but the `exempt` ones.
pub fn objects(settings: WebhookSettings, exempt: &[String], version: ApiVersion) -> Result<[Value; 4], Error> {
    let fails_closed = settings.enforcement == Mode::Enforce;
    // A cluster default must not keep the DaemonSet controller itself from running.
    let home = |user: &String| Some(user.strip_prefix("system:serviceaccount:")?.split_once(':')?.0.to_owned());
    let homes = settings.daemon_set_controllers.iter().filter_map(home).filter(|name| is_namespace(name));
    let exempt: Vec<_> = exempt.iter().cloned().chain(homes).collect();
    let hooks = Hooks { namespace_selector: Hooks::exempting(&exempt), fails_closed, ..Hooks::default() };
    let constraints = |rules: Value| json!({"namespaceSelector": hooks.namespace_selector, "resourceRules": rules});
    let settings = WebhookSettings { coverage: Coverage::Registered(hooks.clone()), ..settings };
    check(&settings)?;

    let mutating = json!({
        "matchConstraints": constraints(json!([rule(&["CREATE"], &["pods"])])),
        "failurePolicy": "Fail",
        // A webhook may add a sidecar, and with it change the pod's QoS class, or may remove the selector.
        "reinvocationPolicy": "IfNeeded",
        "variables": variables::for_mutating(&settings),
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expressions::patch()}}],
    });
    // `kubectl apply` deletes nothing, so a return to warning must turn the mutating policy off.
    let operator = if fails_closed { "Exists" } else { "DoesNotExist" };
    let namespaces = json!({"matchExpressions": [{"key": crate::admission::NAME_LABEL, "operator": operator}]});
    let written = ["pods", "namespaces", "namespaces/status", "namespaces/finalize"];
    let validating = json!({
        "matchConstraints": constraints(json!([rule(&["CREATE", "UPDATE"], &written)])),
        "matchConditions": [{"name": "placement-changes", "expression": expressions::PLACEMENT_CHANGES}],
        "failurePolicy": "Fail",
        "variables": variables::for_validating(&settings),
        "validations": validations::all(&settings),
    });

    let version = if version == ApiVersion::V1 { "v1" } else { "v1beta1" };
    let mut validating = object("v1", "ValidatingAdmissionPolicy", validating);
    validating["metadata"]["annotations"] = json!({SETTINGS_ANNOTATION: settings.encode()});
    let action = if fails_closed { "Deny" } else { "Warn" };
    Ok([
        object(version, "MutatingAdmissionPolicy", mutating),
        object(
            version,
            "MutatingAdmissionPolicyBinding",
            json!({"policyName": NAME, "matchResources": {"namespaceSelector": namespaces}}),
        ),
        validating,
        object("v1", "ValidatingAdmissionPolicyBinding", json!({"policyName": NAME, "validationActions": [action]})),
    ])
}

fn rule(operations: &[&str], resources: &[&str]) -> Value {
    json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": operations, "resources": resources})
}

fn object(version: &str, kind: &str, spec: Value) -> Value {
    let mut object = json!({"apiVersion": format!("{GROUP}/{version}"), "kind": kind, "metadata": {"name": NAME}});
    object["spec"] = spec;
    object
}

fn check(settings: &WebhookSettings) -> Result<(), Error> {
    let Settings { node_selector, toleration_restriction, .. } = settings.settings;
    if !node_selector && !toleration_restriction {
        return Err(Error::NoPlugin);
    }
    for (subject, name) in [
        (Subject::NodeSelector, "clusterDefaultNodeSelector"),
        (Subject::DefaultTolerations, "PodTolerationRestriction's default"),
        (Subject::TolerationWhitelist, "PodTolerationRestriction's whitelist"),
    ] {
        let text = variables::cluster_default(subject, settings);
        syntax::check(subject, &text).map_err(|why| Error::Default(name, why))?;
    }
    if settings.encode().len() > MOST_SETTINGS_BYTES { Err(Error::TooLarge) } else { Ok(()) }
}
