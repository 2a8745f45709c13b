//! Places in a stream. They count the lines that were shown.

use serde::{Deserialize, Serialize};

use super::line::Line;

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
    pub(super) fn into_line(self) -> Line {
        let forgotten = self.place.column.saturating_sub(self.unfinished.len() as u64);
        Line { forgotten, text: self.unfinished }
    }
}
