//! Suggestions for a misspelled word.

/// The candidate that `word` is probably a typo for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = fold(word);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let folded = fold(candidate);
        let allowed = (folded.len() / 3).min(4);
        // The lengths rule most pairs out, which keeps a huge word cheap.
        let distance =
            (word.len().abs_diff(folded.len()) <= allowed).then(|| strsim::damerau_levenshtein(&word, &folded))?;
        (distance <= allowed).then_some((distance, candidate))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown word.
pub fn did_you_mean(suggestion: Option<&str>) -> String {
    suggestion.map(|suggestion| format!("; did you mean {suggestion:?}?")).unwrap_or_default()
}
