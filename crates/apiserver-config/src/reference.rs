//! Files that a configuration names: whether the server can open them, and whether a kubeconfig is usable.
//!
//! A kubeconfig holds credentials, so no message quotes one's values but for names and paths.

use std::path::{Path, PathBuf};

use berth_manifest::{Location, Node, Shape};

use crate::file::File;
use crate::finding::{Findings, Impact};
use crate::mounts::FileSystem;
use crate::schema::{Decoder, Type, field_or_parent, items, text};

/// What a plugin expects at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// A kubeconfig whose users are looked up when a webhook is called.
    Credentials,
    /// A kubeconfig whose current context is used at start-up.
    Backend,
    /// A folder of admission objects, which are not checked.
    Manifests,
}

/// An absolute path in a plugin's settings, as the server sees it.
#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub target: Target,
    pub path: PathBuf,
    pub location: Location,
}

/// Stands for "no credentials", which the webhook plugins' settings cannot otherwise say.
pub(crate) const NO_FILE: &str = "/dev/null";

/// Opens a file that the server cannot start without.
pub(crate) fn open(
    file_system: &FileSystem<'_>,
    written: &Path,
    at: &Location,
    findings: &mut Findings,
) -> Option<File> {
    let shown = written.display();
    let (impact, message, file) = match file_system.find(written).map(|found| (File::open(&found), found)) {
        Some((Ok(file), found)) if file_system.needs_own_mount(&found) => {
            let message = format!("{shown} is outside the top file's folder, so a container needs a mount for it too");
            (Impact::Note, message, Some(file))
        }
        Some((Ok(file), _)) => return Some(file),
        Some((Err(error), _)) if file_system.has_sibling_named(written) => {
            let hint = "a file of that name is beside the top file, and a relative path would find it";
            (Impact::Fatal, format!("cannot read {error}; {hint}"), None)
        }
        Some((Err(error), _)) => (Impact::Fatal, format!("cannot read {error}"), None),
        None => (Impact::Fatal, format!("no mount holds {shown}, so kube-apiserver cannot see it"), None),
    };
    findings.add_at(impact, at.clone(), message);
    file
}

impl Reference {
    pub(crate) fn follow(&self, file_system: &FileSystem<'_>, findings: &mut Findings) {
        if self.target == Target::Manifests || (self.target == Target::Credentials && self.path == Path::new(NO_FILE)) {
            return;
        }
        let Some(file) = open(file_system, &self.path, &self.location, findings) else { return };
        let parsed = match file.parse(findings) {
            Ok(parsed) => parsed,
            Err(error) => return findings.add_error(Impact::Fatal, error),
        };
        match parsed.document() {
            Some(document) if !is_kubeconfig(document) => {
                findings.add(Impact::Fatal, document, "not a kubeconfig: expected apiVersion v1 and kind Config");
            }
            Some(document) => {
                for name in ["clusters", "contexts", "users"] {
                    if let Some(list) = document.get(name) {
                        Decoder::Lenient.check_type(name, list, Type::List(&Type::Map(&Type::Any)), findings);
                    }
                }
                if self.target == Target::Backend {
                    self.backend(document, file_system, findings);
                }
            }
            None if self.target == Target::Credentials => {}
            None => findings.add_at(Impact::Fatal, file.location(), "the kubeconfig is empty"),
        }
    }

    fn backend(&self, kubeconfig: Node<'_>, file_system: &FileSystem<'_>, findings: &mut Findings) {
        let find = |list, name: String, field| {
            items(kubeconfig, list).find(|item| text(*item, "name") == name).and_then(|item| item.get(field))
        };
        let context = find("contexts", text(kubeconfig, "current-context"), "context");
        let chosen = |field| context.map(|context| text(context, field)).unwrap_or_default();
        let Some(cluster) = find("clusters", chosen("cluster"), "cluster") else {
            let message = "current-context must name a context, and that context a cluster";
            return findings.add(Impact::Fatal, field_or_parent(kubeconfig, "current-context"), message);
        };
        if text(cluster, "server").is_empty() {
            findings.add(Impact::Fatal, cluster, "the cluster has no server");
        }
        self.open_pem(cluster, "certificate-authority", file_system, findings);
        let Some(user) = find("users", chosen("user"), "user") else { return };
        // A key is looked at only for a certificate's sake.
        if self.open_pem(user, "client-certificate", file_system, findings)
            && !self.open_pem(user, "client-key", file_system, findings)
        {
            findings.add(Impact::Fatal, user, "a client certificate needs client-key or client-key-data");
        }
        // No credentials are sent without TLS, and a token makes its file optional.
        if text(cluster, "server").starts_with("https:") && text(user, "token").is_empty() {
            self.open_named(user, "tokenFile", file_system, findings);
        }
    }

    /// As [`Self::open_named`], for what may instead be embedded in the field `FIELD-data`.
    fn open_pem(&self, owner: Node<'_>, field: &str, file_system: &FileSystem<'_>, findings: &mut Findings) -> bool {
        let named = self.open_named(owner, field, file_system, findings);
        let embedded = !text(owner, &format!("{field}-data")).is_empty();
        if named && embedded {
            findings.add(
                Impact::Fatal,
                field_or_parent(owner, field),
                format!("set {field} or {field}-data, but not both"),
            );
        }
        named || embedded
    }

    /// Opens the file that `field` names, and returns whether it names one.
    fn open_named(&self, owner: Node<'_>, field: &str, file_system: &FileSystem<'_>, findings: &mut Findings) -> bool {
        let written = text(owner, field);
        if !written.is_empty() {
            let path = self.path.parent().unwrap_or(&self.path).join(&written);
            open(file_system, &path, &field_or_parent(owner, field).location(), findings);
        }
        !written.is_empty()
    }
}

fn is_kubeconfig(document: Node<'_>) -> bool {
    document.shape() == Shape::Map
        && matches!(&*text(document, "apiVersion"), "" | "v1")
        && matches!(&*text(document, "kind"), "" | "Config")
}
