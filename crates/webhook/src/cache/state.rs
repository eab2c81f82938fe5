//! What is known of the cluster, arranged so that a review needs one look-up.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use berth_placement::Node;
use berth_placement::admission::Namespace;
use berth_placement::installation::Coverage;
use berth_placement::policy::{Policy, PolicyStatus, Reservations};

use berth_cluster::Version;

use crate::review::Failure;

/// A namespace with the policies that match it, by name.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) policies: Vec<Arc<Policy>>,
}

/// A policy as the API server holds it.
#[derive(Clone, Debug)]
pub(crate) struct StoredPolicy {
    pub(crate) policy: Arc<Policy>,
    pub(crate) uid: String,
    pub(crate) version: Version,
    pub(crate) generation: i64,
    pub(crate) status: PolicyStatus,
    /// Why it does not decode. `policy` then holds little more than the namespaces that it may apply to.
    pub(crate) unreadable: Option<String>,
}

/// Each setter takes `None` for a deletion, and returns whether a policy's status may be affected.
#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub(crate) scopes: HashMap<String, Arc<Scope>>,
    pub(crate) nodes: HashMap<String, Arc<Node>>,
    pub(crate) policies: BTreeMap<String, Arc<StoredPolicy>>,
    pub(crate) coverage: Coverage,
    /// The cause for each policy that does not decode, by name.
    unreadable: BTreeMap<String, String>,
    /// Worked out on first use after a change, so that a list of many objects costs one pass.
    reservations: OnceLock<Arc<Reservations>>,
}

impl State {
    pub(crate) fn reservations(&self) -> Arc<Reservations> {
        Arc::clone(self.reservations.get_or_init(|| {
            let trusted = self.scopes.values().filter(|scope| self.coverage.trusts_labels_of(&scope.namespace));
            let members = trusted.flat_map(|scope| scope.policies.iter().map(|policy| (&*scope.namespace, policy)));
            Arc::new(Reservations::new(self.policies.values().map(|stored| &stored.policy), members))
        }))
    }

    pub(super) fn policies_for(&self, namespace: &Namespace) -> Vec<Arc<Policy>> {
        Policy::matching(self.policies.values().map(|stored| &stored.policy), namespace)
    }

    /// Fails if one of the scope's policies does not decode, since to skip it would lift its limits.
    pub(super) fn check(&self, scope: &Scope) -> Result<(), Failure> {
        match scope.policies.iter().find_map(|policy| self.unreadable.get_key_value(&policy.name)) {
            Some((name, cause)) => Err(Failure::UnreadablePolicy(name.clone(), cause.clone())),
            None => Ok(()),
        }
    }

    pub(super) fn set_namespace(&mut self, name: String, namespace: Option<Arc<Namespace>>) -> bool {
        let new = namespace.map(|namespace| Arc::new(Scope { policies: self.policies_for(&namespace), namespace }));
        let old = match new.clone() {
            Some(scope) => self.scopes.insert(name, scope),
            None => self.scopes.remove(&name),
        };
        // Labels decide which policies match, which nodes they give, and whether the webhook is called.
        let [old_labels, new_labels] = [&old, &new].map(|scope| Some(&scope.as_ref()?.namespace.labels));
        let mut policies = old.iter().chain(&new).flat_map(|scope| &scope.policies).peekable();
        let changed = old_labels != new_labels && policies.peek().is_some();
        if changed && policies.any(|policy| policy.reserves_by_label()) {
            self.reservations.take();
        }
        changed
    }

    pub(super) fn set_coverage(&mut self, coverage: Coverage) {
        self.coverage = coverage;
        self.reservations.take();
    }

    pub(super) fn set_node(&mut self, name: String, node: Option<Arc<Node>>) -> bool {
        let changed = node.as_ref().map(|node| &node.labels) != self.nodes.get(&name).map(|old| &old.labels);
        match node {
            Some(node) => self.nodes.insert(name, node),
            None => self.nodes.remove(&name),
        };
        changed
    }

    pub(super) fn set_policy(&mut self, name: String, stored: Option<Arc<StoredPolicy>>) -> bool {
        let mut stored = stored.map(Arc::unwrap_or_clone);
        let old = self.policies.remove(&name);
        match stored.as_ref().and_then(|stored| stored.unreadable.clone()) {
            Some(cause) => self.unreadable.insert(name.clone(), cause),
            None => self.unreadable.remove(&name),
        };
        match (&old, &mut stored) {
            // Only the status changed, and the scopes can go on sharing one copy.
            (Some(old), Some(new)) if old.policy == new.policy => new.policy = Arc::clone(&old.policy),
            (_, new) => self.assign(&name, new.as_ref().map(|new| &new.policy)),
        }
        self.policies.extend(stored.map(|stored| (name, Arc::new(stored))));
        true
    }

    /// Makes `policy` the one called `name` in every scope that it matches, and in no other.
    fn assign(&mut self, name: &str, policy: Option<&Arc<Policy>>) {
        self.reservations.take();
        for scope in self.scopes.values_mut() {
            let place = scope.policies.binary_search_by(|listed| listed.name.as_str().cmp(name));
            match (place, policy.filter(|policy| policy.matches(&scope.namespace))) {
                (Ok(index), Some(policy)) => Arc::make_mut(scope).policies[index] = Arc::clone(policy),
                (Ok(index), None) => _ = Arc::make_mut(scope).policies.remove(index),
                (Err(index), Some(policy)) => Arc::make_mut(scope).policies.insert(index, Arc::clone(policy)),
                (Err(_), None) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_placement::policy::{NodesByNamespaceLabel, PolicySpec};
    use berth_placement::{LabelSelector, Labels};

    use super::*;

    #[test]
    fn scopes_and_reservations_are_current_after_any_events() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut state = State::default();
        for _ in 0..2000 {
            let name = rng.char('a'..='e').to_string();
            let labels = Labels::from([("tier", rng.char('1'..='3').to_string())]);
            let exists = rng.u8(..4) > 0;
            if rng.bool() {
                state.set_namespace(name.clone(), exists.then(|| Namespace::new(name, labels, &Labels::new()).into()));
            } else {
                let namespace_selector = Some(LabelSelector { match_labels: labels, ..LabelSelector::default() });
                let (namespace_label, node_label) = ("tier".into(), "pool".into());
                let nodes_by_namespace_label =
                    Some(NodesByNamespaceLabel { namespace_label, node_label, reserved: rng.bool() });
                let spec = PolicySpec { namespace_selector, nodes_by_namespace_label, ..PolicySpec::default() };
                let policy = Arc::new(Policy::new(name.clone(), spec));
                let (uid, version, status) = Default::default();
                state.set_policy(
                    name,
                    exists.then_some(
                        StoredPolicy { policy, uid, version, generation: 1, status, unreadable: None }.into(),
                    ),
                );
            }
            for scope in state.scopes.values() {
                assert_eq!(scope.policies, state.policies_for(&scope.namespace));
            }
            assert_eq!(state.reservations(), State { reservations: OnceLock::new(), ..state.clone() }.reservations());
        }
    }
}
