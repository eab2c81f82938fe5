//! `cargo xtask bench`: one module per benchmark. Each makes its own input, and checks every contender's answers.

mod chart;
mod controller;
mod figure;
mod https_client;
mod inspect;
mod large_cluster;
mod measure;
mod soak;
mod usage;
mod webhook;

use std::fs;
use std::io::{self, Write};
use std::num::NonZero;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_testbed::Program;
use clap::Parser;

use crate::cargo;

/// What runs when no benchmark is named.
const COMPARISONS: [&str; 10] =
    ["fan-out", "small", "join", "rollout", "staged", "cold-start", "scale", "review", "latency", "policies"];

#[derive(clap::Args)]
#[command(after_help = "Without a command, runs everything but soak and inspect.")]
pub(crate) struct Args {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// How often to run each case
    #[arg(long, global = true, value_name = "N", default_value = "5")]
    runs: NonZero<usize>,
    /// Measure this binary [default: a fresh release build]
    #[arg(long, global = true, value_name = "FILE")]
    berth: Option<PathBuf>,
    /// Merge the results into figures.json in this folder, and draw chart.svg from that
    #[arg(long, global = true, value_name = "DIR", default_value = "target/bench")]
    out: PathBuf,
    /// Use debug builds, to try out a change to a benchmark
    #[arg(long, global = true)]
    debug: bool,
}

#[derive(Parser)]
enum Benchmark {
    /// One DaemonSet onto every node, against the stock controller and a bare client
    FanOut(controller::fan_out::Args),
    /// One DaemonSet onto a few nodes, against the stock controller
    Small(controller::small::Args),
    /// A node joins a large cluster and a small one, against the stock controller
    Join(controller::join::Args),
    /// A rolling update, against the stock controller
    Rollout(controller::rollout::Args),
    /// A staged rollout, against a plain one
    Staged(controller::staged::Args),
    /// Cold start with the watch cache on, and changes to other pods, against the stock controller
    ColdStart(controller::cold_start::Args),
    /// Cold start and steady state at Kubernetes' scale limit, against the stock controller
    Scale(controller::scale::Args),
    /// The cost of reviewing a pod, against OPA
    Review(webhook::review::Args),
    /// Pod creation through the API server, against idle hooks, the in-tree plugins and the admission policies
    Latency(webhook::latency::Args),
    /// Reviews with many namespaces and policies, against reviews with few
    Policies(webhook::policies::Args),
    /// The controller and the webhook under node churn, rollouts and reviews
    Soak(soak::Args),
    /// `berth plan`, `explain` and `audit` on 5,000 nodes
    Inspect(inspect::Args),
    #[command(hide = true)]
    IdleWebhook(webhook::idle::Args),
}

/// What every benchmark is given.
struct Bench {
    berth: PathBuf,
    runs: usize,
}

impl Bench {
    fn berth<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Program {
        Program::new(&self.berth).args(args)
    }

    /// Every contender once for each run. They take turns to go first, so that drift favours none.
    fn turns<T: Copy, const N: usize>(&self, contenders: [T; N]) -> impl Iterator<Item = T> + use<T, N> {
        (0..self.runs).flat_map(move |run| (0..N).map(move |place| contenders[(run + place) % N]))
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    // This program plays the bare client and the idle webhook. Unoptimised, they would flatter Berth.
    if cfg!(debug_assertions) && !args.debug {
        let mut cargo = cargo::command();
        cargo.args(["run", "--release", "--locked", "--bin=xtask", "--"]).args(std::env::args_os().skip(1));
        return Err(cargo.current_dir(std::env::current_dir()?).exec()).context("cannot run cargo");
    }
    let build = || if args.debug { cargo::build_debug() } else { cargo::build_release() };
    let berth = args.berth.clone().map_or_else(build, Ok)?;
    let is_peer = matches!(args.benchmark, Some(Benchmark::IdleWebhook(_)));
    let berth = if is_peer { berth } else { install(&berth).context("cannot copy berth")? };
    let bench = Bench { berth, runs: args.runs.get() };
    let all = args.benchmark.is_none().then(|| COMPARISONS.map(|name| Benchmark::parse_from(["bench", name])));
    let runtime = tokio::runtime::Runtime::new()?;
    for benchmark in args.benchmark.iter().chain(all.iter().flatten()) {
        let figures = runtime.block_on(benchmark.run(&bench))?;
        if !figures.is_empty() {
            figure::print(&figures)?;
            figure::record(figures, &args.out)?;
        }
    }
    Ok(())
}

/// Writes a copy in small pieces, as the peers were when they were unpacked. Linux maps code in the pieces in which
/// it was written, and the linker's large ones make resident memory vary by megabytes from one build to the next.
fn install(berth: &Path) -> io::Result<PathBuf> {
    let (program, folder) = (fs::read(berth)?, cargo::root().join("target/bench"));
    fs::create_dir_all(&folder)?;
    let mut copy = tempfile::Builder::new().permissions(fs::metadata(berth)?.permissions()).tempfile_in(&folder)?;
    program.chunks(8 << 10).try_for_each(|piece| copy.write_all(piece))?;
    let path = folder.join("berth");
    copy.persist(&path)?;
    Ok(path)
}

impl Benchmark {
    async fn run(&self, bench: &Bench) -> anyhow::Result<Vec<figure::Figure>> {
        match self {
            Self::FanOut(args) => controller::fan_out::run(bench, args).await,
            Self::Small(args) => controller::small::run(bench, args).await,
            Self::Join(args) => controller::join::run(bench, args).await,
            Self::Rollout(args) => controller::rollout::run(bench, args).await,
            Self::Staged(args) => controller::staged::run(bench, args).await,
            Self::ColdStart(args) => controller::cold_start::run(bench, args).await,
            Self::Scale(args) => controller::scale::run(bench, args).await,
            Self::Review(args) => webhook::review::run(bench, args).await,
            Self::Latency(args) => webhook::latency::run(bench, args).await,
            Self::Policies(args) => webhook::policies::run(bench, args).await,
            Self::Soak(args) => soak::run(bench, args).await,
            Self::Inspect(args) => inspect::run(bench, args).await.map(|()| Vec::new()),
            Self::IdleWebhook(args) => webhook::idle::serve(args).await.map(|never| match never {}),
        }
    }
}
