//! `dalsegno srun` in an allocation of this machine alone. `slurm_and_ssh` has real ones.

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

/// It prints the step's nodes, and their tasks.
fn show_layout(job: Sandbox, options: &str) -> Finished {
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
fn output_goes_to_labelled_lines_and_to_files() {
    let run = srun(allocation(), "-ln11 sh say").failed(0, "10: err 10\n");
    assert!(run.stdout.contains(" 9: out 9\n"));
    let run = srun(run.sandbox.with_file("128-01", "old\n"), "-n2 -o %j-%2t sh say").succeeded();
    assert_eq!([run.sandbox.read("128-01"), run.stdout], ["out 1\nerr 1\n", ""]);
    let mut sandbox = run.sandbox;
    for _ in 0..2 {
        sandbox =
            srun(sandbox, "-n1 --open-mode=append --output all-%j --error=%J sh say").succeeded().sandbox;
    }
    assert_eq!(
        ["all-128", "128.2", "128.3"].map(|name| sandbox.read(name)),
        ["out 0\nout 0\n", "err 0\n", "err 0\n"]
    );
}

#[test]
fn a_stopped_jobs_file_outlives_its_line_being_run_again_and_is_resumed() {
    let (line, program) = (
        "srun -n2 --job-dir job --stop-signal USR1 -o out.%J -e errors",
        crate::program("script.c").with("steps"),
    );
    let run = program.start_in(allocation(), line);
    run.await_line("job");
    run.signal(Signal::USR1);
    let sandbox = run.finish().failed(75, "").sandbox.with_file("errors", "kept\n").with_file("go", "");
    let sandbox = program.start_in(sandbox, line).finish().failed(2, "already holds a job").sandbox;
    let sandbox =
        sandbox.with_variable("SLURM_JOB_ID", "129").start("resume job").finish().succeeded().sandbox;
    assert_eq!((sandbox.read("out.128.0").lines().count(), &sandbox.read("errors")[..]), (2, "kept\n"));
}

#[test]
fn input_folder_and_variables_are_as_asked() {
    let sandbox =
        || allocation().with_variable("A", "a").with_variable("B", "b").with_file("in/file", "typed\n");
    let seen = |options| {
        let sandbox = sandbox().with_file("show", "echo $A/$B/$C/$SLURM_JOB_ID/$SLURM_CPUS_PER_TASK");
        srun(sandbox, &format!("-n1 {options} sh show")).succeeded().stdout
    };
    let options = ["-c2", "--export=NONE", "--export=A,C=c", "--export=ALL,B=x,C=c"];
    assert_eq!(options.map(seen), ["a/b//128/2\n", "///128/\n", "a//c/128/\n", "a/b/c/128/\n"]);
    assert_eq!(srun(sandbox(), "-n2 -D in -i in/file cat file -").succeeded().stdout, "typed\n".repeat(4));
}

#[test]
fn only_the_files_of_each_task_are_in_the_tasks_folder() {
    let sandbox = allocation().with_file("5%/res", "kept\n");
    let run = srun(with(sandbox, "UMASK=0077"), "-n1 -D 5% -o res -e err%%-%2t sh ../say").succeeded();
    let names = ["res", "5%/res", "5%/err%-00"];
    assert_eq!(names.map(|name| run.sandbox.read(name)), ["out 0\n", "kept\n", "err 0\n"]);
    assert_eq!(run.sandbox.path("res").metadata().unwrap().mode() & 0o777, 0o600);
    let run = srun(allocation().with_input("typed\n"), "-n1 -i - -o - cat").succeeded();
    assert_eq!((&run.stdout[..], run.sandbox.path("-").exists()), ("typed\n", false));
}

#[test]
fn a_file_is_appended_to_if_the_site_says_so() {
    let run = |config, options| {
        let sandbox = allocation().with_variable("SHOWN_CONFIG", config).with_file("out", "old\n");
        srun(sandbox, &format!("-n1 {options} echo new"))
    };
    for (config, options, text) in [
        ("JobFileAppend           = 1", "-o out", "old\nnew\n"),
        ("JobFileAppend           = 1", "-e out", "old\n"),
        ("JobFileAppend           = 1", "-o out --open-mode=T", "new\n"),
        ("JobFileAppend           = 0", "-o out", "new\n"),
        ("fails", "-o out --open-mode=Append", "old\nnew\n"),
    ] {
        assert_eq!(run(config, options).succeeded().sandbox.read("out"), text, "{config} {options}");
    }
    assert_eq!(run("fails", "-o out").failed(125, "give --open-mode").sandbox.read("out"), "old\n");
}

#[test]
fn files_get_the_names_and_the_folders_that_srun_gives_them() {
    let sandbox = with(allocation(), "JOB_NAME=3d JOB_USER=me").with_file("in/kept", "");
    let run = srun(sandbox, "-n2 -D in -o logs/%s/%t/out -e new/%4x-%2a sh ../say").succeeded();
    assert_eq!(run.sandbox.read("in/logs/0/1/out"), "out 1\n");
    assert_eq!(run.sandbox.read("new/3d-00").lines().count(), 2);
    let run = srun(run.sandbox, "-n1 -D in --output= -e %u sh ../say").succeeded();
    assert_eq!([run.sandbox.read("in/me"), run.stdout], ["err 0\n", "out 0\n"]);
    let node = with(allocation(), "JOB_NODELIST=alias").with_variable("SLURMD_NODENAME", "alias");
    assert_eq!(srun(node, "-n1 -o %N echo here").succeeded().sandbox.read("alias"), "here\n");
    let own = srun(allocation().with_variable("USER", "another"), "-n1 -o %u id -un").succeeded().sandbox;
    let user = srun(allocation(), "-n1 id -un").succeeded().stdout;
    assert_eq!(own.read(user.trim()), user);
    std::os::unix::fs::symlink("absent", run.sandbox.path("link")).unwrap();
    srun(run.sandbox, "-o link/%s true").failed(2, "cannot write link/");
}

#[test]
fn the_program_is_looked_for_from_the_tasks_folder() {
    let run = |_: &str, options: &str| {
        let path = format!("bin::{}:{}", source("users/slurm").display(), std::env::var("PATH").unwrap());
        let mut sandbox = allocation().with_variable("PATH", &path);
        for name in ["one", "in/one", "in/bin/one", "in/other/one", "bin/two", "in/two", "outside", "in/true"]
        {
            sandbox = sandbox.with_file(name, &format!("#!/bin/sh\necho {name}"));
            std::fs::set_permissions(sandbox.path(name), PermissionsExt::from_mode(0o755)).unwrap();
        }
        srun(sandbox, &format!("-n1 --log off -D in {options}"))
    };
    let cases = [
        ("", "./one", "in/one"),
        ("", "one", "in/bin/one"),
        ("", "two", "in/two"),
        ("", "true", ""),
        ("", "--export=PATH=other one", "in/other/one"),
        ("", "--export=NONE one", "in/one"),
    ];
    check(run, &cases);
    for name in ["outside", "./outside"] {
        run("", name).failed(2, "in/outside: no such program");
    }
    run("", "-D absent true").failed(2, "--chdir: absent is no folder");
}

#[test]
fn a_list_of_exports_is_read_as_by_srun() {
    let run = |variables: &str, list: &str| {
        let sandbox = with(allocation(), variables).with_file("show", "echo $A/$B/$SLURM_C");
        let words = ["srun", "-n1", &format!("--export={list}"), "sh", "show"];
        sandbox.start_program(binary("dalsegno-under-test"), words).finish()
    };
    let cases = [
        ("", r#"A="x,y",'B=u,v'"#, r#""x,y"/u,v/"#),
        ("", "A=a,NONE,B=b", "a//"),
        ("C=c", "SLURM_C=x", "//c"),
    ];
    check(run, &cases);
}

#[test]
fn what_is_not_exported_is_not_in_our_variables_either() {
    let run = |_: &str, options: &str| {
        let script = "case $LD_PRELOAD in *libm.so*) echo preload; esac
            case $LD_LIBRARY_PATH in */its-own*) echo libraries; esac
            case $PYTHONPATH in */its-own*) echo modules; esac
            echo seed=$PYTHONHASHSEED; [ \"$TMPDIR\" != /tmp ] || echo tmp";
        let sandbox = allocation().with_file("show", script).with_file("temporary/kept", "");
        let temporary = sandbox.path("temporary").display().to_string();
        let variables = [
            ("LD_PRELOAD", "libm.so.6"),
            ("LD_LIBRARY_PATH", "/its-own"),
            ("PYTHONPATH", "/its-own"),
            ("PYTHONHASHSEED", "7"),
            ("TMPDIR", &temporary),
        ];
        let sandbox =
            variables.into_iter().fold(sandbox, |sandbox, (name, value)| sandbox.with_variable(name, value));
        srun(sandbox, &format!("-n1 {options} sh show"))
    };
    let cases = [
        ("", "-u", "libraries modules preload seed=7"),
        ("", "--export=NONE", "seed=0 tmp"),
        ("", "--export=NONE -u", "seed=0 tmp"),
        ("", "--export=PYTHONPATH,PYTHONHASHSEED,LD_PRELOAD,TMPDIR -u", "modules preload seed=7"),
    ];
    check(run, &cases);
}

#[test]
fn the_sites_defaults_stand_where_the_line_is_silent() {
    let run = |config, options| {
        let sandbox = with(allocation(), "JOB_CPUS_PER_NODE=4").with_variable("SHOWN_CONFIG", config);
        srun(sandbox, &format!("-n1 --log off --cpu-bind=v {options} printenv SLURM_CPUS_ON_NODE"))
    };
    let blocks = "SelectTypeParameters    = CR_CORE,CR_CORE_DEFAULT_DIST_BLOCK";
    run(blocks, "-c1").failed(0, "--bind-to cpu:1\n");
    run(blocks, "-c1 -m block:*").failed(0, "--bind-to cpu:1:cyclic\n");
    let cpus = |config| run(config, "--exclusive").succeeded().stdout;
    assert_eq!(["", "LaunchParameters = srun_exclusive_allocation"].map(cpus), ["1\n", "4\n"]);
}

#[test]
fn a_tasks_variables_follow_the_line() {
    let run = |variables: &str, options: &str| {
        let job = with(with(allocation(), "GPUS_ON_NODE=4"), variables)
            .with_variable("CUDA_VISIBLE_DEVICES", "0,1,2,3");
        let (options, names) = options.split_once(" ? ").unwrap();
        let names: Vec<_> = names.split(' ').map(|name| format!("${{SLURM_{name}-unset}}")).collect();
        let show = format!("[ $SLURM_PROCID != 0 ] || echo {}", names.join(" "));
        srun(job.with_file("show", &show), &format!("--log off {options} sh show"))
    };
    let job =
        "CPUS_PER_TASK=4 TRES_PER_TASK=cpu=4,gres/gpu=1 DISTRIBUTION=block:block CPU_BIND=verbose,cores";
    let cases = [
        (job, "-n1 -c1 ? CPUS_PER_TASK TRES_PER_TASK DISTRIBUTION", "1 cpu=1,gres/gpu=1 block:block"),
        (
            job,
            "-n1 --gpus-per-task=a100:2 ? TRES_PER_TASK TRES_BIND",
            "cpu=4,gres/gpu:a100=2 gres/gpu:per_task:2",
        ),
        (job, "-n1 --tres-per-task=cpu=2 ? CPUS_PER_TASK TRES_PER_TASK", "2 cpu=2"),
        (
            job,
            "-m *:*,NoPack --cpu-bind=no ? DISTRIBUTION CPU_BIND CPU_BIND_TYPE",
            "block:cyclic,nopack quiet,none none",
        ),
        ("", "-n1 ? DISTRIBUTION TRES_PER_TASK OVERCOMMIT", "cyclic unset unset"),
        (
            "",
            "-O -J name --mem-bind=none ? DISTRIBUTION OVERCOMMIT JOB_NAME MEM_BIND",
            "block 1 name quiet,none",
        ),
        ("JOB_CPUS_PER_NODE=4", "-n1 -c1 -O ? CPUS_ON_NODE", "4"),
        ("GPUS=4", "-n1 -G2 --hint=nomultithread ? GPUS THREADS_PER_CORE", "2 1"),
    ];
    check(run, &cases);
}

#[test]
fn a_task_is_told_the_processors_of_its_nodes_tasks() {
    let show = "import os
kind, entries, own = os.environ['SLURM_CPU_BIND_TYPE'], os.environ['SLURM_CPU_BIND_LIST'], os.sched_getaffinity(0)
entry = (3 * entries.split(','))[int(os.environ['SLURM_LOCALID'])]
assert sum(1 << number for number in own) == (1 << int(entry) if kind == 'map_cpu:' else int(entry, 16))
print(os.environ['SLURM_CPU_BIND'].replace(kind + entries, kind), os.environ['SLURM_CPU_BIND_VERBOSE'])";
    let run = |variables: &str, options: &str| {
        srun(
            with(allocation(), variables).with_file("show.py", show),
            &format!("--log off {options} python3 show.py"),
        )
    };
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let map = format!("-n1 --cpu-bind=v,map_cpu:{}", (0..).find(|&number| allowed.is_set(number)).unwrap());
    let stale = "CPU_BIND=verbose,none CPU_BIND_TYPE=none CPU_BIND_LIST=0";
    let cases = [
        (stale, "-n2 --cpu-bind=threads", "quiet,mask_cpu: quiet quiet,mask_cpu: quiet"),
        ("", "-n1", "quiet,mask_cpu: quiet"),
        ("", &map, "verbose,map_cpu: verbose"),
    ];
    check(run, &cases);
}

#[test]
fn resume_opens_the_input_file_again() {
    let numbers: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    let (sandbox, line) =
        (allocation().with_file("numbers", &numbers), "srun -n1 -i numbers --job-dir job --stop-signal USR1");
    let run = crate::program("script.c").with("reads_after_a_wait").start_in(sandbox, line);
    run.await_flag("ready");
    run.signal(Signal::USR1);
    let sandbox = run.finish().failed(75, "").sandbox.with_file("go", "");
    std::fs::rename(sandbox.path("numbers"), sandbox.path("moved")).unwrap();
    let sandbox = sandbox.start("resume job").finish().failed(2, "/numbers: No such file").sandbox;
    let run = sandbox.with_file("numbers", &numbers).start("resume job").finish().succeeded();
    assert!(run.stdout.contains("read 400000\n"), "{}", run.stdout);
}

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
    ];
    check(|variables, options| show_layout(three_nodes(variables), options), &cases);
    srun(three_nodes("JOB_CPUS_PER_NODE=1(x2),4"), "--ntasks-per-node=2 true")
        .failed(2, "too few processors");
    srun(three_nodes(""), "-c2 -n7 true").failed(2, "--overcommit allows that");
    srun(three_nodes(""), "-x 127.0.0.2 true").failed(2, "3 are asked for, and 2 can work");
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

#[test]
fn an_interactive_shell_is_no_step_of_the_job() {
    // As `srun --pty bash` leaves them, in a job of three tasks.
    let shell =
        "STEP_ID=0 STEP_NUM_TASKS=3 CPU_BIND=quiet,mask_cpu:0x100000000000000000000000 DISTRIBUTION=plane=2";
    let run = srun(with(allocation(), &format!("{shell} PTY_PORT=1")), "sh say").succeeded();
    assert_eq!(run.sorted_lines(), ["out 0", "out 1", "out 2"]);
    srun(with(allocation(), shell), "sh say").failed(2, "in place of srun");
    // Those of a batch script and of salloc's shell are the job's wishes.
    for step in ["-5", "4294967291", "-6", "4294967290"] {
        let job = with(allocation(), &format!("STEP_ID={step} DISTRIBUTION=plane=2"));
        srun(job, "true").failed(2, "plane=2 cannot");
    }
}

#[test]
fn variables_stand_for_options() {
    let seen = |variables| srun(with(allocation(), variables), "-n1 sh say").succeeded().stdout;
    assert_eq!(["LABELIO=", "LABELIO=yes", "LABELIO=no"].map(seen), ["0: out 0\n", "0: out 0\n", "out 0\n"]);
    assert_eq!(seen("STDOUTMODE=none"), "");
    for (variables, code, words) in [
        ("TASK_PROLOG=prepare", 2, "SLURM_TASK_PROLOG stands for --task-prolog"),
        ("IMMEDIATE=1", 2, "SLURM_IMMEDIATE stands for"),
        ("HOSTFILE=hosts", 2, "SLURM_HOSTFILE stands for"),
        ("NO_KILL=off", 2, "SLURM_NO_KILL, for --no-kill: off cannot"),
        ("GRES=nic:1", 2, "SLURM_GRES, for --gres: nic:1 cannot"),
        ("UMASK=9 STDOUTMODE=out", 2, "SLURM_UMASK: 9"),
        ("MEM_BIND=local", 2, "SLURM_MEM_BIND, for --mem-bind: local cannot"),
        ("KILL_BAD_EXIT=x EXIT_ERROR=63", 63, "SLURM_KILL_BAD_EXIT"),
    ] {
        srun(with(allocation(), variables), "true").failed(code, words);
    }
}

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
    send("40", &step);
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
    let sandbox = three_nodes("GPUS=4 NTASKS_PER_GPU=2 CPUS_PER_GPU=3 GPUS_PER_TASK=1");
    let sandbox = sandbox.with_variable("SLURMD_NODENAME", "127.0.0.2").with_variable("ONLY_NOTES", "yes");
    let script = r#"dalsegno() { until [ -e step ]; do sleep 0.01; done; }; . "$0""#;
    let run = sandbox.start_program("sh", ["-c".into(), script.into(), project("deploy/requeue.sbatch")]);
    let asked = run.finish().succeeded().sandbox.read("step.asked");
    assert!(asked.contains("--gres=none --export=ALL") && asked.contains("SLURM_JOB_ID=128"), "{asked}");
    assert!(!asked.contains("GPU"), "{asked}");
}

#[test]
fn a_task_of_an_array_requeues_only_itself() {
    let script = r#"dalsegno() { return 75; }; scontrol() { echo "$@"; }; . "$0""#;
    for (variables, job) in [("", "128"), ("ARRAY_JOB_ID=128 ARRAY_TASK_ID=9", "128_9")] {
        let sandbox = with(with(allocation(), "JOB_NUM_NODES=1"), variables);
        let run = sandbox.start_program("sh", ["-c".into(), script.into(), project("deploy/requeue.sbatch")]);
        assert_eq!(run.finish().failed(75, "").stdout, format!("requeue {job}\n"));
    }
}

#[test]
fn a_restarted_task_finds_its_process_id() {
    let program = crate::program("script.c").with("knows_its_task_id");
    recovered(program.start_in(allocation(), "srun -n2 --snapshots off").finish().succeeded(), 1);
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
    let job = || allocation().with_variable("SHOWN_SHARE", "Mem=1000");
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
fn unbuffered_output_outlives_a_program_that_never_flushes() {
    let sandbox =
        || allocation().with_file("print.py", "import ctypes, os; ctypes.CDLL(None).puts(b'c'); os._exit(0)");
    let seen = |options| srun(sandbox(), &format!("-n1 {options} python3 -E print.py")).succeeded().stdout;
    assert_eq!(["", "-u"].map(seen), ["", "c\n"]);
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

#[test]
fn input_goes_to_every_task_or_to_the_one_that_is_named() {
    let seen = |options| {
        let run = srun(three_nodes("").with_input("typed\n"), &format!("-n4 -l {options} cat")).succeeded();
        run.sorted_lines().concat().replace(": typed", "")
    };
    assert_eq!(["", "-i all", "-i 1", "--input=3", "-i none"].map(seen), ["0123", "0123", "1", "3", ""]);
}

#[test]
fn each_copy_of_the_input_survives_a_kill_a_rollback_and_resume() {
    let numbers: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    let line = "srun --job-dir job --checkpoint-every 100ms --stop-signal USR1";
    let run =
        crate::program("script.c").with("read_copies").start_in(allocation().with_input(&numbers), line);
    let newest = |run: &Started| run.sandbox.newest_line().map_or(0, |line| line.number);
    let await_lines = |run: &Started| {
        let wanted = newest(run) + 3;
        await_that("there are new lines", || newest(run) >= wanted);
    };
    run.await_flag("ready");
    await_lines(&run);
    run.kill_agent();
    run.await_words("goes back to recovery line");
    await_lines(&run);
    run.signal(Signal::USR1);
    let run = run.finish().failed(75, "rank 1 is back");
    assert_eq!(run.rollbacks(), 1);
    let run = run.sandbox.start("resume job").go_on().succeeded();
    assert!(
        ["read 0\n", "read 60000\n", "read 120000\n"].iter().all(|line| run.stdout.contains(line)),
        "{}",
        run.stdout
    );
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
