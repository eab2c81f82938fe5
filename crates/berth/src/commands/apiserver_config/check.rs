//! `berth apiserver-config check`.

use std::io::{self, Write};
use std::path::PathBuf;

use anstyle::{AnsiColor, Style};
use berth_apiserver_config::{EnabledPlugins, Finding, Mount, Severity, check};
use berth_inspect::{API_VERSION, count};
use berth_manifest::{printable, yaml};
use serde::Serialize;

use super::PluginFlags;
use crate::{Outcome, allow_closed_pipe};

const EXAMPLES: &str = "\
Examples:
  berth apiserver-config check admission-controls.yaml --enable-admission-plugins PodNodeSelector

  # Files that kubespray wrote, which name each other by their paths in the container
  berth apiserver-config check /etc/kubernetes/admission-controls/admission-controls.yaml \\
    --mount /etc/kubernetes/admission-controls:/etc/kubernetes";

/// Say whether kube-apiserver would start with a configuration, and what would mislead
///
/// Without --enable-admission-plugins, every plugin that has an entry is taken to be enabled.
/// Exits 1 on an error or a warning.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The file for --admission-control-config-file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    plugins: PluginFlags,
    /// A folder or file that the API server's container mounts; given any, it sees nothing else
    #[arg(long = "mount", value_name = "HOST:CONTAINER")]
    mounts: Vec<Mount>,
    /// The least severe finding that makes the exit code 1
    #[arg(long, value_enum, value_name = "SEVERITY", default_value = "warning")]
    fail_on: FailOn,
    /// The output format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum FailOn {
    Error,
    Warning,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "wide")]
    Table,
    Json,
    Yaml,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    api_version: &'static str,
    kind: &'static str,
    starts: bool,
    findings: Vec<Finding>,
}

pub(super) fn run(args: Args) -> anyhow::Result<Outcome> {
    let enabled = EnabledPlugins::from(args.plugins);
    enabled.validate()?;
    let findings = check(&args.file, &enabled, &args.mounts)?;
    let with_severity = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let (errors, warnings) = (with_severity(Severity::Error), with_severity(Severity::Warning));
    let report = Report { api_version: API_VERSION, kind: "AdmissionCheck", starts: errors == 0, findings };

    let mut stdout = anstream::stdout().lock();
    let printed = match args.output {
        Format::Json => writeln!(stdout, "{}", serde_json::to_string_pretty(&report)?),
        Format::Yaml => write!(stdout, "{}", yaml::to_string(&report)?),
        Format::Table => report.findings.iter().try_for_each(|finding| print(&mut stdout, finding)).and_then(|()| {
            let verdict = if report.starts { "would start" } else { "would not start" };
            let assumed = if enabled.enable.is_none() { ", if each plugin with an entry is enabled" } else { "" };
            let (errors, warnings) = (count(errors, "error"), count(warnings, "warning"));
            writeln!(stdout, "kube-apiserver {} {verdict}{assumed}: {errors}, {warnings}.", enabled.version)
        }),
    };
    allow_closed_pipe(printed)?;
    let failed = errors > 0 || (warnings > 0 && args.fail_on == FailOn::Warning);
    Ok(if failed { Outcome::Findings } else { Outcome::Fine })
}

fn print(out: &mut impl Write, Finding { severity, location, message }: &Finding) -> io::Result<()> {
    let (label, colour) = match severity {
        Severity::Error => ("error", AnsiColor::Red),
        Severity::Warning => ("warning", AnsiColor::Yellow),
        Severity::Note => ("note", AnsiColor::Cyan),
    };
    let style = Style::new().bold().fg_color(Some(colour.into()));
    writeln!(out, "{location}: {style}{label}{style:#}: {}", printable(message))
}
