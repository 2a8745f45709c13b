//! Reading a segment on disk record by record, for people who look into a log.

use std::io::ErrorKind;

use dalsegno_core::{Envelope, Rank};

use super::record::{FIRST_RECORD, Record, SegmentHead, record_size};
use super::{Cursor, DiskFile, DiskSpan};
use crate::{LogError, Result};

/// One piece of a message, whose header is sound.
pub struct StoredPiece<'a> {
    pub receiver: Rank,
    pub envelope: Envelope,
    pub start: Cursor,
    pub bytes: &'a [u8],
    /// Set if the bytes do not match their checksum.
    pub damage: Option<LogError>,
}

impl DiskFile {
    /// Shows `visitor` each record of the segment that `entry` is in. A record that cannot be made out
    /// is shown as an error, and the next that can follows it.
    pub fn survey(
        &mut self,
        sender: Rank,
        entry: &DiskSpan,
        buffer: &mut Vec<u8>,
        mut visitor: impl FnMut(Result<StoredPiece<'_>>),
    ) {
        let (path, base) = (self.path().display().to_string(), self.offset_of(entry.place));
        let damaged =
            |what| LogError::Damaged { place: format!("the segment at byte {base} of {path}"), what };
        let segment = match self.read(entry.place, entry.len, buffer) {
            Ok(bytes) => &buffer[bytes],
            Err(LogError::Disk { cause, .. }) if cause.kind() == ErrorKind::UnexpectedEof => {
                return visitor(Err(damaged("the file ends before it does")));
            }
            Err(error) => return visitor(Err(error)),
        };
        if !SegmentHead::new(entry.generation, sender).begins(segment) {
            visitor(Err(damaged("its head is not the one that the catalog names")));
        }
        let name = |Record { receiver, envelope: Envelope { seq, tag, .. }, .. }: Record| {
            format!("message {seq} from rank {sender} to rank {receiver} with tag {tag}")
        };
        let (mut at, mut before, mut is_lost) = (FIRST_RECORD, None, false);
        while at < segment.len() {
            let place = || format!("the record at byte {} of {path}", base + at as u64);
            match Record::decode(segment, at, entry.generation) {
                Ok((record, bytes)) => {
                    let damage = record.check(bytes).err().map(|what| LogError::Damaged {
                        place: format!("{}, in {},", name(record), place()),
                        what,
                    });
                    let Record { receiver, envelope, .. } = record;
                    visitor(Ok(StoredPiece { receiver, envelope, start: record.start(), bytes, damage }));
                    (at, before, is_lost) = (at + record.size(), Some(record), false);
                }
                Err(what) => {
                    if !std::mem::replace(&mut is_lost, true) {
                        let after = before.map_or("the segment's head".into(), name);
                        let place = format!("{}, which follows {after},", place());
                        visitor(Err(LogError::Damaged { place, what }));
                    }
                    at += record_size(0);
                }
            }
        }
    }
}
