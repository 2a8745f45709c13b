//! Running a program undisturbed and with rank 0 killed, and comparing the two. See case.h.

use dalsegno_tests::mpi::{Builder, Program, recovered, source};
use dalsegno_tests::{Finished, Sandbox, Started, await_that};

use crate::folder::Folder;

/// So small that the programs' traffic brings a snapshot.
pub const SMALL_LOG: &str = "--log-memory 4MiB --log-disk 28MiB";

/// Makes a test of each of these cases of a program.
macro_rules! survive {
    ($file:literal: $($name:ident),* $(,)?) => {
        $(#[test]
        fn $name() {
            $crate::case::Case::of($file, stringify!($name)).survives();
        })*
    };
}
pub(crate) use survive;

pub fn program(file: &str) -> Program {
    Builder::Dalsegno.build(&source("journal").join(file))
}

/// Has the files that the programs expect to find.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().with_file("out", "previous\n").with_file("parameters", "1000\n");
    let flags = sandbox.path("flags");
    std::fs::create_dir_all(&flags).unwrap();
    // A pool of threads would rule snapshots out.
    let sandbox = sandbox.with_variable("OPENBLAS_NUM_THREADS", "1");
    sandbox
        .with_variable("FLAGS", flags.to_str().unwrap())
        .with_variable("DALSEGNO_UNRECORDED", flags.to_str().unwrap())
}

/// Waits for something that the job must bring about before it ends.
pub fn await_in(run: &Started, what: &str, mut condition: impl FnMut() -> bool) {
    await_that(what, || {
        let ended = !dalsegno_tests::running::is_alive(run.launcher());
        let holds = condition();
        assert!(holds || !ended, "the job ended before {what}:\n{}", run.sandbox.read("stderr"));
        holds
    });
}

/// Where rank 0 goes on from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    Beginning,
    Snapshot,
    Checkpoint,
}

pub struct Case {
    program: Program,
    options: String,
    prepare: Box<dyn Fn(Sandbox) -> Sandbox>,
    meanwhile: Option<fn(&Started)>,
}

impl Case {
    pub fn new(program: Program) -> Self {
        Self { program, options: String::new(), prepare: Box::new(|sandbox| sandbox), meanwhile: None }
    }

    pub fn of(file: &str, words: &str) -> Self {
        Self::new(program(file).with_words(words))
    }

    pub fn with_options(self, options: &str) -> Self {
        Self { options: options.into(), ..self }
    }

    pub fn prepared(self, prepare: impl Fn(Sandbox) -> Sandbox + 'static) -> Self {
        Self { prepare: Box::new(prepare), ..self }
    }

    /// What the test does while the program waits for it.
    pub fn meanwhile(self, act: fn(&Started)) -> Self {
        Self { meanwhile: Some(act), ..self }
    }

    pub fn start(&self, sandbox: Sandbox, options: &str) -> Started {
        self.program.start_in((self.prepare)(sandbox), &format!("run -n 3 {options} {} --", self.options))
    }

    fn run(&self, sandbox: Sandbox, options: &str) -> Finished {
        let run = self.start(sandbox, options);
        if let Some(act) = self.meanwhile {
            await_in(&run, "the program paused", || run.sandbox.path("flags/paused").exists());
            act(&run);
        }
        run.sandbox.raise("flags/go");
        run.finish()
    }

    #[track_caller]
    pub fn undisturbed(&self) -> Finished {
        recovered(self.run(sandbox(), ""), 0)
    }

    /// Asserts only that the kill fired.
    #[track_caller]
    pub fn killed(&self, restart: Restart) -> Finished {
        let sandbox = sandbox().with_variable("DIE", "1");
        let run = match restart {
            Restart::Beginning => self.run(sandbox, "--snapshots off"),
            Restart::Snapshot => self.run(sandbox.with_variable("TRAFFIC", "1"), SMALL_LOG),
            Restart::Checkpoint => self.run(sandbox, ""),
        };
        assert!(run.sandbox.path("flags/died").exists(), "the kill did not fire");
        run
    }

    /// Asserts that rank 0 alone went back, once and that far.
    #[track_caller]
    pub fn replayed(&self, restart: Restart) -> Finished {
        let run = recovered(self.killed(restart), 1);
        let death = &run.json("report.json")["deaths"][0];
        let from = match (death["from_snapshot"].is_u64(), death["from_checkpoint"].is_u64()) {
            (true, _) => Restart::Snapshot,
            (_, true) => Restart::Checkpoint,
            _ => Restart::Beginning,
        };
        assert_eq!((run.restarts()[0], from), (1, restart));
        run
    }

    #[track_caller]
    pub fn survives_from(&self, restarts: &[Restart]) {
        let expected = self.undisturbed();
        for &restart in restarts {
            println!("to go on from: {restart:?}");
            assert_same(&self.replayed(restart), &expected);
        }
    }

    #[track_caller]
    pub fn survives(&self) {
        self.survives_from(&[Restart::Beginning, Restart::Snapshot]);
    }
}

/// The same output and the same files. Where several ranks print, each line begins with `RANK: `.
#[track_caller]
pub fn assert_same(run: &Finished, expected: &Finished) {
    let by_rank = |run: &Finished| {
        let mut lines: Vec<_> = run.stdout.split_inclusive('\n').collect();
        lines.sort_by_key(|line| line.split_once(": ").and_then(|(rank, _)| rank.parse::<usize>().ok()));
        lines.concat()
    };
    Folder::of(&run.sandbox).assert_same_as(&Folder::of(&expected.sandbox));
    assert_eq!(by_rank(run), by_rank(expected));
}

/// Asserts that the whole job went back once and ended well, and that one line has all these words.
#[track_caller]
pub fn assert_went_back(run: Finished, words: &[&str]) {
    let run = run.succeeded();
    let naming = run.stderr.lines().filter(|line| words.iter().all(|word| line.contains(word)));
    assert_eq!((run.rollbacks(), naming.count()), (1, 1), "rollbacks, and lines with {words:?}");
    assert!(run.stdout.ends_with("done\n"), "{}", run.stdout);
}

/// As another process would.
pub fn append(sandbox: &Sandbox, name: &str, text: &str) {
    use std::io::Write;
    let mut file = std::fs::File::options().append(true).open(sandbox.path(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}
