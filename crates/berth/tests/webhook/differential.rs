//! One API server runs the in-tree plugins, and another Berth with `--strict-compat`. They must agree.
//!
//! `BERTH_DIFFERENTIAL_CASES` and `BERTH_DIFFERENTIAL_SEED` choose a longer or another run.

use std::collections::BTreeMap;

use berth_testbed::*;
use futures_util::{StreamExt, stream};

use crate::common::*;
use crate::generate::{Generator, boxed};

const NAMESPACES_PER_ROUND: usize = 120;
/// Each round has a configuration of its own, which costs a restart of the API server.
const MOST_CASES_PER_ROUND: usize = 4000;
pub(crate) const SENTENCES: [(&str, &str); 4] = [
    ("selector conflict", "pod node label selector conflicts with its namespace node label selector"),
    ("selector whitelist", "pod node label selector labels conflict with its namespace whitelist"),
    ("namespace whitelist", "merged with namespace default tolerations) conflict with its namespace whitelist"),
    ("cluster whitelist", "merged with namespace default tolerations) conflict with its cluster whitelist"),
];

pub(crate) type Answer = Result<Value, ApiError>;

pub(crate) fn setting<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[tokio::test]
async fn verdicts_agree_and_pods_are_equivalent() {
    let cases: usize = setting("BERTH_DIFFERENTIAL_CASES", 2100);
    let rounds = cases.div_ceil(MOST_CASES_PER_ROUND).max(3);
    let files = Scratch::new();
    let file = files.write("admission.json", configuration(&json!({}), &json!([]), &json!([])));
    let common = || Cluster::builder().plugins(["ExtendedResourceToleration"]);
    let ours = two_node_cluster(common()).await;

    let rng = fastrand::Rng::with_seed(setting("BERTH_DIFFERENTIAL_SEED", 1));
    let mut generate = Generator { rng, pod_level_resources: ours.minor().await >= 34 };
    let namespaces: Vec<_> = (0..rounds * NAMESPACES_PER_ROUND).map(|n| generate.namespace(&format!("n{n}"))).collect();
    // The namespaces are created before the webhook starts, as it would refuse the malformed ones.
    ours.api().create_all(namespaces.iter().cloned().chain([boxed()])).await;
    let server = Server::install(&ours, &["--strict-compat", &config_flag(&file)]).await;

    let (mut tally, mut differences) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (round, namespaces) in namespaces.chunks(NAMESPACES_PER_ROUND).enumerate() {
        let config = generate.configuration(round, namespaces);
        files.write("admission.json", &config);
        let theirs =
            two_node_cluster(common().plugins(["PodNodeSelector", "PodTolerationRestriction"]).admission_config(&file))
                .await;
        theirs.api().create_all(namespaces.iter().cloned().chain([boxed()])).await;
        server.process().wait_for_log_times("INFO reloaded", round + 1).await;

        let pods = namespaces
            .iter()
            .cycle()
            .take(cases.div_ceil(rounds))
            .map(|namespace| (namespace, generate.pod(namespace.name())));
        let judge = async |(namespace, pod): (&Value, Value)| {
            let send = |cluster: &Cluster| cluster.api().create(&pod).dry_run().result();
            let (expected, found) = tokio::join!(send(&theirs), send(&ours));
            compare(&pod, &expected, &found).map_err(|difference| {
                let [expected, found] = [expected, found].map(|result| result.map(|pod| pod["spec"].to_string()));
                format!("{difference}\nconfig: {config}\nnamespace: {namespace}\npod: {pod}\nin-tree: {expected:?}\nBerth: {found:?}")
            })
        };
        let mut outcomes = stream::iter(pods).map(judge).buffer_unordered(8);
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(outcome) => *tally.entry(outcome).or_default() += 1,
                Err(difference) => differences.push(difference),
            }
        }
        println!("after configuration {} of {rounds}: {} differences, {tally:?}", round + 1, differences.len());
    }

    assert!(differences.is_empty(), "the first few:\n{}", differences[..differences.len().min(5)].join("\n\n"));
    let share = |outcome| tally.get(outcome).unwrap_or(&0) * 100 / cases;
    assert!((25..=75).contains(&share("admitted")), "{tally:?}");
    assert!(SENTENCES.iter().all(|(outcome, _)| share(outcome) >= 2), "{tally:?}");
}

/// Names the outcome that both share, or how they differ.
fn compare(pod: &Value, expected: &Answer, found: &Answer) -> Result<&'static str, &'static str> {
    let (expected, found) = match (expected, found) {
        (Ok(expected), Ok(found)) if normalized(expected) == normalized(found) => return Ok("admitted"),
        (Ok(_), Ok(_)) => return Err("the pods differ"),
        (Err(ApiError { code: 0, .. }), _) | (_, Err(ApiError { code: 0, .. })) => {
            return Err("a request got no reply");
        }
        (Err(expected), Err(found)) => (&expected.message, &found.message),
        _ => return Err("the verdicts differ"),
    };
    let is_malformed = found.contains("is malformed");
    // RuntimeClass runs after the in-tree plugins, but before any webhook.
    let class_clashes = pod["spec"]["runtimeClassName"].is_string()
        && (found.contains("conflict: runtimeClass") || found.contains("the pod asks for disk=red"));
    match SENTENCES.iter().find(|(_, sentence)| expected.contains(sentence)) {
        Some((outcome, sentence)) if found.contains(sentence) => Ok(outcome),
        // Each side reports the fault that it meets first.
        Some(_) if is_malformed || class_clashes => Ok("several faults"),
        None if is_malformed => Ok("malformed annotation"),
        None if class_clashes => Ok("RuntimeClass conflict"),
        None if found == expected => Ok("invalid pod"),
        _ => Err("the reasons differ"),
    }
}

/// The spec, with its tolerations replaced by the longest that it tolerates each conceivable taint.
fn normalized(pod: &Value) -> (Value, Vec<Option<i64>>) {
    let mut spec = pod["spec"].clone();
    let tolerations = spec["tolerations"].take();
    let system = ["not-ready", "unreachable", "memory-pressure"].map(|name| format!("node.kubernetes.io/{name}"));
    let mut durations = Vec::new();
    for key in system.iter().map(String::as_str).chain(["fence", "spot", "example.com/gpu", "other"]) {
        for value in ["", "on", "off", "other"] {
            for effect in ["NoSchedule", "PreferNoSchedule", "NoExecute"] {
                let matching = tolerations.as_array().into_iter().flatten().filter(|entry| {
                    let field = |name| entry[name].as_str().unwrap_or_default();
                    ["", key].contains(&field("key"))
                        && ["", effect].contains(&field("effect"))
                        && (field("operator") == "Exists" || field("value") == value)
                });
                durations.push(matching.map(|entry| entry["tolerationSeconds"].as_i64().unwrap_or(i64::MAX)).max());
            }
        }
    }
    (spec, durations)
}
