//! The same review, sent straight to Berth and to OPA, each of which applies a namespace's node selector.

use anyhow::ensure;
use berth_testbed::{Binary, Cluster, json};

use super::traffic::{Load, Review};
use super::{Server, confined};
use crate::bench::figure::{Figure, Samples, count};
use crate::bench::https_client::Connection;
use crate::bench::{Bench, usage};

const NAMESPACE: &str = "shop";

#[derive(clap::Args)]
pub(in crate::bench) struct Args {
    #[command(flatten)]
    load: Load,
}

#[derive(Clone, Copy, Debug)]
enum Contender {
    Berth,
    Opa,
}

pub(in crate::bench) async fn run(bench: &Bench, args: &Args) -> anyhow::Result<Vec<Figure>> {
    let cluster = Cluster::start().await;
    let namespace = cluster.api().create(confined(NAMESPACE, "blue")).await;
    let review = Review::new(cluster.api()).await;
    let data = cluster.files().write("data.json", json!({"namespaces": {NAMESPACE: namespace}}).to_string());
    let rule = cluster.files().write("rule.rego", include_str!("node_selector.rego"));
    let wanted = json!({"kubernetes.io/os": "linux", "pool": "blue"});

    let [mut cpu, mut serial_cpu, mut memory] = <[[Samples; 2]; 3]>::default();
    for contender in bench.turns([Contender::Berth, Contender::Opa]) {
        eprintln!("starting {contender:?}");
        let (server, path) = match contender {
            Contender::Berth => {
                (Server::berth(bench, &cluster, &["--enable-admission-plugins=PodNodeSelector"]).await?, "/mutate")
            }
            Contender::Opa => {
                // By default it would log every request, and ask the internet for its latest version.
                let opa = Binary::Opa.program().args(["run", "--server", "--log-level=error", "--skip-version-check"]);
                (Server::start(opa.args([&data, &rule]), "--addr").await?, "/")
            }
        };
        let refusal = review.selecting("red").send(&mut server.endpoint.connect().await?, path, NAMESPACE).await?;
        let says_why = refusal["status"]["message"].as_str().is_some_and(|message| message.contains("conflicts"));
        ensure!(refusal["allowed"] == false && says_why, "{contender:?} did not refuse a conflict: {refusal}");

        let send = async |connection: &mut Connection, _| {
            let spec = review.admit(connection, path, NAMESPACE).await?;
            ensure!(spec["nodeSelector"] == wanted, "{contender:?} made {spec}");
            Ok(())
        };
        cpu[contender as usize].push(args.load.cpu_per_review(&server, &send).await?);
        serial_cpu[contender as usize].push(args.load.serial().cpu_per_review(&server, &send).await?);
        memory[contender as usize].push(usage::peak_mib(&server.process)?);
    }
    let work = &format!("A pod review of {:.0} KB", (count(review.bytes()) / 1e3).floor());
    let compare = |quantity, [berth, opa]: &[Samples; 2]| Figure::new(work, quantity, berth).against("OPA", opa);
    Ok(vec![
        compare("CPU per review, µs", &cpu).at_most(1.0 / 15.0),
        compare("The same, one at a time, µs", &serial_cpu).at_most(1.0 / 15.0),
        compare("Peak memory, MiB", &memory).at_most(1.0 / 3.0),
    ])
}
