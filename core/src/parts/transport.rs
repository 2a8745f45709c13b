//! Moving frames between ranks.

use serde::{Deserialize, Serialize};

use crate::{Error, Header, Incarnation, Loan, LoanMut, Location, Rank, Result};

/// A transport's limits and abilities. The PML obeys them as they stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The largest payload that travels with its envelope.
    pub eager_limit: usize,
    /// Where a large payload is cut. Never zero.
    pub fragment_size: usize,
    /// Below `fragment_size` if a short message is to be cut finer. Only for a transport that reads.
    pub smallest_fragment: usize,
    /// False for fragment size `max`: nothing moves until the whole payload is logged. The work is
    /// still cut at `fragment_size` and paced by `depth`, so that only the overlap is lost.
    pub pipelined: bool,
    /// The most fragments in flight from one peer. Never zero.
    pub depth: usize,
    /// The largest piece of a payload that can be streamed or read at once. A transport that reads
    /// takes no frame above the eager limit.
    pub max_payload: usize,
    /// Whether a receiver can read out of its peer's log. Otherwise the sender streams.
    pub reads_log: bool,
    /// Whether a matched message is read out of the program's own buffer, pinned a piece at a time.
    pub reads_program: bool,
}

impl Limits {
    /// Where a message of `len` bytes is cut. The receiver is idle for one fragment, and each fragment
    /// has a fixed cost, so the best size grows with the root of the length.
    pub(crate) fn fragment_for(&self, len: u64) -> usize {
        let best = 64usize.saturating_mul(len.isqrt() as usize).next_power_of_two();
        best.max(self.smallest_fragment).min(self.fragment_size)
    }

    /// The most that follows a header.
    #[inline(always)]
    pub(crate) fn longest_frame(&self) -> usize {
        if self.reads_log { self.eager_limit } else { self.max_payload }
    }

    /// Where a piece of the program's own buffer ends, if it starts at `offset`. Without the
    /// pipeline it is as long as the transport allows.
    pub(crate) fn piece_end(&self, offset: usize) -> usize {
        let fragment =
            if self.pipelined { self.fragment_size - offset % self.fragment_size } else { usize::MAX };
        offset + fragment.min(self.max_payload)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    Copied,
    /// Copied, and the checksum was continued over the copy to this value.
    Summed(u32),
    /// The location no longer holds what was offered. The buffer may hold anything.
    Stale,
}

/// Moves frames, in order between two ranks. It knows nothing of matching or replay.
///
/// No method waits, and none calls back except through the [`Inbox`] given to `poll`. Frames may be
/// lost only when the peer restarts or `poll` reports the link as lost.
pub trait Transport {
    fn limits(&self, peer: Rank) -> Limits;

    /// Takes a whole frame, or returns false if there is no room now.
    fn send(&mut self, to: Rank, header: &Header, payload: &[u8]) -> Result<bool>;

    /// As `send`, for a payload that is at `location` in this rank's log.
    #[inline(always)]
    fn send_logged(
        &mut self,
        to: Rank,
        header: &Header,
        payload: &[u8],
        _location: Location,
    ) -> Result<bool> {
        self.send(to, header, payload)
    }

    /// As `send`, when another frame follows at once. The two may leave together.
    fn send_ahead(&mut self, to: Rank, header: &Header, payload: &[u8]) -> Result<bool> {
        self.send(to, header, payload)
    }

    /// Whether every frame taken for `to` will arrive without another call here.
    fn is_flushed(&self, to: Rank) -> bool;

    /// Whether that is so after every `send`.
    fn is_always_flushed(&self, _to: Rank) -> bool {
        false
    }

    /// Hands over the frames that have arrived, and pushes on with those not yet flushed. Returns
    /// whether anything moved.
    fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool>;

    /// As `poll`, but it may look only where a frame is likely. Never the last poll before a sleep.
    #[inline(always)]
    fn poll_quickly(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        self.poll(inbox)
    }

    /// Starts to copy what the peer has offered. Only called if the limits say that it reads.
    fn start_read(&mut self, from: Rank, location: Location, into: LoanMut) -> Result<()>;

    /// Ends the oldest read from this peer, and its loan, if the read is done. `crc` is the checksum of
    /// what comes before it.
    fn finish_read(&mut self, from: Rank, crc: u32) -> Result<Option<ReadOutcome>>;

    /// Lets a peer read these bytes until `unpin`. Only called if [`Limits::reads_program`] is set.
    fn pin(&mut self, _reader: Rank, _bytes: Loan) -> Result<Location> {
        Err(Error::System("this transport cannot pin memory".into()))
    }

    /// Unless the peer has said that it `was_read`, a read may still come, and must then fail.
    fn unpin(&mut self, _location: Location, _was_read: bool) {}

    /// Ends every read and pin at once, and with them every loan. Nothing is called afterwards.
    fn shut_down(&mut self) {}

    /// The peer's earlier incarnations are dead: later frames must reach this one.
    fn restarted(&mut self, peer: Rank, incarnation: Incarnation);
}

/// Where a transport delivers. It has no way back into the transport, so progress cannot re-enter.
pub trait Inbox {
    /// A whole frame.
    fn frame(&mut self, from: Rank, header: &Header, payload: &[u8]) -> Result<()>;

    /// A frame from `send_logged` whose payload has stayed in its sender's log. `read` copies that, and
    /// returns its checksum, or `None` if its memory has been recycled.
    fn frame_in_log(
        &mut self,
        from: Rank,
        header: &Header,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> Option<u32>,
    ) -> Result<()>;

    /// Whether the frames behind the last one may wait for the next poll. Looking for them takes time.
    fn has_enough(&self) -> bool {
        false
    }

    /// Where a payload of `len` bytes can land without a copy. Ask again before every write:
    /// `None` later on means that the rest is to be dropped.
    fn destination(&mut self, from: Rank, header: &Header, len: usize) -> Option<&mut [u8]>;

    /// These bytes of such a payload have landed, and more are to come. The first such call for a frame begins at zero.
    fn landing(&mut self, _from: Rank, _header: &Header, _len: usize, _bytes: std::ops::Range<usize>) {}

    /// A frame that was given a destination has ended.
    fn landed(&mut self, from: Rank, header: &Header, len: usize) -> Result<()>;

    /// Frames to or from this peer may have been lost. The next `send` opens a new link.
    fn link_lost(&mut self, peer: Rank) -> Result<()>;
}
