//! What companion mode and the webhook store, and what they make of it after an upgrade.

use base64::prelude::*;
use berth_testbed::*;
use futures_util::future::join_all;

use crate::common::*;
use crate::metrics::scrape;
use crate::pinned::Pinned;
use crate::snapshot::{self, Baseline, WORKLOAD_KINDS, await_reconciled};
use crate::{crd, fields, items};

const OBJECTS: &str = "companion-objects.json";
const MANIFESTS: &str = "companion-manifests.json";
const HOOKS: &str = "companion-webhook-configurations.json";
const OBSERVED: &str = "companion-observed.json";

const SECRET: Kind = Kind::new("v1", "Secret");
const TLS_SECRET: &str = "kube-system/berth-webhook";
const RECORD: &str = "berth.dev/companion-record";
/// Stands for the webhook's address in the pinned configurations.
const ADDRESS: &str = "webhook.invalid";

/// A cluster with neither in-tree plugin, and the ports of Berth's two processes.
struct Managed {
    fixture: TakeoverFixture,
    https: Port,
    webhook_monitor: Port,
    controller_monitor: Port,
}

impl Managed {
    async fn start(crd: Value) -> Self {
        let cluster = Cluster::builder().scheduler().start().await;
        cluster.api().apply(crd).await;
        let trial = policy("trial", &json!({"namespaceSelector": {}}));
        eventually("policies are served", async || cluster.api().create(&trial).dry_run().result().await).await;
        let (kubelet, user) = (Kubelet::start(cluster.api()), cluster.user("berth", &["system:masters"]));
        let [https, webhook_monitor, controller_monitor] = [(); 3].map(|()| Port::reserve());
        Self { fixture: TakeoverFixture { kubelet, user, cluster }, https, webhook_monitor, controller_monitor }
    }

    fn server(&self, args: &[&str], monitor: &Port) -> Program {
        let program = berth(args).flag("--kubeconfig", self.fixture.user.kubeconfig());
        program.flag("--metrics-listen", monitor.address().to_string())
    }

    /// Starts the webhook, and waits until the API server trusts and calls it.
    async fn webhook(&self) -> Process {
        // The Secret is pinned with its key, which is good for this loopback address and guards nothing.
        let tls = ["--tls-secret", TLS_SECRET, "--tls-host=127.0.0.1"];
        let webhook = self.server(&["webhook", "--companion"], &self.webhook_monitor).args(tls);
        let config = selector_config(self.fixture.cluster.files(), &json!({}));
        let webhook = webhook.arg(config).flag("--listen", self.https.address().to_string()).spawn();
        webhook.wait_for_log("INFO ready").await;
        eventually("every hook is called", async || {
            let set = daemon_set("confined", "trial");
            let set = self.fixture.api().create(set).dry_run().result().await.map_err(|error| error.message)?;
            let pod =
                try_pod(self.fixture.api(), "confined", json!({})).result().await.map_err(|error| error.message)?;
            let is_edited = set["spec"]["template"]["metadata"]["annotations"][RECORD].is_string();
            if is_edited && pod["spec"]["nodeSelector"]["pool"] == "red" { Ok(()) } else { Err(format!("{set} {pod}")) }
        })
        .await;
        webhook
    }

    async fn controller(&self) -> Process {
        started(self.server(&["controller", "--mode=companion", "--evict-delay=1s"], &self.controller_monitor)).await
    }

    /// Replaces `from` with `to` in the webhook configurations.
    fn readdress(hooks: &Value, from: &str, to: &str) -> Value {
        serde_json::from_str(&hooks.to_string().replace(from, to)).unwrap()
    }
}

pub(crate) async fn record(release: &Pinned) {
    populate(release).await;
    release.write(OBSERVED, 2, &upgrade(release).await);
}

/// Has the webhook edit two templates and the controller rewrite a third, and saves what they stored.
async fn populate(release: &Pinned) {
    let managed = Managed::start(crd::released(release)).await;
    let (fixture, api) = (&managed.fixture, managed.fixture.api());
    let fir = node("fir").label("pool", "red").taint("fence", "on", "NoSchedule");
    api.create_all(two_nodes().into_iter().chain([fir])).await;
    let enrolled = |name| namespace(name).label("berth.dev/companion", "enabled");
    let red = |name| enrolled(name).annotation(SELECTOR, "pool=red");
    let confined = fixture.daemon_set_in(red("confined").annotation(DEFAULTS, &listing(&["fence"]))).await;
    let (rewritten, governed) =
        (fixture.daemon_set_in(red("rewritten")).await, fixture.daemon_set_in(enrolled("governed")).await);

    let metadata = json!({"namespace": "kube-system", "name": "berth-webhook"});
    api.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await;
    let print = berth(["manifests", "webhooks", "--companion", "--bindings"]);
    let print = print.flag("--url", format!("https://{}", managed.https.address()));
    let hooks = print.flag("--ca-file", fixture.cluster.ca().file()).run().await.success();
    api.create_all(serde_saphyr::from_multiple::<Value>(&hooks).unwrap()).await;
    let (_webhook, _stock) = (managed.webhook().await, fixture.stock());
    let controller = managed.controller().await;
    let tolerations = json!({"default": [exists("fence")], "denied": [exists("vault")]});
    let spec = json!({"namespaces": ["governed"], "nodes": in_pool("red"), "tolerations": tolerations});
    apply_policy(api, "red", spec).await;

    let own_lists = requiring(&[among("kubernetes.io/os", &["linux"])]).merge(json!({"tolerations": [exists("own")]}));
    let manifests = json!([confined.manifest().pod_spec(own_lists), rewritten.manifest(), governed.manifest()]);
    for manifest in items(&manifests) {
        api.apply(manifest).await;
    }
    rewritten.settles_on(&["ash"]).await;
    rewritten.annotate_namespace(DEFAULTS, &listing(&["fence"])).await;
    for ds in [&confined, &rewritten, &governed] {
        ds.settles_on(&["ash", "fir"]).await;
    }
    fixture.quiet().await;
    controller.stop(Signal::TERM).await.success();

    release.write(MANIFESTS, 1, &manifests);
    release.write(OBJECTS, 1, &snapshot::save(api, WORKLOAD_KINDS.into_iter().chain([POLICY, SECRET])).await.into());
    let hooks = snapshot::save(api, [MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS]).await.into();
    release.write(HOOKS, 3, &Managed::readdress(&hooks, &managed.https.address().to_string(), ADDRESS));
}

/// Starts the webhook and the controller on a release's objects and behind its webhook configurations, and returns
/// the metrics and the policy that they show.
async fn upgrade(release: &Pinned) -> Value {
    let managed = Managed::start(crd::released(release)).await;
    let (fixture, api) = (&managed.fixture, managed.fixture.api());
    snapshot::restore(api, &release.read(OBJECTS)).await;
    // A stock controller of another version than the recorded one may add a revision, which is not Berth's doing.
    let _stock = fixture.stock();
    await_reconciled(fixture).await;
    let hooks = Managed::readdress(&release.read(HOOKS), ADDRESS, &managed.https.address().to_string());
    snapshot::restore(api, &hooks).await;
    let (baseline, certificate) = (Baseline::take(api).await, ca_bundle(api).await);

    api.apply(crd::printed().await).await;
    let (_webhook, _controller) = (managed.webhook().await, managed.controller().await);
    await_reconciled(fixture).await;
    let manifests = release.read(MANIFESTS);
    for manifest in items(&manifests) {
        api.apply(manifest).await;
    }
    fixture.quiet().await;
    baseline.assert_unchanged(api, &format!("starting on the objects of {}", release.name())).await;
    // Once the pinned certificate is old it is renewed, but it stays in the bundle unless the Secret was unreadable.
    assert!(ca_bundle(api).await.contains(&certificate), "the stored certificate is no longer trusted");
    let mut policy = api.get(POLICY, "red").await;
    let mut observed = json!({"policy": {"spec": policy["spec"].take(), "status": policy["status"].take()}});
    for condition in observed["policy"]["status"]["conditions"].as_array_mut().unwrap() {
        condition.as_object_mut().unwrap().remove("lastTransitionTime");
    }

    exercise(&managed).await;
    for (process, port) in [("webhook", &managed.webhook_monitor), ("companion", &managed.controller_monitor)] {
        for (subject, found) in fields(&scrape(port).await) {
            observed[format!("{process} {subject}")] = found.clone();
        }
    }
    gives_back_the_manifests(fixture, &manifests).await;
    baseline.assert_no_pod_restarted(&format!("rewriting and releasing the templates of {}", release.name())).await;
    observed
}

async fn ca_bundle(api: &Api) -> String {
    let hook = api.get(MUTATING_WEBHOOKS, "berth").await["webhooks"][0].take();
    String::from_utf8(BASE64_STANDARD.decode(hook["clientConfig"]["caBundle"].as_str().unwrap()).unwrap()).unwrap()
}

/// Causes a rewrite, a write of a policy's status, a refusal, a look-up and a bad request, so that each has its series.
async fn exercise(managed: &Managed) {
    let (cluster, api) = (&managed.fixture.cluster, managed.fixture.api());
    let mut spec = api.get(POLICY, "red").await["spec"].take();
    spec["nodes"] = among("pool", &["red", "blue"]);
    apply_policy(api, "red", spec).await;
    let ready = async || api.get(DAEMON_SET, "governed/agent").await["status"]["numberReady"].take();
    eventually_eq("the template follows the wider policy", 3, ready).await;

    assert_refused(try_pod(api, "governed", json!({"tolerations": [exists("vault")]})), &["vault"]).await;
    assert_refused(try_pod(api, "governed", json!({"nodeName": "oak"})), &["oak"]).await;
    let get = cluster.kubectl(["get", "--raw=/no-such-route", "--insecure-skip-tls-verify"]);
    let output = get.flag("--server", format!("https://{}", managed.https.address())).run().await;
    assert!(output.stderr.contains("NotFound"), "{output}");
    managed.fixture.quiet().await;
}

async fn gives_back_the_manifests(fixture: &TakeoverFixture, manifests: &Value) {
    let api = fixture.api();
    for manifest in items(manifests) {
        api.patch(NAMESPACE, manifest.namespace(), json!({"metadata": {"labels": {"berth.dev/companion": null}}}))
            .await;
    }
    berth(["release", "-A"]).flag("--kubeconfig", fixture.cluster.kubeconfig()).run().await.success();
    for manifest in items(manifests) {
        let elsewhere = manifest.clone().merge(json!({"metadata": {"namespace": "default"}}));
        let (stored, unedited) = (api.get(DAEMON_SET, &manifest.key()).await, api.create(elsewhere).dry_run().await);
        assert_eq!(stored["spec"]["template"], unedited["spec"]["template"], "{}", manifest.key());
    }
    await_reconciled(fixture).await;
}

#[tokio::test]
async fn an_upgrade_rewrites_no_template_and_keeps_the_certificate_routes_and_metrics() {
    join_all(Pinned::all().iter().map(async |release| release.assert_kept(OBSERVED, &upgrade(release).await))).await;
}
