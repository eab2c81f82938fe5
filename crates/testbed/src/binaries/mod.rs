//! The pinned programs, and where they come from.

mod fetch;
mod pins;

use std::path::{Path, PathBuf};

pub use fetch::FetchError;
pub use pins::Release;

use crate::Program;

/// Names the Kubernetes release that tests run on.
pub const RELEASE_VARIABLE: &str = "BERTH_TEST_KUBERNETES";

/// A program that the test bed can fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kube-scheduler`
    Scheduler,
    /// `kubectl`, of the same release as the API server.
    Kubectl,
    /// `helm`
    Helm,
    /// `opa`, the benchmarks' peer for the webhook.
    Opa,
    /// `kubelet`, of the newest release only.
    Kubelet,
    /// `kubeadm`, likewise.
    Kubeadm,
    /// `cargo-deny`
    CargoDeny,
}

impl Binary {
    /// Every program that the tests need.
    pub const ALL: [Self; 6] =
        [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Kubectl, Self::Helm];

    /// Those that only other tasks need.
    const OTHERS: [Self; 4] = [Self::Opa, Self::Kubelet, Self::Kubeadm, Self::CargoDeny];

    /// The executable's file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Opa => "opa",
            Self::Kubelet => "kubelet",
            Self::Kubeadm => "kubeadm",
            Self::CargoDeny => "cargo-deny",
        }
    }

    /// Finds the program in `KUBEBUILDER_ASSETS` or the cache, and downloads it if it is in neither.
    pub fn fetch(self, release: Release) -> Result<PathBuf, FetchError> {
        if let Some(assets) = variable("KUBEBUILDER_ASSETS")
            && let Some(path) = self.among(&assets)?
        {
            return Ok(path);
        }
        let package = release.package(self);
        let url = package.url(std::env::consts::OS, std::env::consts::ARCH, self)?;
        Ok(package.install(&url, &cache()?, self)?.join(self.name()))
    }

    /// A command line for the program of the selected release. Panics if that cannot be had.
    pub fn program(self) -> Program {
        let path = Release::selected().and_then(|release| self.fetch(release));
        Program::new(path.unwrap_or_else(|error| panic!("{error}")))
    }

    /// An envtest folder holds no scheduler, controller manager or Helm, so only the API server must be there.
    fn among(self, assets: &Path) -> Result<Option<PathBuf>, FetchError> {
        if !assets.join(Self::ApiServer.name()).is_file() {
            return Err(FetchError::Assets(assets.to_owned()));
        }
        Ok(Some(assets.join(self.name())).filter(|path| path.is_file()))
    }
}

fn cache() -> Result<PathBuf, FetchError> {
    let base = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.ok_or(FetchError::NoCache)?.join("berth/testbed"))
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scratch;

    #[test]
    fn an_assets_folder_supplies_what_it_holds_and_must_hold_the_api_server() {
        let assets = Scratch::new();
        let error = Binary::Etcd.among(assets.path()).unwrap_err().to_string();
        assert!(error.contains("KUBEBUILDER_ASSETS") && error.contains("no kube-apiserver"), "{error}");

        let server = assets.write("kube-apiserver", "");
        assert_eq!(Binary::ApiServer.among(assets.path()).unwrap(), Some(server));
        assert_eq!(Binary::Scheduler.among(assets.path()).unwrap(), None);
    }
}
