//! The rate of reads, and the memory that they and the links take.

use super::*;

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
