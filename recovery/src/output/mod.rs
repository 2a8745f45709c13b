//! Making a restarted rank's output appear once.
//!
//! A replay's lines are compared with those that were shown. Where the two cannot be told apart, a line is
//! shown twice rather than lost. Places count the lines that were shown, whichever incarnation wrote them.

mod filter;
mod line;
mod replay;
#[cfg(test)]
mod tests;
mod transcript;
mod woven;
mod writer;

pub use filter::OutputFilter;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputPlace {
    pub line: u64,
    pub column: u64,
}

/// A place, with the part of its line that had not been passed on yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputMark {
    pub place: OutputPlace,
    pub unfinished: Vec<u8>,
}

impl OutputMark {
    fn into_line(self) -> line::Line {
        let forgotten = self.place.column.saturating_sub(self.unfinished.len() as u64);
        line::Line { forgotten, text: self.unfinished }
    }
}
