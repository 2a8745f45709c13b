//! The command itself: wrong usage, job folders, endings, reports and the benchmark.

use dalsegno_tests::{Sandbox, await_that, dalsegno};
use rustix::process::{Signal, test_kill_process};

#[test]
fn wrong_usage_exits_2_with_its_cause_and_starts_nothing() {
    let cases = [
        ("run -n 2 --log-memroy 1MiB SCENARIO sizes", "--log-memory"),
        ("run -n 2 --log-memory 5XB SCENARIO sizes", "--log-memory: unknown unit 'XB'"),
        ("run -n 2 --log-memory 1KiB SCENARIO sizes", "'1KiB' is not from 256 KiB"),
        ("run -n 2 --log-memory 1MiB --eager-limit 1MiB SCENARIO sizes", "for this eager limit"),
        ("run -n 2 --checkpoint-every 3y SCENARIO sizes", "unknown unit 'y'"),
        ("run -n 2 --transport tpc SCENARIO sizes", "did you mean tcp?"),
        ("run -n 2 --fragment-size 0 SCENARIO sizes", "--fragment-size: '0' is not from"),
        ("run -n 2 --pipeline on --fragment-size max SCENARIO sizes", "turns the pipeline off"),
        ("run -n 0 SCENARIO sizes", "'0' is not a whole number from 1"),
        ("run SCENARIO sizes", "how many ranks"),
        ("run -n 2", "which program"),
        ("run -n 2 ./absent", "cannot run ./absent: no such program"),
        ("run -n 2 ./file", "it is not executable"),
        ("run -n 2 --job-dir file/inside SCENARIO sizes", "file/inside: Not a directory"),
        ("run -n 2 --job-dir /proc/self SCENARIO sizes", "cannot keep the job's logs in /proc/self"),
        ("run -n 2 --report absent/report SCENARIO sizes", "cannot write absent/report"),
        (
            "run -n 2 --config file SCENARIO sizes",
            "file, line 1: transprt is no option; did you mean transport?",
        ),
        ("drill -n 2 --log off SCENARIO sizes", "a drill needs the log"),
        ("drill -n 2 --compare ( SCENARIO sizes", "--compare"),
        ("bench overhead --sizes 8,lots", "--sizes: 'lots'"),
        ("bench overhead --log off", "leave both on"),
    ];
    for (words, cause) in cases {
        let run = Sandbox::new().with_file("file", "transprt = 'tcp'").start(words).finish().failed(2, cause);
        assert_eq!(
            (run.stdout.as_str(), run.sandbox.processes(0).len(), run.job_folders().len()),
            ("", 0, 0)
        );
    }
}

#[test]
fn a_folder_that_holds_a_job_is_never_overwritten() {
    let first =
        dalsegno("run -n 2 --job-dir job --keep SCENARIO rounds 20 true").failed(0, "the job's logs are in");
    let stored = std::fs::read(first.sandbox.path("job/rank-1/payloads")).unwrap();
    let second = first
        .sandbox
        .start("run -n 3 --job-dir job SCENARIO sizes")
        .finish()
        .failed(2, "already holds a job");
    let sandbox = dalsegno_tests::Sandbox::new().with_file("mine/lines/poem", "kept");
    let refused =
        sandbox.start("run -n 1 --job-dir mine true").finish().failed(2, "mine/lines is in the way");
    assert_eq!(refused.sandbox.read("mine/lines/poem"), "kept");
    assert!(
        !stored.is_empty() && std::fs::read(second.sandbox.path("job/rank-1/payloads")).unwrap() == stored
    );
}

#[test]
fn success_removes_what_the_job_made_and_nothing_else() {
    let run = Sandbox::new()
        .with_file("job/notes", "mine")
        .start("run -n 2 --job-dir job SCENARIO sizes")
        .finish()
        .succeeded();
    assert_eq!(
        (std::fs::read_dir(run.sandbox.path("job")).unwrap().count(), run.sandbox.read("job/notes")),
        (1, "mine".into())
    );
    assert_eq!(run.stderr.lines().count(), 1, "only what the job survives");
}

#[test]
fn the_environment_sets_options_and_the_report_has_every_field() {
    let run =
        Sandbox::new().with_variable("DALSEGNO_TRANSPORT", "tcp").start("run -n 2 SCENARIO rounds 20 true");
    let mut report = run.finish().succeeded().json("report.json");
    assert_eq!([&report["exit_code"], &report["whole_job_rollbacks"], &report["divergences"]], [0, 0, 0]);
    assert!(report["ranks"][1]["peak_log_bytes"].take().as_u64().unwrap() > 1_000_000);
    assert!(report["ranks"][1]["journal_bytes"].take().as_u64().unwrap() > 0);
    let expected = serde_json::json!({
        "rank": 1, "restarts": 0, "replayed_messages": 0, "logged_bytes": 2_000_000, "peak_log_bytes": null,
        "disk_bytes": 0, "checkpoints": 2, "transports": ["tcp"], "snapshots": 0, "snapshot_seconds": 0.0,
        "peak_snapshot_bytes": 0, "replicated_bytes": 0, "buddy_waits": 0, "journal_bytes": null,
    });
    assert_eq!(report["ranks"][1], expected);
}

#[test]
fn a_program_that_does_not_use_the_library_runs_once_for_each_rank() {
    let run = Sandbox::new()
        .with_file("script", "echo $DALSEGNO_RANK of $DALSEGNO_SIZE $1")
        .start("run -n 3 sh script --keep");
    assert_eq!(run.finish().succeeded().sorted_lines(), ["0 of 3 --keep", "1 of 3 --keep", "2 of 3 --keep"]);
}

#[test]
fn a_deliberate_exit_is_not_recovered_and_keeps_the_last_output() {
    for (status, code, words) in
        [(7, 7, "rank 1 exited with status 7"), (0, 1, "rank 1 exited without finalizing")]
    {
        let run = dalsegno(&format!("run -n 3 SCENARIO exits {status}")).failed(code, words);
        assert_eq!(
            (run.stdout.as_str(), run.restarts(), run.job_folders().len()),
            ("last words", vec![0, 0, 0], 1)
        );
    }
}

#[test]
fn a_rank_that_keeps_dying_stops_the_job() {
    let run = dalsegno("run -n 2 SCENARIO crashes").failed(137, "--max-restarts is 3");
    assert_eq!((run.stdout.as_str(), run.sandbox.processes(1).len()), ("about to crash\n", 4));
    assert_eq!(dalsegno("run -n 2 --log off SCENARIO crashes").failed(137, "--log off").restarts(), [0, 0]);
}

#[test]
fn a_signal_to_the_command_ends_every_rank() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let run = Sandbox::new().start("run -n 2 SCENARIO waits");
        ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
        run.signal(signal);
        let run = run.finish();
        assert_eq!(run.code, code);
        for rank in 0..2 {
            let [process] = run.sandbox.processes(rank)[..] else { panic!("rank {rank} was restarted") };
            let is_zombie =
                || run.sandbox.read(&format!("/proc/{}/stat", process.as_raw_nonzero())).contains(") Z ");
            await_that("the rank is gone", || test_kill_process(process).is_err() || is_zombie());
        }
    }
}

#[test]
fn the_benchmark_measures_four_modes_for_each_setting_and_size() {
    let run = dalsegno("bench overhead --sizes 2MiB --samples 2 --pipeline-depth 2,4 --json bench.json")
        .succeeded();
    let json = run.json("bench.json");
    let results = json["results"].as_array().unwrap();
    let settings: Vec<_> =
        results.iter().map(|it| format!("{} {}", it["log"], it["settings"]["pipeline_depth"])).collect();
    assert_eq!(settings, ["\"buffered\" 2", "\"buffered\" 4", "\"direct\" 2", "\"direct\" 4"]);
    for result in results {
        assert!(result["transport"] == "shm" && result["bytes"] == 2 << 20);
        for mode in ["unlogged_off_us", "unlogged_on_us", "pipeline_off_us", "pipeline_on_us"] {
            let [first, second] = [0, 1].map(|sample| result["samples"][mode][sample].as_f64().unwrap());
            assert!(
                first > 0.0 && (result[mode].as_f64().unwrap() / ((first + second) / 2.0) - 1.0).abs() < 1e-9
            );
        }
        assert!(result["checkpoint_us"].as_f64().is_some_and(|added| added != 0.0));
        assert!(result["log"] == "buffered" || result["disk_bytes"].as_u64().unwrap() >= 4 * (2 << 20));
    }
    assert_eq!(run.stdout.matches("\n    2 MiB").count(), 4);
}

#[test]
fn the_benchmark_can_time_a_whole_program() {
    let run = dalsegno("bench overhead -n 3 --log buffered --samples 2 --json bench.json SCENARIO sizes")
        .succeeded();
    assert_eq!(run.sandbox.processes(2).len(), 8);
    assert!(run.json("bench.json")["results"][0]["pipeline_on_us"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_device_that_is_not_there_stops_verbs_and_lets_the_network_fall_back_on_tcp() {
    let run = |transport| {
        dalsegno(&format!("run -n 2 --transport {transport} --rdma-device absent0 SCENARIO sizes"))
    };
    assert_eq!(run("verbs").failed(125, "cannot use verbs: ").sandbox.processes(0), []);
    assert_eq!(run("network").succeeded().json("report.json")["ranks"][0]["transports"][0], "tcp");
}
