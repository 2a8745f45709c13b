//! Places in a stream. They count the lines that were shown.

use serde::{Deserialize, Serialize};

use super::line::Line;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OutputPlace {
    pub line: u64,
    pub column: u64,
}

/// A place, with the part of its line that had not been passed on yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputMark {
    pub place: OutputPlace,
    pub unfinished: Vec<u8>,
    /// The checksum of the part that had been. It is not stored.
    #[serde(skip)]
    pub shown_sum: u32,
}

impl OutputPlace {
    /// The place after these bytes.
    pub fn after(self, bytes: &[u8]) -> Self {
        let lines = bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        let column = bytes
            .iter()
            .rev()
            .position(|&byte| byte == b'\n')
            .map_or(self.column + bytes.len() as u64, |at| at as u64);
        Self { line: self.line + lines, column }
    }
}

impl OutputMark {
    /// How far the stream had been passed on.
    pub fn shown(&self) -> OutputPlace {
        OutputPlace { column: self.place.column.saturating_sub(self.unfinished.len() as u64), ..self.place }
    }

    pub(super) fn into_line(self) -> Line {
        let forgotten = self.place.column.saturating_sub(self.unfinished.len() as u64);
        Line { forgotten, forgotten_sum: self.shown_sum, text: self.unfinished }
    }
}
