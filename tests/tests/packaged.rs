//! Programs that others built, unchanged: LAMMPS, mpi4py, NetPIPE and ScaLAPACK's tests.
//! `DRILL_SEEDS=FIRST-LAST` chooses the seeds.

use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use dalsegno_examples::mix;
use dalsegno_tests::mpi::{
    Program, beside, from_python_environment, output_of, recovered, source, system_library,
};
use dalsegno_tests::running::about;
use dalsegno_tests::{Finished, Sandbox, Started, TRANSPORTS, await_that};
use rustix::process::{Pid, Signal, kill_process};

const THERMO_LINE: &str = r"^\s*\d+(\s+\S+){4}\s*$";
/// MPICH's. The last digits depend on the order of reductions.
const LAST_OF_LJ: [f64; 5] =
    [200.0, 0.763201025275446, -5.76812596049623, -4.62464942436305, 0.187851692317001];

fn seeds() -> RangeInclusive<u64> {
    dalsegno_tests::seeds("DRILL_SEEDS", 1..=2)
}

fn drills() -> impl Iterator<Item = String> {
    seeds().flat_map(|seed| {
        TRANSPORTS.map(|kind| format!("drill -n 4 --kills 3 --seed {seed} --transport {kind}"))
    })
}

fn lammps(input: impl AsRef<Path>) -> Program {
    Program::new(from_python_environment("packaged", "lmp")).with("-in").with(input.as_ref())
}

fn thermo(output: &str) -> Vec<Vec<f64>> {
    let numbers =
        |line: &str| line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<_>>>();
    output.lines().filter_map(numbers).filter(|numbers| numbers.len() == 5).collect()
}

#[track_caller]
fn ends_near(run: &Finished, expected: &[f64], tolerance: f64) {
    let lines = thermo(&run.stdout);
    assert_eq!(lines.len(), 5);
    assert!(
        lines[4].iter().zip(expected).all(|(found, expected)| (found - expected).abs() < tolerance),
        "{lines:?}"
    );
}

/// Waits for LAMMPS itself, behind its Python wrapper. Only this test's job works in this folder.
fn process_of(rank: u64, sandbox: &Sandbox) -> Pid {
    let variable = format!("DALSEGNO_RANK={rank}");
    let mut found = Vec::new();
    await_that("the rank is the only one of its name", || {
        found = sandbox.processes_named("lmp");
        found.retain(|&process| {
            let program = std::fs::read_link(format!("/proc/{}/exe", process.as_raw_pid()));
            program.is_ok_and(|program| program.ends_with("lmp"))
                && about(process, "environ").split('\0').any(|set| set == variable)
        });
        found.len() == 1
    });
    found[0]
}

enum Moment {
    /// From the start of LAMMPS, which is before it joins.
    After(Duration),
    /// Once it has sent its timings round.
    AtTheEnd,
}

/// The job is held at its end, so the kill always lands.
fn killed_from_outside(input: &str, transport: &str, rank: u64, moment: Moment) -> Finished {
    // Rank 0 reads the gate for all. It starts no child, which would take the whole job back.
    let hold = "echo none\nprint ended file ended screen no\nlabel hold\nvariable open delete\nvariable open file gate\n\
        if \"${open} == 0\" then \"jump SELF hold\"";
    let sandbox = beside(input).with_file("held", &format!("include {input}\n{hold}\nprint done\n"));
    let sandbox = sandbox.with_file("gate", "0\n").with_file("open", "1\n");
    let job = lammps("held").start_in(sandbox, &format!("run -n 4 --transport {transport}"));
    let victim = process_of(rank, &job.sandbox);
    match moment {
        Moment::After(delay) => std::thread::sleep(delay),
        Moment::AtTheEnd => job.await_flag("ended"),
    }
    kill_process(victim, Signal::KILL).unwrap();
    std::fs::rename(job.sandbox.path("open"), job.sandbox.path("gate")).unwrap();
    let run = recovered(job.finish(), 1);
    assert_eq!(run.restarts()[rank as usize], 1);
    run
}

/// Returns an undisturbed run, and for each seed one with each rank killed.
fn runs_with_kills(input: &str) -> (Finished, impl Iterator<Item = Finished>) {
    let program = lammps(input);
    let began = Instant::now();
    let undisturbed = recovered(program.start_in(beside(input), "run -n 4").finish(), 0);
    let length = began.elapsed();
    let kills = seeds().flat_map(|seed| (0..4).map(move |rank| (seed, rank))).map(move |(seed, rank)| {
        let moment = match (seed + rank) % 4 {
            0 => Moment::After(Duration::ZERO),
            1 => Moment::AtTheEnd,
            _ => Moment::After(length.mul_f64((mix(seed * 4 + rank) % 600) as f64 / 1000.0)),
        };
        killed_from_outside(input, TRANSPORTS[seed as usize % 2], rank, moment)
    });
    (undisturbed, kills)
}

#[test]
fn lammps_killed_from_outside_prints_the_same_thermo_lines() {
    let (undisturbed, kills) = runs_with_kills("in.lj");
    ends_near(&undisturbed, &LAST_OF_LJ, 1e-12);
    for run in kills {
        assert_eq!(thermo(&run.stdout), thermo(&undisturbed.stdout));
        assert_eq!(thermo(&run.sandbox.read("log.lammps")), thermo(&undisturbed.stdout));
    }
}

#[test]
fn lammps_with_wildcards_and_wait_any_does_not_diverge() {
    let (undisturbed, kills) = runs_with_kills("in.tiled");
    kills.chain([undisturbed]).for_each(|run| ends_near(&run, &LAST_OF_LJ, 1e-8));
}

#[test]
fn lammps_with_a_long_range_solver_agrees_with_mpich_and_survives() {
    let program = lammps(source("packaged/in.pppm"));
    let expected = thermo(&program.under_mpich(1).succeeded().stdout);
    for drill in drills() {
        ends_near(
            &recovered(program.under(&format!("{drill} --compare {THERMO_LINE}")), 3),
            &expected[4],
            1e-3,
        );
    }
}

#[test]
fn mpi4py_with_numpy_survives() {
    let program =
        Program::new(from_python_environment("packaged", "python")).with(source("packaged/ring.py"));
    for drill in drills() {
        assert_eq!(recovered(program.under(&drill), 3).stdout, "RESULT 4 16891672 90338005\n");
    }
}

#[test]
fn netpipe_passes_its_integrity_check() {
    for transport in TRANSPORTS {
        let program = Program::new("NPmpich2").with_words("-i -n 5 -u 65536");
        let run = program.under(&format!("run -n 2 --transport {transport}")).succeeded();
        assert_eq!((run.stdout + &run.stderr).matches("Integrity check passed").count(), 28);
    }
}

#[test]
fn scalapack_survives() {
    let program = Program::new(system_library("libmpich.so.12").with_file_name("scalapack/mpich-tests/xdlu"));
    for drill in drills() {
        // The other lines hold timings.
        let run = program.start_in(beside("LU.dat"), &format!("{drill} --compare tests")).finish();
        assert!(recovered(run, 3).stdout.contains("4 tests completed and passed residual checks."));
    }
}

#[test]
fn scalapack_for_open_mpi_survives() {
    let program = Program::new(system_library("libmpi.so.40").with_file_name("scalapack/openmpi-tests/xdlu"));
    let run = program.start_in(beside("LU.dat"), "drill -n 4 --kills 3 --seed 1 --compare tests").finish();
    assert!(recovered(run, 3).stdout.contains("4 tests completed and passed residual checks."));
}

#[test]
fn a_static_mpich_is_refused_even_stripped_and_behind_a_wrapper() {
    let workshop = Sandbox::new();
    let (built, mpich) = (workshop.path("program"), system_library("libmpich.so.12"));
    let needed = output_of(Command::new("ldd").arg(&mpich));
    let mut compiler = Command::new("mpicc.mpich");
    compiler.arg(source("loading/hello.c")).arg(mpich.with_file_name("libmpich.a")).arg("-o").arg(&built);
    output_of(compiler.arg("-Wl,--as-needed").args(needed.lines().filter_map(|line| line.split(' ').nth(2))));
    Program::new(&built).under("run -n 2").failed(2, "has another MPI linked into it");
    output_of(Command::new("strip").arg(&built));
    let run = Program::new("env").with(built).under("run -n 2");
    assert!(
        run.code != Some(0) && run.stdout.is_empty() && run.stderr.contains("rebuild it with `dalsegno cc`")
    );
}

#[test]
fn lammps_keeps_a_level_log_and_its_files_through_kills_from_snapshots() {
    let steps = 1500;
    let input = std::fs::read_to_string(source("packaged/in.lj")).unwrap();
    let before_the_run =
        input.lines().take_while(|line| !line.starts_with("run")).collect::<Vec<_>>().join("\n");
    let long = format!(
        "{before_the_run}\nthermo {}\ndump 1 all atom {} atoms.dump\ndump 2 all dcd 10 atoms.dcd\nrun {steps}\nshell sh hold\nprint done\n",
        steps / 30,
        steps / 5
    );
    // The job is held at its end, so the kills always land.
    let sandbox = || {
        Sandbox::new().with_file("long", &long).with_file("hold", "until [ -e killed ]; do sleep 0.01; done")
    };
    let start = |sandbox| lammps("long").start_in(sandbox, "run -n 2 --log-memory 8MiB --log-disk 8MiB");
    let (expected, job) = (recovered(start(sandbox().with_file("killed", "")).finish(), 0), start(sandbox()));
    for (kills, rank) in [0, 1, 0].into_iter().enumerate() {
        // The dump is the only output that is flushed as the run goes.
        await_that("the next frame is dumped", || {
            job.sandbox.read("atoms.dump").matches("ITEM: TIMESTEP").count() >= kills + 2
        });
        kill_process(process_of(rank, &job.sandbox), Signal::KILL).unwrap();
        await_that("the rank is back", || job.sandbox.read("stderr").matches("is back").count() > kills);
    }
    std::fs::write(job.sandbox.path("killed"), "").unwrap();
    let run = recovered(job.finish(), 3).failed(0, "from its snapshot");
    assert_eq!(thermo(&run.stdout), thermo(&expected.stdout));
    assert_eq!(thermo(&run.sandbox.read("log.lammps")), thermo(&expected.stdout));
    for dump in ["atoms.dump", "atoms.dcd"] {
        let [ours, theirs] = [&run, &expected].map(|run| std::fs::read(run.sandbox.path(dump)).unwrap());
        // A DCD file's heading has the time at which it was made.
        assert!(ours.len() == theirs.len() && ours[300..] == theirs[300..], "{dump} differs");
    }
    assert!(run.by_rank("logged_bytes")[0] > 2 * run.by_rank("peak_log_bytes")[0]);
}

#[test]
fn python_behind_a_shell_is_restored_from_its_snapshot() {
    let script = "from mpi4py import MPI\nimport numpy as np\nworld = MPI.COMM_WORLD\nvalues = np.arange(20000.0) + world.rank\n\
        for step in range(400):\n    world.Allreduce(MPI.IN_PLACE, values)\n    values = values % 1009 + world.rank\n    print(step, values.sum())\n";
    let sandbox = Sandbox::new().with_file("sums.py", script).with_file("wrapper", "\"$@\"\necho after $?");
    let program = Program::new("sh")
        .with("wrapper")
        .with(from_python_environment("packaged", "python"))
        .with("sums.py");
    let words = "drill -n 2 --kills 4 --seed 2 --log-memory 8MiB --log-disk 8MiB";
    recovered(program.start_in(sandbox.with_variable("OPENBLAS_NUM_THREADS", "2"), words).finish(), 4)
        .failed(0, "from its snapshot");
}

/// Both runs go on in stretches until a file names their last, so the time does not depend on the machine.
#[test]
#[ignore = "takes ten minutes; `make soak` runs it"]
fn lammps_runs_for_ten_minutes_with_a_level_log_and_a_kill_each_minute() {
    const BUDGET: u64 = 32 << 20;
    let input = std::fs::read_to_string(source("packaged/in.endless")).unwrap();
    let words = format!("run -n 2 --log-memory {BUDGET} --log-disk {BUDGET}");
    let jobs = [(); 2].map(|()| lammps("long").start_in(beside("in.lj").with_file("long", &input), &words));
    let began = Instant::now();
    for kill in 0..10 {
        std::thread::sleep(Duration::from_secs(30));
        kill_process(process_of(kill % 2, &jobs[1].sandbox), Signal::KILL).unwrap();
        std::thread::sleep(Duration::from_secs(30));
    }
    let stretches = |job: &Started| job.sandbox.read("stdout").matches("Loop time").count();
    let last = jobs.iter().map(stretches).max().unwrap() + 5;
    jobs.iter().for_each(|job| job.sandbox.raise(&format!("last-{last}")));
    // One may be far behind the other.
    for job in &jobs {
        (stretches(job)..last).for_each(|done| await_that("the job gets further", || stretches(job) > done));
    }
    let [expected, killed] = jobs.map(Started::finish);
    let (expected, killed) = (recovered(expected, 0), recovered(killed, 10));

    let (logged, peak) = (killed.by_rank("logged_bytes"), killed.by_rank("peak_log_bytes"));
    println!("{:?}, {last} stretches, {logged:?} bytes logged, at most {peak:?} held", began.elapsed());
    assert!(logged.iter().zip(peak).all(|(&logged, peak)| peak <= 2 * BUDGET && logged > 10 * peak));
    assert!(thermo(&killed.stdout).len() > 10 * last && thermo(&killed.stdout) == thermo(&expected.stdout));
    assert!(killed.sandbox.read("atoms.dump") == expected.sandbox.read("atoms.dump"));
    let untimed = |run: &Finished| -> Vec<String> {
        let is_timed =
            |line: &str| ["time", "CPU", "Performance", "|"].iter().any(|word| line.contains(word));
        run.sandbox.read("log.lammps").lines().filter(|line| !is_timed(line)).map(Into::into).collect()
    };
    assert!(untimed(&killed) == untimed(&expected), "the log files differ");
}
