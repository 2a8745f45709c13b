//! Job scripts in the styles that computing centres publish, with `dalsegno` before each `srun`.

use crate::*;

/// The sandbox has the program `script`.
fn submit(text: &str) -> Sandbox {
    let (sandbox, source) = (sandbox(), source("users/script.c"));
    output_of(Builder::Dalsegno.compiler(&source).arg(&source).arg("-o").arg(sandbox.path("script")));
    let text = format!(
        "#!/bin/bash\n#SBATCH --output=output\n#SBATCH --error=errors\n#SBATCH --time=00:10:00\n{text}"
    );
    let sandbox = sandbox.with_file("job.sh", &text.replace("srun", "dalsegno srun"));
    sandbox.start_program("sbatch", ["job.sh"]).finish().succeeded().sandbox
}

fn await_end(sandbox: Sandbox, job: u32, state: &str) -> Sandbox {
    await_that("the job has left the queue", || shell("sleep 0.2; squeue --noheader").is_empty());
    let shown = shell(&format!("scontrol show job {job}"));
    assert!(shown.contains(&format!("JobState={state}")), "{shown}{}", sandbox.read("errors"));
    sandbox
}

fn sorted(text: String) -> Vec<String> {
    BTreeSet::from_iter(text.lines().map(Into::into)).into_iter().collect()
}

/// In each, the last rank is killed once, and restarts alone.
#[test]
fn pure_mpi_hybrid_and_several_steps_survive_a_kill() {
    on_a_cluster(|| {
        let run = |job, text, ranks| {
            let sandbox = await_end(submit(text), job, "COMPLETED");
            let (output, errors) = (sandbox.read("output"), sandbox.read("errors"));
            assert_eq!(output.matches("binds passed").count(), ranks, "{errors}");
            assert!(errors.contains(&format!("rank {} is back", ranks - 1)) && !errors.contains("goes back"));
            sandbox
        };
        let pure = "#SBATCH --nodes=2\n#SBATCH --ntasks-per-node=2\n#SBATCH --cpus-per-task=1\n\
            export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK\n\
            srun --distribution=block:block --hint=nomultithread ./script binds";
        let sandbox = run(1, pure, 4);
        // The agent's step has both of its node's processors, and each rank one of them.
        let seen = [2, 3].map(|rank| sorted(sandbox.read(&format!("processors-{rank}"))));
        assert!(
            seen[0] != seen[1] && seen.iter().all(|its| its.len() == 1 && its[0].starts_with("1 of")),
            "{seen:?}"
        );

        let hybrid = "#SBATCH -N 3\n#SBATCH -n 3\n#SBATCH -c 2\n\
            export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK OMP_PLACES=cores\n\
            srun -n $SLURM_NTASKS -c $SLURM_CPUS_PER_TASK --cpu-bind=cores ./script binds";
        assert_eq!(run(2, hybrid, 3).read("processors-2").matches("2 of").count(), 3);

        let steps = "#SBATCH --nodes=2\n#SBATCH --ntasks=3\nset -e\n\
            srun -l -o places.%j bash -c 'echo $SLURMD_NODENAME $SLURM_NODEID $SLURM_LOCALID $SLURM_PROCID/$SLURM_NTASKS'\n\
            srun --mpi=pmix -K1 ./script binds\n\
            srun -N1 -n1 -r1 --output=last hostname";
        let sandbox = run(3, steps, 3);
        assert_eq!(sorted(sandbox.read("places.3")), ["0: n1 0 0 0/3", "1: n1 0 1 1/3", "2: n2 1 0 2/3"]);
        assert_eq!(sandbox.read("last"), "n2\n");
    });
}

#[test]
fn later_steps_run_on_the_nodes_that_are_left() {
    on_a_cluster(|| {
        let script = r#"scontrol update nodename=n2 state=down reason=lost
            for launcher in "" dalsegno; do $launcher srun -N2 -n2 hostname | sort; done
            dalsegno srun --spares 1 hostname | sort"#;
        let words = "--no-kill -N3 --nodelist=n[1-3] sh -c".split(' ').chain([script]);
        let run = sandbox().start_program("salloc", words).finish().succeeded();
        assert_eq!(run.stdout, "n1\nn3\n".repeat(3));
        assert!(!run.stderr.contains("cannot start"), "{}", run.stderr);
    });
}

#[test]
fn tasks_have_the_places_the_gpus_and_the_input_that_srun_gives_them() {
    on_a_cluster(|| {
        let script = r#"for options in "" -n3 "-N1 -n2 -w n2" "-n2 -i 1"; do
            echo typed | $1 srun $options sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(cat)' | sort
        done"#;
        for job in ["-N2 -n4 --gpus-per-task=1", "-N2 -n4 --gpus-per-node=2"] {
            let seen = |launcher| {
                let words = job.split(' ').chain(["--nodelist=n1,n2", "sh", "-c", script, "sh", launcher]);
                sandbox().start_program("salloc", words).finish().succeeded().stdout
            };
            let sruns = seen("");
            assert_eq!((sruns.lines().count(), sruns.matches("typed").count()), (11, 10), "{sruns}");
            assert_eq!(seen("dalsegno"), sruns, "{job}");
        }
        let script = r#"for options in "" --gres=gpu:2; do
            $1 srun $options sh -c 'echo $SLURM_PROCID $CUDA_VISIBLE_DEVICES' | sort
        done"#;
        let seen = |launcher| {
            let words = "-N2 --exclusive --gpus-per-node=1 sh -c".split(' ').chain([script, "sh", launcher]);
            sandbox().start_program("salloc", words).finish().succeeded().stdout
        };
        assert_eq!(["", "dalsegno"].map(seen), ["0 0\n1 0\n0 0,1\n1 0,1\n"; 2]);
        let words = "-N2 -n2 --gpus=4 dalsegno run printenv CUDA_VISIBLE_DEVICES".split(' ');
        assert_eq!(sandbox().start_program("salloc", words).finish().succeeded().stdout, "0,1\n0,1\n");
    });
}

#[test]
fn sallocs_shell_on_the_jobs_own_node_starts_a_step_there() {
    on_a_cluster(|| {
        let show = "'echo $SLURM_PROCID $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES'";
        let seen = |launcher: &Path| {
            let step = format!("{} srun -n2 --gpus-per-task=1 sh -c {show}", launcher.display());
            let line = format!("SLURM_CONF=/run/cluster/slurm.conf salloc -w n1 -n2 --gres=gpu:2 {step}");
            sandbox().start_program("ssh", ["n1", &line]).finish().succeeded().sorted_lines().join("/")
        };
        assert_eq!([Path::new(""), &binary("dalsegno-under-test")].map(seen), ["0 n1 0/1 n1 1"; 2]);
    });
}

#[test]
fn a_job_that_a_task_has_submitted_is_not_taken_for_that_step() {
    on_a_cluster(|| {
        let show =
            "echo ran $SLURM_PROCID; until squeue -s -h -o %j | grep -q dalsegno-signals; do sleep 0.1; done";
        for start in ["", "exec"] {
            let next = format!("#!/bin/sh\n{start} dalsegno srun --log off sh -c '{show}'\n");
            let chain =
                "[ $SLURM_PROCID != 0 ] || sbatch --wait -N1 -n2 -w n3 --mem-per-cpu=100 -o output next.sh";
            let words = "-N1 -n2 -w n1 sh -c".split(' ').chain([chain]);
            let run = sandbox().with_file("next.sh", &next).start_program("srun", words).finish();
            let output = run.sandbox.read("output");
            assert!(output.contains("ran 0") && output.contains("ran 1") && run.code == Some(0), "{output}");
        }
    });
}

/// Each has 512 MiB for its agent and 64 for its one rank, and 8 for the log.
#[test]
fn the_agents_steps_are_limited_to_the_steps_memory() {
    on_a_cluster(|| {
        let show = "scontrol -o show step $SLURM_JOB_ID | grep -v Name=dalsegno-signals | grep -o 'mem=[0-9]*' | uniq";
        for (option, limit) in [("--mem=100", 684), ("--mem-per-cpu=100", 784), ("--mem=1900", 2000)] {
            let line = "-N2 -n2 --mincpus=2 --mem=2000 dalsegno srun --log-memory 8MiB";
            let words = line.split(' ').chain([option, "sh", "-c", show]);
            let run = sandbox().start_program("salloc", words).finish().succeeded();
            assert_eq!(run.stdout, format!("mem={limit}\n").repeat(2));
        }
        let line = "-N2 -n2 --mem=2000 env SLURM_MEM_PER_NODE=100 dalsegno srun --mem=0 sh -c";
        let run = sandbox().start_program("salloc", line.split(' ').chain([show])).finish().succeeded();
        assert!(!run.stdout.contains("mem=100"), "{}", run.stdout);
    });
}

#[test]
fn an_agents_step_and_its_ranks_keep_their_variables_apart() {
    on_a_cluster(|| {
        let show = r#"echo ${SLURM_GPUS-unset} $SLURM_OOM_KILL_STEP $(tr '\0' '\n' </proc/$PPID/environ | grep ^SLURM_OOM)"#;
        let line = "-N2 -n2 --gpus-per-task=1 env SLURM_OOM_KILL_STEP=1 dalsegno srun --log off sh -c";
        let run = sandbox().start_program("salloc", line.split(' ').chain([show])).finish().succeeded();
        assert_eq!(run.stdout, "unset 1 SLURM_OOM_KILL_STEP=0\n".repeat(2));
    });
}

#[test]
fn a_job_is_suspended_for_longer_than_its_lease() {
    on_a_cluster(|| {
        let sandbox = submit("#SBATCH --nodes=2\nsrun ./script steps");
        await_times(&sandbox, "steps", ".", 100);
        shell("scontrol suspend 1; sleep 10");
        let before = sandbox.read("steps").len();
        shell("sleep 1");
        assert_eq!(sandbox.read("steps").len(), before);
        shell("scontrol resume 1");
        await_times(&sandbox, "steps", ".", before + 1000);
        sandbox.raise("go");
        let errors = await_end(sandbox, 1, "COMPLETED").read("errors");
        assert!(
            !["silent", "has ended", "back", "stopped by"].iter().any(|words| errors.contains(words)),
            "{errors}"
        );
    });
}

/// Until the shell of the step that listens for signals has a handler for this one.
fn await_listener(signal: rustix::process::Signal) {
    await_that("a step listens", || {
        let processes = shell("ps -eww -o caught=,args=");
        let listeners = processes.lines().filter(|line| line.ends_with("dalsegno-signals"));
        let mut masks =
            listeners.filter_map(|line| u64::from_str_radix(line.split_once(" /bin/sh -c")?.0, 16).ok());
        masks.any(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    });
}

/// Its agent is the command's child, which Slurm leaves out as it does the ranks under cgroups.
#[test]
fn a_signal_for_the_steps_reaches_the_ranks_of_a_job_on_one_node() {
    on_a_cluster(|| {
        let sandbox = submit("#SBATCH -N1 -n2\nsrun ./script counts_signals").with_file("go", "");
        await_that("it runs", || sandbox.path("ready").exists());
        await_listener(rustix::process::Signal::USR1);
        shell("scancel --signal=USR1 1");
        assert_eq!(await_end(sandbox, 1, "COMPLETED").read("output").matches("1 signals").count(), 2);
    });
}

#[test]
fn a_job_on_one_node_ends_when_its_steps_are_killed() {
    on_a_cluster(|| {
        let sandbox = submit("#SBATCH -N1 -n2\nsrun ./script steps\necho ended with $?");
        await_times(&sandbox, "steps", ".", 100);
        await_listener(rustix::process::Signal::USR1);
        shell("scancel --signal=KILL 1.0");
        assert!(await_end(sandbox, 1, "COMPLETED").read("output").contains("ended with 137"));
    });
}

#[test]
fn scancel_stops_and_continues_the_ranks() {
    on_a_cluster(|| {
        for (job, nodes) in [(1, 1), (2, 2)] {
            let sandbox = submit(&format!("#SBATCH -N{nodes} -n2\nsrun ./script steps"));
            await_times(&sandbox, "steps", ".", 100);
            await_listener(rustix::process::Signal::TSTP);
            shell(&format!("scancel --signal=TSTP {job}"));
            await_that("the ranks have stopped", || shell("ps -o state= -C script") == "T\nT\n");
            let before = sandbox.read("steps").len();
            shell(&format!("scancel --signal=CONT {job}"));
            await_times(&sandbox, "steps", ".", before + 100);
            sandbox.raise("go");
            let errors = await_end(sandbox, job, "COMPLETED").read("errors");
            assert!(!errors.contains("back"), "{errors}");
        }
    });
}

#[test]
fn ranks_can_save_when_their_job_is_cancelled() {
    on_a_cluster(|| {
        let sandbox = submit("#SBATCH --nodes=2\ntrap : TERM\nsrun ./script saves");
        await_that("it runs", || sandbox.path("ready").exists());
        await_listener(rustix::process::Signal::TERM);
        shell("scancel 1");
        await_times(&sandbox, "errors", "waiting for the ranks to end", 1);
        sandbox.raise("go");
        assert_eq!(await_end(sandbox, 1, "CANCELLED").read("output").matches("saves passed").count(), 2);
    });
}
