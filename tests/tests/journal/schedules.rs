//! Orders of events that each break a plausible journal. Number 7 needs nodes, and is in cluster/journals.rs.

use dalsegno_tests::mpi::recovered;
use dalsegno_tests::{Finished, Sandbox};
use rustix::process::{Signal, kill_process};
use std::collections::BTreeSet;

use crate::case::{Case, Restart, append, assert_same, assert_went_back, sandbox};
use crate::limits::with_mesh;
use crate::processes::stopped_process;

const BEFORE: &str = "_DALSEGNO_DIE_BEFORE";
const AFTER: &str = "_DALSEGNO_DIE_AFTER";

fn dies_at_each_call(moment: &str) {
    let case = Case::of("once.c", "");
    let expected = case.undisturbed();
    // Every other rename finds its old name in use again.
    for call in ["rename:3", "rename:4", "append:3", "create:3", "mkdir:3", "unlink:3", "link:3", "symlink:3"]
    {
        println!("{moment} {call}");
        let run = case.start(sandbox().with_variable(moment, &format!("0:{call}")), "").finish();
        assert_same(&recovered(run, 1), &expected);
    }
}

#[test]
fn hard_schedule_01_a_rank_dies_between_an_effect_and_its_record() {
    dies_at_each_call(AFTER);
}

#[test]
fn hard_schedule_01_a_rank_dies_between_its_intent_and_the_effect() {
    dies_at_each_call(BEFORE);
}

/// The log, if another process appends while the rank stands at its append of "2".
fn log_after_a_doubtful_append(moment: &str, other: &str) -> String {
    let run = Case::of("once.c", "").start(sandbox().with_variable(moment, "0:append:3:stop"), "");
    let process = stopped_process(&run, "once-c");
    append(&run.sandbox, "log", other);
    kill_process(process, Signal::KILL).unwrap();
    recovered(run.finish(), 1).sandbox.read("log")
}

#[test]
fn hard_schedule_02_another_process_appends_beside_a_doubtful_append() {
    assert_eq!(log_after_a_doubtful_append(AFTER, "other\n"), "0\n1\n2\nother\n3\n4\n5\n");
    assert_eq!(log_after_a_doubtful_append(BEFORE, "other\n"), "0\n1\nother\n2\n3\n4\n5\n");
    assert_eq!(log_after_a_doubtful_append(BEFORE, "x\n"), "0\n1\nx\n2\n3\n4\n5\n");
}

#[test]
fn hard_schedule_02_another_process_appends_the_very_same_text() {
    for moment in [AFTER, BEFORE] {
        assert_eq!(log_after_a_doubtful_append(moment, "2\n"), "0\n1\n2\n2\n3\n4\n5\n", "{moment}");
    }
}

mod hard_schedule_03_an_open_file_has_lost_its_name {
    crate::case::survive!("reopened.c":
        scratch, unlinked, renamed, renamed_by_another_rank, folder_renamed, working_folder_renamed,
        input_replaced,
    );
}

/// Changes one byte, and neither the length nor the time.
fn overwrite_the_mesh(sandbox: &Sandbox) {
    use std::os::unix::fs::FileExt;
    let mesh = std::fs::File::options().write(true).open(sandbox.path("mesh.dat")).unwrap();
    let about = mesh.metadata().unwrap();
    mesh.write_all_at(&[1], about.len() / 2).unwrap();
    mesh.set_modified(about.modified().unwrap()).unwrap();
}

#[test]
fn hard_schedule_04_a_large_input_is_overwritten_before_the_replay() {
    let case = Case::of("large.c", "reads 1048576").prepared(with_mesh(128 << 20));
    let run = case.meanwhile(|run| overwrite_the_mesh(&run.sandbox)).killed(Restart::Beginning);
    assert_went_back(run, &["mesh.dat"]);
}

#[test]
fn hard_schedule_04_a_small_input_is_overwritten_before_the_replay() {
    let case = Case::of("large.c", "reads 512").prepared(with_mesh(1024));
    let run = case.meanwhile(|run| overwrite_the_mesh(&run.sandbox)).replayed(Restart::Beginning);
    assert_eq!(run.stdout, "total 1024\ndone\n");
}

#[test]
fn hard_schedule_05_a_rank_dies_with_file_locks() {
    Case::of("locks.c", "held_file_locks").survives();
}

#[test]
fn hard_schedule_05_a_snapshot_was_taken_under_locks_that_are_released() {
    Case::of("locks.c", "released_file_locks").survives();
}

#[test]
fn hard_schedule_06_a_file_from_start_up_is_written_past_a_checkpoint() {
    Case::of("reopened.c", "created_before_a_checkpoint").survives_from(&[Restart::Checkpoint]);
}

#[test]
fn hard_schedule_08_a_replayed_id_names_the_restarted_rank() {
    Case::of("signals.c", "own_id").survives();
}

/// Choosing a process's id takes a namespace of its own, and so root or user namespaces.
#[cfg(feature = "systems")]
#[test]
fn hard_schedule_08_a_stranger_has_the_replayed_id() {
    const SCRIPT: &str = r#"[ $$ = 1 ] || exit 90
"$@" & job=$!
until [ -e flags/paused ]; do kill -0 $job || exit 91; sleep .01; done
read -r id <flags/id
echo $((id - 1)) >/proc/sys/kernel/ns_last_pid
sleep 100 & stranger=$!
[ $stranger = "$id" ] || { echo "the stranger is $stranger and not $id" >&2; exit 92; }
touch flags/go
wait $job || exit
kill $stranger; wait $stranger
echo "the stranger ended with $?""#;
    use dalsegno_tests::binary;
    use dalsegno_tests::mpi::Program;

    let as_root = if rustix::process::geteuid().is_root() { "" } else { "--map-root-user" };
    let job = Program::new(binary("dalsegno-under-test")).with_words("run -n 3");
    let run = job.with(crate::case::program("signals.c").path()).with("own_id").start_by(
        "unshare",
        sandbox().with_file("script", SCRIPT).with_variable("DIE", "1"),
        &format!("{as_root} --pid --kill-child --mount-proc sh script"),
    );
    assert_eq!(recovered(run.finish(), 1).stdout, "done\nthe stranger ended with 143\n");
}

/// How often the output has each of these lines, once it is known to have every step's.
fn printed<const N: usize>(run: &Finished, lines: [&str; N]) -> [usize; N] {
    let count = |wanted: &str| run.stdout.lines().filter(|line| *line == wanted).count();
    for step in 0..50 {
        assert_eq!(count(&format!("step {step}")), 1, "step {step}:\n{}", run.stdout);
    }
    lines.map(count)
}

#[test]
fn hard_schedule_09_a_replay_prints_fewer_lines() {
    let run = Case::of("second_life.c", "fewer_lines").replayed(Restart::Beginning);
    assert_eq!(printed(&run, ["first", "first again", "done"]), [1; 3]);
}

/// The output is that of one life, and no later line is lost.
#[test]
fn hard_schedule_09_a_replay_prints_other_or_more_lines() {
    for name in ["other_lines", "more_lines"] {
        let run = Case::of("second_life.c", name).killed(Restart::Beginning);
        assert_eq!(printed(&run, ["first", "second", "done"]), [0, 1, 1]);
        assert_went_back(run, &["rank 0", "printed other text"]);

        let case = Case::of("second_life.c", name).with_options("--on-divergence ignore");
        let run = case.replayed(Restart::Beginning).failed(0, "its first version stands");
        assert_eq!(printed(&run, ["first", "second", "done"]), [usize::from(name == "other_lines"), 0, 1]);
    }
}

#[test]
fn printed_numbers_are_those_of_one_life() {
    for restart in [Restart::Beginning, Restart::Snapshot] {
        let run = Case::of("second_life.c", "other_numbers").killed(restart);
        let numbers =
            |word| run.stdout.lines().filter_map(move |line| line.strip_prefix(word)?.parse::<u64>().ok());
        assert_eq!((numbers("term ").count(), numbers("term ").sum()), (50, 1226), "{}", run.stdout);
        assert_eq!(numbers("sum ").collect::<Vec<_>>(), [1226]);
        assert!(
            run.stderr.contains("now: term 41") && !run.stderr.contains("first version"),
            "{}",
            run.stderr
        );
        assert_went_back(run, &["rank 0", "printed other text"]);
    }
}

#[test]
fn lines_that_threads_print_in_another_order_appear_once() {
    for restart in [Restart::Beginning, Restart::Snapshot] {
        let run = Case::of("second_life.c", "racing_threads").killed(restart).succeeded();
        let lines: BTreeSet<_> = run.stdout.lines().collect();
        assert_eq!((lines.len(), run.stdout.lines().count()), (101, 101), "{}", run.stdout);
    }
}

fn goes_back(name: &str, cause: &str) {
    let case = Case::of("unrepeatable.c", name);
    case.undisturbed();
    assert_went_back(case.killed(Restart::Beginning), &["cannot be replayed alone", cause]);
}

#[test]
fn hard_schedule_10_a_rank_dies_while_its_child_runs() {
    goes_back("running_child", "child");
}

#[test]
fn hard_schedule_10_a_rank_dies_while_another_thread_writes() {
    goes_back("writing_thread", "another thread");
}

#[test]
fn hard_schedule_10_a_rank_dies_with_a_shared_mapping() {
    goes_back("shared_mapping", "shared mapping");
}

#[test]
fn hard_schedule_10_a_checkpoint_makes_a_rank_repeatable_again() {
    Case::of("unrepeatable.c", "mapping_gone_before_a_checkpoint").survives_from(&[Restart::Checkpoint]);
}
