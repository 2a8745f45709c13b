//! Jobs on several nodes. `CLUSTER_SEEDS=FIRST-LAST` chooses the seeds.

mod fabrics;
mod journals;
mod leases;
mod losses;
mod replicas;
mod running;

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use dalsegno_examples::mix;
use dalsegno_tests::mpi::{Builder, source};
use dalsegno_tests::nodes::{SSH, agents, await_words, cluster, host, signal_node};
use dalsegno_tests::running::descriptors;
use dalsegno_tests::{Finished, Sandbox, Started, await_that, binary, dalsegno, seeds};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

const HEAT: &str = "SCENARIO heat --steps 4000 --width 512 --history history";
const FARM: &str = "SCENARIO farm --tasks 300";
const PROTECTED: &str = "every node's ranks have a copy on another again";

static UNDISTURBED: LazyLock<(String, String)> = LazyLock::new(|| {
    let run = dalsegno(&format!("run -n 4 {HEAT}")).succeeded();
    (run.sorted_lines().join("\n"), run.sandbox.read("history"))
});

fn has_ended(sandbox: &Sandbox, process: Pid) -> bool {
    let is_zombie = || sandbox.read(&format!("/proc/{}/stat", process.as_raw_nonzero())).contains(") Z ");
    is_zombie() || test_kill_process(process).is_err()
}

fn await_end(sandbox: &Sandbox, process: Pid) {
    await_that("the process is gone", || has_ended(sandbox, process));
}

fn start_heat(nodes: usize, options: &str) -> Started {
    let run = cluster(nodes).start(&format!("run -n 4 {options} {HEAT}"));
    await_words(&run, "stdout", "step   400", 1);
    run
}

#[track_caller]
fn assert_heat_is_right(run: &Finished) {
    assert_eq!((run.sorted_lines().join("\n"), run.sandbox.read("history")), *UNDISTURBED);
}

/// These nodes were lost, and their ranks alone started again.
#[track_caller]
fn assert_recovered(run: &Finished, lost: &[usize], restarts: &[u64]) {
    let report = run.json("report.json");
    assert_eq!(report["lost_nodes"], serde_json::json!(Vec::from_iter(lost.iter().copied().map(host))));
    assert_eq!([&report["whole_job_rollbacks"], &report["divergences"]], [0, 0]);
    assert_eq!(run.restarts(), restarts);
    for (rank, &restarts) in restarts.iter().enumerate() {
        assert!(run.sandbox.processes(rank).len() as u64 <= restarts + 1);
    }
}

fn went_on_from_checkpoints(run: &Finished) -> bool {
    let report = run.json("report.json");
    report["deaths"].as_array().unwrap().iter().all(|death| death["from_checkpoint"].is_u64())
}

/// Continues a stopped process even if the test fails, so that it can end.
struct Stopped(Pid);

impl Stopped {
    fn new(process: Pid) -> Self {
        kill_process(process, Signal::STOP).unwrap();
        Self(process)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

fn lose_with_buddy(run: &Started, node: usize, buddy: usize) {
    // The buddy must not hand its replica over between the two kills.
    let _buddy = Stopped::new(*agents(&run.sandbox, buddy).last().unwrap());
    [node, buddy].into_iter().for_each(|node| signal_node(run, node, Signal::KILL));
}
