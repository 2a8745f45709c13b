//! What every transport must do. Each test runs on each of them, with all ranks in one thread.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use dalsegno_core::{
    Frame, Header, Inbox, Incarnation, Limits, LoanMut, Location, Rank, ReadOutcome, Result, Transport,
};
use dalsegno_os::{Doorbell, Extent, SharedFile, Sleep};
use dalsegno_transports::shm::{Exposed, Layout, ShmTransport};
use dalsegno_transports::tcp::{self, Directory, TcpTransport};
use dalsegno_transports::{AnyTransport, FragmentSize, Kind, Tuning};

const SIZE: usize = 3;
const A: Rank = Rank(0);
const B: Rank = Rank(1);
const C: Rank = Rank(2);
const SEGMENT: usize = 1 << 16;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// What outlives the ranks, as an agent would hold it.
struct Fabric {
    kind: Kind,
    limits: Limits,
    file: SharedFile,
    bells: Extent,
    exposed: Extent,
    layout: Layout,
    listeners: Vec<TcpListener>,
}

impl Fabric {
    fn new(kind: Kind, tuning: Tuning, logged: bool) -> Self {
        let (limits, bells) = (kind.limits(tuning, logged), Extent::first(SIZE * Doorbell::SIZE));
        let exposed = bells.then(2 * SEGMENT);
        let layout =
            Layout::new(exposed.nth(SIZE), SIZE, limits, Exposed { memory: exposed, segment_size: SEGMENT });
        let listeners = (0..SIZE).map(|_| tcp::listen().unwrap()).collect();
        Self {
            kind,
            limits,
            file: SharedFile::create("test", layout.end()).unwrap(),
            bells,
            exposed,
            layout,
            listeners,
        }
    }

    fn plain(kind: Kind) -> Self {
        Self::new(kind, Tuning::default(), false)
    }

    fn join(&self, rank: Rank, incarnation: u32) -> End {
        let bells = self.file.map(self.bells).unwrap();
        let bell = Doorbell::new(&bells, rank.index());
        let transport = match self.kind {
            Kind::Shm => {
                AnyTransport::Shm(ShmTransport::new(rank, self.file.clone(), self.layout, bells).unwrap())
            }
            Kind::Tcp => {
                let mut incarnations = [Incarnation(0); SIZE];
                incarnations[rank.index()] = Incarnation(incarnation);
                let addresses =
                    self.listeners.iter().map(|listener| listener.local_addr().unwrap()).collect();
                let directory = Directory { token: [7; 16], addresses, limits: self.limits };
                let listener = self.listeners[rank.index()].try_clone().unwrap();
                AnyTransport::Tcp(TcpTransport::new(rank, &incarnations, directory, listener).unwrap())
            }
        };
        End { transport, bell, inbox: Collector::default(), born: Instant::now() }
    }
}

struct End {
    transport: AnyTransport,
    bell: Doorbell,
    inbox: Collector,
    born: Instant,
}

impl End {
    fn try_send(&mut self, to: Rank, number: u64, len: usize) -> bool {
        let header =
            Header::new(Incarnation(0), Frame::Data { seq: number, offset: 0, crc: 0, ends_fragment: false });
        self.transport.send(to, &header, &payload(number, len)).unwrap()
    }

    fn send(&mut self, to: Rank, number: u64, len: usize, receiver: &mut Self) {
        while !self.try_send(to, number, len) {
            self.poll();
            receiver.poll();
        }
    }

    fn poll(&mut self) -> bool {
        assert!(self.born.elapsed() < TIME_LIMIT, "the transport hangs");
        self.transport.poll(&mut self.inbox).unwrap()
    }

    fn collect(&mut self, count: usize, sender: &mut Self) -> Vec<(Rank, u64, usize)> {
        while self.inbox.frames.len() < count {
            sender.poll();
            self.poll();
        }
        std::mem::take(&mut self.inbox.frames)
    }

    /// Arms the bell as a rank would, lets `act` happen, and says whether that ends the sleep.
    fn is_woken_by(&mut self, act: impl FnOnce()) -> bool {
        self.bell.arm(if self.transport.descriptor().is_some() { Sleep::Poll } else { Sleep::Futex });
        while self.poll() {}
        act();
        match self.transport.descriptor() {
            Some(descriptor) => self.bell.sleep_with(descriptor, TIME_LIMIT),
            None => self.bell.sleep(Some(TIME_LIMIT)),
        }
    }
}

fn payload(number: u64, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 253) as u8 ^ number as u8).collect()
}

/// Checks each payload, and keeps the frame's sender, number and length.
#[derive(Default)]
struct Collector {
    frames: Vec<(Rank, u64, usize)>,
    /// How many more times a destination is given, if not always.
    destinations: Option<usize>,
    landing: [Vec<u8>; SIZE],
}

impl Inbox for Collector {
    fn frame(&mut self, from: Rank, header: &Header, bytes: &[u8]) -> Result<()> {
        let Some(Frame::Data { seq, .. }) = header.frame() else { panic!("a garbled header") };
        assert!(bytes == payload(seq, bytes.len()), "frame {seq} is garbled");
        self.frames.push((from, seq, bytes.len()));
        Ok(())
    }

    fn destination(&mut self, from: Rank, _: &Header, len: usize) -> Option<&mut [u8]> {
        if let Some(left) = &mut self.destinations {
            *left = left.checked_sub(1)?;
        }
        self.landing[from.index()].resize(len, 0);
        Some(&mut self.landing[from.index()])
    }

    fn landed(&mut self, from: Rank, header: &Header, _: usize) -> Result<()> {
        let bytes = std::mem::take(&mut self.landing[from.index()]);
        if self.destinations == Some(0) { Ok(()) } else { self.frame(from, header, &bytes) }
    }

    fn link_lost(&mut self, _: Rank) -> Result<()> {
        Ok(())
    }
}

fn frames_of_every_size_arrive_whole_and_in_order(kind: Kind) {
    let whole = Tuning { fragment_size: Some(FragmentSize::Max), ..Tuning::default() };
    for (tuning, destinations) in [(Tuning::default(), None), (Tuning::default(), Some(0)), (whole, None)] {
        let fabric = Fabric::new(kind, tuning, false);
        let (mut a, mut b) = (fabric.join(A, 0), fabric.join(B, 0));
        b.inbox.destinations = destinations;
        let most = fabric.limits.max_payload;
        let lengths =
            (0..200).chain([most, 1, most - 1, most, most / 3]).chain((0..300).map(|step| step * 97 % most));
        let sent: Vec<_> = (0..).zip(lengths).map(|(number, len)| (A, number, len)).collect();
        sent.iter().for_each(|&(_, number, len)| a.send(B, number, len, &mut b));
        assert_eq!(b.collect(sent.len(), &mut a), sent);
    }
}

fn a_full_link_refuses_frames_loses_none_and_wakes_its_sender(kind: Kind) {
    let fabric = Fabric::plain(kind);
    let (mut a, mut b) = (fabric.join(A, 0), fabric.join(B, 0));
    let mut taken = 0;
    loop {
        while a.try_send(B, taken, 5000) {
            taken += 1;
            assert!(taken < 100_000, "the link takes frames without bound");
        }
        if !a.poll() {
            break;
        }
    }
    assert!(a.is_woken_by(|| while b.poll() {}));
    assert!(b.collect(taken as usize, &mut a).into_iter().eq((0..taken).map(|number| (A, number, 5000))));
    assert!(a.transport.is_flushed(B));
}

fn a_flushed_frame_arrives_without_its_sender_and_wakes_the_receiver(kind: Kind) {
    let fabric = Fabric::plain(kind);
    let (mut a, mut b, mut idle) = (fabric.join(A, 0), fabric.join(B, 0), fabric.join(C, 0));
    a.send(B, 0, 8, &mut b);
    b.collect(1, &mut a);
    assert!(b.is_woken_by(|| assert!(a.try_send(B, 1, 100) && a.transport.is_flushed(B))));
    assert_eq!(b.collect(1, &mut idle), [(A, 1, 100)]);
}

fn ranks_may_call_each_other_at_once_and_themselves(kind: Kind) {
    let fabric = Fabric::plain(kind);
    let mut ends = [A, B, C].map(|rank| fabric.join(rank, 0));
    for number in 0..50 {
        for (from, to) in (0..SIZE).flat_map(|from| [A, B, C].map(|to| (from, to))) {
            while !ends[from].try_send(to, number, 40) {
                ends.iter_mut().for_each(|end| _ = end.poll());
            }
        }
    }
    while ends.iter().any(|end| end.inbox.frames.len() < 50 * SIZE) {
        ends.iter_mut().for_each(|end| _ = end.poll());
    }
    for (end, from) in ends.iter().flat_map(|end| [A, B, C].map(|from| (end, from))) {
        assert!(end.inbox.frames.iter().filter(|frame| frame.0 == from).map(|frame| frame.1).eq(0..50));
    }
}

fn a_withdrawn_destination_does_not_disturb_the_next_frame(kind: Kind) {
    let fabric = Fabric::plain(kind);
    let (mut a, mut b) = (fabric.join(A, 0), fabric.join(B, 0));
    b.inbox.destinations = Some(1);
    a.send(B, 0, fabric.limits.max_payload, &mut b);
    a.send(B, 1, 10, &mut b);
    while b.collect(1, &mut a).last() != Some(&(A, 1, 10)) {}
}

fn both_directions_work_again_after_a_restart(kind: Kind) {
    let fabric = Fabric::plain(kind);
    let (mut a, mut b) = (fabric.join(A, 0), fabric.join(B, 0));
    for life in 1..20 {
        let number = u64::from(life);
        a.send(B, number, 20_000, &mut b);
        b.send(A, number, 20_000, &mut a);
        assert_eq!(
            (b.collect(1, &mut a), a.collect(1, &mut b)),
            (vec![(A, number, 20_000)], vec![(B, number, 20_000)])
        );
        drop(b);
        b = fabric.join(B, life);
        a.transport.restarted(B, Incarnation(life));
    }
}

fn a_read_of_the_peers_log_is_right_or_reported_stale(kind: Kind) {
    let fabric = Fabric::new(kind, Tuning::default(), true);
    let (log, mut b) = (fabric.file.map(fabric.exposed.nth(A.index())).unwrap(), fabric.join(B, 0));
    log.write(SEGMENT, &5u64.to_ne_bytes());
    log.write(SEGMENT + 100, b"logged bytes");
    let mut read = |address: usize, key| {
        let mut buffer = [0; 12];
        // SAFETY: the read has finished, or never started, when the buffer is used again.
        let into = unsafe { LoanMut::new(&mut buffer) };
        b.transport.start_read(A, Location { address: address as u64, key }, into).ok()?;
        let outcome =
            std::iter::repeat_with(|| b.transport.finish_read(A).unwrap()).take(1_000_000).flatten().next();
        Some((outcome? == ReadOutcome::Copied).then_some(buffer))
    };
    let outcomes = [read(SEGMENT + 100, 5), read(SEGMENT + 100, 4), read(2 * SEGMENT - 4, 5)];
    let expected = if fabric.limits.reads_log {
        [Some(Some(*b"logged bytes")), Some(None), Some(None)]
    } else {
        [None; 3]
    };
    assert_eq!(outcomes, expected);
}

macro_rules! on_every_transport {
    ($($test:ident),* $(,)?) => {
        mod over_shm { $(#[test] fn $test() { super::$test(super::Kind::Shm) })* }
        mod over_tcp { $(#[test] fn $test() { super::$test(super::Kind::Tcp) })* }
    };
}

on_every_transport!(
    frames_of_every_size_arrive_whole_and_in_order,
    a_full_link_refuses_frames_loses_none_and_wakes_its_sender,
    a_flushed_frame_arrives_without_its_sender_and_wakes_the_receiver,
    ranks_may_call_each_other_at_once_and_themselves,
    a_withdrawn_destination_does_not_disturb_the_next_frame,
    both_directions_work_again_after_a_restart,
    a_read_of_the_peers_log_is_right_or_reported_stale,
);

#[test]
fn tcp_ignores_a_caller_without_the_jobs_token() {
    let fabric = Fabric::plain(Kind::Tcp);
    let (mut a, mut b) = (fabric.join(A, 0), fabric.join(B, 0));
    let mut stranger = TcpStream::connect(fabric.listeners[B.index()].local_addr().unwrap()).unwrap();
    stranger.write_all(&[b"dalsegno\x01".as_slice(), &[0; 500]].concat()).unwrap();
    while b.poll() {}
    a.send(B, 3, 8, &mut b);
    assert_eq!(b.collect(1, &mut a), [(A, 3, 8)]);
}
