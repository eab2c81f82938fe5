//! Every common way to apply a manifest goes on working.

use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;
use crate::fixture::*;

#[derive(Clone, Copy, Debug)]
enum Tool {
    ClientSide,
    ServerSide,
    Replace,
    Helm,
    /// How Helm 3 applies a manifest.
    HelmClientSide,
}

impl Tool {
    async fn send(self, fixture: &CompanionFixture, manifest: &Value) {
        let helm = async |server_side: &str| {
            let chart = Scratch::new();
            chart.write("Chart.yaml", "{apiVersion: v2, name: agent, version: 1.0.0}");
            chart.write("templates/agent.yaml", manifest.to_string());
            let helm = fixture.cluster.helm(["upgrade", "--install", server_side, "agent"]).arg(chart.path());
            helm.flag("--namespace", manifest.namespace()).run().await.success();
        };
        match self {
            Self::ClientSide => _ = fixture.send(&["apply"], manifest).await,
            Self::ServerSide => _ = fixture.send(&["apply", "--server-side"], manifest).await,
            Self::Replace if fixture.api().find(DAEMON_SET, &manifest.key()).await.is_none() => {
                fixture.api().create(manifest).await;
            }
            Self::Replace => _ = fixture.send(&["replace"], manifest).await,
            Self::Helm => helm("--server-side=true").await,
            Self::HelmClientSide => helm("--server-side=false").await,
        }
    }

    async fn assert_changes_nothing(self, fixture: &CompanionFixture, ds: &TestDaemonSet, manifest: &Value) {
        let before = template(ds).await;
        self.send(fixture, manifest).await;
        assert_eq!(template(ds).await, before, "{self:?} in {}", ds.namespace);
        match self {
            Self::ClientSide => _ = fixture.send(&["diff"], manifest).await,
            Self::ServerSide => _ = fixture.send(&["diff", "--server-side"], manifest).await,
            Self::Replace | Self::Helm | Self::HelmClientSide => {}
        }
    }
}

#[tokio::test]
async fn an_unchanged_manifest_restarts_nothing_and_conflicts_with_nothing() {
    let fixture = CompanionFixture::start().await;
    let _controller = fixture.controller(&["--evict-delay=0"]).await;
    let lists = requiring(&[in_pool("red"), in_pool("blue")]).merge(json!({"tolerations": [exists("mine")]}));
    let tools = [Tool::ClientSide, Tool::ServerSide, Tool::Replace, Tool::Helm, Tool::HelmClientSide];
    let with_lists = tools.map(|tool| (tool, "lists", lists.clone()));
    let bare = [Tool::ClientSide, Tool::ServerSide].map(|tool| (tool, "bare", json!({"affinity": {}})));
    let cases = with_lists.into_iter().chain(bare).map(|(tool, name, spec)| live_with(&fixture, tool, name, spec));
    tokio::join!(join_all(cases), undo_really_rolls_back(&fixture));
}

async fn live_with(fixture: &CompanionFixture, tool: Tool, name: &str, spec: Value) {
    let ds = fixture.confined(&format!("{tool:?}-{name}").to_lowercase()).await;
    let manifest = ds.manifest().pod_spec(spec);
    tool.send(fixture, &manifest).await;
    ds.settles_on(&RED_FENCED).await;
    tool.assert_changes_nothing(fixture, &ds, &manifest).await;

    ds.annotate_namespace(SELECTOR, "").await;
    ds.settles_on(&ALL).await;
    tool.assert_changes_nothing(fixture, &ds, &manifest).await;

    fixture.api().create(pod_quota(&ds.namespace, 3)).await;
    eventually_refused("exceeded quota", || fixture.api().create(pod(&ds.namespace, "extra")).dry_run()).await;
    tool.assert_changes_nothing(fixture, &ds, &manifest).await;
    ds.assert_no_bound_pod_was_deleted().await;

    // The probe is refused, so the edit is carried over.
    let (edit, upgraded) = (record(&ds).await, upgrade(manifest));
    tool.send(fixture, &upgraded).await;
    assert_eq!((record(&ds).await, image(&template(&ds).await)), (edit, UPGRADE), "{tool:?}");
    fixture.api().delete(RESOURCE_QUOTA, &format!("{}/pods", ds.namespace)).await;
    fixture.assert_gives_back(&ds, &upgraded).await;
}

const UPGRADE: &str = "example.invalid/agent:2";

fn upgrade(manifest: Value) -> Value {
    manifest.pod_spec(json!({"containers": [{"name": "main", "image": UPGRADE}]}))
}

async fn undo_really_rolls_back(fixture: &CompanionFixture) {
    let ds = fixture.confined("undo").await;
    for manifest in [ds.manifest(), upgrade(ds.manifest())] {
        fixture.api().apply(manifest).await;
        ds.settles_on(&RED_FENCED).await;
    }
    ds.annotate_namespace(SELECTOR, "").await;
    ds.settles_on(&ALL).await;
    has_revisions(&ds, 2).await;

    // The first revision has the edit of the old policy, which must not come back with it.
    for upgraded in [0, ALL.len()] {
        fixture.rollout(&ds, "undo").await;
        ds.settles_on(&ALL).await;
        assert_eq!(ds.count_image(UPGRADE).await, upgraded);
    }
    fixture.assert_gives_back(&ds, &upgrade(ds.manifest())).await;
}
