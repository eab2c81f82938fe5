//! Flags and value types that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use berth_apiserver_config::{UnknownPlugin, plugin_name};
use berth_cluster::Access;
use berth_placement::admission::is_namespace;
use jiff::SignedDuration;

/// Which cluster to use, as kubectl takes it.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Cluster {
    pub(crate) fn access(&self) -> Access {
        Access { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }
}

/// Parses a duration such as `90s` or `1h30m`, of at most a year.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let signed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    signed
        .filter(|signed| *signed <= SignedDuration::from_hours(365 * 24))
        .and_then(|signed| Duration::try_from(signed).ok())
        .ok_or_else(|| "expected a duration such as 500ms, 30s, 5m or 1h30m, of at most a year".to_owned())
}

/// Parses the name of a namespace.
pub(crate) fn namespace(text: &str) -> Result<String, &'static str> {
    is_namespace(text)
        .then(|| text.to_owned())
        .ok_or("a namespace's name is up to 63 lower-case letters, digits and '-'")
}

/// Parses an entry of a list of admission plugins. An empty list reaches here as one empty entry.
pub(crate) fn plugin(text: &str) -> Result<&'static str, UnknownPlugin> {
    if text.is_empty() { Ok("") } else { plugin_name(text.trim()) }
}

/// The namespace of the pod that this runs in, else `kube-system`.
pub(crate) fn own_namespace() -> String {
    let mounted = std::fs::read_to_string("/var/run/secrets/kubernetes.io/serviceaccount/namespace");
    mounted.map_or_else(|_| "kube-system".to_owned(), |name| name.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_named_by_a_dns_label() {
        for text in ["kube-system", &"a".repeat(63)] {
            assert_eq!(namespace(text).as_deref(), Ok(text));
        }
        for text in ["", "Shop", "a.b", "-a", &"a".repeat(64)] {
            assert!(namespace(text).unwrap_err().contains("up to 63"), "{text}");
        }
    }

    #[test]
    fn durations_read_as_kubernetes_flags_do() {
        for (text, millis) in [("0", 0), ("0s", 0), ("500ms", 500), ("1.5s", 1500), ("1h30m", 5_400_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "-1s", "soon", "99999999h"] {
            assert!(duration(text).unwrap_err().contains("such as 500ms"), "{text}");
        }
    }
}
