//! A rule that the controller has broken.

#[derive(Debug)]
pub(super) struct Violation {
    /// Failed seeds are grouped by this.
    pub(super) rule: &'static str,
    pub(super) detail: String,
}

pub(super) type Verdict<T = ()> = Result<T, Violation>;

pub(super) fn ensure(holds: bool, rule: &'static str, detail: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Violation { rule, detail: detail() }) }
}
