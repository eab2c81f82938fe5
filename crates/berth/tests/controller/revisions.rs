//! The upkeep of ControllerRevisions.

use berth_testbed::*;

use crate::common::*;

/// A copy of `revision` that can be created under another name.
fn copy(revision: &Value, name: &str, hash: &str, number: i64) -> Value {
    let fresh = json!({"metadata": {"name": name, "uid": null, "resourceVersion": null, "managedFields": null}, "revision": number});
    revision
        .clone()
        .merge(fresh)
        .label(HASH, hash)
        .merge(json!({"apiVersion": "apps/v1", "kind": "ControllerRevision"}))
}

#[tokio::test]
async fn history_is_pruned_but_never_of_a_revision_that_a_pod_carries() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set("orchard").await;
    let spec = json!({"spec": {"revisionHistoryLimit": 2, "updateStrategy": {"type": "OnDelete"}}});
    fixture.api().create(ds.manifest().merge(spec)).await;
    ds.settles_on(&BOTH).await;
    for image in ["2", "3", "4", "5"] {
        ds.set_image(image).await;
        ds.reports(json!({"updatedNumberScheduled": 0})).await;
    }
    eventually_eq("the unused are pruned", vec![1, 4, 5], async || ds.revision_numbers().await).await;
    ds.patch(rolling(2, 0).merge(json!({"spec": {"revisionHistoryLimit": 0}}))).await;
    ds.settles_on(&BOTH).await;
    eventually_eq("only the current is left", vec![5], async || ds.revision_numbers().await).await;
}

#[tokio::test]
async fn a_duplicate_lingers_and_then_takes_over_without_a_restart() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    let ds = fixture.daemon_set("orchard").await;
    ds.create().await;
    ds.settles_on(&BOTH).await;
    let first = ds.revisions().await.remove(0);
    fixture
        .api()
        .patch(CONTROLLER_REVISION, &first.key(), json!({}).label("patched", "yes").label("app", "agent"))
        .await;

    fixture.api().create(copy(&first, "agent-twin", "twin", 2)).await;
    assert_eq!(ds.revision_numbers().await, [1, 2]);
    eventually_eq("the lower one goes", vec![2], async || ds.revision_numbers().await).await;
    assert!(ds.pods().await.iter().all(|pod| pod["metadata"]["labels"][HASH] == "twin"));
    assert_eq!(ds.created().await, 2);

    let unlabel = json!({"metadata": {"labels": {HASH: null}}});
    fixture.api().patch(CONTROLLER_REVISION, "orchard/agent-twin", unlabel).await;
    let label = async || ds.revisions().await[0]["metadata"]["labels"][HASH].take();
    eventually_eq("its name becomes its hash", "agent-twin", label).await;
    ds.set_image("new").await;
    ds.settles_on(&BOTH).await;
    assert_eq!(ds.revision_numbers().await, [2, 3]);

    fixture.api().patch(CONTROLLER_REVISION, "orchard/agent-twin", json!({}).label("app", "other")).await;
    let owners = async || ds.revisions().await[0]["metadata"]["ownerReferences"].take();
    eventually_eq("it is released", Value::Null, owners).await;
}

#[tokio::test]
async fn a_taken_name_raises_the_collision_count_by_one() {
    let fixture = TakeoverFixture::new(two_nodes()).await;
    let _berth = fixture.berth(&[]).await;
    // The same template has the same hash in any namespace, which tells us the name to take.
    let (model, ds) = (fixture.daemon_set("model").await, fixture.daemon_set("orchard").await);
    model.create().await;
    model.settles_on(&BOTH).await;
    let revision = model.revisions().await.remove(0);
    let foreign = json!({"metadata": {"namespace": "orchard", "ownerReferences": null}, "data": {"other": true}});
    fixture.api().create(copy(&revision, revision.name(), "other", 7).merge(foreign).label("app", "other")).await;

    ds.create().await;
    ds.settles_on(&BOTH).await;
    assert_eq!(ds.get().await["status"]["collisionCount"], 1);
    assert_eq!(model.get().await["status"]["collisionCount"], Value::Null);
    assert_eq!(ds.revision_numbers().await, [1, 7]);
}
