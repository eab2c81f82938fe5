//! Runs a kubeconfig's `exec` plugin.
//!
//! kube can too, but runs it three times for each client, and hides its prompts unless it also tells it
//! that it has a terminal.

use std::io::{ErrorKind, IsTerminal, stdin};
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

#[derive(Debug, thiserror::Error)]
pub(super) enum ExecError {
    #[error("its exec plugin {command} is not installed{}", hint.iter().flat_map(|hint| ["\n\n", hint]).collect::<String>())]
    NotInstalled { command: String, hint: Option<String> },
    #[error("its exec plugin {0} needs a terminal (interactiveMode: Always), and standard input is none")]
    NoTerminal(String),
    #[error("its exec plugin {0} failed: {1}")]
    Failed(String, String),
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    #[serde(deserialize_with = "crate::timestamp")]
    expiration_timestamp: Option<Timestamp>,
}

/// Gives `user` the plugin's credentials, and returns when they expire.
pub(super) async fn run(plugin: &ExecConfig, user: &mut AuthInfo) -> Result<Option<Timestamp>, ExecError> {
    let name = plugin.command.clone().unwrap_or_default();
    let failed = |cause: &dyn ToString| ExecError::Failed(name.clone(), cause.to_string());
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    if plugin.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err(ExecError::NoTerminal(name));
    }
    let spec = json!({"interactive": interactive, "cluster": plugin.cluster});
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let child = Command::new(&name)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => ExecError::NotInstalled { command: name.clone(), hint: plugin.install_hint.clone() },
            _ => failed(&error),
        })?;
    let output = child.wait_with_output().await.map_err(|error| failed(&error))?;
    if !output.status.success() {
        return Err(failed(&output.status));
    }
    // The parser's message might quote a credential.
    let ExecCredential { status } =
        serde_json::from_slice(&output.stdout).map_err(|_| failed(&"it printed no ExecCredential in JSON"))?;
    let present = |text: Option<String>| text.filter(|text| !text.is_empty());
    let encoded = |pem| present(pem).map(|pem| BASE64_STANDARD.encode(pem));
    user.token = present(status.token).map(Into::into);
    user.client_certificate_data = encoded(status.client_certificate_data);
    user.client_key_data = encoded(status.client_key_data).map(Into::into);
    if user.token.is_none() && user.client_certificate_data.is_none() {
        return Err(failed(&"it printed neither a token nor a certificate"));
    }
    Ok(status.expiration_timestamp)
}
