//! Programs built for MPICH print the same under Dalsegno, with kills too.
//! `DRILL_SEEDS=FIRST-LAST` chooses the seeds.

use std::collections::BTreeSet;
use std::process::Command;

use dalsegno_tests::mpi::{self, Builder, conformance_programs, output_of, recovered, source};
use dalsegno_tests::seeds;

fn conforms(file: &str) {
    for (ranks, transport) in [(3, "shm"), (4, "tcp")] {
        mpi::conforms(Builder::Mpich, file, ranks, transport, seeds("DRILL_SEEDS", 1..=2));
    }
    let program = Builder::Mpich.build(&source("conformance").join(file));
    // These rely on the programs' own checks.
    for options in [
        "-n 1",
        "-n 2 --transport tcp --log off",
        "-n 3 --log off",
        "-n 5 --eager-limit 100 --fragment-size 4001 --early-completion off",
    ] {
        recovered(program.under(&format!("run {options}")), 0);
    }
}

macro_rules! programs {
    ($($name:ident . $extension:ident)*) => {
        $(#[test]
        fn $name() {
            conforms(concat!(stringify!($name), ".", stringify!($extension)));
        })*
    };
}

programs! {
    attributes.c collectives.c communicators.c conversions.c datatypes.c environment.c errors.c large_counts.c
    operations.c packing.c point_to_point.c probes.c progress.c reductions.c requests.c topologies.c
    files.c intercommunicators.c persistent.c sessions.c windows.c
    sample_sort.cpp mpif_header.f mpi_module.f90 f08_module.f90 fortran_arguments.f90 objects.py
}

#[test]
fn between_them_they_call_every_supported_function() {
    let supported = dalsegno_bindings::calls().into_iter().filter(|call| call.is_supported());
    let mut uncalled: BTreeSet<_> = supported.map(|call| format!("MPI_{}", call.name)).collect();
    assert!(uncalled.len() > 200 && uncalled.contains("MPI_Send"));
    let files = conformance_programs()
        .into_iter()
        .filter(|file| file.ends_with(".c"))
        .map(|file| source("conformance").join(file));
    // These have the calls that another MPI answers otherwise, or that a drill cannot recover alone.
    for file in files.chain(["endings.c", "one_sided.c", "tool.c"].map(|file| source("faults").join(file))) {
        // Debian's MPICH is too old for that one.
        let is_ours = file.ends_with("latest.c") || file.ends_with("one_sided.c") || file.ends_with("tool.c");
        let builder = if is_ours { Builder::Dalsegno } else { Builder::Mpich };
        let imports = output_of(Command::new("nm").args(["-Duj"]).arg(builder.build(&file).path()));
        uncalled.retain(|name| !imports.lines().any(|import| import == name));
    }
    assert_eq!(uncalled, BTreeSet::new());
}

#[test]
fn array_sections_are_buffers_in_every_kind_of_call() {
    for builder in [Builder::Mpich, Builder::Dalsegno] {
        let program = builder.build(&source("faults/sections.f90"));
        let runs = [("drill -n 3 --kills 3 --seed 1", 3), ("run -n 3 --log off --transport tcp", 0)];
        for (words, restarts) in runs {
            assert_eq!(
                recovered(program.under(words), restarts).stdout.matches("sections passed").count(),
                3
            );
        }
    }
}
