//! Counts how often each text occurs.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub(crate) struct Multiset(BTreeMap<String, u32>);

impl Multiset {
    pub(crate) fn count(&self, text: &str) -> u32 {
        self.0.get(text).copied().unwrap_or(0)
    }

    pub(crate) fn total(&self) -> u32 {
        self.0.values().sum()
    }

    pub(crate) fn distinct(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Takes out one `old` and puts in one `new`.
    pub(crate) fn replace(&mut self, old: Option<&str>, new: Option<&str>) {
        if old == new {
            return;
        }
        if let Some(old) = old {
            match self.0.get_mut(old) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.0.remove(old),
            }
        }
        if let Some(new) = new {
            *self.0.entry(new.to_owned()).or_default() += 1;
        }
    }
}
