//! Runs the probes of one template, and keeps their result.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::ErrorKind;
use berth_placement::Adjustment;
use berth_placement::probe::{Nodes, Probe, ProbeMethod, ProbeOutcome, ProbeResult, ProbeStep};

use super::cached_result::{Admission, CachedResult, Confidence};
use super::last_probe::LastProbe;
use crate::objects::Template;
use crate::probe_schedule::{LONGEST_URGENT_RETRY, ProbeSchedule};
use crate::reconciler::Failure;
use crate::settings::OnPolicyChange;
use crate::takeover::action::{Reply, Response};
use crate::takeover::context::{Context, ProbeTurn, RunState};
use crate::time::{Backoff, Tick, seconds};

/// This many mismatches in a row are probed at once. Later ones back off, as probing has not helped.
const PROMPT_MISMATCHES: u32 = 3;
/// How often one step of a probe is sent before the lack of an answer counts as a refusal.
const MOST_TRIES: u32 = 3;

/// What the prober needs to know of the DaemonSet's pods.
#[derive(Clone, Copy)]
pub(crate) struct PodSummary {
    pub(crate) eligible_nodes: u32,
    /// Eligible nodes without an up-to-date pod.
    pub(crate) unfinished: u32,
    /// Pods that a changed result could affect.
    pub(crate) running: u32,
    pub(crate) held: u32,
    /// Whether pods are to be created or deleted, or a new generation to be observed.
    pub(crate) has_work: bool,
    /// Creates that are on their way.
    pub(crate) creating: u32,
}

pub(crate) struct Prober {
    template: Arc<Template>,
    cached: CachedResult,
    state: State,
    last: LastProbe,
    schedule: ProbeSchedule,
    mismatch: Mismatch,
    mismatch_backoff: Backoff,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// The probe's next step is to be sent once `retry` allows.
    Ready { probe: Probe<Failure>, retry: Backoff },
    /// The probe's step is on its way.
    Sent { probe: Probe<Failure>, retry: Backoff },
    /// A step for the previous template is on its way, and its response is to be ignored.
    Superseded,
}

/// Whether real pods have fared otherwise than the cached result says.
#[derive(Default)]
enum Mismatch {
    #[default]
    None,
    /// They have, and no pod shows a better result.
    Unexplained,
    /// They have, and one of them showed this.
    Shown(ProbeResult),
}

impl Prober {
    pub(crate) fn new(template: &Arc<Template>, cached: CachedResult) -> Self {
        Self {
            template: Arc::clone(template),
            cached,
            state: State::Idle,
            last: LastProbe::None,
            schedule: ProbeSchedule::default(),
            mismatch: Mismatch::None,
            mismatch_backoff: Backoff::NONE,
        }
    }

    /// The prober for the DaemonSet's next template. This one's result is its first guess.
    pub(crate) fn for_new_template(&self, template: &Arc<Template>) -> Self {
        let is_awaited = matches!(self.state, State::Sent { .. } | State::Superseded);
        let mut cached = CachedResult { confidence: Confidence::Guess, ..self.cached.clone() };
        // A template's own toleration hides the same one from admission, so the results do not compare.
        if template.placement().tolerations != self.template.placement().tolerations {
            (cached.since, cached.has_lasted) = (None, false);
        }
        Self {
            state: if is_awaited { State::Superseded } else { State::Idle },
            schedule: self.schedule.for_new_template(),
            ..Self::new(template, cached)
        }
    }

    pub(crate) fn template(&self) -> &Arc<Template> {
        &self.template
    }

    pub(crate) fn cached(&self) -> &CachedResult {
        &self.cached
    }

    /// Why the last probe gave no result.
    pub(crate) fn refusal(&self) -> Option<&Failure> {
        self.last.refusal()
    }

    /// The refusal that a pod's successor would meet.
    pub(crate) fn refusal_of_successors(&self) -> Option<&Failure> {
        self.last.refusal_of_successors()
    }

    pub(crate) fn admission(&self) -> Admission {
        self.last.admission()
    }

    pub(crate) fn has_probed(&self) -> bool {
        !matches!(self.last, LastProbe::None)
    }

    /// Whether creates must wait, because the result may be about to change.
    pub(crate) fn is_busy(&self, now: Tick) -> bool {
        matches!(self.state, State::Ready { .. } | State::Sent { .. })
            || (self.schedule.due() <= now && self.comes_before_pods())
    }

    /// Whether a probe that is due comes before the DaemonSet's pods. While policies keep changing,
    /// that would leave no time for pods, and each new pod is checked anyway.
    fn comes_before_pods(&self) -> bool {
        !self.is_overtaken()
            || matches!(self.last, LastProbe::None | LastProbe::NoEligibleNode)
            || !matches!(self.mismatch, Mismatch::None)
    }

    /// Whether policies change so often that probes cannot keep up.
    pub(crate) fn is_overtaken(&self) -> bool {
        self.schedule.is_overtaken()
    }

    /// The result to save on the revision, if a probe gave it.
    pub(crate) fn result_to_save(&self) -> Option<&ProbeResult> {
        (self.has_probed() && self.cached.confidence != Confidence::Guess).then_some(&self.cached.result)
    }

    pub(crate) fn policy_changed(&mut self, now: Tick) {
        self.schedule.on_policy_change(now);
        (self.mismatch, self.mismatch_backoff) = Default::default();
        self.cached.mark_unconfirmed();
    }

    /// Lets the result remove no pod until a probe that starts after `at` has confirmed it.
    pub(crate) fn reconfirm(&mut self, at: Tick) {
        self.schedule.follow_up_at(at);
        self.cached.mark_unconfirmed();
    }

    /// Real pods have fared otherwise than the result says. `shown` is what one of them shows instead.
    pub(crate) fn report_mismatch(&mut self, shown: Option<ProbeResult>) {
        if self.mismatch_backoff.failures < PROMPT_MISMATCHES {
            self.schedule.request_at_once();
        } else {
            self.schedule.request_by(self.mismatch_backoff.until);
        }
        match shown {
            Some(shown) => self.mismatch = Mismatch::Shown(shown),
            None if matches!(self.mismatch, Mismatch::None) => self.mismatch = Mismatch::Unexplained,
            None => {}
        }
    }

    /// A real pod was admitted as expected, so there is no point in trying gated pods that keep being refused.
    pub(crate) fn report_good_pod(&mut self) {
        if self.refusal().is_some() {
            self.mismatch = Mismatch::None;
        }
        self.last.on_good_pod();
    }

    pub(crate) fn report_refused_pod(&mut self) {
        self.last.on_refused_pod();
    }

    pub(crate) fn probe_by(&mut self, at: Tick) {
        self.schedule.request_by(at);
    }

    /// If the result is a guess, has a probe come before the create that is planned for `at`.
    pub(crate) fn probe_before_create(&mut self, at: Tick) {
        if self.cached.confidence == Confidence::Guess {
            self.schedule.request_by(at);
        }
    }

    /// The pod to try out now, if it is time for one.
    pub(crate) fn next_step(&mut self, pods: PodSummary, cx: &mut Context<'_>) -> Option<ProbeStep<'_>> {
        if matches!(self.state, State::Idle) {
            self.bring_forward(pods, cx);
            // Waiting for the creates means that each reply is checked against the result that it was made under.
            if cx.clock.reached(self.schedule.due()) && pods.creating == 0 {
                if cx.probe_turn == ProbeTurn::Granted || (pods.has_work && self.comes_before_pods()) {
                    self.start(cx);
                } else {
                    cx.probe_turn = ProbeTurn::Requested;
                }
            }
        }
        match std::mem::take(&mut self.state) {
            State::Ready { probe, retry } if cx.clock.reached(retry.until) => self.state = State::Sent { probe, retry },
            other => {
                self.state = other;
                return None;
            }
        }
        if let State::Sent { probe, .. } = &self.state { Some(probe.step()) } else { None }
    }

    fn bring_forward(&mut self, pods: PodSummary, cx: &Context<'_>) {
        if matches!(self.last, LastProbe::NoEligibleNode) && pods.eligible_nodes > 0 {
            self.schedule.request_at_once();
        }
        if pods.held > 0 || (pods.unfinished > 0 && self.last.admission() != Admission::Admits) {
            self.schedule.hurry();
        }
        let waits_for_delay = cx.settings.on_policy_change != OnPolicyChange::Hold && pods.held > 0;
        if let CachedResult { confidence: Confidence::Confirmed, has_lasted: false, since: Some(since), .. } =
            self.cached
            && waits_for_delay
        {
            self.schedule.request_by(since + cx.settings.evict_delay);
        }
    }

    fn start(&mut self, cx: &Context<'_>) {
        if !matches!(self.mismatch, Mismatch::None) {
            self.mismatch_backoff.fail_or_restart(cx.now(), Duration::from_millis(250), cx.settings.probe_interval);
        }
        self.schedule.on_start(cx.now());
        let expected = &self.cached.result;
        let probe =
            if self.may_gate(cx) { Probe::by_dry_runs_or_gated_pods(expected) } else { Probe::by_dry_runs(expected) };
        self.state = State::Ready { probe, retry: Backoff::NONE };
    }

    fn may_gate(&self, cx: &Context<'_>) -> bool {
        // The API server refuses a scheduling gate on a pod with `nodeName`.
        cx.run_state != RunState::Observing && self.template.placement().node_name.is_none()
    }

    /// Takes the response to a step. Returns whether the probe has ended with news that should end back-offs.
    pub(crate) fn on_response(
        &mut self,
        response: &Response,
        nodes: &impl Nodes,
        pods: PodSummary,
        cx: &mut Context<'_>,
    ) -> bool {
        let State::Sent { probe, mut retry } = std::mem::take(&mut self.state) else { return false };
        let reply = match response {
            Ok(Reply::Pod(pod)) => Ok(&pod.placement),
            Ok(_) | Err(Failure { kind: ErrorKind::Throttled, .. }) => {
                self.state = State::Ready { probe, retry };
                return false;
            }
            Err(Failure { kind: ErrorKind::Unknown | ErrorKind::Conflict, .. }) if retry.failures + 1 < MOST_TRIES => {
                retry.fail(cx.now(), seconds(1), seconds(2));
                self.state = State::Ready { probe, retry };
                return false;
            }
            Err(failure @ Failure { kind: ErrorKind::Refused(_) | ErrorKind::NotFound, .. }) => Err(failure.clone()),
            Err(failure) => {
                self.on_refusal(failure.clone(), nodes, pods, cx);
                return false;
            }
        };
        let may_gate = self.may_gate(cx) && !probe.unpinned_was_refused();
        let (result, last) = match probe.advance(reply, self.template.placement(), nodes) {
            Continue(probe) => {
                self.state = State::Ready { probe, retry: Backoff::NONE };
                return false;
            }
            Break(ProbeOutcome::Refused(refusal)) => {
                self.on_refusal(refusal, nodes, pods, cx);
                return false;
            }
            Break(ProbeOutcome::Complete(result)) => (result, LastProbe::Complete),
            Break(ProbeOutcome::PinnedRefused(result, refusal)) => (result, LastProbe::PinnedRefused(refusal)),
            Break(ProbeOutcome::NoEligibleNode(result)) => (result, LastProbe::NoEligibleNode),
        };
        if may_gate && self.needs_gated_pods(&result) {
            self.state = State::Ready { probe: Probe::by_gated_pods(&result), retry: Backoff::NONE };
            return false;
        }
        self.on_result(result, last, pods, cx)
    }

    /// Dry runs are not believed if they repeat what real pods have refuted, or depart from what gated pods showed.
    fn needs_gated_pods(&self, result: &ProbeResult) -> bool {
        let cached = &self.cached.result;
        result.method == ProbeMethod::DryRun
            && if result.agrees_with(cached) {
                !matches!(self.mismatch, Mismatch::None)
            } else {
                cached.method == ProbeMethod::GatedPod
            }
    }

    fn on_result(&mut self, result: ProbeResult, last: LastProbe, pods: PodSummary, cx: &mut Context<'_>) -> bool {
        let (settings, now) = (cx.settings, cx.now());
        let changed = !result.agrees_with(&self.cached.result);
        // A webhook that fails open may have been away for just this probe, so a change is probed again.
        // If the result changes every time, the distance between those probes keeps growing.
        let has_just_changed = changed && (pods.running > 0 || self.cached.was_probed());
        if has_just_changed && !self.cached.has_just_changed {
            self.schedule.on_result_change();
        }
        let since = self.cached.since.filter(|_| !changed).unwrap_or(now);
        let is_sure = !self.schedule.awaits_follow_up() && !has_just_changed;
        let confidence = if is_sure { Confidence::Confirmed } else { Confidence::Unconfirmed };
        let has_lasted = since + settings.evict_delay <= now;
        self.cached = CachedResult { result, confidence, has_lasted, since: Some(since), has_just_changed };
        self.mismatch = Mismatch::None;
        self.schedule.on_success(settings.probe_interval, cx.rng, now);
        std::mem::replace(&mut self.last, last).refusal().is_some() || changed
    }

    /// A refusal says nothing about nodes, so the result stands unless a real pod has shown a better one.
    fn on_refusal(&mut self, refusal: Failure, nodes: &impl Nodes, pods: PodSummary, cx: &Context<'_>) {
        let leaves_a_node = |result: &ProbeResult| nodes.any_eligible(self.template.placement(), &result.adjustment);
        if let Mismatch::Shown(shown) = &self.mismatch {
            if leaves_a_node(shown) {
                self.cached = CachedResult::guessed(shown.clone());
            }
            self.mismatch = Mismatch::Unexplained;
        }
        let is_guess = self.cached.confidence == Confidence::Guess;
        // "No pod is wanted" would pass for a finished rollout, and a guess must not claim that.
        // Held pods keep it from looking finished, and would be lost if the guess were dropped.
        if is_guess && pods.held == 0 && !leaves_a_node(&self.cached.result) {
            let result = ProbeResult { adjustment: Adjustment::default(), ..self.cached.result.clone() };
            self.cached = CachedResult::guessed(result);
        }
        let interval = cx.settings.probe_interval;
        let longest = if is_guess { interval.min(LONGEST_URGENT_RETRY) } else { interval };
        self.schedule.on_failure(seconds(2), longest, cx.now());
        self.last.on_refusal(refusal);
        self.cached.has_just_changed = false;
        self.cached.mark_unconfirmed();
    }
}
