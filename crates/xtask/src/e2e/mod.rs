//! `cargo xtask e2e`: the chart and the image, on a real kubelet and containerd.
//!
//! ```text
//! this process -> unshare -> sandbox.sh (PID 1) -> this program again, with --inside -> node, lifecycle
//! ```

mod bad_version;
mod cgroups;
mod kubeadm;
mod lifecycle;
mod node;
mod traffic;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use berth_testbed::{Binary, Release};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use self::cgroups::Cgroups;
use crate::cargo;

const PACKAGES: &str = "on Debian, install containerd, runc, containernetworking-plugins, iproute2 and util-linux";

/// What the sandbox hides under empty file systems: whole trees, so that not even a mount point is made on the host.
const COVERED: [&str; 4] = ["/run", "/var/lib", "/var/log", "/dev/shm"];

/// Joins the node's cgroups, and makes them the root of a new cgroup namespace.
const JOIN_CGROUPS: &str =
    r#"set -e; echo "$CGROUPS" | while read -r it; do echo 1 >"$it/cgroup.procs"; done; exec unshare --cgroup "$@""#;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The binary to put in the image [default: a debug build]
    #[arg(long, value_name = "FILE")]
    berth: Option<PathBuf>,
    /// Set by the run that made the namespaces.
    #[arg(long, hide = true, requires = "berth")]
    inside: bool,
}

#[tokio::main]
pub(crate) async fn run(args: &Args) -> anyhow::Result<()> {
    if let (true, Some(berth)) = (args.inside, &args.berth) {
        ensure!(std::os::unix::process::parent_id() == 1 && Path::new(node::HOME).is_dir(), "this is not the sandbox");
        return Box::pin(lifecycle::run(berth)).await;
    }
    ensure!(cfg!(target_os = "linux"), "a real node needs Linux");
    ensure!(rustix::process::geteuid().is_root(), "a real node needs root, to make its namespaces and containers");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let locate = |name: &str| std::env::split_paths(&path).any(|folder| folder.join(name).is_file());
    if let Some(name) = ["unshare", "ip", "containerd", "ctr", "runc"].into_iter().find(|name| !locate(name)) {
        bail!("{name} is not on PATH: {PACKAGES}");
    }
    node::cni_plugins().with_context(|| format!("there are no CNI plugins: {PACKAGES}"))?;

    // The sandbox has no route out, so everything must be at hand before it is entered.
    let release = Release::selected()?;
    ensure!(release == Release::NEWEST, "the kubelet is pinned for Kubernetes {} only", Release::NEWEST);
    for binary in Binary::ALL.into_iter().chain([Binary::Kubelet, Binary::Kubeadm]) {
        binary.fetch(release)?;
    }
    let berth = args.berth.clone().map_or_else(cargo::build_debug, Ok)?;
    let berth = berth.canonicalize().with_context(|| format!("cannot read {}", berth.display()))?;
    for needed in [&berth, &std::env::current_exe()?, cargo::root(), &Binary::Kubelet.fetch(release)?] {
        if let Some(tree) = COVERED.into_iter().find(|tree| needed.starts_with(tree)) {
            bail!("the node has a {tree} of its own, which would hide {}", needed.display());
        }
    }
    enter_sandbox(&berth).await
}

async fn enter_sandbox(berth: &Path) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let cgroups = Cgroups::create().context("cannot make cgroups for the node")?;
    let mut sandbox = Command::new("unshare")
        .args(["--net", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child", "--mount-proc"])
        .args(["sh", "-c", JOIN_CGROUPS, "sh", "sh", "-c", include_str!("sandbox.sh"), "sandbox"])
        .arg(std::env::current_exe()?)
        .args(["e2e", "--inside", "--berth"])
        .arg(berth)
        .env("CGROUPS", cgroups.listing())
        .env("COVERED", COVERED.join(" "))
        .env("NODE_HOME", node::HOME)
        .env("NODE_ADDRESS", node::ADDRESS)
        .env("SERVICE_ADDRESS", node::SERVICE_ADDRESS)
        .kill_on_drop(true)
        .spawn()?;
    tokio::select! {
        status = sandbox.wait() => ensure!(status?.success(), "the end-to-end test failed"),
        _ = interrupt.recv() => bail!("interrupted"),
        _ = hangup.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    }
    Ok(())
}
