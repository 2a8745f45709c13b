//! Building MPI programs for tests, and running them under Dalsegno or their own MPI.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use dalsegno_bindings::Abi;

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
    let complaint = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed (`make test` installs the tools):\n{complaint}");
    String::from_utf8(output.stdout).unwrap()
}

/// A program of the Python environment beside the build, which is given the packages for a purpose.
pub fn from_python_environment(purpose: &str, program: &str) -> PathBuf {
    let folder = binary("").parent().unwrap().join("venv");
    output_of(Command::new(project("deploy/python-env")).arg(&folder).args(["mpi", purpose]));
    folder.join("bin").join(program)
}

/// An environment of conda-forge's beside the build, which is given these packages.
pub fn conda_environment(packages: &str) -> PathBuf {
    let name = packages.replace(|letter: char| !letter.is_alphanumeric(), "_");
    let folder = binary("").parent().unwrap().join("conda").join(name);
    output_of(Command::new(project("deploy/conda-env")).arg(&folder).args(packages.split(' ')));
    folder
}

/// An MPI that programs are built with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Builder {
    /// Debian's.
    Mpich,
    OpenMpi,
    Dalsegno,
    /// MPICH 5's wheel, which is for C alone, by its own ABI and by the standard's.
    Wheel,
    Standard,
    /// conda-forge's package of this name and version, with its own compilers.
    Conda(&'static str),
}

impl Builder {
    /// The wrapper for a source file's language.
    pub fn compiler(self, source: &Path) -> Command {
        let (wrapper, subcommand) = match source.extension().and_then(OsStr::to_str) {
            Some("c") => ("mpicc", "cc"),
            Some("cpp") => ("mpicxx", "c++"),
            _ => ("mpifort", "fc"),
        };
        let mut command = match self {
            Self::Dalsegno => Command::new(binary("dalsegno-under-test")),
            Self::Standard => Command::new(self.tool(&format!("{wrapper}_abi"))),
            _ => Command::new(self.tool(wrapper)),
        };
        if self == Self::Dalsegno {
            command.arg(subcommand).env("XDG_CACHE_HOME", binary("cache"));
        } else if let Self::Conda(_) = self {
            let search = format!("{}:{}", self.tool("").display(), std::env::var("PATH").unwrap());
            command.env("PATH", search);
        }
        // Not every wrapper adds this by itself.
        command.args((self != Self::Dalsegno && subcommand == "fc").then_some("-fallow-argument-mismatch"));
        command
    }

    pub fn abi(self) -> Abi {
        match self {
            Self::OpenMpi => Abi::OpenMpi,
            Self::Conda(package) if package.starts_with("openmpi") => Abi::OpenMpi,
            Self::Standard => Abi::Standard,
            _ => Abi::Mpich,
        }
    }

    /// One of its libraries, if it has that.
    pub fn library(self, soname: &str) -> Option<PathBuf> {
        let folder = self
            .prefix()
            .map_or_else(|| system_library("libmpich.so.12").with_file_name(""), |its| its.join("lib"));
        Some(folder.join(soname)).filter(|path| path.exists())
    }

    /// `None` for the system's.
    fn prefix(self) -> Option<PathBuf> {
        match self {
            Self::Mpich | Self::OpenMpi | Self::Dalsegno => None,
            Self::Conda(package) => Some(conda_environment(&format!("{package} gcc gxx gfortran"))),
            Self::Wheel | Self::Standard => {
                let folder = binary("").parent().unwrap().join("mpich");
                output_of(Command::new(project("deploy/python-env")).arg(&folder).arg("mpich"));
                Some(folder)
            }
        }
    }

    fn tool(self, name: &str) -> PathBuf {
        let suffix = if self == Self::OpenMpi { "openmpi" } else { "mpich" };
        self.prefix()
            .map_or_else(|| format!("{name}.{suffix}").into(), |prefix| prefix.join("bin").join(name))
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
        let folder = binary("programs")
            .join(format!("{self:?}").replace(|letter: char| !letter.is_alphanumeric(), ""));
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
        self.natively(Builder::Mpich, Sandbox::new(), ranks)
    }

    /// Runs it under that MPI's own launcher, in shared memory.
    pub fn natively(&self, mpi: Builder, mut sandbox: Sandbox, ranks: usize) -> Finished {
        let flags = if mpi.abi() == Abi::OpenMpi {
            sandbox = sandbox
                .with_variable("MPI4PY_MPIABI", "openmpi")
                .with_variable("PMIX_MCA_ptl_tcp_if_include", "lo");
            "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader"
        } else {
            sandbox = sandbox.with_variable("MPI4PY_MPIABI", "mpich").with_variable("UCX_TLS", "self,sm");
            sandbox = sandbox.with_variable("FI_PROVIDER", "tcp").with_variable("FI_TCP_IFACE", "lo");
            "-launcher fork -localhost 127.0.0.1"
        };
        if mpi == Builder::OpenMpi {
            sandbox = sandbox.with_variable("OMPI_MCA_oob_tcp_if_include", "lo");
        } else if mpi == Builder::Mpich {
            // Wheels ask for MPICH by the name that Debian does not give it.
            symlink(system_library("libmpich.so.12"), sandbox.path("libmpi.so.12")).unwrap();
            sandbox = sandbox.with_variable("LD_LIBRARY_PATH", ".");
        }
        self.start_by(mpi.tool("mpiexec"), sandbox, &format!("{flags} -n {ranks}")).finish()
    }
}

/// The files of the conformance programs.
pub fn conformance_programs() -> Vec<String> {
    let files = std::fs::read_dir(source("conformance")).unwrap().map(|entry| entry.unwrap());
    let mut names: Vec<_> =
        files.filter(|its| its.path().is_file()).map(|its| its.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Asserts that a conformance program prints what its own MPI does, undisturbed and with kills.
pub fn conforms(mpi: Builder, file: &str, ranks: usize, transport: &str, seeds: RangeInclusive<u64>) {
    const KILLS: u64 = 4;
    /// Every line starts with its rank.
    fn rank_by_rank(run: &Finished) -> Vec<&str> {
        let mut lines: Vec<_> = run.stdout.lines().collect();
        lines.sort_by_key(|line| line.split(':').next());
        lines
    }
    let program = mpi.build(&source("conformance").join(file));
    let expected = program.natively(mpi, Sandbox::new(), ranks).succeeded();
    assert!(expected.stdout.lines().count() >= ranks);
    for seed in seeds {
        // A drill itself compares the run that it shows with an undisturbed one.
        let words = format!("drill -n {ranks} --transport {transport} --kills {KILLS} --seed {seed}");
        let sandbox = Sandbox::new()
            .with_variable("MPI4PY_MPIABI", if mpi.abi() == Abi::OpenMpi { "openmpi" } else { "mpich" });
        let run = recovered(program.start_in(sandbox, &words).finish(), KILLS);
        for (found, expected) in rank_by_rank(&run).into_iter().zip(rank_by_rank(&expected)) {
            assert_eq!(found, expected, "{file}");
        }
        assert_eq!(run.stdout.len(), expected.stdout.len(), "{file}");
    }
}

/// A folder with this file of tests/programs/packaged in it.
pub fn beside(input: &str) -> Sandbox {
    Sandbox::new().with_file(input, &std::fs::read_to_string(source("packaged").join(input)).unwrap())
}

/// Python loads these libraries, and calls the first one's `main`.
pub fn in_python(libraries: &[&Path]) -> Program {
    let script = "import ctypes, sys; [ctypes.CDLL(name) for name in sys.argv[1:]][0].main()";
    libraries
        .iter()
        .fold(Program::new(from_python_environment("mpi", "python")).with("-c").with(script), Program::with)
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
