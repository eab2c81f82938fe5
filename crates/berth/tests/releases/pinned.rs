//! One release's folder of fixtures.

use std::fs;
use std::path::{Path, PathBuf};

use berth_testbed::*;
use serde::Deserialize;

use crate::compare::{Difference, differences};
use crate::{fields, items};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases/pinned");
const CORRECTIONS: &str = "corrections.yaml";

/// An intended departure from a release. Recorded files are never edited, so that each departure has its reason.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Correction {
    file: String,
    /// A JSON pointer into the file.
    path: String,
    /// Today's value. Null withdraws the promise.
    now: Value,
    reason: String,
}

pub(crate) struct Pinned {
    pub(crate) folder: PathBuf,
}

impl Pinned {
    pub(crate) fn all() -> Vec<Self> {
        let all: Vec<_> = fs::read_dir(ROOT).unwrap().map(|entry| Self { folder: entry.unwrap().path() }).collect();
        assert!(!all.is_empty(), "no release is pinned in {ROOT}");
        all
    }

    pub(crate) fn create(name: &str) -> Self {
        let folder = Path::new(ROOT).join(name);
        assert!(!folder.exists(), "{name} is pinned already: to record it again, remove {}", folder.display());
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(CORRECTIONS), "# Intended changes since this release: see CONTRIBUTING.md.\n").unwrap();
        Self { folder }
    }

    pub(crate) fn name(&self) -> &str {
        self.folder.file_name().unwrap().to_str().unwrap()
    }

    /// Writes JSON, with each value that is nested `depth` deep on one line.
    pub(crate) fn write(&self, file: &str, depth: usize, value: &Value) {
        fs::write(self.folder.join(file), layout(value, depth, "") + "\n").unwrap();
    }

    /// A file as it was recorded.
    pub(crate) fn read(&self, file: &str) -> Value {
        serde_json::from_slice(&fs::read(self.folder.join(file)).unwrap()).unwrap()
    }

    /// A file with its corrections applied.
    pub(crate) fn promised(&self, file: &str) -> Value {
        let text = fs::read_to_string(self.folder.join(CORRECTIONS)).unwrap();
        let corrections: Option<Vec<Correction>> = serde_saphyr::from_str(&text).unwrap();
        let mut promised = self.read(file);
        for Correction { file: corrected, path, now, reason } in corrections.into_iter().flatten() {
            assert!(self.folder.join(&corrected).exists(), "a correction names {corrected}, which is not pinned");
            assert!(!reason.trim().is_empty(), "the correction of {path} has no reason");
            if corrected == file {
                *promised.pointer_mut(&path).unwrap_or_else(|| panic!("{file} has no {path} to correct")) = now;
            }
        }
        promised
    }

    /// Asserts that `today` has every field and value that `file` promises.
    #[track_caller]
    pub(crate) fn assert_kept(&self, file: &str, today: &Value) {
        self.assert_none(file, &differences(&self.promised(file), today));
    }

    /// Fails with the corrections that would allow these differences.
    #[track_caller]
    pub(crate) fn assert_none(&self, file: &str, differences: &[Difference]) {
        let entry = |Difference { path, was, now }: &Difference| {
            format!("- file: {file}\n  path: {}\n  now: {now} # It was {was}\n  reason:\n", json!(path))
        };
        assert!(
            differences.is_empty(),
            "Berth departs from release {}. Where that is intended, add the entry to its {CORRECTIONS}:\n{}",
            self.name(),
            differences.iter().map(entry).collect::<String>()
        );
    }
}

fn layout(value: &Value, depth: usize, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    let child = |value| layout(value, depth - 1, &deeper);
    let (open, lines, close): (_, Vec<_>, _) = match value {
        Value::Array(list) if depth > 0 && !list.is_empty() => ('[', items(value).map(child).collect(), ']'),
        Value::Object(map) if depth > 0 && !map.is_empty() => {
            ('{', fields(value).map(|(key, value)| format!("{}: {}", json!(key), child(value))).collect(), '}')
        }
        _ => return value.to_string(),
    };
    format!("{open}\n{deeper}{}\n{indent}{close}", lines.join(&format!(",\n{deeper}")))
}
