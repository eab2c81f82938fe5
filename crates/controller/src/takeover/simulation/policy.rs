//! Simulated admission.

use berth_placement::{Effect, Node, NodeAffinity, Operator, Placement, Requirement, Term, Toleration};
use fastrand::Rng;

use super::templates::Variant;
use crate::takeover::action::PodRequest;

pub(super) const POOLS: [&str; 2] = ["red", "blue"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Policy {
    pub(super) pool: Option<&'static str>,
    pub(super) tolerates_fence: bool,
}

/// How the policy is applied. It stays the same for a whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hook {
    Honest,
    RefusesDryRuns,
    /// It adds its selector to real pods only.
    SkipsDryRuns,
    /// It selects by affinity, which it replaces, pin and all.
    ReplacesAffinity,
}

/// Refusals that end with the storm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    Everywhere,
    On(String),
}

impl Hook {
    pub(super) fn random(rng: &mut Rng) -> Self {
        rng.choice([Self::Honest, Self::Honest, Self::RefusesDryRuns, Self::SkipsDryRuns, Self::ReplacesAffinity])
            .unwrap()
    }
}

impl Policy {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let pool = rng.choice([None, None, Some("red"), Some("red"), Some("blue"), Some("typo")]).unwrap();
        Self { pool, tolerates_fence: rng.bool() }
    }

    /// Says where pods may start without using the rules that are under test.
    pub(super) fn allows(self, variant: Variant, node: &Node) -> bool {
        variant.selects(node)
            && self.pool.is_none_or(|pool| node.labels["pool"] == pool)
            && (node.taints.is_empty() || variant.tolerates_fence || self.tolerates_fence)
    }

    pub(super) fn admit(
        self,
        hook: Hook,
        outage: Option<&Outage>,
        order: &PodRequest,
        spec: &mut Placement,
    ) -> Result<(), &'static str> {
        match outage {
            Some(Outage::Everywhere) => return Err("exceeded quota"),
            Some(Outage::On(node)) if order.node.as_deref() == Some(node) => return Err("not on that node"),
            _ => {}
        }
        if self.tolerates_fence {
            spec.tolerations.push(Toleration::exists("fence", Effect::Any));
        }
        match hook {
            Hook::RefusesDryRuns if order.dry_run => return Err("no dry runs"),
            Hook::SkipsDryRuns if order.dry_run => {}
            Hook::ReplacesAffinity => {
                let term = |pool| Term {
                    match_expressions: vec![Requirement::new("pool", Operator::In, &[pool])],
                    ..Term::default()
                };
                spec.affinity = self.pool.map(|pool| NodeAffinity { terms: vec![term(pool)] });
            }
            _ => spec.node_selector.extend(self.pool.map(|pool| ("pool".into(), pool.into()))),
        }
        Ok(())
    }
}
