//! Options: their one table, their three sources, and the settings that they make.

mod budget;
mod route;
mod settings;
mod table;
pub mod units;
mod values;

pub use settings::Settings;
pub use table::{OPTIONS, Subcommand};
pub use values::Values;

/// Ends a complaint about `wrong` with the nearest of the `known` names, if one is near.
fn suggest<'a>(
    wrong: &str,
    known: impl IntoIterator<Item = &'a str>,
    spell: impl Fn(&str) -> String,
) -> String {
    let nearest = known.into_iter().map(|name| (strsim::damerau_levenshtein(wrong, name), name)).min();
    let near = nearest.filter(|&(distance, name)| distance <= name.len().max(wrong.len()) / 2);
    near.map_or_else(String::new, |(_, name)| format!("; did you mean {}?", spell(name)))
}
