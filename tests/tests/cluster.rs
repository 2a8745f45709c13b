//! Jobs on several nodes. Each node is an agent on this machine, behind a stand-in for ssh.
//! `CLUSTER_SEEDS=FIRST-LAST` chooses the seeds.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use dalsegno_examples::mix;
use dalsegno_tests::mpi::{Builder, source};
use dalsegno_tests::running::descriptors;
use dalsegno_tests::{Finished, Sandbox, Started, await_that, binary, dalsegno, seeds};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

/// Like ssh, it passes on neither the environment nor the working folder, and its death ends nothing.
const SSH: &str = r#"host=$1; shift; note=$PWD/agents-$host; cd /
env -i PATH="$PATH" NODE="$host" sh -c "echo \$\$ >>'$note'; $*"
exit $?"#;
const HEAT: &str = "SCENARIO heat --steps 4000 --width 512 --history history";
const FARM: &str = "SCENARIO farm --tasks 300";
const PROTECTED: &str = "every node's ranks have a copy on another again";

static UNDISTURBED: LazyLock<(String, String)> = LazyLock::new(|| {
    let run = dalsegno(&format!("run -n 4 {HEAT}")).succeeded();
    (run.sorted_lines().join("\n"), run.sandbox.read("history"))
});

fn host(node: usize) -> String {
    format!("127.0.0.{}", node + 2)
}

fn cluster(nodes: usize) -> Sandbox {
    Sandbox::new()
        .with_file("ssh", SSH)
        .with_variable("DALSEGNO_SSH_COMMAND", "sh ssh")
        .with_variable("DALSEGNO_HOSTS", &(0..nodes).map(host).collect::<Vec<_>>().join(","))
}

fn agents(sandbox: &Sandbox, node: usize) -> Vec<Pid> {
    let noted = sandbox.read(&format!("agents-{}", host(node)));
    noted.lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
}

/// Only its newest agent, as an earlier one's id may be another process's by now.
fn signal_node(run: &Started, node: usize, signal: Signal) {
    kill_process(*agents(&run.sandbox, node).last().unwrap(), signal).unwrap();
}

fn await_words(run: &Started, file: &str, words: &str, times: usize) {
    await_that(&format!("{file} has '{words}'"), || {
        let ended = !run.sandbox.read("report.json").is_empty();
        let found = run.sandbox.read(file).matches(words).count() >= times;
        assert!(found || !ended, "the job ended without '{words}':\n{}", run.sandbox.read("stderr"));
        found
    });
}

fn has_ended(sandbox: &Sandbox, process: Pid) -> bool {
    let is_zombie = || sandbox.read(&format!("/proc/{}/stat", process.as_raw_nonzero())).contains(") Z ");
    is_zombie() || test_kill_process(process).is_err()
}

fn await_end(sandbox: &Sandbox, process: Pid) {
    await_that("the process is gone", || has_ended(sandbox, process));
}

fn start_heat(nodes: usize, options: &str) -> Started {
    let run = cluster(nodes).start(&format!("run -n 4 {options} {HEAT}"));
    await_words(&run, "stdout", "step   400", 1);
    run
}

#[track_caller]
fn assert_heat_is_right(run: &Finished) {
    assert_eq!((run.sorted_lines().join("\n"), run.sandbox.read("history")), *UNDISTURBED);
}

/// These nodes were lost, and their ranks alone started again.
#[track_caller]
fn assert_recovered(run: &Finished, lost: &[usize], restarts: &[u64]) {
    let report = run.json("report.json");
    assert_eq!(report["lost_nodes"], serde_json::json!(Vec::from_iter(lost.iter().copied().map(host))));
    assert_eq!([&report["whole_job_rollbacks"], &report["divergences"]], [0, 0]);
    assert_eq!(run.restarts(), restarts);
    for (rank, &restarts) in restarts.iter().enumerate() {
        assert!(run.sandbox.processes(rank).len() as u64 <= restarts + 1);
    }
}

fn went_on_from_checkpoints(run: &Finished) -> bool {
    let report = run.json("report.json");
    report["deaths"].as_array().unwrap().iter().all(|death| death["from_checkpoint"].is_u64())
}

#[test]
fn a_deterministic_exchange_over_two_nodes_waits_for_the_buddy_only_after_its_start_up() {
    // A checkpoint that falls due is a determinant, and so is a protected file's length.
    let heat = HEAT.replace("--history history", "");
    let run = cluster(2).start(&format!("run -n 4 --checkpoint-every never {heat}")).finish();
    let run = run.failed(0, "this job survives the death of a rank, the loss of a node");
    assert_eq!(run.sorted_lines().join("\n"), UNDISTURBED.0);
    assert_eq!(run.json("report.json")["ranks"][0]["transports"], serde_json::json!(["shm", "tcp"]));
    assert!(run.by_rank("buddy_waits").iter().all(|&waits| waits <= 1) && run.job_folders().is_empty());
    assert!(run.by_rank("replicated_bytes").iter().all(|&bytes| bytes > 0));
}

#[test]
fn determinants_share_round_trips_to_the_buddy() {
    let (rounds, matches) = (20, 50);
    let words = format!("run -n 2 --checkpoint-every never SCENARIO answers-batches {rounds} {matches}");
    let waits = cluster(2).start(&words).finish().succeeded().by_rank("buddy_waits");
    assert!(waits[0] > 1 && waits[0] <= rounds + 1 && waits[1] <= 1, "{waits:?}");
}

#[test]
fn a_rank_has_connections_and_state_only_for_the_peers_that_it_talks_to() {
    let sockets_and_heap = |ranks: usize| {
        let run = cluster(2).start(&format!("run -n {ranks} --transport tcp SCENARIO pairs"));
        (0..ranks).for_each(|rank| run.await_flag(&format!("paused-{rank}")));
        let count =
            descriptors(run.sandbox.processes(0)[0]).iter().filter(|it| it.starts_with("socket:")).count();
        (count, run.go_on().succeeded().sandbox.read("heap-0").parse::<usize>().unwrap())
    };
    let ((sockets, heap), (more_sockets, more_heap)) = (sockets_and_heap(2), sockets_and_heap(130));
    assert!(sockets > 0 && more_sockets == sockets);
    // A port, an incarnation and two indices for each rank, and the greeting that brought them.
    assert!(heap > 0 && more_heap < heap + 128 * 24, "{heap} and {more_heap} bytes");
}

#[test]
fn drills_pass_over_several_nodes() {
    for seed in seeds("CLUSTER_SEEDS", 1..=1) {
        for (nodes, scenario) in [(2, "heat"), (2, "farm"), (3, "choices"), (3, "collectives")] {
            let run =
                cluster(nodes).start(&format!("drill -n 4 --kills 4 --seed {seed} SCENARIO {scenario}"));
            assert_eq!(run.finish().failed(0, "drill passed").restarts().iter().sum::<u64>(), 4);
        }
    }
}

#[test]
fn arguments_environment_working_folder_and_input_arrive() {
    let script = r#"echo "$DALSEGNO_RANK $NODE [$1] [$2] [$3] [$GREETING] $(cat here) [$(cat)]""#;
    let words = ["run", "-n", "3", "--ppn", "2", "sh", "-c", script, "sh", "a  b", "'c' \"d\" $e\\", ""];
    let sandbox = cluster(2).with_variable("GREETING", "x 'y'").with_file("here", "here").with_input("typed");
    let run = sandbox.start_program(binary("dalsegno-under-test"), words).finish().succeeded();
    let line = |rank, node, input| {
        format!("{rank} {} [a  b] ['c' \"d\" $e\\] [] [x 'y'] here [{input}]", host(node))
    };
    assert_eq!(run.sorted_lines(), [line(0, 0, "typed"), line(1, 0, ""), line(2, 1, "")]);
}

#[test]
fn signals_reach_every_node_and_no_rank_outlives_the_command() {
    let script = "trap 'echo $NODE; exit 0' USR1; touch waiting-$DALSEGNO_RANK; for _ in $(seq 1200); do sleep .1; done";
    let run = cluster(2).with_file("script", script).start("run -n 2 sh script");
    ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
    run.signal(Signal::USR1);
    assert_eq!(run.finish().succeeded().sorted_lines(), [host(0), host(1)]);

    for (signal, code) in [(Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let run = cluster(2).start("run -n 2 SCENARIO waits");
        ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
        run.signal(signal);
        let Finished { code: actual, sandbox, .. } = run.finish();
        assert_eq!(actual, code);
        let processes = (0..2).flat_map(|node| [sandbox.processes(node), agents(&sandbox, node)].concat());
        processes.for_each(|process| await_end(&sandbox, process));
    }
}

#[test]
fn a_node_that_cannot_start_is_named_with_the_cause() {
    let cases = [
        ("echo 'No route to host' >&2; exit 255", "No route to host"),
        ("exit 3", "it ended with exit status: 3"),
        (r#"set -- "$1" "$(echo "$2" | sed "s/'agent' '[^']*'/agent 0.0.0-0/")""#, "the job's is 0.0.0-0"),
    ];
    for (fault, cause) in cases {
        let ssh = format!("if [ $1 = {} ]; then {fault}; fi\n{SSH}", host(1));
        let run = cluster(2).with_file("ssh", &ssh).start("run -n 2 SCENARIO sizes").finish();
        let run = run.failed(125, &format!("cannot start an agent on {}", host(1))).failed(125, cause);
        assert_eq!((run.sandbox.processes(0), run.job_folders()), (vec![], vec![]));
    }
}

#[test]
fn a_node_that_is_lost_while_the_job_starts_is_replaced_by_a_spare() {
    let ssh = format!("[ $1 = {} ] && until [ -e go ]; do sleep .01; done\n{SSH}", host(0));
    let run = cluster(3).with_file("ssh", &ssh).start(&format!("run -n 4 --spares 1 --job-dir job {HEAT}"));
    run.await_flag("job/job-lock-1");
    signal_node(&run, 1, Signal::KILL);
    // An agent that dies with a renewal unread resets its connection, and then counts as silent.
    await_words(&run, "stderr", &format!(" {} has ", host(1)), 1);
    let run = run.go_on().succeeded();
    assert_recovered(&run, &[1], &[0; 4]);
    assert_heat_is_right(&run);
}

#[test]
fn a_send_ahead_of_a_background_collectives_round_keeps_its_place_after_the_loss_of_its_node() {
    let program = Builder::Dalsegno.build(&source("faults/ahead_of_round.c"));
    let run = program.start_in(cluster(4), "run -n 3 --spares 1 --snapshots off").finish().succeeded();
    assert_recovered(&run, &[0], &[1, 0, 0]);
    assert_eq!(run.stdout, "received 7\n");
}

#[test]
fn decisions_are_traced_by_node_and_rank_only_when_asked() {
    let traced = |flags: &str| {
        let run = cluster(2).start(&format!("run -n 2 {flags} SCENARIO dies-with-message-undelivered"));
        run.finish().succeeded().stderr
    };
    let (trace, has) =
        (traced("-v"), |line: &str, words: &[&str]| words.iter().all(|word| line.contains(word)));
    let hosts = [0, 1].map(host);
    let decisions = [
        &["an agent is started", &hosts[1]][..],
        &["an incarnation has ended", &hosts[0], "rank=0", "Killed(9)"],
        &["a rank has ended", "rank=0", "Restart"],
        &["a rank joins", &hosts[0], "incarnation=1", "Checkpoint"],
    ];
    decisions.into_iter().for_each(|words| assert!(trace.lines().any(|line| has(line, words)), "{words:?}"));
    assert!(!traced("").contains("dalsegno_recovery") && !trace.contains("input="));
}

#[test]
fn a_lost_nodes_ranks_go_on_from_their_checkpoints_on_a_spare_or_a_survivor() {
    for (nodes, spares, lost, heir, restarts) in [(3, 1, 0, 2, [1, 1, 0, 0]), (2, 0, 1, 0, [0, 0, 1, 1])] {
        let run = start_heat(nodes, &format!("--spares {spares}"));
        signal_node(&run, lost, Signal::KILL);
        let run = run.finish().failed(0, &format!("move to {}", host(heir)));
        assert_recovered(&run, &[lost], &restarts);
        assert!(went_on_from_checkpoints(&run));
        assert_heat_is_right(&run);
    }
}

#[test]
fn ranks_without_checkpoints_start_from_the_beginning_and_alone() {
    let run = cluster(3).start("run -n 2 --spares 1 SCENARIO waits");
    ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
    std::fs::remove_file(run.sandbox.path("waiting-1")).unwrap();
    signal_node(&run, 1, Signal::KILL);
    run.await_flag("waiting-1");
    run.signal(Signal::TERM);
    assert_recovered(&run.finish().failed(143, "ranks 1 to 1 move"), &[1], &[0, 1]);
}

#[test]
fn wildcard_matches_outlive_their_node() {
    let undisturbed = dalsegno(&format!("run -n 4 {FARM}")).succeeded().stdout;
    for (lost, restarts) in [(0, [1, 1, 0, 0]), (1, [0, 0, 1, 1])] {
        let run = cluster(3).start(&format!("run -n 4 --spares 1 {FARM}"));
        await_words(&run, "stdout", "task   60", 1);
        signal_node(&run, lost, Signal::KILL);
        let run = run.finish().succeeded();
        assert_recovered(&run, &[lost], &restarts);
        assert_eq!(run.stdout, undisturbed);
        assert!(run.by_rank("buddy_waits")[0] > 0);
    }
}

#[test]
fn a_rank_that_has_moved_is_replayed_alone_from_the_logs_of_all_nodes() {
    let run = cluster(3).start(&format!("run -n 4 --spares 1 --job-dir job --keep-all {FARM}"));
    await_words(&run, "stdout", "task   60", 1);
    signal_node(&run, 0, Signal::KILL);
    let run = run.finish().succeeded();
    assert_recovered(&run, &[0], &[1, 1, 0, 0]);
    let look = |words: &str| dalsegno(&format!("{words} {}", run.sandbox.path("job").display()));
    assert_eq!(look("status --json").succeeded().json("stdout")["ranks"][0]["node"], host(2));
    look("log verify").succeeded();
    let replay = look("replay --rank 0").failed(0, "as it did in the job");
    assert_eq!(replay.stdout.lines().last(), run.stdout.lines().last());

    std::fs::remove_dir_all(run.sandbox.path("job/catalog-1")).unwrap();
    look("replay --rank 2").failed(125, "the logs of ranks 2-3 are not here");
}

/// Each loss is of a block whose buddy has moved, or that has moved itself.
#[test]
fn one_loss_after_another_is_survived_at_any_moment() {
    const LOSSES: usize = 4;
    for seed in seeds("CLUSTER_SEEDS", 1..=2) {
        let options = ["", "--transport tcp", "--log-memory 1MiB"][seed as usize % 3];
        let words = format!("run -n 5 --ppn 2 --spares {LOSSES} {options} SCENARIO runs-until-told");
        let run = cluster(3 + LOSSES).start(&words);
        await_that("the job runs", || (0..5).all(|rank| !run.sandbox.processes(rank).is_empty()));
        let (mut places, mut lost, mut restarts) = ([0, 1], Vec::new(), [0; 5]);
        for loss in 0..LOSSES {
            let draw = mix(seed << 32 | loss as u64);
            let block = (draw % 2) as usize;
            std::thread::sleep(Duration::from_micros((draw >> 8) % 200_000));
            signal_node(&run, places[block], Signal::KILL);
            lost.push(std::mem::replace(&mut places[block], 3 + loss));
            restarts[2 * block..][..2].iter_mut().for_each(|count| *count += 1);
            await_words(&run, "stderr", PROTECTED, loss + 1);
        }
        std::fs::write(run.sandbox.path("stop"), "").unwrap();
        assert_recovered(&run.finish().succeeded(), &lost, &restarts);
    }
}

/// The second loss may come before the first is made good, and then the whole job goes back.
#[test]
fn losses_in_quick_succession_end_with_the_right_result() {
    let farm = dalsegno(&format!("run -n 4 {FARM}")).succeeded().stdout;
    for seed in seeds("CLUSTER_SEEDS", 1..=2) {
        let (draw, is_heat) = (mix(seed), seed % 2 == 0);
        let (program, under_way) = if is_heat { (HEAT, "step   400") } else { (FARM, "task   20") };
        let spares = (draw >> 4) as usize % 3;
        let run =
            cluster(4 + spares).start(&format!("run -n 4 --spares {spares} --shared-dir shared {program}"));
        await_words(&run, "stdout", under_way, 1);
        let first = draw as usize % 4;
        let victims =
            [first, (first + 1 + (draw >> 16) as usize % 3) % 4].map(|node| agents(&run.sandbox, node)[0]);
        kill_process(victims[0], Signal::KILL).unwrap();
        std::thread::sleep(Duration::from_micros((draw >> 32) % 60_000));
        kill_process(victims[1], Signal::KILL).unwrap();
        let run = run.finish().succeeded();
        let report = run.json("report.json");
        assert!(report["divergences"] == 0 && report["lost_nodes"][0].is_string(), "seed {seed}");
        if is_heat {
            assert_heat_is_right(&run);
        } else {
            assert_eq!(run.stdout, farm, "seed {seed}");
        }
    }
}

/// The messages are in no log but the replica's, and then the new replica's, when they are asked for.
#[test]
fn hard_schedule_03_undelivered_messages_outlive_their_node_their_receiver_and_the_buddy() {
    // The sender's death of its own is the sign that its checkpoint is taken, and the receiver waits for a flag.
    let wrapper = r#"[ $DALSEGNO_RANK = 1 ] && { echo $$ >>receivers; until [ -e go ]; do sleep .01; done; }
exec "$@""#;
    let run = cluster(5)
        .with_file("wrapper", wrapper)
        .start("run -n 2 --spares 3 --job-dir job sh wrapper SCENARIO dies-with-message-undelivered");
    run.await_flag("restarted");
    await_that("the buddy has the checkpoint", || {
        let entries = |dir| std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let replicas =
            entries(run.sandbox.path("job")).filter(|dir| dir.to_string_lossy().contains("replica-0"));
        replicas.flat_map(entries).any(|file| file.to_string_lossy().contains("checkpoint"))
    });
    signal_node(&run, 0, Signal::KILL);
    await_words(&run, "stderr", PROTECTED, 1);
    let receiver = Pid::from_raw(run.sandbox.read("receivers").trim().parse().unwrap()).unwrap();
    kill_process(receiver, Signal::KILL).unwrap();
    await_words(&run, "receivers", "\n", 2);
    for (loss, node) in [(2, 1), (3, 2)] {
        signal_node(&run, node, Signal::KILL);
        await_words(&run, "stderr", PROTECTED, loss);
    }
    std::fs::write(run.sandbox.path("go"), "").unwrap();
    assert_recovered(&run.finish().succeeded(), &[0, 1, 2], &[3, 2]);
}

/// Continues a stopped process even if the test fails, so that it can end.
struct Stopped(Pid);

impl Stopped {
    fn new(process: Pid) -> Self {
        kill_process(process, Signal::STOP).unwrap();
        Self(process)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

fn lose_with_buddy(run: &Started, node: usize, buddy: usize) {
    // The buddy must not hand its replica over between the two kills.
    let _buddy = Stopped::new(*agents(&run.sandbox, buddy).last().unwrap());
    [node, buddy].into_iter().for_each(|node| signal_node(run, node, Signal::KILL));
}

#[test]
fn hard_schedule_18_a_node_that_is_cut_off_and_replaced_comes_back() {
    let run = start_heat(3, "--spares 1 --lease 2s");
    let (agent, ranks) = (agents(&run.sandbox, 1)[0], [2, 3].map(|rank| run.sandbox.processes(rank)[0]));
    let node = [ranks[0], ranks[1], agent].map(Stopped::new);
    await_words(&run, "stderr", "is back after", 2);
    drop(node);
    ranks.into_iter().chain([agent]).for_each(|process| await_end(&run.sandbox, process));
    let run = run.finish().failed(0, &format!("the node {} has fallen silent", host(1)));
    assert_recovered(&run, &[1], &[0, 0, 1, 1]);
    assert_heat_is_right(&run);
}

#[test]
fn the_ranks_of_a_stopped_agent_end_with_its_lease() {
    let run = cluster(3).start("run -n 2 --spares 1 --lease 2s SCENARIO waits");
    ["waiting-0", "waiting-1"].into_iter().for_each(|flag| run.await_flag(flag));
    let _agent = Stopped::new(agents(&run.sandbox, 1)[0]);
    await_end(&run.sandbox, run.sandbox.processes(1)[0]);
    await_words(&run, "starts-1", "\n", 2);
    run.signal(Signal::TERM);
    assert_recovered(&run.finish().failed(143, "ranks 1 to 1 move"), &[1], &[0, 1]);
}

#[test]
fn losing_a_node_with_its_buddy_goes_back_to_a_shared_line_or_stops() {
    for (options, folder) in [("--shared-dir shared", "shared"), ("", "job")] {
        let run = start_heat(4, &format!("--spares 2 --job-dir job {options}"));
        run.await_line(folder);
        lose_with_buddy(&run, 0, 1);
        let run = run.finish();
        if options.is_empty() {
            run.failed(125, "with --shared-dir the job could have gone back");
        } else {
            let run = run.failed(0, "the whole job goes back to recovery line");
            assert_eq!(run.json("report.json")["whole_job_rollbacks"], 1);
            assert_heat_is_right(&run);
        }
    }
}

#[test]
fn a_stopped_job_resumes_on_other_nodes() {
    let run = start_heat(2, "--job-dir job --shared-dir shared --stop-signal USR1");
    run.signal(Signal::USR1);
    let stopped = run.finish().failed(75, "the job is stopped at recovery line");
    std::fs::remove_dir_all(stopped.sandbox.path("job")).unwrap();
    let run = stopped.sandbox.start("resume --hosts 127.0.0.[4-6] shared").finish().succeeded();
    assert_eq!([0, 1, 2, 3, 4].map(|node| agents(&run.sandbox, node).len()), [1; 5]);
    let printed: BTreeSet<_> = stopped.stdout.lines().chain(run.stdout.lines()).collect();
    assert_eq!((Vec::from_iter(printed).join("\n"), run.sandbox.read("history")), *UNDISTURBED);
}

/// Starts `resumed.c`, and returns with its last rank's process once that waits in step 5.
fn start_ring(sandbox: Sandbox, words: &str) -> (Started, Pid) {
    let run = Builder::Dalsegno.build(&source("faults/resumed.c")).with_words("2 8").start_in(sandbox, words);
    await_words(&run, "waiters", "\n", 1);
    let waiter = Pid::from_raw(run.sandbox.read("waiters").trim().parse().unwrap()).unwrap();
    (run, waiter)
}

fn let_ring_end(run: Started) -> Finished {
    let run = run.go_on().succeeded();
    assert_eq!(run.sandbox.read("steps"), "123456789");
    run
}

#[test]
fn a_rank_that_a_wrapper_has_put_in_another_group_dies_with_its_agent() {
    let script = "timeout 100 \"$@\" & echo $! >>wrappers/$DALSEGNO_RANK; wait $!";
    let sandbox = cluster(3).with_file("wrapper", script).with_file("wrappers/1", "");
    let wrappers = sandbox.path("wrappers").display().to_string();
    let sandbox = sandbox.with_variable("DALSEGNO_UNRECORDED", &wrappers);
    let (run, waiter) = start_ring(sandbox, "run -n 2 --spares 1 --snapshots off sh wrapper");
    signal_node(&run, 1, Signal::KILL);
    await_end(&run.sandbox, waiter);
    let wrapper = run.sandbox.read("wrappers/1").lines().next().unwrap().parse().unwrap();
    await_end(&run.sandbox, Pid::from_raw(wrapper).unwrap());
    assert_recovered(&let_ring_end(run), &[1], &[0, 1]);
}

#[test]
fn resume_starts_no_rank_while_an_earlier_node_may_hold_its_lease() {
    let (run, waiter) = start_ring(cluster(2), "run -n 2 --lease 3s --job-dir job --shared-dir shared");
    run.await_line("shared");
    let _unaware = Stopped::new(agents(&run.sandbox, 1)[0]);
    run.signal(Signal::KILL);
    let run = run.finish().sandbox.start("resume --hosts 127.0.0.[4-5] --job-dir elsewhere shared");
    await_words(&run, "waiters", "\n", 2);
    assert!(has_ended(&run.sandbox, waiter));
    let_ring_end(run);
}

#[test]
fn a_resumed_job_replaces_a_host_that_is_still_down_and_goes_back_to_its_shared_folder() {
    let (run, _) = start_ring(cluster(5), "run -n 2 --spares 3 --lease 1s --shared-dir shared");
    run.await_line("shared");
    run.signal(Signal::TERM);
    let ssh = format!("[ $1 = {} ] && exit 255\n{SSH}", host(0));
    let run = run.finish().sandbox.with_file("ssh", &ssh);
    std::fs::remove_file(run.path("report.json")).unwrap();
    let run = run.start("resume --lease 5s shared");
    await_words(&run, "waiters", "\n", 2);
    lose_with_buddy(&run, 2, 1);
    let run = let_ring_end(run).failed(0, &format!("cannot start an agent on {}", host(0)));
    assert_eq!(run.json("report.json")["whole_job_rollbacks"], 1);
}

#[test]
fn the_stop_signal_holds_when_the_whole_job_goes_back() {
    let (run, _) = start_ring(cluster(4), "run -n 2 --spares 2 --shared-dir shared --stop-signal USR1");
    run.await_line("shared");
    run.signal(Signal::USR1);
    await_words(&run, "stderr", "stopping at the next recovery line", 1);
    lose_with_buddy(&run, 0, 1);
    let stopped = run.finish().failed(75, "goes back when it is resumed");
    let_ring_end(stopped.sandbox.start("resume --hosts 127.0.0.[4-5] --spares 0 shared"));
}

#[test]
fn clock_readings_from_before_the_join_follow_a_rank_to_another_node_and_into_a_line() {
    let program = Builder::Dalsegno.build(&source("faults/early_clocks.c"));
    let run = program.start_in(cluster(3), "run -n 2 --spares 1 --job-dir job --stop-signal USR1");
    run.await_line("job");
    signal_node(&run, 1, Signal::KILL);
    await_words(&run, "stderr", "rank 1 is back", 1);
    run.signal(Signal::USR1);
    let stopped = run.finish().failed(75, "the job is stopped at recovery line");
    assert_recovered(&stopped, &[1], &[0, 1]);
    std::fs::remove_file(stopped.sandbox.path("report.json")).unwrap();
    let run = stopped.sandbox.start("resume job");
    await_words(&run, "stderr", "this job survives", 1);
    run.signal(Signal::USR1);
    let report = run.finish().failed(75, "the job is stopped at recovery line").json("report.json");
    assert_eq!([&report["whole_job_rollbacks"], &report["divergences"]], [0, 0]);
}

#[test]
fn a_clock_that_stood_still_for_the_output_does_so_on_the_next_node() {
    let program = Builder::Dalsegno.build(&source("faults/clocks.c")).with("prints_until_the_clock_moves");
    let run = program.start_in(cluster(3).with_file("await-loss", ""), "run -n 2 --spares 1");
    await_words(&run, "stdout", "total", 1);
    signal_node(&run, 1, Signal::KILL);
    let run = run.finish().succeeded();
    assert_recovered(&run, &[1], &[0, 1]);
    let items = run.stdout.matches("item").count();
    for word in ["total", "still"] {
        assert!(run.stdout.contains(&format!("{word} {items}\n")), "{}", run.stdout);
    }
}

fn await_stopped_rank(run: &Started, name: &str) {
    await_that("rank 0 has stopped", || {
        assert!(run.sandbox.read("report.json").is_empty(), "the job ended, and rank 0 never stopped");
        let is_stopped = |pid| dalsegno_tests::running::about(pid, "stat").contains(") T ");
        run.sandbox.processes_named(name).into_iter().any(is_stopped)
    });
}

/// Loses the node of rank 0 while that stands at a call. Returns what the calls have left, and the rollbacks.
fn lose_a_node_at(moment: &str, call: &str) -> (Vec<String>, u64) {
    let program = Builder::Dalsegno.build(&source("journal/once.c"));
    let sandbox = cluster(3).with_file("out", "-1\n").with_variable(moment, &format!("0:{call}:stop"));
    let run = program.start_in(sandbox, "run -n 2 --spares 1");
    await_stopped_rank(&run, "once-c");
    signal_node(&run, 0, Signal::KILL);
    let run = run.finish().succeeded();
    if run.rollbacks() == 0 {
        assert_recovered(&run, &[0], &[1, 0]);
    }
    let of_steps = |name| (0..6).map(|step| run.sandbox.read(&format!("step.{step}/{name}"))).collect();
    (
        vec![run.sandbox.read("log"), of_steps("alias"), of_steps("old"), run.sandbox.read("out")],
        run.rollbacks(),
    )
}

#[test]
fn hard_schedule_07_a_node_is_lost_between_an_effect_and_the_copy_of_its_record() {
    let steps = "0\n1\n2\n3\n4\n5\n";
    let expected = [steps, steps, "-1\n0\n1\n2\n3\n4\n", "5\n"].map(String::from).to_vec();
    // With whether the files show, before the call and after it, that it is not made or is the rank's own.
    let calls = [
        ("rename:3", [true, false]),
        ("rename:4", [true, false]),
        ("append:3", [true, true]),
        ("create:3", [false, false]),
        ("mkdir:3", [false, false]),
        ("unlink:3", [true, false]),
    ];
    for (call, is_clear) in calls {
        for (moment, is_clear) in ["_DALSEGNO_DIE_BEFORE", "_DALSEGNO_DIE_AFTER"].into_iter().zip(is_clear) {
            assert_eq!(
                lose_a_node_at(moment, call),
                (expected.clone(), u64::from(!is_clear)),
                "{moment} {call}"
            );
        }
    }
}

#[test]
fn a_claim_in_which_a_node_is_lost_has_one_winner() {
    let program = Builder::Dalsegno.build(&source("journal/claims.c"));
    for moment in ["_DALSEGNO_DIE_BEFORE", "_DALSEGNO_DIE_AFTER"] {
        for call in ["unlink", "rename", "mkdir", "link", "symlink", "create"] {
            let sandbox = cluster(3).with_file("stop", "").with_variable("WAIT", "1");
            let flags = sandbox.path("flags");
            std::fs::create_dir(&flags).unwrap();
            let sandbox = sandbox
                .with_variable("FLAGS", flags.to_str().unwrap())
                .with_variable(moment, &format!("0:{call}:1:stop"));
            let run = program.clone().with(call).start_in(sandbox, "run -n 2 --spares 1 --unrecorded flags");
            await_stopped_rank(&run, "claims-c");
            run.sandbox.raise("flags/go");
            run.await_flag("flags/tried.1");
            signal_node(&run, 0, Signal::KILL);
            let run = run.finish().failed(0, "that call's result is lost");
            assert_eq!((&*run.stdout, run.rollbacks()), ("done\n", 1), "{moment} {call}");
        }
    }
}

#[test]
fn a_damaged_checkpoint_is_not_given_to_a_new_buddy() {
    let run = cluster(4).paused_ledger("--ppn 2 --spares 2 --shared-dir shared", "2 false");
    let files = std::fs::read_dir(run.sandbox.path("job/rank-0")).unwrap().map(|entry| entry.unwrap().path());
    let newest = files.filter(|path| path.to_string_lossy().contains("checkpoint")).max().unwrap();
    dalsegno_tests::running::flip_a_bit(&newest);
    signal_node(&run, 1, Signal::KILL);
    await_words(&run, "stderr", "a checkpoint of rank 0 is damaged", 1);
    await_words(&run, "stderr", PROTECTED, 1);
    signal_node(&run, 0, Signal::KILL);
    await_words(&run, "stderr", "ranks 0 to 1 move", 1);
    let run = run.go_on().succeeded().with_whole_ledger();
    assert!(!run.stderr.contains("does not match its checksum"));
}

#[test]
fn hard_schedule_19_a_snapshot_with_fragments_in_flight_is_restored_on_another_node() {
    let program = Builder::Dalsegno.build(&source("faults/in_flight.c"));
    for (seed, options) in seeds("CLUSTER_SEEDS", 1..=4).zip(["", "--pipeline off"].into_iter().cycle()) {
        let words = format!("run -n 2 --spares 1 --checkpoint-every 100ms --job-dir job {options}");
        let run = program.start_in(cluster(3), &words);
        await_that("a line is sealed", || run.sandbox.newest_line().is_some_and(|line| line.progress() > 40));
        std::thread::sleep(Duration::from_millis(mix(seed) % 300));
        let node = (seed / 2 % 2) as usize;
        signal_node(&run, node, Signal::KILL);
        await_words(&run, "stderr", "restarted from its snapshot", 1);
        run.sandbox.raise("hurry");
        let run = run.finish().succeeded();
        assert_recovered(&run, &[node], &[1 - node as u64, node as u64]);
        assert!(run.stdout.contains("done"));
    }
}

#[test]
fn hard_schedule_23_a_rank_sends_something_else_in_place_of_its_very_last_messages() {
    let program = Builder::Dalsegno.build(&source("faults/last_words.c"));
    let ways = [
        ("bytes", "one with other bytes"),
        ("large", "one with other bytes"),
        ("many", "one with other bytes"),
        ("tag", "another length, tag or context"),
        ("fewer", "made a finalize where it had made a send to rank 1"),
        ("same", ""),
        ("unread", ""),
    ];
    for (way, words) in ways {
        let run =
            program.clone().with(way).start_in(cluster(3), "run -n 2 --spares 1 --checkpoint-every never");
        run.await_flag(if way == "unread" || way == "many" { "sent" } else { "received" });
        // A sender that nothing holds up gets beyond what its receiver keeps.
        std::thread::sleep(Duration::from_millis(if way == "many" { 500 } else { 0 }));
        signal_node(&run, 0, Signal::KILL);
        if way == "unread" {
            await_that("the rank has moved", || run.sandbox.processes(0).len() == 2);
        }
        let run = run.go_on().failed(0, words);
        assert!(
            matches!(run.sorted_lines()[..], [sent, received] if sent == received),
            "{way}: {}",
            run.stdout
        );
        assert_eq!(run.rollbacks(), u64::from(!words.is_empty()), "{way}");
    }
}
