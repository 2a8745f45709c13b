//! `resume` and `replay` of a program without checkpoint calls.

use std::path::Path;
use std::process::Command;

use dalsegno_agent::check_snapshot;
use dalsegno_tests::mpi::{Builder, Program, output_of, project, source, system_library};
use dalsegno_tests::{Finished, Sandbox, Started, binary};
use rustix::process::Signal;

use crate::{SMALL_LOG, assert_same, await_clean_line_beyond, paused, ring, threaded};

const OPTIONS: &str = "run -n 2 --job-dir job --checkpoint-every 100ms";
const WORDS: &str = "300 8";

fn killed_at_a_line(run: Started) -> Sandbox {
    await_clean_line_beyond(&run, 40);
    run.kill_launcher().with_file("hurry", "")
}

fn undisturbed() -> Finished {
    threaded(WORDS).under("run -n 2").succeeded()
}

/// As an update would, so that no running process and no link sees it.
fn replace_with_another(path: &Path) {
    let (draft, permissions) = (path.with_extension("new"), path.metadata().unwrap().permissions());
    std::fs::write(&draft, [std::fs::read(path).unwrap(), b"later".into()].concat()).unwrap();
    std::fs::set_permissions(&draft, permissions).unwrap();
    std::fs::rename(draft, path).unwrap();
}

#[test]
fn the_stop_signal_stops_an_unchanged_program_at_a_line_and_nothing_is_done_twice() {
    let mut run = threaded(WORDS).start_in(paused(), "run -n 2 --job-dir job --stop-signal USR1");
    for stops in 1..=2 {
        dalsegno_tests::await_that("it gets on", || run.sandbox.read("steps-1").len() > 10 * stops);
        run.signal(Signal::USR1);
        let stopped = run.finish().failed(75, "the job is stopped at recovery line");
        std::fs::remove_file(stopped.sandbox.path("report.json")).unwrap();
        // The second time, the ranks reach each other in another way.
        run = stopped.sandbox.start(&format!("resume --transport {} job", ["tcp", "shm"][stops - 1]));
        run.await_words("resuming from recovery line");
        let steps = run.sandbox.read("steps-1").len();
        dalsegno_tests::await_that("it runs again", || run.sandbox.read("steps-1").len() > steps + 2);
    }
    run.sandbox.raise("hurry");
    assert_same(&run.finish().succeeded(), &undisturbed());
}

#[test]
fn hard_schedule_21_resume_meets_another_program_or_library() {
    let sandbox = paused();
    let (library, program) = (sandbox.path("libgomp.so.1"), sandbox.path("program"));
    std::fs::copy(system_library("libgomp.so.1"), &library).unwrap();
    std::fs::copy(threaded("").path(), &program).unwrap();
    let sandbox = sandbox.with_variable("LD_LIBRARY_PATH", library.parent().unwrap().to_str().unwrap());
    let mut sandbox = killed_at_a_line(Program::new(&program).with_words(WORDS).start_in(sandbox, OPTIONS));
    for (changed, code) in [(&program, 2), (&library, 125)] {
        let (original, files) =
            (std::fs::read(changed).unwrap(), [sandbox.read("sums-0"), sandbox.read("stdout")]);
        replace_with_another(changed);
        sandbox = sandbox
            .start("resume job")
            .finish()
            .failed(code, &format!("{} has changed", changed.display()))
            .sandbox;
        assert!(files == [sandbox.read("sums-0"), sandbox.read("stdout")]);
        // It has another time now, and the same bytes.
        std::fs::write(changed, original).unwrap();
    }
    assert_same(
        &sandbox.start("resume job").finish().failed(0, "resuming from recovery line"),
        &undisturbed(),
    );
}

#[test]
fn hard_schedule_21_a_changed_program_starts_over_only_if_that_is_allowed_and_says_so() {
    let (sandbox, source) = (paused(), source("faults/threaded.c"));
    let program = sandbox.path("program");
    std::fs::copy(Builder::Dalsegno.build(&source).path(), &program).unwrap();
    let sandbox = killed_at_a_line(Program::new(&program).with_words(WORDS).start_in(sandbox, OPTIONS));
    replace_with_another(&program);
    let run =
        sandbox.start("resume --allow-changed-program job").finish().failed(0, "snapshots are given up");
    assert_same(&run.failed(0, "resuming from the beginning"), &undisturbed());
}

#[test]
fn hard_schedule_21_an_image_needs_instructions_that_this_processor_lacks() {
    /// After the magic word and the length, in the first of the processor's feature words.
    const FEATURES_AT: usize = 17;
    let sandbox = killed_at_a_line(threaded(WORDS).start_in(paused(), OPTIONS));
    let line = sandbox.newest_line().unwrap();
    let image =
        sandbox.path(format!("job/lines/{}/{}", line.number, line.ranks[0].checkpoint_file().unwrap().0));
    check_snapshot(&image).unwrap();
    let mut bytes = std::fs::read(image).unwrap();
    bytes[FEATURES_AT] = 0xff;
    std::fs::write(sandbox.path("foreign"), bytes).unwrap();
    assert!(
        check_snapshot(&sandbox.path("foreign"))
            .unwrap_err()
            .to_string()
            .contains("another kind of processor")
    );
}

#[test]
fn hard_schedule_21_a_later_release_hands_over_to_the_one_that_the_job_has_kept() {
    let prefix = Sandbox::new();
    output_of(
        Command::new(project("deploy/install")).arg(binary("dalsegno-under-test")).arg(prefix.path("")),
    );
    let command = prefix.path("bin/dalsegno");
    let sandbox = killed_at_a_line(threaded(WORDS).start_by(&command, paused(), OPTIONS));
    for file in
        ["bin/dalsegno", "lib/dalsegno/lib/libdalsegno_mpi.so", "lib/dalsegno/lib/libdalsegno_journal.so"]
    {
        replace_with_another(&prefix.path(file));
    }
    let (kept, aside) = (sandbox.path("job/job-release/bin/dalsegno"), sandbox.path("aside"));
    std::fs::rename(&kept, &aside).unwrap();
    let sandbox =
        sandbox.start_program(&command, ["resume", "job"]).finish().failed(125, "whose copy is lost").sandbox;
    std::fs::rename(aside, kept).unwrap();
    let run = sandbox
        .start_program(&command, ["resume", "job"])
        .finish()
        .failed(0, "job-release/bin/dalsegno resumes it");
    assert_same(&run.failed(0, "resuming from recovery line"), &undisturbed());
}

#[test]
fn a_rank_is_replayed_alone_from_its_snapshot_and_changes_no_file() {
    let run = ring("300 128 -").under(&format!("run -n 2 --job-dir job --keep {SMALL_LOG}")).succeeded();
    let (own, file) = (
        run.stdout.lines().filter(|line| line.starts_with("1 ")).collect::<Vec<_>>().join("\n"),
        run.sandbox.read("plain-1"),
    );
    let replay = run.sandbox.start("replay job --rank 1 --from last").finish().failed(0, "from its snapshot");
    assert!(
        !replay.stdout.is_empty()
            && replay.stdout.len() < own.len()
            && own.ends_with(replay.stdout.trim_end())
    );
    assert!(replay.sandbox.read("plain-1") == file);
}
