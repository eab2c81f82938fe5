use super::*;
use crate::state::{Amount, Node, Pool, Template};
use crate::timeline::Entry;

const RED_ONLY: Policy = Policy { pool: Some(Pool::Red), tolerates_fence: false, tolerates_drain_briefly: false };

fn template(quality: Quality) -> Action {
    Action::SetTemplate(Template { version: 1, quality, needs_disk: false })
}

/// Nodes 0 to 2 are red and node 3 is blue. `maxUnavailable` is 1.
fn story(actions: &[Action]) -> Story {
    let nodes = [Pool::Red, Pool::Red, Pool::Red, Pool::Blue].map(|pool| Node { pool, ..Node::default() });
    let (nodes, strategy) = (nodes.into_iter().enumerate().collect(), Strategy::MaxUnavailable(Amount::Pods(1)));
    let mut story = Story::starting_with(State { nodes, strategy, ..State::default() });
    actions.iter().cloned().for_each(|action| story.push(action));
    story
}

fn pod(node: NodeId, version: usize, phase: Phase) -> Observation {
    Observation::Pod(Pod { name: format!("{node}-{version}"), node: Some(node), version, phase })
}

fn deleted(node: NodeId) -> Observation {
    pod(node, 0, Phase::Deleted)
}

/// Each node gets a ready pod at the start, and then `changes` happen in `step`.
fn timeline(step: usize, changes: Vec<Observation>) -> Timeline {
    let start = (0..4).map(|node| Entry { step: 0, observation: pod(node, 0, Phase::Ready) });
    Timeline((0..).zip(start.chain(changes.into_iter().map(|observation| Entry { step, observation }))).collect())
}

/// The faults of the last step, but for work that is left, as these stories do not end with a recovery.
fn faults(actions: &[Action], stock: Vec<Observation>, berth: Vec<Observation>) -> Vec<Fault> {
    let judgement = judge(&story(actions), &timeline(actions.len(), stock), &timeline(actions.len(), berth));
    judgement.faults.into_iter().map(|(_, fault)| fault).filter(|it| !matches!(it, Fault::NeverServed { .. })).collect()
}

#[test]
fn a_ready_pod_goes_only_with_an_allowance() {
    let (narrow, good, quota) = (Action::SetPolicy(RED_ONLY), template(Quality::Good), Action::SetQuota(Some(1)));
    let relabel = |nodes: &[NodeId]| Action::Relabel(nodes.into(), Pool::Blue);
    for (actions, stock, berth, wrongly_removed) in [
        (vec![good.clone()], vec![], vec![deleted(0), pod(0, 1, Phase::Ready), deleted(1)], None),
        (vec![good.clone()], vec![], vec![deleted(0), deleted(1)], Some(1)),
        (vec![template(Quality::Refused)], vec![], vec![deleted(0)], Some(0)),
        (vec![narrow.clone()], vec![], vec![deleted(3)], Some(3)),
        (vec![narrow.clone(), good.clone()], vec![deleted(0)], vec![deleted(3)], Some(3)),
        (vec![narrow.clone(), good.clone()], vec![deleted(3)], vec![deleted(3)], None),
        (vec![narrow.clone(), relabel(&[0])], vec![], vec![deleted(0)], None),
        (vec![narrow.clone(), relabel(&[0, 1])], vec![], vec![deleted(0)], Some(0)),
        (vec![quota.clone(), narrow.clone(), good.clone()], vec![], vec![deleted(3), deleted(0), deleted(1)], Some(1)),
        (vec![narrow.clone(), quota.clone(), good.clone()], vec![], vec![deleted(3)], Some(3)),
        (vec![Action::Leave(2)], vec![], vec![deleted(2), deleted(1)], Some(1)),
    ] {
        let expected = Vec::from_iter(wrongly_removed.map(|node| Fault::RemovedReadyPod { node, version: 0 }));
        assert_eq!(faults(&actions, stock, berth), expected, "{actions:?}");
    }
}

#[test]
fn a_held_pod_that_is_outdated_makes_success_false() {
    let actions = [Action::SetPolicy(RED_ONLY), template(Quality::Good)];
    for is_complete in [false, true] {
        let mut berth: Vec<_> = (0..3).flat_map(|node| [deleted(node), pod(node, 1, Phase::Ready)]).collect();
        berth.push(Observation::Rollout(Rollout { version: 1, is_observed: true, is_complete }));
        let expected = is_complete.then_some(Fault::RolledOutWithOutdatedPod { node: 3, version: 0 });
        assert_eq!(faults(&actions, vec![], berth).into_iter().next(), expected);
    }
}

#[test]
fn a_loop_is_hot_only_beside_the_stock_controllers() {
    let failures = |count| (1..=count).map(|version| pod(0, version, Phase::Failed)).collect();
    let actions = [template(Quality::Good)];
    assert_eq!(faults(&actions, failures(3), failures(14)), []);
    assert_eq!(faults(&actions, failures(3), failures(15)), [Fault::HotLoop { node: Some(0), berth: 15, stock: 3 }]);
}
