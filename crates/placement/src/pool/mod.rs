//! Pools: the nodes that an autoscaler may add, of which there may be none today.
//!
//! A pool is a set of possible nodes. It is compared with a pod key by key, one affinity term at a time.

mod values;

use std::collections::BTreeMap;

use serde::Serialize;

pub use values::Values;

use crate::{Effect, Node, NodeAffinity, Placement, Taint, Term};

/// Labels that nodes have under two keys: the deprecated one, and the stable one.
const ALIASES: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

/// How many of a pool's possible nodes suit a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolFit {
    /// None.
    Never,
    /// Some, if the provider offers such a machine.
    Possibly,
    /// All.
    Always,
}

/// The labels and taints of the nodes that an autoscaler may add.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// The name.
    pub name: String,
    /// The taints that stay on its nodes.
    pub taints: Vec<Taint>,
    /// The taints that a daemon is expected to remove from a new node. They keep no pod from getting one.
    pub startup_taints: Vec<Taint>,
    /// How the keys begin under which the provider describes a machine. Any other key that is not restricted is absent.
    pub provider_prefixes: Vec<String>,
    /// Whether it has a fixed number of nodes, and adds none to suit a pod.
    pub is_static: bool,
    labels: BTreeMap<String, Values>,
}

impl Pool {
    /// A pool whose nodes have no label and no taint.
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Gives the label `key` these values or, if it has some, keeps those that are among them.
    pub fn restrict(&mut self, key: &str, values: &Values) {
        self.labels.entry(stable(key).to_owned()).or_insert(Values::ANY).intersect(values);
    }

    /// Gives the label `key` these values, unless it has some.
    pub fn assume(&mut self, key: &str, values: Values) {
        self.labels.entry(stable(key).to_owned()).or_insert(values);
    }

    /// Whether no node could meet all of its requirements.
    pub fn is_contradictory(&self) -> bool {
        self.labels.values().any(Values::is_empty)
    }

    /// How many of its nodes pass `selection`, whatever their taints.
    pub fn fit(&self, selection: &Selection<'_>) -> PoolFit {
        selection.0.iter().map(|term| self.term_fit(term)).max().unwrap_or(PoolFit::Never)
    }

    /// Whether it may have a node that passes `wider` and fails `narrower`.
    pub fn has_node_between(&self, wider: &Selection<'_>, narrower: &Selection<'_>) -> bool {
        wider.0.iter().filter(|term| self.term_fit(term) != PoolFit::Never).any(|term| {
            let mut part = self.clone();
            for (key, values) in term {
                if part.labels.contains_key(*key) || part.is_providers(key) {
                    part.restrict(key, values);
                }
            }
            // A pool that is silent on this makes Linux nodes, unless a pod asks for others.
            if part.labels.get("kubernetes.io/os") == Some(&Values::PRESENT) {
                part.restrict("kubernetes.io/os", &Values::only("linux"));
            }
            part.fit(narrower) != PoolFit::Always
        })
    }

    fn is_providers(&self, key: &str) -> bool {
        self.provider_prefixes.iter().any(|prefix| key.starts_with(prefix))
    }

    /// The first taint that keeps `placement` off its nodes.
    pub fn untolerated(&self, placement: &Placement) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.effect != Effect::PreferNoSchedule && !placement.tolerates(taint))
    }

    fn term_fit(&self, term: &BTreeMap<&str, Values>) -> PoolFit {
        static ANY: Values = Values::ANY;
        static ABSENT: Values = Values::ABSENT;

        let mut fit = PoolFit::Always;
        for (&key, wanted) in term {
            let offered = self.labels.get(key).unwrap_or_else(|| if self.is_providers(key) { &ANY } else { &ABSENT });
            if !offered.overlaps(wanted) {
                return PoolFit::Never;
            }
            if !offered.is_subset(wanted) {
                fit = PoolFit::Possibly;
            }
        }
        fit
    }
}

/// What a pod asks of a new node's labels: for each way of meeting its selectors, the values by key.
#[derive(Debug)]
pub struct Selection<'a>(Vec<BTreeMap<&'a str, Values>>);

impl<'a> Selection<'a> {
    /// The selectors of all of `placements` together.
    pub fn new(placements: &[&'a Placement]) -> Self {
        // A node that does not exist yet has no name to ask for.
        if placements.iter().any(|placement| placement.node_name.is_some()) {
            return Self(Vec::new());
        }
        let mut pairs = BTreeMap::new();
        for (key, value) in placements.iter().flat_map(|placement| placement.node_selector.iter()) {
            pairs.entry(stable(key)).or_insert(Values::ANY).intersect(&Values::only(value));
        }
        placements.iter().filter_map(|placement| placement.affinity.as_ref()).fold(Self(vec![pairs]), Self::and)
    }

    fn and(self, affinity: &'a NodeAffinity) -> Self {
        let mut ways = Vec::new();
        for term in affinity.terms.iter().filter(|term| takes_a_new_name(term)) {
            for mut way in self.0.iter().cloned() {
                for requirement in &term.match_expressions {
                    way.entry(stable(&requirement.key)).or_insert(Values::ANY).intersect(&requirement.into());
                }
                ways.push(way);
            }
        }
        Self(ways)
    }
}

fn takes_a_new_name(term: &Term) -> bool {
    let on_fields = Term { match_fields: term.match_fields.clone(), ..Term::default() };
    !term.is_empty() && (on_fields.is_empty() || on_fields.matches(&Node::default()))
}

fn stable(key: &str) -> &str {
    ALIASES.iter().find(|(deprecated, _)| *deprecated == key).map_or(key, |(_, stable)| stable)
}

#[cfg(test)]
mod tests;
