//! A step's GPUs, and each task's.

use super::layout::show_layout;
use super::*;

#[test]
fn each_task_gets_its_own_gpus() {
    let run = |variables: &str, options: &str| {
        let sandbox = with(allocation(), variables).with_variable("CUDA_VISIBLE_DEVICES", "4,5,6,7");
        srun(sandbox, &format!("-l {options} printenv CUDA_VISIBLE_DEVICES"))
    };
    let job = "TRES_PER_TASK=gres/gpu=1 TRES_BIND=gres/gpu:per_task:1";
    let cases = [
        (job, "", "0: 4 1: 5 2: 6"),
        (job, "-n2 --gpus-per-task=2 --export=NONE", "0: 4,5 1: 6,7"),
        (job, "-n2 --gpu-bind=none", "0: 4,5 1: 4,5"),
        ("GPUS=a100:4 GPUS_ON_NODE=4", "-n1 --gpu-bind=none", "0: 4,5,6,7"),
        ("GPU_BIND=map_gpu:1,0", "-n2 --gpus-per-task=1", "0: 5 1: 4"),
        ("", "--gpu-bind=single:2", "0: 4 1: 4 2: 5"),
        ("", "--gpu-bind=map_gpu:3,1", "0: 7 1: 5 2: 7"),
    ];
    check(run, &cases);
    run("", "--gpus-per-task=2").failed(125, "that takes 5, and the node has 4");
    for binding in ["map_gpu:1", "mask_gpu:0x3", "per_task:2"] {
        run("", &format!("-n1 --gpus-per-task=1 --gpu-bind={binding}"))
            .failed(2, "tasks need 2 GPUs, and get 1");
    }
    run("GPUS_ON_NODE=2", "--ntasks-per-gpu=1").failed(2, "tasks need 3 GPUs, and the job has 2 there");
}

#[test]
fn a_step_has_as_many_of_the_jobs_gpus_as_it_asks_for() {
    let run = |variables: &str, options: &str| {
        let sandbox = three_nodes(variables).with_variable("SHOWN_SHARE", "GRES=gpu:4(IDX:0-3)");
        let sandbox = sandbox.with_variable("CUDA_VISIBLE_DEVICES", "4,5,6,7");
        let sandbox = sandbox.with_file("show", "echo $CUDA_VISIBLE_DEVICES/$SLURM_GPUS_ON_NODE");
        srun(sandbox, &format!("--log off {options} sh show"))
    };
    let cases = [
        ("GPUS=6", "", "4,5/2 4,5/2 4,5/2"),
        ("GPUS=6", "-n1", "4,5,6,7/4"),
        ("GPUS_PER_NODE=3", "-n1", "4,5,6/3"),
        ("GPUS_PER_NODE=4", "-n2 -G2", "4/1 4/1"),
        ("", "-N1 -n3 --gres=gpu:2 --gpu-bind=single:1", "4/2 4/2 5/2"),
        ("GPUS_PER_TASK=1", "-n1 --gres=none", "/0"),
        ("GPUS_PER_NODE=2 NTASKS_PER_GPU=2", "-N2 --ntasks-per-node=1", "4,5/2 4,5/2"),
        ("TRES_BIND=gres/gpu:single:1", "-N1 -n2 --gpus-per-task=2", "4/4 5/4"),
        ("GPUS_PER_TASK=1 STEP_GRES=none", "-n1", "/0"),
        ("GRES=gpu:1 STEP_GRES=none", "-n1", "4/1"),
        ("", "-N2 -G4 --gpus-per-node=2 --gpus-per-task=1", "4/2 4/2 5/2 5/2"),
        ("", "-N1 -G4 --gpus-per-task=2", "4,5/4 6,7/4"),
        ("", "-G2 --gpus-per-task=1", "4/1 4/1"),
        ("", "-N1 -G2 --gpus-per-task=1 --gpu-bind=map_gpu:1,0", "4/2 5/2"),
        ("", "-N1 -G4 --gpu-bind=per_task:1", "4/4"),
        ("NTASKS=1", "-G4 --gpus-per-task=2", "4,5/4"),
        ("", "-N1 --ntasks-per-node=1 -G4 --gpus-per-task=2", "4,5/4"),
        ("", "-N1 -G2 --ntasks-per-gpu=2", "4/2 4/2 5/2 5/2"),
        ("", "-n1 --gres=gpu:1 --ntasks-per-gpu=2", "4/1 4/1"),
        ("NTASKS=3", "-N1 -G1 --ntasks-per-gpu=2", "4/1 4/1 4/1"),
    ];
    check(run, &cases);
    run("", "-G4").failed(2, "--gpus: 4 cannot be honoured");
    run("", "--gpus-per-node=5").failed(2, "the job has 4 GPUs on one");
    run("", "-N1 -n2 -G1 --gpus-per-task=1").failed(2, "need 2 GPUs, and get 1");
    run("", "-G3 --gpus-per-task=2").failed(2, "3 is no multiple");
}

#[test]
fn tasks_go_where_the_job_has_gpus_for_them() {
    let shares = "GRES=gpu:1(IDX:0)\n Nodes=127.0.0.3 CPU_IDs=0 GRES=gpu:3(IDX:0-2)";
    let job = "JOB_NODELIST=127.0.0.[2-3] JOB_NUM_NODES=2 JOB_CPUS_PER_NODE=4(x2) TASKS_PER_NODE=2(x2)";
    let run = |variables: &str, options: &str| {
        let sandbox = three_nodes(variables).with_variable("SHOWN_SHARE", shares);
        show_layout(
            sandbox.with_variable("CUDA_VISIBLE_DEVICES", "0,1,2"),
            &format!("--gpus-per-task=1 {options}"),
        )
    };
    check(run, &[(job, "-n4", "2,3 1,3"), (job, "-G4", "2,3 1,3"), (job, "-N1 -n2", "3 2")]);
}

#[test]
fn a_step_has_so_many_processors_for_each_of_its_gpus() {
    let run = |variables: &str, options: &str| {
        let sandbox = with(with(allocation(), "JOB_CPUS_PER_NODE=16 GPUS_ON_NODE=4"), variables);
        let sandbox = sandbox.with_variable("CUDA_VISIBLE_DEVICES", "0,1,2,3");
        srun(sandbox, &format!("--log off --cpu-bind=none {options} printenv SLURM_CPUS_ON_NODE"))
    };
    let cases = [
        ("CPUS_PER_GPU=3", "-n2", "12 12"),
        ("CPUS_PER_GPU=3", "-n2 --gpus-per-task=1", "6 6"),
        ("CPUS_PER_GPU=4", "-n2 --ntasks-per-gpu=2", "4 4"),
        ("CPUS_PER_GPU=3", "-n1 -c2", "2"),
        ("CPUS_PER_TASK=2", "-n1 -G1 --cpus-per-gpu=5", "5"),
    ];
    check(run, &cases);
    run("", "-n1 --cpus-per-gpu=5").failed(2, "need more processors");
    run("", "-c2 --cpus-per-gpu=2").failed(2, "--cpus-per-gpu: it does not go with");
}

#[test]
fn a_step_on_the_batch_host_knows_its_launcher_and_its_gpus() {
    let seen = |options| {
        let sandbox = with(allocation(), "JOB_GPUS=2,3,5 GPUS_ON_NODE=3")
            .with_variable("CUDA_VISIBLE_DEVICES", "0,1,2");
        let show = "echo ${SLURM_STEP_GPUS-unset} $SLURM_LAUNCH_NODE_IPADDR $SLURM_SRUN_COMM_HOST";
        let run = srun(sandbox.with_file("show", show), &format!("--log off {options} sh show")).succeeded();
        run.sorted_lines().join("/").replace(" 127.0.0.1 127.0.0.1", "!")
    };
    let options = ["-n1", "-n1 -G2", "-n2 --gpus-per-task=1", "-n1 --gres=none"];
    assert_eq!(options.map(seen), ["2,3,5!", "2,3!", "2!/3!", "unset!"]);
}

#[test]
fn a_step_without_gpus_needs_no_variable_that_lists_them() {
    let job = three_nodes("").with_variable("SHOWN_SHARE", "GRES=gpu:4(IDX:0-3)");
    assert_eq!(srun(job, "--log off --gres=none echo ran").succeeded().stdout, "ran\n".repeat(3));
}

#[test]
fn tasks_with_gpus_keep_to_their_number_for_a_node() {
    let job = || three_nodes("JOB_CPUS_PER_NODE=4,1(x2)").with_variable("SHOWN_SHARE", "GRES=gpu:4(IDX:0-3)");
    let job = || job().with_variable("CUDA_VISIBLE_DEVICES", "0,1,2,3");
    let line = "--ntasks-per-node=2 --gpus-per-task=1";
    show_layout(job(), line).failed(2, "--ntasks-per-node: a node has too few processors");
    assert!(show_layout(job(), &format!("-O {line}")).succeeded().stdout.ends_with(" 2(x3)\n"));
}
