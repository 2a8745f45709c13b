//! `replay`, `log show` and `--unrecorded`.

use dalsegno_tests::{Finished, Sandbox};

use crate::case::{Case, Restart};
use crate::folder::Folder;

const KEPT: &str = "--job-dir job --keep-all";

/// Runs `dalsegno WORDS JOB_DIR` from another folder, which must stay empty.
fn look(job: &Finished, words: &str) -> Finished {
    let elsewhere = Sandbox::new();
    let before = Folder::of(&elsewhere);
    let looked = elsewhere.start(&format!("{words} {}", job.sandbox.path("job").display())).finish();
    Folder::of(&looked.sandbox).assert_untouched_since(&before);
    looked.succeeded()
}

#[track_caller]
fn assert_replay_touches_nothing(job: &Finished) {
    let before = Folder::of(&job.sandbox);
    let replay = look(job, "replay --rank 0").failed(0, "as it did in the job");
    Folder::of(&job.sandbox).assert_untouched_since(&before);
    assert_eq!(replay.stdout, job.stdout);
}

#[test]
fn a_replay_touches_none_of_the_users_files() {
    assert_replay_touches_nothing(&Case::of("mixed.c", "").with_options(KEPT).undisturbed());
}

#[test]
fn a_replay_needs_neither_the_input_nor_the_results() {
    let job = Case::of("mixed.c", "").with_options(KEPT).undisturbed();
    std::fs::remove_file(job.sandbox.path("parameters")).unwrap();
    std::fs::remove_dir_all(job.sandbox.path("results")).unwrap();
    assert_replay_touches_nothing(&job);
}

#[test]
fn a_replay_goes_through_both_lives_of_a_rank_that_was_killed() {
    assert_replay_touches_nothing(&Case::of("mixed.c", "").with_options(KEPT).replayed(Restart::Beginning));
}

#[test]
fn the_events_name_the_files() {
    let job = Case::of("mixed.c", "").with_options(KEPT).undisturbed();
    let events = look(&job, "log show --events --rank 0").stdout;
    for name in ["parameters", "results/history", "results/draft", "results/frame.49"] {
        assert!(events.contains(name), "no event names {name}");
    }
}

#[test]
fn calls_under_an_unrecorded_folder_are_made_again_and_leave_no_record() {
    let case = Case::of("second_life.c", "notes")
        .prepared(|sandbox| sandbox.with_file("notes/unseen", ""))
        .with_options(&format!("{KEPT} --unrecorded flags --unrecorded notes"));
    let job = case.replayed(Restart::Beginning);
    let lines = ["notes/unseen", "notes-beside"].map(|name| job.sandbox.read(name).lines().count());
    assert_eq!(lines, [45 + 50, 50]);
    let events = look(&job, "log show --events --rank 0").stdout;
    assert!(events.contains("notes-beside") && !events.contains("unseen"));
}
