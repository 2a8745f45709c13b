//! Reading messages back by identity, from memory or from disk.

use std::ops::ControlFlow;

use dalsegno_core::{Fetched, Incarnation, Location, Piece, Rank, Seq};

use super::record::{FIRST_RECORD, Record, SegmentHead};
use super::{Cursor, PayloadStore, Span, SpanIndex};
use crate::{LogError, Result};

// One answer is bounded, in what its receiver must hold and in the time that it takes.
pub(super) const BYTES_PER_ANSWER: usize = 1 << 20;
const MESSAGES_PER_ANSWER: usize = 4096;
const PIECES_PER_ANSWER: usize = 4096;
const SEGMENTS_PER_ANSWER: usize = 2;

/// Consecutive bytes of a large payload.
#[derive(Debug, PartialEq, Eq)]
pub struct BodyPart {
    pub origin: Incarnation,
    pub offset: u64,
    /// The message's checksum up to the end of `bytes`.
    pub crc: u32,
    pub bytes: Vec<u8>,
}

type Visited = std::result::Result<ControlFlow<()>, &'static str>;

impl<I: SpanIndex> PayloadStore<I> {
    /// Consecutive whole messages, from `from` on, which must be whole. Those longer than
    /// `eager_limit` come without their payload.
    pub fn read_messages(&mut self, receiver: Rank, from: Seq, eager_limit: usize) -> Result<Vec<Fetched>> {
        let whole = self.whole_to(receiver)?;
        let (mut messages, mut bytes, mut next) = (Vec::new(), 0, from);
        for _ in 0..SEGMENTS_PER_ANSWER {
            let mut full = next >= whole;
            if !full {
                self.visit(receiver, Cursor::start_of(next), |record, piece| {
                    if record.start() == Cursor::start_of(next) {
                        let small = record.envelope.len == piece.len() as u64 && piece.len() <= eager_limit;
                        let payload =
                            small.then(|| record.check(piece).map(|()| piece.to_vec())).transpose()?;
                        bytes += payload.as_ref().map_or(0, Vec::len);
                        messages.push(Fetched {
                            envelope: record.envelope,
                            origin: record.origin,
                            crc: record.crc,
                            payload,
                            pieces: Vec::new(),
                        });
                        next += 1;
                    }
                    full =
                        next == whole || bytes >= BYTES_PER_ANSWER || messages.len() == MESSAGES_PER_ANSWER;
                    Ok(stop_if(full))
                })?;
            }
            if full {
                break;
            }
        }
        if messages.is_empty() { Err(LogError::Missing { receiver, seq: from }) } else { Ok(messages) }
    }

    /// Adds to the large ones among consecutive messages where their pieces are in memory.
    pub fn locate(&self, receiver: Rank, messages: &mut [Fetched]) -> Result<()> {
        let Some(first) = messages.iter().position(|message| message.payload.is_none()) else {
            return Ok(());
        };
        let (messages, mut room) = (&mut messages[first..], PIECES_PER_ANSWER);
        let wanted = messages[0].envelope.seq..messages[0].envelope.seq + messages.len() as Seq;
        let start = Cursor::start_of(wanted.start);
        for segment in &self.resident {
            let overlaps = |span: &&Span| span.end > start && span.start.seq < wanted.end;
            let Some(&span) = segment.spans.get(&receiver).filter(overlaps) else { continue };
            let note = |record: &Record, piece: &[u8]| {
                let Some(message) =
                    messages.get_mut((record.envelope.seq - wanted.start) as usize).filter(|_| room > 0)
                else {
                    return Ok(ControlFlow::Break(()));
                };
                if message.payload.is_none() && record.offset == message.pieces.last().map_or(0, Piece::end) {
                    let address = (piece.as_ptr().addr() - self.memory.pool.as_ptr().addr()) as u64;
                    let location = Location { address, key: segment.generation, pinned: false };
                    message.pieces.push(Piece {
                        offset: record.offset,
                        len: record.len as u32,
                        crc: record.crc,
                        location,
                    });
                    room -= 1;
                }
                Ok(ControlFlow::Continue(()))
            };
            walk(segment.bytes(), segment.generation, span, start, note)
                .map_err(|what| segment.damaged(what))?;
        }
        Ok(())
    }

    /// More of a whole message, of which the asker has `offset` bytes as `origin` logged them. If
    /// the log's copy is another incarnation's, the answer starts at byte 0.
    pub fn read_body(
        &mut self,
        receiver: Rank,
        seq: Seq,
        origin: Incarnation,
        offset: u64,
    ) -> Result<BodyPart> {
        let mut part: Option<BodyPart> = None;
        if seq < self.whole_to(receiver)? {
            self.visit(receiver, Cursor { seq, offset }, |record, piece| {
                if record.envelope.seq != seq {
                    return Ok(ControlFlow::Break(()));
                }
                record.check(piece)?;
                // What the asker has may end inside a record, if it was read from the program's buffer.
                let part =
                    part.get_or_insert(BodyPart { origin: record.origin, offset, crc: 0, bytes: Vec::new() });
                part.bytes.extend_from_slice(
                    piece.get(offset.saturating_sub(record.offset) as usize..).unwrap_or_default(),
                );
                part.crc = record.crc;
                Ok(stop_if(part.bytes.len() >= BYTES_PER_ANSWER))
            })?;
        }
        match part {
            Some(part) if part.origin != origin && offset > 0 => {
                self.read_body(receiver, seq, part.origin, 0)
            }
            Some(part) => Ok(part),
            None => Err(LogError::Missing { receiver, seq }),
        }
    }

    pub fn whole_to(&mut self, receiver: Rank) -> Result<Seq> {
        Ok(self.whole_messages()?.get(&receiver).copied().unwrap_or(0))
    }

    /// Shows `visitor` the receiver's records from `cursor` on, in the one segment that holds that
    /// byte. It sees none if the byte has been trimmed.
    pub(super) fn visit(
        &mut self,
        receiver: Rank,
        cursor: Cursor,
        visitor: impl FnMut(&Record, &[u8]) -> Visited,
    ) -> Result<()> {
        let holds = |span: &Span| span.start <= cursor && cursor < span.end;
        for segment in &self.resident {
            if let Some(&span) = segment.spans.get(&receiver).filter(|span| holds(span)) {
                return walk(segment.bytes(), segment.generation, span, cursor, visitor)
                    .map_err(|what| segment.damaged(what));
            }
        }

        let Some(entry) = self.spilled_spans(receiver, cursor, holds)?.pop() else { return Ok(()) };
        let cache = &mut self.cache;
        if std::mem::take(&mut cache.generation) != entry.generation {
            cache.bytes = self.disk.read(entry.place, entry.len, &mut cache.buffer)?;
        }
        cache.generation = entry.generation;
        let bytes = &cache.buffer[cache.bytes.clone()];
        let walked = match SegmentHead::new(entry.generation, self.sender).begins(bytes) {
            true => walk(bytes, entry.generation, entry.span, cursor, visitor),
            false => Err("its head is not the one that the catalog names"),
        };
        let place = || format!("segment {} in {}", entry.generation, self.disk.path().display());
        walked.map_err(|what| LogError::Damaged { place: place(), what })
    }
}

fn walk(
    segment: &[u8],
    generation: u64,
    span: Span,
    cursor: Cursor,
    mut visitor: impl FnMut(&Record, &[u8]) -> Visited,
) -> std::result::Result<(), &'static str> {
    let mut at = FIRST_RECORD;
    while at < segment.len() {
        let (record, piece) = Record::decode(segment, at, generation)?;
        at += record.size();
        if record.receiver == span.receiver
            && record.end() > cursor
            && (record.end() > span.end || visitor(&record, piece)?.is_break())
        {
            break;
        }
    }
    Ok(())
}

fn stop_if(done: bool) -> ControlFlow<()> {
    if done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
