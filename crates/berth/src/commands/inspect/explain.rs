//! `berth explain`.

use anyhow::ensure;
use berth_inspect::{
    Addition, Controller, Explanation, Item, Method, NodeVerdict, Obstacle, Origin, Pending, StuckPod, Topic, count,
    some_of,
};

use super::{InputFlags, explain_namespace, explain_node, plan, pools};
use crate::commands::terminal::{BOLD, DIM, GREEN, RED, Screen, YELLOW, plain, styled};
use crate::{Outcome, flags};

/// How much of each list fits on a screen of 24 lines. Without Pending pods one more group does, and with a warning one pod less.
const GROUPS: usize = 3;
const PODS: usize = 2;
const NAMES: usize = 3;

const EXAMPLES: &str = "\
Examples:
  # Why does this DaemonSet run where it does?
  berth explain ds/agent -n logging

  # Why not on this node?
  berth explain ds/agent -n logging --node worker-7

  # Which node was this Pending pod meant for?
  berth explain pod/agent-x7k2p -n logging

  # Which daemons does this node get, and who may use it?
  berth explain node/worker-7

  # Which rules bind this namespace?
  berth explain namespace/shop

  # From files, with no cluster
  berth explain deploy/web -f cluster.json -f web.yaml";

/// Tell why a workload runs where it does, who may use a node, or which rules bind a namespace
///
/// Without -f it reads the cluster and admits the pod by dry run. With -f it contacts no cluster,
/// unless --live is given.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Such as ds/agent, deploy/web, pod/web-0, node/worker-7 or namespace/shop
    #[arg(value_name = "KIND/NAME")]
    target: Topic,
    /// Which pod template, of a custom resource that embeds several
    #[arg(long, value_name = "PATH")]
    path: Option<String>,
    /// Give every reason why this node is left out
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Take what the files lack from the cluster, and admit the pod by dry run
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    input: InputFlags,
}

pub(crate) fn run(
    Args { target, path, node, live, input }: &Args,
    cluster: &flags::Cluster,
) -> anyhow::Result<Outcome> {
    let cluster = (*live || !input.has_files()).then_some(cluster);
    ensure!(node.is_none() || matches!(target, Topic::Workload(_)), "--node applies only to a workload");
    let target = match target {
        Topic::Node(name) => return explain_node::run(name, input, cluster),
        Topic::Namespace(name) => return explain_namespace::run(name, input, cluster),
        Topic::Workload(target) => target,
    };
    ensure!(!input.all_namespaces || input.has_files(), "a workload is found by namespace: use -n, not -A");
    let explanation = input.inspect(cluster, async |inputs| {
        berth_inspect::explain(inputs, target, path.as_deref(), node.as_deref()).await
    })?;
    input.output.print(&explanation, render)?;
    Ok(Outcome::Fine)
}

fn render(explanation: &Explanation, screen: &mut Screen) {
    let workload = &explanation.workload;
    let method = if workload.source == Method::Live { "by dry run" } else { "by the model" };
    screen.line([
        styled(BOLD, format_args!("{} in {}: ", plan::target(workload), workload.namespace)),
        match workload.admitted {
            Some(true) => styled(GREEN, "admitted"),
            Some(false) => styled(RED, "refused"),
            None => styled(YELLOW, "may be admitted"),
        },
        plain(format_args!(" ({method})")),
    ]);
    plan::reasons(workload, screen);
    sources(explanation, screen);
    screen.gap();
    match &explanation.node {
        Some(node) => one_node(explanation, node, screen),
        None if explanation.node_count > 0 && workload.admitted != Some(false) => all_nodes(explanation, screen),
        None => {}
    }
    pools::explain(explanation, screen);
    plan::if_kept(workload, screen);
    if let Some(change) = plan::change(workload, screen.room(NAMES)) {
        screen.line([plain("With the changes it "), change]);
    }
    pending(&explanation.pending, PODS - usize::from(!workload.warnings.is_empty()), screen);
    stuck(&explanation.stuck, screen);
    screen.notes(&explanation.notes);
}

fn sources(explanation: &Explanation, screen: &mut Screen) {
    let room = screen.room(4);
    let asked = some_of(&explanation.template, room);
    screen.line([plain("  the template asks for "), styled(BOLD, if asked.is_empty() { "any node" } else { &asked })]);
    additions(&explanation.workload.additions, screen);
}

pub(super) fn additions(additions: &[Addition], screen: &mut Screen) {
    let room = screen.room(4);
    let mut by_origin = Vec::<(&Origin, Vec<&Item>)>::new();
    for addition in additions {
        match by_origin.iter_mut().find(|(origin, _)| **origin == addition.origin) {
            Some((_, items)) => items.push(&addition.item),
            None => by_origin.push((&addition.origin, vec![&addition.item])),
        }
    }
    let (routine, notable): (Vec<_>, Vec<_>) =
        by_origin.into_iter().partition(|(origin, _)| origin.is_routine() && !screen.wide);
    for (origin, items) in notable {
        screen.line([plain(format_args!("  {origin} adds ")), styled(BOLD, some_of(items, room))]);
    }
    let usual: usize =
        routine.iter().flat_map(|(_, items)| items).filter(|item| matches!(item, Item::Toleration(_))).count();
    if usual > 0 {
        screen
            .line([styled(DIM, format_args!("  Kubernetes adds {} for node conditions", count(usual, "toleration")))]);
    }
}

fn all_nodes(explanation: &Explanation, screen: &mut Screen) {
    let (nodes, names) = (&explanation.workload.nodes, screen.room(NAMES));
    let eligible = format!("Eligible: {} of {}", nodes.len(), count(explanation.node_count, "node"));
    let listed = if nodes.is_empty() { String::new() } else { format!(" ({})", some_of(nodes.names(), names)) };
    screen.line([styled(if nodes.is_empty() { RED } else { GREEN }, eligible), plain(listed)]);

    let (shown, rest) = explanation
        .excluded
        .split_at(screen.room(GROUPS + usize::from(explanation.pending.is_empty())).min(explanation.excluded.len()));
    for group in shown {
        let title = styled(YELLOW, format_args!("Excluded: {}", count(group.nodes.len(), "node")));
        screen.line([title, plain(format_args!(" ({})", some_of(group.nodes.names(), names)))]);
        obstacle(&group.obstacle, screen);
    }
    if !rest.is_empty() {
        let nodes = count(rest.iter().map(|group| group.nodes.len()).sum(), "more node");
        let title = styled(YELLOW, format_args!("Excluded: {nodes}"));
        screen.line([title, plain(format_args!(", for {}; see -o wide", count(rest.len(), "other reason")))]);
    }
    if let Some(misplacement) = plan::misplacement(&explanation.workload) {
        misplaced(&misplacement, explanation.controller, screen);
    }
}

fn misplaced(how: &str, controller: Controller, screen: &mut Screen) {
    screen.line([styled(RED, "Misplaced: "), plain(how)]);
    let berth = match controller {
        Controller::Companion => "label the namespace berth.dev/companion=enabled, if the DaemonSet has no owner",
        Controller::Stock | Controller::Takeover => "run Berth's controller",
    };
    screen.fix("  ", &format!("repeat in the template what admission adds, or {berth}"));
}

fn one_node(explanation: &Explanation, NodeVerdict { name, eligible, obstacles }: &NodeVerdict, screen: &mut Screen) {
    let workload = &explanation.workload;
    let verdict = match (eligible, obstacles.is_empty()) {
        (true, _) => styled(GREEN, "is eligible"),
        (false, true) => styled(RED, "would be eligible if the pod were admitted"),
        (false, false) => styled(RED, "is excluded"),
    };
    screen.line([styled(BOLD, format_args!("Node {name} ")), verdict]);
    for one in obstacles {
        obstacle(one, screen);
    }
    if plan::misplacement(workload).is_some() && *eligible != workload.template_nodes.contains(name) {
        let how = if *eligible { "gives this node no pod" } else { "leaves this node's pod Pending" };
        misplaced(&format!("the stock controller {how}"), explanation.controller, screen);
    }
}

fn obstacle(obstacle: &Obstacle, screen: &mut Screen) {
    screen.line([plain(format_args!("  {}", cause(obstacle)))]);
    screen.fix("  ", &obstacle.fix);
}

pub(super) fn cause(Obstacle { message, origin, .. }: &Obstacle) -> String {
    origin.as_ref().map_or_else(|| format!("by {message}"), |origin| format!("by {message}, from {origin}"))
}

fn pending(pods: &[Pending], room: usize, screen: &mut Screen) {
    let (shown, rest) = pods.split_at(screen.room(room).min(pods.len()));
    for Pending { name, node, obstacle, scheduler_message } in shown {
        let meant_for = node.as_ref().map(|node| format!(" is meant for node {node}")).unwrap_or_default();
        let excluded = obstacle.as_ref().map(|obstacle| format!(", which is excluded by {}", obstacle.message));
        screen
            .line([styled(RED, "Pending: "), plain(format_args!("{name}{meant_for}{}", excluded.unwrap_or_default()))]);
        let message = scheduler_message.as_deref().unwrap_or("nothing yet");
        let reason = if screen.wide { message } else { berth_inspect::without_preemption(message) };
        screen.line([plain(format_args!("  the scheduler says: {reason}"))]);
    }
    if !rest.is_empty() {
        screen.line([styled(RED, "Pending: "), plain(format_args!("{}; see -o wide", count(rest.len(), "more pod")))]);
    }
}

fn stuck(pods: &[StuckPod], screen: &mut Screen) {
    let (shown, rest) = pods.split_at(screen.room(PODS).min(pods.len()));
    for StuckPod { name, node, message, .. } in shown {
        let place = node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default();
        screen.line([styled(RED, "Stuck: "), plain(format_args!("{name}{place}: {message}"))]);
    }
    if !rest.is_empty() {
        screen.line([styled(RED, "Stuck: "), plain(format_args!("{}; see -o wide", count(rest.len(), "more pod")))]);
    }
}
