//! Running Cargo from within `cargo run`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;

/// The root of the workspace.
pub(crate) fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// Cargo, at the root of the workspace.
pub(crate) fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    // `cargo run` set these to describe xtask. Build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds `berth` as it is shipped: the package alone, without the tasks' and tests' features, and with its code in
/// the order that takes the least memory. `cargo install` leaves that order alone, since not every linker can set it.
pub(crate) fn build_release() -> anyhow::Result<PathBuf> {
    let script = format!("-Clink-arg=-T{}", root().join("crates/xtask/src/code_order.ld").display());
    // These symbols name the types that a generic function is for, so the script can tell whose code it is.
    let rustc_args = if cfg!(target_os = "linux") { vec!["-Csymbol-mangling-version=v0", &script] } else { Vec::new() };
    build("rustc", &[&["--release", "--package=berth", "--"], &*rustc_args].concat())
}

/// Builds `berth` as the tests do.
pub(crate) fn build_debug() -> anyhow::Result<PathBuf> {
    build("build", &[])
}

/// Returns the program's path.
fn build(subcommand: &str, args: &[&str]) -> anyhow::Result<PathBuf> {
    let mut cargo = command();
    cargo.args([subcommand, "--locked", "--bin=berth", "--message-format=json-render-diagnostics"]).args(args);
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "cannot build berth");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let path = messages.flatten().find_map(|message| message["executable"].as_str().map(PathBuf::from));
    path.context("cargo named no executable")
}
