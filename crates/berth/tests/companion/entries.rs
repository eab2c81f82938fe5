//! No entry of the user's is lost, whatever happens to the lists and the record.

use berth_placement::companion::Signal;
use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;
use crate::site::*;

#[tokio::test]
async fn the_users_entries_survive() {
    let site = Site::start().await;
    let _controller = site.controller(&["--evict-delay=0"]).await;
    let tools = [&["apply"][..], &["apply", "--server-side"], &["replace"]];
    tokio::join!(
        equal_from_the_start(&site),
        join_all(tools.map(|tool| equal_later(&site, tool))),
        edited_in_place(&site),
        the_last_annotation_is_removed(&site),
        copied_from_the_cluster(&site),
        moved_to_server_side_apply(&site),
        extended_by_a_later_webhook(&site),
        damaged_under_the_hook(&site),
        damaged_behind_its_back(&site),
    );
}

/// Just what [`Site::confined`] has the hook add.
fn same_as_ours() -> Value {
    requiring(&[in_pool("red")]).merge(json!({"tolerations": [exists("fence")]}))
}

fn tolerating(keys: &[&str]) -> Value {
    json!({"tolerations": keys.iter().copied().map(exists).collect::<Value>()})
}

async fn equal_from_the_start(site: &Site) {
    let agent = site.confined("at-once").await;
    let manifest = agent.manifest().pod_spec(tolerating(&["fence"]));
    site.api().create(&manifest).await;
    assert!(record(&agent).await.is_some());
    site.assert_gives_back(&agent, &manifest).await;
}

/// The lists that arrive are then the very ones that are stored.
async fn equal_later(site: &Site, tool: &[&str]) {
    let agent = site.confined(&tool.concat().replace("--", "-")).await;
    let first = agent.manifest().pod_spec(tolerating(&["mine"]));
    site.send(if tool == ["replace"] { &["create"] } else { tool }, &first).await;
    let manifest = agent.manifest().pod_spec(same_as_ours()).pod_spec(tolerating(&["mine", "fence"]));
    site.send(tool, &manifest).await;
    assert_eq!(record(&agent).await, None, "{tool:?}");
    site.assert_gives_back(&agent, &manifest).await;
}

async fn edited_in_place(site: &Site) {
    let agent = site.confined("edited").await;
    agent.create().await;
    let edit = tolerating(&["fence", "mine"]);
    let warnings =
        site.api().patch(DAEMON_SET, &agent.key, agent.manifest().pod_spec(edit.clone())).reply().await.warnings;
    assert!(
        matches!(&warnings[..], [only] if only.contains("count as yours") && only.ends_with("toleration fence")),
        "{warnings:?}"
    );
    site.assert_gives_back(&agent, &agent.manifest().pod_spec(edit)).await;
}

/// Apply then removes the record too, and leaves the lists.
async fn the_last_annotation_is_removed(site: &Site) {
    let agent = site.confined("annotated").await;
    let annotated = json!({"spec": {"template": {"metadata": {"annotations": {"team": "logs"}}}}});
    for manifest in [agent.manifest().merge(annotated), agent.manifest()] {
        site.send(&["apply"], &manifest).await;
    }
    site.assert_gives_back(&agent, &agent.manifest()).await;
}

async fn copied_from_the_cluster(site: &Site) {
    let (original, copy) = (site.confined("original").await, site.confined("copy").await);
    original.create().await;
    let manifest = copy.manifest().merge(json!({"spec": {"template": template(&original).await}}));
    for tool in [&["apply"][..], &["apply", "--server-side"]] {
        site.send(tool, &manifest).await;
    }
    site.assert_gives_back(&copy, &copy.manifest()).await;
}

async fn moved_to_server_side_apply(site: &Site) {
    let agent = site.confined("moved").await;
    let manifest = agent.manifest().pod_spec(tolerating(&["mine"]));
    site.send(&["apply"], &manifest).await;
    let unforced = site.cluster.kubectl(["apply", "--server-side", "-f", "-"]).stdin(manifest.to_string()).run().await;
    assert!(unforced.stderr.contains("conflict") && unforced.stderr.contains("tolerations"), "{unforced}");
    site.send(&["apply", "--server-side", "--force-conflicts"], &manifest).await;
    site.send(&["apply", "--server-side"], &manifest).await;
    assert_eq!(agent.get().await["metadata"]["generation"], 1);
    site.assert_gives_back(&agent, &manifest).await;
}

async fn extended_by_a_later_webhook(site: &Site) {
    let agent = site.confined("extended").await;
    let later =
        Webhook::mutating("later").namespace("extended").resources(&["daemonsets"]).operations(&["CREATE", "UPDATE"]);
    let script = |review: &Review| Verdict::Mutate(review.object.clone().pod_spec(tolerating(&["fence", "theirs"])));
    let later = later.start(site.api(), script).await;
    agent.create().await;
    agent.event("RecordDamaged", "will not remove them: toleration fence").await;
    site.send(&["replace"], &agent.manifest()).await;
    assert_eq!(agent.get().await["metadata"]["generation"], 1);

    let output = site.release(&["-n", "extended", "--dry-run"]).await;
    assert!(output.code == Some(1) && output.stderr.contains("it may be yours: toleration fence"), "{output}");
    later.remove().await;
}

/// A record that claims the user's toleration too.
fn greedy(record: &str) -> Value {
    recording(&record.replace(r#""tolerations":["#, &format!(r#""tolerations":[{},"#, exists("mine"))))
}

async fn damaged_under_the_hook(site: &Site) {
    let agent = site.confined("repaired").await;
    let manifest = agent.manifest().pod_spec(tolerating(&["mine"]));
    let before = site.api().create(&manifest).await["spec"]["template"].take();
    for damage in [recording("{\"vers"), greedy(&record(&agent).await.unwrap())] {
        let warnings = site.api().patch(DAEMON_SET, &agent.key, damage).reply().await.warnings;
        assert!(
            matches!(&warnings[..], [only] if only.contains("is damaged, so Berth used the stored")),
            "{warnings:?}"
        );
        assert_eq!(template(&agent).await, before);
    }
    site.assert_gives_back(&agent, &manifest).await;
}

async fn damaged_behind_its_back(site: &Site) {
    let agent = site.confined("damaged").await;
    let manifest = agent.manifest().pod_spec(tolerating(&["mine"]));
    site.api().create(&manifest).await;
    let damage = site.api().patch(DAEMON_SET, &agent.key, greedy(&record(&agent).await.unwrap()));
    let damaged = damage.query("fieldManager", &Signal::Release.to_string()).await["spec"]["template"].take();
    site.lift(&agent).await;

    agent.event("RecordDamaged", "replace the DaemonSet from its manifest").await;
    let output = site.release(&["-n", "damaged"]).await;
    assert!(output.code == Some(1) && output.stderr.contains("damaged/agent: not released"), "{output}");
    assert_eq!(template(&agent).await, damaged);

    site.send(&["replace"], &manifest).await;
    site.assert_gives_back(&agent, &manifest).await;
}
