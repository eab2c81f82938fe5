//! The part of the annotations' syntax that CEL reads. It has no JSON parser, so it matches patterns and then cuts.
//!
//! The same patterns run here, so that `audit` knows what the policies would refuse.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::admission::{Subject, parse_tolerations, validate_toleration};
use crate::crd::{KEY, NAME};

/// The most pairs or tolerations in one annotation.
pub(super) const MOST_ENTRIES: usize = 64;
pub(super) const MOST_BYTES: usize = 16 << 10;
/// How many fields a toleration has.
pub(super) const MOST_MEMBERS: usize = 5;

const SPACE: &str = r"[ \t\r\n]*";
/// One entry of a list that [`list`] has matched.
pub(super) const ENTRY: &str = "[{][^{}]*[}]";

pub(super) fn pair() -> String {
    format!("^{SPACE}{KEY}{SPACE}={SPACE}({NAME})?{SPACE}$")
}

pub(super) fn list() -> String {
    format!(r"^({SPACE}(null|\[{SPACE}({ENTRY}{SPACE}(,{SPACE}{ENTRY}{SPACE})*)?\]){SPACE})?$")
}

/// No value holds a quote, a comma or a colon, so a member can be cut at those.
pub(super) fn member() -> String {
    let members = [
        ("key", format!(r#""({KEY})?""#)),
        ("operator", r#""(Equal|Exists)?""#.to_owned()),
        ("value", format!(r#""({NAME})?""#)),
        ("effect", r#""(NoSchedule|PreferNoSchedule|NoExecute)?""#.to_owned()),
        // A patch turns a longer number into a string.
        ("tolerationSeconds", "0|-?[1-9][0-9]{0,14}".to_owned()),
    ];
    let members = members.map(|(name, value)| format!(r#""{name}"{SPACE}:{SPACE}(null|{value})"#));
    format!("^{SPACE}({}){SPACE}$", members.join("|"))
}

/// Why the admission policies refuse an annotation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    /// It is past a limit.
    #[error("it has more than {MOST_ENTRIES} entries or {MOST_BYTES} characters")]
    TooLong,
    /// It is not of the form at all.
    #[error("it is malformed")]
    Malformed,
    /// A toleration has this member, which is unknown, in another case, escaped, or has a value such as `Gt`.
    #[error("it has {0:?}, which is not a toleration's field and value in their plain spelling")]
    Member(String),
    /// A toleration has a field twice.
    #[error("one of its tolerations repeats a field")]
    Repeated,
}

pub(super) fn check(subject: Subject, text: &str) -> Result<(), Unsupported> {
    static PATTERNS: LazyLock<[Option<Regex>; 3]> =
        LazyLock::new(|| [pair(), list(), member()].map(|pattern| Regex::new(&pattern).ok()));
    let [is_pair, is_list, is_member] =
        PATTERNS.each_ref().map(|regex| move |text: &str| regex.as_ref().is_some_and(|regex| regex.is_match(text)));
    let is_selector = subject == Subject::NodeSelector;
    if text.len() > MOST_BYTES || text.matches(if is_selector { '=' } else { '{' }).count() > MOST_ENTRIES {
        return Err(Unsupported::TooLong);
    }
    if is_selector {
        return (text.is_empty() || text.split(',').all(is_pair)).then_some(()).ok_or(Unsupported::Malformed);
    }
    let is_valid = |list: Vec<_>| list.iter().all(|toleration| validate_toleration(toleration).is_ok());
    if !is_list(text) || !parse_tolerations(text).is_ok_and(is_valid) {
        return Err(Unsupported::Malformed);
    }
    for (entry, _) in text.split('{').filter_map(|rest| rest.split_once('}')) {
        let mut names = BTreeSet::new();
        for member in entry.split(',') {
            if !is_member(member) {
                return Err(Unsupported::Member(member.trim().to_owned()));
            } else if !names.insert(member.split('"').nth(1)) {
                return Err(Unsupported::Repeated);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Unsupported::{Malformed, Member, Repeated, TooLong};
    use super::*;

    #[test]
    fn only_the_plain_spelling_is_read() {
        let many = format!("[{}]", [r#"{"key":"a"}"#; MOST_ENTRIES + 1].join(","));
        for (text, expected) in [
            ("", Ok(())),
            (" null\n", Ok(())),
            ("[\r\n {\"key\" : \"a/b\", \"value\": null},\t{\"operator\": \"Exists\"} ]", Ok(())),
            (r#"[{"key":"key","effect":"NoExecute","tolerationSeconds":-1}]"#, Ok(())),
            (" ", Err(Malformed)),
            (r#"[{"key":"a","operator":"Near"}]"#, Err(Malformed)),
            (r#"[{"Key":"a"}]"#, Err(Member(r#""Key":"a""#.into()))),
            (r#"[{"key":"a\/b"}]"#, Err(Member(r#""key":"a\/b""#.into()))),
            (r#"[{"key":"a","operator":"Gt","value":"1"}]"#, Err(Member(r#""operator":"Gt""#.into()))),
            (r#"[{"key":"a","key":"b"}]"#, Err(Repeated)),
            (&many, Err(TooLong)),
        ] {
            assert_eq!(check(Subject::TolerationWhitelist, text), expected, "{text}");
        }
        for (text, expected) in [("a = 1, a=2,b=\n", Ok(())), ("a=1,", Err(Malformed)), ("a=\u{a0}1", Err(Malformed))] {
            assert_eq!(check(Subject::NodeSelector, text), expected, "{text}");
        }
    }
}
