//! The journal's records. Their encoding is part of the event format.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use dalsegno_recovery::enrolment::CandidateId;
use dalsegno_recovery::{RecordKind, codec};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// What a replay must ask in order to be given a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    /// Its number in the table.
    pub call: u16,
    /// The checksum of the path, or of the one by which the descriptor was opened.
    pub file: u32,
    /// And that of the other arguments which matter.
    pub arguments: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub label: Label,
    pub result: i64,
    /// The paths that the call named, for people to read.
    pub name: ByteBuf,
    pub detail: Detail,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Detail {
    /// What the call left in the program's memory, if anything.
    Filled(ByteBuf),
    /// The checksum of what was read. The file must still have those bytes in a replay.
    Read(u32),
    /// The checksum of what was written.
    Written(u32),
    /// The same, and how long the file was just before.
    Appended(u32, u64),
    Changed,
    /// To standard output or error.
    Printed,
    /// The call is about to be made. Its own record follows, unless the rank dies.
    Intent(Intent),
    /// `None` for what is opened again in a replay and not recorded, such as a terminal.
    Opened {
        file: Option<Box<Opened>>,
        has_changed: bool,
    },
    Spawned,
    Reaped(Box<Reaped>),
    Signal(Box<Signal>),
    /// The time on the wall clock at which the call was made, and when the timer is due.
    Timer {
        at: u64,
        due: Option<u64>,
        filled: ByteBuf,
    },
    /// From this one of its readings before the join, the clock showed the value.
    Reading {
        clock: u8,
        index: u32,
        value: u64,
    },
    /// The loader, whose calls are not caught, has loaded this version of the named file.
    Loaded([u64; 2]),
    Unrepeatable(String),
    Start(Box<Start>),
    /// All records from before the join, as the early journal has them.
    Early(ByteBuf),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Intent {
    /// What was at the call's path.
    Name(Option<FileId>),
    /// The file's length, which is where the descriptor stands.
    Append(u64),
    Spawn,
}

/// The device is left out, as its number differs between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    /// Where the file system keeps it. An inode's number may be given out again at once.
    pub born: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub class: Class,
    pub inode: u64,
    /// Tells it from the rank's other open files, in every incarnation.
    pub serial: u32,
    pub offset: u64,
    pub len: u64,
    /// Whether it had been changed since the rank began.
    pub is_recent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    File,
    Folder,
    /// Under /proc or /sys, or a source of random bytes.
    Kernel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reaped {
    pub filled: [ByteBuf; 2],
    /// The child, if it is gone now.
    pub ended: Option<i32>,
    /// Of the open files that it may have moved: serial and offset.
    pub offsets: Vec<(u32, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signal {
    /// The start of its `siginfo_t`.
    pub info: [u64; 6],
    pub at: u64,
    /// How many sleeps had begun since the record or library call before it.
    pub sleeps: u64,
    /// If it ended the last of them: the time that was left of that.
    pub interrupts: Option<[i64; 2]>,
}

/// The first record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub id: CandidateId,
    pub at: u64,
    pub process: i32,
    pub parent: i32,
    pub canary: u64,
    /// The checksum of the command line.
    pub arguments: u32,
    pub folder: ByteBuf,
    pub folder_inode: u64,
    /// The files that it was started with: descriptor, flags and path.
    pub inherited: Vec<(i32, i32, ByteBuf, Opened)>,
}

impl Label {
    pub fn of(call: u64, file: u32, arguments: &[u64]) -> Self {
        Self {
            call: call as u16,
            file,
            arguments: dalsegno_core::checksum(0, bytemuck::cast_slice(arguments)),
        }
    }
}

impl Record {
    pub fn new(label: Label, result: i64, detail: Detail) -> Self {
        Self { label, result, name: ByteBuf::new(), detail }
    }

    /// One that no call asks for.
    pub fn unlabelled(detail: Detail) -> Self {
        Self::new(Label { call: u16::MAX, ..Label::default() }, 0, detail)
    }

    pub fn named(self, name: &Path) -> Self {
        Self { name: to_bytes(name), ..self }
    }

    /// Whether the world outside the rank has seen the call, so that a replay must make it too.
    pub fn is_change(&self) -> bool {
        use Detail::*;
        matches!(
            self.detail,
            Written(_) | Appended(..) | Changed | Spawned | Opened { has_changed: true, .. }
        )
    }

    /// Whether it is of a write that leaves the file's first `len` bytes as they are.
    pub fn leaves_alone(&self, len: u64) -> bool {
        match self.detail {
            Detail::Appended(..) => true,
            // Its label has its offset, folded into 32 bits.
            Detail::Written(_) => u64::from(self.label.arguments) >= len,
            _ => false,
        }
    }

    pub fn kind(&self) -> RecordKind {
        match self.detail {
            Detail::Printed => RecordKind::Hint,
            Detail::Written(_) | Detail::Appended(..) | Detail::Changed => RecordKind::Change,
            _ => RecordKind::Determinant,
        }
    }

    pub fn filled(&self) -> &[u8] {
        match &self.detail {
            Detail::Filled(bytes) | Detail::Timer { filled: bytes, .. } => bytes,
            _ => &[],
        }
    }
}

impl Detail {
    pub fn nothing() -> Self {
        Self::Filled(ByteBuf::new())
    }

    /// The checksum of what a write wrote.
    pub fn written(&self) -> Option<u32> {
        if let Self::Written(digest) | Self::Appended(digest, _) = *self { Some(digest) } else { None }
    }

    /// For a call that changes something if it succeeds.
    pub fn changed_unless_failed(result: i64) -> Self {
        if result < 0 { Self::nothing() } else { Self::Changed }
    }
}

/// The early journal and whose it is, if this record of a rank's events holds it.
pub fn early_journal(record: &[u8]) -> Option<(CandidateId, Vec<u8>)> {
    let detail = |record| codec::decode::<Record>(record).ok().map(|record| record.detail);
    let Detail::Early(journal) = detail(record)? else { return None };
    let Detail::Start(start) = codec::decode::<Record>(crate::early::records(&journal).next()?).ok()?.detail
    else {
        return None;
    };
    Some((start.id, journal.into_vec()))
}

pub fn key(path: &Path) -> u32 {
    dalsegno_core::checksum(0, path.as_os_str().as_bytes())
}

pub fn to_bytes(path: &Path) -> ByteBuf {
    ByteBuf::from(path.as_os_str().as_bytes())
}

pub fn to_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
