//! Jobs under real Slurm and real sshd. Each test runs itself again on the head of a
//! `deploy/test-cluster` of its own.

mod job_scripts;
mod local_files;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use dalsegno_tests::mpi::{Builder, from_python_environment, output_of, project, source};
use dalsegno_tests::{Finished, Sandbox, Started, await_that, binary, dalsegno};

const PROTECTED: &str = "every node's ranks have a copy on another again";

/// What starts `dalsegno run` on the head, with all four nodes.
#[derive(Clone, Copy)]
enum Launcher {
    Slurm,
    Ssh,
}

fn on_a_cluster(test: impl FnOnce()) {
    if std::env::var_os("TEST_CLUSTER").is_some() {
        return test();
    }
    let mut again = Command::new(project("deploy/test-cluster"));
    again.arg(std::env::current_exe().unwrap()).args(["--nocapture", "--exact"]);
    assert!(output_of(again.arg(std::thread::current().name().unwrap())).contains(" 1 passed"));
}

fn shell(command: &str) -> String {
    output_of(Command::new("sh").args(["-ec", command]))
}

/// With its storage.
fn vanish(node: &str) {
    shell(&format!("kill -KILL $(cat /run/cluster/{node}.pid)"));
}

/// It has `dalsegno` on the path, and its jobs keep their folders on the nodes' own storage.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(binary("dalsegno-under-test"), sandbox.path("dalsegno")).unwrap();
    let path = format!("{}:{}", sandbox.path("").display(), std::env::var("PATH").unwrap());
    sandbox.with_variable("PATH", &path).with_variable("TMPDIR", "/run/cluster/local")
}

fn with_paced_program() -> Sandbox {
    let (sandbox, source) = (sandbox(), source("faults/paced.c"));
    output_of(Builder::Dalsegno.compiler(&source).arg(&source).arg("-o").arg(sandbox.path("paced")));
    sandbox
}

fn undisturbed(sandbox: Sandbox, program: &str) -> Finished {
    sandbox.with_file("hurry", "").start(&format!("run -n 4 {program}")).finish().succeeded()
}

impl Launcher {
    fn start<'a>(self, sandbox: Sandbox, words: impl IntoIterator<Item = &'a str>) -> Started {
        let (program, first) = match self {
            Self::Slurm => ("salloc", "--quiet --nodes=4 --no-kill dalsegno run"),
            Self::Ssh => ("dalsegno", "run --hosts n[1-4]"),
        };
        sandbox.start_program(program, first.split(' ').chain(words))
    }

    /// Four ranks on two nodes. The block of `first` is lost with that node, and again with the spare.
    fn survives_two_losses(self, receives: &str, first: &str, lose_the_spare: impl FnOnce(&Started)) {
        let program = format!("./paced {receives}");
        let words = format!("-n 4 --spares 2 {program}");
        let run = self.start(with_paced_program(), words.split(' '));
        await_times(&run.sandbox, "stdout", "step 32 ", 4);
        vanish(first);
        await_times(&run.sandbox, "stderr", PROTECTED, 1);
        await_times(&run.sandbox, "stderr", "is back after", 2);
        lose_the_spare(&run);
        await_times(&run.sandbox, "stderr", PROTECTED, 2);
        run.sandbox.raise("hurry");

        let run = run.finish().succeeded();
        let (report, restarts) =
            (run.json("report.json"), if first == "n1" { [2, 2, 0, 0] } else { [0, 0, 2, 2] });
        assert_eq!(report["lost_nodes"], serde_json::json!([first, "n3"]));
        assert_eq!([&report["whole_job_rollbacks"], &report["divergences"]], [0, 0]);
        assert_eq!(run.restarts(), restarts);
        assert_eq!([0, 1, 2, 3].map(|rank| run.sandbox.processes(rank).len() as u64 - 1), restarts);
        assert!(report["deaths"].as_array().unwrap().iter().all(|death| death["from_checkpoint"].is_u64()));
        assert!(run.sorted_lines() == undisturbed(with_paced_program(), &program).sorted_lines());
    }

    fn loses_a_node_and_then_its_spare(self) {
        self.survives_two_losses("named", "n2", |_| vanish("n3"));
    }

    fn loses_wildcard_matches_and_lets_a_node_back(self) {
        self.survives_two_losses("wildcards", "n1", |run| {
            let ranks =
                || shell("pgrep --count --exact paced --ns $(cat /run/cluster/n3.pid) --nslist net || :");
            assert_eq!(ranks(), "2\n");
            shell("ip link set n3 down");
            await_times(&run.sandbox, "stderr", "is back after", 4);
            assert_eq!(ranks(), "0\n");
            shell("ip link set n3 up");
            await_that("the node is back", || shell("ssh n3 hostname || :") == "n3\n");
        });
    }

    fn passes_arguments_environment_and_input_on(self) {
        let script = r#"echo "$(hostname) [$1] [$2] [$GREETING] $(cat here) [$(cat)]""#;
        let sandbox =
            sandbox().with_variable("GREETING", "x 'y'").with_file("here", "here").with_input("typed");
        let run = self.start(sandbox, ["-n", "2", "sh", "-c", script, "sh", "a  b", "'c' \"d\" $e"]).finish();
        let line = |node, input| format!("{node} [a  b] ['c' \"d\" $e] [x 'y'] here [{input}]");
        assert_eq!(run.succeeded().sorted_lines(), [line("n1", "typed"), line("n2", "")]);
    }
}

fn await_times(sandbox: &Sandbox, file: &str, words: &str, times: usize) {
    struct ShownOnFailure<'a>(&'a Sandbox);
    impl Drop for ShownOnFailure<'_> {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("{}{}", self.0.read("stderr"), self.0.read("errors"));
            }
        }
    }
    let _shown = ShownOnFailure(sandbox);
    await_that(&format!("{file} has '{words}'"), || sandbox.read(file).matches(words).count() >= times);
}

#[test]
fn under_slurm_a_node_vanishes_and_then_its_spare() {
    on_a_cluster(|| {
        Launcher::Slurm.passes_arguments_environment_and_input_on();
        Launcher::Slurm.loses_a_node_and_then_its_spare();
    });
}

#[test]
fn under_ssh_a_node_vanishes_and_then_its_spare() {
    on_a_cluster(|| {
        Launcher::Ssh.passes_arguments_environment_and_input_on();
        Launcher::Ssh.loses_a_node_and_then_its_spare();
        dalsegno("run -n 2 --hosts n[1-2] true").failed(125, "cannot start an agent on n2");
    });
}

#[test]
fn under_slurm_wildcard_matches_outlive_a_node_and_a_spare_that_is_cut_off() {
    on_a_cluster(|| Launcher::Slurm.loses_wildcard_matches_and_lets_a_node_back());
}

#[test]
fn under_ssh_wildcard_matches_outlive_a_node_and_a_spare_that_is_cut_off() {
    on_a_cluster(|| Launcher::Ssh.loses_wildcard_matches_and_lets_a_node_back());
}

fn submit(sandbox: Sandbox, program: &str, nodes: &str) -> Sandbox {
    let words = ["--nodes", nodes, "--time=60", "--output=output", "--error=errors"].map(Into::into);
    let words = words.into_iter().chain([project("deploy/requeue.sbatch"), "-n4".into()]);
    let sandbox = sandbox.with_variable("DALSEGNO_SHARED_DIR", "shared");
    let sandbox = sandbox.start_program("sbatch", words.chain(program.split(' ').map(Into::into)));
    sandbox.finish().failed(0, "").sandbox
}

fn await_progress(sandbox: &Sandbox, progress: &str, nodes: &str) {
    let before = sandbox.read("output").matches(progress).count();
    await_times(sandbox, "output", progress, before + 10);
    assert_eq!(shell("squeue --noheader --format=%N").trim(), nodes);
}

/// The job's `nodes` take no other job.
fn reach_time_limit(sandbox: &Sandbox, nodes: &str) {
    // A limit counts from the job's start. This one leaves it over a minute, and less than the two of its warning.
    let minutes: u32 = shell("squeue --noheader --format=%M").split(':').next().unwrap().parse().unwrap();
    let limit = minutes + 2;
    shell(&format!(
        "scontrol update 'nodename={nodes}' state=drain reason=test; scontrol update jobid=1 timelimit={limit}"
    ));
    await_times(sandbox, "errors", "the job is stopped", 1);
    shell("scontrol update jobid=1 timelimit=60");
}

/// Returns its output.
fn finish_batch_job(sandbox: &Sandbox, restarts: usize) -> String {
    sandbox.raise("hurry");
    await_that("the job has left the queue", || shell("sleep 0.2; squeue --noheader").is_empty());
    let job = shell("scontrol show job 1");
    assert!(
        job.contains("JobState=COMPLETED") && job.contains(&format!("Restarts={restarts}")),
        "{job}{}",
        sandbox.read("errors")
    );
    sandbox.read("output")
}

/// The job goes from n1 and n2 to n3 and n4 as its time runs out, and back when it loses its batch host.
/// `progress` is printed again and again, each time with a restart point behind it. Returns the output.
fn requeued_twice(sandbox: Sandbox, program: &str, progress: &str, resumed: &str) -> String {
    let sandbox = submit(sandbox, program, "2");
    let goes_on = |nodes: &str, resumptions: usize| {
        await_times(&sandbox, "errors", resumed, resumptions);
        await_progress(&sandbox, progress, nodes);
    };

    goes_on("n[1-2]", 0);
    reach_time_limit(&sandbox, "n[1-2]");
    goes_on("n[3-4]", 1);
    shell("scontrol update 'nodename=n[1-2]' state=resume");
    vanish("n3");
    goes_on("n[1-2]", 2);
    finish_batch_job(&sandbox, 2)
}

#[test]
fn a_batch_job_is_requeued_at_its_time_limit_and_after_losing_its_batch_host() {
    on_a_cluster(|| {
        let output = requeued_twice(
            with_paced_program(),
            "./paced wildcards",
            "0: step",
            "resuming from recovery line",
        );
        let expected = undisturbed(with_paced_program(), "./paced wildcards").stdout;
        assert!(BTreeSet::from_iter(output.lines()) == BTreeSet::from_iter(expected.lines()));
    });
}

fn with_lammps(lammps: &Path) -> Sandbox {
    let sandbox = sandbox().with_file("pace", "[ -e hurry ] || sleep 1");
    std::os::unix::fs::symlink(lammps, sandbox.path("lmp")).unwrap();
    ["in.lj", "in.first", "in.onward", "in.paced"].into_iter().fold(sandbox, |sandbox, input| {
        sandbox.with_file(input, &std::fs::read_to_string(source("packaged").join(input)).unwrap())
    })
}

fn thermo_lines(output: &str) -> Vec<&str> {
    let is_thermo =
        |line: &&str| line.split_whitespace().filter(|word| word.parse::<f64>().is_ok()).count() == 5;
    output.lines().filter(is_thermo).filter(|line| !line.contains(['|', '='])).collect()
}

fn thermo(output: &str) -> BTreeSet<String> {
    thermo_lines(output).into_iter().map(Into::into).collect()
}

/// A program with no checkpoint calls, which is slow until `hurry` exists.
struct Unchanged<'a> {
    sandbox: &'a dyn Fn() -> Sandbox,
    program: &'a str,
    /// What it prints in each step.
    progress: &'a str,
    /// The lines of its output that are the same in every run.
    results: fn(&str) -> Vec<&str>,
    files: &'a [&'a str],
}

impl Unchanged<'_> {
    fn loses_a_node_and_is_requeued(&self) {
        let expected = undisturbed((self.sandbox)(), self.program);
        let assert_same = |output: &str, sandbox: &Sandbox| {
            assert!((self.results)(output) == (self.results)(&expected.stdout), "{output}");
            for file in self.files {
                assert!(
                    !sandbox.read(file).is_empty() && sandbox.read(file) == expected.sandbox.read(file),
                    "{file}"
                );
            }
        };
        let sandbox = submit((self.sandbox)(), self.program, "2");
        let goes_on = |nodes, resumptions| {
            await_times(&sandbox, "errors", "resuming from recovery line", resumptions);
            await_progress(&sandbox, self.progress, nodes);
        };
        goes_on("n[1-2]", 0);
        reach_time_limit(&sandbox, "n[1-2]");
        assert!(newest_shared_snapshot(&sandbox) > 0, "the line is from after start-up");
        goes_on("n[3-4]", 1);
        assert_same(&finish_batch_job(&sandbox, 1), &sandbox);
        let run = self.lose_a_node();
        assert_same(&run.stdout, &run.sandbox);
    }

    fn lose_a_node(&self) -> Finished {
        let words = format!("-n 4 --spares 2 --checkpoint-every 1s --shared-dir shared {}", self.program);
        let run = Launcher::Ssh.start((self.sandbox)(), words.split(' '));
        await_that("there are lines", || newest_shared_snapshot(&run.sandbox) >= 3);
        let newest = newest_shared_snapshot(&run.sandbox);
        vanish("n2");
        await_times(&run.sandbox, "stderr", "is back after", 2);
        run.sandbox.raise("hurry");
        let run = run.finish().succeeded();
        let report = run.json("report.json");
        assert_eq!((run.restarts(), run.rollbacks()), (vec![0, 0, 1, 1], 0));
        let is_recent = |death: &serde_json::Value| death["from_snapshot"].as_u64() >= Some(newest - 1);
        assert!(report["deaths"].as_array().unwrap().iter().all(is_recent), "{newest}: {}", run.stderr);
        run
    }
}

/// Of the last rank.
fn newest_shared_snapshot(sandbox: &Sandbox) -> u64 {
    let entries =
        |folder| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let sealed = entries(sandbox.path("shared/lines")).filter(|line| line.join("manifest").exists());
    let number = |file: std::path::PathBuf| file.to_str()?.split_once("rank-3.snapshot-")?.1.parse().ok();
    sealed.flat_map(entries).filter_map(number).max().unwrap_or(0)
}

fn sorted(output: &str) -> Vec<&str> {
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines
}

const SUMS: [&str; 4] = ["sums-0", "sums-1", "sums-2", "sums-3"];

#[test]
fn unchanged_lammps_loses_a_node_and_is_requeued() {
    let lammps = from_python_environment("packaged", "lmp");
    let (sandbox, program) = (&|| with_lammps(&lammps), "lmp -in in.paced");
    let lammps =
        Unchanged { sandbox, program, progress: "Loop time", results: thermo_lines, files: &["atoms.dump"] };
    on_a_cluster(|| lammps.loses_a_node_and_is_requeued());
}

#[test]
fn an_openmp_program_loses_a_node_and_is_requeued() {
    let built = Builder::Dalsegno.build(&source("faults/threaded.c"));
    let sandbox = &|| {
        let sandbox = sandbox().with_variable("PAUSE", "300").with_variable("OMP_WAIT_POLICY", "passive");
        std::fs::copy(built.path(), sandbox.path("threaded")).unwrap();
        sandbox
    };
    let program =
        Unchanged { sandbox, program: "./threaded 600 16", progress: "\n0 ", results: sorted, files: &SUMS };
    on_a_cluster(|| program.loses_a_node_and_is_requeued());
}

#[test]
fn mpi4py_with_numpys_threads_loses_a_node_and_is_requeued() {
    let (python, script) = (from_python_environment("packaged", "python"), source("faults/numpy_threads.py"));
    let program = &format!("{} {}", python.display(), script.display());
    let sandbox = &|| {
        sandbox().with_variable("OPENBLAS_NUM_THREADS", "2").with_variable("OPENBLAS_THREAD_TIMEOUT", "4")
    };
    let program = Unchanged { sandbox, program, progress: "\n0 ", results: sorted, files: &SUMS };
    on_a_cluster(|| program.loses_a_node_and_is_requeued());
}

#[test]
fn lammps_is_requeued_likewise_and_goes_on_from_its_own_restart_file() {
    let lammps = from_python_environment("packaged", "lmp");
    on_a_cluster(|| {
        let with_inputs = || with_lammps(&lammps);
        let sandbox = with_inputs().with_variable("DALSEGNO_RESUME_COMMAND", "lmp -in in.onward");
        let output = requeued_twice(sandbox, "lmp -in in.first", "Loop time", "what --resume-command starts");
        let expected = thermo(&undisturbed(with_inputs(), "lmp -in in.first").stdout);
        assert!(expected.len() > 160 && thermo(&output) == expected, "{output}");
        assert_eq!(output.matches("Created 864 atoms").count(), 1);
    });
}

/// The simulation of tests/programs/journal, with a folder for its flags.
fn simulation() -> Sandbox {
    let (sandbox, source) = (
        sandbox().with_file("out", "previous\n").with_file("flags/none", ""),
        source("journal/simulation.c"),
    );
    output_of(
        Builder::Dalsegno
            .compiler(&source)
            .arg("-pthread")
            .arg(&source)
            .arg("-o")
            .arg(sandbox.path("simulation")),
    );
    let flags = sandbox.path("flags").display().to_string();
    sandbox.keeping_output().with_variable("FLAGS", &flags).with_variable("DALSEGNO_UNRECORDED", &flags)
}

#[track_caller]
fn assert_simulation_is_right(run: &Finished) {
    let expected = simulation().start("run -n 4 ./simulation plain").finish().succeeded();
    assert_eq!(run.sorted_lines(), expected.sorted_lines());
    for name in ["out", "log", "restart.3", "restart.0.old", "alternate.2.0", "newest/data"] {
        assert!(
            !run.sandbox.read(name).is_empty() && run.sandbox.read(name) == expected.sandbox.read(name),
            "{name}"
        );
    }
    assert_eq!(shell(&format!("find {} -name '.dalsegno-*'", run.sandbox.path("").display())), "");
}

#[test]
fn schedule_11_ranks_on_two_nodes_overwrite_the_same_bytes_and_the_job_goes_back() {
    on_a_cluster(|| {
        let sandbox = simulation()
            .with_variable("FICKLE", "1")
            .with_variable("DIE", "1")
            .with_variable("LOCAL", "/run/cluster/local");
        let run =
            sandbox.start("run -n 4 --hosts n[1-2] ./simulation plain").finish().failed(0, "files put back");
        assert_eq!(run.rollbacks(), 1);
        assert_simulation_is_right(&run);
    });
}

#[test]
fn schedule_14_the_allocation_ends_with_no_warning_and_only_the_shared_folder_is_left() {
    on_a_cluster(|| {
        let sandbox = simulation().with_variable("STALL", "1").with_variable("LINES", "shared/lines");
        // After a slow start-up, a round of snapshots would take the first line's number.
        let run =
            sandbox.start("run -n 4 --hosts n[1-2] --shared-dir shared --snapshots off ./simulation plain");
        run.await_flag("flags/stalled");
        run.signal(rustix::process::Signal::STOP);
        ["n1", "n2"].into_iter().for_each(vanish);
        let sandbox = run.kill_launcher();
        shell("rm -r /run/cluster/local/dalsegno-*");
        let run =
            sandbox.start("resume --hosts n[3-4] shared").finish().failed(0, "resuming from recovery line 4");
        assert!(run.json("report.json")["files_put_back"].as_u64() > Some(10));
        assert_simulation_is_right(&run);
    });
}
