//! A divergence in words that its program's author can act on.

mod bytes;
mod symbols;

use dalsegno_recovery::divergence::Divergence;

/// So many of the program's own functions are named.
const CALLERS: usize = 5;

/// Adds to its words, on lines of their own, where it happened and what differs.
pub(crate) fn explain(divergence: &mut Divergence) {
    let frames = symbols::resolve(&divergence.stack);
    let first = frames.iter().position(|frame| !frame.is_library).unwrap_or(frames.len());
    let (library, program) = frames.split_at(first);
    let is_its_own =
        |frame: &&symbols::Frame| !frame.is_library && frame.function.as_deref() != Some("_start");
    let callers: Vec<_> = program.iter().filter(is_its_own).take(CALLERS).collect();

    let mut lines = Vec::from_iter(symbols::entry_point(library).map(|call| format!("in {call}")));
    lines.extend(callers.iter().map(|frame| format!("called from {frame}")));
    if !callers.is_empty() && callers.iter().all(|frame| frame.line.is_none()) {
        lines.push("A build with -g would show the files and lines.".into());
    }
    lines.extend(divergence.difference.iter().flat_map(|its| bytes::describe(its, bytes::Now::read())));
    if divergence.difference.is_none() && divergence.words.contains("other bytes") {
        lines.push("The bytes of the first time are no longer kept, so they cannot be compared.".into());
    }
    lines.iter().for_each(|line| divergence.words += &format!("\n  {line}"));
}
