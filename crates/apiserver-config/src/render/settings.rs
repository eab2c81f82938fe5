//! Which variable becomes which field. The first rows are kubespray's; the rest follow their style.

use serde_json::Value as Json;

use super::Diagnostic;
use super::value::{Data, Value};
use super::variables::Variables;
use crate::Plugin;
use crate::reference::NO_FILE;
use crate::schema::{DEFAULT_SELECTOR_KEY, IMAGE_POLICY_KEY, NODE_SELECTOR_KEY};

pub(super) const USE_POD_SECURITY: &str = "kube_pod_security_use_default";

/// One variable.
pub(super) struct Setting {
    pub plugin: Plugin,
    pub variable: &'static str,
    field: &'static [&'static str],
    form: Form,
    unset: Unset,
}

/// How a variable differs from its field.
#[derive(Clone, Copy)]
enum Form {
    Same,
    /// A number or a boolean, which Ansible users often quote.
    Unquoted,
    /// Selectors by namespace, which share their map with the cluster default.
    Whitelists,
    /// Limits by name, where the field has a list.
    RateLimits,
}

/// What the field is when the variable is not set.
#[derive(Clone, Copy)]
enum Unset {
    Omitted,
    Required,
    Text(&'static str),
    List(&'static [&'static str]),
    /// The cluster's minor version if the variables give it, else `latest`.
    ClusterVersion,
}

macro_rules! settings {
    ($($plugin:ident { $($variable:literal => [$($field:expr),+], $form:ident, $unset:expr;)+ })+) => {
        &[$($(Setting {
            plugin: Plugin::$plugin,
            variable: $variable,
            field: &[$($field),+],
            form: Form::$form,
            unset: $unset,
        },)+)+]
    };
}

pub(super) const SETTINGS: &[Setting] = settings! {
    EventRateLimit {
        "kube_apiserver_admission_event_rate_limits" => ["limits"], RateLimits, Unset::Required;
    }
    PodSecurity {
        "kube_pod_security_default_enforce" => ["defaults", "enforce"], Same, Unset::Text("baseline");
        "kube_pod_security_default_enforce_version" => ["defaults", "enforce-version"], Same, Unset::ClusterVersion;
        "kube_pod_security_default_audit" => ["defaults", "audit"], Same, Unset::Text("restricted");
        "kube_pod_security_default_audit_version" => ["defaults", "audit-version"], Same, Unset::ClusterVersion;
        "kube_pod_security_default_warn" => ["defaults", "warn"], Same, Unset::Text("restricted");
        "kube_pod_security_default_warn_version" => ["defaults", "warn-version"], Same, Unset::ClusterVersion;
        "kube_pod_security_exemptions_usernames" => ["exemptions", "usernames"], Same, Unset::List(&[]);
        "kube_pod_security_exemptions_runtime_class_names" => ["exemptions", "runtimeClasses"], Same, Unset::List(&[]);
        "kube_pod_security_exemptions_namespaces" => ["exemptions", "namespaces"], Same, Unset::List(&["kube-system"]);
    }
    ResourceQuota {
        "kube_resource_quota_limited_resources" => ["limitedResources"], Same, Unset::Omitted;
    }
    PodNodeSelector {
        "kube_apiserver_admission_plugins_podnodeselector_default_node_selector"
            => [NODE_SELECTOR_KEY, DEFAULT_SELECTOR_KEY], Same, Unset::Text("");
        "kube_apiserver_admission_plugins_podnodeselector_namespace_whitelists"
            => [NODE_SELECTOR_KEY], Whitelists, Unset::Omitted;
    }
    PodTolerationRestriction {
        "kube_apiserver_admission_plugins_podtolerationrestriction_default" => ["default"], Same, Unset::Omitted;
        "kube_apiserver_admission_plugins_podtolerationrestriction_whitelist" => ["whitelist"], Same, Unset::Omitted;
    }
    ImagePolicyWebhook {
        "kube_apiserver_admission_plugins_imagepolicywebhook_kubeconfig_file"
            => [IMAGE_POLICY_KEY, "kubeConfigFile"], Same, Unset::Required;
        "kube_apiserver_admission_plugins_imagepolicywebhook_allow_ttl"
            => [IMAGE_POLICY_KEY, "allowTTL"], Unquoted, Unset::Omitted;
        "kube_apiserver_admission_plugins_imagepolicywebhook_deny_ttl"
            => [IMAGE_POLICY_KEY, "denyTTL"], Unquoted, Unset::Omitted;
        "kube_apiserver_admission_plugins_imagepolicywebhook_retry_backoff"
            => [IMAGE_POLICY_KEY, "retryBackoff"], Unquoted, Unset::Omitted;
        "kube_apiserver_admission_plugins_imagepolicywebhook_default_allow"
            => [IMAGE_POLICY_KEY, "defaultAllow"], Unquoted, Unset::Omitted;
    }
    MutatingAdmissionWebhook {
        "kube_apiserver_admission_plugins_mutatingadmissionwebhook_kubeconfig_file"
            => ["kubeConfigFile"], Same, Unset::Text(NO_FILE);
        "kube_apiserver_admission_plugins_mutatingadmissionwebhook_static_manifests_dir"
            => ["staticManifestsDir"], Same, Unset::Omitted;
    }
    ValidatingAdmissionWebhook {
        "kube_apiserver_admission_plugins_validatingadmissionwebhook_kubeconfig_file"
            => ["kubeConfigFile"], Same, Unset::Text(NO_FILE);
        "kube_apiserver_admission_plugins_validatingadmissionwebhook_static_manifests_dir"
            => ["staticManifestsDir"], Same, Unset::Omitted;
    }
    MutatingAdmissionPolicy {
        "kube_apiserver_admission_plugins_mutatingadmissionpolicy_static_manifests_dir"
            => ["staticManifestsDir"], Same, Unset::Omitted;
    }
    ValidatingAdmissionPolicy {
        "kube_apiserver_admission_plugins_validatingadmissionpolicy_static_manifests_dir"
            => ["staticManifestsDir"], Same, Unset::Omitted;
    }
};

/// The plugin's configuration. It has its header even when nothing is set.
pub(super) fn document(plugin: Plugin, variables: &Variables<'_>) -> Result<Value, Diagnostic> {
    let mut document = Value::header(plugin.kind());
    if is_switched_off(plugin, variables)? {
        return Ok(document);
    }
    for setting in SETTINGS.iter().filter(|setting| setting.plugin == plugin) {
        let value = match (variables.get(setting.variable)?, setting.unset) {
            (Some(value), _) => setting.form.apply(value)?,
            (None, Unset::Omitted) => continue,
            (None, Unset::Required) => {
                return Err(Diagnostic::new(format!(
                    "{plugin} cannot start without settings; set {}",
                    setting.variable
                )));
            }
            (None, Unset::Text(text)) => Value::text(text),
            (None, Unset::List(items)) => Value::list(items.iter().copied().map(Value::text).collect()),
            (None, Unset::ClusterVersion) => cluster_version(variables)?,
        };
        document.set(setting.field, value);
    }
    Ok(document)
}

/// kubespray writes PodSecurity's settings only when a variable of its own says so.
pub(super) fn is_switched_off(plugin: Plugin, variables: &Variables<'_>) -> Result<bool, Diagnostic> {
    if plugin != Plugin::PodSecurity {
        return Ok(false);
    }
    let Some(switch) = variables.get(USE_POD_SECURITY)? else { return Ok(true) };
    Ok(!boolean(&switch).ok_or_else(|| switch.diagnostic("expected true or false"))?)
}

pub(super) fn boolean(value: &Value) -> Option<bool> {
    match unquote(value.clone()).data {
        Data::Scalar(json) => json.as_bool(),
        _ => None,
    }
}

fn cluster_version(variables: &Variables<'_>) -> Result<Value, Diagnostic> {
    for variable in ["kube_major_version", "kube_version"] {
        if let Some((value, version)) = variables.text(variable)? {
            let minor: Vec<_> = version.trim_start_matches('v').split('.').take(2).collect();
            return Ok(Value { origin: value.origin, ..Value::text(format!("v{}", minor.join("."))) });
        }
    }
    Ok(Value::text("latest"))
}

impl Form {
    fn apply(self, value: Value) -> Result<Value, Diagnostic> {
        match (self, value.data) {
            (Self::RateLimits, Data::Map(limits)) => {
                let limits = limits.into_iter().map(|(_, limit)| rate_limit(limit)).collect();
                Ok(Value { data: Data::List(limits), ..value })
            }
            (Self::Whitelists, Data::Map(namespaces))
                if namespaces.iter().any(|(name, _)| name == DEFAULT_SELECTOR_KEY) =>
            {
                let value = Value { data: Data::Map(namespaces), ..value };
                Err(value
                    .diagnostic(&format!("{DEFAULT_SELECTOR_KEY} is not a namespace, and has a variable of its own")))
            }
            (Self::Same, data) | (Self::Whitelists, data @ Data::Map(_)) => Ok(Value { data, ..value }),
            (Self::Unquoted, data) => Ok(unquote(Value { data, ..value })),
            (Self::Whitelists | Self::RateLimits, data) => {
                Err(Value { data, ..value }.diagnostic("expected a map, by name"))
            }
        }
    }
}

fn rate_limit(limit: Value) -> Value {
    let Data::Map(fields) = limit.data else { return limit };
    let taken = fields.iter().any(|(key, _)| key == "cacheSize");
    let rename = |key: String| if key == "cache_size" && !taken { "cacheSize".to_owned() } else { key };
    Value { data: Data::Map(fields.into_iter().map(|(key, value)| (rename(key), unquote(value))).collect()), ..limit }
}

/// kubespray's templates paste a string in unquoted, so `"50"` has always meant 50.
fn unquote(value: Value) -> Value {
    let json = match value.as_text().map(str::to_ascii_lowercase).as_deref() {
        Some("true" | "yes" | "on") => Some(Json::Bool(true)),
        Some("false" | "no" | "off") => Some(Json::Bool(false)),
        text => text.and_then(|text| text.parse::<i64>().ok()).map(Json::from),
    };
    Value { data: json.map_or(value.data, Data::Scalar), ..value }
}
