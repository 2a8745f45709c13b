//! Drills in your own `cargo test`: real kills of your program's ranks, and a comparison with an
//! undisturbed run.
//!
//! A [`Drill`] calls the installed `dalsegno` command: the one that the variable `DALSEGNO` names, or
//! else the one on `PATH`. In a file under `tests/`, the program is `env!("CARGO_BIN_EXE_<name>")`.
//!
//! ```no_run
//! use dalsegno::drill::{Drill, Kill};
//!
//! # fn main() -> Result<(), dalsegno::drill::Error> {
//! let passed = Drill::new("target/debug/solver")
//!     .args(["--steps", "100"])
//!     .ranks(4)
//!     .kill(Kill::InCheckpoint { rank: 2 })
//!     .file("result.csv")
//!     .seeds(1..=5)
//!     .run()?;
//! assert!(passed.stdout.contains("converged"));
//! # Ok(())
//! # }
//! ```

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fmt, io};

/// Without more said, it runs 4 ranks and kills once, where a random seed chooses.
#[derive(Clone, Debug)]
#[must_use = "a drill does nothing until it is run"]
pub struct Drill {
    argv: Vec<OsString>,
    options: Vec<OsString>,
    folder: Option<PathBuf>,
    command: PathBuf,
}

/// A kill in a chosen place. Counts begin with 1, and include the messages of collectives. Where there
/// is none, the seed chooses.
///
/// ```
/// use dalsegno::drill::Kill;
///
/// // As `dalsegno drill --kill` takes it.
/// assert_eq!(Kill::AtSend { rank: 2, count: 40 }.to_string(), "2:send:40");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kill {
    AtSend {
        rank: usize,
        count: u64,
    },
    AtReceive {
        rank: usize,
        count: u64,
    },
    /// Between two fragments of a large message.
    InTransfer {
        rank: usize,
    },
    InCheckpoint {
        rank: usize,
    },
    /// A rank that no earlier kill names is killed once before, so that it has a replay.
    DuringReplay {
        rank: usize,
    },
    AtFinalize {
        rank: usize,
    },
    /// Every rank and agent. The job is then resumed from its folder.
    WholeJob,
    /// A node's agent and ranks, with its storage. Nodes are counted from 0. Without hosts, this machine stands for two.
    Node {
        node: usize,
    },
    AnyNode,
    /// The job is stopped as by its stop signal, and is then resumed from its folder.
    Stop,
}

/// How a drill has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Only the ranks that were killed started again, and the results agree.
    RecoveredAlone,
    /// The results agree. That passes only if the drill has itself killed or stopped the whole job.
    RecoveredByGoingBack,
    /// Undisturbed runs differ too.
    ProgramDoesNotRepeat,
    FaultOfDalsegno,
}

/// What a drill that passed has printed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Passed {
    /// The program's, in the last run with kills.
    pub stdout: String,
    /// The account of the kills, and the program's own standard error.
    pub stderr: String,
}

#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot run {}: {cause}; install Dalsegno's command, or name it in the variable DALSEGNO", command.display())]
    NoCommand { command: PathBuf, cause: io::Error },
    #[error("cannot run a drill in {}, which is no folder", .0.display())]
    NoFolder(PathBuf),
    /// `account` ends with the reason, and with the command that repeats the failure.
    #[error("the drill failed ({status}):\n{account}")]
    Failed { status: std::process::ExitStatus, account: String },
}

impl Drill {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let named = std::env::var_os("DALSEGNO").filter(|name| !name.is_empty());
        let command = named.unwrap_or("dalsegno".into()).into();
        Self { argv: vec![program.as_ref().into()], options: Vec::new(), folder: None, command }
    }

    /// Calls this `dalsegno`, whatever the environment says.
    pub fn command(self, path: impl Into<PathBuf>) -> Self {
        Self { command: path.into(), ..self }
    }

    /// The program's own arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.argv.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Tests that run at the same time need a folder each for their result files.
    pub fn current_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    pub fn ranks(self, count: usize) -> Self {
        self.option("ranks", count.to_string())
    }

    /// How many kills the seed chooses.
    pub fn kills(self, count: usize) -> Self {
        self.option("kills", count.to_string())
    }

    /// Adds a kill. One rank's kills land in the order given.
    pub fn kill(self, kill: Kill) -> Self {
        self.option("kill", kill.to_string())
    }

    pub fn seed(self, seed: u64) -> Self {
        self.option("seed", seed.to_string())
    }

    /// Runs with kills once for each, and stops at the first that fails.
    pub fn seeds(self, seeds: RangeInclusive<u64>) -> Self {
        self.option("seeds", format!("{}-{}", seeds.start(), seeds.end()))
    }

    /// Compares only the lines of output that match a regular expression.
    pub fn compare(self, regex: &str) -> Self {
        self.option("compare", regex)
    }

    /// In the lines that match a regular expression, leaves out whatever varies between undisturbed runs.
    /// What reads as a timing, a date, a host or a process id needs no such word.
    pub fn may_vary(self, regex: &str) -> Self {
        self.option("may-vary", regex)
    }

    /// Also compares the result files that match a pattern, such as `out-*.csv`.
    pub fn file(self, pattern: impl AsRef<OsStr>) -> Self {
        self.option("file", pattern)
    }

    /// Lets numbers differ by this fraction of the larger.
    pub fn tolerance(self, relative: f64) -> Self {
        self.option("tolerance", format!("{relative:e}"))
    }

    /// Has a shell command judge the results, which are in the folders `$EXPECTED` and `$FOUND`.
    pub fn check(self, command: impl AsRef<OsStr>) -> Self {
        self.option("check", command)
    }

    /// The limit for each run.
    pub fn timeout(self, limit: Duration) -> Self {
        self.option("timeout", format!("{}ms", limit.as_millis()))
    }

    /// Any other option of `dalsegno drill` that takes a value, such as `("transport", "tcp")`.
    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.options.push([format!("--{name}=").as_ref(), value.as_ref()].into_iter().collect());
        self
    }

    /// Succeeds only if every kill landed, no other rank restarted, and the results agree.
    pub fn run(&self) -> Result<Passed, Error> {
        let mut command = Command::new(&self.command);
        command.arg("drill").args(&self.options).arg("--").args(&self.argv).stdin(Stdio::null());
        if let Some(folder) = &self.folder {
            folder
                .is_dir()
                .then(|| command.current_dir(folder))
                .ok_or_else(|| Error::NoFolder(folder.clone()))?;
        }
        let output =
            command.output().map_err(|cause| Error::NoCommand { command: self.command.clone(), cause })?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match output.status {
            status if status.success() => Ok(Passed { stdout, stderr }),
            status => Err(Error::Failed { status, account: stderr }),
        }
    }
}

impl Passed {
    /// `None` from a command that is too old to give one.
    pub fn verdict(&self) -> Option<Verdict> {
        Verdict::last_in(&self.stderr)
    }
}

impl Error {
    /// `None` if the drill did not get so far, as when a kill cannot land.
    pub fn verdict(&self) -> Option<Verdict> {
        if let Self::Failed { account, .. } = self { Verdict::last_in(account) } else { None }
    }
}

impl Verdict {
    fn last_in(account: &str) -> Option<Self> {
        let all = [
            Self::RecoveredAlone,
            Self::RecoveredByGoingBack,
            Self::ProgramDoesNotRepeat,
            Self::FaultOfDalsegno,
        ];
        let mut lines = account.lines().rev().map(|line| line.trim_start_matches("dalsegno: "));
        let words = lines.find_map(|line| line.strip_prefix("Verdict: "))?;
        all.into_iter().find(|verdict| words.starts_with(&verdict.to_string()))
    }
}

/// As the command says it.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RecoveredAlone => "recovered alone",
            Self::RecoveredByGoingBack => "recovered by going back whole",
            Self::ProgramDoesNotRepeat => "the program does not repeat itself",
            Self::FaultOfDalsegno => "a fault of Dalsegno's",
        })
    }
}

impl fmt::Display for Kill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtSend { rank, count } => write!(f, "{rank}:send:{count}"),
            Self::AtReceive { rank, count } => write!(f, "{rank}:receive:{count}"),
            Self::InTransfer { rank } => write!(f, "{rank}:transfer"),
            Self::InCheckpoint { rank } => write!(f, "{rank}:checkpoint"),
            Self::DuringReplay { rank } => write!(f, "{rank}:replay"),
            Self::AtFinalize { rank } => write!(f, "{rank}:finalize"),
            Self::WholeJob => f.write_str("job"),
            Self::Node { node } => write!(f, "node:{node}"),
            Self::AnyNode => f.write_str("node"),
            Self::Stop => f.write_str("stop"),
        }
    }
}

/// The same as `Display`, since this is what a failed test prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
