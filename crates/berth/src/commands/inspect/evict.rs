//! `berth evict`.

use std::time::Duration;

use anyhow::{bail, ensure};
use berth_inspect::{EvictAction, EvictOptions, Evictions, PodEviction, PodResult, Reader, Target, Unchecked, count};

use super::AdmissionFlags;
use crate::commands::terminal::{BOLD, Format, GREEN, PLAIN, Progress, RED, Screen, YELLOW, plain, styled};
use crate::{Outcome, flags};

const EXAMPLES: &str = "\
Examples:
  # List them, in every namespace. This changes nothing
  berth evict -A

  # Remove the pods that the controller holds for one DaemonSet
  berth evict ds/agent -n logging --yes

  # Move a namespace's pods to the nodes that its new policy allows
  berth evict -n shop --yes";

/// List the running pods that are outside today's rules, and with --yes remove them
///
/// Each is confirmed by a dry run. Daemon pods go within their DaemonSet's maxUnavailable, and others
/// by the Eviction API, so disruption budgets hold. A pod is left if it has no controller, or needs a
/// successor that would be refused or have no node. Exits 1 if any listed pod remains.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Only the pods of this workload, such as ds/agent, deploy/web or pod/web-0
    #[arg(value_name = "KIND/NAME")]
    target: Option<Target>,
    /// Only this namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Remove the pods
    #[arg(long)]
    yes: bool,
    /// Give up on a controller's pods once none of them has made progress for this long
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration)]
    timeout: Duration,
    /// The output format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    admission: AdmissionFlags,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: &Args, cluster: &flags::Cluster) -> anyhow::Result<Outcome> {
    ensure!(!(args.all_namespaces && args.target.is_some()), "a workload is found by namespace: use -n, not -A");
    ensure!(!args.timeout.is_zero(), "--timeout must be longer than 0s");
    let assumptions = args.admission.assumptions()?;
    let client = cluster.access().connect().await?;
    let namespace = (!args.all_namespaces).then(|| args.namespace.as_deref().unwrap_or(client.default_namespace()));
    let report = {
        let progress = Progress::default();
        let on_accepted =
            &|pod: &PodEviction| progress.log(&format!("removing {}/{} from {}", pod.namespace, pod.name, pod.node));
        let action =
            if args.yes { EvictAction::Remove { timeout: args.timeout, on_accepted } } else { EvictAction::List };
        let reader = Reader { client: &client, progress: &|doing, done| progress.show(doing, done) };
        berth_inspect::evict(reader, &assumptions, &EvictOptions { namespace, target: args.target.as_ref(), action })
            .await?
    };
    args.output.print(&report, |report, screen| render(report, namespace, screen))?;
    if !report.unchecked.is_empty() {
        bail!("the pods of {} could not be checked", count(report.unchecked.len(), "workload"));
    }
    Ok(if report.pods.iter().all(|pod| pod.result.is_resolved()) { Outcome::Fine } else { Outcome::Findings })
}

fn render(report: &Evictions, namespace: Option<&str>, screen: &mut Screen) {
    if !report.pods.is_empty() {
        screen.row(["NAMESPACE", "POD", "NODE", "RESULT", "CAUSE"].map(|title| styled(BOLD, title)));
    }
    for PodEviction { namespace, name, node, cause, result } in &report.pods {
        let (style, label) = label(result);
        screen.row([plain(namespace), plain(name), plain(node), styled(style, label), plain(cause)]);
    }
    screen.gap();
    reasons(report, screen);
    for Unchecked { object, reason } in &report.unchecked {
        screen.line([styled(BOLD, object)]);
        screen.detail(RED, "not checked", reason);
    }
    screen.gap();
    if !report.pods.is_empty() {
        screen.line([styled(BOLD, summary(&report.pods))]);
    } else if report.unchecked.is_empty() {
        let place = namespace.map_or_else(|| "any namespace".to_owned(), |name| format!("namespace {name}"));
        screen.line([styled(GREEN, format_args!("Found no running pod outside the rules in {place}."))]);
    }
}

/// Says once, for each run of pods with the same reason, why they are left or unfinished.
fn reasons(report: &Evictions, screen: &mut Screen) {
    let with_reason = report.pods.iter().filter_map(|pod| match &pod.result {
        PodResult::Left(reason) | PodResult::Unfinished(reason) => Some((pod, reason)),
        _ => None,
    });
    for alike in with_reason.collect::<Vec<_>>().chunk_by(|(_, one), (_, other)| one == other) {
        let names = alike.iter().map(|(pod, _)| format!("{}/{}", pod.namespace, pod.name));
        screen.line([styled(BOLD, berth_inspect::some_of(names, screen.room(3)))]);
        screen.detail(YELLOW, "reason", alike[0].1);
    }
}

fn label(result: &PodResult) -> (anstyle::Style, &'static str) {
    match result {
        PodResult::WouldRemove => (PLAIN, "would remove"),
        PodResult::Removed => (GREEN, "removed"),
        PodResult::Gone => (GREEN, "already gone"),
        PodResult::Allowed => (GREEN, "allowed again"),
        PodResult::Left(_) => (YELLOW, "left"),
        PodResult::Unfinished(_) => (RED, "unfinished"),
    }
}

fn summary(pods: &[PodEviction]) -> String {
    let those = |is_counted: fn(&PodResult) -> bool| pods.iter().filter(|pod| is_counted(&pod.result)).count();
    let all = count(pods.len(), "pod");
    match those(|result| matches!(result, PodResult::WouldRemove)) {
        0 => format!("Removed {} of {all} outside the rules.", those(|result| matches!(result, PodResult::Removed))),
        removable => format!("Found {all} outside the rules; --yes would remove {removable}."),
    }
}
