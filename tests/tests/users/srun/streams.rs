//! Input, output and their files.

use super::*;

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
fn a_backslash_turns_the_symbols_off_only_in_the_pattern_itself() {
    let sandbox = allocation().with_variable("SLURM_JOB_NAME", "c\\d").with_file("a\\b/kept", "");
    let run = srun(sandbox, "-n2 -D a\\b -o %x.%t -e e\\%t sh ../say").succeeded();
    assert_eq!(["a\\b/c\\d.0", "a\\b/c\\d.1"].map(|name| run.sandbox.read(name)), ["out 0\n", "out 1\n"]);
    assert_eq!(run.sandbox.read("e%t").lines().count(), 2);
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
fn unbuffered_output_outlives_a_program_that_never_flushes() {
    let sandbox =
        || allocation().with_file("print.py", "import ctypes, os; ctypes.CDLL(None).puts(b'c'); os._exit(0)");
    let seen = |options| srun(sandbox(), &format!("-n1 {options} python3 -E print.py")).succeeded().stdout;
    assert_eq!(["", "-u"].map(seen), ["", "c\n"]);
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
