//! The flags that say how the two plugins behave, for the webhook and for what stands in for it.

use std::path::PathBuf;

use berth_apiserver_config::Plugin;
use berth_placement::admission::{KeyFamily, Settings};
use berth_placement::policy::Mode;
use clap::builder::{PossibleValuesParser, TypedValueParser};

#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
pub(super) struct PluginFlags {
    /// An AdmissionConfiguration, as kube-apiserver takes it. The webhook reloads it when it changes
    #[arg(long, value_name = "FILE")]
    pub(super) admission_control_config_file: Option<PathBuf>,
    /// Where the API server's container mounts a folder, if that file names others by their paths there. Repeatable
    #[arg(long = "mount", value_name = "HOST:CONTAINER", requires = "admission_control_config_file")]
    pub(super) mounts: Vec<berth_apiserver_config::Mount>,
    /// The plugins to stand in for. With an empty list, only policies apply
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = plugin)]
    #[arg(default_value = "PodNodeSelector,PodTolerationRestriction")]
    enable_admission_plugins: Vec<Option<Plugin>>,
    /// With warn, nothing is changed or refused: what would be is returned as warnings
    #[arg(long, value_name = "MODE", default_value = "enforce")]
    #[arg(value_parser = PossibleValuesParser::new(["enforce", "warn"]).map(|mode| if mode == "warn" { Mode::Warn } else { Mode::Enforce }))]
    pub(super) enforcement: Mode,
    /// A user, beside the stock controller, whose pods may carry the DaemonSet tolerations without
    /// a whitelist entry: that of `berth controller`. Repeatable
    #[arg(long, value_name = "USER")]
    pub(super) daemonset_controller_user: Vec<String>,
    #[command(flatten)]
    rules: RuleFlags,
}

impl PluginFlags {
    pub(super) fn settings(&self) -> Settings {
        self.rules.settings(|plugin| self.enable_admission_plugins.contains(&Some(plugin)))
    }
}

/// The flags that change how annotations are applied. A command that models the webhook takes them too.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Rules")]
pub(crate) struct RuleFlags {
    /// Validate as the in-tree plugins do: every toleration needs a whitelist entry, a missing
    /// operator is not Equal, and nodeName goes unchecked. Policies are not affected
    #[arg(long)]
    strict_compat: bool,
    /// Also read these sets of annotation keys
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(["stable", "openshift"]).map(|set| if set == "stable" { KeyFamily::Stable } else { KeyFamily::OpenShift }))]
    extra_annotations: Vec<KeyFamily>,
    /// How long a pod may tolerate not-ready and unreachable without a whitelist entry. Match
    /// kube-apiserver's --default-not-ready-toleration-seconds and its unreachable twin [default: 300]
    #[arg(long, value_name = "SECONDS")]
    pub(crate) implied_toleration_seconds: Option<u32>,
}

impl RuleFlags {
    /// The settings, with those of the two plugins on that `is_enabled` accepts.
    pub(crate) fn settings(&self, is_enabled: impl Fn(Plugin) -> bool) -> Settings {
        Settings {
            node_selector: is_enabled(Plugin::PodNodeSelector),
            toleration_restriction: is_enabled(Plugin::PodTolerationRestriction),
            strict: self.strict_compat,
            extra_annotations: self.extra_annotations.clone(),
            implied_seconds: self.implied_toleration_seconds.map_or(Settings::default().implied_seconds, i64::from),
        }
    }
}

fn plugin(name: &str) -> Result<Option<Plugin>, &'static str> {
    match Plugin::named(name.trim()) {
        None if name.is_empty() => Ok(None),
        found @ Some(Plugin::PodNodeSelector | Plugin::PodTolerationRestriction) => Ok(found),
        _ => Err("the webhook stands in for PodNodeSelector and PodTolerationRestriction only"),
    }
}
