//! `berth apiserver-config`.

mod check;
mod render;

use berth_apiserver_config::{EnabledPlugins, Version};

use crate::Outcome;

/// Write and check kube-apiserver's admission configuration files
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Render(render::Args),
    Check(check::Args),
}

/// kube-apiserver's own two flags, and its release.
#[derive(clap::Args)]
struct PluginFlags {
    /// The plugins that kube-apiserver is told to enable
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = crate::flags::plugin)]
    enable_admission_plugins: Option<Vec<&'static str>>,
    /// The plugins that kube-apiserver is told to disable
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = crate::flags::plugin)]
    disable_admission_plugins: Option<Vec<&'static str>>,
    /// The release of kube-apiserver, from 1.30 to 1.37
    #[arg(long, value_name = "VERSION", default_value_t)]
    kubernetes_version: Version,
}

impl From<PluginFlags> for EnabledPlugins {
    fn from(flags: PluginFlags) -> Self {
        let named = |list: Vec<&'static str>| list.into_iter().filter(|name| !name.is_empty()).collect();
        Self {
            enable: flags.enable_admission_plugins.map(named),
            disable: flags.disable_admission_plugins.map(named),
            version: flags.kubernetes_version,
        }
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<Outcome> {
    match args.command {
        Command::Render(args) => render::run(args),
        Command::Check(args) => check::run(args),
    }
}
