//! Programs that something else starts.

use std::path::PathBuf;
use std::sync::LazyLock;

use dalsegno_tests::mpi::{Builder, Program, from_python_environment, output_of, recovered, source};
use dalsegno_tests::{Finished, binary};

use crate::case::{Case, Restart, SMALL_LOG, assert_same, assert_went_back, program};
use crate::rollbacks::{goes_back_in_each_way, resume};

static PROFILER: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, built) = (source("journal/profiler.c"), binary("journal-profiler.so"));
    output_of(Builder::Dalsegno.compiler(&source).args(["-shared", "-fPIC", "-o"]).args([&built, &source]));
    built
});

fn survives_behind(wrapper: Program) {
    let case = Case::new(wrapper.with(program("mixed.c").path()));
    let expected = case.undisturbed();
    for restart in [Restart::Beginning, Restart::Snapshot] {
        assert_same(&case.replayed(restart), &expected);
    }
    // With snapshots on and none taken yet, the wrapper's child may be a stub.
    let on_defaults = case.start(crate::case::sandbox().with_variable("DIE", "1"), "").finish();
    assert_same(&recovered(on_defaults, 1), &expected);
}

fn shell(script: &str) -> Program {
    Program::new("sh").with("-c").with(script).with("sh")
}

fn python(script: &str) -> Program {
    Program::new(from_python_environment("mpi", "python")).with("-c").with(script)
}

#[test]
fn one_that_sets_its_own_preload() {
    survives_behind(Program::new("env").with(format!("LD_PRELOAD={}", PROFILER.display())));
}

#[test]
fn one_that_removes_the_preload() {
    survives_behind(Program::new("env").with_words("-u LD_PRELOAD"));
}

#[test]
fn a_script_that_clears_the_results_and_diverts_the_output() {
    let clear = "if [ $DALSEGNO_RANK = 0 ]; then rm -rf results; mkdir results; fi";
    survives_behind(shell(&format!(r#"{clear}; exec "$@" >log.$DALSEGNO_RANK"#)));
}

#[test]
fn a_script_that_keeps_a_backup_and_waits_for_the_program() {
    let backup = "if [ $DALSEGNO_RANK = 0 ]; then mv out out.bak; echo started >>out; echo before; fi";
    survives_behind(shell(&format!(r#"{backup}; "$@" || exit; echo ended >>ends.$DALSEGNO_RANK"#)));
}

#[test]
fn what_a_script_has_staged_and_the_program_has_taken_stays_gone() {
    let stage = "touch todo; cp parameters draft; mv draft input; mkdir -p scratch/a stage; echo 1 | tee scratch/a/b >stage/c";
    let script =
        format!(r#"if [ $DALSEGNO_RANK = 0 ]; then {stage}; fi; t=$(mktemp -p flags); "$@" && rm $t"#);
    for name in ["takes_what_was_staged", "makes_its_own_where_one_was_staged"] {
        let case = Case::new(shell(&script).with(program("second_life.c").path()).with(name));
        case.survives();
        goes_back_in_each_way(&case);
        let kept = case.with_options("--keep").replayed(Restart::Beginning);
        assert!(!kept.sandbox.path("stage/c").exists());
    }
}

/// From a line of snapshots.
fn resumed(case: Case) -> Finished {
    let sandbox =
        crate::case::sandbox().keeping_output().with_variable("TRAFFIC", "1").with_variable("STALL", "1");
    let run = case.with_options(SMALL_LOG).start(sandbox, "--job-dir job");
    run.await_flag("flags/stalled");
    run.await_line("job");
    resume(run.kill_launcher(), "")
}

/// `$t` has another name in each run.
#[test]
fn a_script_finds_the_results_under_its_new_temporary_name() {
    let scripts = [
        r#"t=$(mktemp -p .); "$@" >$t; mv $t result.$DALSEGNO_RANK"#,
        r#"t=$(mktemp -p .); exec >$t; echo before; "$@"; echo after; mv $t result.$DALSEGNO_RANK"#,
        r#"t=$(mktemp -d -p $PWD); cd $t; echo 1 >staged; "$@" >log; cp -r . ../result.$DALSEGNO_RANK; cd ..; rm -r $t"#,
        r#"t=$PWD/work.$$; mkdir -p $t/in; PLACE=$t/in "$@"; mv $t result.$DALSEGNO_RANK"#,
        r#"t=work.$$; mkdir $t; "$@" --place=$t/.; mv $t result.$DALSEGNO_RANK"#,
        r#"s=scratch.$DALSEGNO_RANK; mkdir -p $s/$$/out; "$@" --place=$s/$$/out; mv $s/$$/out result.$DALSEGNO_RANK; rm -r $s"#,
        r#"r=$DALSEGNO_RANK; t=$(mktemp part$r.XXXX); "$@" >$t; cat part$r.* >result.$r; rm part$r.*"#,
        r#"r=$DALSEGNO_RANK; t=$(mktemp -p .); "$@" >$t; ln -s $t link.$r; cd made.$r; cat ../$t ../link.$r >both; rm ../$t ../link.$r"#,
        r#"t=$(mktemp -d -p .); u=$(mktemp -d -p $t); "$@" --place=$u; mv $u result.$DALSEGNO_RANK; rmdir $t"#,
        r#"t=$(mktemp -d -p .); cd $t; exec >own; echo a; "$@" >log; echo b; gzip -n log; cd ..; mv $t result.$DALSEGNO_RANK"#,
        r#"t=$(mktemp -d -p .); echo $t >at.$DALSEGNO_RANK; "$@" --place=$t; mv $(cat at.$DALSEGNO_RANK) result.$DALSEGNO_RANK; rm at.$DALSEGNO_RANK"#,
    ];
    for script in scripts {
        let case =
            Case::new(shell(script).with(program("second_life.c").path()).with("writes_where_it_is_told"));
        let expected = case.undisturbed();
        assert_same(&case.replayed(Restart::Snapshot), &expected);
        assert_same(&resumed(case).failed(0, "resuming from recovery line"), &expected);
    }
}

/// As one that is named after Slurm's job.
#[test]
fn a_script_finds_the_results_in_a_folder_that_all_ranks_share() {
    let script =
        r#"t=work.$(ls flags | grep -c died); mkdir -p $t; cd $t; "$@" && cp steps.$DALSEGNO_RANK .."#;
    let case = Case::new(shell(script).with(program("second_life.c").path()).with("writes_where_it_is_told"));
    let (run, expected) = (case.replayed(Restart::Snapshot), case.undisturbed());
    for name in ["steps.0", "steps.1", "work.0/steps.0", "work.0/made.0/last"] {
        assert_eq!(run.sandbox.read(name), expected.sandbox.read(name));
    }
    assert!(!run.sandbox.path("work.1").exists());
}

#[test]
fn files_that_only_change_places_among_the_arguments_are_not_taken_for_each_other() {
    let script = r#"a=a.$DALSEGNO_RANK; b=b.$DALSEGNO_RANK; echo 1 >$a; echo 2 >$b; [ -e flags/died ] && again=x
        FIRST=$(echo ${again:+$b} $a | cut -d' ' -f1) "$@"; cat $a $b >both.$DALSEGNO_RANK"#;
    Case::new(shell(script).with(program("second_life.c").path()).with("notes_nothing"))
        .survives_from(&[Restart::Snapshot]);
}

#[test]
fn a_new_name_among_other_arguments_stops_the_job() {
    let script = r#"t=$(mktemp -d -p .); "$@" --place=$t $([ -e flags/died ] && echo --again); mv $t result.$DALSEGNO_RANK"#;
    let case = Case::new(shell(script).with(program("second_life.c").path()).with("writes_where_it_is_told"));
    case.killed(Restart::Snapshot).failed(125, "has started the program in another way");
}

#[test]
fn a_script_that_holds_a_lock_gets_it_again() {
    survives_behind(shell(r#"exec 9>lock.$DALSEGNO_RANK; flock 9; "$@""#));
}

#[test]
fn a_script_that_skips_finished_work_does_not_end_the_job_early() {
    let script = r#"[ -e log.$DALSEGNO_RANK ] || "$@" >log.$DALSEGNO_RANK"#;
    let case = Case::new(shell(script).with(program("second_life.c").path()).with("writes_where_it_is_told"));
    case.killed(Restart::Snapshot).failed(125, "without starting the program again");
    let refused = resumed(case).failed(125, "without starting the program again");
    assert!(refused.sandbox.read("log.0").contains("step 0") && refused.sandbox.path("job/lines").exists());
}

#[test]
fn python_reads_back_the_temporary_file_that_it_gave_the_program() {
    let script = "import os, subprocess, sys, tempfile
with tempfile.NamedTemporaryFile('w+', dir='.') as file:
    subprocess.run(sys.argv[1:], stdout=file, check=True)
    file.write('end'), file.seek(0)
    open('result.' + os.environ['DALSEGNO_RANK'], 'w').write(file.read())";
    let wrapper = python(script).with(program("second_life.c").path()).with("writes_where_it_is_told");
    Case::new(wrapper).survives_from(&[Restart::Snapshot]);
}

#[test]
fn output_follows_a_redirected_file_that_the_program_renames() {
    let wrapper = shell(r#"exec "$@" >log.$DALSEGNO_RANK"#);
    let case = Case::new(wrapper.with(program("second_life.c").path()).with("renames_its_output"));
    case.survives_from(&[Restart::Snapshot]);
    assert_same(&case.killed(Restart::Beginning).succeeded(), &case.undisturbed());
}

#[test]
fn a_scripts_own_lines_are_no_divergence() {
    let scripts = [
        r#"echo step $(date +%N); exec "$@""#,
        r#"[ -e staged.$DALSEGNO_RANK ] || { echo done; touch staged.$DALSEGNO_RANK; }; "$@""#,
        r#"printf '%s: ' $(date +%N); exec "$@""#,
    ];
    for script in scripts {
        Case::new(shell(script).with(program("second_life.c").path()).with("fewer_lines"))
            .replayed(Restart::Beginning);
    }
}

#[test]
fn what_a_command_without_the_preload_has_prepared_goes_back() {
    let prepare =
        r#"for how in -i "-u LD_PRELOAD"; do env $how /bin/sh -c "echo once >>log.$DALSEGNO_RANK"; done"#;
    let wrapper = shell(&format!(r#"{prepare}; exec "$@""#));
    let case = Case::new(wrapper.with(program("files.c").path()).with("in_turns"));
    case.survives();
    goes_back_in_each_way(&case.with_options("--snapshots off"));
}

#[test]
fn python_that_becomes_the_program_with_its_own_preload() {
    let script =
        "import os, sys; os.execve(sys.argv[2], sys.argv[2:], os.environ | {'LD_PRELOAD': sys.argv[1]})";
    survives_behind(python(script).with(&*PROFILER));
}

#[test]
fn python_that_waits_for_the_program_with_its_own_preload() {
    let script = "import os, subprocess, sys
status = subprocess.call(sys.argv[2:], env=os.environ | {'LD_PRELOAD': sys.argv[1]})
sys.exit(128 - status if status < 0 else status)";
    survives_behind(python(script).with(&*PROFILER));
}

#[test]
fn a_script_that_reads_back_what_it_may_not_write_again_is_noticed() {
    let script = r#"f=scratch.$DALSEGNO_RANK; echo 3 >$f; word=$(cat $f); echo 7 >$f; exec "$@" $word"#;
    let case = Case::new(shell(script).with(program("chance.c").path()).with("process_id"));
    assert_went_back(case.killed(Restart::Beginning), &["cannot be replayed alone", "other arguments"]);
}

#[test]
fn so_is_one_that_chooses_another_folder() {
    let case = Case::new(
        shell(r#"cd $(mktemp -d) && exec "$@""#).with(program("chance.c").path()).with("process_id"),
    );
    assert_went_back(case.killed(Restart::Beginning), &["cannot be replayed alone", "another folder"]);
}

#[test]
fn the_size_of_the_environment_does_not_move_the_stack() {
    let script = r#"[ -e flags/died ] && export LONGER=$PATH$PATH; exec "$@""#;
    Case::new(shell(script).with(program("chance.c").path()).with("pointers"))
        .survives_from(&[Restart::Beginning]);
}

#[test]
fn python_starts_a_program_again_that_was_killed_before_it_joined() {
    let wrapper = python("import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))");
    let script = r#"mkdir flags/died 2>/dev/null && kill -9 $$; exec "$@""#;
    let inner = wrapper.with("sh").with("-c").with(script).with("sh").with(program("mixed.c").path());
    recovered(Case::new(inner).start(crate::case::sandbox(), "").finish(), 1);
}

#[test]
fn a_thread_from_before_the_library_was_loaded_is_traced_no_longer() {
    let script = "import concurrent.futures
def is_traced(): return 'TracerPid:\\t0' not in open('/proc/thread-self/status').read()
thread = concurrent.futures.ThreadPoolExecutor(1)
before = thread.submit(is_traced).result()
from mpi4py import MPI
print(before, thread.submit(is_traced).result())";
    let wrapped =
        Program::new("env").with_words("-u LD_PRELOAD").with(from_python_environment("mpi", "python"));
    let run = wrapped.with("-c").with(script).start_in(crate::case::sandbox(), "run -n 1 --").finish();
    assert_eq!(run.succeeded().stdout, "True False\n");
}
