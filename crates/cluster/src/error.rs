//! Why an API call failed, classified once for every caller.

use std::time::Duration;

use berth_placement::decode::nullable;
use bytes::Bytes;
use kube::client::AuthError;
use prost::Message;
use serde::Deserialize;

use crate::protobuf::{self, StatusMessage};
use crate::quota;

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

/// What a failure means for the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Authorization, admission or validation said no.
    Refused(Refusal),
    /// Nothing can be created, because the namespace is being deleted.
    NamespaceTerminating,
    /// The object or the resource does not exist.
    NotFound,
    /// The name is taken, or a precondition failed.
    Conflict,
    /// The server cannot serve the `resourceVersion` of a watch or a paged list.
    Expired,
    /// The server was too busy to look at the call.
    Throttled,
    /// The server does not accept the credentials.
    Unauthorized,
    /// The call may or may not have taken effect.
    Unknown,
}

/// Why a call was refused, where that changes what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// RBAC does not let the caller create the resource.
    CreateForbidden,
    /// RBAC does not let the caller set `blockOwnerDeletion`.
    OwnerForbidden,
    /// A ResourceQuota is out of room.
    QuotaExceeded,
    /// A ResourceQuota would have no room even if one pod were deleted.
    QuotaTooSmall,
    /// A ResourceQuota's usage has not been counted yet.
    QuotaUncounted,
    /// A webhook that fails closed could not be called.
    WebhookUnavailable,
    /// A webhook has side effects, so it cannot be called in a dry run.
    DryRunUnsupported,
    /// Anything else, which is a verdict on the object itself.
    Denied,
}

/// The API server gives these refusals no code of their own, so only its words tell them apart.
const REFUSALS: [(&str, Refusal); 6] = [
    ("cannot create resource", Refusal::CreateForbidden),
    ("cannot set blockOwnerDeletion", Refusal::OwnerForbidden),
    ("exceeded quota", Refusal::QuotaExceeded),
    ("status unknown for quota", Refusal::QuotaUncounted),
    ("failed calling webhook", Refusal::WebhookUnavailable),
    ("does not support dry run", Refusal::DryRunUnsupported),
];

impl ApiError {
    /// The failure of a call that was given up on.
    pub fn timed_out() -> Self {
        Self::Transport("timed out".into())
    }

    /// What the failure means.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Status(status) => status.kind(),
            Self::Transport(_) | Self::Decode(_) => ErrorKind::Unknown,
        }
    }

    /// Whether the object or resource does not exist.
    pub fn is_not_found(&self) -> bool {
        self.kind() == ErrorKind::NotFound
    }

    /// Whether the name is taken or a precondition failed.
    pub fn is_conflict(&self) -> bool {
        self.kind() == ErrorKind::Conflict
    }

    /// Whether validation found a pod malformed.
    pub fn is_invalid_pod(&self) -> bool {
        matches!(self, Self::Status(status) if status.code == 422 && status.message.starts_with("Pod \""))
    }

    /// Whether a pod was refused for lack of a service account or priority class of this name.
    pub fn is_for_lack_of(&self, name: &str) -> bool {
        self.says(&format!("serviceaccount \"{name}\" not found"))
            || self.says(&format!("no PriorityClass with name {name} "))
    }

    /// Whether it names one of Berth's own hooks or admission policies.
    pub fn names_berth(&self) -> bool {
        self.says(".berth.dev")
    }

    /// Whether one of Berth's own hooks could not be called.
    pub fn is_berth_unavailable(&self) -> bool {
        self.kind() == ErrorKind::Refused(Refusal::WebhookUnavailable) && self.says(".berth.dev\"")
    }

    fn says(&self, text: &str) -> bool {
        matches!(self, Self::Status(status) if status.message.contains(text))
    }

    /// Whether the same call may well work later. That includes a 403, since an API server forbids
    /// everything while it starts.
    pub fn is_retryable(&self) -> bool {
        !matches!(self, Self::Status(status) if !matches!(status.code, 401 | 403 | 408 | 409 | 429 | 500..))
    }

    /// Keeps the innermost cause: the outermost one rarely says more than "client error".
    pub(crate) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |error| error.source());
        let innermost = causes().last().unwrap_or(error);
        if causes().any(|cause| matches!(cause.downcast_ref(), Some(AuthError::Oidc(_)))) {
            let way_round = "run any kubectl command to renew it, or name the provider's authority in SSL_CERT_FILE";
            return Self::Transport(format!("cannot renew the OIDC token: {innermost}; {way_round}"));
        }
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
    pub(crate) fn from_response(head: &http::response::Parts, body: &Bytes) -> Self {
        let from_protobuf = protobuf::unwrap(body).and_then(Self::from_protobuf);
        let mut status = from_protobuf.or_else(|_| serde_json::from_slice(body)).unwrap_or_default();
        status.code = head.status.as_u16();
        if status.message.is_empty() {
            status.message = format!("the API server answered {}", head.status);
        }
        let seconds = head.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        status.retry_after = seconds.map(Duration::from_secs);
        status
    }

    pub(crate) fn from_protobuf(status: Bytes) -> Result<Self, ApiError> {
        let StatusMessage { message, details, code } = StatusMessage::decode(status)?;
        let causes = details.causes.iter().map(|cause| Cause { reason: protobuf::text(&cause.reason) }).collect();
        let (code, message) = (code.try_into().unwrap_or_default(), protobuf::text(&message));
        Ok(Self { code, message, details: Details { causes }, retry_after: None })
    }

    /// What the failure means. Callers go by this, and never read the code or the message.
    pub fn kind(&self) -> ErrorKind {
        let says = |text: &str| self.message.contains(text);
        let refused = || {
            let known = REFUSALS.iter().find(|(words, _)| says(words));
            ErrorKind::Refused(match known {
                Some((_, Refusal::QuotaExceeded)) if quota::is_too_small(&self.message) => Refusal::QuotaTooSmall,
                Some(&(_, refusal)) => refusal,
                None => Refusal::Denied,
            })
        };
        match self.code {
            // A webhook may deny with any code and any words that it likes.
            _ if says("admission webhook \"") && says("\" denied the request") => ErrorKind::Refused(Refusal::Denied),
            _ if says("admission webhook \"") || says("failed calling webhook") => refused(),
            _ if self.details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating") => {
                ErrorKind::NamespaceTerminating
            }
            // After etcd is restored, a client's version is one that the server has not reached.
            _ if says("Too large resource version") => ErrorKind::Expired,
            401 => ErrorKind::Unauthorized,
            404 => ErrorKind::NotFound,
            409 => ErrorKind::Conflict,
            410 => ErrorKind::Expired,
            429 => ErrorKind::Throttled,
            // The in-tree plugins refuse with a 500, so only the message tells them from storage trouble.
            500 if !says("etcdserver") && !says("rpc error") && !says("context deadline") => refused(),
            408 | 500.. => ErrorKind::Unknown,
            _ => refused(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ErrorKind::{Expired, NotFound, Refused, Throttled, Unauthorized, Unknown};
    use super::Refusal::{CreateForbidden, Denied, DryRunUnsupported, QuotaExceeded, WebhookUnavailable};
    use super::*;

    #[test]
    fn only_a_verdict_counts_as_a_refusal() {
        let cases = [
            (403, "exceeded quota", Refused(QuotaExceeded)),
            (403, "User \"a\" cannot create resource \"pods\"", Refused(CreateForbidden)),
            (500, "pod tolerations conflict with its namespace whitelist", Refused(Denied)),
            (500, "failed calling webhook \"a\": context deadline exceeded", Refused(WebhookUnavailable)),
            (400, "admission webhook \"a\" does not support dry run", Refused(DryRunUnsupported)),
            (429, "admission webhook \"a\" denied the request", Refused(Denied)),
            (404, "admission webhook \"a\" denied the request", Refused(Denied)),
            (403, "admission webhook \"a\" denied the request: exceeded quota", Refused(Denied)),
            (404, "pods \"a\" not found", NotFound),
            (410, "too old resource version", Expired),
            (504, "Timeout: Too large resource version: 9, current: 3", Expired),
            (500, "etcdserver: request timed out", Unknown),
            (504, "Timeout: request did not complete", Unknown),
            (401, "Unauthorized", Unauthorized),
            (429, "Too many requests", Throttled),
        ];
        for (code, message, expected) in cases {
            let status = Status { code, message: message.into(), ..Status::default() };
            assert_eq!(status.kind(), expected, "{code} {message}");
        }
    }
}
