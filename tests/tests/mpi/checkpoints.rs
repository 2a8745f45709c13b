//! Checkpoints from C, Fortran and Python.

use dalsegno_tests::mpi::{Builder, Program, from_python_environment, project, recovered, source};
use dalsegno_tests::{TRANSPORTS, seeds};

use crate::case;

const MPI_ERR_ARG: i32 = 12;

#[test]
fn the_rod_is_the_same_in_every_language_and_under_kills() {
    let rod = |file| Builder::Dalsegno.build(&project("examples/mpi").join(file));
    let expected = rod("rod.c").under("run -n 3").succeeded();
    assert_eq!(
        (expected.sandbox.read("rod.history").lines().count(), expected.sorted_lines().len()),
        (10, 3)
    );
    for (file, transport) in
        ["rod.c", "rod.f90", "rod.py"].into_iter().flat_map(|file| TRANSPORTS.map(|t| (file, t)))
    {
        for seed in seeds("DRILL_SEEDS", 1..=1) {
            let words =
                format!("drill -n 3 --kills 8 --seed {seed} --transport {transport} --checkpoint-every 20ms");
            let run = recovered(rod(file).under(&words), 8);
            assert_eq!(run.sorted_lines(), expected.sorted_lines());
            assert_eq!(run.sandbox.read("rod.history"), expected.sandbox.read("rod.history"));
            let deaths = &run.json("report.json")["deaths"];
            assert!(deaths.as_array().unwrap().iter().any(|death| !death["from_checkpoint"].is_null()));
        }
    }
}

#[test]
fn a_line_in_a_c_buffer_appears_once() {
    let run = recovered(case("checkpoints.c", "line_in_a_buffer").under("run -n 1"), 1);
    assert_eq!(run.stdout, "start-up\nhalf a line, and the rest\n0: line_in_a_buffer passed\n");
}

#[test]
fn fortran_and_python_flush_their_buffers_and_protect_files() {
    for file in ["faults/buffers.f90", "faults/buffers.py"] {
        let run = recovered(Builder::Dalsegno.build(&source(file)).under("run -n 1"), 1);
        assert_eq!(run.stdout, "start-up\nbefore the checkpoint\n7 segno 9\n");
        assert_eq!(run.sandbox.read("history"), "kept\nadded\n");
        assert_eq!(run.sandbox.read("unprotected"), if file.ends_with("py") { "kept\n" } else { "" });
    }
}

#[test]
fn a_checkpoint_is_refused_while_anything_is_pending() {
    assert_eq!(
        case("checkpoints.c", "refusals").under("run -n 2").succeeded().by_rank("checkpoints"),
        [1, 1]
    );
}

#[test]
fn a_region_of_another_size_is_not_restored() {
    let run =
        case("checkpoints.c", "region_changes_its_size").under("run -n 1").failed(MPI_ERR_ARG, "region 7");
    assert_eq!(run.restarts(), [1]);
}

#[test]
fn communicators_and_persistent_requests_work_across_a_restore() {
    for transport in TRANSPORTS {
        let run = case("checkpoints.c", "objects_across_a_restore")
            .under(&format!("run -n 3 --transport {transport}"));
        assert_eq!(recovered(run, 3).restarts(), [1, 1, 1]);
    }
}

#[test]
fn python_is_told_to_import_the_package_first() {
    let late = "from mpi4py import MPI; import dalsegno; dalsegno.restore(0)";
    let python = Program::new(from_python_environment("mpi", "python")).with("-c").with(late);
    python.under("run -n 1").failed(1, "import dalsegno before mpi4py.MPI");
}
