//! Files that a rank has left on the disk of a node where it no longer runs.

use dalsegno_tests::mpi::{Builder, source};
use dalsegno_tests::{Sandbox, Started};

use crate::{await_times, on_a_cluster, sandbox, shell, vanish};

const STRANDED: &str = "it needs /run/cluster/local/part, which it has left on the disk of";

/// Rank 1 has written its file on this node.
fn paused(node: &str, name: &str) -> Started {
    let sandbox = sandbox().with_variable("FLAGS", "flags");
    std::fs::create_dir(sandbox.path("flags")).unwrap();
    let options = "--spares 1 --unrecorded flags --shared-dir shared --stop-signal USR1";
    let program = Builder::Dalsegno.build(&source("journal/local.c")).with(name);
    let run = program.start_in(sandbox, &format!("run -n 2 --hosts n1,{node},n4 {options}"));
    run.await_flag("flags/paused");
    run
}

fn stopped(run: Started) -> Sandbox {
    run.signal(rustix::process::Signal::USR1);
    let sandbox = run.finish().failed(75, "the job is stopped at recovery line").sandbox;
    sandbox.raise("flags/go");
    sandbox
}

#[test]
fn a_rank_that_has_moved_stops_the_job_once_it_needs_one() {
    on_a_cluster(|| {
        let run = paused("n2", "appends");
        await_times(&run.sandbox, "stderr", "the loss of a node", 1);
        vanish("n2");
        await_times(&run.sandbox, "stderr", "ranks 1 to 1 move to n4", 1);
        run.sandbox.raise("flags/go");
        let run = run.finish().failed(125, &format!("{STRANDED} n2"));
        assert_eq!((&*run.stdout, &*shell("ssh n4 ls /run/cluster/local/part || :")), ("", ""));
    });
}

#[test]
fn so_does_one_that_is_resumed_elsewhere_unless_it_writes_the_file_anew() {
    on_a_cluster(|| {
        let resume =
            |sandbox: Sandbox, node| sandbox.start(&format!("resume --hosts n1,{node},n4 shared")).finish();
        for name in ["has_a_child_read", "has_a_child_list"] {
            let refused = resume(stopped(paused("n2", name)), "n3").failed(125, &format!("{STRANDED} n2"));
            assert_eq!(resume(refused.sandbox, "n2").succeeded().stdout, "1\ndone\n");
        }
        assert_eq!(resume(stopped(paused("n2", "writes_anew")), "n3").succeeded().stdout, "5\ndone\n");

        let refused = resume(stopped(paused("n2", "appends")), "n3").failed(125, STRANDED);
        shell("ssh n2 cat /run/cluster/local/part | ssh n3 'cat >/run/cluster/local/part'");
        assert_eq!(resume(refused.sandbox, "n3").succeeded().stdout, "sum 3\ndone\n");
    });
}
