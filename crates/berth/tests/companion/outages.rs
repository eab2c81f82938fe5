//! What happens while the webhook is down, and the way out of companion mode.

use std::time::Instant;

use berth_cluster::{Access, RateLimit};
use berth_controller::Releaser;
use berth_placement::companion::{NAMESPACE_LABEL, Signal, TemplateDigest};
use berth_testbed::*;

use crate::common::*;
use crate::fixture::*;

const APPLY: [&str; 2] = ["apply", "--server-side"];

/// A running DaemonSet with both lists, which server-side apply owns.
async fn applied(fixture: &CompanionFixture, name: &str) -> (TestDaemonSet, Value) {
    let ds = fixture.confined(name).await;
    let lists = requiring(&[in_pool("red"), in_pool("blue")]).merge(json!({"tolerations": [exists("mine")]}));
    let manifest = ds.manifest().pod_spec(lists);
    fixture.send(&APPLY, &manifest).await;
    ds.settles_on(&RED_FENCED).await;
    (ds, manifest)
}

async fn authors(ds: &TestDaemonSet) -> Vec<Value> {
    let mut entries = ds.get().await["metadata"]["managedFields"].as_array().unwrap().clone();
    entries.retain(|entry| entry["subresource"] != "status");
    entries
}

async fn assert_releases(fixture: &CompanionFixture, (ds, manifest): &(TestDaemonSet, Value)) -> Output {
    let owners = authors(ds).await;
    let output = fixture.release(&["-n", &ds.namespace]).await;
    let line = format!("{} released: node affinity pool in (red); toleration fence\n", ds.key);
    assert_eq!((output.code, &output.stdout), (Some(0), &line), "{output}");
    assert_eq!(template(ds).await, fixture.unedited_template(manifest).await);
    assert_eq!((authors(ds).await, ds.revisions().await.len()), (owners, 1));
    ds.reports(json!({"desiredNumberScheduled": 2})).await;
    ds.assert_no_bound_pod_was_deleted().await;
    // With other lists, which would conflict with any owner that was left behind.
    let changed =
        manifest.clone().pod_spec(requiring(&[in_pool("red")])).pod_spec(json!({"tolerations": [exists("new")]}));
    fixture.send(&[APPLY[0], APPLY[1], "--dry-run=server"], &changed).await;
    output
}

#[tokio::test]
async fn release_works_with_the_hook_up_or_down_and_an_outage_loses_no_edit() {
    let mut fixture = CompanionFixture::start().await;
    let (up, down, left, kept) = tokio::join!(
        applied(&fixture, "up"),
        applied(&fixture, "down"),
        applied(&fixture, "left"),
        applied(&fixture, "kept")
    );
    a_signal_writes_only_what_was_prepared(&fixture, &kept.0).await;
    lists_count_against_the_rate_limit(&fixture).await;

    let listed = fixture.release(&["-A", "--dry-run"]).await.success();
    assert_eq!(listed.matches("/agent released (dry run): node affinity").count(), 4, "{listed}");
    assert_eq!((up.0.get().await["metadata"]["generation"].take(), up.0.revisions().await.len()), (json!(1), 1));

    let warning = assert_releases(&fixture, &up).await.stderr;
    assert!(warning.contains("will edit up again while it has the label"), "{warning}");
    fixture.api().patch(NAMESPACE, "left", json!({"metadata": {"labels": {NAMESPACE_LABEL: null}}})).await;
    assert_eq!(assert_releases(&fixture, &left).await.stderr, "");
    assert_eq!(fixture.release(&["-n", "left"]).await.stderr, "No edited DaemonSet in namespace left.\n");

    let late = fixture.confined("late").await;
    fixture.webhook.kill();
    assert_releases(&fixture, &down).await;
    late.create().await;
    assert_eq!(record(&late).await, None);
    let (ds, manifest) = &kept;
    ds.patch(json!({}).label("team", "logs")).await;
    let refusal = fixture.api().replace(manifest).refused().await.message;
    assert!(refusal.contains(r#"failed calling webhook "guard-daemonsets.berth.dev""#), "{refusal}");

    fixture.webhook.start(&["--companion", "--enforcement=warn"]).await;
    fixture.api().create(runtime_class("boxed", &json!({"tolerations": [exists("box")]}))).await;
    let boxed = daemon_set("late", "boxed").pod_spec(json!({"runtimeClassName": "boxed"}));
    let warnings = fixture.api().create(&boxed).dry_run().reply().await.warnings;
    assert_eq!(warnings, ["companion mode would add toleration box"]);
    assert_eq!(
        fixture.api().create(&boxed).dry_run().await["spec"]["template"],
        fixture.unedited_template(&boxed).await
    );
    assert_eq!(fixture.api().replace(manifest).dry_run().await["spec"]["template"], template(ds).await);
    fixture.webhook.kill();

    let _controller = fixture.controller(&["--evict-delay=0", "--probe-interval=2s"]).await;
    late.event("RewriteFailed", "failed calling webhook").await;
    fixture.webhook.start(&["--companion"]).await;
    late.settles_on(&RED_FENCED).await;
    ds.assert_no_bound_pod_was_deleted().await;
}

async fn a_signal_writes_only_what_was_prepared(fixture: &CompanionFixture, ds: &TestDaemonSet) {
    let outdated = Signal::Rewrite(TemplateDigest::of(&json!({})));
    for (signal, reason) in [(outdated, "has changed since the rewrite was prepared"), (Signal::Ask, "dry runs only")] {
        let call = fixture.api().patch(DAEMON_SET, &ds.key, json!({})).query("fieldManager", &signal.to_string());
        let refusal = call.refused().await.message;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

async fn lists_count_against_the_rate_limit(fixture: &CompanionFixture) {
    let client =
        Access { kubeconfig: Some(fixture.cluster.kubeconfig().into()), context: None }.connect().await.unwrap();
    let (start, releaser) = (Instant::now(), Releaser::new(&client, RateLimit::new(1, 1)));
    for _ in 0..3 {
        assert_eq!(releaser.find(None).await.unwrap().len(), 4);
    }
    assert!(start.elapsed().as_secs() >= 2, "three lists at one a second took {:?}", start.elapsed());
}

#[tokio::test]
async fn flags_that_make_no_sense_together_are_refused() {
    let cases = [
        ("controller --mode=companion --on-policy-change=keep", "applies only to --mode takeover"),
        ("manifests webhooks --url=https://127.0.0.1:1 --ca-file=ca.crt --webhook-user=berth", "--companion"),
        ("release -n logging -A", "cannot be used with"),
        ("release -n Logging", "lower-case"),
    ];
    for (command, reason) in cases {
        let output = berth(command.split(' ')).run().await;
        assert!(output.code == Some(2) && output.stderr.contains(reason), "{output}");
    }
}
