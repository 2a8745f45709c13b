//! How large the journal grows, and what it cannot bring back.

use std::fs::File;
use std::io::Read;

use dalsegno_tests::Sandbox;

use crate::case::{Case, Restart, assert_went_back};

const MIB: u64 = 1 << 20;

/// Adds a sparse input of that length.
pub fn with_mesh(length: u64) -> impl Fn(Sandbox) -> Sandbox {
    move |sandbox| {
        File::create(sandbox.path("mesh.dat")).unwrap().set_len(length).unwrap();
        sandbox
    }
}

fn reads_a_gibibyte(piece: u64) {
    let case = Case::of("large.c", &format!("reads {piece}")).prepared(with_mesh(1024 * MIB));
    let run = case.replayed(Restart::Beginning);
    assert_eq!(run.stdout, format!("total {}\ndone\n", 1024 * MIB));
    let journal = run.by_rank("journal_bytes")[0];
    assert!(journal > 0 && journal < 8 * MIB, "{journal} bytes");
}

#[test]
fn a_large_input_is_not_copied_into_the_journal() {
    reads_a_gibibyte(MIB);
}

#[test]
fn nor_is_one_that_is_read_in_the_pieces_of_stdio() {
    reads_a_gibibyte(4096);
}

fn writes_256_mebibytes(piece: u64) {
    let run = Case::of("large.c", &format!("writes {piece}")).replayed(Restart::Beginning);
    let (mut field, mut found) = (File::open(run.sandbox.path("field.dat")).unwrap(), vec![0; MIB as usize]);
    assert_eq!(field.metadata().unwrap().len(), 256 * MIB);
    for mebibyte in 0..=255 {
        field.read_exact(&mut found).unwrap();
        assert!(found == vec![mebibyte; found.len()], "MiB {mebibyte} differs");
    }
    let journal = run.by_rank("journal_bytes")[0];
    assert!(journal > 0 && journal < 256 * MIB / 100, "{journal} bytes");
}

#[test]
fn written_data_is_not_copied_into_the_journal() {
    writes_256_mebibytes(MIB);
}

#[test]
fn nor_is_data_that_is_written_in_the_pieces_of_stdio() {
    writes_256_mebibytes(4096);
}

/// The rank has more files open than can be kept for it.
#[test]
fn a_file_that_has_vanished_is_named() {
    let case = Case::of("reopened.c", "many_files").meanwhile(|run| {
        (0..320).for_each(|file| std::fs::remove_file(run.sandbox.path(format!("held.{file}"))).unwrap());
    });
    let run = case.killed(Restart::Beginning);
    assert!(run.stderr.lines().any(|line| line.starts_with("dalsegno") && line.contains("held.")));
    assert!(run.code == Some(125) || run.rollbacks() > 0, "the job went on as if nothing were lost");
}

#[test]
fn what_goes_past_the_journal_takes_the_whole_job_back() {
    let cases = [
        ("memory_shared_with_a_child", Restart::Beginning, "shared memory"),
        ("socket_shared_with_a_child", Restart::Beginning, "a socket with a child"),
        ("thread_looks_for_a_file", Restart::Beginning, "late, which may have changed"),
        ("child_replaces_the_working_folder", Restart::Beginning, "work has been replaced"),
        ("child_writes_a_protected_file", Restart::Checkpoint, "a protected file changed"),
        ("child_reads_the_input", Restart::Beginning, "a child read its standard input"),
        ("mapped_file_changes", Restart::Snapshot, "mapped.0, which may be written"),
        ("private_segment", Restart::Beginning, "System V shared memory"),
        ("private_segment", Restart::Snapshot, "System V shared memory"),
        ("message_queue", Restart::Beginning, "a message queue"),
        ("becomes_another_program", Restart::Beginning, "it became another program"),
        ("loaded_code_changes", Restart::Beginning, "made.so"),
    ];
    for (name, restart, cause) in cases {
        let case = Case::of("unrepeatable.c", name).prepared(|sandbox| sandbox.with_input("one\ntwo\n"));
        assert_went_back(case.killed(restart), &["cannot be replayed alone", cause]);
    }
}

#[test]
fn a_segment_that_another_run_would_find_again_stops_a_rollback() {
    let case = Case::of("unrepeatable.c", "segment_with_a_key");
    case.undisturbed();
    case.killed(Restart::Beginning).failed(125, "System V shared memory that outlives it");
}

#[test]
fn no_line_holds_the_id_of_a_semaphore() {
    let run = Case::of("unrepeatable.c", "private_semaphore").killed(Restart::Snapshot);
    for id in run.sandbox.read("flags/semaphores").lines() {
        dalsegno_tests::mpi::output_of(std::process::Command::new("ipcrm").args(["-s", id]));
    }
    assert_went_back(run, &["cannot be replayed alone", "a System V semaphore"]);
}
