//! `berth release`.

use std::collections::BTreeSet;
use std::io::{Write, stderr, stdout};

use anyhow::Context;
use berth_cluster::{Client, Meta, Object, RateLimit, Request, Resource};
use berth_controller::{Released, Releaser};
use berth_manifest::printable;
use berth_placement::companion::{ENABLED, NAMESPACE_LABEL};

use crate::{Outcome, flags};

/// The controller's default.
const QPS: u32 = 50;

/// Undo companion mode's edits to DaemonSets. No pod restarts, and the webhook need not be running
#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Leave companion mode in one namespace.
  kubectl label namespace logging berth.dev/companion-
  berth release -n logging

  # List every edit.
  berth release -A --dry-run")]
pub(crate) struct Args {
    /// Only this namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: &Args, cluster: &flags::Cluster) -> anyhow::Result<Outcome> {
    let client = cluster.access().connect().await?;
    let scope = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(client.default_namespace()));
    let releaser = Releaser::new(&client, RateLimit::new(QPS, 2 * QPS));
    let found = releaser.find(scope).await.context("cannot list DaemonSets")?;
    if found.is_empty() {
        let place = scope.map_or_else(|| "any namespace".to_owned(), |name| format!("namespace {name}"));
        writeln!(stderr(), "No edited DaemonSet in {place}.")?;
    }

    let (mut outcome, mut printed) = (Outcome::Fine, Ok(()));
    let suffix = if args.dry_run { " (dry run)" } else { "" };
    for Meta { namespace, name, .. } in &found {
        let problem = match releaser.release(namespace, name, args.dry_run).await {
            Ok(Released { added, kept }) => {
                let line = format!("{namespace}/{name} released{suffix}: {added}");
                // A reader that has gone away is no reason to leave the rest unreleased.
                printed = printed.and(writeln!(stdout(), "{}", printable(&line)));
                (!kept.is_empty()).then(|| format!("kept, because the list has changed and it may be yours: {kept}"))
            }
            Err(error) => Some(format!("not released: {error}")),
        };
        if let Some(problem) = problem {
            writeln!(stderr(), "warning: {namespace}/{name}: {}", printable(&problem))?;
            outcome = Outcome::Findings;
        }
    }
    for namespace in found.iter().map(|set| &set.namespace).collect::<BTreeSet<_>>() {
        if is_enrolled(&client, namespace).await {
            let fix = format!("kubectl label namespace {namespace} {NAMESPACE_LABEL}-");
            writeln!(stderr(), "warning: companion mode will edit {namespace} again while it has the label: {fix}")?;
        }
    }
    printed?;
    Ok(outcome)
}

/// A user who may not read the namespace goes without the hint.
async fn is_enrolled(client: &Client, name: &str) -> bool {
    let namespace = client.call::<Object>(Request::get(Resource::NAMESPACES, None, name)).await;
    namespace.is_ok_and(|own| own.metadata.labels.get(NAMESPACE_LABEL).is_some_and(|value| value == ENABLED))
}
