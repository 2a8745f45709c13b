//! Making a restarted rank's output appear once.
//!
//! A replay's lines are compared with those that were shown. Where the two cannot be told apart, a line is
//! shown twice rather than lost. Places count the lines that were shown, whichever incarnation wrote them.

mod audit;
mod filter;
mod line;
mod place;
mod rank;
mod replay;
#[cfg(test)]
mod tests;
mod transcript;
mod woven;
mod writer;

pub use filter::OutputFilter;
pub use place::{OutputMark, OutputPlace};
pub use rank::{Fresh, Marked, Marks, OutputReport, RankOutput, Stream};
