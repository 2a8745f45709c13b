//! The right front end is chosen with no option, and only one.

use std::path::PathBuf;

use dalsegno_tests::Sandbox;
use dalsegno_tests::mpi::{
    Builder, Program, from_python_environment, in_python, output_of, source, system_library,
};

const ONE_JOB: [&str; 2] = ["rank 0 of 2", "rank 1 of 2"];

/// As conda links, with a search path that comes before `LD_LIBRARY_PATH`.
fn build(mpi: Builder, workshop: &Sandbox, file: &str, flags: &str) -> PathBuf {
    let (file, built) = (
        source("loading").join(file),
        workshop.path(format!("{mpi:?}{flags}{file}").replace([' ', '.'], "")),
    );
    let theirs = mpi.abi().sonames().iter().find_map(|soname| mpi.library(soname)).unwrap();
    let search = format!("-Wl,--disable-new-dtags,-z,now,-rpath,{}", theirs.parent().unwrap().display());
    output_of(
        mpi.compiler(&file).arg(&file).arg("-o").arg(&built).args(flags.split_whitespace()).arg(search),
    );
    built
}

#[test]
fn a_search_path_to_any_mpi_is_overruled_in_a_program_and_in_python() {
    let workshop = Sandbox::new();
    let in_c = [Builder::OpenMpi, Builder::Wheel, Builder::Standard].map(|mpi| (mpi, "hello.c"));
    for (mpi, file) in
        in_c.into_iter().chain([Builder::OpenMpi, Builder::Mpich].map(|mpi| (mpi, "in_place.f90")))
    {
        let plug_in = in_python(&[&build(mpi, &workshop, file, "-shared -fPIC")]);
        let program = file.ends_with(".c").then(|| Program::new(build(mpi, &workshop, file, "")));
        for program in program.into_iter().chain([plug_in]) {
            assert_eq!(program.under("run -n 2").succeeded().sorted_lines(), ONE_JOB);
        }
    }
}

#[test]
fn a_plug_in_may_first_make_libmpi_global() {
    let (workshop, python) = (Sandbox::new(), from_python_environment("mpi", "python"));
    let script = "import sys; from ctypes import *; CDLL('libmpi.so', RTLD_GLOBAL); CDLL(sys.argv[1]).main()";
    for (mpi, file) in
        [(Builder::OpenMpi, "hello.c"), (Builder::OpenMpi, "in_place.f90"), (Builder::Standard, "hello.c")]
    {
        let program =
            Program::new(&python).with("-c").with(script).with(build(mpi, &workshop, file, "-shared -fPIC"));
        assert_eq!(program.under("run -n 2").succeeded().sorted_lines(), ONE_JOB);
    }
}

#[test]
fn two_families_in_one_process_are_refused_by_name() {
    let workshop = Sandbox::new();
    let [first, second] =
        [Builder::Mpich, Builder::OpenMpi].map(|mpi| build(mpi, &workshop, "hello.c", "-shared -fPIC"));
    let linked = workshop.path("linked");
    let mut compiler = Builder::Mpich.compiler("a.c".as_ref());
    output_of(
        compiler.arg(source("loading/hello.c")).arg("-Wl,--no-as-needed").arg(&second).arg("-o").arg(&linked),
    );
    for program in [in_python(&[&first, &second]), Program::new(&linked)] {
        let run = program.under("run -n 2").failed(2, "was built for MPICH").failed(2, "for Open MPI");
        assert_eq!(run.stdout, "");
    }
    let checked = Program::new(linked).under("check --").failed(1, "");
    assert!(checked.stdout.contains("mixes builds for different MPIs"));

    let script = "from ctypes import *; [CDLL(name).MPI_Initialized(byref(c_int())) for name in ('libmpi.so.12', 'libmpi.so.40')]";
    let python = Program::new(from_python_environment("mpi", "python")).with("-c").with(script);
    python.under("run -n 1").failed(2, "two binary interfaces, MPICH's and Open MPI's");
}

#[test]
fn mpi4pys_wheel_takes_the_family_of_its_environment() {
    let python = from_python_environment("mpi", "python");
    let script = "from mpi4py import MPI; print(MPI.Get_library_version())";
    let version = |program: Program, sandbox| {
        program.with("-c").with(script).start_in(sandbox, "run -n 1").finish().succeeded().stdout
    };
    assert!(version(Program::new(&python), Sandbox::new()).contains("the MPICH binary"));

    let packages = output_of(
        std::process::Command::new(&python).args(["-c", "import mpi4py; print(mpi4py.__path__[0])"]),
    );
    let environment = Sandbox::new();
    for (folder, name, target) in [
        ("bin", "python", python.canonicalize().unwrap()),
        ("lib", "libmpi.so.40", system_library("libmpi.so.40")),
    ] {
        std::fs::create_dir(environment.path(folder)).unwrap();
        std::os::unix::fs::symlink(target, environment.path(folder).join(name)).unwrap();
    }
    let sandbox = Sandbox::new().with_variable("PYTHONPATH", packages.trim().trim_end_matches("/mpi4py"));
    assert!(version(Program::new(environment.path("bin/python")), sandbox).contains("the Open MPI binary"));
}

#[test]
fn open_mpis_cxx_library_runs_over_ours() {
    let program = Builder::OpenMpi.build(&source("loading/classes.cpp"));
    let expected = program.natively(Builder::OpenMpi, Sandbox::new(), 2).succeeded();
    assert_eq!(program.under("run -n 2").succeeded().sorted_lines(), expected.sorted_lines());
    assert_eq!(expected.sorted_lines(), ["0: 10, refused", "1: 10, refused"]);
}

#[test]
fn open_mpi_stops_by_itself_where_it_is_not_replaced() {
    let hello = Builder::OpenMpi.build(&source("loading/hello.c"));
    let bare = Program::new("env").with_words("-u LD_PRELOAD -u LD_LIBRARY_PATH").with(hello.path());
    assert_eq!(bare.under("run -n 2").failed(1, "rebuild-with-dalsegno-cc").stdout, "");
}

#[test]
fn a_message_of_more_elements_than_an_int_counts_arrives() {
    let program = Builder::Standard.build(&source("conformance/large_counts.c")).with("huge");
    assert!(program.under("run -n 2").succeeded().stdout.contains("1: more_than_an_int_counts passed"));
}
