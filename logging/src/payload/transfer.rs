//! Copying records out of one log and into another, for recovery lines and replicas.

use std::ops::ControlFlow;

use dalsegno_core::{Envelope, Incarnation, Log, Rank, Seq};
use serde::{Deserialize, Serialize};

use super::serve::BYTES_PER_ANSWER;
use super::{Cursor, PayloadStore, PayloadWriter, Span, SpanIndex};
use crate::{LogError, Result};

/// No real incarnation's number, so a receiver never joins these bytes to some that it has.
const IMPORTED: Incarnation = Incarnation(u32::MAX);

/// One record, apart from any log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoosePiece {
    pub receiver: Rank,
    pub envelope: Envelope,
    pub offset: u64,
    pub crc_before: u32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

/// Fills a store that no rank has written to yet. Each receiver's pieces must come in order.
pub struct Importer(PayloadWriter);

impl<I: SpanIndex> PayloadStore<I> {
    /// The first place from `cursor` on that the log still holds for `receiver`.
    pub fn first_kept(&mut self, receiver: Rank, cursor: Cursor) -> Result<Option<Cursor>> {
        self.whole_messages()?;
        let mut first = true;
        let on_disk = self.spilled_spans(receiver, cursor, |_| std::mem::take(&mut first))?;
        let in_memory = self.resident.iter().filter_map(|segment| segment.spans.get(&receiver));
        let mut spans = on_disk.iter().map(|entry| &entry.span).chain(in_memory);
        Ok(spans.find(|span| span.end > cursor).map(|Span { start, .. }| cursor.max(*start)))
    }

    /// Some of the records from `cursor` on that are `wanted` and below message `end`. Moves `cursor`
    /// on, past what has been trimmed too.
    pub fn export(
        &mut self,
        receiver: Rank,
        cursor: &mut Cursor,
        end: Seq,
        wanted: impl Fn(Seq) -> bool,
    ) -> Result<Vec<LoosePiece>> {
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        let from = self.first_kept(receiver, *cursor)?.filter(|from| from.seq < end);
        *cursor = Cursor::start_of(end);
        let Some(from) = from else { return Ok(pieces) };
        self.visit(receiver, from, |record, piece| {
            let (envelope, offset, crc_before) = (record.envelope, record.offset, record.crc_before);
            if envelope.seq < end && wanted(envelope.seq) {
                record.check(piece)?;
                pieces.push(LoosePiece { receiver, envelope, offset, crc_before, bytes: piece.to_vec() });
                bytes += piece.len();
            }
            *cursor = record.end();
            Ok(if cursor.seq >= end || bytes >= BYTES_PER_ANSWER {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        Ok(pieces)
    }

    pub fn importer(&self) -> Importer {
        Importer(PayloadWriter::new(self.memory.clone(), self.storage, self.sender, IMPORTED))
    }

    pub fn import(&mut self, Importer(writer): &mut Importer, piece: &LoosePiece) -> Result<()> {
        let (mut done, mut crc) = (0, piece.crc_before);
        loop {
            let rest = &piece.bytes[done..];
            while !writer.reserve(rest.len().min(self.memory.geometry.segment_size / 2)) {
                if !(self.tend()? || self.evict_oldest()?) {
                    return Err(LogError::Missing { receiver: piece.receiver, seq: piece.envelope.seq });
                }
            }
            let written =
                writer.write(piece.receiver, &piece.envelope, piece.offset + done as u64, crc, rest);
            writer.commit();
            (done, crc) = (done + written.len, written.crc);
            if done == piece.bytes.len() {
                return Ok(());
            }
        }
    }

    /// The log now counts so many messages to each receiver as whole, including those left out.
    pub fn end_import(&mut self, _: Importer, whole: &[(Rank, Seq)]) -> Result<()> {
        self.whole_messages()?;
        self.tally.whole.values_mut().for_each(|count| *count = 0);
        self.tally.whole.extend(whole.iter().copied());
        (self.tally.traffic, self.tally.shared_bytes) = Default::default();
        self.close_incarnation()
    }
}
