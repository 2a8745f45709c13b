//! `dalsegno cc`, `c++` and `fc`.

use std::os::unix::fs::symlink;
use std::process::Command;

use dalsegno_tests::mpi::{Builder, Program, output_of, project, recovered, source};
use dalsegno_tests::{Sandbox, binary, dalsegno};

#[test]
fn what_they_build_runs_in_a_job_and_alone_and_loads_no_other_mpi() {
    for file in [
        "latest.c",
        "sample_sort.cpp",
        "mpif_header.f",
        "mpi_module.f90",
        "f08_module.f90",
        "fortran_arguments.f90",
    ] {
        let program = Builder::Dalsegno.build(&source("conformance").join(file));
        assert!(program.under("run -n 3").succeeded().stdout.contains("2: "));
        assert_eq!(program.alone().succeeded().stdout, program.under("run -n 1").succeeded().stdout);
        let loaded = output_of(Command::new("ldd").arg(program.path()));
        let mut libraries = loaded.lines().filter(|line| line.contains("libmpi"));
        assert!(
            libraries.clone().count() > 0 && libraries.all(|line| line.contains("/mpi/lib/")),
            "{loaded}"
        );
    }
}

#[test]
fn the_readmes_example_survives_a_drill() {
    let run = Builder::Dalsegno.build(&project("examples/mpi/pi.c")).under("drill -n 4 --kills 3 --seed 1");
    assert!(recovered(run, 3).stdout.contains("67108864 strips: 3.14159265358"));
}

#[test]
fn compiling_and_linking_can_be_apart() {
    for file in ["rod.c", "rod.f90"] {
        let (sandbox, file) = (Sandbox::new(), project("examples/mpi").join(file));
        let compiler = || Builder::Dalsegno.compiler(&file);
        output_of(compiler().current_dir(sandbox.path("")).args(["-Wall", "-Werror", "-c"]).arg(&file));
        output_of(compiler().current_dir(sandbox.path("")).args(["rod.o", "-o", "rod"]));
        assert!(Program::new(sandbox.path("rod")).alone().succeeded().stdout.starts_with("rank 0 ends at"));
    }
}

#[test]
fn show_prints_a_command_that_works_and_runs_nothing() {
    for file in ["rod.c", "rod.f90"] {
        let (sandbox, file) = (Sandbox::new(), project("examples/mpi").join(file));
        let built = sandbox.path("it's a rod");
        let shown =
            output_of(Builder::Dalsegno.compiler(&file).arg("-show").arg(&file).arg("-o").arg(&built));
        assert!(!built.exists());
        output_of(Command::new("sh").args(["-c", &shown]));
        Program::new(built).under("run -n 2").succeeded();
    }
    assert!(!dalsegno("cc -show -c x.c").succeeded().stdout.contains("-lmpi"));
}

#[test]
fn a_link_named_mpicc_is_the_wrapper() {
    let sandbox = Sandbox::new();
    symlink(binary("dalsegno-under-test"), sandbox.path("mpicc")).unwrap();
    assert_eq!(Program::new(sandbox.path("mpicc")).with("-show").alone().stdout, dalsegno("cc -show").stdout);
}

#[test]
fn cmake_finds_the_library_through_such_links() {
    let examples = project("examples/mpi");
    let mut lists = "project(rods C Fortran)\nfind_package(MPI REQUIRED)\n".to_owned();
    let languages = [("C", "mpicc", "rod.c"), ("Fortran", "mpifort", "rod.f90")];
    for (language, _, file) in languages {
        lists += &format!("add_executable({language} \"{}\")\n", examples.join(file).display());
        lists += &format!("target_link_libraries({language} MPI::MPI_{language})\n");
    }
    let sandbox = Sandbox::new().with_file("CMakeLists.txt", &lists);
    let mut cmake = Command::new("cmake");
    for (language, wrapper, _) in languages {
        symlink(binary("dalsegno-under-test"), sandbox.path(wrapper)).unwrap();
        cmake.arg(format!("-DMPI_{language}_COMPILER={}", sandbox.path(wrapper).display()));
    }
    output_of(cmake.arg(".").current_dir(sandbox.path("")).env("XDG_CACHE_HOME", binary("cache")));
    output_of(Command::new("cmake").arg("--build").arg(sandbox.path("")));
    let [c, fortran] =
        languages.map(|(language, ..)| Program::new(sandbox.path(language)).alone().succeeded());
    assert!(c.stdout.starts_with("rank 0 ends at") && c.stdout == fortran.stdout);
}

#[test]
fn failures_are_passed_on_or_named() {
    dalsegno("cc absent.c").failed(1, "absent.c");
    dalsegno("c++").failed(2, "say what to compile");
    Sandbox::new().with_variable("MPICH_CC", "no-such-cc").start("cc x.c").finish().failed(2, "no-such-cc");
    Sandbox::new()
        .with_variable("PATH", "")
        .start("fc x.f90")
        .finish()
        .failed(2, "cannot run the compiler gfortran");
}
