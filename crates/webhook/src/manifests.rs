//! The objects that make an API server call the webhook.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_placement::admission::AnnotationKey;
use berth_placement::installation::Hooks;
use berth_placement::policy::REQUESTER_ANNOTATION;
use serde_json::{Value, json};

use crate::route::Route;
use crate::{TlsError, tls};

/// The name of both configurations.
pub(crate) const NAME: &str = "berth";

/// What the API server does with a request when the webhook does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum FailurePolicy {
    /// It refuses the request.
    Fail,
    /// It admits the request unchecked.
    Ignore,
}

/// Where the webhook is, and what is sent to it.
#[derive(Clone, Debug)]
pub struct Registration {
    /// `https://HOST:PORT`, to which each hook's path is appended.
    pub url: String,
    /// See [`ca_bundle`].
    pub ca_bundle: String,
    /// Namespaces that are left out, beside `kube-system`. Companion mode goes by its label alone.
    pub exempt_namespaces: Vec<String>,
    /// Whether bindings are checked.
    pub bindings: bool,
    /// Whether DaemonSets are sent to companion mode.
    pub companion: bool,
    /// The failure policy of every hook that would fail closed.
    pub failure_policy: FailurePolicy,
}

/// The certificates in a PEM file as a `caBundle`. A private key beside them is left behind.
pub fn ca_bundle(file: &Path) -> Result<String, TlsError> {
    let mut lines = Vec::new();
    for certificate in tls::certificates(file)? {
        lines.push("-----BEGIN CERTIFICATE-----".to_owned());
        lines.extend(certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
        lines.push("-----END CERTIFICATE-----".to_owned());
    }
    Ok(BASE64_STANDARD.encode(lines.join("\n") + "\n"))
}

pub(crate) struct Hook {
    pub(crate) name: &'static str,
    pub(crate) route: Route,
    pub(crate) operations: &'static [&'static str],
    pub(crate) resources: &'static [&'static str],
    /// A name and a CEL expression. Where it is false, the API server makes no call.
    pub(crate) condition: Option<(&'static str, String)>,
}

impl Registration {
    /// The mutating configuration, then the validating one.
    pub fn configurations(&self) -> Vec<Value> {
        let hook = |name, route, operations, resources| Hook { name, route, operations, resources, condition: None };

        let mut mutating = self.render(hook("mutate-pods", Route::Mutate, &["CREATE"], &["pods"]));
        // A later webhook may add a sidecar, and with it change the pod's QoS class.
        mutating["reinvocationPolicy"] = "IfNeeded".into();
        let mut mutating = vec![mutating];
        if self.companion {
            mutating.extend(crate::companion::manifests::hooks(self));
        }

        // A binding trusts a pod's record of its requester, and a write to the status could forge that.
        let updated: &[_] = if self.bindings { &["pods", "pods/status"] } else { &["pods"] };
        // Creates have a hook of their own, so that the API server evaluates no condition for them.
        let mut validating = vec![
            hook("validate-pods", Route::Validate, &["CREATE"], &["pods"]),
            Hook {
                condition: Some(("placement-changes", pod_placement_changes())),
                ..hook("validate-pod-updates", Route::Validate, &["UPDATE"], updated)
            },
            Hook {
                condition: Some(("labels-or-placement-annotations-change", namespace_rules_change())),
                ..hook(
                    "validate-namespaces",
                    Route::Validate,
                    &["CREATE", "UPDATE"],
                    &["namespaces", "namespaces/status", "namespaces/finalize"],
                )
            },
        ];
        if self.bindings {
            validating.push(hook("validate-bindings", Route::Validate, &["CREATE"], &["bindings", "pods/binding"]));
        }
        let mut validating: Vec<_> = validating.into_iter().map(|hook| self.render(hook)).collect();
        validating.push(self.workload_hook());
        vec![
            configuration("MutatingWebhookConfiguration", &mutating),
            configuration("ValidatingWebhookConfiguration", &validating),
        ]
    }

    /// It only warns, so it fails open, and soon.
    fn workload_hook(&self) -> Value {
        let (name, route, operations) = ("warn-workloads", Route::Validate, &["CREATE", "UPDATE"]);
        let condition = Some(("spec-changes", "oldObject == null || object.spec != oldObject.spec".to_owned()));
        let mut hook = self.render(Hook { name, route, operations, resources: &[], condition });
        let rule = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": operations, "resources": resources});
        hook["rules"] =
            json!([rule("apps", &["daemonsets", "deployments", "statefulsets"]), rule("batch", &["cronjobs", "jobs"])]);
        (hook["failurePolicy"], hook["timeoutSeconds"]) = (json!(FailurePolicy::Ignore), json!(2));
        hook
    }

    pub(crate) fn render(&self, hook: Hook) -> Value {
        let url = format!("{}{}", self.url.trim_end_matches('/'), hook.route.path());
        let mut rendered = json!({
            "name": format!("{}.berth.dev", hook.name),
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url, "caBundle": self.ca_bundle},
            "failurePolicy": self.failure_policy,
            "sideEffects": "None",
            "timeoutSeconds": 10,
            "namespaceSelector": Hooks::exempting(&self.exempt_namespaces),
            "rules":
                [{"apiGroups": [""], "apiVersions": ["v1"], "operations": hook.operations, "resources": hook.resources}],
        });
        if let Some((name, expression)) = hook.condition {
            rendered["matchConditions"] = json!([{"name": name, "expression": expression}]);
        }
        rendered
    }
}

fn configuration(kind: &str, hooks: &[Value]) -> Value {
    // AKS would otherwise exempt every namespace that has a certain label, which a tenant can set.
    let metadata = json!({"name": NAME, "annotations": {"admissions.enforcer/disabled": "true"}});
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": hooks})
}

fn pod_placement_changes() -> String {
    let record = format!("metadata.?annotations[?'{REQUESTER_ANNOTATION}']");
    let changes = ["spec.?tolerations", "spec.?nodeSelector", "spec.?affinity", &record]
        .map(|field| format!("object.{field} != oldObject.{field}"));
    format!("!has(oldObject.metadata.deletionTimestamp) && ({})", changes.join(" || "))
}

/// Any new namespace may be one that a policy reserves nodes for, if only by its name. Whoever may update every
/// policy passes that check anyway, and so can go on creating namespaces while the webhook is down.
fn namespace_rules_change() -> String {
    let keys: Vec<_> = AnnotationKey::ALL.iter().map(|key| format!("'{}'", key.name)).collect();
    format!(
        "(oldObject == null \
         ? !authorizer.group('placement.berth.dev').resource('placementpolicies').check('update').allowed() \
         : object.metadata.?labels != oldObject.metadata.?labels) || [{}].exists(key, \
         oldObject == null ? object.metadata.?annotations[?key].hasValue() \
         : object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])",
        keys.join(", ")
    )
}
