//! Several steps of one job.

use super::*;

#[test]
fn each_step_has_its_own_number_and_processors() {
    let show = "echo $SLURM_STEP_ID $SLURM_STEPID $SLURM_CPUS_ON_NODE ${SLURM_TASK_PID#$$}";
    let sandbox = three_nodes("STEP_ID=-5 CPUS_ON_NODE=9 TASK_PID=1").with_file("show", show);
    let run = srun(sandbox, "-N2 -n2 sh show").succeeded();
    assert_eq!(run.stdout, "0 0 4\n0 0 4\n");
    let run = srun(run.sandbox, "-N2 -n3 -c2 -l sh show").succeeded();
    assert_eq!(run.sorted_lines(), ["0: 1 1 4", "1: 1 1 4", "2: 1 1 2"]);
    let run = srun(run.sandbox.with_file("out.2", "of srun\n"), "-n1 --exact -o out.%s sh show").succeeded();
    assert_eq!(["out.2", "out.3"].map(|name| run.sandbox.read(name)), ["of srun\n", "3 3 1\n"]);
}

/// The script's last step is `late`, which has to wait. Each step notes its GPUs under its name.
fn side_by_side(job: Sandbox, steps: &str) -> Sandbox {
    let script = format!(
        r#"step() {{
            name=$1; shift; "$0" srun --log off --exact "$@" sh hold $name 2>$name.err &
            until [ -s $name ] || grep -qs waiting $name.err; do sleep 0.01; done
        }}
        {steps}; [ ! -e late ] && touch go && wait"#
    );
    let hold = "echo $CUDA_VISIBLE_DEVICES >>$1; until [ -e go ]; do sleep 0.02; done";
    let words = ["-c".into(), script.into(), binary("dalsegno-under-test")];
    let sandbox = job.with_file("hold", hold).start_program("bash", words).finish().succeeded().sandbox;
    assert_ne!(sandbox.read("late"), "");
    sandbox
}

#[test]
fn steps_side_by_side_share_the_jobs_memory() {
    let job = || with(allocation(), "CLUSTERS=a,b").with_variable("SHOWN_SHARE", "Mem=1000");
    let sandbox = side_by_side(
        job(),
        "step most -n1 --mem=600; step rest -n2 --mem-per-cpu=200M; step late -n1 --mem=1K",
    );
    assert_eq!(["most.err", "rest.err"].map(|name| sandbox.read(name).contains("waiting")), [false; 2]);
    srun(job(), "--mem=1G true").failed(2, "--mem: that is 1024 MiB on localhost, where the job has 1000");
}

#[test]
fn steps_side_by_side_have_their_own_gpus() {
    let job = with(allocation(), "GPUS_ON_NODE=5").with_variable("CUDA_VISIBLE_DEVICES", "3,4,5,6,7");
    let steps = "step a -n1 -G2; step b -n2 --gpus-per-task=1; step c -n1 --gres=gpu; step late -n1 --gpus-per-task=1";
    let sandbox = side_by_side(job, steps);
    let seen = ["a", "b", "c"].map(|name| sandbox.read(name).replace("6\n5", "5\n6"));
    assert_eq!(seen, ["3,4\n", "5\n6\n", "7\n"]);
}

#[test]
fn a_step_is_as_large_beside_others_as_alone() {
    let script = r#"
        "$0" srun --log off -N1 -n1 -c3 sh hold &
        until [ -e holding ]; do sleep 0.01; done
        for options in -c2 '-N1-3 -n6 -c2'; do "$0" srun --log off --overlap $options sh show; done
        "$0" srun --log off -c2 sh show 2>late.err &
        until grep -qs waiting late.err; do sleep 0.01; done
        touch go; wait"#;
    let job = three_nodes("").with_file("hold", "touch holding; until [ -e go ]; do sleep 0.02; done");
    let job = job.with_file("show", "[ $SLURM_PROCID != 0 ] || echo $SLURM_STEP_TASKS_PER_NODE");
    let words = ["-c".into(), script.into(), binary("dalsegno-under-test")];
    assert_eq!(job.start_program("bash", words).finish().succeeded().stdout, "2(x3)\n".repeat(3));
}

#[test]
fn steps_side_by_side_are_kept_apart() {
    let script = r#"
        step() { name=$1; shift; "$0" srun --log off "$@" sh hold $name 2>$name.err & }
        started() { until [ -s $1 ]; do sleep 0.01; done; }
        step whole -N1 -n1; started whole
        step most -n1 -c3; started most
        step rest -n1 --exact; started rest
        step killed -n1 -c2; killed=$!; started killed
        SLURM_OVERLAP=1 step late -N1 -n1 -c3 --exclusive; started late.err
        step overlapping -n1 --overlap -r1; started overlapping
        [ ! -e late ] && kill -KILL $killed && started late && touch go; wait"#;
    let hold = "echo ${SLURM_STEP_NODELIST#127.0.0.} >$1; until [ -e go ]; do sleep 0.02; done";
    let words = ["-c".into(), script.into(), binary("dalsegno-under-test")];
    let run = three_nodes("").with_file("hold", hold).start_program("bash", words).finish().succeeded();
    let nodes = ["whole", "most", "rest", "killed", "late", "overlapping"].map(|name| run.sandbox.read(name));
    assert_eq!(nodes.concat(), "2\n3\n3\n4\n4\n3\n");
    assert!(run.sandbox.read("late.err").contains("waiting until the job's other steps leave room"));
    let steps = run.job_folders().into_iter().find(|path| path.to_string_lossy().contains("dalsegno-steps"));
    let left: Vec<_> = steps.unwrap().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["next-step"]);
}
