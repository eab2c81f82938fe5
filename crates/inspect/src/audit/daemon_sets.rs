//! DaemonSets whose pods are not where they should be.
//!
//! The pods that exist are the evidence, so the findings hold under either controller and any webhook.
//! Only for a DaemonSet without pods does the model foretell what the stock controller would do.

use std::collections::{BTreeSet, HashMap};

use berth_placement::daemon::{GENERATION_ANNOTATION, GENERATION_LABEL};
use berth_placement::{Adjustment, HOSTNAME_LABEL, Placement};

use super::{Check, Finding, Subject};
use crate::admission::adjusted;
use crate::model::Model;
use crate::read::{ExistingPod, Workload};
use crate::{Kind, NodeSet, count, some_of};

const STRANDED_FIX: &str = "repeat admission's selector in the template, or run Berth's controller";
const MISSED_FIX: &str = "repeat admission's tolerations in the template, or run Berth's controller";

pub(super) struct DaemonSets<'a> {
    model: &'a Model<'a>,
    /// By namespace and name.
    tallies: HashMap<(String, String), Tally<'a>>,
}

struct Tally<'a> {
    workload: &'a Workload,
    /// The nodes that have a pod, or are meant to.
    served: NodeSet,
    /// Each pod that can never run, with its node.
    stranded: Vec<(String, String)>,
    causes: BTreeSet<String>,
    /// The creation time and placement of the newest pod of the current template.
    newest: Option<(Option<String>, Placement)>,
}

impl<'a> DaemonSets<'a> {
    pub(super) fn new(model: &'a Model<'a>, workloads: &[&'a Workload]) -> Self {
        let is_wanted =
            |workload: &&Workload| workload.kind == Kind::DaemonSet && workload.meta.deletion_timestamp.is_none();
        let tallies = workloads.iter().copied().filter(is_wanted).map(|workload| {
            let (served, stranded, causes) = (model.nodes.none(), Vec::new(), BTreeSet::new());
            let key = (workload.meta.namespace.clone(), workload.meta.name.clone());
            (key, Tally { workload, served, stranded, causes, newest: None })
        });
        Self { model, tallies: tallies.collect() }
    }

    pub(super) fn count(&mut self, pod: ExistingPod) {
        let Some(owner) = pod.meta.daemon_set() else { return };
        let Some(tally) = self.tallies.get_mut(&(pod.meta.namespace.clone(), owner.name.clone())) else { return };
        let Some(node) = pod.node().and_then(|name| self.model.nodes.get(name)) else { return };
        // A pod on its way out counts: a rollout is no fault.
        tally.served.insert(&node.name);
        let mut placement = pod.pod.placement.clone();
        placement.affinity = placement.affinity.and_then(|affinity| affinity.without_pin(&node.name));
        if let Some(cause) = placement.exclusions(node).next().filter(|_| pod.is_live() && pod.bound_to().is_none()) {
            tally.causes.insert(cause.to_string());
            tally.stranded.push((pod.meta.name.clone(), node.name.clone()));
        }
        let generation = tally.workload.meta.annotations.get(GENERATION_ANNOTATION);
        let is_current = pod.meta.labels.get(GENERATION_LABEL) == generation;
        let created = pod.meta.creation_timestamp;
        if is_current && tally.newest.as_ref().is_none_or(|(newest, _)| *newest < created) {
            // Whatever ties this pod to its own node says nothing about the others.
            placement.node_name = None;
            placement.node_selector.remove(HOSTNAME_LABEL);
            tally.newest = Some((created, placement));
        }
    }

    pub(super) fn findings(self, saw_all_pods: bool) -> Vec<Finding> {
        self.tallies.into_values().flat_map(|tally| tally.findings(self.model, saw_all_pods)).collect()
    }
}

impl Tally<'_> {
    fn findings(self, model: &Model, saw_all_pods: bool) -> Vec<Finding> {
        let Self { workload, served, stranded, causes, newest } = self;
        let subject = Subject::new(Some(&workload.meta.namespace), workload.kind.name(), &workload.meta.name);
        let on = |nodes: &NodeSet, finding| Finding { nodes: nodes.names().map(str::to_owned).collect(), ..finding };
        let mut findings = Vec::new();

        if !stranded.is_empty() {
            let message = format!("{} can never run: {}", count(stranded.len(), "Pending pod"), some_of(causes, 3));
            let (mut pods, mut nodes): (Vec<_>, Vec<_>) = stranded.into_iter().unzip();
            pods.sort();
            nodes.sort();
            findings.push(Finding { pods, nodes, ..Check::StrandedPods.error(&subject, message, STRANDED_FIX) });
        }

        let mut admission = model.admit(workload);
        if let Some(refusal) = admission.refusals.first() {
            let (message, fix) = (format!("new pods are refused: {}", refusal.message), refusal.fix.clone());
            findings.push(Check::PodsRefused.error(&subject, message, fix.unwrap_or("correct the template".into())));
            return findings;
        }
        match &newest {
            // A real pod shows what admission steps outside the model do.
            Some((_, placement)) => {
                let seen = Adjustment::observed(&workload.pod.placement, placement);
                (admission.placement, admission.beside) = adjusted(&admission.placement, &seen);
            }
            None if !admission.doubts.is_empty() => return findings,
            None => {}
        }
        let eligible = admission.nodes(workload.kind, model.nodes);
        let by_template = model.nodes.eligible(&workload.pod.placement);

        let doomed = by_template.without(&eligible);
        if served.is_empty() && !doomed.is_empty() {
            let message = format!("the stock controller would strand {}", count(doomed.len(), "pod"));
            findings.push(on(&doomed, Check::StrandedPods.warning(&subject, message, STRANDED_FIX)));
        }
        let bare = eligible.without(&served);
        let missed = bare.without(&by_template);
        if !missed.is_empty() {
            let nodes = count(missed.len(), "node");
            let finding = if saw_all_pods {
                Check::MissingPods.error(&subject, format!("no pod on {nodes} that admission opens to it"), MISSED_FIX)
            } else {
                Check::MissingPods.warning(&subject, format!("the stock controller would miss {nodes}"), MISSED_FIX)
            };
            findings.push(on(&missed, finding));
        }
        let unserved = bare.without(&missed);
        if saw_all_pods && !unserved.is_empty() {
            let message = format!("no pod on {}", count(unserved.len(), "eligible node"));
            let fix = "look for FailedCreate in its events, and check that a DaemonSet controller runs";
            findings.push(on(&unserved, Check::MissingPods.error(&subject, message, fix)));
        }
        findings
    }
}
