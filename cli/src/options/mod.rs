//! Options: their one table, their three sources, and the settings that they make.

mod cluster;
mod file;
mod hosts;
mod route;
mod settings;
mod table;
pub mod units;
mod values;

pub use cluster::slots;
use dalsegno_launcher::failure::{Failure, Result};
pub use route::wishes;
pub use settings::{settings, unrecorded};
pub use table::{OPTIONS, OptionInfo, Subcommand};
pub use values::{Values, join_repeats};

/// A file that a person has written, in any editor.
pub fn read_text(path: &std::path::Path) -> Result<String> {
    let unreadable = |why: String| Failure::usage(format!("cannot read {}: {why}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| unreadable(cause.to_string()))?;
    let units = |read: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes[2..].as_chunks().0.iter().map(|&unit| read(unit)).collect::<Vec<_>>())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => units(u16::from_le_bytes),
        [0xfe, 0xff, ..] => units(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).into(),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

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
