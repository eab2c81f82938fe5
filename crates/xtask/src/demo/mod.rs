//! `cargo xtask demo`: the same cases under the stock DaemonSet controller and under Berth.

mod bad_version;
mod case;
mod measurement;

use std::io::{self, Write};

use berth_testbed::{Binary, Cluster, Program, Release};
use tabwriter::TabWriter;

use self::case::{Case, NAMESPACE};
use self::measurement::{Counts, Measurement};
use crate::cargo;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Leave Berth's clusters up until Ctrl-C, and print how to reach them with kubectl
    #[arg(long)]
    keep: bool,
}

#[tokio::main]
pub(crate) async fn run(args: &Args) -> anyhow::Result<()> {
    let release = Release::selected()?;
    for binary in [Binary::Etcd, Binary::ApiServer, Binary::ControllerManager, Binary::Scheduler] {
        binary.fetch(release)?;
    }
    let kubectl = args.keep.then(|| Binary::Kubectl.fetch(release)).transpose()?;
    let executable = cargo::build_debug()?;
    let stock = |cluster: &Cluster| cluster.controller_manager(["daemonset"]);
    let berth = |cluster: &Cluster| {
        let controller = Program::new(&executable).args(["controller", "--mode", "takeover", "--leader-elect=false"]);
        controller.flag("--kubeconfig", cluster.kubeconfig())
    };

    let cases = [Case::confined_namespace(), Case::runtime_class()];
    let mut under_stock = Vec::new();
    for case in &cases {
        eprintln!("Running the stock controller on {}", case.title);
        under_stock.push(Measurement::run(case, stock).await?.counts);
    }
    let crds = Program::new(&executable).args(["manifests", "crds"]).run().await.success();
    eprintln!("Running the stock controller on {}", bad_version::TITLE);
    let bad_under_stock = bad_version::run(&crds, stock).await?;
    eprintln!("Running Berth on {}", bad_version::TITLE);
    let bad_under_berth = bad_version::run(&crds, berth).await?;
    let mut under_berth = Vec::new();
    for case in &cases {
        eprintln!("Running Berth on {}", case.title);
        under_berth.push(Measurement::run(case, berth).await?);
    }

    let mut out = TabWriter::new(io::stdout()).padding(3);
    writeln!(out, "\nOne DaemonSet on Kubernetes {}", under_berth[0].cluster.version().await)?;
    for ((case, stock), berth) in cases.iter().zip(&under_stock).zip(&under_berth) {
        writeln!(out, "\n{}\n\tStock\tBerth", case.title)?;
        for ((name, stock), (_, berth)) in rows(stock).into_iter().zip(rows(&berth.counts)) {
            writeln!(out, "  {name}\t{stock}\t{berth}")?;
        }
    }
    writeln!(out, "\n{}\n\tStock\tBerth, with a RolloutPolicy", bad_version::TITLE)?;
    for ((name, stock), (_, berth)) in bad_under_stock.into_iter().zip(bad_under_berth) {
        writeln!(out, "  {name}\t{stock}\t{berth}")?;
    }
    writeln!(out, "\nAPI writes are the controller's own, by the API server's counter. Seconds run to the last one.")?;
    out.flush()?;

    if let Some(kubectl) = kubectl {
        writeln!(out, "\nBerth's clusters stay up until you press Ctrl-C. In another terminal:")?;
        for (case, measurement) in cases.iter().zip(&under_berth) {
            let (kubectl, kubeconfig) = (kubectl.display(), measurement.cluster.kubeconfig().display());
            writeln!(out, "\n# {}", case.title)?;
            writeln!(out, "'{kubectl}' --kubeconfig '{kubeconfig}' -n {NAMESPACE} get daemonsets,pods -o wide")?;
        }
        out.flush()?;
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

fn rows(counts: &Counts) -> [(&'static str, String); 7] {
    [
        ("Pods created", counts.created.to_string()),
        ("Pending", counts.pending.to_string()),
        ("Running", counts.running.to_string()),
        ("Nodes missed", counts.missed.to_string()),
        ("API writes", counts.writes.to_string()),
        ("Dry runs", counts.dry_runs.to_string()),
        ("Seconds", format!("{:.1}", counts.time.as_secs_f64())),
    ]
}
