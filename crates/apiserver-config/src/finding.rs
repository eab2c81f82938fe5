//! What reading a configuration can turn up.

use std::collections::BTreeMap;
use std::fmt;

use berth_manifest::{Cause, Error, Location, Node, printable, shorten};
use serde::Serialize;

/// What a finding means for kube-apiserver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It does not start.
    Error,
    /// It starts, but does not do what the file suggests.
    Warning,
    /// It does what the file says, which is often misunderstood.
    Note,
}

/// One thing that is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// How bad it is.
    pub severity: Severity,
    /// Where it is.
    #[serde(flatten)]
    pub location: Location,
    /// What it is and, where that is known, how to fix it.
    pub message: String,
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        finding.location.error(Cause::Invalid(finding.message))
    }
}

/// The place and the message, without the severity.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, printable(&self.message))
    }
}

/// What a fault does to the two readers of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Impact {
    /// kube-apiserver does not start, and nor does Berth.
    Fatal,
    /// kube-apiserver does not start because of how the file was saved. Berth reads what was meant.
    Unreadable,
    /// kube-apiserver starts, then drops the setting or fails requests. Berth does not start.
    Broken,
    /// Both start, and both warn.
    Misleading,
    /// kube-apiserver starts and misleads. Berth is not affected.
    InTree,
    /// Nothing is wrong.
    Note,
}

impl Impact {
    fn severity(self) -> Severity {
        match self {
            Self::Fatal | Self::Unreadable => Severity::Error,
            Self::Broken | Self::Misleading | Self::InTree => Severity::Warning,
            Self::Note => Severity::Note,
        }
    }

    pub(crate) fn stops_berth(self) -> bool {
        matches!(self, Self::Fatal | Self::Broken)
    }
}

/// Finding a column takes a scan of its line, so without a limit one long line would take quadratic time.
const KEPT_PER_IMPACT: usize = 100;

/// Findings in the order of discovery.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    list: Vec<(Impact, Finding)>,
    counts: BTreeMap<Impact, usize>,
}

impl Findings {
    pub(crate) fn add(&mut self, impact: Impact, node: Node<'_>, message: impl Into<String>) {
        self.push(impact, || node.location(), message.into());
    }

    pub(crate) fn add_at(&mut self, impact: Impact, location: Location, message: impl Into<String>) {
        self.push(impact, || location, message.into());
    }

    pub(crate) fn add_error(&mut self, impact: Impact, error: Error) {
        self.add_at(impact, error.location, error.cause.to_string());
    }

    /// Takes the findings about something that kube-apiserver does not read, as warnings.
    pub(crate) fn add_unread(&mut self, unread: Self) {
        for (impact, finding) in unread.list {
            self.add_at(impact.max(Impact::Broken), finding.location, finding.message);
        }
    }

    fn push(&mut self, impact: Impact, location: impl FnOnce() -> Location, mut message: String) {
        let count = self.counts.entry(impact).or_default();
        *count += 1;
        if *count == KEPT_PER_IMPACT {
            message.push_str(" (any further findings of this kind are left out)");
        }
        if *count <= KEPT_PER_IMPACT {
            let message = shorten(&message);
            self.list.push((impact, Finding { severity: impact.severity(), location: location(), message }));
        }
    }

    pub(crate) fn into_list(self) -> Vec<(Impact, Finding)> {
        self.list
    }
}
