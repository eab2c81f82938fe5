//! When to probe, and what to believe in between.

use std::time::Duration;

use berth_placement::Adjustment;

use super::Context;
use super::survey::{Finding, Question, Survey, View};
use super::tally::Fact;
use crate::records::{Answer, Medium};
use crate::task::{FailureKind, Outcome, Reply};
use crate::time::{Backoff, Tick, seconds};
use crate::{OnPolicyChange, Settings};

/// The API server's own caches lag its watches, so a change is probed again after this long.
pub(super) const FOLLOW_UP: Duration = seconds(2);
/// A storm of changes causes no more than one probe in this long.
const SPACING: Duration = Duration::from_millis(500);
const LONGEST_RETRY_WHILE_PODS_LACK: Duration = seconds(60);
/// Doubts beyond this many in a row have not helped, and are spaced out.
const PROMPT_DOUBTS: u32 = 3;
const UNANSWERED_TRIES: u32 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Belief {
    pub(super) answer: Answer,
    pub(super) trust: Trust,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trust {
    /// No probe of this template gave it.
    #[default]
    Guess,
    /// A probe gave it, but something has happened since that a probe has yet to look into.
    Unconfirmed,
    /// From here up, a pod may be removed because the answer excludes its node.
    Known,
    /// Probes have given it for `--evict-delay`, and eviction is on.
    Firm,
}

#[derive(Default)]
pub(super) struct Prober {
    pub(super) belief: Belief,
    /// Why the last probe gave no answer.
    pub(super) refusal: Option<String>,
    progress: Progress,
    /// Since when probes have given the belief.
    since: Tick,
    /// The last probe changed the answer under running pods.
    wavering: bool,
    survey: Option<Survey>,
    in_flight: bool,
    ended: Tick,
    due: Tick,
    follow_up: Option<Tick>,
    /// Real pods have fared otherwise than the belief says. It holds what one of them showed, if any.
    doubt: Option<Doubt>,
    doubts: Backoff,
    refusals: Backoff,
    unanswered: Backoff,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    /// No probe of this template has ended.
    #[default]
    Unasked,
    /// The last one could not try a pinned pod, so another must come before any create.
    Partial,
    Complete,
}

struct Doubt {
    clue: Option<Answer>,
}

impl Prober {
    pub(super) fn new(belief: Belief) -> Self {
        Self { belief, ..Self::default() }
    }

    pub(super) fn has_ended_once(&self) -> bool {
        self.progress != Progress::Unasked
    }

    /// Whether creates must wait, because the belief may be about to change.
    pub(super) fn is_busy(&self, now: Tick) -> bool {
        self.survey.is_some() || self.due <= now
    }

    /// The answer to save on the revision.
    pub(super) fn confirmed(&self) -> Option<&Answer> {
        (self.has_ended_once() && self.belief.trust != Trust::Guess).then_some(&self.belief.answer)
    }

    /// The old answer lives on as a guess, for want of a better one.
    pub(super) fn template_changed(&mut self) {
        let belief = Belief { answer: self.belief.answer.clone(), trust: Trust::Guess };
        *self = Self { in_flight: self.in_flight, follow_up: self.follow_up, ..Self::new(belief) };
    }

    pub(super) fn policy_changed(&mut self, now: Tick) {
        self.due = self.due.min(self.ended + SPACING);
        (self.doubt, self.doubts, self.refusals) = Default::default();
        self.reconfirm(now + FOLLOW_UP);
    }

    /// Lets the belief remove no pod until a probe that starts after `at` has borne it out.
    pub(super) fn reconfirm(&mut self, at: Tick) {
        self.follow_up = self.follow_up.max(Some(at));
        self.soften();
    }

    pub(super) fn doubt(&mut self, clue: Option<Answer>) {
        self.due = self.due.min(if self.doubts.failures < PROMPT_DOUBTS { Tick::default() } else { self.doubts.until });
        self.doubt = Some(Doubt { clue: clue.or_else(|| self.doubt.take()?.clue) });
    }

    /// Once refusals end, a probe should get there before a create that rests on a guess.
    pub(super) fn precede(&mut self, next_create: Tick) {
        if self.belief.trust == Trust::Guess {
            self.due = self.due.min(next_create);
        }
    }

    /// A real pod has come out well, so anchors that keep being refused have nothing to add.
    pub(super) fn reassure(&mut self) {
        if self.refusal.is_some() {
            self.doubt = None;
        }
    }

    /// The next thing to ask, if it is time. `creating` are the creates still on their way.
    pub(super) fn ask(&mut self, view: View<'_>, creating: u32, cx: &mut Context<'_>) -> Option<(Medium, Question)> {
        if self.survey.is_none() && !self.in_flight {
            self.schedule(view, cx);
            // Waiting for them means that every reply is judged by the belief that it was made under.
            if cx.clock.reached(self.due) && creating == 0 {
                self.start(cx);
            }
        }
        let survey = self.survey.as_ref().filter(|_| !self.in_flight && cx.clock.reached(self.unanswered.until))?;
        self.in_flight = true;
        Some((survey.medium, survey.question.clone()))
    }

    fn schedule(&mut self, view: View<'_>, cx: &Context<'_>) {
        let mut bring_forward = |at: Tick| self.due = self.due.min(at);
        if let Some(at) = self.follow_up {
            bring_forward(at.max(self.ended + SPACING));
        }
        if self.progress == Progress::Partial && view.ledger.count(Fact::Desired) > 0 {
            bring_forward(Tick::default());
        }
        if let OnPolicyChange::Evict { delay } = cx.settings.on_policy_change
            && self.belief.trust == Trust::Known
            && view.ledger.count(Fact::Disallowed) > 0
        {
            bring_forward((self.since + delay).max(self.ended + SPACING));
        }
    }

    fn start(&mut self, cx: &mut Context<'_>) {
        let (now, interval) = (cx.clock.now.tick, cx.settings.probe_interval);
        if self.doubt.is_some() {
            self.doubts.fail_or_restart(now, Duration::from_millis(250), interval);
        }
        self.follow_up.take_if(|at| *at <= now);
        self.due = Tick::NEVER;
        self.survey = Some(Survey::new(Medium::DryRun, &self.belief.answer));
    }

    /// Takes a reply, and says whether the probe has ended with news that should end back-offs.
    pub(super) fn hear(&mut self, outcome: &Outcome, view: View<'_>, cx: &mut Context<'_>) -> bool {
        let now = cx.clock.now.tick;
        self.in_flight = false;
        // Without a survey, the reply is about an earlier template.
        let Some(survey) = &mut self.survey else { return false };
        let finding = match outcome {
            Ok(Reply::Pod(pod)) => survey.hear(Ok(pod), view),
            Ok(_) => return false,
            Err(failure) => match failure.kind {
                FailureKind::Throttled => return false,
                FailureKind::Unknown | FailureKind::Conflict if self.unanswered.failures + 1 < UNANSWERED_TRIES => {
                    self.unanswered.fail(now, seconds(1), seconds(2));
                    return false;
                }
                FailureKind::Refused | FailureKind::NotFound => survey.hear(Err(&failure.message), view),
                _ => Some(Finding::Refused(failure.message.clone())),
            },
        };
        self.unanswered = Backoff::NONE;
        let may_anchor = view.may_anchor && !survey.has_tried_anchor();
        let (answer, progress) = match finding {
            None => return false,
            Some(Finding::Answer(answer)) => (answer, Progress::Complete),
            Some(Finding::Partial(answer)) => (answer, Progress::Partial),
            Some(Finding::Refused(refusal)) => {
                self.go_without(refusal, view, cx.settings, now);
                return false;
            }
        };
        if may_anchor && self.distrusts(&answer) {
            self.survey = Some(Survey::new(Medium::Anchor, &answer));
            return false;
        }
        self.accept(answer, progress, view, cx)
    }

    /// A dry run is not believed if it repeats what real pods have refuted, or departs from what
    /// an anchor showed.
    fn distrusts(&self, answer: &Answer) -> bool {
        let known = &self.belief.answer;
        answer.source == Medium::DryRun
            && if answer.agrees_with(known) { self.doubt.is_some() } else { known.source == Medium::Anchor }
    }

    fn accept(&mut self, answer: Answer, progress: Progress, view: View<'_>, cx: &mut Context<'_>) -> bool {
        let (settings, now) = (cx.settings, cx.clock.now.tick);
        let changed = !answer.agrees_with(&self.belief.answer);
        // A hook that fails open may have been away for just this probe. One whose answer never
        // stands is asked again only once, and then at the usual interval.
        let wavering = changed && view.ledger.count(Fact::Serving) > 0;
        if !std::mem::replace(&mut self.wavering, wavering) && wavering {
            self.reconfirm(now + FOLLOW_UP);
        }
        if changed || self.belief.trust == Trust::Guess || !self.has_ended_once() {
            self.since = now;
        }
        let trust = match settings.on_policy_change {
            _ if self.follow_up.is_some() || self.wavering => Trust::Unconfirmed,
            OnPolicyChange::Evict { delay } if self.since + delay <= now => Trust::Firm,
            _ => Trust::Known,
        };
        self.belief = Belief { answer, trust };
        (self.doubt, self.refusals) = Default::default();
        self.end(progress, now + settings.probe_interval.mul_f64(0.9 + cx.rng.f64() / 5.0), now);
        self.refusal.take().is_some() || changed
    }

    /// Not knowing is not "no": the belief stands, unless a real pod has shown better.
    fn go_without(&mut self, refusal: String, view: View<'_>, settings: &Settings, now: Tick) {
        let clue = self.doubt.as_mut().and_then(|doubt| doubt.clue.take());
        if let Some(answer) = clue.filter(|clue| view.leaves_a_node(&clue.adjustment)) {
            self.belief = Belief { answer, trust: Trust::Guess };
        }
        // "No pod is wanted" would pass for a finished rollout, which a guess has no right to claim.
        if self.belief.trust == Trust::Guess && !view.leaves_a_node(&self.belief.answer.adjustment) {
            self.belief.answer.adjustment = Adjustment::default();
        }
        let mut longest = settings.probe_interval;
        if view.ledger.count(Fact::Current) < view.ledger.count(Fact::Desired) || self.belief.trust == Trust::Guess {
            longest = longest.min(LONGEST_RETRY_WHILE_PODS_LACK);
        }
        self.refusals.fail(now, seconds(2), longest);
        self.end(Progress::Complete, self.refusals.until, now);
        self.refusal = Some(refusal);
        self.soften();
    }

    fn end(&mut self, progress: Progress, next: Tick, now: Tick) {
        // However slow probes are, and however often they are called for, creates get their turn.
        self.due = self.due.min(next).max(now + SPACING);
        (self.survey, self.progress, self.ended) = (None, progress, now);
    }

    fn soften(&mut self) {
        self.belief.trust = self.belief.trust.min(Trust::Unconfirmed);
    }
}
