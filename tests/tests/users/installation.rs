//! An installation that has been moved, under build systems, test runners, `man` and a shell.

use std::process::Command;

use dalsegno_tests::mpi::{from_python_environment, output_of, project};
use dalsegno_tests::{Finished, Sandbox, binary};

/// Runs a script that must succeed, with the installation in `$PREFIX` and on the `PATH`.
fn installed(script: &str) -> Finished {
    let sandbox = Sandbox::new();
    let (first, prefix) = (sandbox.path("first"), sandbox.path("prefix"));
    output_of(Command::new(project("deploy/install")).arg(binary("dalsegno-under-test")).arg(&first));
    std::fs::rename(first, &prefix).unwrap();
    let prefix = prefix.display();
    sandbox
        .with_variable("PREFIX", &prefix.to_string())
        .with_variable("EXAMPLES", &format!("{prefix}/share/doc/dalsegno/examples"))
        .with_variable("PATH", &format!("{prefix}/bin:{}", std::env::var("PATH").unwrap()))
        .start_program("bash", ["-euo", "pipefail", "-c", script])
        .finish()
        .succeeded()
}

#[test]
fn a_cmake_project_finds_the_library_and_runs_its_drills_under_ctest() {
    let run = installed(
        r#"cmake -S "$EXAMPLES/drills/ctest" -B build -DMPI_HOME="$(dalsegno mpi-folder)"
        cmake --build build
        ctest --test-dir build --verbose | tee /dev/stderr"#,
    );
    assert!(run.stdout.contains("/prefix/lib/dalsegno/lib/libmpi.so (found version"));
    assert_eq!(run.stdout.matches("no other rank restarted").count(), 5);
}

#[test]
fn cmake_also_finds_it_by_the_path_or_a_suffix_and_otherwise_the_systems_mpi() {
    let run = installed(
        r#"configure() { cmake -S "$EXAMPLES/drills/ctest" -B "$@" | grep 'Found MPI_C'; }
        PATH="$(dalsegno mpi-folder)/bin:$PATH" configure path
        configure suffix -DMPI_EXECUTABLE_SUFFIX=.dalsegno
        # The default MPI may be one that a package has brought in without its headers.
        mkdir -p system/bin
        for tool in mpicc mpiexec; do ln -s "$(command -v $tool.mpich)" system/bin/$tool; done
        PATH="$PREFIX/bin:$PWD/system/bin:$PATH" configure plain"#,
    );
    assert_eq!(
        run.stdout.lines().map(|line| line.contains("/prefix/")).collect::<Vec<_>>(),
        [true, true, false]
    );
}

#[test]
fn the_examples_drills_run_under_pytest() {
    let pytest = from_python_environment("mpi", "pytest");
    let run = installed(&format!(r#"'{}' "$EXAMPLES/drills/pytest" | tee /dev/stderr"#, pytest.display()));
    assert!(run.stdout.contains(" 4 passed"));
}

#[test]
fn pkg_config_finds_the_library() {
    let run = installed(
        r#"build() { cc -o rod "$EXAMPLES/mpi/rod.c" $(pkg-config --cflags --libs "$1"); }
        PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig build dalsegno && ./rod
        PKG_CONFIG_PATH=$(dalsegno mpi-folder)/lib/pkgconfig build mpi && mpirun.dalsegno -np 2 ./rod"#,
    );
    assert_eq!(run.stdout.matches("ends at").count(), 3);
}

#[test]
fn the_manual_page_has_every_command_and_option_that_help_lists() {
    let run = installed(
        r#"dalsegno --help | sed -nE '/^  help /d; s/^  ([a-z][^ ]*) .*/dalsegno \1/p'
        { dalsegno info --help; dalsegno mpiexec -help; } | sed -nE '/--help/d; s/^ +(--?[a-z][a-z-]*).*/\1/p'"#,
    );
    let page = run.sandbox.read("prefix/share/man/man1/dalsegno.1").replace(r"\-", "-");
    assert!(run.stdout.lines().count() > 70);
    run.stdout.lines().for_each(|name| assert!(page.contains(name), "{name}"));
    assert!(page.contains("Also write a web page with plots"), "report's --html is not the benchmark's");
}

#[test]
fn bash_completes_commands_options_and_their_values() {
    let run = installed(
        r#"set +eu; . "$PREFIX/share/bash-completion/completions/dalsegno"
        offers() {
            COMP_WORDS=(dalsegno "$@") COMP_CWORD=$#
            _dalsegno dalsegno "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[@]}"
        }
        offers dri; offers drill --tol; offers run --transport t"#,
    );
    assert_eq!(run.stdout, "drill\n--tolerance\ntcp\n");
}
