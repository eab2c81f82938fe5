//! A control plane on loopback.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;

use http::Method;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{Binary, Ca, NAMESPACE, Object, Port, Process, Program, Scratch, Signal, User, eventually};

/// A starved API server gives up on its own start-up after fixed time-outs, and says so in these words.
const STARVED: [&str; 3] = ["PostStartHook", "context deadline exceeded", "timed out waiting"];
const START_ATTEMPTS: usize = 3;

/// Histograms that make up half of `/metrics`, which tests read often.
const UNREAD_METRICS: &str = "etcd_request_duration_seconds,apiserver_request_sli_duration_seconds,\
    apiserver_request_body_size_bytes,apiserver_response_sizes";

/// What a cluster is to be like.
#[derive(Clone, Debug, Default)]
#[must_use = "call `start`"]
pub struct ClusterBuilder {
    plugins: Vec<String>,
    flags: Vec<OsString>,
    scheduler: bool,
    admin_tokens: Vec<String>,
    has_usual_gc: bool,
}

/// The API server ended instead of starting.
#[derive(Debug, thiserror::Error)]
#[error("the API server refused to start:\n{log}")]
pub struct StartError {
    /// All that it printed.
    pub log: String,
}

impl ClusterBuilder {
    /// Enables admission plugins beside the default ones.
    ///
    /// `ServiceAccount` and `TaintNodesByCondition` are off unless named here, since each needs a controller.
    pub fn plugins<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.plugins.extend(names.into_iter().map(str::to_owned));
        self
    }

    /// Passes a file as `--admission-control-config-file`.
    pub fn admission_config(self, file: impl AsRef<Path>) -> Self {
        self.flag("--admission-control-config-file").flag(file.as_ref())
    }

    /// Passes an argument to the API server, after the test bed's own.
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Turns MutatingAdmissionPolicies on, as `v1beta1`. That takes Kubernetes 1.34.
    pub fn mutating_policies(self) -> Self {
        self.flag("--feature-gates=MutatingAdmissionPolicy=true")
            .flag("--runtime-config=admissionregistration.k8s.io/v1beta1=true")
    }

    /// Makes a further bearer token the administrator's.
    pub fn admin_token(mut self, token: &str) -> Self {
        self.admin_tokens.push(token.to_owned());
        self
    }

    /// Leaves the API server's garbage collector as it ships, for a measurement of that server.
    pub fn usual_gc(mut self) -> Self {
        self.has_usual_gc = true;
        self
    }

    /// Runs the real scheduler too.
    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Starts the cluster, and waits until it is ready.
    pub async fn start(self) -> Cluster {
        self.try_start().await.unwrap_or_else(|error| panic!("{error}"))
    }

    /// Like [`Self::start`], for a test in which the API server may refuse its flags or files.
    pub async fn try_start(self) -> Result<Cluster, StartError> {
        let (files, ca, port) = (Scratch::new(), Ca::new(), Port::reserve());
        let etcd = Etcd::start().await;
        let token: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        let flags = self.api_server_flags(&files, &ca, &token, &port, &etcd);
        let admin = User::new(&format!("https://{}", port.address()), &ca, json!({"token": token}));
        let has_usual_gc = self.has_usual_gc;
        let mut cluster =
            Cluster { scheduler: None, api_server: None, etcd, admin, flags, has_usual_gc, token, ca, port, files };
        cluster.try_start_api_server().await?;
        if self.scheduler {
            cluster.start_scheduler();
        }
        Ok(cluster)
    }

    fn api_server_flags(&self, files: &Scratch, ca: &Ca, token: &str, port: &Port, etcd: &Etcd) -> Vec<OsString> {
        let (serving, signing) = (ca.server(), ca.client("service-accounts"));
        let tokens = self.admin_tokens.iter().map(String::as_str).chain([token]);
        let tokens: String = tokens.flat_map(|token| [token, ",admin,admin,system:masters\n"]).collect();
        let tokens = files.write("tokens.csv", tokens);
        let mut disabled = vec!["ServiceAccount", "TaintNodesByCondition"];
        disabled.retain(|name| !self.plugins.iter().any(|enabled| enabled == name));
        let flags = [
            "--bind-address=127.0.0.1".into(),
            "--advertise-address=127.0.0.1".into(),
            "--endpoint-reconciler-type=none".into(),
            "--service-cluster-ip-range=127.9.0.0/24".into(),
            "--service-account-issuer=https://127.0.0.1".into(),
            "--authorization-mode=RBAC".into(),
            "--allow-privileged".into(),
            "--profiling=false".into(),
            "--enable-priority-and-fairness=false".into(),
            "--etcd-count-metric-poll-period=0".into(),
            "--etcd-healthcheck-timeout=30s".into(),
            "--etcd-readycheck-timeout=30s".into(),
            format!("--disabled-metrics={UNREAD_METRICS}"),
            format!("--secure-port={}", port.number()),
            format!("--etcd-servers={}", etcd.url()),
            format!("--token-auth-file={}", tokens.display()),
            format!("--client-ca-file={}", ca.file().display()),
            format!("--tls-cert-file={}", serving.cert_file.display()),
            format!("--tls-private-key-file={}", serving.key_file.display()),
            // It cannot read the public key out of a PKCS#8 EC key, but can out of a certificate.
            format!("--service-account-key-file={}", signing.cert_file.display()),
            format!("--service-account-signing-key-file={}", signing.key_file.display()),
            format!("--enable-admission-plugins={}", self.plugins.join(",")),
            format!("--disable-admission-plugins={}", disabled.join(",")),
        ];
        flags.into_iter().map(OsString::from).chain(self.flags.iter().cloned()).collect()
    }
}

/// etcd, an API server and perhaps a scheduler. Dropping it ends them.
///
/// It dereferences to its administrator, so `cluster.api()`, `cluster.kubeconfig()` and `cluster.kubectl(…)` work.
pub struct Cluster {
    scheduler: Option<Process>,
    api_server: Option<Process>,
    etcd: Etcd,
    admin: User,
    flags: Vec<OsString>,
    has_usual_gc: bool,
    token: String,
    ca: Ca,
    port: Port,
    files: Scratch,
}

impl Deref for Cluster {
    type Target = User;

    fn deref(&self) -> &User {
        &self.admin
    }
}

impl Cluster {
    /// Describes a cluster to start.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    /// Starts a cluster with the default admission plugins and no scheduler.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// The API server's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The authority behind the API server's certificate. The server also accepts client certificates from it.
    pub fn ca(&self) -> &Ca {
        &self.ca
    }

    /// A folder for the test's own files.
    pub fn files(&self) -> &Scratch {
        &self.files
    }

    /// The API server's version, such as `1.34.3`.
    pub async fn version(&self) -> String {
        let version = self.api().request(Method::GET, "/version").await;
        version["gitVersion"].as_str().unwrap_or_default().trim_start_matches('v').to_owned()
    }

    /// The API server's minor version, such as 34.
    pub async fn minor(&self) -> u32 {
        let version = self.version().await;
        let minor = version.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.unwrap_or_else(|| panic!("no minor version in {version:?}"))
    }

    /// The API server's process. Panics while it is stopped.
    pub fn api_server(&self) -> &Process {
        self.api_server.as_ref().expect("the API server is stopped")
    }

    /// The process of etcd.
    pub fn etcd(&self) -> &Process {
        self.etcd.process.as_ref().expect("etcd is stopped")
    }

    /// Where etcd takes clients.
    pub fn etcd_url(&self) -> String {
        self.etcd.url()
    }

    /// Copies etcd's data as it is now.
    pub async fn snapshot_etcd(&self) -> EtcdSnapshot {
        let copy = Scratch::new();
        self.etcd().signal(Signal::STOP);
        Program::new("cp").arg("-a").arg(self.etcd.data.path().join("member")).arg(copy.path()).run().await.success();
        self.etcd().signal(Signal::CONT);
        EtcdSnapshot(copy)
    }

    /// Takes etcd back to `snapshot`, revision and all, and restarts the API server and any scheduler.
    ///
    /// A [`Kubelet`](crate::Kubelet) or a [`PodHistory`](crate::PodHistory) does not notice, so start new ones.
    pub async fn restore_etcd(&mut self, EtcdSnapshot(data): EtcdSnapshot) {
        let had_scheduler = self.scheduler.take().is_some();
        self.stop_api_server();
        self.etcd.process = None;
        self.etcd.data = data;
        self.etcd.spawn().await;
        self.restart_api_server().await;
        if had_scheduler {
            self.start_scheduler();
        }
    }

    /// Kills the API server. etcd keeps the data.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Kills the API server if it runs, starts it on the same port, and waits until it is ready.
    pub async fn restart_api_server(&mut self) {
        self.stop_api_server();
        self.try_start_api_server().await.unwrap_or_else(|error| panic!("{error}"));
    }

    async fn try_start_api_server(&mut self) -> Result<(), StartError> {
        let mut log = String::new();
        for _ in 0..START_ATTEMPTS {
            let server = Binary::ApiServer.program().args(&self.flags);
            let server = if self.has_usual_gc { server } else { with_rare_gc(server) }.spawn();
            if self.becomes_ready(&server).await {
                self.api_server = Some(server);
                return Ok(());
            }
            log = server.log();
            if !STARVED.iter().any(|sign| log.contains(sign)) {
                break;
            }
        }
        Err(StartError { log })
    }

    async fn becomes_ready(&self, server: &Process) -> bool {
        eventually("the API server is ready", async || {
            if !server.is_running() {
                return Ok(false);
            }
            self.api().request(Method::GET, "/readyz").result().await?;
            // Readiness does not cover the system namespaces.
            self.api().get(NAMESPACE, "kube-system").result().await?;
            self.api().get(NAMESPACE, "default").result().await.map(|_| true)
        })
        .await
    }

    /// Starts the real scheduler, with no rate limit to speak of. Until then pods stay unbound.
    pub fn start_scheduler(&mut self) {
        let scheduler = self.component(Binary::Scheduler).args(["--kube-api-qps=5000", "--kube-api-burst=5000"]);
        self.scheduler = Some(with_rare_gc(scheduler).spawn());
    }

    /// A `kube-controller-manager` that runs only these controllers, such as `daemonset`, `garbagecollector`,
    /// `resourcequota` or `namespace`, with the stock rate limits.
    ///
    /// Add any flags, then `spawn` it. Drop the process to stop it.
    pub fn controller_manager<'a>(&self, controllers: impl IntoIterator<Item = &'a str>) -> Program {
        let controllers = controllers.into_iter().collect::<Vec<_>>().join(",");
        self.component(Binary::ControllerManager).flag("--controllers", controllers)
    }

    fn component(&self, binary: Binary) -> Program {
        binary.program().flag("--kubeconfig", self.kubeconfig()).args(["--leader-elect=false", "--secure-port=0"])
    }

    /// Someone with this name and these groups, and no rights until they are granted.
    ///
    /// The identity is impersonated. Authorization and admission see only the name and groups given here.
    pub fn user(&self, name: &str, groups: &[&str]) -> User {
        User::new(&self.url(), &self.ca, json!({"token": self.token, "as": name, "as-groups": groups}))
    }

    /// Grants the user called `name` an array of RBAC `rules` in every namespace, and waits until they hold.
    pub async fn grant(&self, name: &str, mut rules: Value) {
        // Seeing this extra right proves that the authorizer has seen the role and the binding.
        let role = format!("testbed-{:08x}", fastrand::u32(..));
        let marker = json!({"nonResourceURLs": [format!("/{role}")], "verbs": ["get"]});
        rules.as_array_mut().expect("the rules must be an array").push(marker);
        let rbac =
            |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": role}});
        let binding = json!({
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": name}],
        });
        self.api().create(rbac("ClusterRole").merge(json!({"rules": rules}))).await;
        self.api().create(rbac("ClusterRoleBinding").merge(binding)).await;
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": {"user": name, "nonResourceAttributes": {"path": format!("/{role}"), "verb": "get"}},
        });
        eventually("the grant holds", async || {
            (self.api().create(&review).await["status"]["allowed"] == true).then_some(()).ok_or("it does not")
        })
        .await;
    }
}

/// Trades memory for CPU in a Go program. Not for the controller manager, which is measured as it ships.
fn with_rare_gc(program: Program) -> Program {
    program.env("GOGC", "800").env("GOMEMLIMIT", "2GiB").env("GODEBUG", "memprofilerate=0")
}

/// What [`Cluster::snapshot_etcd`] copied.
pub struct EtcdSnapshot(Scratch);

struct Etcd {
    process: Option<Process>,
    client: Port,
    peer: Port,
    data: Scratch,
}

impl Etcd {
    async fn start() -> Self {
        let mut etcd = Self { process: None, client: Port::reserve(), peer: Port::reserve(), data: Scratch::new() };
        etcd.spawn().await;
        etcd
    }

    async fn spawn(&mut self) {
        let Self { client, peer, data, .. } = &*self;
        let [client_url, peer_url] = [client, peer].map(|port| format!("http://{}", port.address()));
        let process = with_rare_gc(Binary::Etcd.program())
            .flag("--data-dir", data.path())
            .flag("--listen-client-urls", &client_url)
            .flag("--advertise-client-urls", &client_url)
            .flag("--listen-peer-urls", &peer_url)
            .flag("--initial-advertise-peer-urls", &peer_url)
            .flag("--initial-cluster", format!("default={peer_url}"))
            .args(["--unsafe-no-fsync", "--logger=zap", "--log-level=error"])
            .spawn();
        // An API server that finds the port closed waits a whole second before it tries again.
        eventually("etcd listens", async || {
            assert!(process.is_running(), "etcd refused to start");
            TcpStream::connect(client.address()).await
        })
        .await;
        self.process = Some(process);
    }

    fn url(&self) -> String {
        format!("http://{}", self.client.address())
    }
}
