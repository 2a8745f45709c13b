//! Jobs that earlier builds have stopped, which `deploy/write-fixtures` has kept.
#![cfg(target_endian = "little")]

use std::process::Command;

use dalsegno_tests::Sandbox;
use dalsegno_tests::mpi::{Builder, output_of, project, recovered, source};

#[test]
fn every_stored_format_is_resumed() {
    let formats: Vec<_> = std::fs::read_dir(project("tests/fixtures")).unwrap().flatten().collect();
    assert!(!formats.is_empty());
    for (kind, checkpoints) in [("clean", [3, 3, 3]), ("staggered", [3, 5, 7]), ("gathered", [3, 3, 3])] {
        let program = Builder::Dalsegno.build(&source("faults/stopped.c")).with(kind);
        let undisturbed = program.start_in(Sandbox::new().with_input("7\n"), "run -n 3").finish().succeeded();
        let mut expected = undisturbed.sorted_lines();
        expected.retain(|line| {
            let number = |index| line.split([':', ' ']).nth(index).unwrap().parse::<usize>().unwrap();
            number(3) > checkpoints[number(0)]
        });
        for format in &formats {
            let sandbox = Sandbox::new();
            output_of(Command::new("cp").arg("-r").arg(format.path().join(kind)).arg(sandbox.path("job")));
            // Clock readings from before the join are replayed only to the same command line.
            std::os::unix::fs::symlink(program.path(), sandbox.path("stopped")).unwrap();
            let run = sandbox
                .start(&format!("resume --allow-changed-program --keep job -- ./stopped {kind}"))
                .finish();
            let run = recovered(run, 0).failed(0, "resuming from recovery line 1");
            assert_eq!(run.sorted_lines(), expected, "{format:?}");
            assert_eq!(run.sandbox.newest_line().unwrap().clean, kind != "staggered");
        }
    }
}

#[test]
fn logs_catalogs_and_reports_in_their_earlier_formats_are_read() {
    for (format, counts) in [(1, "95 messages, 128 events"), (2, "89 messages, 212 events")] {
        let (sandbox, kept) = (Sandbox::new(), project(&format!("tests/fixtures/format-{format}/kept")));
        output_of(Command::new("cp").arg("-r").arg(kept).arg(sandbox.path("job")));
        let run = sandbox.start("log verify job").finish().succeeded();
        assert!(run.stdout.starts_with(&format!("no damage in {counts}")), "{}", run.stdout);
        let run = run.sandbox.start("report job").finish().succeeded();
        assert!(
            run.stdout.contains("ended with status 0 after") && run.stdout.contains(": 3 ranks, 0 restarts")
        );
    }
}
