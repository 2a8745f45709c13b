//! The verbs transport: its peers, its polling, and what happens when a link breaks.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use dalsegno_core::{
    Error, Header, Inbox, Incarnation, Limits, Loan, LoanMut, Location, Rank, ReadOutcome, Result, Transport,
};
use dalsegno_os::{Region, Secret};
use rustix::event::epoll::{self, EventData, EventFlags};

use super::ffi::{Buffer, Completion, Completions, Counts, Device, Pin, Port, Remote};
use super::link::{Fault, Link, Shape, Work, decode_id};
use super::note::Note;
use super::peers::{Peers, Read};
use super::probe::{Listener, listen};
use super::settings::{MEMLOCK_CURE, SLOTS};
use super::{Choice, Connect};
use crate::AnyTransport;
use crate::tcp::{Directory, TcpTransport};

/// While no link is being opened, the sockets are looked at once in so many polls.
const POLLS_PER_LOOK: u32 = 256;
/// A link that breaks so often in a row, without carrying anything, never will.
const MOST_FAILURES: u32 = 5;
/// How long a rank sleeps where a write into its ring cannot wake it.
const NAP: Duration = Duration::from_millis(1);

/// `exposed` is the log's memory and its segment size, if there is a log.
pub fn open(
    me: Rank,
    incarnations: &[Incarnation],
    choice: &Choice,
    directory: Directory,
    socket: TcpListener,
    exposed: Option<(Region, usize)>,
) -> Result<AnyTransport> {
    let (limits, secret) = (directory.limits, directory.secret);
    let notes_fit = Limits { max_payload: size_of::<Note>(), ..limits };
    let sockets = TcpTransport::new(me, incarnations, Directory { limits: notes_fit, ..directory }, socket)?;
    let failed = |cause| Error::system(format_args!("cannot use the RDMA device {}", choice.device), cause);
    let listener = (choice.connect == Connect::Cm)
        .then(|| listen(&choice.device, choice.port))
        .transpose()
        .map_err(failed)?;
    let device = listener
        .as_ref()
        .map_or_else(|| Device::open(&choice.device), |listener| Ok(Rc::clone(&listener.device)));
    let (device, shape) = (device.map_err(failed)?, Shape::new(&limits, choice.fast_path, choice.iwarp));
    let completions = Completions::new(&device, incarnations.len() * shape.completions()).map_err(failed)?;
    let watched = [sockets.descriptor(), completions.descriptor()].into_iter();
    let epoll = watch(watched.chain(listener.as_ref().map(|listener| listener.channel.descriptor())))
        .map_err(failed)?;
    Ok(AnyTransport::Verbs(Box::new(VerbsTransport {
        peers: Peers::new(incarnations.len()),
        incarnations: incarnations.to_vec(),
        pins: HashMap::new(),
        log: None,
        port: device.port(choice.port).map_err(failed)?,
        gid: device.gid(choice.port, choice.gid_index).map_or([0; 16], |gid| gid.bytes),
        gid_index: choice.gid_index,
        completions,
        listener,
        me,
        limits,
        shape,
        secret,
        exposed,
        sockets,
        epoll,
        notes: VecDeque::new(),
        linked: Vec::new(),
        links_made: 0,
        lost: Vec::new(),
        finished: Vec::new(),
        to_self: VecDeque::new(),
        polls: 0,
        looks_due: 0,
    })))
}

pub struct VerbsTransport {
    // Dropped in this order: queue pairs, memory, the completion queue, and librdmacm's context.
    pub(super) peers: Peers,
    pub(super) incarnations: Vec<Incarnation>,
    /// Pieces of the program's buffers that peers may read, by key.
    pins: HashMap<u64, Pin>,
    /// The log, registered once, when the first link needs it.
    pub(super) log: Option<Buffer>,
    pub(super) completions: Rc<Completions>,
    pub(super) listener: Option<Listener>,
    pub(super) me: Rank,
    limits: Limits,
    pub(super) shape: Shape,
    pub(super) port: Port,
    pub(super) gid: [u8; 16],
    pub(super) gid_index: u8,
    pub(super) secret: Secret,
    pub(super) exposed: Option<(Region, usize)>,
    pub(crate) sockets: TcpTransport,
    epoll: OwnedFd,
    pub(super) notes: VecDeque<(Rank, Note)>,
    /// The peers that have a link.
    pub(super) linked: Vec<Rank>,
    pub(super) links_made: u32,
    /// Peers whose open links broke, not yet reported.
    lost: Vec<Rank>,
    finished: Vec<Completion>,
    /// A rank's frames to itself need no device.
    to_self: VecDeque<(Header, Vec<u8>)>,
    polls: u32,
    /// The polls before and after a sleep must look at the sockets.
    looks_due: u32,
}

impl VerbsTransport {
    pub fn counts(&self) -> Counts {
        self.completions.device.counts()
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    pub fn prepare_to_sleep(&mut self) -> Result<Option<Duration>> {
        self.completions.notify().map_err(queue_failed)?;
        self.looks_due = 2;
        Ok((!self.shape.wakes_sleepers()).then_some(NAP))
    }

    pub(super) fn link(&mut self, peer: Rank) -> io::Result<&mut Link> {
        self.peers[peer].link.as_mut().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Closes the peer's link if what was done on it broke it.
    #[inline]
    pub(super) fn settle<T: Default>(
        &mut self,
        peer: Rank,
        done: std::result::Result<T, Fault>,
    ) -> Result<T> {
        match done {
            Ok(done) => Ok(done),
            Err(Fault::Fatal(error)) => Err(error),
            Err(Fault::Broken(why)) => {
                self.close(peer);
                self.peers[peer].failures += 1;
                if self.peers[peer].failures < MOST_FAILURES {
                    return Ok(T::default());
                }
                let cure = "check --rdma-device, --rdma-port and --rdma-gid-index";
                Err(Error::System(format!("the RDMA link to rank {peer} keeps failing ({why}); {cure}")))
            }
        }
    }

    /// Destroys the queue pair, and only then lets go of the memory that it could reach.
    pub(super) fn close(&mut self, rank: Rank) {
        let peer = &mut self.peers[rank];
        (peer.called, peer.resolving) = (false, None);
        let Some((serial, was_open)) = peer.link.take().map(|link| (link.serial, link.is_open)) else {
            return;
        };
        let in_flight = peer.reads.iter_mut().filter(|read| matches!(read, Read::InFlight { .. }));
        in_flight.for_each(|read| *read = Read::Ended(ReadOutcome::Stale));
        self.linked.retain(|&linked| linked != rank);
        self.tell_dropped(rank, serial);
        if was_open && !self.lost.contains(&rank) {
            self.lost.push(rank);
        }
    }

    #[inline]
    fn complete(&mut self, completion: Completion, inbox: &mut impl Inbox) -> Result<()> {
        // A request without an id is always followed by one that fails with it.
        let (rank, serial, work) = decode_id(completion.id);
        let Some(peer) = self.peers.get_mut(rank) else { return Ok(()) };
        let Some(link) = peer.link.as_mut().filter(|link| link.serial as u32 == serial) else {
            return Ok(());
        };
        let done = completion.outcome.map_err(Fault::from).and_then(|received| {
            if matches!(work, Work::Frame | Work::Read) {
                peer.failures = 0;
            }
            for read in peer.reads.iter_mut().filter(|_| work == Work::Read) {
                if let Read::InFlight { guard, .. } = *read {
                    let current = guard.is_none_or(|(index, key)| link.guard(index) == key);
                    *read = Read::Ended(if current { ReadOutcome::Copied } else { ReadOutcome::Stale });
                    break;
                }
            }
            link.complete(work, received, inbox)
        });
        self.settle(rank, done)
    }

    fn is_opening(&self) -> bool {
        let is_open = |rank: &Rank| self.peers[*rank].link.as_ref().is_some_and(|link| link.is_open);
        !self.notes.is_empty() || !self.linked.iter().all(is_open)
    }
}

impl Transport for VerbsTransport {
    fn limits(&self, peer: Rank) -> Limits {
        if peer == self.me {
            Limits { reads_log: false, reads_program: false, ..self.limits }
        } else {
            self.limits
        }
    }

    #[inline]
    fn send(&mut self, to: Rank, header: &Header, payload: &[u8]) -> Result<bool> {
        if to == self.me {
            let room = self.to_self.len() < SLOTS;
            self.to_self.extend(room.then(|| (*header, payload.to_vec())));
            return Ok(room);
        }
        let Some(link) = self.peers[to].link.as_mut().filter(|link| link.is_open) else {
            // A loss is reported before any frame takes a new link, so that order holds on each.
            if !self.lost.contains(&to) {
                self.reach(to)?;
            }
            self.looks_due = self.looks_due.max(1);
            return Ok(false);
        };
        let sent = link.send(header, payload).map_err(Fault::from);
        self.settle(to, sent)
    }

    fn is_flushed(&self, to: Rank) -> bool {
        !self.lost.contains(&to)
    }

    #[inline(never)]
    fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        let mut finished = std::mem::take(&mut self.finished);
        self.completions.drain(&mut finished).map_err(queue_failed)?;
        let mut moved = !finished.is_empty() || !self.to_self.is_empty();
        finished.drain(..).try_for_each(|completion| self.complete(completion, inbox))?;
        self.finished = finished;
        for at in (0..self.linked.len()).rev() {
            let peer = self.linked[at];
            let found = self.link(peer).map_err(Fault::from).and_then(|link| link.poll(inbox));
            moved |= self.settle(peer, found)?;
        }
        self.to_self.drain(..).try_for_each(|(header, payload)| inbox.frame(self.me, &header, &payload))?;

        self.polls = self.polls.wrapping_add(1);
        if self.looks_due > 0 || self.polls.is_multiple_of(POLLS_PER_LOOK) || self.is_opening() {
            self.looks_due = self.looks_due.saturating_sub(1);
            moved |= self.look_around()?;
        }
        moved |= !self.lost.is_empty();
        self.lost.drain(..).try_for_each(|peer| inbox.link_lost(peer))?;
        Ok(moved)
    }

    fn start_read(&mut self, from: Rank, location: Location, into: LoanMut) -> Result<()> {
        let (Location { address, key, pinned }, peer) = (location, &mut self.peers[from]);
        let log =
            self.exposed.as_ref().filter(|(log, _)| !pinned && log.holds(address as usize, into.capacity()));
        let Some(link) = peer.link.as_mut().filter(|link| link.is_open && (pinned || log.is_some())) else {
            peer.reads.push_back(Read::Ended(ReadOutcome::Stale));
            return Ok(());
        };
        let into = match Pin::sink(&self.completions.device, into) {
            Ok(into) => into,
            // Some memory, such as a mapped file's, cannot be pinned. The agent can still fill it.
            Err(_) if self.exposed.is_some() => {
                peer.reads.push_back(Read::Ended(ReadOutcome::Stale));
                return Ok(());
            }
            Err(cause) => return Err(unpinnable(cause)),
        };
        let posted = match log {
            Some(&(_, segment_size)) => {
                link.read_log(&into, address, segment_size as u64).map(|index| Some((index, key)))
            }
            None => link.read(&into, Remote { address, key }).map(|()| None),
        };
        // Queued even after a failure, since half of it may have been posted.
        peer.reads.push_back(Read::InFlight { _into: into, guard: posted.as_ref().ok().copied().flatten() });
        self.settle(from, posted.map(drop).map_err(Fault::from))
    }

    fn finish_read(&mut self, from: Rank, _crc: u32) -> Result<Option<ReadOutcome>> {
        let reads = &mut self.peers[from].reads;
        let Some(&Read::Ended(outcome)) = reads.front() else { return Ok(None) };
        reads.pop_front();
        Ok(Some(outcome))
    }

    fn pin(&mut self, bytes: Loan) -> Result<Location> {
        let pin = Pin::source(&self.completions.device, bytes).map_err(unpinnable)?;
        let Remote { address, key } = pin.remote();
        self.pins.insert(key, pin);
        Ok(Location { address, key, pinned: true })
    }

    fn unpin(&mut self, location: Location) {
        self.pins.remove(&location.key);
    }

    fn shut_down(&mut self) {
        self.linked.clone().into_iter().for_each(|peer| self.close(peer));
        self.pins.clear();
    }

    /// A dead incarnation's queue pairs and keys went with its process. This side's go here.
    fn restarted(&mut self, rank: Rank, incarnation: Incarnation) {
        self.sockets.restarted(rank, incarnation);
        if incarnation > self.incarnations[rank.index()] {
            (self.incarnations[rank.index()], self.peers[rank].failures) = (incarnation, 0);
            self.close(rank);
        }
    }
}

fn watch<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> io::Result<OwnedFd> {
    let epoll = dalsegno_os::aside::descriptor(epoll::create(epoll::CreateFlags::CLOEXEC)?);
    for descriptor in descriptors {
        epoll::add(&epoll, descriptor, EventData::new_u64(0), EventFlags::IN)?;
    }
    Ok(epoll)
}

pub(super) fn unpinnable(cause: io::Error) -> Error {
    Error::System(format!(
        "cannot pin memory for RDMA ({cause}); if the memlock limit is the cause, {MEMLOCK_CURE}"
    ))
}

fn queue_failed(cause: io::Error) -> Error {
    Error::system("cannot poll the RDMA device", cause)
}
