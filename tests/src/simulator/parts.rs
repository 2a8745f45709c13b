//! What a simulated rank's engine is built from. Every call here is a point where it may be paused.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use corosensei::Yielder;
use dalsegno_core::{
    AckKind, Awaited, Carried, Envelope, Event, Fetch, Frame, Header, Host, Inbox, Incarnation, Limits, Loan,
    LoanMut, Location, Log, LogPosition, Mail, Milestone, Parts, Patience, Piece, Rank, ReadOutcome, Result,
    Transport, Written, checksum,
};
use dalsegno_logging::PayloadWriter;
use dalsegno_recovery::causal::{Carry, CarryBook};
use dalsegno_recovery::link::{Letter, Request};
use dalsegno_recovery::protocol::AgentId;
use dalsegno_recovery::{AgentWait, Control, Counts, EventSink, Journal, ReceiptBook, RingSink};

use super::Mark;
use super::agent::Supervision;
use super::plan::Wires;
use super::site::Site;
use super::world::World;

/// One incarnation's hold on the world.
#[derive(Clone)]
pub struct Process<'a> {
    pub rank: usize,
    pub world: Rc<RefCell<World>>,
    pub yielder: &'a Yielder<(), ()>,
}

impl Process<'_> {
    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn supervision(&self) -> RefMut<'_, Supervision> {
        RefMut::map(self.world(), |world| world.rank(Rank(self.rank as u32)))
    }

    pub fn mark(&self, mark: Mark) {
        self.world().site.marks.hit(mark);
    }

    pub fn pause(&self) {
        self.yielder.suspend(());
    }

    pub fn maybe_pause(&self) {
        let preempted = {
            let site = &mut self.world().site;
            site.random.one_in(site.plan.preemption_odds)
        };
        if preempted {
            self.pause();
        }
    }

    pub fn request(&self, request: Request) {
        self.supervision().process.requests.push_back(request);
        self.maybe_pause();
    }
}

impl AgentWait for Process<'_> {
    fn until(&mut self, mut succeeds: impl FnMut() -> bool) -> Result<()> {
        while !succeeds() {
            self.pause();
        }
        Ok(())
    }
}

pub struct Simulated<'a>(std::marker::PhantomData<Process<'a>>);

impl<'a> Parts for Simulated<'a> {
    type Transport = FakeTransport<'a>;
    type Log = Pausing<'a, PayloadWriter>;
    type Replay = Journal<Pausing<'a, RingSink<Process<'a>>>>;
    type Host = FakeHost<'a>;
}

/// The real thing, with pauses around it.
pub struct Pausing<'a, T>(pub Process<'a>, pub T);

impl Log for Pausing<'_, PayloadWriter> {
    fn reserve(&mut self, len: usize) -> bool {
        self.1.reserve(len)
    }

    fn write(&mut self, to: Rank, envelope: &Envelope, offset: u64, crc: u32, bytes: &[u8]) -> Written {
        self.0.maybe_pause();
        self.1.write(to, envelope, offset, crc, bytes)
    }

    fn room_beside(&self, sharers: usize) -> usize {
        self.1.room_beside(sharers)
    }

    fn share(&mut self, to: Rank, envelope: &Envelope, crc: u32, earlier: Piece) -> Option<Written> {
        self.0.maybe_pause();
        let is_last = earlier.end() == envelope.len;
        let mark = if is_last { Mark::LastPieceShared } else { Mark::PieceSharedAhead };
        self.1.share(to, envelope, crc, earlier).inspect(|_| self.0.world().site.marks.hit(mark))
    }

    fn commit(&mut self) -> LogPosition {
        self.0.maybe_pause();
        let position = self.1.commit();
        self.0.maybe_pause();
        position
    }

    fn is_stored(&self, position: LogPosition) -> bool {
        self.1.is_stored(position)
    }

    fn bytes(&self, location: Location, len: usize) -> Option<&[u8]> {
        self.1.bytes(location, len)
    }
}

impl<S> Pausing<'_, S> {
    fn appending(&mut self, append: impl FnOnce(&mut S) -> Result<()>) -> Result<()> {
        self.0.maybe_pause();
        let mut world = self.0.world();
        let (is_held, is_mirrored) =
            (world.logs(Rank(self.0.rank as u32)).is_on_hold, world.site.plan.is_mirrored());
        let began = world.site.now;
        drop(world);
        append(&mut self.1)?;
        match self.0.world.borrow_mut().site {
            Site { ref mut marks, .. } if is_held => marks.hit(Mark::HeldForCut),
            Site { ref mut marks, now, .. } if now > began && !is_mirrored => marks.hit(Mark::EventRingFull),
            _ => {}
        }
        self.0.maybe_pause();
        Ok(())
    }
}

impl<S: EventSink> EventSink for Pausing<'_, S> {
    fn append(&mut self, event: Event) -> Result<()> {
        self.appending(|sink| sink.append(event))
    }

    fn append_default(&mut self, event: Event) -> Result<()> {
        self.appending(|sink| sink.append_default(event))
    }

    fn note(&mut self, clock: u8, event: Event) {
        self.1.note(clock, event);
    }

    fn withdraw_note(&mut self, clock: u8) {
        self.1.withdraw_note(clock);
    }

    fn notes(&self) -> Vec<Event> {
        self.1.notes()
    }

    fn note_choice(&mut self) {
        self.1.note_choice();
    }

    fn release(&mut self, to: Rank, drops: u32, most: usize) -> Result<Option<Carried>> {
        let carried = self.1.release(to, drops, most)?;
        self.0.maybe_pause();
        Ok(carried)
    }

    fn hear(&mut self, from: Rank) -> Option<Event> {
        self.1.hear(from)
    }

    fn secure(&mut self) -> Result<()> {
        self.1.secure()
    }

    fn mark(&mut self) -> u64 {
        self.1.mark()
    }
}

pub struct FakeTransport<'a> {
    process: Process<'a>,
    /// Each with the agent whose memory it reads.
    reads: Vec<VecDeque<(Location, LoanMut, AgentId)>>,
    incarnations: Vec<Incarnation>,
}

impl<'a> FakeTransport<'a> {
    pub fn new(process: Process<'a>, incarnations: &[Incarnation]) -> Self {
        (0..incarnations.len()).for_each(|peer| process.world().site.network.reopen(process.rank, peer));
        Self {
            process,
            reads: incarnations.iter().map(|_| VecDeque::new()).collect(),
            incarnations: incarnations.to_vec(),
        }
    }

    fn transmit(
        &mut self,
        to: Rank,
        header: &Header,
        payload: &[u8],
        in_log: Option<Location>,
    ) -> Result<bool> {
        self.process.maybe_pause();
        let world = &mut *self.process.world();
        assert!(payload.len() <= world.site.plan.limits.max_payload);
        if !world.site.network.has_room(self.process.rank, to.index()) {
            return Ok(false);
        }
        match header.frame() {
            Some(Frame::Handover { echo: true, .. }) => world.site.marks.hit(Mark::HandoverAskedInReturn),
            Some(Frame::Handover { .. }) => world.site.marks.hit(Mark::Handover),
            Some(Frame::Ask { kind: AckKind::Room, .. }) => world.site.marks.hit(Mark::SenderSlowed),
            _ => {}
        }
        let mut payload = payload.to_vec();
        world.maybe_damage(&mut payload);
        world.site.network.send(self.process.rank, to.index(), (*header, payload, in_log));
        Ok(true)
    }
}

/// Returns whether the memory still held those bytes.
fn read_log(world: &mut World, owner: Rank, location: Location, into: &mut [u8]) -> bool {
    let (address, segment_size) = (location.address as usize, world.site.plan.geometry.segment_size);
    let pool = &world.logs(owner).pool;
    pool.read(address, into);
    pool.word(address - address % segment_size).load(Ordering::Relaxed) == location.key
}

impl Transport for FakeTransport<'_> {
    fn limits(&self, peer: Rank) -> Limits {
        self.process.world().site.plan.limits_between(self.process.rank, peer.index())
    }

    fn send(&mut self, to: Rank, header: &Header, payload: &[u8]) -> Result<bool> {
        self.transmit(to, header, payload, None)
    }

    fn send_logged(&mut self, to: Rank, header: &Header, payload: &[u8], location: Location) -> Result<bool> {
        let can_stay = self.process.world().site.plan.wires(self.process.rank, to.index()) == Wires::Rings;
        let stays = can_stay && !payload.is_empty() && self.process.world().site.random.one_in(2);
        self.transmit(to, header, payload, stays.then_some(location))
    }

    fn is_flushed(&self, _: Rank) -> bool {
        true
    }

    fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        let (me, mut moved) = (self.process.rank, false);
        self.process.maybe_pause();
        for from in 0..self.reads.len() {
            let next = || self.process.world().site.network.peek(from, me);
            while let Some((header, payload, in_log)) = next() {
                let sender = Rank(from as u32);
                if let Some(location) = in_log {
                    self.process.mark(Mark::PayloadLeftInLog);
                    inbox.frame_in_log(sender, &header, payload.len(), |into| {
                        read_log(&mut self.process.world(), sender, location, into).then(|| checksum(0, into))
                    })?;
                } else {
                    inbox.frame(sender, &header, &payload)?;
                }
                self.process.world().site.network.pop(from, me);
                moved = true;
            }
        }
        let losses = std::mem::take(&mut self.process.world().site.network.losses[me]);
        for peer in losses {
            self.process.world().site.network.reopen(me, peer);
            inbox.link_lost(Rank(peer as u32))?;
            moved = true;
        }
        Ok(moved)
    }

    fn start_read(&mut self, from: Rank, location: Location, into: LoanMut) -> Result<()> {
        let agent = self.process.world().site.network.agents[from.index()];
        self.reads[from.index()].push_back((location, into, agent));
        assert!(
            self.reads[from.index()].len() <= self.limits(from).depth,
            "more reads in flight than the depth"
        );
        Ok(())
    }

    fn finish_read(&mut self, from: Rank, crc: u32) -> Result<Option<ReadOutcome>> {
        self.process.maybe_pause();
        let (world, me, owner) = (&mut *self.process.world(), self.process.rank, from);
        let (from, agent, is_alive) = (owner.index(), world.agent(owner).id, world.agent(owner).alive);
        let is_cut = is_alive && !world.site.cluster.connects(agent, world.site.network.agents[me]);
        if is_cut || (world.site.plan.wires(me, from) == Wires::Rdma && !world.site.random.one_in(3)) {
            return Ok(None);
        }
        let Some((location, mut into, asked)) = self.reads[from].pop_front() else {
            return Ok(None);
        };
        let sound = if asked != agent || !is_alive {
            false
        } else if location.pinned {
            world.site.marks.hit(Mark::ReadFromProgram);
            world
                .site
                .network
                .pins
                .get(&(from, location.key))
                .map(|pin| into.bytes().copy_from_slice(pin.bytes()))
                .is_some()
        } else {
            read_log(world, owner, location, into.bytes())
        };
        world.maybe_damage(into.bytes());
        if sound && !world.site.network.is_severed(from, self.process.rank) {
            let sums = world.site.plan.wires(me, from) == Wires::Rings;
            return Ok(Some(if sums {
                ReadOutcome::Summed(checksum(crc, into.bytes()))
            } else {
                ReadOutcome::Copied
            }));
        }
        world.site.marks.hit(Mark::StaleRead);
        Ok(Some(ReadOutcome::Stale))
    }

    fn pin(&mut self, _: Rank, bytes: Loan) -> Result<Location> {
        let network = &mut self.process.world().site.network;
        network.pins_made += 1;
        let key = network.pins_made;
        network.pins.insert((self.process.rank, key), bytes);
        Ok(Location { address: 0, key, pinned: true })
    }

    fn unpin(&mut self, location: Location, _: bool) {
        self.process.world().site.network.pins.remove(&(self.process.rank, location.key));
    }

    fn restarted(&mut self, peer: Rank, incarnation: Incarnation) {
        if std::mem::replace(&mut self.incarnations[peer.index()], incarnation) < incarnation {
            self.process.world().site.network.reopen(self.process.rank, peer.index());
        }
    }
}

pub struct FakeHost<'a> {
    pub process: Process<'a>,
    pub control: Control,
    pub counts: Counts,
    pub books: Option<((ReceiptBook, CarryBook), std::ops::Range<u32>)>,
}

impl FakeHost<'_> {
    /// Sends a request, and waits until the agent has carried it out.
    pub fn call(&self, request: Request) {
        self.process.request(request);
        loop {
            let done = |letter: &Letter| matches!(letter, Letter::Done);
            let mut supervision = self.process.supervision();
            let letters = &mut supervision.process.letters;
            if letters.iter().position(done).and_then(|at| letters.remove(at)).is_some() {
                return;
            }
            drop(supervision);
            self.process.pause();
        }
    }
}

impl<T> Host<T> for FakeHost<'_> {
    fn sign_for(&self, sender: Rank, known: Incarnation, envelope: &Envelope, crc: Option<u32>) -> bool {
        let Some(((receipts, _), block)) = &self.books else { return true };
        if block.contains(&sender.0) {
            return true;
        }
        let is_signed = receipts.sign(sender, known, envelope, crc);
        is_signed.then(|| {
            self.process.world().site.network.note_signed(sender.index(), self.process.rank, *envelope)
        });
        is_signed
    }

    fn keep(&self, sender: (Rank, Incarnation), page: u32, bytes: &[u8], crc: u32) -> bool {
        let has_another = Carry(bytes.into()).runs().any(|(rank, _)| rank != sender.0);
        self.process.mark(if has_another {
            Mark::NeighboursDeterminantsCarried
        } else {
            Mark::DeterminantsCarried
        });
        let is_kept =
            self.books.as_ref().is_some_and(|((_, carries), _)| carries.keep(sender, page, bytes, crc));
        self.process.maybe_pause();
        is_kept
    }

    fn fetch(&mut self, sender: Rank, fetch: Fetch) -> Result<()> {
        if let Fetch::Messages { from } = fetch
            && self.process.world().site.network.is_reread_in_debt(sender.index(), self.process.rank, from)
        {
            self.process.mark(Mark::RereadWhileCreditIsOwed);
        }
        self.process.request(Request::Fetch { sender, fetch });
        Ok(())
    }

    fn has_mail(&self) -> bool {
        !self.process.supervision().process.letters.is_empty()
    }

    fn next_mail(&mut self) -> Result<Option<Mail>> {
        let letter = self.process.supervision().process.letters.pop_front();
        let mail = letter.and_then(|letter| letter.open(&self.control));
        self.process.maybe_pause();
        Ok(mail)
    }

    fn set_away(&mut self, away: bool) {
        self.control.set_away(away);
        self.process.maybe_pause();
    }

    fn idle(&mut self, _: &mut T, _: Patience) -> Result<()> {
        self.process.pause();
        Ok(())
    }

    fn quick_polls(&self) -> u32 {
        (self.process.world().site.plan.choices % 3) as u32
    }

    fn awaits(&mut self, awaited: Awaited) {
        self.control.set_awaited(awaited);
    }

    fn hears_piece(&mut self) {
        self.control.count_piece();
    }

    fn busy(&mut self) {
        self.control.clear_awaited();
    }

    fn milestone(&mut self, milestone: Milestone) {
        self.counts[milestone] += 1;
        self.control.set_count(milestone, self.counts[milestone]);
        self.process.maybe_pause();
    }

    fn finalizing(&mut self) -> Result<()> {
        self.process.request(Request::Finalizing);
        Ok(())
    }
}
