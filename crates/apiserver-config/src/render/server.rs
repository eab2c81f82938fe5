//! The flags and mounts that make kube-apiserver use the rendered files.

use std::path::{Path, PathBuf};

use berth_manifest::{printable, yaml};
use serde::Serialize;

use super::variables::Variables;
use super::{Diagnostic, TOP_FILE};
use crate::EnabledPlugins;
use crate::mounts::clean;
use crate::reference::{NO_FILE, Reference, Target};

const VOLUME: &str = "admission-controls";

/// The two paths of the folder. Each defaults to `admission-controls` in `kube_config_dir`.
#[derive(Clone, Debug, Default)]
pub struct Folders {
    /// On the control-plane node.
    pub host: Option<PathBuf>,
    /// In the API server's container.
    pub container: Option<PathBuf>,
}

/// The `apiServer` section of kubeadm's `ClusterConfiguration`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerSetup {
    extra_args: Vec<Argument>,
    extra_volumes: Vec<Volume>,
}

#[derive(Debug, Serialize)]
struct Argument {
    name: &'static str,
    value: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: PathBuf,
    mount_path: PathBuf,
    read_only: bool,
    path_type: PathType,
}

#[derive(Debug, Serialize)]
enum PathType {
    Directory,
    File,
}

impl ServerSetup {
    pub(super) fn new(
        enabled: &EnabledPlugins,
        folders: &Folders,
        variables: &Variables<'_>,
        references: &[Reference],
    ) -> Result<Self, Diagnostic> {
        let folder = |given: &Option<PathBuf>| given.clone().map_or_else(|| default_folder(variables), Ok);
        // The kubelet refuses a pod whose hostPath holds `..`, and this pod is the API server.
        let (host, container) = (clean(&folder(&folders.host)?), clean(&folder(&folders.container)?));
        let arguments = [
            ("enable-admission-plugins", enabled.enable.as_deref().unwrap_or_default().join(",")),
            ("disable-admission-plugins", enabled.disabled().join(",")),
            ("admission-control-config-file", container.join(TOP_FILE).to_string_lossy().into_owned()),
        ];
        let mut setup = Self {
            extra_args: (arguments.into_iter().filter(|(_, value)| !value.is_empty()))
                .map(|(name, value)| Argument { name, value })
                .collect(),
            extra_volumes: Vec::new(),
        };
        setup.mount(host, container, PathType::Directory);
        for Reference { target, path, .. } in references {
            let path = clean(path);
            if path != Path::new(NO_FILE) && !setup.extra_volumes.iter().any(|v| path.starts_with(&v.mount_path)) {
                let path_type = if *target == Target::Manifests { PathType::Directory } else { PathType::File };
                setup.mount(path.clone(), path, path_type);
            }
        }
        Ok(setup)
    }

    fn mount(&mut self, host_path: PathBuf, mount_path: PathBuf, path_type: PathType) {
        let name = match self.extra_volumes.len() {
            0 => VOLUME.to_owned(),
            earlier => format!("{VOLUME}-{}", earlier + 1),
        };
        self.extra_volumes.push(Volume { name, host_path, mount_path, read_only: true, path_type });
    }

    /// YAML to merge into kubeadm's configuration, under comments that give the plain flags.
    pub fn to_yaml(&self) -> Result<String, serde_json::Error> {
        #[derive(Serialize)]
        struct ClusterConfiguration<'a> {
            #[serde(rename = "apiServer")]
            api_server: &'a ServerSetup,
        }

        let mut comments = vec!["kube-apiserver flags, with the path inside its container:".to_owned()];
        comments.extend(self.extra_args.iter().map(|Argument { name, value }| format!("  --{name}={value}")));
        comments.push("The same for kubeadm's ClusterConfiguration (kubeadm.k8s.io/v1beta4), with the mounts.".into());
        let mut text: String = comments.iter().flat_map(|line| ["# ".into(), printable(line), "\n".into()]).collect();
        text.push_str(&yaml::to_string(&ClusterConfiguration { api_server: self })?);
        Ok(text)
    }
}

fn default_folder(variables: &Variables<'_>) -> Result<PathBuf, Diagnostic> {
    match variables.text("kube_config_dir")? {
        None => Ok(Path::new("/etc/kubernetes").join(VOLUME)),
        Some((_, folder)) if folder.starts_with('/') => Ok(Path::new(&folder).join(VOLUME)),
        Some((value, _)) => Err(value.diagnostic("expected an absolute path")),
    }
}
