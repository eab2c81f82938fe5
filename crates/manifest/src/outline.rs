//! One quick pass over valid JSON that bounds its depth and notes where its large values end.
//!
//! With the ends known, stepping over a value costs a look-up or a short scan, so finding the
//! `kind` that follows a list's `items` does not parse the items again.

use std::collections::HashMap;

use crate::MAX_DEPTH;

/// Smaller values are quicker to scan than to index.
const LARGE: usize = 1024;

/// Maps the start of each large list or map to its end, or returns the offset that is too deep.
pub(crate) fn ends(json: &[u8]) -> Result<HashMap<usize, usize>, usize> {
    let mut ends = HashMap::new();
    let mut open = Vec::with_capacity(MAX_DEPTH);
    let mut at = 0;
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            // Indentation is half of what `kubectl get -o json` prints.
            b' ' => {
                while json[at..].starts_with(b"    ") {
                    at += 4;
                }
            }
            b'"' => at = string_end(json, at),
            b'{' | b'[' if open.len() == MAX_DEPTH => return Err(at - 1),
            b'{' | b'[' => open.push(at - 1),
            b'}' | b']' => ends.extend(open.pop().filter(|start| at - start >= LARGE).map(|start| (start, at))),
            _ => {}
        }
    }
    Ok(ends)
}

fn string_end(json: &[u8], mut at: usize) -> usize {
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    json.len()
}
