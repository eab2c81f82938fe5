//! What the inspecting commands may ask in a dry run: see [`berth_placement::installation`].
//!
//! A dry run stores nothing, and needs the permission to create pods in its namespace. So it may
//! name any requester, and learns only of the rules that bind that namespace.

use std::collections::{BTreeMap, BTreeSet};

use berth_placement::admission::{Pod, Rules};
use berth_placement::installation::NamespaceRules;
use berth_placement::policy::{Mode, PolicySpec, ReservedNodes};
use berth_placement::{Labels, Operator, Term};

use super::Admitter;
use crate::review::{AdmissionResponse, Decision, Failure, PodObject, Review};

impl Admitter {
    pub(super) async fn answer_query<'a>(&self, review: Review<'a, PodObject>) -> AdmissionResponse<'a> {
        let rules = self.namespace_rules(&review.namespace).await;
        let decision = rules.map(|rules| Decision { reply: Some(rules.to_reply()), ..Decision::default() });
        // A webhook that only warns has no other way to reply either.
        AdmissionResponse::new(review, decision, Mode::Enforce)
    }

    async fn namespace_rules(&self, name: &str) -> Result<NamespaceRules, Failure> {
        let snapshot = self.snapshot(name).await?;
        let mut webhook = self.publisher.settings();
        webhook.config.node_selector.whitelists.retain(|namespace, _| namespace == name);
        let only_here = |spec: &PolicySpec| PolicySpec {
            namespaces: vec![name.to_owned()],
            namespace_selector: None,
            ..spec.clone()
        };
        let rules = snapshot.rules();
        let mut policies = reservations_within_reach(&rules);
        policies.extend(rules.policies.iter().map(|policy| (policy.name.clone(), only_here(&policy.spec))));
        Ok(NamespaceRules { webhook, policies })
    }
}

/// Each policy whose reservation a plain pod is kept out of, cut down to what that pod's affinity shows of it.
fn reservations_within_reach(rules: &Rules) -> BTreeMap<String, PolicySpec> {
    let mut pod = Pod::default();
    rules.mutate(&mut pod);
    let requirements = pod.placement.affinity.iter().flat_map(|affinity| &affinity.terms).flat_map(Term::requirements);
    let avoided = requirements.filter(|requirement| requirement.operator == Operator::NotIn);
    let avoided: BTreeSet<_> = avoided.flat_map(|it| it.values.iter().map(move |value| (&it.key, value))).collect();
    let mut policies = BTreeMap::<_, PolicySpec>::new();
    for (key, value) in avoided {
        let label = Labels::from([(key, value)]);
        for holder in rules.reservations.holders_of(&label).filter(|holder| holder.spec.mode == Mode::Enforce) {
            let reserved = &mut policies.entry(holder.name.clone()).or_default().reserved_nodes;
            let reserved = reserved.get_or_insert_with(|| ReservedNodes { key: key.clone(), values: Vec::new() });
            if reserved.key == *key {
                reserved.values.push(value.clone());
            }
        }
    }
    policies
}
