//! The layout of a segment: a head, then records, each on a cache line of its own.
//!
//! Both checksums of a record are mixed with the segment's generation, so that bytes left over from
//! an earlier use of the memory, or of the place in the file, never pass.

use bytemuck::{Pod, Zeroable};
use dalsegno_core::{Context, Envelope, Incarnation, Rank, checksum, header_checksum};

use super::Cursor;
use crate::{LOG_FORMAT, LOG_FORMATS};

const ALIGN: usize = 64;
const MAGIC: [u8; 8] = *b"dalsegno";

/// In a record's length: its bytes are those of an earlier record in the segment, whose place follows the header.
const SHARED: u32 = 1 << 31;

/// Where a segment's first record starts.
pub(super) const FIRST_RECORD: usize = ALIGN;

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SegmentHead {
    /// First, because it is also the key that vouches for a peer's reads.
    generation: u64,
    magic: [u8; 8],
    format: u32,
    sender: u32,
}

impl SegmentHead {
    pub fn new(generation: u64, sender: Rank) -> Self {
        Self { generation, magic: MAGIC, format: LOG_FORMAT, sender: sender.0 }
    }

    /// In this format or an earlier one.
    pub fn begins(self, segment: &[u8]) -> bool {
        LOG_FORMATS
            .into_iter()
            .any(|format| segment.starts_with(bytemuck::bytes_of(&Self { format, ..self })))
    }
}

/// Stands before a piece of a payload. With 8 bytes of payload it fills a cache line.
///
/// Its little-endian words are the message's number and length, the piece's offset in it, and then
/// pairs: receiver and origin, context and tag, length and `crc_before`, body and header checksums.
pub(super) type RecordHeader = [u64; 7];

/// A piece, apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub receiver: Rank,
    pub origin: Incarnation,
    pub envelope: Envelope,
    pub offset: u64,
    pub len: usize,
    /// The message's checksum up to this piece, and up to its end.
    pub crc_before: u32,
    pub crc: u32,
    pub is_shared: bool,
}

pub(super) const HEADER_SIZE: usize = size_of::<RecordHeader>();

/// Where a record's piece starts. One too long for its header's line starts on the next, which makes
/// it faster to copy.
#[inline]
pub(super) fn piece_offset(len: usize) -> usize {
    if HEADER_SIZE + len <= ALIGN { HEADER_SIZE } else { ALIGN }
}

#[inline]
pub(super) fn record_size(len: usize) -> usize {
    (piece_offset(len) + len).next_multiple_of(ALIGN)
}

#[inline]
fn salt(generation: u64) -> u32 {
    (generation ^ generation >> 32) as u32
}

#[inline(always)]
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// Of a header whose own checksum is zero.
#[inline(always)]
fn own_checksum(header: RecordHeader, generation: u64) -> u32 {
    header_checksum(salt(generation), header)
}

impl Record {
    #[inline(always)]
    pub fn encode(&self, generation: u64) -> RecordHeader {
        let mut header = [
            self.envelope.seq,
            self.envelope.len,
            self.offset,
            pair(self.receiver.0, self.origin.0),
            pair(self.envelope.context.0, self.envelope.tag as u32),
            pair(self.len as u32 | if self.is_shared { SHARED } else { 0 }, self.crc_before),
            pair(self.crc ^ salt(generation), 0),
        ];
        header[6] |= pair(0, own_checksum(header, generation));
        header
    }

    /// The record at `at` among a segment's committed bytes, and its piece, which is not checked.
    #[inline(always)]
    pub fn decode(segment: &[u8], at: usize, generation: u64) -> Result<(Self, &[u8]), &'static str> {
        let cut = "a record reaches past the segment's end";
        let header: RecordHeader =
            bytemuck::pod_read_unaligned(segment.get(at..at + HEADER_SIZE).ok_or(cut)?);
        let [seq, len, offset, ranks, label, piece, sums] = header.map(u64::from_le);
        let high = |word: u64| (word >> 32) as u32;
        if own_checksum([seq, len, offset, ranks, label, piece, pair(sums as u32, 0)], generation)
            != high(sums)
        {
            return Err("a record's header does not match its checksum");
        }
        let record = Self {
            receiver: Rank(ranks as u32),
            origin: Incarnation(high(ranks)),
            envelope: Envelope { seq, context: Context(label as u32), tag: high(label) as i32, len },
            offset,
            len: (piece as u32 & !SHARED) as usize,
            crc_before: high(piece),
            crc: sums as u32 ^ salt(generation),
            is_shared: piece as u32 & SHARED != 0,
        };
        let start = match record.is_shared {
            true => u64::from_le(bytemuck::pod_read_unaligned(
                segment.get(at + HEADER_SIZE..at + ALIGN).ok_or(cut)?,
            )) as usize,
            false => at + piece_offset(record.len),
        };
        Ok((record, segment.get(start..).and_then(|rest| rest.get(..record.len)).ok_or(cut)?))
    }

    /// The room that it takes.
    #[inline]
    pub fn size(&self) -> usize {
        if self.is_shared { ALIGN } else { record_size(self.len) }
    }

    pub fn check(&self, piece: &[u8]) -> Result<(), &'static str> {
        let sound = checksum(self.crc_before, piece) == self.crc;
        if sound { Ok(()) } else { Err("a record's payload does not match its checksum") }
    }

    pub fn start(&self) -> Cursor {
        Cursor { seq: self.envelope.seq, offset: self.offset }
    }

    pub fn end(&self) -> Cursor {
        match self.offset.saturating_add(self.len as u64) {
            offset if offset < self.envelope.len => Cursor { seq: self.envelope.seq, offset },
            _ => Cursor::start_of(self.envelope.seq.saturating_add(1)),
        }
    }
}
