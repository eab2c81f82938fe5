//! Reserved nodes. A reservation is the one rule that binds the namespaces that its policy does not match.
//!
//! They are indexed by label, so a pod that is confined to a few values costs the same however many there are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Mode, Policy, common_limit};
use crate::admission::{Namespace, Source};
use crate::value_set::NodeClass;
use crate::{Labels, NodeAffinity, Operator, Requirement, Term};

/// A node label's key and value.
pub(crate) type Pair<'a> = (&'a str, &'a str);

/// Every reservation in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservations {
    /// By label key and value, the policies that reserve the nodes with that label.
    holders: BTreeMap<String, BTreeMap<String, Vec<Arc<Policy>>>>,
    /// Until when an exception of an enforced reservation names each user.
    excepted_users: BTreeMap<String, Timestamp>,
    /// The same for groups.
    excepted_groups: BTreeMap<String, Timestamp>,
    has_warnings: bool,
    /// Policies that only warn count too.
    excepts_any_group: bool,
}

impl Reservations {
    /// No node is reserved.
    pub const NONE: &Self = &Self {
        holders: BTreeMap::new(),
        excepted_users: BTreeMap::new(),
        excepted_groups: BTreeMap::new(),
        has_warnings: false,
        excepts_any_group: false,
    };

    /// What `policies` reserve. `members` pairs each namespace with each policy that matches it, and
    /// may leave out those that do not [reserve by label](Policy::reserves_by_label).
    pub fn new<'a>(
        policies: impl IntoIterator<Item = &'a Arc<Policy>>,
        members: impl IntoIterator<Item = (&'a Namespace, &'a Arc<Policy>)>,
    ) -> Self {
        let mut all = Self::default();
        for policy in policies.into_iter().filter(|policy| policy.reserves()) {
            policy.listed_reservations().for_each(|pair| all.reserve(pair, policy));
            all.has_warnings |= policy.spec.mode == Mode::Warn;
            all.excepts_any_group |= policy.excepts_any_group();
            for exception in policy.spec.exceptions.iter().filter(|_| policy.spec.mode == Mode::Enforce) {
                extend_until(&mut all.excepted_users, &exception.users, exception.end());
                extend_until(&mut all.excepted_groups, &exception.groups, exception.end());
            }
        }
        for (namespace, policy) in members {
            policy.reservation_by_label(namespace).into_iter().for_each(|pair| all.reserve(pair, policy));
        }
        all
    }

    fn reserve(&mut self, (key, value): Pair<'_>, policy: &Arc<Policy>) {
        let holders = self.holders.entry(key.to_owned()).or_default().entry(value.to_owned()).or_default();
        if let Err(place) = holders.binary_search_by(|holder| holder.name.cmp(&policy.name)) {
            holders.insert(place, Arc::clone(policy));
        }
    }

    /// Whether no node is reserved.
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    /// The policies that reserve a node with these labels, some perhaps twice.
    pub fn holders_of<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = &'a Arc<Policy>> {
        labels.iter().filter_map(|(key, value)| self.holders.get(key)?.get(value)).flatten()
    }

    /// The values of its `nodeLabel` that `policy` reserves, in order.
    pub(super) fn values_held_by<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a str> {
        let values = policy.spec.nodes_by_namespace_label.iter().filter_map(|rule| self.holders.get(&rule.node_label));
        let held = values.flatten().filter(|(_, holders)| holders.iter().any(|holder| holder.name == policy.name));
        held.map(|(value, _)| value.as_str())
    }

    fn all(&self) -> impl Iterator<Item = Pair<'_>> {
        self.holders.iter().flat_map(|(key, values)| values.keys().map(move |value| (key.as_str(), value.as_str())))
    }

    /// Whether a reservation could keep a workload in `namespace`, which `policies` match, off a node that they allow.
    pub fn may_bind(&self, namespace: &Namespace, policies: &[Arc<Policy>]) -> bool {
        if self.is_empty() {
            return false;
        }
        let enforced = policies.iter().filter(|policy| policy.spec.mode == Mode::Enforce);
        let is_lifted_here = |name: &String| name.split_once('/').is_some_and(|(own, _)| own == namespace.name);
        let always = enforced.clone().filter(|policy| {
            let mut excepted = policy.spec.exceptions.iter().flat_map(|exception| &exception.daemon_sets);
            policy.spec.pod_selector.is_none() && !excepted.any(is_lifted_here)
        });
        let (limit, selector) = (common_limit(&always.collect::<Vec<_>>(), namespace), Labels::new());
        let closed = self.closed_to(namespace, enforced, |_| true);
        limit.is_none()
            || NodeClass::each_of(&selector, limit.as_ref()).any(|class| !closed.within_reach(&class).is_empty())
    }

    /// Whether a policy in Warn mode reserves nodes.
    pub(crate) fn has_warnings(&self) -> bool {
        self.has_warnings
    }

    pub(crate) fn excepts_user(&self, user: &str, now: Timestamp) -> bool {
        self.excepted_users.get(user).is_some_and(|&end| now < end)
    }

    pub(crate) fn excepts_group(&self, group: &str, now: Timestamp) -> bool {
        self.excepted_groups.get(group).is_some_and(|&end| now < end)
    }

    pub(crate) fn excepts_any_group(&self) -> bool {
        self.excepts_any_group
    }

    /// The nodes that the policies that `binds` picks close to `namespace`, which is a member of `own`.
    pub(crate) fn closed_to<'a>(
        &'a self,
        namespace: &'a Namespace,
        own: impl IntoIterator<Item = &'a Arc<Policy>>,
        binds: impl Fn(&Policy) -> bool + 'a,
    ) -> ClosedNodes<'a> {
        let mut by_key = BTreeMap::<_, BTreeSet<_>>::new();
        for policy in own {
            for (key, value) in policy.listed_reservations().chain(policy.reservation_by_label(namespace)) {
                by_key.entry(key).or_default().insert(value);
            }
        }
        ClosedNodes { reservations: self, own: by_key, binds: Box::new(binds) }
    }
}

fn extend_until(ends: &mut BTreeMap<String, Timestamp>, names: &[String], end: Timestamp) {
    for name in names {
        let latest = ends.entry(name.clone()).or_insert(end);
        *latest = end.max(*latest);
    }
}

/// The nodes that are reserved for others. One that is also reserved for us, by any label, is shared and so is open.
pub(crate) struct ClosedNodes<'a> {
    reservations: &'a Reservations,
    own: BTreeMap<&'a str, BTreeSet<&'a str>>,
    binds: Box<dyn Fn(&Policy) -> bool + 'a>,
}

impl<'a> ClosedNodes<'a> {
    /// The pair, if others reserve it and we do not.
    fn closed(&self, key: &str, value: &str) -> Option<Pair<'a>> {
        let (key, values) = self.reservations.holders.get_key_value(key)?;
        let (value, holders) = values.get_key_value(value)?;
        self.is_closed((key, value), holders).then_some((key, value))
    }

    fn is_closed(&self, (key, value): Pair<'_>, holders: &[Arc<Policy>]) -> bool {
        !self.is_own(key, value) && holders.iter().any(|holder| (self.binds)(holder))
    }

    fn is_own(&self, key: &str, value: &str) -> bool {
        self.own.get(key).is_some_and(|own| own.contains(value))
    }

    /// Some label that is closed, if any is.
    pub(crate) fn any(&self) -> Option<Pair<'a>> {
        self.reservations.all().find_map(|(key, value)| self.closed(key, value))
    }

    /// The label by which a node with `labels` is closed, if it is.
    pub(crate) fn closing(&self, labels: &Labels) -> Option<Pair<'a>> {
        let is_shared = labels.iter().any(|(key, value)| self.is_own(key, value));
        labels.iter().filter(|_| !is_shared).find_map(|(key, value)| self.closed(key, value))
    }

    /// The labels by which some node of `class` may be closed.
    pub(crate) fn within_reach(&self, class: &NodeClass<'_>) -> Vec<Pair<'a>> {
        let mut pairs = Vec::new();
        if self.own.iter().any(|(key, own)| class.values(key).is_within(|value| own.contains(value))) {
            return pairs;
        }
        for (key, reserved) in &self.reservations.holders {
            let values = class.values(key);
            if let Some(listed) = values.listed() {
                pairs.extend(listed.filter_map(|value| self.closed(key, value)));
                continue;
            }
            // Both are sorted, and there may be thousands of each.
            let mut excluded = values.excluded().peekable();
            for (value, holders) in reserved {
                let pair = (key.as_str(), value.as_str());
                while excluded.next_if(|next| *next < pair.1).is_some() {}
                if excluded.peek() != Some(&pair.1) && self.is_closed(pair, holders) {
                    pairs.push(pair);
                }
            }
        }
        pairs
    }

    /// The labels by which every node of `class` is closed, if every one is.
    pub(crate) fn closing_all(&self, class: &NodeClass<'_>) -> Option<Vec<Pair<'a>>> {
        let may_be_own = |(key, own): (&&str, &BTreeSet<&str>)| {
            let values = class.values(key);
            own.iter().any(|value| values.allows(value))
        };
        if self.own.iter().any(may_be_own) {
            return None;
        }
        self.reservations.holders.keys().find_map(|key| {
            let values = class.values(key);
            let listed = values.listed().filter(|_| values.is_within(|value| self.closed(key, value).is_some()))?;
            Some(listed.filter_map(|value| self.closed(key, value)).collect())
        })
    }

    /// The limit that keeps a pod off the nodes with these labels, but for those that we share.
    pub(crate) fn avoiding(&self, pairs: impl IntoIterator<Item = Pair<'a>>) -> NodeAffinity {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in pairs {
            by_key.entry(key).or_default().push(value);
        }
        let avoided = by_key.iter().map(|(key, values)| Requirement::new(key, Operator::NotIn, values)).collect();
        // A node has one value for a key, so ours can coincide only with a closed label of another key.
        let shared = self.own.iter().filter(|(own, _)| by_key.keys().any(|key| key != *own));
        let shared = shared
            .map(|(key, own)| vec![Requirement::new(key, Operator::In, &own.iter().copied().collect::<Vec<_>>())]);
        NodeAffinity { terms: [avoided].into_iter().chain(shared).map(Term::requiring).collect() }
    }

    /// The policies that close these labels.
    pub(crate) fn source(&self, pairs: impl IntoIterator<Item = Pair<'a>>) -> Source {
        let holders = pairs.into_iter().filter_map(|(key, value)| self.reservations.holders.get(key)?.get(value));
        let names: BTreeSet<_> = holders.flatten().filter(|holder| (self.binds)(holder)).map(|it| &it.name).collect();
        match <[String; 1]>::try_from(names.into_iter().cloned().collect::<Vec<_>>()) {
            Ok([name]) => Source::Policy(name),
            Err(names) => Source::Reservations(names),
        }
    }
}
