//! `dalsegno srun` in an allocation of this machine alone. `slurm_and_ssh` has real ones.

mod endings;
mod environment;
mod gpus;
mod layout;
mod neighbours;
mod streams;

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use dalsegno_tests::mpi::{project, recovered, source};
use dalsegno_tests::{Finished, Sandbox, Started, await_that, binary, dalsegno};
use rustix::process::Signal;

/// It shows `SHOWN_CONFIG`, and `SHOWN_SHARE` for each node, or for the `SHOWN_NODES`.
fn with_scontrol() -> Sandbox {
    let path = format!("{}:{}", source("users/slurm").display(), std::env::var("PATH").unwrap());
    Sandbox::new().with_variable("PATH", &path)
}

fn allocation() -> Sandbox {
    let variables =
        [("JOB_ID", "128"), ("JOB_NODELIST", "localhost"), ("NTASKS", "3"), ("TASKS_PER_NODE", "3")];
    let sandbox = with_scontrol().with_file("say", "echo out $SLURM_PROCID; echo err $SLURM_LOCALID >&2");
    variables
        .into_iter()
        .fold(sandbox, |sandbox, (name, value)| sandbox.with_variable(&format!("SLURM_{name}"), value))
}

/// `variables` are `NAME=VALUE`, without `SLURM_`.
fn with(sandbox: Sandbox, variables: &str) -> Sandbox {
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.fold(sandbox, |sandbox, (name, value)| sandbox.with_variable(&format!("SLURM_{name}"), value))
}

/// Three nodes of four processors, which are this machine under other names.
fn three_nodes(variables: &str) -> Sandbox {
    let job = "JOB_ID=128 JOB_NODELIST=127.0.0.[2-4] JOB_NUM_NODES=3 JOB_CPUS_PER_NODE=4(x3)";
    let sandbox = with_scontrol().with_file("ssh", "shift; exec sh -c \"$*\"");
    let sandbox =
        sandbox.with_variable("DALSEGNO_LAUNCHER", "ssh").with_variable("DALSEGNO_SSH_COMMAND", "sh ssh");
    with(with(sandbox, job), variables)
}

fn srun(sandbox: Sandbox, words: &str) -> Finished {
    sandbox.start(&format!("srun {words}")).finish()
}

/// Each case has the job's variables, the line's options, and the sorted lines that its `run` prints.
fn check(run: impl Fn(&str, &str) -> Finished, cases: &[(&str, &str, &str)]) {
    for &(variables, options, lines) in cases {
        let seen = run(variables, options).succeeded().sorted_lines().join(" ");
        assert_eq!(seen.replace("127.0.0.", ""), lines, "{variables} {options}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let mistakes = [
        ("--gpus-per-s=1", "--gpus-per-socket cannot be honoured"),
        ("--gpu-bind=closest", "--gpu-bind: closest cannot"),
        ("--tres-per-task=gres/nic=1", "gres/nic=1 cannot"),
        ("--multi-prog", "--multi-prog cannot"),
        ("--mem=1.5G", "--mem: it is no size"),
        ("--exclusive --whole", "--exclusive: it does not go with --whole"),
        ("-N1-2 --ntasks-per-gpu=2", "it does not go with --nodes"),
        ("--exact --whole", "--exact: it does not go with --whole"),
        ("-c2 --tres-per-task=cpu=4", "--cpus-per-task: it does not go with --tres-per-task"),
        ("--gres=gpu:1 --gpus-per-node=2", "--gpus-per-node: it does not go with --gres"),
        ("--ntasks-per-core=2 --threads-per-core=1", "it is more than --threads-per-core"),
        ("--exclusive=yes", "--exclusive: yes cannot"),
        ("-m block,tight", "block,tight is none"),
        ("--open-mode=keep", "--open-mode: it is append or"),
        ("-W60", "--wait: 60 cannot"),
        ("-B2", "-B cannot"),
        ("--ntask=2", "--ntask is ambiguous"),
        ("--ntsaks=2", "did you mean --ntasks?"),
        ("-m block:block:fcyclic", "fcyclic within a node"),
        ("-m block:block:cyclic", "cyclic over cores cannot"),
        ("--no-kill=off", "--no-kill: off cannot"),
        ("--ntasks-per-gpu=2 --gpu-bind=none", "--ntasks-per-gpu: it cannot"),
        ("-i absent", "--input: cannot read absent"),
        ("-o file -e all", "--error: all cannot"),
        ("-m plane=2", "--distribution: plane=2 cannot"),
        ("--cpu-bind=map_ldom:0", "--cpu-bind: map_ldom cannot"),
        ("-N2", "--nodes: 2 are asked for"),
        ("-w other", "other is not among"),
        ("-n3 --ntasks-per-node 2", "3 tasks do not fit"),
        ("-i 3", "the last task is 2"),
        ("-i in-%t", "--input: a name with symbols"),
        ("-o %S", "%S in"),
        ("-t 1h", "--time"),
        ("true :", "heterogeneous"),
    ];
    for (options, words) in mistakes {
        assert_eq!(srun(allocation(), &format!("{options} sh say")).failed(2, words).stdout, "");
    }
    dalsegno("srun -n2 true").failed(2, "makes no allocation");
}
