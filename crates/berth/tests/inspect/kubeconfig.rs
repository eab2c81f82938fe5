//! A kubeconfig that works for kubectl works for Berth, and one that does not gets an error that names the cause.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_testbed::*;

use crate::common::*;

const TOKEN: &str = "plain-token";
/// JWTs that run out in 2286 and in 1970.
const FRESH: &str = "e30.eyJleHAiOjk5OTk5OTk5OTl9.c2ln";
const EXPIRED: &str = "e30.eyJleHAiOjF9.c2ln";

/// It notes each run, and prints its argument as the status.
const PLUGIN: &str = r#"#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >>"$(dirname "$0")/runs"
printf '{"apiVersion":"client.authentication.k8s.io/%s","kind":"ExecCredential","status":%s}' "${VERSION:-v1}" "$1"
"#;

struct Fixture {
    cluster: Cluster,
    files: Scratch,
}

/// The texts of the files in `KUBECONFIG`, where `None` is a missing one, and further variables.
#[derive(Default)]
struct Case {
    files: Vec<Option<Vec<u8>>>,
    variables: Vec<(&'static str, String)>,
}

impl From<Value> for Case {
    fn from(config: Value) -> Self {
        Self::list([Some(config)])
    }
}

impl Case {
    fn list(configs: impl IntoIterator<Item = Option<Value>>) -> Self {
        let text = |config| serde_saphyr::to_string(&config).unwrap().into_bytes();
        Self { files: configs.into_iter().map(|config| config.map(text)).collect(), variables: Vec::new() }
    }

    fn env(mut self, name: &'static str, value: impl std::fmt::Display) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    fn saved(self, save: impl Fn(&str) -> Vec<u8>) -> Self {
        let files = self.files.iter().map(|file| file.as_ref().map(|text| save(str::from_utf8(text).unwrap())));
        Self { files: files.collect(), ..self }
    }
}

impl Fixture {
    async fn start() -> Self {
        let cluster = Cluster::builder().admin_token(TOKEN).admin_token(FRESH).start().await;
        cluster.grant("holder", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}])).await;
        let files = Scratch::new();
        fs::set_permissions(files.write("plugin", PLUGIN), fs::Permissions::from_mode(0o755)).unwrap();
        files.write("ca.crt", cluster.ca().pem());
        Self { cluster, files }
    }

    /// A working kubeconfig, with `cluster` merged in, and with `user`.
    fn config(&self, cluster: Value, user: &Value) -> Value {
        let cluster = json!({"server": self.cluster.url(), "certificate-authority": "ca.crt"}).merge(cluster);
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": user}],
        })
    }

    fn with_cluster(&self, cluster: Value) -> Case {
        self.config(cluster, &json!({"token": TOKEN})).into()
    }

    fn with_user(&self, user: &Value) -> Case {
        self.config(json!({}), user).into()
    }

    fn prepare(&self, program: Program, case: &Case) -> Program {
        let path = |(index, text): (usize, &Option<Vec<u8>>)| match text {
            Some(text) => self.files.write(&format!("config-{index}"), text),
            None => self.files.path().join("missing"),
        };
        let program = program.env("KUBECONFIG", std::env::join_paths(case.files.iter().enumerate().map(path)).unwrap());
        case.variables.iter().fold(program, |program, (name, value)| program.env(name, value))
    }

    async fn kubectl(&self, case: &Case) -> Output {
        self.prepare(Binary::Kubectl.program().args(["get", "--raw=/api/v1/namespaces/default"]), case).run().await
    }

    async fn berth(&self, case: &Case) -> Output {
        self.prepare(berth(["explain", "namespace/default"]), case).run().await
    }

    async fn assert_works(&self, name: &str, case: &Case) {
        for output in [self.kubectl(case).await, self.berth(case).await] {
            assert!(output.code == Some(0) && output.stdout.contains("default"), "{name}: {output}");
        }
    }

    /// What the plugin was told, each time that it ran since this was last asked.
    fn take_runs(&self) -> Vec<Value> {
        let runs = fs::read_to_string(self.files.path().join("runs")).unwrap_or_default();
        self.files.write("runs", "");
        serde_json::Deserializer::from_str(&runs).into_iter().map(Result::unwrap).collect()
    }
}

fn plugin(status: &Value, settings: Value) -> Value {
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable",
        "command": "./plugin", "args": [status.to_string()],
    });
    json!({"exec": exec.merge(settings)})
}

fn files_and_clusters(it: &Fixture) -> Vec<(&'static str, Case)> {
    let (whole, bundle) = (it.config(json!({}), &json!({"token": TOKEN})), it.cluster.ca().bundle());
    let part = |field: &str| Some(json!({"apiVersion": "v1", "kind": "Config", field: whole[field]}));
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let wrapped = bundle.as_bytes().chunks(64).collect::<Vec<_>>().join(&b'\n');
    let data = |data: &str| json!({"certificate-authority": null, "certificate-authority-data": data});
    let empty = json!({"certificate-authority-data": "", "proxy-url": "", "tls-server-name": ""});
    vec![
        ("a missing file", Case::list([None, Some(whole.clone())])),
        (
            "an empty file",
            Case { files: vec![Some(Vec::new()), Case::from(whole.clone()).files.remove(0)], ..Case::default() },
        ),
        ("no current context at first", Case::list([Some(json!({"current-context": ""})), Some(whole.clone())])),
        ("a file for each part", Case::list(["users", "clusters", "contexts", "current-context"].map(part))),
        ("the first file wins", Case::list([Some(whole.clone()), Some(it.config(json!({}), &json!({"token": "no"})))])),
        ("no header", whole.clone().merge(json!({"apiVersion": null, "kind": null})).into()),
        ("unknown fields", whole.clone().merge(json!({"preferences": {}, "note": 1})).into()),
        ("JSON", Case::from(json!({})).saved(|_| whole.to_string().into())),
        (
            "CRLF and a BOM",
            Case::from(whole.clone()).saved(|it| format!("\u{feff}{}", it.replace('\n', "\r\n")).into()),
        ),
        ("UTF-16", Case::from(whole.clone()).saved(utf16)),
        ("a leading ---", Case::from(whole.clone()).saved(|it| format!("---\n{it}---\n").into())),
        ("embedded data", it.with_cluster(data(&bundle))),
        ("wrapped data", it.with_cluster(data(str::from_utf8(&wrapped).unwrap()))),
        ("empty fields", it.with_cluster(empty)),
        ("a trailing slash", it.with_cluster(json!({"server": it.cluster.url() + "/"}))),
        ("a server name", it.with_cluster(json!({"tls-server-name": "localhost"}))),
        ("no verification", it.with_cluster(json!({"certificate-authority": null, "insecure-skip-tls-verify": true}))),
        (
            "the system's authorities",
            it.with_cluster(json!({"certificate-authority": null}))
                .env("SSL_CERT_FILE", it.cluster.ca().file().display()),
        ),
    ]
}

fn users(it: &Fixture, issuer: &Issuer) -> Vec<(&'static str, Case)> {
    let (ca, encode) = (it.cluster.ca(), |pem: &str| BASE64_STANDARD.encode(pem));
    let (holder, (old_certificate, old_key)) = (ca.client("holder"), ca.version_1_client("holder"));
    it.files.write("token", format!("{TOKEN}\r\n"));
    it.files.write("both.pem", holder.key_pem.clone() + &holder.cert_pem);
    let oidc = |token: &str| {
        let config = json!({
            "idp-issuer-url": issuer.url(), "idp-certificate-authority": ca.file(), "client-id": "kubernetes",
            "id-token": token, "refresh-token": "again",
        });
        it.with_user(&json!({"auth-provider": {"name": "oidc", "config": config}}))
            .env("SSL_CERT_FILE", ca.file().display())
    };
    let beta = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "interactiveMode": null, "env": [{"name": "VERSION", "value": "v1beta1"}]});
    let token = json!({"token": TOKEN});
    let plain = [
        ("a tokenFile with a line end", json!({"tokenFile": "token"})),
        ("a tokenFile and a token", json!({"tokenFile": "token", "token": ""})),
        ("certificate files", json!({"client-certificate": holder.cert_file, "client-key": holder.key_file})),
        ("one file for both", json!({"client-certificate": "both.pem", "client-key": "both.pem"})),
        ("X.509 v1", json!({"client-certificate-data": encode(&old_certificate), "client-key-data": encode(&old_key)})),
        ("empty credentials", json!({"token": TOKEN, "username": "", "client-certificate": "", "client-key-data": ""})),
        ("impersonation", json!({"token": TOKEN, "as": "holder", "as-groups": ["staff"]})),
        ("a plugin's token", plugin(&token, json!({}))),
        ("an older plugin", plugin(&token, beta)),
        ("a plugin with null fields", plugin(&token, json!({"provideClusterInfo": true})).merge(json!({"as": ""}))),
        (
            "a plugin's certificate",
            plugin(&json!({"clientCertificateData": holder.cert_pem, "clientKeyData": holder.key_pem}), json!({})),
        ),
    ];
    let by_provider = [("OIDC", oidc(FRESH)), ("OIDC, expired", oidc(EXPIRED)), ("OIDC, no token yet", oidc(""))];
    plain.into_iter().map(|(name, user)| (name, it.with_user(&user))).chain(by_provider).collect()
}

#[tokio::test]
async fn what_works_for_kubectl_works() {
    let it = Fixture::start().await;
    let issuer = Issuer::start(it.cluster.ca(), FRESH).await;
    for (name, case) in files_and_clusters(&it).into_iter().chain(users(&it, &issuer)) {
        it.assert_works(name, &case).await;
    }

    // The proxy leads every name to the API server, so this one is never looked up.
    let proxy = ForwardProxy::start(&it.cluster).await;
    let (address, far) = (proxy.address(), json!({"server": "https://api.invalid", "tls-server-name": "localhost"}));
    let through = |url: String| it.with_cluster(json!({"proxy-url": url}));
    for (name, case, is_used) in [
        ("a loopback server", it.with_cluster(json!({})).env("HTTPS_PROXY", format!("http://{address}")), false),
        ("HTTPS_PROXY", it.with_cluster(far.clone()).env("HTTPS_PROXY", format!("http://me:pw@{address}")), true),
        ("no scheme", it.with_cluster(far.clone()).env("https_proxy", address), true),
        (
            "NO_PROXY for others",
            it.with_cluster(far).env("HTTPS_PROXY", address).env("NO_PROXY", ".svc,10.0.0.0/8"),
            true,
        ),
        ("proxy-url", through(format!("http://{address}")).env("NO_PROXY", "*"), true),
        ("SOCKS5", through(format!("socks5://{address}")), true),
    ] {
        it.assert_works(name, &case).await;
        proxy.was_used();
        it.berth(&case).await;
        assert_eq!(proxy.was_used(), is_used, "{name}");
    }

    let case = it.with_user(&plugin(&json!({"token": TOKEN}), json!({"provideClusterInfo": true})));
    it.take_runs();
    it.assert_works("a plugin", &case).await;
    let [for_kubectl, for_berth] = &it.take_runs()[..] else { panic!("the plugin did not run once for each") };
    // kubectl spells out that the cluster has no extension.
    assert_eq!(*for_berth, for_kubectl.clone().merge(json!({"spec": {"cluster": {"config": null}}})));
}

#[tokio::test]
async fn what_fails_for_kubectl_fails_with_its_cause() {
    let it = Fixture::start().await;
    let (whole, token) = (it.config(json!({}), &json!({"token": TOKEN})), json!({"token": TOKEN}));
    let absent = json!({"command": "absent-plugin", "installHint": "Install it from the wiki"});
    let bare_address = it.cluster.url().replace("https://", "");
    for (case, cause) in [
        (it.with_cluster(json!({"server": bare_address, "certificate-authority": null})), "needs https:// before it"),
        (it.with_cluster(json!({"server": "ftp://127.0.0.1"})), "must begin with https://"),
        (it.with_cluster(json!({"certificate-authority": "absent.crt"})), "absent.crt"),
        (it.with_cluster(json!({"certificate-authority": Ca::new().file()})), "cannot use kubeconfig"),
        (it.with_cluster(json!({"tls-server-name": "other"})), "not valid for name"),
        (it.with_cluster(json!({"proxy-url": "ftp://127.0.0.1:1"})), "its proxy must begin with"),
        (whole.clone().merge(json!({"current-context": "other"})).into(), r#"no context named "other""#),
        (Case::from(whole).saved(|text| format!("{text}users: [\n").into()), "line"),
        (it.with_user(&json!({"token": "wrong"})), "does not accept the credentials"),
        (it.with_user(&json!({"tokenFile": "absent"})), "cannot read its tokenFile"),
        (it.with_user(&json!({"client-certificate": "ca.crt"})), "needs a client-key"),
        (it.with_user(&plugin(&token, absent)), "absent-plugin is not installed\n\nInstall it from the wiki"),
        (it.with_user(&plugin(&token, json!({"command": "false"}))), "exec plugin false failed: exit status: 1"),
        (it.with_user(&plugin(&json!({}), json!({}))), "neither a token nor a certificate"),
        (it.with_user(&plugin(&token, json!({"interactiveMode": "Always"}))), "needs a terminal"),
    ] {
        let (kubectl, berth) = (it.kubectl(&case).await, it.berth(&case).await);
        assert_eq!(kubectl.code, Some(1), "{cause}: {kubectl}");
        assert!(
            berth.code == Some(2) && berth.stderr.contains(cause) && !berth.stderr.contains(TOKEN),
            "{cause}: {berth}"
        );
    }
}

#[tokio::test]
async fn credentials_are_renewed_in_a_long_run() {
    let it = Fixture::start().await;
    let observe = |case: &Case| started(it.prepare(berth(["controller", "--mode=observe", "--log-level=debug"]), case));
    let mut sets = (0..).map(|number| daemon_set("default", &format!("agent-{number}")));
    let mut cause_calls = async || it.cluster.api().create(sets.next().unwrap()).await;

    let expiring = json!({"token": TOKEN, "expirationTimestamp": "2001-01-01T00:00:00Z"});
    let controller = observe(&it.with_user(&plugin(&expiring, json!({})))).await;
    it.take_runs();
    eventually("the plugin runs again", async || {
        cause_calls().await;
        it.take_runs().pop().ok_or("it does not")
    })
    .await;
    drop(controller);

    // The server refuses a token that names no end, as after a rotation.
    let proxy = Proxy::start_as(&it.cluster, &it.cluster).await;
    let through: Value = serde_json::from_slice(&fs::read(proxy.kubeconfig()).unwrap()).unwrap();
    let server = json!({"server": through["clusters"][0]["cluster"]["server"]});
    let _controller = observe(&it.config(server, &plugin(&json!({"token": TOKEN}), json!({}))).into()).await;
    it.take_runs();
    proxy.script(|_| Fault::Reject(401));
    proxy.cut_watches();
    eventually("the plugin runs again", async || it.take_runs().pop().ok_or("it does not")).await;
}

#[tokio::test]
async fn a_plugin_that_fails_is_not_run_for_every_request() {
    let it = Fixture::start().await;
    let expired = json!({"token": TOKEN, "expirationTimestamp": "2001-01-01T00:00:00Z"});
    let case = it.with_user(&plugin(&expired, json!({})));
    let controller = started(it.prepare(berth(["controller", "--mode=observe"]), &case)).await;
    it.take_runs();
    // By a rename, since a script that is open for writing cannot be run.
    let failing = it.files.write("failing", format!("{PLUGIN}exit 1\n"));
    fs::set_permissions(&failing, fs::Permissions::from_mode(0o755)).unwrap();
    fs::rename(failing, it.files.path().join("plugin")).unwrap();
    // Its six or more watches have then each been tried four times.
    controller.wait_for_log_times("cannot watch; still trying", 6).await;
    assert!(controller.log().contains("plugin failed: exit status: 1"));
    let runs = it.take_runs().len();
    assert!((1..12).contains(&runs), "it ran {runs} times");
}
