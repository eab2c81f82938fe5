//! A cluster of one real node, inside the sandbox. It starts as a new cluster does: no CNI, no Service proxy.

use std::fs;
use std::path::{Path, PathBuf};

use berth_testbed::{Binary, Cluster, NODE, Object, Process, Program, Scratch, Value, eventually, json};
use tokio::net::{TcpListener, TcpStream};

use crate::image::Image;

pub(super) const NAME: &str = "real";
/// On a file system that only the sandbox has.
pub(super) const HOME: &str = "/var/lib/berth-e2e";
pub(super) const ADDRESS: &str = "10.88.0.1";
/// The address of the Service `kubernetes`.
pub(super) const SERVICE_ADDRESS: &str = "10.96.0.1";
/// An image that does nothing, for ever.
pub(super) const IDLE_IMAGE: &str = "localhost/idle:1";

const SOCKET: &str = "/run/containerd/containerd.sock";

pub(super) fn cni_plugins() -> Option<&'static str> {
    ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"].into_iter().find(|it| Path::new(it).join("bridge").is_file())
}

pub(super) struct Node {
    _processes: [Process; 3],
    pub(super) cluster: Cluster,
    pub(super) api_port: u16,
    files: Scratch,
}

impl Node {
    /// Runs every stock controller but the one for DaemonSets.
    pub(super) async fn start() -> anyhow::Result<Self> {
        let files = Scratch::new();
        // What pods see of the API server: a certificate for the addresses that they use.
        let for_pods = rcgen::generate_simple_self_signed([ADDRESS.to_owned(), SERVICE_ADDRESS.to_owned()])?;
        let certificate = files.write("api.crt", for_pods.cert.pem());
        let key = files.write("api.key", for_pods.signing_key.serialize_pem());

        let containerd = containerd(&files).spawn();
        let cluster = Cluster::builder()
            .plugins(["ServiceAccount", "TaintNodesByCondition", "OwnerReferencesPermissionEnforcement"])
            .flag("--bind-address=0.0.0.0")
            .flag(format!("--tls-sni-cert-key={},{}:{ADDRESS}", certificate.display(), key.display()))
            .flag(format!("--service-cluster-ip-range={SERVICE_ADDRESS}/24"))
            // Makes the API server call a webhook's pods, and not its Service's address.
            .flag("--enable-aggregator-routing")
            .scheduler()
            .start()
            .await;
        let controllers = cluster.controller_manager(["*", "-daemonset"]).flag("--root-ca-file", &certificate);
        let controllers = controllers.flag("--flex-volume-plugin-dir", files.path().join("volumes")).spawn();

        eventually("containerd answers", async || ctr(["version"]).run().await.code.filter(|&it| it == 0).ok_or("no"))
            .await;
        let idle = files.path().join("idle.tar");
        Image {
            name: IDLE_IMAGE,
            program: "/bin/sleep".as_ref(),
            entrypoint: &["/sleep", "infinity"],
            labels: json!({}),
        }
        .write(&idle)?;
        import(&idle).await;

        let kubelet = kubelet(&cluster, &files).spawn();
        let role = json!({}).label("node-role.kubernetes.io/control-plane", "");
        eventually("the node registers", async || cluster.api().patch(NODE, NAME, &role).result().await).await;
        let api_port = cluster.url().rsplit(':').next().unwrap_or_default().parse()?;
        Ok(Self { _processes: [kubelet, controllers, containerd], cluster, api_port, files })
    }

    /// Does what the pods of a CNI and of kube-proxy would: gives pods addresses, and a way to the API server.
    pub(super) async fn start_network(&self) -> anyhow::Result<()> {
        let ipam = json!({"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": format!("{SERVICE_ADDRESS}/32")}]});
        let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": ipam});
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
        self.files.write("cni/pods.conflist", network.to_string());

        let (listener, port) = (TcpListener::bind((SERVICE_ADDRESS, 443)).await?, self.api_port);
        tokio::spawn(async move {
            while let Ok((mut pod, _)) = listener.accept().await {
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut pod, &mut TcpStream::connect((ADDRESS, port)).await?).await
                });
            }
        });
        Ok(())
    }
}

pub(super) async fn import(image: &Path) {
    ctr(["images", "import", "--snapshotter=native"]).arg(image).run().await.success();
}

/// Sends SIGKILL to a pod's container.
pub(super) async fn kill(pod: &Value) {
    ctr(["tasks", "kill", "--signal=SIGKILL", container_id(pod)]).run().await.success();
}

/// The `/proc` folder of a pod's container, if that runs.
pub(super) async fn process_of(pod: &Value) -> Option<PathBuf> {
    let tasks = ctr(["tasks", "list"]).run().await.success();
    tasks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [id, pid, "RUNNING"] if id == container_id(pod) => Some(Path::new("/proc").join(pid)),
        _ => None,
    })
}

/// Prints the end of the log of each of Berth's containers.
pub(super) fn print_logs() {
    for file in fs::read_dir("/var/log/containers").into_iter().flatten().flatten() {
        let log = fs::read_to_string(file.path()).unwrap_or_default();
        if !log.is_empty() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "---- {} ----\n{}",
                file.file_name().display(),
                lines[lines.len().saturating_sub(15)..].join("\n")
            );
        }
    }
}

fn container_id(pod: &Value) -> &str {
    pod["status"]["containerStatuses"][0]["containerID"]
        .as_str()
        .unwrap_or_default()
        .trim_start_matches("containerd://")
}

fn ctr<'a>(args: impl IntoIterator<Item = &'a str>) -> Program {
    Program::new("ctr").args(["--address", SOCKET, "--namespace=k8s.io"]).args(args)
}

fn containerd(files: &Scratch) -> Program {
    let networks = files.write("cni/.keep", "").with_file_name("");
    let config = format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{SOCKET}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IDLE_IMAGE}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
containerd.snapshotter = "native"
cni.bin_dir = "{}"
cni.conf_dir = "{}"
"#,
        cni_plugins().unwrap_or_default(),
        networks.display(),
    );
    Program::new("containerd").flag("--config", files.write("containerd.toml", config))
}

fn kubelet(cluster: &Cluster, files: &Scratch) -> Program {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "enableServer": false, "healthzPort": 0,
        "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false,
        "makeIPTablesUtilChains": false, "resolvConf": "",
        "volumePluginDir": files.path().join("volumes"),
        // The host's memory and disks are not the node's to judge.
        "evictionHard": {"memory.available": "0%"}, "localStorageCapacityIsolation": false,
        "imageGCHighThresholdPercent": 100,
        "nodeStatusUpdateFrequency": "2s",
    });
    Binary::Kubelet
        .program()
        .flag("--config", files.write("kubelet.json", config.to_string()))
        .flag("--kubeconfig", cluster.kubeconfig())
        .flag("--hostname-override", NAME)
        .flag("--node-ip", ADDRESS)
        .flag("--node-labels", "pool=shop")
}
