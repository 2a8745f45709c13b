//! One connection's data path: frames under credits, and reads.
//!
//! A message is a header, a payload and a trailer. On the fast path it is written so that it ends
//! where its slot does, and the receiver polls the slot's last byte.

use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use bytemuck::{Pod, Zeroable};
use dalsegno_core::{Error, Header, Inbox, Limits, Rank};

use super::ffi::{Buffer, CmId, Completions, Device, Operation, Pin, QueuePair, Remote, WorkFailed};
use super::settings::{CREDIT_SLOTS, SLOTS, TRAILER, slot_size};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Trailer {
    /// Of the header and payload. Zero in a message that only returns credits.
    len: u32,
    credits: u16,
    unused: u8,
    /// The last byte, and never zero.
    present: u8,
}

/// What a work request was for. It is part of the request's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Frame,
    Credits,
    Read,
    Receive(usize),
}

/// The peer, the low bits of the link's serial number, and the work. Completions can outlive a link.
pub(super) fn decode_id(id: u64) -> (Rank, u32, Work) {
    let work = match id as u8 {
        0 => Work::Frame,
        1 => Work::Credits,
        2 => Work::Read,
        slot => Work::Receive(usize::from(slot) - 3),
    };
    (Rank((id >> 40) as u32), (id >> 8) as u32, work)
}

/// The memory that one end lets the other reach. An address of zero means none.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Windows {
    pub ring: Remote,
    pub log: Remote,
}

/// Where the parts of a link's buffer are. The slots for sending come first.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    slot: usize,
    fast_path: bool,
    /// Whether a write into the ring also takes a receive, so that it wakes a sleeper.
    announces: bool,
    depth: usize,
}

impl Shape {
    pub fn new(limits: &Limits, fast_path: bool, iwarp: bool) -> Self {
        Self { slot: slot_size(limits), fast_path, announces: !iwarp, depth: limits.depth }
    }

    /// How many completions a link can have outstanding.
    pub fn completions(&self) -> usize {
        self.sends() + self.receives()
    }

    pub fn wakes_sleepers(&self) -> bool {
        !self.fast_path || self.announces
    }

    fn sends(&self) -> usize {
        SLOTS + CREDIT_SLOTS + 2 * self.depth
    }

    /// A ring's frame can be taken, and its credit returned, before its completion has been seen.
    fn receives(&self) -> usize {
        CREDIT_SLOTS + if self.fast_path { 2 * SLOTS } else { SLOTS }
    }

    fn receive(&self, index: usize) -> (usize, usize) {
        let (first, len) =
            if self.fast_path { (self.ring(SLOTS), TRAILER) } else { (self.ring(0), self.slot) };
        (first + index * len, len)
    }

    fn ring(&self, index: usize) -> usize {
        (SLOTS + index) * self.slot
    }

    fn credits(&self, index: usize) -> usize {
        self.receive(self.receives()).0 + index * TRAILER
    }

    fn guard(&self, index: usize) -> usize {
        self.credits(CREDIT_SLOTS) + index * 8
    }
}

/// Counts requests of one kind. They complete in order, so each may reuse the oldest one's memory.
#[derive(Default)]
struct Posted {
    total: usize,
    outstanding: usize,
}

impl Posted {
    /// The next of `slots` places, if it is free.
    fn take(&mut self, slots: usize) -> Option<usize> {
        (self.outstanding < slots).then(|| {
            (self.total, self.outstanding) = (self.total + 1, self.outstanding + 1);
            (self.total - 1) % slots
        })
    }
}

pub(super) struct Link {
    // Dropped first, so that the device has stopped before the buffer goes.
    pub queue: Option<QueuePair>,
    buffer: Buffer,
    shape: Shape,
    peer: Rank,
    pub serial: u64,
    pub theirs: Windows,
    /// Whether both ends can receive.
    pub is_open: bool,
    credits: usize,
    owed: usize,
    frames: Posted,
    credit_messages: Posted,
    reads: usize,
    ring_next: usize,
}

pub(super) enum Fault {
    /// The link is no longer usable. The rank can go on.
    Broken(Breakage),
    Fatal(Error),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Breakage {
    #[error(transparent)]
    Call(io::Error),
    #[error(transparent)]
    Work(WorkFailed),
    #[error("librdmacm event {kind}, status {status}")]
    Ended { kind: u32, status: i32 },
}

impl From<WorkFailed> for Fault {
    fn from(cause: WorkFailed) -> Self {
        Self::Broken(Breakage::Work(cause))
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Broken(Breakage::Call(cause))
    }
}

impl Link {
    pub fn new(device: &Rc<Device>, shape: Shape, peer: Rank, serial: u64) -> io::Result<Self> {
        Ok(Self {
            queue: None,
            buffer: Buffer::new(device, shape.guard(shape.depth))?,
            shape,
            peer,
            serial,
            theirs: Windows::default(),
            is_open: false,
            credits: SLOTS,
            owed: 0,
            frames: Posted::default(),
            credit_messages: Posted::default(),
            reads: 0,
            ring_next: 0,
        })
    }

    pub fn make_queue(&mut self, completions: &Rc<Completions>, cm: Option<CmId>) -> io::Result<&QueuePair> {
        Ok(self.queue.insert(QueuePair::new(completions, self.shape.sends(), self.shape.receives(), cm)?))
    }

    pub fn post_receives(&self) -> io::Result<()> {
        (0..self.shape.receives()).try_for_each(|index| self.post_receive(index))
    }

    pub fn ring(&self) -> Remote {
        if self.shape.fast_path {
            self.buffer.remote().plus(self.shape.ring(0) as u64)
        } else {
            Remote::default()
        }
    }

    /// One work request. Returns false if there is no credit now.
    #[inline]
    pub fn send(&mut self, header: &Header, payload: &[u8]) -> io::Result<bool> {
        let len = Header::SIZE + payload.len();
        assert!(len + TRAILER <= self.shape.slot, "a frame above the eager limit");
        let Some(index) = (self.is_open && self.credits > 0).then(|| self.frames.take(SLOTS)).flatten()
        else {
            return Ok(false);
        };
        self.credits -= 1;
        let at = (index + 1) * self.shape.slot - TRAILER - len;
        self.buffer.memory.write(at, bytemuck::bytes_of(header));
        self.buffer.memory.write(at + Header::SIZE, payload);
        self.buffer.count_copy(payload.len());
        self.write_trailer(at + len, len);
        let operation = match self.theirs.ring {
            Remote { address: 0, .. } => Operation::Send,
            ring => Operation::Write { to: ring.plus(at as u64), announced: self.shape.announces },
        };
        self.queue()?
            .post_from(self.id(Work::Frame), operation, &self.buffer, at, len + TRAILER)
            .map(|()| true)
    }

    /// Sends the credits that are owed, or an empty message to open the link.
    pub fn send_credits(&mut self) -> io::Result<()> {
        let Some(at) = self.credit_messages.take(CREDIT_SLOTS).map(|index| self.shape.credits(index)) else {
            return Ok(());
        };
        self.write_trailer(at, 0);
        self.queue()?.post_from(self.id(Work::Credits), Operation::Send, &self.buffer, at, TRAILER)
    }

    pub fn read(&self, into: &Pin, from: Remote) -> io::Result<()> {
        self.queue()?.post(Some(self.id(Work::Read)), Operation::Read { from }, into.local())
    }

    /// Reads out of the peer's log, and then the word that says what its segment holds now. Returns
    /// the number to give to [`Link::guard`].
    pub fn read_log(&mut self, into: &Pin, address: u64, segment_size: u64) -> io::Result<usize> {
        let (log, index) = (self.theirs.log, self.reads % self.shape.depth);
        self.reads += 1;
        self.queue()?.post(None, Operation::Read { from: log.plus(address) }, into.local())?;
        let guard = Operation::ReadAfterwards { from: log.plus(address - address % segment_size) };
        self.queue()?.post(
            Some(self.id(Work::Read)),
            guard,
            self.buffer.local(self.shape.guard(index), 8),
        )?;
        Ok(index)
    }

    pub fn guard(&self, index: usize) -> u64 {
        self.buffer.memory.word(self.shape.guard(index)).load(Ordering::Acquire)
    }

    /// `received` is the length of a message that came by a send.
    #[inline]
    pub fn complete(
        &mut self,
        work: Work,
        received: Option<usize>,
        inbox: &mut impl Inbox,
    ) -> Result<(), Fault> {
        match work {
            Work::Frame => self.frames.outstanding -= 1,
            Work::Credits => self.credit_messages.outstanding -= 1,
            Work::Read => {}
            Work::Receive(index) => {
                self.is_open = true;
                if let Some(len) = received {
                    let (at, _) = self.shape.receive(index);
                    self.deliver(at, at + len, inbox)?;
                }
                self.post_receive(index)?;
            }
        }
        Ok(())
    }

    /// Takes the frames in the ring, and returns credits if many are owed. Returns whether it found any.
    #[inline]
    pub fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let first = self.ring_next;
        while self.shape.fast_path && self.is_open && self.ring_next < first + SLOTS {
            let start = self.shape.ring(self.ring_next % SLOTS);
            let last_word = start + self.shape.slot - TRAILER;
            if bytemuck::cast::<_, Trailer>(self.buffer.memory.word(last_word).load(Ordering::Acquire))
                .present
                == 0
            {
                break;
            }
            self.deliver(start, start + self.shape.slot, inbox)?;
            self.buffer.memory.word(last_word).store(0, Ordering::Release);
            self.ring_next += 1;
        }
        if self.owed >= SLOTS / 2 {
            self.send_credits()?;
        }
        Ok(self.ring_next > first)
    }

    /// Hands over the message that ends at `end` and starts no earlier than `start`.
    #[inline]
    fn deliver(&mut self, start: usize, end: usize, inbox: &mut impl Inbox) -> Result<(), Fault> {
        // SAFETY: the message has landed, and its slot is not written again until its credit returns.
        let bytes = unsafe { self.buffer.memory.settled(start, end - start) };
        let garbled = || Fault::Fatal(Error::Protocol { peer: self.peer, what: "a garbled RDMA message" });
        let (before, trailer) = bytes.split_last_chunk::<TRAILER>().ok_or_else(garbled)?;
        let Trailer { len, credits, .. } = bytemuck::pod_read_unaligned(trailer);
        self.credits += usize::from(credits);
        if len > 0 {
            let frame = &before[before.len().checked_sub(len as usize).ok_or_else(garbled)?..];
            let (header, payload) = frame.split_at_checked(Header::SIZE).ok_or_else(garbled)?;
            inbox.frame(self.peer, &bytemuck::pod_read_unaligned(header), payload).map_err(Fault::Fatal)?;
            self.buffer.count_copy(payload.len());
            self.owed += 1;
        }
        Ok(())
    }

    #[inline]
    fn write_trailer(&mut self, at: usize, len: usize) {
        let trailer = Trailer {
            len: len as u32,
            credits: std::mem::take(&mut self.owed) as u16,
            unused: 0,
            present: 1,
        };
        self.buffer.memory.write(at, bytemuck::bytes_of(&trailer));
    }

    #[inline]
    fn post_receive(&self, index: usize) -> io::Result<()> {
        let (at, len) = self.shape.receive(index);
        self.queue()?.post_receive(self.id(Work::Receive(index)), self.buffer.local(at, len))
    }

    #[inline]
    pub fn queue(&self) -> io::Result<&QueuePair> {
        self.queue.as_ref().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    #[inline]
    fn id(&self, work: Work) -> u64 {
        let work = match work {
            Work::Frame => 0,
            Work::Credits => 1,
            Work::Read => 2,
            Work::Receive(index) => 3 + index as u64,
        };
        u64::from(self.peer.0) << 40 | u64::from(self.serial as u32) << 8 | work
    }
}
