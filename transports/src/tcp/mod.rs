//! TCP: a connection to each peer, opened on first use.
//!
//! The listening socket belongs to the agent and outlives the rank, so an address never changes and
//! a peer can connect while the rank is down. Two ranks that call each other at once keep both
//! connections; each sends on one only, which keeps its frames in order.

mod connection;
mod hello;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use connection::{Connection, Fault};
use dalsegno_core::{
    Error, Header, Inbox, Incarnation, Limits, LoanMut, Location, Rank, ReadOutcome, Result, Transport,
};
use hello::Hello;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use slab::Slab;

const LISTENER: u64 = u64::MAX;
const EVENTS_PER_POLL: usize = 256;

/// A random value that only the job's own processes know.
pub type Token = [u8; 16];

/// How to reach the ranks of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Directory {
    pub token: Token,
    pub addresses: Vec<SocketAddr>,
    pub limits: Limits,
}

/// A listening socket on the loopback interface, with room for every peer to call at once.
pub fn listen() -> io::Result<TcpListener> {
    let listener = TcpListener::bind(("127.0.0.1", 0))?;
    rustix::net::listen(&listener, i32::MAX)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub struct TcpTransport {
    directory: Directory,
    hello: Hello,
    listener: TcpListener,
    epoll: OwnedFd,
    events: Vec<epoll::Event>,
    connections: Slab<Connection>,
    peers: Vec<Peer>,
    /// Peers whose links broke, not yet reported. Nothing is sent to them until they are.
    lost: Vec<Rank>,
}

struct Peer {
    incarnation: Incarnation,
    /// The connection that this side sends on.
    sending: Option<usize>,
}

impl TcpTransport {
    /// `incarnations` has an entry for each rank, this one included.
    pub fn new(
        me: Rank,
        incarnations: &[Incarnation],
        directory: Directory,
        listener: TcpListener,
    ) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(polling_failed)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)
            .map_err(polling_failed)?;
        Ok(Self {
            hello: Hello::new(directory.token, me, incarnations[me.index()]),
            directory,
            listener,
            epoll,
            events: Vec::with_capacity(EVENTS_PER_POLL),
            connections: Slab::new(),
            peers: incarnations.iter().map(|&incarnation| Peer { incarnation, sending: None }).collect(),
            lost: Vec::new(),
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    fn connect(&mut self, to: Rank) -> Result<usize> {
        let address = self.directory.addresses[to.index()];
        let failed = |cause| Error::system(format_args!("cannot connect to rank {to} at {address}"), cause);
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None).map_err(failed)?;
        match rustix::net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => {}
            Err(cause) => return Err(failed(cause)),
        }
        let incarnation = self.peers[to.index()].incarnation;
        let key = self.add(Connection::opened(TcpStream::from(socket), to, incarnation, &self.hello))?;
        self.peers[to.index()].sending = Some(key);
        Ok(key)
    }

    fn accept(&mut self) -> Result<()> {
        loop {
            match rustix::net::accept_with(&self.listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC) {
                Ok(socket) => _ = self.add(Connection::accepted(socket.into()))?,
                Err(Errno::AGAIN) => return Ok(()),
                Err(Errno::CONNABORTED | Errno::INTR) => {}
                Err(cause) => return Err(Error::system("cannot accept a connection", cause)),
            }
        }
    }

    fn add(&mut self, connection: Connection) -> Result<usize> {
        // On a connection that has been reset already this fails, and so will the first read.
        let _ = connection.stream.set_nodelay(true);
        let data = EventData::new_u64(self.connections.vacant_key() as u64);
        epoll::add(&self.epoll, &connection.stream, data, EventFlags::IN).map_err(polling_failed)?;
        Ok(self.connections.insert(connection))
    }

    /// Runs `work` on a connection, then watches for room if it needs some, or closes it if it broke.
    fn with_connection<T: Default>(
        &mut self,
        key: usize,
        work: impl FnOnce(&mut Self) -> std::result::Result<T, Fault>,
    ) -> Result<T> {
        let Some(was_blocked) = self.connections.get(key).map(|connection| connection.blocked) else {
            return Ok(T::default());
        };
        let done = match work(self) {
            Ok(done) => done,
            Err(Fault::Fatal(error)) => return Err(error),
            Err(Fault::Broken) => {
                self.close(key);
                return Ok(T::default());
            }
        };
        let connection = &self.connections[key];
        if connection.blocked != was_blocked {
            let wanted = if connection.blocked { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            let data = EventData::new_u64(key as u64);
            epoll::modify(&self.epoll, &connection.stream, data, wanted).map_err(polling_failed)?;
        }
        Ok(done)
    }

    fn serve(&mut self, key: usize, inbox: &mut impl Inbox) -> std::result::Result<(), Fault> {
        let connection = &mut self.connections[key];
        if connection.peer.is_none() {
            let Some(hello) = connection.read_hello()? else { return Ok(()) };
            let (rank, incarnation) =
                hello.caller(&self.directory.token, self.peers.len()).ok_or(Fault::Broken)?;
            (connection.peer, connection.incarnation) = (Some(rank), incarnation);
            self.restarted(rank, incarnation);
            let peer = &mut self.peers[rank.index()];
            if incarnation == peer.incarnation {
                peer.sending.get_or_insert(key);
            }
        }
        let connection = &mut self.connections[key];
        if let Some(from) = connection.peer {
            connection.receive(from, self.directory.limits.max_payload, inbox)?;
        }
        connection.flush()?;
        Ok(())
    }

    fn close(&mut self, key: usize) {
        let connection = self.connections.remove(key);
        // A forked child may hold the socket open, and epoll would then go on reporting it.
        let _ = epoll::delete(&self.epoll, &connection.stream);
        let Some(rank) = connection.peer else { return };
        self.peers[rank.index()].sending.take_if(|sending| *sending == key);
        if !self.lost.contains(&rank) {
            self.lost.push(rank);
        }
    }
}

impl Transport for TcpTransport {
    fn limits(&self, _peer: Rank) -> Limits {
        self.directory.limits
    }

    fn send(&mut self, to: Rank, header: &Header, payload: &[u8]) -> Result<bool> {
        if self.lost.contains(&to) {
            return Ok(false);
        }
        let key = match self.peers[to.index()].sending {
            Some(key) => key,
            None => self.connect(to)?,
        };
        self.with_connection(key, |tcp| Ok(tcp.connections[key].send(header, payload)?))
    }

    fn is_flushed(&self, to: Rank) -> bool {
        let sending = self.peers[to.index()].sending;
        !self.lost.contains(&to) && sending.is_none_or(|key| self.connections[key].is_flushed())
    }

    fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        let mut events = std::mem::take(&mut self.events);
        let now = rustix::event::Timespec::default();
        match epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), Some(&now)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(cause) => return Err(polling_failed(cause)),
        }
        let moved = !events.is_empty() || !self.lost.is_empty();
        for event in events.drain(..) {
            match event.data.u64() {
                LISTENER => self.accept()?,
                key => self.with_connection(key as usize, |tcp| tcp.serve(key as usize, inbox))?,
            }
        }
        self.events = events;
        self.lost.drain(..).try_for_each(|peer| inbox.link_lost(peer))?;
        Ok(moved)
    }

    fn start_read(&mut self, from: Rank, _location: Location, _into: LoanMut) -> Result<()> {
        Err(Error::Protocol { peer: from, what: "an offer to read its log, which TCP cannot do" })
    }

    fn finish_read(&mut self, _from: Rank) -> Result<Option<ReadOutcome>> {
        Ok(None)
    }

    /// A connection that may lead to the dead is still read until it ends, but no longer written.
    fn restarted(&mut self, rank: Rank, incarnation: Incarnation) {
        let peer = &mut self.peers[rank.index()];
        peer.incarnation = peer.incarnation.max(incarnation);
        peer.sending.take_if(|key| self.connections[*key].incarnation < incarnation);
    }
}

fn polling_failed(cause: Errno) -> Error {
    Error::system("cannot poll the sockets", cause)
}
