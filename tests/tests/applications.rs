//! Applications from Debian and conda-forge, unchanged, on two ranks and default settings: under their own MPI,
//! undisturbed, and with each rank killed early and late. `make test-apps` runs them, and prints what a kill costs.

use std::process::Command;

use dalsegno_examples::mix;
use dalsegno_tests::mpi::{Builder, Program, beside, conda_environment, output_of, recovered, source};
use dalsegno_tests::{Finished, Sandbox};

/// Where a rank is killed early, as `--kill` names it.
const EARLY: &str = "receive:2";

struct Application<'a> {
    program: Program,
    /// `None` if it is not Debian's build for Open MPI.
    own_mpi: Option<Builder>,
    inputs: &'a dyn Fn() -> Sandbox,
    /// Where its results are, and what their lines hold. Others hold timings.
    results: (&'a str, &'a str),
    last_result: &'a str,
    /// They must be the same, byte for byte. A drill compares the others too, unless they differ in every run.
    files: &'a [&'a str],
    /// Where a rank is killed late.
    late: &'a str,
    may_go_back: bool,
    /// Its sums are taken in an order of chance, so only the digits of `last_result` count.
    rounds_by_chance: bool,
}

impl<'a> Application<'a> {
    fn of_debian(words: &str, inputs: &'a dyn Fn() -> Sandbox) -> Self {
        let (program, arguments) = words.split_once(' ').unwrap_or((words, ""));
        Self {
            program: Program::new(program).with_words(arguments),
            own_mpi: Some(Builder::OpenMpi),
            inputs,
            results: ("stdout", ""),
            last_result: "",
            files: &[],
            late: "finalize",
            may_go_back: false,
            rounds_by_chance: false,
        }
    }

    fn survives(&self) {
        let undisturbed = recovered(self.run("run -n 2"), 0);
        let expected = self.results_of(&undisturbed);
        assert!(expected.last().is_some_and(|last| last.contains(self.last_result)), "{expected:?}");
        if let Some(mpi) = self.own_mpi {
            assert_eq!(self.results_of(&self.program.natively(mpi, self.sandbox(), 2).succeeded()), expected);
        }
        for (rank, point) in [(0, EARLY), (1, EARLY), (0, self.late), (1, self.late)] {
            let run = self.killed("", rank, point);
            self.assert_same(&run, &undisturbed);
            let [with, without] =
                [&run, &undisturbed].map(|run| run.json("report.json")["elapsed_seconds"].as_f64().unwrap());
            let name = self.program.path().display();
            println!(
                "{name}: rank {rank} at {point}: {with:.2} s for {without:.2} s, {} rollbacks",
                run.rollbacks()
            );
        }
        if self.may_go_back {
            let run = self.killed("--checkpoint-every 100ms", 1, self.late);
            self.assert_same(&run, &undisturbed);
            let report = run.json("report.json");
            assert!(
                report["rollbacks"].as_array().unwrap().iter().all(|back| back["line"].as_u64() > Some(1)),
                "{report}"
            );
        }
    }

    fn killed(&self, options: &str, rank: usize, point: &str) -> Finished {
        let compared = match self.results {
            ("stdout", marker) if !self.rounds_by_chance => format!("--compare {marker}"),
            _ => "--check true".into(),
        };
        let run = self.run(&format!("drill -n 2 --kill {rank}:{point} {compared} {options}"));
        assert!(run.stderr.contains(&format!("rank {rank} was killed")));
        if self.may_go_back && run.rollbacks() > 0 {
            assert_eq!(run.json("report.json")["exit_code"], 0);
            return run.failed(1, "the whole job went back");
        }
        let run = recovered(run, 1);
        assert_eq!(run.restarts()[rank], 1);
        run
    }

    fn assert_same(&self, run: &Finished, undisturbed: &Finished) {
        assert_eq!(self.results_of(run), self.results_of(undisturbed));
        assert_eq!(names(run), names(undisturbed));
        for file in self.files {
            let [ours, theirs] = [run, undisturbed].map(|run| std::fs::read(run.sandbox.path(file)).unwrap());
            assert!(ours == theirs, "{file} differs");
        }
    }

    fn sandbox(&self) -> Sandbox {
        (self.inputs)().with_variable("OMP_NUM_THREADS", "1")
    }

    fn run(&self, words: &str) -> Finished {
        self.program.start_in(self.sandbox(), words).finish()
    }

    fn results_of(&self, run: &Finished) -> Vec<String> {
        let (file, marker) = self.results;
        let counted = |line: &str| match line.find(self.last_result).filter(|_| self.rounds_by_chance) {
            Some(start) => line[..start + self.last_result.len()].into(),
            None => line.into(),
        };
        run.sandbox.read(file).lines().filter(|line| line.contains(marker)).map(counted).collect()
    }
}

/// What is in its working folder.
fn names(run: &Finished) -> Vec<std::ffi::OsString> {
    let mut names: Vec<_> =
        std::fs::read_dir(run.sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    names
}

#[test]
fn quantum_espresso() {
    let inputs = &|| beside("silicon.in");
    Application {
        results: ("stdout", "!"),
        last_result: "-15.81450610 Ry",
        files: &["out/si.save/charge-density.dat", "out/si.save/wfc1.dat"],
        late: "receive:25000",
        ..Application::of_debian("pw.x -in silicon.in", inputs)
    }
    .survives();
}

#[test]
fn hpcc() {
    let example = std::fs::read_to_string("/usr/share/doc/hpcc/examples/_hpccinf.txt").unwrap();
    let one_row = |line: &str| if line.ends_with(" Ps") { "1 Ps\n".into() } else { format!("{line}\n") };
    let inputs =
        &|| Sandbox::new().with_file("hpccinf.txt", &example.lines().map(one_row).collect::<String>());
    Application {
        results: ("hpccoutf.txt", "Success="),
        last_result: "Success=1",
        late: "receive:10000",
        ..Application::of_debian("hpcc", inputs)
    }
    .survives();
}

#[test]
fn lammps() {
    let inputs = &|| beside("in.dumped");
    Application {
        results: ("stdout", "energy:"),
        last_result: "2000",
        files: &["atoms.dump", "state"],
        late: "receive:8000",
        ..Application::of_debian("lmp -in in.dumped", inputs)
    }
    .survives();
}

#[test]
fn petsc() {
    let python = conda_environment("mpich=5 mpi4py petsc4py").join("bin/python");
    // OpenBLAS's kernels for AVX-512 round the last digit differently.
    let inputs = &|| beside("heat_petsc.py").with_variable("OPENBLAS_CORETYPE", "Haswell");
    Application {
        program: Program::new(python).with("heat_petsc.py"),
        own_mpi: None,
        results: ("stdout", "step"),
        last_result: "step 399 22 1.350261376193237e-44",
        late: "receive:25000",
        ..Application::of_debian("", inputs)
    }
    .survives();
}

/// It sends cycle counts.
#[test]
fn gromacs() {
    let prepared = Sandbox::new();
    output_of(Command::new(source("packaged/water-box")).current_dir(prepared.path("")));
    let inputs = &|| {
        let sandbox = Sandbox::new();
        std::fs::copy(prepared.path("topol.tpr"), sandbox.path("topol.tpr")).unwrap();
        sandbox
    };
    Application {
        results: ("confout.gro", "SOL"),
        last_result: "HW2",
        files: &["confout.gro", "traj_comp.xtc", "ener.edr"],
        late: "receive:40000",
        may_go_back: true,
        ..Application::of_debian("gmx_mpi mdrun -ntomp 1 -reprod -dlb no -nsteps 5000", inputs)
    }
    .survives();
}

/// C++, under Guile and its threads.
#[test]
fn meep() {
    let inputs = &|| beside("guide.ctl");
    Application {
        results: ("stdout", "0.0i"),
        last_result: "field 100.0 -0.117123463144074",
        late: "receive:10000",
        ..Application::of_debian("meep guide.ctl", inputs)
    }
    .survives();
}

/// C++ with OpenMP.
#[test]
fn iq_tree() {
    let inputs = &|| Sandbox::new().with_variable("OMP_WAIT_POLICY", "passive");
    let words = "iqtree2-mpi -s /usr/share/doc/iqtree/examples/example.phy -m HKY -seed 1 -T 2 -n 6 -ninit 10 -ntop 4 -pre tree";
    Application {
        results: ("stdout", "SCORE"),
        last_result: "BEST SCORE FOUND",
        files: &["tree.treefile", "tree.mldist"],
        ..Application::of_debian(words, inputs)
    }
    .survives();
}

/// C++ that polls for every message.
#[test]
fn ray() {
    let genome: String = (0..3000).map(|place| char::from(b"ACGT"[mix(place) as usize % 4])).collect();
    let read = |start| format!(">{start}\n{}\n", &genome[start..start + 100]);
    let inputs =
        &|| Sandbox::new().with_file("reads.fasta", &(0..2900).step_by(4).map(read).collect::<String>());
    Application {
        results: ("assembly/OutputNumbers.txt", "Largest"),
        last_result: "Largest: 29",
        files: &["assembly/Contigs.fasta", "assembly/Scaffolds.fasta"],
        late: "receive:20000",
        ..Application::of_debian("Ray -k 21 -s reads.fasta -o assembly", inputs)
    }
    .survives();
}

/// It compiles its input, loads the result and removes it.
#[test]
fn gerris() {
    let inputs = &|| beside("vortex.gfs");
    Application {
        results: ("norms", "Vorticity"),
        last_result: "infty:  1.256e+01",
        files: &["norms"],
        late: "receive:9000",
        ..Application::of_debian("gerris2D vortex.gfs", inputs)
    }
    .survives();
}

#[test]
fn parallel_hdf5() {
    let python = conda_environment("h5py=*=mpi_mpich*").join("bin/python");
    let inputs = &|| beside("parallel_h5.py");
    Application {
        program: Program::new(python).with("parallel_h5.py"),
        own_mpi: None,
        results: ("stdout", "sum"),
        last_result: "sum 19880300000",
        files: &["field.h5"],
        late: "receive:1000",
        ..Application::of_debian("", inputs)
    }
    .survives();
}

/// Its Global Arrays are passive one-sided calls. Debian's MPICH gets it wrong on two ranks.
#[test]
fn nwchem() {
    let inputs = &|| beside("water.nw");
    Application {
        own_mpi: None,
        results: ("stdout", "Total SCF energy"),
        rounds_by_chance: true,
        last_result: "-76.01028065",
        late: "receive:1000",
        ..Application::of_debian("nwchem.mpich water.nw", inputs)
    }
    .survives();
}
