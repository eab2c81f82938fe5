//! Why a template could not be changed.

use berth_cluster::ApiError;
use berth_placement::companion::Damaged;

use crate::reconciler::Failure;

/// Why a template could not be changed.
#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    /// A call failed, or the webhook refused it.
    #[error(transparent)]
    Api(#[from] Failure),
    /// Our entries cannot be told from the user's.
    #[error("{0}; replace the DaemonSet from its manifest, or remove the annotation to keep all entries as yours")]
    Damaged(#[from] Damaged),
    /// No hook saw the signal.
    #[error("no companion hook answers; see `berth manifests webhooks --companion`")]
    NoHook,
    /// More than our entries would change.
    #[error("another writer or admission step changes the template too")]
    ConcurrentChange,
    /// The stock controller may not know that the pods can stay.
    #[error("the DaemonSet controller has not adopted the revision {0}, without which every pod would restart")]
    NotAdopted(String),
    /// The stock controller would not recognise a revision of ours.
    #[error("no revision matches the template, so every pod might restart; is the control plane being upgraded?")]
    NoRevision,
}

impl From<ApiError> for RewriteError {
    fn from(error: ApiError) -> Self {
        Self::Api(error.into())
    }
}
