//! Third-party webhooks of the awkward kinds, for everything that probes: takeover, companion mode and `--live`.

use std::ops::Range;

use berth_testbed::*;

use super::*;

type Script = fn(&Review) -> Verdict;

pub(crate) fn edited(review: &Review, spec: Value) -> Verdict {
    Verdict::Mutate(review.object.clone().pod_spec(spec))
}

pub(crate) fn select(review: &Review, pool: &str) -> Verdict {
    edited(review, json!({"nodeSelector": {"pool": pool}}))
}

fn terms(review: &Review) -> Vec<Value> {
    let required = &review.object["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    required["nodeSelectorTerms"].as_array().cloned().unwrap_or_default()
}

pub(crate) fn replace_affinity(review: &Review) -> Verdict {
    edited(review, requiring(&[in_pool("red")]))
}

fn has_hostname_selector(review: &Review) -> bool {
    review.object["spec"]["nodeSelector"]["kubernetes.io/hostname"].is_string()
}

pub(crate) fn deny(why: &str) -> Verdict {
    Verdict::Deny(why.into())
}

pub(crate) struct Case {
    pub(crate) name: &'static str,
    operations: &'static [&'static str],
    script: Script,
    /// The first so many of the eight nodes.
    pub(crate) nodes: usize,
    /// The nodes that dry runs lead to, or `None` if they are refused. Only takeover can go beyond dry runs.
    pub(crate) by_dry_runs: Option<Range<usize>>,
    /// The most pods that may be made in vain, probe pods aside. With none, there are no probe pods either.
    pub(crate) spare: usize,
    /// The most pods that may lose their pin unnoticed, and be bound to another node that the hook allows.
    pub(crate) strays: usize,
}

const fn case(name: &'static str, nodes: usize, spare: usize, script: Script) -> Case {
    Case { name, operations: &["CREATE"], script, nodes, by_dry_runs: Some(0..nodes), spare, strays: 0 }
}

impl Case {
    fn with_dry_runs(self, by_dry_runs: Option<Range<usize>>) -> Self {
        Self { by_dry_runs, ..self }
    }

    /// Starts the webhook, for the namespace of its own name.
    pub(crate) async fn start(&self, api: &Api) -> Webhook {
        Webhook::mutating(self.name).namespace(self.name).operations(self.operations).start(api, self.script).await
    }
}

/// Of eight nodes, three are red, four are blue, and the last is blue and fenced.
pub(crate) fn eight_nodes() -> Vec<Value> {
    let mut nodes = nodes(8, 3);
    nodes[7] = nodes[7].take().taint("fence", "on", "NoSchedule");
    nodes
}

pub(crate) fn that_treat_dry_runs_otherwise() -> Vec<Case> {
    vec![
        case("honest", 3, 0, |review| select(review, "red")),
        case("refuses", 3, 1, |review| if review.dry_run { deny("no dry runs") } else { select(review, "red") })
            .with_dry_runs(None),
        case("fails", 3, 1, |review| if review.dry_run { Verdict::Fail } else { select(review, "red") })
            .with_dry_runs(None),
        case("skips", 3, 8, |review| if review.dry_run { Verdict::Allow } else { select(review, "red") })
            .with_dry_runs(Some(0..7)),
        case("lies", 3, 2, |review| select(review, if review.dry_run { "blue" } else { "red" }))
            .with_dry_runs(Some(3..7)),
        case(
            "narrows-only-dry-runs",
            7,
            1,
            |review| if review.dry_run { select(review, "red") } else { Verdict::Allow },
        )
        .with_dry_runs(Some(0..3)),
        case("tolerates-only-for-real", 8, 1, |review| {
            let mut tolerations = review.object["spec"]["tolerations"].as_array().unwrap().clone();
            tolerations.extend((!review.dry_run).then(|| json!({"key": "fence", "operator": "Exists"})));
            edited(review, json!({"tolerations": tolerations}))
        })
        .with_dry_runs(Some(0..7)),
        case("wants-a-pin", 3, 0, |review| {
            if review.object.target_node().is_none() { deny("pin it") } else { select(review, "red") }
        }),
    ]
}

pub(crate) fn that_edit_affinity() -> Vec<Case> {
    vec![
        case(
            "if-absent",
            7,
            0,
            |review| if terms(review).is_empty() { replace_affinity(review) } else { Verdict::Allow },
        ),
        case("narrows", 3, 0, |review| {
            let own = terms(review).pop().unwrap_or(json!({}));
            edited(review, requiring(&[own.merge(in_pool("red"))]))
        }),
        case("replaces", 3, 0, replace_affinity),
        case("removes", 7, 0, |review| edited(review, json!({"affinity": null}))),
        case("appends", 3, 0, |review| edited(review, requiring(&[terms(review), vec![in_pool("red")]].concat()))),
        Case { operations: &["CREATE", "UPDATE"], ..case("replaces-on-update-too", 3, 0, replace_affinity) },
        case("forbids-hostname", 3, 0, |review| {
            if has_hostname_selector(review) { deny("no hostnames") } else { replace_affinity(review) }
        }),
        Case {
            strays: 1,
            ..case("replaces-only-for-real", 3, 2, |review| {
                if review.dry_run { select(review, "red") } else { replace_affinity(review) }
            })
        },
        case("only-pinned", 3, 0, |review| {
            if review.object.target_node().is_some() { select(review, "red") } else { Verdict::Allow }
        }),
        case("follows-the-node", 7, 0, |review| match review.object.target_node() {
            Some(node) => select(review, if node < "n0003" { "red" } else { "blue" }),
            None => Verdict::Allow,
        }),
    ]
}
