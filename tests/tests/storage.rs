//! Real files that are damaged, cannot be written or synced, or have used up their budget.

use std::path::Path;
use std::process::Command;

use dalsegno_tests::running::{flip_a_bit, is_alive, tear};
use dalsegno_tests::{Sandbox, Started, await_that, dalsegno};
use rustix::process::Signal;

const HARMS: [fn(&Path); 2] = [flip_a_bit, tear];
const SMALL_BUDGETS: &str = "--log-memory 1MiB --log-disk 2MiB --snapshots off";

/// There `call` fails on every file that has `path` in its own.
fn bad_disk(call: &str, path: &str) -> Sandbox {
    let (sandbox, source) =
        (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/programs/faults/bad_disk.c"));
    let library = sandbox.path("bad_disk.so");
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o"])
        .arg(&library)
        .status();
    assert!(built.unwrap().success());
    sandbox
        .with_variable("LD_PRELOAD", library.to_str().unwrap())
        .with_variable("BAD_CALL", call)
        .with_variable("BAD_PATH", path)
}

fn paused_hoard(options: &str, rounds: u64, len: usize) -> Started {
    let run =
        Sandbox::new().start(&format!("run -n 2 --job-dir job {options} SCENARIO hoard {rounds} {len} true"));
    ["paused-0", "paused-1"].into_iter().for_each(|flag| run.await_flag(flag));
    run
}

#[test]
fn a_damaged_segment_stops_a_job_without_lines_and_is_named() {
    let scribble: fn(&Path) = |path| {
        // One bit might fall between two records.
        let mut bytes = std::fs::read(path).unwrap();
        bytes.iter_mut().skip(100_000).step_by(50_001).for_each(|byte| *byte ^= 4);
        std::fs::write(path, bytes).unwrap();
    };
    for harm in [scribble, tear] {
        let run = paused_hoard("--log-memory 1MiB --snapshots off", 200, 30_000);
        harm(&run.sandbox.path("job/rank-0/payloads"));
        run.signal_rank(1, Signal::KILL);
        assert_eq!(run.go_on().failed(125, "job/rank-0/payloads").stdout, "");
    }
}

#[test]
fn a_damaged_segment_takes_the_job_back_to_a_line() {
    let zero: fn(&Path) =
        |path| std::fs::write(path, vec![0; path.metadata().unwrap().len() as usize]).unwrap();
    for harm in [zero, |path: &Path| std::fs::write(path, "").unwrap()] {
        let run = Sandbox::new().paused_ledger("--log-memory 1MiB --checkpoint-every never", "2 false");
        harm(&run.sandbox.path("job/rank-0/payloads"));
        run.signal_rank(1, Signal::KILL);
        run.go_on().failed(0, "job/rank-0/payloads").failed(0, "back to recovery line 2").with_whole_ledger();
    }
}

#[test]
fn a_line_with_a_damaged_file_gives_way_to_the_one_before() {
    for (name, harm) in
        ["block-0.log", "rank-1.checkpoint-1"].into_iter().flat_map(|name| HARMS.map(|harm| (name, harm)))
    {
        let (run, path) = (Sandbox::new().paused_ledger("", "2 false"), format!("job/lines/2/{name}"));
        harm(&run.sandbox.path(&path));
        run.kill_agent();
        run.go_on()
            .failed(0, &format!("{path} is damaged"))
            .failed(0, "back to recovery line 1")
            .with_whole_ledger();
    }
}

#[test]
fn damage_to_the_file_that_all_lines_share_stops_the_job() {
    let run = Sandbox::new().paused_ledger("", "2 false");
    flip_a_bit(&run.sandbox.path("job/lines/2/block-0.startup"));
    run.kill_agent();
    run.go_on().failed(125, "block-0.startup is damaged").failed(125, "no recovery line left");
}

#[test]
fn a_damaged_manifest_gives_way_to_the_one_before() {
    for harm in HARMS {
        let run = Sandbox::new().paused_ledger("", "2 false");
        let agent = run.agent();
        run.signal(Signal::KILL);
        await_that("the agent is gone", || !is_alive(agent));
        let sandbox = run.finish().sandbox;
        harm(&sandbox.path("job/lines/2/manifest"));
        let run = sandbox.start("resume job").go_on();
        run.failed(0, "lines/2/manifest is damaged").failed(0, "from recovery line 1").with_whole_files();
    }
}

/// The job must have made enough events to fill the catalog's write buffer.
fn damage_the_catalog_and_kill(run: &Started) {
    let with_ending = |ending: &str| -> Vec<_> {
        let paths =
            std::fs::read_dir(run.sandbox.path("job/catalog")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|found| found == ending)).collect()
    };
    await_that("a table is written", || !with_ending("sst").is_empty() && with_ending("log").len() == 1);
    with_ending("sst").iter().for_each(|table| flip_a_bit(table));
    (0..2).for_each(|rank| run.signal_rank(rank, Signal::KILL));
}

#[test]
fn a_damaged_catalog_stops_the_job_and_is_named() {
    let run = paused_hoard("--log-memory 4MiB --snapshots off", 300_000, 8);
    damage_the_catalog_and_kill(&run);
    assert_eq!(run.go_on().failed(125, "job/catalog").stdout, "");
}

#[test]
fn a_damaged_journal_is_named_and_the_programs_files_are_kept() {
    let run = Sandbox::new()
        .start("run -n 2 --job-dir job --log-memory 4MiB --snapshots off SCENARIO diary 300000 true");
    ["paused-0", "paused-1"].into_iter().for_each(|flag| run.await_flag(flag));
    damage_the_catalog_and_kill(&run);
    let run = run.go_on().failed(125, "job/catalog");
    assert!(["diary-0", "diary-1"].iter().all(|name| run.sandbox.read(name) == "line\n".repeat(300_000)));
}

#[test]
fn a_full_disk_under_the_journal_is_named_and_the_programs_files_are_kept() {
    let sandbox = bad_disk("write", "job/catalog").with_variable("BAD_AFTER", "diary-0");
    let run =
        sandbox.start("run -n 1 --job-dir job --log-memory 1MiB --snapshots off SCENARIO diary 300000 false");
    let diary = run.finish().failed(125, "job/catalog").failed(125, "No space left").sandbox.read("diary-0");
    assert!(!diary.is_empty() && diary.split_inclusive('\n').all(|line| line == "line\n"));
}

#[test]
fn a_line_that_cannot_be_written_or_synced_is_given_up_and_the_one_before_stands() {
    for call in ["write", "sync"] {
        for name in ["lines/2/block-0.log", "lines/2/manifest"] {
            let run = bad_disk(call, name).start("run -n 3 --job-dir job SCENARIO ledger 2 false");
            run.await_words("a recovery line is given up");
            assert_eq!(run.sandbox.newest_line().unwrap().number, 1);
            run.kill_agent();
            run.go_on().failed(0, name).failed(0, "back to recovery line 1").with_whole_ledger();
        }
    }
}

#[test]
fn a_full_disk_under_the_log_or_the_catalog_stops_the_job_and_is_named() {
    for (log, name) in
        [("buffered", "rank-0/payloads"), ("direct", "rank-0/payloads"), ("buffered", "job/catalog")]
    {
        let options = format!("--job-dir job --log {log} --log-memory 1MiB --snapshots off");
        let run =
            bad_disk("write", name).start(&format!("run -n 2 {options} SCENARIO hoard 200 30000 false"));
        assert_eq!(run.finish().failed(125, name).failed(125, "No space left").stdout, "");
    }
}

#[test]
fn a_full_log_stops_the_job_and_keeps_its_folder() {
    let run =
        dalsegno(&format!("run -n 2 {SMALL_BUDGETS} SCENARIO hoard 1000 10000 false")).failed(125, "is full");
    assert!(run.job_folders()[0].join("rank-0/payloads").metadata().unwrap().len() <= 3 << 20);
}

#[test]
fn a_full_log_can_let_the_job_go_on_unprotected() {
    let run = paused_hoard(&format!("{SMALL_BUDGETS} --on-log-full unprotected"), 1000, 10_000);
    assert!(run.sandbox.path("job/rank-0/payloads").metadata().unwrap().len() <= 3 << 20);
    assert_eq!(
        run.go_on().failed(0, "goes on unprotected").sorted_lines(),
        ["rank 0 is done", "rank 1 is done"]
    );
}

#[test]
fn a_death_in_an_unprotected_job_ends_it() {
    let run = paused_hoard(&format!("{SMALL_BUDGETS} --on-log-full unprotected"), 500, 10_000);
    run.signal_rank(1, Signal::KILL);
    assert_eq!(run.go_on().failed(137, "goes on unprotected").stdout, "");
}

#[test]
fn a_log_that_is_full_only_while_a_slow_line_is_copied_does_not_stop_the_job() {
    let run = bad_disk("link", "lines/1/rank-0")
        .start("run -n 2 --log-memory 1MiB --log-disk 4MiB --snapshots off SCENARIO rounds 1000 true");
    assert!(run.finish().succeeded().sandbox.path("stalled").exists());
}

#[test]
fn a_disk_too_full_to_go_back_on_is_no_reason_to_give_lines_up() {
    let run =
        bad_disk("write", "job/catalog").with_variable("BAD_AFTER", "full").paused_ledger("", "2 false");
    run.sandbox.raise("full");
    run.kill_agent();
    let sandbox = run.finish().failed(125, "No space left").failed(125, "dalsegno resume").sandbox;
    std::fs::remove_file(sandbox.path("full")).unwrap();
    sandbox.start("resume job").go_on().failed(0, "from recovery line 2").with_whole_files();
}

#[test]
fn checkpoints_fall_due_within_the_budgets_however_slow_the_coordinator_is() {
    let run =
        Sandbox::new().start("run -n 2 --log-memory 1MiB --log-disk 4MiB --snapshots off SCENARIO frugal");
    ["paused-0", "paused-1"].into_iter().for_each(|flag| run.await_flag(flag));
    run.signal(Signal::STOP);
    run.sandbox.raise("go");
    ["done-0", "done-1"].into_iter().for_each(|flag| run.await_flag(flag));
    run.signal(Signal::CONT);
    assert!(run.finish().succeeded().by_rank("peak_log_bytes").iter().all(|&peak| peak <= 5 << 20));
}
