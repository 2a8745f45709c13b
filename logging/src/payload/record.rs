//! The layout of a segment: a head, then records, each on a cache line of its own.
//!
//! Both checksums of a record are mixed with the segment's generation, so that bytes left over from
//! an earlier use of the memory, or of the place in the file, never pass.

use bytemuck::{Pod, Zeroable};
use dalsegno_core::{Context, Envelope, Incarnation, Rank, checksum};

use super::Cursor;
use crate::LOG_FORMAT;

const ALIGN: usize = 64;
const MAGIC: [u8; 8] = *b"dalsegno";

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
}

/// Stands before a piece of a payload. With 8 bytes of payload it fills a cache line.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RecordHeader {
    seq: u64,
    message_len: u64,
    /// Of this piece, in its message.
    offset: u64,
    receiver: u32,
    origin: u32,
    context: u32,
    tag: i32,
    len: u32,
    /// The message's checksum up to this piece.
    crc_before: u32,
    /// The message's checksum up to this piece's end, mixed with the generation.
    body_crc: u32,
    header_crc: u32,
}

/// A piece, apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub receiver: Rank,
    pub origin: Incarnation,
    pub envelope: Envelope,
    pub offset: u64,
    pub len: usize,
    pub crc_before: u32,
    pub crc: u32,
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

impl RecordHeader {
    #[inline]
    fn own_checksum(&self, generation: u64) -> u32 {
        checksum(salt(generation), &bytemuck::bytes_of(self)[..HEADER_SIZE - 4])
    }
}

impl Record {
    #[inline]
    pub fn encode(&self, generation: u64) -> RecordHeader {
        let mut header = RecordHeader {
            seq: self.envelope.seq,
            message_len: self.envelope.len,
            offset: self.offset,
            receiver: self.receiver.0,
            origin: self.origin.0,
            context: self.envelope.context.0,
            tag: self.envelope.tag,
            len: self.len as u32,
            crc_before: self.crc_before,
            body_crc: self.crc ^ salt(generation),
            header_crc: 0,
        };
        header.header_crc = header.own_checksum(generation);
        header
    }

    /// The record at `at` among a segment's committed bytes, and its piece, which is not checked.
    #[inline]
    pub fn decode(segment: &[u8], at: usize, generation: u64) -> Result<(Self, &[u8]), &'static str> {
        let cut = "a record reaches past the segment's end";
        let header: RecordHeader =
            bytemuck::pod_read_unaligned(segment.get(at..at + HEADER_SIZE).ok_or(cut)?);
        if header.own_checksum(generation) != header.header_crc {
            return Err("a record's header does not match its checksum");
        }
        let record = Self {
            receiver: Rank(header.receiver),
            origin: Incarnation(header.origin),
            envelope: Envelope {
                seq: header.seq,
                context: Context(header.context),
                tag: header.tag,
                len: header.message_len,
            },
            offset: header.offset,
            len: header.len as usize,
            crc_before: header.crc_before,
            crc: header.body_crc ^ salt(generation),
        };
        Ok((
            record,
            segment[at..].get(piece_offset(record.len)..piece_offset(record.len) + record.len).ok_or(cut)?,
        ))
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
