//! Frames over one non-blocking stream: a payload length, a header, then the payload.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::net::TcpStream;
use std::os::fd::BorrowedFd;

use dalsegno_core::{Error, Header, Inbox, Incarnation, Rank};
use dalsegno_os::Knock;
use dalsegno_os::socket::{receive_some, send_some, send_some_pages};

const PREFIX: usize = 8 + Header::SIZE;
/// How much is read ahead. A longer payload that has a destination is read straight into it.
const READ_AHEAD: usize = 16 << 10;
/// One poll reads at most so often from a connection, so that no sender starves the others.
const READS_PER_POLL: usize = 512;

pub(super) enum Fault {
    /// The connection is no longer usable. The rank can go on.
    Broken,
    Fatal(Error),
}

impl From<io::Error> for Fault {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

pub(super) struct Connection {
    pub stream: TcpStream,
    pub peer: Rank,
    /// Until the peer has let this side in. Frames wait in `unsent` meanwhile.
    pub knock: Option<Knock>,
    /// The other end is this incarnation of the peer, or a later one.
    pub incarnation: Incarnation,
    /// Whether the kernel has refused bytes, and must report when it has room.
    pub blocked: bool,
    /// The end of a frame that the kernel took only in part, from `unsent_from` on.
    unsent: Vec<u8>,
    unsent_from: usize,
    /// Whether that is a whole frame, which the kernel has not been offered yet.
    is_holding_back: bool,
    /// Read and not yet handled, from `start` to `end`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    landing: Option<Landing>,
    bytes_read: u64,
}

/// A payload that is being read into its destination.
#[derive(Clone, Copy)]
struct Landing {
    header: Header,
    len: usize,
    done: usize,
}

impl Connection {
    pub fn new(stream: TcpStream, peer: Rank, incarnation: Incarnation, knock: Option<Knock>) -> Self {
        Self {
            stream,
            peer,
            knock,
            incarnation,
            blocked: false,
            unsent: Vec::new(),
            unsent_from: 0,
            is_holding_back: false,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            landing: None,
            bytes_read: 0,
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Takes the whole frame or none of it. `pages` is a place in a file that holds the payload too.
    pub fn send(
        &mut self,
        header: &Header,
        payload: &[u8],
        pages: Option<(BorrowedFd<'_>, u64)>,
    ) -> io::Result<bool> {
        if self.knock.is_some() {
            return self.send_ahead(header, payload);
        }
        let prefix = prefix(header, payload);
        if std::mem::take(&mut self.is_holding_back) && pages.is_none() {
            return self.send_behind(&prefix, payload).map(|()| true);
        }
        if !self.flush()? {
            return Ok(false);
        }
        let sent = match pages {
            Some((file, offset)) => send_some_pages(&self.stream, &prefix, file, offset, payload.len())?,
            None => send_some(&self.stream, &[IoSlice::new(&prefix), IoSlice::new(payload)])?,
        };
        self.blocked = sent < PREFIX + payload.len();
        if self.blocked && sent > 0 {
            self.unsent.extend_from_slice(&prefix[sent.min(PREFIX)..]);
            self.unsent.extend_from_slice(&payload[sent.saturating_sub(PREFIX)..]);
        }
        Ok(sent > 0)
    }

    /// Takes a frame that leaves with the next one, or at a flush.
    pub fn send_ahead(&mut self, header: &Header, payload: &[u8]) -> io::Result<bool> {
        let has_room = if self.knock.is_some() { self.unsent.len() < READ_AHEAD } else { self.flush()? };
        if has_room {
            self.unsent.extend_from_slice(&prefix(header, payload));
            self.unsent.extend_from_slice(payload);
            self.is_holding_back = self.knock.is_none();
        }
        Ok(has_room)
    }

    fn send_behind(&mut self, prefix: &[u8], payload: &[u8]) -> io::Result<()> {
        let sent = send_some(&self.stream, &[&self.unsent[..], prefix, payload].map(IoSlice::new))?;
        self.blocked = sent < self.unsent.len() + prefix.len() + payload.len();
        if self.blocked {
            self.unsent.extend_from_slice(prefix);
            self.unsent.extend_from_slice(payload);
            self.unsent_from = sent;
        } else {
            self.unsent.clear();
        }
        Ok(())
    }

    /// Returns whether nothing is left unsent.
    pub fn flush(&mut self) -> io::Result<bool> {
        self.is_holding_back = false;
        if !self.unsent.is_empty() {
            self.unsent_from += send_some(&self.stream, &[IoSlice::new(&self.unsent[self.unsent_from..])])?;
        }
        self.blocked = self.unsent_from < self.unsent.len();
        if !self.blocked {
            self.unsent.clear();
            self.unsent_from = 0;
        }
        Ok(!self.blocked)
    }

    /// Delivers what has arrived, and returns whether that was anything. It stops after a large payload,
    /// so that its credit can go out.
    pub fn receive(&mut self, max_payload: usize, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let (from, before) = (self.peer, self.bytes_read);
        for _ in 0..READS_PER_POLL {
            let more = match self.landing {
                Some(landing) => self.land(from, landing, inbox)?,
                None => self.fill()?,
            };
            self.parse(from, max_payload, inbox)?;
            if !more {
                break;
            }
        }
        Ok(self.bytes_read > before)
    }

    /// Reads into the buffer. Returns whether more may be waiting.
    fn fill(&mut self) -> io::Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        // `parse` has checked this length against the limit.
        let frame = self.front().map_or(0, |(_, len)| PREFIX + len);
        let room = self.end..READ_AHEAD.max(frame + PREFIX);
        if self.buffer.len() < room.end {
            self.buffer.resize(room.end, 0);
        }
        let read = receive_some(&self.stream, &mut self.buffer[room.clone()])?;
        self.bytes_read += read as u64;
        self.end += read;
        Ok(read == room.len())
    }

    /// Reads a payload into its destination, and the next frame's prefix with it. Returns whether
    /// to go on reading.
    fn land(&mut self, from: Rank, mut landing: Landing, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let missing = landing.len - landing.done;
        let read = match inbox.destination(from, &landing.header, landing.len) {
            Some(place) => {
                let mut parts = [&mut place[landing.done..], &mut self.buffer[..PREFIX]].map(IoSliceMut::new);
                read_some(&self.stream, &mut parts)?
            }
            None => {
                read_some(&self.stream, &mut [IoSliceMut::new(&mut self.buffer[..missing.min(READ_AHEAD)])])?
            }
        };
        self.bytes_read += read as u64;
        if 0 < read && read < missing {
            inbox.landing(from, &landing.header, landing.len, landing.done..landing.done + read);
        }
        landing.done += read.min(missing);
        (self.start, self.end) = (0, read.saturating_sub(missing));
        self.landing = (read < missing).then_some(landing);
        if self.landing.is_none() {
            inbox.landed(from, &landing.header, landing.len)?;
        }
        Ok(read > 0 && self.landing.is_some())
    }

    fn parse(&mut self, from: Rank, max_payload: usize, inbox: &mut impl Inbox) -> Result<(), Fault> {
        while let Some((header, len)) = self.front() {
            if len > max_payload {
                return Err(Error::Protocol { peer: from, what: "a frame larger than the limit" }.into());
            }
            let arrived = &self.buffer[self.start + PREFIX..self.end];
            if let Some(payload) = arrived.get(..len) {
                inbox.frame(from, &header, payload)?;
                self.start += PREFIX + len;
                continue;
            }
            if let Some(place) = inbox.destination(from, &header, len) {
                place[..arrived.len()].copy_from_slice(arrived);
                inbox.landing(from, &header, len, 0..arrived.len());
                self.landing = Some(Landing { header, len, done: arrived.len() });
                self.start = self.end;
            }
            break;
        }
        Ok(())
    }

    /// The header and payload length of the first frame in the buffer.
    fn front(&self) -> Option<(Header, usize)> {
        let (len, header) = self.buffer[self.start..self.end].get(..PREFIX)?.split_first_chunk()?;
        Some((bytemuck::pod_read_unaligned(header), u64::from_le_bytes(*len) as usize))
    }
}

fn prefix(header: &Header, payload: &[u8]) -> [u8; PREFIX] {
    let mut prefix = [0; PREFIX];
    prefix[..8].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    prefix[8..].copy_from_slice(bytemuck::bytes_of(header));
    prefix
}

/// Returns zero if nothing has arrived. The end of the stream is an error.
fn read_some(mut stream: &TcpStream, into: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    match stream.read_vectored(into) {
        Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(0),
        read => read,
    }
}
