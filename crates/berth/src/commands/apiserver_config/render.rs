//! `berth apiserver-config render`.

use std::io::{self, Write};
use std::path::{self, PathBuf};

use berth_apiserver_config::render::{Folders, Layout, Request, TOP_FILE, render, write_folder};

use super::PluginFlags;
use crate::Outcome;

const EXAMPLES: &str = "\
Examples:
  # A file for each plugin, from a kubespray inventory
  berth apiserver-config render -f inventory/prod/group_vars/k8s_cluster \\
    --out-dir /etc/kubernetes/admission-controls

  # One file, on standard output
  berth apiserver-config render --enable-admission-plugins NodeRestriction,PodNodeSelector -f vars.yml";

/// Write the configuration of the enabled plugins, from kubespray's variables
///
/// Each enabled plugin that takes configuration gets an entry, and no other does. Without
/// --enable-admission-plugins, the variable kube_apiserver_enable_admission_plugins names them.
/// The flags and mounts that the files need are printed too.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[expect(clippy::doc_markdown, reason = "this is help text")]
pub(super) struct Args {
    #[command(flatten)]
    plugins: PluginFlags,
    /// A file or folder of Ansible variables, or - for standard input; the later wins
    #[arg(short = 'f', long = "filename", value_name = "VARS")]
    variables: Vec<PathBuf>,
    /// Write admission-controls.yaml and a file for each plugin here [default: print one inline file]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Put everything in admission-controls.yaml
    #[arg(long)]
    inline: bool,
    /// Where the control-plane nodes will have the files [default: --out-dir, else /etc/kubernetes/admission-controls]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    host_dir: Option<PathBuf>,
    /// Where the API server's container will have them [default: /etc/kubernetes/admission-controls]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    container_dir: Option<PathBuf>,
}

fn absolute(text: &str) -> Result<PathBuf, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("expected an absolute path")
}

pub(super) fn run(args: Args) -> anyhow::Result<Outcome> {
    let Args { plugins, variables, out_dir, inline, host_dir, container_dir } = args;
    let host = host_dir.map(Ok).or_else(|| out_dir.as_ref().map(path::absolute)).transpose()?;
    let rendered = render(&Request {
        enabled: plugins.into(),
        variables,
        layout: if inline || out_dir.is_none() { Layout::Inline } else { Layout::Files },
        folders: Folders { host, container: container_dir },
    })?;
    let setup = rendered.setup.to_yaml()?;
    let (mut stdout, mut stderr) = (io::stdout().lock(), io::stderr().lock());
    if let Some(folder) = out_dir {
        // Before any output, so that a closed pipe cannot pass for success with nothing written.
        write_folder(&folder, &rendered.files)?;
        stdout.write_all(setup.as_bytes())?;
    } else {
        rendered.files.iter().try_for_each(|file| stdout.write_all(file.text.as_bytes()))?;
        write!(stderr, "# Save the output as {TOP_FILE} in the first hostPath below.\n{setup}")?;
    }
    for warning in &rendered.warnings {
        writeln!(stderr, "warning: {warning}")?;
    }
    Ok(Outcome::Fine)
}
