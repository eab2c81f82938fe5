//! Writes the rendered files into a folder that may hold other people's.
//!
//! Nothing changes until every file is safely on disk under a temporary name. The top file moves
//! into place after the files that it names, and stale ones go last, so a server that starts at
//! any moment finds every file, and each of them whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use berth_manifest::{Cause, Error, Location};
use tempfile::NamedTempFile;

use super::{MARKER, RenderedFile, file_name};
use crate::Plugin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owner {
    Nobody,
    Berth,
    Other,
}

/// Makes `folder` hold `files`, and removes what an earlier run wrote for plugins that are now off.
pub fn write_folder(folder: &Path, files: &[RenderedFile]) -> Result<(), Error> {
    fs::create_dir_all(folder).map_err(at(folder))?;
    let mut staged = Vec::new();
    for file in files {
        let path = folder.join(&file.name);
        let owner = owner(&path).map_err(at(&path))?;
        if owner == Owner::Other {
            let message = "not written by berth, so nothing was changed; move it away, or use another folder";
            return Err(at(&path)(Cause::Invalid(message.to_owned())));
        }
        staged.push((stage(folder, &file.text).map_err(at(&path))?, path, owner));
    }
    for (temporary, path, owner) in staged {
        let moved = if owner == Owner::Berth { temporary.persist(&path) } else { temporary.persist_noclobber(&path) };
        moved.map_err(|refusal| at(&path)(refusal.error))?;
    }
    #[cfg(unix)]
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder))?;

    for name in Plugin::ALL.map(file_name).iter().filter(|name| files.iter().all(|file| file.name != **name)) {
        let path = folder.join(name);
        if owner(&path).is_ok_and(|owner| owner == Owner::Berth) {
            fs::remove_file(&path).map_err(at(&path))?;
        }
    }
    Ok(())
}

fn at<C: Into<Cause>>(path: &Path) -> impl Fn(C) -> Error {
    |cause| Location::file(path.to_string_lossy()).error(cause)
}

/// A link is never ours, whatever it points to.
fn owner(path: &Path) -> io::Result<Owner> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Owner::Nobody),
        Ok(metadata) if !metadata.is_file() => return Ok(Owner::Other),
        other => other?,
    };
    let mut start = Vec::new();
    File::open(path)?.take(MARKER.len() as u64).read_to_end(&mut start)?;
    Ok(if start == MARKER.as_bytes() { Owner::Berth } else { Owner::Other })
}

fn stage(folder: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut temporary = tempfile::Builder::new().prefix(".berth-").tempfile_in(folder)?;
    temporary.write_all(text.as_bytes())?;
    // Set after creation, so that the umask has no say.
    #[cfg(unix)]
    temporary.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o640))?;
    temporary.as_file().sync_all()?;
    Ok(temporary)
}
