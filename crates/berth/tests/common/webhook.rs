//! The real `berth webhook`, under the permissions that it asks for and no more.

use berth_testbed::*;

use super::{POLICY, berth, monitor, policy, two_nodes, user_with};

pub(crate) const CONTROLLER_USER: &str = "berth-controller";
const WEBHOOK_USER: &str = "berth-webhook";

/// An address and a certificate, and the process that serves them, if one does.
pub(crate) struct Server {
    pub(crate) port: Port,
    pub(crate) ca: Ca,
    pub(crate) certificate: Certificate,
    pub(crate) user: User,
    monitor: Port,
    process: Option<Process>,
}

impl Server {
    /// Grants the webhook its permissions, and starts nothing.
    pub(crate) async fn prepare(cluster: &Cluster) -> Self {
        let permissions = berth_webhook::permissions().into_iter().chain(berth_webhook::binding_permissions());
        let permissions = permissions.chain(berth_webhook::coverage_permissions());
        let (ca, user) = (Ca::new(), user_with(cluster, WEBHOOK_USER, permissions).await);
        Self { port: Port::reserve(), monitor: Port::reserve(), certificate: ca.server(), ca, user, process: None }
    }

    /// Starts a webhook with `flags`, and has the API server call it.
    pub(crate) async fn install(cluster: &Cluster, flags: &[&str]) -> Self {
        let mut server = Self::prepare(cluster).await;
        server.start(flags).await;
        server.register(cluster, &[]).await;
        server
    }

    /// The command line, without a kubeconfig.
    pub(crate) fn program(&self) -> Program {
        berth(["webhook"])
            .flag("--listen", self.port.address().to_string())
            .flag("--metrics-listen", self.monitor.address().to_string())
            .flag("--tls-cert-file", &self.certificate.cert_file)
            .flag("--tls-private-key-file", &self.certificate.key_file)
    }

    /// Replaces any running process, and waits until the new one is ready.
    pub(crate) async fn start(&mut self, flags: &[&str]) {
        self.spawn(self.program().flag("--kubeconfig", self.user.kubeconfig()).args(flags));
        self.process().wait_for_log("INFO ready").await;
    }

    pub(crate) fn spawn(&mut self, program: Program) {
        self.kill();
        self.process = Some(program.spawn());
    }

    pub(crate) fn kill(&mut self) {
        self.process = None;
    }

    pub(crate) fn process(&self) -> &Process {
        self.process.as_ref().expect("the webhook is not running")
    }

    /// Applies `berth manifests webhooks`, and waits until both configurations are in force.
    pub(crate) async fn register(&self, cluster: &Cluster, flags: &[&str]) {
        let print = berth(["manifests", "webhooks"]).flag("--url", format!("https://{}", self.port.address()));
        apply(cluster, print.flag("--ca-file", self.ca.file()).args(flags)).await;
        eventually("the API server calls both hooks", async || {
            _ = cluster.api().create(pod("default", "marker")).dry_run().result().await;
            let calls = async |route| self.metric("reviews_total", route).await;
            (calls("/mutate").await > 0 && calls("/validate").await > 0).then_some(()).ok_or("it does not")
        })
        .await;
    }

    /// The whole HTTP response from the monitoring port.
    pub(crate) async fn monitor(&self, path: &str) -> String {
        monitor(&self.monitor, path).await
    }

    /// The sum of the series of `berth_webhook_NAME` whose labels contain `labels`.
    pub(crate) async fn metric(&self, name: &str, labels: &str) -> u64 {
        let (text, prefix) = (self.monitor("/metrics").await, format!("berth_webhook_{name}{{"));
        let series = text.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once("} "));
        series.filter(|(found, _)| found.contains(labels)).map(|(_, value)| value.parse::<u64>().unwrap()).sum()
    }
}

/// Pipes what `print` prints to `kubectl apply`.
async fn apply(cluster: &Cluster, print: Program) {
    cluster.kubectl(["apply", "-f", "-"]).stdin(print.run().await.success()).run().await.success();
}

/// Applies `berth manifests admission-policies`, and waits until both policies are in force.
pub(crate) async fn install_admission_policies(cluster: &Cluster, flags: &[&str]) {
    // Only the policies of this call leave out the one namespace and cover the other.
    let (api, exempt) = (cluster.api(), format!("marker-{}", fastrand::u32(..)));
    let covered = format!("{exempt}-covered");
    api.create_all([&exempt, &covered].map(|name| namespace(name).annotation(SELECTOR, "marker=on"))).await;
    let print = berth(["manifests", "admission-policies", "--api-version=v1beta1", "--exempt-namespace", &exempt]);
    apply(cluster, print.args(flags)).await;
    let effects = async |namespace| {
        let conflict = try_pod(api, namespace, json!({"nodeSelector": {"marker": "off"}})).reply().await;
        let plain = try_pod(api, namespace, json!({})).result().await;
        let is_mutated = plain.map_or(true, |pod| pod["spec"]["nodeSelector"]["marker"] == "on");
        [is_mutated, conflict.result.is_err(), !conflict.warnings.is_empty()]
    };
    let warns = flags.contains(&"--enforcement=warn");
    let wanted = [[false; 3], [!warns, !warns, warns]];
    eventually_eq("the policies are in force", wanted, async || [effects(&exempt).await, effects(&covered).await])
        .await;
}

pub(crate) async fn install_crd(cluster: &Cluster) {
    apply(cluster, berth(["manifests", "crds"])).await;
    let trial = policy("trial", &json!({"namespaceSelector": {}}));
    eventually("policies are served", async || cluster.api().create(&trial).dry_run().result().await).await;
}

/// Creates or replaces a policy, and waits until a webhook has seen it.
pub(crate) async fn apply_policy(api: &Api, name: &str, spec: Value) {
    let generation = api.apply(policy(name, &spec)).await["metadata"]["generation"].take();
    let observed = async || api.get(POLICY, name).await["status"]["observedGeneration"].take();
    eventually_eq("the webhook has seen the policy", generation, observed).await;
}

/// Runs stock controllers under their own name, by which the webhook knows a DaemonSet controller.
pub(crate) fn stock_controllers(cluster: &Cluster, controllers: &[&str]) -> (Process, User) {
    let user = cluster.user("system:kube-controller-manager", &["system:masters"]);
    (cluster.controller_manager(controllers.iter().copied()).flag("--kubeconfig", user.kubeconfig()).spawn(), user)
}

/// A cluster with the nodes `ash` (pool=red) and `elm` (pool=blue).
pub(crate) async fn two_node_cluster(builder: ClusterBuilder) -> Cluster {
    let cluster = builder.start().await;
    cluster.api().create_all(two_nodes()).await;
    cluster
}

/// The keys that a pod's spec tolerates, without those that Kubernetes gives every pod.
pub(crate) fn tolerated(spec: &Value) -> Vec<&str> {
    let keys = spec["tolerations"].as_array().into_iter().flatten().map(|entry| entry["key"].as_str().unwrap_or(""));
    keys.filter(|key| !key.ends_with("/not-ready") && !key.ends_with("/unreachable")).collect()
}

/// A dry run of a pod with `spec` merged in.
pub(crate) fn try_pod(api: &Api, namespace: &str, spec: Value) -> Call {
    api.create(pod(namespace, "trial").pod_spec(spec)).dry_run()
}

/// The spec that admission makes of [`try_pod`].
pub(crate) async fn admitted(api: &Api, namespace: &str, spec: Value) -> Value {
    try_pod(api, namespace, spec).await["spec"].take()
}

/// Asserts that Berth refuses `call` with a 403 that says all of `parts`.
pub(crate) async fn assert_refused(call: Call, parts: &[&str]) {
    let ApiError { code, message } = call.refused().await;
    assert!(code == 403 && message.contains(r#".berth.dev" denied the request"#), "{code}: {message}");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
