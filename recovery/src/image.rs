//! A rank's *image*: all that lets it go on under another agent. Lines and replicas are made of them.

use std::ops::Range;

use dalsegno_core::{Rank, Seq, SeqSet};
use dalsegno_logging::{
    Cursor, EventArchive, EventBatch, FileDigest, Importer, LoosePiece, Result, SpanIndex, numbering,
};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Record;
use crate::logs::RankLogs;

/// Changes whenever an [`Item`], a [`RankImage`] or a line's manifest does. Version 1 is the same, with
/// none of the journal's events among the items.
pub const IMAGE_FORMAT: u32 = 3;
/// The versions that can be read.
pub const IMAGE_FORMATS: std::ops::RangeInclusive<u32> = 1..=IMAGE_FORMAT;
pub(crate) const EVENTS_PER_ITEM: u64 = 1 << 15;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankImage {
    pub rank: Rank,
    /// `None` for the beginning.
    pub record: Option<Record>,
    /// How many messages to each receiver count as logged.
    pub whole: Vec<(Rank, Seq)>,
    /// The number of its next event.
    pub events: u64,
    /// The names of the files with its items, in order. Other ranks' may be among them.
    pub files: Vec<(String, FileDigest)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    Piece(Rank, LoosePiece),
    Events {
        rank: Rank,
        first: u64,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
}

/// A part of one rank's logs that has yet to be copied into an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Excerpt {
    Messages { receiver: Rank, cursor: Cursor, end: Seq, except: SeqSet },
    Events(Range<u64>),
}

/// Fills logs that no rank has written to yet with one rank's image.
pub struct Arrival(Importer);

impl Arrival {
    pub fn new(logs: &RankLogs<impl SpanIndex, impl EventArchive>) -> Self {
        Self(logs.payloads.importer())
    }

    /// The items must come in the order of the image's files.
    pub fn take(&mut self, item: Item, logs: &mut RankLogs<impl SpanIndex, impl EventArchive>) -> Result<()> {
        match item {
            Item::Piece(_, piece) => logs.payloads.import(&mut self.0, &piece),
            Item::Events { first, bytes, .. } => logs.events.import(EventBatch { first, bytes }),
        }
    }

    pub fn finish(
        self,
        image: &RankImage,
        logs: &mut RankLogs<impl SpanIndex, impl EventArchive>,
    ) -> Result<()> {
        logs.events.end_import(image.events);
        logs.payloads.end_import(self.0, &image.whole)
    }
}

impl Item {
    pub fn rank(&self) -> Rank {
        let (Self::Piece(rank, _) | Self::Events { rank, .. }) = self;
        *rank
    }
}

impl RankImage {
    pub fn beginning(rank: Rank) -> Self {
        Self { rank, record: None, whole: Vec::new(), events: 0, files: Vec::new() }
    }
    /// The name and digest of its checkpoint's file, or its snapshot's.
    pub fn checkpoint_file(&self) -> Option<(String, FileDigest)> {
        let summary = &self.record.as_ref()?.summary;
        Some((format!("rank-{}.{}", self.rank, numbering::file_name(summary.number)), summary.digest))
    }

    pub fn all_files(&self) -> impl Iterator<Item = (String, FileDigest)> {
        self.files.iter().cloned().chain(self.checkpoint_file())
    }
}

impl Excerpt {
    pub fn messages(receiver: Rank, range: Range<Seq>, except: SeqSet) -> Self {
        Self::Messages {
            receiver,
            cursor: Cursor::start_of(except.first_absent(range.start)),
            end: range.end,
            except,
        }
    }

    pub fn is_done(&self) -> bool {
        match self {
            Self::Messages { cursor, end, .. } => cursor.seq >= *end,
            Self::Events(events) => events.is_empty(),
        }
    }

    /// Takes a bounded part, so that the log server can serve its rank in between.
    pub fn take(&mut self, logs: &mut RankLogs<impl SpanIndex, impl EventArchive>) -> Result<Vec<Item>> {
        let rank = logs.rank();
        match self {
            Self::Messages { receiver, cursor, end, except } => {
                let pieces = logs.payloads.export(*receiver, cursor, *end, |seq| !except.contains(seq))?;
                *cursor = Cursor::start_of(except.first_absent(cursor.seq)).max(*cursor);
                Ok(pieces.into_iter().map(|piece| Item::Piece(rank, piece)).collect())
            }
            Self::Events(events) => {
                let (first, mut bytes) = (events.start, Vec::new());
                events.start = events.end.min(first + EVENTS_PER_ITEM);
                logs.events.read(first..events.start, |some| bytes.extend_from_slice(some))?;
                Ok(vec![Item::Events { rank, first, bytes }])
            }
        }
    }
}
