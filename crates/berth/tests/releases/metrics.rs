//! The monitoring port: its routes, and the series that it serves.

use berth_testbed::*;

use crate::common::monitor;

/// Labels whose values are not part of the promise.
const OPEN_LABELS: [&str; 3] = ["namespace", "daemonset", "le"];
/// Label values that only a lost race brings about, so that a run may lack them.
const BY_CHANCE: [&str; 4] = ["\"stale\"", "\"throttled\"", "\"unanswered\"", "\"conflict\""];

/// The status of each route, the type of each metric, and each series without its value.
pub(crate) async fn scrape(port: &Port) -> Value {
    let mut found = json!({});
    for route in ["/livez", "/readyz", "/metrics"] {
        found["routes"][route] = monitor(port, route).await.split(' ').nth(1).into();
    }
    for line in monitor(port, "/metrics").await.lines() {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            found["types"][name] = kind.into();
        } else if line.starts_with("berth_") && !BY_CHANCE.iter().any(|value| line.contains(value)) {
            found["series"][normalized(line.rsplit_once(' ').unwrap().0)] = true.into();
        }
    }
    found
}

fn normalized(series: &str) -> String {
    let Some((name, labels)) = series.trim_end_matches('}').split_once('{') else { return series.to_owned() };
    let label = |pair: &str| match pair.split_once('=') {
        Some((label, _)) if OPEN_LABELS.contains(&label) => label.to_owned(),
        _ => pair.replace('"', ""),
    };
    let mut labels: Vec<_> = labels.split(',').map(label).collect();
    labels.sort();
    format!("{name}{{{}}}", labels.join(","))
}
