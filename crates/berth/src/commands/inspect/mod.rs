//! `berth plan`, `berth explain`, `berth audit` and `berth evict`: the flags that they share, and how they run.

pub(crate) mod audit;
pub(crate) mod evict;
pub(crate) mod explain;
mod explain_namespace;
mod explain_node;
pub(crate) mod plan;
mod pools;

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use berth_apiserver_config::load_mounted;
use berth_inspect::{Assumptions, Builtins, Controller, Files, Given, Inputs, Namespaces, Reader};
use berth_manifest::Subfolders;
use berth_placement::admission::ClusterConfig;

use super::rule_flags::RuleFlags;
use super::terminal::{Format, Progress};
use crate::flags;

/// What to read, and how to print the result.
#[derive(clap::Args)]
struct InputFlags {
    /// Manifests or a dump, in YAML or JSON: a file, a folder, or - for standard input. Repeatable
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// A folder with a kustomization, which kubectl or kustomize builds. Repeatable
    #[arg(short, long = "kustomize", value_name = "DIR")]
    kustomizations: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Only this namespace, which is also that of objects that name none
    #[arg(short, long, value_name = "NAME", value_parser = flags::namespace)]
    namespace: Option<String>,
    /// The namespace of objects that name none, without leaving out the others as -n does
    #[arg(long, value_name = "NAME", value_parser = flags::namespace, conflicts_with_all = ["namespace", "all_namespaces"])]
    default_namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// The output format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    admission: AdmissionFlags,
    /// What if the webhook covered these namespaces, and enforced in them?
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = flags::namespace, help_heading = "Rules")]
    cover: Vec<String>,
    /// What if the webhook enforced, where it only warns?
    #[arg(long, help_heading = "Rules")]
    enforce: bool,
    /// Who places daemon pods [default: what the cluster or the dump shows, else stock]
    #[arg(long, value_name = "WHO", help_heading = "Rules")]
    controller: Option<ControllerFlag>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ControllerFlag {
    Stock,
    Takeover,
    Companion,
}

impl From<ControllerFlag> for Controller {
    fn from(flag: ControllerFlag) -> Self {
        match flag {
            ControllerFlag::Stock => Self::Stock,
            ControllerFlag::Takeover => Self::Takeover,
            ControllerFlag::Companion => Self::Companion,
        }
    }
}

/// How the cluster's admission is set up. Each flag overrides what Berth's webhook has published.
#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
struct AdmissionFlags {
    /// An AdmissionConfiguration, as kube-apiserver and `berth webhook` take it
    #[arg(long, value_name = "FILE")]
    admission_control_config_file: Option<PathBuf>,
    /// Where the API server's container mounts a folder, if that file names others by their paths there. Repeatable
    #[arg(long = "mount", value_name = "HOST:CONTAINER", requires = "admission_control_config_file")]
    mounts: Vec<berth_apiserver_config::Mount>,
    /// The plugins that are on. As in kube-apiserver, RuntimeClass and DefaultTolerationSeconds are on unless disabled
    /// [default: PodNodeSelector,PodTolerationRestriction,RuntimeClass]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = flags::plugin)]
    enable_admission_plugins: Option<Vec<&'static str>>,
    /// The plugins that are off
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = flags::plugin)]
    disable_admission_plugins: Vec<&'static str>,
    /// The API server runs the two plugins itself: as --strict-compat, and in every namespace
    #[arg(long)]
    in_tree: bool,
    /// A namespace that the webhook leaves out, beside kube-system or those that its configuration names. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = flags::namespace)]
    exempt_namespace: Vec<String>,
    #[command(flatten)]
    rules: RuleFlags,
}

impl AdmissionFlags {
    fn assumptions(&self) -> anyhow::Result<Assumptions> {
        let loaded = self.admission_control_config_file.as_deref().map(|path| load_mounted(path, &self.mounts));
        for warning in loaded.iter().flat_map(|loaded| &loaded.warnings) {
            // The result matters more than a warning that has nowhere to go.
            let _ = writeln!(std::io::stderr(), "warning: {warning}");
        }
        let is_not_disabled = |name| !self.disable_admission_plugins.contains(&name);
        let enabled =
            self.enable_admission_plugins.as_deref().unwrap_or(&["PodNodeSelector", "PodTolerationRestriction"]);
        let is_enabled = |name| enabled.contains(&name) && is_not_disabled(name);
        Ok(Assumptions {
            settings: self.rules.settings(|plugin| is_enabled(plugin.name())),
            config: loaded.map_or_else(|| Ok(ClusterConfig::default()), |loaded| loaded.config)?,
            given: Given {
                plugins: self.enable_admission_plugins.is_some(),
                config: self.admission_control_config_file.is_some(),
                implied_seconds: self.rules.implied_toleration_seconds.is_some(),
            },
            in_tree: self.in_tree,
            exempt: self.exempt_namespace.clone(),
            builtins: Builtins {
                runtime_class: is_not_disabled("RuntimeClass"),
                extended_resource_toleration: is_enabled("ExtendedResourceToleration"),
                default_toleration_seconds: is_not_disabled("DefaultTolerationSeconds"),
                disabled: self.disable_admission_plugins.clone(),
            },
            controller: None,
            cover: Vec::new(),
            enforce: false,
        })
    }
}

impl InputFlags {
    fn has_files(&self) -> bool {
        !(self.files.is_empty() && self.kustomizations.is_empty())
    }

    /// Reads the files, connects to `cluster` if one is given, and has `work` make a report of them.
    fn inspect<Report>(
        &self,
        cluster: Option<&flags::Cluster>,
        work: impl AsyncFnOnce(&Inputs) -> Result<Report, berth_inspect::Error>,
    ) -> anyhow::Result<Report> {
        let from_stdin = self.files.iter().filter(|path| path.as_os_str() == "-").count();
        ensure!(from_stdin <= 1, "standard input can be read only once, but -f - is given {from_stdin} times");
        let assumptions = Assumptions {
            controller: self.controller.map(Controller::from),
            cover: self.cover.clone(),
            enforce: self.enforce,
            ..self.admission.assumptions()?
        };
        let namespaces = match &self.namespace {
            Some(name) => Namespaces::One(name.clone()),
            None if self.all_namespaces => Namespaces::All,
            None => self.default_namespace.clone().map_or(Namespaces::Unspecified, Namespaces::DefaultingTo),
        };
        // Whoever types a manifest, or answers a credential plugin, needs the terminal to themselves.
        let progress = Progress::default();
        if from_stdin == 0 && cluster.is_none() {
            progress.show("reading files", 0);
        }
        let subfolders = if self.recursive { Subfolders::Read } else { Subfolders::Skip };
        let files = Files::read(&self.files, subfolders, &self.kustomizations)?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let client = match cluster {
                Some(cluster) => Some(cluster.access().connect().await?),
                None => None,
            };
            let progress = &|doing: &str, done| progress.show(doing, done);
            let cluster = client.as_ref().map(|client| Reader { client, progress });
            Ok(work(&Inputs { files: &files, cluster, namespaces: &namespaces, assumptions: &assumptions }).await?)
        })
    }
}
