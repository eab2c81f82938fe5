//! Builds a DaemonSet's node index from a few words, for table tests.
//!
//! The template selects `disk=fast`, admission adds `pool=red`, and `minReadySeconds` is 60. A node is
//! described as `NODE: POD, POD`. With no words, a node is eligible, and a pod is current, bound and available.

use std::sync::Arc;

use berth_cluster::Event;
use berth_placement::probe::ProbeResult;
use berth_placement::{Adjustment, Effect, NodeAffinity, Toleration};
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

use super::index::NodeIndex;
use super::state::{CallKind, Mark, NodeState};
use super::step::{Queue, Step};
use crate::objects::{DaemonSet, HASH_LABEL, Pod, Strategy};
use crate::settings::OnPolicyChange;
use crate::takeover::caches::Caches;
use crate::takeover::desired::{DesiredState, Inputs, Probed};
use crate::takeover::probing::{Admission, CachedResult, Confidence, Prober};
use crate::takeover::revisions::Revisions;
use crate::time::{Clock, Now, Tick, seconds};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
const PRESENT: Now = Now { tick: Tick(seconds(10)), wall: NOW };

pub(super) struct Fixture {
    pub(super) index: NodeIndex,
    pub(super) strategy: Strategy,
}

fn has(words: &str, word: &str) -> bool {
    words.split(' ').any(|own| own == word)
}

impl Fixture {
    /// `settings` holds a strategy (`unavailable=N`, `surge=N` or `OnDelete`), `keep` or `evict`, and words on the probe.
    pub(super) fn new(settings: &str, nodes: &[&str]) -> Self {
        let (set, mut caches, mut index) = (Arc::new(daemon_set(settings)), Caches::default(), NodeIndex::default());
        for (number, description) in nodes.iter().enumerate() {
            let (name, (words, pods)) = (format!("n{number}"), description.split_once(':').unwrap());
            if !has(words, "deleted") {
                caches.apply_node(Event::Applied(from_value(node(&name, words)).unwrap()));
            }
            for (age, words) in pods.split(',').filter(|words| !words.is_empty()).enumerate() {
                index.update_pod(None, Some(&Arc::new(from_value(pod(&set, &name, age, words)).unwrap())));
            }
            remember(index.get_mut(&name.as_str().into()), &set, &name, words);
        }
        let mut revisions = Revisions::default();
        revisions.refresh(&set, &caches);
        let on_policy_change = [("keep", OnPolicyChange::Keep), ("evict", OnPolicyChange::Evict)].into_iter();
        let inputs = Inputs {
            set: &set,
            latest: Probed { hashes: &revisions.hashes, prober: &Prober::new(&set.template, probe_result(settings)) },
            stable: None,
            staging: None,
            on_policy_change: on_policy_change
                .filter(|(word, _)| has(settings, word))
                .fold(OnPolicyChange::Hold, |_, own| own.1),
            holds_relabelled: has(settings, "braked"),
        };
        let mut desired = DesiredState::new(inputs, &caches);
        for (word, admission) in [("refused", Admission::Refuses), ("quota", Admission::Unknown)] {
            if has(settings, word) {
                (desired.latest.admission, desired.latest.confidence) = (admission, Confidence::Unconfirmed);
            }
        }
        index.replan(&desired, &caches, &mut Clock::new(PRESENT));
        Self { index, strategy: set.strategy }
    }

    /// The first node's next step and its queue, such as `Replace: delete 0 for Rollout`. Pods go by position.
    pub(super) fn step(&self) -> String {
        let Some((queue, step)) = self.index.step_of("n0") else {
            return self.index.hold_reason("n0").map_or("nothing".into(), |reason| format!("held for {reason:?}"));
        };
        match step {
            Step::Create => format!("{queue:?}: create"),
            Step::Edit(pod, edit) => format!("{queue:?}: {edit:?} {}", &pod.name[3..]),
            Step::Delete(pod, cause) => format!("{queue:?}: delete {} for {cause:?}", &pod.name[3..]),
        }
    }

    pub(super) fn allows(&self, queue: Queue) -> bool {
        self.index.budget(self.strategy).allows(queue)
    }
}

/// Puts into a node's state what its words say has happened there.
fn remember(state: &mut NodeState, set: &DaemonSet, name: &str, words: &str) {
    let young = Pod { created: NOW, ..from_value(pod(set, name, 0, "")).unwrap() };
    for word in words.split(' ') {
        match word {
            "unanswered-create" => state.on_unanswered(CallKind::Create, "another", Tick::ZERO),
            "unanswered-delete" => state.on_unanswered(CallKind::Delete, &young.name, Tick::ZERO),
            "backing-off" => state.retries_mut().failed_pods.until = Tick::NEVER,
            "lost-two" => (0..2).for_each(|_| state.on_pod_ended(&young, None, PRESENT)),
            "lost-three" => (0..3).for_each(|_| state.on_pod_ended(&young, None, PRESENT)),
            "lost-label" => state.mark = Some(Mark::LostLabel),
            "opened-briefly" => state.mark = Some(Mark::OpenedBriefly),
            _ => {}
        }
    }
}

fn probe_result(settings: &str) -> CachedResult {
    let adjustment = Adjustment { node_selector: [("pool", "red")].into(), ..Adjustment::default() };
    let mut result = CachedResult::saved(ProbeResult { adjustment, ..ProbeResult::default() });
    result.has_lasted = has(settings, "lasted");
    result.has_just_changed = has(settings, "just-changed");
    if has(settings, "toleration-dropped") {
        result.result.adjustment.dropped_tolerations = vec![Toleration::exists("fence", Effect::Any)];
    }
    if !has(settings, "unconfirmed") {
        result.confidence = Confidence::Confirmed;
    }
    result
}

fn daemon_set(settings: &str) -> DaemonSet {
    let amount = |name: &str| {
        let text = settings.split(' ').find_map(|word| word.strip_prefix(name))?;
        Some(text.parse::<u32>().map_or_else(|_| json!(text), Value::from))
    };
    let strategy = json!({
        "type": if has(settings, "OnDelete") { "OnDelete" } else { "RollingUpdate" },
        "rollingUpdate": {"maxUnavailable": amount("unavailable="), "maxSurge": amount("surge=")},
    });
    let operators = [("unknown-operator", "Near"), ("toleration-dropped", "Exists")].into_iter();
    let operators = operators.filter(|(word, _)| has(settings, word));
    let tolerations: Value = operators.map(|(_, operator)| json!({"key": "fence", "operator": operator})).collect();
    let spec = json!({"nodeSelector": {"disk": "fast"}, "tolerations": tolerations});
    let template = json!({"metadata": {"labels": {"app": "agent"}}, "spec": spec});
    let selector = json!({"matchLabels": {"app": "agent"}});
    let spec = json!({"selector": selector, "template": template, "updateStrategy": strategy, "minReadySeconds": 60});
    from_value(json!({"metadata": {"name": "agent", "uid": "set"}, "spec": spec})).unwrap()
}

fn node(name: &str, words: &str) -> Value {
    let pick = |word, if_so, if_not| if has(words, word) { if_so } else { if_not };
    let labels = json!({"pool": pick("blue", "blue", "red"), "disk": pick("slow", "slow", "fast")});
    let effects = ["NoSchedule", "NoExecute"].into_iter().filter(|effect| has(words, effect));
    let taints: Value = effects.map(|effect| json!({"key": "fence", "effect": effect})).collect();
    json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}})
}

fn pod(set: &DaemonSet, node: &str, position: usize, words: &str) -> Value {
    let (is, name) = (|word| has(words, word), format!("{node}-{position}"));
    let is_unbound = is("unbound") || is("gated");
    let phase = ["Failed", "Succeeded"].into_iter().find(|phase| is(phase));
    let ready_since = if is("just-ready") { NOW } else { NOW - seconds(600) };
    let is_ready = !is("unready") && !is_unbound && phase.is_none();
    let hash = if is("old") { "old".to_owned() } else { set.new_hash() };
    let pin = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": NodeAffinity::pin(node)}});
    json!({
        "metadata": {
            "name": name,
            "uid": name,
            "labels": {"app": if is("relabelled") { "other" } else { "agent" }, HASH_LABEL: hash},
            "annotations": {"berth.dev/node": node},
            "creationTimestamp": NOW - seconds(900) + seconds(position as u64),
            "deletionTimestamp": is("terminating").then_some(NOW),
            "ownerReferences": (!is("orphan")).then(|| [set.owner()]),
        },
        "spec": {
            "nodeName": (!is_unbound).then_some(node),
            "affinity": (!is("unpinned")).then_some(pin),
            // A pod that is `unconfined` was admitted before the policy was there.
            "nodeSelector": if is("unconfined") { json!({"disk": "fast"}) } else { json!({"disk": "fast", "pool": "red"}) },
            "tolerations": (is("tolerates") || is("tolerates-briefly")).then(|| {
                [json!({"key": "fence", "operator": "Exists", "tolerationSeconds": is("tolerates-briefly").then_some(2)})]
            }),
            "schedulingGates": is("gated").then(|| [json!({"name": "berth.dev/pin"})]),
        },
        "status": {
            "phase": phase.unwrap_or("Running"),
            "conditions": is_ready.then(|| [json!({"type": "Ready", "status": "True", "lastTransitionTime": ready_since})]),
        },
    })
}
