//! A program gets our library, or is refused. It never runs as several jobs of one rank.

use std::path::{Path, PathBuf};
use std::process::Command;

use dalsegno_tests::mpi::{
    Builder, Program, from_python_environment, in_python, output_of, project, source, system_library,
};
use dalsegno_tests::{Finished, Sandbox, binary, dalsegno};

/// Holds what a test builds.
struct Workshop(Sandbox);

impl Workshop {
    fn new() -> Self {
        Self(Sandbox::new())
    }

    /// Words that end in `.c` are files of tests/programs/loading.
    fn build(&self, name: &str, words: &str) -> PathBuf {
        let expand =
            |word: &str| if word.ends_with(".c") { source("loading").join(word) } else { word.into() };
        let mut compiler = Command::new("mpicc.mpich");
        compiler.current_dir(self.0.path("")).args(["-Wl,--as-needed", "-o", name]);
        output_of(compiler.args(words.split_whitespace().map(expand)));
        self.0.path(name)
    }

    /// A copy of the command with nothing beside it. A link would lead back to the build.
    fn bare_command(&self, folder: &str) -> PathBuf {
        let command = self.0.path(folder).join("bin/dalsegno");
        std::fs::create_dir_all(command.parent().unwrap()).unwrap();
        std::fs::hard_link(binary("dalsegno-under-test"), &command).unwrap();
        command
    }
}

fn behind_a_shell(program: &Path) -> Program {
    Program::new("sh").with("-c").with("\"$0\"; exit $?").with(program)
}

fn hello() -> Program {
    Builder::Mpich.build(&source("loading/hello.c"))
}

#[track_caller]
fn is_one_job(run: Finished) {
    assert_eq!(run.succeeded().sorted_lines(), ["rank 0 of 2", "rank 1 of 2"]);
}

#[track_caller]
fn is_refused(run: Finished, words: &str) {
    assert!(run.code.is_some_and(|code| code != 0) && run.stderr.contains(words), "expected: {words}");
    assert_eq!(run.stdout, "");
}

#[test]
fn commands_without_mpi_still_run_and_keep_the_users_settings() {
    let run = dalsegno("run -n 2 uname").succeeded();
    assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("Linux\nLinux\n", ""));
    for (name, theirs) in [("LD_PRELOAD", "libm.so.6"), ("LD_LIBRARY_PATH", "/a:/b"), ("PYTHONPATH", "/c")] {
        let seen = |value| {
            let sandbox = Sandbox::new().with_variable(name, value);
            sandbox.start(&format!("run -n 1 printenv {name}")).finish().succeeded().stdout
        };
        let ours = seen("");
        assert!(ours.starts_with('/') && !ours.contains(':'));
        assert_eq!(seen(theirs), format!("{}:{theirs}\n", ours.trim()));
    }
}

#[test]
fn the_library_has_all_three_names() {
    let script = "import ctypes
names = ['libmpi.so', 'libmpi.so.12', 'libmpich.so.12']
print(len({ctypes.cast(ctypes.CDLL(name).dalsegno_restore, ctypes.c_void_p).value for name in names}))";
    let python = Program::new(from_python_environment("mpi", "python")).with("-c").with(script);
    assert_eq!(python.under("run -n 1").succeeded().stdout, "1\n");
}

#[test]
fn a_search_path_that_leads_to_mpich_is_overruled() {
    let mpich = system_library("libmpich.so.12");
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", mpich.parent().unwrap().display());
    let workshop = Workshop::new();
    let program = workshop.build("program", &format!("hello.c {rpath}"));
    is_one_job(Program::new(&program).under("run -n 2"));
    is_one_job(behind_a_shell(&program).under("run -n 2"));
    is_one_job(
        in_python(&[&workshop.build("plug-in", &format!("-shared -fPIC hello.c {rpath}"))]).under("run -n 2"),
    );
    is_one_job(Program::new("env").with("LD_LIBRARY_PATH=/nowhere").with(hello().path()).under("run -n 2"));
}

#[test]
fn a_profiler_is_not_taken_for_another_mpi() {
    let workshop = Workshop::new();
    let library = workshop.build("profiler.so", "-shared -fPIC profiler.c");
    let preloading = Sandbox::new().with_variable("LD_PRELOAD", library.to_str().unwrap());
    let linked_in = Program::new(workshop.build("program", "-rdynamic hello.c profiler.c"));
    for run in [hello().start_in(preloading, "run -n 2").finish(), linked_in.under("run -n 2")] {
        assert_eq!(run.succeeded().sorted_lines(), ["profiled", "profiled", "rank 0 of 2", "rank 1 of 2"]);
    }
}

#[test]
fn another_mpi_is_refused_however_it_is_loaded() {
    let workshop = Workshop::new();
    for (name, hash) in [("libmpi-1a2b.so.12", "gnu"), ("libmpi.so.20", "sysv")] {
        workshop.build(name, &format!("-shared -fPIC serial_mpi.c -Wl,-soname,{name},--hash-style={hash}"));
        let linked = format!("hello.c ./{name} -Wl,-rpath,$ORIGIN");
        let program = workshop.build("program", &linked);
        assert_eq!(Program::new(&program).alone().stdout, "rank 0 of 1\n");
        let plug_in = workshop.build("plug-in", &format!("-shared -fPIC {linked}"));
        for program in [Program::new(&program), behind_a_shell(&program), in_python(&[&plug_in])] {
            is_refused(program.under("run -n 2").failed(2, name), "Rebuild it with `dalsegno cc`");
        }
    }
    is_refused(in_python(&[&system_library("libmpich.so.12")]).under("run -n 2"), "has loaded another MPI");
    let linked_in = Program::new(workshop.build("program", "hello.c serial_mpi.c"));
    is_refused(linked_in.under("run -n 2"), "has another MPI linked into it");
}

#[test]
fn mpich_stops_by_itself_where_the_shim_is_not_loaded() {
    let bare = Program::new("env").with_words("-u LD_PRELOAD -u LD_LIBRARY_PATH").with(hello().path());
    is_refused(bare.under("run -n 2"), "rebuild it with `dalsegno cc`");
}

#[test]
fn without_its_libraries_the_command_refuses_to_run_a_program_unprotected() {
    let workshop = Workshop::new();
    let command = workshop.bare_command("prefix");
    let run = |program: Program, words| program.start_by(&command, Sandbox::new(), words).finish();
    is_refused(run(Program::new(binary("scenario")).with("collectives"), "run -n 2"), "make install");
    is_refused(run(hello(), "run -n 2"), "make install");
    is_refused(run(behind_a_shell(hello().path()), "run -n 2"), "make install");
    is_refused(run(Program::new("x.c"), "cc"), "make install");
}

#[test]
fn an_installation_works_after_it_is_moved() {
    let workshop = Workshop::new();
    let first = workshop.0.path("first");
    output_of(Command::new(project("deploy/install")).arg(binary("dalsegno-under-test")).arg(&first));
    let moved = workshop.0.path("moved here");
    std::fs::rename(first, &moved).unwrap();
    let run = |program: Program, words| {
        program.start_by(moved.join("bin/dalsegno"), Sandbox::new(), words).finish()
    };

    is_one_job(run(hello(), "run -n 2"));
    let maps = run(Program::new("cat").with("/proc/self/maps"), "run -n 1").succeeded().stdout;
    assert!(maps.contains("moved here/lib/dalsegno/lib/libdalsegno_shim.so"));
    let built = workshop.0.path("rod");
    run(Program::new(project("examples/mpi/rod.c")).with("-o").with(&built), "cc").succeeded();
    let python = Builder::Dalsegno.build(&project("examples/mpi/rod.py"));
    assert_eq!(Program::new(built).alone().succeeded().stdout, run(python, "run -n 1").succeeded().stdout);
}

#[test]
fn a_fortran_plug_in_shares_its_special_arguments_with_the_library() {
    let (workshop, file) = (Workshop::new(), source("loading/in_place.f90"));
    let plug_in = workshop.0.path("plug-in");
    output_of(Builder::Mpich.compiler(&file).args(["-shared", "-fPIC", "-o"]).arg(&plug_in).arg(&file));
    is_one_job(in_python(&[&plug_in]).under("run -n 2"));
}

#[test]
fn mpichs_cxx_library_runs_over_ours() {
    let run = Builder::Mpich.build(&source("loading/classes.cpp")).under("run -n 2").succeeded();
    assert_eq!(run.sorted_lines(), ["0: 10, refused", "1: 10, refused"]);
}

#[test]
fn an_unsupported_call_is_named_once_though_its_error_is_hidden() {
    let program = Builder::Dalsegno.build(&source("loading/unsupported.c"));
    for (run, ranks) in [(program.under("run -n 3"), 3), (program.alone(), 1)] {
        let run = run.succeeded();
        assert_eq!(run.stdout, "3 failed\n".repeat(ranks));
        assert_eq!(
            run.stderr.matches("MPI_Open_port: Dalsegno does not support").count(),
            1,
            "{}",
            run.stderr
        );
    }
}

#[test]
fn check_names_the_abi_and_the_unsupported_calls() {
    let said = |program: Program| program.under("check --").succeeded().stdout;
    let plain = said(hello());
    assert!(
        plain.contains("loads: yes\nABI: MPICH") && plain.ends_with("unsupported calls: none\n"),
        "{plain}"
    );
    let other = said(Builder::Mpich.build(&source("loading/unsupported.c")));
    assert!(other.contains("unsupported calls: 1") && other.ends_with("  MPI_Open_port\n"), "{other}");
    assert!(said(Builder::Mpich.build(&source("loading/classes.cpp"))).contains("loads: yes"));
    assert!(said(Program::new("uname")).contains("ABI: none"));
    Program::new(project("deploy/install")).under("check --").failed(2, "is no ELF binary");
}

#[test]
fn what_will_not_load_is_explained_by_check_and_after_a_run() {
    let workshop = Workshop::new();
    workshop.build("libgone.so", "-shared -fPIC profiler.c -Wl,-soname,libgone.so");
    let lacks_library = workshop.build("first", "hello.c -Wl,--no-as-needed ./libgone.so");
    let lacks_symbol = workshop.build("second", "hello.c -DMPI_Finalize=MPIR_Err_create_code -Wl,-z,now");
    let linked_in = workshop.build("third", "hello.c serial_mpi.c");
    for (program, cause) in
        [(lacks_library, "libgone.so is not found"), (lacks_symbol, "MPIR_Err_create_code, which is private")]
    {
        let checked = Program::new(&program).under("check --");
        assert!(
            checked.code == Some(1) && checked.stdout.contains("loads: no") && checked.stdout.contains(cause)
        );
        Program::new(&program).under("run -n 2").failed(127, cause);
        behind_a_shell(&program).under("run -n 2").failed(127, "dalsegno check -- PROGRAM");
    }
    assert!(Program::new(linked_in).under("check --").failed(1, "").stdout.contains("cannot be replaced"));
}

#[test]
fn ranks_get_the_variables_of_open_mpis_launcher() {
    let script = "for name in RANK SIZE LOCAL_RANK LOCAL_SIZE NODE_RANK; do printenv OMPI_COMM_WORLD_$name; done | xargs";
    let run = Program::new("sh").with("-c").with(script).under(
        "mpiexec --use-hwthread-cpus --bind-to core:overload-allowed --report-bindings --prefix /usr -np 2",
    );
    assert_eq!(run.failed(0, "--prefix /usr is Open MPI's").sorted_lines(), ["0 2 0 2 0", "1 2 1 2 1"]);
}
