//! From kubespray's variables to configuration files.
//!
//! Only the list of enabled plugins decides which files there are. Each plugin's file is built
//! from the rows of one table, then validated by the rules that [`check`](super::check) applies, and
//! what those find is reported at the variable that it came from.

mod folder;
mod selection;
mod server;
mod settings;
mod value;
mod variables;

use std::fmt;
use std::path::PathBuf;

pub use folder::write_folder;
pub use server::{Folders, ServerSetup};

use self::value::Value;
use self::variables::Variables;
use super::finding::Impact;
use super::reference::Reference;
use super::{Collected, EnabledPlugins, Plugin, Version, top_file};
use berth_manifest::Source;
use berth_manifest::{Error, Location, printable, yaml};

/// The name of the file that `--admission-control-config-file` points to.
pub const TOP_FILE: &str = "admission-controls.yaml";

/// The first line of every file, and the proof that a file may be replaced. No `---` may follow
/// it, or the unversioned plugins would read this line as the whole file.
const MARKER: &str = "# Written by `berth apiserver-config render`, which will overwrite any edit.";

/// Where the plugins' settings go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// In the top file.
    Inline,
    /// In a file each, named by a relative path, so that the folder works wherever it is mounted.
    Files,
}

/// What to render.
#[derive(Clone, Debug)]
pub struct Request {
    /// Plugins named on the command line. A list that is given replaces its variable.
    pub enabled: EnabledPlugins,
    /// Files or folders of variables. The later wins.
    pub variables: Vec<PathBuf>,
    /// One file or several.
    pub layout: Layout,
    /// Where the files will be.
    pub folders: Folders,
}

/// A file to write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderedFile {
    /// Its name in the folder.
    pub name: String,
    /// Its contents.
    pub text: String,
}

/// The outcome of [`render`].
#[derive(Debug)]
pub struct Rendered {
    /// The top file comes last.
    pub files: Vec<RenderedFile>,
    /// What makes the API server use them.
    pub setup: ServerSetup,
    /// Settings that have no effect, or not the one expected.
    pub warnings: Vec<Diagnostic>,
}

/// An error or a warning about the variables.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Diagnostic {
    /// Absent when the variable is not set at all.
    location: Option<Location>,
    message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.iter().try_for_each(|location| write!(f, "{location}: "))?;
        f.write_str(&printable(&self.message))
    }
}

impl Diagnostic {
    fn new(message: impl Into<String>) -> Self {
        Self { location: None, message: message.into() }
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        Self { location: Some(error.location), message: error.cause.to_string() }
    }
}

impl From<serde_json::Error> for Diagnostic {
    fn from(error: serde_json::Error) -> Self {
        Self::new(format!("cannot write YAML: {error}"))
    }
}

/// Renders the files, or says why kube-apiserver would refuse or ignore a setting.
pub fn render(request: &Request) -> Result<Rendered, Diagnostic> {
    let sources = variables::read(&request.variables)?;
    let mut warnings = Vec::new();
    let variables = Variables::new(&sources, &mut warnings)?;
    let enabled = selection::enabled_plugins(&request.enabled, &variables, &mut warnings)?;
    selection::warn_of_unused(&enabled, &variables, &mut warnings)?;

    let (mut files, mut entries, mut references) = (Vec::new(), Vec::new(), Vec::new());
    for plugin in Plugin::ALL.into_iter().filter(|plugin| enabled.names(plugin.name())) {
        let document = settings::document(plugin, &variables)?;
        references.extend(validate(plugin, enabled.version, &document, &mut warnings)?);
        let place = match request.layout {
            Layout::Inline => ("configuration", document),
            Layout::Files => {
                files.push(file(file_name(plugin), &document)?);
                ("path", Value::text(file_name(plugin)))
            }
        };
        entries.push(Value::map([("name", Value::text(plugin.name())), place]));
    }
    let mut top = Value::header(Some(top_file::KIND));
    top.set(&["plugins"], Value::list(entries));
    files.push(file(TOP_FILE.to_owned(), &top)?);

    let setup = ServerSetup::new(&enabled, &request.folders, &variables, &references)?;
    Ok(Rendered { files, setup, warnings })
}

fn file_name(plugin: Plugin) -> String {
    format!("{}.yaml", plugin.name().to_lowercase())
}

fn file(name: String, document: &Value) -> Result<RenderedFile, Diagnostic> {
    Ok(RenderedFile { name, text: format!("{MARKER}\n{}", yaml::to_string(document)?) })
}

/// Reads `document` as the plugin would, and returns the files that it names.
fn validate(
    plugin: Plugin,
    version: Version,
    document: &Value,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<Reference>, Diagnostic> {
    let (json, origins) = document.to_traced_json();
    let source = Source::parse(plugin.name(), json)?;
    let mut collected = Collected::for_version(version);
    source.documents().for_each(|node| plugin.read(node, &mut collected));
    for (impact, finding) in collected.findings.into_list() {
        let origin = finding.location.line.and_then(|line| *origins.get(line - 1)?);
        let diagnostic = match origin {
            Some(origin) => origin.diagnostic(&finding.message),
            None => Diagnostic::new(format!("{plugin}: {}", finding.message)),
        };
        match impact {
            _ if impact.stops_berth() => return Err(diagnostic),
            Impact::Note => {}
            _ => warnings.push(diagnostic),
        }
    }
    Ok(collected.references)
}

#[cfg(test)]
mod tests;
