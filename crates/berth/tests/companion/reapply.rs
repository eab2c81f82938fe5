//! Every common way to apply a manifest goes on working.

use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;
use crate::site::*;

#[derive(Clone, Copy, Debug)]
enum Tool {
    ClientSide,
    ServerSide,
    Replace,
    Helm,
    /// Helm 3's only way.
    HelmClientSide,
}

impl Tool {
    async fn send(self, site: &Site, manifest: &Value) {
        let helm = async |server_side: &str| {
            let chart = Scratch::new();
            chart.write("Chart.yaml", "{apiVersion: v2, name: agent, version: 1.0.0}");
            chart.write("templates/agent.yaml", manifest.to_string());
            let helm = site.cluster.helm(["upgrade", "--install", server_side, "agent"]).arg(chart.path());
            helm.flag("--namespace", manifest.namespace()).run().await.success();
        };
        match self {
            Self::ClientSide => _ = site.send(&["apply"], manifest).await,
            Self::ServerSide => _ = site.send(&["apply", "--server-side"], manifest).await,
            Self::Replace if site.api().find(DAEMON_SET, &manifest.key()).await.is_none() => {
                site.api().create(manifest).await;
            }
            Self::Replace => _ = site.send(&["replace"], manifest).await,
            Self::Helm => helm("--server-side=true").await,
            Self::HelmClientSide => helm("--server-side=false").await,
        }
    }

    async fn assert_changes_nothing(self, site: &Site, agent: &Agent, manifest: &Value) {
        let before = template(agent).await;
        self.send(site, manifest).await;
        assert_eq!(template(agent).await, before, "{self:?} in {}", agent.namespace);
        match self {
            Self::ClientSide => _ = site.send(&["diff"], manifest).await,
            Self::ServerSide => _ = site.send(&["diff", "--server-side"], manifest).await,
            Self::Replace | Self::Helm | Self::HelmClientSide => {}
        }
    }
}

#[tokio::test]
async fn an_unchanged_manifest_restarts_nothing_and_conflicts_with_nothing() {
    let site = Site::start().await;
    let _controller = site.controller(&["--evict-delay=0"]).await;
    let lists = requiring(&[in_pool("red"), in_pool("blue")]).merge(json!({"tolerations": [exists("mine")]}));
    let tools = [Tool::ClientSide, Tool::ServerSide, Tool::Replace, Tool::Helm, Tool::HelmClientSide];
    let with_lists = tools.map(|tool| (tool, "lists", lists.clone()));
    let bare = [Tool::ClientSide, Tool::ServerSide].map(|tool| (tool, "bare", json!({"affinity": {}})));
    let cases = with_lists.into_iter().chain(bare).map(|(tool, name, spec)| live_with(&site, tool, name, spec));
    tokio::join!(join_all(cases), undo_really_rolls_back(&site));
}

async fn live_with(site: &Site, tool: Tool, name: &str, spec: Value) {
    let agent = site.confined(&format!("{tool:?}-{name}").to_lowercase()).await;
    let manifest = agent.manifest().pod_spec(spec);
    tool.send(site, &manifest).await;
    agent.settles_on(&RED_FENCED).await;
    tool.assert_changes_nothing(site, &agent, &manifest).await;

    agent.annotate_namespace(SELECTOR, "").await;
    agent.settles_on(&ALL).await;
    tool.assert_changes_nothing(site, &agent, &manifest).await;

    site.api().create(pod_quota(&agent.namespace, 3)).await;
    eventually_refused("exceeded quota", || site.api().create(pod(&agent.namespace, "extra")).dry_run()).await;
    tool.assert_changes_nothing(site, &agent, &manifest).await;
    agent.assert_no_bound_pod_was_deleted().await;

    // The probe is refused, so the edit is carried over.
    let (edit, upgraded) = (record(&agent).await, upgrade(manifest));
    tool.send(site, &upgraded).await;
    assert_eq!((record(&agent).await, image(&template(&agent).await)), (edit, UPGRADE), "{tool:?}");
    site.api().delete(RESOURCE_QUOTA, &format!("{}/pods", agent.namespace)).await;
    site.assert_gives_back(&agent, &upgraded).await;
}

const UPGRADE: &str = "example.invalid/agent:2";

fn upgrade(manifest: Value) -> Value {
    manifest.pod_spec(json!({"containers": [{"name": "main", "image": UPGRADE}]}))
}

async fn undo_really_rolls_back(site: &Site) {
    let agent = site.confined("undo").await;
    for manifest in [agent.manifest(), upgrade(agent.manifest())] {
        site.api().apply(manifest).await;
        agent.settles_on(&RED_FENCED).await;
    }
    agent.annotate_namespace(SELECTOR, "").await;
    agent.settles_on(&ALL).await;
    has_revisions(&agent, 2).await;

    // The first revision has the edit of the old policy, which must not come back with it.
    for upgraded in [0, ALL.len()] {
        site.rollout(&agent, "undo").await;
        agent.settles_on(&ALL).await;
        assert_eq!(agent.count_image(UPGRADE).await, upgraded);
    }
    site.assert_gives_back(&agent, &upgrade(agent.manifest())).await;
}
