//! Why an API call failed.

use std::time::Duration;

use berth_placement::decode::nullable;
use serde::Deserialize;

/// A failed API call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// The API server answered with an error.
    #[error("{}", .0.message)]
    Status(Status),
    /// No answer came, so a write may or may not have happened.
    #[error("no answer from the API server: {0}")]
    Transport(String),
    /// The call worked, but its answer made no sense.
    #[error("cannot read the API server's answer: {0}")]
    Decode(String),
}

impl ApiError {
    /// The HTTP status code, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            Self::Transport(_) | Self::Decode(_) => None,
        }
    }

    /// Whether the object or resource does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the name is taken or a precondition failed.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same call may well work later with nothing changed.
    fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| matches!(code, 408 | 429 | 500..))
    }

    /// Whether a server that holds our rights may answer so: it also forbids everything while it starts.
    pub fn may_pass(&self) -> bool {
        self.is_transient() || self.is_conflict() || matches!(self.code(), Some(401 | 403))
    }

    /// Keeps the innermost cause: the outermost one rarely says more than "client error".
    pub(crate) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Transport(innermost.to_string())
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::Decode(error.to_string())
    }
}

/// The API server's account of a failure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The HTTP status code.
    pub code: u16,
    /// The explanation for people.
    pub message: String,
    #[serde(deserialize_with = "nullable")]
    details: Details,
    /// How long the server asked us to wait.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Details {
    causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Cause {
    reason: String,
}

impl Status {
    /// Reads an error response, which a proxy on the way may have written in any format.
    pub(crate) fn from_response(head: &http::response::Parts, body: &[u8]) -> Self {
        let mut status: Self = serde_json::from_slice(body).unwrap_or_default();
        status.code = head.status.as_u16();
        if status.message.is_empty() {
            status.message = format!("the API server answered {}", head.status);
        }
        let seconds = head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        status.retry_after = seconds.map(Duration::from_secs);
        status
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
    }
}
