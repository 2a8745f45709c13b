//! The program, the folder and the variables that a task gets.

use super::*;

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
fn a_restarted_task_finds_its_process_id() {
    let program = crate::program("script.c").with("knows_its_task_id");
    recovered(program.start_in(allocation(), "srun -n2 --snapshots off").finish().succeeded(), 1);
}
