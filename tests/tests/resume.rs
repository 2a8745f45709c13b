//! `dalsegno resume`, after kills of the whole job and after its stop signal. `RESUME_SEEDS=FIRST-LAST`
//! chooses the seeds.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use dalsegno_examples::mix;
use dalsegno_tests::mpi::{Builder, source};
use dalsegno_tests::{Finished, Sandbox, Started, await_that, binary, dalsegno, seeds};
use rustix::fs::{FlockOperation, flock};
use rustix::process::Signal;

const KILLS_PER_SEED: u64 = 4;
const HEAT: &str = "SCENARIO heat --steps 4000 --width 512 --history history";
const FARM: &str = "SCENARIO farm --tasks 300";

static UNDISTURBED: LazyLock<(String, String)> = LazyLock::new(|| {
    let run = dalsegno(&format!("run -n 3 {HEAT}")).succeeded();
    (run.stdout, run.sandbox.read("history"))
});

/// Otherwise the heat simulation may end sooner than a line reaches the disk.
fn slowed(sandbox: Sandbox) -> Sandbox {
    sandbox.with_file("slow", "")
}

/// A job that is resumed afterwards runs at full speed.
fn finish_slowed(run: Started) -> Finished {
    let run = run.finish();
    let _ = std::fs::remove_file(run.sandbox.path("slow"));
    run
}

fn kill(run: Started) -> Finished {
    run.signal(Signal::KILL);
    let run = finish_slowed(run);
    assert_eq!(run.code, None, "the job ended before its kill");
    run
}

fn killed_after_a_line(sandbox: Sandbox, words: &str) -> Finished {
    let run = slowed(sandbox).start(words);
    run.await_line("job");
    kill(run)
}

/// A resumed job prints again what came after its line, so only the set of lines is the same.
fn distinct(text: &str) -> BTreeSet<&str> {
    text.lines().collect()
}

fn assert_heat_is_right(earlier_output: &str, last: &Finished) {
    assert_eq!(distinct(&format!("{earlier_output}{}", last.stdout)), distinct(&UNDISTURBED.0));
    assert_eq!(last.sandbox.read("history"), UNDISTURBED.1);
}

#[test]
fn a_job_that_is_killed_at_random_moments_ends_with_the_right_result() {
    let farm = dalsegno(&format!("run -n 3 {FARM}")).succeeded().stdout;
    let mut from_lines = 0;
    for seed in seeds("RESUME_SEEDS", 1..=2) {
        let (program, expected) = if seed % 2 == 1 { (HEAT, &UNDISTURBED.0) } else { (FARM, &farm) };
        let options =
            ["", "--transport tcp", "--checkpoint-every 10ms --shared-dir shared"][seed as usize % 3];
        let mut run = Sandbox::new().start(&format!("run -n 3 --job-dir job {options} {program}"));
        run.await_flag("job/job-description");
        let mut printed = String::new();
        for draw in (0..KILLS_PER_SEED).map(|kill| mix(seed << 32 | kill)) {
            // One kill in four comes while the job is still starting.
            if draw % 4 > 0 {
                let goal =
                    distinct(&printed).len() + 1 + (draw >> 8) as usize % (distinct(expected).len() / 8);
                await_that("the job gets further", || {
                    distinct(&(printed.clone() + &run.sandbox.read("stdout"))).len() >= goal
                });
            }
            std::thread::sleep(Duration::from_micros((draw >> 32) % 20_000));
            let killed = kill(run);
            printed += &killed.stdout;
            from_lines += killed.stderr.matches("resuming from recovery line").count();
            run = killed.sandbox.start("resume job");
        }
        let last = run.finish().succeeded();
        from_lines += last.stderr.matches("resuming from recovery line").count();
        assert_eq!(distinct(&(printed + &last.stdout)), distinct(expected), "seed {seed}");
        assert!(program != HEAT || last.sandbox.read("history") == UNDISTURBED.1, "seed {seed}");
        assert_eq!(last.json("report.json")["divergences"], 0, "seed {seed}");
        for folder in ["job", "shared"] {
            let left = std::fs::read_dir(last.sandbox.path(folder)).map(Iterator::collect::<Vec<_>>);
            assert!(left.is_err(), "seed {seed}: {folder} is still there, with {left:?}");
        }
    }
    assert!(from_lines > 0);
}

/// Kills `resumed.c` in its step 5, once it has a line if it takes checkpoints by then.
fn resume_ring(interval: u32, bytes: u32, first_options: &str, later_options: &str) -> Finished {
    let program =
        Builder::Dalsegno.build(&source("faults/resumed.c")).with_words(&format!("{interval} {bytes}"));
    let sandbox = Sandbox::new().with_file("steps", "earlier ");
    let run = program.start_in(sandbox, &format!("run -n 2 --job-dir job {first_options}"));
    ["waiters", "job/job-description"].into_iter().for_each(|flag| run.await_flag(flag));
    if interval < 5 {
        run.await_line("job");
    }
    let last = kill(run).sandbox.with_file("go", "").start(&format!("resume {later_options} job")).finish();
    assert_eq!(last.sandbox.read("steps"), "earlier 123456789", "{}", last.stderr);
    last
}

#[test]
fn a_protected_file_is_cut_back_even_before_there_is_a_line() {
    resume_ring(7, 8, "", "").failed(0, "resuming from the beginning");
}

#[test]
fn a_send_that_was_small_may_be_large_after_resume_and_the_reverse() {
    for (first, later) in [("--transport shm", "--transport tcp"), ("--transport tcp", "--transport shm")] {
        let last = resume_ring(2, 32 << 10, first, later).failed(0, "resuming from recovery line");
        assert_eq!(last.json("report.json")["divergences"], 0);
    }
}

#[test]
fn standard_input_is_kept_for_resume() {
    const PING_PONG: &str = "run -n 2 --job-dir job DALSEGNO builtin ping-pong";
    let input: String = (1..=40).map(|batch| format!("{} 10\n", batch + (1 << 20))).collect();
    let checked = |text: &str| -> BTreeSet<String> {
        text.lines().filter(|line| line.starts_with("checked")).map(Into::into).collect()
    };
    let expected = checked(&Sandbox::new().with_input(&input).start(PING_PONG).finish().succeeded().stdout);
    assert_eq!(expected.len(), 40);
    for given_again in ["", &input] {
        let killed = killed_after_a_line(Sandbox::new().with_input(&input), PING_PONG);
        let last = killed.sandbox.with_input(given_again).start("resume job").finish();
        let last = last.failed(0, "resuming from recovery line");
        assert_eq!(checked(&(killed.stdout + &last.stdout)), expected);
    }
}

#[test]
fn standard_input_is_kept_even_before_there_is_a_line() {
    let script = "text=$(cat); [ -e flags/read ] || { touch flags/read; sleep 120; }; echo \"[$text]\"";
    let run = Sandbox::new()
        .with_file("script", script)
        .with_input("typed")
        .with_file("flags/none", "")
        .start("run -n 1 --job-dir job --unrecorded flags sh script");
    ["flags/read", "job/job-description"].into_iter().for_each(|flag| run.await_flag(flag));
    let last = kill(run).sandbox.with_input("").start("resume job").finish();
    assert_eq!(last.failed(0, "resuming from the beginning").stdout, "[typed]\n");
}

#[test]
fn a_long_input_that_is_not_given_again_does_not_end_early() {
    let input = "a line of input\n".repeat(200_000);
    let script = "head -c 16 >/dev/null; [ -e flags/read ] || { touch flags/read; sleep 120; }; wc -l";
    let sandbox = Sandbox::new().with_file("script", script).with_input(&input).with_file("flags/none", "");
    let run = sandbox.start("run -n 1 --job-dir job --unrecorded flags sh script");
    ["flags/read", "job/job-description", "job/job-input-1"]
        .into_iter()
        .for_each(|flag| run.await_flag(flag));
    let refused =
        kill(run).sandbox.with_input("").start("resume job").finish().failed(125, "given all of it again");
    assert_eq!(refused.stdout, "");
    assert_eq!(
        refused.sandbox.with_input(&input).start("resume job").finish().succeeded().stdout,
        "199999\n"
    );
}

#[test]
fn a_short_input_that_was_still_coming_is_neither_cut_short_nor_spliced() {
    let script = "read first; [ -e flags/read ] || { touch flags/read; sleep 120; }; echo $first $(cat)";
    let line = r#"mkfifo slow; exec 3<>slow; printf 'a\nb\nc\nd\n' >&3; exec "$0" run -n 1 --job-dir job --unrecorded flags sh script <slow"#;
    for given in ["a\nb\nc\nd\ne\n", "e\n"] {
        let sandbox = Sandbox::new().with_file("script", script).with_file("flags/none", "");
        let run = sandbox.start_program("sh", ["-c".into(), line.into(), binary("dalsegno-under-test")]);
        ["flags/read", "job/job-description", "job/job-input-1"]
            .into_iter()
            .for_each(|flag| run.await_flag(flag));
        let mut sandbox = kill(run).sandbox;
        for (wrong, words) in
            [("", "all of it again"), ("a\nb\n", "all of it again"), ("a\nB\nc\nd\ne\n", "from line 2 on")]
        {
            let refused = sandbox.with_input(wrong).start("resume job").finish().failed(125, words);
            assert_eq!(refused.stdout, "");
            sandbox = refused.sandbox;
        }
        assert_eq!(sandbox.with_input(given).start("resume job").finish().succeeded().stdout, "a b c d e\n");
    }
}

#[test]
fn a_running_job_a_finished_one_and_a_changed_program_are_refused() {
    let sandbox = Sandbox::new().with_file("wrapper.sh", "exec \"$@\"");
    let run = slowed(sandbox).start(&format!("run -n 3 --job-dir job --keep sh wrapper.sh {HEAT}"));
    run.await_line("job");
    run.signal(Signal::STOP);
    let resume = format!("resume {}", run.sandbox.path("job").display());
    dalsegno(&resume).failed(2, "is still running");
    let killed = kill(run);
    let sandbox = killed.sandbox.with_file("wrapper.sh", "# Changed.\nexec \"$@\"");
    let refused = sandbox.start("resume job").finish().failed(2, "wrapper.sh has changed");
    let last = refused.sandbox.start("resume --allow-changed-program job").finish().succeeded();
    assert_heat_is_right(&killed.stdout, &last);
    dalsegno(&resume).failed(2, "has finished");
    dalsegno("resume tmp").failed(2, "holds no job");
}

#[test]
fn the_stop_signal_seals_a_line_and_exits_75() {
    let run = slowed(Sandbox::new()).start(&format!("run -n 3 --job-dir job --stop-signal USR1 {HEAT}"));
    await_that("the job is under way", || run.sandbox.read("stdout").contains("step   200"));
    run.signal(Signal::USR1);
    let stopped = finish_slowed(run).failed(75, "the job is stopped at recovery line");
    let last = stopped.sandbox.start("resume job").finish().failed(0, "resuming from recovery line");
    assert!(!last.stdout.contains("step   200"));
    assert_heat_is_right(&stopped.stdout, &last);
}

#[test]
fn the_shared_folder_is_enough_also_from_another_working_folder() {
    for (named, from_elsewhere) in [("shared", false), ("job", false), ("shared", true)] {
        let run = slowed(Sandbox::new()).start(&format!("run -n 3 --job-dir job --shared-dir shared {HEAT}"));
        run.await_line("shared");
        let killed = kill(run);
        // The agent may still be ending, and writing there.
        std::fs::rename(killed.sandbox.path("job"), killed.sandbox.path("lost")).unwrap();
        let last = if from_elsewhere {
            let last = dalsegno(&format!("resume {}", killed.sandbox.path(named).display()));
            assert!(!killed.sandbox.path("shared").exists() && !last.sandbox.path("job").exists());
            Finished { sandbox: killed.sandbox, ..last }
        } else {
            killed.sandbox.start(&format!("resume --shared-dir shared {named}")).finish()
        };
        assert_heat_is_right(&killed.stdout, &last.failed(0, "resuming from recovery line"));
    }
}

#[test]
fn a_job_without_a_line_goes_on_with_its_resume_command() {
    let scenario = binary("scenario");
    let command = format!("echo \"rank $DALSEGNO_RANK goes on\"; exec '{}' sizes", scenario.display());
    let run = Sandbox::new()
        .with_variable("DALSEGNO_RESUME_COMMAND", &command)
        .start("run -n 2 --job-dir job --stop-signal USR2 SCENARIO waits");
    ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
    run.signal(Signal::USR2);
    let stopped = run.finish().failed(75, "with no new recovery line");
    let last = stopped.sandbox.start("resume job").finish().failed(0, "what --resume-command starts");
    assert_eq!(last.sorted_lines(), ["rank 0 goes on", "rank 1 goes on"]);
}

#[test]
fn a_job_that_is_stopped_before_any_rank_has_joined_can_be_resumed() {
    let run = Sandbox::new()
        .with_file("starting", "touch begun; exec sleep 600")
        .with_variable("DALSEGNO_RESUME_COMMAND", "echo goes on")
        .start("run -n 1 --job-dir job --stop-signal USR2 sh starting");
    run.await_flag("begun");
    run.signal(Signal::USR2);
    let stopped = run.finish().failed(75, "with no new recovery line");
    assert_eq!(stopped.sandbox.start("resume job").finish().succeeded().stdout, "goes on\n");
}

#[test]
fn a_resume_command_that_fails_at_once_keeps_its_unfinished_line() {
    let run = Sandbox::new()
        .with_variable("DALSEGNO_RESUME_COMMAND", "printf 'no restart file' >&2; exit 3")
        .start("run -n 2 --job-dir job --stop-signal USR2 SCENARIO waits");
    ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
    run.signal(Signal::USR2);
    let stopped = run.finish().failed(75, "with no new recovery line");
    stopped.sandbox.start("resume job").finish().failed(3, "no restart file");
}

#[test]
fn an_unfinished_line_is_printed_once_although_a_resume_fails_before_it_runs() {
    let sandbox = Sandbox::new().with_file("wrapper", r#"[ -e broken ] && exit 3; exec "$@""#);
    let killed = killed_after_a_line(sandbox, "run -n 1 --job-dir job sh wrapper SCENARIO half-line");
    let failed =
        killed.sandbox.with_file("broken", "").start("resume job").finish().failed(3, "recovery line");
    std::fs::remove_file(failed.sandbox.path("broken")).unwrap();
    let last = failed.sandbox.start("resume job").go_on().succeeded();
    assert_eq!([killed.stdout, failed.stdout, last.stdout], ["", "", "first half, second half\n"]);
}

#[test]
fn a_signal_ends_the_wait_before_the_resume_command() {
    // The unfinished line is more than the pipe holds, and must be out before the next program prints.
    let script = r#"mkfifo unread; exec 3<>unread
exec "$0" run -n 1 --stop-signal USR1 sh -c 'head -c 100000 /dev/zero
(until [ -e waiting-0 ]; do sleep .01; done; echo has joined >&2) & exec "$0" waits' "$1" >&3"#;
    for (signal, status) in [(Signal::TERM, 143), (Signal::USR1, 75)] {
        let words = ["-c".into(), script.into(), binary("dalsegno-under-test"), binary("scenario")];
        let run = Sandbox::new()
            .with_variable("DALSEGNO_RESUME_COMMAND", "touch resumed")
            .start_program("sh", words);
        // The agent reports in order, so the launcher has all that came before.
        await_that("the launcher has heard of the join", || {
            run.sandbox.read("stderr").contains("has joined")
        });
        let pipe = std::fs::File::open(run.sandbox.path("unread")).unwrap();
        run.kill_agent();
        await_that("the output waits", || rustix::io::ioctl_fionread(&pipe).unwrap() > 0);
        run.signal(signal);
        assert!(!run.finish().failed(status, "the agent has ended").sandbox.path("resumed").exists());
    }
}

#[test]
fn files_that_an_earlier_agent_still_holds_are_left_alone() {
    let killed = killed_after_a_line(Sandbox::new(), &format!("run -n 3 --job-dir job {HEAT}"));
    let lock = std::fs::File::open(killed.sandbox.path("job/job-lock-0")).unwrap();
    await_that("the agent has ended", || flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok());
    let refused = killed.sandbox.with_file("job/rank-0/in-use", "still").start("resume job").finish();
    let refused = refused.failed(125, "an earlier agent still holds");
    assert_eq!(refused.sandbox.read("job/rank-0/in-use"), "still");
    drop(lock);
    assert_heat_is_right(&killed.stdout, &refused.sandbox.start("resume job").finish().succeeded());
}

#[test]
fn without_flock_a_running_job_is_refused_and_a_killed_one_resumed() {
    let confined = Builder::Dalsegno.build(&source("users/without_flock.c"));
    let start = |sandbox: Sandbox, words: &str| {
        let words = words.replace("SCENARIO", binary("scenario").to_str().unwrap());
        sandbox.start_program(
            confined.path(),
            [binary("dalsegno-under-test")].into_iter().chain(words.split(' ').map(Into::into)),
        )
    };
    let run = start(Sandbox::new(), "run -n 1 --job-dir job SCENARIO half-line");
    run.await_line("job");
    start(Sandbox::new(), &format!("resume {}", run.sandbox.path("job").display()))
        .finish()
        .failed(2, "is still running");
    let last = start(kill(run).sandbox, "resume job").go_on().failed(0, "resuming from recovery line");
    assert_eq!(last.stdout, "first half, second half\n");
}
