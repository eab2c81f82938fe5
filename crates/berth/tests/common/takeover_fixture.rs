//! A cluster with a scheduler and a kubelet stand-in, on which controllers are tried.

use std::time::Duration;

use berth_controller::Mode;
use berth_testbed::*;

use super::{TestDaemonSet, berth, user_with};

/// Long enough for the probe that follows a change by two seconds, and for the first retries.
pub(crate) const A_WHILE: Duration = Duration::from_secs(3);

pub(crate) struct TakeoverFixture {
    pub(crate) kubelet: Kubelet,
    /// The controller's identity, with the permissions that it asks for and no more.
    pub(crate) user: User,
    pub(crate) cluster: Cluster,
}

impl TakeoverFixture {
    pub(crate) async fn new(nodes: impl IntoIterator<Item = Value>) -> Self {
        Self::on(Cluster::builder(), nodes).await
    }

    pub(crate) async fn on(builder: ClusterBuilder, nodes: impl IntoIterator<Item = Value>) -> Self {
        let plugins = ["PodNodeSelector", "OwnerReferencesPermissionEnforcement"];
        let cluster = builder.plugins(plugins).scheduler().start().await;
        cluster.api().create_all(nodes).await;
        let user =
            user_with(&cluster, "berth", berth_controller::permissions(Mode::Takeover, "kube-system", true)).await;
        Self { kubelet: Kubelet::start(cluster.api()), user, cluster }
    }

    pub(crate) fn api(&self) -> &Api {
        self.cluster.api()
    }

    /// The controller's command line, in takeover mode and without an election.
    pub(crate) fn program(user: &User) -> Program {
        let args = ["controller", "--mode=takeover", "--leader-elect=false", "--log-level=debug"];
        berth(args).flag("--kubeconfig", user.kubeconfig())
    }

    pub(crate) async fn berth(&self, flags: &[&str]) -> Process {
        started(Self::program(&self.user).args(flags)).await
    }

    pub(crate) fn stock(&self) -> Process {
        self.cluster.controller_manager(["daemonset"]).spawn()
    }

    pub(crate) async fn daemon_set_in(&self, namespace: Value) -> TestDaemonSet {
        TestDaemonSet::new(self.api(), namespace).await
    }

    pub(crate) async fn daemon_set(&self, name: &str) -> TestDaemonSet {
        self.daemon_set_in(namespace(name)).await
    }

    pub(crate) async fn kubectl(&self, ds: &TestDaemonSet, args: &[&str]) -> String {
        self.cluster.kubectl(args).flag("--namespace", &ds.namespace).run().await.success()
    }

    pub(crate) async fn rollout(&self, ds: &TestDaemonSet, verb: &str) -> String {
        self.kubectl(ds, &["rollout", verb, "daemonset/agent"]).await
    }

    pub(crate) async fn set_pool(&self, node: &str, pool: &str) {
        self.api().patch(NODE, node, json!({}).label("pool", pool)).await;
    }

    pub(crate) async fn set_taint(&self, node: &str, effect: Option<&str>) {
        let taints = effect.map(|effect| [json!({"key": "fence", "value": "on", "effect": effect})]);
        self.api().patch(NODE, node, json!({"spec": {"taints": taints}})).await;
    }

    /// Waits until the API server has counted no write for a while, and returns that count.
    pub(crate) async fn quiet(&self) -> Requests {
        eventually("writes stop", async || {
            let before = self.api().requests().await;
            tokio::time::sleep(A_WHILE).await;
            let writes = self.writes_since(&before).await;
            if writes.total() == 0 { Ok(before) } else { Err(format!("{writes:?}")) }
        })
        .await
    }

    /// The writes and dry runs of the kinds that the controller makes.
    pub(crate) async fn writes_since(&self, before: &Requests) -> Requests {
        self.api().requests().await.since(before).controller_writes()
    }
}

pub(crate) async fn started(program: Program) -> Process {
    let process = program.spawn();
    process.wait_for_log("caches are synced").await;
    process
}

/// Lets `count` creates through, and holds back the replies to the rest.
pub(crate) fn stall_after(proxy: &Proxy, count: u32) {
    let mut creates = 0;
    proxy.script(move |request| {
        creates += u32::from(request.creates_pod());
        if request.creates_pod() && creates > count { Fault::HoldReply } else { Fault::Pass }
    });
}

/// With no quota controller running, the test writes the quota's status itself.
pub(crate) async fn fill_quota(api: &Api, namespace: &str, pods: u32) {
    let quota = api.create(pod_quota(namespace, pods)).await;
    let count = &quota["spec"]["hard"];
    api.patch(RESOURCE_QUOTA, &quota.key(), json!({"status": {"hard": count, "used": count}}))
        .subresource("status")
        .await;
    eventually_refused("exceeded quota", || api.create(pod(namespace, "extra")).dry_run()).await;
}
