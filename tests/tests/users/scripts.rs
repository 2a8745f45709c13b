//! What job scripts do to a job: other launchers, binding, signals, pipes and limits.

use std::time::Duration;

use dalsegno_os::family::is_stopped;
use dalsegno_tests::mpi::{Builder, Program, from_python_environment, recovered, source, system_library};
use dalsegno_tests::{Finished, Sandbox, Started, await_that, binary, dalsegno};
use rustix::process::Signal;

use crate::program;

fn script(way: &str) -> Program {
    program("script.c").with(way)
}

/// `$0` is the command, and `$1` the program.
fn in_shell(sandbox: Sandbox, line: &str) -> Finished {
    let words = ["-c".into(), line.into(), binary("dalsegno-under-test"), program("script.c").path().into()];
    sandbox.start_program("bash", words).finish()
}

fn interrupted(way: &str, options: &str) -> Started {
    let run = script(way).start_in(Sandbox::new(), &format!("mpiexec -n 2 {options}"));
    run.await_flag("ready");
    run.signal(Signal::TERM);
    run
}

#[test]
fn another_launcher_never_makes_several_jobs_of_one_rank() {
    let run = in_shell(Sandbox::new(), r#"mpiexec.mpich -n 3 "$1" counts"#);
    assert!(
        run.code != Some(0) && run.stderr.contains("`dalsegno mpiexec`") && !run.stdout.contains("passed")
    );
    let run = in_shell(Sandbox::new(), r#"SLURM_STEP_NUM_TASKS=2 "$1" counts"#);
    assert!(run.code != Some(0) && run.stderr.contains("`dalsegno srun`"));
    in_shell(Sandbox::new(), r#"SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=2 "$0" run "$1" counts"#)
        .failed(2, "in place of srun");
    // As in a batch script, and for one of many separate runs.
    in_shell(
        Sandbox::new(),
        r#"SLURM_NTASKS=2 "$1" counts && SLURM_STEP_NUM_TASKS=2 "$0" run -n 1 "$1" counts"#,
    )
    .succeeded();
}

#[test]
fn ranks_get_the_variables_of_mpichs_launcher() {
    let run =
        dalsegno("mpiexec -n 2 -l printenv PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS").succeeded();
    let of_rank = |label| run.stdout.lines().filter_map(|line| line.strip_prefix(label)).collect::<String>();
    assert_eq!(["[0] ", "[1] "].map(of_rank), ["0202", "1212"]);
}

#[test]
fn a_rank_gets_several_processors_in_every_spelling_and_keeps_them() {
    let spellings = [
        ("-bind-to hwthread", 1),
        ("-bind-to hwthread:2", 2),
        ("--map-by slot:PE=2:hwtcpus", 2),
        ("--use-hwthread-cpus --cpus-per-proc 2", 2),
        ("--map-by socket:pe=1 --bind-to hwthread", 1),
    ];
    for (flags, count) in spellings {
        let run = recovered(script("binds").under(&format!("mpiexec -n 2 {flags}")), 1);
        let seen = run.sandbox.read("processors-1");
        assert!(
            seen.starts_with(&format!("{count} of"))
                && seen == format!("{}\n", seen.lines().next().unwrap()).repeat(3)
        );
    }
    dalsegno("mpiexec -bind-to core:9999 true").failed(125, "it is to have 9999, and the node has");
}

#[test]
fn a_rank_gets_whole_cores_in_every_spelling() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let siblings =
        |cpu| std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).unwrap();
    let threads: Vec<_> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(siblings).collect();
    let cores = threads.iter().collect::<std::collections::BTreeSet<_>>().len();
    let of_one = threads.iter().filter(|&core| *core == threads[0]).count();
    for (count, expected) in [(1, of_one), (cores, threads.len())] {
        for flags in ["-bind-to core:N", "--map-by slot:PE=N --bind-to core", "--map-by slot:PE=N"] {
            let flags = flags.replace('N', &count.to_string());
            let run = dalsegno(&format!("mpiexec -n 1 {flags} env -u OMP_NUM_THREADS nproc")).succeeded();
            assert_eq!(run.stdout, format!("{expected}\n"), "{flags}");
        }
    }
}

#[test]
fn ranks_have_as_long_as_they_need_after_sigterm() {
    let run = interrupted("saves", "");
    run.await_words("waiting for the ranks to end");
    assert_eq!(run.go_on().failed(143, "ended by signal 15").stdout.matches("saves passed").count(), 2);
    let run = interrupted("saves_in_its_handler", "");
    run.await_words("waiting for the ranks to end");
    assert!(run.go_on().failed(143, "").sandbox.path("saved").exists());
}

#[test]
fn the_grace_or_a_second_signal_ends_them() {
    assert_eq!(interrupted("saves", "-grace 200ms").finish().failed(143, "ended by signal 15").stdout, "");
    let run = interrupted("saves", "");
    run.await_words("waiting for the ranks to end");
    run.signal(Signal::TERM);
    run.finish().failed(143, "at once by a second");
}

#[test]
fn a_forwarded_signal_is_handled_once_wherever_the_whole_job_goes_back_to() {
    let cases = [
        ("--snapshots off", "the beginning", false),
        ("--checkpoint-every 1h", "recovery line 1", false),
        ("--checkpoint-every 100ms", "recovery line", true),
    ];
    for (options, target, line_has_it) in cases {
        let run =
            script("counts_signals").start_in(Sandbox::new(), &format!("run -n 2 --job-dir job {options}"));
        let newest = || run.sandbox.newest_line().map_or(0, |line| line.number);
        run.await_flag("ready");
        await_that("there is a line", || newest() > 0 || target == "the beginning");
        run.signal(Signal::USR1);
        run.await_flag("counted");
        // The next line's snapshots may have been taken already.
        let wanted = if line_has_it { newest() + 3 } else { 0 };
        await_that("a line holds the signal", || newest() >= wanted);
        run.kill_agent();
        run.await_words("goes back");
        let run = run.go_on().failed(0, &format!("the whole job goes back to {target}"));
        assert_eq!((run.rollbacks(), run.stdout.matches("1 signals").count()), (1, 2), "{}", run.stdout);
    }
}

#[test]
fn a_blocked_signal_is_taken_once_after_a_kill_or_a_rollback() {
    for (options, goes_back) in
        [("--snapshots off", false), ("--snapshots off", true), ("--checkpoint-every 1h", true)]
    {
        let run =
            script("polls_signals").start_in(Sandbox::new(), &format!("run -n 2 --job-dir job {options}"));
        run.await_flag("ready");
        await_that("there is a line", || run.sandbox.newest_line().is_some() || options.ends_with("off"));
        run.signal(Signal::USR1);
        run.await_flag("counted");
        if goes_back {
            run.kill_agent();
            run.await_words("goes back");
        }
        let run = run.go_on().failed(0, if goes_back { "the whole job goes back" } else { "rank 1 is back" });
        assert_eq!(run.stdout.matches("1 signals").count(), 2, "{options}: {}", run.stdout);
    }
}

/// Rank 1 is killed after the signal, and before that the agent if `kills_agent`.
fn takes_one_signal(way: &str, options: &str, (lines_after, kills_agent): (u64, bool), words: &str) {
    let run = script(way).start_in(Sandbox::new(), &format!("run -n 2 --job-dir job {options}"));
    let newest = || run.sandbox.newest_line().map_or(0, |line| line.number);
    run.await_flag("ready");
    await_that("there is a line", || newest() > 0 || options.ends_with("off"));
    run.signal(Signal::USR1);
    run.await_flag("counted");
    let wanted = newest() + lines_after;
    await_that("there are more lines", || newest() >= wanted);
    if kills_agent {
        run.kill_agent();
        run.await_words("goes back");
    }
    let run = run.go_on().failed(0, words);
    assert_eq!(run.stdout.matches("1 signals").count(), 2, "{way} {options}: {}", run.stdout);
}

#[test]
fn an_owed_signal_reaches_another_threads_sigwait() {
    let way = "waits_in_a_thread";
    takes_one_signal(way, "--snapshots off", (0, false), "another thread took signal 10");
    takes_one_signal(way, "--checkpoint-every 1h", (0, true), "goes back to recovery line 1");
    takes_one_signal(way, "--checkpoint-every 100ms", (3, true), "goes back to recovery line");
}

#[test]
fn an_owed_signal_reaches_a_signalfd_and_sigpending() {
    takes_one_signal("reads_signals", "--snapshots off", (0, false), "goes back to the beginning");
    takes_one_signal("reads_signals_and_saves", "--snapshots off", (0, false), "rank 1 is back");
    takes_one_signal("asks_for_pending", "--snapshots off", (0, false), "rank 1 is back");
    takes_one_signal("asks_for_pending", "--checkpoint-every 1h", (0, true), "goes back to recovery line 1");
}

#[test]
fn an_owed_signal_waits_until_its_handler_is_unblocked() {
    takes_one_signal("unblocks", "--checkpoint-every 1h", (0, true), "goes back to recovery line 1");
}

#[test]
fn an_ignored_signal_does_not_come_to_a_restarted_rank() {
    let run = script("ignores_at_first").start_in(Sandbox::new(), "run -n 2 -v");
    run.await_flag("ready");
    run.signal(Signal::USR1);
    run.await_words("a signal has come");
    run.signal(Signal::USR2);
    let run = run.finish().failed(0, "rank 1 is back");
    assert_eq!(run.stdout.matches("0 signals").count(), 2, "{}", run.stdout);
}

#[test]
fn a_signal_waits_for_ranks_that_start_again() {
    for is_resumed in [false, true] {
        let line = "run -n 2 --job-dir job --snapshots off --stop-signal USR2 --stop-timeout 100ms -vv";
        let mut run = script("counts_signals").start_in(Sandbox::new(), line);
        run.await_flag("ready");
        std::fs::write(run.sandbox.path("hold"), "yes").unwrap();
        if is_resumed {
            run.signal(Signal::USR2);
            run = run.finish().sandbox.start("resume job -vv");
        } else {
            run.kill_agent();
        }
        await_that("both start again", || run.sandbox.read("held").len() == 2);
        run.signal(Signal::USR1);
        await_that("both supervisors have it", || {
            run.sandbox.read("stderr").matches("Command(Signal(10))").count() == 2
        });
        std::fs::write(run.sandbox.path("start"), "").unwrap();
        let run = run.go_on().succeeded();
        assert_eq!(run.stdout.matches("1 signals").count(), 2, "{}", run.stdout);
    }
}

#[test]
fn a_suspended_job_stands_still_and_outlasts_its_leases() {
    let on_nodes = "--hosts 127.0.0.2,127.0.0.3 --ssh-command ./ssh --lease 2s";
    for options in ["", on_nodes] {
        let sandbox = Sandbox::new().with_file("ssh", "#!/bin/sh\nshift; exec sh -c \"$*\"");
        std::fs::set_permissions(sandbox.path("ssh"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        let run = script("steps").start_in(sandbox, &format!("run -n 2 --hang-timeout 2s {options}"));
        await_that("it runs", || run.sandbox.read("steps").len() > 10);
        run.signal(Signal::TSTP);
        await_that("the command has stopped", || is_stopped(run.launcher()));
        await_that("the ranks have", || (0..2).all(|rank| is_stopped(run.sandbox.processes(rank)[0])));
        // Longer than the lease and the hang's timeout.
        std::thread::sleep(Duration::from_secs(4));
        run.signal(Signal::CONT);
        let before = run.sandbox.read("steps").len();
        await_that("it runs again", || run.sandbox.read("steps").len() > before + 1000);
        let run = recovered(run.go_on().succeeded(), 0);
        assert!(!run.stderr.contains("stopped by"));
    }
}

#[test]
fn flushed_text_reaches_a_pipe_before_its_line_ends() {
    let line = r#"set -o pipefail; "$0" run -n 1 "$1" shows_progress | { head -c 1; touch seen; cat; }"#;
    assert!(in_shell(Sandbox::new(), line).succeeded().stdout.starts_with("\r0\r1\r2"));
}

#[test]
fn a_long_input_goes_on_from_the_same_place_after_a_death() {
    let numbers: String = (1..=120_000).map(|number| format!("{number}\n")).collect();
    for (way, words) in [("reads", ""), ("reads_and_restores", "may have read ahead in its standard input")] {
        let run =
            script(way).start_in(Sandbox::new().with_input(&numbers), "run -n 1 --checkpoint-every 30ms");
        assert!(recovered(run.finish().failed(0, words), 1).stdout.contains("read 120000"));
    }
}

#[test]
fn a_checkpoint_keeps_its_place_in_the_middle_of_a_long_inputs_line() {
    let numbers: String = (1..=120_000)
        .map(|number| format!("{number}{}", [" ", "\n"][usize::from(number % 77 == 0)]))
        .collect();
    let sandbox = || Sandbox::new().with_input(&numbers);
    for way in ["reads_between_checkpoints", "another_thread_reads_between_checkpoints"] {
        let run = recovered(script(way).start_in(sandbox(), "run -n 1").finish().succeeded(), 1);
        assert_eq!(run.json("report.json")["deaths"][0]["from_checkpoint"], 9);
        assert!(run.stdout.contains("read 120000"));
    }
    let without_a_journal = r#"(until compgen -G 'job/lines/*/manifest' >/dev/null; do sleep 0.01; done; touch sealed) &
        "$0" run -n 1 --job-dir job --checkpoint-every 30ms --unrecorded / \
            env -u _DALSEGNO_JOURNAL AWAITED=sealed "$1" reads_between_checkpoints"#;
    let run = in_shell(sandbox(), without_a_journal).succeeded();
    assert!(run.stderr.contains("goes back to recovery line") && run.stdout.contains("read 120000"));
}

#[test]
fn a_character_that_the_program_has_only_peeked_at_comes_again_after_a_restore() {
    let run = script("peeks").start_in(Sandbox::new().with_input("1+20-300+4000"), "run -n 1").finish();
    assert!(recovered(run, 1).stdout.contains("sum 3721"));
    for way in ["cin", "cin-unsynced", "wcin", "wcin-unsynced", "wscanf"] {
        let run =
            program("peeks.cpp").with(way).start_in(Sandbox::new().with_input("1+20-300+4000"), "run -n 1");
        assert_eq!(recovered(run.finish(), 1).stdout, "sum 3721\n", "{way}");
    }
}

#[test]
fn a_job_without_a_journal_goes_back_only_if_its_files_may_stay() {
    let line = |options| {
        format!(r#""$0" run -n 1 --job-dir job {options} env -u _DALSEGNO_JOURNAL "$1" appends_and_dies"#)
    };
    let start = |options| in_shell(Sandbox::new(), &line(options));
    let stopped = start("").failed(125, "cannot be put back, as a rank had no journal");
    assert_eq!(stopped.sandbox.read("appended"), "once\n");
    let resumed = stopped
        .sandbox
        .start("resume job --allow-changed-files")
        .finish()
        .failed(0, "its files are left as they are");
    assert_eq!(resumed.sandbox.read("appended"), "once\nonce\n");
    let line = r#""$0" resume job --allow-changed-files --allow-changed-program -- env false"#;
    let repaired = in_shell(start("").sandbox, line).failed(1, "exited with status 1").sandbox;
    assert!(
        repaired.path("job/job-undo/epoch").exists() && !repaired.path("job/job-undo/incomplete").exists()
    );
    assert_eq!(
        start("--unrecorded /").failed(0, "a rank has no journal").sandbox.read("appended"),
        "once\nonce\n"
    );
}

#[test]
fn an_eventfd_that_the_starter_has_left_open_prevents_no_snapshot() {
    let starter = "import ctypes, os, sys; assert ctypes.CDLL(None).eventfd(0, 0) > 2; os.execv(sys.argv[1], sys.argv[1:])";
    let run =
        in_shell(Sandbox::new(), &format!(r#"python3 -c '{starter}' "$0" run -n 1 "$1" reads"#)).succeeded();
    assert!(run.by_rank("snapshots")[0] > 0);
}

#[test]
fn input_that_came_in_bursts_comes_in_the_same_pieces_again() {
    let line = r#"for _ in {1..8}; do seq 5000; sleep 0.1; done | "$0" run -n 2 --snapshots off "$1" passes_pieces_on"#;
    recovered(in_shell(Sandbox::new(), line), 1);
}

#[test]
fn a_ranks_spawned_workers_are_jobs_of_their_own() {
    let python = Program::new(from_python_environment("mpi", "python")).with(source("users/pool.py"));
    assert_eq!(python.under("run -n 2").failed(0, "a job of one rank by itself").stdout, "[1] 2\n[1] 2\n");
}

#[test]
fn a_wrappers_own_preload_does_not_cost_the_journal() {
    let preload = format!("LD_PRELOAD={}", system_library("libm.so.6").display());
    let built = Builder::Dalsegno.build(&source("users/script.c"));
    let wrapped = Program::new("env").with(preload).with(built.path()).with("sends_the_time");
    recovered(wrapped.under("run -n 2 --on-divergence stop"), 1);
}

#[test]
fn a_job_fits_inside_its_limits_or_names_the_one_to_raise() {
    let under = |limit: &str, options: &str| {
        in_shell(Sandbox::new(), &format!(r#"ulimit {limit}; "$0" run {options} "$1" counts"#))
    };
    for (limit, ranks) in [("-f 1000000", 4), ("-v 4000000", 16), ("-n 1024", 96)] {
        assert_eq!(under(limit, &format!("-n {ranks}")).succeeded().stdout.lines().count(), ranks);
    }
    under("-f 100000", "-n 4 --log-memory 1GiB").failed(125, "raise `ulimit -f`");
    under("-v 4000000", "-n 4 --log-memory 2GiB").failed(125, "raise `ulimit -v`");
    under("-n 256", "-n 96").failed(125, "raise `ulimit -n`");
}

#[test]
fn files_beyond_all_real_use_are_refused() {
    let cases = [
        ("--hostfile", "n[1-100000]\n".repeat(200), "hosts more than"),
        ("--hostfile", "n[1-999][1-999]".into(), "more than 131072 hosts"),
        ("--hostfile", format!("{}[1-100000]", "a".repeat(70_000)), "at most 255 characters"),
        ("--config", format!("{} = 1", "a".repeat(2 << 20)), "larger than the limit of 1 MiB"),
    ];
    for (option, text, words) in cases {
        let run = in_shell(
            Sandbox::new().with_file("file", &text),
            &format!(r#"ulimit -v 2000000; "$0" info {option} file"#),
        );
        assert!(run.failed(2, words).stderr.len() < 1000);
    }
    dalsegno("info --hostfile /dev/zero").failed(2, "larger than the limit");
}

#[test]
fn a_job_folder_in_memory_is_named() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    script("counts")
        .under(&format!("run -n 2 --job-dir {}/job", folder.path().display()))
        .failed(0, "is in memory");
}
