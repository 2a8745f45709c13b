//! Files across a checkpoint. A restored rank has the descriptors of its start-up, opens others again in its
//! own way, and flushes its buffers at other moments. So what it writes to a file that was open at the
//! checkpoint is compared with the history as one stream of bytes, and not call by call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use dalsegno_core::checksum;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::description::Description;
use super::paths::Paths;
use crate::call::Buffers;
use crate::record::{Detail, Label, Opened, Record};
use crate::tape::{Result, Tape, diverged};

/// What a C++ stream held then.
#[derive(Clone, Serialize, Deserialize)]
pub struct Buffered {
    pub file: Target,
    pub bytes: ByteBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Target {
    Recorded { key: u32, offset: u64 },
    Protected(ByteBuf),
}

/// A file that was open for writing at a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Carried {
    pub key: u32,
    pub path: ByteBuf,
    pub flags: i32,
    pub opened: Opened,
}

#[derive(Default)]
pub struct Restored {
    /// `None` until the program has called `restore`.
    pub protected: Option<Vec<PathBuf>>,
    /// Those that the program has not opened again.
    pub carried: Vec<Carried>,
    streams: BTreeMap<u32, Stream>,
    /// The last that was worked out, with its file's key and the place in the history.
    horizon: Option<((u32, u64, u64), Horizon)>,
}

/// How much of a file is as it was at the point that a replay has reached. It matters for calls without a record.
#[derive(Clone, Copy)]
pub enum Horizon {
    Open,
    /// The history goes on to add to its end.
    At(u64),
    Closed,
}

impl Horizon {
    pub fn length(self) -> Option<u64> {
        if let Self::At(len) = self { Some(len) } else { None }
    }
}

/// What the history wrote to one file after the checkpoint.
#[derive(Default)]
struct Stream {
    /// The length and checksum of each write that is yet to be repeated.
    writes: VecDeque<(usize, u32)>,
    /// Where the next byte goes, if all of them go to the file's end.
    end: Option<u64>,
    /// How much of the first has been repeated, and the checksum of that.
    repeated: (usize, u32),
    /// What the replay has written beyond them.
    surplus: Vec<u8>,
}

impl Restored {
    /// Takes the writes to the `carried` files out of the history.
    pub fn load(tape: &mut Tape, protected: Vec<PathBuf>, carried: Vec<Carried>) -> Self {
        let protected = Some(if tape.settings.is_read_only { Vec::new() } else { protected });
        let mut restored = Self { protected, carried, ..Self::default() };
        let mut open: BTreeSet<_> = restored.carried.iter().map(|carried| carried.key).collect();
        let is_in_stream = |record: &Record| {
            if record.label == closing(record.label.file) {
                open.remove(&record.label.file);
            }
            record.detail.written().is_some() && open.contains(&record.label.file)
        };
        for record in tape.history.extract(is_in_stream) {
            if let (Some(digest), len @ 1..) = (record.detail.written(), record.result) {
                let Self { streams, carried, .. } = &mut restored;
                let first_len =
                    || carried.iter().find(|its| its.key == record.label.file).map(|its| its.opened.len);
                let stream = streams
                    .entry(record.label.file)
                    .or_insert_with(|| Stream { end: first_len(), ..Stream::default() });
                stream.end = stream.end.filter(|&end| record.leaves_alone(end));
                stream.writes.push_back((len as usize, digest));
            }
        }
        restored
    }

    /// Whether this is a start-up whose results the checkpoint will replace.
    pub fn awaits_checkpoint(&self, tape: &Tape) -> bool {
        tape.is_from_checkpoint && self.protected.is_none()
    }

    pub fn is_protected(&self, path: &Path) -> bool {
        let identity = |path: &Path| rustix::fs::stat(path).ok().map(|found| (found.st_dev, found.st_ino));
        let protected = self.protected.as_deref().unwrap_or_default();
        !protected.is_empty() && {
            let own = identity(path);
            protected.iter().any(|other| other == path || (own.is_some() && identity(other) == own))
        }
    }

    /// The open file to give a program that opens again what it had open at the checkpoint. It is not emptied.
    pub fn adopt(&mut self, paths: &Paths, key: u32, flags: i32) -> Option<Description> {
        let (empties, appends) = (flags & libc::O_TRUNC != 0, flags & libc::O_APPEND != 0);
        let only_reads = flags & libc::O_ACCMODE == libc::O_RDONLY;
        let at = self.carried.iter().position(|carried| !only_reads && carried.key == key)?;
        let Carried { flags: first_flags, opened, path, .. } = self.carried.remove(at);
        let offset = if appends {
            opened.len
        } else if empties {
            opened.offset
        } else {
            0
        };
        // A first life that wrote at offsets may have died before it recorded its last write.
        let flags = flags & !libc::O_APPEND | first_flags & libc::O_APPEND;
        let file = Description::new(key, paths.expand(&path), flags, Opened { offset, ..opened }, false);
        Some(Description { follows_checkpoint: true, ..file })
    }

    /// The history closes this file, or opens it afresh.
    pub fn drop_carried(&mut self, key: u32) {
        self.carried.retain(|carried| carried.key != key);
    }

    pub fn has_writes_to_repeat(&self, key: u32) -> bool {
        self.streams.get(&key).is_some_and(|stream| !stream.writes.is_empty())
    }

    /// To files that the program has open, or may open again.
    pub fn has_any_to_repeat(&self) -> bool {
        self.streams.values().any(|stream| !stream.writes.is_empty())
    }

    pub fn horizon(&mut self, tape: &Tape, key: u32) -> Horizon {
        let mut horizon = match self.streams.get(&key).filter(|stream| !stream.writes.is_empty()) {
            Some(stream) => stream.end.map_or(Horizon::Closed, Horizon::At),
            None => Horizon::Open,
        };
        let place = (key, tape.position, horizon.length().unwrap_or(0));
        match self.horizon {
            _ if tape.is_live() || tape.settings.is_read_only => return horizon,
            Some((known, horizon)) if known == place => return horizon,
            _ => {}
        }
        let as_second_name = Label::of(0, 0, &[key.into()]).arguments;
        let concerns_it =
            |record: &&Record| record.label.file == key || record.label.arguments == as_second_name;
        for change in tape.history.records().filter(|record| record.is_change()).filter(concerns_it) {
            horizon = match (horizon, &change.detail) {
                (Horizon::Open, &Detail::Appended(_, start)) => Horizon::At(start),
                (Horizon::At(len), _) if change.leaves_alone(len) => horizon,
                _ => Horizon::Closed,
            };
        }
        self.horizon = Some((place, horizon));
        horizon
    }

    /// How many of these bytes the history has written already.
    pub fn skip_written(&mut self, file: &Description, buffers: Buffers<'_>, tape: &Tape) -> Result<usize> {
        let Some(Stream { writes, repeated, end, .. }) = self.streams.get_mut(&file.key) else {
            return Ok(0);
        };
        let mut skipped = 0;
        for mut part in buffers.parts(buffers.len()) {
            while let Some(&(len, digest)) = writes.front().filter(|_| !part.is_empty()) {
                let (taken, rest) = part.split_at(part.len().min(len - repeated.0));
                (*repeated, part, skipped) =
                    ((repeated.0 + taken.len(), checksum(repeated.1, taken)), rest, skipped + taken.len());
                if repeated.0 == len {
                    if std::mem::take(repeated).1 != digest && !tape.settings.ignores_payloads {
                        return diverged(format!(
                            "it wrote other bytes to {} than it had written there",
                            file.path.display()
                        ));
                    }
                    writes.pop_front();
                }
            }
        }
        *end = end.map(|end| end + skipped as u64);
        Ok(skipped)
    }

    pub fn add_surplus(&mut self, key: u32, bytes: Vec<u8>) {
        self.streams.entry(key).or_default().surplus.extend(bytes);
    }

    pub fn take_surplus(&mut self) -> Vec<(u32, Vec<u8>)> {
        self.streams.iter_mut().map(|(&key, stream)| (key, std::mem::take(&mut stream.surplus))).collect()
    }

    /// All buffers have been flushed, as they were here in the history.
    pub fn check_closing(&self, file: &Description, tape: &Tape) -> Result<()> {
        match self
            .streams
            .get(&file.key)
            .filter(|_| file.follows_checkpoint && !tape.settings.ignores_payloads)
        {
            Some(stream) if !stream.surplus.is_empty() => {
                diverged(format!("it wrote more to {} than it had written there", file.path.display()))
            }
            _ => Ok(()),
        }
    }
}

pub fn closing(key: u32) -> Label {
    Label::of(libc::SYS_close as u64, key, &[])
}
