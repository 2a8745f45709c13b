//! Building MPI programs for tests, and running them under Dalsegno or MPICH.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use crate::{Finished, Sandbox, Started, binary};

/// A file of the project, by its path from the top.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A file under tests/programs.
pub fn source(path: &str) -> PathBuf {
    project("tests/programs").join(path)
}

/// Runs a tool that must succeed, and returns what it printed.
pub fn output_of(command: &mut Command) -> String {
    let mut limited = Command::new("timeout");
    limited.arg("600").arg(command.get_program()).args(command.get_args());
    limited.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    let output = limited.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed (`make test` installs the tools):\n{complaint}");
    String::from_utf8(output.stdout).unwrap()
}

/// A program of the Python environment beside the build, which is given the packages for a purpose.
pub fn from_python_environment(purpose: &str, program: &str) -> PathBuf {
    let folder = binary("").parent().unwrap().join("venv");
    output_of(Command::new(project("deploy/python-env")).arg(&folder).args(["mpi", purpose]));
    folder.join("bin").join(program)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Builder {
    Mpich,
    Dalsegno,
}

impl Builder {
    /// The wrapper for a source file's language.
    pub fn compiler(self, source: &Path) -> Command {
        let (mpich, subcommand) = match source.extension().and_then(OsStr::to_str) {
            Some("c") => ("mpicc.mpich", "cc"),
            Some("cpp") => ("mpicxx.mpich", "c++"),
            _ => ("mpifort.mpich", "fc"),
        };
        if self == Self::Mpich {
            return Command::new(mpich);
        }
        let mut command = Command::new(binary("dalsegno-under-test"));
        command.arg(subcommand).env("XDG_CACHE_HOME", binary("cache"));
        command
    }

    /// Builds each source once in a process. Python's needs no building.
    pub fn build(self, source: &Path) -> Program {
        type Built = BTreeMap<(Builder, PathBuf), Arc<OnceLock<Program>>>;
        static BUILT: Mutex<Built> = Mutex::new(BTreeMap::new());
        let once = BUILT.lock().unwrap().entry((self, source.into())).or_default().clone();
        once.get_or_init(|| match source.extension().and_then(OsStr::to_str) {
            Some("py") => Program::new(from_python_environment("mpi", "python")).with(source),
            _ => Program::new(self.compile(source)),
        })
        .clone()
    }

    fn compile(self, source: &Path) -> PathBuf {
        let folder = binary("programs").join(format!("{self:?}"));
        std::fs::create_dir_all(&folder).unwrap();
        // Fortran leaves modules in the working folder, and another process may be running the last build.
        let scratch = tempfile::tempdir_in(&folder).unwrap();
        let open_mp = std::fs::read_to_string(source).unwrap().contains("#pragma omp").then_some("-fopenmp");
        output_of(
            self.compiler(source).current_dir(&scratch).args(["-O1", "-pthread"]).args(open_mp).arg(source),
        );
        let built = folder.join(source.file_name().unwrap().to_str().unwrap().replace('.', "-"));
        std::fs::rename(scratch.path().join("a.out"), &built).unwrap();
        built
    }
}

/// A program and its arguments.
#[derive(Clone, Debug)]
pub struct Program(Vec<PathBuf>);

impl Program {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(vec![path.into()])
    }

    pub fn with(mut self, argument: impl Into<PathBuf>) -> Self {
        self.0.push(argument.into());
        self
    }

    /// `words` are split at spaces.
    pub fn with_words(self, words: &str) -> Self {
        words.split_whitespace().fold(self, Self::with)
    }

    pub fn path(&self) -> &Path {
        &self.0[0]
    }

    /// Runs `dalsegno WORDS PROGRAM` in a new folder.
    pub fn under(&self, words: &str) -> Finished {
        self.start_in(Sandbox::new(), words).finish()
    }

    pub fn start_in(&self, sandbox: Sandbox, words: &str) -> Started {
        self.start_by(binary("dalsegno-under-test"), sandbox, words)
    }

    pub fn start_by(&self, launcher: impl AsRef<OsStr>, sandbox: Sandbox, words: &str) -> Started {
        sandbox.start_program(launcher, words.split_whitespace().map(PathBuf::from).chain(self.0.clone()))
    }

    pub fn alone(&self) -> Finished {
        Sandbox::new().start_program(self.path(), &self.0[1..]).finish()
    }

    pub fn under_mpich(&self, ranks: usize) -> Finished {
        // Wheels ask for MPICH by the name that Debian does not give it.
        let sandbox = Sandbox::new();
        symlink(system_library("libmpich.so.12"), sandbox.path("libmpi.so.12")).unwrap();
        let sandbox = sandbox
            .with_variable("LD_LIBRARY_PATH", ".")
            .with_variable("MPI4PY_MPIABI", "mpich")
            .with_variable("UCX_TLS", "self,sm");
        self.start_by("mpiexec.mpich", sandbox, &format!("-launcher fork -localhost 127.0.0.1 -n {ranks}"))
            .finish()
    }
}

pub fn system_library(name: &str) -> PathBuf {
    let found = PathBuf::from(output_of(Command::new("cc").arg(format!("-print-file-name={name}"))).trim());
    assert!(found.is_absolute(), "{name} is not installed");
    found.parent().unwrap().canonicalize().unwrap().join(name)
}

/// Asserts that a job succeeded, with so many restarts in all and no other way of recovering.
#[track_caller]
pub fn recovered(run: Finished, restarts: u64) -> Finished {
    let run = run.succeeded();
    let report = run.json("report.json");
    assert_eq!(run.restarts().iter().sum::<u64>(), restarts);
    assert_eq!((report["divergences"].as_u64(), report["whole_job_rollbacks"].as_u64()), (Some(0), Some(0)));
    run
}
