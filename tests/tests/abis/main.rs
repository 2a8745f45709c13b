//! Programs that were built with each MPI, and our tables against that MPI's headers and libraries.
//! `make test-apps` runs those of conda-forge's MPIs. `DRILL_SEEDS=FIRST-LAST` chooses the seeds.

mod headers;
mod loading;
mod symbols;

use dalsegno_tests::mpi::{Builder, conformance_programs, conforms};
use dalsegno_tests::seeds;

fn programs_conform(mpi: Builder, endings: &[&str]) {
    let mut files = conformance_programs();
    files.retain(|file| endings.iter().any(|ending| file.ends_with(ending)));
    assert!(files.len() > 3);
    for file in files {
        conforms(mpi, &file, 3, "shm", seeds("DRILL_SEEDS", 1..=1));
    }
}

macro_rules! mpi {
    ($(#[$ignored:meta])? $module:ident: $mpi:expr, $($test:ident $endings:expr),*) => {
        mod $module {
            use super::*;

            #[test] $(#[$ignored])?
            fn our_constants_and_layouts_are_its_headers() {
                headers::agree($mpi)
            }

            #[test] $(#[$ignored])?
            fn we_have_every_symbol_that_it_has_for_programs() {
                symbols::exist($mpi)
            }

            mpi!(@programs [$(#[$ignored])?] $mpi, $($test $endings),*);
        }
    };
    (@programs $ignored:tt $mpi:expr, $($test:ident $endings:expr),*) => {
        $(mpi!(@one $ignored $mpi, $test $endings);)*
    };
    (@one [$(#[$ignored:meta])?] $mpi:expr, $test:ident $endings:expr) => {
        #[test] $(#[$ignored])?
        fn $test() {
            programs_conform($mpi, &$endings)
        }
    };
}

const C: [&str; 1] = [".c"];
const FORTRAN: [&str; 2] = [".f", ".f90"];
const OTHERS: [&str; 4] = [".cpp", ".py", ".f", ".f90"];

// tests/mpi has this one's programs.
mpi!(debians_mpich: Builder::Mpich,);
mpi!(debians_open_mpi: Builder::OpenMpi, c_conforms C, the_other_languages_conform OTHERS);
mpi!(mpich_5: Builder::Wheel, c_conforms C);
mpi!(the_standard: Builder::Standard, c_conforms C);
mpi!(#[ignore = "needs conda-forge"] conda_mpich_3_4: Builder::Conda("mpich=3.4"), c_conforms C);
mpi!(#[ignore = "needs conda-forge"] conda_mpich_4_3: Builder::Conda("mpich=4.3"), c_conforms C, fortran_conforms FORTRAN);
mpi!(#[ignore = "needs conda-forge"] conda_mpich_5: Builder::Conda("mpich=5"), c_conforms C, fortran_conforms FORTRAN);
mpi!(#[ignore = "needs conda-forge"] conda_open_mpi_5: Builder::Conda("openmpi=5"), c_conforms C, fortran_conforms FORTRAN);
