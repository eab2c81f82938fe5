//! Folders and ports that a test has to itself.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::watchdog;

/// A private, temporary folder. It goes when dropped, or when the process is killed.
#[derive(Debug)]
pub struct Scratch(TempDir);

impl Scratch {
    /// Makes an empty folder.
    #[expect(clippy::new_without_default, reason = "a default should not touch the disk")]
    pub fn new() -> Self {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("s").permissions(private).tempdir_in(watchdog::folder());
        Self(folder.expect("cannot make a scratch folder"))
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file, with any folders above it, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, contents));
        written.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }
}

/// A loopback TCP port that is kept free for a server until this is dropped, across restarts of that server too.
///
/// It lies below the range that the kernel gives to outgoing connections. Holding the UDP port of the same number
/// keeps other test beds away from it, in any process.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    /// Finds and reserves a port.
    pub fn reserve() -> Self {
        let attempt = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(12_000..30_000)));
            let claim = UdpSocket::bind(address).ok()?;
            // Bound but never listening, so a copy in a child that is just being forked is in nobody's way.
            let trial = TcpSocket::new_v4().ok()?;
            trial.set_reuseaddr(true).and_then(|()| trial.bind(address)).ok()?;
            Some(Self { address, _claim: claim })
        };
        (0..1000).find_map(attempt).expect("no loopback port is free")
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub(crate) async fn listen(&self) -> tokio::net::TcpListener {
        tokio::net::TcpListener::bind(self.address()).await.expect("cannot listen on a reserved port")
    }
}
