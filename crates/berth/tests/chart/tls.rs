//! `berth webhook --tls-secret`, as the chart's service account and with the chart's Secret.

use berth_testbed::*;

use crate::common::{berth, monitor};
use crate::{HOME, install, items, service_account};

const SECRET: Kind = Kind::new("v1", "Secret");
const KEY: &str = "berth-system/berth-webhook";

struct Replica {
    port: Port,
    monitor: Port,
    process: Process,
}

impl Replica {
    fn start(account: &User) -> Self {
        let (port, monitor) = (Port::reserve(), Port::reserve());
        let process = berth(["webhook", "--tls-host=127.0.0.1", "--tls-secret", KEY])
            .flag("--kubeconfig", account.kubeconfig())
            .flag("--listen", port.address().to_string())
            .flag("--metrics-listen", monitor.address().to_string())
            .spawn();
        Self { port, monitor, process }
    }
}

/// Sends one configuration's hooks to a replica, with no `caBundle`.
async fn aim(api: &Api, kind: Kind<'_>, replica: &Replica, path: &str) {
    let url = format!("https://{}{path}", replica.port.address());
    let hooks = api.get(kind, "berth").await["webhooks"].take();
    let set = |index| json!({"op": "add", "path": format!("/webhooks/{index}/clientConfig"), "value": {"url": url}});
    api.patch(kind, "berth", (0..items(&hooks).count()).map(set).collect::<Value>()).await;
}

/// Waits until both replicas answer under a bundle other than `old`, and returns it.
async fn trusted_anew(api: &Api, old: &Value) -> Value {
    eventually("both replicas are trusted", async || {
        let bundle = api.get(MUTATING_WEBHOOKS, "berth").await["webhooks"][0]["clientConfig"]["caBundle"].take();
        let admitted = api.create(pod("shop", "trial")).dry_run().result().await.map_err(|error| error.message)?;
        let is_done = bundle != *old && admitted["spec"]["nodeSelector"]["pool"] == "shop";
        if is_done { Ok(bundle) } else { Err(format!("{admitted}")) }
    })
    .await
}

#[tokio::test]
async fn replicas_share_one_certificate_and_repair_what_is_lost() {
    let cluster = Cluster::start().await;
    let api = cluster.api();
    api.create(namespace("shop").annotation(SELECTOR, "pool=shop")).await;
    let enforcing = json!({"webhook": {"enforcement": "enforce"}});
    install(&cluster, &enforcing).await;
    let account = service_account(&cluster, "webhook");
    eventually("the roles hold", async || account.api().get(SECRET, KEY).result().await).await;
    eventually("the roles hold", async || account.api().get(NAMESPACE, HOME).result().await).await;

    let empty = api.get(SECRET, KEY).await.merge(json!({"metadata": {"resourceVersion": null, "uid": null}}));
    api.delete(SECRET, KEY).await;
    let replicas = [(); 2].map(|()| Replica::start(&account));
    aim(api, MUTATING_WEBHOOKS, &replicas[0], "/mutate").await;
    aim(api, VALIDATING_WEBHOOKS, &replicas[1], "/validate").await;
    for replica in &replicas {
        replica.process.wait_for_log(r#"secrets \"berth-webhook\" not found"#).await;
        assert!(monitor(&replica.monitor, "/readyz").await.contains("waiting for a certificate"));
        assert!(monitor(&replica.monitor, "/metrics").await.contains("berth_webhook_certificate_synced 0"));
    }

    api.create(empty).await;
    let first = trusted_anew(api, &Value::Null).await;
    let issued = || replicas.iter().map(|it| it.process.log().matches("issued a certificate").count()).sum::<usize>();
    assert_eq!(issued(), 1);

    // `kubectl replace` leaves a configuration with no `caBundle`.
    aim(api, MUTATING_WEBHOOKS, &replicas[0], "/mutate").await;
    assert_eq!(trusted_anew(api, &Value::Null).await, first);

    // In an emergency an operator deletes the configuration, and later restores it.
    cluster
        .kubectl(["delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "berth"])
        .run()
        .await
        .success();
    let selector = async || api.create(pod("shop", "trial")).dry_run().await["spec"]["nodeSelector"].take();
    eventually_eq("pods pass unchanged", Value::Null, selector).await;
    install(&cluster, &enforcing).await;
    aim(api, MUTATING_WEBHOOKS, &replicas[0], "/mutate").await;
    aim(api, VALIDATING_WEBHOOKS, &replicas[1], "/validate").await;
    assert_eq!(trusted_anew(api, &Value::Null).await, first);

    // An operator withdraws a leaked key by emptying the Secret.
    api.patch(SECRET, KEY, json!({"data": null})).await;
    trusted_anew(api, &first).await;
    eventually_eq("one more was issued", 2, async || issued()).await;
}

#[tokio::test]
async fn flags_that_do_not_go_together_are_refused() {
    for (args, cause) in [
        (&["--tls-secret=a/b"][..], "--tls-host"),
        (&["--tls-secret=b", "--tls-host=c"], "expected NAMESPACE/NAME"),
        (&["--tls-secret=a/b", "--tls-host=c:443"], "with no port"),
        (&["--tls-secret=a/b", "--tls-host=c", "--tls-lifetime=1s"], "at least 30s"),
        (&["--tls-secret=a/b", "--tls-host=c", "--client-ca-file=d"], "cannot be used with"),
        (&["--tls-cert-file=a", "--tls-private-key-file=b", "--tls-lifetime=1h"], "cannot be used with"),
    ] {
        let output = berth(["webhook"]).args(args).run().await;
        assert!(output.code == Some(2) && output.stderr.contains(cause), "{args:?}: {output}");
    }
}
