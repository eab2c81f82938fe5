//! Random stories: a first state, and the actions that change it.

use std::fmt;

use fastrand::Rng;

use crate::state::{Amount, Effect, Enforcer, Health, Node, NodeId, Policy, Pool, Quality, State, Strategy, Template};

const RANDOM_STEPS: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Creates the namespace, the nodes and the DaemonSet.
    Start,
    Join(NodeId, Node),
    Leave(NodeId),
    Relabel(Vec<NodeId>, Pool),
    Drain(NodeId, Option<Effect>),
    SetKubelet(NodeId, Health),
    /// The node's kubelet fails the pods that it runs, as under memory pressure.
    KubeletEvicts(NodeId),
    UserDeletesPods(NodeId),
    SetTemplate(Template),
    SetStrategy(Strategy),
    SetPolicy(Policy),
    SetWebhookDown(bool),
    SetQuota(Option<u32>),
    /// Ends every outage, drain and quota, and sets a good template. The policy stays.
    Recover(Template),
}

pub(crate) struct Step {
    pub(crate) action: Action,
    /// The state after the action.
    pub(crate) state: State,
}

pub(crate) struct Story {
    pub(crate) seed: u64,
    pub(crate) min_ready_seconds: u32,
    pub(crate) steps: Vec<Step>,
}

impl Story {
    pub(crate) fn starting_with(state: State) -> Self {
        Self { seed: 0, min_ready_seconds: 0, steps: vec![Step { action: Action::Start, state }] }
    }

    pub(crate) fn generate(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let enforcers = [Enforcer::InTreePlugins, Enforcer::FailOpenWebhook, Enforcer::FailClosedWebhook];
        let first = State {
            nodes: (0..rng.usize(4..=7)).map(|id| (id, node(rng))).collect(),
            strategy: strategy(rng),
            policy: policy(rng, &[None, Some(Pool::Red)]),
            enforcer: pick(rng, &enforcers),
            ..State::default()
        };
        let mut story = Self { seed, min_ready_seconds: pick(rng, &[0, 0, 0, 1]), ..Self::starting_with(first) };
        while story.steps.len() <= RANDOM_STEPS {
            if let Some(action) = story.random_action(rng) {
                story.push(action);
            }
        }
        story.push(Action::Recover(Template { version: story.steps.len(), ..Template::default() }));
        story
    }

    pub(crate) fn last(&self) -> &Step {
        self.steps.last().unwrap()
    }

    pub(crate) fn push(&mut self, action: Action) {
        let mut state = self.last().state.clone();
        match action {
            Action::Start | Action::KubeletEvicts(_) | Action::UserDeletesPods(_) => {}
            Action::Join(id, node) => _ = state.nodes.insert(id, node),
            Action::Leave(id) => _ = state.nodes.remove(&id),
            Action::Relabel(ref ids, pool) => ids.iter().for_each(|id| state.nodes.get_mut(id).unwrap().pool = pool),
            Action::Drain(id, effect) => state.nodes.get_mut(&id).unwrap().drain = effect,
            Action::SetKubelet(id, health) => state.nodes.get_mut(&id).unwrap().kubelet = health,
            Action::SetTemplate(template) => state.template = template,
            Action::SetStrategy(strategy) => state.strategy = strategy,
            Action::SetPolicy(policy) => state.policy = policy,
            Action::SetWebhookDown(is_down) => state.webhook_is_down = is_down,
            Action::SetQuota(quota) => state.quota = quota,
            Action::Recover(template) => {
                for node in state.nodes.values_mut() {
                    (node.drain, node.kubelet) = (None, Health::Healthy);
                }
                (state.template, state.webhook_is_down, state.quota) = (template, false, None);
            }
        }
        self.steps.push(Step { action, state });
    }

    /// `None` if the action that was drawn makes no sense now.
    fn random_action(&self, rng: &mut Rng) -> Option<Action> {
        let Step { action: previous, state } = self.last();
        let (id, chosen) = rng.choice(&state.nodes).map(|(id, node)| (*id, *node))?;
        // Most faults do their harm only once a rollout meets them.
        let invites_rollout = !matches!(previous, Action::Start | Action::SetTemplate(_) | Action::Join(..));
        if invites_rollout && rng.usize(..5) < 2 {
            return Some(Action::SetTemplate(self.random_template(rng)));
        }
        if state.webhook_is_down && rng.bool() {
            return Some(Action::SetWebhookDown(false));
        }
        match rng.usize(..24) {
            0..3 => Some(Action::SetTemplate(self.random_template(rng))),
            3..7 => {
                let new = policy(rng, &[None, Some(Pool::Red), Some(Pool::Blue), Some(Pool::Typo)]);
                (new != state.policy).then_some(Action::SetPolicy(new))
            }
            7..10 => {
                let same_pool = state.nodes.iter().filter(|(_, node)| node.pool == chosen.pool).map(|(id, _)| *id);
                let ids = if rng.bool() { vec![id] } else { same_pool.take(rng.usize(2..=7)).collect() };
                Some(Action::Relabel(ids, if chosen.pool == Pool::Red { Pool::Blue } else { Pool::Red }))
            }
            10..13 => {
                (state.enforcer != Enforcer::InTreePlugins).then_some(Action::SetWebhookDown(!state.webhook_is_down))
            }
            13..16 => {
                let health = pick(rng, &[Health::Healthy, Health::Rejecting, Health::Rejecting, Health::Down]);
                (health != chosen.kubelet).then_some(Action::SetKubelet(id, health))
            }
            16..18 => {
                let effect = pick(rng, &[None, Some(Effect::NoSchedule), Some(Effect::NoExecute)]);
                (effect != chosen.drain).then_some(Action::Drain(id, effect))
            }
            18 => Some(Action::Join(10 + self.steps.len(), node(rng))),
            19 => (state.nodes.len() > 2).then_some(Action::Leave(id)),
            20 => Some(Action::KubeletEvicts(id)),
            21 => Some(Action::UserDeletesPods(id)),
            22 => Some(Action::SetQuota(state.quota.is_none().then(|| rng.u32(1..=6)))),
            _ => Some(strategy(rng)).filter(|new| *new != state.strategy).map(Action::SetStrategy),
        }
    }

    /// A new template, or sometimes an earlier one, as after `kubectl rollout undo`.
    fn random_template(&self, rng: &mut Rng) -> Template {
        let earlier = self.steps[rng.usize(..self.steps.len())].state.template;
        if earlier != self.last().state.template && rng.usize(..3) == 0 {
            return earlier;
        }
        let quality = pick(rng, &[Quality::Good, Quality::Good, Quality::Good, Quality::Broken, Quality::Refused]);
        Template { version: self.steps.len(), quality, needs_disk: rng.usize(..6) == 0 }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn node(rng: &mut Rng) -> Node {
    let pool = pick(rng, &[Pool::Red, Pool::Red, Pool::Blue]);
    Node { pool, lacks_disk: rng.usize(..3) == 0, fenced: rng.usize(..4) == 0, ..Node::default() }
}

fn policy(rng: &mut Rng, pools: &[Option<Pool>]) -> Policy {
    Policy { pool: pick(rng, pools), tolerates_fence: rng.bool(), tolerates_drain_briefly: rng.usize(..4) == 0 }
}

fn strategy(rng: &mut Rng) -> Strategy {
    let amount = pick(rng, &[Amount::Pods(1), Amount::Pods(1), Amount::Pods(2), Amount::Percent(40)]);
    match rng.usize(..6) {
        0 => Strategy::OnDelete,
        1 | 2 => Strategy::MaxSurge(amount),
        _ => Strategy::MaxUnavailable(amount),
    }
}

/// The first state.
impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let State { nodes, strategy, policy, enforcer, .. } = &self.steps[0].state;
        writeln!(f, "{strategy:?}, minReadySeconds {}, {policy:?} by {enforcer:?}", self.min_ready_seconds)?;
        nodes.iter().try_for_each(|(id, node)| writeln!(f, "node {id}: {node:?}"))
    }
}
