//! Which policies apply to a pod, and the record that an exception named its requester.
//!
//! Only the request shows who made a pod. The record lets a binding, an audit and an eviction judge it alike later on.

use std::sync::Arc;

use serde_json::json;

use super::{Pod, Problem, Reason, Rules, Source};
use crate::policy::{Mode, Policy, REQUESTER_ANNOTATION, Requester};

impl<'a> Rules<'a> {
    /// The namespace's policies that select `pod` and make no exception for its requester.
    pub fn applying_to<'p>(&self, pod: &'p Pod) -> impl Iterator<Item = &'a Arc<Policy>> + use<'a, 'p> {
        let Self { namespace, policies, now, .. } = *self;
        let applies = move |policy: &&Arc<Policy>| {
            policy.selects_pod(&pod.labels) && !policy.excepts(&pod.requester, &namespace.name, now)
        };
        policies.iter().filter(applies)
    }

    /// Whether a requester's groups can make any difference.
    pub fn excepts_any_group(&self) -> bool {
        self.reservations.excepts_any_group() || self.policies.iter().any(|policy| policy.excepts_any_group())
    }

    /// The record that `pod` is due: its user, and those of its groups that an enforced exception names.
    pub(super) fn requester_record(&self, pod: &Pod) -> Option<String> {
        let enforced = self.policies.iter().filter(|policy| policy.spec.mode == Mode::Enforce);
        let exceptions = enforced.flat_map(|policy| &policy.spec.exceptions).filter(|it| self.now < it.end());
        let Requester { user, groups, .. } = &pod.requester;
        let is_named = |group: &&String| {
            exceptions.clone().any(|it| it.groups.contains(group)) || self.reservations.excepts_group(group, self.now)
        };
        let groups: Vec<_> = groups.iter().filter(is_named).cloned().collect();
        let is_excepted = !groups.is_empty()
            || exceptions.clone().any(|it| it.users.contains(user))
            || self.reservations.excepts_user(user, self.now);
        is_excepted.then(|| json!(Requester { user: user.clone(), groups, daemon_set: None }).to_string())
    }

    /// Refuses a record that the requester is not due.
    pub(super) fn forged_record(&self, pod: &Pod) -> Option<Reason> {
        let is_forged = pod.requester_record.is_some() && pod.requester_record != self.requester_record(pod);
        is_forged.then(|| Source::PodAnnotation(REQUESTER_ANNOTATION).reason(Problem::RecordForged))
    }
}
