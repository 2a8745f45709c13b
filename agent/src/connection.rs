//! The agent's end of a rank's socket. It never waits for the rank to read.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use dalsegno_os::{Gate, Secret, socket};
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::link::Request;
use rustix::event::PollFlags;
use rustix::process::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::rank_handle::RankHandle;

/// Listens under a new random name, which leaves no file behind. Returns the name too.
pub(crate) fn listen(secret: Secret) -> io::Result<(Gate, String)> {
    let name = format!("dalsegno-{:032x}", dalsegno_os::random()?);
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    Ok((Gate::new(listener, secret, 2)?, name))
}

pub(crate) struct Connection {
    stream: UnixStream,
    incoming: Unframer,
    /// Not yet taken by the kernel, from `sent` on.
    outgoing: Vec<u8>,
    sent: usize,
    closed: bool,
}

impl Connection {
    /// Returns the caller's process id too.
    pub fn new(socket: OwnedFd) -> Option<(Self, Pid)> {
        let caller = rustix::net::sockopt::socket_peercred(&socket).ok()?;
        Some((
            Self {
                stream: socket.into(),
                incoming: Unframer::default(),
                outgoing: Vec::new(),
                sent: 0,
                closed: false,
            },
            caller.pid,
        ))
    }

    /// `None` if the other end has gone, or takes longer than `limit`.
    pub fn wait_for<T: DeserializeOwned>(&mut self, limit: Duration) -> Option<T> {
        self.stream.set_nonblocking(false).and_then(|()| self.stream.set_read_timeout(Some(limit))).ok()?;
        self.incoming.read_from(&self.stream).ok()?
    }

    pub fn interest(&self) -> PollFlags {
        if self.outgoing.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT }
    }

    /// Whether the rank's end has closed, and all that it sent has been taken.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn queue(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(codec::frame(message, &mut self.outgoing)?)
    }

    /// Writes what fits, and tells the rank to look.
    pub fn flush(&mut self, handle: &RankHandle) {
        if !self.outgoing.is_empty() {
            self.write_some();
            handle.control.announce_mail();
            handle.bell.ring();
        }
    }

    /// Writes what fits, for a rank that is blocked in reading it.
    pub fn write_some(&mut self) {
        // A rank that has died needs no letters. Reading finds out about its death.
        let unsent = &self.outgoing[self.sent..];
        self.sent += socket::send_some(&self.stream, &[IoSlice::new(unsent)]).unwrap_or(unsent.len());
        if self.sent == self.outgoing.len() {
            self.outgoing.clear();
            self.sent = 0;
        }
    }

    pub fn next_request(&mut self) -> Result<Option<Request>> {
        loop {
            if let Some(request) = self.incoming.take()? {
                return Ok(Some(request));
            }
            let read = self.incoming.fill(|room| socket::receive_some(&self.stream, room));
            self.closed = read.is_err();
            if read.unwrap_or(0) == 0 {
                return Ok(None);
            }
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
