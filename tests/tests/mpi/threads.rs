//! Threads that call MPI.

use dalsegno_tests::TRANSPORTS;
use dalsegno_tests::mpi::recovered;

use crate::case;

#[test]
fn a_rank_whose_threads_call_one_after_another_restarts_alone() {
    let run = recovered(case("turns.c", "one_after_another").under("run -n 3"), 1);
    assert_eq!(run.stdout.matches("passed").count(), 3);
}

#[test]
fn one_whose_threads_call_at_once_takes_the_whole_job_back() {
    for transport in TRANSPORTS {
        let run = case("turns.c", "at_once").under(&format!("run -n 3 --transport {transport}")).succeeded();
        assert_eq!(run.stdout.matches("passed").count(), 3);
        assert_eq!(run.json("report.json")["whole_job_rollbacks"], 1);
    }
}
