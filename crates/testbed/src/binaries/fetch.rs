//! Downloads a package, checks it, and unpacks its programs into the cache.
//!
//! Each program appears by one rename, so a program that exists is complete and was checked.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

use super::Binary;

/// Several times the largest pinned package.
const MAX_PACKAGE_BYTES: u64 = 512 << 20;

/// Why a program cannot be had.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it all")]
pub enum FetchError {
    #[error("Kubernetes {wanted:?} is not pinned: choose one of {known}")]
    UnknownRelease { wanted: String, known: String },
    #[error(
        "the test bed has binaries for Linux on x86_64 only, and this is {platform}: \
         set KUBEBUILDER_ASSETS to a folder that holds {program}"
    )]
    UnsupportedPlatform { platform: String, program: &'static str },
    #[error("KUBEBUILDER_ASSETS names {}, which holds no kube-apiserver: correct it or unset it", .0.display())]
    Assets(PathBuf),
    #[error("there is no folder to keep the binaries in: set HOME or XDG_CACHE_HOME")]
    NoCache,
    #[error("cannot download {url}: {cause}. Check the network, or set KUBEBUILDER_ASSETS to a folder of binaries")]
    Unreachable { url: String, cause: String },
    #[error("the download of {file} was interrupted after {bytes} bytes: {cause}. Nothing was kept; run again")]
    Interrupted { file: String, bytes: usize, cause: io::Error },
    #[error("{file} has SHA-256 {found}, not the pinned {pinned}. Nothing was kept")]
    WrongHash { file: String, found: String, pinned: String },
    #[error("cannot unpack into {}: {cause}", .folder.display())]
    Cache { folder: PathBuf, cause: io::Error },
}

pub(super) struct Package<'a> {
    pub(super) file: String,
    pub(super) sha256: &'a str,
}

impl Package<'_> {
    pub(super) fn url(&self, os: &str, arch: &str, wanted: Binary) -> Result<String, FetchError> {
        if (os, arch) != ("linux", "x86_64") {
            return Err(FetchError::UnsupportedPlatform {
                platform: format!("{os} on {arch}"),
                program: wanted.name(),
            });
        }
        let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir("/".into()));
        Ok(format!("{}{}", channel.platform_url(Subdir::Linux64), self.file))
    }

    /// Returns the folder that holds the package's programs.
    pub(super) fn install(&self, url: &str, cache: &Path, wanted: Binary) -> Result<PathBuf, FetchError> {
        let name = self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let folder = cache.join(name);
        // An older test bed may have unpacked fewer of them.
        let is_installed = || folder.join(wanted.name()).is_file();
        if is_installed() {
            return Ok(folder);
        }
        let failed = |cause| FetchError::Cache { folder: cache.to_owned(), cause };
        fs::create_dir_all(cache).map_err(failed)?;
        let lock = File::create(cache.join(format!("{name}.lock"))).map_err(failed)?;
        lock.lock().map_err(failed)?;
        // Whoever held the lock may have done the work.
        if !is_installed() {
            let archive = self.download(url)?;
            let partial = cache.join(format!("{name}.partial"));
            self.unpack(&archive, &partial).and_then(|()| move_programs(&partial, &folder)).map_err(failed)?;
        }
        Ok(folder)
    }

    fn download(&self, url: &str) -> Result<Vec<u8>, FetchError> {
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_recv_response(Some(Duration::from_mins(5)))
            .timeout_recv_body(Some(Duration::from_mins(30)))
            .build()
            .new_agent();
        let unreachable = |error: ureq::Error| FetchError::Unreachable { url: url.into(), cause: error.to_string() };
        let body = agent.get(url).call().map_err(unreachable)?.into_body();

        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left").expect("it is valid");
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
        eprintln!("Downloading {}", self.file);
        let mut archive = Vec::new();
        let read = bar.wrap_read(body.into_reader().take(MAX_PACKAGE_BYTES)).read_to_end(&mut archive);
        bar.finish_and_clear();
        read.map_err(|cause| FetchError::Interrupted { file: self.file.clone(), bytes: archive.len(), cause })?;

        let found = sha256(&archive);
        if found != self.sha256 {
            return Err(FetchError::WrongHash { file: self.file.clone(), found, pinned: self.sha256.into() });
        }
        Ok(archive)
    }

    fn unpack(&self, archive: &[u8], folder: &Path) -> io::Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        match self.file.strip_suffix(".conda") {
            Some(name) => {
                let mut zip = zip::ZipArchive::new(Cursor::new(archive))?;
                unpack_programs(zstd::Decoder::new(zip.by_name(&format!("pkg-{name}.tar.zst"))?)?, folder)
            }
            None => unpack_programs(bzip2::read::BzDecoder::new(archive), folder),
        }
    }
}

fn move_programs(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for program in fs::read_dir(from)? {
        let name = program?.file_name();
        fs::rename(from.join(&name), to.join(&name))?;
    }
    fs::remove_dir(from)
}

fn unpack_programs(tar: impl Read, folder: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let mut known = Binary::ALL.into_iter().chain(Binary::OTHERS);
        if let Some(binary) = known.find(|binary| path == Path::new("bin").join(binary.name())) {
            entry.unpack(folder.join(binary.name()))?;
        }
    }
    Ok(())
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::{Port, Scratch};

    fn archive() -> Vec<u8> {
        let mut tar = tar::Builder::new(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_size(7);
        header.set_mode(0o755);
        tar.append_data(&mut header, "bin/etcd", &b"program"[..]).unwrap();
        tar.into_inner().unwrap().finish().unwrap()
    }

    /// Answers one request, promising `length` bytes and sending `body`.
    fn serve_once(body: &[u8], length: usize) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/etcd.tar.bz2", listener.local_addr().unwrap());
        let reply = [format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n").as_bytes(), body].concat();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(&reply).unwrap();
        });
        url
    }

    fn package(sha256: &str) -> Package<'_> {
        Package { file: "etcd.tar.bz2".into(), sha256 }
    }

    #[test]
    fn concurrent_installs_share_one_download_and_clear_what_a_killed_one_left() {
        let (cache, archive) = (Scratch::new(), archive());
        let (hash, url) = (sha256(&archive), serve_once(&archive, archive.len()));
        cache.write("etcd.partial/leftover", "");
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let folder = package(&hash).install(&url, cache.path(), Binary::Etcd).unwrap();
                    assert_eq!(fs::read(folder.join("etcd")).unwrap(), b"program");
                    assert!(!folder.join("leftover").exists());
                });
            }
        });
    }

    #[test]
    fn a_failed_download_names_its_cause_and_the_next_one_succeeds() {
        let (cache, archive, closed) = (Scratch::new(), archive(), Port::reserve());
        let hash = sha256(&archive);
        for (url, cause) in [
            (serve_once(&archive[..10], archive.len()), "was interrupted after 10 bytes"),
            (serve_once(b"other", 5), "not the pinned"),
            (format!("http://{}/", closed.address()), "cannot download"),
        ] {
            let error = package(&hash).install(&url, cache.path(), Binary::Etcd).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert!(!cache.path().join("etcd").exists());
        }
        let folder = package(&hash).install(&serve_once(&archive, archive.len()), cache.path(), Binary::Etcd).unwrap();
        assert!(folder.join("etcd").is_file());
    }

    #[test]
    fn an_unsupported_platform_is_told_what_to_set() {
        let error = package("").url("macos", "aarch64", Binary::Etcd).unwrap_err().to_string();
        assert!(error.contains("macos on aarch64: set KUBEBUILDER_ASSETS to a folder that holds etcd"), "{error}");
    }
}
