//! The top file, which `--admission-control-config-file` names: which entry counts for a plugin, and where its settings are.

use std::collections::BTreeSet;
use std::path::Path;

use berth_manifest::{Error, Location, Node, closest, is_stdin};

use crate::file::{File, Parsed};
use crate::finding::{Findings, Impact};
use crate::mounts::FileSystem;
use crate::schema::{Decoder, IMAGE_POLICY_KEY, Kind, NODE_SELECTOR_KEY, Type, field_or_parent, has_kind, items, text};
use crate::{Collected, EnabledPlugins, Plugin, plugin_name, reference};

pub(crate) const KIND: Kind = Kind { api_version: "apiserver.config.k8s.io/v1", kind: "AdmissionConfiguration" };
const KINDS: [Kind; 2] = [KIND, Kind { api_version: "apiserver.k8s.io/v1alpha1", ..KIND }];
const ENTRY: Type = Type::Record(&[("name", Type::Text), ("path", Type::Text), ("configuration", Type::Any)]);
const FIELDS: Type = Type::Record(&[("apiVersion", Type::Text), ("kind", Type::Text), ("plugins", Type::List(&ENTRY))]);

/// The plugins whose own file can stand in for the top file, and the keys that show it.
const UNVERSIONED: [(Plugin, &str); 2] =
    [(Plugin::ImagePolicyWebhook, IMAGE_POLICY_KEY), (Plugin::PodNodeSelector, NODE_SELECTOR_KEY)];

/// Whose entries are read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope<'a> {
    /// Those of the two placement plugins.
    Placement,
    /// Those that a server with these flags reads.
    Server(&'a EnabledPlugins),
}

/// Fails only if the top file cannot be opened. Everything else is a finding.
pub(crate) fn read(file_system: &FileSystem<'_>, scope: Scope<'_>, collected: &mut Collected) -> Result<(), Error> {
    let file = File::open(file_system.top)?;
    if !file_system.has_top_file() && !is_stdin(file_system.top) {
        collected.findings.add_at(Impact::Fatal, file.location(), "no mount holds this file");
    }
    match file.parse(&mut collected.findings) {
        Ok(parsed) => {
            Reader { file_system, scope, collected, configured: BTreeSet::new() }.top(&parsed, file.location());
        }
        Err(error) => collected.findings.add_error(Impact::Fatal, error),
    }
    Ok(())
}

struct Reader<'a> {
    file_system: &'a FileSystem<'a>,
    scope: Scope<'a>,
    collected: &'a mut Collected,
    /// The plugins that were given settings, good or bad.
    configured: BTreeSet<Plugin>,
}

impl Reader<'_> {
    fn findings(&mut self) -> &mut Findings {
        &mut self.collected.findings
    }

    fn top(mut self, parsed: &Parsed<'_>, file: Location) {
        let Some(top) = parsed.document() else {
            return self.findings().add_at(Impact::Fatal, file, "the file holds no settings");
        };
        if !KINDS.iter().any(|kind| kind.is(top)) && UNVERSIONED.iter().any(|(_, key)| top.member(key).is_some()) {
            self.unversioned(parsed, top);
        } else if has_kind(top, &KINDS, self.findings()) {
            parsed.check_encoding_and_documents(Decoder::Strict, self.findings());
            self.entries(top);
        } else {
            return;
        }
        let Scope::Server(enabled) = self.scope else { return };
        for plugin in Plugin::ALL.into_iter().filter(|plugin| plugin.needs_settings()) {
            if enabled.names(plugin.name()) && !self.configured.contains(&plugin) {
                let message = format!("{plugin} is enabled and cannot start without settings, but has none");
                self.findings().add(Impact::Fatal, field_or_parent(top, "plugins"), message);
            }
        }
    }

    /// The server tries the file as an AdmissionConfiguration first, and then hands it to each unversioned plugin.
    fn unversioned(&mut self, parsed: &Parsed<'_>, top: Node<'_>) {
        parsed.check_encoding_and_documents(Decoder::Lenient, self.findings());
        for (plugin, key) in UNVERSIONED {
            if let Some((_, section)) = top.members().find(|(written, _)| closest(written, [key]).is_some())
                && self.is_read(plugin.name(), section)
            {
                self.configured.insert(plugin);
                plugin.read_document(parsed, top, self.collected);
            }
        }
    }

    fn entries(&mut self, top: Node<'_>) {
        Decoder::Strict.check_type("the file", top, FIELDS, self.findings());
        let mut seen = BTreeSet::new();
        for entry in items(top, "plugins") {
            let (written, at) = (text(entry, "name"), field_or_parent(entry, "name"));
            match plugin_name(&written) {
                Err(_) if written.is_empty() => {
                    self.findings().add(Impact::Broken, at, "kube-apiserver silently ignores an entry without a name");
                }
                Err(unknown) => {
                    let ours = unknown.suggestion.and_then(Plugin::named).is_some_and(Plugin::is_about_placement);
                    let impact = if ours { Impact::Broken } else { Impact::InTree };
                    self.findings().add(impact, at, format!("kube-apiserver silently ignores this entry: {unknown}"));
                }
                Ok(name) if !self.is_read(name, at) => {}
                Ok(name) if seen.insert(name) => self.entry(name, entry),
                Ok(name) => {
                    let message = format!("this entry is silently ignored: only the first for {name} counts");
                    self.findings().add(Impact::Misleading, at, message);
                }
            }
        }
    }

    fn is_read(&mut self, name: &str, at: Node<'_>) -> bool {
        match self.scope {
            Scope::Placement => Plugin::named(name).is_some_and(Plugin::is_about_placement),
            Scope::Server(enabled @ EnabledPlugins { version, .. }) if !enabled.release_has(name) => {
                let message = format!("kube-apiserver {version} has no {name}, and silently ignores this entry");
                self.findings().add(Impact::InTree, at, message);
                false
            }
            Scope::Server(enabled) if enabled.may_run(name) => true,
            Scope::Server(_) => {
                let message = format!("{name} is not enabled, so these settings have no effect and were not checked");
                self.findings().add(Impact::InTree, at, message);
                false
            }
        }
    }

    fn entry(&mut self, name: &str, entry: Node<'_>) {
        let (path, inline) = (text(entry, "path"), Decoder::Strict.field(entry, "configuration"));
        let Some(plugin) = Plugin::named(name) else {
            self.findings().add(Impact::InTree, entry, format!("{name} takes no configuration"));
            // The server opens the file all the same.
            if inline.is_none() && !path.is_empty() {
                self.open(&path, entry);
            }
            return;
        };
        match (inline, path.is_empty()) {
            (None, true) => {
                let assumed_enabled = matches!(self.scope, Scope::Server(EnabledPlugins { enable: None, .. }));
                let impact =
                    if assumed_enabled && plugin.needs_settings() { Impact::Fatal } else { Impact::Misleading };
                let message = format!("the entry for {plugin} has neither path nor configuration");
                return self.findings().add(impact, entry, message);
            }
            (None, false) => {
                if let Some(file) = self.open(&path, entry) {
                    plugin.read_file(&file, self.collected);
                }
            }
            (Some(inline), no_path) => {
                if !no_path {
                    let message = "path is silently ignored, because the entry also has a configuration";
                    self.findings().add(Impact::Misleading, field_or_parent(entry, "path"), message);
                }
                plugin.read(inline, self.collected);
            }
        }
        self.configured.insert(plugin);
    }

    fn open(&mut self, written: &str, entry: Node<'_>) -> Option<File> {
        let written = Path::new(written);
        let at = field_or_parent(entry, "path").location();
        self.collected.files.extend(self.file_system.find(written));
        // kubespray keeps the files in one folder, and names them by where the API server's container has them.
        let sibling = self.file_system.stand_in(written).filter(|_| matches!(self.scope, Scope::Placement));
        if let Some(sibling) = sibling {
            let (written, name) = (written.display(), sibling.display());
            let message = format!("{written} does not exist, so the {name} beside this file is read; see --mount");
            self.findings().add_at(Impact::Misleading, at.clone(), message);
            self.collected.files.extend(self.file_system.find(sibling));
        }
        reference::open(self.file_system, sibling.unwrap_or(written), &at, &mut self.collected.findings)
    }
}
