//! Tar files whose bytes depend only on what is put in them.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

pub(crate) const PLAIN: u32 = 0o644;
pub(crate) const EXECUTABLE: u32 = 0o755;

/// Every entry belongs to root and dates from 1970. The folders above an entry are added for it.
pub(crate) struct Archive<W: Write> {
    tar: tar::Builder<W>,
    folders: BTreeSet<PathBuf>,
}

impl<W: Write> Archive<W> {
    pub(crate) fn new(writer: W) -> Self {
        Self { tar: tar::Builder::new(writer), folders: BTreeSet::new() }
    }

    pub(crate) fn file(&mut self, path: impl AsRef<Path>, mode: u32, contents: &[u8]) -> io::Result<()> {
        let mut header = self.prepare(path.as_ref(), EntryType::Regular, mode)?;
        header.set_size(contents.len() as u64);
        self.tar.append_data(&mut header, path, contents)
    }

    pub(crate) fn finish(self) -> io::Result<W> {
        self.tar.into_inner()
    }

    fn prepare(&mut self, path: &Path, kind: EntryType, mode: u32) -> io::Result<Header> {
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty())
            && self.folders.insert(folder.to_owned())
        {
            let mut header = self.prepare(folder, EntryType::Directory, EXECUTABLE)?;
            self.tar.append_data(&mut header, folder, io::empty())?;
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(0);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        Ok(header)
    }
}

/// In lower-case hexadecimal.
pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold(String::new(), |mut hex, byte| {
        _ = write!(hex, "{byte:02x}");
        hex
    })
}
