//! The verbs transport on a model of a device, which keeps simulated time and fails as it is told.

mod failures;
mod ports;
mod reads;

use std::path::Path;

use dalsegno_core::{Incarnation, Loan, LoanMut, Location, Rank, ReadOutcome, Transport};
use dalsegno_tests::fabric::{Fabric, Way};
use dalsegno_tests::model::{Device, Event, WANTS_OLD, spend};
use dalsegno_tests::{Sandbox, port};
use dalsegno_transports::verbs::{self, Counts, Wishes};
use dalsegno_transports::{AnyTransport, FragmentSize, Tuning};

use crate::{A, B, C, End, read};

suite!(by_sends: Way::Model { fast_path: false, paging: false });
suite!(fast_and_paging: Way::Model { fast_path: true, paging: true });

const MESSAGE: usize = 16 << 20;
/// One way, in nanoseconds: half of a measured read.
const LATENCY: i64 = 955;
/// Bytes in a nanosecond, of a copy with its checksum and of a checksum alone. See docs/development.md.
const COPY_RATE: f64 = 13.0;
const SUM_RATE: f64 = 13.0;

/// Two ranks, each with a device of its own.
struct Pair {
    a: End,
    b: End,
    devices: [Device; 2],
    fabric: Fabric,
}

fn device(name: &str) -> Device {
    Device::add(name, Path::new("/nonexistent"))
}

fn counts(end: &End) -> Counts {
    let AnyTransport::Verbs(verbs) = &end.transport else { panic!("another transport") };
    verbs.counts()
}

impl Pair {
    fn new(tuning: Tuning, logged: bool, wishes: Wishes, prepare: impl Fn(Device, usize) -> Device) -> Self {
        let devices = [0, 1].map(|index| prepare(device(&format!("model{index}")), index));
        let fabric = Fabric::on_devices(&["model0", "model1"], wishes, tuning, logged, 2 * MESSAGE);
        Self { a: End::new(&fabric, A, 0), b: End::new(&fabric, B, 0), devices, fabric }
    }

    fn plain(logged: bool) -> Self {
        Self::new(Tuning::default(), logged, Wishes::default(), |device, _| device)
    }

    fn timed(tuning: Tuning, logged: bool, prepare: impl Fn(Device) -> Device) -> Self {
        Self::new(tuning, logged, Wishes::default(), |device, _| prepare(device.set("latency", LATENCY)))
            .exchange()
    }

    /// More frames than a window holds go each way, and arrive in order.
    fn exchange(mut self) -> Self {
        self.settle();
        let Self { a, b, .. } = &mut self;
        for number in 0..80 {
            a.send(B, number, 9000, b);
            b.send(A, number, 10, a);
        }
        assert!(b.collect(80, a).into_iter().eq((0..80).map(|number| (A, number, 9000))));
        assert!(a.collect(80, b).into_iter().eq((0..80).map(|number| (B, number, 10))));
        self
    }

    /// Both hear of all that has happened.
    fn settle(&mut self) {
        for _ in 0..5 {
            for end in [&mut self.a, &mut self.b] {
                end.transport.prepare_to_sleep().unwrap();
                while end.poll() {}
            }
        }
    }

    fn exchanges_over_verbs(self) -> (Self, bool) {
        let pair = self.exchange();
        let before = counts(&pair.a).work_requests;
        let pair = pair.exchange();
        let over_verbs = counts(&pair.a).work_requests > before;
        (pair, over_verbs)
    }

    fn assert_warned_once(&self, words: &str) {
        let warnings = self.fabric.warnings();
        assert!(warnings.len() == 1 && warnings[0].contains(words), "{warnings:?}");
    }

    /// Moves a message from A to B as the engine does, and charges B's processor for checking it.
    fn transfer(&mut self, payload: Option<&[u8]>, into: &mut [u8]) {
        let (Self { a, b, fabric, .. }, mut offers) = (self, Vec::new());
        let (limits, segment) = (fabric.limits, fabric.geometry.segment_size);
        a.send(B, 0, 0, b);
        b.collect(1, a);
        let (mut pieces, mut finished) = (into.chunks_mut(limits.fragment_size), 0);
        while finished < MESSAGE / limits.fragment_size {
            while offers.len() < finished + limits.depth
                && let Some(piece) = pieces.next()
            {
                let at = offers.len() * limits.fragment_size;
                offers.push(match payload {
                    Some(bytes) => {
                        // SAFETY: the payload outlives its pins.
                        a.transport.pin(B, unsafe { Loan::new(&bytes[at..at + piece.len()]) }).unwrap()
                    }
                    None => {
                        let key =
                            fabric.pool(A).word(at - at % segment).load(std::sync::atomic::Ordering::Relaxed);
                        Location { address: at as u64, key, pinned: false }
                    }
                });
                // SAFETY: every read has finished when this returns.
                b.transport.start_read(A, offers[offers.len() - 1], unsafe { LoanMut::new(piece) }).unwrap();
            }
            b.poll();
            while let Some(outcome) = b.transport.finish_read(A, 0).unwrap() {
                assert_ne!(outcome, ReadOutcome::Stale);
                spend(
                    limits.fragment_size as f64
                        / if outcome == ReadOutcome::Copied { SUM_RATE } else { COPY_RATE },
                );
                payload.iter().for_each(|_| a.transport.unpin(offers[finished], true));
                finished += 1;
            }
        }
    }

    /// Of a 16 MiB message out of the log, as a share of the line's rate.
    fn rate(&mut self, payload: &[u8], into: &mut [u8]) -> f64 {
        self.fabric.pool(A).write(0, payload);
        into.fill(0);
        let began = spend(0.0);
        self.transfer(None, into);
        assert!(into == payload);
        8.0 * MESSAGE as f64 / (spend(0.0) - began) / self.devices[0].get("gigabits") as f64
    }
}

/// Each thread has its own devices.
fn in_a_new_world<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// Pins twelve bytes of A's for a reader, which needs no link yet. They recur, so a device that pages needs no stage.
fn pin(a: &mut End, reader: Rank, bytes: &'static [u8; 12]) -> Location {
    // SAFETY: the bytes are a constant.
    let loan = || unsafe { Loan::new(bytes) };
    let first = a.transport.pin(reader, loan()).unwrap();
    a.transport.unpin(first, true);
    a.transport.pin(reader, loan()).unwrap()
}

fn first_error(Pair { a, b, .. }: &mut Pair) -> String {
    let header = bytemuck::Zeroable::zeroed();
    let mut turn = || {
        assert!(a.born.elapsed() < dalsegno_tests::TIME_LIMIT, "no error comes");
        a.transport
            .send(B, &header, &[])
            .and(a.transport.poll(&mut a.inbox))
            .and(b.transport.poll(&mut b.inbox))
    };
    std::iter::repeat_with(&mut turn).find_map(Result::err).unwrap().to_string()
}
