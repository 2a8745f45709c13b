//! Finding a rank from outside. It cannot say who it is, as it is told its first process's id.

use dalsegno_tests::Started;
use dalsegno_tests::running::{about, is_alive};
use rustix::process::Pid;

use crate::case::await_in;

/// Waits until the rank has a process, of a program with that name.
pub fn process_of(run: &Started, name: &str, rank: usize) -> Pid {
    let variable = format!("DALSEGNO_RANK={rank}");
    let is_the_rank =
        |&pid: &Pid| is_alive(pid) && about(pid, "environ").split('\0').any(|it| it == variable);
    let mut found = None;
    await_in(run, "the rank had a process", || {
        // A new snapshot has the rank's name for a moment, and is younger.
        let candidates = run.sandbox.processes_named(name).into_iter().filter(is_the_rank);
        found = candidates.filter_map(|pid| Some((start_time(pid)?, pid.as_raw_pid()))).min();
        found.is_some()
    });
    Pid::from_raw(found.unwrap().1).unwrap()
}

/// Waits until rank 0 has stopped itself.
pub fn stopped_process(run: &Started, name: &str) -> Pid {
    let process = process_of(run, name, 0);
    await_in(run, "the rank stopped", || about(process, "stat").contains(") T "));
    process
}

fn start_time(pid: Pid) -> Option<u64> {
    about(pid, "stat").rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()
}
