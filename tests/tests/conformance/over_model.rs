//! The verbs transport on a model of a device, which keeps simulated time and fails as it is told.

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

#[test]
fn large_messages_move_at_nine_tenths_of_the_lines_rate() {
    for paging in [0, 1] {
        in_a_new_world(|| {
            let mut pair = Pair::timed(Tuning::default(), true, |device| device.set("has_paging", paging));
            let (payload, device) = (crate::payload(0, MESSAGE), pair.devices[1]);
            let [mut first, mut second] = [(); 2].map(|()| vec![0; MESSAGE]);
            // This makes the stages.
            pair.rate(&payload, &mut first);
            let fragments = (MESSAGE / pair.fabric.limits.fragment_size) as i64;
            for (buffer, prefetches, is_staged) in [
                ("a new buffer each time", 0, true),
                ("a buffer's second use", paging * fragments, paging == 0),
                ("its later uses", 0, paging == 0),
            ] {
                let before = counts(&pair.b);
                device.set("prefetches", 0);
                let rate = pair.rate(&payload, &mut second);
                println!(
                    "simulated, at 100 Gb/s, with paging {paging}, {buffer}: {rate:.3} of the line's rate"
                );
                let after = counts(&pair.b);
                assert_eq!(
                    (device.get("prefetches"), after.staged_bytes > before.staged_bytes),
                    (prefetches, is_staged)
                );
                assert_eq!(after.registrations - before.registrations, u64::from(prefetches > 0));
                assert!(prefetches > 0 || (0.9..=1.0).contains(&rate), "{rate}");
            }
            assert_eq!([device.get("fences"), device.get("private_pins")], [0, 0]);
        });
    }
}

#[test]
fn the_reads_in_flight_reach_the_depth_within_both_devices_limits() {
    for (depth, limits, expected) in
        [(1, [16, 16], 1), (8, [16, 16], 8), (8, [2, 16], 2), (64, [128, 128], 64)]
    {
        in_a_new_world(|| {
            let tuning = Tuning { depth: Some(depth), ..Tuning::default() };
            let prepare = |device: Device, index: usize| {
                device.set("latency", LATENCY).set("most_reads", limits[index])
            };
            let mut pair = Pair::new(tuning, true, Wishes::default(), prepare).exchange();
            // The first makes the stages, which takes longer than a read.
            (0..2).for_each(|_| pair.transfer(None, &mut vec![0; MESSAGE]));
            assert_eq!(
                (counts(&pair.b).peak_reads_in_flight, pair.devices[1].get("peak_reads")),
                (expected, expected as i64)
            );
        });
    }
}

#[test]
fn the_programs_memory_is_never_pinned_and_a_warm_transfer_registers_nothing() {
    for paging in [0, 1] {
        in_a_new_world(|| {
            let mut pair = Pair::timed(Tuning::default(), false, |device| device.set("has_paging", paging));
            let (payload, mut buffer) =
                ((0..MESSAGE).map(|at| (at % 251) as u8).collect::<Vec<_>>(), vec![0; MESSAGE]);
            // The first makes the stages, and the second registers for paging.
            let earlier = vec![1; MESSAGE];
            (0..2).for_each(|_| pair.transfer(Some(&earlier), &mut buffer));
            let before = pair.devices.map(|device| device.get("registrations"));
            for _ in 0..2 {
                buffer.fill(0);
                pair.transfer(Some(&payload), &mut buffer);
                assert!(buffer == payload);
            }
            assert_eq!(pair.devices.map(|device| device.get("registrations")), before);
            assert_eq!(pair.devices.map(|device| device.get("private_pins")), [0, 0]);
        });
    }
}

#[test]
fn a_segment_that_is_recycled_while_its_bytes_are_on_their_way_is_noticed() {
    let mut pair = Pair::timed(Tuning::default(), true, |device| device);
    let (log, mut buffer) = (pair.fabric.pool(A), vec![0; 100_000]);
    log.write(0, &5u64.to_ne_bytes());
    // SAFETY: the read has finished when the buffer goes.
    let into = unsafe { LoanMut::new(&mut buffer) };
    pair.b.transport.start_read(A, Location { address: 64, key: 5, pinned: false }, into).unwrap();
    log.write(0, &6u64.to_ne_bytes());
    let outcome = std::iter::repeat_with(|| (pair.b.poll(), pair.b.transport.finish_read(A, 0).unwrap()).1)
        .flatten()
        .next();
    assert_eq!(outcome, Some(ReadOutcome::Stale));
}

#[test]
fn a_thousand_peers_fit_in_80_mib_and_busy_ones_get_wide_windows() {
    const PEERS: usize = 1000;
    dalsegno_os::limits::make_room();
    device("model0");
    let wishes = Wishes { fast_path: Some(true), ..Wishes::default() };
    let fabric = Fabric::on_devices(&["model0"; PEERS + 1], wishes, Tuning::default(), true, 1 << 20);
    let (mut hub, mut peers) = (End::new(&fabric, A, 0), Vec::new());
    for rank in Rank::all(PEERS + 1).skip(1) {
        let mut peer = End::new(&fabric, rank, 0);
        peer.send(A, 0, 12_000, &mut hub);
        hub.collect(1, &mut peer);
        peers.push(peer);
    }
    let mut window_after_a_burst = |peer: &mut End| {
        (0..64).for_each(|number| peer.send(A, number, 100, &mut hub));
        hub.collect(64, peer);
        peer.poll();
        let window = (0..).take_while(|&number| peer.try_send(A, number, 100)).count();
        hub.collect(window, peer);
        window
    };
    let windows: Vec<_> = peers.iter_mut().rev().take(40).map(&mut window_after_a_burst).collect();
    assert!(windows[..32].iter().all(|&window| window > 16) && windows[32..] == [2; 8], "{windows:?}");
    // Each has a read going at once.
    let mut buffers = vec![vec![0; 1000]; PEERS];
    for (rank, buffer) in Rank::all(PEERS + 1).skip(1).zip(&mut buffers) {
        // SAFETY: the reads have finished when the buffers go.
        hub.transport
            .start_read(rank, Location { address: 64, key: 0, pinned: false }, unsafe {
                LoanMut::new(buffer)
            })
            .unwrap();
    }
    for rank in Rank::all(PEERS + 1).skip(1) {
        let outcome = std::iter::repeat_with(|| (hub.poll(), hub.transport.finish_read(rank, 0).unwrap()).1)
            .flatten()
            .next();
        assert!(matches!(outcome, Some(ReadOutcome::Summed(_))));
    }
    let (pinned, budget) = (
        counts(&hub).peak_pinned_bytes - fabric.geometry.pool_size(),
        verbs::buffer_bytes(&fabric.limits, PEERS),
    );
    assert!(pinned <= budget && budget <= 80 << 20 && fabric.warnings().is_empty(), "{pinned} of {budget}");
}

#[test]
fn a_link_is_not_widened_while_all_its_messages_of_credits_are_unread() {
    // The first 16 links are wide from the start, and the next 32 can become so.
    const PEERS: usize = 49;
    dalsegno_os::limits::make_room();
    device("model0");
    let wishes = Wishes { fast_path: Some(false), ..Wishes::default() };
    let fabric = Fabric::on_devices(&["model0"; PEERS + 1], wishes, Tuning::default(), true, 1 << 20);
    let (mut hub, mut peers) = (End::new(&fabric, A, 0), Vec::new());
    for rank in Rank::all(PEERS + 1).skip(1) {
        let mut peer = End::new(&fabric, rank, 0);
        (0..40).for_each(|number| peer.send(A, number, 8, &mut hub));
        hub.collect(40, &mut peer);
        peers.push(peer);
    }
    let mut late = peers.pop().unwrap();
    let mut window = |hub: &mut End| {
        while hub.poll() | late.poll() {}
        (0..).take_while(|&number| late.try_send(A, number, 8)).count()
    };
    assert_eq!(window(&mut hub), 2);
    // A window of frames, and a message of credits for each of those two, take all of the peer's receives.
    assert!((0..32).all(|number| hub.try_send(Rank(PEERS as u32), number, 8)));
    hub.poll();
    hub.transport.restarted(B, Incarnation(1));
    // This makes the hub look at the link again, now that a wide one has gone. The model aborts at a third message.
    while hub.poll() {}
    assert_eq!(window(&mut hub), 2);
    assert!(window(&mut hub) > 16);
}

/// Pins twelve bytes of A's for a reader, which needs no link yet. They recur, so a device that pages needs no stage.
fn pin(a: &mut End, reader: Rank, bytes: &'static [u8; 12]) -> Location {
    // SAFETY: the bytes are a constant.
    let loan = || unsafe { Loan::new(bytes) };
    let first = a.transport.pin(reader, loan()).unwrap();
    a.transport.unpin(first, true);
    a.transport.pin(reader, loan()).unwrap()
}

#[test]
fn stages_for_ever_larger_pieces_stay_within_the_budget() {
    const LARGEST: usize = 200_000;
    let tuning = Tuning { fragment_size: Some(FragmentSize::Bytes(LARGEST)), ..Tuning::default() };
    let mut pair = Pair::timed(tuning, false, |device| device);
    let (limits, before, bytes) = (pair.fabric.limits, counts(&pair.a).pinned_bytes, vec![0; LARGEST]);
    for len in (0..5).rev().map(|halvings| LARGEST >> halvings) {
        // SAFETY: the bytes outlive their pins.
        let pin = |_| pair.a.transport.pin(B, unsafe { Loan::new(&bytes[..len]) }).unwrap();
        let offers: Vec<_> = (0..limits.depth).map(pin).collect();
        offers.into_iter().for_each(|offer| pair.a.transport.unpin(offer, true));
    }
    assert_eq!(counts(&pair.a).peak_pinned_bytes - before, verbs::offered_bytes(&limits, 1));
}

#[test]
fn a_piece_that_a_dead_rank_never_read_costs_no_other_reader_its_key() {
    for paging in [false, true] {
        in_a_new_world(|| {
            let fabric = crate::plain(Way::Model { fast_path: false, paging });
            let (mut a, mut b) = (End::new(&fabric, A, 0), End::new(&fabric, B, 0));
            a.send(B, 0, 0, &mut b);
            b.collect(1, &mut a);
            let (wanted, unread) = (pin(&mut a, B, b"pinned bytes"), pin(&mut a, C, b"unread bytes"));
            let registrations = counts(&a).registrations;
            a.transport.restarted(C, Incarnation(1));
            a.transport.unpin(unread, false);
            pin(&mut a, C, b"second offer");
            assert_eq!(read(&mut b, &mut a, wanted), Some(Some(*b"pinned bytes")));
            assert_eq!(counts(&a).registrations, registrations);
        });
    }
}

#[test]
fn a_withdrawn_piece_cannot_be_read_once_another_has_taken_its_place() {
    for paging in [0, 1] {
        in_a_new_world(|| {
            let mut pair = Pair::timed(Tuning::default(), false, |device| device.set("has_paging", paging));
            let withdrawn = pin(&mut pair.a, B, b"pinned bytes");
            pair.a.transport.unpin(withdrawn, false);
            let next = pin(&mut pair.a, B, b"second offer");
            assert_eq!(read(&mut pair.b, &mut pair.a, next), Some(Some(*b"second offer")));
            assert_eq!(read(&mut pair.b, &mut pair.a, withdrawn), Some(None));
        });
    }
}

#[test]
fn ranks_stay_on_one_rail_where_nothing_says_that_the_rails_meet() {
    let devices = [0, 1].map(|rail| device(&format!("model{rail}")).set("rail", rail));
    let fabric = Fabric::on_devices(&[""; 2], Wishes::default(), Tuning::default(), true, 1 << 20);
    let pair = Pair { a: End::new(&fabric, A, 0), b: End::new(&fabric, B, 0), devices, fabric };
    let (pair, over_verbs) = pair.exchanges_over_verbs();
    assert!(over_verbs && pair.fabric.warnings().is_empty() && devices[1].get("registrations") == 0);
}

#[test]
fn a_virtual_infiniband_port_gets_the_route_header_that_it_demands() {
    for are_virtual in [[1, 0], [0, 1]] {
        in_a_new_world(|| {
            let prepare = |device: Device, index: usize| device.set("is_virtual", are_virtual[index]);
            assert!(Pair::new(Tuning::default(), true, Wishes::default(), prepare).exchanges_over_verbs().1);
        });
    }
}

#[test]
fn a_roce_port_is_back_only_once_it_has_its_address_again() {
    let sysfs = Sandbox::new().with_file("ports/1/gid_attrs/types/0", "RoCE v2\n");
    let devices = ["model0", "model1"].map(|name| Device::add(name, &sysfs.path("")).set("is_roce", 1));
    let wishes = Wishes { is_required: true, ..Wishes::default() };
    let fabric = Fabric::on_devices(&["model0", "model1"], wishes, Tuning::default(), true, 1 << 20);
    let mut pair =
        Pair { a: End::new(&fabric, A, 0), b: End::new(&fabric, B, 0), devices, fabric }.exchange();
    devices[0].set("is_down", 1).set("lacks_address", 1).raise(Event::PortError);
    pair.settle();
    devices[0].set("is_down", 0).raise(Event::PortActive);
    let (pair, over_verbs) = pair.exchanges_over_verbs();
    assert!(!over_verbs && pair.fabric.warnings()[1].contains("has lost its address"));
    devices[0].set("lacks_address", 0).raise(Event::GidChange);
    let (pair, over_verbs) = pair.exchanges_over_verbs();
    assert!(over_verbs && pair.fabric.warnings()[2].ends_with("is back"));
}

#[test]
fn a_roce_port_keeps_the_kind_of_address_that_its_peers_have_when_it_gains_a_better() {
    let sysfs = Sandbox::new()
        .with_file("ports/1/gid_attrs/types/0", "RoCE v2\n")
        .with_file("ports/1/gid_attrs/types/1", "RoCE v2\n");
    let devices = ["model0", "model1"].map(|name| Device::add(name, &sysfs.path("")).set("is_roce", 1));
    let fabric =
        Fabric::on_devices(&["model0", "model1"], Wishes::default(), Tuning::default(), true, 1 << 20);
    devices[0].set("has_ipv4", 1);
    assert_eq!(verbs::probe(&Wishes::default()).unwrap()[0].path.gid_index, 1);
    let pair = Pair { a: End::new(&fabric, A, 0), b: End::new(&fabric, B, 0), devices, fabric };
    let (pair, over_verbs) = pair.exchanges_over_verbs();
    assert!(over_verbs && pair.fabric.warnings().is_empty());
}

/// Runs the calling test again in a process that has these variables. Returns whether this is that process.
fn is_rerun_with(variables: &[(&str, &str)]) -> bool {
    if variables.iter().all(|(name, value)| std::env::var(name).as_deref() == Ok(value)) {
        return true;
    }
    let sandbox =
        variables.iter().fold(Sandbox::new(), |sandbox, (name, value)| sandbox.with_variable(name, value));
    let test = std::thread::current();
    let run =
        sandbox.start_program(std::env::current_exe().unwrap(), ["--exact", test.name().unwrap()]).finish();
    assert!(run.stdout.contains("ok. 1 passed"), "{}{}", run.stdout, run.stderr);
    false
}

#[test]
fn a_link_on_an_old_libibverbs_carries_frames_and_reads() {
    if !is_rerun_with(&[(WANTS_OLD, "1")]) {
        return;
    }
    let (mut pair, over_verbs) =
        Pair::timed(Tuning::default(), false, |device| device.set("has_paging", 1)).exchanges_over_verbs();
    assert!(verbs::probe(&Wishes::default()).unwrap().iter().all(|port| !port.paging && !port.fast_path));
    let location = pin(&mut pair.a, B, b"pinned bytes");
    assert_eq!(read(&mut pair.b, &mut pair.a, location), Some(Some(*b"pinned bytes")));
    assert!(over_verbs && counts(&pair.b).peak_reads_in_flight == 1 && pair.fabric.warnings().is_empty());
}

#[test]
fn the_tests_for_a_real_device_take_the_port_that_its_owner_has_chosen() {
    if !is_rerun_with(&[("DALSEGNO_RDMA_DEVICE", "slow"), ("DALSEGNO_RDMA_PARTITION", "0x8042")]) {
        return;
    }
    let devices = [device("fast"), device("slow").set("gigabits", 25).set("key_1", 0x8042)];
    let fabric =
        crate::plain(Way::Verbs { connect: verbs::Connect::Verbs, fast_path: false, from_program: false });
    Pair { a: End::new(&fabric, A, 0), b: End::new(&fabric, B, 0), devices, fabric }.exchange();
    assert_eq!(devices.map(|device| device.get("partition")), [0, 0x8042]);
    let job = port::sandbox().start_program("printenv", ["DALSEGNO_RDMA_DEVICE"]).finish();
    assert_eq!(job.stdout, "slow\n");
}

#[test]
fn refused_registrations_end_in_tcp_or_in_an_error_that_names_the_limit() {
    // The first link takes the log, the slots to send from and those to receive in.
    for (refuser, left) in [0, 1].into_iter().flat_map(|refuser| (0..3).map(move |left| (refuser, left))) {
        in_a_new_world(|| {
            let pair = Pair::plain(true);
            pair.devices[refuser].set("registrations_left", left);
            let (pair, over_verbs) = pair.exchanges_over_verbs();
            pair.assert_warned_once("if the memlock limit is the cause");
            assert!(!over_verbs && pair.a.inbox.lost.is_empty() && pair.b.inbox.lost.is_empty());
        });
    }
    let required = Wishes { is_required: true, ..Wishes::default() };
    let mut pair = Pair::new(Tuning::default(), true, required, |device, _| device);
    pair.devices[0].set("registrations_left", 0);
    assert!(first_error(&mut pair).contains("cannot pin memory for RDMA (Cannot allocate memory"));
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

#[test]
fn a_stage_that_is_refused_makes_its_read_stale() {
    let mut pair = Pair::plain(true).exchange();
    pair.devices[1].set("registrations_left", 0);
    assert_eq!(read(&mut pair.b, &mut pair.a, Location { address: 64, key: 0, pinned: false }), Some(None));
    pair.exchange().assert_warned_once("cannot pin memory");
}

#[test]
fn ranks_that_cannot_reach_each_other_lose_no_frame_and_read_over_tcp() {
    let pair = Pair::new(Tuning::default(), false, Wishes::default(), |device, _| device.set("is_cut", 1));
    let (mut pair, over_verbs) = pair.exchanges_over_verbs();
    pair.assert_warned_once("transport retry counter exceeded");
    assert!(!over_verbs && pair.a.inbox.lost.is_empty() && pair.b.inbox.lost.is_empty());
    // SAFETY: the bytes are a constant.
    let location = pair.a.transport.pin(B, unsafe { Loan::new(b"pinned bytes") }).unwrap();
    assert_eq!(read(&mut pair.b, &mut pair.a, location), Some(Some(*b"pinned bytes")));
    pair.a.transport.unpin(location, false);
    assert_eq!(read(&mut pair.b, &mut pair.a, location), Some(None));
}

#[test]
fn a_port_that_goes_down_is_named_and_bridged_by_tcp_until_it_is_back() {
    for (faulty, is_required) in [(0, false), (1, true)] {
        in_a_new_world(|| {
            let wishes = Wishes { is_required, ..Wishes::default() };
            let pair = Pair::new(Tuning::default(), true, wishes, |device, _| device).exchange();
            pair.devices[faulty].set("is_down", 1).raise(Event::PortError);
            let (pair, over_verbs) = pair.exchanges_over_verbs();
            pair.assert_warned_once(&format!("ranks use tcp while port 1 of model{faulty} on "));
            assert!(!over_verbs && pair.a.inbox.lost == [B] && pair.b.inbox.lost == [A]);
            pair.devices[faulty].set("is_down", 0).raise(Event::PortActive);
            let (pair, over_verbs) = pair.exchanges_over_verbs();
            assert!(over_verbs && pair.fabric.warnings()[1].ends_with("is back"));
        });
    }
}

#[test]
fn a_short_outage_that_one_rank_sleeps_through_ends_on_verbs() {
    let mut pair = Pair::plain(true).exchange();
    for (is_down, event) in [(1, Event::PortError), (0, Event::PortActive)] {
        pair.devices[0].set("is_down", is_down).raise(event);
        pair.a.transport.prepare_to_sleep().unwrap();
        while pair.a.poll() {}
    }
    let (pair, over_verbs) = pair.exchanges_over_verbs();
    assert!(over_verbs && pair.fabric.warnings().len() == 2);
}

#[test]
fn each_failure_of_a_device_is_named_and_recovered_from() {
    let cases = [
        (Event::QueuePairFatal, "has failed with a catastrophic error, so its link is opened again", true),
        (Event::CompletionQueueError, "has overrun, so its links are opened again", true),
        (Event::LidChange, "has another address or partition", true),
        (Event::DeviceFatal, "ranks use tcp, as model", false),
    ];
    for ((event, words, recovers_verbs), faulty) in cases.into_iter().flat_map(|case| [(case, 0), (case, 1)])
    {
        in_a_new_world(|| {
            let pair = Pair::plain(true).exchange();
            match event {
                Event::LidChange => pair.devices[faulty].set("lid", 0xbfff + 1),
                Event::DeviceFatal => pair.devices[faulty].set("has_failed", 1),
                _ => pair.devices[faulty],
            }
            .raise(event);
            let (pair, over_verbs) = pair.exchanges_over_verbs();
            pair.assert_warned_once(words);
            assert_eq!(
                (over_verbs, &pair.a.inbox.lost, &pair.b.inbox.lost),
                (recovers_verbs, &vec![B], &vec![A])
            );
        });
    }
}

#[test]
fn a_partition_is_found_wherever_it_stands_in_the_table() {
    // A limited member of the default partition, and then a table without that.
    for tables in [[[0x7fff, 0x8042]; 2], [[0, 0x8042], [0x8042, 0]]] {
        in_a_new_world(|| {
            let prepare = |device: Device, index: usize| {
                device.set("key_0", tables[index][0]).set("key_1", tables[index][1])
            };
            let (pair, over_verbs) =
                Pair::new(Tuning::default(), true, Wishes::default(), prepare).exchanges_over_verbs();
            assert!(over_verbs && pair.devices.map(|device| device.get("partition")) == [0x8042; 2]);
        });
    }
    let required = Wishes { is_required: true, ..Wishes::default() };
    let mut pair = Pair::new(Tuning::default(), true, required, |device, index| {
        device.set("key_0", 0x8001 + index as i64)
    });
    assert!(first_error(&mut pair).contains("the ports are in partitions 0x0001 and 0x0002"));
    let wishes = Wishes { device: Some("model0".into()), partition: Some(0x7fff), ..Wishes::default() };
    assert!(
        verbs::probe(&wishes)
            .unwrap_err()
            .reason
            .ends_with("is not in partition 0x7fff; --rdma-partition can be 0x0001")
    );
}

#[test]
fn packets_have_the_usual_traffic_class_unless_another_is_given() {
    let sysfs = Sandbox::new().with_file("ports/1/gid_attrs/types/0", "RoCE v2\n");
    let given = Wishes { service_level: 3, traffic_class: Some(162), ..Wishes::default() };
    for (is_roce, wishes, expected) in
        [(1, Wishes::default(), [0, 106]), (0, Wishes::default(), [0, 0]), (1, given, [3, 162])]
    {
        in_a_new_world(|| {
            let device = Device::add("model0", &sysfs.path("")).set("is_roce", is_roce);
            let fabric = Fabric::on_devices(&["model0"; 2], wishes, Tuning::default(), true, 1 << 20);
            device.set("service_level", -1).set("traffic_class", -1);
            Pair { a: End::new(&fabric, A, 0), b: End::new(&fabric, B, 0), devices: [device; 2], fabric }
                .exchange();
            assert_eq!([device.get("service_level"), device.get("traffic_class")], expected);
        });
    }
}

#[test]
fn the_fastest_port_comes_first_and_a_device_without_connections_is_named_as_such() {
    device("a_management").set("gigabits", 25);
    device("b_down").set("is_down", 1);
    device("c_datagrams").set("transport", 4);
    device("d_fast");
    let found = verbs::probe(&Wishes::default()).unwrap();
    assert!(
        found
            .iter()
            .map(|port| (port.device.as_str(), port.megabits))
            .eq([("d_fast", 100_000), ("a_management", 25_000)])
    );
    let why = verbs::probe(&Wishes { device: Some("c_datagrams".into()), ..Wishes::default() }).unwrap_err();
    assert!(why.has_device && why.reason.starts_with("c_datagrams has no reliable connections"));
}
