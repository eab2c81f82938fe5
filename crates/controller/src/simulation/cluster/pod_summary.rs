//! A pod in a few words, for the log.

use std::fmt;

use crate::objects::Pod;

/// A pod's name, node and state.
pub(super) struct Summary<'a>(pub(super) &'a Pod);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(pod) = self;
        write!(f, "{} on {} {:?}", pod.name, pod.node().unwrap_or("no node"), pod.phase)?;
        let states = [
            (pod.gate.is_some(), " gated"),
            (!pod.is_bound(), " unbound"),
            (pod.ready.is_some(), " ready"),
            (pod.terminating, " terminating"),
        ];
        states.iter().filter(|(holds, _)| *holds).try_for_each(|(_, state)| f.write_str(state))
    }
}
