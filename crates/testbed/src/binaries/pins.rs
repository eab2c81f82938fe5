//! The exact conda-forge packages that we run.

use std::fmt;
use std::str::FromStr;

use super::fetch::Package;
use super::{Binary, FetchError, RELEASE_VARIABLE};

/// A pinned Kubernetes release. It parses from `1.30` or `1.30.3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    version: &'static str,
    build: &'static str,
    server_sha256: &'static str,
    client_sha256: &'static str,
}

/// Newest first.
const RELEASES: [Release; 5] = [
    Release {
        version: "1.34.3",
        build: "h6950dcc_0",
        server_sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        client_sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    },
    Release {
        version: "1.33.4",
        build: "hc050d84_0",
        server_sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
        client_sha256: "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
    },
    Release {
        version: "1.32.3",
        build: "h6d84b8b_0",
        server_sha256: "2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d",
        client_sha256: "387729132844fb0c71fce73adeb1502a05d52b1ec94299d3794b7d842e96cc0c",
    },
    Release {
        version: "1.31.4",
        build: "h6d84b8b_0",
        server_sha256: "ff4ff75dcfa1b8642d89129c31eca5b10898364553d1e4a8815766a5e8a636f8",
        client_sha256: "88cc0f8eec6115f9139d5d30ebad3f3e1c67480bb327ace3e45e1853258b5a56",
    },
    Release {
        version: "1.30.3",
        build: "haa56f51_0",
        server_sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
        client_sha256: "88b0ac855600f255ae60a4c58a11ceee2258e520e3f9d2a90dead86ffe89f1a5",
    },
];

impl Release {
    /// The default.
    pub const NEWEST: Self = RELEASES[0];

    /// The release that `BERTH_TEST_KUBERNETES` names, or else the newest.
    pub fn selected() -> Result<Self, FetchError> {
        match std::env::var(RELEASE_VARIABLE) {
            Ok(version) if !version.is_empty() => version.parse(),
            _ => Ok(Self::NEWEST),
        }
    }

    pub(super) fn package(self, binary: Binary) -> Package<'static> {
        let Self { version, build, .. } = self;
        let (file, sha256) = match binary {
            Binary::ApiServer | Binary::ControllerManager | Binary::Scheduler => {
                (format!("kubernetes-server-{version}-{build}.conda"), self.server_sha256)
            }
            Binary::Kubectl => (format!("kubernetes-client-{version}-{build}.conda"), self.client_sha256),
            Binary::Etcd => (
                "etcd-3.4.16-ha8f183a_0.tar.bz2".into(),
                "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
            ),
            Binary::Opa => (
                "opa-1.17.0-hfc2019e_0.conda".into(),
                "e3ce2cdba5e28141de81e466294c083f4e2266ebff2c50ebc7e9e4bd6cc235b6",
            ),
            Binary::Kubelet | Binary::Kubeadm => (
                "kubernetes-node-1.34.3-h6950dcc_0.conda".into(),
                "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
            ),
            Binary::CargoDeny => (
                "cargo-deny-0.19.0-hb17b654_0.conda".into(),
                "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
            ),
            Binary::Helm => (
                "kubernetes-helm-4.2.0-h519d9b9_0.conda".into(),
                "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
            ),
        };
        Package { file, sha256 }
    }
}

impl FromStr for Release {
    type Err = FetchError;

    fn from_str(text: &str) -> Result<Self, FetchError> {
        let wanted = text.strip_prefix('v').unwrap_or(text);
        let named = |version: &str| version == wanted || version.rsplit_once('.').is_some_and(|it| it.0 == wanted);
        RELEASES.into_iter().find(|release| named(release.version)).ok_or_else(|| FetchError::UnknownRelease {
            wanted: text.to_owned(),
            known: RELEASES.map(|release| release.version).join(", "),
        })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_named_by_its_minor_or_full_version() {
        for text in ["1.30", "1.30.3", "v1.30"] {
            assert_eq!(text.parse::<Release>().unwrap().to_string(), "1.30.3");
        }
        for text in ["1.3", "1", "1.30.4", ""] {
            let error = text.parse::<Release>().unwrap_err().to_string();
            assert!(error.contains("choose one of 1.34.3, 1.33.4"), "{error}");
        }
    }
}
