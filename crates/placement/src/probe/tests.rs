use std::ops::ControlFlow::{Break, Continue};

use super::*;
use crate::{DaemonPlacement, Fit, HOSTNAME_LABEL, Node, NodeAffinity, Operator, Placement, Requirement};

type Webhook = fn(ProbeStep<'_>, Placement) -> Result<Placement, &'static str>;

/// `a` and `b` are red, and `c` and `d` are blue.
fn nodes() -> Vec<Node> {
    let node = |(name, pool): (&str, &str)| Node {
        name: name.into(),
        labels: [("pool", pool), (HOSTNAME_LABEL, name)].into(),
        taints: Vec::new(),
    };
    [("a", "red"), ("b", "red"), ("c", "blue"), ("d", "blue")].map(node).into()
}

fn select(mut pod: Placement, pool: &str) -> Placement {
    pod.node_selector.insert("pool", pool);
    pod
}

fn require_red(pod: Placement) -> Placement {
    Placement { affinity: Some(NodeAffinity::requiring(vec![Requirement::new("pool", Operator::In, &["red"])])), ..pod }
}

/// The pods that were tried, with `-` for an unpinned one and `!` after a gated one, then the outcome.
fn run(mut probe: Probe<&'static str>, webhook: Webhook) -> String {
    let (nodes, template, mut steps) = (nodes(), Placement::default(), String::new());
    let outcome = loop {
        let step = probe.step();
        steps += step.node.unwrap_or("-");
        steps += if step.method == ProbeMethod::GatedPod { "! " } else { " " };
        let node_selector = step.hostname.map(|name| (HOSTNAME_LABEL, name)).into_iter().collect();
        let pod = Placement { affinity: step.node.map(NodeAffinity::pin), node_selector, ..Placement::default() };
        let reply = webhook(step, pod).map(|admitted| DaemonPlacement::new(admitted, step.node));
        match probe.advance(reply.as_ref().map_err(|refusal| *refusal), &template, &nodes[..]) {
            Continue(next) => probe = next,
            Break(outcome) => break outcome,
        }
    };
    let describe = |ProbeResult { adjustment, pin, .. }: ProbeResult| {
        let eligible = nodes.iter().filter(|node| adjustment.applied_to(&template).fit(node) == Fit::Eligible);
        format!("[{}] by {pin:?}", eligible.map(|node| node.name.as_str()).collect::<String>())
    };
    match outcome {
        ProbeOutcome::Complete(result) => format!("{steps}=> {}", describe(result)),
        ProbeOutcome::NoEligibleNode(result) => format!("{steps}=> unchecked {}", describe(result)),
        ProbeOutcome::PinnedRefused(result, refusal) => format!("{steps}=> {}, but {refusal}", describe(result)),
        ProbeOutcome::Refused(refusal) => format!("{steps}=> refused: {refusal}"),
    }
}

#[test]
fn dry_runs_find_the_nodes_that_real_pods_may_use() {
    let cases: [(&str, Webhook, &str); 13] = [
        ("leaves pods alone", |_, pod| Ok(pod), "- d => [abcd] by Affinity"),
        ("selects", |_, pod| Ok(select(pod, "red")), "- b => [ab] by Affinity"),
        ("selects nothing", |_, pod| Ok(select(pod, "rde")), "- d => unchecked [] by Affinity"),
        ("refuses all", |_, _| Err("no"), "- d => refused: no"),
        ("replaces affinity", |_, pod| Ok(require_red(pod)), "- b b => [ab] by Hostname"),
        (
            "replaces affinity and forbids hostnames",
            |step, pod| if step.hostname.is_some() { Err("no") } else { Ok(require_red(pod)) },
            "- b b => [ab] by Gate",
        ),
        (
            "sets affinity if absent",
            |_, pod| Ok(if pod.affinity.is_none() { require_red(pod) } else { pod }),
            "- b => [abcd] by Affinity",
        ),
        (
            "acts on pinned pods only",
            |step, pod| Ok(if step.node.is_some() { select(pod, "red") } else { pod }),
            "- d c => [ab] by Affinity",
        ),
        (
            "strands unpinned pods only",
            |step, pod| Ok(if step.node.is_none() { select(pod, "none") } else { pod }),
            "- d d => [abcd] by Affinity",
        ),
        (
            "follows the node",
            |step, pod| match step.node {
                Some(node) => Ok(select(pod, if node < "c" { "red" } else { "blue" })),
                None => Ok(pod),
            },
            "- d a => [abcd] by Affinity",
        ),
        (
            "insists on a pin",
            |step, pod| if step.node.is_none() { Err("pin it") } else { Ok(select(pod, "red")) },
            "- d c => [ab] by Affinity",
        ),
        (
            "refuses the last nodes",
            |step, pod| if step.node > Some("a") { Err("no") } else { Ok(pod) },
            "- d a => [abcd] by Affinity",
        ),
        (
            "refuses every pin",
            |step, pod| if step.node.is_some() { Err("no pins") } else { Ok(pod) },
            "- d a c => [abcd] by Affinity, but no pins",
        ),
    ];
    for (name, webhook, expected) in cases {
        assert_eq!(run(Probe::by_dry_runs(&ProbeResult::default()), webhook), expected, "a webhook that {name}");
    }
}

#[test]
fn gated_pods_are_made_only_where_allowed_and_needed() {
    let no_dry_runs: Webhook =
        |step, pod| if step.method == ProbeMethod::DryRun { Err("no dry runs") } else { Ok(select(pod, "red")) };
    let expected = &ProbeResult::default();
    let cases: [(_, Webhook, _); 5] = [
        (Probe::by_dry_runs(expected), no_dry_runs, "- d => refused: no dry runs"),
        (Probe::by_dry_runs_or_gated_pods(expected), no_dry_runs, "- -! b! => [ab] by Affinity"),
        (Probe::by_dry_runs_or_gated_pods(expected), |_, pod| Ok(pod), "- d => [abcd] by Affinity"),
        (Probe::by_gated_pods(expected), |_, _| Err("no"), "-! => refused: no"),
        (Probe::by_gated_pods(expected), |_, pod| Ok(select(pod, "rde")), "-! => unchecked [] by Affinity"),
    ];
    for (probe, webhook, outcome) in cases {
        assert_eq!(run(probe, webhook), outcome);
    }
}
