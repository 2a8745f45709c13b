//! One record. docs/formats.md has how it is stored.

use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use dalsegno_core::Rank;
use dalsegno_recovery::undo::Generation;
pub use dalsegno_recovery::undo::StoredPath;
use serde::{Deserialize, Serialize};

use crate::attribute::Attribute;
use crate::file::{FileId, Version};

pub const UNDER_WAY: u64 = 1 << 63;
/// The path in a record of a file that is open, and has no name left but the undo log's own.
pub const NAMELESS: &str = "/a removed file";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub rank: Rank,
    pub generation: Generation,
    /// On the job's clock, just before the change.
    pub at: u64,
    /// As it was spelled then, without symbolic links.
    pub path: StoredPath,
    pub change: Change,
    pub progress: Progress,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// What the name led to, if that is no folder. The progress says what it leads to since.
    Name {
        before: FileId,
    },
    Born(FileId),
    /// It is about to lose a name, and has been given the entry's path as another.
    Stashed {
        file: FileId,
        was_last: bool,
    },
    /// It has lost its last name, and its id may go to another file. `start` has its time of modification.
    Gone(FileId),
    FolderMade,
    FolderRemoved {
        permissions: u32,
    },
    FolderMoved {
        to: StoredPath,
    },
    /// Nothing can undo it.
    Lost,
    Permissions {
        file: FileId,
        before: u32,
    },
    Saved {
        file: FileId,
        range: Range<u64>,
        source: Source,
    },
    /// The progress has the range.
    Wrote {
        file: FileId,
        before: Version,
        manner: Manner,
    },
    Resized {
        file: FileId,
        before: Version,
        to: u64,
    },
    /// Someone else has changed it after the job's change of this rank and generation, and before its next.
    Foreign,
    /// Bytes that are likely to be overwritten next.
    SavedAhead {
        file: FileId,
        range: Range<u64>,
        source: Source,
        /// On the clock that dates files, just before they were read.
        read_at: u64,
    },
    /// What is born in this folder at these times may be the job's.
    CreatesAhead {
        born: Range<u64>,
    },
    Attribute {
        file: FileId,
        before: Attribute,
    },
    /// The program at the entry's path may have changed any file, in a way that could not be recorded. A relative
    /// path is instead the words for something that processes share, and that is no file.
    Unrecorded,
}

/// Where saved bytes are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Zeros,
    /// From the volume's folder.
    File {
        path: StoredPath,
        offset: u64,
        digest: u32,
    },
    /// They could not be read, or the log was full.
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Manner {
    Placed,
    Appended,
    /// Anywhere in the range, at any time until the job's end.
    Mapped,
}

/// The part of a record that is rewritten in place, since most calls only carry the one before on.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Progress {
    /// [`UNDER_WAY`] while a call is. For a write, with how far that may go beyond `end`.
    pub doubt: u64,
    /// Not zero if the call has failed.
    pub failed: u64,
    /// Of the latest call: on the job's clock, and on the clock that dates files.
    pub last: u64,
    pub touched: u64,
    pub start: u64,
    pub end: u64,
    /// Of bytes that this process has written in a row: where they begin, and their length above their checksum.
    pub digest_from: u64,
    pub digest: u64,
    /// For a write, instead: where in the digested bytes its own begin, plus one, and the checksum of those before.
    pub after: FileId,
    /// What `after` will be, if the call under way succeeds.
    pub intended: FileId,
}

impl Progress {
    /// In `failed`, which is otherwise zero in a record that has been read: the record has been compared with those
    /// before it.
    pub const COMPARED: u64 = 2;
    /// In `start`, for saved bytes: they may not have reached the disk.
    pub const UNSYNCED: u64 = 1;
    /// In `intended`, for a change of contents: it was made before the rank joined.
    pub const PREPARED: FileId = FileId::UNBORN;
}

impl Entry {
    /// A change comes after all that it may depend on.
    pub fn order(&self) -> (u32, u64) {
        (self.generation.epoch(), self.at)
    }

    pub fn last(&self) -> (u32, u64) {
        (self.generation.epoch(), self.at.max(self.progress.last))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_in_doubt(&self) -> bool {
        self.progress.doubt != 0
    }

    pub fn is_ahead(&self) -> bool {
        matches!(self.change, Change::SavedAhead { .. } | Change::CreatesAhead { .. })
    }

    pub fn doubted_len(&self) -> u64 {
        self.progress.doubt & !UNDER_WAY
    }

    /// The file whose bytes it concerns.
    pub fn contents_of(&self) -> Option<FileId> {
        match self.change {
            Change::Saved { file, .. } | Change::Wrote { file, .. } | Change::Resized { file, .. } => {
                Some(file)
            }
            _ => None,
        }
    }

    /// The same, if they were changed after the rank had joined.
    pub fn worked_on(&self) -> Option<FileId> {
        let (Change::Wrote { file, .. } | Change::Resized { file, .. }) = self.change else { return None };
        (self.progress.intended != Progress::PREPARED).then_some(file)
    }

    /// What it has written, or may have. Where an append in doubt has gone is not known.
    pub fn written(&self) -> Range<u64> {
        let Progress { start, end, .. } = self.progress;
        match self.change {
            Change::Wrote { manner: Manner::Appended, .. } => start..end,
            Change::Wrote { .. } => start..end.saturating_add(self.doubted_len()),
            _ => 0..0,
        }
    }

    /// The digested bytes that this record stands for, with the checksums before them and after them.
    pub fn own_digest(&self) -> Option<(Range<u64>, u32, u32)> {
        let ([from, seed], (digested, digest)): ([u64; 2], _) =
            (bytemuck::cast(self.progress.after), self.digested());
        let from = from.checked_sub(1).filter(|from| digested.contains(from))?;
        Some((from..digested.end, seed as u32, digest))
    }

    pub fn digested(&self) -> (Range<u64>, u32) {
        let Progress { digest_from, digest, .. } = self.progress;
        (digest_from..digest_from.saturating_add(digest >> 32), digest as u32)
    }
}
