//! What this machine needs for logged messages over shared memory, with no protocol at all: the checksummed copies
//! into and out of a log, a header and an event for each message, and a frame for each fragment.
//!
//! `bare WORK BYTES [images|buffered|direct]` prints microseconds as bench/programs/messages.c does. With `images`
//! a side saves its buffers after each interval of bytes. The other two write all of the log to disk.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Error};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use dalsegno_os::{Extent, Region, SharedFile, Stores};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const LINE: usize = 64;
/// With the default `--log-memory`, a rank takes a snapshot after about so many bytes or messages.
const INTERVAL: (usize, usize) = (60 << 20, 1 << 17);
const INTERVALS_KEPT: usize = 3;
const FRAMES: usize = 4096;
/// A payload of up to this length travels in its frame.
const IN_A_FRAME: usize = 32;
/// Messages are written to the log past the cache from this length on, and pieces to their buffer from that.
const STREAMED_FROM: (usize, usize) = (32 << 10, 128 << 10);
const WINDOW: usize = 64;
const DISK_WRITE: usize = 8 << 20;
const SAMPLE: f64 = 0.1;
const SAMPLES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Keeping {
    Nothing,
    Images,
    /// A send waits only if the log is full.
    Buffered,
    Direct,
}

struct Side {
    log: Region,
    frames: Region,
    /// Counted in bytes of the log since the start.
    written: AtomicUsize,
    stored: AtomicUsize,
    file: File,
}

/// How far one direction has got.
#[derive(Clone, Copy, Default)]
struct Position {
    frames: usize,
    bytes: usize,
    /// What `bytes` was when the log last began again.
    lap: usize,
}

struct Player<'a> {
    me: usize,
    sides: &'a [Side; 2],
    keeping: Keeping,
    fragment: usize,
    sent: Position,
    received: Position,
    events: Vec<[usize; 3]>,
}

impl Position {
    /// Where the next frame is, and the next record with a piece of that length.
    fn advance(&mut self, side: &Side, len: usize) -> (usize, usize) {
        let size = if len <= IN_A_FRAME { LINE } else { LINE + len.next_multiple_of(LINE) };
        if self.bytes - self.lap + size > side.log.size() {
            self.lap += side.log.size();
            self.bytes = self.lap;
        }
        let places = (self.frames % FRAMES * LINE, self.bytes - self.lap);
        (self.frames, self.bytes) = (self.frames + 1, self.bytes + size);
        places
    }
}

impl Keeping {
    fn is_on_disk(self) -> bool {
        matches!(self, Self::Buffered | Self::Direct)
    }
}

impl Player<'_> {
    fn send(&mut self, payload: &[u8]) {
        let (side, mut crc) = (&self.sides[self.me], 0);
        let stores = if payload.len() >= STREAMED_FROM.0 { Stores::Streamed } else { Stores::Cached };
        for piece in payload.chunks(self.fragment) {
            let (frame, record) = self.sent.advance(side, piece.len());
            if self.keeping.is_on_disk() {
                self.wait(|| self.sent.bytes <= side.stored.load(Acquire) + side.log.size());
            }
            let is_short = piece.len() <= IN_A_FRAME;
            crc =
                side.log.write_summed(record + if is_short { IN_A_FRAME } else { LINE }, piece, crc, stores);
            side.log.write(record, &[crc as u8; IN_A_FRAME]);
            if is_short {
                side.frames.write(frame + IN_A_FRAME, piece);
            }
            side.frames.word(frame).store(self.sent.frames as u64, Release);
            if self.keeping.is_on_disk() {
                side.written.store(self.sent.bytes, Release);
            }
            side.frames.claim_lines(frame + 2 * LINE, 2 * LINE);
            side.log.claim_lines(record + 8 * LINE, LINE);
        }
        let slot = self.sent.frames % (INTERVALS_KEPT * INTERVAL.1);
        self.events[slot] = [self.sent.frames, payload.len(), crc as usize];
        if self.keeping == Keeping::Direct {
            self.wait(|| side.stored.load(Acquire) >= self.sent.bytes);
        }
    }

    fn receive(&mut self, buffer: &mut [u8]) {
        let (side, mut crc) = (&self.sides[1 - self.me], 0);
        for piece in buffer.chunks_mut(self.fragment) {
            let (frame, record) = self.received.advance(side, piece.len());
            self.wait(|| side.frames.word(frame).load(Acquire) == self.received.frames as u64);
            let stores = if piece.len() >= STREAMED_FROM.1 { Stores::Streamed } else { Stores::Cached };
            crc = match piece.len() <= IN_A_FRAME {
                true => side.frames.read_summed(frame + IN_A_FRAME, piece, crc, Stores::Cached),
                false => side.log.read_summed(record + LINE, piece, crc, stores),
            };
        }
        black_box(crc);
    }

    /// The writes to disk need a processor too.
    fn wait(&self, is_over: impl Fn() -> bool) {
        while !is_over() {
            if self.keeping.is_on_disk() {
                std::thread::yield_now();
            }
            std::hint::spin_loop();
        }
    }

    /// Returns by what its time is divided.
    fn round(&mut self, work: &str, [out, into]: &mut [Vec<u8>; 2]) -> io::Result<usize> {
        let half = out.len() / 2;
        match (work, self.me) {
            ("ping-pong", 0) => _ = (self.send(into), self.receive(into)),
            ("ping-pong", _) => _ = (self.receive(into), self.send(into)),
            ("window", 0) => _ = ((0..WINDOW).for_each(|_| self.send(out)), self.receive(into)),
            ("window", _) => _ = ((0..WINDOW).for_each(|_| self.receive(into)), self.send(out)),
            ("all-to-all", _) => {
                self.send(&out[..half]);
                into[half..].copy_from_slice(&out[half..]);
                self.receive(&mut into[..half]);
            }
            ("allreduce", _) => {
                let (mine, other) = into.split_at_mut(half);
                self.send(&out[half..]);
                self.receive(mine);
                for (sum, own) in mine.as_chunks_mut().0.iter_mut().zip(out.as_chunks().0) {
                    *sum = (f64::from_ne_bytes(*sum) + f64::from_ne_bytes(*own)).to_ne_bytes();
                }
                self.send(mine);
                self.receive(other);
            }
            _ => return Err(Error::other("no such work")),
        }
        Ok(match work {
            "ping-pong" => 2,
            "window" => WINDOW,
            _ => 1,
        })
    }

    /// Seconds a round, and by what that is divided.
    fn time(&mut self, work: &str, buffers: &mut [Vec<u8>; 2], rounds: usize) -> io::Result<(f64, usize)> {
        let (began, mut divisor) = (Instant::now(), 1);
        for _ in 0..rounds {
            let before = self.received.bytes / INTERVAL.0;
            divisor = self.round(work, buffers)?;
            if self.keeping == Keeping::Images && self.received.bytes / INTERVAL.0 > before {
                // Both sides are at the same round, and overwrite a file whose pages they have.
                let image = buffers.iter().skip(usize::from(work == "ping-pong"));
                image.enumerate().try_for_each(|(at, buffer)| {
                    self.sides[self.me].file.write_all_at(buffer, (at * buffer.len()) as u64)
                })?;
            }
        }
        Ok((began.elapsed().as_secs_f64() / rounds as f64, divisor))
    }

    fn play(&mut self, work: &str, len: usize) -> io::Result<()> {
        let room = if work == "all-to-all" { 2 * len } else { len };
        let mut buffers = [vec![0x3f; room], vec![0x3f; room]];
        let (each, _) = self.time(work, &mut buffers, (self.sides[0].log.size() / len).min(INTERVAL.1))?;
        let mut rounds = (1 + (SAMPLE / each) as usize).to_ne_bytes();
        if self.me == 0 {
            self.send(&rounds)
        } else {
            self.receive(&mut rounds)
        }
        for _ in 0..SAMPLES {
            let (each, divisor) = self.time(work, &mut buffers, usize::from_ne_bytes(rounds))?;
            if self.me == 0 {
                println!("microseconds {:.4}", each * 1e6 / divisor as f64);
            }
        }
        Ok(())
    }
}

impl Side {
    fn new(len: usize, keeping: Keeping) -> io::Result<Self> {
        let interval = INTERVAL.0.min(INTERVAL.1 * len.next_multiple_of(LINE));
        let log = Extent::first((INTERVALS_KEPT * interval).next_multiple_of(DISK_WRITE));
        let frames = log.then(FRAMES * LINE);
        let memory = SharedFile::create("bare", frames.end())?;
        let file = tempfile::tempfile_in(std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()))?;
        if keeping.is_on_disk() {
            rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT)?;
        }
        let (log, frames) = (memory.map(log)?, memory.map(frames)?);
        log.populate(0, log.size());
        Ok(Self { log, frames, written: 0.into(), stored: 0.into(), file })
    }

    /// Writes the log to the end of a file as it fills. It sleeps, as the agent does, while it has nothing to write.
    fn store(&self, keeping: Keeping, is_over: &AtomicBool) -> io::Result<()> {
        dalsegno_os::run_promptly();
        let (mut stored, size) = (0, self.log.size());
        while !is_over.load(Acquire) {
            let written = self.written.load(Acquire);
            if written < stored + if keeping == Keeping::Direct { 1 } else { DISK_WRITE } {
                std::thread::sleep(Duration::from_micros(50));
                continue;
            }
            let start = stored / dalsegno_os::PAGE * dalsegno_os::PAGE;
            let len = (written - start)
                .next_multiple_of(dalsegno_os::PAGE)
                .min(DISK_WRITE)
                .min(size - start % size);
            let done =
                Region::write_to(&[self.log.part(start % size, len)], self.file.as_fd(), start as u64)?;
            stored = written.min(start + done);
            self.stored.store(stored, Release);
        }
        Ok(())
    }
}

/// As the shm transport cuts a message.
fn fragment(len: usize) -> usize {
    (64 * len.isqrt()).next_power_of_two().clamp(8 << 10, 128 << 10)
}

/// The other threads would wait for ever.
fn end_if_failed(outcome: io::Result<()>) {
    if let Err(cause) = outcome {
        eprintln!("bare: {cause}");
        std::process::exit(1);
    }
}

fn main() -> io::Result<()> {
    let usage = || Error::other("usage: bare WORK BYTES [images|buffered|direct], on two processors");
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [work, len, rest @ ..] = &words[..] else { return Err(usage()) };
    let len = len.parse().ok().filter(|len| (8..=INTERVAL.0).contains(len)).ok_or_else(usage)?;
    let keeping = match rest.first().map(String::as_str) {
        None => Keeping::Nothing,
        Some("images") => Keeping::Images,
        Some("buffered") => Keeping::Buffered,
        Some("direct") => Keeping::Direct,
        Some(_) => return Err(usage()),
    };
    let allowed = sched_getaffinity(None)?;
    let processors: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)).collect();
    let [first, second, ..] = processors[..] else { return Err(usage()) };
    let (sides, is_over) = (&[Side::new(len, keeping)?, Side::new(len, keeping)?], &AtomicBool::new(false));
    let play = |me, processor| {
        let mut only = CpuSet::new();
        only.set(processor);
        sched_setaffinity(None, &only)?;
        let (events, start) = (vec![[1; 3]; INTERVALS_KEPT * INTERVAL.1], Position::default());
        Player { me, sides, keeping, fragment: fragment(len), sent: start, received: start, events }
            .play(work, len)
    };
    std::thread::scope(|scope| {
        for side in sides.iter().filter(|_| keeping.is_on_disk()) {
            scope.spawn(move || end_if_failed(side.store(keeping, is_over)));
        }
        let other = scope.spawn(move || end_if_failed(play(1, second)));
        end_if_failed(play(0, first));
        let _ = other.join();
        is_over.store(true, Release);
    });
    Ok(())
}
