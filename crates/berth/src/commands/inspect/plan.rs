//! `berth plan`.

use anyhow::{bail, ensure};
use berth_inspect::{Change, Method, NodeSet, Plan, Target, WorkloadPlan, count, some_of};

use super::InputFlags;
use crate::commands::terminal::{BOLD, Cell, GREEN, PLAIN, RED, Screen, YELLOW, plain, styled};
use crate::{Outcome, flags};

const EXAMPLES: &str = "\
Examples:
  # Manifests, against the nodes and namespaces in a dump
  kubectl get nodes,namespaces,runtimeclasses -o json > cluster.json
  berth plan -f cluster.json -f manifests/

  # Fail a CI job if a chart's pods would be refused or misplaced
  helm template agent ./chart | berth plan -f cluster.json -f - -n logging --check

  # Ask the API server, by dry run, about every workload that it has
  berth plan --live -A

  # Which workloads would gain or lose nodes, or be refused, under a new policy?
  berth plan --live -f policy.yaml";

/// Show whether each workload's pods are admitted, and on which nodes they may run
///
/// For a DaemonSet, STRANDED is how many pods the stock controller would leave Pending, and MISSED
/// how many eligible nodes it would give no pod. No cluster is contacted without --live.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Take what the files lack from the cluster, and admit pods by dry run
    #[arg(long)]
    live: bool,
    /// Exit 1 if a workload is refused or has no node, or a DaemonSet is stranded or missed
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    input: InputFlags,
}

pub(crate) fn run(args: &Args, cluster: &flags::Cluster) -> anyhow::Result<Outcome> {
    ensure!(args.live || !args.input.files.is_empty(), "nothing to plan: give files with -f, or use --live");
    let plan = args.input.inspect(args.live.then_some(cluster), async |inputs| {
        if args.check {
            inputs.files.require_objects()?;
        }
        berth_inspect::plan(inputs).await
    })?;
    args.input.output.print(&plan, render)?;
    if !args.check {
        Ok(Outcome::Fine)
    } else if plan.workloads.iter().any(|workload| plan.fails(workload)) {
        Ok(Outcome::Findings)
    } else if let Some(incomplete_because) = &plan.incomplete_because {
        bail!("the check is incomplete: {incomplete_because}")
    } else {
        Ok(Outcome::Fine)
    }
}

fn render(plan: &Plan, screen: &mut Screen) {
    table(plan, screen);
    screen.gap();
    for workload in &plan.workloads {
        details(plan, workload, screen);
    }
    screen.gap();
    changes(plan, screen);
    screen.gap();
    screen.notes(&plan.notes);
}

pub(super) fn target(workload: &WorkloadPlan) -> Target {
    Target { kind: workload.kind, name: workload.name.clone() }
}

fn table(plan: &Plan, screen: &mut Screen) {
    let wide = screen.wide;
    let shows_source = wide || plan.workloads.iter().any(|workload| workload.source == Method::Live);
    let shown = [true, true, shows_source, true, true, true, true, true, wide];
    let mut row =
        |cells: [Cell; 9]| screen.row(cells.into_iter().zip(shown).filter_map(|(cell, is)| is.then_some(cell)));
    if !plan.workloads.is_empty() {
        row([
            "NAMESPACE",
            "WORKLOAD",
            "SOURCE",
            "ADMITTED",
            "NODES",
            "STRANDED",
            "MISSED",
            "ADMISSION ADDS",
            "NODE NAMES",
        ]
        .map(|title| styled(BOLD, title)));
    }
    let or_dash = |text: String| plain(if text.is_empty() { "-" } else { &text });
    let has_nodes = plan.node_count > 0;
    let fault = |number: Option<usize>| match number {
        Some(_) if !has_nodes => plain("?"),
        Some(number) => styled(if number == 0 { PLAIN } else { RED }, number),
        None => plain("-"),
    };
    for workload in &plan.workloads {
        let nodes = format!("{}/{}", workload.nodes.len(), plan.node_count);
        let added = workload.additions.iter().filter(|addition| wide || !addition.origin.is_routine());
        row([
            plain(&workload.namespace),
            plain(target(workload)),
            plain(if workload.source == Method::Live { "live" } else { "model" }),
            match workload.admitted {
                Some(true) => styled(GREEN, "yes"),
                Some(false) => styled(RED, "no"),
                None => styled(YELLOW, "unknown"),
            },
            if has_nodes { styled(if workload.nodes.is_empty() { RED } else { PLAIN }, nodes) } else { plain("?") },
            fault(workload.stranded),
            fault(workload.missed),
            or_dash(some_of(added.map(|addition| &addition.item), if wide { usize::MAX } else { 3 })),
            or_dash(if wide { some_of(workload.nodes.names(), 10) } else { String::new() }),
        ]);
    }
}

fn details(plan: &Plan, workload: &WorkloadPlan, screen: &mut Screen) {
    if !plan.fails(workload) && workload.reasons.is_empty() && workload.warnings.is_empty() {
        return;
    }
    let title = styled(BOLD, format_args!("{}/{}: ", workload.namespace, target(workload)));
    let summary = match (workload.admitted, misplacement(workload)) {
        (Some(false), _) => "its pods are refused".to_owned(),
        (_, Some(misplacement)) => misplacement,
        _ if plan.fails(workload) => "no node is eligible; berth explain tells why".to_owned(),
        (None, None) => "whether its pods are admitted is not known".to_owned(),
        (Some(true), None) => "its pods are admitted".to_owned(),
    };
    screen.line([title, plain(summary)]);
    reasons(workload, screen);
}

/// What the stock controller gets wrong about a DaemonSet.
pub(super) fn misplacement(workload: &WorkloadPlan) -> Option<String> {
    let strands =
        workload.stranded.filter(|&pods| pods > 0).map(|pods| format!("leaves {} Pending", count(pods, "pod")));
    let misses = workload.missed.filter(|&nodes| nodes > 0).map(|nodes| format!("misses {}", count(nodes, "node")));
    let faults: Vec<_> = strands.into_iter().chain(misses).collect();
    (!faults.is_empty()).then(|| format!("the stock controller {}", faults.join(" and ")))
}

pub(super) fn reasons(workload: &WorkloadPlan, screen: &mut Screen) {
    for reason in &workload.reasons {
        screen.detail(if workload.admitted == Some(false) { RED } else { YELLOW }, "reason", reason);
    }
    for warning in &workload.warnings {
        screen.detail(YELLOW, "warning", warning);
    }
}

fn changes(plan: &Plan, screen: &mut Screen) {
    if plan.workloads.iter().all(|workload| workload.change.is_none()) {
        return;
    }
    let room = screen.room(3);
    let changed: Vec<_> =
        plan.workloads.iter().filter_map(|workload| Some((workload, change(workload, room)?))).collect();
    let summary = format!(
        "The changed rules affect {}{}",
        count(changed.len(), "workload"),
        if changed.is_empty() { "." } else { ":" }
    );
    screen.line([styled(BOLD, summary)]);
    for (workload, change) in changed {
        screen.row([plain(format_args!("  {}/{}", workload.namespace, target(workload))), change]);
    }
}

/// What the proposed rules do to `workload`, if anything.
pub(super) fn change(workload: &WorkloadPlan, room: usize) -> Option<Cell> {
    let Change { admitted_before, gained_nodes, lost_nodes } = workload.change.as_ref()?;
    let describe = |verb: &str, nodes: &NodeSet| {
        (!nodes.is_empty()).then(|| format!("{verb} {} ({})", count(nodes.len(), "node"), some_of(nodes.names(), room)))
    };
    let verdict = match (*admitted_before == Some(false), workload.admitted == Some(false)) {
        (false, true) => return Some(styled(RED, "would be refused")),
        (true, false) => Some("would no longer be refused".to_owned()),
        _ => None,
    };
    let parts: Vec<_> =
        [verdict, describe("gains", gained_nodes), describe("loses", lost_nodes)].into_iter().flatten().collect();
    (!parts.is_empty()).then(|| styled(if lost_nodes.is_empty() { GREEN } else { YELLOW }, parts.join(", ")))
}
