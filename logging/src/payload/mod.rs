//! The payload log: records in a pool of recycled segments, which spill into one file.

mod disk;
mod growth;
mod record;
mod segment;
mod serve;
mod span;
mod store;
mod survey;
mod transfer;
mod write_behind;
mod writer;

pub use disk::{DiskFile, Medium};
pub use segment::Traffic;
pub use serve::BodyPart;
pub use span::{Cursor, DiskSpan, Span, SpanIndex};
pub use store::{PayloadStore, Usage};
pub use survey::StoredPiece;
pub use transfer::{Importer, LoosePiece};
pub use writer::PayloadWriter;

/// In place of a free slot's committed length: its segment left memory with messages that may be unread.
const EVICTED: u64 = u64::MAX;
