//! The chart's values: their defaults, their schema, and that they render.

use berth_testbed::*;

use crate::common::berth;
use crate::pinned::Pinned;
use crate::schema::restrictions;
use crate::{fields, items};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/berth");
const VALUES: &str = "chart-values.json";
const SCHEMA: &str = "chart-schema.json";

/// Takes the chart from the commit that the binary was built from.
pub(crate) async fn record(release: &Pinned) {
    let version: Value = serde_json::from_str(&berth(["version", "-o=json"]).run().await.success()).unwrap();
    for (source, file, depth) in [("values.yaml", VALUES, 2), ("values.schema.json", SCHEMA, 4)] {
        let object = format!("{}:./{source}", version["commit"].as_str().unwrap());
        let text = Program::new("git").args(["show", &object]).current_dir(CHART).run().await.success();
        release.write(file, depth, &serde_saphyr::from_str(&text).unwrap());
    }
}

fn today(file: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(format!("{CHART}/{file}")).unwrap()).unwrap()
}

/// One patch of the values for each choice that a schema lists, and for each side of each switch.
fn choices(schema: &Value) -> Vec<Value> {
    if schema["type"] == "boolean" {
        return vec![json!(true), json!(false)];
    }
    let in_list = items(&schema["items"]["enum"]).map(|choice| json!([choice]));
    let nested = fields(&schema["properties"])
        .flat_map(|(name, schema)| choices(schema).into_iter().map(move |choice| json!({name: choice})));
    items(&schema["enum"]).cloned().chain(in_list).chain(nested).collect()
}

#[test]
fn the_defaults_stay_and_the_schema_accepts_what_it_did() {
    for release in Pinned::all() {
        release.assert_kept(VALUES, &today("values.yaml"));
        // Helm fills in a new value from the defaults, so the schema may require it.
        let mut found = restrictions(&release.promised(SCHEMA), &today("values.schema.json"));
        found.retain(|it| !it.path.ends_with("/required"));
        release.assert_none(SCHEMA, &found);
    }
}

#[tokio::test]
async fn a_full_copy_of_the_old_values_renders_with_every_choice() {
    // With these, no single choice contradicts another value.
    let base = json!({
        "image": {"repository": "example.invalid/berth"},
        "webhook": {"enforcement": "enforce", "port": 9443},
        "controller": {"mode": "takeover"},
    });
    for release in Pinned::all() {
        let (values, choices) = (release.read(VALUES).merge(base.clone()), choices(&release.promised(SCHEMA)));
        assert!(choices.contains(&json!({"controller": {"mode": "companion"}})));
        for choice in choices {
            let helm = Binary::Helm.program().args(["template", "berth", CHART, "--namespace=berth", "--values=-"]);
            let output = helm.stdin(values.clone().merge(choice.clone()).to_string()).run().await;
            assert!(output.code == Some(0), "the values of {} with {choice}: {output}", release.name());
        }
    }
}
