//! `replay`, and what a crash leaves behind.

use dalsegno_tests::{Sandbox, TRANSPORTS, binary};

use crate::{CRASHED, case, crash_after_sums, inspect, wildcard_crash};

#[test]
fn a_crash_that_depends_on_wildcards_is_reproduced_alone() {
    case("wildcards 013").under("run -n 4").succeeded();
    for transport in TRANSPORTS {
        let job = wildcard_crash(&format!("--transport {transport}"));
        let replay = inspect(&job, "replay", "--rank 2").failed(CRASHED, "as it did in the job");
        assert_eq!(replay.stdout, "2: matched 301\n");
        assert!(!replay.stderr.contains("differ"));
        assert_eq!([0, 1, 2, 3].map(|rank| job.sandbox.processes(rank).len()), [1, 1, 5, 1]);
    }
}

#[test]
fn a_rank_of_a_job_that_succeeded_prints_the_same_again() {
    let job = Sandbox::new()
        .start("run -n 3 --job-dir job --keep-all DALSEGNO builtin heat --steps 60")
        .finish()
        .succeeded();
    let again = [0, 1, 2]
        .map(|rank| inspect(&job, "replay", &format!("--rank {rank}")).failed(0, "as it did in the job"));
    let mut lines: Vec<_> = again.iter().flat_map(|replay| replay.stdout.lines()).collect();
    lines.sort_unstable();
    assert!(!lines.is_empty() && lines == job.sorted_lines());
}

#[test]
fn a_replay_starts_where_the_logs_allow_and_says_what_was_trimmed() {
    let job = crash_after_sums("--log-memory 4MiB", "checkpoints trimmed");
    let sums = job.sandbox.read("sums");
    inspect(&job, "replay", "--rank 0 --from beginning")
        .failed(125, "were trimmed; run the job with --keep-all");
    inspect(&job, "replay", "--rank 0 --from 1").failed(2, "rank 0 has checkpoints 4 to 5");
    let replay = inspect(&job, "replay", "--rank 0")
        .failed(CRASHED, "were trimmed")
        .failed(CRASHED, "from its checkpoint 4");
    assert_eq!((replay.stdout.as_str(), job.sandbox.read("sums")), ("0: sum 210\n", sums));

    let job = crash_after_sums("--log-memory 4MiB --keep-all", "checkpoints");
    for (from, words) in
        [("", "the beginning"), ("--from 2", "its checkpoint 2"), ("--from last", "its checkpoint 5")]
    {
        let replay = inspect(&job, "replay", &format!("--rank 0 {from}"));
        assert_eq!(
            replay.failed(CRASHED, &format!("replaying rank 0 of 2 from {words}")).stdout,
            "0: sum 210\n"
        );
    }
}

#[test]
fn a_replay_that_ends_early_leaves_a_protected_file_whole() {
    let job = crash_after_sums("--keep-all", "checkpoints");
    let sums = job.sandbox.read("sums");
    dalsegno_tests::running::tear(&job.sandbox.path("job/rank-1/payloads"));
    inspect(&job, "replay", "--rank 0").failed(125, "rank-1/payloads");
    assert_eq!((job.sandbox.read("sums"), sums.lines().count()), (sums.clone(), 20));
}

#[test]
fn what_snapshots_have_trimmed_is_replayed_from_a_snapshot() {
    let job = crash_after_sums("--log-memory 4MiB --log-disk 16MiB", "");
    inspect(&job, "replay", "--rank 0 --from beginning").failed(125, "were trimmed");
    let replay = inspect(&job, "replay", "--rank 0").failed(CRASHED, "from its snapshot");
    assert_eq!(replay.stdout, "0: sum 210\n");
    let job = crash_after_sums("--log-memory 4MiB --keep-all", "");
    assert_eq!(inspect(&job, "replay", "--rank 0").failed(CRASHED, "as it did").stdout, "0: sum 210\n");
}

#[test]
fn a_replay_that_departs_from_the_logs_is_stopped() {
    let job = case("departs").under("run -n 2 --job-dir job --keep").succeeded();
    inspect(&job, "replay", "--rank 1").succeeded();
    job.sandbox.raise("depart");
    inspect(&job, "replay", "--rank 1").failed(125, "departed from its history: rank 1 made a send");
}

#[test]
fn only_the_first_core_dump_of_a_crash_is_written_and_it_is_kept() {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    if pattern.contains(['|', '@', '/'])
        || rustix::process::getrlimit(rustix::process::Resource::Core).maximum.is_some()
    {
        return println!("skipped: this machine writes no core dumps into the working folder");
    }
    let (command, program) = (binary("dalsegno-under-test"), case(""));
    let script = r#"ulimit -c unlimited && exec "$0" run -n 4 "$1" wildcards 301"#;
    let words = ["-c".as_ref(), script.as_ref(), command.as_os_str(), program.path().as_os_str()];
    let job =
        Sandbox::new().start_program("sh", words).finish().failed(CRASHED, "the core dump of rank 2 is");
    let files = std::fs::read_dir(job.sandbox.path("")).unwrap().map(|entry| entry.unwrap().path());
    let dumps: Vec<_> =
        files.filter(|path| std::fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF"))).collect();
    let first = job.sandbox.processes(2)[0].as_raw_pid();
    assert_eq!((dumps.len(), job.restarts()[2]), (1, 3));
    assert!(dumps[0].to_str().unwrap().ends_with(&format!(".rank-2.{first}")));
    // The ranks' logs are left out of it.
    assert!(dumps[0].metadata().unwrap().len() < 64 << 20);
}
