//! Kills from outside, at random moments. The programs wait for the test before each round and before their
//! end, so every kill lands however fast or slow the machine is.

use std::time::{Duration, Instant};

use dalsegno_examples::mix;
use dalsegno_tests::mpi::{Program, from_python_environment, recovered, source};
use dalsegno_tests::running::is_alive;
use dalsegno_tests::{Finished, Started, await_that, binary, seeds};
use rustix::process::{Signal, kill_process};

use crate::case::{SMALL_LOG, assert_same, await_in, program, sandbox};
use crate::processes::process_of;

struct Rounds {
    /// Takes the number of rounds as its last argument.
    program: Program,
    rounds: usize,
    ranks: usize,
    /// So many of the first ranks may be killed.
    victims: usize,
    transport: &'static str,
    options: &'static str,
}

impl Rounds {
    /// `play` opens the round.
    fn run(&self, mut play: impl FnMut(&Started, usize)) -> Finished {
        let (run, rounds) = (self.start(""), self.rounds);
        for round in 0..rounds {
            self.await_round(&run, round);
            play(&run, round);
        }
        open(&run, rounds);
        run.finish()
    }

    fn start(&self, more: &str) -> Started {
        let Self { rounds, ranks, transport, options, .. } = *self;
        // A line that cannot be replayed up to its cut costs a second rollback.
        let most = 2 * rounds;
        let words = format!("run -n {ranks} --transport {transport} --max-restarts {most} {options} {more}");
        self.program.clone().with(rounds.to_string()).start_in(sandbox().keeping_output(), &words)
    }

    fn await_round(&self, run: &Started, round: usize) {
        let has_reached = |rank| run.sandbox.path(format!("flags/reached-{round}-{rank}")).exists();
        await_in(run, &format!("round {round}"), || (0..self.ranks).all(has_reached));
    }

    /// Also returns how long each round has taken.
    fn undisturbed(&self) -> (Finished, Vec<Duration>) {
        let mut lengths: Vec<Duration> = Vec::new();
        let expected = self.run(|run, round| {
            let began = Instant::now();
            open(run, round);
            self.await_round(run, round + 1);
            lengths.push(began.elapsed());
        });
        (recovered(expected, 0), lengths)
    }

    /// In each round the agent is killed, or the launcher is and the job is resumed, perhaps with a death while files
    /// are put back. Returns how many deaths of that kind there were.
    fn go_back(&self, seed: u64) -> usize {
        let ((expected, lengths), mut run, mut interrupted) =
            (self.undisturbed(), self.start("--job-dir job"), 0);
        for (round, length) in lengths.into_iter().enumerate() {
            self.await_round(&run, round);
            await_in(&run, "the job was described", || run.sandbox.path("job/job-description").exists());
            let draw = mix(seed << 32 | round as u64);
            open(&run, round);
            std::thread::sleep(length * (draw >> 54) as u32 / 1024);
            if draw.is_multiple_of(3) {
                // A rollback may be replacing the agent just now.
                let mut agent = None;
                await_in(&run, "an agent was killed", || {
                    agent = run.find_agent().filter(|&agent| kill_process(agent, Signal::KILL).is_ok());
                    agent.is_some()
                });
                await_that("the agent is gone", || !agent.is_some_and(is_alive));
                continue;
            }
            let (sandbox, command) =
                (run.kill_launcher(), binary("dalsegno-under-test").display().to_string());
            let dying =
                (draw % 3 == 1).then(|| format!("_DALSEGNO_DIE_PUTTING_BACK={}", 1 + (draw >> 8) % 6));
            run = sandbox
                .start_program("env", dying.iter().cloned().chain([command, "resume".into(), "job".into()]));
            if dying.is_some() {
                await_that("it has died or gone on", || {
                    !is_alive(run.launcher()) || !run.sandbox.processes_named("seeded-c").is_empty()
                });
                interrupted += usize::from(!is_alive(run.launcher()));
                run = run.kill_launcher().start("resume job");
            }
        }
        open(&run, self.rounds);
        assert_same(&run.finish().succeeded(), &expected);
        interrupted
    }

    /// Kills a rank in each round, within the time that the round takes undisturbed. Returns the deaths.
    fn survive(&self, seed: u64) -> Vec<serde_json::Value> {
        let (expected, lengths) = self.undisturbed();
        let name = self.program.path().file_name().unwrap().to_str().unwrap();
        let mut kills = vec![0; self.ranks];
        let killed = self.run(|run, round| {
            let draw = mix(seed << 32 | round as u64);
            let victim = draw as usize % self.victims;
            let process = process_of(run, name, victim);
            open(run, round);
            std::thread::sleep(lengths[round] * (draw >> 54) as u32 / 1024);
            let landed = kill_process(process, Signal::KILL).is_ok();
            assert!(landed, "rank {victim} was gone before its kill:\n{}", run.sandbox.read("stderr"));
            await_in(run, "the rank died", || !is_alive(process));
            kills[victim] += 1;
        });
        let killed = recovered(killed, self.rounds as u64);
        assert_eq!(killed.restarts(), kills);
        assert_same(&killed, &expected);
        killed.json("report.json")["deaths"].as_array().unwrap().clone()
    }
}

fn open(run: &Started, round: usize) {
    run.sandbox.raise(&format!("flags/open-{round}"));
}

#[test]
fn random_programs_of_file_calls_end_the_same() {
    for seed in seeds("JOURNAL_SEEDS", 1..=18) {
        println!("seed {seed}");
        let program = program("seeded.c").with(seed.to_string());
        let transport = if seed % 4 == 0 { "tcp" } else { "shm" };
        let deaths =
            Rounds { program, rounds: 6, ranks: 3, victims: 3, transport, options: SMALL_LOG }.survive(seed);
        assert!(seed % 3 != 1 || deaths.iter().any(|death| death["from_snapshot"].is_u64()));
    }
}

#[test]
fn random_programs_end_the_same_after_rollbacks_and_resumes() {
    let (seeds, mut interrupted) = (seeds("JOURNAL_SEEDS", 1..=12), 0);
    for seed in seeds.clone() {
        println!("seed {seed}");
        let program = program("seeded.c").with(seed.to_string());
        interrupted +=
            Rounds { program, rounds: 6, ranks: 3, victims: 0, transport: "shm", options: SMALL_LOG }
                .go_back(seed);
    }
    assert!(interrupted > 0 || seeds.count() < 12);
}

fn survives_fifty_kills(store: &str, options: &'static str) {
    let python = Program::new(from_python_environment("hdf5", "python"));
    let program = python.with(source("journal/stores.py")).with(store);
    let deaths = Rounds { program, rounds: 50, ranks: 2, victims: 1, transport: "shm", options }.survive(1);
    // One that dies again before it has joined is from nowhere.
    let from_snapshots = deaths.iter().filter(|death| death["from_snapshot"].is_u64()).count();
    assert!(if options == SMALL_LOG { from_snapshots > 25 } else { from_snapshots == 0 });
}

#[test]
fn sqlite_survives_fifty_kills() {
    [SMALL_LOG, "--snapshots off"].into_iter().for_each(|options| survives_fifty_kills("sqlite", options));
}

#[test]
fn hdf5_survives_fifty_kills() {
    [SMALL_LOG, "--snapshots off"].into_iter().for_each(|options| survives_fifty_kills("hdf5", options));
}
