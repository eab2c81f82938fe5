//! The set-ups that the demo runs.

use berth_testbed::{Cluster, Object, SELECTOR, Value, daemon_set, json, namespace, node};

pub(super) const NAMESPACE: &str = "logging";

/// A cluster in which admission decides where a DaemonSet's pods belong.
pub(super) struct Case {
    pub(super) title: &'static str,
    plugins: &'static [&'static str],
    objects: Vec<Value>,
    pub(super) daemon_set: Value,
    /// The nodes that should end up with a running pod.
    pub(super) right_nodes: Vec<String>,
}

impl Case {
    pub(super) fn confined_namespace() -> Self {
        let right_nodes: Vec<_> = names("infra", 5).collect();
        let infra = right_nodes.iter().map(|name| node(name).label("pool", "infra"));
        let gpu = names("gpu", 10).map(|name| node(&name).taint("gpu", "true", "NoSchedule"));
        let workers = names("worker", 985).map(|name| node(&name));
        let confined = namespace(NAMESPACE).annotation(SELECTOR, "pool=infra");
        Self {
            title: "1,000 nodes; the namespace selects 5",
            plugins: &["PodNodeSelector"],
            objects: infra.chain(gpu).chain(workers).chain([confined]).collect(),
            daemon_set: daemon_set(NAMESPACE, "agent"),
            right_nodes,
        }
    }

    pub(super) fn runtime_class() -> Self {
        let right_nodes: Vec<_> = names("sandbox", 3).collect();
        let sandboxes =
            right_nodes.iter().map(|name| node(name).label("sandbox", "true").taint("sandbox", "true", "NoSchedule"));
        let workers = names("worker", 7).map(|name| node(&name));
        let class = json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandbox"}, "handler": "runsc",
            "scheduling": {"nodeSelector": {"sandbox": "true"}, "tolerations": [{"key": "sandbox", "operator": "Exists"}]},
        });
        Self {
            title: "10 nodes; a RuntimeClass selects and tolerates 3",
            plugins: &[],
            objects: sandboxes.chain(workers).chain([class, namespace(NAMESPACE)]).collect(),
            daemon_set: daemon_set(NAMESPACE, "agent").pod_spec(json!({"runtimeClassName": "sandbox"})),
            right_nodes,
        }
    }

    /// Starts a cluster that has everything but the DaemonSet and its controller.
    pub(super) async fn start(&self) -> anyhow::Result<Cluster> {
        let cluster = Cluster::builder().plugins(self.plugins.iter().copied()).scheduler().try_start().await?;
        cluster.api().create_all(self.objects.clone()).await;
        Ok(cluster)
    }
}

fn names(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (1..=count).map(move |number| format!("{prefix}-{number}"))
}
