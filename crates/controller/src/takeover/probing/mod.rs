//! Probing one revision's template: when to do it, and the result that holds in between.
//!
//! The probe itself is `berth_placement::probe`, which companion mode and `--live` use too.

mod cached_result;
mod last_probe;
mod prober;

pub(super) use cached_result::{Admission, CachedResult, Confidence};
pub(super) use prober::{PodSummary, Prober};
