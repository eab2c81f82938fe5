//! The `berth` command: arguments, wiring and terminal output.

mod commands;
mod flags;
mod server;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Decides which nodes a namespace's pods may use, and makes DaemonSets respect that decision.
#[derive(Parser)]
#[command(name = "berth", version, max_term_width = 100, args_override_self = true)]
struct Cli {
    #[command(flatten)]
    cluster: flags::Cluster,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Plan(commands::inspect::plan::Args),
    Explain(commands::inspect::explain::Args),
    Audit(commands::inspect::audit::Args),
    Evict(commands::inspect::evict::Args),
    Preflight(commands::preflight::Args),
    Rollout(commands::rollout::Args),
    Controller(commands::controller::Args),
    Webhook(Box<commands::webhook::Args>),
    Release(commands::release::Args),
    Manifests(commands::manifests::Args),
    ApiserverConfig(commands::apiserver_config::Args),
    Completion(commands::completion::Args),
    Version(commands::version::Args),
}

/// How a command that did its job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    /// Exit 0.
    Fine,
    /// Exit 1: a check found something.
    Findings,
}

fn run(Cli { cluster, command }: Cli) -> anyhow::Result<Outcome> {
    match command {
        Command::Plan(args) => commands::inspect::plan::run(&args, &cluster),
        Command::Explain(args) => commands::inspect::explain::run(&args, &cluster),
        Command::Audit(args) => commands::inspect::audit::run(&args, &cluster),
        Command::Evict(args) => commands::inspect::evict::run(&args, &cluster),
        Command::Preflight(args) => commands::preflight::run(&args, &cluster),
        Command::Rollout(args) => commands::rollout::run(&args, &cluster),
        Command::Controller(args) => commands::controller::run(args, &cluster),
        Command::Webhook(args) => commands::webhook::run(*args, &cluster),
        Command::Release(args) => commands::release::run(&args, &cluster),
        Command::Manifests(args) => commands::manifests::run(args),
        Command::ApiserverConfig(args) => commands::apiserver_config::run(args),
        Command::Completion(args) => commands::completion::run(&args, Cli::command()),
        Command::Version(args) => commands::version::run(&args),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse_from(arguments())) {
        Ok(Outcome::Fine) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::from(1),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // Nothing more can be done if standard error is closed too.
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// kubectl runs a plugin as `kubectl-berth`. Help and errors then name the command as it was typed.
fn arguments() -> impl Iterator<Item = OsString> {
    let mut arguments = std::env::args_os();
    let is_plugin = |program: &OsString| Path::new(program).file_stem().is_some_and(|name| name == "kubectl-berth");
    let program = arguments.next().map(|program| if is_plugin(&program) { "kubectl berth".into() } else { program });
    program.into_iter().chain(arguments)
}

/// Whether standard output was closed by its reader, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// For the report of a check, whose exit code stands even if the reader has left.
fn allow_closed_pipe(printed: std::io::Result<()>) -> std::io::Result<()> {
    printed.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
