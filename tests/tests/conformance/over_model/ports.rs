//! Choosing a port, and addressing a peer on it.

use super::*;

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
