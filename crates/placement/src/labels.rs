//! A map of labels, packed so that thousands of nodes and namespaces take little memory.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An object's labels or annotations, or a selector that asks for exactly these pairs.
///
/// It acts as a `BTreeMap` of strings does, at a third of the size. Each change copies it whole, so many pairs are
/// added in one [`Extend::extend`].
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    /// Each key and then its value, in the order of the keys.
    text: Box<str>,
    pairs: Box<[Pair]>,
}

/// Offsets into the text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pair {
    key: usize,
    value: usize,
    end: usize,
}

impl Labels {
    /// No labels.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.pairs.binary_search_by(|pair| self.read(pair).0.cmp(key)).ok()?;
        Some(self.read(&self.pairs[found]).1)
    }

    /// Whether `key` has a value.
    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Each key with its value, in the order of the keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.pairs.iter().map(|pair| self.read(pair))
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> + Clone {
        self.iter().map(|(key, _)| key)
    }

    /// Sets one label.
    pub fn insert(&mut self, key: &str, value: &str) {
        self.extend([(key, value)]);
    }

    /// Removes one label, if it is there.
    pub fn remove(&mut self, key: &str) {
        if self.contains_key(key) {
            self.retain(|own, _| own != key);
        }
    }

    /// Keeps only the pairs that pass.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        *self = self.iter().filter(|(key, value)| keep(key, value)).collect();
    }

    fn read(&self, pair: &Pair) -> (&str, &str) {
        (&self.text[pair.key..pair.value], &self.text[pair.value..pair.end])
    }

    fn pack(mut pairs: Vec<(&str, &str)>) -> Self {
        // The API server sends them sorted.
        if !pairs.is_sorted_by(|earlier, later| earlier.0 < later.0) {
            // The sort is stable, so the last of each key comes first and is kept.
            pairs.reverse();
            pairs.sort_by_key(|(key, _)| *key);
            pairs.dedup_by_key(|(key, _)| *key);
        }
        let mut text = String::with_capacity(pairs.iter().map(|(key, value)| key.len() + value.len()).sum());
        let append = |&(key, value): &(&str, &str)| {
            let start = text.len();
            text.extend([key, value]);
            Pair { key: start, value: start + key.len(), end: text.len() }
        };
        let pairs = pairs.iter().map(append).collect();
        Self { text: text.into(), pairs }
    }
}

/// Of pairs with one key, the last counts.
impl<K: AsRef<str>, V: AsRef<str>> Extend<(K, V)> for Labels {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, added: I) {
        let added: Vec<_> = added.into_iter().collect();
        if !added.is_empty() {
            let added = added.iter().map(|(key, value)| (key.as_ref(), value.as_ref()));
            *self = Self::pack(self.iter().chain(added).collect());
        }
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut labels = Self::new();
        labels.extend(pairs);
        labels
    }
}

impl<K: AsRef<str>, V: AsRef<str>, const N: usize> From<[(K, V); N]> for Labels {
    fn from(pairs: [(K, V); N]) -> Self {
        Self::from_iter(pairs)
    }
}

impl Ord for Labels {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter().cmp(other.iter())
    }
}

impl PartialOrd for Labels {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(LabelsVisitor)
    }
}

struct LabelsVisitor;

impl<'de> Visitor<'de> for LabelsVisitor {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
        /// Serde borrows only where a field asks it to.
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.map(|entry| entry.map(|(Text(key), Text(value))| (key, value))).collect()
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// Writes labels as kubectl does: `a=b,c=d`.
pub fn format_labels(labels: &Labels) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn labels_act_as_a_map_does(first in pairs(), second in pairs(), other in pairs(), key in text()) {
            let (mut labels, mut map) = (Labels::from_iter(first.clone()), BTreeMap::new());
            labels.extend(second.clone());
            for (key, value) in first.into_iter().chain(second) {
                map.insert(key, value);
            }
            prop_assert_eq!(labels.iter().collect::<Vec<_>>(), Vec::from_iter(map.clone()));
            prop_assert_eq!((labels.get(key), labels.len()), (map.get(key).copied(), map.len()));

            let json = serde_json::to_string(&map).unwrap();
            prop_assert_eq!(&serde_json::to_string(&labels).unwrap(), &json);
            prop_assert_eq!(&serde_json::from_str::<Labels>(&json).unwrap(), &labels);

            let other_map = BTreeMap::from_iter(other);
            let other = Labels::from_iter(&other_map);
            prop_assert_eq!((labels.cmp(&other), labels == other), (map.cmp(&other_map), map == other_map));

            labels.remove(key);
            map.remove(key);
            prop_assert_eq!(labels.iter().collect::<Vec<_>>(), Vec::from_iter(map));
        }
    }

    /// These run together in several ways once they are packed.
    fn text() -> impl Strategy<Value = &'static str> {
        select(&["", "a", "aa", "ab", "b", "é"][..])
    }

    fn pairs() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
        vec((text(), text()), 0..4)
    }
}
