//! Counts how often each text occurs.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub(super) struct Multiset(BTreeMap<String, u32>);

impl Multiset {
    pub(super) fn count(&self, text: &str) -> u32 {
        self.0.get(text).copied().unwrap_or(0)
    }

    pub(super) fn total(&self) -> u32 {
        self.0.values().sum()
    }

    pub(super) fn distinct(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn exchange(&mut self, old: Option<&str>, new: Option<&str>) {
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
