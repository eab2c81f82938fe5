//! kube reads the kubeconfig. This adjusts what it has read, wherever kubectl gives the same text another meaning.

use std::net::IpAddr;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

use http::Uri;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::{ExposeSecret, SecretString};
use tower::BoxError;

/// A JWT that ran out in 1970. kube asks an OIDC provider for a token only to replace one.
const EXPIRED_TOKEN: &str = "e30.eyJleHAiOjB9.";

/// The settings of `context`, or of the current one. The first file to define something wins.
pub(super) async fn load(files: &[PathBuf], context: Option<&str>) -> Result<kube::Config, BoxError> {
    let mut merged = Kubeconfig::default();
    for file in files {
        merged = merged.merge(read(file)?).map_err(explain)?;
    }
    let context = context.filter(|name| !name.is_empty()).map(str::to_owned).or(merged.current_context.clone());
    let chosen = merged.contexts.iter().find(|named| Some(&named.name) == context.as_ref());
    let cluster = chosen.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
    let cluster = merged.clusters.iter().find(|named| Some(&named.name) == cluster);
    let own_proxy = cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.clone());

    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(explain)?;
    let is_https = match config.cluster_url.scheme_str() {
        Some("https") => true,
        Some("http") => false,
        _ => return Err(format!("its server, {}, must begin with https://", config.cluster_url).into()),
    };
    if !is_https {
        // Credentials never travel in the clear.
        let AuthInfo { impersonate, impersonate_groups, .. } = config.auth_info;
        config.auth_info = AuthInfo { impersonate, impersonate_groups, ..AuthInfo::default() };
    }
    // NO_PROXY limits only HTTPS_PROXY, and that never applies to this machine.
    let inherited = config.proxy_url.take().filter(|_| is_https && !is_loopback(&config.cluster_url));
    let proxy = own_proxy.or(inherited.map(|url| url.to_string()));
    config.proxy_url = proxy.map(|url| with_scheme(url).parse()).transpose()?;
    Ok(config)
}

fn read(file: &Path) -> Result<Kubeconfig, BoxError> {
    // kube would panic on it. A pipe is left alone, as it can be read only once.
    let bytes = if file.is_file() { std::fs::read(file)? } else { Vec::new() };
    if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) && bytes.len() % 2 == 1 {
        return Err("it is UTF-16, and ends in the middle of a character".into());
    }
    let mut config = Kubeconfig::read_from(file).map_err(explain)?;
    unset_if_empty([&mut config.current_context]);
    for context in config.contexts.iter_mut().filter_map(|named| named.context.as_mut()) {
        unset_if_empty([&mut context.namespace]);
    }
    config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()).for_each(adjust_cluster);
    config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()).for_each(adjust_user);
    Ok(config)
}

fn adjust_cluster(cluster: &mut Cluster) {
    let Cluster { server, certificate_authority, certificate_authority_data, proxy_url, tls_server_name, .. } = cluster;
    *certificate_authority_data = certificate_authority_data.as_deref().map(on_one_line);
    unset_if_empty([&mut *server, certificate_authority_data, proxy_url, tls_server_name]);
    unset_if_no_file([certificate_authority]);
    *server = server.take().map(with_scheme);
}

fn adjust_user(user: &mut AuthInfo) {
    user.client_certificate_data = user.client_certificate_data.as_deref().map(on_one_line);
    user.client_key_data = user.client_key_data.take().map(|key| on_one_line(key.expose_secret()).into());
    for secret in [&mut user.token, &mut user.client_key_data] {
        secret.take_if(|secret: &mut SecretString| secret.expose_secret().is_empty());
    }
    unset_if_empty([&mut user.username, &mut user.client_certificate_data]);
    unset_if_empty([&mut user.impersonate, &mut user.impersonate_uid]);
    unset_if_no_file([&mut user.token_file, &mut user.client_certificate, &mut user.client_key]);
    if let Some(provider) = user.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
        provider.config.retain(|_, value| !value.is_empty());
        provider.config.entry("id-token".into()).or_insert_with(|| EXPIRED_TOKEN.into());
        provider.config.entry("client-secret".into()).or_default();
    }
}

/// Go cannot tell an empty string from a missing one.
fn unset_if_empty<const N: usize>(fields: [&mut Option<String>; N]) {
    for field in fields {
        field.take_if(|text| text.is_empty());
    }
}

/// By now kube has made an empty path into the kubeconfig's own folder.
fn unset_if_no_file<const N: usize>(paths: [&mut Option<String>; N]) {
    for path in paths {
        path.take_if(|path| path.is_empty() || path.ends_with(MAIN_SEPARATOR));
    }
}

fn on_one_line(base64: &str) -> String {
    base64.lines().collect()
}

fn with_scheme(url: String) -> String {
    if url.contains("://") { url } else { format!("http://{url}") }
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn explain(error: KubeconfigError) -> String {
    match error {
        KubeconfigError::ReadConfig(error, _) => error.to_string(),
        // The full message quotes the lines around the fault, which may hold a credential.
        KubeconfigError::Parse(error) => error.without_snippet().to_string(),
        KubeconfigError::CurrentContextNotSet => "it has no current context: pass --context".into(),
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        KubeconfigError::ParseNoProxy(error) => format!("cannot read NO_PROXY: {error}; correct it, or unset it"),
        KubeconfigError::ParseProxyUrl(error) => format!("cannot read proxy-url or HTTPS_PROXY: {error}"),
        other => other.to_string(),
    }
}
