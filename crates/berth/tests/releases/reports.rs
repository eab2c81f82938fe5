//! JSON reports and exit codes. A release's folder keeps its own copy of the inputs.

use std::fs;

use berth_testbed::*;

use crate::common::berth;
use crate::fields;
use crate::pinned::Pinned;

const INPUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases/inputs");
const REPORTS: &str = "reports.json";

const COMMANDS: [&str; 11] = [
    "plan -f cluster.yaml --check",
    "plan -f cluster.yaml -f proposal.yaml -n logging",
    "plan -f cluster.yaml -n ml --in-tree --admission-control-config-file admission.yaml",
    "explain ds/agent -n logging -f cluster.yaml --node gpu-1",
    "explain ds/driver -n ml -f cluster.yaml",
    "explain deploy/web -n shop -f cluster.yaml",
    "audit -f cluster.yaml",
    "audit -f proposal.yaml",
    "apiserver-config check admission.yaml --enable-admission-plugins PodNodeSelector,PodTolerationRestriction",
    "apiserver-config check faulty-admission.yaml --enable-admission-plugins PodNodeSelector,EventRateLimit",
    "version",
];

async fn run(release: &Pinned, command: &str) -> Value {
    let output = berth(command.split(' ')).arg("-o=json").current_dir(release.folder.join("inputs")).run().await;
    let mut report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{command}: {output}"));
    if command == "version" {
        // Its values differ in each release, so only their being text is pinned.
        report = fields(&report).map(|(name, value)| (name, value.is_string())).collect();
    }
    json!({"exitCode": output.code, "report": report})
}

pub(crate) async fn record(release: &Pinned) {
    let copies = release.folder.join("inputs");
    fs::create_dir(&copies).unwrap();
    for input in fs::read_dir(INPUTS).unwrap().map(Result::unwrap) {
        fs::copy(input.path(), copies.join(input.file_name())).unwrap();
    }
    let mut reports = json!({});
    for command in COMMANDS {
        reports[command] = run(release, command).await;
    }
    release.write(REPORTS, 4, &reports);
}

#[tokio::test]
async fn reports_keep_every_field_and_value() {
    for release in Pinned::all() {
        let mut today = json!({});
        for (command, _) in fields(&release.read(REPORTS)) {
            today[command] = run(&release, command).await;
        }
        release.assert_kept(REPORTS, &today);
    }
}
