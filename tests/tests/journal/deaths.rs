//! Deaths that no message tells of.

use dalsegno_tests::mpi::{Program, recovered};

use crate::case::{Case, Restart, assert_same, program, sandbox};

#[test]
fn a_rank_that_gets_further_in_its_files_keeps_its_restarts() {
    let case = Case::of("deaths.c", "while_writing");
    assert_same(&recovered(case.killed(Restart::Beginning), 6), &case.undisturbed());
}

#[test]
fn a_change_that_is_only_replayed_is_no_progress() {
    let run = Case::of("deaths.c", "at_the_same_line").killed(Restart::Beginning);
    assert_eq!(run.failed(137, "has used up its restarts").sandbox.read("lines"), "0\n");
}

#[test]
fn a_death_before_the_join_is_seen_whatever_the_wrapper_exits_with() {
    for status in ["0", "1", "$?"] {
        let script = Program::new("sh").with("-c").with(format!(r#""$@" || exit {status}"#)).with("sh");
        let case = Case::new(script.with(program("deaths.c").path()).with("before_joining"));
        assert_eq!(recovered(case.killed(Restart::Beginning), 1).stdout, "done\n", "{status}");
    }
}

#[test]
fn a_wrapper_that_ends_a_program_of_its_own_keeps_its_exit_status() {
    for status in [0, 3] {
        let script = format!(
            r#""$@" & until [ -d "$FLAGS/paused" ]; do sleep 0.01; done; rmdir "$FLAGS/paused"; kill $!; wait; exit {status}"#
        );
        let script = Program::new("sh").with("-c").with(script).with("sh");
        let program = script.with(program("deaths.c").path()).with("never_joining");
        program.start_in(sandbox(), "run -n 1 --").finish().failed(status, "");
    }
}
