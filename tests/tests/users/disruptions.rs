//! Drills of a lost node, and of the stop signal with a resume.

use dalsegno_tests::mpi::{Builder, Program, project, recovered};
use dalsegno_tests::nodes::{cluster, host};
use dalsegno_tests::{Finished, Sandbox, binary, dalsegno};
use serde_json::json;

const HEAT: &str = "SCENARIO heat --steps 400 --history history";

fn rod() -> Program {
    Builder::Dalsegno.build(&project("examples/mpi/rod.c"))
}

#[track_caller]
fn has_lost(run: &Finished, node: usize, restarts: &[u64]) {
    assert_eq!(run.json("report.json")["lost_nodes"], json!([host(node)]));
    assert_eq!(run.restarts(), restarts);
}

#[test]
fn one_machine_stands_for_several_nodes_and_loses_one_with_its_storage() {
    let run = dalsegno(&format!("drill -n 4 --kill node:1 --job-dir job --keep {HEAT}"));
    let run = run.failed(0, "Verdict: recovered alone.").failed(0, "and 1 file)");
    has_lost(&run, 1, &[0, 0, 1, 1]);
    assert_eq!([0, 1, 2, 3].map(|rank| run.sandbox.processes(rank).len()), [2, 2, 3, 3]);
    // An agent removes the replicas that it holds as it ends, which a killed one cannot.
    let entries = std::fs::read_dir(run.sandbox.path("job")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(entries.filter(|name| name.to_string_lossy().starts_with("replica")).count(), 0);
}

#[test]
fn a_lost_node_moves_to_a_spare_after_its_ranks_own_kills() {
    let run = rod().under("drill -n 3 --ppn 1 --spares 1 --kill node:0,0:send:5,2:receive:9");
    let run = run.failed(0, &format!("ranks 0 to 0 move to {}", host(3))).failed(0, "3 kills landed");
    has_lost(&run, 0, &[2, 0, 1]);
    assert_eq!(run.job_folders().len(), 0);
}

#[test]
fn an_agent_on_another_host_dies_of_sigkill() {
    // The agent's parent outlives the stand-in for ssh, as sshd would, and notes each command's status.
    let noting = r#"ends=$PWD/ends-$1; shift; exec 3<&0
(sh -c "$*" <&3; echo $? >>"$ends") & wait"#;
    let sandbox = cluster(2).with_file("ssh", noting);
    let run = sandbox.start(&format!("drill -n 2 --kill node:0 --file history {HEAT}")).finish();
    has_lost(&run, 0, &[1, 0]);
    let ends = run.succeeded().sandbox.read(&format!("ends-{}", host(0)));
    // The last looks for the job's folder on the lost host, which on one disk has gone already.
    assert_eq!(ends, "0\n137\n2\n");
}

#[test]
fn the_job_is_stopped_at_a_line_and_resumed_from_it() {
    for (kills, restarts) in [("stop", 0), ("stop,1:send:3", 1)] {
        let run = recovered(dalsegno(&format!("drill -n 2 --kill {kills} {HEAT}")), restarts);
        assert_eq!([0, 1].map(|rank| run.sandbox.processes(rank).len() as u64), [3, 3 + restarts]);
        assert_eq!(run.job_folders().len(), 0);
        run.failed(0, "the job is stopped at recovery line")
            .failed(0, "resuming from recovery line")
            .failed(0, "Verdict: recovered by going back whole.");
    }
}

#[test]
fn mpiexec_drills_a_lost_node() {
    let run =
        rod().start_by(binary("dalsegno-under-test"), Sandbox::new(), "mpiexec -n 2 -drill --kill node:1");
    has_lost(&run.finish().failed(0, "Verdict: recovered alone."), 1, &[0, 1]);
}

#[test]
fn a_node_that_the_job_lacks_is_named_before_anything_runs() {
    let cases = [
        ("-n 1 --kill node", "at least two nodes"),
        ("-n 4 --kill node:2", "numbered from 0 to 1"),
        ("-n 2 --kill node,stop", "one of node, job and stop"),
        ("-n 2 --kill node:first", "'first' is not a whole number"),
    ];
    for (options, cause) in cases {
        assert_eq!(
            dalsegno(&format!("drill {options} SCENARIO sizes")).failed(2, cause).sandbox.processes(0),
            []
        );
    }
}
