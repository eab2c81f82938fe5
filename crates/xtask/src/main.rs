//! Project tasks, run as `cargo xtask`.

mod archive;
mod bench;
mod cargo;
mod demo;
mod deny;
mod dist;
mod e2e;
mod image;
mod krew;
mod pin_release;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// Project tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure the release build
    Bench(bench::Args),
    /// Run two cases under the stock DaemonSet controller and under Berth, and compare
    Demo(demo::Args),
    /// Check the dependencies' licences and sources, and for banned crates
    Deny(deny::Args),
    /// Build the release archive, the image, the chart's package and a krew manifest
    Dist(dist::Args),
    /// Install, upgrade, kill and uninstall the chart on a real node. It needs root and containerd
    E2e(e2e::Args),
    /// Record what a released binary accepts, prints and stores, for the tests to hold later code to
    PinRelease(pin_release::Args),
    /// Fetch the control plane, then run every test
    Test(test::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench(args) => bench::run(&args),
        Task::Demo(args) => demo::run(&args),
        Task::Deny(args) => deny::run(&args),
        Task::Dist(args) => dist::run(&args),
        Task::E2e(args) => e2e::run(&args),
        Task::PinRelease(args) => pin_release::run(&args),
        Task::Test(args) => test::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
