//! Exceptions to a policy, and the requesters that they name.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::decode::{nullable, with_str};

/// The pod annotation in which admission records that an exception named the pod's requester.
pub const REQUESTER_ANNOTATION: &str = "berth.dev/excepted-requester";

/// Requesters whose pods this policy leaves alone. Other policies still apply to them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.daemonSets) && size(self.daemonSets) > 0) || (has(self.users) && size(self.users) > 0) \
        || (has(self.groups) && size(self.groups) > 0)",
    "message": "name at least one of daemonSets, users and groups",
}]))]
pub struct Exception {
    /// DaemonSets, each as NAMESPACE/NAME. It holds for the pods that a DaemonSet controller creates for them.
    /// Whoever may create or edit a DaemonSet of that name gains the exception.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 317), pattern(crate::crd::DAEMON_SET_PATTERN)))]
    pub daemon_sets: Vec<String>,
    /// Users, as the API server authenticates them. It holds for the pods that they create themselves,
    /// and not for those of their Deployments or Jobs.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 512)))]
    pub users: Vec<String>,
    /// Groups, whose members count as users do.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 512)))]
    pub groups: Vec<String>,
    /// When the exception ends, such as 2027-01-31T00:00:00Z. Without it, never. A DaemonSet then follows as after
    /// any change of policy, and other pods run on.
    #[serde(deserialize_with = "expiry", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time", "pattern" = crate::crd::TIME_PATTERN))]
    pub expires: Option<Timestamp>,
    /// Why the exception exists, for whoever reads the policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub reason: Option<String>,
}

impl Exception {
    /// The first instant at which it no longer holds.
    pub fn end(&self) -> Timestamp {
        self.expires.unwrap_or(Timestamp::MAX)
    }

    /// Whether it names `requester`, for a pod in `namespace`.
    pub(crate) fn names(&self, requester: &Requester, namespace: &str) -> bool {
        let is_listed = |name: &str| self.daemon_sets.iter().any(|own| own.split_once('/') == Some((namespace, name)));
        self.users.contains(&requester.user)
            || requester.groups.iter().any(|group| self.groups.contains(group))
            || requester.daemon_set.as_deref().is_some_and(is_listed)
    }
}

/// People write the last day of 9999 for "never", and [`Timestamp`] ends a day before it.
fn expiry<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    #[derive(Deserialize)]
    struct Time(#[serde(deserialize_with = "time")] Timestamp);

    fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        let parsed = with_str(deserializer, |text| match text.parse::<Timestamp>() {
            Ok(time) => Ok(time),
            Err(_) if text.starts_with("9999-12-") => Ok(Timestamp::MAX),
            Err(_) => Err(format!("{text:?} is not a time such as 2027-01-31T00:00:00Z")),
        })?;
        parsed.map_err(serde::de::Error::custom)
    }
    Ok(Option::deserialize(deserializer)?.map(|Time(time)| time))
}

/// Who asks for a pod. No exception names the default. It serializes as [`REQUESTER_ANNOTATION`]'s value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requester {
    /// The user's name.
    pub user: String,
    /// The user's groups.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// If the user is a DaemonSet controller, the name of the DaemonSet that the pod is for.
    #[serde(skip)]
    pub daemon_set: Option<String>,
}

impl Requester {
    /// Who asked for a stored pod, going by its [`REQUESTER_ANNOTATION`] and the DaemonSet that owns it.
    ///
    /// An owner can be forged, so this must never open a node that the pod's admitted spec does not.
    pub fn recorded(annotation: Option<&str>, daemon_set: Option<&str>) -> Self {
        let recorded: Option<Self> = annotation.and_then(|text| serde_json::from_str(text).ok());
        Self { daemon_set: daemon_set.map(str::to_owned), ..recorded.unwrap_or_default() }
    }
}
