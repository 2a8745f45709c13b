//! What ordinary C programs do beside messaging.

mod files {
    use crate::case::{Case, Restart, append, survive};

    survive!("files.c":
        in_turns, backup, reader, own_restart_file, new_folder, first_time_only, reopened_stdout,
        buffered_appends, listings, listing_left_open, working_folder, relative_to_a_folder, duplicates,
        stdout_diverted_and_back, truncations, copies_in_the_kernel, vectors, links_and_modes, file_times,
        temporary_names, errors, mapped_input, by_number,
    );
    survive!("reopened.c": many_files);
    survive!("second_life.c": moves_its_scratch);

    #[test]
    fn shared_log() {
        let case = Case::of("files.c", "shared_log");
        case.meanwhile(|run| append(&run.sandbox, "results.csv", &"other\n".repeat(20))).survives();
    }

    #[test]
    fn a_protected_file_is_opened_after_the_restore() {
        Case::of("reopened.c", "protected_and_opened_after_restore").survives_from(&[Restart::Checkpoint]);
    }
}

mod restored {
    use crate::case::{Case, Restart, assert_went_back};

    #[test]
    fn a_rank_finds_its_files_as_they_were_at_the_checkpoint() {
        for name in [
            "truncates_to_its_saved_offset",
            "opens_at_first_use",
            "sums_up_its_appends",
            "measures_its_open_file",
            "leaves_the_writing_to_a_thread",
            "leaves_the_writing_to_a_child",
        ] {
            Case::of("restored.c", name).survives_from(&[Restart::Checkpoint]);
        }
    }

    #[test]
    fn or_else_is_not_replayed_alone() {
        let run = Case::of("restored.c", "reads_what_it_has_replaced").killed(Restart::Checkpoint);
        assert_went_back(run, &["cannot be replayed alone", "out.0, which it has changed"]);
    }
}

mod threads {
    use crate::case::{Case, survive};

    survive!("threads.c": cancelled_thread, lock_upgraded_through_another_descriptor);

    #[test]
    fn they_share_offsets_and_locks() {
        for name in ["offset_moved_by_a_thread", "lock_upgraded_by_a_thread"] {
            assert_eq!(Case::of("threads.c", name).undisturbed().stdout, "done\n");
        }
    }
}

mod children {
    crate::case::survive!("children.c":
        child_merges, read_from_a_child, written_to_a_child, spawned, forked, child_prints,
        child_writes_an_inherited_file, polled, signals_of_children,
    );
}

mod chance {
    use std::collections::BTreeSet;

    use crate::case::{Case, Restart, survive};

    survive!("chance.c":
        random_seed, random_device, library_generator, process_id, host_name, figures_from_proc,
        resource_usage, clock_in_a_tight_loop,
    );

    #[test]
    fn no_value_is_repeated_by_another_rank_another_job_or_a_snapshot() {
        let case = Case::of("chance.c", "prints_its_draws");
        let runs = [case.undisturbed(), case.replayed(Restart::Beginning), case.replayed(Restart::Snapshot)];
        let lines = runs.iter().flat_map(|run| run.stdout.lines());
        let draws: Vec<_> = lines.filter_map(|line| Some(line.split_once(": ")?.1)).collect();
        assert_eq!([draws.len(), BTreeSet::from_iter(&draws).len()], [3 * 3 * 50; 2]);
    }
}

mod memory {
    use dalsegno_tests::TRANSPORTS;

    use crate::case::Case;

    fn survives_on_each_transport(name: &str) {
        for transport in TRANSPORTS {
            Case::of("chance.c", name).with_options(&format!("--transport {transport}")).survives();
        }
    }

    #[test]
    fn pointers() {
        survives_on_each_transport("pointers");
    }

    #[test]
    fn padding() {
        survives_on_each_transport("padding");
    }

    #[test]
    fn uninitialised_heap() {
        survives_on_each_transport("uninitialised_heap");
    }

    #[test]
    fn uninitialised_stack() {
        survives_on_each_transport("uninitialised_stack");
    }

    crate::case::survive!("locks.c": held_mutexes);
}

mod signals {
    use rustix::process::Signal;

    use crate::case::{Case, survive};

    survive!("signals.c": timer, pending_alarm, alarm_that_has_rung, interval_timer);

    #[test]
    fn a_forwarded_signal_comes_again_at_the_same_step() {
        Case::of("signals.c", "forwarded").meanwhile(|run| run.signal(Signal::USR1)).survives();
    }
}

mod start_up {
    use crate::case::{Case, Restart, survive};

    survive!("start_up.c": early_effects, early_chance, many_early_clocks, in_a_constructor);

    #[test]
    fn early_death() {
        Case::of("start_up.c", "early_death").survives_from(&[Restart::Beginning]);
    }
}
