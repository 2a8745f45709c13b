//! The payload log and the event log: their formats, and both ends of each.
//!
//! A rank writes into shared memory that its agent holds, so whatever it has committed survives
//! its death at any instruction. The agent writes that memory behind to disk, frees it, and reads
//! any message back by identity. Damaged bytes are never returned.

pub mod checkpoint_file;
mod digest;
mod error;
mod event_format;
mod event_ring;
mod event_store;
mod memory;
mod notes;
pub mod numbering;
mod payload;
mod records;

pub use digest::{DigestWriter, FileDigest};
pub use error::{LogError, Result};
pub use event_format::{EVENT_SIZE, EventBatch, decode_event, encode_event};
pub use event_ring::{EventRings, EventWriter};
pub use event_store::{EventArchive, EventStore};
pub use memory::{Geometry, LogMemory, MIN_LOG_MEMORY, Storage};
pub use payload::{
    BodyPart, Cursor, DiskFile, DiskSpan, Importer, LoosePiece, Medium, PayloadStore, PayloadWriter, Span,
    SpanIndex, StoredPiece, Traffic, Usage,
};
pub use records::Records;

/// Changes whenever the layout of a segment, a record or an event does.
pub const LOG_FORMAT: u32 = 2;
/// The versions that can be read. In the first, no record shares another's bytes.
pub const LOG_FORMATS: std::ops::RangeInclusive<u32> = 1..=LOG_FORMAT;
