//! Rules about lists of tolerations.

use super::Pod;
use crate::{Effect, Toleration, TolerationOperator, daemon};

const MEMORY_PRESSURE: &str = "node.kubernetes.io/memory-pressure";
const UNREADY: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// The API server's default for both of its `--default-…-toleration-seconds` flags.
pub(super) const DEFAULT_SECONDS: i64 = 300;

/// `own`, then `extras`, without the entries that another makes redundant. Kubernetes merges a
/// RuntimeClass's tolerations in the same way.
pub(crate) fn merge_tolerations<'a>(
    own: &'a [Toleration],
    extras: impl IntoIterator<Item = &'a Toleration>,
) -> Vec<Toleration> {
    let all: Vec<_> = own.iter().chain(extras).collect();
    let mut merged = Vec::<Toleration>::with_capacity(all.len());
    for (index, &entry) in all.iter().enumerate() {
        let is_covered_later = || all[index + 1..].iter().any(|&later| later.covers(entry) && later != entry);
        if !merged.iter().any(|kept| kept.covers(entry)) && !is_covered_later() {
            merged.push(entry.clone());
        }
    }
    merged
}

/// What PodTolerationRestriction gives every pod that is not BestEffort.
pub(crate) fn memory_pressure() -> Toleration {
    Toleration::exists(MEMORY_PRESSURE, Effect::NoSchedule)
}

/// What DefaultTolerationSeconds gives a pod that has no toleration of its own for these taints.
pub(crate) fn unready() -> [Toleration; 2] {
    UNREADY.map(|key| Toleration {
        toleration_seconds: Some(DEFAULT_SECONDS),
        ..Toleration::exists(key, Effect::NoExecute)
    })
}

/// What Kubernetes gives nearly every pod.
pub fn usual_tolerations() -> impl Iterator<Item = Toleration> {
    unready().into_iter().chain([memory_pressure()])
}

/// Whether one entry of `list` covers `toleration`, with a missing operator read as `Equal` and numbers compared.
pub(crate) fn is_listed(list: &[Toleration], toleration: &Toleration) -> bool {
    if toleration.operator == TolerationOperator::Unset {
        return is_listed(list, &Toleration { operator: TolerationOperator::Equal, ..toleration.clone() });
    }
    list.iter().any(|entry| entry.covers(toleration) || entry.covers_by_comparison(toleration))
}

/// Whether Kubernetes itself gives `pod` such a toleration, so that no list has to name it.
pub(super) fn is_implied(toleration: &Toleration, pod: &Pod, longest: i64) -> bool {
    let by_default = match toleration.effect {
        Effect::NoExecute => {
            UNREADY.contains(&toleration.key.as_str())
                && toleration.toleration_seconds.is_some_and(|seconds| seconds <= longest)
        }
        Effect::NoSchedule => toleration.key == MEMORY_PRESSURE && !pod.best_effort,
        _ => false,
    };
    by_default
        || (pod.from_daemon_set_controller
            && daemon::tolerations(pod.host_network).any(|automatic| automatic.covers(toleration)))
}

/// Whether some taint might match both. Unless one of them names a single value, their values are taken to meet.
pub(crate) fn overlap(one: &Toleration, other: &Toleration) -> bool {
    let exact = |entry: &Toleration| matches!(entry.operator, TolerationOperator::Equal | TolerationOperator::Unset);
    (one.key == other.key || one.key.is_empty() || other.key.is_empty())
        && (one.effect == other.effect || one.effect.is_any() || other.effect.is_any())
        && (!exact(one) || other.might_match_value(&one.value))
        && (!exact(other) || one.might_match_value(&other.value))
}
