//! A call that only one process can win has one winner, wherever a rank dies in it.

use std::time::Duration;

use dalsegno_examples::mix;
use dalsegno_tests::mpi::recovered;
use dalsegno_tests::running::is_alive;
use rustix::process::{Signal, kill_process};

use crate::case::{Case, await_in, sandbox};
use crate::processes::{process_of, stopped_process};

const CALLS: [&str; 6] = ["unlink", "rename", "mkdir", "link", "symlink", "create"];

fn another_rank_tries_while_it_stands_in_the_call(moment: &str) {
    for call in CALLS {
        let sandbox = sandbox().with_variable("WAIT", "1").with_variable(moment, &format!("0:{call}:1:stop"));
        let run = Case::of("claims.c", call).start(sandbox.with_file("stop", ""), "");
        let process = stopped_process(&run, "claims-c");
        run.sandbox.raise("flags/go");
        await_in(&run, "rank 1 has tried", || run.sandbox.path("flags/tried.1").exists());
        kill_process(process, Signal::KILL).unwrap();
        assert_eq!(recovered(run.finish(), 1).stdout, "done\n", "{call}");
    }
}

#[test]
fn a_rank_that_dies_before_its_claim_has_lost() {
    another_rank_tries_while_it_stands_in_the_call("_DALSEGNO_DIE_BEFORE");
}

#[test]
fn a_rank_that_dies_after_its_claim_has_won() {
    another_rank_tries_while_it_stands_in_the_call("_DALSEGNO_DIE_AFTER");
}

#[test]
fn ranks_are_killed_as_they_compete() {
    const KILLS: u64 = 20;
    for call in CALLS {
        let run = Case::of("claims.c", call).start(sandbox(), &format!("--max-restarts {KILLS}"));
        for draw in (0..KILLS).map(mix) {
            let victim = draw as usize % 3;
            // No rank gets through two batches while another is still being replayed.
            for rank in [0, 1, 2, 0, 1, 2] {
                let tried = run.sandbox.path(format!("flags/tried.{rank}"));
                let _ = std::fs::remove_dir(&tried);
                await_in(&run, "a batch is done", || tried.exists());
            }
            let process = process_of(&run, "claims-c", victim);
            std::thread::sleep(Duration::from_micros(draw >> 54));
            kill_process(process, Signal::KILL).unwrap();
            await_in(&run, "the rank died", || !is_alive(process));
        }
        run.sandbox.raise("stop");
        assert_eq!(recovered(run.finish(), KILLS).stdout, "done\n", "{call}");
    }
}
