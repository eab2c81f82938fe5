//! An installation's life, from a cluster with no network to uninstalling.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, ensure};
use berth_testbed::{
    Api, DAEMON_SET, Kind, MUTATING_WEBHOOKS, Method, NODE, Object, POD, Program, SELECTOR, Scratch,
    VALIDATING_WEBHOOKS, Value, daemon_set, eventually, eventually_eq, json, namespace, pod,
};

use super::node::{self, IDLE_IMAGE, Node};
use super::traffic::Traffic;
use super::{bad_version, kubeadm};
use crate::{cargo, dist};

const HOME: &str = "berth-system";

pub(super) async fn run(berth: &Path) -> anyhow::Result<()> {
    let start = Instant::now();
    let report = |text: &str| println!("[{:>3} s] {text}", start.elapsed().as_secs());
    let snippets = kubeadm::check_snippets(berth).await?;
    report(&format!("kubeadm wrote the flags and mounts of {snippets} snippets, and kept its own lists"));
    let installation = Installation { node: Node::start().await?, logs: LogsOnFailure(true) };
    let files = Scratch::new();
    let image = files.path().join("berth.tar");
    dist::write_image(berth, "localhost/berth:e2e", &image)?;
    node::import(&image).await;
    report("a real node has registered; it has no CNI, no kube-proxy and no DaemonSet controller");

    installation.install().await?;
    report("installed: Berth started the network's DaemonSet, and then the webhook came up");
    let created = installation.switch_to_warn().await?;
    report(&format!("went back to warning everywhere while {created} pods were created; none was touched"));
    installation.confine().await?;
    report("a pod is confined, and a DaemonSet's container runs only where its namespace may");
    let created = installation.upgrade_and_renew().await?;
    report(&format!("upgraded, renewed twice and re-applied while {created} pods were created; none failed"));
    let failure = bad_version::halt_and_revert(installation.api()).await?;
    report(&format!("a container that crashes was halted, and then reverted: {failure}"));
    report(&installation.inspect().await?);
    installation.kill().await;
    report("killed every Berth pod, and the cluster recovered unaided");
    installation.uninstall().await?;
    report("uninstalled: pods can be created, and the stock controller took over with no restart");
    let Installation { mut logs, .. } = installation;
    logs.0 = false;
    Ok(())
}

struct LogsOnFailure(bool);

impl Drop for LogsOnFailure {
    fn drop(&mut self) {
        if self.0 {
            node::print_logs();
        }
    }
}

struct Installation {
    logs: LogsOnFailure,
    node: Node,
}

fn idle(workload: Value) -> Value {
    workload
        .pod_spec(json!({"containers": [{"name": "main", "image": IDLE_IMAGE}], "terminationGracePeriodSeconds": 1}))
}

impl Installation {
    fn api(&self) -> &Api {
        self.node.cluster.api()
    }

    fn helm(&self, command: &[&str], values: Value) -> Program {
        let base = json!({
            "image": {"repository": "localhost/berth", "tag": "e2e", "pullPolicy": "Never"},
            "webhook": {"enforcement": "enforce"},
            "controller": {"mode": "takeover", "replicas": 1, "apiServer": {"port": self.node.api_port}},
        });
        let helm = self.node.cluster.helm(command).arg("berth").arg(cargo::root().join("charts/berth"));
        helm.args(["--namespace", HOME, "--values=-"]).stdin(base.merge(values).to_string())
    }

    async fn kubectl(&self, args: &[&str]) {
        self.node.cluster.kubectl(args).run().await.success();
    }

    /// Waits until the namespace holds `count` pods with this label, all ready, and returns them.
    async fn ready(&self, namespace: &str, label: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} of {label} in {namespace} are ready"), async || {
            let pods = self.api().list_labelled(POD, namespace, label).await;
            let is_done = pods.len() == count && pods.iter().all(|pod| pod.is_ready() && !pod.is_terminating());
            if is_done { Ok(pods) } else { Err(pods.iter().map(|pod| pod["status"].clone()).collect::<Value>()) }
        })
        .await
    }

    async fn berth_pods(&self) -> Vec<Value> {
        self.ready(HOME, "app.kubernetes.io/name=berth", 3).await
    }

    /// Waits until the webhook answers, which it cannot before its Service has endpoints.
    async fn confining(&self) {
        eventually_eq("a new pod is confined", Ok(json!({"pool": "shop"})), async || {
            let admitted = self.api().create(pod("shop", "trial")).dry_run().result().await;
            admitted.map(|pod| pod["spec"]["nodeSelector"].clone())
        })
        .await;
    }

    async fn ca_bundle(&self) -> Value {
        self.api().get(VALIDATING_WEBHOOKS, "berth").await["webhooks"][0]["clientConfig"]["caBundle"].take()
    }

    async fn install(&self) -> anyhow::Result<()> {
        for name in ["shop", "vault"] {
            self.api().create(namespace(name).annotation(SELECTOR, &format!("pool={name}"))).await;
        }
        let network = json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}]});
        self.api().create(idle(daemon_set("kube-system", "network")).pod_spec(network)).await;
        let narrow = json!({"webhook": {"namespaces": ["shop"]}});
        self.helm(&["install", "--create-namespace"], narrow).run().await.success();
        self.ready("kube-system", "app=network", 1).await;
        ensure!(!self.api().get(NODE, node::NAME).await.is_ready(), "the node had a network all along");
        self.node.start_network().await?;
        self.berth_pods().await;
        self.confining().await;
        Ok(())
    }

    /// From enforcing in one namespace to warning in all, which must not enforce in the others. Then it enforces in all.
    async fn switch_to_warn(&self) -> anyhow::Result<usize> {
        let traffic = Traffic::start(self.api(), "vault", Value::Null);
        self.helm(&["upgrade"], json!({"webhook": {"enforcement": "warn"}})).run().await.success();
        self.rolled_out().await;
        self.berth_pods().await;
        let created = traffic.finish().await?;
        eventually("the webhook warns", async || {
            let command = ["run", "trial", "--namespace=vault", "--image", IDLE_IMAGE, "--dry-run=server"];
            let output = self.node.cluster.kubectl(command).run().await;
            if output.stderr.contains("would add") { Ok(()) } else { Err(output) }
        })
        .await;

        self.helm(&["upgrade"], json!({})).run().await.success();
        self.rolled_out().await;
        self.berth_pods().await;
        self.confining().await;
        Ok(created)
    }

    async fn confine(&self) -> anyhow::Result<()> {
        self.api().create(idle(pod("shop", "till")).label("app", "till")).await;
        self.api().create(idle(pod("vault", "safe"))).await;
        self.api().create_all(["shop", "vault"].map(|namespace| idle(daemon_set(namespace, "agent")))).await;

        let stray = pod("vault", "stray").pod_spec(json!({"nodeSelector": {"pool": "shop"}}));
        let refusal = self.api().create(stray).refused().await;
        ensure!(refusal.code == 403 && refusal.message.contains("conflicts"), "a stray pod got {refusal}");
        eventually_eq("the pod in vault fits no node", json!("Unschedulable"), async || {
            self.api().get(POD, "vault/safe").await["status"]["conditions"][0]["reason"].take()
        })
        .await;
        for label in ["app=till", "app=agent"] {
            let pod = self.ready("shop", label, 1).await.remove(0);
            ensure!(pod["spec"]["nodeSelector"] == json!({"pool": "shop"}), "{label} is not confined");
            node::process_of(&pod).await.with_context(|| format!("containerd does not run {label}"))?;
        }
        eventually_eq("admission has left the DaemonSet in vault no node", Some(json!("True")), async || {
            let set = self.api().get(DAEMON_SET, "vault/agent").await;
            set.condition("AdmissionAdjusted").map(|condition| condition["status"].clone())
        })
        .await;
        ensure!(self.api().list_labelled(POD, "vault", "app=agent").await.is_empty(), "vault has a daemon pod");
        Ok(())
    }

    /// The first upgrade shortens the certificates' lifetime to seconds, and the second restores it.
    /// By the second renewal, the certificate from the installation is no longer trusted.
    async fn upgrade_and_renew(&self) -> anyhow::Result<usize> {
        let mut bundles = BTreeSet::from([self.ca_bundle().await.to_string()]);
        let traffic = Traffic::start(self.api(), "shop", json!({"pool": "shop"}));
        let before = self.berth_pods().await;

        let brief = json!({"podLabels": {"upgraded": "once"}, "webhook": {"tls": {"lifetime": "30s"}}});
        self.helm(&["upgrade"], brief).run().await.success();
        self.rolled_out().await;
        let after = self.berth_pods().await;
        ensure!(after.iter().all(|new| before.iter().all(|old| old.uid() != new.uid())), "a pod was not replaced");
        eventually("the certificate is renewed", async || {
            bundles.insert(self.ca_bundle().await.to_string());
            (bundles.len() > 1).then_some(()).ok_or("it is not")
        })
        .await;

        let rendered = self.helm(&["template"], json!({})).run().await.success();
        self.node.cluster.kubectl(["apply", "--filename=-"]).stdin(rendered).run().await.success();
        self.rolled_out().await;
        eventually("every replica serves a certificate that lasts", async || {
            let (soon, mut expiries) = (jiff::Timestamp::now().as_second() + 3600, Vec::new());
            for pod in self.ready(HOME, "app.kubernetes.io/component=webhook", 2).await {
                let metrics = self.metrics(&pod).await;
                let name = "berth_webhook_certificate_expiry_timestamp_seconds ";
                expiries.push(metrics.lines().find_map(|line| line.strip_prefix(name)?.parse::<i64>().ok()));
            }
            expiries.iter().all(|expiry| *expiry > Some(soon)).then_some(()).ok_or(format!("{expiries:?}"))
        })
        .await;
        bundles.insert(self.ca_bundle().await.to_string());
        ensure!(bundles.len() > 2, "the certificate was renewed only once");
        traffic.finish().await
    }

    async fn rolled_out(&self) {
        for deployment in ["deployment/berth-webhook", "deployment/berth-controller"] {
            self.kubectl(&["rollout", "status", "--namespace", HOME, deployment]).await;
        }
    }

    async fn metrics(&self, pod: &Value) -> String {
        let ports = pod["spec"]["containers"][0]["ports"].as_array().into_iter().flatten();
        let port: String =
            ports.filter(|it| it["name"] == "metrics").map(|it| it["containerPort"].to_string()).collect();
        let path = format!("/api/v1/namespaces/{HOME}/pods/{}:{port}/proxy/metrics", pod.name());
        self.api().request(Method::GET, &path).await.as_str().unwrap_or_default().to_owned()
    }

    /// Checks that the alerts name real metrics, and describes the pods' memory.
    async fn inspect(&self) -> anyhow::Result<String> {
        let alerts = std::fs::read_to_string(cargo::root().join("charts/berth/files/alerts.yaml"))?;
        let words = alerts.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        let names: BTreeSet<_> = words.filter(|word| word.starts_with("berth_")).collect();
        eventually("the pods export every metric that an alert reads", async || {
            let mut exported = String::new();
            for pod in self.berth_pods().await {
                exported += &self.metrics(&pod).await;
            }
            names.iter().find(|name| !exported.contains(&format!("\n{name}"))).map_or(Ok(()), Err)
        })
        .await;

        let mut peaks = Vec::new();
        for pod in self.berth_pods().await {
            let status = std::fs::read_to_string(node::process_of(&pod).await.context("a pod ended")?.join("status"))?;
            let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
            ensure!(field("Uid:") == Some("65532"), "{} does not run as the image's user", pod.name());
            let kib: u64 = field("VmHWM:").context("no peak memory")?.parse()?;
            peaks.push(format!(
                "{} {} MiB",
                pod["spec"]["containers"][0]["name"].as_str().unwrap_or_default(),
                kib / 1024
            ));
        }
        Ok(format!("the alerts' metrics are exported; peak memory: {}", peaks.join(", ")))
    }

    /// Also removes the daemon pod, whose return proves that both the controller and the webhook work again.
    async fn kill(&self) {
        let daemon = self.ready("shop", "app=agent", 1).await;
        let berth = self.berth_pods().await;
        for pod in &berth {
            node::kill(pod).await;
        }
        for pod in berth.iter().chain(&daemon) {
            self.api().delete(POD, &pod.key()).query("gracePeriodSeconds", "0").await;
        }
        self.berth_pods().await;
        self.ready("shop", "app=agent", 1).await;
        self.confining().await;
    }

    /// Uninstalls in the order that the manual gives.
    async fn uninstall(&self) -> anyhow::Result<()> {
        let daemon = self.ready("shop", "app=agent", 1).await.remove(0);
        self.kubectl(&["scale", "--namespace", HOME, "deployment/berth-controller", "--replicas=0"]).await;
        self.ready(HOME, "app.kubernetes.io/component=controller", 0).await;
        let _stock = self.node.cluster.controller_manager(["daemonset"]).spawn();
        self.kubectl(&["delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "berth"]).await;
        self.node.cluster.helm(["uninstall", "berth", "--namespace", HOME]).run().await.success();
        self.ready(HOME, "app.kubernetes.io/name=berth", 0).await;

        let roles = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole");
        let policies = Kind::new("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy");
        for kind in [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, roles, policies, Kind::new("v1", "Secret")] {
            let left = self.api().list_labelled(kind, "", "app.kubernetes.io/name=berth").await;
            ensure!(left.is_empty(), "{kind:?} is left");
        }
        self.api().create(idle(pod("vault", "free")).label("app", "free")).await;
        self.ready("vault", "app=free", 1).await;
        self.api().create(idle(daemon_set("vault", "later"))).await;
        self.ready("vault", "app=later", 1).await;
        let kept = self.ready("shop", "app=agent", 1).await.remove(0);
        ensure!(kept.uid() == daemon.uid(), "the stock controller replaced a running pod");
        Ok(())
    }
}
