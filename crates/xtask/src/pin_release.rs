//! `cargo xtask pin-release`. The recording is done by the tests that will read it, in `crates/berth/tests/releases`.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::cargo;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The name of the release's folder, such as its version
    name: String,
    /// The released binary. The chart is taken from the commit that it names
    #[arg(long, value_name = "FILE")]
    berth: PathBuf,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let berth = args.berth.canonicalize().with_context(|| format!("cannot find {}", args.berth.display()))?;
    let mut cargo = cargo::command();
    cargo.args(["test", "--locked", "--test=releases", "--", "--ignored", "--exact", "record"]);
    cargo.env("BERTH_PIN_RELEASE", &args.name).env("BERTH_TEST_BINARY", berth);
    ensure!(cargo.status().context("cannot run cargo")?.success(), "cannot record {}", args.name);
    Ok(())
}
