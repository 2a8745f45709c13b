//! Hints at what a misspelt name may have meant.

/// Ends a complaint about `wrong` with the nearest of the `known` names, if one is near.
pub fn suggest<'a>(
    wrong: &str,
    known: impl IntoIterator<Item = &'a str>,
    spell: impl Fn(&str) -> String,
) -> String {
    let nearest = known.into_iter().map(|name| (strsim::damerau_levenshtein(wrong, name), name)).min();
    let near = nearest.filter(|&(distance, name)| distance <= name.len().max(wrong.len()) / 2);
    near.map_or_else(String::new, |(_, name)| format!("; did you mean {}?", spell(name)))
}
