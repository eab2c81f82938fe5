//! What holds for any placement on any node.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde::Deserialize;

use crate::admission::properties::{labels, pod, toleration};
use crate::daemon::DaemonSpec;
use crate::{Adjustment, Effect, Fit, Node, Placement, Taint};

fn node() -> impl Strategy<Value = Node> {
    let effect = select(vec![Effect::NoSchedule, Effect::PreferNoSchedule, Effect::NoExecute]);
    let taint = (select(vec!["a", "b"]), select(vec!["", "1"]), effect)
        .prop_map(|(key, value, effect)| Taint::new(key, value, effect));
    (labels(3), vec(taint, 0..3)).prop_map(|(labels, taints)| Node { name: "node".into(), labels, taints })
}

fn placement() -> impl Strategy<Value = Placement> {
    pod().prop_map(|pod| Placement::deserialize(&pod["spec"]).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn narrowing_keeps_the_one_node_and_loses_all_others(placement in placement(), node in node()) {
        let Some(affinity) = placement.affinity else { return Ok(()) };
        let narrowed = affinity.narrowed_to(&node.name);
        let twin = Node { name: "twin".into(), ..node.clone() };
        prop_assert!(narrowed.is_pinned_to(&node.name) && !narrowed.matches(&twin));
        prop_assert_eq!(narrowed.matches(&node), affinity.matches(&node));
        prop_assert_eq!(narrowed.without_pin(&node.name).is_none_or(|rest| rest.matches(&node)), affinity.matches(&node));
    }

    #[test]
    fn the_first_reason_is_the_most_severe(placement in placement(), node in node()) {
        let worst = placement.exclusions(&node).map(crate::Exclusion::fit).min();
        prop_assert_eq!(placement.fit(&node), worst.unwrap_or(Fit::Eligible));
    }

    #[test]
    fn a_pinned_daemon_pod_fits_wherever_its_template_does(pod in pod(), node in node()) {
        let spec = DaemonSpec::new(&pod["spec"]).unwrap();
        let pinned = Placement::deserialize(serde_json::json!(spec.for_node(Some(&node.name)))).unwrap();
        prop_assert!(pinned.fit(&node) >= spec.placement().fit(&node));
    }

    #[test]
    fn an_observed_adjustment_reproduces_the_admitted_pod(
        template in placement(), other in placement(), tolerations in vec(toleration(), 0..3), node in node(),
    ) {
        let node_selector = other.node_selector.iter().chain(template.node_selector.iter()).collect();
        let admitted = Placement { node_selector, tolerations, ..template.clone() };
        let mut lasting = admitted.clone();
        lasting.tolerations.retain(|own| own.toleration_seconds.is_none() || template.tolerations.contains(own));
        let fit = Adjustment::observed(&template, &admitted).applied_to(&template).fit(&node);
        // A longer time limit from admission stands in for the template's own, and opens no other node.
        prop_assert!(lasting.fit(&node) <= fit && fit <= admitted.fit(&node));
        if template.tolerations.iter().all(|own| own.toleration_seconds.is_none()) {
            prop_assert_eq!(fit, lasting.fit(&node));
        }
    }
}
