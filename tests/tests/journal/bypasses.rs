//! Changes to files that bypass the C library: inline system calls, the kernel's queues, and static programs.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use dalsegno_tests::mpi::{Builder, Program, output_of, recovered, source};
use dalsegno_tests::{Sandbox, binary};

use crate::case::{Case, Restart, assert_same, assert_went_back, program, sandbox};
use crate::rollbacks::{goes_back_in_each_way, killed, resume};

const UNCAUGHT: &str = "makes system calls that bypass the C library, in a way that cannot be caught";
const UNRECORDED: &str = "has done to files cannot be put back, as its system calls could not be recorded";

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| build("inline.c", "-shared -fPIC -O2"));
static STATIC: LazyLock<PathBuf> = LazyLock::new(|| build("tool.c", "-static"));
/// Its code is like Go's.
static UNWINDLESS: LazyLock<PathBuf> = LazyLock::new(|| build("tool.c", "-DUNWINDLESS"));

fn build(file: &str, flags: &str) -> PathBuf {
    let (source, built) =
        (source("journal").join(file), binary(&format!("{file}{}", flags.replace(' ', ""))));
    let mut compiler =
        if file == "tool.c" { std::process::Command::new("cc") } else { Builder::Dalsegno.compiler(&source) };
    // Another process may be running the last build.
    let draft = tempfile::NamedTempFile::new_in(binary("")).unwrap().into_temp_path();
    output_of(compiler.args(flags.split(' ')).arg("-pthread").arg(source).arg("-o").arg(&draft));
    draft.persist(&built).unwrap();
    built
}

fn with(case: Case, name: &'static str, path: &Path) -> Case {
    let path = path.to_str().unwrap().to_owned();
    case.prepared(move |sandbox| sandbox.with_variable(name, &path))
}

fn inline(name: &str) -> Case {
    with(Case::of("inline.c", name), "LIBRARY", &LIBRARY)
}

#[test]
fn the_inline_calls_of_a_library_are_replayed_and_undone_however_it_was_compiled() {
    for level in ["-O0", "-Os", "-O3"] {
        let library = build("inline.c", &format!("-shared -fPIC {level}"));
        // The loader maps it before the program starts, or as the program asks.
        let preloading = Program::new("env").with(format!("LD_PRELOAD={}", library.display()));
        let preloaded = Case::new(preloading.with(program("inline.c").path()).with("in_a_library"));
        with(preloaded, "LIBRARY", &library).survives();
        goes_back_in_each_way(&with(Case::of("inline.c", "in_a_library"), "LIBRARY", &library));
    }
}

#[test]
fn so_are_those_of_a_library_that_is_loaded_again_and_again() {
    inline("loaded_again").survives();
}

#[test]
fn a_test_can_still_leave_a_marker_by_an_inline_call() {
    recovered(inline("markers").start(sandbox(), "").finish(), 1);
}

#[test]
fn and_those_of_a_rust_program() {
    let case = Case::new(Program::new(binary("scenario")).with("journal-inline"));
    case.survives();
    assert_eq!(case.undisturbed().sandbox.read("out").lines().count(), 51);
}

#[test]
fn the_code_around_an_inline_call_does_what_it_did() {
    let case = inline("among_jumps");
    assert_eq!(case.undisturbed().sandbox.read("out").matches("way").count(), 34);
    case.survives();
}

fn takes_the_job_back(name: &str, cause: &str) {
    let case = inline(name);
    let run = case.killed(Restart::Beginning);
    assert_eq!(run.sandbox.read("out"), case.undisturbed().sandbox.read("out"));
    assert_eq!(run.sandbox.read("parameters"), if name == "in_a_thread" { "1000\n" } else { "1050\n" });
    assert_went_back(run, &["cannot be replayed alone", cause]);
}

#[test]
fn what_another_thread_or_the_kernel_has_written_goes_back() {
    takes_the_job_back("in_a_thread", "another thread");
    takes_the_job_back("by_asynchronous_io", "asynchronous I/O");
}

#[test]
#[cfg_attr(not(feature = "systems"), ignore = "many machines deny io_uring")]
fn what_io_uring_has_written_goes_back_and_its_other_changes_stop_the_job() {
    takes_the_job_back("by_a_ring", "io_uring");
    // As with a static liburing.
    let run = Case::new(Program::new(build("inline.c", "-O2 -DINLINE_RING")).with("by_a_ring"))
        .killed(Restart::Beginning);
    assert_eq!(run.sandbox.read("parameters"), "1050\n");
    assert_went_back(run, &["cannot be replayed alone", "io_uring"]);
    Case::of("inline.c", "removes_by_a_ring").killed(Restart::Beginning).failed(125, UNRECORDED);
}

#[test]
fn a_rank_with_calls_that_cannot_be_caught_is_not_restarted() {
    let library = build("inline.c", "-shared -fPIC -DUNWINDLESS");
    let cases = [
        with(Case::of("inline.c", "loads_the_library"), "LIBRARY", &library),
        Case::new(Program::new(build("inline.c", "-DUNWINDLESS")).with("by_asynchronous_io")),
    ];
    for case in cases {
        case.killed(Restart::Beginning).failed(125, UNCAUGHT).failed(125, "a rank had no journal");
    }
}

#[test]
fn a_traced_child_is_not_run_again_and_its_changes_go_back() {
    for (name, tool) in [("spawned", &STATIC), ("through_a_shell", &STATIC), ("spawned", &UNWINDLESS)] {
        let tool = tool.to_str().unwrap();
        let prepare = |sandbox: Sandbox| {
            std::fs::create_dir(sandbox.path(".dalsegno-undo-0")).unwrap();
            sandbox.with_variable("TOOL", tool)
        };
        let case = Case::of("traced.c", name).prepared(prepare);
        assert_eq!(case.undisturbed().sandbox.read("parameters"), "6500\n");
        case.survives();
        assert!(goes_back_in_each_way(&case).iter().all(|&(_, files)| files >= 8), "{name} {tool}");
    }
}

#[test]
fn so_do_those_of_a_child_that_is_started_without_the_preloaded_library() {
    goes_back_in_each_way(&Case::of("traced.c", "without_the_preload"));
    let run = resume(killed(&Case::of("traced.c", "orphaned")), "").succeeded();
    assert_eq!(run.sandbox.read("out"), "previous\norphan\n");
}

#[test]
#[cfg_attr(not(feature = "systems"), ignore = "it needs root, or a second group")]
fn a_child_that_gains_privileges_stops_a_rollback() {
    let tool = build("tool.c", "-static -O1");
    let (own, others) = (rustix::process::getgid(), rustix::process::getgroups().unwrap());
    let other =
        others.into_iter().find(|&group| group != own).map_or(own.as_raw() + 1, |group| group.as_raw());
    std::os::unix::fs::chown(&tool, None, Some(other)).unwrap();
    std::fs::set_permissions(&tool, std::os::unix::fs::PermissionsExt::from_mode(0o2750)).unwrap();
    resume(killed(&with(Case::of("traced.c", "spawned"), "TOOL", &tool)), "").failed(125, UNRECORDED);
}

#[test]
fn a_traced_child_that_has_read_the_input_takes_the_job_back() {
    let prepare = |sandbox: Sandbox| sandbox.with_variable("TOOL", STATIC.to_str().unwrap()).with_input("ab");
    let run = Case::of("traced.c", "reads_the_input").prepared(prepare).killed(Restart::Beginning);
    assert_went_back(run, &["cannot be replayed alone", "a child read its standard input"]);
}

#[test]
fn a_child_that_cannot_be_traced_stops_only_a_rollback() {
    let case = with(Case::of("traced.c", "where_tracing_is_denied"), "TOOL", &STATIC);
    case.survives_from(&[Restart::Beginning]);
    let refused = resume(killed(&case), "").failed(125, &format!("{} {UNRECORDED}", STATIC.display()));
    assert_eq!(refused.sandbox.read("parameters"), "6500\n");
}

#[test]
fn a_static_wrapper_that_runs_again_destroys_nothing() {
    let case =
        Case::new(Program::new(&*STATIC).with("--").with(program("files.c").path()).with("buffered_appends"));
    case.survives();
    let run = case.start(sandbox(), "").finish().succeeded();
    assert!(
        run.sandbox.read("log").len() == 50_000
            && run.sandbox.read("out").is_empty()
            && run.sandbox.read("wrapped") == "begun\n"
    );
    assert_same(&resume(killed(&case), "").succeeded(), &run);
}
