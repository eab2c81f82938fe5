//! Berth's webhook against OPA, against hooks that do nothing, and against itself.

pub(super) mod idle;
pub(super) mod latency;
pub(super) mod policies;
pub(super) mod review;
pub(super) mod traffic;

use berth_testbed::{
    Api, Ca, Cluster, Method, Object, Port, Process, Program, SELECTOR, Value, eventually, json, namespace,
};

use super::Bench;
use super::https_client::Endpoint;

/// A server of reviews: Berth or a peer.
pub(super) struct Server {
    pub(super) process: Process,
    pub(super) endpoint: Endpoint,
    ca: Ca,
    port: Port,
}

impl Server {
    /// Gives `program` an address and a certificate, and waits until it accepts connections.
    async fn start(program: Program, address_flag: &str) -> anyhow::Result<Self> {
        let (ca, port) = (Ca::new(), Port::reserve());
        let (certificate, endpoint) = (ca.server(), Endpoint::new(port.address(), &ca)?);
        let process = program
            .flag(address_flag, port.address().to_string())
            .flag("--tls-cert-file", &certificate.cert_file)
            .flag("--tls-private-key-file", &certificate.key_file)
            .spawn();
        let ended = async || if process.is_running() { endpoint.connect().await.map(|_| false) } else { Ok(true) };
        anyhow::ensure!(!eventually("a webhook listens", ended).await, "a webhook ended:\n{}", process.log());
        Ok(Self { process, endpoint, ca, port })
    }

    pub(super) async fn berth(bench: &Bench, cluster: &Cluster, flags: &[&str]) -> anyhow::Result<Self> {
        let program = bench.berth(["webhook"]).flag("--kubeconfig", cluster.kubeconfig()).args(flags);
        let server = Self::start(program, "--listen").await?;
        server.process.wait_for_log("INFO ready").await;
        Ok(server)
    }

    /// A server that admits everything, and answers `/mutate` with `patch` if there is one.
    async fn idle(bench: &Bench, patch: Option<&Value>) -> anyhow::Result<Self> {
        // The last two flags keep it from building anything.
        let program = Program::new(std::env::current_exe()?).args(["bench", "idle-webhook", "--debug"]);
        let program = program.flag("--berth", &bench.berth).args(patch.map(|patch| format!("--patch={patch}")));
        Self::start(program, "--listen").await
    }

    /// Berth's own webhook configurations, aimed at this server, for one namespace, and named after that.
    pub(super) async fn register(&self, bench: &Bench, cluster: &Cluster, namespace: &str) -> anyhow::Result<()> {
        let print = bench.berth(["manifests", "webhooks"]).flag("--url", format!("https://{}", self.port.address()));
        let yaml = print.flag("--ca-file", self.ca.file()).run().await.success();
        let convert = cluster.kubectl(["create", "--dry-run=client", "-o=json", "-f=-"]).stdin(yaml);
        for configuration in serde_json::Deserializer::from_str(&convert.run().await.success()).into_iter::<Value>() {
            let mut configuration = configuration?.merge(json!({"metadata": {"name": namespace}}));
            for hook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
                hook["name"] = format!("{namespace}.{}", hook["name"].as_str().unwrap_or_default()).into();
                hook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
            }
            cluster.api().create(configuration).await;
        }
        eventually("the API server calls both pod hooks", async || {
            _ = cluster.api().create(berth_testbed::pod(namespace, "marker")).dry_run().result().await;
            let calls =
                async |hook| hook_calls(cluster.api(), |labels| labels.contains(&format!("{namespace}.{hook}."))).await;
            (calls("mutate-pods").await > 0 && calls("validate-pods").await > 0).then_some(()).ok_or("it does not")
        })
        .await;
        Ok(())
    }
}

/// The API server's count of the webhook calls whose metric labels pass `test`.
pub(super) async fn hook_calls(api: &Api, test: impl Fn(&str) -> bool) -> usize {
    let metrics = api.request(Method::GET, "/metrics").await;
    let lines = metrics.as_str().unwrap_or_default().lines();
    let series =
        lines.filter_map(|line| line.strip_prefix("apiserver_admission_webhook_request_total{")?.split_once("} "));
    series
        .filter(|(labels, _)| test(labels))
        .map(|(_, calls)| calls.parse().unwrap_or(usize::MAX))
        .fold(0, usize::saturating_add)
}

/// A namespace whose annotation confines it to `pool`.
pub(super) fn confined(name: &str, pool: &str) -> Value {
    namespace(name).annotation(SELECTOR, &format!("pool={pool}"))
}
