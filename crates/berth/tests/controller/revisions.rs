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
    let stage = Stage::new(two_nodes()).await;
    let _berth = stage.berth(&[]).await;
    let agent = stage.agent("orchard").await;
    let spec = json!({"spec": {"revisionHistoryLimit": 2, "updateStrategy": {"type": "OnDelete"}}});
    stage.api().create(agent.manifest().merge(spec)).await;
    agent.settles_on(&BOTH).await;
    for image in ["2", "3", "4", "5"] {
        agent.set_image(image).await;
        agent.reports(json!({"updatedNumberScheduled": 0})).await;
    }
    eventually_eq("the unused are pruned", vec![1, 4, 5], async || agent.revision_numbers().await).await;
    agent.patch(rolling(2, 0).merge(json!({"spec": {"revisionHistoryLimit": 0}}))).await;
    agent.settles_on(&BOTH).await;
    eventually_eq("only the current is left", vec![5], async || agent.revision_numbers().await).await;
}

#[tokio::test]
async fn a_duplicate_lingers_and_then_takes_over_without_a_restart() {
    let stage = Stage::new(two_nodes()).await;
    let _berth = stage.berth(&[]).await;
    let agent = stage.agent("orchard").await;
    agent.create().await;
    agent.settles_on(&BOTH).await;
    let first = agent.revisions().await.remove(0);
    stage.api().patch(CONTROLLER_REVISION, &first.key(), json!({}).label("patched", "yes").label("app", "agent")).await;

    stage.api().create(copy(&first, "agent-twin", "twin", 2)).await;
    assert_eq!(agent.revision_numbers().await, [1, 2]);
    eventually_eq("the lower one goes", vec![2], async || agent.revision_numbers().await).await;
    assert!(agent.pods().await.iter().all(|pod| pod["metadata"]["labels"][HASH] == "twin"));
    assert_eq!(agent.created().await, 2);

    let unlabel = json!({"metadata": {"labels": {HASH: null}}});
    stage.api().patch(CONTROLLER_REVISION, "orchard/agent-twin", unlabel).await;
    let label = async || agent.revisions().await[0]["metadata"]["labels"][HASH].take();
    eventually_eq("its name becomes its hash", "agent-twin", label).await;
    agent.set_image("new").await;
    agent.settles_on(&BOTH).await;
    assert_eq!(agent.revision_numbers().await, [2, 3]);

    stage.api().patch(CONTROLLER_REVISION, "orchard/agent-twin", json!({}).label("app", "other")).await;
    let owners = async || agent.revisions().await[0]["metadata"]["ownerReferences"].take();
    eventually_eq("it is released", Value::Null, owners).await;
}

#[tokio::test]
async fn a_taken_name_raises_the_collision_count_by_one() {
    let stage = Stage::new(two_nodes()).await;
    let _berth = stage.berth(&[]).await;
    // The same template has the same hash in any namespace, which tells us the name to take.
    let (model, agent) = (stage.agent("model").await, stage.agent("orchard").await);
    model.create().await;
    model.settles_on(&BOTH).await;
    let revision = model.revisions().await.remove(0);
    let foreign = json!({"metadata": {"namespace": "orchard", "ownerReferences": null}, "data": {"other": true}});
    stage.api().create(copy(&revision, revision.name(), "other", 7).merge(foreign).label("app", "other")).await;

    agent.create().await;
    agent.settles_on(&BOTH).await;
    assert_eq!(agent.get().await["status"]["collisionCount"], 1);
    assert_eq!(model.get().await["status"]["collisionCount"], Value::Null);
    assert_eq!(agent.revision_numbers().await, [1, 7]);
}
