//! Tests that need namespaces of their own, and so root or user namespaces.

use dalsegno_tests::mpi::{Builder, source};
use dalsegno_tests::{Finished, Sandbox, await_that, binary};

/// Runs `dalsegno WORDS` with a new file system mounted on the folder `mounted`.
fn with_mount(mount: &str, words: &str) -> Finished {
    with_mount_in(Sandbox::new(), mount, words)
}

fn with_mount_in(sandbox: Sandbox, mount: &str, words: &str) -> Finished {
    in_mount(sandbox, mount, &format!("exec \"$DALSEGNO\" {words}"))
}

fn in_mount(sandbox: Sandbox, mount: &str, script: &str) -> Finished {
    let script = format!("mkdir mounted && mount {mount} none mounted && {script}");
    let sandbox = sandbox
        .with_variable("DALSEGNO", binary("dalsegno-under-test").to_str().unwrap())
        .with_variable("DALSEGNO_SNAPSHOTS", "off")
        .with_variable("SCENARIO", binary("scenario").to_str().unwrap());
    let as_root = (!rustix::process::geteuid().is_root()).then_some("--map-root-user");
    sandbox.start_program("unshare", as_root.into_iter().chain(["--mount", "sh", "-c", &script])).finish()
}

#[test]
fn a_file_system_without_direct_io_is_used_all_the_same_with_one_warning() {
    for log in ["buffered", "direct"] {
        let words = format!(
            "run -n 2 --log {log} --log-memory 1MiB --job-dir mounted \"$SCENARIO\" stream 10000000 false"
        );
        let run = with_mount("-t ramfs", &words).succeeded();
        assert_eq!((run.stderr.matches("has no direct I/O").count(), run.restarts()), (1, vec![0, 1]));
    }
}

#[test]
fn a_read_only_job_folder_is_refused() {
    with_mount("-t tmpfs -o ro", "run -n 2 --job-dir mounted \"$SCENARIO\" sizes")
        .failed(2, "Read-only file system");
}

#[test]
fn a_full_disk_stops_the_job_and_names_the_file() {
    let words =
        "run -n 2 --log-memory 1MiB --log-disk 1GiB --job-dir mounted \"$SCENARIO\" stream 100000000 false";
    with_mount("-t tmpfs -o size=32m", words).failed(125, "No space left on device");
}

#[test]
fn schedule_15_the_disk_fills_while_overwritten_bytes_are_saved() {
    let script =
        "'printf y | dd of=large conv=notrunc bs=1 && dd if=/dev/zero of=large conv=notrunc bs=32M count=1'";
    let words = format!("run -n 1 --log-disk 1GiB --job-dir mounted sh -c {script}");
    let run = with_mount_in(
        Sandbox::new().with_file("large", &"x".repeat(32 << 20)),
        "-t tmpfs -o size=16m",
        &words,
    );
    let run = run.failed(125, "a change to a file was not made").failed(125, "No space left on device");
    assert!(run.sandbox.read("large") == format!("y{}", "x".repeat((32 << 20) - 1)));
}

#[test]
fn a_file_on_another_file_system_is_kept_by_a_link_that_the_job_does_not_see() {
    let script = "cd mounted && head -c 12M /dev/zero >large && exec \"$DALSEGNO\" run -n 1 --log-disk 1MiB sh -c \
                  'wc -c <large && rm large && ls -A && [ -d ../flags/died ] || { mkdir ../flags/died && kill -9 $PPID && sleep 100; }'";
    let sandbox = Sandbox::new().with_file("flags/none", "").with_variable("DALSEGNO_UNRECORDED", "../flags");
    let run =
        in_mount(sandbox.with_variable("DALSEGNO_REPORT", "../report.json"), "-t tmpfs -o size=16m", script);
    assert_eq!(run.failed(0, "1 file put back").stdout, format!("{}\n", 12 << 20));
}

/// Its threads wait for times of the monotonic clock, and hold locks under their ids.
#[test]
fn a_snapshot_goes_on_where_the_clock_is_behind_and_its_ids_are_handed_out_again() {
    let program = Builder::Dalsegno.build(&source("faults/threaded.c"));
    let apart = |sandbox: Sandbox, clock: &str, words: &str| {
        let as_root = if rustix::process::geteuid().is_root() { "" } else { "--map-root-user" };
        let command = binary("dalsegno-under-test");
        let words =
            format!("{as_root} --pid --kill-child --mount-proc {clock} {} {words}", command.display());
        sandbox.start_program("unshare", words.split_whitespace())
    };
    let sandbox = Sandbox::new().with_variable("PAUSE", "1").with_variable("OMP_WAIT_POLICY", "passive");
    let words = format!("run -n 2 --job-dir job {} 1000 8", program.path().display());
    let run = apart(sandbox, "--time --monotonic 1000000", &words);
    await_that("a line is sealed", || run.sandbox.newest_line().is_some_and(|line| line.progress() > 10));
    let sandbox = run.kill_launcher().with_file("hurry", "");
    await_that("the job is gone", || sandbox.processes_named("dalsegno-under-").is_empty());
    let run = apart(sandbox, "", "resume job").finish().failed(0, "resuming from recovery line");
    let expected = program.with_words("1000 8").under("run -n 2").succeeded();
    assert!(["sums-0", "sums-1"].iter().all(|file| run.sandbox.read(file) == expected.sandbox.read(file)));
}

/// The disk is a file, whose copy holds what a loss of power would have left. A loop device needs root.
#[test]
fn after_a_loss_of_power_a_line_has_its_files() {
    let script = r#"
        set -e
        simulate() { "$DALSEGNO" run -n 3 --job-dir job "$PROGRAM" with_helpers >printed; }
        export FLAGS="$PWD/flags" DALSEGNO_UNRECORDED="$PWD/flags" DALSEGNO_SNAPSHOTS=off LINES=job/lines
        export DALSEGNO_REPORT="$PWD/report.json"
        mkdir flags expected mounted
        (cd expected && echo previous >out && simulate)
        truncate -s 256M disk && mkfs.ext4 -q disk && mount -o loop,commit=600 disk mounted
        cd mounted && echo previous >out && sync -f .
        STALL=1 "$DALSEGNO" run -n 3 --job-dir job "$PROGRAM" with_helpers >printed &
        until test -e ../flags/stalled; do kill -0 $! && sleep 0.01; done
        # Once the agent stands still, no record is synced but by its writer. The changes beyond the line reach the disk.
        until test $(grep -c 'step 44' printed) = 3; do sleep 0.01; done
        kill -STOP $(pgrep -P $!) && sync job/job-undo/output && find . -path ./job -prune -o \( -type f -o -type d \) -exec sync {} +
        until cmp -s ../disk ../left; do cp ../disk ../left; done
        kill -9 $! && cd .. && umount -l mounted && mount -o loop left mounted
        cat /proc/sys/kernel/random/uuid >next-boot && mount --bind next-boot /proc/sys/kernel/random/boot_id
        (cd mounted && "$DALSEGNO" resume job >>printed)
        for folder in expected mounted; do sort -o $folder/printed $folder/printed; done
        diff -r --no-dereference -x job -x lost+found expected mounted >&2
    "#;
    let program = Builder::Dalsegno.build(&source("journal/simulation.c"));
    let variables = [("DALSEGNO", &*binary("dalsegno-under-test")), ("PROGRAM", program.path())]
        .map(|(name, path)| format!("{name}={}", path.display()));
    let as_root = if rustix::process::geteuid().is_root() { "env" } else { "sudo" };
    let words = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script];
    let run = Sandbox::new().start_program(as_root, variables.iter().map(String::as_str).chain(words));
    run.finish().failed(0, "resuming from recovery line 4");
}
