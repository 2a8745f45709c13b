//! The same kinds of effect through the other languages' libraries.

mod cpp {
    use crate::case::{Case, Restart, survive};

    survive!("library.cpp": streams, filesystem, random_device, named_random_device);

    #[test]
    fn a_checkpoint_keeps_what_file_streams_hold() {
        Case::of("library.cpp", "checkpoints").survives_from(&[Restart::Checkpoint]);
    }

    #[test]
    fn and_harms_no_stream_that_is_in_use_or_gone() {
        for name in ["checkpoints_beside_a_writer", "abandoned_stream"] {
            assert_eq!(Case::of("library.cpp", name).undisturbed().stdout, "done\n");
        }
    }
}

mod fortran {
    crate::case::survive!("units.f90": appends, statuses, scratch, direct_access, commands, unseeded);
}

mod python {
    use dalsegno_tests::mpi::{Program, from_python_environment, recovered, source};

    use crate::case::{Case, Restart, SMALL_LOG, sandbox, survive};

    survive!("modules.py": files, trees, temporary_files, chance, addresses, children);

    /// A rank with threads takes no snapshots.
    #[test]
    fn clocks_beside_a_busy_thread() {
        Case::of("modules.py", "clocks_beside_a_busy_thread").survives_from(&[Restart::Beginning]);
    }

    #[test]
    fn no_snapshot_keeps_the_lock_of_a_closed_hdf5_file() {
        let python = Program::new(from_python_environment("hdf5", "python"));
        let run =
            python.with(source("journal/reopen_h5.py")).start_in(sandbox(), &format!("run -n 2 {SMALL_LOG}"));
        let run = recovered(run.finish(), 0);
        assert!(run.by_rank("snapshots")[0] > 0);
        assert_eq!(run.stdout, "150\n");
    }
}

mod rust {
    use dalsegno_tests::binary;
    use dalsegno_tests::mpi::Program;

    use crate::case::Case;

    fn survives(scenario: &str) {
        Case::new(Program::new(binary("scenario")).with(scenario)).survives();
    }

    #[test]
    fn files() {
        survives("journal-files");
    }

    #[test]
    fn chance() {
        survives("journal-chance");
    }

    #[test]
    fn children() {
        survives("journal-children");
    }
}
