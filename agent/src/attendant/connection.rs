//! The agent's end of a rank's socket. It never waits for the rank to read.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use dalsegno_os::socket;
use dalsegno_recovery::codec::{self, Unframer};
use dalsegno_recovery::link::Request;
use rustix::event::PollFlags;
use rustix::process::Pid;
use serde::Serialize;

use crate::Result;
use crate::node::{RankPost, random_token};

/// Listens under a new random name, which leaves no file behind. Returns the name too.
pub(super) fn listen() -> io::Result<(UnixListener, String)> {
    let name = format!("dalsegno-{:032x}", u128::from_ne_bytes(random_token()?));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true)?;
    Ok((listener, name))
}

pub(super) struct Connection {
    stream: UnixStream,
    incoming: Unframer,
    /// Not yet taken by the kernel, from `sent` on.
    outgoing: Vec<u8>,
    sent: usize,
    closed: bool,
}

impl Connection {
    /// Takes a waiting caller, and returns its process id too. Another user's is turned away.
    pub fn accept(listener: &UnixListener) -> Option<(Self, Pid)> {
        let (stream, _) = listener.accept().ok()?;
        let caller = rustix::net::sockopt::socket_peercred(&stream).ok()?;
        let connection =
            Self { stream, incoming: Unframer::default(), outgoing: Vec::new(), sent: 0, closed: false };
        (caller.uid == rustix::process::geteuid()).then_some((connection, caller.pid))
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
    pub fn flush(&mut self, post: &RankPost) {
        if self.outgoing.is_empty() {
            return;
        }
        // A rank that has died needs no letters. Reading finds out about its death.
        let unsent = &self.outgoing[self.sent..];
        self.sent += socket::send_some(&self.stream, &[IoSlice::new(unsent)]).unwrap_or(unsent.len());
        if self.sent == self.outgoing.len() {
            self.outgoing.clear();
            self.sent = 0;
        }
        post.control.announce_mail();
        post.bell.ring();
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
