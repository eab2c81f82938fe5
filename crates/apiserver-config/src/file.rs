//! One configuration file, and the ways of saving it that kube-apiserver trips over.

use std::path::Path;
use std::sync::Arc;

use berth_manifest::{Dialect, Error, Location, MAX_SETTINGS_BYTES, Node, Source};

use crate::finding::{Findings, Impact};
use crate::schema::Decoder;

const ONLY_THE_FIRST: &str = "only the first document of the file is read";

/// A file's bytes, not yet known to be text.
pub(crate) struct File {
    name: Arc<str>,
    bytes: Vec<u8>,
}

/// A file that holds a document.
pub(crate) struct Parsed<'a> {
    file: &'a File,
    text: String,
    source: Source,
}

impl File {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        berth_manifest::text::read(path, MAX_SETTINGS_BYTES).map(|(name, bytes)| Self { name, bytes })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(crate) fn location(&self) -> Location {
        Location::file(Arc::clone(&self.name))
    }

    /// Like kube-apiserver, this survives a syntax error after the first document.
    pub(crate) fn parse(&self, findings: &mut Findings) -> Result<Parsed<'_>, Error> {
        let text = berth_manifest::text::decode(&self.name, self.bytes.clone())?;
        let parse = |text: &str| Source::parse_as(Arc::clone(&self.name), text.into(), Dialect::Kubernetes);
        let source = parse(&text).or_else(|error| {
            let separator = separators(&text).take_while(|(line, _)| Some(*line) <= error.location.line).last();
            match separator.map(|(_, offset)| parse(&text[..offset])) {
                Some(Ok(first)) if first.documents().next().is_some() => {
                    findings.add_at(Impact::Broken, error.location, format!("{ONLY_THE_FIRST}; {}", error.cause));
                    Ok(first)
                }
                _ => Err(error),
            }
        })?;
        Ok(Parsed { file: self, text, source })
    }

    fn at_line(&self, line: usize) -> Location {
        Location::at(&self.name, line, 1)
    }
}

impl Parsed<'_> {
    /// The first document that holds something.
    pub(crate) fn document(&self) -> Option<Node<'_>> {
        self.source.documents().next()
    }

    /// Notes what `decoder` makes of the file's form, as opposed to its fields.
    pub(crate) fn check_encoding_and_documents(&self, decoder: Decoder, findings: &mut Findings) {
        if let Some(second) = self.source.documents().nth(1) {
            if decoder.is_versioned() && self.source.was_json() {
                findings.add(Impact::Fatal, second, "the file must hold one JSON object, and this is a second");
            } else {
                findings.add(Impact::Broken, second, ONLY_THE_FIRST);
            }
        }
        for (duplicate, location) in self.source.duplicate_keys() {
            let (impact, consequence) = decoder.duplicate_key();
            if !duplicate.merged {
                findings.add_at(impact, location, format!("{} {consequence}", duplicate.key));
            } else if decoder == Decoder::Strict {
                let message = format!("{} is also merged in by `<<`, which counts as setting it twice", duplicate.key);
                findings.add_at(Impact::Unreadable, location, message);
            }
        }
        let read_error = if decoder.is_versioned() { self.versioned_error() } else { self.unversioned_error() };
        match read_error {
            Some((line, cause)) if decoder == Decoder::Silent => {
                let message = format!("kube-apiserver silently ignores every setting in this file: {cause}");
                findings.add_at(Impact::Misleading, self.file.at_line(line), message);
            }
            Some((line, cause)) => {
                let message = format!("kube-apiserver cannot read this file: {cause}");
                findings.add_at(Impact::Unreadable, self.file.at_line(line), message);
            }
            None => {}
        }
    }

    fn versioned_error(&self) -> Option<(usize, &'static str)> {
        let bytes = &self.file.bytes[..];
        if bytes.contains(&0) && !matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            Some((1, "it is UTF-16 without a byte order mark; save it as UTF-8"))
        } else if bytes.trim_ascii_start().starts_with(b"{") && !self.source.was_json() {
            Some((1, "it starts with `{`, so it must be strict JSON"))
        } else if self.source.starts_empty() {
            Some((self.opening_separator().unwrap_or(1), "its first document is empty; remove this line"))
        } else {
            None
        }
    }

    /// This decoder cuts the bytes into lines and documents before it knows their encoding or meaning.
    fn unversioned_error(&self) -> Option<(usize, &'static str)> {
        match self.file.bytes[..] {
            [0xfe, 0xff, .., 0, b'\n'] if !self.source.starts_empty() => None,
            ref bytes if bytes.contains(&0) => Some((1, "it is UTF-16; save it as UTF-8")),
            _ => self.opening_separator().filter(|line| *line > 1).map(|line| {
                (line, "it reads only what is above this `---`, even a comment or a blank line; remove the `---`")
            }),
        }
    }

    /// The line of the last `---` above the document.
    fn opening_separator(&self) -> Option<usize> {
        let start = self.document()?.line().line?;
        separators(&self.text).map(|(line, _)| line).take_while(|line| *line <= start).last()
    }
}

/// The number and offset of each line that starts a YAML document.
fn separators(text: &str) -> impl Iterator<Item = (usize, usize)> {
    let lines = text.split_inclusive('\n').scan(0, |end, line| {
        *end += line.len();
        Some((*end - line.len(), line))
    });
    (1..).zip(lines).filter_map(|(number, (offset, line))| {
        let rest = line.strip_prefix("---")?;
        (rest.is_empty() || rest.starts_with(char::is_whitespace)).then_some((number, offset))
    })
}
