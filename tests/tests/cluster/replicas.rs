//! Replicas of jobs whose logs are under pressure, which leave out what the receivers have consumed.

use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::*;

/// Each block has two ranks, so half of the messages stay within one.
fn start_heavy(nodes: usize, options: &str) -> Started {
    let program = Builder::Dalsegno.build(&source("faults/heavy.c"));
    let run = program.start_in(cluster(nodes), &format!("run --ppn 2 --log-memory 64MiB {options}"));
    run.await_flag("busy");
    run
}

fn stop(run: Started) -> Finished {
    std::fs::write(run.sandbox.path("stop"), "").unwrap();
    run.finish().succeeded()
}

#[test]
fn most_payloads_never_go_to_the_buddy() {
    let run = stop(start_heavy(2, "-n 4"));
    let total = |name| run.by_rank(name).iter().sum::<u64>();
    let each = |name| run.by_rank(name).into_iter();
    let images: u64 =
        each("snapshots").zip(each("peak_snapshot_bytes")).map(|(count, size)| count * size).sum();
    let (logged, replicated) = (total("logged_bytes"), total("replicated_bytes"));
    assert!(
        replicated > 0 && replicated.saturating_sub(images) < logged / 2,
        "{replicated} of {logged}, {images}"
    );
}

#[test]
fn only_the_replicas_connections_are_marked_as_bulk() {
    let run = start_heavy(2, "-n 4");
    let marks = |process: Pid| -> Vec<u8> {
        let handle = pidfd_open(process, PidfdFlags::empty()).unwrap();
        let numbers = std::fs::read_dir(format!("/proc/{}/fd", process.as_raw_pid())).unwrap().flatten();
        let numbers = numbers.map(|entry| entry.file_name().to_str().unwrap().parse().unwrap());
        let sockets = numbers.flat_map(|number| pidfd_getfd(&handle, number, PidfdGetfdFlags::empty()));
        sockets.flat_map(rustix::net::sockopt::ip_tos).collect()
    };
    let rank = run.sandbox.processes(1)[0];
    let agent = dalsegno_os::family::parent(rank).unwrap();
    await_that("the agent has a connection with the mark", || marks(agent).contains(&libc::IPTOS_THROUGHPUT));
    assert!(marks(agent).contains(&0), "carries and pulls go first too");
    assert_eq!(BTreeSet::from_iter(marks(rank)), [0].into());
    stop(run);
}

#[test]
fn a_receiver_dies_after_its_senders_node_and_then_its_own_node_is_lost() {
    let run = start_heavy(5, "-n 6 --spares 2");
    signal_node(&run, 0, Signal::KILL);
    await_words(&run, "stderr", PROTECTED, 1);
    kill_process(*run.sandbox.processes(2).last().unwrap(), Signal::KILL).unwrap();
    await_words(&run, "stderr", "rank 2 is back", 1);
    signal_node(&run, 1, Signal::KILL);
    await_words(&run, "stderr", PROTECTED, 2);
    assert_recovered(&stop(run), &[0, 1], &[1, 1, 2, 1, 0, 0]);
}
