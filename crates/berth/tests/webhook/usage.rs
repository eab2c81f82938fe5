//! Bad flags and files. Each is reported before any cluster is needed.

use berth_testbed::*;

use crate::common::*;

#[tokio::test]
async fn the_webhook_does_not_start_on_a_bad_file() {
    let (ca, files) = (Ca::new(), Scratch::new());
    let (own, other) = (ca.server(), ca.server());
    let serving = |certificate: &std::path::Path, key: &std::path::Path| {
        berth(["webhook", "--listen=127.0.0.1:0"])
            .flag("--tls-cert-file", certificate)
            .flag("--tls-private-key-file", key)
    };
    let good = || serving(&own.cert_file, &own.key_file);
    let configured = |text: &str| good().flag("--admission-control-config-file", files.write("admission.yaml", text));

    assert_fails(
        configured("podNodeSelectorPluginConfig:\n  shop: pool\n"),
        "admission.yaml:2:3: shop: invalid selector",
    )
    .await;
    assert_fails(configured("podNodeSelectorPluginConfig:\n  shop: [\n"), "admission.yaml:").await;
    assert_fails(configured("# nothing yet\n"), "admission.yaml").await;
    assert_fails(good().arg("--admission-control-config-file=absent.yaml"), "absent.yaml").await;
    assert_fails(serving(&own.cert_file, &other.key_file), "this is not the key of").await;
    assert_fails(serving(&own.key_file, &own.key_file), "holds no certificate").await;
    assert_fails(serving(&own.cert_file, &own.cert_file), "holds no unencrypted private key").await;
    assert_fails(serving(&files.write("cut.crt", &own.cert_pem[..200]), &own.key_file), "cut short").await;
    assert_fails(good().arg("--enable-admission-plugins=PodSecurity"), "PodTolerationRestriction only").await;
    assert_fails(good(), "no cluster is configured").await;
}

#[tokio::test]
async fn manifests_take_only_certificates_from_the_ca_file() {
    let (ca, files) = (Ca::new(), Scratch::new());
    let print = |url: &str, pem: Vec<u8>| {
        berth(["manifests", "webhooks", "--url", url]).flag("--ca-file", files.write("ca.pem", pem))
    };
    let url = "https://127.0.0.1:8443";
    let clean = print(url, ca.pem().into()).run().await.success();
    assert!(clean.contains(&ca.bundle()) && clean.contains("https://127.0.0.1:8443/mutate"), "{clean}");
    let untidy = format!("\u{feff}{}{}", ca.pem(), ca.server().key_pem).replace('\n', "\r\n");
    assert_eq!(print("https://127.0.0.1:8443/", untidy.into()).run().await.success(), clean);
    assert!(print(url, ca.pem().into()).arg("--fail-open").run().await.success().contains("failurePolicy: Ignore"));

    assert_fails(print("http://127.0.0.1:8443", ca.pem().into()), "expected https://HOST:PORT").await;
    assert_fails(print(url, Vec::new()), "holds no certificate").await;
    assert_fails(print(url, ca.pem().into()).arg("--exempt-namespace=Kube_System"), "lower-case letters").await;
}
