//! The API server's admission configuration: read, checked and rendered.
//!
//! One pass reads a file and those that it names, and notes every [`Finding`] on the way. [`load`]
//! and [`check`] are two views of that pass, and [`render`] puts its own output through it. What a
//! finding does to kube-apiserver and what it does to Berth are separate questions: the server
//! starts with a node selector file that it cannot parse and enforces nothing, where [`load`] refuses.
//!
//! What is said of kube-apiserver is tested against 1.34. Other releases differ as [`Version`] and the list of plugins say.

mod file;
mod finding;
mod mounts;
mod plugin;
mod plugins;
mod reference;
pub mod render;
mod schema;
mod top_file;
mod version;

use std::path::{Path, PathBuf};

use berth_manifest::Error;
use berth_placement::admission::ClusterConfig;

pub use finding::{Finding, Severity};
pub use mounts::Mount;
pub use plugin::{EnabledPlugins, FlagError, Plugin, UnknownPlugin, plugin_name};
pub use version::Version;

use self::finding::{Findings, Impact};
use self::mounts::FileSystem;
use self::reference::Reference;
use self::top_file::Scope;

/// The outcome of [`load`].
#[derive(Debug)]
pub struct Loaded {
    /// The placement settings, or the first fault that makes them unusable.
    pub config: Result<ClusterConfig, Error>,
    /// Every file that was read or tried, even after a fault. Only a change to one can change the outcome.
    pub files: Vec<PathBuf>,
    /// What is usable but probably not meant.
    pub warnings: Vec<Finding>,
}

/// What has been found while reading.
#[derive(Debug, Default)]
struct Collected {
    version: Version,
    config: ClusterConfig,
    files: Vec<PathBuf>,
    references: Vec<Reference>,
    findings: Findings,
}

impl Collected {
    fn for_version(version: Version) -> Self {
        Self { version, ..Self::default() }
    }
}

/// Reads the settings of PodNodeSelector and PodTolerationRestriction, passing over other plugins.
pub fn load(path: &Path) -> Loaded {
    load_mounted(path, &[])
}

/// As [`load`], for files that name each other by their paths in a container with these `mounts`.
pub fn load_mounted(path: &Path, mounts: &[Mount]) -> Loaded {
    let mut collected = Collected { files: vec![path.to_owned()], ..Collected::default() };
    let read = top_file::read(&FileSystem::new(path, mounts), Scope::Placement, &mut collected);
    let (mut config, mut warnings) = (read.map(|()| collected.config), Vec::new());
    for (impact, finding) in collected.findings.into_list() {
        if impact.stops_berth() && config.is_ok() {
            config = Err(finding.into());
        } else if impact == Impact::Misleading {
            warnings.push(finding);
        }
    }
    Loaded { config, files: collected.files, warnings }
}

/// Says what kube-apiserver would make of the file, by file and line. It starts unless a finding is an error.
///
/// With `mounts`, the server is in a container and sees only those. The error is for a file that cannot be opened.
pub fn check(path: &Path, enabled: &EnabledPlugins, mounts: &[Mount]) -> Result<Vec<Finding>, Error> {
    let (file_system, mut collected) = (FileSystem::new(path, mounts), Collected::for_version(enabled.version));
    top_file::read(&file_system, Scope::Server(enabled), &mut collected)?;
    for reference in &collected.references {
        reference.follow(&file_system, &mut collected.findings);
    }
    let mut findings: Vec<_> = collected.findings.into_list().into_iter().map(|(_, finding)| finding).collect();
    findings.sort_by(|a, b| (&a.location, &a.message).cmp(&(&b.location, &b.message)));
    findings.dedup();
    Ok(findings)
}

#[cfg(test)]
mod tests;
