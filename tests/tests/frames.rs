//! One engine, and exactly which frames it answers a peer's with.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use dalsegno_core::{
    AckKind, Context, Elementwise, Engine, Envelope, Event, Fetch, Filter, Frame, Group, Header, Host, Inbox,
    Incarnation, Limits, Loan, LoanMut, Location, Mail, Milestone, Parts, Patience, Rank, ReadOutcome,
    Receipt, Receipts, Result, SendCall, SendMode, Setup, Transport, checksum,
};
use dalsegno_logging::{
    EventRings, EventStore, EventWriter, Geometry, LogMemory, PayloadWriter, Storage, decode_event,
    encode_event,
};
use dalsegno_os::{Extent, SharedFile};
use dalsegno_recovery::causal::{Courier, Publications};
use dalsegno_recovery::{AgentWait, Control, Journal, RingSink, read_clock};

const ME: Rank = Rank(0);
const PEER: Rank = Rank(1);
const THIRD: Rank = Rank(2);
const FRAGMENT: usize = 64;

/// A frame with its payload. `None` is the loss of the link.
type Incoming = Option<(Frame, Vec<u8>)>;

/// The transport, the host and the buddy at once.
#[derive(Default)]
struct Wire {
    incoming: RefCell<VecDeque<Incoming>>,
    /// Of the peer: an engine starts with it, and incoming frames carry it.
    incarnation: Cell<Incarnation>,
    sent: RefCell<Vec<Frame>>,
    fetches: RefCell<Vec<Fetch>>,
    mail: RefCell<Option<Mail>>,
    log: OnceCell<LogMemory>,
    /// Of the peer's book. With none, every send after a determinant waits for the buddy.
    page_size: usize,
    /// The peer's, for an engine that starts.
    receipts: Receipts,
    /// At each wait for the buddy: how many events it was given, and how many frames had left.
    waits: RefCell<Vec<(u64, usize)>>,
}

impl Wire {
    fn engine(&self, hold_limit: usize, history: &[Event]) -> Engine<&Self> {
        let geometry = Geometry { segment_size: 4096, segments: 4, events: 64 };
        let memory = |len| SharedFile::create("test", len as u64).unwrap().map(Extent::first(len)).unwrap();
        let ledger = memory(geometry.ledger_size());
        let log = LogMemory::new(geometry, ledger.clone(), memory(geometry.pool_size()));
        let log = self.log.get_or_init(|| log).clone();
        let mut writer = EventWriter::new(log.clone());
        history.iter().for_each(|&event| assert!(writer.append(event)));
        let publications = Publications::new(
            memory(Publications::size(1)),
            0..1,
            Some(EventRings::new(geometry, ledger, 0)),
        );
        let courier = Courier::new(publications, ME, self.page_size);
        let sink = RingSink::new(writer, self).mirrored(courier, Control::new(memory(Control::SIZE)), 3);
        let log = PayloadWriter::new(log, Storage::Buffered, ME, Incarnation(0));
        let events = memory(4096);
        events.write(0, &history.iter().flat_map(|&event| encode_event(event)).collect::<Vec<_>>());
        let mut journal = Journal::new(Some(sink), Some(events));
        journal.load(0..history.len() as u64, Default::default(), 0).unwrap();
        let incarnations = vec![Incarnation(0), self.incarnation.get(), Incarnation(0)];
        let receipts = vec![(PEER, self.receipts.clone())];
        let setup =
            Setup { hold_limit, incarnations, receipts, undelivered_limit: 1000, ..Setup::fresh(ME, 3) };
        Engine::new(&setup, self, Some(log), journal, self)
    }

    fn events_with_buddy(&self) -> Vec<Event> {
        let (log, mut bytes) = (self.log.get().unwrap(), Vec::new());
        let store = EventStore::new(log.clone(), BTreeMap::new());
        store.read(0..log.secured().load(Relaxed), |part| bytes.extend_from_slice(part)).unwrap();
        bytes.as_chunks().0.iter().map(|&event| decode_event(event).unwrap()).collect()
    }

    /// Returns what the engine has sent since the last time.
    fn feed(&self, engine: &mut Engine<&Self>, incoming: Incoming) -> Vec<Frame> {
        self.incoming.borrow_mut().push_back(incoming);
        assert_eq!(engine.iprobe(Filter { source: Some(ME), ..from_peer(0) }).unwrap(), None);
        self.sent.take()
    }
}

impl Parts for &Wire {
    type Transport = Self;
    type Log = PayloadWriter;
    type Replay = Journal<RingSink<Self>>;
    type Host = Self;
}

impl Transport for &Wire {
    fn limits(&self, _: Rank) -> Limits {
        Limits {
            eager_limit: 8,
            fragment_size: FRAGMENT,
            smallest_fragment: FRAGMENT,
            pipelined: true,
            depth: 4,
            max_payload: FRAGMENT,
            reads_log: false,
            reads_program: false,
        }
    }

    fn send(&mut self, _: Rank, header: &Header, _: &[u8]) -> Result<bool> {
        self.sent.borrow_mut().extend(header.frame());
        Ok(true)
    }

    fn is_flushed(&self, _: Rank) -> bool {
        true
    }

    fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        match self.incoming.borrow_mut().pop_front() {
            None => return Ok(false),
            Some(None) => inbox.link_lost(PEER)?,
            Some(Some((frame, payload))) => {
                inbox.frame(PEER, &Header::new(self.incarnation.get(), frame), &payload)?
            }
        }
        Ok(true)
    }

    fn start_read(&mut self, _: Rank, _: Location, _: LoanMut) -> Result<()> {
        panic!("this transport streams")
    }

    fn finish_read(&mut self, _: Rank, _: u32) -> Result<Option<ReadOutcome>> {
        Ok(None)
    }

    fn restarted(&mut self, _: Rank, _: Incarnation) {}
}

impl<T> Host<T> for &Wire {
    fn fetch(&mut self, _: Rank, fetch: Fetch) -> Result<()> {
        self.fetches.borrow_mut().push(fetch);
        Ok(())
    }

    fn has_mail(&self) -> bool {
        self.mail.borrow().is_some()
    }

    fn next_mail(&mut self) -> Result<Option<Mail>> {
        Ok(self.mail.take())
    }

    fn set_away(&mut self, _: bool) {}

    fn idle(&mut self, _: &mut T, _: Patience) -> Result<()> {
        panic!("nothing here may wait")
    }

    fn busy(&mut self) {}

    fn milestone(&mut self, _: Milestone) {}

    fn finalizing(&mut self) -> Result<()> {
        Ok(())
    }
}

impl AgentWait for &Wire {
    fn until(&mut self, mut succeeds: impl FnMut() -> bool) -> Result<()> {
        let log = self.log.get().unwrap();
        let events = log.to_secure().load(Relaxed);
        log.secured().store(events, Relaxed);
        self.waits.borrow_mut().push((events, self.sent.borrow().len()));
        assert!(succeeds());
        Ok(())
    }
}

fn from_peer(tag: i32) -> Filter {
    Filter { context: Context(0), source: Some(PEER), tag: Some(tag) }
}

/// Its tag is its number.
fn envelope(seq: u64, len: usize) -> Envelope {
    Envelope { seq, context: Context(0), tag: seq as i32, len: len as u64 }
}

/// The sender counts fragments as in flight until they are credited, so a lost credit narrows its window for good.
#[test]
fn reading_a_spilled_message_again_loses_no_credit_for_streamed_fragments() {
    let (wire, mut large, mut small) = (Wire::default(), [0; 4 * FRAGMENT], []);
    let mut engine = wire.engine(0, &[]);
    let fragment = |at: usize| {
        let (offset, crc) = ((at * FRAGMENT) as u64, checksum(0, &vec![0; (at + 1) * FRAGMENT]));
        Some((Frame::Data { seq: 0, offset, crc, ends_fragment: true }, vec![0; FRAGMENT]))
    };
    // SAFETY: the buffers outlive the engine, and nothing else touches them.
    let (large, small) = unsafe { (LoanMut::new(&mut large), LoanMut::new(&mut small)) };
    engine.irecv(large, from_peer(0)).unwrap();
    let announce = Frame::Announce { envelope: envelope(0, 4 * FRAGMENT) };
    assert_eq!(wire.feed(&mut engine, Some((announce, vec![]))), [Frame::Clear { seq: 0 }]);
    assert_eq!(wire.feed(&mut engine, fragment(0)), []);

    for seq in [1, 2] {
        wire.feed(
            &mut engine,
            Some((Frame::Eager { envelope: envelope(seq, 0), crc: checksum(0, &[]) }, vec![])),
        );
    }
    engine.irecv(small, from_peer(2)).unwrap();
    assert!(wire.fetches.take().contains(&Fetch::Messages { from: 2 }), "the message was not spilled");
    assert!(wire.feed(&mut engine, fragment(1)).contains(&Frame::Credit { fragments: 2 }));
}

/// The peer may answer the second ask into the broken link, before it has seen the break itself.
#[test]
fn an_acknowledgement_lost_while_both_ends_reopen_a_link_is_asked_for_again() {
    let (wire, ask) = (Wire::default(), Frame::Ask { seq: 0, kind: AckKind::Match });
    let mut engine = wire.engine(usize::MAX, &[]);
    // SAFETY: the payload is static.
    engine.isend(unsafe { Loan::new(&[1]) }, PEER, Context(0), 0, SendMode::Synchronous).unwrap();
    assert!(wire.sent.take().contains(&ask));
    let handover = |count, echo| Frame::Handover { below: count, logged: count, echo };
    assert_eq!(wire.feed(&mut engine, None), [ask, handover(1, true)]);
    assert_eq!(wire.feed(&mut engine, Some((handover(0, true), vec![]))), [ask, handover(1, false)]);
}

/// Until the news comes, answers go to the node that was lost.
#[test]
fn a_successor_that_spoke_before_the_news_of_its_restart_is_made_to_ask_again() {
    let echo = Frame::Handover { below: 0, logged: 0, echo: true };
    for (speaks_first, expected) in [(true, &[echo][..]), (false, &[])] {
        let wire = Wire::default();
        let mut engine = wire.engine(usize::MAX, &[]);
        wire.incarnation.set(Incarnation(speaks_first.into()));
        wire.feed(&mut engine, Some((Frame::Ask { seq: 0, kind: AckKind::Match }, vec![])));
        wire.mail.replace(Some(Mail::Restarted { rank: PEER, incarnation: Incarnation(1) }));
        assert_eq!(engine.iprobe(from_peer(0)).unwrap(), None);
        assert_eq!(wire.sent.take(), expected);
    }
}

#[test]
fn a_send_whose_receipt_is_lost_needs_its_record() {
    for len in [0, FRAGMENT] {
        let payload = vec![0; len];
        let call = SendCall { to: PEER, context: Context(0), tag: 0, len: len as u64, synchronous: false };
        let whole = [Event::Send { call, digest: checksum(0, &payload) }];
        for (history, is_comparable) in [(&[][..], false), (&[Event::Begin { call }], false), (&whole, true)]
        {
            let wire =
                Wire { receipts: Receipts { first: 0, receipts: vec![Receipt::LOST] }, ..Wire::default() };
            let sent =
                wire.engine(usize::MAX, history).send(&payload, PEER, Context(0), 0, SendMode::Standard);
            let is_refused = sent.as_ref().is_err_and(|why| why.to_string().contains("cannot be compared"));
            assert_eq!(
                (sent.is_ok(), is_refused),
                (is_comparable, !is_comparable),
                "{len} after {history:?}"
            );
        }
    }
}

/// A successor on another node might advance the collective first, and swap the two messages' numbers.
#[test]
fn a_send_ahead_of_a_background_collectives_is_with_the_buddy_before_it_leaves() {
    let group = Group::world(ME, 3);
    let send = |engine: &mut Engine<&Wire>, to, len| {
        engine.send(&vec![0; len], to, Context(0), 0, SendMode::Standard).unwrap();
    };
    for len in [0, FRAGMENT] {
        let wire = Wire::default();
        let mut engine = wire.engine(usize::MAX, &[]);
        // Its first round sends to the peer, and its second to the third rank.
        let mut plan = engine.plan(&group);
        plan.barrier();
        engine.start(plan, Box::new(Elementwise::new(|a: u8, _| a))).unwrap();
        send(&mut engine, PEER, 0);
        assert!(wire.waits.take().is_empty() && !wire.sent.take().is_empty());
        send(&mut engine, THIRD, len);
        assert_eq!(wire.waits.take(), [(3, 0)]);
    }
}

#[test]
fn a_clock_that_stood_still_does_so_again_once_anything_could_depend_on_it() {
    let exits: [fn(&Wire, &mut Engine<&Wire>); 3] = [
        |_, engine| engine.send(&[], PEER, Context(0), 0, SendMode::Standard).unwrap(),
        |wire, engine| {
            let ask = Frame::Ask { seq: 0, kind: AckKind::Match };
            let message = Frame::Eager { envelope: envelope(0, 0), crc: checksum(0, &[]) };
            wire.incoming.borrow_mut().extend([ask, message].map(|frame| Some((frame, vec![]))));
            engine.recv(&mut [], from_peer(0)).unwrap();
            assert_eq!(wire.sent.take(), [Frame::Ack { seq: 0, kind: AckKind::Match }]);
        },
        |wire, engine| {
            let before_restart_point = engine.replay().position().event;
            wire.log.get().unwrap().secured().store(before_restart_point, Relaxed);
        },
    ];
    for exit in exits {
        let (wire, successors) = (Wire::default(), Wire::default());
        let mut engine = wire.engine(usize::MAX, &[]);
        assert_eq!([7; 3].map(|real| read_clock(&mut engine, 0, real)), [7; 3]);
        exit(&wire, &mut engine);
        let mut successor = successors.engine(usize::MAX, &wire.events_with_buddy());
        assert_eq!([8, 9, 10].map(|real| read_clock(&mut successor, 0, real)), [7; 3]);
    }
}

#[test]
fn a_send_that_a_dead_incarnation_only_recorded_is_with_the_buddy_before_it_leaves() {
    let call = |len| SendCall { to: PEER, context: Context(0), tag: 0, len, synchronous: false };
    let small = Event::Send { call: call(0), digest: checksum(0, &[]) };
    for (len, recorded) in [(0, small), (FRAGMENT, Event::Begin { call: call(FRAGMENT as u64) })] {
        let wire = Wire::default();
        let mut engine = wire.engine(usize::MAX, &[recorded]);
        engine.send(&vec![0; len], PEER, Context(0), 0, SendMode::Standard).unwrap();
        assert_eq!(wire.waits.take(), [(1, 0)]);
    }
}

/// Its successor knows nothing of what it meant to pull, and would wait for ever.
#[test]
fn a_dead_incarnations_frame_does_not_stop_a_push_to_its_successor() {
    let wire = Wire { incarnation: Incarnation(1).into(), ..Wire::default() };
    let mut engine = wire.engine(usize::MAX, &[]);
    // SAFETY: the payload is static.
    engine.isend(unsafe { Loan::new(&[0; FRAGMENT]) }, PEER, Context(0), 0, SendMode::Standard).unwrap();
    wire.incarnation.set(Incarnation(0));
    wire.feed(&mut engine, Some((Frame::Pulling { below: 1 }, vec![])));
    wire.incarnation.set(Incarnation(1));
    let sent = wire.feed(&mut engine, Some((Frame::Clear { seq: 0 }, vec![])));
    assert!(matches!(sent[..], [Frame::Data { seq: 0, .. }]), "{sent:?}");
}

/// Its log was lost with its node, and its receiver has exited.
#[test]
fn a_replay_that_logs_its_sends_again_waits_for_no_room() {
    let call = SendCall { to: PEER, context: Context(0), tag: 0, len: 0, synchronous: false };
    let (wire, sends) = (Wire::default(), [Event::Send { call, digest: checksum(0, &[]) }; 25]);
    let mut engine = wire.engine(usize::MAX, &[&sends[..], &[Event::Finalize]].concat());
    sends.iter().for_each(|_| engine.send(&[], PEER, Context(0), 0, SendMode::Standard).unwrap());
    let sent = wire.sent.take();
    assert!(sent.len() == sends.len() && sent.iter().all(|frame| matches!(frame, Frame::Eager { .. })));
}
