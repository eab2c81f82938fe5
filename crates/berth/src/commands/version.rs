//! `berth version`.

use std::io::Write;

use serde_json::json;

use crate::Outcome;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMMIT: &str = env!("BERTH_COMMIT");

/// Print the version and the commit
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print an object instead of a line
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Outcome> {
    let object = json!({"version": VERSION, "commit": COMMIT});
    let text = match args.output {
        None => format!("berth {VERSION} (commit {COMMIT})\n"),
        Some(Format::Json) => format!("{object:#}\n"),
        Some(Format::Yaml) => berth_manifest::yaml::to_string(&object)?,
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(Outcome::Fine)
}
