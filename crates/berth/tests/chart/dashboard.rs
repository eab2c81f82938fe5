//! The Grafana dashboard, under promtool.

use berth_testbed::*;

use crate::{CHART, find, items, render};

/// One series for each row of the manual's tables of metrics, with every label that the row lists.
fn documented_series() -> Vec<(String, Vec<String>)> {
    let page = std::fs::read_to_string(format!("{CHART}/../../docs/metrics.md")).unwrap();
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
    let rows =
        page.lines().filter(|line| line.starts_with("| `berth_")).map(|line| line.split('|').collect::<Vec<_>>());
    rows.map(|cells| (quoted(cells[1]).remove(0), quoted(cells[2]))).collect()
}

#[tokio::test]
#[ignore = "needs promtool on PATH; .ci/run runs it"]
async fn every_query_finds_documented_series_with_the_labels_of_its_legend() {
    let objects = render(&json!({"monitoring": {"dashboard": {"enabled": true}}})).await;
    let map = find(&objects, "ConfigMap", "berth-dashboard");
    assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
    let dashboard: Value = serde_json::from_str(map["data"]["berth.json"].as_str().unwrap()).unwrap();

    let mut series = Vec::new();
    for (name, labels) in documented_series() {
        let labels: String = labels.iter().flat_map(|label| [label, r#"="refused","#]).collect();
        let buckets = ["1", "+Inf"].map(|bound| format!("{name}_bucket{{{labels}le={bound:?}}}"));
        let names = buckets.into_iter().chain([format!("{name}{{{labels}}}")]);
        series.extend(names.map(|name| json!({"series": name, "values": "1+1x10"})));
    }
    let check = |target: &Value| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        let legend = target["legendFormat"].as_str().unwrap().split("{{").skip(1);
        let labels: Vec<_> = legend.map(|rest| rest.split_once("}}").unwrap().0).collect();
        let wanted: String = labels.iter().flat_map(|label| [label, r#"="refused","#]).collect();
        let expr = format!("count by ({}) ({query})", labels.join(","));
        json!({"expr": expr, "eval_time": "10m", "exp_samples": [{"labels": format!("{{{wanted}}}"), "value": 1}]})
    };
    let checks: Vec<_> = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).map(check).collect();
    assert!(checks.len() >= 12);
    let test = json!({"interval": "1m", "input_series": series, "promql_expr_test": checks});
    let files = Scratch::new();
    let file = files.write("tests.json", json!({"tests": [test]}).to_string());
    Program::new("promtool").args(["test", "rules"]).arg(file).run().await.success();
}
