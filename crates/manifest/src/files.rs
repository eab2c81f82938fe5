//! Turns the arguments of `-f` into a list of files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{Cause, Dialect, Error, Location};

/// Whether a folder stands for the folders inside it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subfolders {
    /// As `kubectl -f`.
    Skip,
    /// As `kubectl -R -f`.
    Read,
}

/// Replaces each folder by its `.yaml`, `.yml` and `.json` files, sorted by name.
///
/// Hidden entries are left out, as are links to folders, which could loop. Any other argument,
/// `-` included, is kept for [`Source::read`](crate::Source::read).
pub fn files(arguments: &[PathBuf], subfolders: Subfolders) -> Result<Vec<PathBuf>, Error> {
    files_of(Dialect::Kubernetes, arguments, subfolders)
}

/// As [`files`], but Ansible also reads a file that has no extension.
pub fn files_of(dialect: Dialect, arguments: &[PathBuf], subfolders: Subfolders) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for argument in arguments {
        if is_stdin(argument) || !argument.is_dir() {
            files.push(argument.clone());
            continue;
        }
        let before = files.len();
        walk(dialect, argument, subfolders, &mut files)?;
        if files.len() == before {
            return Err(Location::file(argument.to_string_lossy()).error(Cause::EmptyFolder));
        }
    }
    Ok(files)
}

/// Whether `path` is `-`, which stands for standard input.
pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn walk(dialect: Dialect, folder: &Path, subfolders: Subfolders, files: &mut Vec<PathBuf>) -> Result<(), Error> {
    let mut paths = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>())
        .map_err(|error| Location::file(folder.to_string_lossy()).error(error))?;
    paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    for path in paths {
        if path.is_dir() {
            if subfolders == Subfolders::Read && !path.is_symlink() {
                walk(dialect, &path, subfolders, files)?;
            }
        } else if is_input(dialect, &path) {
            files.push(path);
        }
    }
    Ok(())
}

fn is_input(dialect: Dialect, path: &Path) -> bool {
    match path.extension() {
        Some(extension) => ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)),
        None => dialect == Dialect::Ansible && !path.as_os_str().as_encoded_bytes().ends_with(b"~"),
    }
}
