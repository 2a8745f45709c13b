//! Devices and ports that fail.

use super::*;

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
