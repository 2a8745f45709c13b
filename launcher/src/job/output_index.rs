//! Where each rank's output is in the files that it has gone to, so that what lies beyond a line can be taken out.
//!
//! Whatever is not in the index stays: Dalsegno's own words, and those of the job's script.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytemuck::{Pod, Zeroable};
use crossbeam_channel::Sender;
use dalsegno_core::{Rank, checksum};
use dalsegno_recovery::output::{OutputMark, OutputPlace, Stream};
use dalsegno_undo::FileId;

/// So much of what is not in the index may lie between two pieces.
const MOST_BETWEEN: u64 = 1 << 20;
/// Lines that begin otherwise are another process's, which may be writing still.
const OWN_WORDS: [&str; 3] = ["dalsegno: ", "srun: ", "slurmstepd"];
/// Syncing the index takes at most one part in so many of the disk's time, and rests at least this long.
const REST: (u32, Duration) = (50, Duration::from_millis(500));

pub(super) struct OutputIndex {
    path: PathBuf,
    /// Open from the first piece on, with the way to have it synced.
    log: Option<(File, Sender<()>)>,
    sinks: Vec<Sink>,
    /// For each rank and stream that goes to a regular file, its sink, for as long as all that it has been given is in
    /// the index.
    routes: Vec<[Option<usize>; 2]>,
    /// For each rank and stream, how far it has been written.
    places: Vec<[OutputPlace; 2]>,
    /// Whether the index is still that of an earlier run.
    is_inherited: bool,
}

struct Sink {
    file: Arc<File>,
    id: FileId,
    /// When this process began.
    first_len: u64,
}

/// One write. It is entered just before, so it may not have been made, and Dalsegno's own words may have come first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Piece {
    file: FileId,
    offset: u64,
    line: u64,
    column: u64,
    len: u32,
    digest: u32,
    rank: u32,
    stream: u16,
    labels: Labels,
}

/// The bytes of a write that are not the rank's own: so many at its start, and so many before each further line.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Labels {
    pub first: u8,
    pub further: u8,
}

impl OutputIndex {
    /// `files` has each rank's.
    pub fn new(path: PathBuf, files: impl Iterator<Item = [Option<Arc<File>>; 2]>) -> Self {
        let (mut sinks, mut known) = (Vec::new(), BTreeMap::new());
        let mut route = |file: Option<Arc<File>>| {
            let file = file?;
            *known.entry(file.as_raw_fd()).or_insert_with(|| {
                let first_len = file.metadata().ok().filter(|about| about.is_file())?.len();
                sinks.push(Sink { id: FileId::of(&*file)?, file, first_len });
                Some(sinks.len() - 1)
            })
        };
        let routes: Vec<_> = files.map(|files| files.map(&mut route)).collect();
        Self {
            path,
            log: None,
            sinks,
            places: vec![Default::default(); routes.len()],
            routes,
            is_inherited: true,
        }
    }

    pub fn has(&self, rank: Rank, stream: Stream) -> bool {
        self.routes[rank.index()][stream as usize].is_some()
    }

    /// `None` while it is empty.
    pub fn file(&self) -> Option<File> {
        File::open(&self.path).ok()
    }

    pub fn go_on_from(&mut self, rank: Rank, marks: &[OutputMark; 2]) {
        self.places[rank.index()] = marks.each_ref().map(OutputMark::shown);
    }

    /// Comes just before the write.
    pub fn note(&mut self, (rank, stream): (Rank, Stream), bytes: &[u8], labels: Labels) {
        let Some(sink) = self.routes[rank.index()][stream as usize].map(|at| &self.sinks[at]) else { return };
        let place = &mut self.places[rank.index()][stream as usize];
        let (file, offset) = (sink.id, sink.file.metadata().map_or(0, |about| about.len()));
        let (OutputPlace { line, column }, len, digest) = (*place, bytes.len() as u32, checksum(0, bytes));
        let piece =
            Piece { file, offset, line, column, len, digest, rank: rank.0, stream: stream as u16, labels };
        (*place, self.is_inherited) = (piece.end(bytes), false);
        if self.append(&[piece]).is_err() {
            self.routes.fill([None; 2]);
        }
    }

    /// `marks` has each rank's. Without them all stays for good. For each rank and stream, returns whether nothing
    /// beyond the marks is left, or `None` if the index does not know.
    pub fn cut_back(&mut self, marks: Option<&Vec<[OutputMark; 2]>>) -> Vec<[Option<bool>; 2]> {
        let (stored, mut pieces) =
            (std::fs::read(&self.path).unwrap_or_default(), BTreeMap::<_, Vec<_>>::new());
        for piece in stored.chunks_exact(size_of::<Piece>()).map(bytemuck::pod_read_unaligned::<Piece>) {
            pieces.entry(piece.file).or_default().push(piece);
        }
        let may_lack_pieces = self.is_inherited && marks.is_some() && self.is_older_than_the_boot();
        let (mut outcomes, mut left) = (BTreeMap::new(), Vec::<Piece>::new());
        for sink in self.routes.iter().flatten().flatten().map(|&at| &self.sinks[at]) {
            outcomes.entry(sink.id).or_insert_with(|| {
                let mut own = pieces.remove(&sink.id).unwrap_or_default();
                if self.is_inherited {
                    // If that fails, so does the cut.
                    let _ = marks.map(|marks| sink.drop_unwritten(&mut own, marks));
                }
                let has_more = may_lack_pieces && !sink.ends_with(own.last()).unwrap_or(false);
                let kept = marks.map_or(Some(Vec::new()), |marks| sink.cut_back(own, marks).ok().flatten());
                left.extend(kept.iter().flatten());
                // A resumed job's file may have been emptied, or be another.
                kept.is_some() && !has_more || self.is_inherited && sink.first_len == 0
            });
        }
        let outcome = |route: Option<usize>| Some(outcomes[&self.sinks[route?].id]);
        let is_cut: Vec<_> = self.routes.iter().map(|routes| routes.map(outcome)).collect();
        for (route, &is_cut) in self.routes.iter_mut().flatten().zip(is_cut.iter().flatten()) {
            // What is repeated is not written again, so the index would have gaps.
            route.take_if(|_| is_cut == Some(false) && !self.is_inherited);
        }
        for sink in &mut self.sinks {
            sink.first_len = (&*sink.file).seek(io::SeekFrom::End(0)).unwrap_or(0);
        }
        for (marks, places) in marks.into_iter().flatten().zip(&mut self.places) {
            *places = marks.each_ref().map(OutputMark::shown);
        }
        (self.log, self.is_inherited) = (None, false);
        let draft = self.path.with_extension("draft");
        let replaced = dalsegno_agent::create_private(&draft).and_then(|mut file| {
            file.write_all(bytemuck::cast_slice(&left))?;
            if left.is_empty() { Ok(()) } else { file.sync_data() }
        });
        if replaced.and_then(|()| std::fs::rename(draft, &self.path)).is_err() {
            self.routes.fill([None; 2]);
        }
        is_cut
    }

    fn append(&mut self, pieces: &[Piece]) -> io::Result<()> {
        let (log, unsynced) = match &mut self.log {
            Some(log) => log,
            None => {
                let log = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
                let unsynced = sync_behind(log.try_clone()?)?;
                self.log.insert((log, unsynced))
            }
        };
        log.write_all(bytemuck::cast_slice(pieces)).inspect(|()| _ = unsynced.try_send(()))
    }

    /// Then a loss of power may have taken its end.
    fn is_older_than_the_boot(&self) -> bool {
        let uptime = Duration::from_nanos(dalsegno_os::clock::read(rustix::time::ClockId::Boottime));
        self.path
            .metadata()
            .and_then(|about| about.modified())
            .is_ok_and(|date| date + uptime < SystemTime::now())
    }
}

/// Output does not wait for the disk, so the index is synced soon after each piece.
fn sync_behind(log: File) -> io::Result<Sender<()>> {
    let (unsynced, notices) = crossbeam_channel::bounded(1);
    std::thread::Builder::new().spawn(move || {
        for () in notices {
            let began = Instant::now();
            // What cannot be synced is still in memory, where a rollback finds it.
            let _ = log.sync_data();
            std::thread::sleep(REST.1.max(began.elapsed() * REST.0));
        }
    })?;
    Ok(unsynced)
}

impl Sink {
    /// Returns the pieces that are left. `None` if the file is not as the job has written it, and is left alone.
    fn cut_back(&self, mut pieces: Vec<Piece>, marks: &[[OutputMark; 2]]) -> io::Result<Option<Vec<Piece>>> {
        let file = self.reopen()?;
        let (len, mark) = (file.metadata()?.len(), |piece: &Piece| piece.mark(marks));
        let mut settled = BTreeMap::new();
        for (at, piece) in pieces.iter().enumerate() {
            let first = settled.entry((piece.rank, piece.stream)).or_insert(at);
            *first = if piece.place() <= mark(piece) { at } else { *first };
        }
        let reaches_beyond = |at: usize| {
            let bytes = self.find(&file, &pieces[at], len).ok().flatten();
            at + 1 == pieces.len()
                || bytes.is_none_or(|(_, bytes)| pieces[at].end(&bytes) > mark(&pieces[at]))
        };
        let first = settled.into_values().filter(|&at| reaches_beyond(at)).min().unwrap_or(pieces.len());
        let (doubted, mut removed, mut end) = (pieces.split_off(first), Vec::<Range<u64>>::new(), None);
        let mut removed_len = 0;
        for (at, piece) in doubted.iter().enumerate() {
            let Some((offset, bytes)) = self.find(&file, piece, len)? else {
                // A kill may have come between the last entry and its write.
                if at + 1 == doubted.len() && piece.offset == self.first_len.min(len) {
                    break;
                }
                return Ok(None);
            };
            if !self.is_own(&file, end.filter(|_| !removed.is_empty()).unwrap_or(offset)..offset)? {
                return Ok(None);
            }
            let kept = piece.len_before(mark(piece), &bytes);
            let (moved_to, digest) = (offset - removed_len, checksum(0, &bytes[..kept]));
            removed_len += (bytes.len() - kept) as u64;
            pieces.extend((kept > 0).then_some(Piece {
                offset: moved_to,
                len: kept as u32,
                digest,
                ..*piece
            }));
            let range = offset + kept as u64..offset + bytes.len() as u64;
            end = Some(range.end);
            match removed.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => removed.extend((!range.is_empty()).then_some(range)),
            }
        }
        if !removed.is_empty() {
            if !self.is_own(&file, end.unwrap_or(len)..len)? {
                return Ok(None);
            }
            remove(&file, &removed)?;
        }
        Ok(Some(pieces))
    }

    /// After a loss of power the file may end before its last pieces, or have zeros in place of its last bytes.
    fn drop_unwritten(&self, pieces: &mut Vec<Piece>, marks: &[[OutputMark; 2]]) -> io::Result<()> {
        let file = self.reopen()?;
        let len = file.metadata()?.len();
        while let Some(last) = pieces.last() {
            if let Some((offset, bytes)) = self.find(&file, last, len)? {
                let start = offset + bytes.len() as u64;
                let rest = read(&file, start..len.min(start + MOST_BETWEEN))?;
                let Some(zero) = rest.iter().position(|&byte| byte == 0) else { break };
                // The line that they cut short goes with them.
                let first = rest[..zero].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
                let end = zero + rest[zero..].iter().take_while(|&&byte| byte == 0).count();
                // Zeros here and there are someone's binary data.
                if !rest[end..].contains(&0) {
                    remove(&file, &[Range { start: start + first as u64, end: start + end as u64 }])?;
                }
                break;
            }
            let bytes = read(&file, last.offset.min(len)..len.min(last.offset + u64::from(last.len)))?;
            if last.place() < last.mark(marks) || !(bytes.is_empty() || bytes.contains(&0)) {
                break;
            }
            pieces.pop();
        }
        Ok(())
    }

    /// Whether nothing but the job's own words had followed this piece when this process began.
    fn ends_with(&self, last: Option<&Piece>) -> io::Result<bool> {
        let Some(last) = last else { return Ok(true) };
        let file = self.reopen()?;
        let len = self.first_len.min(file.metadata()?.len());
        let end =
            self.find(&file, last, len)?.map_or(last.offset, |(offset, bytes)| offset + bytes.len() as u64);
        has_only_own_words(&file, end.min(len)..len)
    }

    /// Its own descriptor may append whatever the offset, and may not read.
    fn reopen(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
    }

    /// Where the piece is, and its bytes.
    fn find(&self, file: &File, piece: &Piece, len: u64) -> io::Result<Option<(u64, Vec<u8>)>> {
        let mut offset = piece.offset;
        while offset + u64::from(piece.len) <= len {
            let bytes = read(file, offset..offset + u64::from(piece.len))?;
            if checksum(0, &bytes) == piece.digest {
                return Ok(Some((offset, bytes)));
            }
            let text = read(file, offset..len.min(offset + MOST_BETWEEN))?;
            let Some(line) =
                text.split_inclusive(|&byte| byte == b'\n').next().filter(|line| is_own_line(line))
            else {
                break;
            };
            offset += line.len() as u64;
        }
        Ok(None)
    }

    /// Whether these bytes were there before this process began, or are the job's own words.
    fn is_own(&self, file: &File, range: Range<u64>) -> io::Result<bool> {
        has_only_own_words(file, range.start.max(self.first_len)..range.end)
    }
}

impl Piece {
    /// Where the line is in its stream.
    fn mark(&self, marks: &[[OutputMark; 2]]) -> OutputPlace {
        let mark = marks.get(self.rank as usize).and_then(|marks| marks.get(self.stream as usize));
        mark.map(OutputMark::shown).unwrap_or_default()
    }

    fn place(&self) -> OutputPlace {
        OutputPlace { line: self.line, column: self.column }
    }

    /// Each line of its `bytes`, as the length of its label and the rank's own text.
    fn lines<'a>(&self, mut bytes: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let labels = [self.labels.first].into_iter().chain(std::iter::repeat(self.labels.further));
        labels.map(usize::from).map_while(move |label| {
            let text = bytes.get(label..)?.split_inclusive(|&byte| byte == b'\n').next()?;
            bytes = &bytes[label + text.len()..];
            Some((label, text))
        })
    }

    fn end(&self, bytes: &[u8]) -> OutputPlace {
        self.lines(bytes).fold(self.place(), |place, (_, text)| place.after(text))
    }

    /// How many of its `bytes` lie before the mark. A label goes with the byte after it.
    fn len_before(&self, mark: OutputPlace, bytes: &[u8]) -> usize {
        let mut place = self.place();
        let kept = self.lines(bytes).map(|(label, text)| {
            let is_before = |byte: &&u8| {
                let after = place.after(&[**byte]);
                std::mem::replace(&mut place, after) < mark
            };
            match text.iter().take_while(is_before).count() {
                0 => 0,
                count => label + count,
            }
        });
        kept.sum()
    }
}

fn has_only_own_words(file: &File, range: Range<u64>) -> io::Result<bool> {
    Ok(range.is_empty()
        || range.end - range.start <= MOST_BETWEEN
            && read(file, range)?.split_inclusive(|&byte| byte == b'\n').all(is_own_line))
}

fn is_own_line(line: &[u8]) -> bool {
    OWN_WORDS.iter().any(|words| line.starts_with(words.as_bytes()))
}

fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

/// The file is cut last, so a death in here loses nothing.
fn remove(file: &File, ranges: &[Range<u64>]) -> io::Result<()> {
    let mut to = ranges[0].start;
    for (at, range) in ranges.iter().enumerate() {
        let mut from = range.end;
        loop {
            let end = ranges
                .get(at + 1)
                .map_or_else(|| file.metadata().map(|about| about.len()), |next| Ok(next.start))?;
            if from >= end {
                break;
            }
            let bytes = read(file, from..end.min(from + MOST_BETWEEN))?;
            file.write_all_at(&bytes, to)?;
            (from, to) = (from + bytes.len() as u64, to + bytes.len() as u64);
        }
    }
    file.set_len(to)
}
