//! Sets of nodes, and an index that finds a pod's nodes without visiting each one.
//!
//! The index only combines results: whether a node meets a requirement, or a toleration matches a
//! taint, is still for `berth_placement` to say.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use berth_placement::{Fit, Node, Operator, Placement, Taint, Term};
use fixedbitset::FixedBitSet;
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

/// Some of the nodes. It serializes as their names, sorted.
#[derive(Clone, Debug)]
pub struct NodeSet {
    all: Arc<[Name]>,
    members: FixedBitSet,
}

#[derive(Debug)]
struct Name {
    text: String,
    /// A plan repeats each name for thousands of workloads, so it is escaped only once.
    json: Box<RawValue>,
}

impl Name {
    fn of(node: &Node) -> Self {
        // Encoding a string cannot fail.
        Self { text: node.name.clone(), json: to_raw_value(&node.name).unwrap_or_default() }
    }
}

impl NodeSet {
    /// How many nodes it has.
    pub fn len(&self) -> usize {
        self.members.count_ones(..)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.members.is_clear()
    }

    /// Their names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.ones().map(|index| self.all[index].text.as_str())
    }

    /// Those that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.members.difference_with(&other.members);
        rest
    }

    pub(crate) fn intersect(&mut self, other: &Self) {
        self.members.intersect_with(&other.members);
    }

    /// Adds the node of this name, if there is one.
    pub(crate) fn insert(&mut self, name: &str) {
        self.members.extend(position(&self.all, name));
    }

    /// Whether it has the node of this name.
    pub fn contains(&self, name: &str) -> bool {
        position(&self.all, name).is_some_and(|index| self.members[index])
    }
}

impl Serialize for NodeSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.members.ones().map(|index| &self.all[index].json))
    }
}

fn position(names: &[Name], wanted: &str) -> Option<usize> {
    names.binary_search_by(|name| name.text.as_str().cmp(wanted)).ok()
}

/// The nodes, by label and by taint.
pub(crate) struct NodeIndex<'a> {
    all: &'a [Node],
    names: Arc<[Name]>,
    labelled: HashMap<(&'a str, &'a str), Vec<usize>>,
    /// Only the taints that keep out a pod without tolerations.
    tainted: HashMap<&'a Taint, FixedBitSet>,
    /// Cached results for the single requirements that need a scan of every node.
    scanned: RefCell<HashMap<Term, FixedBitSet>>,
}

impl<'a> NodeIndex<'a> {
    /// `all` is sorted by name.
    pub(crate) fn new(all: &'a [Node]) -> Self {
        let (mut labelled, mut tainted) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for (index, node) in all.iter().enumerate() {
            for pair in node.labels.iter() {
                labelled.entry(pair).or_default().push(index);
            }
            for taint in &node.taints {
                tainted.entry(taint).or_insert_with(|| FixedBitSet::with_capacity(all.len())).insert(index);
            }
        }
        tainted.retain(|&taint, _| {
            Placement::default().fit(&Node { taints: vec![taint.clone()], ..Node::default() }) != Fit::Eligible
        });
        Self { all, names: all.iter().map(Name::of).collect(), labelled, tainted, scanned: RefCell::default() }
    }

    pub(crate) fn all(&self) -> &'a [Node] {
        self.all
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a Node> {
        position(&self.names, name).map(|index| &self.all[index])
    }

    pub(crate) fn none(&self) -> NodeSet {
        NodeSet { all: Arc::clone(&self.names), members: FixedBitSet::with_capacity(self.all.len()) }
    }

    /// The nodes on which `placement` may start.
    pub(crate) fn eligible(&self, placement: &Placement) -> NodeSet {
        let mut nodes = self.selected(placement);
        for (_, tainted) in self.tainted.iter().filter(|(taint, _)| !placement.tolerates(taint)) {
            nodes.members.difference_with(tainted);
        }
        nodes
    }

    /// The nodes that pass `placement`'s selectors, whatever their taints.
    pub(crate) fn selected(&self, placement: &Placement) -> NodeSet {
        let mut nodes = self.none();
        match &placement.node_name {
            Some(name) => nodes.insert(name),
            None => nodes.members.insert_range(..),
        }
        for (key, value) in placement.node_selector.iter() {
            nodes.members &= self.with_label(key, &[value]);
        }
        if let Some(affinity) = &placement.affinity {
            let terms = affinity.terms.iter().filter(|term| !term.is_empty());
            nodes.members &= terms.fold(self.none().members, |mut any, term| {
                any |= self.meeting(term);
                any
            });
        }
        nodes
    }

    fn with_label(&self, key: &str, values: &[impl AsRef<str>]) -> FixedBitSet {
        let mut found = FixedBitSet::with_capacity(self.all.len());
        for value in values {
            found.extend(self.labelled.get(&(key, value.as_ref())).into_iter().flatten().copied());
        }
        found
    }

    fn meeting(&self, term: &Term) -> FixedBitSet {
        let on_labels = term.match_expressions.iter().map(|label| match label.operator {
            Operator::In => self.with_label(&label.key, &label.values),
            _ => self.scan(Term { match_expressions: vec![label.clone()], ..Term::default() }),
        });
        let on_fields = term.match_fields.iter();
        let on_fields = on_fields.map(|field| self.scan(Term { match_fields: vec![field.clone()], ..Term::default() }));
        on_labels.chain(on_fields).reduce(|all, next| &all & &next).unwrap_or_default()
    }

    fn scan(&self, term: Term) -> FixedBitSet {
        let visit = |term: &Term| {
            let mut found = FixedBitSet::with_capacity(self.all.len());
            found.extend((0..self.all.len()).filter(|&index| term.matches(&self.all[index])));
            found
        };
        self.scanned.borrow_mut().entry(term).or_insert_with_key(visit).clone()
    }
}

#[cfg(test)]
mod tests {
    use berth_placement::{Effect, NodeAffinity, Requirement, Toleration};
    use fastrand::Rng;

    use super::*;

    fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
        choices[rng.usize(..choices.len())].clone()
    }

    fn few<T, C: FromIterator<T>>(rng: &mut Rng, make: impl Fn(&mut Rng) -> T) -> C {
        (0..rng.usize(..3)).map(|_| make(rng)).collect()
    }

    fn pair(rng: &mut Rng) -> (String, String) {
        (pick(rng, &["a", "b"]).into(), pick(rng, &["", "1", "2"]).into())
    }

    fn effect(rng: &mut Rng) -> Effect {
        pick(rng, &[Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule])
    }

    fn term(rng: &mut Rng) -> Term {
        let requirement = |rng: &mut Rng, keys: &[&str], values: &[&str]| Requirement {
            key: pick(rng, keys).into(),
            operator: pick(rng, &["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Like"]).into(),
            values: few(rng, |rng| pick(rng, values).to_owned()),
        };
        Term {
            match_expressions: few(rng, |rng| requirement(rng, &["a", "b"], &["1", "2"])),
            match_fields: Vec::from_iter((rng.u8(..4) == 0).then(|| requirement(rng, &["metadata.name"], &["n07"]))),
        }
    }

    #[test]
    fn the_index_agrees_with_a_visit_to_every_node() {
        let rng = &mut Rng::with_seed(1);
        let node = |number| Node {
            name: format!("n{number:02}"),
            labels: few(rng, pair),
            taints: few(rng, |rng| Taint::new(&pair(rng).0, "", effect(rng))),
        };
        let nodes: Vec<_> = (0..70).map(node).collect();
        let index = NodeIndex::new(&nodes);
        let mut placed = 0;
        for _ in 0..2000 {
            let placement = Placement {
                node_name: (rng.u8(..8) == 0).then(|| format!("n{:02}", rng.u8(..80))),
                node_selector: few(rng, pair),
                affinity: rng.bool().then(|| NodeAffinity { terms: few(rng, term) }),
                tolerations: few(rng, |rng| Toleration::exists(&pair(rng).0, effect(rng))),
            };
            let visited = nodes.iter().filter(|node| placement.fit(node) == Fit::Eligible);
            let found = index.eligible(&placement);
            assert!(found.names().eq(visited.map(|node| &node.name)), "{placement:?}");
            placed += usize::from(!found.is_empty());
        }
        assert!((500..1500).contains(&placed), "the cases are lopsided: {placed}");
    }
}
