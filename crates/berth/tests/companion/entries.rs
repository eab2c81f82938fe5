//! No entry of the user's is lost, whatever happens to the lists and the record.

use berth_placement::companion::Signal;
use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;
use crate::fixture::*;

#[tokio::test]
async fn the_users_entries_survive() {
    let fixture = CompanionFixture::start().await;
    let _controller = fixture.controller(&["--evict-delay=0"]).await;
    let tools = [&["apply"][..], &["apply", "--server-side"], &["replace"]];
    tokio::join!(
        equal_from_the_start(&fixture),
        join_all(tools.map(|tool| equal_later(&fixture, tool))),
        edited_in_place(&fixture),
        the_last_annotation_is_removed(&fixture),
        copied_from_the_cluster(&fixture),
        moved_to_server_side_apply(&fixture),
        extended_by_a_later_webhook(&fixture),
        damaged_under_the_hook(&fixture),
        damaged_behind_its_back(&fixture),
    );
}

/// Exactly the entries that [`CompanionFixture::confined`] has the webhook add.
fn same_as_ours() -> Value {
    requiring(&[in_pool("red")]).merge(json!({"tolerations": [exists("fence")]}))
}

fn tolerating(keys: &[&str]) -> Value {
    json!({"tolerations": keys.iter().copied().map(exists).collect::<Value>()})
}

async fn equal_from_the_start(fixture: &CompanionFixture) {
    let ds = fixture.confined("at-once").await;
    let manifest = ds.manifest().pod_spec(tolerating(&["fence"]));
    fixture.api().create(&manifest).await;
    assert!(record(&ds).await.is_some());
    fixture.assert_gives_back(&ds, &manifest).await;
}

/// The lists that arrive are then the very ones that are stored.
async fn equal_later(fixture: &CompanionFixture, tool: &[&str]) {
    let ds = fixture.confined(&tool.concat().replace("--", "-")).await;
    let first = ds.manifest().pod_spec(tolerating(&["mine"]));
    fixture.send(if tool == ["replace"] { &["create"] } else { tool }, &first).await;
    let manifest = ds.manifest().pod_spec(same_as_ours()).pod_spec(tolerating(&["mine", "fence"]));
    fixture.send(tool, &manifest).await;
    assert_eq!(record(&ds).await, None, "{tool:?}");
    fixture.assert_gives_back(&ds, &manifest).await;
}

async fn edited_in_place(fixture: &CompanionFixture) {
    let ds = fixture.confined("edited").await;
    ds.create().await;
    let edit = tolerating(&["fence", "mine"]);
    let warnings =
        fixture.api().patch(DAEMON_SET, &ds.key, ds.manifest().pod_spec(edit.clone())).reply().await.warnings;
    assert!(
        matches!(&warnings[..], [only] if only.contains("count as yours") && only.ends_with("toleration fence")),
        "{warnings:?}"
    );
    fixture.assert_gives_back(&ds, &ds.manifest().pod_spec(edit)).await;
}

/// Apply then removes the record too, and leaves the lists.
async fn the_last_annotation_is_removed(fixture: &CompanionFixture) {
    let ds = fixture.confined("annotated").await;
    let annotated = json!({"spec": {"template": {"metadata": {"annotations": {"team": "logs"}}}}});
    for manifest in [ds.manifest().merge(annotated), ds.manifest()] {
        fixture.send(&["apply"], &manifest).await;
    }
    fixture.assert_gives_back(&ds, &ds.manifest()).await;
}

async fn copied_from_the_cluster(fixture: &CompanionFixture) {
    let (original, copy) = (fixture.confined("original").await, fixture.confined("copy").await);
    original.create().await;
    let manifest = copy.manifest().merge(json!({"spec": {"template": template(&original).await}}));
    for tool in [&["apply"][..], &["apply", "--server-side"]] {
        fixture.send(tool, &manifest).await;
    }
    fixture.assert_gives_back(&copy, &copy.manifest()).await;
}

async fn moved_to_server_side_apply(fixture: &CompanionFixture) {
    let ds = fixture.confined("moved").await;
    let manifest = ds.manifest().pod_spec(tolerating(&["mine"]));
    fixture.send(&["apply"], &manifest).await;
    let unforced =
        fixture.cluster.kubectl(["apply", "--server-side", "-f", "-"]).stdin(manifest.to_string()).run().await;
    assert!(unforced.stderr.contains("conflict") && unforced.stderr.contains("tolerations"), "{unforced}");
    fixture.send(&["apply", "--server-side", "--force-conflicts"], &manifest).await;
    fixture.send(&["apply", "--server-side"], &manifest).await;
    assert_eq!(ds.get().await["metadata"]["generation"], 1);
    fixture.assert_gives_back(&ds, &manifest).await;
}

async fn extended_by_a_later_webhook(fixture: &CompanionFixture) {
    let ds = fixture.confined("extended").await;
    let later =
        Webhook::mutating("later").namespace("extended").resources(&["daemonsets"]).operations(&["CREATE", "UPDATE"]);
    let script = |review: &Review| Verdict::Mutate(review.object.clone().pod_spec(tolerating(&["fence", "theirs"])));
    let later = later.start(fixture.api(), script).await;
    ds.create().await;
    ds.event("RecordDamaged", "will not remove them: toleration fence").await;
    fixture.send(&["replace"], &ds.manifest()).await;
    assert_eq!(ds.get().await["metadata"]["generation"], 1);

    let output = fixture.release(&["-n", "extended", "--dry-run"]).await;
    assert!(output.code == Some(1) && output.stderr.contains("it may be yours: toleration fence"), "{output}");
    later.remove().await;
}

/// A record that claims the user's toleration too.
fn greedy(record: &str) -> Value {
    recording(&record.replace(r#""tolerations":["#, &format!(r#""tolerations":[{},"#, exists("mine"))))
}

async fn damaged_under_the_hook(fixture: &CompanionFixture) {
    let ds = fixture.confined("repaired").await;
    let manifest = ds.manifest().pod_spec(tolerating(&["mine"]));
    let before = fixture.api().create(&manifest).await["spec"]["template"].take();
    for damage in [recording("{\"vers"), greedy(&record(&ds).await.unwrap())] {
        let warnings = fixture.api().patch(DAEMON_SET, &ds.key, damage).reply().await.warnings;
        assert!(
            matches!(&warnings[..], [only] if only.contains("is damaged, so Berth used the stored")),
            "{warnings:?}"
        );
        assert_eq!(template(&ds).await, before);
    }
    fixture.assert_gives_back(&ds, &manifest).await;
}

async fn damaged_behind_its_back(fixture: &CompanionFixture) {
    let ds = fixture.confined("damaged").await;
    let manifest = ds.manifest().pod_spec(tolerating(&["mine"]));
    fixture.api().create(&manifest).await;
    let damage = fixture.api().patch(DAEMON_SET, &ds.key, greedy(&record(&ds).await.unwrap()));
    let damaged = damage.query("fieldManager", &Signal::Release.to_string()).await["spec"]["template"].take();
    fixture.remove_policy(&ds).await;

    ds.event("RecordDamaged", "replace the DaemonSet from its manifest").await;
    let output = fixture.release(&["-n", "damaged"]).await;
    assert!(output.code == Some(1) && output.stderr.contains("damaged/agent: not released"), "{output}");
    assert_eq!(template(&ds).await, damaged);

    fixture.send(&["replace"], &manifest).await;
    fixture.assert_gives_back(&ds, &manifest).await;
}
