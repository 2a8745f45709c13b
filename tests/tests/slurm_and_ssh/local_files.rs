//! Files that a rank has left on the disk of a node where it no longer runs.

use dalsegno_tests::mpi::{Builder, Program, source};
use dalsegno_tests::{Finished, Sandbox, Started};

use crate::{await_times, on_a_cluster, sandbox, shell, vanish};

const STRANDED: &str = "it needs /run/cluster/local/part, which it has left on the disk of";

/// Rank 1 has written its file on n2.
fn paused(name: &str) -> Started {
    let sandbox = sandbox().with_variable("FLAGS", "flags");
    std::fs::create_dir(sandbox.path("flags")).unwrap();
    let options = "--spares 1 --unrecorded flags --shared-dir shared --stop-signal USR1";
    let stage = r#"echo 7 >/run/cluster/local/staged; exec "$0" "$@""#;
    let built = Builder::Dalsegno.build(&source("journal/local.c"));
    let program = Program::new("sh").with("-c").with(stage).with(built.path()).with(name);
    let run = program.start_in(sandbox, &format!("run -n 2 --hosts n1,n2,n4 {options}"));
    run.await_flag("flags/paused");
    run.await_line("shared");
    run
}

fn stopped(run: Started) -> Sandbox {
    run.signal(rustix::process::Signal::USR1);
    let sandbox = run.finish().failed(75, "the job is stopped at recovery line").sandbox;
    sandbox.raise("go");
    sandbox
}

#[test]
fn a_rank_that_has_moved_stops_the_job_once_it_needs_one() {
    on_a_cluster(|| {
        let run = paused("appends");
        await_times(&run.sandbox, "stderr", "the loss of a node", 1);
        vanish("n2");
        await_times(&run.sandbox, "stderr", "rank 1 is back", 1);
        run.sandbox.raise("go");
        let run = run.finish().failed(125, &format!("{STRANDED} n2"));
        assert_eq!(run.rollbacks(), 0);
        assert_eq!((&*run.stdout, &*shell("ssh n4 ls /run/cluster/local/part || :")), ("", ""));
    });
}

fn resume(sandbox: Sandbox, words: &str) -> Finished {
    sandbox.start(&format!("resume shared --hosts {words}")).finish()
}

#[test]
fn so_does_one_that_is_resumed_elsewhere_or_on_a_disk_that_has_been_emptied() {
    on_a_cluster(|| {
        // n1 has another rank's file of that name.
        for (name, hosts) in [("has_a_child_read", "n1,n3,n4"), ("has_a_child_list", "n2,n1,n4")] {
            let refused = resume(stopped(paused(name)), hosts).failed(125, STRANDED);
            assert_eq!(resume(refused.sandbox, "n1,n2,n4").succeeded().sorted_lines().concat(), "1done");
        }
        let sandbox = stopped(paused("appends"));
        shell(
            "ssh n2 cat /run/cluster/local/part | ssh n3 'cat >/run/cluster/local/part'; ssh n2 'cd /run/cluster/local; cp staged other; mv other part'",
        );
        let refused = resume(sandbox, "n1,n2,n4").failed(125, STRANDED);
        assert_eq!(
            resume(refused.sandbox, "n1,n3,n4 --allow-changed-files").succeeded().sorted_lines().concat(),
            "donesum 3"
        );
    });
}

#[test]
fn a_file_that_is_removed_written_anew_or_staged_again_stops_nothing() {
    on_a_cluster(|| {
        for (name, output) in [("removes", ""), ("writes_anew", "5"), ("reads_what_is_staged", "7")] {
            shell("ssh n3 rm -f /run/cluster/local/staged");
            assert_eq!(
                resume(stopped(paused(name)), "n1,n3,n4").succeeded().sorted_lines().concat(),
                format!("{output}done")
            );
        }
    });
}

#[test]
fn a_job_on_one_node_stops_too_when_it_goes_on_without_its_file() {
    on_a_cluster(|| {
        let sandbox = sandbox().with_variable("FLAGS", "flags");
        std::fs::create_dir(sandbox.path("flags")).unwrap();
        let program = Builder::Dalsegno.build(&source("journal/local.c")).with("appends");
        let run =
            program.start_in(sandbox, "run -n 2 --unrecorded flags --shared-dir shared --stop-signal USR1");
        run.await_flag("flags/paused");
        run.await_line("shared");
        let sandbox = stopped(run);
        shell("rm /run/cluster/local/part");
        sandbox
            .start("resume shared")
            .finish()
            .failed(125, "/run/cluster/local/part, which it has left on the disk of its earlier node");
    });
}
