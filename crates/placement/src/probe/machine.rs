//! The probe's states, and how each reply leads to the next.

use std::ops::ControlFlow::{self, Break, Continue};

use super::nodes::Nodes;
use super::result::{Pin, ProbeMethod, ProbeResult};
use crate::{Adjustment, DaemonPlacement, Fit, Node, Placement};

/// The most nodes that one probe pins a pod to. A refusal may concern one node only, but trying
/// each node would cost as much as creating the pods.
const MOST_NODES: usize = 3;

/// The pod to try next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeStep<'a> {
    /// How to try it.
    pub method: ProbeMethod,
    /// The node to pin it to.
    pub node: Option<&'a str>,
    /// The value of a hostname selector to give it.
    pub hostname: Option<&'a str>,
}

/// How a probe ended. `E` is the caller's account of a refusal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeOutcome<E> {
    /// A pod for an eligible node was admitted.
    Complete(ProbeResult),
    /// No node is eligible, so the result should be checked once one is.
    NoEligibleNode(ProbeResult),
    /// The unpinned pod was admitted, and the pod for each node that was tried was refused.
    PinnedRefused(ProbeResult, E),
    /// No pod was admitted.
    Refused(E),
}

/// One probe of one template.
#[derive(Clone, Debug)]
pub struct Probe<E> {
    state: State<E>,
    findings: Findings,
}

/// Each state is named for the pod that is being tried.
#[derive(Clone, Debug)]
enum State<E> {
    /// An unpinned pod, and what to try if it is refused.
    Unpinned(Fallback),
    /// A pod pinned to an eligible node, after the unpinned one came out as `unpinned`.
    Pinned { node: String, unpinned: Placement },
    /// A pod pinned to an eligible node, after the unpinned one was refused. A policy may insist on the pin.
    PinnedOnly { node: String, refusal: E },
    /// A pod pinned to a node that is not eligible, since none is. It shows which changes reach pinned pods.
    PinnedAnywhere { node: String, unpinned: Placement },
    /// A pod for another node, because the `first` pinned pod showed more than the unpinned one.
    SecondNode { node: String, first: Placement },
    /// A pod with a hostname selector, because admission undid the pin to `node`.
    Hostname { node: String, hostname: String },
}

#[derive(Clone, Copy, Debug)]
enum Fallback {
    GatedPod,
    PinnedDryRun,
    Nothing,
}

/// What carries over from one state to the next.
#[derive(Clone, Debug)]
struct Findings {
    /// The best result so far. What the probe has not shown yet is as the caller expected.
    result: ProbeResult,
    expected_affinity: bool,
    tried: Vec<String>,
    /// A node whose pod lost its pin in admission.
    pin_lost_on: Option<String>,
    unpinned_refused: bool,
}

type Next<E> = ControlFlow<ProbeOutcome<E>, Probe<E>>;

impl<E> Probe<E> {
    /// A probe that stores nothing. Whatever it fails to show is taken from `expected`.
    pub fn by_dry_runs(expected: &ProbeResult) -> Self {
        Self::new(ProbeMethod::DryRun, Fallback::PinnedDryRun, expected)
    }

    /// A probe that creates gated pods if dry runs are refused.
    pub fn by_dry_runs_or_gated_pods(expected: &ProbeResult) -> Self {
        Self::new(ProbeMethod::DryRun, Fallback::GatedPod, expected)
    }

    /// A probe that creates gated pods, for when dry runs have proved wrong.
    pub fn by_gated_pods(expected: &ProbeResult) -> Self {
        Self::new(ProbeMethod::GatedPod, Fallback::Nothing, expected)
    }

    fn new(method: ProbeMethod, fallback: Fallback, expected: &ProbeResult) -> Self {
        let findings = Findings {
            result: ProbeResult { method, ..expected.clone() },
            expected_affinity: expected.adjustment.affinity.is_some(),
            tried: Vec::new(),
            pin_lost_on: None,
            unpinned_refused: false,
        };
        Self { state: State::Unpinned(fallback), findings }
    }

    /// The pod to try now.
    pub fn step(&self) -> ProbeStep<'_> {
        let (node, hostname) = match &self.state {
            State::Unpinned(_) => (None, None),
            State::Pinned { node, .. }
            | State::PinnedOnly { node, .. }
            | State::PinnedAnywhere { node, .. }
            | State::SecondNode { node, .. } => (Some(node.as_str()), None),
            State::Hostname { node, hostname } => (Some(node.as_str()), Some(hostname.as_str())),
        };
        ProbeStep { method: self.findings.result.method, node, hostname }
    }

    /// Whether the unpinned pod was refused by every method that this probe may use.
    pub fn unpinned_was_refused(&self) -> bool {
        self.findings.unpinned_refused
    }

    /// Takes the reply to [`Self::step`], and either ends or goes on.
    pub fn advance(
        self,
        reply: Result<&DaemonPlacement, E>,
        template: &Placement,
        nodes: &(impl Nodes + ?Sized),
    ) -> Next<E> {
        let Self { state, mut findings } = self;
        if let (Ok(pod), State::Pinned { node, .. } | State::PinnedOnly { node, .. } | State::SecondNode { node, .. }) =
            (&reply, &state)
            && !pod.is_tied_to(node)
        {
            findings.pin_lost_on = Some(node.clone());
        }
        let next = Transition { findings, template, nodes };
        match (state, reply) {
            (State::Unpinned(_), Ok(pod)) => next.unpinned_admitted(pod.admitted()),
            (State::Unpinned(fallback), Err(refusal)) => next.unpinned_refused(fallback, refusal),
            (State::Pinned { unpinned, .. }, Ok(pod)) => next.pinned_admitted(Some(&unpinned), pod.admitted()),
            (State::Pinned { unpinned, .. }, Err(refusal)) => next.pinned_refused(unpinned, refusal),
            (State::PinnedOnly { .. }, Ok(pod)) => next.pinned_admitted(None, pod.admitted()),
            (State::PinnedOnly { refusal, .. }, Err(_)) => Break(ProbeOutcome::Refused(refusal)),
            (State::PinnedAnywhere { unpinned, .. }, reply) => next.none_eligible(unpinned, reply.ok()),
            (State::SecondNode { first, .. }, Ok(pod)) => next.second_admitted(&first, &pod.admitted()),
            (State::SecondNode { first, .. }, Err(_)) => next.confirm_elsewhere(first, None),
            (State::Hostname { node, .. }, reply) => {
                next.complete(if reply.is_ok_and(|pod| pod.is_tied_to(&node)) { Pin::Hostname } else { Pin::Gate })
            }
        }
    }
}

/// A probe between two states.
struct Transition<'a, N: ?Sized> {
    findings: Findings,
    template: &'a Placement,
    nodes: &'a N,
}

impl<N: Nodes + ?Sized> Transition<'_, N> {
    fn unpinned_admitted<E>(mut self, unpinned: Placement) -> Next<E> {
        self.findings.result.adjustment = Adjustment::observed(self.template, &unpinned);
        if let Some(node) = self.choose_node(None) {
            return self.enter(State::Pinned { node, unpinned });
        }
        // Only a dry run may be pinned to a node that is not eligible.
        let by_dry_run = self.findings.result.method == ProbeMethod::DryRun;
        match self.nodes.all().map(|node| &node.name).max().filter(|_| by_dry_run).cloned() {
            Some(node) => self.enter(State::PinnedAnywhere { node, unpinned }),
            None => self.none_eligible(unpinned, None),
        }
    }

    fn unpinned_refused<E>(mut self, fallback: Fallback, refusal: E) -> Next<E> {
        match fallback {
            Fallback::GatedPod => {
                self.findings.result.method = ProbeMethod::GatedPod;
                self.enter(State::Unpinned(Fallback::PinnedDryRun))
            }
            Fallback::PinnedDryRun => {
                (self.findings.result.method, self.findings.unpinned_refused) = (ProbeMethod::DryRun, true);
                match self.choose_node(None) {
                    Some(node) => self.enter(State::PinnedOnly { node, refusal }),
                    None => Break(ProbeOutcome::Refused(refusal)),
                }
            }
            Fallback::Nothing => Break(ProbeOutcome::Refused(refusal)),
        }
    }

    fn none_eligible<E>(mut self, unpinned: Placement, pinned: Option<&DaemonPlacement>) -> Next<E> {
        match pinned {
            Some(pod) => {
                self.findings.result.adjustment = Adjustment::confirmed(self.template, &unpinned, &pod.admitted());
            }
            // Affinity counts only once a pinned pod has shown it.
            None => self.findings.result.adjustment.affinity = None,
        }
        // What excluded every node may be something that only the unpinned pod gets.
        match self.choose_node(None) {
            Some(node) => self.enter(State::Pinned { node, unpinned }),
            None => Break(ProbeOutcome::NoEligibleNode(ProbeResult { pin: Pin::Affinity, ..self.findings.result })),
        }
    }

    fn pinned_admitted<E>(mut self, unpinned: Option<&Placement>, pinned: Placement) -> Next<E> {
        let shown = Adjustment::observed(self.template, &pinned);
        let confirmed = unpinned.map(|unpinned| Adjustment::confirmed(self.template, unpinned, &pinned));
        self.findings.result.adjustment = confirmed.unwrap_or_default();
        if self.findings.result.adjustment.accounts_for(&shown) {
            self.choose_pin()
        } else {
            self.confirm_elsewhere(pinned, Some(shown).filter(|_| unpinned.is_none()))
        }
    }

    fn pinned_refused<E>(mut self, unpinned: Placement, refusal: E) -> Next<E> {
        if let Some(node) = self.choose_node(None) {
            return self.enter(State::Pinned { node, unpinned });
        }
        let Findings { mut result, expected_affinity, .. } = self.findings;
        // Affinity counts only once a pinned pod has shown it.
        result.adjustment.affinity.take_if(|_| !expected_affinity);
        Break(ProbeOutcome::PinnedRefused(result, refusal))
    }

    /// Tries another node than that of the `first` pinned pod. With none left, `otherwise` is taken as it is.
    fn confirm_elsewhere<E>(mut self, first: Placement, otherwise: Option<Adjustment>) -> Next<E> {
        if let Some(node) = self.choose_node(Some(&first)) {
            return self.enter(State::SecondNode { node, first });
        }
        if let Some(adjustment) = otherwise {
            self.findings.result.adjustment = adjustment;
        }
        self.choose_pin()
    }

    fn second_admitted<E>(mut self, first: &Placement, second: &Placement) -> Next<E> {
        let common = Adjustment::confirmed(self.template, first, second);
        // A webhook may single out these two nodes alike, and believing that would leave no node a pod.
        if self.nodes.any_eligible(self.template, &common) {
            self.findings.result.adjustment = common;
        }
        self.choose_pin()
    }

    fn choose_pin<E>(mut self) -> Next<E> {
        let Some(node) = self.findings.pin_lost_on.take() else { return self.complete(Pin::Affinity) };
        match self.nodes.unique_hostname(&node) {
            Some(hostname) => self.enter(State::Hostname { node, hostname }),
            None => self.complete(Pin::Gate),
        }
    }

    /// The untried node that would tell most, if there is one. `first` is a pinned pod that it should check.
    fn choose_node(&mut self, first: Option<&Placement>) -> Option<String> {
        let Findings { result: ProbeResult { adjustment, method, .. }, tried, .. } = &self.findings;
        if tried.len() >= MOST_NODES {
            return None;
        }
        let admitted = adjustment.applied_to(self.template);
        // The admitted affinity may be one that a webhook sets only if the pod has none.
        let loosely = Adjustment { affinity: None, ..adjustment.clone() }.applied_to(self.template);
        let preference = |node: &Node| {
            (
                // The last try goes to a node outside the admitted affinity, in case those inside are all refused.
                (admitted.fit(node) == Fit::Eligible) != (tried.len() + 1 == MOST_NODES),
                !self.nodes.was_refused(&node.name),
                // A webhook that goes by the node gives another result on a node that the first pod does not fit.
                first.is_some_and(|first| first.fit(node) != Fit::Eligible),
                *method == ProbeMethod::GatedPod && self.nodes.lacks_pod(&node.name),
            )
        };
        let untried = self.nodes.all().filter(|node| !tried.contains(&node.name));
        let candidates = untried.filter(|node| loosely.fit(node) == Fit::Eligible);
        let candidates: Vec<_> = candidates.map(|node| (preference(node), &node.name)).collect();
        let most = candidates.iter().map(|&(preference, _)| preference).max()?;
        let mut names: Vec<_> = candidates.into_iter().filter(|&(own, _)| own == most).map(|(_, name)| name).collect();
        // Ties go by name, so that every caller chooses alike. Nodes with neighbouring names are often
        // treated alike too, so the tries go to the last, the first and the middle one.
        let place = [names.len() - 1, 0, names.len() / 2][tried.len() % MOST_NODES];
        let best = String::clone(names.select_nth_unstable(place).1);
        self.findings.tried.push(best.clone());
        Some(best)
    }

    fn enter<E>(self, state: State<E>) -> Next<E> {
        Continue(Probe { state, findings: self.findings })
    }

    fn complete<E>(self, pin: Pin) -> Next<E> {
        Break(ProbeOutcome::Complete(ProbeResult { pin, ..self.findings.result }))
    }
}
