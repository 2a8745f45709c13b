//! When the whole job goes back, its files and its output go back too.

use dalsegno_tests::running::flip_a_bit;
use dalsegno_tests::{Finished, Sandbox, Started, binary};
use rustix::fs::XattrFlags;

use crate::case::{Case, append, assert_same, await_in, program, sandbox};
use crate::folder::Folder;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Divergence,
    AgentDies,
    Resume,
}

fn with_lines(sandbox: Sandbox) -> Sandbox {
    // After a slow start-up, a round of snapshots would take the first line's number.
    sandbox.keeping_output().with_variable("LINES", "job/lines").with_variable("DALSEGNO_SNAPSHOTS", "off")
}

fn fickle() -> Sandbox {
    with_lines(sandbox()).with_variable("FICKLE", "1").with_variable("DIE", "1")
}

/// Rank 0 waits near the end. A simulation has four lines by then.
fn stalled(case: &Case, sandbox: Sandbox, options: &str) -> Started {
    let run =
        case.start(with_lines(sandbox).with_variable("STALL", "1"), &format!("--job-dir job {options}"));
    await_in(&run, "rank 0 stalled", || {
        ["flags/stalled", "job/job-description"].iter().all(|name| run.sandbox.path(name).exists())
    });
    run
}

pub fn killed(case: &Case) -> Sandbox {
    stalled(case, sandbox(), "").kill_launcher()
}

pub fn resume(sandbox: Sandbox, options: &str) -> Finished {
    sandbox.start(&format!("resume {options} job")).finish()
}

fn command() -> String {
    binary("dalsegno-under-test").display().to_string()
}

/// Returns the number of the line, and how many files were put back.
fn goes_back(case: &Case, way: Way, expected: &Finished) -> (Option<u64>, u64) {
    let run = match way {
        Way::Divergence => case.start(fickle(), "--job-dir job").finish(),
        Way::AgentDies => {
            let run = stalled(case, sandbox(), "");
            run.kill_agent();
            run.finish()
        }
        Way::Resume => resume(killed(case), "").failed(0, "resuming from"),
    };
    let (run, count) = (run.succeeded(), u64::from(way != Way::Resume));
    let report = run.json("report.json");
    assert_eq!(
        [run.rollbacks(), report["rollbacks"].as_array().unwrap().len() as u64],
        [count; 2],
        "{way:?}"
    );
    assert!(
        count == 0
            || report["rollbacks"][0]["cause"].as_str().is_some_and(|cause| run.stderr.contains(cause))
    );
    assert!(!run.stderr.contains("abandoned history"));
    assert_same(&run, expected);
    (report["rollbacks"][0]["line"].as_u64(), report["files_put_back"].as_u64().unwrap())
}

pub fn goes_back_in_each_way(case: &Case) -> [(Option<u64>, u64); 3] {
    let expected = case.undisturbed();
    [Way::Divergence, Way::AgentDies, Way::Resume].map(|way| goes_back(case, way, &expected))
}

macro_rules! go_back {
    ($file:literal: $($name:ident),* $(,)?) => {
        $(#[test]
        fn $name() {
            goes_back_in_each_way(&Case::of($file, stringify!($name)));
        })*
    };
}

go_back!("files.c":
    in_turns, backup, reader, own_restart_file, new_folder, first_time_only, reopened_stdout, buffered_appends, listings,
    working_folder, relative_to_a_folder, duplicates, truncations, copies_in_the_kernel, vectors, links_and_modes,
    file_times, temporary_names, errors, by_number,
);
go_back!("children.c": child_merges, written_to_a_child, forked, child_prints, child_writes_an_inherited_file);

fn simulation() -> Case {
    Case::of("simulation.c", "plain")
}

#[test]
fn a_simulation_goes_back_to_its_newest_line() {
    for name in ["plain", "with_helpers"] {
        let [diverged, lost, resumed] = goes_back_in_each_way(&Case::of("simulation.c", name));
        assert_eq!([diverged.0, lost.0], [Some(4); 2]);
        assert!([diverged.1, lost.1, resumed.1].iter().all(|&files| files > 10));
    }
}

#[test]
fn a_checkpoint_that_lacks_the_work_of_a_child_joins_no_line() {
    let cases = [
        ("filter_from_start_up", None),
        ("writer_from_start_up", None),
        ("child_across_a_checkpoint", Some(3)),
        ("child_of_a_thread", Some(3)),
        ("idle_child_that_ends", Some(1)),
        ("idle_child", Some(4)),
    ];
    for (name, line) in cases {
        let most = line.unwrap_or(0).to_string();
        let case = Case::of("simulation.c", name)
            .prepared(move |sandbox| sandbox.with_variable("MOST_LINES", &most));
        let expected = case.undisturbed();
        assert_eq!(expected.stderr.matches("joins no recovery line").count(), usize::from(line != Some(4)));
        let lines = [Way::Divergence, Way::AgentDies].map(|way| goes_back(&case, way, &expected).0);
        assert_eq!(lines, [line; 2], "{name}");
        goes_back(&case, Way::Resume, &expected);
    }
}

#[test]
fn a_rank_that_never_repeats_itself_is_killed_twenty_times() {
    let case = Case::of("simulation.c", "never_the_same");
    let run = case.start(sandbox().with_variable("KILLS", "1"), "--max-restarts 20").finish().succeeded();
    assert_eq!((run.restarts()[0], run.rollbacks()), (20, 20));
    assert_same(&run, &case.undisturbed());
}

#[test]
fn schedule_12_the_launcher_dies_while_files_are_being_put_back() {
    let (mut sandbox, mut deaths) = (killed(&simulation()), 0);
    let run = loop {
        match sandbox
            .start_program("env", ["_DALSEGNO_DIE_PUTTING_BACK=4", &command(), "resume", "job"])
            .finish()
        {
            run if run.code.is_none() => (sandbox, deaths) = (run.sandbox, deaths + 1),
            run => break run,
        }
    };
    assert!(deaths > 3, "{deaths}");
    assert_same(&run.succeeded(), &simulation().undisturbed());
}

#[test]
fn schedule_13_a_file_that_someone_else_has_changed_stops_the_resume_until_the_user_has_decided() {
    for restores_it in [true, false] {
        let sandbox = killed(&simulation());
        let as_left = sandbox.read("log");
        append(&sandbox, "log", "another job's\n");
        let (before, output) = (Folder::of(&sandbox), sandbox.read("stdout"));
        let words =
            format!("{} cannot be put back, as someone else has changed it", sandbox.path("log").display());
        let refused = resume(sandbox, "").failed(125, &words);
        Folder::of(&refused.sandbox).assert_untouched_since(&before);
        assert_eq!(refused.stdout, output);
        if restores_it {
            std::fs::write(refused.sandbox.path("log"), as_left).unwrap();
            assert_same(&resume(refused.sandbox, "").succeeded(), &simulation().undisturbed());
        } else {
            let run = resume(refused.sandbox, "--allow-changed-files").failed(0, "it is left as it is");
            assert!(run.sandbox.read("log").starts_with(&format!("{as_left}another job's\n")));
        }
    }
}

#[test]
fn a_rollback_stops_at_a_file_that_another_process_has_appended_to() {
    let case = Case::of("files.c", "in_turns");
    let run = stalled(&case, sandbox(), "");
    let names = std::fs::read_dir(run.sandbox.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let name = names.filter(|name| name.starts_with("dump")).min().unwrap();
    append(&run.sandbox, &name, "theirs\n");
    run.kill_agent();
    let run = run.finish().failed(125, &format!("{name} cannot be put back"));
    assert!(run.sandbox.read(&name).ends_with("theirs\n"));
    std::fs::remove_file(run.sandbox.path(&name)).unwrap();
    assert_same(&resume(run.sandbox, "").succeeded(), &case.undisturbed());
}

#[test]
fn schedule_15_a_change_that_cannot_be_undone_is_not_made() {
    let large = "x".repeat(32 << 20);
    let (case, with_large) = (Case::of("simulation.c", "in_place"), || sandbox().with_file("large", &large));
    let run = case
        .start(with_large(), "--job-dir job --log-disk 1MiB")
        .finish()
        .failed(125, "the undo log has used up --log-disk");
    assert!(run.sandbox.read("large").starts_with('\0') && run.sandbox.read("large").ends_with('x'));
    let run = run
        .sandbox
        .start("resume --allow-changed-program job -- true in_place")
        .finish()
        .failed(0, "1 file put back");
    assert!(run.sandbox.read("large") == large);

    let run = stalled(&case, with_large(), "--log-disk 1MiB --on-log-full unprotected");
    run.kill_agent();
    run.finish().failed(125, "large cannot be put back, as what it held could not be kept");
}

#[test]
fn schedule_16_the_files_go_back_to_the_line_before_a_damaged_one() {
    let sandbox = killed(&simulation());
    flip_a_bit(&sandbox.path("job/lines/4/manifest"));
    assert_same(&resume(sandbox, "").failed(0, "resuming from recovery line 3"), &simulation().undisturbed());
}

#[test]
fn a_program_that_goes_on_from_its_own_restart_files_keeps_them() {
    for words in ["--resume-command cat<restart job", "--allow-changed-program job -- cat restart"] {
        let sandbox = killed(&Case::of("files.c", "own_restart_file"));
        let restart = sandbox.read("restart");
        let run = sandbox.start(&format!("resume {words}")).finish().succeeded();
        assert!(!restart.is_empty() && run.stdout == restart.repeat(3), "{}", run.stdout);
    }
}

#[test]
fn a_resume_keeps_the_files_that_it_abandons_until_the_job_has_finished() {
    let case = Case::of("files.c", "own_restart_file");
    let sandbox = killed(&case);
    let restart = sandbox.read("restart");
    std::fs::remove_dir(sandbox.path("flags/stalled")).unwrap();
    let run = sandbox.start("resume job");
    run.await_flag("flags/stalled");
    let told = run.sandbox.read("stderr");
    let folder =
        told.split(" are kept in ").nth(1).unwrap().split(" until the job has finished").next().unwrap();
    let kept = format!("{folder}{}", run.sandbox.path("restart").display());
    assert!(!restart.is_empty() && std::fs::read_to_string(&kept).unwrap() == restart);
    assert_same(&resume(run.kill_launcher(), "").succeeded(), &case.undisturbed());
    assert!(!std::fs::exists(folder).unwrap());
}

#[test]
fn on_a_pipe_one_line_marks_where_the_abandoned_history_ends() {
    let built = program("simulation.c");
    let words =
        ["-c", r#""$0" run -n 3 --job-dir job "$1" plain | cat"#, &command(), built.path().to_str().unwrap()];
    let run = fickle().start_program("sh", words).finish().succeeded();
    assert_eq!((run.rollbacks(), run.stderr.matches("the abandoned history ends here").count()), (1, 1));
    assert_same(&run, &simulation().undisturbed());
}

#[test]
fn output_is_taken_back_from_each_ranks_file_and_with_labels() {
    let expected = simulation().undisturbed().stdout;
    for (options, label) in
        [("--output out.%t", ""), ("--label", "R: "), ("--prepend-rank --output out.%t", "[R] ")]
    {
        let stopped = || {
            let run = stalled(&simulation(), sandbox(), options);
            let printed = || {
                ["stdout", "out.0", "out.1", "out.2"]
                    .map(|name| std::fs::read_to_string(run.sandbox.path(name)).unwrap_or_default())
            };
            await_in(&run, "all had printed", || printed().concat().matches("step 44").count() == 3);
            run
        };
        let rolled_back = stopped();
        rolled_back.kill_agent();
        for run in [rolled_back.finish(), resume(stopped().kill_launcher(), "")] {
            let run = run.failed(0, "put back");
            assert!(!run.stderr.contains("abandoned history"));
            for rank in ["0", "1", "2"] {
                let (label, own) = (label.replace('R', rank), format!("{rank}: "));
                let text = if options.contains("%t") {
                    run.sandbox.read(&format!("out.{rank}"))
                } else {
                    run.stdout.clone()
                };
                let found = text
                    .lines()
                    .filter_map(|line| line.strip_prefix(&label))
                    .filter(|line| line.starts_with(&own));
                let wanted: Vec<_> = expected.lines().filter(|line| line.starts_with(&own)).collect();
                assert!(wanted.len() > 10 && found.eq(wanted), "{options}:\n{text}");
            }
        }
    }
}

#[test]
fn what_others_have_written_to_the_output_stays() {
    let mut expected = simulation().undisturbed();
    expected.stdout += "9: another's\n";
    let before_the_resume = killed(&simulation());
    append(&before_the_resume, "stdout", "9: another's\n");
    assert_same(&resume(before_the_resume, "").succeeded(), &expected);

    let run = stalled(&simulation(), sandbox(), "");
    await_in(&run, "all had printed", || run.sandbox.read("stdout").matches("step 44").count() == 3);
    append(&run.sandbox, "stdout", "9: another's\n");
    run.kill_agent();
    assert_same(&run.finish().failed(0, "the abandoned history ends here"), &expected);
}

#[test]
fn output_that_has_outlived_its_index_in_a_loss_of_power_is_marked_as_abandoned() {
    for lost_pieces in [0, 1] {
        let run = stalled(&simulation(), sandbox(), "");
        await_in(&run, "all had printed", || run.sandbox.read("stdout").matches("step 44").count() == 3);
        let sandbox = run.kill_launcher();
        let index = std::fs::File::options().write(true).open(sandbox.path("job/job-undo/output")).unwrap();
        index.set_len(index.metadata().unwrap().len() - 56 * lost_pieces).unwrap();
        index.set_modified(std::time::UNIX_EPOCH).unwrap();
        let run = resume(sandbox, "").succeeded();
        assert_eq!(run.stderr.matches("the abandoned history ends here").count() as u64, lost_pieces);
        assert_eq!(run.stdout.matches("step 44").count() > 3, lost_pieces > 0, "{}", run.stdout);
    }
}

#[test]
fn status_says_how_many_files_were_put_back() {
    let run = stalled(&simulation(), sandbox(), "--keep");
    run.kill_agent();
    let run = run.finish().succeeded();
    let count = run.json("report.json")["rollbacks"][0]["files_put_back"].as_u64().unwrap();
    assert!(count > 0 && !run.sandbox.path("job/job-undo").exists());
    let status = run.sandbox.start("status job").finish().succeeded();
    assert!(status.stdout.contains(&format!("1 rollback, {count} files put back")));
}

go_back!("undone.c": cleared_environment);
crate::case::survive!("undone.c": forks_after_a_child_was_killed);

#[test]
fn owners_and_extended_attributes_go_back() {
    let prepare = |sandbox: Sandbox| {
        ["marked", "gone"].into_iter().for_each(|name| std::fs::create_dir(sandbox.path(name)).unwrap());
        for (name, attribute) in
            [("parameters", "first"), ("marked", "first"), ("gone", "first"), ("gone", "second")]
        {
            rustix::fs::setxattr(sandbox.path(name), format!("user.{attribute}"), b"1", XattrFlags::empty())
                .unwrap();
        }
        let (own, others) = (rustix::process::getegid(), rustix::process::getgroups().unwrap());
        let other = others.into_iter().find(|&group| group != own).unwrap_or(own).as_raw();
        sandbox.with_variable("GROUP", &(other + u32::from(rustix::process::geteuid().is_root())).to_string())
    };
    goes_back_in_each_way(&Case::of("undone.c", "attributes").prepared(prepare));
}

#[test]
fn the_undo_log_takes_no_lock_away_and_adds_no_link_and_holds_no_thread_up() {
    for name in ["locked_for_both", "locked_for_writing", "counts_links"] {
        Case::of("undone.c", name).undisturbed();
    }
    let large = |sandbox: Sandbox| {
        let names = (0..20).flat_map(|number| [format!("a{number}"), format!("b{number}")]);
        names.fold(sandbox, |sandbox, name| sandbox.with_file(&name, &"x".repeat(1 << 20)))
    };
    let run = Case::of("undone.c", "two_threads_empty_large_files").prepared(large).undisturbed();
    assert_eq!(run.sandbox.read("a19") + &run.sandbox.read("b19"), "19\n19\n");
}

#[test]
fn a_mapping_counts_as_a_change_once_it_is_writable() {
    let sandbox = killed(&Case::of("undone.c", "mapped_for_reading"));
    std::fs::write(sandbox.path("parameters"), "7777\n").unwrap();
    assert_eq!(resume(sandbox, "").succeeded().sandbox.read("parameters"), "7777\n");
    let case = Case::of("undone.c", "made_writable");
    assert_eq!(goes_back(&case, Way::AgentDies, &case.undisturbed()), (None, 1));
}

#[test]
fn a_job_goes_back_to_the_beginning_if_its_files_never_were_as_at_its_only_line() {
    let case = Case::of("undone.c", "tangled");
    let run =
        resume(killed(&case), "").failed(0, "parameters cannot be put back, as one rank changed it before");
    assert_same(&run, &case.undisturbed());
}

#[test]
fn a_resume_into_a_pipe_marks_where_the_abandoned_history_ends() {
    let words = ["-c", r#""$0" resume job | cat"#, &command()];
    killed(&simulation()).start_program("sh", words).finish().failed(0, "the abandoned history ends here");
}
