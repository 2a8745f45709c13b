//! Which nodes a step takes, and how many tasks.

use super::*;

/// It prints the step's nodes, and their tasks.
pub fn show_layout(job: Sandbox, options: &str) -> Finished {
    let script = "[ $SLURM_PROCID != 0 ] || echo $SLURM_STEP_NODELIST $SLURM_STEP_TASKS_PER_NODE";
    srun(job.with_file("show", script), &format!("--log off {options} sh show"))
}

#[test]
fn the_tasks_are_the_jobs_unless_the_line_says_otherwise() {
    let lines = [
        ("", 3),
        ("-n2", 2),
        ("--ntasks 1", 1),
        ("-N1 --ntasks-per-node=4", 4),
        ("-uK1 --mpi=pmi2 -t 5 -n 2", 2),
        ("--nodes 1-4 --tasks=2 --kill --dist block -W0", 2),
    ];
    for (options, tasks) in lines {
        let run = srun(allocation(), &format!("{options} printenv SLURM_NTASKS")).succeeded();
        assert_eq!(run.stdout, format!("{tasks}\n").repeat(tasks), "{options}");
    }
}

#[test]
fn the_nodes_and_their_tasks_are_those_of_srun() {
    let per_node = "NTASKS_PER_NODE=2 TASKS_PER_NODE=2(x3)";
    let cases = [
        ("", "", "2,3,4 1(x3)"),
        ("", "-c2", "2,3,4 2(x3)"),
        ("", "-N1,2 -n5", "2,3 3,2"),
        ("", "-w 127.0.0.4", "2,3,4 1(x3)"),
        ("", "-w 127.0.0.4 -n1", "4 1"),
        ("", "-x 127.0.0.2 -n2", "3,4 1(x2)"),
        ("JOB_CPUS_PER_NODE=1(x2),4", "-N1 -n3", "4 3"),
        ("JOB_CPUS_PER_NODE=1(x3)", "-O -n4", "2,3,4 2,1(x2)"),
        ("JOB_CPUS_PER_NODE=1(x2),4", "-O --ntasks-per-node=2", "2,3,4 2(x3)"),
        (per_node, "", "2,3,4 2(x3)"),
        (per_node, "--ntasks-per-node=1", "2,3,4 1(x3)"),
        (per_node, "--ntasks-per-node=3 --exclude=", "2,3,4 3(x3)"),
        ("", "-n1 -F absent -w 127.0.0.3", "3 1"),
        (per_node, "-n4", "2,3,4 2,1(x2)"),
        ("NTASKS=6 NTASKS_PER_NODE=2", "-N2 -r1", "3,4 2(x2)"),
        ("NTASKS=4", "--ntasks-per-node=1", "2,3,4 2,1(x2)"),
        ("NTASKS=6 NTASKS_PER_NODE=2 TASKS_PER_NODE=4,1(x2)", "", "2,3,4 2(x3)"),
        ("NTASKS=6 TASKS_PER_NODE=4,1(x2)", "", "2,3,4 4,1(x2)"),
        ("NTASKS=6 TASKS_PER_NODE=4,1(x2)", "-m block,NoPack", "2,3,4 2(x3)"),
        ("NTASKS=6 CPUS_PER_TASK=4 JOB_CPUS_PER_NODE=16,4(x2) TASKS_PER_NODE=4,1(x2)", "-c1", "2,3,4 2(x3)"),
        (
            "NTASKS=6 CPUS_PER_TASK=4 JOB_CPUS_PER_NODE=16,4(x2) TASKS_PER_NODE=4,1(x2)",
            "--tres-per-task=cpu=1",
            "2,3,4 2(x3)",
        ),
        ("JOB_CPUS_PER_NODE=2,24(x2)", "-N2 -n4 -c4", "3,4 2(x2)"),
        ("JOB_CPUS_PER_NODE=2,24(x2)", "-N2-3 -n4 -c4", "3,4 2(x2)"),
        ("JOB_CPUS_PER_NODE=2,24(x2)", "-N3 -n3 -c4 -O", "2,3,4 1(x3)"),
    ];
    check(|variables, options| show_layout(three_nodes(variables), options), &cases);
    srun(three_nodes("JOB_CPUS_PER_NODE=1(x2),4"), "--ntasks-per-node=2 true")
        .failed(2, "too few processors");
    for (options, name) in [("-N3", "--nodes"), ("-w 127.0.0.2", "--nodelist")] {
        srun(three_nodes("JOB_CPUS_PER_NODE=2,24(x2)"), &format!("{options} -n4 -c4 true"))
            .failed(2, &format!("{name}: 127.0.0.2 has no room for one task"));
    }
    srun(three_nodes(""), "-N3 -r1 true").failed(2, "3 are asked for, and 2 can work");
    srun(three_nodes("HET_SIZE=2"), "true").failed(2, "a heterogeneous job cannot be honoured");
    srun(three_nodes(""), "-c2 -n7 true").failed(2, "--overcommit allows that");
    srun(three_nodes(""), "-x 127.0.0.2 true").failed(2, "3 are asked for, and 2 can work");
}

#[test]
fn an_excluded_node_is_no_spare() {
    let is_used = |options: &str| {
        let run = srun(three_nodes(""), &format!("--job-dir job --keep --spares 1 {options} -n2 true"));
        let stored = std::fs::read(run.succeeded().sandbox.path("job/job-description")).unwrap();
        String::from_utf8_lossy(&stored).contains("127.0.0.4:1")
    };
    assert_eq!(["", "-x 127.0.0.4"].map(is_used), [true, false]);
}

#[test]
fn a_step_leaves_out_the_nodes_that_the_job_has_lost() {
    let job = |variables: &str| three_nodes(variables).with_variable("SHOWN_NODES", "127.0.0.[2,4]");
    let cases = [
        ("", "", "2,4 1(x2)"),
        ("", "-N1 -r1", "4 1"),
        ("", "--spares 1", "2,4 1(x2)"),
        ("", "--spares 2", "2 1"),
        ("JOB_CPUS_PER_NODE=1,2,3", "-n4", "2,4 1,3"),
    ];
    check(|variables, options| show_layout(job(variables), options), &cases);
    srun(job(""), "-N3 true").failed(2, "3 are asked for, and 2 can work");
    srun(job(""), "-w 127.0.0.3 true").failed(2, "the job no longer has 127.0.0.3");
}
