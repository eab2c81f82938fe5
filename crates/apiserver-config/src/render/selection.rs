//! Which plugins are enabled, and which variables therefore have no effect.

use berth_manifest::{closest, did_you_mean};

use super::Diagnostic;
use super::settings::{SETTINGS, USE_POD_SECURITY, boolean, is_switched_off};
use super::value::{Data, Value};
use super::variables::Variables;
use crate::{EnabledPlugins, Plugin, plugin_name};

const ENABLE: &str = "kube_apiserver_enable_admission_plugins";
const DISABLE: &str = "kube_apiserver_disable_admission_plugins";
const WRITE_FILES: &str = "kube_apiserver_admission_control_config_file";
const NEEDS_CONFIGURATION: &str = "kube_apiserver_admission_plugins_needs_configuration";

/// An unknown variable that starts like this was surely meant as a setting.
const PREFIXES: [&str; 3] = ["kube_apiserver_admission_", "kube_pod_security_", "kube_resource_quota_"];

/// The two lists, from the command line or else from the variables.
pub(super) fn enabled_plugins(
    flags: &EnabledPlugins,
    variables: &Variables<'_>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<EnabledPlugins, Diagnostic> {
    let enable = list(flags.enable.as_deref(), ENABLE, variables, warnings)?;
    if enable.is_empty() {
        return Err(Diagnostic::new(format!("no plugin is enabled; use --enable-admission-plugins, or set {ENABLE}")));
    }
    let disable = list(flags.disable.as_deref(), DISABLE, variables, warnings)?;
    let enabled = EnabledPlugins { enable: Some(enable), disable: Some(disable), version: flags.version };
    enabled.validate().map_err(|error| Diagnostic::new(error.to_string()))?;
    if !enabled.names("NodeRestriction") {
        let message = "NodeRestriction is not enabled: this list replaces kubeadm's own, so kubelets could edit any \
                       node and pod; add it to the list";
        warnings.push(Diagnostic::new(message));
    }
    Ok(enabled)
}

/// Sorted, because the order means nothing to the server.
fn list(
    flag: Option<&[&'static str]>,
    variable: &'static str,
    variables: &Variables<'_>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<&'static str>, Diagnostic> {
    let sorted = |mut names: Vec<_>| {
        names.sort_unstable();
        names.dedup();
        names
    };
    let written = variables.get(variable).and_then(|value| value.map(|value| names(&value).map(sorted)).transpose());
    let Some(flag) = flag else { return Ok(written?.unwrap_or_default()) };
    let flag = sorted(flag.to_vec());
    if !written.is_ok_and(|names| names.is_none_or(|names| names.iter().all(|name| flag.contains(name)))) {
        let location = variables.names().find(|(name, _)| *name == variable).map(|(_, location)| location);
        warnings
            .push(Diagnostic { location, message: format!("{variable} has no effect: the command line replaces it") });
    }
    Ok(flag)
}

fn names(list: &Value) -> Result<Vec<&'static str>, Diagnostic> {
    let not_names = |value: &Value| value.diagnostic("expected a list of plugin names");
    let Data::List(items) = &list.data else { return Err(not_names(list)) };
    let mut names = Vec::new();
    for item in items {
        // kubespray joins the list with commas, so one item may hold several names.
        for name in item.as_text().ok_or_else(|| not_names(item))?.split(',') {
            names.push(plugin_name(name.trim()).map_err(|unknown| item.diagnostic(&unknown.to_string()))?);
        }
    }
    Ok(names)
}

pub(super) fn warn_of_unused(
    enabled: &EnabledPlugins,
    variables: &Variables<'_>,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Diagnostic> {
    let known = || SETTINGS.iter().map(|s| s.variable).chain([ENABLE, DISABLE, WRITE_FILES, USE_POD_SECURITY]);
    let is_false =
        |variable| variables.get(variable).is_ok_and(|value| value.as_ref().and_then(boolean) == Some(false));
    let not_enabled = |plugin| format!("{plugin} is not among the plugins to enable");
    for (name, location) in variables.names() {
        let plugin = SETTINGS.iter().find(|setting| setting.variable == name).map(|setting| setting.plugin);
        let why = match (plugin, name) {
            (Some(plugin), _) if !enabled.names(plugin.name()) => not_enabled(plugin),
            (Some(plugin), _) if is_switched_off(plugin, variables)? => format!("{USE_POD_SECURITY} is not true"),
            (_, USE_POD_SECURITY) if !enabled.names(Plugin::PodSecurity.name()) && !is_false(USE_POD_SECURITY) => {
                not_enabled(Plugin::PodSecurity)
            }
            (_, NEEDS_CONFIGURATION) => "the set of plugins that take configuration is built in".to_owned(),
            (_, WRITE_FILES) if is_false(WRITE_FILES) => "the files are rendered whatever it says".to_owned(),
            _ if known().any(|known| known == name) => {
                warnings.extend(variables.duplicate_keys(name));
                continue;
            }
            _ => match closest(name, known()) {
                None if !PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => continue,
                suggestion => format!("there is no such setting{}", did_you_mean(suggestion)),
            },
        };
        warnings.push(Diagnostic { location: Some(location), message: format!("{name} has no effect: {why}") });
    }
    Ok(())
}
