//! Failed tasks, signals and requeueing.

use super::*;

#[test]
fn a_failed_task_ends_the_others_only_if_srun_would() {
    // The last one outlives the end of the first, by the job's own account.
    let script = "[ $SLURM_PROCID = 2 ] || exit $((3 + SLURM_PROCID))
        until [ $(grep -c 'a rank has ended' stderr) = 2 ]; do sleep 0.01; done; echo last; exit 1";
    for (configured, options) in [(0, ""), (1, "-K0")] {
        let sandbox = allocation().with_variable("SHOWN_CONFIG", &format!("KillOnBadExit   = {configured}"));
        let run = srun(sandbox.with_file("task", script), &format!("--trace debug {options} sh task"));
        assert_eq!(run.failed(4, "rank 1 exited with status 4").stdout, "last\n");
    }
    for (configured, options) in [(0, "-K"), (1, "")] {
        let sandbox = allocation().with_variable("SHOWN_CONFIG", &format!("KillOnBadExit   = {configured}"));
        let sandbox = sandbox.with_file("task", "[ $SLURM_PROCID = 0 ] && exit 3; exec sleep 1000");
        srun(sandbox, &format!("{options} sh task")).failed(143, "rank 0 exited with status 3");
    }
}

#[test]
fn after_a_failure_the_others_get_sigterm_and_then_sigkill() {
    let run = |wait, on_sigterm| {
        let script = format!(
            "[ $SLURM_PROCID = 0 ] && until [ -e ready ]; do sleep 0.01; done && exit 3
            trap '{on_sigterm}' TERM; : >ready; while :; do sleep 0.01; done"
        );
        let sandbox = allocation().with_variable("SHOWN_CONFIG", &format!("KillWait = {wait} sec"));
        srun(sandbox.with_file("task", &script), "-K -n2 sh task")
    };
    assert_eq!(run(1000, "echo saved; exit 0").failed(3, "rank 0 exited with status 3").stdout, "saved\n");
    run(1000, "exit 7").failed(7, "rank 0 exited with status 3");
    run(1, "").failed(137, "rank 0 exited with status 3");
}

#[test]
fn a_task_that_keeps_dying_ends_no_other() {
    let script = "[ $SLURM_PROCID = 0 ] && kill -KILL $$
        until [ $(grep -c 'a rank has ended' stderr) = 2 ]; do sleep 0.01; done; echo last";
    let run = srun(allocation().with_file("task", script), "-n2 --max-restarts 1 --trace debug sh task");
    assert_eq!(run.failed(137, "rank 0 died of signal 9 and has used up").stdout, "last\n");
}

#[test]
fn slurms_rarer_signals_are_passed_on_or_named_and_end_nothing_of_ours() {
    let task = "import os, signal, time
for number in signal.SIGURG, signal.SIGXCPU, signal.SIGALRM, signal.SIGVTALRM:
    signal.signal(number, lambda number, _: open(signal.Signals(number).name, 'w').close())
open('ready', 'w').close()
while not os.path.exists('go'): time.sleep(0.01)";
    let sandbox = allocation().with_variable("SLURMD_NODENAME", "localhost").with_file("task.py", task);
    let run = sandbox.start("srun -n1 --log off python3 task.py");
    ["ready", "step"].into_iter().for_each(|flag| run.await_flag(flag));
    let step = run.sandbox.read("step").trim().to_owned();
    await_that("the step has set its last trap", || {
        let status = std::fs::read_to_string(format!("/proc/{step}/status")).unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught.trim(), 16).unwrap() >> (Signal::WINCH.as_raw() - 1) & 1 == 1
    });
    let send = |signal: &str, pid: &str| {
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &format!("kill -{signal} {pid}")])
                .status()
                .unwrap()
                .success()
        );
    };
    let agent = run.agent().as_raw_nonzero().to_string();
    ["XCPU", "ALRM", "40"].into_iter().for_each(|signal| send(signal, &agent));
    ["XFSZ", "SEGV", "40"].into_iter().for_each(|signal| send(signal, &step));
    run.await_words("signal 40 is a real-time signal, and is not passed on");
    for name in ["URG", "XCPU", "ALRM"] {
        send(name, &step);
        run.await_flag(&format!("SIG{name}"));
    }
    run.signal(Signal::VTALARM);
    run.await_flag("SIGVTALRM");
    run.go_on().succeeded();
}

#[test]
fn the_watchers_of_a_requeued_job_ask_for_no_gpus() {
    let sandbox = three_nodes("GPUS=4 NTASKS_PER_GPU=2 CPUS_PER_GPU=3 MEM_PER_GPU=9 GPUS_PER_TASK=1");
    let sandbox = sandbox.with_variable("SLURMD_NODENAME", "127.0.0.2").with_variable("ONLY_NOTES", "yes");
    let script = r#"dalsegno() { until [ -e step ]; do sleep 0.01; done; }; . "$0""#;
    let run = sandbox.start_program("sh", ["-c".into(), script.into(), project("deploy/requeue.sbatch")]);
    let asked = run.finish().succeeded().sandbox.read("step.asked");
    assert!(asked.contains("--gres=none --export=ALL") && asked.contains("SLURM_JOB_ID=128"), "{asked}");
    assert!(!asked.contains("GPU"), "{asked}");
}

#[test]
fn a_job_that_may_be_requeued_gets_the_batch_scripts_input() {
    let words = ["-c".into(), r#"dalsegno() { cat; }; . "$0""#.into(), project("deploy/requeue.sbatch")];
    let run = with(allocation(), "JOB_NUM_NODES=1").with_input("typed\n").start_program("sh", words);
    assert_eq!(run.finish().succeeded().stdout, "typed\n");
}

#[test]
fn a_job_requeues_only_itself_and_only_if_it_has_got_further() {
    let script = r#"dalsegno() { mkdir -p dalsegno-job-128/lines/1; : >dalsegno-job-128/lines/1/manifest; return 75; }
        scontrol() { echo "$@"; }; . "$0""#;
    for (variables, job) in [("", "128"), ("ARRAY_JOB_ID=128 ARRAY_TASK_ID=9", "128_9")] {
        let sandbox = with(with(allocation(), "JOB_NUM_NODES=1"), variables);
        let run = sandbox.start_program("sh", ["-c".into(), script.into(), project("deploy/requeue.sbatch")]);
        let run = run.finish().failed(75, "");
        assert_eq!(run.stdout, format!("requeue {job}\n"));
        let again =
            run.sandbox.start_program("sh", ["-c".into(), script.into(), project("deploy/requeue.sbatch")]);
        assert_eq!(again.finish().failed(75, "no new recovery line, so it is not requeued").stdout, "");
    }
}
